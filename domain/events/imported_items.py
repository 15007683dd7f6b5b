"""Another harness's log, in the terms in which it is imported.

A reader makes items of one agent's file. `line` says where each came from, and never falls. The
items of a line may depend on the lines before it, but not on those after it: that is what lets a
later import of a longer file pass over what it has seen. Times are in Unix seconds.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from ..values.messages import Text, ToolCall
from ..values.results import Ending
from ..values.usage import Usage
from . import ImportSource


class ImportedPrompt(NamedTuple):
    """A prompt, or with `notice`, word from one of the agent's children. It starts a run."""

    line: int
    time: float
    text: str
    notice: bool = False


class ImportedResponse(NamedTuple):
    """Part of a response. Parts with the same `response` make one, whatever comes between them."""

    line: int
    time: float
    response: str
    model: str | None
    parts: tuple[Text | ToolCall, ...]


class ImportedUsage(NamedTuple):
    """What the latest response cost, beyond what earlier items said."""

    line: int
    time: float
    usage: Usage


class ImportedToolResult(NamedTuple):
    line: int
    time: float
    call_id: str
    text: str
    outcome: Literal["ok", "error", "cancelled"]


class ImportedRunEnd(NamedTuple):
    """It ends the open run, if there is one.

    With no `line` it is the last item, and rests on how the file stops or on another file.
    """

    line: int | None
    time: float
    ending: Ending


class UnreadableLine(NamedTuple):
    line: int | None
    reason: str


ImportedItem: TypeAlias = (
    ImportedPrompt
    | ImportedResponse
    | ImportedUsage
    | ImportedToolResult
    | ImportedRunEnd
    | UnreadableLine
)


class ExternalName(NamedTuple):
    """`within` is the session, for an id that is unique only there."""

    external_id: str
    within: str = ""


@dataclass(frozen=True, slots=True)
class ForeignLog:
    """One agent. `ancestors` has its parent first and, if that is known, its root last.

    `call_id` is that of the parent's tool call that started it, and `size` that of its file.
    """

    source: ImportSource
    name: ExternalName
    ancestors: tuple[ExternalName, ...]
    label: str
    started: float
    path: str
    size: int
    items: Callable[[], Iterator[ImportedItem]]
    agent_type: str | None = None
    call_id: str | None = None
