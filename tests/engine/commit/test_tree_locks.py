"""Tests that engines on PostgreSQL lock only their own trees, and lose nothing by that.

No test here measures a time. Where a call must not wait for a lock, the lock would make it wait for
longer than the test's own time limit.
"""

import asyncio
import signal
import subprocess
import sys
from contextlib import AsyncExitStack, contextmanager
from random import Random

import psutil
import psycopg
import pytest

import retinue
from retinue.adapters.store.postgres_pipeline import Pipeline
from retinue.bootstrap.wiring import boot, real_ports
from retinue.engine.commit import writer
from retinue.engine.commit.worker_claims import RunClaimer
from retinue.engine.runtime import EngineRole
from retinue.testing import call
from support.proxy import Proxy
from support.script import PATIENCE, Gate, Script, eventually, foreground
from support.stores import agents, events, sql

pytestmark = pytest.mark.slow

BUSY_ENGINE = """
import asyncio, sys, retinue
from retinue.adapters.store import postgres
from retinue.testing import ScriptedModel

postgres._WRITER_SESSION = "SELECT"  # The server never cuts this engine off.

async def main():
    async with retinue.open(sys.argv[1], model=ScriptedModel(lambda request: "Done.")) as engine:
        lead = await engine.root("busy")
        print(flush=True)
        while True:
            await asyncio.gather(*(lead.delegate("x" * 20_000) for _ in range(5)))

asyncio.run(main())
"""


@pytest.fixture
def url(cluster):
    return cluster.new_database()


@contextmanager
def tree_locked(url, root):
    """Holds a tree's lock, as an engine would that is frozen inside a transaction."""
    with psycopg.connect(url) as other:
        other.execute("SELECT FROM retinue_agents WHERE id = %s FOR NO KEY UPDATE", [root.id])
        yield


def is_intact(url):
    with retinue.read(url) as reader:
        return reader.verify().ok and reader.replay().ok


@pytest.mark.contract("PLC-4", "FLT-5")
async def test_a_locked_tree_holds_up_only_its_own_work_and_keeps_its_order(url):
    async with retinue.open(url, model=Script(job=[gate := Gate()])) as engine:
        locked, free = await engine.root("locked"), await engine.root("free")
        done, job = [await locked.start_job("Go.", label=label) for label in ("done", "job")]
        await locked.wait(done.id)
        await gate.reached.wait()
        with tree_locked(url, locked):
            gate.open()
            late = []
            for number in range(5):
                late.append(asyncio.create_task(locked.start_job("Go.", label=f"late {number}")))
                assert (await free.delegate("Go.")).status == "completed"
            assert (await locked.wait(done.id)).status == "completed"
            assert not any(each.done() for each in late)
        late.append(asyncio.create_task(locked.start_job("Go.", label="late 5")))
        await asyncio.gather(*late)
        assert (await locked.wait(job.id)).output == "through"
        labels = [row.label for row in await locked.list_agents()]
        assert labels[2:] == [f"late {number}" for number in range(6)]
    assert is_intact(url)


@pytest.mark.contract("FLT-5")
async def test_a_command_fails_and_an_engine_closes_while_a_tree_stays_locked(url, monkeypatch):
    monkeypatch.setattr(writer, "BUSY_LIMIT_SECONDS", 0.3)
    model = Script(held=[Gate()], free=[Gate()])
    async with AsyncExitStack() as closing_it:
        engine = await closing_it.enter_async_context(retinue.open(url, model=model))
        locked, free = await engine.root("locked"), await engine.root("other")
        await locked.start_job("Go.", label="held")
        job = await free.start_job("Go.", label="free")
        with tree_locked(url, locked):
            with pytest.raises(retinue.StoreUnavailable, match="locked by another engine"):
                await locked.submit("Never.")
            await closing_it.aclose()
    assert [event.stream for event in events(url, "run.suspended")] == [job.id]
    async with retinue.open(url, model=Script(), recover="continuous"):
        await eventually(lambda: agents(url)["held"].status == "completed")


