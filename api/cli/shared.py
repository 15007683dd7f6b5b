"""What every command has in common: the store, JSON output, errors and signals."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from pydantic_core import to_jsonable_python

from ..adapters.workspace.worktree_paths import project_of
from ..domain.errors import Damaged, EngineClosed, RetinueError, StoreUnavailable, WaitTimeout
from ..domain.values.results import Result
from ..engine.inputs.redaction import Redactor
from . import display
from .display import printable

T = TypeVar("T")

FAILED, BAD_INPUT, STORE_UNAVAILABLE, INTERRUPTED = 1, 2, 3, 130

StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store",
        envvar="RETINUE_STORE",
        metavar="STORE",
        help="The store that holds the log: a SQLite file's path or a postgresql:// URL."
        "  [default: .retinue/store.db]",
    ),
]
UnusedStore = Annotated[
    str | None,
    typer.Option(
        "--store",
        envvar="RETINUE_STORE",
        metavar="STORE",
        help="This option has no effect, because the command uses no store.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the output as JSON on stdout.")]
AlwaysJson = Annotated[
    bool,
    typer.Option(
        "--json", help="This option has no effect, because the command always writes JSON."
    ),
]
AgentName = Annotated[
    str,
    typer.Argument(metavar="ID", help="The agent's id, a unique prefix of its id, or its label."),
]

_GITIGNORE = "# Only definitions, skills and shared memory belong in git.\n*\n" + "".join(
    f"!/{name}/\n!/{name}/**\n"
    for name in ("agents", "skills", "agent-memory", "agent-memory-snapshots")
)


def locate(store: str | None) -> str:
    """The default is at the top of the repository's main checkout, or else in this folder."""
    return str(_project() / ".retinue" / "store.db") if store is None else store


def make_default_folder() -> None:
    folder = _project() / ".retinue"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        if not (folder / ".gitignore").exists():
            (folder / ".gitignore").write_text(_GITIGNORE)
    except OSError as error:
        raise StoreUnavailable(f"cannot create {folder}: {error.strerror}; use --store") from None


def _project() -> Path:
    folder = project_of(Path.cwd())
    if not (git := folder / ".git").is_file():
        return folder
    # A linked worktree's `.git` names its own folder, whose `commondir` names the shared one.
    own = folder / git.read_text().removeprefix("gitdir:").strip()
    if not (own / "commondir").is_file():
        return folder
    common = (own / (own / "commondir").read_text().strip()).resolve()
    return common.parent if common.name == ".git" else common


def print_json(value: object) -> None:
    """A result or a tool's arguments can hold integers that are beyond orjson."""
    print(json.dumps(to_jsonable_python(value, bytes_mode="base64"), indent=2), flush=True)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_error(error: RetinueError) -> None:
    note(f"error: {Redactor((), os.environ)(str(error))}")


def exit_status(error: RetinueError) -> int:
    if isinstance(error, StoreUnavailable):
        return STORE_UNAVAILABLE
    return FAILED if isinstance(error, Damaged | EngineClosed | WaitTimeout) else BAD_INPUT


def on_signals(work: Coroutine[Any, Any, T]) -> T:
    """Runs the work. Ctrl-C or SIGTERM cancels it, which closes its engine in good order."""

    async def main() -> T:
        task = asyncio.ensure_future(work)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await task

    return asyncio.run(main())


def until_signalled(work: Coroutine[Any, Any, T]) -> T:
    try:
        return on_signals(work)
    except asyncio.CancelledError:
        note("Interrupted. Unfinished work is in the store; `retinue recover` continues it.")
        raise typer.Exit(INTERRUPTED) from None


def print_result(result: Result[Any]) -> None:
    if answer := display.answer(result):
        print(answer, flush=True)
    note(
        f"{result.agent_id[: display.SHORT_ID]} {display.ending(result)} ·"
        f" {display.spent(result.usage)}"
    )
    for kept in result.worktrees:
        note(f"Kept the worktree {kept.path}, on the branch {kept.branch}.")


def report(result: Result[Any], as_json: bool) -> None:
    (print_json if as_json else print_result)(result)
    if result.status != "completed":
        raise typer.Exit(FAILED)
