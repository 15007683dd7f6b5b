"""Works out from recorded events which command caused them, so that a replay can run it again."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.decisions import (
    branch_start,
    control,
    delegation,
    durable_waits,
    external_loop,
    kept_worktrees,
    mail,
    model_calls,
    outcomes,
    placement,
    places,
    provider_turn,
    questions,
    resting,
    resuming,
    runs,
    signals,
)
from ...domain.decisions.agent_loop import advance, take_next_action
from ...domain.decisions.tool_calls import approvals, team_tools
from ...domain.values.branches import Reused
from ...domain.values.model_calls import ModelFailure, Response
from ...domain.values.resources import McpToolListing, ReleaseOutcome
from ..commit.store_view import StoreView
from ..commit.unit_of_work import UnitOfWork
from .recorded_commit import Diverged, RecordedCommit
from .recorded_delegation import RecordedChild, prompt_of, request_for
from .recorded_waits import command_of_a_tool, tool_outcome

# These commands do not record all their arguments, so a replay copies their events unchecked.
_COPIED_CAUSES = ("open", "budget", "preset", "probe", "record")
# A delegation emits at most a preset, three events of the parent and eight events of the child.
_MOST_EVENTS_OF_A_DELEGATION = 12


def next_command(commit: RecordedCommit, view: StoreView) -> Callable[[UnitOfWork], Any]:
    """The command whose first event is the one that is due."""
    record = commit.remaining[0]
    stream, event = record.stream, record.event
    if record.cause in _COPIED_CAUSES:
        agent = Agent(stream, stream) if record.version == 1 else view.agent(stream)
        return lambda unit: unit.emit(agent, event)
    agent = view.agent(stream)
    match record.cause, event:
        case "advance", e.PresetStored():  # The agent that needs the preset has the next event.
            return lambda unit: advance(unit, view.agent(commit.remaining[1].stream))
        case "advance", _:
            return lambda unit: advance(unit, agent)
        case "send", e.MessageAccepted() as sent:
            return lambda unit: mail.send(unit, sent.sender, stream, prompt_of(sent, sent.key))
        case "resume" | "delegate", e.MessageAccepted(key=key):
            return lambda unit: resuming.resume(unit, stream, key)
        case "resume", _:
            earlier = commit.first(e.AgentSpawned).retry_of
            key = commit.first(e.MessageAccepted).key
            return lambda unit: resuming.resume(unit, earlier or "", key)
        case "delegate", _:
            return _delegation(commit, view)
        case "call", _:
            made = commit.first(e.CallMade)
            return lambda unit: external_loop.call(
                unit, agent.root, made.name, made.arguments, made.key
            )
        case "team", _:
            done = commit.first(e.TeamCommanded)
            return lambda unit: team_tools.command(
                unit, agent.root, done.member, done.name, done.arguments, done.key, done.by
            )
        case "acknowledge", e.MessageRead(read=read):
            return lambda unit: external_loop.acknowledge(unit, stream, read)
        case "interrupt", e.RunHalted(by=str(by)):
            return lambda unit: control.interrupt(unit, by, stream)
        case "stop", _:
            stopped = commit.first(e.AgentStopped)
            return lambda unit: control.stop(unit, stopped.by, stopped.subtree)
        case "approval", e.ApprovalAnswered() as given:
            answer = approvals.ApprovalAnswer(
                given.approved, given.by, given.reason, given.always, given.arguments, given.similar
            )
            return lambda unit: approvals.answer(unit, given.id, answer)
        case "wait", _:
            return command_of_a_tool(commit, view, lambda: _recorded_request(commit, view))
        case "answer", e.WaitClosed() as closed:
            return lambda unit: questions.answer(unit, closed.id, closed.value, closed.by or "")
        case "signal", e.SignalReceived() as signal:
            return lambda unit: signals.send(unit, stream, signal)
        case "worktree", e.WorktreeRemoved() as removal:
            return lambda unit: kept_worktrees.remove(unit, stream, removal)
        case "rest", _:
            return lambda unit: resting.release_if_only_waiting(unit, agent)
        case "wake", _:
            return lambda unit: control.wake(unit, agent)
        case "tool", e.WaitClosed():  # A call that ends first cancels its open waits.
            return _outcome(agent, tool_outcome(commit, stream))
        case "branch" | "action" | "reuse", _:
            return _of_a_branch(commit, view, agent)
        case "recover", e.RunDeclined(reason=reason):
            return lambda unit: placement.decline(unit, agent, reason)
        case "recover", _:
            return lambda unit: runs.take_over(unit, agent)
        case "fault", e.RunHalted(ending=ending):
            return lambda unit: runs.give_up(unit, agent, ending.diagnostic or "")
        case "suspend" | "fault", _:
            return lambda unit: runs.suspend(unit, agent)
    return _outcome(agent, event)


def _delegation(commit: RecordedCommit, view: StoreView) -> Callable[[UnitOfWork], Any]:
    parent, request = commit.first(e.AgentSpawned).parent or "", _recorded_request(commit, view)
    return lambda unit: delegation.delegate(unit, parent, request)


def _recorded_request(commit: RecordedCommit, view: StoreView) -> delegation.Delegation:
    """The request with which a program or a tool started the commit's next child."""
    header, descriptor = commit.first(e.AgentSpawned), commit.first(e.AgentDescribed)
    child, first = commit.first(e.ChildAdded).child, commit.remaining[0]
    stored = first.event if isinstance(first.event, e.PresetStored) else None
    preset = stored.preset if stored else view.preset(first.root, header.preset)
    own = [
        record.event
        for record in islice(commit.remaining, _MOST_EVENTS_OF_A_DELEGATION)
        if record.stream == child
    ]
    parent = view.agent(header.parent or "")
    inherited = parent.preset if header.call is None else parent.open_turn.preset
    message = commit.first(e.MessageAccepted)
    recorded = RecordedChild(child, header, descriptor, message, own, preset)
    return request_for(view, recorded, view.preset(first.root, inherited))


