"""From what a user calls a model to the engine's `Model`."""

from typing import TYPE_CHECKING, TypeAlias, Union

from ...domain.errors import InvalidInput, MissingDependency
from ...engine.ports import Model
from .scripted import ScriptedModel

if TYPE_CHECKING:
    import pydantic_ai.models

ModelLike: TypeAlias = Union[str, ScriptedModel, "pydantic_ai.models.Model"]


def connect(model: ModelLike) -> Model:
    """A string is `provider:name`, as pydantic-ai spells it. Nothing is sent anywhere yet."""
    if isinstance(model, ScriptedModel):
        return model
    if isinstance(model, str) and ":" not in model:
        raise InvalidInput(
            f"{model!r} names no provider; write a model such as anthropic:claude-sonnet-5-5"
        )
    import pydantic_ai.models  # It takes a second, which scripted runs and readers need not pay.

    from .hosted import HostedModel

    if not isinstance(model, str | pydantic_ai.models.Model):
        raise InvalidInput(
            f"a model is a name, a pydantic-ai model or a ScriptedModel, not {model!r}"
        )
    return HostedModel(model)


def is_a_name(stored: str) -> bool:
    """Whether any process can connect to the model that a preset calls this."""
    return ":" in stored and "#" not in stored and not stored.startswith("object:")


def reconnect(name: str) -> Model:
    """The model that a stored preset names, unless that was an object in some program."""
    if not is_a_name(name):
        raise MissingDependency("it was given as an object, so pass that object again")
    return connect(name)
