"""The built-in tool that runs commands: Bash."""

import shutil
from contextlib import nullcontext
from typing import Annotated, Any

from pydantic import Field

from ...domain.errors import LimitExceeded, MissingDependency, RetinueError
from ...engine.ports import Context
from ..host.processes import environment, run
from ..host.sandbox import confined, no_new_policy
from .editing import refuse_mark
from .function import FunctionTool
from .read_only_shell import functions, search_path

OUTPUT_BYTES = 100_000
# Linux limits a single argument to 128 KiB, so the command is passed through standard input.
COMMAND_BYTES = 1_000_000
_READ_AND_RUN = 'eval "$(</dev/stdin)" </dev/null'


async def bash(
    ctx: Context[Any],
    command: Annotated[str, Field(pattern=r"\S")],
    timeout: Annotated[int, Field(ge=1, le=600_000, description="In milliseconds.")] = 120_000,
    description: Annotated[str, Field(description="What it does, in a few words.")] = "",
) -> str:
    """Runs a command in a new shell in the workspace, with no input, and returns its output.
    What it leaves running in the background is ended when you finish, or in a sandbox, at once."""
    confinement = ctx._confinement
    if ctx.workspace is None:
        raise MissingDependency("This agent has no workspace, so it cannot run commands.")
    if len(script := command.encode()) > COMMAND_BYTES or b"\0" in script:
        raise LimitExceeded(f"A command has at most {COMMAND_BYTES:,} bytes, and no NUL.")
    if not confinement.read_only:
        refuse_mark(command, "run")
    shell = ["bash", "--noprofile", "--norc", "-c", _READ_AND_RUN]
    if confinement.read_only:
        shell[0] = shutil.which("bash", path=search_path(ctx.workspace)) or "/bin/bash"
        shell[-1] = f"{functions(confinement.read_only, ctx.workspace)}\n{_READ_AND_RUN}"
    with no_new_policy(ctx.workspace) if confinement.sandbox else nullcontext():
        finished = await run(
            confined(shell, ctx.workspace, confinement.protected) if confinement.sandbox else shell,
            cwd=ctx.workspace,
            env=environment(confinement.env, confinement.token),
            stdin=script,
            timeout=timeout / 1000,
            limit=OUTPUT_BYTES,
            merge_stderr=True,
        )
    output = finished.stdout.rstrip("\n")
    if finished.status is None:
        raise RetinueError(f"{output}\nIt was ended after {timeout / 1000:g} s.".lstrip("\n"))
    if finished.status:
        raise RetinueError(f"{output}\nExit status {finished.status}.".lstrip("\n"))
    return output or "(no output)"


BASH = FunctionTool(bash, effect="execute", needs_approval=True, name="Bash", builtin="Bash")
