"""Checks the whole log, and checks the stored projections against it.

The check reads the log once and uses bounded memory. It has two halves, `StreamCheck` and
`TreeCheck`. Neither needs the other to tell that a store is intact, so two processes can take one
half each. Only together do they say exactly what is wrong with a store that is not.
"""

import re
from dataclasses import dataclass, replace
from hashlib import sha256

from ...domain.errors import Damaged, InvalidInput, RetinueError
from ...domain.events.codec import decode_row, hash_of, is_erased, root_and_hash_of
from ..tables import ProjectionStore, log_rows
from ..views.erasures import Erasure
from .problems import Problem, Problems
from .stream_check import StreamCheck
from .tree_check import TreeCheck

BEFORE_ANY_POSITION = -(2**63) - 1


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The facts about a checkpoint of `trees` trees, which was made at `time`.

    `events` counts the events that the checkpoint covers, of the store or of the evidence file in
    question. `signed_by` is the public key of its signature, in hexadecimal.
    """

    time: str
    trees: int
    events: int
    merkle_root: str
    signed_by: str | None


@dataclass(frozen=True, slots=True)
class Verification:
    """The result of checking a store.

    Keep `digest` outside the store, and pass it as `expect` to a later check. That check then also
    detects a history that was rewritten or truncated.

    `signed_by` is the public key of an evidence file's valid signature. `checkpoint` is the
    checkpoint that was given, or else the one that the evidence file carries. `whole` is false for
    an evidence file that was exported without its tree's latest events.
    """

    ok: bool
    events: int
    digest: str
    problems: tuple[Problem, ...]
    erased: tuple[Erasure, ...] = ()
    signed_by: str | None = None
    checkpoint: Checkpoint | None = None
    whole: bool = True

    @staticmethod
    def unreadable(error: RetinueError) -> "Verification":
        return Verification(False, 0, "", (Problem(None, None, str(error)),))


class LogDigest:
    """The digest of a log, which covers the position and the hash of each event so far."""

    def __init__(self) -> None:
        self._position, self._hash = 0, sha256()

    def add(self, position: int, event_hash: str) -> None:
        self._position = position
        self._hash.update(f"{position} {event_hash}\n".encode())

    def __str__(self) -> str:
        return f"{self._position}-{self._hash.hexdigest()}"


def verify(
    tables: ProjectionStore,
    scratch: ProjectionStore,
    expect: str | None = None,
    *,
    only_streams: bool = False,
) -> Verification:
    """Checks the store `tables`, using the empty store `scratch` for working state.

    `expect` is the digest from an earlier check. The log up to that digest's position must still
    produce the same digest. With `only_streams`, the other half is left to `are_trees_intact`.
    """
    expected_at = None if expect is None else _position_of(expect)
    found = Problems()
    streams, trees = StreamCheck(tables, scratch, found), TreeCheck(tables, scratch, found)
    events, digest = 0, LogDigest()
    earlier = str(digest)
    for row in log_rows(tables, BEFORE_ANY_POSITION):
        events += 1
        try:
            record = streams.row(row)
        except Damaged:
            digest.add(row.position, sha256(row.state).hexdigest())
            trees.damaged(row)
        else:
            digest.add(row.position, record.hash if record else hash_of(row))
            if not only_streams:
                trees.record(record) if record else trees.erased(row)
        if row.position == expected_at:
            earlier = str(digest)
    streams.check_erasures()
    if not only_streams:
        trees.finish()
    streams.check_snapshots()
    problems = [_with_root(each, tables, scratch) for each in found.values()]
    if expect is not None and earlier != expect.strip().lower():
        reason = (
            f"the log up to position {expected_at} does not match the expected digest:"
            " either the log has changed, or the digest is from another store"
        )
        problems.append(Problem(None, None, reason))
    erased = tuple(streams.blanks.erasures)
    return Verification(not problems, events, str(digest), tuple(problems), erased)


def are_trees_intact(tables: ProjectionStore, scratch: ProjectionStore) -> bool:
    """Makes the half of a check that `verify` leaves out with `only_streams`."""
    trees = TreeCheck(tables, scratch, found := Problems())
    for row in log_rows(tables, BEFORE_ANY_POSITION):
        try:
            record = None if is_erased(row) else decode_row(row)
        except Damaged:
            return False
        trees.record(record) if record else trees.erased(row)
    trees.finish()
    return not found


def _position_of(digest: str) -> int:
    if match := re.fullmatch(r"([0-9]{1,19})-[0-9a-f]{64}", digest.strip().lower()):
        return int(match[1])
    raise InvalidInput(
        "the expected digest is malformed; give the one that an earlier verification printed,"
        " which is a position, a hyphen and 64 hexadecimal digits"
    )


def _with_root(problem: Problem, tables: ProjectionStore, scratch: ProjectionStore) -> Problem:
    """Adds the root that the agent's first event names, or else the root of its entry."""
    if problem.stream is None:
        return problem
    roots = [root_and_hash_of(row)[0] for row in tables.stream(problem.stream, 0, 1)]
    entries = (each.entry(problem.stream) for each in (tables, scratch))
    roots += [entry.root for entry in entries if entry]
    return replace(problem, root=next(filter(None, roots), None))
