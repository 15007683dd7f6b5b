"""Starts programs with a scrubbed environment, and ends them with every process that they started.

Why no process outlives its agent
---------------------------------

Remembering a program's process id is not enough to clean up after the program. A command can leave
processes in the background, and those processes can leave its process group. The engine can also be
killed before it cleans up, and by the time that another engine takes over, the id may belong to an
unrelated process. Retinue therefore combines three mechanisms.

1. The launch token marks processes. Before an agent starts a program, the engine commits a
   `resource.acquired` event, whose id is the token. One token covers all the commands and hooks of
   a run, and each MCP server and each worktree has its own. `environment` puts the token in the
   variable RETINUE_LAUNCH, which descendants inherit. The variable holds a list of tokens. `run`
   and `LineProcess` add a random token for each program, so that they can end that program without
   ending the agent's other processes.
2. The supervisor (`supervisor.py`) keeps a program's processes together. It is a small process that
   is the program's parent. On Linux it also adopts each descendant whose own parent exits, so even
   a daemon that starts a new session and clears its environment remains the supervisor's
   descendant. The supervisor carries the tokens too, and exits only when it has no descendant left.
   On other systems the program runs in the supervisor's session, and the supervisor stays for as
   long as the program's process group exists.
3. The reaper (`reaper.py`, called through `reap`) ends processes. It searches the process table for
   the processes that carry a token, adds all their descendants and the members of the sessions that
   they lead, and signals them until none is left. It needs nothing but the token, so any engine on
   the same host can run it, any number of times.

The reaper relies on the supervisor: a process that has cleared its environment can be found only
through an ancestor that still carries the token. So can Apple's own programs on macOS, which hides
their environment. That is why the reaper ends supervisors last.

This is what happens in each case:

- The program exits. `run` returns, and any background processes stay under the supervisor, so that
  the agent's later commands can use them.
- The call times out or is cancelled. `run` reaps the program's random token before it returns, with
  one second between SIGTERM and SIGKILL.
- The agent's run ends. The engine releases the run's resources, which reaps their tokens, and only
  then commits the end of the run. The reaper sends SIGTERM, and SIGKILL two seconds later. If a
  process survives, the log records that the release failed.
- The engine crashes. Each supervisor watches the engine's process. When the engine dies, even by
  SIGKILL, the supervisor sends SIGTERM to its descendants, and SIGKILL one second later. No other
  engine has to be running.
- Another engine takes the run over. Processes may still exist, because a supervisor was killed too,
  or because the old engine is only frozen. Every token was committed before its processes started,
  so the new engine finds the tokens in the log and reaps them. If the old engine resumes and sees
  that it has lost the run, it also reaps them (`LocalHost.abandon`).

These are the limits:

- A process escapes if it has cleared its environment and has no ancestor left that carries the
  token, for example because something killed its supervisor with SIGKILL.
- Only Linux lets the supervisor adopt processes. On other systems the supervisor can end only the
  program's own process group. The rest is left to the reaper, which misses an orphan that shows no
  token if the orphan has left the session, or if the supervisor has exited.
- A station, and a process that a Python provider starts with `Task.env`, carry a token but do not
  run under a supervisor of their own.
- The reaper sees only this host. An engine on another host records the resource as `unreachable`.
- A process that another service starts for a command, such as a container, is not tracked.
"""

import asyncio
import os
import secrets
import socket
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from ...domain.errors import MissingDependency
from ..cleanup import uninterrupted
from ..threads import in_thread
from .pipes import Input, Output
from .reaper import KEEPER, LAUNCH, end_all

# The environment variables that every program receives, in addition to the LC_* variables.
HARMLESS = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TERM", "TZ", "TMPDIR", "SHELL"}
)
CALL_GRACE_SECONDS = 1.0
# How long to wait after the program exits for output that is still passing through another process,
# such as the `tee` in `> >(tee log)`.
LINGER_SECONDS = 0.05


class Finished(NamedTuple):
    """The exit status and the output of a program that `run` ran.

    `status` is None after a timeout, and minus the signal's number if a signal killed the program.
    `cut` is true if a stream exceeded the limit, so that its middle was left out.
    """

    status: int | None
    stdout: str
    stderr: str
    cut: bool


