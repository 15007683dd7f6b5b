"""Reads what an agent did as a list of facts, which can be compared with those of another run.

A fact is a message that the agent read, a response, a tool result, a summary, or the status or the
output of a run. A retry or a recovery adds no fact, and a fact's text holds no id, time or usage.
The answers and signals that a tool got go with its result, in an order that timing cannot change.
"""

import json
import re
from dataclasses import dataclass, field
from functools import cache, partial
from hashlib import sha256
from typing import Literal, TypeAlias

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.decisions.toolsets import Toolset, toolset_for
from ...domain.events.codec import decode_row
from ...domain.values.messages import Message, Part, text_of
from ...domain.values.usage import NO_USAGE, Usage
from ...domain.values.wording import WORDING
from ..conversation.comparable import Comparable
from ..conversation.fold import Conversation
from ..directory.entries import Entry
from ..resume import read_preset, read_records, stored_events
from ..tables import ProjectionStore, stream_rows
from ..views.calls import starter_of
from .diff_pairs import PlaceNames

Aspect: TypeAlias = Literal[
    "agent",
    "provider",
    "model",
    "settings",
    "instructions",
    "tools",
    "history",
    "message",
    "summary",
    "response",
    "wait",
    "tool_result",
    "status",
    "output",
]
# What a request holds besides its messages. A key has the name of a tool, if it concerns one.
RequestSetup: TypeAlias = dict[tuple[Aspect, str | None], str]

# The status of an agent whose run has not ended.
NOT_ENDED = "unfinished"

