"""Defines the format of a scenario file, and loads such files.

A scenario scripts the agents of a tree, lists the operator's actions, and states the expected
outcome. docs/reference/scenarios.md describes every key.
"""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self, TypeAlias

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from ..domain.aggregates.lifecycle import TaskStatus
from ..domain.errors import InvalidInput, LimitExceeded, explain
from ..domain.presets.preset import MIB, BackgroundMode, Limits
from ..domain.values.authority import PermissionMode, Policy
from ..domain.values.base import JsonObject
from ..domain.values.definitions import Restrictions
from ..domain.values.hooks import HookPoint
from ..domain.values.model_calls import FinishReason
from ..domain.values.model_terms import ModelLimit
from ..domain.values.permission_rules import RuleText
from ..domain.values.resources import Placement
from ..domain.values.results import Status, StopReason
from ..domain.values.team_messages import TeammateState
from ..domain.values.tools import ToolEffectKind
from ..domain.values.usage import Budget

ROOT = "root"
ANY_LABEL = "*"
FILE_BYTES = MIB
# The values of these keys may be written in upper or lower case.
_CHOICES = (
    "approver",
    "background_mode",
    "effect",
    "kind",
    "placement",
    "route",
    "says",
    "worktrees",
)
_VERBS = (
    *("send", "interrupt", "stop", "resume", "approve", "deny", "delegate"),
    *("set_budget", "set_model", "acknowledge", "call", "team", "record"),
    *("answer", "signal", "remove_worktree"),
)
_WAITS = ("ask", "receive", "sleep", "delegate", "record")
_ONLY_WITH = {
    "steer": ("send",),
    "route": ("delegate",),
    "member": ("team",),
    "budget": ("delegate", "set_budget"),
    "arguments": ("call", "team", "approve"),
    "value": ("answer", "signal"),
}

# A condition maps agents' labels to the states that those agents must be in. A state is either what
# the agent is doing, or the status of its last run. A status matches only while the agent has no
# run.
Condition: TypeAlias = dict[
    str,
    Status
    | Literal["hanging", "working", "idle", "waiting", "queued", "resting"]
    | Literal["awaiting-approval", "awaiting-answer", "sleeping"],
]


