"""How far an agent has come in its run, its turn and each tool call."""

from collections import deque
from dataclasses import dataclass, field

from .events import ApprovalAnswered, ApprovalRequested, Cut, ToolJudged
from .results import Ending
from .tools import HookAnswer
from .values import JsonObject


@dataclass(slots=True)
class Call:
    """A tool call that has no result yet.

    A pending one with an `attempt` was running when its engine went. `probed` holds the keys of the
    MCP servers that have answered, or failed to, on its behalf.
    """

    index: int
    name: str
    arguments: JsonObject | str
    builtin: str | None = None
    attempt: int = 0
    started_at: int = 0
    awaits: str | None = None
    deadline: float | None = None
    judged: ToolJudged | None = None
    hooked: HookAnswer | None = None
    approval: ApprovalRequested | None = None
    asked_because: ToolJudged | None = None
    answer: ApprovalAnswered | None = None
    probed: tuple[str, ...] = ()


@dataclass(slots=True)
class Turn:
    """Each call of the current step is in one of four places until it is finished."""

    preset: str
    steps: int = 0
    requested_at: int = 0
    failures: int = 0
    retry_at: float | None = None
    answered: bool = False
    # What the last request asked to have summarised, and the error if it was too long.
    cut: Cut | None = None
    overflow: str | None = None
    summary_failed: bool = False
    # Of an outside provider: the serial of its last progress, and how its last request fared.
    progress: int = 0
    granted: bool = False
    pending: deque[Call] = field(default_factory=deque)
    running: dict[int, Call] = field(default_factory=dict)
    delegated: dict[int, Call] = field(default_factory=dict)
    watching: dict[int, Call] = field(default_factory=dict)

    @property
    def has_open_calls(self) -> bool:
        return bool(self.pending or self.running or self.delegated or self.watching)


@dataclass(slots=True)
class Run:
    """Everything but who owns it carries over to a run that continues it."""

    id: str
    engine: str | None
    suspended: bool = False
    # While it is at its station: the engine that lent it, and the version at which it did.
    lender: str | None = None
    moved_at: int = 0
    declined: list[str] = field(default_factory=list)
    crashes: int = 0
    ending: Ending | None = None
    output: str = ""
    output_at: int | None = None
    output_is_partial: bool = False
    structured: JsonObject | None = None
    answers: list[str] = field(default_factory=list)
    # The version of the `hook.started` that has no outcome yet, and whether a turn has begun since
    # the hooks at the end last ran.
    hook_at: int = 0
    owes_hooks: bool = False
