"""Implements the waits of a tool's `Context`: checks their arguments, and types their results."""

import asyncio
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from ..domain.decisions.durable_waits import LONGEST_WAIT_SECONDS, WaitRequest, WaitResult
from ..domain.errors import InvalidInput, Unsupported, WaitTimeout
from ..domain.events import WaitKind
from ..domain.values.base import JsonObject
from ..domain.values.results import Result
from ..domain.values.schemas import shape_of
from ..domain.values.tools import ToolEffectKind
from ..engine.effects.tool_waits import ToolWaits
from ..engine.inputs.catalog import Catalog
from .arguments import Inputs, PromptLike, key_digest
from .children import ChildOptions, delegation_for
from .recorded_steps import StepFunction


@dataclass(frozen=True, slots=True)
class ContextWaits:
    """The `Waiting` of one attempt at a tool call."""

    inputs: Inputs
    catalog: Catalog
    waits: ToolWaits

    def tracking_tasks(self) -> AbstractContextManager[None]:
        return self.waits.tasks.tracking()

    async def ask(self, text: str, output_type: Any, timeout: Any, key: str | None) -> Any:
        if not (text := self.inputs.sanitizer.text(text, "the question")).strip():
            raise InvalidInput("the question is empty")
        return await self._value_of("question", text, output_type, timeout, key)

    async def receive(self, name: str, output_type: Any, timeout: Any, key: str | None) -> Any:
        name = self.inputs.sanitizer.verbatim(name, "a signal's name")
        return await self._value_of("signal", name, output_type, timeout, key)

    async def sleep(self, seconds: float, key: str | None) -> None:
        seconds = _duration(seconds, "the time to sleep")
        key = self.waits.keys.take("sleep", key_digest(key), repr(seconds))
        await self.waits.wait(WaitRequest(kind="sleep", key=key, seconds=seconds), _no_value)

    async def delegate(
        self, prompt: PromptLike, output_type: Any, options: ChildOptions
    ) -> Result[Any]:
        if options.get("retry_failed"):
            raise Unsupported("a tool's child is started once; to try again, delegate again")
        child, model = await delegation_for(
            self.inputs, self.catalog, "foreground", prompt, output_type, options
        )
        # Each attempt at the call has another span, and the child's spans go under the call anyway.
        untraced = child.prompt.model_copy(update={"traceparent": None})
        child = child.model_copy(update={"prompt": untraced})
        asked = child.model_dump(
            mode="json", exclude_defaults=True, exclude={"prompt": {"output_schema"}}
        )
        arguments = _as_text(child.prompt.output_schema, asked, model and model.name)
        key = self.waits.keys.take("child", child.prompt.key, arguments)
        request = WaitRequest(kind="child", key=key, text=child.label, delegation=child)

        async def typed_result(ended: WaitResult) -> Result[Any]:
            assert ended.of_child is not None
            return self.inputs.typed_result(ended.of_child, output_type)

        return await self.waits.wait(request, typed_result, model)

    async def record(
        self,
        key: str,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        effect: ToolEffectKind | None,
        idempotent: bool,
        output_type: Any,
    ) -> Any:
        step = StepFunction(
            self.inputs.sanitizer, function, arguments, effect or "read", output_type
        )
        request = WaitRequest(
            kind="step",
            key=self.waits.keys.take("step", key_digest(key or "")),
            text=step.name,
            effect=effect,
            idempotent=bool(idempotent),
        )
        return step.typed(await self.waits.step(request, step.perform))

    async def _value_of(
        self, kind: WaitKind, text: str, output_type: Any, timeout: Any, key: str | None
    ) -> Any:
        """Waits for an answer or a signal. The timeout is no part of the default key."""
        types = self.inputs.output_types
        schema = types.input_schema(output_type, text)
        await asyncio.sleep(0)  # A wait that the tool has just cancelled first passes its key on.
        request = WaitRequest(
            kind=kind,
            text=text,
            output_schema=schema,
            seconds=None if timeout is None else _duration(timeout, "timeout"),
            key=self.waits.keys.take(kind, key_digest(key), _as_text(schema, text)),
        )
        what = f"answer to {text[:80]!r}" if kind == "question" else f"signal {text[:80]!r}"

        async def typed_value(ended: WaitResult) -> Any:
            if ended.closed.outcome == "elapsed":
                raise WaitTimeout(f"the {what} did not come in time")
            return await types.parse(ended.closed.value, schema, output_type, what)

        return await self.waits.wait(request, typed_value)


async def _no_value(ended: WaitResult) -> None:
    return None


def _duration(seconds: object, what: str) -> float:
    """Checks a number of seconds. A time that has passed already counts as 0."""
    if not isinstance(seconds, int | float) or not seconds <= LONGEST_WAIT_SECONDS:
        raise InvalidInput(f"{what} must be a number of seconds, at most {LONGEST_WAIT_SECONDS:,}")
    return float(max(seconds, 0))


def _as_text(schema: JsonObject | None, *arguments: object) -> str:
    """A wait's arguments as text that stays the same if a deploy only rewords the schema."""
    return json.dumps([shape_of(schema), *arguments], sort_keys=True)
