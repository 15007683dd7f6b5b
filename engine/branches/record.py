"""The source's events after the cut, as a branch uses them: outcomes to reuse, and cues."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from ...domain import events as e
from ...domain.decisions.context import DecisionContext
from ...domain.errors import BudgetExceeded, MissingDependency
from ...domain.values.branches import Reused
from ...domain.values.hooks import HookAnswer
from ...domain.values.messages import PromptPart

# These refusals depend on what the source had spent or what its engine had, so a branch cannot
# come to them by itself.
REFUSALS_TO_REUSE = (BudgetExceeded.code, MissingDependency.code)

AnswerEvent: TypeAlias = e.ModelResponded | e.ContextReplaced | e.ProviderFinished | e.ModelFailed
CueKind: TypeAlias = Literal[
    "turn",
    "request",
    "answer",
    "call",
    "result",
    "hooks",
    "turn-end",
    "run-end",
    "queue",
    "release",
    "halt",
    "input",
]


@dataclass(slots=True)
class RecordedAnswer:
    """How one request to a model or a provider ended.

    `event` is a `model.failed` event if the run was halted before any answer came. `summary` is set
    if the request was for a summary, and holds the number of messages that were summarised and the
    room that there was.
    """

    key: str
    mark: Reused
    event: AnswerEvent
    summary: tuple[int, int] | None = None

    @property
    def is_complete(self) -> bool:
        return not isinstance(self.event, e.ModelFailed)


@dataclass(frozen=True, slots=True)
class RecordedInput:
    """A command that a program or a person gave the source.

    `what` names the command for people, and `label` is that of the agent that it was for. A command
    that `halts` an agent was a reaction to what the agent was doing, so it is not given again if
    that has changed.
    """

    cause: str
    what: str
    command: Callable[[DecisionContext], object]
    halts: str | None = None
    label: str = ""


@dataclass(slots=True)
class Cue:
    """Something that happened in the source, which a branch does at the same point of its order.

    `commit` counts the source's commits. `step` and `call` identify a tool call, and `runs_ended`
    is the number of runs that the agent had ended by then. A call of one of Retinue's own tools
    `affects_others`, and so does a halt that is the run's own failure.
    """

    kind: CueKind
    agent: str
    position: int
    commit: int
    runs_ended: int = 0
    step: int = 0
    call: int = 0
    affects_others: bool = False
    event: e.DomainEvent | None = None
    answer: RecordedAnswer | None = None
    input: RecordedInput | None = None


@dataclass(slots=True)
class BranchRecord:
    """The index of a source's later events. It is not changed once it has been built."""

    workspaces: set[str | None] = field(default_factory=set)
    cues: list[Cue] = field(default_factory=list)
    # The cues of the requests that were open when their run was halted, by the commit of the halt.
    open_at_halts: dict[int, list[Cue]] = field(default_factory=dict)
    # The first prompt of each child that started after the cut.
    first_prompts: dict[str, tuple[PromptPart, ...]] = field(default_factory=dict)
    # The position of each agent's last cue.
    last_cue: dict[str, int] = field(default_factory=dict)
    # The answers by their positions, the complete answers by their keys, and for each agent the
    # answer to the request that was open at the cut.
    answers: dict[int, RecordedAnswer] = field(default_factory=dict)
    by_key: dict[str, list[RecordedAnswer]] = field(default_factory=lambda: defaultdict(list))
    open_at_the_cut: dict[str, RecordedAnswer] = field(default_factory=dict)
    # By agent, step and call: the results to reuse, and where calls of Retinue's own tools began.
    results: dict[tuple[str, int, int], tuple[Reused, e.ToolFinished]] = field(default_factory=dict)
    permissions: dict[tuple[str, int, int], int] = field(default_factory=dict)
    # By agent, step, call and key: the outcomes of waits, each marked as reused.
    waits: dict[tuple[str, int, int, str], e.WaitClosed] = field(default_factory=dict)
    # The calls in `results` that ran in the source, and that no halt cut short.
    have_run: set[tuple[str, int, int]] = field(default_factory=set)
    # By agent, its last step, and whether its run was halted: the answer of the `Stop` hooks.
    hook_answers: dict[tuple[str, int, bool], tuple[Reused, HookAnswer]] = field(
        default_factory=dict
    )
    # By agent and the number of runs that it had ended: the commit that halted its run.
    halts: dict[tuple[str, int], int] = field(default_factory=dict)
