"""The state at the head of the log, on which commands are decided.

It lives in the store's thread.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.decisions.agent_loop import advance
from ...domain.decisions.context import EngineKind, Scope
from ...domain.decisions.teams.listener import TeamListener
from ...domain.decisions.toolsets import Toolset
from ...domain.errors import Damaged, Outdated, TooNew
from ...domain.events import index_keys
from ...domain.events.codec import (
    SALT_DIGITS,
    Record,
    Row,
    decode_row,
    encode_body,
    encode_row,
    timestamp,
)
from ...domain.presets.preset import Preset
from ...domain.values.authority import Layer
from ...domain.values.base import JsonObject
from ...domain.values.permission_rules import Subject
from ...domain.values.tools import ToolSpec
from ...domain.versions.decision_rules import RULES
from ...projections.conversation import summaries
from ...projections.directory import listing
from ...projections.directory.entries import Entry
from ...projections.directory.fold import Directory
from ...projections.resume import fold, load_agent, read_event, save_snapshot_if_due, stored_events
from ...projections.tables import PAGE, Selection
from ..ports import Capabilities, Ports
from .conversation_cache import ConversationCache

T = TypeVar("T")

IDLE_AGENTS_CACHED = 2_000
BOOKMARKS_CACHED = 1_000
_KEPT = (e.PresetStored, e.RosterStored)


class UnitOfWork:
    """The domain's `Tree`. After a transaction that failed, throw it away: it ran ahead of the log.

    Each transaction is `begin`, any number of `decide`, `settle`, `write` and, once it is on disk,
    `release`.
    """

    def __init__(
        self, ports: Ports, abilities: Capabilities, engine: str, role: EngineKind, position: int
    ) -> None:
        self.listener = TeamListener()
        self.engine, self.engine_kind, self.position = engine, role, position
        self.now, self.draining, self.rules = 0.0, False, RULES
        self.directory = Directory(ports.store)
        # Agents that changed, or that somebody asked about, in this transaction.
        self.touched: dict[str, None] = {}
        # Trees in which a run or a request for approval was left that may be for this engine.
        self.orphaned: dict[str, None] = {}
        # Trees found in this transaction to be going nowhere, and why.
        self.stuck: dict[str, str] = {}
        self.emitted = 0
        self.written: list[Record] = []
        # The roots that somebody watches, and their rows that this transaction read or wrote.
        self.watched: Container[str] = ()
        self.passed: list[tuple[str, Row]] = []
        self._last_row: Row | None = None
        self._ports, self.store, self._abilities = ports, ports.store, abilities
        self._time = self._cause = ""
        self._writing = False
        self._woken: dict[str, None] = {}
        self._drafts: dict[str, list[tuple[Record, bytes]]] = {}
        self._agents: dict[str, Agent] = {}
        self._idle: dict[str, None] = {}
        self.conversations = ConversationCache(self.history, self.rules.wording)
        self._indexed: dict[tuple[str, str], e.DomainEvent] = {}

    def begin(self, last_position: int) -> None:
        self.now = round(self._ports.now(), 6)
        self._time, self._writing = timestamp(self.now), True
        self.touched, self.orphaned, self.stuck = {}, {}, {}
        self.passed, self._last_row = [], None
        if last_position > self.position:
            self.directory = Directory(self.store)
            while self.position < last_position and (rows := self.store.log(self.position, PAGE)):
                self.directory.load({row.stream for row in rows})
                for row in rows:
                    self._catch_up(row)
                self.position = rows[-1].position
        self.position = last_position

    def decide(self, cause: str, command: Callable[["UnitOfWork"], T]) -> T:
        self._cause = cause
        return command(self)

    def advance_woken(self) -> None:
        """Advances every woken agent that this engine runs, and those that they wake in turn.

        Doing this once, after all the commands, is why notices that arrive together cost one step.
        """
        cause, self._cause = self._cause, "advance"
        while self._woken:
            woken, self._woken = self._woken, {}
            for agent_id in woken:
                self.if_owned(advance, agent_id)
        self._cause = cause

    def write(self) -> Row | None:
        """Appends what was emitted, one commit per tree. Returns the transaction's last row."""
        digits = (
            self._ports.random_bytes(self.emitted * SALT_DIGITS // 2).hex() if self.emitted else ""
        )
        rows: list[Row] = []
        first_versions: dict[str, int] = {}
        for root, drafts in self._drafts.items():
            commit = f"{self.engine}-{self.position + 1}"
            drafts[-1][0].last = True
            for record, body in drafts:
                agent, salt = self._agents[record.stream], len(rows) * SALT_DIGITS
                self.position += 1
                record.position, record.commit = self.position, commit
                rows.append(encode_row(record, body, digits[salt : salt + SALT_DIGITS], agent.hash))
                agent.hash = record.hash
                first_versions.setdefault(agent.id, record.version)
            if root in self.watched:
                self.passed += [(root, row) for row in rows[-len(drafts) :]]
        if rows:
            self.store.append(rows)
            self._last_row = rows[-1]
        for agent_id, version in first_versions.items():
            self.directory.set_hash(agent_id, self._agents[agent_id].hash)
            save_snapshot_if_due(self.store, self._agents[agent_id], version - 1)
        self.directory.flush()
        if self.engine_kind == "worker":
            self.written = [record for drafts in self._drafts.values() for record, _ in drafts]
        self._drafts, self.emitted = {}, 0
        return self._last_row

    def end_tree(self, remains: Agent, erased: e.TreeErased) -> Row:
        """Writes a tree's last event, and lets go of all that was known of it."""
        self._agents[remains.id] = remains
        self.emit(remains, erased)
        row = self.write()
        assert row is not None
        self._forget(remains.id)
        return row

    def evict(self) -> None:
        """Keeps the agents that are at work here, and a bounded number of others."""
        for agent_id in self.touched:
            agent = self._agents.get(agent_id)
            if agent and agent.is_run_by(self.engine) and agent.at_work:
                self._idle.pop(agent_id, None)
                continue
            if agent and agent.phase.life == "done":
                del self._agents[agent_id]
                self.directory.release(agent_id)
                self.conversations.drop(agent_id)
            elif agent:
                self._idle[agent_id] = None
                self.conversations.rest(agent_id)
        if len(self._idle) > IDLE_AGENTS_CACHED:
            for agent_id in self._idle:
                self._agents.pop(agent_id, None)
            self._idle.clear()
        if len(self._indexed) > BOOKMARKS_CACHED:
            self._indexed.clear()
        self.directory.trim()

    def if_owned(self, action: Callable[["UnitOfWork", Agent], T], agent_id: str) -> T | None:
        """Acts on the agent if this engine runs it. No other is loaded to find that out."""
        entry = self.directory.find(agent_id)
        if entry and entry.run and entry.engine == self.engine and not entry.suspended:
            try:
                return action(self, self.agent(agent_id))
            except Damaged as damage:
                self._quarantine(agent_id, damage)
        return None

    def alive(self) -> frozenset[str]:
        return self._ports.liveness.alive() | {self.engine}

    # The domain's `Tree`.

    def agent(self, agent_id: str) -> Agent:
        if (agent := self._agents.get(agent_id)) is None:
            entry = self.directory.get(agent_id)
            if entry.damage:
                raise Damaged(entry.damage)
            try:
                with self._reading_events():
                    agent = load_agent(self.store, entry, writing=self._writing)
            except Damaged as damage:
                self._quarantine(agent_id, damage)
                raise
            self._agents[agent_id], self.touched[agent_id] = agent, None
        return agent

    def find(self, agent_id: str) -> Entry | None:
        return self.directory.find(agent_id)

    def lineage(self, agent_id: str) -> list[Entry]:
        return self.directory.lineage(agent_id)

    def wakeable(self, agent_id: str) -> list[Entry]:
        entry = self.directory.get(agent_id)
        if not entry.descendants:
            return []
        live = Selection(within=entry.path, after=entry.path, live=True)
        stored = Selection(within=entry.path, after=entry.path, continuable=True)
        found = {each.path: each for kind in (live, stored) for each in self.directory.select(kind)}
        return [entry for _, entry in sorted(found.items()) if entry.run or not entry.stopped]

    def below(
        self, agent_id: str, scope: Scope, after: str | None, limit: int, *, continuable: bool
    ) -> list[Entry]:
        directory = self.directory
        return directory.page(
            listing.below(
                directory, agent_id, scope, after=after, limit=limit, continuable=continuable
            )
        )

    def event(self, stream: str, version: int) -> e.DomainEvent | None:
        with self._reading_events():
            if stored := read_event(self.store, stream, version):
                return stored
        return next((r.event for r in self._drafted(stream) if r.version == version), None)

    def indexed_event(self, stream: str, name: str) -> e.DomainEvent | None:
        if (event := self._indexed.get((stream, name))) is None:
            version = self.directory.bookmark(stream, name)
            if version and (event := self.event(stream, version)) and type(event) in _KEPT:
                self._indexed[stream, name] = event
        return event

    def preset(self, root: str, preset_id: str) -> Preset:
        stored = self.indexed_event(root, index_keys.preset(preset_id))
        if type(stored) is not e.PresetStored:
            raise Damaged(f"preset {preset_id} is missing from the events of root {root}")
        return stored.preset

    def as_recorded(self, root: str, preset: Preset) -> Preset:
        return preset

    def summary_boundary(self, agent: Agent, toolset: Toolset) -> e.Cut | None:
        preset = toolset.preset
        known = preset.limits.context_tokens or self.context_tokens(agent.root, preset.model or "")
        window = min(filter(None, (known, agent.window)), default=None)
        if window is None:
            return None
        refused = agent.open_turn.overflow is not None
        return summaries.plan(self.conversations.of(agent), toolset, window, refused=refused)

    def fingerprint(self, agent: Agent, toolset: Toolset, cut: e.Cut | None) -> str:
        return summaries.asked(self.conversations.of(agent), cut).fingerprint(toolset)

    def request_size(self, agent: Agent, toolset: Toolset, cut: e.Cut | None) -> int:
        return summaries.size(summaries.asked(self.conversations.of(agent), cut), toolset)

    def context_tokens(self, root: str, model: str) -> int | None:
        return self._abilities.context_tokens(root, model)

    def missing(self, root: str, preset: Preset) -> Sequence[str]:
        return self._abilities.missing(root, preset)

    def missing_elsewhere(self, root: str, preset: Preset) -> Sequence[str]:
        return self._abilities.missing_elsewhere(root, preset)

    def relays(self, preset: Preset) -> bool:
        return self.engine_kind != "program" and preset.attended

    def priced(self, root: str, model: str) -> bool:
        return self._abilities.priced(root, model)

    @property
    def host(self) -> str:
        return self._ports.host.name

    def has_approver(self) -> bool:
        return self._abilities.has_approver()

    def reaches(self, folder: str) -> bool:
        return self._ports.host.reaches(folder)

    def managed(self) -> Sequence[Layer]:
        return self._ports.host.managed()

    def subjects(
        self, tool: ToolSpec, arguments: JsonObject, workspace: str | None
    ) -> Sequence[Subject]:
        return self._ports.host.subjects(tool, arguments, workspace)

    def emit(self, agent: Agent, event: e.DomainEvent) -> None:
        body = encode_body(event)
        agent.apply(event)
        self.emitted += 1
        root, stream = agent.root, agent.id
        record = Record(
            position=0,
            root=root,
            stream=stream,
            version=agent.version,
            time=self._time,
            commit="",
            last=False,
            cause=self._cause,
            hash="",
            event=event,
            schema=event.schema_version,
            rules=self.rules.version,
        )
        self._drafts.setdefault(root, []).append((record, body))
        self.directory.apply(record)
        if type(event) is e.AgentSpawned:
            self._agents[stream] = agent
            self.conversations.begin(stream, event.seed)
        self._follow(record)

    def wake(self, agent_id: str) -> None:
        self._woken[agent_id] = self.touched[agent_id] = None

    def _follow(self, record: Record) -> None:
        """What any event means for this engine, whoever wrote it."""
        event, stream = record.event, record.stream
        self.conversations.apply(stream, event)
        self._woken[stream] = self.touched[stream] = None
        if type(event) is e.RunEnded:
            for ancestor in self.lineage(stream)[1:]:
                self.wake(ancestor.id)
        elif type(event) is e.RunStarted and event.engine is None:
            if self.engine_kind == "worker" or self.directory.get(stream).placement != "remote":
                self.orphaned[record.root] = None
        elif type(event) is e.BudgetSet and self.directory.get(stream).live_descendants:
            for descendant in self.wakeable(stream):
                self.wake(descendant.id)

    def _catch_up(self, row: Row) -> None:
        try:
            agent = self._agents.get(row.stream)
            record = fold(agent, row) if agent else decode_row(row)
        except Damaged:  # Whoever needs it next loads it afresh, and finds the same.
            self._agents.pop(row.stream, None)
            self.conversations.drop(row.stream)
            self.wake(row.stream)
            if (entry := self.find(row.stream)) and entry.root in self.watched:
                self.passed.append((entry.root, row))
            return
        if record.root in self.watched:
            self.passed.append((record.root, row))
        self._follow(record)
        event = record.event
        if type(event) is e.TreeErased:
            self._forget(record.root)
        if type(event) in (e.RunSuspended, e.RunHalted, e.ApprovalAnswered) or (
            type(event) is e.ApprovalRequested and event.relayed
        ):
            self.orphaned[record.root] = None

    def _forget(self, root: str) -> None:
        self._agents = {each.id: each for each in self._agents.values() if each.root != root}
        self._indexed.clear()
        self.conversations = ConversationCache(self.history, self.rules.wording)
        self.directory = Directory(self.store)

    @contextmanager
    def _reading_events(self) -> Iterator[None]:
        """Stops a decision that would take a newer version's agent for a damaged one."""
        try:
            yield
        except TooNew as error:
            if self._writing:
                raise Outdated(str(error)) from None
            raise

    def _quarantine(self, agent_id: str, damage: Damaged) -> None:
        if not self._writing:
            return
        self.conversations.drop(agent_id)
        self.directory.mark_damaged(agent_id, str(damage))
        for entry in self.lineage(agent_id):
            self.wake(entry.id)

    def _drafted(self, stream: str) -> list[Record]:
        drafts = self._drafts.get(self.directory.get(stream).root, [])
        return [record for record, _ in drafts if record.stream == stream]

    def history(self, stream: str, after: int, until: int) -> Iterator[e.DomainEvent]:
        drafted = [record for record in self._drafted(stream) if record.version <= until]
        with self._reading_events():
            yield from stored_events(self.store, stream, after, until - len(drafted))
        yield from (record.event for record in drafted if record.version > after)
