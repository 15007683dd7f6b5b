"""Turns a preset of a branch's source into the preset that binds in the branch.

Every preset that a branch's decisions and effects read has passed through `confined`. It changes
nothing that a model is sent, so an unchanged agent makes the requests that it made in the source.
A dropped server, provider or agent type therefore stays in the preset, and the code that would
start its program or open its memory checks `BranchTerms.drops`.
"""

from ..values.authority import Authority, ClaudeCodeRules, Layer, Policy, stricter
from ..values.branches import AgentChange, BranchSettings, BranchTerms
from ..values.model_settings import overlaid
from ..values.tools import ToolSpec
from .preset import Preset


def confined(preset: Preset, terms: BranchTerms, own: BranchSettings) -> Preset:
    """The preset under the branch's terms and the user's own settings. It keeps its id."""
    if preset.branch == terms:  # The branch has made this preset, from one that was confined.
        return preset
    # The source's project is a folder of the source, and hooks are told its path.
    hooks = [h.model_copy(update={"project": None}) for h in preset.hooks if not terms.drops(h)]
    own_hooks = [h for h in own.hooks if h.model_copy(update={"project": None}) not in hooks]
    changes = {
        "branch": terms,
        "placement": "local",
        "workspace": terms.workspace or preset.workspace,
        "hooks": (*hooks, *own_hooks),
        "env": tuple(dict.fromkeys((*(preset.env if terms.trusted else ()), *own.env))),
        "protected": tuple(dict.fromkeys((*preset.protected, *own.protected))),
        "prices": preset.prices | own.prices,
        "defer_approvals": own.defer_approvals,
        "approval_timeout": own.approval_timeout,
    }
    if terms.rerun:
        changes["tools"] = tuple(with_flags_of(terms.rerun_as(t), t) for t in preset.tools)
    if own.policy or not terms.trusted:
        changes |= {
            "authority": _authority_under(preset.authority, own.policy),
            "policy": _policy_under(preset.policy, own.policy),
            "own_policy": preset.own_policy and _policy_under(preset.own_policy, own.policy),
        }
    if not terms.trusted:
        changes["claude_code_rules"] = ClaudeCodeRules(
            layers=_restricting(preset.claude_code_rules)
        )
    result = preset.with_fields(**changes)
    result.keep_id(preset.id)
    return result


def with_flags_of(present: ToolSpec | None, recorded: ToolSpec) -> ToolSpec:
    """The recorded spec, with the flags of the present tool, if there is one."""
    flags = present and present.model_dump(include={"effect", "idempotent", "needs_approval"})
    return recorded.model_copy(update=flags) if flags else recorded


def with_change(preset: Preset, change: AgentChange) -> Preset:
    """The preset with another model, other settings or other instructions.

    New instructions also take the place of a persona, and of the prompt of an agent type.
    """
    if change.model is not None:
        chosen = tuple(sorted({"model", *(preset.own_settings or ())}))
        preset = preset.with_changes(model=change.model, overruled="", own_settings=chosen)
    if change.model_settings:
        settings = overlaid(preset.model_settings, change.model_settings)
        preset = preset.with_changes(model_settings=settings)
    if change.instructions is not None:
        definition = preset.definition and preset.definition.model_copy(update={"prompt": ""})
        preset = preset.with_changes(
            instructions=change.instructions, persona="", definition=definition
        )
    return preset


def _authority_under(authority: Authority, policy: Policy | None) -> Authority:
    """The authority with what this policy allows in place of what the source allowed."""
    below = policy and (policy.delegate or policy)
    # Without a layer that allows calls, which only an edited file can lack, nothing would ask.
    allows = any(layer.allow is not None for layer in authority.layers)
    layers = authority.layers if allows else (*Authority().layers, *authority.layers)
    return Authority(
        layers=tuple(_layer_under(layer, policy) for layer in layers),
        delegate=authority.delegate and _authority_under(authority.delegate, below),
    )


def _layer_under(layer: Layer, policy: Policy | None) -> Layer:
    if layer.allow is None:
        return layer
    return layer.model_copy(update=_allowing(layer, policy) | {"allow_simple": ()})


def _policy_under(recorded: Policy, policy: Policy | None) -> Policy:
    below = policy and (policy.delegate or policy)
    delegate = recorded.delegate and _policy_under(recorded.delegate, below)
    return recorded.model_copy(update=_allowing(recorded, policy) | {"delegate": delegate})


def _allowing(recorded: Layer | Policy, policy: Policy | None) -> dict[str, object]:
    """The fields that allow calls. A recorded mode stays only if it is the stricter one."""
    given = policy or Policy()
    is_chosen = "mode" in given.model_fields_set or given.mode != "default"
    return {
        "mode": given.mode if is_chosen else stricter(recorded.mode, given.mode),
        "allow": given.allow,
        "read_only_commands": given.read_only_commands,
    }


def _restricting(rules: ClaudeCodeRules) -> tuple[Layer, ...]:
    return tuple(_layer_under(layer, None) for layer in rules.layers)
