"""The effects around a run's steps: hooks, questions to the approver, and resources."""

from copy import deepcopy
from functools import partial

from ...domain.decisions import outcomes
from ...domain.decisions.tool_calls.approvals import Answer, Approval
from ...domain.values.resources import STATIONS, Checkout, Listing, Release
from ...domain.values.results import DIAGNOSTIC_BYTES
from ...domain.values.tools import HookAnswer
from ..commit.pending_effects import HookRun, Provision, Question
from ..ports import Claim, Station
from .base import Means, Outcome
from .model_and_tool import describe
from .run_hooks import consult


class HookEffect:
    def __init__(self, run: HookRun, means: Means) -> None:
        self._run, self._means = run, means
        self.yields_to_halt = run.spec is not None

    async def perform(self) -> Outcome:
        run = self._run
        return self._answered(
            await consult(self._means.host, run.hooks, run.place, run.spec, run.facts)
        )

    def raised(self, error: BaseException) -> Outcome:
        return self._answered(HookAnswer(verdict="deny", reason=describe(error)))

    def cut_short(self, *, began: bool) -> Outcome:
        return self._answered(HookAnswer(verdict="deny", reason="it was cancelled"))

    def _answered(self, answer: HookAnswer) -> Outcome:
        intake, arguments = self._means.intake, answer.arguments
        answer = HookAnswer(
            verdict=answer.verdict,
            reason=intake.output(answer.reason, DIAGNOSTIC_BYTES),
            arguments=None if arguments is None else intake.json_object(arguments, "updatedInput"),
        )
        return Outcome(
            "hook", partial(outcomes.record_hooks, intent=self._run.intent, answer=answer)
        )


class Asker:
    """Only a clear yes approves."""

    def __init__(self, means: Means) -> None:
        self._catalog, self._intake = means.catalog, means.intake

    async def ask(self, approval: Approval) -> Answer:
        said = await self._catalog.ask(deepcopy(approval))
        always = isinstance(said, str) and said == "always"
        return self.answer(said is True or always, always=always)

    def failed(self, error: BaseException) -> Answer:
        return self.answer(False, f"the approver failed: {describe(error)}")

    def answer(self, approved: bool, reason: str = "", *, always: bool = False) -> Answer:
        approver = self._catalog.approver
        name = getattr(approver, "name", None) or getattr(approver, "__name__", "approver")
        by, reason = (self._intake.output(text, DIAGNOSTIC_BYTES) for text in (str(name), reason))
        return Answer(approved, by, reason or None, always)


class ApprovalEffect:
    yields_to_halt = True

    def __init__(self, question: Question, means: Means) -> None:
        self._question, self._asker = question, Asker(means)

    async def perform(self) -> Outcome:
        return self._answered(await self._asker.ask(self._question.approval))

    def raised(self, error: BaseException) -> Outcome:
        return self._answered(self._asker.failed(error))

    def cut_short(self, *, began: bool) -> Outcome:
        return self._answered(self._asker.answer(False, "the call was cancelled"))

    def _answered(self, answer: Answer) -> Outcome:
        return Outcome(
            "approval", partial(outcomes.record_answer, intent=self._question.intent, answer=answer)
        )


class ResourceEffect:
    def __init__(self, provision: Provision, means: Means) -> None:
        self._provision, self._means = provision, means
        resource = self._resource = provision.resource
        self.yields_to_halt = resource.state == "acquiring" and resource.kind != "worktree"

    async def perform(self) -> Outcome:
        return self._recorded(await self.carry_out())

    def raised(self, error: BaseException) -> Outcome:
        return self._recorded(self._failed(describe(error)))

    def cut_short(self, *, began: bool) -> Outcome:
        return self._recorded(self._failed("it was cancelled"))

    async def carry_out(self) -> Checkout | Listing | Release:
        host, resource, place = self._means.host, self._resource, self._provision.place
        checkout = self._provision.checkout if resource.kind == "worktree" else None
        if resource.host != host.name and not (checkout and host.reaches(checkout.path)):
            return Release(
                fate="unreachable", detail=f"it is on {resource.host}", checkout=checkout
            )
        claim = Claim(resource.kind, place.agent_id, place.site(host), resource.server, checkout)
        try:
            if resource.kind in STATIONS:
                return await self._start_or_end_station()
            outcome = await (host.acquire if resource.state == "acquiring" else host.release)(claim)
            return self._fit_to_store(outcome)
        except Exception as error:
            return self._failed(describe(error))

    async def _start_or_end_station(self) -> Listing | Release:
        launcher = self._means.catalog.launcher
        resource = self._resource
        place = self._provision.place
        if resource.state == "acquiring":
            await launcher.start(Station(resource.kind, place.root, place.agent_id, resource.id))
            return Listing()
        await launcher.end(resource.id)
        return Release(fate="released")

    def _fit_to_store(self, outcome: Checkout | Listing | Release) -> Checkout | Listing | Release:
        intake = self._means.intake
        if isinstance(outcome, Listing):
            return Listing(tools=tuple(map(intake.spec, outcome.tools)))
        if isinstance(outcome, Release) and outcome.detail:
            return outcome.model_copy(
                update={"detail": intake.output(outcome.detail, DIAGNOSTIC_BYTES)}
            )
        return outcome

    def _failed(self, detail: str) -> Release:
        """A worktree whose release failed is, for all we know, still there."""
        left = (self._resource.kind, self._resource.state) == ("worktree", "releasing")
        detail = self._means.intake.output(detail, DIAGNOSTIC_BYTES)
        return Release(
            fate="failed", detail=detail, checkout=self._provision.checkout if left else None
        )

    def _recorded(self, outcome: Checkout | Listing | Release) -> Outcome:
        intent = self._provision.intent
        return Outcome(
            "resource", partial(outcomes.record_resource, intent=intent, outcome=outcome)
        )
