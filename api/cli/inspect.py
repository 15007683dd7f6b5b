"""The commands that need no engine: show, events, rebuild and migrate."""

import json
from contextlib import closing
from typing import Annotated

import typer

from ..adapters.store.opening import migrate_store, open_store
from ..domain.errors import InvalidInput
from ..domain.events import EVENT_TYPES, SourceStored
from ..json_lines import event_line
from ..projections import rebuild as projections
from ..projections.views.event_schema import event_schema
from ..projections.views.events import Event
from . import display, transcript_text
from .readers import At, console, reading
from .shared import FAILED, AgentName, AsJson, StoreOption, locate, note, print_json
from .text_tables import counted

DATA_WIDTH = 100


def show(
    agent: AgentName, at: At = None, store: StoreOption = None, as_json: AsJson = False
) -> None:
    """Show an agent's transcript, waits, results and resources.

    Each message has its time, in UTC. The numbers of the steps and calls are those that
    `audit request --step` and `audit explain --call` take.
    """
    with reading(store, at) as reader:
        row = reader.agent(agent)
        record = reader.transcript(row.id)
    if as_json:
        print_json(
            {
                "agent": row,
                "messages": record.messages,
                "results": record.results,
                "unread": record.unread,
                "resources": record.resources,
                "operations": record.operations,
                "origins": record.origins,
                "branch": record.branch,
                "waits": record.waits,
                "changed_arguments": record.changed_arguments,
                "kept_signals": record.kept_signals,
            }
        )
    else:
        console().print(*transcript_text.transcript(row, record), sep="\n", soft_wrap=True)


def events(
    after: Annotated[
        int,
        typer.Option(
            min=0,
            max=2**62,
            metavar="POSITION",
            help="Print only the events after this position in the log.",
        ),
    ] = 0,
    agent: Annotated[
        str | None, typer.Option(metavar="ID", help="Print only this agent's events.")
    ] = None,
    kind: Annotated[
        str | None,
        typer.Option(
            "--type", metavar="TYPE", help="Print only the events of this type, such as run.ended."
        ),
    ] = None,
    follow: Annotated[
        bool,
        typer.Option("--follow", help="Keep running, and print new events as they are stored."),
    ] = False,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema of events instead of the log.")
    ] = False,
    at: At = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Print the events in the log.

    Each line shows an event's position in the log, its time, the agent's id, the event's number
    among that agent's events (such as v3), its type and its data. With --json, each line is one
    JSON object.
    """
    if schema:
        print_json(event_schema())
        return
    if kind is not None and kind not in EVENT_TYPES:
        raise InvalidInput(
            f"there is no event type {kind!r}; there are: {', '.join(sorted(EVENT_TYPES))}"
        )
    with reading(store, at) as reader:
        waits = follow and at is None
        for event in (reader.follow if waits else reader.events)(after, agent=agent, type=kind):
            if as_json:
                print(event_line(event), flush=True)
            else:
                print(_line(event), flush=follow)


def _line(event: Event) -> str:
    shown = {key: value for key, value in (event.data or {}).items() if value not in (None, [])}
    if event.type == SourceStored.type and isinstance(rows := shown.get("rows"), list):
        shown = {"rows": f"{counted(len(rows), 'event')} of the source"}
    data = json.dumps(shown, ensure_ascii=False) if event.data is not None else "(unreadable)"
    data = data if len(data) <= DATA_WIDTH else data[: DATA_WIDTH - 1] + "…"
    place = f"{event.stream[: display.SHORT_ID]} v{event.version:<3}"
    return display.printable(
        f"{event.position:>6}  {event.time[:23]}  {place} {event.type:<16} {data}"
    )


def rebuild(store: StoreOption = None, as_json: AsJson = False) -> None:
    """Rebuild the tables that are derived from the log.

    This deletes those tables, which are called projections, and computes them again from the
    events. The exit status is 1 if an agent's events are damaged.
    """
    with (
        closing(open_store(locate(store), "write")) as opened,
        opened.database.spilling(),
        opened.writing(),
    ):
        rebuilt = projections.rebuild(opened)
    if as_json:
        print_json(rebuilt)
    else:
        print(f"Rebuilt {rebuilt.agents:,} agents from {rebuilt.events:,} events.")
    if rebuilt.damaged:
        note(f"Damaged agents: {', '.join(rebuilt.damaged)}. `retinue agents` says what is wrong.")
        raise typer.Exit(FAILED)


def migrate(store: StoreOption = None, as_json: AsJson = False) -> None:
    """Upgrade a store to the newest format.

    Engines of an older version that are using the store then stop. An engine upgrades the store by
    itself if its database role owns the tables. It is safe to kill this command and to run it
    again.
    """
    name, upgrade = migrate_store(locate(store))
    if as_json:
        print_json(upgrade)
    else:
        print(display.printable(upgrade.describe(name)))
