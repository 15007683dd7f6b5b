"""Tests that an unexpected exception in a decision affects only its own tree."""

import asyncio
import errno
import logging
import time

import pytest

import retinue
from retinue.adapters.store.sql import SqlStore
from retinue.domain.decisions import agent_loop, delegation, model_calls, outcomes, runs, waits
from retinue.engine.commit import isolation, slow_decisions, transaction_thread, unit_of_work
from retinue.engine.effects import runner
from retinue.engine.recovery import orphans
from retinue.scenarios.simulator import checker
from retinue.testing import call, simulate
from support.script import Gate, Script, background, eventually, foreground
from support.stores import agents, assert_projections_equal_a_refold, events

pytestmark = pytest.mark.contract("FLT-1")
SECRET = "hunter2-secret"


def broken_model(**steps):
    """Returns a model that makes the decision to call it raise a TypeError."""
    model = Script(**steps)
    model.name, model.context_tokens = "broken", "many"
    return model


def break_for(monkeypatch, module, name, is_bad, *, after=False):
    """Makes a function raise if `is_bad` accepts its arguments, before or after doing its work."""
    original = getattr(module, name)

    def broken(*arguments, **options):
        if not is_bad(*arguments):
            return original(*arguments, **options)
        if after:
            original(*arguments, **options)
        raise ZeroDivisionError(f"planted with {SECRET}")

    monkeypatch.setattr(module, name, broken)


def of_agent(label):
    return lambda unit, agent, *_: agent.label == label


def assert_sound(store):
    with retinue.read(store) as reader:
        assert reader.verify().problems == () and reader.replay().divergence is None
    assert_projections_equal_a_refold(store)


def tracebacks(caplog):
    return {record.exc_info[0] for record in caplog.records if record.exc_info}


async def test_a_run_whose_decision_raises_fails_and_the_trees_in_its_commit_go_on(store, caplog):
    model = Script()
    async with retinue.open(store, model=model) as engine:
        good, bad = await engine.root("good"), await engine.root("bad", model=broken_model())
        before, failed, after = await asyncio.gather(
            good.delegate("Go.", label="a"), bad.run("Go."), good.delegate("Go.", label="b")
        )
        assert (before.status, after.status) == ("completed", "completed")
        assert failed.error_code == "internal_error" and "TypeError" in failed.diagnostic
        mended = await engine.root("bad", model=Script())
        assert (await mended.run("Again.")).status == "completed"
    assert [len(model.requests[label]) for label in "ab"] == [1, 1]
    assert tracebacks(caplog) == {TypeError}
    assert_sound(store)


@pytest.mark.parametrize("start", [foreground, background])
async def test_the_parent_hears_of_a_child_that_fails_in_the_commit_that_creates_it(
    path, monkeypatch, start
):
    break_for(monkeypatch, model_calls, "request", of_agent("child"), after=True)
    model = Script(lead=[start("child"), "Noted."])
    async with retinue.open(path, model=model, secrets=[SECRET]) as engine:
        assert (await (await engine.root("lead")).run("Go.")).output == "Noted."
    assert "ZeroDivisionError: planted with [REDACTED]" in model.heard("lead")
    assert "child" not in model.requests
    monkeypatch.undo()
    assert_sound(path)


@pytest.mark.parametrize("after", [False, True])
async def test_a_tool_whose_result_cannot_be_recorded_is_not_run_again(path, monkeypatch, after):
    break_for(monkeypatch, outcomes, "record_tool_result", lambda *_, **__: True, after=after)
    charged = []

    def charge() -> str:
        charged.append(1)
        return "Charged."

    async with retinue.open(path, model=Script(job=[call("charge")]), tools=[charge]) as engine:
        result = await (await engine.root("lead")).delegate("Go.", label="job")
    assert (result.error_code, charged) == ("internal_error", [1])
    assert [event.data["outcome"] for event in events(path, "tool.finished")] == ["unknown"]
    monkeypatch.undo()
    assert_sound(path)


@pytest.mark.parametrize("after", [False, True])
async def test_a_command_that_raises_stores_nothing_and_keeps_the_others_in_order(
    path, monkeypatch, caplog, after
):
    def is_bad(unit, root, request):
        return request.label.startswith("bad")

    break_for(monkeypatch, delegation, "delegate", is_bad, after=after)
    labels = [f"{kind}-{number}" for number in range(3) for kind in ("good", "bad")]
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead")
        answers = await asyncio.gather(
            *(lead.delegate("Go.", label=label) for label in labels), return_exceptions=True
        )
    assert [each.status for each in answers[::2]] == ["completed"] * 3
    assert [each.code for each in answers[1::2]] == ["internal_error"] * 3
    assert list(agents(path)) == ["lead", *labels[::2]]
    assert tracebacks(caplog) == {ZeroDivisionError}
    assert_sound(path)


