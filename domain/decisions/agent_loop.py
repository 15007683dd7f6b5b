"""The agent loop, without its effects.

`advance` does all that an agent can do until it needs a model, a tool, another agent or the clock.
It does not know whether the state that it finds is a millisecond old or has just been recovered.
"""

from ..aggregates.agent import Agent
from ..aggregates.open_calls import Call
from ..aggregates.run_state import Turn
from ..errors import Damaged, NotAllowed
from ..events import MessageRead, ModelRequested, ToolStarted, TurnEnded, TurnStarted
from ..presets.preset import Preset
from ..values.resources import STATIONS
from ..values.results import COMPLETED, Ending, failure
from ..values.tools import ToolSpec
from . import budgets, call_results, placement, provider_turn, resources
from .context import Tree
from .control import fail
from .delegation import servers_to_probe
from .placement import isolated
from .runs import end_run
from .tool_calls import approvals, dispatch, permissions
from .toolsets import Offer, for_request, offer


def advance(tree: Tree, agent: Agent) -> None:
    while agent.is_run_by(tree.engine):
        version = agent.version
        _move(tree, agent)
        if agent.version == version:
            return


def alarm(tree: Tree, agent: Agent) -> float | None:
    """When the passing of time alone would let the agent advance."""
    if agent.live_run.ending:
        return None
    times = [budgets.deadline(tree.lineage(agent.id))]
    if (turn := agent.turn) and not agent.busy:
        times += [turn.retry_at, *[call.deadline for call in turn.watching.values()]]
        times += [asked.deadline] if (asked := agent.open_approval) else []
    return min([time for time in times if time is not None], default=None)


def _move(tree: Tree, agent: Agent) -> None:
    """Takes the next step, if there is one that needs nothing from outside.

    The order of the branches matters. A call whose child is damaged is closed first, since even a
    halted run would wait for it. A deadline halts a run that is busy with a hook or a resource, and
    nothing else may happen to a busy run. A closing engine still winds runs down, but starts no
    work. Work needs its station first, and then its worktree, which the station makes.
    """
    run, turn, lineage = agent.live_run, agent.turn, tree.lineage(agent.id)
    quiet_below = not lineage[0].live_descendants
    deadline = budgets.deadline(lineage)
    if turn and turn.delegated and quiet_below:
        _give_up_on_damaged_children(tree, agent, turn)
    elif deadline is not None and tree.now >= deadline and not (run.ending or tree.draining):
        fail(tree, agent, failure("budget_exceeded", budgets.exhausted(lineage, tree.now) or ""))
    elif agent.busy:
        return
    elif run.ending:
        _wind_down(tree, agent, run.ending, quiet_below)
    elif tree.draining:
        return
    elif (turn or agent.has_work) and placement.is_out_of_place(tree, agent):
        _go_to_its_station(tree, agent)
    elif (turn or agent.has_work) and _lacks_its_worktree(tree, agent):
        resources.acquire(tree, agent, "worktree")
    elif turn is None:
        if agent.has_work:
            read = agent.inbox.next_turn(with_order=agent.takes_order)
            tree.emit(agent, TurnStarted(read=read))
        elif quiet_below:
            _close(tree, agent, COMPLETED)
    elif (preset := tree.preset(agent.root, turn.preset)).outside:
        provider_turn.move(tree, agent, turn, preset)
    elif turn.has_open_calls:
        _work_on_calls(tree, agent, turn)
    elif turn.answered or (agent.phase.team == "left" and not agent.asking):
        tree.emit(agent, TurnEnded(stop_reason="completed"))
    elif not agent.asking and (turn.retry_at is None or tree.now >= turn.retry_at):
        _request(tree, agent, turn, budgets.exhausted(lineage, tree.now))


def _go_to_its_station(tree: Tree, agent: Agent) -> None:
    if agent.ledger.station:
        placement.move(tree, agent)
    else:
        resources.acquire(tree, agent, STATIONS[agent.placement])


def _lacks_its_worktree(tree: Tree, agent: Agent) -> bool:
    return isolated(tree, agent) and not agent.ledger.find("worktree")


def _request(tree: Tree, agent: Agent, turn: Turn, exhausted: str | None) -> None:
    preset = tree.preset(agent.root, turn.preset)
    if exhausted:
        return fail(tree, agent, failure("budget_exceeded", exhausted))
    if turn.steps >= (limit := preset.limits.steps_per_turn):
        return fail(tree, agent, failure("step_limit", f"the turn reached steps_per_turn, {limit}"))
    if preset.definition and turn.steps >= (limit := preset.definition.max_turns or limit):
        return fail(tree, agent, failure("step_limit", f"the turn reached maxTurns, {limit}"))
    if agent.inbox.news:
        tree.emit(agent, MessageRead(read=tuple(agent.inbox.news)))
    wording = tree.rules.wording
    try:
        cut = None if turn.summary_failed else tree.cut(agent, offer(agent, preset, wording))
        fingerprint = tree.fingerprint(agent, for_request(agent, preset, cut, wording), cut)
    except Damaged as damage:
        return fail(tree, agent, failure(damage.code, str(damage)))
    if turn.overflow is not None and cut is None:
        return fail(tree, agent, failure("context_full", turn.overflow, "max-tokens"))
    requested = ModelRequested(
        step=agent.steps,
        attempt=agent.attempts + 1,
        fingerprint=fingerprint,
        renderer=tree.rules.version,
        cut=cut,
    )
    return tree.emit(agent, requested)


