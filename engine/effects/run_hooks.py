"""Consulting the hooks of one point, in order."""

from collections.abc import Sequence

from ...domain.values.base import JsonObject
from ...domain.values.tools import Hook, HookAnswer, ToolSpec
from ..commit.pending_effects import Place
from ..ports import Host


async def consult(
    host: Host, hooks: Sequence[Hook], place: Place, spec: ToolSpec | None, facts: JsonObject
) -> HookAnswer:
    """The strictest answer. Arguments that one hook rewrites are shown to every other."""
    site, definition = place.site(host), place.preset.definition
    about = {
        "session_id": place.root,
        "agent_id": place.agent_id,
        "agent_type": definition.name if definition else None,
        "cwd": place.workspace,
        **({"tool_name": spec.name} if spec else {}),
        **facts,
    }
    answers: list[HookAnswer] = []
    rewritten: JsonObject | None = None
    queue = list(hooks)
    for at, hook in enumerate(queue):
        answer = await host.run_hook(hook, about | {"hook_event_name": hook.event}, site)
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