async def test_a_run_that_cannot_even_be_ended_is_left_for_another_engine(path, monkeypatch):
    break_for(monkeypatch, agent_loop, "end_run", of_agent("child"))
    model = Script(bad=[foreground("child"), "Noted."])
    async with retinue.open(path, model=model, recover="continuous") as engine:
        good, bad = await engine.root("good"), await engine.root("bad")
        message = await bad.submit("Go.")
        with pytest.raises(retinue.RetinueError, match=r"cannot end the run of 'child'.*planted"):
            await bad.result(message)
        assert (await good.run("Go.")).status == "completed"
        assert [orphan.label for orphan in (await engine.recover()).skipped] == ["child"]
        monkeypatch.undo()
        async with retinue.open(path, model=model) as mended:
            assert (await (await mended.root("bad")).result(message)).output == "Noted."
        assert (await bad.run("Again.")).status == "completed"
    assert len(model.requests["child"]) == 1
    assert_sound(path)


async def test_a_run_that_cannot_be_halted_fails_its_waits_and_nothing_else(path, monkeypatch):
    break_for(monkeypatch, runs, "give_up", of_agent("bad"), after=True)
    async with retinue.open(path, model=Script()) as engine:
        good, bad = await engine.root("good"), await engine.root("bad", model=broken_model())
        with pytest.raises(retinue.RetinueError, match="cannot end the run of 'bad'"):
            await bad.run("Go.")
        assert (await good.run("Go.")).status == "completed"
        async with retinue.open(path) as other:
            await other.root("bad", model=Script())
            await eventually(lambda: agents(path)["bad"].activity == "ready")
    assert_sound(path)


async def test_a_run_that_faults_in_the_commit_that_takes_it_over_ends(path):
    model = Script(lead=[Gate()])
    model.name = "broken"
    async with retinue.open(path, model=model) as engine:
        await (await engine.root("lead")).submit("Go.")
    async with retinue.open(path, model=broken_model()) as engine:
        assert [each.error_code for each in (await engine.recover()).results] == ["internal_error"]


async def test_a_second_wave_of_faults_sets_no_run_of_the_first_aside(path, monkeypatch):
    monkeypatch.setattr(isolation, "FAULTS_OF_A_TREE", 2)
    async with retinue.open(path, model=broken_model()) as engine:
        lead = await engine.root("lead")
        with monkeypatch.context() as no_takeovers:
            no_takeovers.setattr(orphans, "adopt", lambda unit, orphans: {})
            first = await asyncio.gather(*(lead.start_job("Go.") for _ in range(3)))
            waits = asyncio.gather(*(lead.wait(job.id) for job in first))
            second = asyncio.gather(*(lead.delegate("Go.") for _ in range(3)))
            await eventually(lambda: len(events(path, "run.suspended")) == 6)
        assert {each.error_code for each in (*await waits, *await second)} == {"internal_error"}


async def test_an_erasure_that_raises_leaves_the_tree_whole(path, monkeypatch):
    async with retinue.open(path, model=Script()) as engine:
        await (lead := await engine.root("lead")).run("Go.")
        break_for(monkeypatch, unit_of_work.UnitOfWork, "end_tree", lambda *_: True)
        with pytest.raises(retinue.RetinueError, match="nothing was changed"):
            await engine.erase(lead)
    assert_sound(path)


async def test_a_snapshot_that_raises_fails_nothing(path, monkeypatch, caplog):
    break_for(monkeypatch, unit_of_work, "save_snapshot_if_due", lambda *_: True)
    async with retinue.open(path, model=Script(), secrets=[SECRET]) as engine:
        assert (await (await engine.root("lead")).run("Go.")).status == "completed"
    assert "planted with [REDACTED]" in caplog.text and "hunter2" not in caplog.text


async def test_many_faults_of_one_tree_cost_a_bounded_number_of_rollbacks(path, monkeypatch):
    monkeypatch.setattr(isolation, "FAULTS_OF_A_TREE", 3)
    writing = SqlStore.writing
    async with retinue.open(path, model=broken_model()) as engine:
        lead, transactions = await engine.root("lead"), []
        monkeypatch.setattr(
            SqlStore,
            "writing",
            lambda store: transactions.append(1) or writing(store),
        )
        results = await asyncio.gather(*(lead.delegate("Go.") for _ in range(60)))
    assert {result.error_code for result in results} == {"internal_error"}
    assert len(transactions) < 30
    assert_sound(path)


@pytest.mark.contract("FLT-4")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "name"), [(model_calls, "request"), (model_calls, "record_response")]
)
async def test_a_decision_that_postgresql_keeps_cutting_off_is_not_retried_for_ever(
    cluster, monkeypatch, module, name
):
    monkeypatch.setattr(slow_decisions, "SLOW_SECONDS", 0.2)
    monkeypatch.setattr(transaction_thread, "RETRY_LIMIT_SECONDS", 3600)
    decide = getattr(module, name)

    def computing_for_too_long(unit, *arguments, **options):
        agent = arguments[0] if arguments else unit.agent(options["intent"].agent)
        if agent.label == "slow":
            unit.store.database.execute("SET LOCAL idle_in_transaction_session_timeout = 100")
            began = time.thread_time()
            while time.thread_time() - began < 0.3:
                pass
        decide(unit, *arguments, **options)

    monkeypatch.setattr(module, name, computing_for_too_long)
    async with retinue.open(cluster.new_database(), model=Script()) as engine:
        roots = [await engine.root(name) for name in ("slow", "good")]
        slow, good = await asyncio.gather(*(root.run("Go.") for root in roots))
    assert "too long to commit" in slow.diagnostic and good.status == "completed"


