"""The `team` command, which shows a team's members, task board and unread mail."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ..domain.errors import InvalidInput, NotFound
from ..handles.reader import Reader
from ..projections.views.mailbox import Mail
from ..projections.views.teams import TeamStatus
from .display import SHORT_ID, STYLES, one_line
from .readers import At, console, reading
from .shared import AsJson, StoreOption, print_json

TEXT_WIDTH = 60


def team(
    agent: Annotated[
        str | None,
        typer.Argument(
            metavar="ID",
            help="The team's lead or one of its teammates. You can leave this out if the store"
            " has only one team.",
        ),
    ] = None,
    at: At = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Show a team's members, task board and unread mail."""
    with reading(store, at) as reader:
        status = reader.team(agent or _only_lead(reader))
        name = reader.agent(status.lead_id).label
    if as_json:
        print_json(status)
    else:
        console().print(*_sections(name, status), sep="\n")


def _only_lead(reader: Reader) -> str:
    """Returns the id of the store's only team lead. Raises if there are none or several."""
    leads = list(dict.fromkeys(event.root for event in reader.events(type="team.opened")))
    if not leads:
        raise NotFound("the store has no team; `retinue run --team` lets a root start one")
    if leads[1:]:
        names = ", ".join(reader.agent(each).label for each in leads[-5:])
        raise InvalidInput(f"{len(leads)} roots lead teams; name one, such as: {names}")
    return leads[0]


def _sections(name: str, status: TeamStatus) -> Iterator[RenderableType]:
    yield Text.assemble((f"Team of {one_line(name)}", "bold"), " (closed)" if status.closed else "")
    yield from _table(
        ("teammate", "id", "state", "open requests"),
        [
            (
                each.name,
                each.agent_id[:SHORT_ID],
                (each.state or "damaged") + (", planning" if each.planning else ""),
                " ".join(each.open_requests),
            )
            for each in status.teammates
        ],
    )
    yield from _table(
        ("task", "subject", "status", "owner", "revision", "waits for"),
        [
            (t.id, t.subject, t.status, t.owner or "", t.revision, " ".join(map(str, t.waits_for)))
            for t in status.tasks
        ],
    )
    inboxes = [("lead", status.unread), *((each.name, each.unread) for each in status.teammates)]
    yield from _table(
        ("unread by", "from", "type", "text"),
        [(to, mail.label, _type(mail), mail.text) for to, inbox in inboxes for mail in inbox],
    )


def _type(mail: Mail) -> str:
    return str(mail.envelope["type"]) if mail.envelope else mail.kind


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[RenderableType]:
    """Yields a blank line and a table, or nothing if there are no rows."""
    table = Table(*headings, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        cells = [Text(one_line(str(cell))) for cell in row]
        for heading, cell in zip(headings, cells, strict=True):
            cell.truncate(TEXT_WIDTH, overflow="ellipsis")
            cell.style = STYLES.get(cell.plain, "") if heading in ("state", "status") else ""
        table.add_row(*cells)
    yield from ("", table) if rows else ()
