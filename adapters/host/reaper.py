"""Finds processes by the launch token in their environment, and ends them.

`processes.py` explains how the reaper works together with the supervisor.
"""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

from ...domain.errors import RetinueError
from ...engine.background import is_lack_of_descriptors

LAUNCH = "RETINUE_LAUNCH"
KEEPER = Path(__file__).with_name("supervisor.py")
# Both times count from the end of the grace period. The first is how long a supervisor has to exit
# before it is killed. The second is how long any process has to die before the reaper gives up.
SUPERVISOR_SECONDS = 3.0
KILL_SECONDS = 6.0
# How long the reaper waits for file descriptors, without which it cannot see any process.
SHORTAGE_SECONDS = 30.0


def end_all(token: str, grace: float, known: Collection[psutil.Process] = ()) -> int:
    """Does as `_end_all`, and starts again for as long as this process lacks file descriptors."""
    deadline = time.monotonic() + SHORTAGE_SECONDS
    while True:
        try:
            return _end_all(token, grace, known)
        except OSError as error:
            if not is_lack_of_descriptors(error) or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def _end_all(token: str, grace: float, known: Collection[psutil.Process]) -> int:
    """Ends the processes that carry the token and their descendants, and blocks until all are gone.

    Each process gets SIGTERM, with SIGCONT in case it is stopped, and SIGKILL after `grace`
    seconds. Supervisors are ended last. A supervisor exits only when it has no descendant left, so
    the search continues for as long as any descendant exists, even one without the token. The
    `known` processes are treated as if they carried the token.

    Returns the number of processes that were ended, apart from supervisors. Raises `RetinueError`
    if any process survives.
    """
    deadline = time.monotonic() + grace
    living = set(known)
    terminated: set[psutil.Process] = set()
    supervisors: set[psutil.Process] = set()
    ended: set[psutil.Process] = set()
    while living := _find(token, living):
        overdue = time.monotonic() - deadline
        if overdue > KILL_SECONDS:
            pids = ", ".join(str(pid) for pid in sorted(each.pid for each in living)[:20])
            raise RetinueError(f"these processes could not be ended: {pids}")
        supervisors = {each for each in living if _is_supervisor(each)} | (
            supervisors & living & terminated
        )
        programs = living - supervisors
        ended |= programs
        for process in living if overdue >= 0 or not programs else programs:
            with suppress(psutil.Error):
                if overdue >= (SUPERVISOR_SECONDS if process in supervisors else 0):
                    process.kill()
                elif process not in terminated:
                    terminated.add(process)
                    process.terminate()
                    process.send_signal(signal.SIGCONT)
        time.sleep(0.01)
    return len(ended)


def _find(token: str, known: set[psutil.Process]) -> set[psutil.Process]:
    """Returns the live processes that carry the token or are `known`, and their descendants.

    The members of a session count as children of the session's leader, from which they all descend.
    That finds an orphan which no supervisor could adopt, even if its environment is hidden. The
    calling process and its ancestors are never included.
    """
    own = psutil.Process()
    excluded = {own.pid, *(parent.pid for parent in own.parents())}
    children: defaultdict[int, list[psutil.Process]] = defaultdict(list)
    pending = []
    for pid in set(psutil.pids()) - excluded:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            children[process.ppid()].append(process)
            with suppress(OSError):
                children[os.getsid(pid)].append(process)
            if process in known or _carries(process, token):
                pending.append(process)
    found = set()
    while pending:
        found.add(process := pending.pop())
        pending += children.pop(process.pid, ())
    return set(filter(is_alive, found))


def _carries(process: psutil.Process, token: str) -> bool:
    try:
        return token in process.environ().get(LAUNCH, "").split()
    except OSError as error:
        if is_lack_of_descriptors(error):
            raise
        return False


def is_alive(process: psutil.Process) -> bool:
    """Returns whether the process still runs. A zombie has exited, so it does not count."""
    try:
        # A process whose main thread has exited looks like a zombie while its other threads run.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False


def _is_supervisor(process: psutil.Process) -> bool:
    """Returns whether the process runs the supervisor script, as a front or as a supervisor."""
    try:
        words = process.cmdline()[1:4]
    except psutil.Error:
        return False
    # Earlier releases name the script keeper.py, and their processes may still be running.
    return words[:2] == ["-I", "-S"] and words[-1].endswith((f"/{KEEPER.name}", "/keeper.py"))