async def test_an_effect_that_cannot_be_started_fails_its_run(path, monkeypatch):
    def is_bad(self, spec):
        return spec.label == "bad"

    break_for(monkeypatch, runner.EffectRunner, "_create", is_bad)
    async with retinue.open(path, model=Script()) as engine:
        roots = [await engine.root(name) for name in ("bad", "good")]
        results = await asyncio.gather(*(root.run("Go.") for root in roots))
    assert [result.error_code for result in results] == ["internal_error", None]
    assert_sound(path)


async def test_a_wait_that_raises_fails_only_that_wait(path, monkeypatch):
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead")
        break_for(monkeypatch, waits, "answered", lambda *_: True)
        with pytest.raises(retinue.RetinueError, match="planted"):
            await lead.run("Go.")
        assert (await lead.delegate("Go.")).status == "completed"


@pytest.mark.parametrize("function", ["missing_for_takeover", "take_over"])
async def test_an_orphan_that_raises_does_not_keep_the_others_from_recovery(
    path, monkeypatch, function
):
    async with retinue.open(path, model=Script(bad=[Gate()], good=[Gate()])) as engine:
        for name in ("bad", "good"):
            await (await engine.root(name)).submit("Go.")
    break_for(monkeypatch, orphans, function, of_agent("bad"))
    async with retinue.open(path, model=Script(), recover="continuous") as engine:
        await eventually(lambda: agents(path)["good"].status == "completed")

        async def is_skipped():
            return [each.reason for each in (await engine.recover()).skipped]

        assert "planted" in (await eventually(is_skipped))[0]


@pytest.mark.contract("FLT-2")
async def test_a_lack_of_descriptors_in_a_decision_fails_no_run(path, monkeypatch):
    monkeypatch.setattr(transaction_thread, "RETRY_SECONDS", 0)
    advance, shortages = unit_of_work.advance, [OSError(errno.EMFILE, "Too many open files")] * 3

    def short_of_descriptors(unit, agent):
        if shortages:
            raise shortages.pop()
        advance(unit, agent)

    monkeypatch.setattr(unit_of_work, "advance", short_of_descriptors)
    async with retinue.open(path, model=Script()) as engine:
        assert (await (await engine.root("lead")).run("Go.")).status == "completed"
    assert shortages == []


@pytest.mark.contract("REC-8")
@pytest.mark.parametrize("how", ["statement", "recorder"])
async def test_a_database_error_inside_a_decision_fails_no_run(store, monkeypatch, caplog, how):
    monkeypatch.setattr(transaction_thread, "RETRY_SECONDS", 0)
    advance, tries = unit_of_work.advance, []

    def meeting_an_error_once(unit, agent):
        tries.append(database := unit.store.database)
        if len(tries) == 1 and how == "statement":
            database.execute("SELECT * FROM missing")
        elif len(tries) == 1:
            database.execute(f"ALTER TABLE {database.events_table} RENAME TO missing")
            unit.store.head()
        advance(unit, agent)

    monkeypatch.setattr(unit_of_work, "advance", meeting_an_error_once)
    async with retinue.open(store, model=Script()) as engine:
        assert (await (await engine.root("lead")).run("Go.")).status == "completed"
    assert tracebacks(caplog) == set()


@pytest.mark.contract("FLT-2")
async def test_an_engine_that_cannot_go_on_leaves_its_runs_to_another(store, monkeypatch, caplog):
    gate = Gate()
    async with retinue.open(store, model=Script(lead=[gate])) as failing:
        lead = await failing.root("lead")
        message = await lead.submit("Go.")
        await gate.reached.wait()

        def is_bad(unit):
            return unit.engine == failing._runtime.id

        break_for(monkeypatch, unit_of_work.UnitOfWork, "write", is_bad)
        with pytest.raises(retinue.EngineClosed, match="has failed"):
            await lead.submit("More.")
        async with retinue.open(store, model=Script()) as healthy:
            assert (await (await healthy.root("lead")).result(message)).output == "done"
    assert ZeroDivisionError in tracebacks(caplog)


@pytest.mark.slow
def test_a_crash_at_any_point_of_giving_a_run_up_loses_and_repeats_nothing(monkeypatch, caplog):
    caplog.set_level(logging.CRITICAL)

    async def program(engine):
        bad, good = await engine.root("bad", model=broken_model()), await engine.root("good")
        job = await bad.start_job("Go.", key="job")
        results = await asyncio.gather(good.run("Go.", key="run"), bad.wait(job.id))
        return [result.error_code for result in results]

    options = {"check": lambda codes: codes == [None, "internal_error"], "model": Script()}
    assert "failed: TypeError" in str(simulate(program, **options))
    monkeypatch.setattr(checker, "_no_decision_raises", lambda log: ())
    simulate(program, seeds=4, **options).raise_for_violations()
