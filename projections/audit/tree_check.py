"""The half of a verification that looks across agents.

It checks that commits are whole and in order, and that the events of two agents match. It also
folds the log into a scratch store, and compares that store's projections with the stored ones.
"""

from collections.abc import Iterator

from ...domain import events as e
from ...domain.events import index_keys
from ...domain.events.codec import Record, Row
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..rebuild import refold
from ..tables import PAGE, EntryRow, ProjectionStore, Selection
from .problems import REBUILD_HINT, Problems

# These event types have a bookmark, or a matching event in another agent's stream.
_LINKING = index_keys.INDEXED | {
    *(e.ChildAdded, e.AgentSpawned, e.ReportSent, e.MailSent, e.TeammateAdded, e.TeammateJoined),
    *(e.MessageAccepted, e.RunEnded, e.WaitOpened, e.WaitClosed, e.SignalAwaited, e.SignalSettled),
}


class TreeCheck:
    """Call `record`, `damaged` or `erased` for each row of the log in order, and then `finish`."""

    def __init__(
        self, tables: ProjectionStore, scratch: ProjectionStore, problems: Problems
    ) -> None:
        self._tables, self._scratch, self._problems = tables, scratch, problems
        self._directory = Directory(scratch)
        self._commit: list[Record] = []
        self._commit_has_gap = False
        self._highest_number = 0
        # The latest position, and the position from which the log has had no gap.
        self._position, self._gapless_from = 0, 1

    def record(self, record: Record) -> None:
        if self._commit and record.commit != self._commit[-1].commit:
            self._end_commit()
        self._pass(record.position)
        if self._directory.apply(record).root != record.root:
            reason = "this event names a different root from that of its agent's tree"
            self._problems.add(record.stream, record.version, reason)
        self._commit.append(record)
        if record.last:
            self._end_commit()

    def damaged(self, row: Row) -> None:
        self._pass(row.position)
        self._commit_has_gap = True
        refold(self._directory, row)

    def erased(self, row: Row) -> None:
        self._pass(row.position)

    def finish(self) -> None:
        """Checks the last commit, and compares the projections with the log."""
        self._end_commit()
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
                    self._problems.add(row.id, 1, reason)
        if not self._problems and self._tables.count_bookmarks() != self._scratch.count_bookmarks():
            reason = "the event index (retinue_bookmarks) has a row that matches no event"
            self._problems.add_general(reason + REBUILD_HINT)
        if not self._problems and self._tables.count_metadata() != self._scratch.count_metadata():
            reason = "the index of metadata (retinue_root_metadata) has too many or too few rows"
            self._problems.add_general(reason + REBUILD_HINT)

    def _pass(self, position: int) -> None:
        if position != self._position + 1:
            self._gapless_from = position
        self._position = position

    def _end_commit(self) -> None:
        records, self._commit = self._commit, []
        # If one event of the commit is already reported as bad, the commit's other faults are only
        # consequences of that event, so they are not reported.
        if records and not self._commit_has_gap:
            for record, reason in self._broken_links(records):
                self._problems.add(record.stream, record.version, reason)
            if not self._is_in_order(first := records[0]):
                self._problems.add(
                    first.stream, first.version, "this event's commit is out of order"
                )
            if not (final := records[-1]).last:
                reason = "this event's commit is incomplete: the events after it are missing"
                self._problems.add(final.stream, final.version, reason)
        self._commit_has_gap = False
        self._directory.trim()

    def _is_in_order(self, first: Record) -> bool:
        """Whether the commit's number fits the place of its first event in the log.

        The number is the position that the event would have had if no other engine had committed
        meanwhile. So it either rises, or other commits fill all the positions from that number on.
        """
        digits = first.commit.rpartition("-")[2]
        number, highest = int(digits) if digits.isdecimal() else 0, self._highest_number
        self._highest_number = max(number, highest)
        return number <= first.position and (number > highest or number >= self._gapless_from)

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
                    yield record, reason + REBUILD_HINT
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
            if entry.route in ("job", "continuable") and entry.parent not in self._problems:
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
            case e.WaitClosed(kind="signal", id=wait) if record.root not in self._problems:
                missing = "this event closes a wait for a signal, but the root has no record of it"
                yield ("settled", wait), missing
            case e.SignalSettled(wait=wait) if record.root not in self._problems:
                yield ("settled", wait), f"this event ends the wait {wait}, but no event closes it"

    def _compare(self, row: EntryRow, found: EntryRow | None) -> None:
        """Compares an entry computed from the log (`row`) with the stored entry (`found`)."""
        refolded = Entry.from_row(row)
        stored = refolded if found == row else found and Entry.from_row(found)
        stream, version = refolded.id, refolded.version
        if stored is None:
            reason = "this agent is missing from the retinue_agents table"
            self._problems.add(stream, version, reason + REBUILD_HINT)
        elif version == 0:
            self._problems.add(stream, 1, "the parent added this agent, but its events are missing")
        elif stored.version > version:
            reason = (
                "this event is missing: the retinue_agents table says that this agent has"
                f" {stored.version} events"
            )
            self._problems.add(stream, version + 1, reason)
        elif found and found[:-1] != row[:-1] and stored == refolded:
            reason = "this agent's row in the retinue_agents table has a wrong lookup column"
            self._problems.add(stream, version, reason + REBUILD_HINT)
        elif (
            found != row and stored != refolded and not self._follows_from_damage(stored, refolded)
        ):
            reason = "this agent's row in the retinue_agents table disagrees with the log"
            self._problems.add(stream, version, reason + REBUILD_HINT)

    def _follows_from_damage(self, stored: Entry, refolded: Entry) -> bool:
        """An ancestor's totals always differ when a descendant is damaged."""
        return bool(self._problems and refolded.descendants) and stored.hash == refolded.hash


def _pages(tables: ProjectionStore) -> Iterator[list[EntryRow]]:
    after = ""
    while rows := tables.entries(Selection(after=after)):
        yield rows
        after = rows[-1].path
