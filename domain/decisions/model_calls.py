"""Decisions about one model call: whether to make it, and what follows its answer or its failure.

A call passes through up to three waits, none of which is a call in progress:

1. Its run waits for a place under `max_running` (see `places`).
2. The call waits for its turn, under a `ModelLimit` or at the pace that the vendor allows. The
   engine decides that, because it depends on other trees, and the log records only
   `model.deferred`.
3. After a failure, the call waits until its `retry_at`, and then for its turn again.
"""

from dataclasses import dataclass

from ..aggregates.agent import Agent
from ..aggregates.run_state import Turn
from ..errors import Damaged
from ..events import (
    ContextReplaced,
    MessageRead,
    ModelDeferred,
    ModelFailed,
    ModelRequested,
    ModelResponded,
)
from ..presets.preset import Preset
from ..values.branches import Reused
from ..values.messages import truncate
from ..values.model_calls import FailureKind, ModelFailure, Response
from ..values.results import DIAGNOSTIC_BYTES, Ending, failure
from ..values.usage import Usage
from . import branches, places
from .context import DecisionContext, RecordedRequest
from .control import fail
from .outcomes import Intent, check_fence
from .runs import preset_in_force
from .toolsets import toolset_for, toolset_for_request

# Jitter makes the wait before a retry longer by up to this share, so that siblings do not collide.
JITTER_SHARE = 0.25
# How often a step's request may be adjusted after the server has refused a part of it.
MOST_ADJUSTMENTS = 20


@dataclass(frozen=True, slots=True)
class FailedCall:
    """The outcome of a model call that got no complete answer.

    `streamed` is the text that had arrived. `jitter` is a random number from 0 to 1. `usage` is
    what the call cost, if that is known.
    """

    error: ModelFailure
    streamed: str = ""
    jitter: float = 0.0
    usage: Usage | None = None
    reused: Reused | None = None


def request(context: DecisionContext, agent: Agent, turn: Turn, exhausted: str | None) -> None:
    """Emits the intent to call the model, unless the call has to wait or the run has to fail.

    `exhausted` says which budget is used up, if any is.
    """
    preset = context.preset(agent.root, turn.preset)
    if ending := _why_forbidden(0 if agent.inbox.steering else turn.steps, preset, exhausted):
        return fail(context, agent, ending)
    if not places.take(context, agent):
        return None
    try:
        if preset.branch and not _is_asked_anew(context, agent, turn, preset):
            return None
        if (wait := context.admit_model_call(agent, preset)) is None:
            _emit_intent(context, agent, turn, preset)
        elif wait.is_hopeless:
            fail(context, agent, failure("model_error", wait.reason))
        elif not turn.deferred:
            context.emit(agent, ModelDeferred(reason=wait.reason))
    except Damaged as damage:
        fail(context, agent, failure("damaged", str(damage)))
    return None


def _why_forbidden(steps: int, preset: Preset, exhausted: str | None) -> Ending | None:
    if exhausted:
        return failure("budget_exceeded", exhausted)
    if steps >= (limit := preset.limits.steps_per_turn):
        return failure("step_limit", f"the turn reached steps_per_turn, {limit}")
    if preset.definition and steps >= (limit := preset.definition.max_turns or limit):
        return failure("step_limit", f"the turn reached maxTurns, {limit}")
    return None


def _is_asked_anew(context: DecisionContext, agent: Agent, turn: Turn, preset: Preset) -> bool:
    """Whether a branch's request goes to the model. One that the record answers waits no turn."""
    # After a crash, news that came during the first attempt must not make this another request.
    if not (recorded := context.source.answer(agent, preset) if agent.attempts else None):
        _read_messages(context, agent)
        recorded = context.source.answer(agent, preset)
    if recorded:
        _emit_intent(context, agent, turn, preset, recorded)
        return False
    branches.leave_source(context, agent, f"the source has no answer to its step {agent.steps}")
    return not branches.suspend_if_lacking(context, agent, preset, None)


def _read_messages(context: DecisionContext, agent: Agent) -> None:
    """Has the agent read its news and its steering messages."""
    if read := agent.inbox.next_step():
        context.emit(agent, MessageRead(read=read))


def _emit_intent(
    context: DecisionContext,
    agent: Agent,
    turn: Turn,
    preset: Preset,
    recorded: RecordedRequest | None = None,
) -> None:
    """Has the agent read its news, and asks for its next step or for a summary."""
    if not recorded:
        _read_messages(context, agent)
    wording, cut = context.rules.wording, recorded.cut if recorded else None
    if not (recorded or turn.summary_failed):
        cut = context.summary_boundary(agent, toolset_for(agent, preset, wording))
    fingerprint = context.fingerprint(agent, toolset_for_request(agent, preset, cut, wording), cut)
    if turn.overflow is not None and not (cut or recorded):
        return fail(context, agent, failure("context_full", turn.overflow, "max-tokens"))
    requested = ModelRequested(
        step=agent.steps,
        attempt=agent.attempts + 1,
        fingerprint=fingerprint,
        renderer=context.rules.version,
        cut=cut,
        reused=recorded.position if recorded else None,
    )
    return context.emit(agent, requested)


