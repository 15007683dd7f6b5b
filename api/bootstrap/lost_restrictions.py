"""Finds the restrictions that a root had, and has lost by being opened again."""

from collections.abc import Iterator

from ..adapters.config import guards
from ..adapters.config.merge_policies import joined
from ..domain.presets.preset import Preset
from ..domain.values.authority import ClaudeCodeRules, stricter


def lost_rules(before: Preset, after: Preset) -> str | None:
    """Names the lost `deny` and `ask` rules, as in "no longer denies Bash"."""
    verbs = {"denies": _lost(before, after, "deny"), "asks about": _lost(before, after, "ask")}
    lost = [f"no longer {verb} {', '.join(rules)}" for verb, rules in verbs.items() if rules]
    return " and ".join(lost) or None


def lost_hooks(before: Preset, after: Preset) -> Iterator[str]:
    for hook in sorted(set(map(str, before.hooks)) - set(map(str, after.hooks))):
        yield f"no longer runs the hook {hook}"


def other_losses(before: Preset, after: Preset) -> Iterator[str]:
    """Names a looser mode, a lost sandbox, and own settings that the engine's have replaced."""
    was, now = before.policy, after.policy
    if stricter(was.mode, now.mode) != now.mode:
        yield f"has the mode {now.mode} in place of {was.mode}"
    if was.sandbox and not now.sandbox:
        yield "no longer runs commands in the sandbox"
    replaced = {*(before.own_settings or ()), *before.supplied}
    replaced -= {*(after.own_settings or ()), *after.supplied}
    gained = {spec.name for spec in after.tools} - {spec.name for spec in before.tools}
    if "tools" in replaced and gained:
        yield f"no longer has only its own tools, and gains {', '.join(sorted(gained))}"
    if "policy" in replaced and (allowed := set(now.allow) - set(was.allow)):
        yield f"no longer has its own policy, and allows {', '.join(sorted(allowed))}"
    if "model" in replaced and before.model != after.model:
        yield f"has the model {after.model} in place of its own, {before.model}"
    if "placement" in replaced and before.placement != after.placement:
        yield f"has the placement {after.placement} in place of its own, {before.placement}"
    if "deps" in replaced:
        yield "has the engine's deps in place of those from for_root"


def rules_in(rules: ClaudeCodeRules, kind: str) -> list[str]:
    return [rule for layer in rules.layers for rule in getattr(layer, kind)]


def _lost(before: Preset, after: Preset, kind: str) -> list[str]:
    """Lists the lost rules of one kind. An `ask` rule that has become a `deny` rule is not lost."""
    given = {guard.text for guard in guards.of_rules(before.policy) if guard.kind == kind}
    given |= set(rules_in(before.claude_code_rules, kind))
    lost: set[str] = set()
    for was, now in (
        (before.authority, after.authority),
        (before.authority.ceiling, after.authority.ceiling),
    ):
        bound = {rule for layer in was.layers for rule in getattr(layer, kind)}
        binding = {
            rule for layer in now.layers for rule in joined(layer.deny, getattr(layer, kind))
        }
        lost |= (given & bound) - binding
    return sorted(lost)
