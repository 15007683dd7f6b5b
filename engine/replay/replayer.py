"""Runs a recorded log through today's decisions, with no effect, and finds where they part.

What came from outside (prompts, responses, tool results, the clock, who took a run) is taken from
the record. Every other event is decided afresh, by the version of the rules that its commit names,
and must come out the same. Only the prose in an older version's events may differ from today's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.decisions import (
    control,
    delegation,
    external_loop,
    mail,
    outcomes,
    placement,
    provider_turn,
    runs,
)
from ...domain.decisions.agent_loop import advance
from ...domain.decisions.teams.membership import TeamMembership
from ...domain.decisions.tool_calls import approvals, team_tools
from ...domain.decisions.toolsets import Toolset
from ...domain.errors import Damaged, IllegalTransition, MissingDependency, Refusal, Unsupported
from ...domain.events.codec import Record, Row, decode_row, is_named_by_its_content
from ...domain.events.prose import without_prose
from ...domain.presets.composition import REQUEST
from ...domain.presets.preset import Preset
from ...domain.values.authority import Layer
from ...domain.values.base import JsonObject, Value
from ...domain.values.model_calls import ModelFailure, Response
from ...domain.values.permission_rules import Subject
from ...domain.values.resources import McpToolListing, ReleaseOutcome
from ...domain.values.tools import ToolSpec
from ...domain.versions.decision_rules import RULES
from ...domain.versions.old_versions import rules_of
from ...projections.as_of import commits
from ...projections.audit.what_if import Objection
from ...projections.resume import read_event
from ...projections.tables import ProjectionStore
from ..commit.conversation_cache import ConversationCache
from ..commit.unit_of_work import UnitOfWork
from ..ports import NoCapabilities, Ports

E = TypeVar("E", bound=e.DomainEvent)


@dataclass(frozen=True, slots=True)
class Divergence:
    """The recorded event at which the replay parted from the record, and what it made instead."""

    position: int
    stream: str
    version: int
    type: str
    reason: str
    recorded: JsonObject | None = None
    replayed: JsonObject | None = None


@dataclass(frozen=True, slots=True)
class Replay:
    """`events` were replayed alike. `altered` is the first that does not match its own hash.

    Of the calls that were made, another policy would have `refused` some and `asked` about others.
    `reworded` counts the events that an older version wrote and that differ only in their prose.
    """

    ok: bool
    events: int
    divergence: Divergence | None
    altered: Divergence | None
    refused: tuple[Objection, ...] = ()
    asked: tuple[Objection, ...] = ()
    reworded: int = 0


class _Diverged(Exception):
    def __init__(self, reason: str, replayed: e.DomainEvent | None = None) -> None:
        super().__init__(reason)
        self.replayed = replayed


def replay(tables: ProjectionStore, scratch: Ports, root: str | None = None) -> Replay:
    """Of one tree, or of all. The replayed events go to `scratch`, which must be empty."""
    player = _Replayer(scratch)
    altered = None
    for rows, _ in commits(tables):
        records = []
        for row in rows:
            try:
                records.append(decode_row(row))
            except Damaged as damage:
                if root is None or player.find(row.stream):
                    return player.outcome(_at(row, str(damage)), altered)
        if not records or records[0].cause == e.IMPORT or root not in (None, records[0].root):
            continue
        altered = altered or _first_altered(tables, rows)
        if divergence := player.play(records):
            return player.outcome(divergence, altered)
    return player.outcome(altered, altered)


def _first_altered(tables: ProjectionStore, rows: Sequence[Row]) -> Divergence | None:
    for row in rows:
        try:
            event = read_event(tables, row.stream, row.version)
        except Damaged as damage:
            return _at(row, str(damage))
        if isinstance(event, e.PresetStored | e.RosterStored) and not is_named_by_its_content(
            row, event.id
        ):
            return _at(row, "its id is not the digest of its content")
    return None


def _at(row: Row, reason: str) -> Divergence:
    return Divergence(row.position, row.stream, row.version, row.type, reason)


class _Replayer(UnitOfWork):
    """A head that holds each event against the record, and takes its abilities from the record."""

    def __init__(self, scratch: Ports) -> None:
        self._ahead: list[Record] = []
        # The stream of the first event of the command that is being decided.
        self._stream = ""
        self._recorded_time, self._reworded = 0.0, 0
        super().__init__(
            replace(scratch, now=lambda: self._recorded_time), NoCapabilities(), "", "program", 0
        )

    def outcome(self, divergence: Divergence | None, altered: Divergence | None) -> Replay:
        events = self.position + self.emitted
        return Replay(divergence is None, events, divergence, altered, reworded=self._reworded)

    def play(self, records: list[Record]) -> Divergence | None:
        self._ahead = records[::-1]
        try:
            self._follow_rules(records[0].rules)
            self.engine = records[0].commit.partition("-")[0]
            self._recorded_time = datetime.fromisoformat(records[0].time).timestamp()
            self.begin(self.position)
            while self._ahead:
                remaining, record = len(self._ahead), self._ahead[-1]
                self._stream = record.stream
                self.decide(record.cause, self._command(record))
                if len(self._ahead) == remaining:
                    raise _Diverged("today's engine does nothing here")
        except (_Diverged, Refusal, IllegalTransition, ValueError, LookupError) as error:
            record = self._ahead[-1] if self._ahead else records[-1]
            made = error.replayed if isinstance(error, _Diverged) else None
            return Divergence(
                record.position,
                record.stream,
                record.version,
                record.event.type,
                str(error)
                if isinstance(error, _Diverged)
                else f"today's engine refuses it: {error}",
                record.event.model_dump(mode="json"),
                made.model_dump(mode="json") if made else None,
            )
        self.write()
        self.evict()
        self._woken.clear()
        return None

    def emit(self, agent: Agent, event: e.DomainEvent) -> None:
        if not self._ahead:
            raise _Diverged(f"today's engine goes on after it with {event.type}", event)
        record = self._ahead[-1]
        if (record.stream, record.event.type) != (agent.id, event.type):
            raise _Diverged(f"today's engine makes {event.type} for agent {agent.id}", event)
        if differing := [name for name, value in event if getattr(record.event, name) != value]:
            if not self._is_reworded(record.event, event):
                raise _Diverged(f"today's engine gives it another {', '.join(differing)}", event)
            self._reworded += 1
        super().emit(agent, record.event)
        self._ahead.pop()

    def as_recorded(self, root: str, preset: Preset) -> Preset:
        """A preset's id changes with its wording and its class, and other events repeat that id."""
        if isinstance(due := self._due(), e.PresetStored):
            recorded = due.preset
        else:
            recorded = self.preset(root, self._next(e.AgentSpawned).preset)
        return recorded if recorded == preset or self._is_reworded(recorded, preset) else preset

    def _is_reworded(self, recorded: Value, replayed: Value) -> bool:
        return self.rules is not RULES and without_prose(recorded) == without_prose(replayed)

    def _follow_rules(self, version: int) -> None:
        if version != self.rules.version:
            try:
                self.rules = rules_of(version)
            except Unsupported as error:
                raise _Diverged(str(error)) from None
            self.conversations = ConversationCache(self.history, self.rules.wording)

    def missing(self, root: str, preset: Preset) -> Sequence[str]:
        match self._due():
            case e.RunStarted(engine=None):
                return ["whatever the recorded engine lacked"]
            case (
                e.ToolFinished(refusal=MissingDependency.code, text=text)
                | e.CallMade(refusal=MissingDependency.code, text=str(text))
            ):
                raise MissingDependency(text.partition(": ")[2])
        return []

    def summary_boundary(self, agent: Agent, toolset: Toolset) -> e.Cut | None:
        """It follows from the size of a model's context, which the log does not hold."""
        return due.cut if isinstance(due := self._due(), e.ModelRequested) else None

    def missing_elsewhere(self, root: str, preset: Preset) -> Sequence[str]:
        return self.missing("", preset)

    def relays(self, preset: Preset) -> bool:
        return isinstance(due := self._due(), e.ApprovalRequested) and due.relayed

    def priced(self, root: str, model: str) -> bool:
        return True

    @property
    def host(self) -> str:
        return due.host if isinstance(due := self._due(), e.ResourceAcquired) else ""

    def reaches(self, folder: str) -> bool:
        return True

    def has_approver(self) -> bool:
        """There was none if the loop itself went on to answer the agent's request."""
        if not isinstance(self._due(), e.ApprovalAnswered):
            return True
        return (self._ahead[-1].stream, self._ahead[-1].cause) != (self._stream, "advance")

    def managed(self) -> Sequence[Layer]:
        """As the gate recorded it for the call that is being decided."""
        due, record = self._due(), self._ahead[-1] if self._ahead else None
        if record and record.cause == "call":
            return self._next(e.CallMade).managed
        if record and isinstance(due, e.ToolFinished):
            call = self.agent(record.stream).open_turn.running.get(due.call)
            due = call.judged if call else None
        return due.managed if isinstance(due, e.ToolJudged) else ()

    def subjects(
        self, tool: ToolSpec, arguments: JsonObject, workspace: str | None
    ) -> Sequence[Subject]:
        return due.subjects if isinstance(due := self._due(), e.ToolJudged) else ()

    def _due(self) -> e.DomainEvent | None:
        return self._ahead[-1].event if self._ahead else None

    def _command(self, record: Record) -> Callable[[UnitOfWork], Any]:
        """The command that this event is the first of."""
        stream, event = record.stream, record.event
        if record.cause in ("open", "budget", "preset", "probe", "record"):
            agent = Agent(stream, stream) if record.version == 1 else self.agent(stream)
            return lambda unit: unit.emit(agent, event)
        agent = self.agent(stream)
        match record.cause, event:
            case "advance", _:
                return lambda unit: advance(unit, agent)
            case "send", e.MessageAccepted() as sent:
                return lambda unit: mail.send(unit, sent.sender, stream, _prompt(sent, sent.key))
            case "delegate", _:
                return self._delegation()
            case "call", _:
                made = self._next(e.CallMade)
                return lambda unit: external_loop.call(
                    unit, agent.root, made.name, made.arguments, made.key
                )
            case "team", _:
                done = self._next(e.TeamCommanded)
                return lambda unit: team_tools.command(
                    unit, agent.root, done.member, done.name, done.arguments, done.key, done.by
                )
            case "acknowledge", e.MessageRead(read=read):
                return lambda unit: external_loop.acknowledge(unit, stream, read)
            case "interrupt", e.RunHalted(by=str(by)):
                return lambda unit: control.interrupt(unit, by, stream)
            case "stop", _:
                stopped = self._next(e.AgentStopped)
                return lambda unit: control.stop(unit, stopped.by, stopped.subtree)
            case "approval", e.ApprovalAnswered() as given:
                answer = approvals.ApprovalAnswer(
                    given.approved, given.by, given.reason, given.always
                )
                return lambda unit: approvals.answer(unit, given.id, answer)
            case "recover", e.RunDeclined(reason=reason):
                return lambda unit: placement.decline(unit, agent, reason)
            case "recover", _:
                return lambda unit: runs.take_over(unit, agent)
            case "suspend", _:
                return lambda unit: runs.suspend(unit, agent)
        return _outcome(agent, event)

    def _delegation(self) -> Callable[[UnitOfWork], Any]:
        header, descriptor = self._next(e.AgentSpawned), self._next(e.AgentDescribed)
        child, first = self._next(e.ChildAdded).child, self._ahead[-1]
        stored = first.event if isinstance(first.event, e.PresetStored) else None
        preset = stored.preset if stored else self.preset(first.root, header.preset)
        # At most a preset, three events of the parent's, and seven of the child's own.
        own = [record.event for record in self._ahead[:-12:-1] if record.stream == child]
        planning = e.PlanRequired() in own
        inherited = self.preset(first.root, self.agent(header.parent or "").preset).authority
        added = preset.authority.layers[len(inherited.ceiling.layers) :]
        request = delegation.Delegation(
            route=header.route,
            prompt=_prompt(self._next(e.MessageAccepted), header.key),
            label=descriptor.label,
            provider=descriptor.provider or "",
            model=preset.model,
            persona=None if preset.outside else preset.persona,
            agent_type=descriptor.agent_type,
            isolation=descriptor.isolation,
            placement=descriptor.placement,
            tools=next((layer.tools for layer in added if layer.source == REQUEST), None),
            max_depth=None if preset.outside else preset.max_depth,
            budget=next((each.budget for each in own if isinstance(each, e.BudgetSet)), None),
            membership=TeamMembership(plan_required=planning)
            if e.TeammateJoined() in own
            else None,
            retry_failed=header.retry_of is not None,
        )
        return lambda unit: delegation.delegate(unit, header.parent or "", request)

    def _next(self, kind: type[E]) -> E:
        for record in reversed(self._ahead):
            if isinstance(record.event, kind):
                return record.event
        raise _Diverged(f"its commit lacks the {kind.type} that goes with it")


