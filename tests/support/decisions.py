"""An in-memory `DecisionContext`, for tests of the form "given, when, then".

    tree = Given().prompt().respond("lead", call("look"))
    tree.finish("lead", 0).then("lead: tool.finished ...")

Each call in the chain runs one command, and then advances every agent as the writer would. `then`
compares the events of the latest command with a text that has one line for each event. A line
leaves out fields that are empty or have their default, shows an agent's id as its label, and
numbers the presets P1, P2 and so on.
"""

import json
import re
from functools import cache
from types import SimpleNamespace

from pydantic_core import to_jsonable_python

from retinue.domain import events as e
from retinue.domain.decisions import (
    agent_loop,
    delegation,
    mail,
    model_calls,
    outcomes,
    roots,
    runs,
)
from retinue.domain.decisions.context import RecordedRequest
from retinue.domain.decisions.root_settings import RootSettings
from retinue.domain.decisions.teams.listener import TeamListener
from retinue.domain.decisions.tool_calls.approvals import ApprovalAnswer
from retinue.domain.decisions.toolsets import Toolset
from retinue.domain.errors import Damaged, Refusal
from retinue.domain.events import index_keys
from retinue.domain.events.codec import Record, timestamp
from retinue.domain.presets import composition, deploys
from retinue.domain.presets.branching import confined
from retinue.domain.presets.preset import Preset
from retinue.domain.values.hooks import HookAnswer
from retinue.domain.values.messages import Text, ToolCall
from retinue.domain.values.model_calls import ModelFailure, Response
from retinue.domain.values.subjects import Subject
from retinue.domain.values.tools import ToolSpec
from retinue.domain.values.usage import Usage
from retinue.domain.versions.decision_rules import RULES
from retinue.projections.directory.fold import Directory

ROOT = "a" * 20
NO_USAGE = Usage()
# `then` leaves out these fields, because they are large or only repeat the test's input.
_NOT_SHOWN = {
    e.PresetStored: ["preset"],
    e.RosterStored: ["roster"],
    e.TreeBranched: ["source", "time", "digest", "terms", "settings", "changes"],
    e.ModelRequested: ["fingerprint", "renderer"],
    e.ModelResponded: ["parts"],
}


def spec(name, effect="read", **flags):
    return ToolSpec(name=name, description=name, parameters={}, effect=effect, **flags)


TOOLS = (
    spec("look"),
    spec("publish", "write"),
    spec("upsert", "write", idempotent=True),
    spec("pay", "write", needs_approval=True),
    spec("Read", builtin="Read"),
    spec("Bash", "execute", builtin="Bash", needs_approval=True),
)


def call(name, /, **arguments):
    return ToolCall(id="", name=name, arguments=arguments)


def subagent(label, tool="subagent", **arguments):
    return call(tool, description=label, prompt="Go.", **arguments)


def in_background(label, **arguments):
    return subagent(label, run_in_background=True, **arguments)


def prompt_of(text="Go.", **fields):
    return mail.Prompt(parts=(Text(text=text),), **fields)


@cache
def _root_preset(settings_json):
    settings = RootSettings.model_validate_json(settings_json)
    roster = settings.roster_or(None)
    return composition.for_root(settings.applied_to(None, roster), roster, None), roster


class RecordedPositions:
    """A `SourceRecord` that answers from `context.recorded`, by a tool's name or a kind."""

    def __init__(self, context):
        self._context = context

    def answer(self, agent, preset):
        return (position := self._context.recorded.get("answer")) and RecordedRequest(position)

    def result(self, agent, call, preset):
        return self._context.recorded.get(call.name)

    def permission(self, agent, call):
        return self._context.recorded.get("permission")

    def hook_answer(self, agent):
        return self._context.recorded.get("hooks")

    def wait_outcome(self, agent, call, preset, key):
        return self._context.recorded.get(key)


