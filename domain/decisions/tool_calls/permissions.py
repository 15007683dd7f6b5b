"""The permission gate, which every tool call passes: first the rules, then hooks, then approval.

Hooks and approvals take time, so a call can pass through `may_start` several times. Each pass takes
the call as far as it can go, and the agent loop returns to the call when the answer is in.
`values.judging.judge` applies the rules themselves.
"""

from collections.abc import Sequence
from functools import lru_cache

from ...aggregates.agent import Agent
from ...aggregates.open_calls import OpenCall
from ...errors import NotAllowed
from ...events import ENGINE, HookStarted, ToolJudged
from ...presets.preset import Preset
from ...values.authority import Layer, Verdict
from ...values.base import JsonObject
from ...values.definitions import GENERAL_PURPOSE
from ...values.foreign_arguments import agent_type_in, translated
from ...values.hooks import Hook, HookAnswer
from ...values.judging import (
    HINT,
    READ,
    Ruling,
    depends_on_arguments,
    depends_on_files,
    depends_on_line,
    forbidding_rule,
    judge,
)
from ...values.messages import REDACTED
from ...values.permission_rules import DELEGATING_TOOLS, parse_rule
from ...values.subjects import UNKNOWN, Folders, Inspect, Subject, of_kind
from ...values.tools import ToolSpec
from .. import branches, call_results, resources
from ..context import DecisionContext, QueryContext
from . import approvals, grants

# The layer that binds a teammate until its plan is approved. It denies outside providers, even
# unconfined ones, because `plan` mode cannot be enforced on them.
_PLANNING = Layer(
    source="a teammate with no approved plan", mode="plan", deny=("subagent_outside",)
)
# This layer keeps read-only commands from reading files past a hook that guards only `Read`.
_READ_IS_HOOKED = Layer(source="a hook on Read", ask=("Read",))
_REDACTED = (
    f"its arguments hold a secret, which was replaced by {REDACTED}, so the call would not do what"
    " you wrote. Nothing was run. Refer to the secret by an environment variable, or use a"
    " placeholder such as ${NAME}"
)


def may_start(
    context: DecisionContext, agent: Agent, call: OpenCall, spec: ToolSpec, preset: Preset
) -> bool:
    """Takes the call through the gate as far as it can, and returns whether it may begin now.

    This emits the verdict, the intent to run hooks, the request for approval or the refusal, as
    needed.

    A call with an `attempt` is being repeated after a crash. If it is no longer allowed, its
    outcome is unknown and not a refusal, because the earlier attempt may have had an effect.
    """
    if preset.branch and _was_allowed_in_source(context, agent, call, spec, preset):
        return True
    verdict, rule = _verdict(context, agent, call, spec, preset)
    if verdict != "allow" and call.attempt:
        call_results.finish(context, agent, call, "unknown", call_results.UNKNOWN)
    elif asked := agent.open_approval:
        approvals.deny_if_unanswerable(context, agent, asked, preset)
    elif verdict == "deny":
        call_results.refuse(context, agent, call, NotAllowed(rule))
    elif call.hooked is None and any(h.applies("PreToolUse", spec) for h in preset.all_hooks):
        start_hooks(context, agent, call.index)
    elif verdict == "ask":
        _ask_if_valid(context, agent, call, spec, preset)
    else:
        return True
    return False


def _ask_if_valid(
    context: DecisionContext, agent: Agent, call: OpenCall, spec: ToolSpec, preset: Preset
) -> None:
    """Asks for approval, unless the arguments are such that the call could only fail."""
    assert isinstance(call.arguments, dict)
    environment, arguments = context.environment, translated(spec.builtin, call.arguments)
    if not preset.outside and (text := environment.argument_problem(agent.root, spec, arguments)):
        call_results.finish(context, agent, call, "error", text)
    else:
        approvals.request(context, agent, call, spec, preset)


def _was_allowed_in_source(
    context: DecisionContext, agent: Agent, call: OpenCall, spec: ToolSpec, preset: Preset
) -> bool:
    """Whether a branch repeats a call of Retinue's own that passed the gate in the source.

    The source's hooks and approver have had their say. Only a denial stops the call.
    """
    if call.judged or call.state != "pending" or not spec.is_of_the_engine:
        return bool(call.judged and call.judged.reused)
    assert isinstance(call.arguments, dict)
    if (position := context.source.permission(agent, call)) is None:
        return False
    layers = new_managed_layers(context, preset) + preset.binding_layers
    subjects = subjects_of(layers, spec, call.arguments, Folders(), context.environment.subjects)
    if forbidding_rule(layers, spec, subjects or (UNKNOWN,)):
        return False
    step, rule = agent.steps - 1, "the source of this branch allowed it"
    context.emit(
        agent, ToolJudged(step=step, call=call.index, verdict="allow", rule=rule, reused=position)
    )
    return True


