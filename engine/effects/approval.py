"""The effect that asks the program's approver about a tool call."""

from copy import deepcopy
from functools import partial

from ...domain.decisions import outcomes
from ...domain.decisions.tool_calls.approvals import ALWAYS_SIMILAR, Approval, ApprovalAnswer
from ...domain.values.results import DIAGNOSTIC_BYTES
from ..commit.pending_effects import ApprovalSpec
from ..inputs.sanitizer import describe
from .base import EffectServices, Outcome


class ApproverClient:
    """Calls the program's approver, and turns what it says into an `ApprovalAnswer`.

    Any answer other than True, "always" or "always-similar" is a denial, and any other text is the
    reason for that denial.
    """

    def __init__(self, services: EffectServices) -> None:
        self._catalog, self._sanitizer = services.catalog, services.sanitizer

    async def ask(self, approval: Approval) -> ApprovalAnswer:
        said = await self._catalog.ask(deepcopy(approval))
        always = isinstance(said, str) and said in ("always", ALWAYS_SIMILAR)
        reason = said if isinstance(said, str) and not always else ""
        answer = self.answer(said is True or always, reason, always=always)
        return answer._replace(similar=always and said == ALWAYS_SIMILAR)

    def failed(self, error: BaseException) -> ApprovalAnswer:
        return self.answer(False, f"the approver failed: {describe(error)}")

    def answer(self, approved: bool, reason: str = "", *, always: bool = False) -> ApprovalAnswer:
        approver = self._catalog.approver
        name = getattr(approver, "name", None) or getattr(approver, "__name__", "approver")
        by, reason = (
            self._sanitizer.output(text, DIAGNOSTIC_BYTES) for text in (str(name), reason)
        )
        return ApprovalAnswer(approved, by, reason or None, always)


class ApprovalEffect:
    """Asks this engine's approver about one tool call."""

    name, yields_to_halt = "the approver", True

    def __init__(self, spec: ApprovalSpec, services: EffectServices) -> None:
        self._spec, self._approver = spec, ApproverClient(services)

    async def perform(self) -> Outcome:
        return self._answered(await self._approver.ask(self._spec.approval))

    def raised(self, error: BaseException) -> Outcome:
        return self._answered(self._approver.failed(error))

    def cut_short(self, *, began: bool) -> Outcome:
        return self._answered(self._approver.answer(False, "the call was cancelled"))

    def _answered(self, answer: ApprovalAnswer) -> Outcome:
        return Outcome(
            "approval", partial(outcomes.record_answer, intent=self._spec.intent, answer=answer)
        )
