"""The effect that acquires or releases a resource, such as a worktree or an MCP client."""

import logging
from functools import partial

from ...domain.decisions import outcomes
from ...domain.values.changes import SUBJECT_BYTES, GitCommit, NewCommits
from ...domain.values.messages import truncate
from ...domain.values.resources import STATIONS, Checkout, McpToolListing, ReleaseOutcome
from ...domain.values.results import DIAGNOSTIC_BYTES
from ..commit.pending_effects import ResourceSpec
from ..inputs.sanitizer import describe
from ..ports import ResourceRequest, Station
from .base import EffectServices, Outcome

log = logging.getLogger("retinue")


class ResourceEffect:
    """Acquires or releases one resource.

    Halting the run cancels neither a release nor the making of a worktree.
    """

    def __init__(self, spec: ResourceSpec, services: EffectServices) -> None:
        self._spec, self._services = spec, services
        resource = self._resource = spec.resource
        self.name = f"the resource {resource.kind}"
        self.yields_to_halt = resource.state == "acquiring" and resource.kind != "worktree"

    async def perform(self) -> Outcome:
        return self._recorded(await self.carry_out())

    def raised(self, error: BaseException) -> Outcome:
        return self._recorded(self._failed(describe(error)))

    def cut_short(self, *, began: bool) -> Outcome:
        return self._recorded(self._failed("it was cancelled"))

    async def carry_out(self) -> Checkout | McpToolListing | ReleaseOutcome:
        host, resource, location = self._services.host, self._resource, self._spec.location
        checkout = self._spec.checkout if resource.kind == "worktree" else None
        if resource.host != host.name and not (checkout and host.reaches(checkout.path)):
            return ReleaseOutcome(
                fate="unreachable", detail=f"it is on {resource.host}", checkout=checkout
            )
        terms, server = location.preset.branch, resource.server
        if terms and server and terms.drops(server):
            return self._failed("it comes from an evidence file, and --trust-source was not given")
        request = ResourceRequest(
            resource.kind, location.agent_id, location.confinement(host), resource.server, checkout
        )
        try:
            if resource.kind in STATIONS:
                return await self._start_or_end_station()
            act = host.acquire if resource.state == "acquiring" else host.release
            return self._sanitized(await act(request))
        except Exception as error:
            return self._failed(location.explained(describe(error)) if server else describe(error))

    async def _start_or_end_station(self) -> McpToolListing | ReleaseOutcome:
        launcher = self._services.catalog.launcher
        resource = self._resource
        location = self._spec.location
        if resource.state == "acquiring":
            await launcher.start(
                Station(resource.kind, location.root, location.agent_id, resource.id)
            )
            return McpToolListing()  # An empty listing records the resource as ready.
        await launcher.end(resource.id)
        return ReleaseOutcome(fate="released")

    def _sanitized(
        self, outcome: Checkout | McpToolListing | ReleaseOutcome
    ) -> Checkout | McpToolListing | ReleaseOutcome:
        sanitizer = self._services.sanitizer
        if isinstance(outcome, McpToolListing):
            tools = tuple(map(sanitizer.spec, outcome.tools))
            return McpToolListing(tools=tools, instructions=sanitizer.redact(outcome.instructions))
        if isinstance(outcome, ReleaseOutcome) and outcome.detail:
            detail = sanitizer.output(outcome.detail, DIAGNOSTIC_BYTES)
            commits = outcome.commits and self._sanitized_commits(outcome.commits)
            return outcome.model_copy(update={"detail": detail, "commits": commits})
        return outcome

    def _sanitized_commits(self, commits: NewCommits) -> NewCommits:
        """Redacts each commit's message, and keeps only its first line."""
        redact = self._services.sanitizer.redact_for(self._spec.location.root)
        latest = (
            GitCommit(each.id, truncate(redact(each.subject).partition("\n")[0], SUBJECT_BYTES))
            for each in commits.latest
        )
        return NewCommits(count=commits.count, latest=tuple(latest))

    def _failed(self, detail: str) -> ReleaseOutcome:
        """The outcome of a failure. A worktree whose release failed is assumed to still exist."""
        left = (self._resource.kind, self._resource.state) == ("worktree", "releasing")
        detail = self._services.sanitizer.output(detail, DIAGNOSTIC_BYTES)
        if self._resource.state == "releasing":
            agent_id = self._spec.location.agent_id
            log.warning("%s of agent %s was not released: %s", self.name, agent_id, detail)
        return ReleaseOutcome(
            fate="failed", detail=detail, checkout=self._spec.checkout if left else None
        )

    def _recorded(self, outcome: Checkout | McpToolListing | ReleaseOutcome) -> Outcome:
        intent = self._spec.intent
        return Outcome(
            "resource", partial(outcomes.record_resource, intent=intent, outcome=outcome)
        )
