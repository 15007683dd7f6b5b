"""Helpers that all commands use: finding the store, printing, exit statuses and signals."""

import asyncio
import gc
import json
import logging
import os
import signal
import sys
import warnings
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from pydantic_core import to_jsonable_python

from ..adapters.config.default_store import DEFAULT_STORE
from ..adapters.exporters.files import ExportFailed
from ..adapters.workspace.worktree_paths import project_of
from ..domain.errors import (
    Damaged,
    EngineClosed,
    InternalError,
    RetinueError,
    StoreUnavailable,
    WaitTimeout,
)
from ..engine.inputs.redaction import Redactor
from .display import printable

T = TypeVar("T")

FAILED, BAD_INPUT, STORE_UNAVAILABLE, INTERRUPTED = 1, 2, 3, 130
HOW_TO_RESUME = "Interrupted. Unfinished work is in the store; `retinue recover` continues it."
_WARNING_LOGGERS = ("retinue.models", "retinue.guards", "retinue.briefing")
# An import or a long listing makes many objects that are soon freed. At Python's usual threshold,
# the garbage collector would spend a tenth of the time on searching them for cycles before that.
OBJECTS_BETWEEN_COLLECTIONS = 200_000

STORE_HELP = (
    "The store that holds the log: a SQLite file's path or a postgresql:// URL."
    " A command that only reads also takes an evidence file."
    "  [default: .retinue/store.db]"
)
StoreOption = Annotated[
    str | None, typer.Option("--store", envvar="RETINUE_STORE", metavar="STORE", help=STORE_HELP)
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
RootName = Annotated[
    str,
    typer.Argument(metavar="ROOT", help="The root's name, its id, or a unique prefix of its id."),
]
OnlyRoot = Annotated[
    str | None,
    typer.Option(
        "--root",
        metavar="ROOT",
        help="Export only this tree. Give its root's name or id.  [default: every tree]",
    ),
]
SigningKey = Annotated[
    Path | None,
    typer.Option(
        "--sign",
        metavar="KEY",
        help="Sign with the private key in this file, which `retinue audit keygen` makes.",
    ),
]
AgentName = Annotated[
    str,
    typer.Argument(metavar="ID", help="The agent's id, a unique prefix of its id, or its label."),
]


def locate(store: str | None) -> str:
    """Returns the given store, or the path of the default store.

    The default is at the top of the repository's main checkout. Outside a repository, it is in the
    current folder.
    """
    return str(_project() / DEFAULT_STORE) if store is None else store


def _project() -> Path:
    """Returns the top of the main checkout, or the current folder outside a repository."""
    folder = project_of(Path.cwd())
    if not (git := folder / ".git").is_file():
        return folder
    # In a linked worktree, `.git` is a file that names the worktree's own git folder. The file
    # `commondir` in that folder names the git folder that all the worktrees share.
    own = folder / git.read_text().removeprefix("gitdir:").strip()
    if not (own / "commondir").is_file():
        return folder
    common = (own / (own / "commondir").read_text().strip()).resolve()
    return common.parent if common.name == ".git" else common


def print_json(value: object) -> None:
    """Prints a value as JSON.

    This does not use orjson, because a result or a tool's arguments can hold integers that are too
    large for orjson.
    """
    print(json.dumps(to_jsonable_python(value, bytes_mode="base64"), indent=2), flush=True)


def note(text: str) -> None:
    """Prints a message for the user on stderr."""
    print(printable(text), file=sys.stderr, flush=True)


class _NoteHandler(logging.Handler):
    """Prints log records as notes."""

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.name in _WARNING_LOGGERS
        note(("warning: " if is_warning else "") + self.format(record))


def print_warnings() -> None:
    """Makes the process print the warnings about the store, models, guards and briefing.

    The engine's other warnings are left out, because a command reports the same facts as an error
    or in its output.
    """
    logging.getLogger("retinue").setLevel(logging.ERROR)
    for name in ("retinue.store", *_WARNING_LOGGERS):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.lastResort = _NoteHandler(logging.WARNING)
    warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")


def print_error(error: RetinueError) -> None:
    """Prints an error on stderr, with any secrets from the environment redacted."""
    note(f"error: {Redactor((), os.environ)(str(error))}")


def exit_status(error: RetinueError) -> int:
    if isinstance(error, StoreUnavailable):
        return STORE_UNAVAILABLE
    return (
        FAILED
        if isinstance(error, Damaged | EngineClosed | ExportFailed | InternalError | WaitTimeout)
        else BAD_INPUT
    )


@contextmanager
def rare_garbage_collections() -> Iterator[None]:
    """Makes the garbage collector run less often during the block."""
    usual = gc.get_threshold()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def on_signals(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine. Ctrl-C or SIGTERM cancels the coroutine, so its engine closes cleanly."""

    async def main() -> T:
        task = asyncio.ensure_future(work)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await task

    return asyncio.run(main())


def until_signalled(work: Coroutine[Any, Any, T], advice: str = HOW_TO_RESUME) -> T:
    """Runs a coroutine as `on_signals` does. After a signal, prints the advice, and exits."""
    try:
        return on_signals(work)
    except asyncio.CancelledError:
        note(advice)
        raise typer.Exit(INTERRUPTED) from None
