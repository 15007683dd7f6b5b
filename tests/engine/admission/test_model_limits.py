"""Tests `ModelLimit`: on virtual time for its rates, and on real stores between engines."""

import asyncio
import logging
import signal
from itertools import pairwise

import pytest

import retinue
from retinue import ModelLimit, Usage
from retinue.testing import ScriptedModel, call
from support.placed import APP, start_worker
from support.script import Gate, Script, eventually, rows
from support.stores import events, sql
from support.vendor import Vendor, fan_out, on_virtual_time, statuses

pytestmark = pytest.mark.contract("MOD-4")


def limited(**limit):
    return {"model_limits": {"*": ModelLimit(**limit)}}


def most_calls_at_once(store):
    """The greatest number of model calls that the log shows in progress together."""
    asking, most = set(), 0
    for event in events(store):
        if event.type == "model.requested":
            asking.add(event.stream)
        elif event.type in ("model.responded", "model.failed", "run.abandoned"):
            asking.discard(event.stream)
        most = max(most, len(asking))
    return most


def test_concurrency_binds_and_no_place_stands_empty():
    vendor = Vendor(places=20)
    results, seconds = on_virtual_time(
        lambda engine: fan_out(engine, 200), model=vendor, **limited(concurrency=20)
    )
    assert (statuses(results), vendor.refused, vendor.peak) == ({"completed"}, [], 20)
    assert {result.usage.unanswered_calls for result in results} == {0} and seconds < 10.1


def test_requests_are_spread_over_the_minute():
    vendor = Vendor(0.1)
    on_virtual_time(lambda e: fan_out(e, 40), model=vendor, **limited(requests_per_minute=30))
    gaps = [b.time - a.time for a, b in pairwise(vendor.seen)]
    assert gaps == pytest.approx([2] * 39, abs=0.01)


def test_tokens_are_counted_as_the_responses_report_them_without_cache_reads():
    vendor = Vendor(0.1, usage=Usage(95_000, 90_000, 0, 5_000))
    limits = limited(concurrency=1, tokens_per_minute=60_000)
    _, seconds = on_virtual_time(lambda engine: fan_out(engine, 30), model=vendor, **limits)
    # The first minute's allowance is there from the start, and the other 240,000 take four minutes.
    assert seconds == pytest.approx(240, abs=2)


def test_a_request_larger_than_a_minute_of_tokens_still_gets_its_turn():
    vendor = Vendor(0.1, usage=Usage(3_000))
    results, seconds = on_virtual_time(
        lambda engine: fan_out(engine, 3), model=vendor, **limited(tokens_per_minute=1_000)
    )
    assert statuses(results) == {"completed"} and 350 < seconds < 370


@pytest.mark.parametrize(
    "limit", [{"concurrency": 1}, {"concurrency": 5}, {"requests_per_minute": 300}, {}]
)
def test_a_small_tree_waits_for_a_turn_and_not_for_the_batch(limit):
    async def program(engine):
        batch = asyncio.create_task(fan_out(engine, 200, "batch"))
        await asyncio.sleep(5.5)
        _, answered = await fan_out(engine, 3, "small")
        return answered - 5.5, (await batch)[1]

    small, batch = on_virtual_time(program, model=Vendor(places=10), **limited(**limit))
    assert small < 7 and batch > 20


def test_a_tree_of_slow_calls_does_not_take_every_place():
    vendor = Vendor(lambda request: 100 if request.label.startswith("slow") else 1)

    async def program(engine):
        quick = asyncio.create_task(fan_out(engine, 60, "quick"))
        await asyncio.sleep(0.5)
        await fan_out(engine, 10, "slow")
        return (await quick)[1]

    assert on_virtual_time(program, model=vendor, **limited(concurrency=4)) < 32


def test_the_models_of_one_pattern_share_its_limit_and_other_models_do_not():
    large, small, other = (Vendor(name=name) for name in ("one:large", "ONE:small", "two:large"))

    async def program(engine):
        trees = (fan_out(engine, 5, each.name, model=each) for each in (large, small, other))
        return [seconds for _, seconds in await asyncio.gather(*trees)]

    seconds = on_virtual_time(program, model_limits={"one:*": ModelLimit(concurrency=1)})
    assert (round(max(seconds[:2])), round(seconds[2])) == (10, 1)


def test_parents_that_wait_hold_no_place_and_begun_work_goes_first():
    order = []

    def respond(request):
        order.append(f"{request.label}{request.step}")
        if request.label == "lead" and not request.step:
            return [call("subagent", description=name, prompt="Go.") for name in "abcd"]
        return call("list_agents") if request.step == 0 else "Done."

    async def program(engine):
        return await (await engine.root("lead")).run("Go.")

    result = on_virtual_time(program, model=ScriptedModel(respond), **limited(concurrency=1))
    assert result.status == "completed"
    assert order == ["lead0", "a0", "a1", "b0", "b1", "c0", "c1", "d0", "d1", "lead1"]


