"""Creates the pydantic-ai model for a name, and finds out what a model object connects to."""

import re
from contextlib import suppress
from operator import attrgetter
from typing import Any, Literal, TypeAlias, cast
from urllib.parse import urlsplit

import httpx2
from pydantic_ai.models import Model, create_async_httpx2_client, infer_model
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import infer_provider_class

from ...domain.errors import InvalidInput, MissingDependency
from .digests import digest

VendorApi: TypeAlias = Literal["anthropic", "chat", "responses", "other"]

# The classes are known by name, because importing a vendor's SDK takes most of a second.
_APIS: dict[str, VendorApi] = {
    "AnthropicModel": "anthropic",
    "OpenAIChatModel": "chat",
    "OpenAIResponsesModel": "responses",
}
# These providers get an HTTP client with no limit on connections. pydantic-ai's own client would
# queue the calls beyond 1,000, where the engine cannot tell them from silent calls.
_TAKE_A_CLIENT = ("anthropic", "openai", "openai-chat", "openai-responses", "ollama", "openrouter")
_UNLIMITED = httpx2.Limits(max_connections=None, max_keepalive_connections=100)


def resolve(name: str) -> tuple[Model, httpx2.AsyncClient | None]:
    """Creates the pydantic-ai model for `provider:name`, or raises an error with the cause.

    Also returns the HTTP client that the caller must close, unless the model closes its own.
    """
    provider, _, model_name = name.partition(":")
    if not provider or not model_name.strip():
        raise InvalidInput(
            f"model {name!r} must be provider:name, such as anthropic:claude-sonnet-5-5"
        )
    try:
        provider_class: Any = infer_provider_class(provider)
    except ValueError:
        raise InvalidInput(
            f"model {name!r} has an unknown provider; try anthropic, openai or openai-chat"
        ) from None
    except ImportError as error:
        raise _missing(name, error) from error
    try:
        if provider not in _TAKE_A_CLIENT:
            return infer_model(name), None
        client = create_async_httpx2_client(limits=_UNLIMITED)
        model = infer_model(name, lambda _: provider_class(http_client=client))
        if api_of(model) == "chat":
            # Some local servers put the running totals in every chunk, so they must not be added.
            cast(dict[str, Any], model.profile)["openai_chat_streaming_repeats_usage_totals"] = True
        return model, client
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


def unwrapped(model: Model) -> Model:
    """Returns the model inside any wrappers, such as those for instrumentation."""
    while isinstance(model, WrapperModel):
        model = model.wrapped
    return model


def api_of(model: Model) -> VendorApi:
    names = [each.__name__ for each in type(unwrapped(model)).__mro__]
    return next((_APIS[name] for name in names if name in _APIS), "other")


def name_of(model: Model) -> str:
    """Returns the name that a user would write to get a model like this object."""
    special = {("openai", "chat"): "openai-chat", ("azure", "responses"): "azure-responses"}
    return f"{special.get((model.system, api_of(model)), model.system)}:{model.model_name}"


def host_of(model: Model) -> str:
    return urlsplit(model.base_url or "").hostname or ""


def reasoning_origin(model: Model) -> str:
    """Returns the `provider` of the `Opaque` parts that the model writes and can read.

    A server that is compatible with a vendor's API reports the vendor's name, but cannot read that
    vendor's signatures. The host name is included to tell the two apart.
    """
    return f"{model.system}@{host_of(model)}"


def account_of(model: Model) -> str:
    """Returns a digest of the server's address and the credential."""
    url = urlsplit(model.base_url or "")
    port = url.port or (80 if url.scheme == "http" else 443)
    credential = _find(model, "client.api_key", "client.auth_token", "client._api_client.api_key")
    secret = credential if isinstance(credential, str) else ""
    return digest(url.hostname or model.system, port, secret)[:12]


def http_client_of(model: Model) -> Any:
    """Returns the model's `httpx` or `httpx2` client, or None if the model uses neither.

    No SDK has a public name for its HTTP client.
    """
    client = _find(
        model,
        "client._client",  # Anthropic, Groq and OpenAI
        "client._api_client._async_httpx_client",  # Google
        "client.sdk_configuration.async_client",  # Mistral
        "provider._own_http_client",
    )
    return client if hasattr(client, "event_hooks") else None


def _find(model: Model, *paths: str) -> Any:
    """Returns the first of these dotted attributes that the model has, and that is not empty."""
    for path in paths:
        with suppress(AttributeError):
            if value := attrgetter(path)(unwrapped(model)):
                return value
    return None
