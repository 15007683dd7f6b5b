"""Works out a branch's cut and changes from its source and the arguments of `retinue.branch`."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from ..domain import events as e
from ..domain.aggregates.resources import OwnedResources, ResourceEvent
from ..domain.decisions.root_settings import RootSettings
from ..domain.errors import InvalidInput, Unsupported
from ..domain.presets.preset import Preset
from ..domain.values.base import JsonObject
from ..domain.values.branches import (
    AgentChange,
)
from ..domain.values.model_settings import overlaid
from ..domain.values.resources import McpToolListing
from ..engine.branches.creation import NewBranch
from ..projections.views.branches import describe_change
from .source import SourceTree
from .terms import BranchChoices, BranchRules


class BranchPlan:
    """The cut of a branch. Making a plan refuses what the source alone shows to be impossible.

    `warnings` say where the branch is not what its user might expect.
    """

    def __init__(self, source: SourceTree, choices: BranchChoices, change: AgentChange) -> None:
        self.source, self._choices, self._change = source, choices, change
        self.warnings: list[str] = []
        anchor = source.first_request(or_prompt=change.prompt is not None)
        self.cut = source.cut_at(
            source.before_its_tool(anchor) - 1 if choices.at is None else choices.at
        )
        self.digest, self._last = source.digest(self.cut), source.records[self.cut - 1]
        # The prompt that leads to a request is often in that request's commit.
        last_input = anchor if choices.at is None else self._last.position
        self._inputs_until = None if choices.inputs else last_input
        self._presets, self._earlier = source.presets, source.origin
        self._check_agent()
        self._to_prompt = self._agent_to_prompt()

    @property
    def models(self) -> set[str | None]:
        """The names of the models that the source has."""
        return {preset.model for preset in self._presets.values()}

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
        """The branch, for a user with these settings."""
        source, rules = self.source, BranchRules(self.source, self._choices, own)
        self.warnings += rules.warnings()
        origin = e.TreeBranched(
            source=source.name,
            position=self._last.position,
            time=datetime.fromisoformat(self._last.time).timestamp(),
            digest=self.digest,
            terms=rules.terms(branch_id),
            settings=rules.settings(replaces_policy=replaces_policy),
            changes=_merged([*self._earlier_changes(), *changes]),
            inputs_until=self._inputs_until,
            listings=self._listings(),
        )
        copied, later = source.rows[: self.cut], source.rows[self.cut :]
        return NewBranch(source.root.id, origin, copied, later, self._to_prompt)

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
