"""One model call or tool call, from its committed intent to the command that records its
outcome."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..domain import calls, outcomes
from ..domain.errors import InvalidInput, MissingDependency, RetinueError
from ..domain.events import CallOutcome
from ..domain.offers import structured_value
from ..domain.requests import ModelFailure
from ..domain.results import DIAGNOSTIC_BYTES
from .catalog import Catalog
from .duties import ModelCall, ToolRun
from .head import Head
from .intake import Intake
from .ports import Context


class Outcome(NamedTuple):
    cause: str
    command: Callable[[Head], None]


@dataclass(frozen=True, slots=True)
class Means:
    catalog: Catalog
    intake: Intake
    deps: Any


class ModelEffect:
    def __init__(self, call: ModelCall, means: Means) -> None:
        self._call, self._means = call, means
        self._limits = call.offer.preset.limits
        self._streamed: list[str] = []

    async def perform(self) -> Outcome:
        call, silence = self._call, self._limits.model_silence_seconds
        loop, timeout = asyncio.get_running_loop(), asyncio.timeout(silence)

        def on_text(text: str) -> None:
            self._streamed.append(text)
            if not timeout.expired():
                timeout.reschedule(loop.time() + silence)

        try:
            request = call.request()
            async with timeout:
                answer = await self._means.catalog.model(call.root, request.model).respond(
                    request, on_text
                )
            response = self._means.intake.response(answer, self._limits)
        except ModelFailure as failure:
            return self._failed(failure)
        except Exception as error:
            if timeout.expired():
                return self._failed(
                    ModelFailure("passing", f"the model was silent for {silence:g} s")
                )
            return self.raised(error)
        record = partial(outcomes.record_response, intent=call.intent, response=response)
        return Outcome("model", record)

    def raised(self, error: BaseException) -> Outcome:
        return self._failed(ModelFailure("permanent", _describe(error)))

    def cut_short(self, *, began: bool) -> Outcome:
        return self._failed(ModelFailure("cancelled", "the call was cancelled"))

    def _failed(self, failure: ModelFailure) -> Outcome:
        intake = self._means.intake
        error = ModelFailure(
            failure.kind, intake.output(str(failure), DIAGNOSTIC_BYTES), failure.retry_after
        )
        streamed = intake.output("".join(self._streamed), self._limits.message_bytes)
        record = partial(
            outcomes.record_failure, intent=self._call.intent, error=error, streamed=streamed
        )
        return Outcome("model", record)


class ToolEffect:
    def __init__(self, run: ToolRun, means: Means) -> None:
        self._run, self._means = run, means

    async def perform(self) -> Outcome:
        return self._finished("ok", await self._call())

    def raised(self, error: BaseException) -> Outcome:
        return self._finished("error", _describe(error))

    def cut_short(self, *, began: bool) -> Outcome:
        if began and self._run.spec.effect != "read":
            return self._finished("unknown", calls.UNKNOWN)
        return self._finished("cancelled", calls.CANCELLED)

    async def _call(self) -> str:
        run, catalog = self._run, self._means.catalog
        if run.spec.builtin == "structured_output" and run.output_schema is not None:
            try:
                value = structured_value(run.output_schema, run.arguments)
            except KeyError:
                raise InvalidInput("Invalid result: pass it as `value`.") from None
            catalog.output_types.check(run.output_schema, value)
            return "The result was accepted."
        if (tool := catalog.tool(run.root, run.spec)) is None:
            raise MissingDependency(f"The tool {run.spec.name} is not available in this process.")
        preset = run.preset
        context = Context(
            self._means.deps,
            deepcopy(preset.metadata) if preset.metadata else {},
            run.root,
            run.intent.agent,
            run.idempotency_key,
            None if preset.workspace is None else Path(preset.workspace),
        )
        return await tool.call(run.arguments, context)

    def _finished(self, outcome: CallOutcome, text: str) -> Outcome:
        text = self._means.intake.output(text, self._run.preset.limits.tool_output_bytes)
        record = partial(
            outcomes.record_tool_result, intent=self._run.intent, outcome=outcome, text=text
        )
        return Outcome("tool", record)


def _describe(error: BaseException) -> str:
    if isinstance(error, RetinueError):
        return str(error)
    with suppress(Exception):
        return f"{type(error).__name__}: {error}"
    return type(error).__name__