def record_response(
    context: DecisionContext, intent: Intent, response: Response, reused: Reused | None = None
) -> None:
    """Records a model's response.

    The run fails if the model refused or ran out of output tokens.
    """
    agent = check_fence(context, intent)
    responded = ModelResponded(
        step=agent.steps,
        parts=response.parts,
        finish=response.finish,
        usage=response.usage,
        model=response.model,
        adjustments=response.adjustments,
        reused=reused,
    )
    context.emit(agent, responded)
    if response.finish == "length":
        ending = failure("max_tokens", "the model ran out of output tokens", "max-tokens")
        fail(context, agent, ending)
    elif response.finish == "refusal":
        fail(context, agent, failure("refusal", "the model refused", "refusal"))


def record_summary(
    context: DecisionContext,
    intent: Intent,
    summary: str,
    usage: Usage,
    model: str | None = None,
    reused: Reused | None = None,
) -> None:
    agent = check_fence(context, intent)
    cut = agent.open_turn.cut
    assert cut is not None
    replaced = ContextReplaced(
        upto=cut.upto, plus=cut.plus, summary=summary, usage=usage, model=model, reused=reused
    )
    context.emit(agent, replaced)


def record_failure(context: DecisionContext, intent: Intent, call: FailedCall) -> None:
    """Records a failed model call, and either schedules a retry or fails the run.

    Three failures do neither: a cancelled call, a request that was too long, and a request for a
    summary that has no retry left. The agent loop decides what follows those.
    """
    agent, error = check_fence(context, intent), call.error
    preset, turn = preset_in_force(context, agent), agent.open_turn
    cut, too_long, give_up_at, in_line = turn.cut, error.kind == "context-full", None, 0.0
    if error.kind == "busy" and turn.give_up_at:
        in_line = context.seconds_in_line(agent)
        give_up_at = turn.give_up_at + in_line
    elif error.kind == "busy":
        give_up_at = context.now + preset.limits.model_wait_seconds
    retry_at = _retry_time(context, turn, preset, call, give_up_at)
    toolset = toolset_for_request(agent, preset, cut, context.rules.wording)
    failed = ModelFailed(
        step=agent.steps,
        kind=error.kind,
        error=truncate(str(error), DIAGNOSTIC_BYTES),
        text=call.streamed,
        retry_after=error.retry_after,
        retry_at=retry_at,
        tokens=context.request_size(agent, toolset, cut) if too_long else None,
        jitter=call.jitter,
        give_up_at=give_up_at,
        seconds_in_line=in_line,
        usage=call.usage,
        reused=call.reused,
    )
    is_out_of_time = error.kind == "busy" and _may_try_again(turn, preset, "busy")
    context.emit(agent, failed)
    if retry_at is not None or too_long or error.kind == "cancelled":
        return
    if is_out_of_time:
        fail(context, agent, failure("model_error", waited_too_long(preset, failed.error)))
    elif not cut:
        fail(context, agent, failure("model_error", failed.error))


def waited_too_long(preset: Preset, error: str) -> str:
    """The diagnostic of a run whose vendor stays busy, with the vendor's latest error."""
    seconds = preset.limits.model_wait_seconds
    return f"{error} (the model is busy for longer than model_wait_seconds, {seconds:g})"


def _retry_time(
    context: DecisionContext, turn: Turn, preset: Preset, call: FailedCall, give_up_at: float | None
) -> float | None:
    """When to try the failed call again, or None if it is not tried again."""
    kind, rules, now = call.error.kind, context.rules, context.now
    earlier, asked = turn.failures.get(kind, 0), call.error.retry_after or 0
    if not _may_try_again(turn, preset, kind):
        return None
    if kind in ("adjusted", "empty"):
        return now
    backoff = min(rules.first_retry_seconds * 2 ** min(earlier, 16), rules.longest_backoff_seconds)
    delay = max(asked, backoff) + backoff * JITTER_SHARE * call.jitter
    if give_up_at is None:
        return now + delay if asked <= rules.longest_retry_after_seconds else None
    return min(now + delay, give_up_at) if now + asked < give_up_at else None


def _may_try_again(turn: Turn, preset: Preset, kind: FailureKind) -> bool:
    """Whether the counts of failures allow another attempt after this failure, if time does."""
    if kind in ("adjusted", "empty"):
        return turn.failures.get(kind, 0) < MOST_ADJUSTMENTS
    counted: tuple[FailureKind, ...] = (
        ("passing", "busy") if preset.limits_busy_attempts else ("passing",)
    )
    if kind not in counted:
        return kind == "busy"
    return sum(turn.failures.get(each, 0) for each in counted) + 1 < preset.limits.model_attempts
