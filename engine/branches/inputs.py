"""Works out from the source's events which commands a program or a person gave it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.decisions import (
    branches,
    control,
    delegation,
    durable_waits,
    external_loop,
    mail,
    resuming,
    roots,
)
from ...domain.decisions.context import DecisionContext
from ...domain.decisions.durable_waits import WaitRequest
from ...domain.decisions.outcomes import intent_of
from ...domain.decisions.stored_presets import store_preset, store_roster
from ...domain.decisions.tool_calls import team_tools
from ...domain.events.codec import Record
from ...domain.presets.branching import with_change
from ...domain.presets.preset import Preset
from ...domain.values.branches import Reused
from ..replay.recorded_delegation import RecordedChild, prompt_of, request_for
from .record import REFUSALS_TO_REUSE, RecordedInput

_SETTING_CAUSES = ("open", "preset", "budget")


class InputReader:
    """Finds the inputs among the source's later events.

    Call `read` with each event in order, before the event is applied to its agent. A command is
    found at the event that completes its arguments.
    """

    def __init__(
        self,
        origin: e.TreeBranched,
        preset: Callable[[str], Preset],
        agent: Callable[[str], Agent],
    ) -> None:
        self._until, self._preset, self._agent = origin.inputs_until, preset, agent
        # The events of the children that a program is starting, until each has its prompt.
        self._new_children: dict[str, list[e.DomainEvent]] = {}
        self._senders: dict[str, str] = {}
        self._last_stop: tuple[str, str] | None = None

    def read(self, record: Record) -> RecordedInput | None:
        event = record.event
        if isinstance(event, e.MessageAccepted) and record.stream == record.root:
            self._senders[event.id] = event.sender
        is_wanted = self._until is None or record.position <= self._until or record.cause == "wait"
        given = self._command(record) if is_wanted else None
        return given and replace(given, label=self._agent(record.stream).label)

    def _command(self, record: Record) -> RecordedInput | None:
        cause, stream, event = record.cause, record.stream, record.event
        label = repr(self._agent(stream).label)
        given = partial(RecordedInput, cause)
        match cause, event:
            case "delegate" | "resume" | "wait", e.AgentSpawned():
                self._new_children[stream] = [event]
            case "wait", _ if stream in self._new_children:
                self._new_children[stream].append(event)
            case "wait", e.WaitOpened(child=str(child)) as opened:
                return self._child_of_a_tool(opened, child, self._new_children.pop(child))
            case "delegate" | "resume", _ if stream in self._new_children:
                self._new_children[stream].append(event)
                if isinstance(event, e.MessageAccepted):
                    return self._new_child(record, self._new_children.pop(stream), event)
            case "delegate" | "resume", e.MessageAccepted(kind="prompt" | "followup", key=key):
                resume = partial(resuming.resume, agent_id=stream, key=key)
                return RecordedInput("resume", f"resuming {label}", resume)
            case "send", e.MessageAccepted(kind="prompt" | "followup", sender=sender) as sent:
                prompt = prompt_of(sent, sent.key)
                return given(
                    f"a message to {label}", lambda c: mail.send(c, sender, stream, prompt)
                )
            case "interrupt", e.RunHalted(by=str(by), ending=ending) if not ending.stops_subtree:
                return given(
                    f"interrupting {label}", lambda c: control.interrupt(c, by, stream), stream
                )
            case "stop", e.AgentStopped(by=by, subtree=top):
                if self._last_stop != (record.commit, top):
                    self._last_stop = record.commit, top
                    return given(f"stopping {label}", lambda c: control.stop(c, by, top), top)
            case "call", e.CallMade(refusal=refusal) if refusal in REFUSALS_TO_REUSE:
                return None
            case "call", e.CallMade(name=name, arguments=arguments, key=key):
                call = partial(external_loop.call, root_id=stream, name=name, arguments=arguments)
                return given(f"a call of {name}", partial(call, key=key))
            case "team", e.TeamCommanded() as done:
                of_call = stream, done.member, done.name, done.arguments, done.key, done.by
                return given(f"a call of {done.name}", lambda c: team_tools.command(c, *of_call))
            case "acknowledge", e.MessageRead(read=read):
                senders = Counter(map(self._senders.get, read))
                return given("reading messages", partial(_acknowledge, stream, read, senders))
            case "record", e.RecordStarted() | e.RecordFinished():
                return given("a recorded step", partial(_copy_recorded_step, record))
            case _ if cause in _SETTING_CAUSES or isinstance(event, e.BudgetSet):
                return self._setting(record)
        return None

    def _new_child(
        self, record: Record, events: list[e.DomainEvent], message: e.MessageAccepted
    ) -> RecordedInput:
        header, descriptor = events[0], events[1]
        assert isinstance(header, e.AgentSpawned) and isinstance(descriptor, e.AgentDescribed)
        cause, parent, what = record.cause, header.parent or "", repr(descriptor.label)
        if cause == "resume":
            resume = partial(resuming.resume, agent_id=header.retry_of or "", key=message.key)
            return RecordedInput(cause, f"resuming {what}", resume)
        preset = self._preset(header.preset)
        child = RecordedChild(record.stream, header, descriptor, message, events, preset)
        inherited = self._preset(self._agent(parent).preset)

        def delegate(context: DecisionContext) -> object:
            request = request_for(context, child, inherited)
            return delegation.delegate(context, parent, request)

        return RecordedInput(cause, f"starting {what}", delegate)

    def _child_of_a_tool(
        self, opened: e.WaitOpened, child_id: str, events: list[e.DomainEvent]
    ) -> RecordedInput:
        """Starts a child in the place of a tool that does not run, because its result is reused."""
        header, descriptor, message = events[:3]
        assert isinstance(header, e.AgentSpawned) and isinstance(descriptor, e.AgentDescribed)
        assert isinstance(message, e.MessageAccepted)
        preset, parent_id = self._preset(header.preset), header.parent or ""
        child = RecordedChild(child_id, header, descriptor, message, events, preset)
        inherited = self._preset(self._agent(parent_id).open_turn.preset)

        def start(context: DecisionContext) -> None:
            if not context.find(parent_id):
                return
            parent = context.agent(parent_id)
            call = parent.turn.running.get(opened.call) if parent.turn else None
            if call and call.reused is not None and parent.source_step == (parent_id, opened.step):
                wanted = request_for(context, child, inherited)
                key, text = opened.key, opened.text
                wait = WaitRequest(kind="child", key=key, text=text, delegation=wanted)
                durable_waits.open_wait(context, intent_of(parent, call), wait)

        return RecordedInput("wait", f"starting {descriptor.label!r}", start)

    def _setting(self, record: Record) -> RecordedInput | None:
        """A change of settings. A new child's own budget is given as a change too."""
        stream, event = record.stream, record.event
        command: Callable[[DecisionContext], object]
        match event:
            case e.RosterStored(roster=roster):
                command = lambda c: store_roster(c, c.agent(stream), roster)  # noqa: E731
            case e.PresetChanged(preset=preset_id):
                command = partial(_change_preset, stream, self._preset(preset_id), event)
            case e.BudgetSet(budget=budget) if record.cause in (*_SETTING_CAUSES, "delegate"):
                command = partial(roots.change_budget, agent_id=stream, budget=budget, restart=True)
                return RecordedInput("budget", "a change of a budget", command)
            case _:
                return None
        return RecordedInput(record.cause, "a change of settings", command)


