"""Runs the hooks of one event in order, and combines their answers."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from ...domain.decisions.tool_calls.permissions import all_subjects
from ...domain.values.base import JsonObject
from ...domain.values.hooks import Hook, HookAnswer
from ...domain.values.judging import first_rule_about
from ...domain.values.subjects import Folders
from ..commit.pending_effects import EffectLocation
from ..ports import HookInput
from .base import EffectServices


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