class InMemoryContext:
    """A `DecisionContext` that keeps its events in memory, and is its own `Environment`.

    A test describes the machine by setting attributes, such as `lacking` or `unreachable`.
    """

    def __init__(self):
        self.now, self.engine, self.engine_kind, self.draining = 1000.0, "E1", "program", False
        self.environment = self
        self.rules, self.host, self.listener = RULES, "here", TeamListener()
        self.managed_layers, self.lacking, self.lacking_elsewhere = (), [], []
        self.approver, self.relaying, self.prices_known = True, False, True
        self.unreachable, self.damaged, self.next_cut = set(), set(), None
        self.model_wait, self.supplied = None, True
        # Maps the stored name of a tool to the spec that it has now, or to None if it is dropped.
        self.deployed = {}
        # In a branch: the positions in the source's record, and what a new call would lack.
        self.source, self.recorded, self.lacking_for_call = RecordedPositions(self), {}, None
        self.agents, self.streams, self.emitted = {}, {}, []
        nothing_stored = SimpleNamespace(entry=lambda _: None, bookmark=lambda *_: None)
        self.directory = Directory(nothing_stored)

    def emit(self, agent, event):
        type(event).model_validate(event.model_dump())
        agent.apply(event)
        self.agents[agent.id] = agent
        self.streams.setdefault(agent.id, []).append(event)
        self.emitted.append((agent.id, event))
        where = (0, agent.root, agent.id, agent.version)
        time = timestamp(self.now)
        self.directory.apply(Record(*where, time, "", False, "", "", event, 1, self.rules.version))

    def agent(self, agent_id):
        if self.directory.get(agent_id).id in self.damaged:
            raise Damaged(f"agent {agent_id} is damaged")
        return self.agents[agent_id]

    def find(self, agent_id):
        return self.directory.find(agent_id)

    def root_named(self, name):
        return self.find(ROOT) if ROOT in self.agents and self.agents[ROOT].label == name else None

    def lineage(self, agent_id):
        return self.directory.lineage(agent_id)

    def wakeable(self, agent_id):
        return [
            entry
            for entry in self._descendants(agent_id)
            if entry.run or (entry.route == "continuable" and not entry.stopped)
        ]

    def below(self, agent_id, scope, after, limit, *, continuable):
        start = self.directory.get(after).path if after else ""
        return [
            entry
            for entry in self._descendants(agent_id)
            if entry.path > start and (entry.route == "continuable" or not continuable)
            if {"children": entry.parent == agent_id, "descendants": True}[scope]
        ][:limit]

    def _descendants(self, agent_id):
        path = self.directory.get(agent_id).path
        entries = sorted(map(self.directory.get, self.agents), key=lambda entry: entry.path)
        return [entry for entry in entries if entry.path.startswith(path) and entry.path != path]

    def event(self, stream, version):
        events = self.streams[stream]
        return events[version - 1] if 0 < version <= len(events) else None

    def indexed_event(self, stream, name):
        assert stream in self.agents and name
        return (version := self.directory.bookmark(stream, name)) and self.event(stream, version)

    def preset(self, root, preset_id):
        preset = self.indexed_event(root, index_keys.preset(preset_id)).preset
        origin = self.event(root, self.directory.get(root).branched_at)
        return confined(preset, origin.terms, origin.settings) if origin else preset

    def missing_for_call(self, root, preset, tool):
        self._check(root, preset)
        return self.lacking_for_call

    def as_recorded(self, root, preset):
        self._check(root, preset)
        return preset

    def summary_boundary(self, agent, toolset):
        self._check(agent.root, toolset.preset)
        return self.next_cut

    def fingerprint(self, agent, toolset, cut):
        assert isinstance(toolset, Toolset) and agent.turn
        assert (toolset.instructions == self.rules.wording.summariser) == bool(cut)
        return "summary" if cut else "step"

    def request_size(self, agent, toolset, cut):
        return {"summary": 500, "step": 9000}[self.fingerprint(agent, toolset, cut)]

    def is_supplied(self, root):
        assert root == ROOT
        return self.supplied

    def with_own_objects(self, root, preset, of_root):
        return preset

    def adapted(self, agent, preset):
        self._check(agent.root, preset)
        changed = {
            spec.name: now
            for spec in preset.program_tools
            if not ((now := self.deployed.get(spec.name, spec)) and deploys.fits(spec, now))
        }
        return deploys.adapted(preset, changed, None)

    def missing(self, root, preset):
        self._check(root, preset)
        return self.lacking

    def missing_elsewhere(self, root, preset):
        self._check(root, preset)
        return self.lacking_elsewhere if preset.placement != "local" else []

    def relays(self, preset):
        self._check(ROOT, preset)
        return self.relaying

    def unpriced(self, root, model):
        assert root == ROOT and model
        return [] if self.prices_known else [model]

    def seconds_in_line(self, agent):
        return 0.0

    def admit_model_call(self, agent, preset):
        self._check(agent.root, preset)
        return self.model_wait

    def newly_settled(self, agent):
        return None

    def first_in_queue(self, holder):
        queue = [e for e in self._descendants(holder) if e.ticket and e.placeless_under == holder]
        return min(queue, key=lambda entry: entry.ticket, default=None)

    def reaches(self, folder):
        assert folder
        return folder not in self.unreachable

    def argument_problem(self, root, tool, arguments):
        assert root == ROOT and tool.name
        return "Invalid arguments." if "invalid" in arguments else None

    def has_approver(self):
        return self.approver

    def managed(self):
        return self.managed_layers

    def subjects(self, tool, arguments, folders):
        """Returns the call's command or path. Every path is treated as inside the workspace."""
        if tool.builtin == "Bash":
            return [Subject(text=arguments["command"])]
        return [Subject(text=f"{folders.workspace or '.'}/{arguments['file_path']}")]

    def _check(self, root, preset):
        assert root == ROOT and isinstance(preset, Preset)


