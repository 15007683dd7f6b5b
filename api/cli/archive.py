"""The `archive` command, which moves old trees from the store into evidence files."""

import time
from datetime import timedelta
from functools import partial
from typing import Annotated

import typer

from ..adapters.config.paths import expanded
from ..adapters.evidence.signing import read_private_key
from ..domain.values.ages import as_age
from ..handles.archiving import KEYS_ARE_FORGOTTEN, UNREAD_MAIL, Archived
from ..handles.operator import Operator
from .display import one_line, printable
from .engines import run_without_agents
from .erase import By, Reason, Yes, confirm
from .progress import ProgressLines
from .shared import FAILED, AsJson, SigningKey, StoreOption, note, print_json
from .terminal import user_name
from .text_tables import counted

_INTERRUPTED = (
    "Interrupted. Some trees may have been archived, and none is lost. Run the same command again"
    f" to finish.\nwarning: {KEYS_ARE_FORGOTTEN}"
)


def archive(
    folder: Annotated[
        str, typer.Argument(metavar="FOLDER", help="The folder for the evidence files.")
    ],
    older_than: Annotated[
        str,
        typer.Option(
            metavar="AGE",
            help="Archive the trees whose last event is at least this old, such as 90d. The units"
            " are s, min, h, d, w and y.",
        ),
    ],
    sign: SigningKey = None,
    include_unread: Annotated[
        bool,
        typer.Option(
            "--include-unread",
            help="Also archive trees with unread mail, such as those that `retinue spawn` leaves.",
        ),
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="List the trees that would be archived, and write nothing."),
    ] = False,
    by: By = None,
    reason: Reason = None,
    yes: Yes = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Move old trees from the store into evidence files.

    Each tree is written to FOLDER/ROOT_ID.jsonl, verified from disk, and then erased. Its tokens
    and cost still count in `retinue stats`. A tree that has a run, unread mail or a kept worktree
    is skipped. It is safe to kill this command and to run it again. The exit status is 1 if a tree
    could not be exported.
    """
    # Bad input is refused before the store is opened for writing, which may upgrade it.
    age, began = as_age(older_than), time.time()
    if sign:
        read_private_key(expanded(sign))

    def attempt(advice: str, *, dry_run: bool) -> Archived:
        async def work(operator: Operator) -> Archived:
            with ProgressLines() as progress:
                return await operator.engine.archive(
                    folder,
                    # The trees that grow old while the user thinks were not in the question.
                    older_than=timedelta(seconds=min(age + max(time.time() - began, 0), began)),
                    sign=sign,
                    include_unread=include_unread,
                    dry_run=dry_run,
                    by=by or user_name(),
                    reason=reason,
                    progress=partial(_show, progress, dry_run),
                )

        return run_without_agents(store, work, advice, writes=not dry_run)

    done = attempt("Interrupted.", dry_run=True) if dry_run or not yes else None
    if done is None or (done.archived and not dry_run):
        if done:
            trees = counted(len(done.archived), "tree")
            confirm(f"{KEYS_ARE_FORGOTTEN}\nExport {trees} to {folder}, and erase them here?")
        done = attempt(_INTERRUPTED, dry_run=False)
    if as_json:
        print_json(done)
    else:
        _describe(done, folder, dry_run=dry_run)
    if any(each.reason.endswith(UNREAD_MAIL) for each in done.skipped):
        note("If nobody will read that mail, pass --include-unread.")
    if done.archived:
        note(f"warning: {KEYS_ARE_FORGOTTEN}")
    if any(each.failed for each in done.skipped):
        raise typer.Exit(FAILED)


def _show(progress: ProgressLines, dry_run: bool, done: int, total: int) -> None:
    if dry_run or not total:
        return
    if done < total:
        progress.show(f"Archiving {counted(total, 'old tree')}", done / total)
    else:
        progress.show("Clearing erased content from the store's files", 0)


def _describe(done: Archived, folder: str, *, dry_run: bool) -> None:
    for each in done.archived if dry_run else ():
        print(f"Would archive {one_line(each.label)} ({each.root_id}), {each.events:,} events.")
    for skipped in done.skipped:
        print(one_line(f"Skipped {skipped.label} ({skipped.root_id}): {skipped.reason}."))
    trees = counted(len(done.archived), "tree")
    events = counted(sum(each.events for each in done.archived), "event")
    verb = "Would archive" if dry_run else "Archived"
    print(
        printable(f"{verb} {trees} ({events}) to {folder}. Skipped: {len(done.skipped):,}."),
        flush=True,
    )
