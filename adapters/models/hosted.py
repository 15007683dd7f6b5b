"""Calls a model on a vendor's API or on a local server, through pydantic-ai."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters

from ...domain.values.model_calls import ModelFailure, Request, Response
from .bounded_map import BoundedMap
from .clients import reasoning_origin, resolve
from .endpoint import HostedEndpoint
from .failures import combined
from .fallback import EndpointCall, with_members
from .settings import SettingsChecker


class HostedModel:
    """A `Model` that streams its responses through pydantic-ai.

    `model` is a `provider:name` string or a pydantic-ai model object. `close` does not close a
    model object, which remains the caller's responsibility.
    """

    may_answer_empty = True

    def __init__(self, model: str | Model) -> None:
        given_name, self._http_client = None, None
        if isinstance(model, str):
            given_name = model
            model, self._http_client = resolve(model)
        self.name = given_name or f"object:{model.system}:{model.model_name}"
        # The object is held so that its `id` stays unique for as long as this adapter is cached.
        self._given = model
        self._owned = given_name is not None
        self._endpoints: list[HostedEndpoint] = []
        origin = reasoning_origin(model)

        def add_endpoint(member: Model) -> Model:
            self._endpoints.append(HostedEndpoint(member, given_name, origin))
            return member

        self._model = with_members(model, add_endpoint)
        self._settings = SettingsChecker()
        # For an agent, the endpoint whose stream broke or was silent in its last attempt.
        self._broken: BoundedMap[str, HostedEndpoint] = BoundedMap()
        self.endpoints = tuple(endpoint.identity for endpoint in self._endpoints)
        self.context_tokens = model.context_window

    @property
    def unsent_calls(self) -> int:
        return sum(endpoint.unsent_calls for endpoint in self._endpoints)

    async def respond(self, request: Request, on_text: Callable[[str], None]) -> Response:
        settings, on_life = self._settings.settings_for(request), partial(on_text, "")
        broken = self._broken.pop(request.agent_id)
        tried: list[EndpointCall] = []
        endpoints, has_begun = iter(self._endpoints), False

        def next_call(_: Model) -> EndpointCall:
            call = EndpointCall(next(endpoints), request, settings, on_life, tried)
            call.goes_last |= call.endpoint is broken
            return call

        model = with_members(self._model, next_call)
        try:
            async with model.request_stream([], None, ModelRequestParameters()) as stream:
                has_begun = True
                on_life()
                async for event in stream:
                    on_text(_text(event))
            *earlier, last = tried
            response = last.endpoint.answered(last.outgoing, stream)
        except asyncio.CancelledError:
            if tried:  # The endpoint may have been silent for too long.
                self._broken.put(request.agent_id, tried[-1].endpoint)
            raise
        except Exception as error:
            if not tried:
                raise ModelFailure("permanent", f"{type(error).__name__}: {error}") from error
            if not isinstance(error, ExceptionGroup):
                tried[-1].error = error
            failure = combined(_failures(tried))
            if has_begun and failure.kind in ("busy", "passing"):
                self._broken.put(request.agent_id, tried[-1].endpoint)
            raise failure from error
        passed_over = [
            f"{name} failed, so the next model was asked: {failure}"
            for name, failure in _failures(earlier)
            if failure.kind == "permanent"
        ]
        return replace(response, adjustments=(*passed_over, *response.adjustments))

    async def close(self) -> None:
        if self._http_client is not None:
            await self._http_client.aclose()
        elif self._owned:
            # Leaving this block closes the provider's HTTP client.
            async with self._model:
                pass


def _failures(calls: list[EndpointCall]) -> list[tuple[str, ModelFailure]]:
    """Returns each call's endpoint and failure. The endpoints learn from their refusals."""
    # A fallback's `fallback_on` or deadline can end a call that has raised nothing itself.
    late = ModelFailure("passing", "the model did not begin to answer in time")
    return [
        (call.endpoint.identity.name, call.endpoint.failed(call.outgoing, call.error or late))
        for call in calls
    ]


def _text(event: ai.ModelResponseStreamEvent) -> str:
    """Returns the text that a stream event adds, or "" for any other kind of event."""
    match event:
        case ai.PartStartEvent(part=ai.TextPart(content=text)):
            return text
        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
            return text
        case _:
            return ""