async def test_the_strictest_limit_of_any_live_engine_binds_them_all(store):
    vendor = Vendor(0.01)
    async with (
        retinue.open(store, model=vendor) as unlimited,
        retinue.open(store, model=vendor, **limited(concurrency=6)) as loose,
    ):
        async with retinue.open(store, **limited(concurrency=2, requests_per_minute=10**6)):
            await asyncio.gather(fan_out(unlimited, 12, "one"), fan_out(loose, 12, "two"))
            assert (most_calls_at_once(store), vendor.peak) == (2, 2)
        await fan_out(unlimited, 20, "three")
        assert most_calls_at_once(store) == 6
    async with retinue.open(store, model=vendor) as engine:
        await fan_out(engine, 20, "four")
    assert most_calls_at_once(store) > 6
    assert sql(store, "SELECT name FROM retinue_model_limits") == []
    with retinue.read(store) as reader:
        assert reader.replay().ok


@pytest.mark.parametrize("limit", [{"concurrency": 1}, {"requests_per_minute": 1200}])
async def test_trees_in_different_engines_take_turns(store, limit):
    vendor = Vendor(0.01)
    async with (
        retinue.open(store, model=vendor, **limited(**limit)) as first,
        retinue.open(store, model=vendor) as second,
    ):
        lead, late = await first.root("batch"), await second.root("late")
        await asyncio.gather(*(lead.start_job("Go.", label="batch") for _ in range(100)))
        await asyncio.gather(*(late.delegate("Go.", label="late") for _ in range(3)))
        await lead.stop()
    labels = [each.label for each in vendor.seen]
    between = labels[labels.index("late") : len(labels) - labels[::-1].index("late")]
    assert labels.count("batch") < 100 and between.count("batch") <= 4


async def test_a_call_that_waits_is_no_crash_and_is_made_once_after_a_restart(store):
    model = Script(first=[gate := Gate()])
    async with retinue.open(store, model=model, **limited(concurrency=1)) as engine:
        lead = await engine.root("lead")
        jobs = [await lead.start_job("Go.", label=label) for label in ("first", "second")]
        waiting = (await rows(lead))["second"]
    assert waiting.waiting_for == "its model: the limit on * is 1 at once"
    gate.open()
    async with retinue.open(store, model=model, **limited(concurrency=1)) as engine:
        result = await (await engine.root("lead")).wait(jobs[1].id)
    assert (result.status, result.usage.unanswered_calls) == ("completed", 0)
    assert len(events(store, "model.requested", agent="second")) == 1
    assert len(events(store, "model.deferred", agent="second")) == 1


@pytest.mark.slow
async def test_the_calls_of_a_killed_worker_free_their_places(store, cli):
    worker = start_worker(cli, store)
    async with retinue.open(store, app=APP, **limited(concurrency=1)) as engine:
        remote = await engine.root("remote", placement="remote")
        await remote.start_job("Sleep.", label="sleeper")
        await eventually(lambda: events(store, "model.requested"))
        local = await engine.root("local")
        job = await local.start_job("Hello.", label="listener")
        assert (await rows(local))["listener"].waiting_for
        worker.signal(signal.SIGKILL)
        assert (await local.wait(job.id)).output == "Heard Hello."


@pytest.mark.slow
@pytest.mark.parametrize("placement", ["remote", "process"])
async def test_workers_and_stations_keep_to_the_programs_limit(store, cli, placement):
    for _ in range(2 if placement == "remote" else 0):
        start_worker(cli, store)
    options = {"app": APP, "placement": placement, **limited(concurrency=1)}
    async with retinue.open(store, **options) as engine:
        results, _ = await fan_out(engine, 40 if placement == "remote" else 3, "listener")
    assert (statuses(results), most_calls_at_once(store)) == ({"completed"}, 1)


@pytest.mark.slow
async def test_a_worker_passes_over_a_batch_that_waits_for_its_model(store, cli):
    async with retinue.open(store, app=APP, placement="remote", **limited(concurrency=1)) as engine:
        batch, small = await engine.root("batch"), await engine.root("small")
        await asyncio.gather(*(batch.start_job("Sleep.", label="sleeper") for _ in range(60)))
        await small.start_job("Hello.", label="listener")
        start_worker(cli, store, "--concurrency", 2)
        await eventually(lambda: events(store, "model.deferred", agent="listener"))
    assert len(events(store, "run.claimed")) <= 5


@pytest.mark.slow
async def test_recover_keeps_to_the_limits_of_the_project_that_it_is_run_in(path, cli):
    (cli.folder / "retinue.toml").write_text('[model_limits."*"]\nconcurrency = 1\n')
    async with retinue.open(path, model=Script(listener=[Gate()])) as engine:
        lead = await engine.root("lead")
        await asyncio.gather(*(lead.start_job("Go.", label="listener") for _ in range(3)))
    flags = ("--store", path, "--app", APP)
    assert "model_limits ignored" in cli("recover", "--dry-run", *flags).err
    cli("trust")
    cli("recover", *flags)
    assert len(events(path, "model.deferred")) == 2


@pytest.mark.parametrize(
    ("limits", "named"),
    [
        ({"*": {"concurrency": 0}}, "concurrency"),
        ({"*": {"requests_per_second": 1}}, "requests_per_second"),
        ({"": ModelLimit()}, "model_limits"),
        (ModelLimit(concurrency=1), "model_limits"),
    ],
)
async def test_a_malformed_limit_is_refused(path, limits, named):
    with pytest.raises(retinue.InvalidInput, match=named):
        await retinue.open(path, model_limits=limits).__aenter__()


async def test_a_pattern_without_its_provider_gets_a_warning(path, caplog):
    with caplog.at_level(logging.WARNING):
        async with retinue.open(path, model=Vendor(), model_limits={"model": ModelLimit()}):
            assert "does not match the model vendor:model" in caplog.text
