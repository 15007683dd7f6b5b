"""The frozen prompt, model, tools and rules that an agent runs under."""

from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, get_args

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from ..values.authority import Authority, ClaudeCodeRules, Layer, PermissionMode, Policy, stricter
from ..values.base import ContentAddressed, JsonObject, Value, added
from ..values.branches import BranchTerms
from ..values.briefing import Briefing
from ..values.definitions import Definition, Effort
from ..values.hooks import Hook
from ..values.model_terms import Price
from ..values.resources import Placement
from ..values.tools import OF_THE_ROOT, McpServer, ToolSpec
from ..values.wording import Wording
from .providers import ProviderSpec

BackgroundMode: TypeAlias = Literal["continuable", "one-shot", "off"]
# The stages of the tool filter, in order.
FilterStage: TypeAlias = Literal[
    "candidates", "children", "backend", "allow", "deny", "agent-type", "availability", "policy"
]
# The settings that both `open` and `Engine.root` take.
OwnSetting: TypeAlias = Literal["model", "tools", "policy", "placement"]
# The things that `for_root` can supply.
Supplied: TypeAlias = Literal["model", "tools", "deps"]
SUPPLIED: tuple[Supplied, ...] = get_args(Supplied)
MIB = 1024 * 1024


class Limits(Value):
    """Limits on the size of input and on the work of a run.

    When input exceeds a limit, the refusal names that limit.
    """

    message_bytes: PositiveInt = 4 * MIB
    attachment_bytes: PositiveInt = 20 * MIB
    tool_output_bytes: int = Field(default=MIB // 4, ge=256)
    # pydantic reads JSON at most 200 deep, and an event wraps the value in a few more levels.
    json_depth: int = Field(default=64, ge=1, le=180)
    unread_messages: PositiveInt = 10_000
    steps_per_turn: PositiveInt = 200
    context_tokens: PositiveInt | None = None
    model_attempts: PositiveInt = 4
    model_silence_seconds: float = Field(default=300, gt=0)
    recoveries: PositiveInt = 5
    teammates: PositiveInt = 100
    team_tasks: PositiveInt = 1_000
    team_messages: PositiveInt = 50
    model_wait_seconds: Annotated[float, Field(ge=0, le=1e9)] = added(900.0)
    kept_signals: PositiveInt = added(1_000)
    waits_per_call: PositiveInt = added(10_000)


def overlaid_limits(lower: Limits | None, higher: Limits | None) -> Limits | None:
    """The limits that either of the two sets. Where both set a limit, `higher` wins."""
    if lower is None or higher is None:
        return higher or lower
    return lower.model_copy(
        update={name: getattr(higher, name) for name in higher.model_fields_set}
    )


class Decision(Value):
    """One line of a preset's trace, which says why the agent has or lacks one tool."""

    tool: str
    kept: bool
    stage: FilterStage
    rule: str


class OwnObjects(NamedTuple):
    """The names of what a root has in place of the engine's objects, and what `for_root` gave."""

    model: str
    tools: frozenset[str]
    supplied: tuple[Supplied, ...]


class Preset(ContentAddressed):
    """An agent's settings, as one unchangeable record.

    A preset is stored once in each tree, under an id that is a digest of its content. It holds the
    names of models, tools and environment variables, but no code and no secret's value.
    """

    model: str | None = None
    # The model that the root's program passes, while an operator's `set-model` overrides it.
    overruled: str = ""
    # The outside provider that runs the agent, in place of a model and tools.
    outside: ProviderSpec | None = None
    instructions: str = ""
    persona: str = ""
    definition: Definition | None = None
    # The tools that the agent may use or delegate. `authority` says which it may use itself.
    tools: tuple[ToolSpec, ...] = ()
    trace: tuple[Decision, ...] = ()
    # The root's policy, from which `authority` is derived.
    policy: Policy = Policy()
    authority: Authority = Authority()
    # The machine's managed policy at the time that the root was opened.
    managed: tuple[Layer, ...] = ()
    # Whether the root's program had an approver.
    attended: bool = False
    defer_approvals: bool = False
    approval_timeout: PositiveFloat | None = None
    hooks: tuple[Hook, ...] = ()
    mcp_servers: tuple[McpServer, ...] = ()
    providers: tuple[ProviderSpec, ...] = ()
    roster: str | None = None
    agent_types: dict[str, str] = Field(default_factory=dict)
    # Where the agent's children run.
    placement: Placement = "local"
    workspace: str | None = None
    protected: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    metadata: JsonObject = Field(default_factory=dict)
    max_depth: NonNegativeInt = 3
    background_mode: BackgroundMode = "continuable"
    team: bool = False
    coordinator: bool = False
    limits: Limits = Limits()
    # Whether the program set `limits.model_attempts` itself, even if only to its default value.
    attempts_given: bool = added(False)
    model_settings: JsonObject = added({})
    # Those of the root's model settings that were given for the root itself.
    own_model_settings: JsonObject = added({})
    prices: dict[str, Price] = added({})
    claude_code_rules: ClaudeCodeRules = added(ClaudeCodeRules())
    # What each MCP server, by name, says about how to use its tools.
    server_instructions: dict[str, str] = added({})
    # The settings that were given for the root itself, or None in format 1, which did not say.
    own_settings: tuple[OwnSetting, ...] | None = added(None)
    # The policy that was given for the root itself, without the engine's rules that a lookup adds.
    own_policy: Policy | None = added(None)
    # What `for_root` supplied when the root was opened.
    supplied: tuple[Supplied, ...] = added(())
    # The name of the model for which only the root's own object will do.
    own_model: str = added("")
    briefing: Briefing | None = added(None)
    # The rules that bind the agent because its tree is a branch.
    branch: BranchTerms | None = added(None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Preset) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def system_prompt(self, wording: Wording) -> str:
        role = self.definition.system_prompt(wording) if self.definition else ""
        mode = wording.coordinator if self.coordinator else ""
        return "\n\n".join(filter(None, (self.instructions, role, self.persona, mode)))

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """The layers that decide which tools the agent is shown. `binding_layers` judge calls."""
        return self.managed + self.authority.layers

    @property
    def branch_layers(self) -> tuple[Layer, ...]:
        """A branch's own restrictions, which bind calls but hide no tool."""
        return self.branch.layers if self.branch else ()

    @property
    def binding_layers(self) -> tuple[Layer, ...]:
        return self.branch_layers + self.layers

    @property
    def strictest_mode(self) -> PermissionMode:
        return stricter(*(layer.mode for layer in self.binding_layers))

    @cached_property
    def all_hooks(self) -> tuple[Hook, ...]:
        of_type = self.definition.hooks if self.definition else ()
        return (*self.hooks, *(h for h in of_type if not (self.branch and self.branch.drops(h))))

    @cached_property
    def program_tools(self) -> tuple[ToolSpec, ...]:
        """The tools that are the program's functions, and so can change with a deploy."""
        return tuple(spec for spec in self.tools if not (spec.builtin or spec.mcp))

    @cached_property
    def own_objects(self) -> OwnObjects:
        tools = (name for spec in self.tools if spec.owner == OF_THE_ROOT for name in spec.names)
        return OwnObjects(self.own_model, frozenset(tools), self.supplied)

    @property
    def needs_own_model(self) -> bool:
        return self.model == self.own_model

    @property
    def effort(self) -> Effort | None:
        return self.definition.effort if self.definition else None

    @property
    def limits_busy_attempts(self) -> bool:
        """Whether `model_attempts` also counts the attempts that a busy vendor has refused."""
        default: int = Limits.model_fields["model_attempts"].default
        return self.attempts_given or self.limits.model_attempts != default

    def server(self, name: str) -> McpServer | None:
        return next((server for server in self.mcp_servers if server.name == name), None)

    def with_changes(self, **changes: Any) -> "Preset":
        """This preset with some fields changed. A change of None keeps the field as it is."""
        changes = {
            name: value
            for name, value in changes.items()
            if value is not None and value != getattr(self, name)
        }
        return self.with_fields(**changes) if changes else self

    def with_fields(self, **changes: Any) -> "Preset":
        """A new preset with these fields, any of which may be None."""
        return Preset(**{name: getattr(self, name) for name in Preset.model_fields} | changes)
