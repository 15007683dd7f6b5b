"""Gives each member of a pydantic-ai `FallbackModel` its own form of a request.

A fallback passes the same messages to all its members, but they differ in the reasoning, the
attachments and the schemas that they accept. So each call uses a copy of the fallback, in which
every member is an `EndpointCall`. The fallback still decides when to try the next member.

A fallback cannot try the next member once a stream has begun, and it ignores `Retry-After`. So a
member goes last in the copy if its stream broke in the call's previous attempt, or if it is busy.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from copy import copy
from time import monotonic
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from ...domain.values.base import JsonObject
from ...domain.values.model_calls import Request
from .clients import unwrapped
from .endpoint import HostedEndpoint
from .outgoing import Outgoing


class EndpointCall(WrapperModel):
    """A pydantic-ai model that sends one given request to an endpoint, whatever it is passed.

    When the endpoint is tried, the call gets its `outgoing` and adds itself to the list `tried`.
    `error` is the exception that ended the call.
    """

    def __init__(
        self,
        endpoint: HostedEndpoint,
        request: Request,
        settings: JsonObject,
        on_life: Callable[[], None],
        tried: list["EndpointCall"],
    ) -> None:
        super().__init__(endpoint.model)
        self.endpoint = endpoint
        self.outgoing: Outgoing
        self.error: Exception | None = None
        self.goes_last = monotonic() < endpoint.busy_until
        self._request, self._request_settings, self._on_life = request, settings, on_life
        self._tried = tried

    def prepare_request(
        self, model_settings: ModelSettings | None, model_request_parameters: ModelRequestParameters
    ) -> tuple[ModelSettings | None, ModelRequestParameters]:
        return model_settings, model_request_parameters

    def prepare_messages(self, messages: list[ai.ModelMessage], *_: Any, **__: Any) -> Any:
        return messages

    @asynccontextmanager
    async def request_stream(self, *_: Any, **__: Any) -> AsyncIterator[StreamedResponse]:
        self.outgoing = self.endpoint.prepare(self._request, self._request_settings)
        self._tried.append(self)
        try:
            async with self.endpoint.stream(self.outgoing, self._on_life) as stream:
                yield stream
        except Exception as error:
            self.error = error
            raise


def with_members(model: Model, replacement: Callable[[Model], Model]) -> Model:
    """Returns a model with each member replaced, in order. The given model is not changed.

    A model that is no fallback is its own only member. A wrapper around a fallback is copied around
    each member instead, so that the wrapper sees the real request.
    """
    if not isinstance(fallback := unwrapped(model), FallbackModel):
        return replacement(model)
    fallback = copy(fallback)
    members = (with_members(_wrapped_like(model, each), replacement) for each in fallback.models)
    fallback.models = sorted(members, key=lambda it: isinstance(it, EndpointCall) and it.goes_last)
    return fallback


def _wrapped_like(example: Model, member: Model) -> Model:
    if not isinstance(example, WrapperModel):
        return member
    wrapper = copy(example)
    wrapper.wrapped = _wrapped_like(example.wrapped, member)
    return wrapper
