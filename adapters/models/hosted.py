"""Calls a model on a vendor's API or on a local server, through pydantic-ai."""

from collections.abc import Callable
from functools import partial

from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters

from ...domain.values.model_calls import ModelFailure, Request, Response
from .clients import reasoning_origin, resolve
from .endpoint import HostedEndpoint
from .failures import most_hopeful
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
        self._owned = given_name is not None
        self._endpoints: list[HostedEndpoint] = []
        origin = reasoning_origin(model)

        def add_endpoint(member: Model) -> Model:
            self._endpoints.append(HostedEndpoint(member, given_name, origin))
            return member

        self._model = with_members(model, add_endpoint)
        self._settings = SettingsChecker()
        self.endpoints = tuple(endpoint.identity for endpoint in self._endpoints)
        self.context_tokens = model.context_window

    @property
    def unsent_calls(self) -> int:
        return sum(endpoint.unsent_calls for endpoint in self._endpoints)

    async def respond(self, request: Request, on_text: Callable[[str], None]) -> Response:
        settings, on_life = self._settings.settings_for(request), partial(on_text, "")
        calls = [EndpointCall(each, request, settings, on_life) for each in self._endpoints]
        unused = iter(calls)
        model = with_members(self._model, lambda _: next(unused))
        try:
            async with model.request_stream([], None, ModelRequestParameters()) as stream:
                on_life()
                async for event in stream:
                    on_text(_text(event))
            *earlier, last = [call for call in calls if call.outgoing]
            assert last.outgoing is not None
            response = last.endpoint.answered(last.outgoing, stream)
        except Exception as error:
            unsent = ModelFailure("permanent", f"{type(error).__name__}: {error}")
            raise most_hopeful(_failures(calls, error) or [unsent]) from error
        _failures(earlier, None)  # These endpoints learn from their refusals.
        return response

    async def close(self) -> None:
        if self._http_client is not None:
            await self._http_client.aclose()
        elif self._owned:
            # Leaving this block closes the provider's HTTP client.
            async with self._model:
                pass


def _failures(calls: list[EndpointCall], error: Exception | None) -> list[ModelFailure]:
    """Returns the failure of each call that was tried. `error` ended the whole request."""
    tried = [(call, call.outgoing) for call in calls if call.outgoing]
    # A fallback's `fallback_on` or deadline can end a call that has raised nothing itself.
    passed_over = ModelFailure("passing", "the model did not begin to answer in time")
    if tried and error and not isinstance(error, ExceptionGroup):
        tried[-1][0].error = error
    return [call.endpoint.failed(outgoing, call.error or passed_over) for call, outgoing in tried]


def _text(event: ai.ModelResponseStreamEvent) -> str:
    """Returns the text that a stream event adds, or "" for any other kind of event."""
    match event:
        case ai.PartStartEvent(part=ai.TextPart(content=text)):
            return text
        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
            return text
        case _:
            return ""
