"""The settings that a program gives when it opens a root."""

from collections import Counter

from pydantic import NonNegativeInt, PositiveFloat

from ..errors import InvalidInput
from ..presets import deploys
from ..presets.preset import BackgroundMode, Limits, OwnSetting, Preset, Supplied
from ..presets.providers import ProviderSpec
from ..values.authority import ClaudeCodeRules, Policy, stricter
from ..values.base import JsonObject, Value
from ..values.briefing import Briefing
from ..values.definitions import BUILT_IN, MEMORY_TOOLS, Roster
from ..values.hooks import Hook
from ..values.model_settings import overlaid
from ..values.model_terms import ModelPattern, Price
from ..values.permission_rules import misspelling
from ..values.resources import Placement
from ..values.tools import McpServer, ToolSpec
from .tool_calls import dispatch

_NOT_COPIED = (
    "model",
    "tools",
    "tool_names",
    "roster",
    "agent_type",
    "model_settings",
    "hooks",
    "of_the_engine",
    "own_policy",
    "for_root_failed",
    "briefing",
    "is_briefed",
)


class RootSettings(Value):
    """A program's settings for a root. A setting that is None keeps its stored or default value."""

    model: str | None = None
    instructions: str | None = None
    # With a `briefing` and no `is_briefed`, a new root is briefed and a stored root stays as it is,
    # though with this text.
    briefing: Briefing | None = None
    is_briefed: bool | None = None
    agent_type: str | None = None
    roster: Roster | None = None
    tools: tuple[ToolSpec, ...] | None = None
    tool_names: dict[str, str] | None = None
    policy: Policy | None = None
    claude_code_rules: ClaudeCodeRules | None = None
    attended: bool | None = None
    defer_approvals: bool | None = None
    approval_timeout: PositiveFloat | None = None
    hooks: tuple[Hook, ...] | None = None
    mcp_servers: tuple[McpServer, ...] | None = None
    providers: tuple[ProviderSpec, ...] | None = None
    placement: Placement | None = None
    workspace: str | None = None
    protected: tuple[str, ...] | None = None
    env: tuple[str, ...] | None = None
    metadata: JsonObject | None = None
    max_depth: NonNegativeInt | None = None
    background_mode: BackgroundMode | None = None
    team: bool | None = None
    coordinator: bool | None = None
    limits: Limits | None = None
    # The engine's model settings lie under the agent type's, and the root's own lie over them.
    model_settings: JsonObject | None = None
    own_model_settings: JsonObject | None = None
    prices: dict[ModelPattern, Price] | None = None
    # These say where the settings above come from, as in `Preset`. `supplied` is None if the engine
    # has no `for_root`, or that function has failed, which `for_root_failed` tells apart.
    # `own_settings.py` uses them.
    own_settings: tuple[OwnSetting, ...] | None = None
    own_policy: Policy | None = None
    own_model: str | None = None
    supplied: tuple[Supplied, ...] | None = None
    for_root_failed: bool = False
    # The settings of `open`, before those of `for_root` and `root` were laid over them.
    of_the_engine: "RootSettings | None" = None

    def roster_or(self, stored: Roster | None) -> Roster:
        return self.roster or stored or Roster(definitions=BUILT_IN)

    def applied_to(self, stored: Preset | None, roster: Roster) -> Preset:
        """The stored or default preset with these settings. `composition.for_root` completes it."""
        preset = stored or Preset()
        ours = dispatch.specs(
            self.tool_names or {}, team=preset.team if self.team is None else self.team
        )
        if self.tool_names is None:
            named = {spec.builtin: spec for spec in preset.tools}
            ours = tuple(named.get(spec.builtin, spec) for spec in ours)
        theirs = tuple(
            spec
            for spec in preset.tools
            if spec.builtin not in dispatch.BUILTINS and not spec.is_of_an_agent_type
        )
        providers = preset.providers if self.providers is None else self.providers
        tools = (
            *(theirs if self.tools is None else deploys.with_former_names(self.tools, theirs)),
            *ours,
            *map(dispatch.delegating_tool_for, providers),
        )
        names = [name for spec in tools for name in (spec.name, *spec.aliases)]
        if twice := [name for name, n in Counter(names).items() if n > 1]:
            raise InvalidInput(f"two tools are named {twice[0]}; rename one of them")
        # A rule of the engine's may name a tool of the engine's that this root does not have.
        others = (self.of_the_engine and self.of_the_engine.tools) or ()
        names += (name for spec in others for name in spec.names)
        policy = self.policy
        while policy:
            if problem := misspelling((*policy.deny, *policy.ask), (*names, *MEMORY_TOOLS)):
                raise InvalidInput(problem)
            policy = policy.delegate
        if self.model not in (None, preset.overruled):
            preset = preset.with_changes(model=self.model, overruled="")
        preset = preset.with_changes(
            tools=tools,
            hooks=self._hooks_for(preset),
            attempts_given=self.limits and "model_attempts" in self.limits.model_fields_set,
            definition=None if self.agent_type is None else roster.named(self.agent_type),
            **{name: value for name, value in self if name not in _NOT_COPIED},
        )
        if self.own_settings is not None and self.own_policy != preset.own_policy:
            preset = preset.with_fields(own_policy=self.own_policy)
        if (briefing := self._briefing_for(stored)) != preset.briefing:
            preset = preset.with_fields(briefing=briefing)
        preset = preset.with_changes(policy=self._with_default_mode(preset.policy, stored))
        if preset.background_mode == "off" and (preset.team or preset.coordinator):
            raise InvalidInput('background_mode cannot be "off" for a team or a coordinator')
        return preset.with_changes(model_settings=self._model_settings_for(preset, stored))

    def _briefing_for(self, stored: Preset | None) -> Briefing | None:
        """The root's briefing. An engine with no workspace has read none of the root's files."""
        earlier = stored.briefing if stored else None
        if self.is_briefed is False or (self.is_briefed is None and stored and not earlier):
            return None
        return earlier if earlier and not (self.briefing and self.workspace) else self.briefing

    def _hooks_for(self, stored: Preset) -> tuple[Hook, ...] | None:
        """The root's hooks. A hook that is given again keeps the dialect that it was stored with.

        The hooks of Claude Code's settings stay if those settings have not been read this time.
        """
        if self.hooks is None:
            return None
        as_before = ((hook, hook.model_copy(update={"dialect": "format-1"})) for hook in self.hooks)
        given = [old if old in stored.hooks else hook for hook, old in as_before]
        unread = () if self.claude_code_rules else stored.hooks
        return (*given, *(hook for hook in unread if hook.dialect == "claude-code"))

    def _with_default_mode(self, policy: Policy, stored: Preset | None) -> Policy:
        """The policy with the mode of Claude Code's settings, unless the program has chosen one.

        That mode never loosens a stored root. It tightens one if the settings have changed.
        """
        mode = self.claude_code_rules and self.claude_code_rules.mode
        if not mode or (self.policy and "mode" in self.policy.model_fields_set):
            return policy
        if stored and not self.policy and mode == stored.claude_code_rules.mode:
            return policy
        if stored and stricter(mode, stored.policy.mode) != mode:
            mode = stricter(mode, policy.mode)
        return policy.model_copy(update={"mode": mode})

    def _model_settings_for(self, preset: Preset, stored: Preset | None) -> JsonObject:
        of_type = preset.definition.model_settings if preset.definition else None
        of_engine = self.model_settings
        if of_engine is None and stored:
            of_engine = overlaid(stored.model_settings, dict.fromkeys(stored.own_model_settings))
        return overlaid(of_engine, of_type, preset.own_model_settings)