def _change_preset(
    agent_id: str, preset: Preset, event: e.PresetChanged, context: DecisionContext
) -> None:
    """Gives the agent the source's next preset, with the user's change to the agent on top."""
    agent = context.agent(agent_id)
    if change := branches.change_for(context, agent.root, agent_id, agent.label):
        preset = with_change(preset, change)
    store_preset(context, context.agent(agent.root), preset)
    context.emit(agent, e.PresetChanged(preset=preset.id, metadata=event.metadata))


def _acknowledge(
    root_id: str, read: tuple[str, ...], senders: Counter[str | None], context: DecisionContext
) -> None:
    """Acknowledges as many messages of each sender as the source did.

    The ids of the messages that came after the cut are not the source's.
    """
    inbox, left = context.agent(root_id).inbox, senders.copy()
    message_ids = [each for each in read if senders[None] and inbox.holds(each)][: senders[None]]
    for message_id, item in inbox.news.items():
        message = context.event(root_id, item.version)
        is_later = item.version > context.lineage(root_id)[0].branched_at
        if is_later and isinstance(message, e.MessageAccepted) and left[message.sender]:
            left[message.sender] -= 1
            message_ids.append(message_id)
    external_loop.acknowledge(context, root_id, message_ids)


def _copy_recorded_step(record: Record, context: DecisionContext) -> None:
    root = context.agent(record.stream)
    mark = Reused(position=record.position, stream=record.stream, step=0)
    if is_intent := isinstance(record.event, e.RecordStarted):
        external_loop.check_has_no_run(root)
    context.emit(
        root, record.event.model_copy(update={"reused": mark.position if is_intent else mark})
    )