def _prompt(message: e.MessageAccepted, key: str | None) -> mail.Prompt:
    return mail.Prompt(
        parts=message.parts, output_schema=message.output_schema, key=key, by=message.by
    )


def _outcome(agent: Agent, event: e.DomainEvent) -> Callable[[UnitOfWork], None]:
    intents = [intent for intent in outcomes.open_intents(agent) if _answers(agent, event, intent)]
    match intents, event:
        case [intent], e.ModelResponded(parts=parts, usage=usage, finish=finish):
            return lambda unit: outcomes.record_response(
                unit, intent, Response(parts, usage, finish)
            )
        case [intent], e.ContextReplaced(summary=summary, usage=usage) if agent.open_turn.cut:
            return lambda unit: outcomes.record_summary(unit, intent, summary, usage)
        case [intent], e.ModelFailed(kind=kind, error=error, retry_after=after, text=text):
            return lambda unit: outcomes.record_failure(
                unit, intent, ModelFailure(kind, error, after), text
            )
        case [intent], e.ToolFinished(outcome=outcome, text=text):
            return lambda unit: outcomes.record_tool_result(unit, intent, outcome, text)
        case [intent], e.ProviderProgressed() as progress:
            return lambda unit: provider_turn.record_progress(unit, intent, progress)
        case [intent], e.ProviderAsked(name=name, arguments=arguments, objection=objection):
            return lambda unit: provider_turn.record_question(
                unit, intent, name, arguments, objection
            )
        case [intent], e.ProviderFinished() as finished:
            return lambda unit: provider_turn.record_end(unit, intent, finished)
        case [intent], e.HookFinished(answer=answer):
            return lambda unit: outcomes.record_hooks(unit, intent, answer)
        case [intent], e.ResourceReady(checkout=checkout, tools=tools):
            ready = checkout or McpToolListing(tools=tools)
            return lambda unit: outcomes.record_resource(unit, intent, ready)
        case [intent], e.ResourceReleased(fate=fate, detail=detail, checkout=checkout):
            release = ReleaseOutcome(fate=fate, detail=detail, checkout=checkout)
            return lambda unit: outcomes.record_resource(unit, intent, release)
    raise _Diverged("today's engine has made no call that this could be the outcome of")


def _answers(agent: Agent, event: e.DomainEvent, intent: outcomes.Intent) -> bool:
    if isinstance(event, e.ResourceReady | e.ResourceReleased):
        resource = agent.ledger.resources.get(event.id)
        return resource is not None and resource.at == intent.version
    if isinstance(event, e.HookFinished):
        return intent.kind == "hooks"
    if event.type.startswith("provider."):
        return intent.kind == "provider"
    return not intent.kind and intent.call == getattr(event, "call", None)
