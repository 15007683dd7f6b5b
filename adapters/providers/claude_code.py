"""Runs a child on Claude Code, through its command line's JSON messages and control requests."""

import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from ...domain.errors import MissingDependency
from ...domain.presets.providers import ProviderSpec
from ...domain.values.base import JsonObject
from ...domain.values.results import StopReason
from ...domain.values.usage import UNANSWERED, Usage
from ...engine.ports import Task
from .program import AgentProcess, launch

# Claude Code must ask before it uses these tools. Without an `ask` rule, it would run the commands
# and fetch the pages that it considers harmless.
_ASKING = ("Bash", "Write", "Edit", "NotebookEdit", "WebFetch", "WebSearch")
# Claude Code's other tools are left out, because they wait for a person, reach other sessions, or
# change things without asking.
_TOOLS = (*_ASKING, "Read", "Glob", "Grep", "Agent", "TaskStop")
_FLAGS = (
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--verbose",
    "--include-partial-messages",
    "--permission-prompt-tool=stdio",
    "--permission-mode=default",
    "--setting-sources=",
    "--strict-mcp-config",
    f"--tools={','.join(_TOOLS)}",
    f"--settings={json.dumps({'permissions': {'ask': [*_ASKING, 'Agent(isolation:*)']}})}",
)
_ENV = {
    "CLAUDE_CODE_SDK_READS_SESSION_STATE": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
}
# This maps the name of each token count in a result's totals to its name in a message.
_COUNTS = {
    "inputTokens": "input_tokens",
    "cacheReadInputTokens": "cache_read_input_tokens",
    "cacheCreationInputTokens": "cache_creation_input_tokens",
    "outputTokens": "output_tokens",
}
_STOP_REASONS: dict[str | None, StopReason] = {
    "refusal": "refusal",
    "max_output_tokens": "max-tokens",
    "prompt_too_long": "max-tokens",
}


def default_command() -> Sequence[str]:
    """Returns the program that comes with the Claude Agent SDK, or else `claude` on PATH."""
    if (sdk := find_spec("claude_agent_sdk")) and sdk.origin:
        bundled = Path(sdk.origin).with_name("_bundled") / "claude"
        if bundled.is_file():
            return [str(bundled)]
    if shutil.which("claude"):
        return ["claude"]
    raise MissingDependency("Claude Code is not installed: pip install 'retinue[claude-code]'")


async def run(spec: ProviderSpec, command: Sequence[str], task: Task) -> str:
    model = [f"--model={spec.model}"] if spec.model else []
    async with launch(task, spec, [*command, *_FLAGS, *model], _ENV) as program:
        program.cancel_message = _request("interrupt")
        program.send(_request("initialize"))
        # `client_composed` keeps Claude Code from running a slash command or attaching an @file.
        prompt = {"role": "user", "content": task.prompt}
        program.send({"type": "user", "message": prompt, "client_composed": True})
        session = _ClaudeCodeSession(program, task)
        try:
            # A result ends only one turn. One of Claude Code's own background agents may cause
            # another turn, so the loop continues until the session is also idle.
            while session.result is None or not session.idle:
                await session.handle(await program.receive())
        finally:
            session.meter.close()
        return session.answer(session.result)


def _request(subtype: str) -> JsonObject:
    return {"type": "control_request", "request_id": subtype, "request": {"subtype": subtype}}


