"""Runs the hooks of one event in order, and combines their answers."""

from collections.abc import Sequence

from ...domain.values.base import JsonObject
from ...domain.values.tools import Hook, HookAnswer, ToolSpec
from ..commit.pending_effects import EffectLocation
from ..ports import Host


async def run_hooks(
    host: Host,
    hooks: Sequence[Hook],
    location: EffectLocation,
    spec: ToolSpec | None,
    facts: JsonObject,
) -> HookAnswer:
    """Runs the hooks and returns the strictest answer.

    If a hook rewrites the arguments, the hooks before it run again with the new arguments.
    """
    confinement, definition = location.confinement(host), location.preset.definition
    about = {
        "session_id": location.root,
        "agent_id": location.agent_id,
        "agent_type": definition.name if definition else None,
        "cwd": location.workspace,
        **({"tool_name": spec.name} if spec else {}),
        **facts,
    }
    answers: list[HookAnswer] = []
    rewritten: JsonObject | None = None
    queue = list(hooks)
    for at, hook in enumerate(queue):
        answer = await host.run_hook(hook, about | {"hook_event_name": hook.event}, confinement)
        if answer.verdict == "deny":
            return HookAnswer(verdict="deny", reason=answer.reason)
        answers.append(answer)
        if hook.event == "PreToolUse" and answer.arguments not in (None, about["tool_input"]):
            if at >= len(hooks):
                return HookAnswer(verdict="deny", reason="the hooks disagree on the arguments")
            rewritten = about["tool_input"] = answer.arguments
            queue[len(hooks) :] = hooks[:at]
    asks = any(answer.verdict == "ask" for answer in answers)
    reason = "\n".join(dict.fromkeys(answer.reason for answer in answers if answer.reason))
    return HookAnswer(verdict="ask" if asks else "pass", reason=reason, arguments=rewritten)
