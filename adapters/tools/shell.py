"""The built-in tool that runs commands: Bash."""

import shutil
from collections.abc import Iterator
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
from .toolchain_variables import TOOLCHAIN_VARIABLES

OUTPUT_BYTES = 30_000
LONGEST_TIMEOUT = 600_000
# Linux limits a single argument to 128 KiB, so the command is passed through standard input.
COMMAND_BYTES = 1_000_000
_READ_AND_RUN = 'eval "$(</dev/stdin)" </dev/null'
_ABOUT_THE_GAP = (
    "[To see them, filter the command's output, or send it to a file in the workspace and use Grep"
    " or Read.]"
)


async def bash(
    ctx: Context[Any],
    command: Annotated[str, Field(pattern=r"\S", description="One or more lines of Bash.")],
    timeout: Annotated[int, Field(ge=1, description="In milliseconds, up to 600000.")] = 120_000,
    description: Annotated[str, Field(description="What it does, in a few words.")] = "",
    run_in_background: Annotated[
        bool, Field(description="Has no effect. Write `COMMAND >FILE 2>&1 &` instead.")
    ] = False,
    unsandboxed: Annotated[
        bool, Field(alias="dangerouslyDisableSandbox", description="Has no effect.")
    ] = False,
) -> str:
    """Runs a command with no input, and returns its output and errors, cut to 30,000 bytes.
    Each call starts a new shell in the workspace, so `cd` and variables do not carry over.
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
    seconds = min(timeout, LONGEST_TIMEOUT) / 1000
    with no_new_policy(ctx.workspace) if confinement.sandbox else nullcontext():
        finished = await run(
            confined(shell, ctx.workspace, confinement.protected) if confinement.sandbox else shell,
            cwd=ctx.workspace,
            env=environment((*TOOLCHAIN_VARIABLES, *confinement.env), confinement.token),
            stdin=script,
            timeout=seconds,
            limit=OUTPUT_BYTES,
            merge_stderr=True,
            advice=_ABOUT_THE_GAP,
        )
    output = finished.stdout.rstrip("\n")
    notes = [*_notes(confinement.sandbox, timeout, run_in_background, unsandboxed)]
    if finished.status == 0:
        return "\n".join([output or "(no output)", *notes])
    status = finished.status
    ending = f"It was ended after {seconds:g} s." if status is None else f"Exit status {status}."
    raise RetinueError("\n".join([output, ending, *notes]).lstrip("\n"))


def _notes(sandbox: bool, timeout: int, in_background: bool, unsandboxed: bool) -> Iterator[str]:
    """Yields a note about each argument of the call that was not honoured."""
    if in_background:
        instead = (
            "In the sandbox nothing outlives its call, so start and use a server in one command."
            if sandbox
            else "To leave a command running, write `COMMAND >FILE 2>&1 &` and read FILE later."
        )
        yield f"[run_in_background is not supported, so this ran in the foreground. {instead}]"
    if unsandboxed:
        why = "Only the user can turn the sandbox off" if sandbox else "No sandbox is in use"
        yield f"[dangerouslyDisableSandbox was ignored. {why}.]"
    if timeout > LONGEST_TIMEOUT:
        yield f"[The timeout was lowered to its maximum of {LONGEST_TIMEOUT} ms.]"


BASH = FunctionTool(bash, effect="execute", needs_approval=True, name="Bash", builtin="Bash")
