"""Runs delegations on real workers, causes faults in them and their database, and checks the log.

The workers and the program are instrumented as in the simulator: they write a note to a file for
every model call, tool call and acknowledgement. The simulator's checker then compares the log with
those notes.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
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

import retinue
from retinue.adapters.host.local import LocalHost
from retinue.adapters.store.leases import Leases
from retinue.adapters.store.sql import open_store
from retinue.bootstrap.wiring import boot
from retinue.engine.ports import Ports
from retinue.engine.runtime import EngineRole
from retinue.scenarios.simulator import checker
from retinue.scenarios.simulator.instrumentation import Note, WatchedStore, watched
from retinue.testing import ScriptedModel, call

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.postgres import Cluster

WORKERS = 3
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
    order = request.messages[0].text
    if request.label == "cashier":
        return call("charge", order=order)
    return [
        call("subagent", description="cashier", prompt=order, run_in_background=background)
        for background in (False, True)
    ]


class Journal:
    """Appends the notes of one process to a file.

    It takes the place of the simulator's `Process`. In this benchmark the faults come from outside
    the process, so the methods that mark crash points do nothing.
    """

    position, replaced = 0, False

    def __init__(self, file):
        self._file = os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(self, note):
        os.write(self._file, f"{json.dumps([os.getpid(), *note])}\n".encode())

    def commit_point(self, kind, *, committed):
        pass

    async def effect_point(self, kind, what):
        pass


def journalled_engine(url, file, **how):
    journal = Journal(file)

    @asynccontextmanager
    async def ports():
        store = WatchedStore(journal, open_store(url, "create").database)
        with closing(store), ThreadPoolExecutor(1) as thread:
            leases = Leases(store, LEASE_SECONDS)
            yield Ports(store, leases, thread, time.time, os.urandom, LocalHost(None), url)

    parts = watched(journal, ports())
    options = {"model": ScriptedModel(respond), "tools": [charge]}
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

    def __init__(self, cluster, url, file, seed):
        self._cluster, self._url, self._file = cluster, url, file
        self._random, self._processes = random.Random(seed), multiprocessing.get_context("spawn")
        self._workers = [self._start() for _ in range(WORKERS)]
        self._turns = cycle([self.kill, self.freeze, self.cut, self.restart])
        self.faults = Counter()

    def _start(self):
        worker = self._processes.Process(target=work, args=(self._url, self._file), daemon=True)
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
            if pids := [pid for pid, what, *_ in lines if what == "tool"][nth:]:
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

    def until_ready(self):
        """Waits until every live worker has registered in the database.

        A worker refuses to start while the database is down, so the next fault has to wait.
        """
        with psycopg.connect(self._url, autocommit=True) as connection:
            while {worker.pid for worker in self._workers if worker.is_alive()} - {
                pid for (pid,) in connection.execute("SELECT pid FROM retinue_engines")
            }:
                time.sleep(0.05)

    def close(self):
        for worker in self._workers:
            worker.kill()
            worker.join()


async def delegate_all(url, file, fleet, jobs, every):
    """Runs the jobs in groups of `every`, and causes one fault for each group.

    The number of faults therefore does not depend on the speed of the machine.
    """

    async def run_job(lead, order):
        """Runs one job. After an outage it repeats the call with its key, as a program should."""
        while True:
            with suppress(retinue.StoreUnavailable):
                job = await lead.start_job(f"order {order}", key=str(order), placement="remote")
                return await lead.wait(job.id)

    async with journalled_engine(url, file) as engine:
        lead = await engine.root("lead")
        await asyncio.to_thread(fleet.until_ready)
        for first in range(0, jobs, every):
            orders = range(first, min(first + every, jobs))
            await asyncio.gather(
                asyncio.to_thread(fleet.inject_fault, file.stat().st_size, len(orders)),
                *(run_job(lead, order) for order in orders),
            )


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
        with closing(Fleet(cluster, url, file, options.seed)) as fleet:
            asyncio.run(delegate_all(url, file, fleet, options.jobs, options.every))
        notes = [Note(*json.loads(line)[1:]) for line in file.read_text().splitlines()]
        with retinue.read(url) as reader:
            events, audit = list(reader.events()), reader.verify()
    problems = [*checker.violations(events, notes), *map(str, audit.problems)]
    tally = Counter(
        f"{event.type} {event.data.get('status') or event.data.get('outcome') or ''}".strip()
        for event in events
        if event.type in ("child.added", "run.abandoned", "run.ended", "tool.finished")
    )
    if tally["child.added"] != options.jobs * DELEGATIONS_IN_A_JOB:
        problems.append(f"{options.jobs} jobs made {tally['child.added']} delegations")
    print(json.dumps({"faults": fleet.faults, "events": tally, "problems": problems}, indent=2))
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