@pytest.mark.contract("PLC-4")
async def test_an_engine_that_freezes_at_any_moment_stalls_no_other_tree(url):
    command, random = [sys.executable, "-c", BUSY_ENGINE, url], Random(0)
    in_a_transaction = "SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction'"
    async with retinue.open(url, model=Script()) as engine:
        lead, frozen_in_a_transaction = await engine.root("lead"), 0
        with subprocess.Popen(command, stdout=subprocess.PIPE) as busy:
            try:
                await asyncio.to_thread(busy.stdout.readline)
                status = psutil.Process(busy.pid).status
                while frozen_in_a_transaction < 15:
                    await asyncio.sleep(random.uniform(0, 0.02))
                    busy.send_signal(signal.SIGSTOP)
                    await eventually(lambda: status() == psutil.STATUS_STOPPED)
                    await asyncio.wait_for(lead.delegate("Go."), PATIENCE)
                    frozen_in_a_transaction += bool(sql(url, in_a_transaction))
                    busy.send_signal(signal.SIGCONT)
            finally:
                busy.kill()


@pytest.mark.contract("DATA-1", "LOG-5")
async def test_engines_that_overlap_give_every_event_once_and_in_order(url):
    seen, followed = [], []

    async def watch(root):
        async for item in root.watch(after=0):
            seen.extend([item.position] if isinstance(item, retinue.Event) else [])

    def follow():
        with retinue.read(url) as reader:
            followed.extend(each.position for each in reader.events(max(followed, default=0)))

    async def delegate(root):
        for _ in range(4):
            await root.delegate("Go.")
            await asyncio.to_thread(follow) if root is own[0] else None

    async with AsyncExitStack() as stack:
        slow = stack.enter_context(Proxy(url, 0.003)).url
        engines = [
            await stack.enter_async_context(retinue.open(slow, model=Script())) for _ in range(3)
        ]
        shared = await asyncio.gather(*(engine.root("shared") for engine in engines))
        own = [await engine.root(f"own {number}") for number, engine in enumerate(engines)]
        watching = asyncio.create_task(watch(shared[0]))
        for roots in (own, [*own, *shared, *shared]):
            await asyncio.gather(*map(delegate, roots))
        log = events(url)
        of_the_tree = [event.position for event in log if event.root == shared[0].id]
        await eventually(lambda: len(seen) >= len(of_the_tree))
        watching.cancel()
    follow()
    assert len({root.id for root in shared}) == 1 and seen == of_the_tree
    assert followed == [event.position for event in log] == list(range(1, len(log) + 1))
    firsts = {event.commit: event.position for event in reversed(log)}
    moved_up = [commit for commit, first in firsts.items() if not commit.endswith(f"-{first}")]
    assert moved_up, "no two transactions overlapped"
    assert is_intact(url)


@pytest.mark.contract("RUN-15")
async def test_a_budget_is_exact_across_engines(url):
    async with AsyncExitStack() as stack:
        engines = [
            await stack.enter_async_context(retinue.open(url, model=Script())) for _ in range(3)
        ]
        budget = retinue.Budget(max_agents=10)
        roots = [await engine.root("shared", budget=budget) for engine in engines]
        attempts = (root.delegate("Go.") for _ in range(8) for root in roots)
        results = await asyncio.gather(*attempts, return_exceptions=True)
    assert sum(isinstance(each, retinue.Result) for each in results) == 10
    assert sum(isinstance(each, retinue.BudgetExceeded) for each in results) == 14


