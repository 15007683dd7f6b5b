"""Checks the whole log, and checks the stored projections against it.

The check reads the log once and uses bounded memory. It folds the log into a scratch store, and
then compares the scratch store's projections with the stored projections.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import islice

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.errors import Damaged, InvalidInput, RetinueError
from ...domain.events import index_keys
from ...domain.events.codec import Record, Row, hash_of, root_and_hash_of
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..rebuild import refold
from ..resume import SNAPSHOT_EVERY, fold, load_agent, read_snapshot, save_snapshot
from ..tables import PAGE, EntryRow, ProjectionStore, Selection, log_rows, stream_rows
from ..views.erasures import Erasure
from .blanks import BlankEventCheck

AGENTS_IN_MEMORY = 5_000
PROBLEMS_LISTED = 1_000
BEFORE_ANY_POSITION = -(2**63) - 1
_REBUILD_HINT = ". If the log is intact, run `retinue rebuild` to recompute this data from the log"
# These event types have a bookmark, or a matching event in another agent's stream.
_LINKING = index_keys.INDEXED | {
    *(e.ChildAdded, e.AgentSpawned, e.ReportSent, e.MailSent, e.TeammateAdded, e.TeammateJoined),
    *(e.MessageAccepted, e.RunEnded, e.WaitOpened, e.WaitClosed, e.SignalAwaited, e.SignalSettled),
}


@dataclass(frozen=True, slots=True)
class Problem:
    """A fault that verification found, located at the first bad event of a stream.

    `stream` and `version` are None if the fault concerns a whole tree or the whole log. `root`
    names the tree, if that is known.
    """

    stream: str | None
    version: int | None
    reason: str
    root: str | None = None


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
    tables: ProjectionStore, scratch: ProjectionStore, expect: str | None = None
) -> Verification:
    """Checks the store `tables`, using the empty store `scratch` for working state.

    `expect` is the digest from an earlier check. The log up to that digest's position must still
    produce the same digest.
    """
    expected_at = None if expect is None else _position_of(expect)
    verifier = _Verifier(tables, scratch)
    events, digest = 0, LogDigest()
    earlier = str(digest)
    for row in log_rows(tables, BEFORE_ANY_POSITION):
        events += 1
        digest.add(row.position, verifier.row(row))
        if row.position == expected_at:
            earlier = str(digest)
    verifier.finish()
    problems = list(map(verifier.with_root, verifier.problems.values()))
    if expect is not None and earlier != expect.strip().lower():
        reason = (
            f"the log up to position {expected_at} does not match the expected digest:"
            " either the log has changed, or the digest is from another store"
        )
        problems.append(Problem(None, None, reason))
    erased = tuple(verifier.blanks.erasures)
    return Verification(not problems, events, str(digest), tuple(problems), erased)


def _position_of(digest: str) -> int:
    if match := re.fullmatch(r"([0-9]{1,19})-[0-9a-f]{64}", digest.strip().lower()):
        return int(match[1])
    raise InvalidInput(
        "the expected digest is malformed; give the one that an earlier verification printed,"
        " which is a position, a hyphen and 64 hexadecimal digits"
    )


def _pages(tables: ProjectionStore) -> Iterator[list[EntryRow]]:
    after = ""
    while rows := tables.entries(Selection(after=after)):
        yield rows
        after = rows[-1].path


class _Verifier:
    """The state of one check. Call `row` for each row of the log in order, and then `finish`."""

    def __init__(self, tables: ProjectionStore, scratch: ProjectionStore) -> None:
        self.problems: dict[str, Problem] = {}
        self.blanks = BlankEventCheck()
        self._tables, self._scratch = tables, scratch
        self._directory = Directory(scratch)
        self._agents: dict[str, Agent] = {}
        self._commit: list[Record] = []
        self._commit_has_gap = False
        # The number of the latest commit of each engine, for a bounded number of engines.
        self._commit_numbers: dict[str, int] = {}

    def row(self, row: Row) -> str:
        """Checks one row, and returns the hash that represents the row in the digest."""
        agent = self._agent(row)
        try:
            if row.position < 1:
                raise Damaged(f"event {row.version} has the impossible position {row.position}")
            if self.blanks.applies_to(agent, row):
                self.blanks.fold(agent, row)
                self._check_envelope(row, agent.hash)
                return agent.hash
            record = fold(agent, row)
            self._check_envelope(row, record.hash)
        except Damaged as damage:
            self._problem(row.stream, agent.version + 1, str(damage))
            self._commit_has_gap = True
            refold(self._directory, row)
            return sha256(row.state).hexdigest()
        if self._commit and record.commit != self._commit[-1].commit:
            self._end_commit()
        agent.root = self._directory.apply(record).root
        if record.root != agent.root:
            reason = "this event names a different root from that of its agent's tree"
            self._problem(row.stream, row.version, reason)
        self._commit.append(record)
        if agent.phase.life == "done" and agent.version < SNAPSHOT_EVERY:
            del self._agents[agent.id]
        if record.last:
            self._end_commit()
        return record.hash

    def finish(self) -> None:
        """Checks the last commit and the erasures, and compares the projections with the log."""
        self._end_commit()
        for stream, reason in self.blanks.unexplained():
            self.problems.setdefault(stream, Problem(stream, 1, reason))
        self._directory.flush()
        listed = 0
        for rows in _pages(self._scratch):
            ids = [row.id for row in rows]
            stored = {row.id: row for row in self._tables.entries(Selection(ids=ids, limit=PAGE))}
            listed += len(stored)
            for row in rows:
                self._compare(row, stored.get(row.id))
        if listed != sum(map(len, _pages(self._tables))):
            for row in (row for rows in _pages(self._tables) for row in rows):
                if self._scratch.entry(row.id) is None:
                    reason = "the retinue_agents table lists this agent, but its events are missing"
                    self._problem(row.id, 1, reason)
        if not self.problems and self._tables.count_bookmarks() != self._scratch.count_bookmarks():
            reason = "the event index (retinue_bookmarks) has a row that matches no event"
            self.problems[""] = Problem(None, None, reason + _REBUILD_HINT)
        if not self.problems and self._tables.count_metadata() != self._scratch.count_metadata():
            reason = "the index of metadata (retinue_root_metadata) has too many or too few rows"
            self.problems[""] = Problem(None, None, reason + _REBUILD_HINT)

    def with_root(self, problem: Problem) -> Problem:
        """Adds the root that the agent's first event names, or else the root of its entry."""
        if problem.stream is None:
            return problem
        roots = [root_and_hash_of(row)[0] for row in self._tables.stream(problem.stream, 0, 1)]
        entries = (tables.entry(problem.stream) for tables in (self._tables, self._scratch))
        roots += [entry.root for entry in entries if entry]
        return replace(problem, root=next(filter(None, roots), None))

    def _check_envelope(self, row: Row, event_hash: str) -> None:
        """Requires the exact form of an envelope, on which checkpoints and erasures rely."""
        if hash_of(row) != event_hash:
            reason = "this event's envelope is not written as an engine writes it"
            self._problem(row.stream, row.version, reason)

    def _agent(self, row: Row) -> Agent:
        """Returns the state of the row's agent, moving the oldest agents to scratch if needed."""
        if agent := self._agents.get(row.stream):
            return agent
        agent = self._agents[row.stream] = self._reload(row) or Agent(row.stream, "")
        if len(self._agents) > AGENTS_IN_MEMORY:
            for oldest in list(islice(self._agents.values(), AGENTS_IN_MEMORY // 10)):
                save_snapshot(self._scratch, self._agents.pop(oldest.id))
        return agent

    def _reload(self, row: Row) -> Agent | None:
        """Restores the state of an agent that was dropped from memory, or None for a new agent.

        A finished one-shot agent with few events is dropped without a snapshot, because it rarely
        has further events. If it does have more, its stream is folded again here.
        """
        if row.version == 1:
            return None
        agent = read_snapshot(self._scratch, row.stream) or Agent(row.stream, "")
        if entry := self._directory.find(row.stream):
            agent.root = entry.root
            with suppress(Damaged):
                # Any damage in these earlier events has already been reported.
                for earlier in stream_rows(self._tables, row.stream, agent.version, entry.version):
                    fold(agent, earlier)
        return agent

    def _end_commit(self) -> None:
        records, self._commit = self._commit, []
        # If one event of the commit is already reported as bad, the commit's other faults are only
        # consequences of that event, so they are not reported.
        if records and not self._commit_has_gap:
            for record, reason in self._broken_links(records):
                self._problem(record.stream, record.version, reason)
            if not self._is_in_order(first := records[0]):
                self._problem(first.stream, first.version, "this event's commit is out of order")
            if not (final := records[-1]).last:
                reason = "this event's commit is incomplete: the events after it are missing"
                self._problem(final.stream, final.version, reason)
        self._commit_has_gap = False
        self._directory.trim()

    def _is_in_order(self, first: Record) -> bool:
        engine, _, digits = first.commit.rpartition("-")
        earlier = self._commit_numbers.pop(engine, 0)
        number = self._commit_numbers[engine] = int(digits) if digits.isdecimal() else 0
        return earlier < number <= first.position

    def _broken_links(self, records: list[Record]) -> Iterator[tuple[Record, str]]:
        """Yields each event of a commit that lacks its matching event or its bookmark.

        Whatever involves two agents, such as a spawn or a report, is always recorded in both
        agents' streams in the same commit.
        """
        unmatched: dict[tuple[str, ...], tuple[Record, str]] = {}
        for record in (each for each in records if type(each.event) in _LINKING):
            for link, missing in self._links(record):
                if unmatched.pop(link, None) is None:
                    unmatched[link] = record, missing
            for name in index_keys.keys_of(record.event):
                if self._tables.bookmark(record.stream, name) != record.version:
                    reason = (
                        f"the event index (retinue_bookmarks) does not map {name} to this event"
                    )
                    yield record, reason + _REBUILD_HINT
        yield from unmatched.values()

    def _links(self, record: Record) -> Iterator[tuple[tuple[str, ...], str]]:
        """Yields a key that the matching event also yields, and the problem if none matches."""
        event, stream = record.event, record.stream
        if type(event) is e.ChildAdded:
            missing = f"this event adds the child {event.child}, but the child has no spawn event"
            yield ("child", stream, event.child), missing
        elif type(event) is e.AgentSpawned and event.parent:
            missing = f"this agent's parent, {event.parent}, has no record of adding it"
            yield ("child", event.parent, stream), missing
        elif type(event) is e.ReportSent:
            missing = "this event sends a report, but the parent has no record of receiving it"
            yield ("report", stream, event.message), missing
        elif type(event) is e.MessageAccepted and event.kind == "report":
            missing = f"agent {event.sender} has no record of sending this report"
            yield ("report", event.sender, event.id), missing
        elif type(event) is e.MailSent:
            for message in event.messages:
                missing = f"this event sends the message {message}, but no agent received it"
                yield ("mail", event.sender, message), missing
        elif type(event) is e.MessageAccepted and event.kind == "peer":
            missing = f"there is no record that agent {event.sender} sent this message"
            yield ("mail", event.sender, event.id), missing
        elif type(event) is e.TeammateAdded:
            missing = f"this event adds the teammate {event.agent}, which has no record of joining"
            yield ("teammate", stream, event.agent), missing
        elif type(event) is e.TeammateJoined:
            missing = "this agent joins a team, but the team's lead has no record of adding it"
            yield ("teammate", record.root, stream), missing
        elif type(event) is e.MessageAccepted and event.notice:
            missing = f"this notice says that run {event.notice.run} ended, but no event ends it"
            yield ("notice", stream, event.notice.run), missing
        elif type(event) is e.RunEnded:
            entry = self._directory.get(stream)
            if entry.route in ("job", "continuable") and entry.parent not in self.problems:
                missing = "this event ends a background run, but the parent received no notice"
                yield ("notice", entry.parent or "", event.run), missing
        else:
            yield from self._links_of_signals(record)

    def _links_of_signals(self, record: Record) -> Iterator[tuple[tuple[str, ...], str]]:
        """Is like `_links`, for the root's record of each wait for a signal."""
        match record.event:
            case e.WaitOpened(kind="signal", id=wait):
                missing = "this event opens a wait for a signal, but the root has no record of it"
                yield ("awaited", wait), missing
            case e.SignalAwaited(wait=wait):
                yield ("awaited", wait), f"this event lists the wait {wait}, but no event opens it"
            case e.WaitClosed(kind="signal", id=wait) if record.root not in self.problems:
                missing = "this event closes a wait for a signal, but the root has no record of it"
                yield ("settled", wait), missing
            case e.SignalSettled(wait=wait) if record.root not in self.problems:
                yield ("settled", wait), f"this event ends the wait {wait}, but no event closes it"

    def _compare(self, row: EntryRow, found: EntryRow | None) -> None:
        """Compares an entry computed from the log (`row`) with the stored entry (`found`).

        If the entries agree, also checks the agent's snapshot.
        """
        refolded = Entry.from_row(row)
        stored = refolded if found == row else found and Entry.from_row(found)
        stream, version = refolded.id, refolded.version
        if stored is None:
            reason = "this agent is missing from the retinue_agents table"
            self._problem(stream, version, reason + _REBUILD_HINT)
        elif version == 0:
            self._problem(stream, 1, "the parent added this agent, but its events are missing")
        elif stored.version > version:
            reason = (
                "this event is missing: the retinue_agents table says that this agent has"
                f" {stored.version} events"
            )
            self._problem(stream, version + 1, reason)
        elif found and found[:-1] != row[:-1] and stored == refolded:
            reason = "this agent's row in the retinue_agents table has a wrong lookup column"
            self._problem(stream, version, reason + _REBUILD_HINT)
        elif found != row and stored != refolded:
            # An ancestor's totals always differ when a descendant is damaged, so that difference is
            # not reported as a further problem.
            if stored.hash != refolded.hash or not (self.problems and refolded.descendants):
                reason = "this agent's row in the retinue_agents table disagrees with the log"
                self._problem(stream, version, reason + _REBUILD_HINT)
        elif version >= SNAPSHOT_EVERY and stream not in self.problems:
            agent = self._agents.get(stream) or read_snapshot(self._scratch, stream)
            try:
                if load_agent(self._tables, stored) != agent:
                    raise Damaged("its state differs from the state that the events give")
            except Damaged as damage:
                reason = f"this agent's snapshot is wrong: {damage}"
                self._problem(stream, version, reason + _REBUILD_HINT)

    def _problem(self, stream: str, version: int, reason: str) -> None:
        """Records a problem, keeping only the earliest problem of each stream."""
        known = self.problems.get(stream)
        if known and known.version is not None and known.version <= version:
            return
        if known or len(self.problems) < PROBLEMS_LISTED:
            self.problems[stream] = Problem(stream, version, reason)
