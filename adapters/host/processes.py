"""Starts programs with a scrubbed environment, and ends them with all that they started."""

import asyncio
import os
import secrets
import socket
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from ...domain.errors import MissingDependency
from ..threads import in_thread
from .pipes import Input, Output
from .reaper import LAUNCH, SUPERVISOR, end_all

HARMLESS = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TERM", "TZ", "TMPDIR", "SHELL"}
)
CALL_GRACE_SECONDS = 1.0
# For output that is still on its way through a process such as the `tee` of `> >(tee log)`.
LINGER_SECONDS = 0.05


class Finished(NamedTuple):
    """`status` is None after a timeout, and minus the signal's number after death by a signal."""

    status: int | None
    stdout: str
    stderr: str
    cut: bool


def environment(names: Iterable[str], token: str) -> dict[str, str]:
    """An engine that was itself launched with tokens passes them on beside the new one."""
    allowed = HARMLESS.union(names)
    passed = {
        name: value
        for name, value in os.environ.items()
        if name in allowed or name.startswith("LC_")
    }
    return {"PATH": os.defpath, **passed, LAUNCH: with_token(os.environ, token)}


def supervised(argv: Sequence[str]) -> list[str]:
    """The arguments that run a program under the keeper, for as long as this process lives.

    Killing the process that they start ends the program's whole tree.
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
) -> Finished:
    """Returns when the program exits, with about `limit` bytes of each stream at most.

    What it left in the background lives on until `reap`, and its later output is discarded.
    A timeout or a cancellation first ends everything that this call started.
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
        stderr = "" if merge_stderr else outputs[1].text()
        return Finished(status, outputs[0].text(), stderr, any(each.cut for each in outputs))


async def reap(token: str, grace: float = 2.0) -> int:
    """Ends every process that carries the token, and their descendants, and says how many.

    They are terminated, and killed after `grace` seconds. Raises `RetinueError` if any survive.
    """
    return await in_thread(lambda: end_all(token, grace))


async def _end_call(call_token: str, process: asyncio.subprocess.Process | None) -> None:
    """Finishes even if it is cancelled, and raises the cancellation afterwards."""

    async def end() -> None:
        await reap(call_token, CALL_GRACE_SECONDS)
        # In its first instant a process shows no environment, so it may have been missed.
        while process and process.returncode is None:
            await asyncio.sleep(0.01)
            await reap(call_token, CALL_GRACE_SECONDS)

    ending = asyncio.create_task(end())
    cancelled = None
    while not ending.done():
        try:
            await asyncio.wait([ending])
        except asyncio.CancelledError as error:
            cancelled = error
    ending.result()
    if cancelled:
        raise cancelled


def _supervisor_argv(argv: Sequence[str], descriptors: Iterable[int]) -> list[str]:
    passed = ",".join(map(str, descriptors))
    return [sys.executable, "-I", "-S", str(SUPERVISOR), str(os.getpid()), passed, *argv]


def with_token(env: Mapping[str, str], token: str) -> str:
    return " ".join(dict.fromkeys(f"{env.get(LAUNCH, '')} {token}".split()))