def environment(names: Iterable[str], token: str) -> dict[str, str]:
    """Builds a program's environment from the harmless variables, those in `names`, and the token.

    If this engine was itself started with launch tokens, the program receives those tokens too.
    """
    allowed = HARMLESS.union(names)
    passed = {
        name: value
        for name, value in os.environ.items()
        if name in allowed or name.startswith("LC_")
    }
    return {"PATH": os.defpath, **passed, LAUNCH: with_token(os.environ, token)}


def supervised(argv: Sequence[str]) -> list[str]:
    """Returns the command line that runs a program under a supervisor.

    The program cannot outlive the calling process. Killing the process that the command line starts
    ends the program and all its descendants.
    """
    return _supervisor_argv(argv, ())


async def run(
    argv: Sequence[str],
    *,
    cwd: Path | str | None,
    env: Mapping[str, str],
    stdin: bytes = b"",
    timeout: float,
    limit: int,
    merge_stderr: bool = False,
    advice: str = "",
) -> Finished:
    """Runs a program under a supervisor, and returns when the program exits.

    The result holds at most about `limit` bytes of each output stream, with a note and `advice` in
    the place of the rest. Processes that the program left in the background keep running until
    `reap` ends them, and their later output is discarded.

    A timeout or a cancellation first ends every process that this call started. Raises
    `MissingDependency` if the program cannot be started.
    """
    call_token = secrets.token_hex(8)
    with ExitStack() as stack:
        try:
            feed = stack.enter_context(closing(Input(stdin)))
            outputs = [
                stack.enter_context(closing(Output(limit))) for _ in range(1 if merge_stderr else 2)
            ]
            ours, theirs = map(stack.enter_context, socket.socketpair())
            descriptors = [theirs.fileno(), *(output.ours for output in outputs)]
            process = await asyncio.create_subprocess_exec(
                *_supervisor_argv(argv, descriptors),
                cwd=cwd,
                env={**env, LAUNCH: with_token(env, call_token)},
                stdin=feed.theirs,
                stdout=outputs[0].theirs,
                stderr=outputs[-1].theirs,
                pass_fds=descriptors,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise MissingDependency(f"{argv[0]} cannot be started: {error}") from None
        except asyncio.CancelledError:
            await _end_call(call_token, None)
            raise
        for pipe in (feed, *outputs):
            pipe.handed_over()
        status = None
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    status = await process.wait()
            if status is None:
                await _end_call(call_token, process)
            await asyncio.wait([output.ended for output in outputs], timeout=LINGER_SECONDS)
        except BaseException:
            await _end_call(call_token, process)
            raise
        with suppress(BlockingIOError):
            if reason := ours.recv(4096, socket.MSG_DONTWAIT):
                raise MissingDependency(reason.decode(errors="replace").strip())
        for output in outputs:
            output.read()
        stderr = "" if merge_stderr else outputs[1].text(advice)
        stdout = outputs[0].text(advice)
        return Finished(status, stdout, stderr, any(each.cut for each in outputs))


async def reap(token: str, grace: float = 2.0, known: Collection[psutil.Process] = ()) -> int:
    """Ends every process that carries the token, together with its descendants.

    Each process gets SIGTERM, and SIGKILL after `grace` seconds. Returns the number of processes
    that were ended, apart from supervisors. Raises `RetinueError` if any process survives.

    A process that has only just started shows no token yet. It is ended too if it is in `known`.
    """
    return await in_thread(lambda: end_all(token, grace, known))


async def _end_call(call_token: str, process: asyncio.subprocess.Process | None) -> None:
    """Ends the processes of one call of `run`.

    If the task is cancelled meanwhile, the cleanup still finishes, and the cancellation is raised
    afterwards.
    """

    async def end() -> None:
        await reap(call_token, CALL_GRACE_SECONDS)
        # A process that has only just started shows no environment yet, so the reaper may have
        # missed the process.
        while process and process.returncode is None:
            await asyncio.sleep(0.01)
            await reap(call_token, CALL_GRACE_SECONDS)

    await uninterrupted(end())


def _supervisor_argv(argv: Sequence[str], descriptors: Iterable[int]) -> list[str]:
    passed = ",".join(map(str, descriptors))
    return [sys.executable, "-I", "-S", str(KEEPER), str(os.getpid()), passed, *argv]


def with_token(env: Mapping[str, str], token: str) -> str:
    """Returns the value of RETINUE_LAUNCH in `env`, with `token` added to the list."""
    return " ".join(dict.fromkeys(f"{env.get(LAUNCH, '')} {token}".split()))