@pytest.mark.contract("MOD-4")
async def test_a_models_turn_passes_over_a_locked_tree(url):
    model, limits = Script(first=[gate := Gate()]), {"*": retinue.ModelLimit(concurrency=1)}
    async with retinue.open(url, model=model, model_limits=limits) as engine:
        locked, free = await engine.root("locked"), await engine.root("free")
        await free.start_job("Go.", label="first")
        await gate.reached.wait()
        held, last = await locked.start_job("Go."), await free.start_job("Go.")
        with tree_locked(url, locked):
            gate.open()
            assert (await free.wait(last.id, PATIENCE)).status == "completed"
        assert (await locked.wait(held.id)).status == "completed"


@pytest.mark.contract("PLC-4")
async def test_a_worker_passes_over_the_whole_queue_of_a_locked_tree(url, monkeypatch):
    hints, still_free = [], RunClaimer._still_free
    monkeypatch.setattr(
        RunClaimer, "_still_free", lambda *given: hints.extend(given[2]) or still_free(*given)
    )
    async with retinue.open(url, model=Script(), placement="remote") as engine:
        locked, free = await engine.root("locked"), await engine.root("free")
        jobs = await asyncio.gather(*(locked.start_job("Go.") for _ in range(30)))
        role, ports = EngineRole("worker", concurrency=2), real_ports(url, "create")
        async with AsyncExitStack() as stack:
            with tree_locked(url, locked):
                worker = await stack.enter_async_context(
                    boot(ports, {"model": Script()}, role=role)
                )
                stack.callback(asyncio.create_task(worker._runtime.serve()).cancel)
                assert (await free.delegate("Go.")).status == "completed"
                assert len({hint.id for hint in hints if hint.root == locked.id}) == 2
            assert (await locked.wait(jobs[-1].id)).status == "completed"


async def test_telemetry_may_read_an_ancestor_that_the_decision_did_not(url):
    @retinue.tool(effect="read")
    async def ask(ctx: retinue.Context) -> str:
        """Asks a person."""
        return await ctx.ask("How much?")

    model = Script(child=[foreground("grandchild"), "Done."], grandchild=[call("ask"), "Done."])
    async with retinue.open(url, model=model, tools=[ask]) as engine:
        lead = await engine.root("lead")
        job = await lead.start_job("Go.", label="child")
        [question] = await eventually(engine.questions)
        async with retinue.open(url, model=Script(), telemetry=True) as observed:
            await observed.answer(question.id, "Four.")
            assert (await observed.health()).ok
        assert (await lead.wait(job.id)).status == "completed"


async def test_the_logs_lock_is_never_held_while_the_client_could_freeze(url, monkeypatch):
    held = (
        "SELECT 1 FROM pg_locks JOIN pg_database ON oid = database AND datname = current_database()"
        " WHERE locktype = 'advisory' AND classid = hashtext('retinue log')::oid"
    )
    found, send = [], Pipeline.add_inseparably

    def send_after_a_look(pipeline, *statements):
        pipeline.answers()
        found.append((statements, sql(url, held)))
        send(pipeline, *statements)

    async with retinue.open(url) as engine:
        lead = await engine.root("lead")
        monkeypatch.setattr(Pipeline, "add_inseparably", send_after_a_look)
        await lead.signal("large", "x" * 50_000)
    assert (("FETCH ALL retinue_last", "COMMIT"), []) in found
    assert not any(locks for _, locks in found)


@pytest.mark.parametrize("kind", ["key", "agent type", "recorded step"])
async def test_commands_that_wait_together_share_their_round_trips(url, kind):
    analyst, calls = retinue.AgentType("analyst", description="Checks."), 100

    def command(lead, number):
        if kind == "recorded step":
            return lead.record(str(number), asyncio.sleep, 0)
        return lead.delegate("Go.", key=str(number), agent_type=None if kind == "key" else analyst)

    with Proxy(url) as proxy:
        async with retinue.open(proxy.url, model=Script(), definitions=[analyst]) as engine:
            lead, before = await engine.root("lead"), proxy.round_trips
            await asyncio.gather(*(command(lead, number) for number in range(calls)))
            assert proxy.round_trips - before < calls / 2
