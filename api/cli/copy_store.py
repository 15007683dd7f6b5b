"""The `copy` command, which moves a store to another SQLite file or PostgreSQL database."""

import signal
from typing import Annotated

import typer

from ..adapters.store.copying import Copied, copy_store
from ..domain.errors import InvalidInput
from .display import printable
from .progress import ProgressLines
from .shared import FAILED, INTERRUPTED, AsJson, StoreOption, locate, note, print_json
from .text_tables import counted


def copy(
    context: typer.Context,
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET",
            help="The new store: the path of a new SQLite file, or the postgresql:// URL of an"
            " empty database.",
        ),
    ],
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Move a store to another SQLite file or to PostgreSQL.

    This copies every event unchanged, and verifies the copy. Unfinished work goes on in the copy,
    and the source can then only be read. Stop all engines first. It is safe to kill this command
    and to run it again. The exit status is 1 if the source is damaged.
    """
    if context.args:
        raise InvalidInput("give only the target; name the source with --store")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ProgressLines() as progress:
            copied = copy_store(locate(store), target, progress.show)
    except KeyboardInterrupt:
        note("Interrupted. Run the same command again to finish the copy.")
        raise typer.Exit(INTERRUPTED) from None
    if as_json:
        print_json(copied)
    else:
        _describe(copied)
    if copied.problems:
        raise typer.Exit(FAILED)


def _describe(copied: Copied) -> None:
    events = counted(copied.events, "event")
    print(printable(f"Moved {events} from {copied.source} to {copied.target}."))
    print(f"Digest: {copied.digest}", flush=True)
    if copied.problems:
        note("The source was damaged, and the copy has the same damage:")
    for each in copied.problems:
        note(f"  {each.stream} v{each.version}: {each.reason}" if each.stream else each.reason)
    note(
        "Name the new store with --store or RETINUE_STORE. `retinue recover` continues any"
        " unfinished work there.\nThe old store can only be read, and keeps its content until you"
        " delete it."
    )
