"""Runs a hook, using Claude Code's protocol for hooks.

Only the parts of the protocol that narrow an agent's authority apply: a hook's "allow" means no
more than that the hook does not object. A hook that fails denies the call.
"""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

from ...domain.values.base import JsonObject
from ...domain.values.hooks import Hook, HookAnswer
from ...domain.values.messages import truncate
from ...engine.ports import Confinement, HookInput
from ..threads import in_thread
from ..workspace.worktree_paths import main_checkout
from . import hook_input
from .processes import environment, run
from .reaper import LAUNCH

REASON_BYTES = 4096
OUTPUT_BYTES = 4 << 20
# With this exit status a hook objects. With any other but 0, the hook has failed.
_OBJECTION_STATUS = 2
# An opening bracket alone does not count as JSON, because it more likely starts a log line.
_LIKE_JSON = re.compile(r'\{|\[\s*[{\["\]]')
_DECISIONS = {"allow": "pass", "approve": "pass", "ask": "ask", "deny": "deny", "block": "deny"}


async def run_hook(hook: Hook, given: HookInput, confinement: Confinement) -> HookAnswer:
    try:
        answer = await _run(hook, given, confinement)
    except Exception as error:
        answer = HookAnswer("deny", f"The hook failed: {error}")
    reason = answer.reason.strip().encode(errors="replace").decode()
    sends_back = hook.dialect == "claude-code" and hook.event == "Stop"
    return replace(
        answer, reason=truncate(reason, REASON_BYTES), wants_more=sends_back and answer.wants_more
    )


async def _run(hook: Hook, given: HookInput, confinement: Confinement) -> HookAnswer:
    with NamedTemporaryFile("w", prefix="retinue-", suffix=".jsonl") as transcript:
        if given.length:
            await in_thread(partial(_write_transcript, transcript, given))
        fields = hook_input.payload(hook, given, confinement.workspace, transcript.name)
        answer = await _ask(hook, fields, confinement)
    if answer.arguments is None or given.tool is None:
        return answer
    own = hook_input.own_arguments(answer.arguments, fields["tool_input"], given.arguments)
    return replace(answer, arguments=own)


def _write_transcript(file: IO[str], given: HookInput) -> None:
    file.writelines(hook_input.transcript_lines(given.messages[: given.length]))
    file.flush()


async def _ask(hook: Hook, fields: JsonObject, confinement: Confinement) -> HookAnswer:
    workspace = confinement.workspace or Path.cwd()
    project = hook.project or str(main_checkout(workspace))
    places = {"CLAUDE_PROJECT_DIR": project, "RETINUE_WORKSPACE": str(workspace)}
    words = [
        w.replace("${CLAUDE_PROJECT_DIR}", project) for w in (hook.command, *(hook.args or ()))
    ]
    env = environment(confinement.env, confinement.token)
    finished = await run(
        ["bash", "-c", hook.command] if hook.args is None else words,
        cwd=workspace,
        env=env | dict(hook.env) | places | {LAUNCH: env[LAUNCH]},
        # Non-ASCII characters are not escaped, so that a hook can grep for them. A lone surrogate
        # cannot be encoded, so it is written as its JSON escape.
        stdin=f"{_as_json(hook, fields)}\n".encode(errors="backslashreplace"),
        timeout=hook.timeout,
        limit=OUTPUT_BYTES,
    )
    if finished.status is None:
        return HookAnswer("deny", f"The hook did not finish within {hook.timeout:g} s.")
    if finished.status != 0:
        reason = finished.stderr.strip() or f"The hook exited with status {finished.status}."
        return HookAnswer("deny", reason, wants_more=finished.status == _OBJECTION_STATUS)
    if finished.cut:
        raise ValueError(f"it wrote more than {OUTPUT_BYTES >> 20} MiB")
    output = finished.stdout.removeprefix("\ufeff").strip()
    return _to_answer(_parse(output)) if _LIKE_JSON.match(output) else HookAnswer("pass")


def _as_json(hook: Hook, fields: JsonObject) -> str:
    """Claude Code writes no blank after a colon, and hooks that use `grep` rely on that."""
    separators = (",", ":") if hook.dialect == "claude-code" else None
    return json.dumps(fields, ensure_ascii=False, separators=separators)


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
    reasons = {_verdict(reply, "decision"): _field(reply, "reason", str)}
    verdict = _verdict(specific, "permissionDecision")
    reasons[verdict] = _field(specific, "permissionDecisionReason", str) or reasons.get(verdict)
    if ends := _field(reply, "continue", bool) is False:
        reasons["deny"] = _field(reply, "stopReason", str) or reasons.get("deny")
    if "deny" in reasons:
        return HookAnswer(
            "deny", reasons["deny"] or "The hook gave no reason.", wants_more=not ends
        )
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