_ANSWERS = (e.ModelResponded, e.ContextReplaced, e.ProviderFinished)
_WITH_USAGE = (*_ANSWERS, e.ModelFailed, e.ProviderProgressed)
# An engine adds this to the name of a model object if another object already has that name.
_OBJECT_NUMBER = re.compile(r"#[0-9a-f]+\.[0-9]+$")
# The ids, times and usage that Claude Code and Codex put in their notices and tool results.
_OF_ANOTHER_HARNESS = re.compile(
    r"(?:<|&lt;)(usage|tool-use-id)(?:>|&gt;).{0,400}?/\1(?:>|&gt;)"
    r'|, ?"nickname": ?"[^"]{0,80}"|request id \w+|^(?:Wall time|Chunk ID): [^\n]*',
    re.DOTALL | re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class WorkFact:
    """One thing that an agent read or did at a step, as the event with this `version` records it.

    The outcome of a request has that request's `setup`. `tool` is set for a tool
    result, and `is_progress` for what an outside provider did before it answered. `waits` has
    the call's questions and waits for signals, and is None if those are not known.
    """

    step: int
    version: int
    what: Aspect
    text: str
    tool: str | None = None
    setup: RequestSetup | None = None
    is_progress: bool = False
    waits: tuple[str, ...] | None = None


@dataclass(slots=True)
class AgentWork:
    """An agent's facts, with the status and the output of its last run.

    `usage` includes the calls that a branch copied or reused. If a branch reused an outside
    provider's answer, the log `lacks_progress`. `reused_calls` has the step and the index of each
    tool call whose result a branch reused, and `tool_call` those of the parent's call whose code
    started this agent.
    """

    facts: list[WorkFact] = field(default_factory=list)
    seed: e.Seed | None = None
    status: str | None = None
    output: str = ""
    comparable_output: str = ""
    usage: Usage = NO_USAGE
    lacks_progress: bool = False
    reused_calls: set[tuple[int, int]] = field(default_factory=set)
    tool_call: tuple[int, int] | None = None


class _WaitsOfStep:
    """The questions and the waits for signals of the latest step's calls, as text."""

    def __init__(self) -> None:
        self._by_call: dict[int, dict[str, str]] = {}
        self._reused: set[int] = set()

    def apply(self, event: e.DomainEvent) -> None:
        match event:
            case e.ModelResponded():
                self._by_call, self._reused = {}, set()
            case e.WaitOpened(kind="question" | "signal"):
                self._by_call.setdefault(event.call, {})[event.id] = f"({event.kind}) {event.text}"
            case e.WaitClosed(kind="question" | "signal", outcome="cancelled"):
                del self._by_call[event.call][event.id]
            case e.WaitClosed(kind="question" | "signal"):
                ending = "(timed out)" if event.outcome == "elapsed" else _json(event.value)
                self._by_call[event.call][event.id] += f" ← {ending}"
            case e.ToolFinished() if event.reused:
                self._reused.add(event.call)

    def of_call(self, index: int) -> list[str] | None:
        """A call whose result a branch reused did not run there, so its waits are not known."""
        return None if index in self._reused else [*self._by_call.get(index, {}).values()]

    def of_all_calls(self) -> list[str] | None:
        texts = [text for waits in self._by_call.values() for text in waits.values()]
        return None if self._reused else texts


def workspaces_of(tables: ProjectionStore, root: Entry) -> set[str | None]:
    """Returns every workspace that the root's tree has had."""
    found = set[str | None]()
    for row in stream_rows(tables, root.id):
        if row.type in (e.PresetStored.type, e.TreeBranched.type):
            match decode_row(row).event:
                case e.PresetStored(preset=preset):
                    found.add(preset.workspace)
                case e.TreeBranched(terms=terms):
                    found.add(terms.workspace)
    return found


def first_prompt(tables: ProjectionStore, comparable: Comparable, entry: Entry) -> str:
    events = stored_events(tables, entry.id, 0, entry.version)
    texts = (text_of(each.parts) for each in events if isinstance(each, e.MessageAccepted))
    return comparable.text(next(texts, ""))


class WorkReader:
    """Reads the work of the agents of one tree."""

    def __init__(
        self, tables: ProjectionStore, root: Entry, comparable: Comparable, names: PlaceNames
    ) -> None:
        self._tables, self._comparable, self._names = tables, comparable, names
        self._is_imported = root.imported
        self._history = comparable.history(partial(stored_events, tables))
        self._preset = cache(partial(read_preset, tables, root.id))
        self._setups: dict[bytes, RequestSetup] = {}

    def read(self, entry: Entry) -> AgentWork:
        work, agent = AgentWork(), Agent(entry.id, entry.root)
        conversation, senders = Conversation(WORDING, history=self._history), dict[str, str]()
        # The directory counts what a branch has paid, and so leaves out these two sums.
        copied = reused = spent = NO_USAGE
        setup: RequestSetup | None = None
        step_waits = _WaitsOfStep()

        def add(
            step: int,
            what: Aspect,
            text: str,
            tool: str | None = None,
            waits: list[str] | None = None,
        ) -> None:
            nonlocal setup
            is_progress = agent.launched and what in ("response", "tool_result")
            own = None if what == "message" else setup
            if own and not is_progress:
                setup = None
            ordered = None if waits is None else tuple(sorted(map(self._text, waits)))
            said = what, self._text(text), tool
            work.facts.append(WorkFact(step, agent.version, *said, own, is_progress, ordered))

        for record, agent in read_records(self._tables, entry):
            event, known = self._comparable.event(record.event), len(conversation.messages)
            if isinstance(event, _WITH_USAGE):
                spent += event.usage or NO_USAGE
            if isinstance(event, _ANSWERS) and event.reused:
                reused += event.reused.usage
                work.lacks_progress = agent.launched
            if isinstance(event, e.AgentSpawned) and starter_of(event) == "tool":
                work.tool_call = event.step or 0, event.call or 0
            step_waits.apply(event)
            match event:
                case e.ToolFinished() if event.reused:
                    work.reused_calls.add((event.step, event.call))
                case e.AgentSpawned(seed=e.Seed() as seed):
                    work.seed = seed
                    for message_id in seed.unread:
                        conversation.read(message_id)
                case e.AgentBranched():
                    copied = spent
                case e.MessageAccepted(kind=kind) if kind not in e.REQUESTS:
                    senders[event.id] = self._names.text(event.sender)
                case e.MessageRead() if agent.turn is None:
                    continue  # A program acknowledged the messages, and no model reads them.
                case e.MessageRead() | e.TurnStarted():
                    # Timing alone decides which sender's message is first among those read at once.
                    ordered = sorted(event.read, key=lambda each: senders.get(each, ""))
                    event = event.model_copy(update={"read": tuple(ordered)})
                case e.ModelRequested() | e.ProviderStarted():
                    preset = self._preset(agent.open_turn.preset)
                    setup = self._setup(toolset_for(agent, preset, with_place=False))
                case e.ContextReplaced(summary=summary):
                    add(agent.steps, "summary", summary)
                case e.RunEnded(status=status, error_code=code) if agent.result:
                    work.status = f"{status} ({code})" if code else status
                    work.output = _output(agent.result.output, event.structured)
                    step = _last_step(work, agent)
                    add(step, "status", work.status)
                    add(step, "output", work.output)
            conversation.apply(event)
            for message in conversation.messages[known:]:
                for index, (what, text, tool) in enumerate(_contents(message)):
                    waits = step_waits.of_call(index) if what == "tool_result" else None
                    add(getattr(event, "step", agent.steps), what, text, tool, waits)
        if agent.run:
            work.status, work.output = NOT_ENDED, agent.run.output
            add(_last_step(work, agent), "status", NOT_ENDED, waits=step_waits.of_all_calls())
        work.usage = copied + reused + entry.usage
        work.comparable_output = self._text(work.output)
        return work

    def _text(self, text: str) -> str:
        text = _OF_ANOTHER_HARNESS.sub("", text) if self._is_imported else text
        return self._names.text(self._comparable.text(text))

    def _setup(self, toolset: Toolset) -> RequestSetup:
        preset = toolset.preset
        if outside := preset.outside:
            provider = " ".join((outside.name, f"({outside.kind})", *outside.command))
            return {("provider", None): self._text(provider), ("model", None): outside.model or ""}
        if (key := toolset.digest) not in self._setups:
            effort = {"effort": preset.effort} if preset.effort else {}
            setup: RequestSetup = {
                ("provider", None): "",
                ("model", None): _OBJECT_NUMBER.sub("", preset.model or ""),
                ("settings", None): _json(effort | preset.model_settings),
                ("instructions", None): self._text(toolset.instructions),
            }
            for name, spec in toolset.tools.items():
                setup["tools", name] = self._text(f"{spec.description} {_json(spec.parameters)}")
            self._setups[key] = setup
        return self._setups[key]


def _last_step(work: AgentWork, agent: Agent) -> int:
    """The step at which a run ends: that of its last request, or else of its last fact."""
    return agent.steps if agent.attempts or not work.facts else work.facts[-1].step


def _output(text: str, structured: object) -> str:
    return text if structured is None else _json(structured)


def _contents(message: Message) -> list[tuple[Aspect, str, str | None]]:
    """Splits a message into the aspect, the text and the tool of each of its facts."""
    if message.role == "tool":
        results = (part for part in message.parts if part.type == "tool_result")
        return [("tool_result", _part(each), each.name) for each in results]
    text = "\n".join(filter(None, map(_part, message.parts)))
    return [("message" if message.role == "user" else "response", text, None)]


def _part(part: Part) -> str:
    """A part as text, without the vendor's id of a call and without opaque reasoning."""
    if part.type == "tool_call":
        return f"→ {part.name} {_json(part.arguments)}"
    if part.type == "tool_result":
        return "(error) " * part.is_error + " ".join((part.text, *map(_part, part.attachments)))
    if part.type == "media":
        return f"({part.media_type}, SHA-256 {sha256(part.data).hexdigest()})"
    return part.text if part.type == "text" else ""


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