class _Section(BaseModel):
    """The base class of every part of a scenario file. Unknown keys are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @field_validator(*_CHOICES, mode="before", check_fields=False)
    @classmethod
    def _lowercase_choice(cls, choice: object) -> object:
        if choice is False:  # YAML reads a bare `off` as a boolean.
            return "off"
        return choice.lower() if isinstance(choice, str) else choice


class Fault(_Section):
    """A scripted failure of a model call.

    The first `times` attempts at the step fail. Without `times`, every attempt fails.
    """

    kind: Literal["passing", "busy", "permanent", "context-full"]
    times: NonNegativeInt | None = None
    retry_after: NonNegativeFloat | None = None


class Step(_Section):
    """One scripted reply of the model.

    With `hang: true`, the model streams `say` and never finishes. If `hang` is a text, the model
    hangs only while that text is not yet in the agent's conversation.

    A step with `upon` is not part of the script's sequence. It is the reply whenever the agent has
    received that text since its last reply.
    """

    upon: str | None = Field(None, min_length=1)
    say: str = ""
    calls: list[
        Annotated[dict[str, JsonObject | str | None], Field(min_length=1, max_length=1)]
    ] = []
    finish: FinishReason = "stop"
    fail: Fault | None = None
    hang: bool | str = False
    when: Condition = {}
    seconds: NonNegativeFloat = 0
    tokens: NonNegativeInt | None = None


class FakeWait(_Section):
    """One wait of a scripted tool: a question, a signal's name, a time, a child's label or a step.

    The wait is awaited together with the one before it if it is `together`.
    """

    ask: str | None = None
    receive: str | None = None
    sleep: NonNegativeFloat | None = None
    delegate: str | None = None
    record: str | None = None
    timeout: NonNegativeFloat | None = None
    idempotent: bool = False
    together: bool = False

    @model_validator(mode="after")
    def _waits_for_one_thing(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _WAITS) != 1:
            raise ValueError(f"a wait has exactly one of {', '.join(_WAITS)}")
        return self


class FakeTool(_Section):
    """A scripted tool, which makes its `waits`, takes `seconds`, and then hangs, raises or returns.

    What the waits gave is added to the text that the tool returns.
    """

    effect: ToolEffectKind = "execute"
    idempotent: bool = False
    needs_approval: bool = False
    returns: str = "ok"
    raises: str | None = None
    hang: bool = False
    seconds: NonNegativeFloat = 0
    waits: list[FakeWait] = []


class FakeHook(_Section):
    """A scripted hook, which always gives the answer in `says`.

    A `Stop` hook that says `again` sends the agent back to work once in each run.
    """

    event: HookPoint
    matcher: str = "*"
    says: Literal["pass", "ask", "deny", "again"] = "pass"


class FakeAgentType(_Section):
    """An agent definition in a scenario.

    `mcp_servers` lists the tools of each server. A server with no tools cannot be reached.
    """

    prompt: str = ""
    tools: tuple[RuleText, ...] | None = None
    disallowed_tools: tuple[RuleText, ...] = ()
    permission_mode: PermissionMode | None = None
    delegate: Restrictions | None = None
    mcp_servers: dict[str, list[str]] = {}
    required_mcp_servers: tuple[str, ...] = ()


class Action(_Section):
    """One thing that the operator does, `seconds` after the condition `when` holds.

    If the engine refuses an action that is `optional`, the scenario goes on without that action.
    """

    when: Condition = {}
    seconds: NonNegativeFloat = 0
    optional: bool = False
    # The value of each of these is the label of an agent.
    send: str | None = None
    interrupt: str | None = None
    stop: str | None = None
    resume: str | None = None
    approve: str | None = None
    deny: str | None = None
    delegate: str | None = None
    set_budget: str | None = None
    set_model: str | None = None
    acknowledge: str | None = None
    answer: str | None = None
    remove_worktree: str | None = None
    # The value of each of these is the name of a tool, a step or a signal. They apply to the root.
    signal: str | None = None
    call: str | None = None
    team: str | None = None
    record: str | None = None
    message: str | None = None
    steer: bool = False
    route: Literal["foreground", "job", "continuable", "teammate"] = "job"
    member: str = ROOT
    budget: Budget | None = None
    arguments: JsonObject = {}
    value: Any = None

    @property
    def verb(self) -> str:
        return next(verb for verb in _VERBS if getattr(self, verb) is not None)

    @property
    def target(self) -> str:
        """The label of the agent that the action applies to."""
        is_of_the_root = self.verb in ("call", "team", "record", "signal")
        return ROOT if is_of_the_root else str(getattr(self, self.verb))

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if sum(getattr(self, verb) is not None for verb in _VERBS) != 1:
            raise ValueError(f"an action has exactly one of {', '.join(_VERBS)}")
        if (self.verb in ("send", "delegate")) != (self.message is not None):
            raise ValueError(
                "an action with send or delegate needs a message, and no other action takes one"
            )
        if self.verb == "set_budget" and self.budget is None:
            raise ValueError("an action with set_budget needs a budget")
        for key, verbs in _ONLY_WITH.items():
            if key in self.model_fields_set and self.verb not in verbs:
                raise ValueError(f"{key} goes only with {' or '.join(verbs)}")
        return self


class Deploy(_Section):
    """What a scenario's program has after a crash, in place of what it had before."""

    # A tool whose value is None is gone.
    tools: dict[str, FakeTool | None] = {}
    instructions: str | None = None
    policy: Policy | None = None
    agent_types: dict[str, FakeAgentType] | None = None


class Expectations(_Section):
    """What must be true once the tree has no more work to do.

    Each mapping is keyed by an agent's label. The fields from `status` to `worktrees` describe that
    agent's last result. Each text under `hears` must reach the agent exactly once.
    """

    status: dict[str, Status] = {}
    stop_reason: dict[str, StopReason] = {}
    error_code: dict[str, str | None] = {}
    output: dict[str, str] = {}
    structured: dict[str, Any] = {}
    worktrees: dict[str, NonNegativeInt] = {}
    hears: dict[str, list[str]] = {}
    never_hears: dict[str, list[str]] = {}
    agents: NonNegativeInt | None = None
    teammates: dict[str, TeammateState] = {}
    tasks: list[TaskStatus] | None = None


