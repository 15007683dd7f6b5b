"""Tests that every call ends while the store is locked or silent, and that reads do not wait.

No test here measures a time. Where a call must not wait for the store, the store would make it wait
for longer than the test's own time limit.
"""

import asyncio
import sqlite3
from contextlib import closing, contextmanager

import psycopg
import pytest

import retinue
from retinue.adapters.store import database, postgres, sql_tables, sqlite
from retinue.adapters.store import sql as sql_store
from retinue.engine.commit import transaction_thread
from support.proxy import Proxy
from support.script import Gate, Script, eventually
from support.stores import agents, events, on_postgres

pytestmark = pytest.mark.contract("FLT-5")


@contextmanager
def locked(store):
    """Holds the store's write lock, as a frozen engine would."""
    if on_postgres(store):
        with psycopg.connect(store) as other:
            other.execute("SELECT pg_advisory_xact_lock(hashtext('retinue'), hashtext('public'))")
            yield
    else:
        with closing(sqlite3.connect(store, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield


def set_patience(monkeypatch, seconds):
    monkeypatch.setattr(sqlite, "LOCK_SECONDS", seconds)
    monkeypatch.setattr(postgres, "SILENT_SECONDS", seconds)
    monkeypatch.setattr(postgres, "_SESSION", "SET lock_timeout = 0")
    monkeypatch.setattr(sql_store, "CLOSING_SECONDS", 0.3)
    monkeypatch.setattr(transaction_thread, "RETRY_LIMIT_SECONDS", 0.3)


async def test_reads_and_waits_do_not_wait_for_the_write_lock(store, monkeypatch):
    set_patience(monkeypatch, 3600)
    async with retinue.open(store, model=Script(busy=[Gate()])) as engine:
        lead = await engine.root("lead")
        done, busy = [await lead.start_job("Go.", label=label) for label in ("done", "busy")]
        await lead.wait(done.id)
        with locked(store):
            writing = asyncio.create_task(lead.start_job("Go.", label="late"))
            assert [row.label for row in await lead.list_agents()] == ["done", "busy"]
            assert len(await lead.inbox()) == 1 and await engine.approvals() == []
            for timeout in (None, 0, 1):
                assert (await lead.wait(done.id, timeout)).status == "completed"
            with pytest.raises(retinue.WaitTimeout, match="still at work"):
                await lead.wait(busy.id, 0.1)
            assert not writing.done()
        await writing


async def test_writes_fail_while_the_store_is_locked_and_no_outcome_is_lost(store, monkeypatch):
    set_patience(monkeypatch, 1)
    model = Script(job=[gate := Gate()])
    async with retinue.open(store, model=model) as engine:
        lead = await engine.root("lead")
        job = await lead.start_job("Go.", label="job")
        await gate.reached.wait()
        with locked(store):
            gate.open()
            calls = (lead.submit("Never."), lead.stop(), lead.wait(job.id), engine.erase(lead))
            errors = await asyncio.gather(*calls, return_exceptions=True)
            assert [error.code for error in errors] == ["store_unavailable"] * 4
        await eventually(lambda: agents(store)["job"].status == "completed")
    assert len(model.requests["job"]) == 1


async def test_an_engine_closes_while_the_store_is_locked(store, monkeypatch):
    set_patience(monkeypatch, 1)
    lock = locked(store)
    async with retinue.open(store, model=Script(lead=[gate := Gate()])) as engine:
        await (await engine.root("lead")).submit("Go.")
        await gate.reached.wait()
        lock.__enter__()
    lock.__exit__(None, None, None)
    assert events(store, "run.suspended") == []


async def test_cancelling_ends_the_wait_of_an_engine_that_closes_on_a_locked_store(
    store, monkeypatch
):
    set_patience(monkeypatch, 3600)
    lock, is_closing = locked(store), asyncio.Event()

    async def work():
        async with retinue.open(store):
            lock.__enter__()
            is_closing.set()

    task = asyncio.create_task(work())
    await is_closing.wait()
    task.cancel()
    await asyncio.wait([task])
    lock.__exit__(None, None, None)
    assert task.cancelled()


@pytest.mark.slow
async def test_a_wait_keeps_its_timeout_while_the_server_is_silent(cluster, monkeypatch):
    set_patience(monkeypatch, 3600)
    with Proxy(cluster.new_database()) as proxy:
        async with retinue.open(proxy.url, model=Script()) as engine:
            lead = await engine.root("lead")
            message = await lead.submit("Go.")
            with retinue.read(proxy.url) as reader:
                proxy.silence()
                with pytest.raises(retinue.WaitTimeout, match="the store has given no answer"):
                    await lead.result(message, timeout=0.1)
                with pytest.raises(retinue.StoreUnavailable, match="has not answered"):
                    next(reader.follow(timeout=0.1))
            engine._runtime.hurry()


@pytest.mark.slow
async def test_calls_fail_while_the_server_is_silent_and_work_goes_on_afterwards(
    cluster, monkeypatch
):
    set_patience(monkeypatch, 1)
    model = Script(job=[gate := Gate("A streamed answer.")])
    with Proxy(url := cluster.new_database()) as proxy:
        async with retinue.open(f"{proxy.url}?connect_timeout=2", model=model) as engine:
            lead = await engine.root("lead")
            job = await lead.start_job("Go.", label="job")
            await gate.reached.wait()
            with retinue.read(f"{proxy.url}?connect_timeout=2") as reader:
                proxy.is_down = True
                proxy.silence()
                gate.open()
                # Reads that each waited for their own timeout would outlast the test's time limit.
                calls = [lead.submit("Never."), *(lead.list_agents() for _ in range(200))]
                errors = await asyncio.gather(*calls, return_exceptions=True)
                assert {error.code for error in errors} == {"store_unavailable"}
                with pytest.raises(retinue.StoreUnavailable, match="has not answered"):
                    reader.agents()
                proxy.is_down = False
                await eventually(lambda: agents(url)["job"].status == "completed")
                assert reader.agent(job.id).status == "completed"
    assert len(model.requests["job"]) == 1


def test_the_time_that_a_process_was_paused_does_not_count_as_waiting(monkeypatch):
    times = iter([100, 100.25, 100.5, 4000])
    with monkeypatch.context() as patch:
        patch.setattr(database, "time", type("Clock", (), {"monotonic": lambda: next(times)}))
        watch = database.Stopwatch()
        assert [watch.seconds() for _ in range(3)] == [0.25, 0.5, 1.5]


async def test_a_search_for_a_type_of_event_is_made_in_pieces(path, monkeypatch):
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead")
        for _ in range(4):
            await lead.delegate("Go.")
    expected = [event for event in events(path) if event.type == "run.ended"]
    monkeypatch.setattr("retinue.handles.reader.PAGE", 3)
    for size in (1, 7, expected[0].position):
        monkeypatch.setattr(sql_tables, "_SEARCHED_AT_ONCE", size)
        assert events(path, "run.ended") == expected
