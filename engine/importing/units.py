"""Arranges one log's items into the units that are written, and into groups that share a commit."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple, TypeAlias

from ...domain.events.imported_items import (
    ImportedFailure,
    ImportedPrompt,
    ImportedResponse,
    ImportedRunEnd,
    ImportedToolResult,
    ImportedUsage,
    ReadableItem,
)


class ImportedStep(NamedTuple):
    """All the pieces that a file has of one model response."""

    time: float
    pieces: list[ImportedResponse | ImportedUsage]


ImportUnit: TypeAlias = (
    ImportedPrompt | ImportedStep | ImportedFailure | ImportedToolResult | ImportedRunEnd
)


def _units(items: Iterator[ReadableItem]) -> Iterator[list[ImportUnit]]:
    """Joins the pieces of each response, and puts them before the results that came between."""
    held: list[ImportUnit] = []
    step = response = None
    for item in items:
        if isinstance(item, (ImportedPrompt, ImportedFailure, ImportedRunEnd)) or (
            isinstance(item, ImportedResponse) and item.response != response
        ):
            yield held
            held, step = [], None
            response = item.response if isinstance(item, ImportedResponse) else None
        if not isinstance(item, (ImportedResponse, ImportedUsage)):
            held.append(item)
        elif step is None:
            held.append(step := ImportedStep(item.time, [item]))
        else:
            step.pieces.append(item)
    yield held


def commit_groups(items: Iterator[ReadableItem], said: int) -> Iterator[list[ImportUnit]]:
    """Groups the items that must share a commit: those of one line, or the rest of a response.

    `said` is the line up to which an earlier import has stored the responses.
    """
    together: list[ImportUnit] = []
    for held, following in pairwise(chain(_units(items), [None])):
        assert held is not None
        if (step := next((each for each in held if isinstance(each, ImportedStep)), None)) and (
            step.pieces[0].line <= said < step.pieces[-1].line
        ):
            yield from (together,) if together else ()
            together = _resumed(held, step, said, is_last=following is None)
            continue
        for imported in held:
            if together and not _share_a_line(together[-1], imported):
                yield together
                together = []
            together.append(imported)
    yield from (together,) if together else ()


def _share_a_line(one: ImportUnit, other: ImportUnit) -> bool:
    return (
        not isinstance(one, ImportedStep)
        and not isinstance(other, ImportedStep)
        and one.line == other.line
    )


def _resumed(
    held: list[ImportUnit], step: ImportedStep, said: int, *, is_last: bool
) -> list[ImportUnit]:
    """Orders the items of a response whose first part an earlier import has stored.

    The rest of the response becomes a step of its own, so the results of the stored part's calls
    must come first. If the file ends before those results, the rest is left for a later import.
    """
    stored = (
        each for each in step.pieces if isinstance(each, ImportedResponse) and each.line <= said
    )
    calls = {part.id for each in stored for part in each.parts if part.type == "tool_call"}
    awaited = calls - {each.call_id for each in held if isinstance(each, ImportedToolResult)}
    if (
        is_last
        and awaited
        and any(isinstance(p, ImportedResponse) and p.line > said for p in step.pieces)
    ):
        return []
    return sorted(
        held,
        key=lambda each: (
            isinstance(each, ImportedStep)
            or (isinstance(each, ImportedToolResult) and each.call_id not in calls)
        ),
    )


def size_of(imported: ImportUnit) -> int:
    """Returns the number of characters in the unit's text."""
    if isinstance(imported, ImportedStep):
        said = (piece for piece in imported.pieces if isinstance(piece, ImportedResponse))
        parts = (part for piece in said for part in piece.parts)
        return sum(len(part.text if part.type == "text" else str(part.arguments)) for part in parts)
    return len(imported.text) if isinstance(imported, (ImportedPrompt, ImportedToolResult)) else 0
