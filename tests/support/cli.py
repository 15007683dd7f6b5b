"""Runs the command line, or any function, in a real process that can be killed.

The processes are forked from a fork server that has already imported the model clients, which saves
several seconds for each process.
"""

import json
import multiprocessing
import os
import sys
import time
from itertools import count
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

from support.script import PATIENCE

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["support.preloaded"])


def _start_the_fork_server():
    """Starts the fork server, if it is not running, with the tests folder on its import path.

    The server ignores this process's import path, and silently skips any module that it cannot find
    for preloading.
    """
    paths = filter(None, (str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")))
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(paths)):
        forkserver.ensure_running()


def _run_in_child(function, arguments, environment, folder, files):
    """Sets the new process's environment, folder and standard streams, and calls the function."""
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    os.chdir(folder)
    for descriptor, name in enumerate(files):
        os.dup2(os.open(name, os.O_RDWR), descriptor)
    sys.stdin = os.fdopen(0, closefd=False)
    function(*arguments)


def _main(*arguments):
    from retinue.cli import main

    sys.argv = ["retinue", *arguments]
    main()


class Process:
    """A process that `Cli` started. `out` and `err` return what it has printed so far."""

    def __init__(self, process, files):
        self._process, self._files = process, files
        self.pid = process.pid

    def signal(self, number):
        os.kill(self.pid, number)
        return self

    def wait(self):
        """Waits for the process to exit. Fails if it keeps running or has printed a traceback."""
        self._process.join(PATIENCE * 2)
        assert self.status is not None, f"still running: {self.err}"
        assert "Traceback" not in self.err, self.err
        return self

    def kill(self):
        self._process.kill()
        self._process.join()

    status = property(lambda self: self._process.exitcode)
    out = property(lambda self: self._files[1].read_text())
    err = property(lambda self: self._files[2].read_text())
    json = property(lambda self: json.loads(self.out))


class Cli:
    """Starts processes in `folder` with the environment `env`, and kills them on exit.

    `scratch` is their home folder, and holds the files for their standard streams.
    """

    def __init__(self, folder, scratch):
        self.folder, self._scratch = folder, scratch
        self.env = {"PATH": os.environ["PATH"], "HOME": str(scratch), "LANG": "C.UTF-8"}
        self._serial, self._started = count(), []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self._started:
            process.kill()

    def __call__(self, *arguments, status=0, stdin=b""):
        """Runs a `retinue` command to its end, and checks its exit status."""
        process = self.start(*arguments, stdin=stdin).wait()
        assert process.status == status, process.err
        return process

    def start(self, *arguments, stdin=b""):
        """Starts a `retinue` command, and does not wait for it."""
        return self.fork(_main, *map(str, arguments), stdin=stdin)

    def fork(self, function, *arguments, stdin=b""):
        """Calls `function`, which must come from a module under tests/support, in a new process."""
        serial = next(self._serial)
        files = [self._scratch / f"{serial}.{name}" for name in ("in", "out", "err")]
        for file, content in zip(files, (stdin, b"", b""), strict=True):
            file.write_bytes(content)
        process = _CONTEXT.Process(
            target=_run_in_child, args=(function, arguments, self.env, self.folder, files)
        )
        _start_the_fork_server()
        process.start()
        self._started.append(Process(process, files))
        return self._started[-1]
