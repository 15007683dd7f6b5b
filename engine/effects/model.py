"""The effect that makes a model call."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...domain.decisions import model_calls
from ...domain.events import Cut
from ...domain.values.messages import BYTES_PER_TOKEN, text_of, truncate
from ...domain.values.model_calls import ModelFailure, Response
from ...domain.values.model_terms import cost_of, price_for
from ...domain.values.results import DIAGNOSTIC_BYTES
from ...domain.values.usage import Usage
from ...projections.conversation.summaries import KEPT
from ..commit.pending_effects import ModelCallSpec
from ..inputs.sanitizer import describe
from .base import EffectServices, Outcome, as_text
from .streaming import TextStream

log = logging.getLogger("retinue.models")

WARNINGS_REMEMBERED = 1_000
ESTIMATED = "its server reports no usage, so its tokens are estimated"


class ModelEffect:
    """One attempt at a model call. The domain decides whether a failed attempt is repeated.

    `warned` holds the warnings that the engine has already given.
    """

    yields_to_halt = True

    def __init__(
        self,
        call: ModelCallSpec,
        services: EffectServices,
        stream: TextStream,
        random_bytes: Callable[[int], bytes],
        warned: set[str],
    ) -> None:
        self._call, self._services, self._stream = call, services, stream
        self._random_bytes, self._warned = random_bytes, warned
        self._preset, self._limits = call.toolset.preset, call.toolset.preset.limits
        self.name = f"the model {self._preset.model}"
        self._streamed: list[str] = []

    async def perform(self) -> Outcome:
        call, silence = self._call, self._limits.model_silence_seconds
        loop, timeout = asyncio.get_running_loop(), asyncio.timeout(silence)

        def on_text(text: str) -> None:
            if as_text(text):
                self._streamed.append(text)
                self._stream.add(text)
            if not timeout.expired():
                timeout.reschedule(loop.time() + silence)

        try:
            request = call.request()
            async with timeout:
                model = self._services.catalog.model_for(call.root, self._preset)
                answer = await model.respond(request, on_text)
            response = self._priced(
                self._services.sanitizer.response(answer, self._limits, call.root)
            )
        except ModelFailure as failure:
            return self._failed(failure)
        except Exception:
            if timeout.expired():
                return self._failed(
                    ModelFailure("passing", f"the model was silent for {silence:g} s")
                )
            raise
        self._warn_about(response)
        if model.may_answer_empty and response.is_empty and not call.was_empty:
            return self._failed(ModelFailure("empty", "the answer was empty"), response.usage)
        self._stream.end(whole=True)
        if call.cut:
            return self._summarised(response, call.cut)
        record = partial(model_calls.record_response, intent=call.intent, response=response)
        return Outcome("model", record)

    def raised(self, error: BaseException) -> Outcome:
        return self._failed(ModelFailure("permanent", describe(error)))

    def cut_short(self, *, began: bool) -> Outcome:
        return self._failed(ModelFailure("cancelled", "the call was cancelled"))

    def _priced(self, response: Response) -> Response:
        """The response with its cost at the user's own price, if the user has given one."""
        names = (response.model, response.endpoint, self._preset.model)
        if not self._preset.prices or (price := price_for(self._preset.prices, names)) is None:
            return response
        usage = replace(response.usage, cost_usd=cost_of(response.usage, price))
        return replace(response, usage=usage)

    def _warn_about(self, response: Response) -> None:
        estimated = [ESTIMATED] if response.usage.estimated_calls else []
        for fact in (*response.adjustments, *estimated):
            if (warning := f"{self._preset.model}: {fact}") not in self._warned:
                if len(self._warned) >= WARNINGS_REMEMBERED:
                    self._warned.clear()
                self._warned.add(warning)
                log.warning("%s", warning)

    def _summarised(self, response: Response, at: Cut) -> Outcome:
        summary = truncate(text_of(response.parts).strip(), int(KEPT * at.room) * BYTES_PER_TOKEN)
        intent, usage, model = self._call.intent, response.usage, response.model
        if not summary or response.finish == "refusal":
            return self._failed(ModelFailure("permanent", "the model gave no summary"), usage)
        return Outcome(
            "model", lambda unit: model_calls.record_summary(unit, intent, summary, usage, model)
        )

    def _failed(self, failure: ModelFailure, usage: Usage | None = None) -> Outcome:
        sanitizer, kind = self._services.sanitizer, failure.kind
        self._stream.end(whole=False)
        error = ModelFailure(
            kind, sanitizer.output(str(failure), DIAGNOSTIC_BYTES), failure.retry_after
        )
        said = "" if self._call.cut else "".join(self._streamed)
        streamed = sanitizer.output(said, self._limits.message_bytes)
        jitter = self._random_bytes(1)[0] / 256 if kind in ("passing", "busy") else 0.0
        call = model_calls.FailedCall(error, streamed, jitter, usage)
        return Outcome(
            "model", partial(model_calls.record_failure, intent=self._call.intent, call=call)
        )
