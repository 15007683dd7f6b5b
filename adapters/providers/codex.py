"""Runs a child on Codex, as one turn in one thread of `codex app-server`."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path

from ...domain.errors import MissingDependency
from ...domain.presets.providers import ProviderFailure, ProviderSpec
from ...domain.values.base import JsonObject
from ...domain.values.results import StopReason
from ...domain.values.usage import Usage
from ...engine.ports import Task
from ..workspace.shell_words import split_words
from .program import AgentProcess, launch
from .questions import all_allowed, bash_arguments
from .rpc import Rpc, notification

_ASKING = {"approvalPolicy": "untrusted", "approvalsReviewer": "user"}
_THREAD = {
    **_ASKING,
    # Write access is given to the turn, and not to the thread. If a thread may write, Codex marks
    # the project as trusted in the user's configuration, and starts the programs that the project
    # names.
    "sandbox": "read-only",
    # Terminals are disabled, because Codex could type into the terminal of an allowed command
    # without asking for permission again.
    "config": {"features.unified_exec_tty": False},
}
_TURN = {"sandboxPolicy": {"type": "workspaceWrite"}}
_COUNTS = ("inputTokens", "cachedInputTokens", "cacheWriteInputTokens", "outputTokens")
_NO_CALLS = ("userMessage", "hookPrompt", "agentMessage", "reasoning", "functionCallOutput")
_SHOWN = ("tool", "prompt", "query", "path", "text")
_STOP_REASONS: dict[str, StopReason] = {
    "contextWindowExceeded": "max-tokens",
    "reason: max_output_tokens": "max-tokens",
    "reason: content_filter": "refusal",
    "cyberPolicy": "refusal",
}


def default_command() -> Sequence[str]:
    """Returns the program that comes with the `codex_cli_bin` package, or else `codex` on PATH."""
    with suppress(ImportError, FileNotFoundError):
        return [str(import_module("codex_cli_bin").bundled_codex_path())]
    if shutil.which("codex") is None:
        raise MissingDependency("Codex is not installed: pip install 'retinue[codex]'")
    return ["codex"]


async def run(spec: ProviderSpec, command: Sequence[str], task: Task) -> str:
    async with launch(task, spec, [*command, "app-server"]) as program:
        turn = _CodexTurn(program, task)
        rpc = Rpc(program, turn.handle)
        client = {"name": "retinue", "version": metadata.version("retinue")}
        await rpc.call("initialize", {"clientInfo": client})
        program.send(notification("initialized", {}))
        settings = {**_THREAD, "cwd": str(turn.workspace), "model": spec.model}
        opened = await rpc.call("thread/start", settings)
        turn.thread = opened["thread"]["id"]
        task.identify(turn.thread)
        if any(opened.get(name) != value for name, value in _ASKING.items()):
            raise program.failure("its configuration does not let it ask for permission")
        thread, text = {"threadId": turn.thread}, {"type": "text", "text": task.prompt}
        started = await rpc.call("turn/start", {**thread, **_TURN, "input": [text]})
        program.cancel_message = rpc.request(
            "turn/interrupt", thread | {"turnId": started["turn"]["id"]}
        )
        while turn.end is None:
            await rpc.step()
        return turn.answer(turn.end)


class _CodexTurn:
    """Handles Codex's notifications and requests for permission during one turn.

    Codex's own subagents use the same connection. Their requests are answered and their usage is
    counted, but their messages are never recorded or used as the answer. `end` is set when the turn
    has ended.
    """

    def __init__(self, program: AgentProcess, task: Task) -> None:
        self._program, self._task = program, task
        self.workspace, self.thread = task.workspace or Path.cwd(), ""
        self.end: JsonObject | None = None
        self._open: dict[tuple[str, str], JsonObject] = {}
        self._totals: dict[str, list[int]] = {}
        self._final: str | None = None
        self._unphased = ""

    async def handle(self, method: str, params: JsonObject) -> JsonObject | None:
        thread = params.get("threadId", "")
        item = self._open.get((thread, params.get("itemId", "")), {})
        match method:
            case "item/started":
                self._open[thread, params["item"]["id"]] = params["item"]
            case "item/agentMessage/delta" if thread == self.thread:
                if item.get("phase") != "commentary":
                    self._task.stream(params["delta"])
            case "item/completed":
                self._open.pop((thread, params["item"]["id"]), None)
                if thread == self.thread:
                    self._record(params["item"])
            case "thread/tokenUsage/updated":
                self._spend(thread, params["tokenUsage"]["total"])
            case "turn/completed" if thread == self.thread:
                self.end = params["turn"]
            case "item/commandExecution/requestApproval":
                return {"decision": await self._decide([self._command(params)])}
            case "item/fileChange/requestApproval":
                # `grantRoot` asks for a whole folder, for the rest of the session.
                calls = [] if params.get("grantRoot") else list(_changes(item))
                return {"decision": await self._decide(calls)}
            case "mcpServer/elicitation/request":
                return {"action": await self._decide(list(_mcp_approval(params)))}
        return None

    def answer(self, end: JsonObject) -> str:
        """Returns the answer of a turn that has ended, or raises `ProviderFailure`."""
        if end["status"] == "interrupted":
            raise ProviderFailure("its turn was interrupted", "aborted")
        if end["status"] != "completed":
            error = end.get("error") or {"message": f"its turn ended as {end['status']}"}
            message, code = error["message"], error.get("codexErrorInfo")
            known = (
                why for sign, why in _STOP_REASONS.items() if sign == code or message.endswith(sign)
            )
            raise self._program.failure(message, next(known, "error"))
        if not (text := self._unphased if self._final is None else self._final).strip():
            raise self._program.failure("it ended without an answer")
        return text

    async def _decide(self, calls: Sequence[tuple[str, JsonObject]]) -> str:
        return "accept" if await all_allowed(self._program, calls) else "decline"

    def _command(self, params: JsonObject) -> tuple[str, JsonObject]:
        """Translates a request to approve a command into a tool's name and arguments."""
        if network := params.get("networkApprovalContext"):
            return "networkAccess", network
        if (kind := params.get("kind", "command")) != "command" or not params.get("command"):
            return kind, {name: params.get(name) for name in ("command", "reason")}
        argv = split_words(params["command"])
        return "Bash", bash_arguments(argv, params.get("cwd"), self.workspace)

    def _record(self, item: JsonObject) -> None:
        """Records a completed item as a message or as a tool call."""
        match item:
            case {"type": "agentMessage", "phase": "commentary"}:
                # Discard any text that was streamed before the message was known to be commentary.
                self._task.say("")
                self._task.did("commentary", {"text": item["text"]})
            case {"type": "agentMessage", "text": text}:
                self._task.say(text)
                if item.get("phase") == "final_answer":
                    self._final = text
                else:
                    self._unphased = text
            case {"status": "declined"}:
                pass
            case {"type": "commandExecution", "command": command}:
                with suppress(ValueError):  # Codex may have masked or cut what it shows here.
                    command = split_words(command)
                self._task.did("Bash", bash_arguments(command, item.get("cwd"), self.workspace))
            case {"type": "fileChange"}:
                for tool, arguments in _changes(item):
                    self._task.did(tool, {"file_path": arguments["file_path"]})
            case {"type": "mcpToolCall"}:
                self._task.did(f"mcp__{item['server']}__{item['tool']}", item["arguments"] or {})
            case {"type": kind} if kind not in _NO_CALLS:
                self._task.did(kind, {name: item[name] for name in _SHOWN if item.get(name)})

    def _spend(self, thread: str, total: JsonObject) -> None:
        """Reports how much a thread's token totals have grown.

        Codex's `last` counts are not used, because they can be repeated, and are zero for a reply
        that was cut off.
        """
        now, before = [total.get(name, 0) for name in _COUNTS], self._totals.get(thread, [0] * 4)
        self._totals[thread] = now
        given, read, written, out = (max(0, a - b) for a, b in zip(now, before, strict=True))
        self._task.spend(Usage(given, read, written, out, cost_usd=None))


def _changes(item: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    """Translates the changes in a `fileChange` item into calls of Write and Edit."""
    for change in item.get("changes", ()):
        kind = change["kind"]
        tool = "Edit" if kind["type"] == "update" else "Write"
        yield tool, {"file_path": change["path"], "change": kind["type"], "diff": change["diff"]}
        if target := kind.get("move_path"):
            yield "Write", {"file_path": target, "change": "move"}


def _mcp_approval(params: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    """Yields the MCP tool call that an elicitation request asks to approve.

    Yields nothing if the request is a server's own form, because there is nobody to fill it in.
    """
    meta = params.get("_meta") or {}
    if meta.get("codex_approval_kind") == "mcp_tool_call" and "tool_name" in meta:
        yield f"mcp__{params['serverName']}__{meta['tool_name']}", meta.get("tool_params") or {}
