"""Tests that an engine reads only the events that concern it, and never decides on old state."""

import pytest

import retinue
from retinue.engine.admission import controller
from retinue.engine.commit import latest_view
from retinue.engine.commit.transaction import Committer
from support.script import PATIENCE, Gate, Script, eventually


def spy(monkeypatch, owner, name):
    """Returns a list that gets the first argument of each call of a method."""
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given[0]) or method(*given))
    return calls


async def test_an_idle_engine_reads_no_event_and_takes_no_lock(store, monkeypatch):
    async with retinue.open(store) as idle, retinue.open(store, model=Script()) as busy:
        await idle.root("lead")
        lead, writer = await busy.root("lead"), idle._runtime._writer
        applied = spy(monkeypatch, latest_view.LatestView, "_apply")
        attempts = spy(monkeypatch, Committer, "_attempt")

        async def works_unnoticed():
            await lead.delegate("Go.")
            return writer.is_bystander()

        await eventually(works_unnoticed)
        assert applied == [] and writer._committer not in attempts


@pytest.mark.parametrize("positions", [5, 5_000], ids=["loaded afresh", "caught up"])
async def test_a_tree_that_another_engine_has_changed_is_up_to_date_when_it_is_needed(
    store, monkeypatch, positions
):
    monkeypatch.setattr(latest_view, "POSITIONS_CAUGHT_UP", positions)
    monkeypatch.setattr(latest_view, "POSITIONS_SUMMARISED", 7)
    model = Script()
    async with retinue.open(store, model=model) as one, retinue.open(store, model=model) as other:
        roots = [await engine.root("lead") for engine in (one, other)]
        applied = spy(monkeypatch, latest_view.LatestView, "_apply")
        for turn in range(6):
            await roots[turn % 2].run(f"Prompt {turn}.")
            await roots[turn % 2].delegate("Go.")
        assert model.heard("lead").split("\n") == [f"Prompt {turn}." for turn in range(6)]
        assert len(applied) > 50 or positions == 5
    with retinue.read(store) as reader:
        assert reader.verify().ok


@pytest.mark.contract("MOD-4")
async def test_a_call_that_ends_in_another_engines_tree_frees_its_place_at_once(store, monkeypatch):
    monkeypatch.setattr(controller, "LOOK_SECONDS", 3600)
    options = {
        "model": Script(first=[gate := Gate()]),
        "model_limits": {"*": retinue.ModelLimit(concurrency=1)},
    }
    async with retinue.open(store, **options) as one, retinue.open(store, **options) as other:
        await (await one.root("one")).start_job("Go.", label="first")
        await gate.reached.wait()
        lead = await other.root("other")
        job = await lead.start_job("Go.")
        gate.open()
        assert (await lead.wait(job.id, PATIENCE)).status == "completed"


async def test_an_engine_forgets_a_run_that_it_skipped_once_another_has_ended_it(path):
    async with retinue.open(path, model=Script(job=[Gate()])) as engine:
        job = await (await engine.root("lead")).start_job("Go.", label="job")
    async with retinue.open(path, recover="continuous") as lacking:
        skipped = lacking._runtime.recoverer._skipped
        assert skipped
        async with retinue.open(path, model=Script()) as able:
            await (await able.root("lead")).wait(job.id)
        await eventually(lambda: not skipped)
