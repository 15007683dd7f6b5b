"""The effect that runs the hooks of one event in order, and combines their answers.

The hooks after a tool call belong to that call's effect, which calls `run_hooks` itself.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ...domain.decisions import outcomes
from ...domain.decisions.tool_calls.permissions import all_subjects
from ...domain.values.base import JsonObject
from ...domain.values.hooks import Hook, HookAnswer
from ...domain.values.judging import first_rule_about
from ...domain.values.results import DIAGNOSTIC_BYTES
from ...domain.values.subjects import Folders
from ..commit.pending_effects import EffectLocation, HookRunSpec
from ..inputs.sanitizer import describe, was_redacted
from ..ports import HookInput
from .base import EffectServices, Outcome


class HookEffect:
    """Runs the hooks before a call, or at the end of a run.

    A hook that fails counts as a denial.
    """

    name = "a hook"

    def __init__(self, run: HookRunSpec, services: EffectServices) -> None:
        self._run, self._services = run, services
        self.yields_to_halt = run.given.tool is not None

    async def perform(self) -> Outcome:
        run = self._run
        return self._answered(await run_hooks(self._services, run.hooks, run.location, run.given))

    def raised(self, error: BaseException) -> Outcome:
        return self._answered(HookAnswer(verdict="deny", reason=describe(error)))

    def cut_short(self, *, began: bool) -> Outcome:
        return self._answered(HookAnswer(verdict="deny", reason="it was cancelled"))

    def _answered(self, answer: HookAnswer) -> Outcome:
        sanitizer, arguments = self._services.sanitizer, answer.arguments
        answer = replace(answer, reason=sanitizer.output(answer.reason, DIAGNOSTIC_BYTES))
        if arguments is not None and (tool := self._run.given.tool):
            redact = sanitizer.redact_for(self._run.location.root)
            answer = replace(
                answer, arguments=sanitizer.json_object(arguments, "updatedInput", redact=redact)
            )
            if tool.effect != "read" and was_redacted(arguments, answer.arguments):
                answer = HookAnswer(
                    "deny", "its updatedInput holds a secret, which cannot be stored"
                )
        return Outcome(
            "hook", partial(outcomes.record_hooks, intent=self._run.intent, answer=answer)
        )


async def run_hooks(
    services: EffectServices, hooks: Sequence[Hook], location: EffectLocation, given: HookInput
) -> HookAnswer:
    """Runs the hooks and returns the strictest answer.

    If a hook rewrites the arguments, the hooks before it run again with the new arguments.
    """
    confinement = location.confinement(services.host)
    answers: list[HookAnswer] = []
    rewritten: JsonObject | None = None
    queue = list(hooks)
    for at, hook in enumerate(queue):
        if hook.only_if and not await _meets_condition(services, hook, location, given):
            continue
        answer = await services.host.run_hook(hook, given, confinement)
        if answer.verdict == "deny" and not answer.wants_more:
            return HookAnswer(verdict="deny", reason=location.explained(answer.reason))
        answers.append(answer)
        if hook.event == "PreToolUse" and answer.arguments not in (None, given.arguments):
            if at >= len(hooks):
                return HookAnswer(verdict="deny", reason="the hooks disagree on the arguments")
            given = replace(given, arguments=(rewritten := answer.arguments) or {})
            queue[len(hooks) :] = hooks[:at]
    objections = [answer for answer in answers if answer.wants_more]
    reason = "\n".join(dict.fromkeys(each.reason for each in objections or answers if each.reason))
    if objections:
        return HookAnswer(verdict="deny", reason=reason, wants_more=True)
    asks = any(answer.verdict == "ask" for answer in answers)
    return HookAnswer(verdict="ask" if asks else "pass", reason=reason, arguments=rewritten)


async def _meets_condition(
    services: EffectServices, hook: Hook, location: EffectLocation, given: HookInput
) -> bool:
    """Whether one of the hook's rules may match the call. In doubt, the hook runs."""
    if (tool := given.tool) is None:
        return False
    folders = Folders(None if tool.builtin == "Bash" else location.workspace)
    subjects = await asyncio.get_running_loop().run_in_executor(
        services.helper_threads,
        all_subjects,
        tool,
        given.arguments,
        folders,
        services.host.subjects,
    )
    return first_rule_about(hook.only_if, tool, subjects) is not None
