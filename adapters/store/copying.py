"""Moves a store: copies its log to another store, and then closes the source to writers.

No transaction can span two databases, so the order of three commits keeps the two stores from ever
running the same work. Each commit sets a mark (see `moves.py`) under its store's write lock:

1. The target is marked `incoming`, if it has no event and no live engine. Only a copy can use it
   from then on. The events are appended a page at a time, the projections are rebuilt, and every
   event is read back and compared. All this leaves the source as it was, and open to engines.
2. The source is marked `moved`, if it has no live engine and its last position is still the one
   that was copied. Every change to a log, even an erasure, appends an event, so the same position
   means the same log. From this commit on, neither store runs anything.
3. The target is marked `arrived`, which opens it.

A copy that ended early is continued by running it again, and nothing is ever deleted for that. The
events in an `incoming` target must be the first events of the source, and the rest are appended.
The id in the marks shows whether a `moved` source was moved to this very target.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path

from ...domain.errors import Damaged, Forbidden, InvalidInput, StillRunning, StoreUnavailable
from ...domain.events.codec import FORMAT, Row, erase_body
from ...projections.audit.problems import Problem
from ...projections.audit.verify import BEFORE_ANY_POSITION, Verification
from ...projections.layouts import projections_version
from ...projections.rebuild import rebuild
from .database import Access, Database
from .leases import Leases
from .migrations import migrate, read_versions
from .moves import Move, closed_by, read_move, save_move
from .opening import connect
from .paged_store import PagedStore
from .sql import SqlStore
from .sqlite import MEMORY
from .verifying import verify_here

# Receives the name of a stage, and the part of that stage that is done, from 0 to 1.
Progress = Callable[[str, float], None]


@dataclass(frozen=True, slots=True)
class Copied:
    """The result of a copy. `source` and `target` name the stores, without any password.

    `digest` is the log's digest, as `verify` gives it. `problems` lists the damage that the source
    had, and that the target now has too.
    """

    source: str
    target: str
    events: int
    digest: str
    problems: tuple[Problem, ...]


def copy_store(source: str, target: str, progress: Progress) -> Copied:
    """Moves the store at `source` to `target`, or finishes such a move that ended early."""
    if Path(MEMORY) in (Path(source), Path(target)):
        raise InvalidInput(f"a copy cannot use {MEMORY}; give a path or a postgresql:// URL")
    with ExitStack() as opened:
        return _Copy(source, target, progress, opened).run()


class _Copy:
    """One attempt at a copy. Making it checks the source, and only then opens the target.

    The stores are opened without an upgrade, because an upgrade would stop their engines.
    """

    def __init__(self, source: str, target: str, progress: Progress, opened: ExitStack) -> None:
        def open_(location: str, access: Access) -> PagedStore:
            store = PagedStore(connect(location, access), self._report)
            return opened.enter_context(closing(store))

        self._progress, self._stage, self._reached = progress, "", 0
        # PostgreSQL limits the transactions of a writer's session, so reads get their own session.
        self._source_writer, self._source = open_(source, "write"), open_(source, "read")
        self._source_name = self._source.database.name
        self._source_head, self._moved = self._check_source()
        self._target_head = 0
        try:
            self._target = open_(target, "write" if self._moved else "create")
        except StoreUnavailable as error:
            if not self._moved:
                raise
            # The advice after the semicolon would be to create a store.
            reason = str(error).partition(";")[0]
            raise StoreUnavailable(
                f"the store at {self._source_name} has moved to {self._moved.other}, and cannot be"
                f" copied anywhere else; {reason}"
            ) from None
        self._target_name = self._target.database.name

    def run(self) -> Copied:
        self._move = self._claim_target()
        is_unfinished = self._move.state == "incoming"
        if is_unfinished and self._target_head:
            self._check_earlier_attempt()
        found = self._verify_source()
        if is_unfinished:
            self._append_events()
            self._rebuild_target()
            self._compare_events()
            if found.problems:
                self._check_that_no_damage_is_hidden(found)
            self._close_source()
            self._open_target()
        source, target = self._source.database.address, self._target.database.address
        return Copied(source, target, found.events, found.digest, found.problems)

    def _check_source(self) -> tuple[int, Move | None]:
        """Returns the source's last position, and its mark if it has moved already."""
        store = self._source_writer
        with store.database.transaction(write=True):
            move = read_move(store.database)
            if move and move.state == "incoming":
                raise closed_by(move, self._source_name)
            _check_may_mark(store.database)
            _check_no_engine(store)
            return store.head(), move if move and move.state == "moved" else None

    def _claim_target(self) -> Move:
        """Marks an empty target as `incoming`, or returns the mark of an earlier attempt."""
        database = self._target.database
        with self._source.database.transaction(write=False):
            source_identity = self._source.database.identity()
        with database.transaction(write=True):
            if database.identity() == source_identity:
                raise InvalidInput(
                    f"the source and the target are the same store, {self._source_name};"
                    " name the source with --store"
                )
            move, self._target_head = read_move(database), self._target.head()
            if self._moved:
                if move is None or move.id != self._moved.id:
                    raise closed_by(self._moved, self._source_name)
                return move
            if move and move.state == "incoming":
                return move
            if self._target_head:
                raise InvalidInput(
                    f"the target {self._target_name} is not empty; name a new file or an empty"
                    " database"
                )
            if move and move.state == "moved":
                raise closed_by(move, self._target_name)
            _check_may_mark(database)
            _check_no_engine(self._target)
            move = Move(secrets.token_hex(10), "incoming", self._source.database.address)
            _close_to_engines(database, move)
            return move

    def _check_earlier_attempt(self) -> None:
        """Checks that the target's events are the source's first, and repeats later erasures."""
        self._begin("Checking what was copied before")
        originals = chain.from_iterable(self._source_pages())
        for page in self._target.pages():
            erased = []
            for row, original in zip_longest(page, islice(originals, len(page))):
                if row == original:
                    continue
                if erase_body(row) != original:
                    raise InvalidInput(
                        f"the target {self._target_name} is not empty: it holds an unfinished copy"
                        f" of {self._move.other}, which differs from the source at position"
                        f" {row.position}; delete the target, or name another"
                    )
                erased.append(original)
            if erased:
                with self._writing_target():
                    self._target.blank(erased)
        self._target.scrub()

    def _verify_source(self) -> Verification:
        self._begin("Verifying the source")
        with self._source.reading():
            self._check_source_is_unchanged()
            return verify_here(self._source)

    def _append_events(self) -> None:
        self._begin("Copying the events")
        for page in self._source_pages(self._target_head or BEFORE_ANY_POSITION):
            with self._writing_target():
                self._target.append(page)
            self._target_head = page[-1].position

    def _rebuild_target(self) -> None:
        self._begin("Building the projections")
        with self._target.database.spilling(), self._writing_target():
            migrate(self._target.database, FORMAT, projections_version())
            rebuild(self._target)

    def _compare_events(self) -> None:
        self._begin("Comparing the copy with the source")
        logs = map(chain.from_iterable, (self._source_pages(), self._target.pages()))
        for original, row in zip_longest(*logs):
            if row != original:
                raise Damaged(
                    f"the copy at {self._target_name} differs from the source at position"
                    f" {(original or row).position}; delete the target, and copy again"
                )

    def _check_that_no_damage_is_hidden(self, found: Verification) -> None:
        """Refuses a source with damage that only its projections reveal, such as lost last events.

        The target's projections are new, so its engines would do the work of those events again.
        """
        self._begin("Verifying the copy")
        with self._target.database.transaction(write=False):
            kept = {problem.stream for problem in verify_here(self._target).problems}
        if hidden := [problem for problem in found.problems if problem.stream not in kept]:
            first = hidden[0]
            place = f"event {first.version} of agent {first.stream}: " if first.stream else ""
            raise Damaged(
                f"the store at {self._source_name} was not moved, because its projections disagree"
                f" with its log, and a copy would hide that ({place}{first.reason})."
                " `retinue audit verify` lists every problem. To accept the log as it is, run"
                " `retinue rebuild`, and then copy again"
            )

    def _close_source(self) -> None:
        # A reader does not notice that its SQLite file has been deleted, but a writer does.
        with self._writing_target():
            pass
        store = self._source_writer
        with store.database.transaction(write=True):
            move = read_move(store.database)
            if move and move.state == "moved" and move.id != self._move.id:
                raise closed_by(move, self._source_name)
            if store.head() != self._source_head or Leases(store).alive():
                raise self._source_was_used()
            moved = Move(self._move.id, "moved", self._target.database.address)
            _close_to_engines(store.database, moved)

    def _open_target(self) -> None:
        with self._writing_target():
            save_move(self._target.database, self._move._replace(state="arrived"))

    @contextmanager
    def _writing_target(self) -> Iterator[None]:
        """Holds the target's write lock, after checking that no other attempt has written to it."""
        database = self._target.database
        with database.transaction(write=True):
            if (read_move(database), self._target.head()) != (self._move, self._target_head):
                raise StoreUnavailable(f"another `retinue copy` has written to {self._target_name}")
            yield

    def _source_pages(self, after: int = BEFORE_ANY_POSITION) -> Iterator[list[Row]]:
        return self._source.pages(after, self._check_source_is_unchanged)

    def _check_source_is_unchanged(self) -> None:
        if self._source.head() != self._source_head:
            raise self._source_was_used()

    def _source_was_used(self) -> StoreUnavailable:
        return StoreUnavailable(
            f"the store at {self._source_name} was not moved, because a program began to use it"
            " during the copy; stop that program, and run the same command again"
        )

    def _begin(self, stage: str) -> None:
        self._stage, self._reached = stage, 0
        self._progress(stage, 0)

    def _report(self, position: int) -> None:
        self._reached = max(self._reached, min(position, self._source_head))
        self._progress(self._stage, self._reached / max(self._source_head, 1))


def _check_may_mark(database: Database) -> None:
    """Finds out now, and not after the whole copy, whether we may mark a store."""
    try:
        database.execute("UPDATE retinue_format SET version = version WHERE 1 = 0")
    except Forbidden as error:
        raise Forbidden(f"{error}; run `retinue copy` as the owner of the tables") from None


def _check_no_engine(store: SqlStore) -> None:
    if engines := Leases(store).alive():
        raise StillRunning(
            f"the store at {store.database.name} has a live engine ({', '.join(sorted(engines))});"
            " stop every program and worker that uses the store, and copy again"
        )


def _close_to_engines(database: Database, move: Move) -> None:
    """Marks a store, and raises its format so that releases that know no mark refuse it too.

    The projections keep their version, because a rebuild would hold the write lock for long.
    """
    found = read_versions(database)
    migrate(database, found.format, found.projections or "")
    database.execute("DELETE FROM retinue_engines")
    save_move(database, move)
