"""Runs a child on DeepSeek Harness, through the JSON-RPC protocol of its `sdk` profile.

That protocol has no request for permission. So the adapter asks one question before the harness
starts: whether the harness may write and run commands in its workspace. If not, it can only read.
"""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import NamedTemporaryFile
from uuid import uuid4

from ...domain.errors import MissingDependency
from ...domain.presets.providers import ProviderSpec
from ...domain.values.base import JsonObject
from ...domain.values.results import StopReason
from ...domain.values.usage import UNANSWERED, Usage
from ...engine.ports import Task
from .program import launch
from .rpc import Rpc

DEFAULT_MODEL = "deepseek-v4-flash"
WORK_UNASKED = "work_unasked"
# These plugins are always disabled. The `permission` plugin holds presets, through which the user's
# settings could select another sandbox mode.
_DISABLED = ("permission", "tool-pwsh", "tool-workflow", "tool-web")
_STOP_REASONS: dict[str, StopReason] = {
    "aborted": "aborted",
    "interrupted": "aborted",
    "blocked": "refusal",
    "max-tokens": "max-tokens",
    "CONTEXT_WINDOW_EXCEEDED": "max-tokens",
}


def default_command() -> Sequence[str]:
    """Returns the program that comes with `deepseek_harness_runtime`, or else `dsh` on PATH."""
    with suppress(ImportError, FileNotFoundError):
        return [str(import_module("deepseek_harness_runtime").bundled_runtime_path())]
    if shutil.which("dsh"):
        return ["dsh"]
    raise MissingDependency("DeepSeek Harness is not installed: pip install 'retinue[deepseek]'")


async def run(spec: ProviderSpec, command: Sequence[str], task: Task) -> str:
    workspace = str(task.workspace or Path.cwd())
    writes = await task.ask(WORK_UNASKED, {"workspace": workspace, "to": "write, and run commands"})
    with NamedTemporaryFile("w", prefix="retinue-", suffix=".yml") as patch:
        print(json.dumps(_patch(writes=writes)), file=patch, flush=True)
        argv = [*command, "--profile", "sdk", "--patch", patch.name]
        async with launch(task, spec, argv) as program:
            session = _DeepSeekSession(task)
            rpc = Rpc(program, session.handle)
            program.cancel_message = rpc.request("shutdown", {})
            route = {"provider": "deepseek-official", "model": spec.model or DEFAULT_MODEL}
            await rpc.call("initialize", {"cwd": workspace, **route})
            task.identify(session.id)
            prompt = [{"type": "text", "text": task.prompt}]
            await rpc.call("session/prompt", {"sessionId": session.id, "contentBlocks": prompt})
            # This call returns once the session is idle and its children will cause no further
            # turn.
            await rpc.call("session/wait", {"sessionId": session.id})
            kind, error = session.ending.get("kind", ""), session.ending.get("error") or {}
            if kind == "completed" and session.text.strip():
                return session.text
            if kind in ("completed", ""):
                raise program.failure("it ended without an answer")
            cause = error.get("message") or f"its last turn ended as {kind}"
            raise program.failure(cause, _STOP_REASONS.get(error.get("code") or kind, "error"))


def _patch(*, writes: bool) -> list[JsonObject]:
    """Returns the configuration patch for the harness, which is applied after the user's patch."""
    disabled = _DISABLED if writes else (*_DISABLED, "tool-bash")
    return [
        {"id": "sandbox-policy", "config": {"mode": "workspace-write" if writes else "read-only"}},
        {"id": "approval", "config": {"policy": "never"}},
        *({"id": plugin, "disabled": True} for plugin in disabled),
    ]


class _DeepSeekSession:
    """Handles the harness's events during one run.

    `text` and `ending` are the answer and the end reason of the session's last turn. Events with
    another session id come from the harness's own subagents.
    """

    def __init__(self, task: Task) -> None:
        self._task, self.id = task, f"session-{uuid4().hex}"
        self.text = ""
        self.ending: JsonObject = {}

    async def handle(self, method: str, params: JsonObject) -> None:
        if method != "session.event":
            return
        own, data = params["sessionId"] == self.id, params["event"].get("data")
        match params["event"]["type"]:
            case "turn/start" if own:
                self.text, self.ending = "", {}
            case "turn/end" if own:
                self.ending = data["reason"]
            case "tool/call":
                self._task.did(data["name"], _arguments(data["arguments"]))
            case "llm/retry":
                self._task.spend(UNANSWERED)
            case "compaction/summary":
                self._task.spend(_usage(data.get("usage")))
            case "assistant/message":
                self._task.spend(_usage(data.get("usage")))
                if own:
                    blocks = data["message"]["content"]
                    self.text = "".join(part["text"] for part in blocks if part["type"] == "text")
                    self._task.say(self.text)


def _arguments(text: str) -> JsonObject:
    """Parses a tool call's arguments, which are as the model wrote them and may be invalid JSON."""
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(text), dict):
            return arguments
    return {"arguments": text}


def _usage(counts: JsonObject | None) -> Usage:
    if not counts:
        return UNANSWERED
    read, written = counts.get("cacheReadTokens", 0), counts.get("cacheWriteTokens", 0)
    total = counts["inputTokens"] + read + written
    return Usage(total, read, written, counts["outputTokens"], cost_usd=None)
