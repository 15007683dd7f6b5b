"""Outside providers: programs or functions that run a child in their own agent loop."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self, TypeAlias, get_args

from pydantic import Field, model_validator

from ..values.authority import Layer
from ..values.base import Value, added
from ..values.permission_rules import READERS, WRITERS, parse_rule, rules_for
from ..values.results import StopReason
from ..values.tools import Seconds, ToolEffectKind, ToolSpec, VariableName

ProviderKind: TypeAlias = Literal["acp", "codex", "claude-code", "deepseek", "python"]
OWN_PROVIDERS = ("spawn", "fork")
TOOL_PREFIX = "subagent_"
_WORKSPACE_TOOLS: dict[str, ToolEffectKind] = {
    **dict.fromkeys(READERS, "read"),
    **dict.fromkeys(WRITERS, "write"),
    "Bash": "execute",
}


class ProviderSpec(Value):
    """An outside provider, as a preset stores it. An engine finds a `python` provider by its name.

    Retinue cannot enforce `plan` mode, deny rules or a sandbox on a provider. Setting `unconfined`
    accepts that. `cwd` is the folder in which the provider works, and may be relative to the
    child's workspace.
    """

    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")
    kind: ProviderKind
    command: tuple[Annotated[str, Field(pattern=r"^[^\x00]*$")], ...] = ()
    env: tuple[VariableName, ...] = ()
    model: str | None = None
    description: str = Field(default="", max_length=2000)
    silence_seconds: Seconds = 600
    unconfined: bool = False
    cwd: Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=4096)] | None = added(None)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.name in OWN_PROVIDERS:
            raise ValueError(f"{self.name} is one of Retinue's own providers")
        if self.kind == "acp" and not self.command:
            raise ValueError("an ACP agent needs a command")
        return self

    @property
    def tool(self) -> str:
        return f"{TOOL_PREFIX}{self.name}"


class ProviderFailure(Exception):
    """The error that a provider raises when its run ends without an answer."""

    def __init__(self, message: str, stop_reason: StopReason = "error") -> None:
        super().__init__(str(message))
        if stop_reason == "completed" or stop_reason not in get_args(StopReason):
            raise ValueError(f"{stop_reason!r} is no stop reason of a failure")
        self.stop_reason: StopReason = stop_reason


def spec_for_request(name: str) -> ToolSpec:
    """The tool as which a provider's request for permission is judged.

    The provider itself chose to ask, so the tool always needs approval.
    """
    return ToolSpec(
        name=name,
        description="",
        parameters={},
        effect=_WORKSPACE_TOOLS.get(name, "execute"),
        needs_approval=True,
        builtin=name if name in _WORKSPACE_TOOLS else None,
    )


def unenforceable(layers: Sequence[Layer], ours: Sequence[ToolSpec]) -> Iterator[str]:
    """Lists the restrictions that cannot be enforced on an outside agent.

    An outside agent does not ask about everything that it does. `ours` are the tools of its parent.
    A denial of one of those is no problem unless it is a workspace tool, because the outside agent
    does not have the other tools.
    """
    beyond_it = [spec.name for spec in ours if spec.kind not in _WORKSPACE_TOOLS]
    for layer in layers:
        if layer.mode == "plan":
            yield f"mode plan of {layer.source}"
        if layer.sandbox:
            yield f"the sandbox that {layer.source} requires"
        for rule in map(parse_rule, layer.deny):
            if any(map(rule.names, _WORKSPACE_TOOLS)) or not any(map(rule.names, beyond_it)):
                yield f"{layer.source}'s denial of {rule}"
        listed = (rules_for(layer.tools or (), tool) for tool in _WORKSPACE_TOOLS)
        whole = (any(rule.pattern is None for rule in rules) for rules in listed)
        if layer.tools is not None and not all(whole):
            yield f"{layer.source}'s list of tools"
