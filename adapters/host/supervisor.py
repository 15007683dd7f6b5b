"""Runs a program so that nothing it starts can get lost, or outlive the engine.

    python -I -S keeper.py ENGINE_PID DESCRIPTORS PROGRAM [ARGUMENT ...]

It is two processes. The front stands in for the program, and exits when and as that does. The
keeper is the program's parent, adopts every orphan below it, and stays until the last has gone.
It ends them all if it is terminated, if the engine dies, or if the front is killed.

DESCRIPTORS is empty, or a socket and the read ends of the program's output, with commas between.
The socket is told why the program could not start. Once it closes, the keeper discards the output.
"""

import os
import select
import signal
import subprocess
import sys
import time

GRACE_SECONDS = 1.0
CANNOT_START = 127
_PR_SET_CHILD_SUBREAPER = 36
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class _Supervisor:
    def __init__(self, engine: int, front: int, descriptors: list[int]) -> None:
        self._engine, self._front = engine, front
        self._caller = descriptors[0] if descriptors else None
        self._outputs = descriptors[1:]
        self._program = 0
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_STOP_SIGNALS):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def supervise(self, argv: list[str]) -> None:
        try:
            os.setsid()
            _adopt_orphans()
            # Not `posix_spawn`, which lacks `setsid` in a Python built for an old libc, as conda's.
            # The object is held to the end, because its finalizer would take the program's status.
            program = subprocess.Popen(argv, start_new_session=True, close_fds=False)
            self._program = program.pid
        except (OSError, ValueError) as error:
            reason = f"{argv[0]} cannot be started: {getattr(error, 'strerror', error)}\n"
            os.write(self._caller or 2, os.fsencode(reason))
            os.write(self._front, b"%d" % CANNOT_START)
            return
        try:
            _detach()
            self._watch()
        finally:
            self._end_descendants()

    def _watch(self) -> None:
        """Returns when nothing is left to keep, or nothing should be."""
        engine_pidfd = _open_pidfd(self._engine)
        poll = select.poll()
        for each in (self._signals, self._front, self._caller, engine_pidfd):
            if each is not None:
                poll.register(each, select.POLLIN)
        while self._collect_exited() and (engine_pidfd is not None or _exists(self._engine)):
            for ready, _ in poll.poll(200 if engine_pidfd is None else None):
                if ready == engine_pidfd or (ready == self._front and self._program):
                    return
                if ready == self._signals:
                    if set(os.read(ready, 4096)) & set(_STOP_SIGNALS):
                        return
                elif ready not in self._outputs or not os.read(ready, 1 << 16):
                    poll.unregister(ready)
                    for output in self._outputs if ready == self._caller else ():
                        poll.register(output, select.POLLIN)

    def _collect_exited(self) -> bool:
        """Buries the dead, and says whether any child is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if pid == self._program:
                self._program = 0
                _report_status(self._front, os.waitstatus_to_exitcode(status))

    def _end_descendants(self) -> None:
        """Signals only the groups of its own unburied children, whose ids cannot be reused."""
        deadline = time.monotonic() + GRACE_SECONDS
        terminated: set[int] = set()
        while self._collect_exited():
            late = time.monotonic() > deadline
            for child in _children() or filter(None, [self._program]):
                try:
                    group = os.getpgid(child)
                    if late:
                        os.killpg(group, signal.SIGKILL)
                    elif group not in terminated:
                        terminated.add(group)
                        os.killpg(group, signal.SIGTERM)
                        os.killpg(group, signal.SIGCONT)
                except OSError:
                    continue
            time.sleep(0.005 if time.monotonic() < deadline + 5 else 1)


def _adopt_orphans() -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _open_pidfd(pid: int) -> int | None:
    """A descriptor that is readable once the whole process has died, where the system has them."""
    try:
        return os.pidfd_open(pid)
    except (AttributeError, OSError):
        return None


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return _stat_fields(str(pid))[:1] != [b"Z"]


def _children() -> list[int]:
    own = [b"%d" % os.getpid()]
    names = os.listdir("/proc") if sys.platform == "linux" else []  # noqa: PTH208
    return [int(name) for name in names if name.isdigit() and _stat_fields(name)[1:2] == own]


def _stat_fields(pid: str) -> list[bytes]:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:  # noqa: PTH123
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def _report_status(front: int, status: int) -> None:
    try:
        os.write(front, b"%d" % status)
    except OSError:
        return


def _detach() -> None:
    """Leaves the standard streams and the folder to the program."""
    devnull = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(devnull, stream)
    os.chdir("/")


def _exit_as(status: int) -> None:
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status if status >= 0 else 128 - status)


def main(engine: str, passed: str, *argv: str) -> None:
    descriptors = [int(each) for each in passed.split(",") if each]
    for each in descriptors:
        os.set_inheritable(each, False)
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    # Polling a pipe's write end shows when its reader has gone.
    status, front = os.pipe()
    if os.fork() == 0:
        os.close(status)
        _Supervisor(int(engine), front, descriptors).supervise(list(argv))
        os._exit(0)
    os.close(front)
    _detach()
    _exit_as(int(os.read(status, 16) or -signal.SIGKILL))


if __name__ == "__main__":
    main(*sys.argv[1:])