def check_external_call(
    context: QueryContext, spec: ToolSpec, arguments: JsonObject, layers: Sequence[Layer]
) -> None:
    """Raises `NotAllowed` unless the rules allow a call that an external loop makes.

    Such a call is decided in a single commit, so it can wait for no hook and no approval.
    """
    subjects = subjects_of(layers, spec, arguments, Folders(), context.environment.subjects)
    verdict, rule, *_ = _judge(layers, spec, subjects, None)
    if verdict == "ask":
        rule += f", and this caller cannot wait for an approval: allow {spec.name} in the policy"
    if verdict != "allow":
        raise NotAllowed(rule)


def new_managed_layers(context: QueryContext, preset: Preset) -> tuple[Layer, ...]:
    """The layers of this machine's managed policy that the preset was not stored with."""
    return tuple([layer for layer in context.environment.managed() if layer not in preset.managed])


def start_hooks(context: DecisionContext, agent: Agent, call: int | None) -> None:
    """Emits the intent to run the hooks before a call, or the `Stop` hooks if `call` is None."""
    resources.own_processes(context, agent)
    context.emit(agent, HookStarted(call=call))


def hooks_at_the_end(agent: Agent, preset: Preset) -> list[Hook]:
    """The `Stop` hooks of the agent's run.

    A definition's hooks run for agents of that type, but not for untyped children that inherit the
    preset. Claude Code's hooks do not run if the run has failed or has been stopped.
    """
    hooks = preset.all_hooks if agent.agent_type or not agent.parent else preset.hooks

    def is_for_this_run(hook: Hook) -> bool:
        if hook.dialect == "claude-code" and agent.live_run.ending:
            return False
        if hook.agents == "children":
            return bool(agent.parent) and hook.matches(agent.agent_type or GENERAL_PURPOSE)
        return hook.agents == "all" or agent.call is None

    return [hook for hook in hooks if hook.event == "Stop" and is_for_this_run(hook)]


def subjects_of(
    layers: Sequence[Layer],
    spec: ToolSpec,
    arguments: JsonObject,
    folders: Folders,
    inspect: Inspect,
) -> tuple[Subject, ...]:
    """What the call acts on, as far as the layers' rules depend on that."""
    if not depends_on_arguments(layers, spec):
        return ()
    if spec.builtin == "Bash" and not depends_on_files(layers, spec):
        folders = Folders()
    found = all_subjects(spec, arguments, folders, inspect)
    with_lines = depends_on_line(layers, spec)
    return tuple([each for each in found if with_lines or each.kind != "line"])


def all_subjects(
    spec: ToolSpec, arguments: JsonObject, folders: Folders, inspect: Inspect
) -> Sequence[Subject]:
    """What the call acts on: an agent type for a delegation, or else the paths or commands."""
    if spec.builtin in DELEGATING_TOOLS:
        return (Subject(text=agent_type_in(spec.builtin, arguments) or GENERAL_PURPOSE),)
    return inspect(spec, arguments, folders)


