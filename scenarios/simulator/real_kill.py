"""Runs one trial with real processes, a real store and SIGKILL."""

import asyncio
import json
import os
import signal
import time
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...adapters.store.leases import Leases
from ...adapters.store.opening import open_store
from ...engine.ports import Ports
from ...projections.tables import ProjectionStore, log_rows
from ...projections.views.events import public_event
from ..fake_host import Worktrees
from . import checker
from .coverage import reached_by
from .instrumentation import ProgramSession, WatchedHost, watched
from .notes import Note
from .plans import KILL, Disturbance, Plan, disturbances
from .process import OnlyCrashPoints
from .trial import Trial
from .watched_store import watched_store

TIMEOUT_SECONDS = 60


def run(
    session: ProgramSession,
    judge: Callable[[Any, ProjectionStore, Trial], Iterable[str]],
    location: str,
    plan: Plan,
    worktrees: Worktrees,
) -> Trial:
    """Forks a process for each crash in the plan and one to finish, and then checks the log.

    The session must return the id of its root. Trials share the store at `location`, so each trial
    needs a root of its own.
    """
    with closing(open_store(location, "create")) as store, store.reading():
        start = store.head()
    trial, root = Trial(), None
    with TemporaryDirectory(prefix="retinue-kill-") as folder:
        journal = Path(folder, "journal")
        for crash in (*disturbances(plan), None):
            journal.write_text("")
            if (pid := os.fork()) == 0:
                process = _RealProcess(journal, crash and crash.number, worktrees)
                process.run_program(session, location, is_after_crash=bool(trial.crashed))
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            trial.possible = []
            for kind, value in map(json.loads, journal.read_text().splitlines()):
                trial.possible += (
                    [Disturbance(KILL, len(trial.possible))] if kind == "point" else []
                )
                trial.notes += [Note(*value)] if kind == "note" else []
                trial.crashed += [value] if kind == "crash" else []
                trial.problems += [value] if kind == "problem" else []
                root = value if kind == "returned" else root
            if status != -signal.SIGKILL:
                trial.missed = crash
                break
            trial.made += [crash] if crash else []
    with closing(open_store(location, "read")) as store, store.reading():
        rows = []
        for row in log_rows(store, start):
            if root in (None, (event := public_event(row)).root):
                rows.append(row)
                trial.events.append(event)
        if root is None:
            trial.problems = trial.problems or [f"the process ended with status {status}"]
        else:
            trial.problems += [
                *checker.violations(trial.events, trial.notes),
                *judge(root, store, trial),
            ]
        trial.reached = set() if trial.problems else reached_by(rows)
    return trial


class _RealProcess(OnlyCrashPoints):
    """A `SimulatedProcess` that is a forked process, and kills itself at point number `crash_at`.

    It reports to its parent through a journal file. Writes to the journal are unbuffered, so they
    survive the kill.
    """

    def __init__(self, journal: Path, crash_at: int | None, worktrees: Worktrees) -> None:
        super().__init__()
        self._host = WatchedHost(self, worktrees)
        self._points, self._crash_at = count(), crash_at
        self._journal = os.open(journal, os.O_WRONLY | os.O_APPEND)

    def run_program(self, session: ProgramSession, location: str, *, is_after_crash: bool) -> None:
        """Runs the session, writes its outcome to the journal, and exits the process."""

        async def main() -> Any:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await session(
                    watched(self, self._ports(location), is_after_crash=is_after_crash)
                )

        try:
            self._write("returned", asyncio.run(main()))
        except TimeoutError:
            self._write("problem", f"the tree was not quiet after {TIMEOUT_SECONDS} s")
        except Exception as error:
            self._write("problem", f"the program raised {error!r}")
        finally:
            os._exit(0)

    def note(self, note: Note) -> None:
        self._write("note", note)

    def commit_point(self, kind: str, first_event: str, *, committed: bool) -> None:
        self._point(kind, "after a commit" if committed else "before a commit")

    async def effect_point(self, kind: str, what: str) -> None:
        self._point(kind, what)

    def _point(self, kind: str, what: str) -> None:
        self._write("point", kind)
        if next(self._points) == self._crash_at:
            self._write("crash", kind)
            self.note(Note("fault", self.position, detail=f"killed {what}"))
            os.kill(os.getpid(), signal.SIGKILL)

    def _write(self, kind: str, value: object) -> None:
        os.write(self._journal, f"{json.dumps([kind, value])}\n".encode())

    @asynccontextmanager
    async def _ports(self, location: str) -> AsyncIterator[Ports]:
        store = watched_store(self, open_store(location, "write"))
        with closing(store), ThreadPoolExecutor(1) as thread:
            yield Ports(store, Leases(store), thread, time.time, os.urandom, self._host)
