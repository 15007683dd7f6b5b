"""An outside agent's request for permission, as questions about Retinue's tools."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...domain.values.base import JsonObject
from .program import AgentProcess

# A program of that name elsewhere could be anything, so the question shows it.
_SHELL = re.compile(r"((/usr|/usr/local|/opt/homebrew)?/bin/)?(ba|z)?sh")


def bash_arguments(command: str | Sequence[str], cwd: object, workspace: Path) -> JsonObject:
    """`command` is a script or an argv. `cwd` is shown if it is not the workspace."""
    with suppress(ValueError):
        # Only quoting that leaves the outer shell nothing to expand can be taken off.
        if isinstance(command, str) and shlex.join(argv := shlex.split(command)) == command:
            command = argv
    match command:
        case str():
            script = command
        case [shell, "-c" | "-lc", inner] if _SHELL.fullmatch(shell):
            script = inner
        case _:
            script = shlex.join(command)
    elsewhere = isinstance(cwd, str) and workspace / cwd != workspace
    return {"command": script, **({"cwd": cwd} if elsewhere else {})}


async def all_allowed(program: AgentProcess, calls: Sequence[tuple[str, JsonObject]]) -> bool:
    """Stops at the first no. A request that names no call is denied."""
    for tool, arguments in calls:
        if not await program.ask(tool, arguments):
            return False
    return bool(calls)
