"""Runs delegations on real workers, causes faults in them and their database, and checks the log.

The workers and the program are instrumented as in the simulator: they write a note to a file for
every model call, tool call and acknowledgement. The simulator's checker then compares the log with
those notes. Beside the ordinary trees, one tenant misbehaves throughout (`unruly_tenant.py`).
"""

import argparse
import asyncio
import json
import logging
import multiprocessing
import os
import random
import resource
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import unruly_tenant

import retinue
from retinue.adapters.host.local import LocalHost
from retinue.adapters.store.leases import Leases
from retinue.adapters.store.opening import open_store
from retinue.adapters.threads import DaemonThreads
from retinue.bootstrap.wiring import boot
from retinue.engine.ports import Ports
from retinue.engine.runtime import EngineRole
from retinue.scenarios.simulator import checker
from retinue.scenarios.simulator.instrumentation import watched
from retinue.scenarios.simulator.notes import Note
from retinue.scenarios.simulator.process import OnlyCrashPoints
from retinue.scenarios.simulator.watched_store import watched_store
from retinue.testing import ScriptedModel, call

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.postgres import Cluster
from support.proxy import Proxy

WORKERS = 3
TENANTS = 3
LEASE_SECONDS = 2
DELEGATIONS_IN_A_JOB = 3
CUT = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid()"""


@retinue.tool
async def charge(order: str) -> str:
    """Charges an order. It is not safe to repeat, and slow enough for a fault to interrupt it."""
    await asyncio.sleep(0.1)
    return f"Charged {order}."


def respond(request):
    """Scripts the model. A job starts one cashier in the foreground and one in the background."""
    if request.step:
        return "Done."
    if request.label in unruly_tenant.ANSWERS:
        return unruly_tenant.ANSWERS[request.label]
    order = request.messages[0].text
    if request.label == "cashier":
        return call("charge", order=order)
    return [
        call("subagent", description="cashier", prompt=order, run_in_background=background)
        for background in (False, True)
    ]


class Journal(OnlyCrashPoints):
    """Appends the notes of one process to a file.

    It takes the place of the simulator's `Process`. In this benchmark the faults come from outside
    the process, so the methods that mark crash points do nothing.
    """

    def __init__(self, file):
        super().__init__()
        self._file = os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(self, note):
        os.write(self._file, f"{json.dumps([os.getpid(), *note])}\n".encode())

    def commit_point(self, kind, first_event, *, committed):
        pass

    async def effect_point(self, kind, what):
        pass


def journalled_engine(url, file, **how):
    journal = Journal(file)
    logging.getLogger("retinue").disabled = True

    @asynccontextmanager
    async def ports():
        store = watched_store(journal, open_store(url, "create", separate_reads=True))
        with closing(store), ThreadPoolExecutor(1) as writes, ThreadPoolExecutor(1) as reads:
            leases, host = Leases(store, LEASE_SECONDS), LocalHost(None)
            yield Ports(
                store,
                leases,
                writes,
                time.time,
                os.urandom,
                host,
                url,
                None,
                reads,
                DaemonThreads(),
            )

    parts = watched(journal, ports(), is_after_crash=False)
    tools = [charge, *unruly_tenant.TOOLS]
    options = {"model": ScriptedModel(respond), "tools": tools, "workspace": file.parent}
    return boot(
        parts.ports,
        options,
        catalog_type=parts.catalog_type,
        runtime_type=parts.runtime_type,
        **how,
    )


def work(url, file):
    async def serve():
        async with journalled_engine(url, file, role=EngineRole("worker", concurrency=8)) as engine:
            await engine._runtime.serve()

    asyncio.run(serve())


class Fleet:
    """Manages the workers and their database, and has a method to cause each kind of fault."""

    def __init__(self, cluster, url, proxy, file, seed):
        self._cluster, self._url, self._proxy, self._file = cluster, url, proxy, file
        self._random, self._processes = random.Random(seed), multiprocessing.get_context("spawn")
        self._workers = [self._start() for _ in range(WORKERS)]
        self._turns = cycle(
            [self.kill, self.freeze, self.cut, self.restart, self.silence, self.starve]
        )
        self.faults = Counter()

    def _start(self):
        worker = self._processes.Process(
            target=work, args=(self._proxy.url, self._file), daemon=True
        )
        worker.start()
        return worker

    def inject_fault(self, since, jobs):
        """Causes the next fault in turn, while a worker is inside a tool call.

        Only the tool calls that are noted after the file offset `since` are considered.
        """
        fault, victim = next(self._turns), self._busy(since, self._random.randrange(jobs))
        self.faults[fault.__name__] += 1
        fault(victim)
        if dead := [worker.exitcode for worker in self._workers if not worker.is_alive()]:
            raise RuntimeError(f"a worker ended by itself, with status {dead[0]}")

    def _busy(self, since, nth):
        while True:
            with self._file.open() as notes:
                notes.seek(since)
                lines = [json.loads(line) for line in notes if line.endswith("\n")]
            calls = [(pid, detail) for pid, what, *_, detail in lines if what == "tool"]
            if pids := [pid for pid, detail in calls if detail.endswith("charge")][nth:]:
                return next(worker for worker in self._workers if worker.pid == pids[-1])
            time.sleep(0.005)

    def kill(self, victim):
        victim.kill()
        victim.join()
        self._workers[self._workers.index(victim)] = self._start()
        self.until_ready()

    def freeze(self, victim):
        os.kill(victim.pid, signal.SIGSTOP)
        time.sleep(LEASE_SECONDS * self._random.uniform(1.5, 2.5))
        os.kill(victim.pid, signal.SIGCONT)

    def cut(self, victim):
        with psycopg.connect(self._url, autocommit=True) as connection:
            connection.execute(CUT)

    def restart(self, victim):
        self._cluster.stop()
        time.sleep(LEASE_SECONDS * self._random.uniform(0, 1.5))
        self._cluster.start()

    def silence(self, victim):
        """Makes every connection go silent for good. Only a client's own deadline ends that."""
        self._proxy.silence()

    def starve(self, victim):
        """Leaves the worker no file descriptors for a while, just as it needs new connections."""
        limits = resource.prlimit(victim.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(victim.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        self.cut(victim)
        time.sleep(LEASE_SECONDS * self._random.uniform(1.5, 2.5))
        resource.prlimit(victim.pid, resource.RLIMIT_NOFILE, limits)

    def until_ready(self):
        """Waits until every live worker has a lease that has not expired.

        A worker refuses to start while the database is down, so the next fault has to wait. A
        worker whose lease thread had died would keep the run from ending.
        """
        leases = "SELECT pid FROM retinue_engines WHERE expires > extract(epoch FROM now())"
        with psycopg.connect(self._url, autocommit=True) as connection:
            while {worker.pid for worker in self._workers if worker.is_alive()} - {
                pid for (pid,) in connection.execute(leases)
            }:
                time.sleep(0.05)

    def close(self):
        for worker in self._workers:
            worker.kill()
            worker.join()


async def delegate_all(url, file, fleet, jobs, every):
    """Runs the jobs in groups of `every`, and causes one fault for each group.

    The number of faults therefore does not depend on the speed of the machine. Returns the jobs'
    results, and a count of how the unruly tenant's attempts ended.
    """

    async def run_job(lead, order):
        """Runs one job. After an outage it repeats the call with its key, as a program should."""
        while True:
            with suppress(retinue.StoreUnavailable):
                job = await lead.start_job(f"order {order}", key=str(order), placement="remote")
                return await lead.wait(job.id)

    async with journalled_engine(url, file) as engine:
        leads = [await engine.root(f"tenant {number}") for number in range(TENANTS)]
        unruly = await engine.root(unruly_tenant.NAME, policy=unruly_tenant.POLICY)
        await asyncio.to_thread(fleet.until_ready)
        results, is_over = [], asyncio.Event()
        misbehaving = asyncio.create_task(unruly_tenant.misbehave(unruly, is_over))
        for first in range(0, jobs, every):
            orders = range(first, min(first + every, jobs))
            _, *ended = await asyncio.gather(
                asyncio.to_thread(fleet.inject_fault, file.stat().st_size, len(orders)),
                *(run_job(leads[order % TENANTS], order) for order in orders),
            )
            results += ended
            await asyncio.to_thread(fleet.until_ready)
        is_over.set()
        return results, await misbehaving


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=700, help="each is three delegations")
    parser.add_argument("--every", type=int, default=17, help="jobs at once, for each fault")
    parser.add_argument(
        "--seed", type=int, default=0, help="picks the moments and lengths of faults"
    )
    options = parser.parse_args()
    with Cluster(durable=True) as cluster, TemporaryDirectory() as folder:
        url, file = cluster.new_database(), Path(folder, "notes")
        open_store(url, "create").close()
        with Proxy(url) as proxy, closing(Fleet(cluster, url, proxy, file, options.seed)) as fleet:
            results, attempts = asyncio.run(
                delegate_all(proxy.url, file, fleet, options.jobs, options.every)
            )
        notes = [Note(*json.loads(line)[1:]) for line in file.read_text().splitlines()]
        with retinue.read(url) as reader:
            events, audit = list(reader.events()), reader.verify()
            unruly = reader.agent(unruly_tenant.NAME).id
    problems = [
        *(each for each in checker.violations(events, notes) if not unruly_tenant.has_caused(each)),
        *map(str, audit.problems),
        *(f"a job ended as {each.status}" for each in results if each.status != "completed"),
    ]
    events = [event for event in events if event.root != unruly]
    tally = Counter(
        f"{event.type} {event.data.get('status') or event.data.get('outcome') or ''}".strip()
        for event in events
        if event.type in ("child.added", "run.abandoned", "run.ended", "tool.finished")
    )
    if tally["child.added"] != options.jobs * DELEGATIONS_IN_A_JOB:
        problems.append(f"{options.jobs} jobs made {tally['child.added']} delegations")
    report = {"faults": fleet.faults, "events": tally, "unruly": attempts, "problems": problems}
    print(json.dumps(report, indent=2))
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
