"""The base classes of everything that is stored in an event."""

from copy import copy
from dataclasses import field
from functools import cached_property, partial
from hashlib import sha256
from operator import eq
from typing import Any, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict

JsonObject: TypeAlias = dict[str, Any]
T = TypeVar("T")


class Value(BaseModel):
    """An immutable stored value.

    It rejects unknown fields, so data from a newer version is noticed.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )


class ContentAddressed(Value):
    """A value that is stored once in a tree, under an id that is a digest of its JSON."""

    @cached_property
    def digest(self) -> str:
        """The digest of the value's current JSON, which may differ from its stored JSON."""
        return content_id(self.model_dump_json().encode())

    @cached_property
    def id(self) -> str:
        return self.digest

    def keep_id(self, stored_id: str) -> None:
        """Gives the value the id that it was stored under, even if its class has changed since."""
        vars(self)["id"] = stored_id


def content_id(json: bytes) -> str:
    return sha256(json).hexdigest()[:20]


def added(default: T) -> T:
    """Declares a field that a `Value` or a stored dataclass has gained since format 1.

    The field is left out of the bytes while it has its default. So what was stored without the
    field keeps its preset ids and its fingerprints. The default must never change afterwards.
    """
    metadata = {"exclude_if": partial(eq, default)}
    if isinstance(default, dict):
        return field(default_factory=partial(copy, default), metadata=metadata)
    return field(default=default, metadata=metadata)
