"""Finds a branch's outcomes in its record, and records them in place of effects."""

from collections.abc import Callable
from functools import partial

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.aggregates.open_calls import OpenCall
from ...domain.decisions import (
    branches,
    budgets,
    call_results,
    continuations,
    model_calls,
    outcomes,
    provider_turn,
    runs,
)
from ...domain.decisions.context import RecordedRequest
from ...domain.decisions.outcomes import Intent
from ...domain.decisions.toolsets import toolset_for
from ...domain.errors import BudgetExceeded
from ...domain.events.codec import decode_row
from ...domain.presets.preset import Preset
from ...domain.values.branches import OPEN_AT_THE_CUT, Reused
from ...domain.values.hooks import HookAnswer
from ...domain.values.model_calls import ModelFailure, Response
from ...domain.values.usage import NO_USAGE
from ...projections.conversation.comparable import Comparable
from ...projections.conversation.summaries import cut_before
from ...projections.tables import log_rows
from ..commit.unit_of_work import UnitOfWork
from .reading import last_step
from .record import BranchRecord, RecordedAnswer
from .request_keys import RequestKeys

# The cause of the events with which a branch keeps to its record.
REUSE = "reuse"


class Reuse:
    """The `SourceRecord` of one branch, within one unit of work.

    `expected` is the answer that the source's order has for the agent that is acting now, if any.
    """

    def __init__(self, unit: UnitOfWork, root_id: str, record: BranchRecord) -> None:
        self.expected: RecordedAnswer | None = None
        self._unit, self._root_id, self._record = unit, root_id, record
        self._keys = RequestKeys(unit.history, Comparable(record.workspaces))
        # Each recorded answer is used once. This holds the agent that took each, by its position.
        self._takers = {each.mark.position: agent for agent, each in record.open_at_the_cut.items()}
        since = branches.origin_of(unit, root_id).position
        for row in log_rows(unit.store, since, [e.ModelRequested.type, e.ProviderStarted.type]):
            request = decode_row(row)
            if request.root == root_id and (position := getattr(request.event, "reused", None)):
                self._takers[position] = row.stream

    # What the agent loop asks.

    def answer(self, agent: Agent, preset: Preset) -> RecordedRequest | None:
        if (answer := self._answer_with(self._keys.key(agent, preset), agent)) is None:
            return None
        self._takers[answer.mark.position], cut = agent.id, None
        if answer.summary:
            messages, room = answer.summary
            upto, plus = cut_before(self._keys.conversation(agent), messages)
            cut = e.Cut(upto=upto, plus=plus, room=room)
        return RecordedRequest(answer.mark.position, cut)

    def result(self, agent: Agent, call: OpenCall, preset: Preset) -> int | None:
        found = self._result_of(agent, call)
        spec = toolset_for(agent, preset).named(call.name)
        if found is None or call.state != "pending" or self._runs_again(agent, call, preset):
            return None
        (mark, result), lineage = found, self._unit.lineage(agent.id)
        if spec and spec.builtin == "list_agents" and lineage[0].subtree_has_left_source:
            return None
        is_of_budget = spec and spec.is_of_the_engine and result.refusal == BudgetExceeded.code
        return None if is_of_budget and not budgets.is_as_in_source(lineage) else mark.position

    def permission(self, agent: Agent, call: OpenCall) -> int | None:
        return agent.source_step and self._record.permissions.get((*agent.source_step, call.index))

    def hook_answer(self, agent: Agent) -> int | None:
        return found[0].position if (found := self._hook_answer_of(agent)) else None

    def wait_outcome(
        self, agent: Agent, call: OpenCall, preset: Preset, key: str
    ) -> e.WaitClosed | None:
        """A call that runs again on purpose also runs its steps again, but asks nobody again."""
        closed = agent.source_step and self._record.waits.get((*agent.source_step, call.index, key))
        spec = toolset_for(agent, preset).named(call.name)
        is_run_again = closed and closed.kind == "step" and branches.is_run_again(preset, spec)
        return None if is_run_again else closed

    # Recording the outcomes.

    def answer_of(self, agent: Agent) -> RecordedAnswer | None:
        """The answer that the agent's open request waits for, if the record has it."""
        if (position := agent.open_turn.reused) != OPEN_AT_THE_CUT:
            return self._record.answers.get(position or 0)
        answer = self._record.open_at_the_cut.get(agent.id)
        preset = runs.preset_in_force(self._unit, agent)
        is_same = answer and (preset.outside or answer.key == self._keys.key(agent, preset))
        return answer if is_same else None

    def give_all(self, agent: Agent) -> None:
        """Records each outcome that the agent waits for, with no regard to the source's order."""
        while agent.run and (intent := self._next_awaited(agent)):
            self.give(agent, intent)

    def give(self, agent: Agent, intent: Intent) -> None:
        """Records the outcome of one intent. If there is none to take, the call is made anew."""
        command: Callable[..., None] | None
        if intent.kind == "hooks":
            found = self._hook_answer_of(agent, agent.live_run.hook_reused)
            command = found and partial(outcomes.record_hooks, answer=found[1], reused=found[0])
            cause = "hook"
        elif intent.call is None:
            command, cause = self._answering(agent), intent.kind or "model"
        else:
            command, cause = self._finishing(agent, agent.open_turn.running[intent.call]), "tool"
        if command:
            self._unit.decide(cause, lambda unit: command(unit, intent))
        else:
            self.restart(agent)

    def restart(self, agent: Agent) -> None:
        """Gives up the agent's open calls, so that the agent loop decides on each again."""
        self._unit.decide(REUSE, lambda unit: runs.restart(unit, agent, "suspended"))

    def time_out(
        self, agent: Agent, call: OpenCall, recorded: e.ToolFinished, mark: Reused
    ) -> None:
        """Ends a `wait_agent` call as it timed out in the source, without waiting for that."""
        self._unit.decide(
            REUSE,
            lambda unit: call_results.finish(unit, agent, call, "ok", recorded.text, reused=mark),
        )

    def rest(self, agent_id: str) -> None:
        self._keys.rest(agent_id)

    def _next_awaited(self, agent: Agent) -> Intent | None:
        intents = outcomes.open_intents(agent)
        return next((each for each in intents if outcomes.awaits_record(agent, each)), None)

    def _answer_with(self, key: str, agent: Agent) -> RecordedAnswer | None:
        """Chooses among the answers with this key. Siblings with equal prompts each get their own.

        A request that got no answer is repeated only by an agent that still follows the source.
        """
        if (answer := self.expected) and (answer.mark.stream, answer.key) == (agent.id, key):
            return answer
        answers = self._record.by_key.get(key, ())
        free = [a for a in answers if self._takers.get(a.mark.position, agent.id) == agent.id]
        own = (each for each in free if each.mark.stream == agent.id)
        return next(own, None) or next(filter(self._is_spare, free), None)

    def _is_spare(self, answer: RecordedAnswer) -> bool:
        """Whether the agent that got the answer in the source will not come for it."""
        entry = self._unit.find(answer.mark.stream)
        if entry is None or entry.has_left_source or entry.run is None:
            return True
        # A changed parent may have started another child in that agent's place.
        if (recorded := self._record.first_prompts.get(entry.id)) is None:
            return False
        return recorded != continuations.first_message(self._unit, entry.id).parts

    def _result_of(self, agent: Agent, call: OpenCall) -> tuple[Reused, e.ToolFinished] | None:
        return agent.source_step and self._record.results.get((*agent.source_step, call.index))

    def _runs_again(self, agent: Agent, call: OpenCall, preset: Preset) -> bool:
        has_run = agent.source_step and (*agent.source_step, call.index) in self._record.have_run
        spec = toolset_for(agent, preset).named(call.name)
        return branches.is_run_again(preset, spec, has_run=bool(has_run))

    def _hook_answer_of(
        self, agent: Agent, position: int | None = None
    ) -> tuple[Reused, HookAnswer] | None:
        """The recorded answer of the `Stop` hooks, if the agent's last step is a recorded one."""
        own = None if agent.has_left_source else (agent.id, last_step(agent))
        if (step := own or (None if agent.launched else agent.source_step)) is None:
            return None
        if position is None:
            return self._record.hook_answers.get((*step, agent.live_run.ending is not None))
        answers = (self._record.hook_answers.get((*step, halted)) for halted in (False, True))
        return next((each for each in answers if each and each[0].position == position), None)

    def _finishing(self, agent: Agent, call: OpenCall) -> Callable[..., None] | None:
        preset = runs.preset_in_force(self._unit, agent)
        found = self._result_of(agent, call)
        if found is None or self._runs_again(agent, call, preset):
            return None
        mark, result = found
        return partial(
            outcomes.record_tool_result,
            outcome=result.outcome,
            text=result.text,
            attachments=result.attachments,
            refusal=result.refusal,
            reused=mark,
            arguments=result.arguments,
        )

    def _answering(self, agent: Agent) -> Callable[..., None] | None:
        """The command that answers the open request. A request that got no answer needs a halt."""
        answer = self.answer_of(agent)
        if answer is None or not (answer.is_complete or agent.live_run.ending):
            return None
        mark, event = answer.mark, answer.event
        match event:
            case e.ModelResponded(parts=parts, finish=finish, model=model):
                response = Response(parts, NO_USAGE, finish, None, model, event.adjustments)
                return partial(model_calls.record_response, response=response, reused=mark)
            case e.ContextReplaced(summary=summary, model=model):
                record = partial(model_calls.record_summary, summary=summary, usage=NO_USAGE)
                return partial(record, model=model, reused=mark)
            case e.ModelFailed(text=text) if agent.awaits_model:
                failure = ModelFailure("cancelled", "the source got no answer to this request")
                call = model_calls.FailedCall(failure, text, reused=mark)
                return partial(model_calls.record_failure, call=call)
        finished = e.ProviderFinished(
            stop_reason=getattr(event, "stop_reason", "aborted"),
            error=event.error or None,
            text="" if event.text == agent.live_run.output else event.text,
            usage=NO_USAGE,
            reused=mark,
        )
        return partial(provider_turn.record_end, finished=finished)
