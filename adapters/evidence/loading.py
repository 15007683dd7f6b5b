"""Loads an evidence file into a temporary store, on which every reading command then works.

The file comes from outside, and anybody can compute its hashes. So a file opens only if it passes
three checks, and the rest of Retinue meets nothing that a verified store could not hold:

1. Each line is well formed, continues its stream's hash chain, and has a place in one finite tree.
2. The closing line matches all the lines before it.
3. The tree passes `audit verify`.

Signatures are left to `checking.py`, because reading needs no key.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import datetime
from hashlib import sha256
from pathlib import Path

from ...domain import events as e
from ...domain.errors import Damaged, RetinueError, StoreUnavailable
from ...domain.events.codec import Record, Row, root_and_hash_of
from ...projections.audit.verify import Problem, verify
from ...projections.directory.entries import Entry
from ...projections.directory.fold import Directory
from ...projections.resume import next_record
from ...projections.tables import log_rows
from ..store.database import check_format
from ..store.one_tree import TreeStore
from ..store.sql import SqlStore, scratch_store
from .checkpoints import open_proof
from .layout import EventLine, EvidenceClosing, EvidenceHeader, TreeLine
from .lines import NumberedLine, read_lines
from .tree_hashes import compare, event_hash

# Each event updates all its agent's ancestors, so a deeper tree would take too long to load.
DEEPEST = 1_000
BYTES_APPENDED_AT_ONCE = 1_000_000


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
        super().__init__(str(first.path), None)

    @property
    def agents(self) -> int:
        with self.reading():
            return Directory(self).get(self.header.root).descendants + 1

    def differs_from(self, then: TreeLine) -> Problem | None:
        """Compares the tree with its line in a checkpoint. Call this within a transaction."""
        return compare(then, map(event_hash, log_rows(self))).problem


def load_evidence(path: Path) -> EvidenceStore:
    """Loads and checks an evidence file. Raises `Damaged`, naming a line, if a check fails."""
    lines = read_lines(path)
    first = next(lines, None)
    if first is None or not first.is_header_of("evidence"):
        raise StoreUnavailable(
            f"{path} is not a Retinue store, and its line 1 is not the header of an evidence file;"
            " name another store"
        )
    with ExitStack() as on_failure:
        store = on_failure.enter_context(closing(EvidenceStore(first)))
        with store.writing():
            last = _load_events(store, first, lines)
        _verify(store, last)
        on_failure.pop_all()
    return store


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
    tree, digest = _UntrustedTree(store, store.header.root), sha256(first.text + b"\n")
    line, rows, size, events = first, list[Row](), 0, 0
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
        events, size = events + 1, size + len(row.state)
        if size > BYTES_APPENDED_AT_ONCE:
            store.append(rows)
            rows, size = [], 0
    store.closing = line.parse_closing(EvidenceClosing)
    if store.closing.events != events:
        raise line.damaged(f"it counts {store.closing.events} events, and the file has {events}")
    if store.closing.sha256 != digest.hexdigest():
        raise line.damaged("its sha256 does not match, so the header or a position was changed")
    if {bool(store.closing.public_key), bool(store.closing.signature)} != {store.header.signed}:
        raise line.damaged("a signature was removed or added")
    if rows:
        store.append(rows)
    tree.directory.flush()
    return line


def _verify(store: EvidenceStore, last: NumberedLine) -> None:
    try:
        with closing(scratch_store()) as scratch, scratch.writing(), store.reading():
            found = verify(store, scratch)
    except StoreUnavailable:
        raise
    except Exception as error:
        raise last.damaged(_reason(error)) from None
    for problem in found.problems:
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
        entry = self.directory.find(row.stream)
        record = next_record(row, *((entry.version, entry.hash) if entry else (0, "")))
        if row.position <= self._position:
            raise Damaged("this event's position is not after that of the event before it")
        if root_and_hash_of(row) != (self._root, record.hash):
            raise Damaged(f"this event does not belong to the tree {self._root}")
        if datetime.fromisoformat(record.time).tzinfo is None:
            raise Damaged("this event's time has no zone")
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
                raise Damaged("this event adds an agent that exists")
            if entry.depth >= DEEPEST:
                raise Damaged(f"the tree is deeper than the limit of {DEEPEST:,} levels")
        elif isinstance(event, e.AgentSpawned):
            if event.parent != (entry.parent if entry else None):
                raise Damaged("this agent names a parent that did not add it")
            source = event.seed and self.directory.find(event.seed.stream)
            if event.seed and not (source and 0 <= event.seed.version <= source.version > 0):
                raise Damaged("this agent inherits a history that no earlier agent has")
