"""The `erase` command, which permanently removes a tree's content from the store."""

import sys
from typing import Annotated

import typer

from ..domain.errors import InvalidInput, NotFound
from ..domain.events import TreeErased
from ..handles.operator import Operator
from ..projections.views.erasures import Erasure
from .display import printable
from .engines import run_without_agents
from .readers import reading
from .shared import FAILED, AsJson, RootName, StoreOption, note, print_json
from .terminal import user_name
from .text_tables import counted

By = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Record this name as the person who asked for the erasure, beside your account."
        "  [default: your user name]",
    ),
]
Reason = Annotated[
    str | None,
    typer.Option(
        metavar="TEXT",
        help="Record this reason for the erasure. The reason stays in the log, so put no"
        " personal data in it.",
    ),
]
Yes = Annotated[bool, typer.Option("--yes", help="Erase without asking for confirmation.")]


def erase(
    root: RootName,
    by: By = None,
    reason: Reason = None,
    yes: Yes = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Permanently erase the content of a tree.

    The tree must have ended or been stopped. Backups and exports are not changed.
    """
    absent = NotFound(f"there is no root {root[:80]!r}; it may have been erased already")
    with reading(store) as reader:
        try:
            found = reader.agent(root)
        except NotFound:
            # An earlier erasure may have been killed before it cleared the store's files. If the
            # log has any erasure, `work` below finishes that job before it reports the error.
            found = None
            if not any(reader.events(type=TreeErased.type)):
                raise absent from None
    if found and found.parent_id:
        raise InvalidInput(
            f"{root!r} is not a root, and only a whole tree can be erased;"
            f" its root is {found.root_id}"
        )
    if found and not yes:
        confirm(
            f"Erase {found.label!r} ({found.id}) and all its descendants? This cannot be undone."
        )

    async def work(operator: Operator) -> Erasure:
        if found is None:
            await operator.finish_erasures()
            raise absent
        return await operator.engine.erase(found.id, by=by or user_name(), reason=reason)

    erasure = run_without_agents(store, work)
    if as_json:
        print_json(erasure)
    else:
        print(describe(erasure))
        note("Any backups and exports that you made earlier still contain the tree.")


def describe(erasure: Erasure) -> str:
    done = "archived" if erasure.digest else "erased"
    who = repr(erasure.by) + (f" (as {erasure.account})" if erasure.account else "")
    return printable(
        f"Tree {erasure.root_id} ({counted(erasure.agents, 'agent')},"
        f" {counted(erasure.events, 'event')}) was {done} by"
        f" {who} at {erasure.time}" + (f": {erasure.reason!r}." if erasure.reason else ".")
    )


def confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise InvalidInput(
            "cannot ask for confirmation without a terminal; pass --yes to erase without asking"
        )
    if not typer.confirm(printable(question), err=True):
        note("Nothing was erased.")
        raise typer.Exit(FAILED)
