"""One engine's transaction: it catches up with the log, runs decisions and appends their events.

A unit of work is used only in the store's thread, inside a write transaction.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar, cast, get_args

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.decisions import budgets, control, resting
from ...domain.decisions.agent_loop import advance
from ...domain.decisions.context import EngineKind, ModelWait, SourceRecord
from ...domain.decisions.teams.listener import TeamListener
from ...domain.decisions.toolsets import Toolset, toolset_for
from ...domain.errors import Damaged, Outdated, TooNew
from ...domain.events.codec import (
    SALT_DIGITS,
    Record,
    Row,
    encode_body,
    encode_row,
    timestamp,
)
from ...domain.events.index_keys import keys_of
from ...domain.presets.preset import Preset
from ...domain.versions.decision_rules import DecisionRules
from ...projections.analytics.activity import AgentActivity
from ...projections.conversation import summaries
from ...projections.directory.entries import Entry
from ...projections.resume import load_agent, save_snapshot_if_due
from ..admission.controller import AdmissionController, CallEnding
from ..ports import Ports
from ..store_port import LockAnswer, LockRequest, TreeChange
from .branches import Branches
from .conversation_cache import ConversationCache
from .environment import EngineEnvironment
from .isolation import FaultIsolation, affects_every_tree
from .latest_view import LatestView, Progress
from .observer import Observer

T = TypeVar("T")
_ENDS_A_CALL = frozenset(get_args(CallEnding))
# The causes of the commands that a person gives, and the events that can record who gave one.
_CAUSED_BY_PEOPLE = frozenset(
    {"open", "send", "delegate", "resume", "preset", "interrupt", "stop", "approval", "team"}
    | {"erase", "recover", "branch", "answer", "signal", "worktree", e.IMPORT}
)
_NAMES_AN_ACCOUNT = frozenset(
    kind for kind in e.EVENT_TYPES.values() if "account" in kind.model_fields
)
AddEvent: TypeAlias = Callable[[Agent, e.DomainEvent], None]
# A function that is called in place of adding an event. It is also given the function that adds.
Interceptor: TypeAlias = Callable[[Agent, e.DomainEvent, AddEvent], None]


@dataclass(slots=True)
class CommitResult:
    """What one transaction has appended, and what the engine must act on once that is on disk."""

    # The events that were appended, and the last of their rows.
    records: list[Record] = field(default_factory=list)
    last_row: Row | None = None
    # The rows that the transaction wrote, and those of watched trees that it read, each with its
    # root's id. A tree can gain a watcher while its rows are being committed.
    rows: list[tuple[str, Row]] = field(default_factory=list)
    # The trees in which a run, or a request for approval, may be waiting for this engine.
    trees_to_check: tuple[str, ...] = ()
    erased_trees: tuple[str, ...] = ()
    # The branches that can go on at once in another transaction.
    busy_branches: tuple[str, ...] = ()
    # The trees in which this engine has released a run, and when any new resting run is first due.
    trees_at_rest: tuple[str, ...] = ()
    first_due: float = math.inf
    # What the transaction read and wrote, as the engine's telemetry takes it.
    activities: list[AgentActivity] = field(default_factory=list)


class UnitOfWork(LatestView):
    """The latest state of the store and the events not yet written: the domain's `DecisionContext`.

    Each transaction calls `begin`, then `decide` for each command, then `advance_woken` and
    `write`. Once the transaction is on disk, it calls `evict`. The same unit serves the next
    transaction, so its caches stay warm. After a transaction has failed, the unit must be
    discarded, because its caches hold events that the log does not.

    A replay passes an `interceptor`, to compare each emitted event with the record. Only a unit
    that advances agents needs `new_branches`, and `looks_after`, which says whether this engine
    takes the woken runs of a tree. An engine with telemetry passes its `observer`.
    """

    def __init__(
        self,
        ports: Ports,
        environment: EngineEnvironment,
        engine: str,
        engine_kind: EngineKind,
        progress: Progress,
        interceptor: Interceptor | None = None,
        isolation: FaultIsolation | None = None,
        admission: AdmissionController | None = None,
        new_branches: Callable[["UnitOfWork"], Branches] | None = None,
        looks_after: Callable[[str], bool] = lambda root: False,
        observer: Observer | None = None,
    ) -> None:
        super().__init__(ports, environment, engine, engine_kind, progress, isolation)
        self.listener = TeamListener()
        # How many events are yet unwritten.
        self.emitted = 0
        self.draining, self._looks_after = False, looks_after
        self._ports, self._interceptor, self._admission = ports, interceptor, admission
        self._time = self._cause = ""
        # The unwritten events by their root, with their bodies, and by their agent.
        self._unwritten: dict[str, list[tuple[Record, bytes]]] = defaultdict(list)
        self._unwritten_of: dict[str, list[Record]] = defaultdict(list)
        self._result = CommitResult()
        self._observer = observer
        if observer:
            observer.start_anew(self)
        self.branches = new_branches(self) if new_branches else None
        self._source: SourceRecord | None = self.branches

    # The steps of a transaction.

    def begin(self, locks: int | tuple[LockRequest, LockAnswer], *, draining: bool = False) -> None:
        """Starts a transaction, and applies the events that other engines have added to its trees.

        A transaction that holds the whole store passes the log's last position as its `locks`.
        """
        self.set_time(round(self._ports.now(), 6))
        self.draining, self._result = draining, CommitResult()
        self._catch_up(locks)
        if self.branches:
            self.branches.begin()

    def decide(self, cause: str, command: Callable[["UnitOfWork"], T]) -> T:
        """Runs a command. `cause` names the kind of command, and is stored with its events."""
        self._cause = cause
        return command(self)

    def advance_woken(self) -> None:
        """Advances every woken agent that this engine runs, and the agents that those wake in turn.

        The writer does this once, after all the commands of a batch. Notices that arrive together
        are therefore read in one step of the parent's model. The agents of a branch are advanced in
        the order of its source.

        A closing engine gives a branch no recorded input, so it leaves the branch's runs as they
        are. Only an open run shows the next engine that the branch is unfinished.
        """
        cause, self.scheduler.caller, branches = self._cause, None, self.branches
        while woken := self.scheduler.take_woken():
            for agent_id in woken:
                self.isolation.give_up_if_due(self, agent_id)
                self._cause = "advance"
                if (entry := self.find(agent_id)) and branches and entry.in_branch:
                    branches.wake(entry)
                elif entry:
                    self._advance(entry)
            if branches and not self.draining:
                branches.play()
        self._cause = cause

    def _advance(self, entry: Entry) -> None:
        """Advances one agent. Its run may be woken first, and may be released afterwards."""
        if entry.due is not None:
            self._wake_if_due(entry, entry.due)
        self._cause = "advance"
        self.if_owned(advance, entry.id)
        if entry.waits or entry.approval or entry.resting_descendants:
            self._cause, had_an_owner = "rest", entry.due is None
            self.if_owned(resting.release_if_only_waiting, entry.id)
            if had_an_owner and entry.due is not None:
                self.scheduler.trees_at_rest[entry.root] = None

    def _wake_if_due(self, entry: Entry, due: float) -> None:
        """Wakes a resting run if it is due, or if a new budget ends before it would be."""
        if due > self.now and due <= (budgets.deadline(self.lineage(entry.id)) or due):
            return
        self._cause = "wake"
        self.for_agent(control.wake, entry)
        if self._looks_after(entry.root):
            self._cause = "recover"
            self.for_agent(resting.claim_if_possible, entry)

    def write(self) -> CommitResult:
        """Appends the emitted events, as one commit for each tree, and updates the projections.

        A transaction may write more than once. The result covers all that it has written so far.
        """
        salts = (
            self._ports.random_bytes(self.emitted * SALT_DIGITS // 2).hex() if self.emitted else ""
        )
        result, rows = self._result, list[Row]()
        result.rows += self.watched_rows
        self.watched_rows = []
        for root, unwritten in self._unwritten.items():
            commit = f"{self.engine}-{self.position + 1}"
            unwritten[-1][0].last = True
            for record, body in unwritten:
                agent, salt = self._agents[record.stream], len(rows) * SALT_DIGITS
                self.position += 1
                record.position, record.commit = self.position, commit
                rows.append(encode_row(record, body, salts[salt : salt + SALT_DIGITS], agent.hash))
                result.records.append(record)
                agent.hash = record.hash
            result.rows += [(root, row) for row in rows[-len(unwritten) :]]
        if rows:
            self.store.append(rows)
            result.last_row = rows[-1]
        for agent_id, [first, *_] in self._unwritten_of.items():
            self.directory.set_hash(agent_id, self._agents[agent_id].hash)
            try:
                save_snapshot_if_due(self.store, self._agents[agent_id], first.version - 1)
            except Exception as error:  # Without its snapshot, an agent only loads more slowly.
                if affects_every_tree(error):
                    raise
                self.isolation.report(f"the snapshot of agent {agent_id}", error)
        self.directory.flush()
        # Only the observer reads from here on, and only in trees that the transaction holds.
        self.directory.locks_trees = False
        self._unwritten.clear()
        self._unwritten_of.clear()
        self.emitted = 0
        result.trees_to_check = tuple(self.scheduler.trees_to_check)
        result.erased_trees = tuple(self.scheduler.erased)
        result.trees_at_rest = tuple(self.scheduler.trees_at_rest)
        result.first_due = self.scheduler.first_due
        result.busy_branches = self.branches.busy() if self.branches else ()
        return result

    def observe(self) -> list[AgentActivity]:
        """Describes the transaction for the engine's telemetry. Call it after the last `write`."""
        return self._observer.observe(self._result.records) if self._observer else []

    def move_up(self, places: int) -> None:
        """Gives the transaction's events their final positions, above other engines' new events."""
        result, last = self._result, self.position
        self.position -= len(result.records)
        self._own = range(self.position + 1 + places, last + 1 + places)
        for record in result.records:
            record.position += places
        result.rows = [
            (root, row._replace(position=row.position + places))
            if row.position > self.position
            else (root, row)
            for root, row in result.rows
        ]

    # What commands use.

    def emit(self, agent: Agent, event: e.DomainEvent) -> None:
        account = self._ports.account
        if account and self._cause in _CAUSED_BY_PEOPLE and type(event) in _NAMES_AN_ACCOUNT:
            event = event.model_copy(update={"account": account})
        if self._interceptor:
            self._interceptor(agent, event, self._add)
        else:
            self._add(agent, event)

    def _add(self, agent: Agent, event: e.DomainEvent) -> None:
        body = encode_body(event)
        self.emitted += 1  # From here on, an exception leaves the caches half changed.
        agent.apply(event)
        root, stream = agent.root, agent.id
        schema, rules = event.schema_version, self.rules.version
        # The position, the commit, `last` and the hash are set when the record is written.
        record = Record(
            0,
            root,
            stream,
            agent.version,
            self._time,
            "",
            False,
            self._cause,
            "",
            event,
            schema,
            rules,
        )
        self._unwritten[root].append((record, body))
        self._unwritten_of[stream].append(record)
        self.directory.apply(record)
        if type(event) is e.AgentSpawned:
            self._agents[stream] = agent
            if self._cause != e.IMPORT:  # An imported agent never calls a model.
                self.conversations.begin(stream, event.seed)
        elif type(event) is e.PresetStored or type(event) is e.RosterStored:
            self._indexed |= {(stream, name): event for name in keys_of(event)}
        self.conversations.apply(stream, event)
        self.scheduler.note_event(record, self)
        if self._observer and self.scheduler.caller is not None:
            self._observer.note_caller(record, self.scheduler.caller)
        if type(event) in _ENDS_A_CALL and self._admission:
            self._admission.note_ending(stream, cast(CallEnding, event))

    def if_owned(self, action: Callable[["UnitOfWork", Agent], T], agent_id: str) -> T | None:
        """Calls `action` with the agent if this engine owns its run. No other agent is loaded."""
        entry = self.directory.find(agent_id)
        if entry and entry.run and entry.engine == self.engine and not entry.suspended:
            return self.for_agent(action, entry)
        return None

    def for_agent(self, action: Callable[["UnitOfWork", Agent], T], entry: Entry) -> T | None:
        """Calls `action` with the agent, and treats any exception as that agent's own fault.

        Returns None if the agent is damaged, or if `FaultIsolation` says to leave the agent alone.
        """
        try:
            return self.isolation.guarded(self, entry, action)
        except Damaged as damage:
            self._quarantine(entry.id, damage)
            return None

    def why_stuck(self, root: str) -> str | None:
        return self.scheduler.stuck.get(root)

    def end_tree(self, erased_root: Agent, erased: e.TreeErased) -> Row:
        """Writes the last event of an erased tree, and drops the tree from the caches."""
        self._agents[erased_root.id] = erased_root
        self.emit(erased_root, erased)
        row = self.write().last_row
        assert row is not None
        self._forget_erased_tree(erased_root.id)
        return row

    def pass_over(self, last_position: int) -> None:
        """Moves on past rows that concern no agent in the unit's caches, without reading them."""
        self.position = last_position

    @property
    def source(self) -> SourceRecord:
        assert self._source is not None
        return self._source

    def set_time(self, now: float) -> None:
        """Sets the time of the next events. An import or a replay uses this for recorded times."""
        if now != self.now or not self._time:
            self.now, self._time = now, timestamp(now)

    def act_as(
        self,
        engine: str,
        rules: DecisionRules,
        environment: EngineEnvironment,
        source: SourceRecord,
    ) -> None:
        """Makes the next decisions as another engine made them. Only a replay does this."""
        if rules is not self.rules:
            self.conversations = ConversationCache(self.history, rules.wording)
        self.engine, self.rules, self.environment = engine, rules, environment
        self._source = source

    def newly_settled(self, agent: Agent) -> Collection[str] | None:
        return self.scheduler.calls.take_settled(agent)

    def admit_model_call(self, agent: Agent, preset: Preset) -> ModelWait | None:
        return self.environment.admit_model_call(agent, preset)

    def seconds_in_line(self, agent: Agent) -> float:
        return self.environment.seconds_in_line(agent)

    def next_request_size(self, agent: Agent, preset: Preset) -> int:
        return self.request_size(agent, toolset_for(agent, preset), None)

    def summary_boundary(self, agent: Agent, toolset: Toolset) -> e.Cut | None:
        return self.environment.summary_boundary(agent, toolset, self.conversations)

    def fingerprint(self, agent: Agent, toolset: Toolset, cut: e.Cut | None) -> str:
        return summaries.asked(self.conversations.of(agent), cut).fingerprint(toolset)

    def request_size(self, agent: Agent, toolset: Toolset, cut: e.Cut | None) -> int:
        return summaries.size(summaries.asked(self.conversations.of(agent), cut), toolset)

    # Reads differ from a plain view's in two ways: they see the unwritten events too, and they
    # record the damage that they find.

    def event(self, stream: str, version: int) -> e.DomainEvent | None:
        if (unwritten := self._unwritten_of.get(stream)) and version >= unwritten[0].version:
            at = version - unwritten[0].version
            return unwritten[at].event if at < len(unwritten) else None
        with _newer_events_stop_the_decision():
            return super().event(stream, version)

    def history(self, stream: str, after: int, until: int) -> Iterator[e.DomainEvent]:
        unwritten = [each for each in self._unwritten_of.get(stream, ()) if each.version <= until]
        with _newer_events_stop_the_decision():
            yield from super().history(stream, after, until - len(unwritten))
        yield from (record.event for record in unwritten if record.version > after)

    def _load(self, entry: Entry) -> Agent:
        try:
            with _newer_events_stop_the_decision():
                agent = load_agent(self.store, entry, writing=True)
        except Damaged as damage:
            self._quarantine(entry.id, damage)
            raise
        self.scheduler.touched[entry.id] = None
        return agent

    def _must_read(self, change: TreeChange) -> bool:
        return super()._must_read(change) or bool(self.branches and self.branches.has(change.root))

    def _note_read(self, record: Record) -> None:
        if self._observer:
            self._observer.note_read(record)
        super()._note_read(record)

    def _forget_erased_tree(self, root: str) -> None:
        super()._forget_erased_tree(root)
        if self.branches:
            self.branches.forget(root)

    def _quarantine(self, agent_id: str, damage: Damaged) -> None:
        """Marks the agent as damaged, and wakes its ancestors so that they stop waiting for it.

        The agent's place under `max_running` is free now, so the first of each queue is woken too.
        """
        self.conversations.drop(agent_id)
        self.scheduler.calls.forget_all()
        self.directory.mark_damaged(agent_id, str(damage))
        for entry in self.lineage(agent_id):
            self.scheduler.wake(entry.id)
            if entry.queue_length and (first := self.first_in_queue(entry.id)):
                self.scheduler.wake(first.id)


@contextmanager
def _newer_events_stop_the_decision() -> Iterator[None]:
    """Keeps a decision from marking an agent as damaged when a newer Retinue wrote its events."""
    try:
        yield
    except TooNew as error:
        raise Outdated(str(error)) from None