def _verdict(
    context: DecisionContext, agent: Agent, call: OpenCall, spec: ToolSpec, preset: Preset
) -> tuple[Verdict, str]:
    """The call's verdict and the rule behind it. Records a new verdict if the call has none.

    A hook's objection, an answer and a takeover each clear the verdict, so the call is then judged
    again. A call that nothing could restrict is allowed without an event.
    """
    if call.judged:
        return call.judged.verdict, call.judged.rule
    if call.redacted and spec.effect != "read":
        return "deny", _REDACTED
    new_managed = new_managed_layers(context, preset)
    hooked = call.hooked
    hooks_pass = hooked is None or (hooked.verdict == "pass" and hooked.arguments is None)
    planning = preset.team and any(each.planning for each in context.lineage(agent.id))
    if (
        hooks_pass
        and not (new_managed or planning or call.approval or preset.branch)
        and spec.name in _always_allowed(preset)
    ):
        return "allow", ""
    assert isinstance(call.arguments, dict)
    layers = new_managed + preset.binding_layers + ((_PLANNING,) if planning else ())
    if spec.builtin == "Bash" and any(
        _guards_only_reading(hook, spec) for hook in preset.all_hooks
    ):
        layers += (_READ_IS_HOOKED,)
    folders = Folders(agent.worktree or preset.workspace, preset.protected)
    inspect = context.environment.subjects
    subjects = subjects_of(layers, spec, call.arguments, folders, inspect)
    if preset.outside:  # The provider runs the command itself, so nothing holds it to reading.
        subjects = tuple([each.model_copy(update={"reads": None}) for each in subjects])
    ruling = branches.ruling_on_new_call(_judge(layers, spec, subjects, call.hooked), preset, spec)
    grant = None
    if ruling.verdict == "ask" and ruling.asker not in (*new_managed, *preset.managed):
        grant = branches.own_id(
            preset, grants.id_for_call(spec, call.arguments, call.hooked, ruling)
        )
    ruling, similar = _with_answers(context, agent, call, ruling, grant), tuple[str, ...]()
    if _only_lacks_a_rule(context, call, spec, preset, ruling):
        found = subjects or tuple(of_kind(inspect(spec, call.arguments, Folders()), "own"))
        managed = (*new_managed, *preset.managed)
        outcome = grants.by_rules(context, agent.root, layers, managed, spec, found)
        ruling, similar = (outcome, ()) if isinstance(outcome, Ruling) else (ruling, outcome)
        subjects = found if outcome else subjects  # A replay takes the subjects from the event.
    judged = ToolJudged(
        step=agent.steps - 1,
        call=call.index,
        verdict=ruling.verdict,
        rule=ruling.rule,
        subjects=subjects,
        managed=new_managed,
        grant=grant,
        read_only=ruling.read_only,
        similar=similar,
    )
    context.emit(agent, judged)
    return ruling.verdict, ruling.rule


def _only_lacks_a_rule(
    context: DecisionContext, call: OpenCall, spec: ToolSpec, preset: Preset, ruling: Ruling
) -> bool:
    """Whether a command is about to need approval only because no `allow` rule covers it."""
    is_first_question = ruling.verdict == "ask" and not (ruling.asker or call.approval)
    is_plain_command = spec.builtin == "Bash" and not (preset.branch or preset.outside)
    return is_first_question and is_plain_command and context.rules.offers_similar_commands


def _guards_only_reading(hook: Hook, bash: ToolSpec) -> bool:
    """Whether a hook examines calls of `Read`, and never sees a command."""

    def examines(tool: ToolSpec) -> bool:
        named = not hook.only_if or any(parse_rule(rule).names(tool.kind) for rule in hook.only_if)
        return named and hook.applies("PreToolUse", tool)

    return examines(READ) and not examines(bash)


@lru_cache(maxsize=256)
def _always_allowed(preset: Preset) -> frozenset[str]:
    """The tools that need no approval and whose arguments no rule examines.

    Most calls use these.
    """
    layers = preset.layers
    return frozenset(
        spec.name
        for spec in preset.tools
        if not spec.needs_approval and not depends_on_arguments(layers, spec)
        if judge(layers, spec, ()).verdict == "allow"
    )


def _judge(
    layers: Sequence[Layer], spec: ToolSpec, subjects: Sequence[Subject], hooked: HookAnswer | None
) -> Ruling:
    """Applies the rules and the hooks' answer to a call."""
    if hooked is None or hooked.verdict == "pass":
        return judge(layers, spec, subjects)
    if hooked.verdict == "deny":
        return Ruling("deny", f"a hook denies it: {hooked.reason}")
    return judge(layers, spec, subjects, f"a hook asks about it: {hooked.reason}")


def _with_answers(
    context: QueryContext, agent: Agent, call: OpenCall, ruling: Ruling, grant: str | None
) -> Ruling:
    """Applies an approver's answer or an earlier grant. Neither ever overrules a denial."""
    if (answer := call.answer) and ruling.verdict != "deny":
        word = "approved" if answer.approved else "denied"
        because = f": {answer.reason}" if answer.reason else ""
        rule = f"approval {answer.id} was {word} by {answer.by}{because}"
        if answer.by == ENGINE and not answer.approved and call.asked_because:
            rule += "".join(call.asked_because.rule.partition(HINT)[1:])
        return Ruling("allow" if answer.approved else "deny", rule)
    if grant and not call.approval and (added := grants.find(context, agent.root, grant)):
        return Ruling("allow", f"{added.by} always allows it, since approval {added.approval}")
    return ruling
