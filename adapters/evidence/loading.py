"""Loads an evidence file into a temporary store, on which every reading command then works.

The file comes from outside, and anybody can compute its hashes. So a file opens only if it passes
three checks, and the rest of Retinue meets nothing that a verified store could not hold:

1. Each line is well formed, continues its stream's hash chain, and has a place in one finite tree.
2. The closing line matches all the lines before it.
3. The tree passes `audit verify`, and begins as the checkpoint that the file carries says.

Signatures are left to `checking.py`, because reading needs no key.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from hashlib import sha256
from itertools import islice
from pathlib import Path

from ...domain import events as e
from ...domain.errors import Damaged, InvalidInput, RetinueError, StoreUnavailable
from ...domain.events.codec import Record, Row, root_and_hash_of
from ...projections.audit.problems import Problem
from ...projections.audit.verify import Verification
from ...projections.directory.entries import Entry
from ...projections.directory.fold import Directory
from ...projections.resume import next_record
from ...projections.tables import log_rows
from ..store.database import check_format
from ..store.one_tree import TreeStore
from ..store.sql import SqlStore
from ..store.verifying import verify_here
from .checkpoints import open_proof
from .layout import EventLine, EvidenceClosing, EvidenceHeader, encode_row_line
from .lines import REWRITTEN, TOO_MANY_VALUES, NumberedLine, has_too_many_values, read_lines
from .tree_hashes import compare_rows

# Each event updates all its agent's ancestors, so a deeper tree would take too long to load.
DEEPEST = 1_000
BYTES_APPENDED_AT_ONCE = 1_000_000

_LIKE_AN_EVENT = re.compile(rb'\{"position": ?[0-9]+, ?"stream":')
_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{6}Z")


class EvidenceStore(TreeStore):
    """The tree of an evidence file, with the file's header and closing line.

    `carried` is set if the file carries a checkpoint.
    """

    closing: EvidenceClosing

    def __init__(self, first: NumberedLine) -> None:
        self.header = first.parse(EvidenceHeader, "a valid header")
        check_format(f"line {first.number} of {first.path}", self.header.format)
        proof, root = self.header.checkpoint, self.header.root
        self.carried = open_proof(proof, root, first) if proof else None
        super().__init__(root, str(first.path), None)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Opens a read transaction, in which a value that breaks a reader counts as damage.

        A forged event can pass every check and yet hold, say, a number that fits no column.
        """
        try:
            with super().reading():
                yield
        except (RetinueError, OSError):
            raise
        except Exception as error:
            raise Damaged(f"{self.database.name} cannot be read: {_reason(error)}") from error

    def check_is_not_own_file(self, target: Path) -> None:
        if target.is_file() and target.samefile(self.database.name):
            raise InvalidInput(f"{target} is the evidence file itself; name another file")

    def count_agents(self) -> int:
        with self.reading():
            return Directory(self).get(self.root_id).descendants + 1


def load_evidence(path: Path) -> EvidenceStore:
    """Loads and checks an evidence file. Raises `Damaged`, naming a line, if a check fails."""
    lines = read_lines(path)
    first = next(lines, None)
    if first is None or not first.is_header_of("evidence"):
        if first and any(_LIKE_AN_EVENT.match(each.text) for each in (first, *islice(lines, 1))):
            raise first.damaged("it is not the header of an evidence file")
        raise StoreUnavailable(
            f"{path} is not a Retinue store, and its line 1 is not the header of an evidence file;"
            " name another store"
        )
    with ExitStack() as on_failure:
        store = on_failure.enter_context(closing(EvidenceStore(first)))
        with store.writing():
            last = _load_events(store, first, lines)
        with store.reading():
            _check_verification(verify_here(store), store, last)
            if store.carried and (problem := compare_rows(store.carried.tree, log_rows(store))):
                raise first.damaged(problem.reason)
        on_failure.pop_all()
    return store


def is_evidence_file(path: Path) -> bool:
    """Whether the file can be read, and begins as an evidence file does."""
    with suppress(RetinueError):
        return any(first.is_header_of("evidence") for first in islice(read_lines(path), 1))
    return False


def event_rows(path: Path) -> Iterator[tuple[NumberedLine, Row]]:
    """Yields the rows of an evidence file with their lines, and checks only their form."""
    lines = read_lines(path)
    if (first := next(lines, None)) and first.is_header_of("evidence"):
        yield from ((line, _row_of(line)) for line in lines if not line.is_last)