def _of_a_branch(
    commit: RecordedCommit, view: StoreView, agent: Agent
) -> Callable[[UnitOfWork], Any]:
    """A command with which a branch begins, or keeps to the record of its source."""
    record = commit.remaining[0]
    match record.cause, event := record.event:
        case "branch", e.TreeBranched() as origin:
            pages = [r.event for r in commit.remaining if isinstance(r.event, e.SourceStored)]
            return lambda unit: branch_start.begin(unit, agent.id, origin, pages)
        case "action", e.PlaceReleased():
            return lambda unit: places.release_if_only_waiting(unit, agent)
        case "action", e.PresetStored():
            return lambda unit: take_next_action(unit, view.agent(commit.remaining[1].stream))
        case "action", _:
            return lambda unit: take_next_action(unit, agent)
        case "reuse", e.PlaceReleased():
            return lambda unit: places.release(unit, agent)
        case "reuse", e.PlaceRequested() | e.PlaceTaken():
            return lambda unit: places.take(unit, agent)
        case "reuse", e.RunAbandoned(reason=reason):
            return lambda unit: runs.restart(unit, agent, reason)
        case "reuse", e.RunHalted(ending=ending):
            return lambda unit: control.fail(unit, agent, ending)
        case "reuse", e.SourceFollowed() | e.SourceLeft() | e.ToolFinished(reused=Reused()):
            return lambda unit: unit.emit(agent, event)
    raise Diverged("no command of a branch begins with this event")


def _outcome(agent: Agent, event: e.DomainEvent) -> Callable[[UnitOfWork], None]:
    """The command that records this event as the outcome of one of the agent's open intents."""
    intents = [intent for intent in outcomes.open_intents(agent) if _answers(agent, event, intent)]
    match intents, event:
        case [intent], e.ModelResponded() as said:
            response = Response(
                said.parts, said.usage, said.finish, None, said.model, said.adjustments
            )
            return lambda unit: model_calls.record_response(unit, intent, response, said.reused)
        case [intent], e.ContextReplaced() as replaced if agent.open_turn.cut:
            return lambda unit: model_calls.record_summary(
                unit, intent, replaced.summary, replaced.usage, replaced.model, replaced.reused
            )
        case [intent], e.ModelFailed() as failed:
            error = ModelFailure(failed.kind, failed.error, failed.retry_after)
            call = model_calls.FailedCall(
                error, failed.text, failed.jitter, failed.usage, failed.reused
            )
            return lambda unit: model_calls.record_failure(unit, intent, call)
        case [intent], e.ToolFinished() as done:
            return lambda unit: outcomes.record_tool_result(
                unit,
                intent,
                done.outcome,
                done.text,
                done.attachments,
                done.changes,
                done.refusal if done.reused else None,
                done.reused,
                done.arguments if done.reused else None,
            )
        case [intent], e.ToolSuspended(waits=wait_ids):
            return lambda unit: durable_waits.record_suspension(unit, intent, wait_ids)
        case [intent], e.ProviderProgressed() as progress:
            return lambda unit: provider_turn.record_progress(unit, intent, progress)
        case [intent], e.ProviderAsked(name=name, arguments=arguments, objection=objection):
            return lambda unit: provider_turn.record_question(
                unit, intent, name, arguments, objection
            )
        case [intent], e.ProviderFinished() as finished:
            return lambda unit: provider_turn.record_end(unit, intent, finished)
        case [intent], e.HookFinished(answer=answer, reused=reused):
            return lambda unit: outcomes.record_hooks(unit, intent, answer, reused)
        case [intent], e.ResourceReady(checkout=checkout, tools=tools, instructions=instructions):
            ready = checkout or McpToolListing(tools=tools, instructions=instructions)
            return lambda unit: outcomes.record_resource(unit, intent, ready)
        case [intent], e.ResourceReleased(
            fate=fate, detail=detail, checkout=checkout, commits=commits
        ):
            release = ReleaseOutcome(fate=fate, detail=detail, checkout=checkout, commits=commits)
            return lambda unit: outcomes.record_resource(unit, intent, release)
    raise Diverged("this event is an outcome, but today's engine has no open call for it")


def _answers(agent: Agent, event: e.DomainEvent, intent: outcomes.Intent) -> bool:
    """Whether the event could be the outcome of this intent."""
    if isinstance(event, e.ResourceReady | e.ResourceReleased):
        resource = agent.ledger.resources.get(event.id)
        return resource is not None and resource.at == intent.version
    if isinstance(event, e.HookFinished):
        return intent.kind == "hooks"
    if event.type.startswith("provider."):
        return intent.kind == "provider"
    return not intent.kind and intent.call == getattr(event, "call", None)
