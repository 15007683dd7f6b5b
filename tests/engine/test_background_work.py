"""Tests that background work survives faults, and that closing and cancelling lose nothing."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import anyio
import psutil
import pytest

import retinue
from retinue.adapters.store.connections import SharedConnection
from retinue.engine import background
from retinue.engine.commit import transaction_thread
from retinue.engine.recovery import recoverer
from retinue.testing import call
from support import programs
from support.script import PATIENCE, Gate, Script, eventually
from support.stores import agents, events, sql


def our_threads():
    return {each for each in threading.enumerate() if each.name.startswith("retinue")}


async def assert_everything_is_released(store, threads, tasks):
    assert sql(store, "SELECT * FROM retinue_engines") == []
    assert asyncio.all_tasks() == tasks
    await eventually(lambda: our_threads() <= threads)


@pytest.mark.contract("FLT-2")
async def test_repeated_work_goes_on_and_a_lasting_fault_is_logged_once(monkeypatch, caplog):
    monkeypatch.setattr(background, "PAUSE_SECONDS", 0)
    faults = {name: [KeyError(), OSError(), OSError()] for name in ("task", "thread")}
    tasks, stopping, recovered = background.BackgroundTasks(), threading.Event(), asyncio.Event()

    async def in_task():
        if faults["task"]:
            raise faults["task"].pop()
        recovered.set()
        await asyncio.Event().wait()

    def in_thread():
        if faults["thread"]:
            raise faults["thread"].pop()
        stopping.set()

    tasks.repeat("task", in_task)
    background.repeat_in_thread("thread", in_thread, stopping).join(PATIENCE)
    await recovered.wait()
    await tasks.close()
    assert stopping.is_set()
    assert [record.exc_info[0] for record in caplog.records] == [OSError, KeyError] * 2


@pytest.mark.contract("FLT-2")
@pytest.mark.slow
def test_an_engine_outlives_a_lack_of_descriptors(cli, store):
    assert cli.fork(programs.run_out_of_descriptors, store).wait().out == "completed completed\n"


@pytest.mark.contract("FLT-2")
@pytest.mark.slow
def test_a_lack_of_descriptors_leaks_neither_a_process_nor_the_lease(cli, path):
    assert cli.fork(programs.end_with_no_descriptors, path).wait().status == 0
    assert [event.data["fate"] for event in events(path, "resource.released")] == ["released"]
    assert not psutil.pid_exists(int((cli.folder / "pid").read_text()))
    assert sql(path, "SELECT * FROM retinue_engines") == []


@pytest.mark.contract("FLT-2")
async def test_the_sweeper_and_the_lease_thread_survive_any_exception(path, monkeypatch):
    monkeypatch.setattr(background, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(recoverer, "SWEEP_SECONDS", 0.01)
    turn, failed_in = SharedConnection.turn, set()

    def failing_once_in_each_thread(connection):
        if (thread := threading.current_thread()) in ours - failed_in:
            failed_in.add(thread)
            raise ZeroDivisionError
        return turn(connection)

    threads = our_threads()
    async with retinue.open(path, model=Script(), recover="continuous"):
        ours = {each for each in our_threads() - threads if "store" not in each.name}
        monkeypatch.setattr(SharedConnection, "turn", failing_once_in_each_thread)
        await eventually(lambda: len(failed_in) == 2)
        async with retinue.open(path, model=Script(lead=[Gate()])) as other:
            await (await other.root("lead")).submit("Go.")
        await eventually(lambda: agents(path)["lead"].status == "completed")
        assert all(thread.is_alive() for thread in ours)


@pytest.mark.contract("FLT-2", "REC-6")
async def test_closing_in_a_cancelled_anyio_scope_still_lets_a_tool_finish(store):
    gate, threads, tasks = Gate(), our_threads(), asyncio.all_tasks()

    async def charge() -> str:
        await gate.hold()
        return "Charged."

    model = Script(job=[call("charge")], thinker=[Gate()])
    with anyio.CancelScope() as scope:
        async with retinue.open(store, model=model, tools=[charge]) as engine:
            lead = await engine.root("lead")
            for label in model.steps:
                await lead.start_job("Go.", label=label)
            await gate.reached.wait()
            closing_began = asyncio.create_task(eventually(lambda: events(store, "model.failed")))
            closing_began.add_done_callback(lambda _: gate.open())
            scope.cancel()
            await asyncio.Event().wait()
    assert [event.data["text"] for event in events(store, "tool.finished")] == ["Charged."]
    assert len(events(store, "run.suspended")) == 2
    await assert_everything_is_released(store, threads, tasks)


@pytest.mark.contract("FLT-2")
async def test_a_task_that_is_cancelled_at_every_turn_still_releases_everything(store):
    gate, threads, tasks = Gate(), our_threads(), asyncio.all_tasks()

    async def work():
        tools = [retinue.tool(name="hold")(gate.hold)]
        model = Script(lead=[call("hold")])
        async with retinue.open(store, model=model, tools=tools, drain_timeout=3600) as engine:
            await (await engine.root("lead")).run("Go.")

    task = asyncio.create_task(work())
    await gate.reached.wait()
    while task.cancel():
        await asyncio.sleep(0.001)
    assert task.cancelled() and len(events(store, "run.suspended")) == 1
    await assert_everything_is_released(store, threads, tasks)


@pytest.mark.contract("FLT-2")
async def test_opening_that_is_cancelled_at_any_moment_leaves_nothing_behind(path):
    threads, tasks, is_open = our_threads(), asyncio.all_tasks(), []

    async def work():
        async with retinue.open(path, recover="continuous"):
            is_open.append(True)
            await asyncio.Event().wait()

    async with retinue.open(path):
        pass
    delay = 0.0001
    while not is_open:
        task = asyncio.create_task(work())
        await asyncio.wait([task], timeout=(delay := delay * 1.5))
        task.cancel()
        await asyncio.wait([task])
        await assert_everything_is_released(path, threads, tasks)


@pytest.mark.contract("FLT-2")
def test_an_engine_whose_event_loop_is_gone_stops_renewing_its_lease(cli, path):
    assert cli.fork(programs.abandon_the_event_loop, path).wait().out == "the thread has ended\n"


@pytest.mark.contract("FLT-6")
@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_a_recorded_step_runs_to_its_end_although_its_caller_is_cancelled(path, kind):
    began, may_end, charges = threading.Event(), threading.Event(), []

    def charge() -> str:
        began.set()
        assert may_end.wait(PATIENCE)
        charges.append(1)
        return "receipt"

    async def charge_async() -> str:
        return await asyncio.to_thread(charge)

    function = charge if kind == "plain" else charge_async
    async with retinue.open(path) as engine:
        lead = await engine.root("lead")
        waiting = asyncio.create_task(lead.record("key", function))
        await eventually(began.is_set)
        waiting.cancel()
        await asyncio.wait([waiting])
        again = asyncio.create_task(lead.record("key", function))
        may_end.set()
        assert (waiting.cancelled(), await again, charges) == (True, "receipt", [1])


@pytest.mark.contract("FLT-6", "REC-6")
async def test_closing_gives_recorded_steps_the_time_that_it_gives_tools(path):
    quick, stuck = Gate(), Gate()
    async with retinue.open(path, drain_timeout=1) as engine:
        lead = await engine.root("lead")
        steps = [asyncio.create_task(lead.record(f"{id(g)}", g.hold)) for g in (quick, stuck)]
        await asyncio.gather(quick.reached.wait(), stuck.reached.wait())
        asyncio.get_running_loop().call_soon(quick.open)
    finished, cut_short = await asyncio.gather(*steps, return_exceptions=True)
    assert finished is None and isinstance(cut_short, retinue.EngineClosed)
    assert len(events(path, "record.finished")) == 1


@pytest.mark.contract("FLT-6", "REC-8")
async def test_a_step_that_ends_during_an_outage_keeps_its_result(path, monkeypatch):
    monkeypatch.setattr(transaction_thread, "RETRY_LIMIT_SECONDS", 0)
    monkeypatch.setattr("retinue.adapters.store.sqlite.LOCK_SECONDS", 0)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:

        async def charge() -> str:
            other.execute("BEGIN IMMEDIATE")
            return "receipt"

        async with retinue.open(path) as engine:
            lead = await engine.root("lead")
            with pytest.raises(retinue.StoreUnavailable):
                await lead.record("key", charge)
            other.rollback()
            await eventually(lambda: events(path, "record.finished"))
            assert await lead.record("key", charge) == "receipt"


@pytest.mark.contract("FLT-6")
async def test_a_stop_and_an_erasure_are_completed_although_their_callers_are_cancelled(path):
    async def cancelled_at_once(call):
        task = asyncio.create_task(call)
        await asyncio.sleep(0)
        assert task.cancel()

    async with retinue.open(path, model=Script(lead=[Gate()])) as engine:
        await (await engine.root("lead")).submit("A private word.")
    async with retinue.open(path) as engine:
        lead = await engine.root("lead")
        await cancelled_at_once(lead.stop())
        await eventually(lambda: agents(path)["lead"].status == "killed")
        await cancelled_at_once(engine.erase(lead))
        await eventually(lambda: events(path, "tree.erased"))
        await eventually(
            lambda: sql(path, "SELECT blanked - scrubbed FROM retinue_scrubbing") == [(0,)]
        )


@pytest.mark.contract("APP-6")
@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError])
async def test_the_caller_of_a_recorded_step_gets_whatever_the_function_raises(error):
    async def step():
        raise error("from the step")

    async with retinue.open(":memory:") as engine:
        with pytest.raises(error, match="from the step"):
            await (await engine.root("lead")).record("key", step)


@pytest.mark.contract("FLT-2")
async def test_reads_that_are_queued_when_the_engine_closes_get_their_answers(path):
    async with retinue.open(path) as engine:
        lead = await engine.root("lead")
        reads = asyncio.gather(*(lead.list_agents() for _ in range(300)))
        await asyncio.sleep(0)
    assert await reads == [[]] * 300
