"""The model and the tools of a recording's test, which find their answers by step and call.

A branch reuses a response only for the very request that got it. After a crash or a fault, a
request can be another one: it may say that a call's outcome is unknown. The agent is then given
what it was given at the same step of the recording.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import from_json, to_json

from ...adapters.models.scripted import Reply, ScriptedModel
from ...branching.source import SourceTree
from ...domain import events as e
from ...domain import ids
from ...domain.errors import NotAllowed
from ...domain.values.base import JsonObject
from ...domain.values.model_calls import ModelFailure, Request
from ...domain.values.tools import OF_THE_ENGINE, ToolSpec
from ...domain.values.usage import NO_USAGE
from ...engine.effects.tool import HOOK_ADDS, HOOK_OBJECTS
from ...engine.ports import Context, CutShort, Tool, ToolOutput

NO_ANSWER = "The recording has no answer here."
# Without its dashes, only a random UUID counts, so that a digest such as MD5 does not.
UUID = re.compile(
    r"\b(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15})\b",
    re.IGNORECASE,
)
# What hooks have added to a result. The hooks of a recording do not run again.
_OF_A_HOOK = re.compile(f"(?:{HOOK_ADDS}|{HOOK_OBJECTS}).*", re.DOTALL)


@dataclass(slots=True)
class RecordedCall:
    """A tool call of the recording. `rewritten` holds its arguments if a hook changed them.

    `is_of_a_tool` is true if the call began, and is not one that the engine answers itself.
    """

    agent: str = ""
    is_of_a_tool: bool = False
    rewritten: JsonObject | None = None
    result: e.ToolFinished | None = None

    @property
    def own_text(self) -> str:
        """What the tool itself returned."""
        return _OF_A_HOOK.sub("", self.result.text) if self.result else ""


class RecordedAnswers:
    """The model's answers by agent and step, and the tool calls by their ids."""

    def __init__(self, source: SourceTree) -> None:
        self.steps: dict[tuple[str, int], e.ModelResponded | e.ModelFailed] = {}
        self.calls: dict[str, RecordedCall] = {}
        self.summaries: dict[str, str] = {}
        last_step: dict[str, int] = {}
        for record in source.records:
            agent = record.stream
            match event := record.event:
                case e.ModelResponded(step=step) | e.ModelFailed(step=step):
                    self.steps[agent, step], last_step[agent] = event, step
                case e.ContextReplaced(summary=summary):
                    self.summaries[agent] = summary
                case e.HookFinished(call=int(call), answer=answer) if agent in last_step:
                    recorded = self._call(agent, last_step[agent], call)
                    recorded.rewritten = answer.arguments or recorded.rewritten
                case e.ToolStarted(step=step, call=call, builtin=builtin):
                    self._call(agent, step, call).is_of_a_tool = builtin not in OF_THE_ENGINE
                case e.ToolFinished(step=step, call=call):
                    self._call(agent, step, call).result = event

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

    def _call(self, agent: str, step: int, call: int) -> RecordedCall:
        return self.calls.setdefault(ids.call_id(agent, step, call), RecordedCall(agent))


class RecordedTool:
    """A `Tool` that answers from the record, or that runs `real` wherever the recorded tool ran.

    `new_ids` maps each UUID in a recorded result to the UUID that a real tool has returned in its
    place. The recorded model knows only the old one, and the real tools know only the new one.
    """

    def __init__(
        self, spec: ToolSpec, real: Tool | None, answers: RecordedAnswers, new_ids: dict[str, str]
    ) -> None:
        self.spec, self._real, self._calls, self._new_ids = spec, real, answers.calls, new_ids
        # The simulator looks for crash points in the module that a tool comes from.
        self.__module__ = real.__module__ if real else __name__

    async def call(self, arguments: JsonObject, context: Context[Any]) -> str | ToolOutput:
        # The tool gets the key of the recorded call, because its result may depend on that key.
        key = ids.without_branch(context.idempotency_key)
        recorded = self._calls.get(key, RecordedCall())
        if self._real is None or not recorded.is_of_a_tool:
            return _as_recorded(recorded.result)
        given = to_json(recorded.rewritten or arguments).decode()
        arguments = from_json(_with_ids(given, self._new_ids))
        output = await self._real.call(arguments, replace(context, idempotency_key=key))
        if recorded.result and recorded.result.outcome == "unknown":
            raise CutShort
        output = ToolOutput(output) if isinstance(output, str) else output
        if UUID.sub("", output.text) == UUID.sub("", recorded.own_text) and recorded.result:
            self._new_ids.update(self._paired_ids(recorded.own_text, output.text))
            if recorded.result.outcome == "ok" or recorded.own_text != recorded.result.text:
                return _as_recorded(recorded.result)._replace(attachments=output.attachments)
        return output

    @staticmethod
    def _paired_ids(recorded: str, returned: str) -> Iterator[tuple[str, str]]:
        return zip(UUID.findall(recorded), UUID.findall(returned), strict=False)


def _with_ids(text: str, new_ids: dict[str, str]) -> str:
    return UUID.sub(lambda old: new_ids.get(old[0], old[0]), text)


def _as_recorded(result: e.ToolFinished | None) -> ToolOutput:
    if result and result.outcome == "unknown":
        raise CutShort
    if result is None or result.outcome != "ok":
        # The model reads the text of one of Retinue's errors with nothing added.
        raise NotAllowed(result.text if result else NO_ANSWER)
    return ToolOutput(result.text, result.attachments)
