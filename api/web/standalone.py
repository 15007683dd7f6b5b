"""Exports the viewer and the data of a store, or of one tree, as one HTML file."""

import gzip
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from tempfile import mkstemp

from pydantic_core import to_json

from ..adapters.evidence.opening import to_export
from ..adapters.exporters.files import publish
from ..adapters.store.sql import SqlStore
from ..domain.errors import InvalidInput, LimitExceeded
from ..domain.events import TeamOpened
from ..projections.directory.fold import Directory
from ..projections.tables import Selection, log_rows
from .agent_details import AgentDetailsReader
from .engines import LastCommits
from .page import page
from .team_history import read_team_history
from .timeline import Timeline

# This limit applies before compression, because the browser holds all the data in memory.
DATA_BYTES = 200_000_000


@dataclass(frozen=True, slots=True)
class Written:
    """A summary of an export. `position` is the end of the log that was exported."""

    path: str
    agents: int
    position: int
    bytes: int


def write_html(location: str, target: Path, root: str | None = None) -> Written:
    """Exports the store at `location`. The target is replaced completely or not at all."""
    packed, size = BytesIO(), 0
    with to_export(location, root, target) as store:
        _check_target(target)
        with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as packing:
            for line in _lines(store):
                if (size := size + packing.write(line + b"\n")) > DATA_BYTES:
                    raise LimitExceeded(
                        f"the store holds more than the {DATA_BYTES // 10**6} MB of data that one"
                        " HTML file can hold; export one tree with --root, or use `retinue ui`"
                    )
        agents, position = sum(1 for _ in Directory(store).select(Selection())), store.head()
    html = page(packed.getvalue()).html.encode()
    try:
        _replace(target, html)
    except OSError as error:
        raise InvalidInput(f"cannot write {target}: {error.strerror}") from None
    return Written(str(target), agents, position, len(html))


def _check_target(target: Path) -> None:
    """Refuses a target that is not a file, or has content and no HTML suffix."""
    with suppress(OSError):  # If the path is unusable, the write reports the error.
        if target.exists() and not target.is_file():
            raise InvalidInput(f"{target} is not a file; name one such as agents.html")
        if target.stat().st_size and target.suffix.lower() not in (".html", ".htm"):
            raise InvalidInput(f"{target} exists and is not named *.html; name a new file")


def _lines(store: SqlStore) -> Iterator[bytes]:
    """Yields the export's data as lines, each of which is a name, a space and JSON.

    First come the pages of the timeline, each named `log`. Then come the details of each agent,
    named by the agent's id, and the history of each team, named `team:` and the id of its lead.
    """
    with closing(Timeline()) as timeline:
        edition, start, more = "", 0, True
        while more:
            part = timeline.since(store, edition, start)
            edition, start, more = part.edition, start + len(part.commits), part.more
            yield b"log " + part.encoded()
    details = AgentDetailsReader(store, LastCommits())
    directory = Directory(store)
    for entry in directory.select(Selection()):
        yield b"%b %b" % (to_json(entry.id)[1:-1], to_json(details.of(entry)))
    for lead_id in dict.fromkeys(row.stream for row in log_rows(store, types=[TeamOpened.type])):
        if lead := directory.find(lead_id):
            history = to_json(read_team_history(store, lead))
            yield b"team:%b %b" % (to_json(lead_id)[1:-1], history)


def _replace(target: Path, content: bytes) -> None:
    descriptor, draft = mkstemp(prefix=".retinue-", suffix=".part", dir=target.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        publish(Path(draft), target)
    finally:
        Path(draft).unlink(missing_ok=True)
