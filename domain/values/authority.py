"""The permissions of an agent, as a stack of layers. `judging` applies them to a call.

Each layer comes from one source: the machine's managed policy, the root's policy, an agent
definition or a delegation's list of tools. A call must satisfy every layer. A child gets all the
layers of its parent's ceiling, and can only add to them, so it can never do more than its parent
may delegate.
"""

from typing import Annotated, Literal, Self, TypeAlias, get_args

from pydantic import BeforeValidator

from .base import Value, added
from .claude_code import SENSITIVE_FILES
from .permission_rules import RuleText

_ModeName: TypeAlias = Literal["plan", "dontAsk", "default", "acceptEdits", "bypassPermissions"]
# From strict to loose.
MODES: tuple[_ModeName, ...] = get_args(_ModeName)
_SPELLINGS = {mode.lower(): mode for mode in MODES}


def _normalise_mode(mode: object) -> object:
    return _SPELLINGS.get(mode.strip().lower(), mode) if isinstance(mode, str) else mode


PermissionMode: TypeAlias = Annotated[_ModeName, BeforeValidator(_normalise_mode)]
Verdict: TypeAlias = Literal["allow", "ask", "deny"]


def stricter(*modes: PermissionMode) -> PermissionMode:
    return min(modes, key=MODES.index)


class Policy(Value):
    """The permission rules of a root.

    `delegate` is a separate policy for the root's children. Without it, this policy binds the
    children too. With `read_only_commands`, a few commands that only read, such as `ls` and
    `git status`, need no `allow` rule.
    """

    mode: PermissionMode = "default"
    allow: tuple[RuleText, ...] = ()
    ask: tuple[RuleText, ...] = ()
    deny: tuple[RuleText, ...] = ()
    sandbox: bool = False
    delegate: "Policy | None" = None
    read_only_commands: bool = added(False)


class Layer(Value):
    """The permission rules from one source, which `source` names.

    A layer whose `allow` is None takes no part in allowing calls. It only restricts, and its `mode`
    caps the modes of the other layers. If `tools` is set, a call must also be covered by one of the
    rules in `tools`.

    The rules in `allow_simple` come from Claude Code's settings. As they do there, they cover only
    the command lines that have no `complexity`. In a layer that is `from_claude_code`, the rules on
    paths also apply to the files that a command names.
    """

    source: str
    mode: PermissionMode = "bypassPermissions"
    allow: tuple[RuleText, ...] | None = None
    ask: tuple[RuleText, ...] = ()
    deny: tuple[RuleText, ...] = ()
    tools: tuple[RuleText, ...] | None = None
    sandbox: bool = False
    read_only_commands: bool = added(False)
    allow_simple: tuple[RuleText, ...] = added(())
    from_claude_code: bool = added(False)

    def restricts(self) -> bool:
        """Whether the layer has any effect."""
        return self != Layer(source=self.source)


class ClaudeCodeRules(Value):
    """The permission rules of Claude Code's settings files, which add to a root's policy.

    Each of the `layers` holds the restrictions of one file. With `forbids_bypass`, the mode
    `default` takes the place of `bypassPermissions`. `mode` is for a policy that chooses none.
    """

    layers: tuple[Layer, ...] = ()
    allow: tuple[RuleText, ...] = ()
    forbids_bypass: bool = False
    mode: PermissionMode | None = None


_SENSITIVE = Layer(
    source="Claude Code's list of sensitive files",
    ask=tuple(f"Edit({name})" for name in SENSITIVE_FILES),
    from_claude_code=True,
)


class Authority(Value):
    """The layers that bind an agent. `delegate` holds its children's layers, if those differ."""

    layers: tuple[Layer, ...] = (Layer(source="the policy", mode="default", allow=()),)
    delegate: "Authority | None" = None

    @classmethod
    def of(cls, policy: Policy, source: str = "the policy") -> Self:
        layer = Layer(source=source, **policy.model_dump(exclude={"delegate"}))
        below = cls.of(policy.delegate, f"{source}'s delegate") if policy.delegate else None
        return cls(layers=(layer,), delegate=below)

    @classmethod
    def of_root(cls, policy: Policy, claude_code: ClaudeCodeRules) -> "Authority":
        """A root's authority. Claude Code's restrictions bind the root's children too."""
        authority = cls.of(policy)
        return authority._under(claude_code, claude_code.allow) if claude_code.layers else authority

    def _under(self, claude_code: ClaudeCodeRules, allow: tuple[str, ...]) -> "Authority":
        (own,) = self.layers
        bypasses = own.mode == "bypassPermissions"
        if bypasses and claude_code.forbids_bypass:
            own, bypasses = own.model_copy(update={"mode": "default"}), False
        own = own.model_copy(update={"allow_simple": allow})
        return Authority(
            layers=(own, *claude_code.layers, *(() if bypasses else (_SENSITIVE,))),
            delegate=self.delegate and self.delegate._under(claude_code, ()),
        )

    @property
    def ceiling(self) -> "Authority":
        """The most that the agent's children may do."""
        return self.delegate or self

    def inherited(self) -> "Authority":
        """A child's authority: this agent's ceiling, which also binds what the child delegates."""
        own = self.ceiling
        if own.delegate is None:
            return own
        below = Authority(layers=own.layers + own.delegate.layers, delegate=own.delegate.delegate)
        return Authority(layers=own.layers, delegate=below)

    def narrowed(self, use: Layer, delegate: Layer | None = None) -> "Authority":
        """This authority with one more layer.

        `use` binds the agent. It binds the agent's children too, unless `delegate` is given for
        them.
        """
        own = _with(self.layers, use)
        if delegate is None and self.delegate is None:
            return Authority(layers=own)
        below = _with(self.ceiling.layers, delegate or use)
        return Authority(
            layers=own, delegate=Authority(layers=below, delegate=self.ceiling.delegate)
        )


def _with(layers: tuple[Layer, ...], layer: Layer) -> tuple[Layer, ...]:
    return (*layers, layer) if layer.restricts() and layer not in layers else layers
