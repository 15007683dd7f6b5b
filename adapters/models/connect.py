"""Turns a model name or a model object from the user into the engine's `Model`."""

from typing import TYPE_CHECKING, TypeAlias, Union

from ...domain.errors import InvalidInput, MissingDependency
from ...engine.ports import Model
from .scripted import ScriptedModel

if TYPE_CHECKING:
    import pydantic_ai.models

ModelLike: TypeAlias = Union[str, ScriptedModel, "pydantic_ai.models.Model"]


def connect(model: ModelLike) -> Model:
    """Returns the `Model` for a name or a model object, without sending any request.

    A name has the form `provider:name`, as in pydantic-ai.
    """
    if isinstance(model, ScriptedModel):
        return model
    if isinstance(model, str) and ":" not in model:
        raise InvalidInput(
            f"{model!r} names no provider; write a model such as anthropic:claude-sonnet-5-5"
        )
    # This import takes about a second, so it is deferred: scripted runs and readers do not need it.
    import pydantic_ai.models

    from .hosted import HostedModel

    if not isinstance(model, str | pydantic_ai.models.Model):
        raise InvalidInput(
            f"a model must be a name, a pydantic-ai model or a ScriptedModel, not {model!r}"
        )
    return HostedModel(model)


def is_a_name(stored: str) -> bool:
    """Returns whether any process can connect to a preset's model from its stored name alone.

    This is false for a model that a program passed as an object.
    """
    return ":" in stored and "#" not in stored and not stored.startswith("object:")


def reconnect(name: str) -> Model:
    """Connects to the model that a stored preset names.

    Raises `MissingDependency` if a program passed the model as an object.
    """
    if not is_a_name(name):
        raise MissingDependency("it was given as an object, so pass that object again")
    return connect(name)
