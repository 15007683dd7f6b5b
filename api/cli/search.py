"""The `search` command, which finds a text in the transcripts."""

from contextlib import closing
from typing import Annotated

import typer

from ..adapters.evidence.opening import open_to_read
from ..projections.directory.fold import Directory
from ..projections.directory.listing import resolve_root
from ..projections.views import search as transcripts
from .display import SHORT_ID, one_line
from .shared import AsJson, StoreOption, locate, note, print_json
from .text_tables import grid, short_label


def search(
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="The exact text to find, in any letter case.")
    ],
    root: Annotated[
        str | None,
        typer.Option(
            "--root",
            metavar="ROOT",
            help="Search only this tree. Give its root's name or id.  [default: every tree]",
        ),
    ] = None,
    limit: Annotated[
        int, typer.Option(min=1, max=2**62, metavar="N", help="Print at most this many hits.")
    ] = 50,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Find a text in the agents' transcripts.

    The search covers messages, answers, and the arguments and results of tools. The newest hit
    comes first. `retinue show AGENT` prints the transcript that a hit is in.
    """
    with closing(open_to_read(locate(store))) as opened, opened.reading():
        tree = None if root is None else resolve_root(Directory(opened), root)
        found = transcripts.search(opened, text, root=tree, limit=limit + 1)
    hits = found[:limit]
    if as_json:
        print_json(hits)
    elif hits:
        rows = [
            [str(hit.position), hit.agent_id[:SHORT_ID], short_label(hit.label), one_line(hit.text)]
            for hit in hits
        ]
        print(grid(["position", "agent", "label", "text"], rows, [True, False, False, False]))
    else:
        note("No transcript has this text.")
    if len(found) > limit:
        note(f"There are more hits than these {limit:,}; raise --limit, or give --root.")
