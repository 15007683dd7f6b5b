"""Works out which root a command continues, with which policy, and which rules an agent lacks."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ..adapters.config import guards
from ..adapters.config.loader import load_config
from ..adapters.config.managed_policy import ManagedPolicy
from ..adapters.config.merge_policies import overlaid
from ..adapters.config.with_claude_code import with_claude_code
from ..adapters.store.opening import open_store
from ..adapters.workspace.worktree_paths import project_of
from ..bootstrap.lost_restrictions import lost_hooks, lost_rules, other_losses, rules_in
from ..bootstrap.project_files import ConfigLike
from ..domain.errors import InvalidInput, NotFound
from ..domain.presets.preset import Preset
from ..domain.values.authority import ClaudeCodeRules, Policy
from ..engine.inputs.redaction import Redactor
from ..projections.views.roots import latest_root_in
from .shared import locate


def latest_root(store: str | None, workspace: Path) -> str:
    """Returns the name of the latest root that was started in this folder."""
    location, name = locate(store), None
    if store is not None or Path(location).exists():
        with closing(open_store(location, "read")) as opened, opened.reading():
            name = latest_root_in(opened, str(workspace))
    if name is None:
        raise NotFound(f"no root was started in {workspace}, so there is none to continue")
    return name


def policy_for_root(
    stored: Preset | None,
    given: Policy | None,
    claude_code: ClaudeCodeRules | None,
    *,
    keep_rules: bool,
) -> Policy | None:
    """Returns the root's new policy, or None if the root keeps its stored policy.

    Read-only commands need no rule in a new root. A continued root keeps its choice about them.
    """
    if stored is None:
        return _with_default(given or Policy(), read_only_commands=True)
    if not keep_rules:
        return given and _with_default(given, stored.policy.read_only_commands)
    # A rule that has since been taken out of Claude Code's settings moves into the policy.
    now = claude_code or stored.claude_code_rules
    kept = {}
    for kind in ("deny", "ask"):
        remaining = set(rules_in(now, kind))
        kept[kind] = [r for r in rules_in(stored.claude_code_rules, kind) if r not in remaining]
    earlier = overlaid(stored.policy, Policy.model_validate(kept))
    return overlaid(earlier, given) if given else earlier


def warnings_of_losses(before: Preset | None, after: Preset | None) -> Iterator[str]:
    """Names the restrictions that bound the root or its children, and no longer do."""
    if before is None or after is None:
        return
    if lost := lost_rules(before, after):
        yield (
            f"this root {lost}. New rules replace a root's earlier rules unless you pass"
            " --keep-rules. To restore these, give them again"
        )
    for loss in (*lost_hooks(before, after), *other_losses(before, after)):
        yield f"this root {loss}"


def rules_added_since(preset: Preset, config: ConfigLike | None) -> list[str]:
    """Names the `deny` and `ask` rules and the hooks of the workspace's files that a preset lacks.

    An agent keeps the preset that it was started with, so these guards do not bind the agent.
    """
    if not preset.workspace:
        return []
    workspace, redact = Path(preset.workspace), Redactor((), os.environ)
    try:
        loaded = load_config(project_of(workspace), config)
        loaded = with_claude_code(loaded, workspace, redact, by_default=True)
    except InvalidInput as error:
        return [str(error)]
    layers = (*preset.layers, *preset.authority.ceiling.layers, *ManagedPolicy().layers())
    bound = {rule for layer in layers for rule in (*layer.deny, *layer.ask)}
    hooks = set(map(str, preset.all_hooks))
    return guards.warnings_about(
        guard.because("this agent was started without it")
        for guard in loaded.guards
        if (guard.kind == "hook" and guard.text not in hooks)
        or (guard.kind in ("deny", "ask") and not (guard.rules and bound.issuperset(guard.rules)))
    )


def _with_default(policy: Policy, read_only_commands: bool) -> Policy:
    """Sets `read_only_commands` in the policy and its `delegate`, wherever it is not yet chosen."""
    if "read_only_commands" in policy.model_fields_set:
        read_only_commands = policy.read_only_commands
    below = policy.delegate and _with_default(policy.delegate, read_only_commands)
    return policy.model_copy(update={"read_only_commands": read_only_commands, "delegate": below})
