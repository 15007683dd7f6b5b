"""Works out a branch from its source and from the arguments of `retinue.branch`."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ..domain import events as e
from ..domain.aggregates.resources import OwnedResources, ResourceEvent
from ..domain.decisions.root_settings import RootSettings
from ..domain.errors import InvalidInput, Unsupported
from ..domain.presets.preset import Preset, overlaid_limits
from ..domain.values.authority import Layer, Policy
from ..domain.values.base import JsonObject, Value
from ..domain.values.branches import (
    AgentChange,
    BranchEffects,
    BranchSettings,
    BranchTerms,
    digest_of,
)
from ..domain.values.definitions import Definition
from ..domain.values.model_settings import overlaid
from ..domain.values.resources import McpToolListing
from ..engine.branches.creation import NewBranch
from ..projections.views.branches import describe_change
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


class BranchPlan:
    """The cut of a branch. Making a plan refuses what the source alone shows to be impossible.

    `warnings` say where the branch is not what its user might expect.
    """

    def __init__(self, source: SourceTree, choices: BranchChoices, change: AgentChange) -> None:
        self.source, self._choices, self._change = source, choices, change
        self.warnings: list[str] = []
        anchor = source.first_request(or_prompt=change.prompt is not None)
        self.cut = source.cut_at(anchor - 1 if choices.at is None else choices.at)
        self.digest, self._last = source.digest(self.cut), source.records[self.cut - 1]
        # The prompt that leads to a request is often in that request's commit.
        last_input = anchor if choices.at is None else self._last.position
        self._inputs_until = None if choices.inputs else last_input
        self._presets = {each.id: each.preset for each in source.events(e.PresetStored)}
        self._earlier = next(reversed(list(source.events(e.TreeBranched))), None)
        is_doubtful = source.is_evidence or (self._earlier and not self._earlier.terms.trusted)
        self._is_trusted = choices.trust_source or not is_doubtful
        self._check_agent()
        self._to_prompt = self._agent_to_prompt()

    @property
    def models(self) -> set[str | None]:
        """The names of the models that the source has."""
        return {preset.model for preset in self._presets.values()}

    @property
    def has_workspace(self) -> bool:
        return any(preset.workspace for preset in self._presets.values())

    @property
    def trusted_workspace(self) -> Path | None:
        """The source's latest workspace, if the source is trusted and this machine has it."""
        named = [Path(each.workspace) for each in self._presets.values() if each.workspace]
        return named[-1] if named and self._is_trusted and named[-1].is_dir() else None

    def change_of_options(self, model: str | None, settings: JsonObject | None) -> AgentChange:
        """What `open`'s `model` and `model_settings` change in the root, as if it were reopened.

        A model that the source has anywhere only supplies the object for that name.
        """
        root = self.source.agent_at(self.source.root.id, self.cut)
        assert root is not None
        preset = self._presets[root.preset]
        has_own_model = "model" in (*(preset.own_settings or ()), *preset.supplied)
        wanted = overlaid(preset.model_settings, settings, preset.own_model_settings)
        change = AgentChange(
            agent=root.id,
            label=root.label,
            model=None if model in self.models or has_own_model else model,
            model_settings=None if wanted == preset.model_settings else wanted,
        )
        if change.given():
            self.warnings.append(
                f"the options give the root {describe_change(change)}, so its calls are made anew"
            )
        return change

    def complete(
        self,
        branch_id: str,
        changes: Sequence[AgentChange],
        own: RootSettings,
        *,
        replaces_policy: bool,
    ) -> NewBranch:
        """The branch, for a user with these settings. `own.workspace` is set only if they named it.

        Unless the user's policy replaces that of a trusted source, it only adds its restrictions.
        """
        source, terms = self.source, self._terms(branch_id, own)
        self._warn_of_unused(own)
        inherited = self._earlier.settings if self._earlier else BranchSettings()
        if source.is_evidence and not terms.trusted:
            inherited = BranchSettings()
        origin = e.TreeBranched(
            source=source.name,
            position=self._last.position,
            time=datetime.fromisoformat(self._last.time).timestamp(),
            digest=self.digest,
            terms=terms,
            settings=BranchSettings(
                policy=own.policy if replaces_policy or not terms.trusted else inherited.policy,
                hooks=tuple(dict.fromkeys((*inherited.hooks, *(own.hooks or ())))),
                env=own.env or (),
                protected=(*inherited.protected, *(own.protected or ())),
                prices=own.prices or {},
                defer_approvals=bool(own.defer_approvals),
                approval_timeout=own.approval_timeout,
            ),
            changes=_merged([*self._earlier_changes(), *changes]),
            inputs_until=self._inputs_until,
            listings=self._listings(),
        )
        copied, later = source.rows[: self.cut], source.rows[self.cut :]
        return NewBranch(source.root.id, origin, copied, later, self._to_prompt)

    def _warn_of_unused(self, own: RootSettings) -> None:
        """Warns of the user's settings that differ from the source's, which the branch keeps."""
        presets = self._presets.values()
        tools = {name for preset in presets for spec in preset.tools for name in spec.names}
        prompts = {each.key: each.system_prompt() for each in self._definitions()}
        unused = [f"the tool {t.name}" for t in own.tools or () if tools.isdisjoint(t.names)]
        unused += [
            f"the edited agent type {each.name}"
            for each in (own.roster.definitions if own.roster else ())
            if prompts.get(each.key) not in (None, each.system_prompt())
        ]
        if own.limits and all(overlaid_limits(p.limits, own.limits) != p.limits for p in presets):
            unused.append("the limits")
        if unused:
            self.warnings.append(
                "a branch keeps the tools, agent types and limits of its source, so it does not"
                f" use {', '.join(unused)}; change an agent with --model, --instructions or"
                " --prompt"
            )

    def _terms(self, branch_id: str, own: RootSettings) -> BranchTerms:
        choices, earlier, presets = self._choices, self._earlier, list(self._presets.values())
        folders = {each.workspace for each in presets}
        folders |= {earlier.terms.workspace} if earlier else set()
        dropped = {} if self._is_trusted else self._dropped(own)
        if any(folders) and not own.workspace and self._has_programs(own, dropped):
            self.warnings.append(
                "the branch has no workspace, so hooks and MCP servers that it has to run work in"
                " an empty folder; --workspace gives it one"
            )
        layers = (*(earlier.terms.layers if earlier else ()), *_restrictions(own))
        return BranchTerms(
            id=branch_id,
            effects=choices.effects,
            reread=choices.reread,
            trusted=self._is_trusted,
            workspace=own.workspace,
            foreign_folders=tuple(sorted(filter(None, folders - {own.workspace}))),
            dropped=tuple(dropped),
            layers=tuple(dict.fromkeys(layers)),
        )

    def _dropped(self, own: RootSettings) -> dict[str, Value]:
        """The settings that the branch does not take from its source. Warns about them."""
        presets, earlier = list(self._presets.values()), self._earlier
        hooks = earlier.settings.hooks if earlier and self.source.is_evidence else ()
        dropped = foreign_settings(presets, self._definitions(), hooks, own)
        if kinds := what_is_dropped(presets, dropped.values()):
            self.warnings.append(
                "the tree comes from an evidence file, so the branch drops its recorded"
                f" {', '.join(kinds)}; --trust-source keeps them"
            )
        return dropped

    def _has_programs(self, own: RootSettings, dropped: Container[str]) -> bool:
        """Whether the branch has a hook or an MCP server."""
        presets = self._presets.values()
        recorded = (each for preset in presets for each in (*preset.all_hooks, *preset.mcp_servers))
        return bool(own.hooks) or any(digest_of(each) not in dropped for each in recorded)

    def _definitions(self) -> Iterator[Definition]:
        for stored in self.source.events(e.RosterStored):
            yield from stored.roster.definitions

    def _earlier_changes(self) -> Iterator[AgentChange]:
        """The changes of a source that is itself a branch. A prompt is replaced only once."""
        for change in self._earlier.changes if self._earlier else ():
            exists = self.source.agent_at(change.agent, self.cut) is not None
            prompt = None if exists else change.prompt
            yield change.model_copy(update={"prompt": prompt, "inherited": True})

    def _listings(self) -> dict[str, McpToolListing]:
        ledger = OwnedResources(listings=dict(self._earlier.listings) if self._earlier else {})
        for record in self.source.records:
            if isinstance(record.event, ResourceEvent):
                ledger.apply(record.event, record.version)
        return ledger.listings

    def _check_agent(self) -> None:
        agent, change = self.source.agent, self._change
        headers = (each for each in self.source.records if each.stream == agent.id)
        preset: Preset = self._presets[getattr(next(headers).event, "preset", "")]
        if change.prompt and agent.retry_of:
            raise InvalidInput(
                f"this {agent.label!r} retries or resumes the agent {agent.retry_of}, and has its"
                " prompt; change the prompt of that agent"
            )
        if preset.outside and (change.model or change.instructions is not None):
            raise Unsupported(
                f"the outside provider {preset.outside.name} runs {agent.label!r}, so only its"
                " prompt can be changed"
            )

    def _agent_to_prompt(self) -> str | None:
        """The changed agent's id, if no later prompt or follow-up will carry its new prompt."""
        source, label = self.source, self.source.agent.label
        agent = source.agent_at(source.agent.id, self.cut)
        if agent is None or not self._change.given():
            return None
        if agent.route in e.ONE_SHOT and (self._change.prompt or not agent.run):
            had = "its prompt" if agent.run else "ended"
            raise InvalidInput(
                f"{label!r} has only one run, and had {had} by position {self._last.position};"
                " cut the tree earlier, or give no position"
            )
        later = (each for each in source.records[self.cut :] if each.stream == agent.id)
        is_prompted = any(self._is_request_to_come(each.position, each.event) for each in later)
        return agent.id if self._change.prompt and not is_prompted else None

    def _is_request_to_come(self, position: int, event: e.DomainEvent) -> bool:
        if not isinstance(event, e.MessageAccepted) or event.kind not in e.REQUESTS:
            return False
        is_left_out = self._inputs_until is not None and position > self._inputs_until
        return not (event.resumes or (event.sender == e.OPERATOR and is_left_out))


def _merged(changes: Sequence[AgentChange]) -> tuple[AgentChange, ...]:
    """One change for each agent that is changed at all. A later change outranks an earlier."""
    merged: dict[tuple[str, str], AgentChange] = {}
    for change in changes:
        if fields := change.given():
            key, fields["inherited"] = (change.agent, change.label), change.inherited
            merged[key] = merged.get(key, change).model_copy(update=fields)
    return tuple(merged.values())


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
