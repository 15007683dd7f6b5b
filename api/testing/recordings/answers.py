"""The model's answers and the tools' results in a recording, by agent, step and call.

A branch reuses a response only for the very request that got it. After a crash or a fault, a
request can be another one: it may say that a call's outcome is unknown. The agent is then given
what it was given at the same step of the recording.
"""

import re
from dataclasses import dataclass
from datetime import datetime

from ...adapters.models.scripted import Reply, ScriptedModel
from ...branching.source import SourceTree
from ...domain import events as e
from ...domain import ids
from ...domain.values.base import JsonObject
from ...domain.values.model_calls import ModelFailure, Request
from ...domain.values.tools import OF_THE_ENGINE
from ...domain.values.usage import NO_USAGE
from ...engine.effects.tool import HOOK_ADDS, HOOK_OBJECTS
from .new_ids import UUID, in_key_order

NO_ANSWER = "The recording has no answer here."
# What hooks have added to a result. The hooks of a recording do not run again.
_OF_A_HOOK = re.compile(f"(?:{HOOK_ADDS}|{HOOK_OBJECTS}).*", re.DOTALL)


@dataclass(slots=True)
class CallInRecording:
    """A tool call of the recording.

    `is_of_a_tool` is true if the call began, and is not one that the engine answers itself.
    `rewritten` holds its arguments if a hook or an approver changed them. `made_ids` are the UUIDs
    that appear in its result for the first time.
    """

    agent: str = ""
    is_of_a_tool: bool = False
    began: float = 0
    rewritten: JsonObject | None = None
    result: e.ToolFinished | None = None
    made_ids: tuple[str, ...] = ()

    @property
    def own_text(self) -> str:
        """What the tool itself returned."""
        return _OF_A_HOOK.sub("", self.result.text) if self.result else ""


class RecordedAnswers:
    """The model's answers by agent and step, the tool calls by their ids, and all the UUIDs."""

    def __init__(self, source: SourceTree) -> None:
        self.steps: dict[tuple[str, int], e.ModelResponded | e.ModelFailed] = {}
        self.calls: dict[str, CallInRecording] = {}
        self.summaries: dict[str, str] = {}
        self.uuids: set[str] = set()
        last_step: dict[str, int] = {}
        for row, record in zip(source.rows, source.records, strict=True):
            agent = record.stream
            match event := record.event:
                case e.ModelResponded(step=step) | e.ModelFailed(step=step):
                    self.steps[agent, step], last_step[agent] = event, step
                case e.ContextReplaced(summary=summary):
                    self.summaries[agent] = summary
                case e.HookFinished(call=int(index), answer=answer) if agent in last_step:
                    call = self._call(agent, last_step[agent], index)
                    call.rewritten = answer.arguments or call.rewritten
                case e.ToolStarted(step=step, call=index, builtin=builtin):
                    call = self._call(agent, step, index)
                    call.is_of_a_tool = builtin not in OF_THE_ENGINE
                    call.began = call.began or datetime.fromisoformat(record.time).timestamp()
                case e.ToolFinished(step=step, call=index):
                    call = self._call(agent, step, index)
                    call.result, call.rewritten = event, call.rewritten or event.arguments
                    returned = dict.fromkeys(UUID.findall(in_key_order(call.own_text)))
                    call.made_ids = tuple(each for each in returned if each not in self.uuids)
                    self.uuids.update(returned)
            self.uuids.update(UUID.findall(row.state.decode()))

    def model(self, name: str) -> ScriptedModel:
        """A model that gives each agent the answer that it got at the same step."""
        return ScriptedModel(self._reply, name=name, priced=True)

    def _reply(self, request: Request) -> Reply:
        if request.summarising:
            return Reply(self.summaries.get(request.agent_id, NO_ANSWER), usage=NO_USAGE)
        match self.steps.get((request.agent_id, request.step)):
            case e.ModelResponded(parts=parts, finish=finish, usage=usage):
                said = [p.text if p.type == "text" else p for p in parts if p.type != "opaque"]
                return Reply(said, finish, usage)
            case e.ModelFailed(kind=kind, error=error) if kind != "cancelled":
                raise ModelFailure("permanent", error)
        return Reply(NO_ANSWER, usage=NO_USAGE)

    def _call(self, agent: str, step: int, call: int) -> CallInRecording:
        return self.calls.setdefault(ids.call_id(agent, step, call), CallInRecording(agent))
