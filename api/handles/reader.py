"""Reading a store without an engine."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ..adapters.store.leases import Leases
from ..adapters.store.sql import SqlStore, open_store, scratch_store
from ..domain.decisions.tool_calls.approvals import Approval
from ..domain.errors import NotFound, StoreUnavailable, Unsupported
from ..domain.events.codec import Row
from ..domain.values.authority import Policy
from ..projections.as_of import StoreAsOf, as_moment
from ..projections.audit.cite import Citation, cite
from ..projections.audit.explain import Explanation, explain
from ..projections.audit.request import SentRequest, sent_request
from ..projections.audit.verify import Problem, Verification, verify
from ..projections.audit.what_if import objections
from ..projections.directory.entries import AgentRow, Entry
from ..projections.directory.fold import Directory
from ..projections.directory.listing import resolve
from ..projections.resume import load_agent
from ..projections.tables import PAGE, ProjectionStore, Selection
from ..projections.views.approvals import pending_approvals
from ..projections.views.events import Event, public_event
from ..projections.views.teams import TeamStatus, read_team
from ..projections.views.transcript import Transcript, read_transcript

if TYPE_CHECKING:
    from ..engine.replay.replayer import Replay

FOLLOW_SECONDS = 0.1


class Reader:
    """Synchronous and read-only. An agent is named by its id, a unique label or an id's prefix."""

    def __init__(self, store: SqlStore, past: tuple[StoreAsOf, SqlStore] | None = None) -> None:
        self._store = store
        self._tables: ProjectionStore = past[0] if past else store
        self._owned_store = past[1] if past else store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._owned_store.close()

    def at(self, position: int | datetime | str) -> "Reader":
        """The store as of the last whole commit at or before a position or a time.

        It folds the log up to there, and can be used for as long as this reader is open.
        """
        moment, scratch = as_moment(position), scratch_store()
        with self._store.reading(), scratch.writing():
            return Reader(self._store, (StoreAsOf(self._tables, scratch, moment), scratch))

    def agent(self, agent: str) -> AgentRow:
        with self._reading_agent(agent) as entry:
            return entry.shown(self._live_engines())

    def agents(self, agent: str | None = None) -> list[AgentRow]:
        """Every tree in pre-order, or one agent followed by its descendants."""
        with self._store.reading():
            directory, alive = Directory(self._tables), self._live_engines()
            within = None if agent is None else resolve(directory, agent).path
            return [entry.shown(alive) for entry in directory.select(Selection(within=within))]

    def transcript(self, id: str) -> Transcript:
        with self._reading_agent(id) as entry:
            return read_transcript(self._tables, entry)

    def events(
        self, after: int = 0, *, agent: str | None = None, type: str | None = None
    ) -> Iterator[Event]:
        """The events past a position, in order, a page at a time."""
        rows = (
            self._log_rows(after, type)
            if agent is None
            else self._stream_rows(self.agent(agent).id)
        )
        for row in rows:
            if row.position > after and type in (None, row.type):
                yield public_event(row)

    def follow(
        self,
        after: int = 0,
        *,
        agent: str | None = None,
        type: str | None = None,
        timeout: float | None = None,
    ) -> Iterator[Event]:
        """Like `events`, and then each new one, until none has come for `timeout` seconds."""
        agent_id = None if agent is None else self.agent(agent).id
        found, last_seen = self.events(after, agent=agent_id, type=type), time.monotonic()
        while True:
            with self._store.reading():
                head = self._tables.head()
            for event in found:
                after = event.position
                if agent_id in (None, event.stream):
                    yield event
                    last_seen = time.monotonic()
            if timeout is not None and time.monotonic() - last_seen >= timeout:
                return
            time.sleep(FOLLOW_SECONDS)
            found = self.events(after := max(after, head), type=type)

    def verify(self, expect: str | None = None) -> Verification:
        """Checks the log and the projections. `expect` is the digest of an earlier verification."""
        try:
            with closing(scratch_store()) as scratch, scratch.writing(), self._store.reading():
                return verify(self._tables, scratch, expect)
        except StoreUnavailable as error:
            return Verification(False, 0, "", (Problem(None, None, str(error)),))

    def request(
        self, agent: str, step: int | None = None, attempt: int | None = None
    ) -> SentRequest:
        """What the agent's model was sent at a step, by default the last."""
        with self._auditing_agent(agent) as entry:
            return sent_request(self._tables, entry, step, attempt)

    def replay(self, agent: str | None = None, *, policy: Policy | None = None) -> "Replay":
        """Runs one agent's tree, or every tree, through this version's decisions.

        With a `policy`, it also lists the calls that this would have stood in the way of.
        """
        from ..adapters.host.local import LocalHost
        from ..engine.ports import Ports
        from ..engine.replay.replayer import replay

        root, host = None if agent is None else self.agent(agent).root_id, LocalHost()
        with closing(scratch_store()) as scratch, scratch.writing(), self._store.reading():
            ports = Ports(scratch, Leases(scratch), Executor(), time.time, os.urandom, host)
            replayed = replay(self._tables, ports, root)
            if policy is None:
                return replayed
            found = list(objections(self._tables, root, policy, host.managed(), host.subjects))
        refused = tuple(each for each in found if each.verdict == "deny")
        asked = tuple(each for each in found if each.verdict == "ask")
        return replace(replayed, refused=refused, asked=asked)

    def approvals(self, agent: str | None = None) -> list[Approval]:
        """The calls and plans that wait for an answer, in one subtree or in every tree."""
        within = None if agent is None else self.agent(agent).id
        with self._store.reading():
            return pending_approvals(self._tables, within)

    def team(self, agent: str) -> TeamStatus:
        """The latest team of this agent's tree."""
        with self._reading_agent(agent) as entry:
            lead = load_agent(self._tables, Directory(self._tables).get(entry.root))
            if lead.team is None:
                raise NotFound(f"{lead.label!r} has led no team")
            return read_team(self._tables, lead)

    def explain(self, agent: str, call: int | None = None) -> Explanation:
        """The agent's lineage and tools, and the decision on one of its tool calls."""
        with self._auditing_agent(agent) as entry:
            return explain(self._tables, entry, call)

    def cite(self, agent: str) -> list[Citation]:
        """What each agent below this one returned, and whether that counts as evidence."""
        with self._auditing_agent(agent) as entry:
            return list(cite(self._tables, entry))

    @contextmanager
    def _reading_agent(self, agent: str) -> Iterator[Entry]:
        with self._store.reading():
            yield resolve(Directory(self._tables), agent)

    @contextmanager
    def _auditing_agent(self, agent: str) -> Iterator[Entry]:
        with self._reading_agent(agent) as entry:
            if entry.imported:
                raise Unsupported(
                    f"agent {entry.id} was imported, and its log does not record requests or rules"
                )
            yield entry

    def _live_engines(self) -> frozenset[str] | None:
        return Leases(self._store).alive() if self._tables is self._store else None

    def _log_rows(self, after: int, kind: str | None) -> Iterator[Row]:
        while True:
            with self._store.reading():
                rows = self._tables.log(after, PAGE, [kind] if kind else [])
            if not rows:
                return
            yield from rows
            after = rows[-1].position

    def _stream_rows(self, agent_id: str) -> Iterator[Row]:
        version = 0
        while True:
            with self._store.reading():
                rows = self._tables.stream(agent_id, version, PAGE)
            if not rows:
                return
            yield from rows
            version = rows[-1].version


def read(store: str | Path) -> Reader:
    """Opens a store to read. It never creates or changes one."""
    return Reader(open_store(store, "read"))
