"""Works out a branch from its source and from the arguments of `retinue.branch`."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from ..domain import events as e
from ..domain.aggregates.resources import OwnedResources, ResourceEvent
from ..domain.decisions.root_settings import RootSettings
from ..domain.errors import InvalidInput, Unsupported
from ..domain.presets.preset import Preset
from ..domain.values.authority import Layer, Policy
from ..domain.values.base import JsonObject
from ..domain.values.branches import AgentChange, BranchEffects, BranchSettings, BranchTerms
from ..domain.values.model_settings import overlaid
from ..domain.values.resources import McpToolListing
from ..engine.branches.creation import NewBranch
from .source import SourceTree
from .trust import foreign_settings, what_is_dropped

log = logging.getLogger("retinue.guards")


@dataclass(frozen=True, slots=True)
class BranchChoices:
    """The arguments of `retinue.branch` that are neither the change nor options of `open`."""

    at: int | datetime | None = None
    effects: BranchEffects = "ask"
    reread: bool = False
    inputs: bool = True
    trust_source: bool = False


class BranchPlan:
    """The cut of a branch. Making a plan refuses whatever the source alone shows to be impossible.

    `change` has the name that the user gave the model, until `complete` is given the stored name.
    """

    def __init__(self, source: SourceTree, choices: BranchChoices, change: AgentChange) -> None:
        self.source, self._choices, self._change = source, choices, change
        anchor = source.first_request(or_prompt=change.prompt is not None)
        self.cut = source.cut_at(anchor - 1 if choices.at is None else choices.at)
        self.digest, self._last = source.digest(self.cut), source.records[self.cut - 1]
        # The prompt that leads to a request is often in that request's commit.
        last_input = anchor if choices.at is None else self._last.position
        self._inputs_until = None if choices.inputs else last_input
        self._presets = {each.id: each.preset for each in source.events(e.PresetStored)}
        self._earlier = next(reversed(list(source.events(e.TreeBranched))), None)
        self._check_provider()
        self._to_prompt = self._agent_to_prompt()

    @property
    def models(self) -> set[str | None]:
        """The names of the models that the source has."""
        return {preset.model for preset in self._presets.values()}

    @property
    def has_workspace(self) -> bool:
        return any(preset.workspace for preset in self._presets.values())

    def change_of_options(self, model: str | None, settings: JsonObject | None) -> AgentChange:
        """What `open`'s `model` and `model_settings` change in the root, as if it were reopened.

        A model that the source has anywhere only supplies the object for that name.
        """
        root = self.source.agent_at(self.source.root.id, self.cut)
        assert root is not None
        preset = self._presets[root.preset]
        has_own_model = "model" in (*(preset.own_settings or ()), *preset.supplied)
        wanted = overlaid(preset.model_settings, settings, preset.own_model_settings)
        return AgentChange(
            agent=root.id,
            model=None if model in self.models or has_own_model else model,
            model_settings=None if wanted == preset.model_settings else wanted,
        )

    def complete(
        self, branch_id: str, changes: Sequence[AgentChange], own: RootSettings
    ) -> NewBranch:
        """The branch, for a user with these settings. Their workspace is one that was named."""
        source, earlier = self.source, self._earlier
        hooks = (*(earlier.settings.hooks if earlier else ()), *(own.hooks or ()))
        origin = e.TreeBranched(
            source=source.name,
            position=self._last.position,
            time=datetime.fromisoformat(self._last.time).timestamp(),
            digest=self.digest,
            terms=self._terms(branch_id, own),
            settings=BranchSettings(
                workspace=own.workspace,
                policy=own.policy,
                hooks=tuple(dict.fromkeys(hooks)),
                env=own.env or (),
                protected=own.protected or (),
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

    def _terms(self, branch_id: str, own: RootSettings) -> BranchTerms:
        choices, earlier, presets = self._choices, self._earlier, list(self._presets.values())
        is_doubtful = self.source.is_evidence or (earlier and not earlier.terms.trusted)
        trusted, dropped = choices.trust_source or not is_doubtful, {}
        if not trusted:
            rosters = (each.roster for each in self.source.events(e.RosterStored))
            dropped = foreign_settings(presets, (d for r in rosters for d in r.definitions), own)
            if kinds := what_is_dropped(presets, dropped.values()):
                log.warning(
                    "the tree comes from an evidence file, so the branch drops its recorded %s;"
                    " --trust-source keeps them",
                    ", ".join(kinds),
                )
        folders = {each.workspace for each in presets}
        folders |= {earlier.settings.workspace} if earlier else set()
        layers = (*(earlier.terms.layers if earlier else ()), *_restrictions(own))
        return BranchTerms(
            id=branch_id,
            effects=choices.effects,
            reread=choices.reread,
            trusted=trusted,
            foreign_folders=tuple(sorted(filter(None, folders - {own.workspace}))),
            dropped=tuple(dropped),
            layers=tuple(dict.fromkeys(layers)),
        )

    def _earlier_changes(self) -> Iterator[AgentChange]:
        """The changes of a source that is itself a branch. A prompt is replaced only once."""
        for change in self._earlier.changes if self._earlier else ():
            exists = self.source.agent_at(change.agent, self.cut) is not None
            yield change.model_copy(update={"prompt": None}) if exists else change

    def _listings(self) -> dict[str, McpToolListing]:
        ledger = OwnedResources(listings=dict(self._earlier.listings) if self._earlier else {})
        for record in self.source.records:
            if isinstance(record.event, ResourceEvent):
                ledger.apply(record.event, record.version)
        return ledger.listings

    def _check_provider(self) -> None:
        agent, change = self.source.agent, self._change
        headers = (each for each in self.source.records if each.stream == agent.id)
        preset: Preset = self._presets[getattr(next(headers).event, "preset", "")]
        if preset.outside and (change.model or change.instructions is not None):
            raise Unsupported(
                f"the outside provider {preset.outside.name} runs {agent.label!r}, so only its"
                " prompt can be changed"
            )

    def _agent_to_prompt(self) -> str | None:
        """The changed agent's id, if no later prompt or follow-up will carry its new prompt."""
        source, label = self.source, self.source.agent.label
        agent = source.agent_at(source.agent.id, self.cut)
        if agent is None or not any(value for name, value in self._change if name != "agent"):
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
    merged: dict[str, AgentChange] = {}
    for change in changes:
        if fields := change.model_dump(exclude_none=True, exclude={"agent"}):
            merged[change.agent] = merged.get(change.agent, change).model_copy(update=fields)
    return tuple(merged.values())


def _restrictions(own: RootSettings) -> Iterator[Layer]:
    """The user's `deny` and `ask` rules. Those for the root's children bind the root too."""
    policy: Policy | None = own.policy
    while policy:
        rules = policy.model_dump(include={"deny", "ask", "sandbox"})
        if (layer := Layer(source="the branch's policy", **rules)).restricts():
            yield layer
        policy = policy.delegate
    yield from own.claude_code_rules.layers if own.claude_code_rules else ()
