"""The things that a tool call acts on, which permission rules are matched against."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from .base import JsonObject, Value, added

if TYPE_CHECKING:
    from .tools import ToolSpec

# The `own` subjects of a call are those that the tool's rules are about: a path for a file tool,
# each command for `Bash`, and an agent type for a delegation. A call of `Bash` may have more:
#
# - `line`: the whole command line, for rules such as `Bash(curl * | sh)`.
# - `read` and `write`: a path that a command names, for the rules on `Read` and `Edit`.
# - `removal`: the workspace or a folder above it, which a command would remove.
# - `complexity`: a part of the line, such as a variable, that makes Claude Code ask about a line
#   even though its `allow` rules cover every command. The text describes that part.
SubjectKind: TypeAlias = Literal["own", "line", "read", "write", "removal", "complexity"]
# What a read-only command reads: no file, the names in the folders that it is given, the files that
# it is given, or files that it does not name, in a recursive search or in git's history.
Reach: TypeAlias = Literal["nothing", "names", "files", "everything"]


class Subject(Value):
    """One thing that a call acts on: a path in the workspace, a command or an agent type.

    If `partial` is true, only the start of the text is known. An `alias` is another way to read the
    call, such as a link's own name or the command behind `sudo`. An alias can get a call denied,
    but can never get it allowed.

    `reads` is set for a command that only reads. `wrapped` is the command that a harmless wrapper
    runs, such as `pytest` in `timeout 60 pytest`.
    """

    text: str
    partial: bool = False
    alias: bool = False
    kind: SubjectKind = added("own")
    reads: Reach | None = added(None)
    wrapped: str | None = added(None)


UNKNOWN = Subject(text="", partial=True)


class Folders(NamedTuple):
    """Where a call works: its workspace, and the paths that set policy and so are out of reach."""

    workspace: str | None = None
    protected: tuple[str, ...] = ()


# A function that finds the subjects of a call, given the tool, the arguments and the folders.
Inspect: TypeAlias = Callable[["ToolSpec", JsonObject, Folders], Sequence[Subject]]


def of_kind(subjects: Iterable[Subject], kind: SubjectKind) -> list[Subject]:
    return [subject for subject in subjects if subject.kind == kind]