class Given(InMemoryContext):
    """A tree of agents whose root, "lead", has the given settings.

    Methods identify agents by their labels, and most return the tree so that calls can be chained.
    """

    def __init__(self, budget=None, **settings):
        super().__init__()
        settings = RootSettings(**{"model": "small", "tools": TOOLS} | settings)
        preset, roster = _root_preset(settings.model_dump_json(exclude_unset=True))
        roots.open_root(self, roots.RootPlan(ROOT, "lead", preset, roster, False), budget)
        self.answer = self._refusal = None

    def __getitem__(self, label):
        return [agent for agent in self.agents.values() if agent.label == label][-1]

    @property
    def events(self):
        """The events of the latest command."""
        return [event for _, event in self.emitted]

    def preset_of(self, label):
        return self.preset(ROOT, self[label].preset)

    def set(self, **attributes):
        """Changes existing attributes of the context."""
        assert attributes.keys() <= vars(self).keys()
        vars(self).update(attributes)
        return self

    def when(self, command, *arguments, **options):
        """Runs the command, and advances every agent until no agent emits another event.

        The command's return value is stored in `answer`. A refusal is kept for `then` to check.
        """
        if self._refusal:
            raise self._refusal  # The last command was refused, and no `then` checked that.
        self.emitted, self.answer = [], None
        try:
            self.answer = command(self, *arguments, **options)
        except Refusal as refusal:
            assert self.emitted == [], "a refusal must leave no event behind"
            self._refusal = refusal
        for _ in range(20):
            before = len(self.emitted)
            for agent in [each for each in self.agents.values() if each.id not in self.damaged]:
                agent_loop.advance(self, agent)
            if len(self.emitted) == before:
                return self
        raise AssertionError("the agents never came to rest")

    def then(self, expected):
        """Asserts that the latest command produced the expected events, or "nothing".

        A refusal is shown as its code and its message. Line breaks count as spaces.
        """
        lines = [
            f"{stream}: {_format_event(event, self.rules.version)}"
            for stream, event in self.emitted
        ]
        if refusal := self._refusal:
            lines, self._refusal = [f"refused ({refusal.code}): {refusal}", *lines], None
        compare(self.named("\n".join(lines)) or "nothing", expected)
        return self

    def named(self, text):
        """Replaces the ids in the text with agents' labels and presets' numbers."""
        stored = [each.id for each in self.streams[ROOT] if isinstance(each, e.PresetStored)]
        names = {preset_id: f"P{number}" for number, preset_id in enumerate(stored, 1)}
        names |= {agent.id: agent.label for agent in self.agents.values()}
        return re.sub("[0-9a-f]{20}", lambda found: names.get(found[0], found[0]), text)

    # The methods below are shortcuts for the commands that most tests need.

    def prompt(self, label="lead", text="Go.", **fields):
        return self.when(mail.send, e.OPERATOR, self[label].id, prompt_of(text, **fields))

    def start(self, label, route="continuable", prompt=None, **options):
        """Starts a child of the root, as a program would."""
        prompt = prompt or prompt_of()
        request = delegation.Delegation(route=route, prompt=prompt, label=label, **options)
        return self.when(delegation.delegate, ROOT, request)

    def intent(self, label, kind=None, index=None):
        """Returns an effect that the agent is waiting for: by default, a model or tool call."""
        intents = outcomes.open_intents(self[label])
        return next(each for each in intents if each.kind == kind and index in (None, each.call))

    def respond(self, label, *said, finish="stop", usage=NO_USAGE):
        """Records a response to the agent's model call."""
        parts = tuple(Text(text=part) if isinstance(part, str) else part for part in said)
        response = Response(parts, usage, finish)
        return self.when(model_calls.record_response, self.intent(label), response)

    def fail(self, label, kind="passing", retry_after=None, streamed="", **facts):
        """Records that the agent's model call failed."""
        failed = model_calls.FailedCall(ModelFailure(kind, "Busy.", retry_after), streamed, **facts)
        return self.when(model_calls.record_failure, self.intent(label), failed)

    def finish(self, label, index, outcome="ok", text="Did it."):
        """Records the result of the agent's tool call that has this index."""
        intent = self.intent(label, index=index)
        return self.when(outcomes.record_tool_result, intent, outcome, text)

    def approve(self, label):
        """Records that the approver has allowed the agent's tool call."""
        answer = ApprovalAnswer(True, "approver")
        return self.when(outcomes.record_answer, self.intent(label, "approval"), answer)

    def hooks_say(self, label, verdict="pass", reason="", arguments=None):
        """Records the answer of the hooks that the agent is waiting for."""
        answer = HookAnswer(verdict, reason, arguments)
        return self.when(outcomes.record_hooks, self.intent(label, "hooks"), answer)

    def resource_is(self, label, outcome):
        """Records the outcome of acquiring or releasing the agent's resource."""
        return self.when(outcomes.record_resource, self.intent(label, "resource"), outcome)

    def wait(self, seconds):
        """Moves the clock forward, and advances every agent."""
        self.now += seconds
        return self.when(lambda context: None)

    def take_over(self, label, engine="E2"):
        return self.set(engine=engine).when(runs.take_over, self[label])

    def damage(self, label):
        """Marks the agent as damaged, as the engine does when it cannot read an agent's events."""
        self.damaged.add(agent_id := self[label].id)
        self.directory.mark_damaged(agent_id, f"agent {agent_id} is damaged")
        return self.wait(0)


def compare(actual, expected):
    """Asserts that two texts are equal, apart from differences in whitespace."""
    assert actual.split() == expected.split(), f"the events were:\n{actual}"


def _format_event(event, rules):
    fields = to_jsonable_python(event.model_dump(exclude_defaults=True))
    if isinstance(event, e.ModelRequested):
        assert (event.fingerprint, event.renderer) == ("summary" if event.cut else "step", rules)
    for name in _NOT_SHOWN.get(type(event), ()):
        fields.pop(name, None)
    fields.get("notice", {}).pop("took", None)
    return " ".join([event.type, *_format_fields(fields)])


def _format_fields(fields):
    empty = (None, "", [], {})
    return [
        f"{name}={_format_value(value)}" for name, value in fields.items() if value not in empty
    ]


def _format_value(value):
    if isinstance(value, dict):
        return f"({' '.join(_format_fields(value))})"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, str):
        return f"'{value}'" if re.search(r"\s", value) else value
    return json.dumps(value)