def _work_on_calls(tree: Tree, agent: Agent, turn: Turn) -> None:
    """Begins the calls of the step in order, until a valid structured result has ended it."""
    offered = offer(agent, tree.preset(agent.root, turn.preset))
    ended = turn.answered and tree.rules.result_cancels_later_calls
    while (due := agent.due_call) and not agent.busy:
        if ended and not due.attempt:  # A call with an attempt began before the result.
            _cancel(tree, agent, due, call_results.AFTER_THE_RESULT)
        elif _may_overlap(tree, turn, offered):
            _begin(tree, agent, due, offered)
        if agent.due_call is due:
            break
    for call in list(turn.watching.values()):
        if call.awaits:
            dispatch.settle_watch(tree, agent, call, call.awaits)


def _may_overlap(tree: Tree, turn: Turn, offered: Offer) -> bool:
    """Whether the call that is due may begin beside those that are running.

    A tool that writes or executes runs alone. No call overtakes a structured result that is being
    checked, because a valid result cancels the calls after it.
    """
    if (latest := next(reversed(turn.running.values()), None)) is None:
        return True
    if latest.builtin == "structured_output" and tree.rules.result_cancels_later_calls:
        return False
    specs = [offered.tools.get(call.name) for call in (latest, turn.pending[0])]
    return all(spec.effect == "read" for spec in specs if spec)


def _cancel(tree: Tree, agent: Agent, due: Call, text: str) -> None:
    """Finishes the call that is due without making it, and withdraws its request for approval."""
    approvals.withdraw(tree, agent)
    if due.attempt:
        call_results.finish(tree, agent, due, "unknown", call_results.UNKNOWN)
    else:
        call_results.finish(tree, agent, due, "cancelled", text)


def _begin(tree: Tree, agent: Agent, call: Call, offered: Offer) -> None:
    """Begins the call, or finishes it, or takes one step towards either."""
    spec, preset = offered.tools.get(call.name), offered.preset
    if spec is None:
        _turn_away(tree, agent, call, offered)
    elif call.attempt and not spec.repeatable:
        call_results.finish(tree, agent, call, "unknown", call_results.UNKNOWN)
    elif isinstance(call.arguments, str):
        limits = preset.limits
        text = (
            "Invalid arguments: they must be one JSON object, at most"
            f" {limits.json_depth} deep and {limits.message_bytes} bytes long."
        )
        call_results.finish(tree, agent, call, "error", text)
    elif not (
        permissions.clears(tree, agent, call, spec, preset)
        and _ready(tree, agent, call, spec, preset)
    ):
        return
    elif spec.builtin in dispatch.AGENT_TOOLS:
        dispatch.perform(tree, agent, call, spec.builtin, preset)
        resources.release_probes(tree, agent, call)
    else:
        started = ToolStarted(
            step=agent.steps - 1,
            call=call.index,
            name=call.name,
            builtin=spec.builtin,
            attempt=call.attempt + 1,
        )
        tree.emit(agent, started)


def _turn_away(tree: Tree, agent: Agent, call: Call, offered: Offer) -> None:
    preset = offered.preset
    removed = [each.rule for each in preset.trace if each.tool == call.name and not each.kept]
    text = f"There is no tool {call.name!r}. You have: {', '.join(offered.tools) or 'none'}."
    if rule := next(iter(removed), offered.withheld.get(call.name)):
        call_results.refuse(tree, agent, call, NotAllowed(f"{rule}. {text}"))
    else:
        call_results.finish(tree, agent, call, "error", text)


def _ready(tree: Tree, agent: Agent, call: Call, spec: ToolSpec, preset: Preset) -> bool:
    """Whether the run holds what the call needs. If not, it is being acquired."""
    if spec.takes_agent_type and (agent_type := permissions.agent_type(call)):
        return resources.probe(tree, agent, call, servers_to_probe(tree, agent, preset, agent_type))
    server = preset.server(spec.mcp.server) if spec.mcp else None
    if server and not resources.connect(tree, agent, call, server):
        return False
    if spec.builtin == "Bash" or any(
        hook.applies("PostToolUse", spec) for hook in preset.all_hooks
    ):
        resources.own_processes(tree, agent)
    return True


def _give_up_on_damaged_children(tree: Tree, agent: Agent, turn: Turn) -> None:
    """A child finishes its call as it ends, so with nothing live below, these never will."""
    for call in list(turn.delegated.values()):
        call_results.finish(
            tree, agent, call, "error", f"The record of agent {call.awaits} is damaged."
        )


def _wind_down(tree: Tree, agent: Agent, ending: Ending, quiet_below: bool) -> None:
    """Effects in flight and foreground children report back by themselves, so leaves end first."""
    if turn := agent.turn:
        for call in list(turn.pending):
            _cancel(tree, agent, call, call_results.CANCELLED)
        for call in list(turn.watching.values()):
            call_results.finish(tree, agent, call, "cancelled", "The wait was cancelled.")
        if not (agent.asking or agent.away or turn.has_open_calls):
            tree.emit(agent, TurnEnded(stop_reason=ending.stop_reason))
    elif quiet_below or not ending.takes_subtree:
        _close(tree, agent, ending)


def _close(tree: Tree, agent: Agent, ending: Ending) -> None:
    """The hooks at the end, then the release of all that the run holds, and then its result."""
    hooks = permissions.hooks_at_the_end(agent, tree.preset(agent.root, agent.preset))
    if hooks and agent.live_run.owes_hooks and not _lacks_its_worktree(tree, agent):
        permissions.start_hooks(tree, agent, None)
    elif agent.ledger.resources and agent.ledger.held():
        resources.release_next(tree, agent)
    else:
        end_run(tree, agent, ending)
