"""The `erase` command."""

import sys
from typing import Annotated

import typer

from ..bootstrap.wiring import open_operator
from ..domain.errors import InvalidInput, NotFound
from ..domain.events import TreeErased
from ..projections.views.erasures import Erasure
from .display import printable
from .engines import ports
from .readers import reading
from .shared import FAILED, AsJson, StoreOption, note, print_json, until_signalled
from .terminal import user_name
from .text_tables import counted


def erase(
    root: Annotated[str, typer.Argument(metavar="ROOT", help="A root's name, id or id's prefix.")],
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who erases.  [default: you]")
    ] = None,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="It stays on record, so name nobody in it.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Remove for good the content of a tree that has ended or been stopped."""
    absent = NotFound(f"there is no root {root[:80]!r}; it may have been erased already")
    with reading(store) as reader:
        try:
            found = reader.agent(root)
        except NotFound:
            found = None  # An erasure that was killed may still have the store's files to clear.
            if not any(reader.events(type=TreeErased.type)):
                raise absent from None
    if found and found.parent_id:
        raise InvalidInput(f"{root!r} is no root; its whole tree is that of {found.root_id}")
    if found and not yes:
        _confirm(f"Erase {found.label!r} ({found.id}) and all below it? This cannot be undone.")

    async def work() -> Erasure:
        async with open_operator(ports(store, "write"), {}, runs_agents=False) as operator:
            if found is None:
                await operator.finish_erasures()
                raise absent
            return await operator.engine.erase(found.id, by=by or user_name(), reason=reason)

    erasure = until_signalled(work())
    if as_json:
        print_json(erasure)
    else:
        print(describe(erasure))
        note("Backups and exports are not reached.")


def describe(erasure: Erasure) -> str:
    return printable(
        f"Tree {erasure.root_id} ({counted(erasure.agents, 'agent')},"
        f" {counted(erasure.events, 'event')}) was erased by {erasure.by!r} at {erasure.time}"
        + (f": {erasure.reason!r}." if erasure.reason else ".")
    )


def _confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise InvalidInput("there is no terminal to ask on; pass --yes to erase without asking")
    if not typer.confirm(printable(question), err=True):
        note("Nothing was erased.")
        raise typer.Exit(FAILED)