class _ClaudeCodeSession:
    """Handles Claude Code's messages during one run.

    `result` is the latest result message, and `idle` is whether the session has stopped working.
    The tool calls and the usage of Claude Code's own subagents are recorded, but their text is not.
    """

    def __init__(self, program: AgentProcess, task: Task) -> None:
        self._program, self._task, self.meter = program, task, _Meter(task)
        self.result: JsonObject | None = None
        self.idle = True
        self._id = self._streaming = ""
        self._error: str | None = None

    async def handle(self, message: JsonObject) -> None:
        own = message.get("parent_tool_use_id") is None
        match message["type"], message.get("subtype"):
            case "control_request", _:
                response = await self._respond(message["request"])
                response["request_id"] = message["request_id"]
                self._program.send({"type": "control_response", "response": response})
            case "control_response", _ if message["response"]["subtype"] == "error":
                raise self._program.failure(f"it did not start: {message['response']['error']}")
            case "system", "init" if not self._id:
                self._id = message["session_id"]
                self._task.identify(self._id)
            case "system", "session_state_changed":
                self.idle = message["state"] == "idle"
            case "system", "api_retry":
                self._task.spend(UNANSWERED)
            case "stream_event", _ if own:
                self._handle_stream_event(message["event"])
            case "assistant", _:
                if own:
                    self._error = message.get("error")
                if not message.get("error"):
                    self._record_message(message["message"], own)
            case "result", _:
                self.result = message
                self.meter.count_totals(list((message.get("modelUsage") or {}).values()))

    def answer(self, result: JsonObject) -> str:
        """Returns the answer in a result message, or raises `ProviderFailure`."""
        text: str = result.get("result") or ""
        if result["subtype"] == "success" and not result.get("is_error"):
            if text.strip():
                return text
            raise self._program.failure("it ended without an answer")
        signs = (result.get("stop_reason"), result.get("terminal_reason"), self._error)
        cause = "; ".join(result.get("errors") or ()) or text.strip() or result["subtype"]
        known = (_STOP_REASONS[sign] for sign in signs if sign in _STOP_REASONS)
        raise self._program.failure(cause, next(known, "error"))

    async def _respond(self, request: JsonObject) -> JsonObject:
        """Answers a control request. Only requests for permission to use a tool are supported."""
        if request["subtype"] != "can_use_tool":
            return {"subtype": "error", "error": f"{request['subtype']} is not supported"}
        tool, arguments = request["tool_name"], request["input"]
        if tool == "NotebookEdit":
            tool, arguments = "Edit", {**arguments, "file_path": arguments["notebook_path"]}
        decision = {"behavior": "deny", "message": "Permission was denied."}
        if await self._program.ask(tool, arguments):
            decision = {"behavior": "allow", "updatedInput": request["input"]}
        return {"subtype": "success", "response": decision}

    def _handle_stream_event(self, event: JsonObject) -> None:
        if event["type"] == "message_start":
            self._streaming = event["message"]["id"]
            self.meter.count(self._streaming, event["message"].get("usage"))
        elif event["type"] == "message_delta":
            self.meter.count(self._streaming, event.get("usage"))
        elif event["type"] == "content_block_delta" and event["delta"]["type"] == "text_delta":
            self._task.stream(event["delta"]["text"])

    def _record_message(self, message: JsonObject, own: bool) -> None:
        self.meter.count(message["id"], message.get("usage"))
        for block in message["content"]:
            if block["type"] == "tool_use":
                self._task.did(block["name"], block["input"])
            elif block["type"] == "text" and own:
                self._task.say(block["text"])


class _Meter:
    """Reports Claude Code's usage to the task, and counts each token only once.

    Messages give token counts early, but the counts are partial and repeated. A result gives the
    totals and the price.
    """

    def __init__(self, task: Task) -> None:
        self._task, self._cost, self._priced = task, 0.0, True
        self._messages = defaultdict[str, Counter[str]](Counter)
        self._seen, self._spent = Counter[str](), Counter[str]()

    def count(self, message_id: str, usage: JsonObject | None) -> None:
        """Reports the tokens in a message's usage that have not been reported yet."""
        counts = Counter({key: (usage or {}).get(name) or 0 for key, name in _COUNTS.items()})
        self._seen += counts - self._messages[message_id]
        self._messages[message_id] |= counts
        if self._seen - self._spent:
            self._spend(self._seen, 0.0)
            self._priced = False

    def count_totals(self, models: list[JsonObject]) -> None:
        """Reports the tokens and the cost that a result's totals add to what has been reported."""
        if models:
            totals = Counter({key: sum(model[key] for model in models) for key in _COUNTS})
            cost = max(self._cost, sum(model["costUSD"] for model in models))
            self._spend(totals, cost - self._cost)
            self._cost = cost
            self._priced = all(model.get("costBasis") != "unknown" for model in models)

    def close(self) -> None:
        """Marks the run's cost as unknown if some tokens never got a price."""
        if not self._priced:
            self._task.spend(Usage(cost_usd=None))

    def _spend(self, totals: Counter[str], cost: float) -> None:
        new = totals - self._spent
        self._spent += new
        fresh, read, written, output = (new[key] for key in _COUNTS)
        self._task.spend(Usage(fresh + read + written, read, written, output, cost))
