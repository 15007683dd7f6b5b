"""Runs a hook, using Claude Code's protocol for hooks.

Only the parts of the protocol that narrow an agent's authority apply: a hook's "allow" means no
more than that the hook does not object. A hook that fails denies the call.
"""

import json
import re
from pathlib import Path
from typing import Any

from ...domain.values.base import JsonObject
from ...domain.values.messages import truncate
from ...domain.values.tools import Hook, HookAnswer
from ...engine.ports import Confinement
from ..workspace.worktree_paths import main_checkout
from .processes import environment, run

REASON_BYTES = 4096
OUTPUT_BYTES = 4 << 20
# An opening bracket alone does not count as JSON, because it more likely starts a log line.
_LIKE_JSON = re.compile(r'\{|\[\s*[{\["\]]')
_DECISIONS = {"allow": "pass", "approve": "pass", "ask": "ask", "deny": "deny", "block": "deny"}


async def run_hook(hook: Hook, payload: JsonObject, confinement: Confinement) -> HookAnswer:
    try:
        answer = await _run(hook, payload, confinement)
    except Exception as error:
        answer = HookAnswer("deny", f"The hook failed: {error}")
    reason = answer.reason.strip().encode(errors="replace").decode()
    return HookAnswer(answer.verdict, truncate(reason, REASON_BYTES), answer.arguments)


async def _run(hook: Hook, payload: JsonObject, confinement: Confinement) -> HookAnswer:
    workspace = confinement.workspace or Path.cwd()
    project = main_checkout(workspace)
    places = {"CLAUDE_PROJECT_DIR": str(project), "RETINUE_WORKSPACE": str(workspace)}
    finished = await run(
        ["bash", "-c", hook.command],
        cwd=workspace,
        env=environment(confinement.env, confinement.token) | places,
        # Non-ASCII characters are not escaped, so that a hook can grep for them. A lone surrogate
        # cannot be encoded, so it is written as its JSON escape.
        stdin=f"{json.dumps(payload, ensure_ascii=False)}\n".encode(errors="backslashreplace"),
        timeout=hook.timeout,
        limit=OUTPUT_BYTES,
    )
    if finished.status is None:
        return HookAnswer("deny", f"The hook did not finish within {hook.timeout:g} s.")
    if finished.status != 0:
        silent = f"The hook exited with status {finished.status}."
        return HookAnswer("deny", finished.stderr.strip() or silent)
    if finished.cut:
        raise ValueError(f"it wrote more than {OUTPUT_BYTES >> 20} MiB")
    output = finished.stdout.removeprefix("\ufeff").strip()
    return _to_answer(_parse(output)) if _LIKE_JSON.match(output) else HookAnswer("pass")


def _parse(output: str) -> JsonObject:
    """Parses a hook's output as a JSON object, and rejects NaN, infinities and lone surrogates."""
    try:
        reply = json.loads(output)
        json.dumps(reply, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its output is not valid JSON ({error})") from None
    if not isinstance(reply, dict):
        raise ValueError("its output is not a JSON object")
    return reply


def _to_answer(reply: JsonObject) -> HookAnswer:
    specific = _field(reply, "hookSpecificOutput", dict) or {}
    # If the reply holds several verdicts, the strictest verdict applies.
    reasons = {
        _verdict(reply, "decision"): _field(reply, "reason", str),
        _verdict(specific, "permissionDecision"): _field(specific, "permissionDecisionReason", str),
    }
    if _field(reply, "continue", bool) is False:
        reasons["deny"] = _field(reply, "stopReason", str) or reasons.get("deny")
    if "deny" in reasons:
        return HookAnswer("deny", reasons["deny"] or "The hook gave no reason.")
    arguments = _field(specific, "updatedInput", dict)
    if "ask" in reasons:
        return HookAnswer("ask", reasons["ask"] or "", arguments)
    context = _field(specific, "additionalContext", str) or _field(reply, "additionalContext", str)
    return HookAnswer("pass", context or "", arguments)


def _verdict(reply: JsonObject, name: str) -> str:
    decision = _field(reply, name, str)
    if decision is not None and decision not in _DECISIONS:
        raise ValueError(f"its {name} {decision!r} is unknown")
    return _DECISIONS.get(decision, "pass")


def _field(reply: JsonObject, name: str, kind: type) -> Any:
    """Returns an optional field of the reply. Raises `ValueError` if it has the wrong type."""
    if not isinstance(value := reply.get(name), kind | None):
        raise ValueError(f"its {name} has the wrong type")
    return value
