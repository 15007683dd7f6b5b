"""Computes the version strings of the stored projections and of the snapshots.

Both are stored as JSON whose keys are the names of private fields, and a missing key takes the
field's default. State that was stored under other field names would therefore be misread without
any error. To prevent that, each version includes a digest of the fields' names, types and defaults,
so the version changes automatically when a field does.
"""

from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from ..domain.aggregates.agent import Agent
from ..domain.ids import digest
from .directory.entries import Entry
from .tables import Bookmark, EntryRow, MetadataRow

# Increase a revision by hand when you change what a fold computes without changing its fields.
PROJECTIONS_REVISION = 2
SNAPSHOT_REVISION = 1


@cache
def projections_version() -> str:
    """Returns the version of the directory and the bookmarks."""
    return (
        f"{PROJECTIONS_REVISION}-{digest(shape_of(tuple[Entry, EntryRow, Bookmark, MetadataRow]))}"
    )


@cache
def snapshot_version() -> str:
    return f"{SNAPSHOT_REVISION}-{digest(shape_of(Agent))}"


def shape_of(kind: Any) -> str:
    """Describes, as text, how values of a type are stored.

    The text leaves out the names of classes that have fields, so renaming such a class does not
    change a version.
    """
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is Annotated:
        return shape_of(arguments[0])
    if origin is Literal:
        return "|".join(sorted(map(repr, arguments)))
    if origin in (Union, UnionType):
        return "|".join(sorted(map(shape_of, arguments)))
    if own := _fields_of(origin):
        described = (
            f"{name}:{shape_of(hint)}={_default_text(default)}" for name, hint, default in own
        )
        return f"{{{','.join(described)}}}"
    return f"{getattr(origin, '__name__', origin)}[{','.join(map(shape_of, arguments))}]"


def _fields_of(kind: Any) -> list[tuple[str, Any, object]]:
    """Lists the name, type and default of each field of a model, a dataclass or a named tuple."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return [(name, each.annotation, each.default) for name, each in kind.model_fields.items()]
    if is_dataclass(kind):
        hints = get_type_hints(kind)
        return [(each.name, hints[each.name], each.default) for each in fields(kind)]
    if hasattr(kind, "_field_defaults"):
        hints = get_type_hints(kind)
        return [(name, hint, kind._field_defaults.get(name)) for name, hint in hints.items()]
    return []


def _default_text(default: object) -> str:
    return repr(default) if isinstance(default, str | int | float | None) else ""