def _row_of(line: NumberedLine) -> Row:
    event = line.parse(EventLine, "an event")
    return Row(event.position, event.stream, event.version, event.type, event.state.encode())


def _load_events(
    store: EvidenceStore, first: NumberedLine, lines: Iterator[NumberedLine]
) -> NumberedLine:
    """Stores the events with their projections. Checks the closing line, and returns it."""
    tree, digest = _UntrustedTree(store, store.root_id), sha256(first.text + b"\n")
    line, rows, size, events = first, list[Row](), 0, 0
    # A second spelling, such as a repeated key, could mean another thing to another program.
    misspelled = None if store.header.encoded() == first.text else first
    for line in lines:
        if line.is_last:
            break
        rows.append(row := _row_of(line))
        try:
            tree.add(row)
        except StoreUnavailable:
            raise
        except Exception as error:  # An event that no engine would write can break any fold.
            raise line.damaged(_reason(error)) from None
        digest.update(line.text + b"\n")
        misspelled = misspelled or (None if encode_row_line(row) == line.text else line)
        events, size = events + 1, size + len(row.state)
        if size > BYTES_APPENDED_AT_ONCE:
            store.append(rows)
            rows, size = [], 0
    store.closing = line.parse_closing(EvidenceClosing)
    if store.closing.events != events:
        raise line.damaged(f"it counts {store.closing.events} events, and the file has {events}")
    if misspelled:
        raise misspelled.damaged(REWRITTEN)
    if store.closing.sha256 != digest.hexdigest():
        raise line.damaged("its sha256 does not match, so the header or a position was changed")
    if {bool(store.closing.public_key), bool(store.closing.signature)} != {store.header.signed}:
        raise line.damaged("a signature was removed or added")
    if rows:
        store.append(rows)
    tree.directory.flush()
    return line


def _check_verification(found: Verification, store: EvidenceStore, last: NumberedLine) -> None:
    if problem := next(iter(found.problems), None):
        raise (_line_of(problem, last.path) or last).damaged(problem.reason)
    if found.digest != store.closing.digest:
        raise last.damaged("its digest does not match the events")


def _line_of(problem: Problem, path: Path) -> NumberedLine | None:
    wanted = problem.stream, problem.version
    return next(
        (line for line, row in event_rows(path) if (row.stream, row.version) == wanted), None
    )


def _reason(error: Exception) -> str:
    if isinstance(error, RetinueError):
        return str(error)[:500]
    return f"no engine writes such events ({type(error).__name__})"


class _UntrustedTree:
    """Folds rows into a directory, and refuses those that would not make one finite tree."""

    def __init__(self, store: SqlStore, root: str) -> None:
        self.directory, self._root, self._position = Directory(store), root, 0

    def add(self, row: Row) -> None:
        if has_too_many_values(row.state):
            raise Damaged(TOO_MANY_VALUES)
        entry = self.directory.find(row.stream)
        record = next_record(row, *((entry.version, entry.hash) if entry else (0, "")))
        if row.position <= self._position:
            raise Damaged("this event's position is not after that of the event before it")
        if root_and_hash_of(row) != (self._root, record.hash):
            raise Damaged(f"this event does not belong to the tree {self._root}")
        if not (_TIME.fullmatch(record.time) and datetime.fromisoformat(record.time)):
            raise Damaged("this event's time is malformed")
        self._check_links(record, entry)
        self._position = row.position
        self.directory.apply(record)
        if record.last:
            self.directory.trim()

    def _check_links(self, record: Record, entry: Entry | None) -> None:
        """Allows links only to earlier agents, so that no agent can be its own ancestor."""
        event = record.event
        if entry is None and record.stream != self._root:
            raise Damaged(f"no earlier event adds the agent {record.stream}")
        if isinstance(event, e.ChildAdded):
            if entry is None or self.directory.find(event.child):
                raise Damaged("this event adds an agent that exists, or comes before its parent")
            if entry.depth >= DEEPEST:
                raise Damaged(f"the tree is deeper than the limit of {DEEPEST:,} levels")
        elif isinstance(event, e.AgentSpawned):
            if event.parent != (entry.parent if entry else None):
                raise Damaged("this agent names a parent that did not add it")
            source = event.seed and self.directory.find(event.seed.stream)
            if event.seed and not (source and 0 <= event.seed.version <= source.version > 0):
                raise Damaged("this agent inherits a history that no earlier agent has")
