"""Calls a model on a vendor's API or on a local server, through pydantic-ai."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from pydantic_ai import exceptions
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, StreamedResponse, infer_model
from pydantic_ai.models.openai import OpenAIStreamedResponse
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.settings import ModelSettings

from ...domain.errors import InvalidInput, MissingDependency
from ...domain.values.model_calls import (
    Endpoint,
    FailureKind,
    FinishReason,
    ModelFailure,
    Request,
    Response,
)
from ...domain.values.usage import Usage
from .translation import from_response, to_history, to_parameters

_FINISH_REASONS: dict[str | None, FinishReason] = {"length": "length", "content_filter": "refusal"}

# The ways in which servers say that a request is too long for the context. pydantic-ai recognises
# only some of these phrases, and each of them for only one API protocol.
_CONTEXT_FULL = re.compile(
    r"exceeds? (the )?(available )?context (size|window|limit)"
    r"|context size has been exceeded"
    r"|maximum (context|model) length"
    r"|prompt is too long",
    re.IGNORECASE,
)


class HostedModel:
    """A `Model` that streams its responses through pydantic-ai.

    `model` is a `provider:name` string or a pydantic-ai model object. `close` does not close a
    model object, which remains the caller's responsibility.
    """

    may_answer_empty = True

    def __init__(self, model: str | Model) -> None:
        self._owned = isinstance(model, str)
        if isinstance(model, str):
            self.name, model = model, _resolve(model)
        else:
            self.name = f"object:{model.system}:{model.model_name}"
        self._model = model
        # A server that is compatible with a vendor's API reports the vendor's name, but cannot read
        # that vendor's signatures. The host name is included to tell the two apart.
        self._provider = f"{model.system}@{urlsplit(model.base_url or '').hostname or ''}"
        empty_response = ai.ModelResponse(
            [], provider_name=model.system, provider_url=model.base_url
        )
        priced = self._cost(empty_response) is not None
        self.endpoints = (Endpoint(self.name.removeprefix("object:"), self._provider, priced),)
        self.context_tokens = model.context_window

    async def respond(self, request: Request, on_text: Callable[[str], None]) -> Response:
        try:
            response = await self._stream(request, on_text)
            parts = from_response(response, self._provider)
        except ModelFailure:
            raise
        except Exception as error:
            raise _failure(error) from error
        return Response(
            parts, self._usage(response), _FINISH_REASONS.get(response.finish_reason, "stop")
        )

    async def close(self) -> None:
        if self._owned:
            # Leaving this block closes the provider's HTTP client.
            async with self._model:
                pass

    async def _stream(self, request: Request, on_text: Callable[[str], None]) -> ai.ModelResponse:
        settings = ModelSettings(max_retries=0)
        if request.effort:
            settings["thinking"] = request.effort
        async with model_request_stream(
            self._model,
            to_history(request.messages, self._provider),
            model_settings=settings,
            model_request_parameters=to_parameters(request),
        ) as stream:
            on_text("")
            async for event in stream:
                on_text(_text(event))
        response = stream.get()
        if _is_incomplete(stream, response):
            raise ModelFailure("passing", "the stream ended before the response was complete")
        return response

    def _usage(self, response: ai.ModelResponse) -> Usage:
        used = response.usage
        return Usage(
            input_tokens=used.input_tokens,
            cache_read_tokens=used.cache_read_tokens,
            cache_write_tokens=used.cache_write_tokens,
            output_tokens=used.output_tokens,
            cost_usd=self._cost(response),
        )

    def _cost(self, response: ai.ModelResponse) -> float | None:
        """Returns the cost of a response in US dollars, or None if the model has no known price.

        The price is looked up by the model name in the response, and then by the requested name.
        """
        for name in (response.model_name, self._model.model_name):
            with suppress(LookupError, ValueError):
                return float(replace(response, model_name=name).cost().total_price)
        return None


def _resolve(name: str) -> Model:
    """Creates the pydantic-ai model for `provider:name`, or raises an error with the cause."""
    provider, _, model_name = name.partition(":")
    if not provider or not model_name.strip():
        raise InvalidInput(
            f"model {name!r} must be provider:name, such as anthropic:claude-sonnet-5-5"
        )
    try:
        infer_provider_class(provider)
    except ValueError:
        raise InvalidInput(
            f"model {name!r} has an unknown provider; try anthropic, openai or openai-chat"
        ) from None
    except ImportError as error:
        raise _missing(name, error) from error
    try:
        return infer_model(name)
    except Exception as error:  # Each vendor's SDK has its own error for an incomplete setup.
        raise _missing(name, error) from error


def _missing(name: str, error: Exception) -> MissingDependency:
    """Turns a setup error into one that names the missing package or variable, where possible."""
    reason = str(error).partition("\n")[0]
    if extra := re.search(r"pydantic-ai-slim\[[\w,-]+\]", str(error)):
        return MissingDependency(f"model {name!r} needs a package: pip install '{extra[0]}'")
    if variable := re.search(r"`([A-Z0-9]+(?:_[A-Z0-9]+)+)`", reason):
        return MissingDependency(f"model {name!r} needs the environment variable {variable[1]}")
    return MissingDependency(f"model {name!r} cannot be set up: {reason}")


def _text(event: ai.ModelResponseStreamEvent) -> str:
    """Returns the text that a stream event adds, or "" for any other kind of event."""
    match event:
        case ai.PartStartEvent(part=ai.TextPart(content=text)):
            return text
        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
            return text
        case _:
            return ""


def _is_incomplete(stream: StreamedResponse, response: ai.ModelResponse) -> bool:
    """Returns whether the stream ended before the server had finished its response."""
    if response.state != "complete" or response.finish_reason == "error":
        return True
    # For chat completions, pydantic-ai reports "stop" even if the server sent no finish reason.
    return (
        isinstance(stream, OpenAIStreamedResponse)
        and response.finish_reason == "stop"
        and "finish_reason" not in (response.provider_details or {})
    )


def _failure(error: Exception) -> ModelFailure:
    """Converts any error from a model call to a `ModelFailure`."""
    if isinstance(error, exceptions.FallbackExceptionGroup):
        return _failure(error.exceptions[-1])
    if not isinstance(error, exceptions.ModelAPIError):
        return ModelFailure("permanent", f"{type(error).__name__}: {error}")
    return ModelFailure(_kind(error), _describe(error), error.retry_after)


def _kind(error: exceptions.ModelAPIError) -> FailureKind:
    """Classifies an API error: "passing" (worth a retry), "permanent" or "context-full"."""
    full = isinstance(error, exceptions.ModelContextWindowExceededError)
    if full or _CONTEXT_FULL.search(str(error)):
        return "context-full"
    if error.in_stream:
        return "passing"
    if isinstance(error, exceptions.ModelHTTPError):
        passing = error.status_code in (408, 429) or error.status_code >= 500
        return "passing" if passing else "permanent"
    return "permanent" if isinstance(error, exceptions.ModelRequestRejectedError) else "passing"


def _describe(error: exceptions.ModelAPIError) -> str:
    if not isinstance(error, exceptions.ModelHTTPError):
        return str(error)
    match error.body:
        case {"error": {"message": str(message)}} | {"message": str(message)}:
            return f"HTTP {error.status_code}: {message}"
        case body:
            return f"HTTP {error.status_code}: {body or 'no explanation'}"
