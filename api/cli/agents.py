"""The `agents` command, which prints each page of trees as soon as the page has been read."""

from collections.abc import Iterable
from typing import Annotated

import typer

from ..handles.reader import pages_of_trees
from ..json_lines import indented_list
from ..projections.directory.entries import AgentRow
from . import agent_table
from .readers import At, console, reading, styler
from .shared import AsJson, StoreOption, note, rare_garbage_collections

# The columns of a listing are aligned throughout if it has at most this many agents.
AGENTS_IN_A_PAGE = 2_000


def agents(
    agent: Annotated[
        str | None, typer.Argument(metavar="ID", help="List only this agent and its descendants.")
    ] = None,
    at: At = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """List the agents as a tree."""
    with reading(store, at) as reader, rare_garbage_collections():
        pages = (
            pages_of_trees(reader, AGENTS_IN_A_PAGE) if agent is None else [reader.agents(agent)]
        )
        if as_json:
            for piece in indented_list(pages):
                print(piece, end="", flush=True)
        else:
            _print_table(pages)


def _print_table(pages: Iterable[list[AgentRow]]) -> None:
    terminal, is_empty = console(), True
    for lines in agent_table.listing(pages, terminal.width, styler(terminal)):
        print("\n".join(lines), flush=True)
        is_empty = False
    if is_empty:
        note("The store has no agents yet.")