class Scenario(_Section):
    """The content of one scenario file."""

    name: str
    description: str = ""
    prompt: str = Field(pattern=r"\S")
    output_schema: JsonObject | None = None
    instructions: str | None = None
    max_depth: NonNegativeInt | None = None
    background_mode: BackgroundMode | None = None
    placement: Placement | None = None
    team: bool | None = None
    coordinator: bool | None = None
    budget: Budget | None = None
    limits: Limits | None = None
    model_limit: ModelLimit | None = None
    policy: Policy | None = None
    approver: Literal["approves", "denies", "always", "defer"] | None = None
    approval_timeout: PositiveFloat | None = None
    agent_types: dict[str, FakeAgentType] = {}
    providers: list[str] = []
    hooks: list[FakeHook] = []
    mcp_servers: dict[str, list[str]] = {}
    worktrees: Literal["untouched", "changed", "impossible"] | None = None
    files: dict[str, str] = {}
    tools: dict[str, FakeTool] = {}
    agents: dict[str, Annotated[list[Step], Field(min_length=1)]]
    actions: list[Action] = []
    after_crash: Deploy | None = None
    erase: bool = False
    expect: Expectations = Expectations()

    @model_validator(mode="after")
    def _refers_to_what_exists(self) -> Self:
        for label in self._labels():
            if label not in self.agents and ANY_LABEL not in self.agents:
                raise ValueError(f"{label!r} has no script under agents")
        for label, steps in self.agents.items():
            if all(step.upon for step in steps):
                raise ValueError(f"the script of {label!r} needs at least one step without upon")
        for name in self.files:
            if (path := PurePosixPath(name)).is_absolute() or ".." in path.parts or not path.parts:
                raise ValueError(f"the file {name!r} is not inside the workspace")
        if self.erase and self.expect != Expectations():
            raise ValueError("an erased tree can meet no expectations")
        return self

    def deployed(self) -> "Scenario":
        """Returns the scenario as it is played after a crash."""
        if (deploy := self.after_crash) is None:
            return self
        changes = {name: value for name, value in deploy if value is not None}
        tools = {name: tool for name, tool in {**self.tools, **deploy.tools}.items() if tool}
        return self.model_copy(update=changes | {"tools": tools})

    def longest_wait(self) -> float:
        """Returns the sum of all the delays and time limits in the scenario, in seconds."""
        steps = [step for steps in self.agents.values() for step in steps]
        retries = [step.fail.retry_after or 0 for step in steps if step.fail]
        timed: list[Step | FakeTool | Action] = [*steps, *self.tools.values(), *self.actions]
        busy = any(step.fail and step.fail.kind == "busy" for step in steps)
        patience = (self.limits or Limits()).model_wait_seconds if busy else 0
        waits = [wait for tool in self.tools.values() for wait in tool.waits]
        deadline = self.budget.max_seconds or 0 if self.budget else 0
        return (
            sum(each.seconds for each in timed)
            + sum(retries)
            + sum(wait.sleep or wait.timeout or 0 for wait in waits)
            + deadline
            + patience
            + (self.approval_timeout or 0)
        )

    def has_waits(self) -> bool:
        """Returns whether any step or tool waits for another agent or for the operator."""
        steps = (step for steps in self.agents.values() for step in steps)
        hangs = any(tool.hang or tool.waits for tool in self.tools.values())
        return hangs or bool(self.actions) or any(step.hang or step.when for step in steps)

    def _labels(self) -> Iterator[str]:
        """Yields the root's label, and each label in a condition, an action or an expectation."""
        yield ROOT
        for step in (step for steps in self.agents.values() for step in steps):
            yield from step.when
        for action in self.actions:
            yield from (action.target, *action.when)
        for _, expected in self.expect:
            yield from expected if isinstance(expected, dict) else ()


class _Loader(yaml.SafeLoader):
    """A YAML loader that refuses a repeated key.

    By default, a repeated key silently replaces the first, which would drop an agent or an
    expectation.
    """

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value} is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load(path: Path) -> Scenario:
    """Reads and validates a scenario file. Each error names the file."""
    try:
        with path.open("rb") as file:
            content = file.read(FILE_BYTES + 1)
        if len(content) > FILE_BYTES:
            raise LimitExceeded(f"{path}: a scenario file may have at most {FILE_BYTES} bytes")
        document = yaml.load(content, _Loader)
        if not isinstance(document, dict):
            raise InvalidInput(f"{path}: a scenario is a mapping with name, prompt and agents")
        return Scenario.model_validate(document)
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidInput(f"{path}{line}: not valid YAML: {error.problem}") from None
    except ValidationError as error:
        raise InvalidInput(f"{path}: {explain(error)}") from None
    except (yaml.YAMLError, RecursionError, OverflowError, ValueError) as error:
        raise InvalidInput(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None


def library() -> list[Path]:
    """Returns the paths of the scenarios that ship with Retinue."""
    return sorted(Path(str(files(__package__) / "library")).glob("*.yaml"))
