"""The common form into which each importer translates another harness's log.

An importer turns one agent's file into items. An item's `line` says where in the file it came from,
and never decreases from one item to the next. The items of a line may depend on earlier lines, but
not on later lines. That rule lets a later import of a longer file skip what it has already stored.
Times are in Unix seconds.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from ..values.messages import Text, ToolCall
from ..values.results import Ending
from ..values.usage import Usage
from . import ImportSource


class ImportedPrompt(NamedTuple):
    """A message that starts a run: a prompt or, if `notice` is true, a child's message."""

    line: int
    time: float
    text: str
    notice: bool = False


class ImportedResponse(NamedTuple):
    """Part of a model's response.

    Parts with the same `response` id are joined into one response.
    """

    line: int
    time: float
    response: str
    model: str | None
    parts: tuple[Text | ToolCall, ...]


class ImportedUsage(NamedTuple):
    """The usage of the latest response, in addition to what earlier items reported for it.

    `unpriced` says why the cost is unknown, if it is. `model` is set only for a separate call that
    the vendor made while it produced the response, such as a call to an advisor.
    """

    line: int
    time: float
    usage: Usage
    unpriced: str | None = None
    model: str | None = None


class ImportedFailure(NamedTuple):
    """A model call that failed. `is_passing` is true for an error that is worth another attempt."""

    line: int
    time: float
    error: str
    model: str | None
    is_passing: bool = False


class ImportedToolResult(NamedTuple):
    """The result of the tool call that has the id `call_id`."""

    line: int
    time: float
    call_id: str
    text: str
    outcome: Literal["ok", "error", "cancelled"]


class ImportedRunEnd(NamedTuple):
    """The end of the agent's open run, if it has one.

    If `line` is None, this is the last item, and was inferred from the way in which the file stops
    or from another file.
    """

    line: int | None
    time: float
    ending: Ending


class UnreadableLine(NamedTuple):
    """A line that the importer skips, and the reason."""

    line: int | None
    reason: str


ReadableItem: TypeAlias = (
    ImportedPrompt
    | ImportedResponse
    | ImportedUsage
    | ImportedFailure
    | ImportedToolResult
    | ImportedRunEnd
)
ImportedItem: TypeAlias = ReadableItem | UnreadableLine


class ExternalName(NamedTuple):
    """An agent's id in the other harness.

    `within` is the session, if the id is unique only there.
    """

    external_id: str
    within: str = ""


class Location(NamedTuple):
    """The folder in which an agent began its work, and the git branch that was checked out."""

    project: str | None = None
    git_branch: str | None = None


class Identities(NamedTuple):
    """The 64-bit digests that identify prompts and responses, and the lines at which they begin.

    The two sequences have the same length, and are in the order of the lines.
    """

    lines: Sequence[int] = ()
    digests: Sequence[int] = ()


@dataclass(frozen=True, slots=True)
class ForeignLog:
    """One agent's log file from another harness.

    `ancestors` lists the parent first and, if it is known, the root last. `call_id` is the id of
    the parent's tool call that started the agent. `size` is the size of the file in bytes.

    `identities` covers what is counted under this agent. `origins` holds the external ids of the
    agents whose history it may have copied. `warnings` says why its totals may be wrong.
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
    location: Location | None = None
    identities: Identities = Identities()  # noqa: RUF009 (it is immutable)
    origins: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
