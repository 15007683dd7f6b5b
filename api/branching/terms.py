"""Works out the rules of a branch from the source's settings and the user's own."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ..domain.decisions.root_settings import RootSettings
from ..domain.presets.preset import overlaid_limits
from ..domain.values.authority import Layer, Policy
from ..domain.values.branches import BranchEffects, BranchSettings, BranchTerms, digest_of
from ..domain.values.tools import ToolSpec
from .source import SourceTree
from .trust import foreign_settings, what_is_dropped


@dataclass(frozen=True, slots=True)
class BranchChoices:
    """The arguments of `retinue.branch` that are neither the change nor options of `open`."""

    at: int | datetime | None = None
    effects: BranchEffects = "ask"
    reread: bool = False
    inputs: bool = True
    trust_source: bool = False
    # Only a `Recording` runs recorded calls again whatever their effect is.
    rerun: tuple[ToolSpec, ...] = ()


def is_trusted(source: SourceTree, choices: BranchChoices) -> bool:
    """Whether the source's settings apply. A branch of an untrusted branch is untrusted too."""
    is_doubtful = source.is_evidence or (source.origin and not source.origin.terms.trusted)
    return choices.trust_source or not is_doubtful


def trusted_workspace(source: SourceTree, choices: BranchChoices) -> Path | None:
    """The source's latest workspace, if the source is trusted and this machine has the folder."""
    named = [Path(each.workspace) for each in source.presets.values() if each.workspace]
    return named[-1] if named and is_trusted(source, choices) and named[-1].is_dir() else None


class BranchRules:
    """The terms and settings of one branch. `own.workspace` is set only if the user named it."""

    def __init__(self, source: SourceTree, choices: BranchChoices, own: RootSettings) -> None:
        self._source, self._choices, self._own = source, choices, own
        self._presets, self._trusted = list(source.presets.values()), is_trusted(source, choices)
        earlier = source.origin.settings if source.origin else BranchSettings()
        # If the source is a branch, its user's settings still apply, unless they come from a file.
        self._inherited = earlier if self._trusted or not source.is_evidence else BranchSettings()
        hooks = earlier.hooks if source.is_evidence else ()
        self._dropped = (
            {} if self._trusted else foreign_settings(self._presets, source.definitions, hooks, own)
        )

    def terms(self, branch_id: str) -> BranchTerms:
        earlier, own = self._source.origin, self._own
        folders = {each.workspace for each in self._presets}
        folders |= {earlier.terms.workspace} if earlier else set()
        layers = (*(earlier.terms.layers if earlier else ()), *_restrictions(own))
        return BranchTerms(
            id=branch_id,
            effects=self._choices.effects,
            reread=self._choices.reread,
            trusted=self._trusted,
            workspace=own.workspace,
            foreign_folders=tuple(sorted(filter(None, folders - {own.workspace}))),
            dropped=tuple(self._dropped),
            layers=tuple(dict.fromkeys(layers)),
            rerun=self._choices.rerun,
        )

    def settings(self, *, replaces_policy: bool) -> BranchSettings:
        """Unless the user's policy replaces a trusted source's, it only adds its restrictions."""
        own, inherited = self._own, self._inherited
        return BranchSettings(
            policy=own.policy if replaces_policy or not self._trusted else inherited.policy,
            hooks=tuple(dict.fromkeys((*inherited.hooks, *(own.hooks or ())))),
            env=own.env or (),
            protected=(*inherited.protected, *(own.protected or ())),
            prices=own.prices or {},
            defer_approvals=bool(own.defer_approvals),
            approval_timeout=own.approval_timeout,
        )

    def warnings(self) -> Iterator[str]:
        """Says which settings of the source, or of the user, do not apply as usual."""
        if not self._trusted and (kinds := what_is_dropped(self._presets, self._dropped.values())):
            yield (
                "the tree comes from an evidence file, so the branch drops its recorded"
                f" {', '.join(kinds)}; --trust-source keeps them"
            )
        if self._source.has_workspace and not self._own.workspace and self._has_programs():
            yield (
                "the branch has no workspace, so any hook or MCP server that it runs works in an"
                " empty folder; --workspace gives it one"
            )
        if unused := list(self._unused()):
            yield (
                "a branch keeps the tools, agent types and limits of its source, so it does not use"
                f" {', '.join(unused)}; change an agent with --model, --instructions or --prompt"
            )

    def _has_programs(self) -> bool:
        """Whether the branch has a hook or an MCP server."""
        recorded = (each for p in self._presets for each in (*p.all_hooks, *p.mcp_servers))
        is_kept = (digest_of(each) not in self._dropped for each in recorded)
        return bool(self._own.hooks) or any(is_kept)

    def _unused(self) -> Iterator[str]:
        own, presets = self._own, self._presets
        tools = {name for preset in presets for spec in preset.tools for name in spec.names}
        yield from (f"the tool {t.name}" for t in own.tools or () if tools.isdisjoint(t.names))
        prompts = {each.key: each.system_prompt() for each in self._source.definitions}
        for each in own.roster.definitions if own.roster else ():
            if prompts.get(each.key) not in (None, each.system_prompt()):
                yield f"the edited agent type {each.name}"
        if own.limits and all(overlaid_limits(p.limits, own.limits) != p.limits for p in presets):
            yield "the limits"


def _restrictions(own: RootSettings) -> Iterator[Layer]:
    """The user's `deny` and `ask` rules, and their mode if it is stricter than the default.

    The restrictions for the root's children bind the root too.
    """
    policy: Policy | None = own.policy
    while policy:
        rules = policy.model_dump(include={"deny", "ask", "sandbox"})
        rules |= {"mode": policy.mode} if policy.mode in ("plan", "dontAsk") else {}
        if (layer := Layer(source="the branch's policy", **rules)).restricts():
            yield layer
        policy = policy.delegate
    yield from own.claude_code_rules.layers if own.claude_code_rules else ()
