"""Translates the records of one Claude Code agent into imported items."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...domain.events.imported_items import (
    ImportedFailure,
    ImportedItem,
    ImportedPrompt,
    ImportedResponse,
    ImportedRunEnd,
    ImportedToolResult,
    UnreadableLine,
)
from ...domain.values.base import JsonObject
from ...domain.values.messages import Text, ToolCall
from ...domain.values.results import COMPLETED, INTERRUPTED, KILLED, Ending
from .claude_usage import ClaudeUsage
from .lines import JsonLine
from .records import Recent, failed, optional, plain, seconds, string, translated, unknown

INTERRUPTION = "[Request interrupted by user"
NOTIFICATION = "<task-notification>"
# These types of record are ignored, because they do not show what an agent received, did or spent.
BOOKKEEPING = frozenset(
    """
    agent-color agent-name agent-setting ai-title api-request-blob api-request-route
    api-request-shape atis-latch attribution-snapshot bridge-session call-started
    content-replacement cost-state custom-title file-history-delta file-history-snapshot
    fork-context-ref last-prompt mode permission-mode pr-link progress queue-operation summary
    tag tools-used worktree-state
    """.split()  # noqa: SIM905
)

_COMMAND = ("<command-name>", "<command-message>")
_LOCAL = ("<local-command-", "<bash-input>", "<bash-stdout>", "<bash-stderr>")
# These are the sources of the requests of an agent's own conversation, as opposed to a title's.
_OWN_REQUESTS = ("sdk", "repl_main_thread", "agent:")
_ENDINGS = {
    "end_turn": COMPLETED,
    "stop_sequence": COMPLETED,
    "refusal": failed("the model refused", "refusal"),
}
_OUT_OF_TOKENS = failed("the model ran out of output tokens", "max-tokens")


class ChildEnding(NamedTuple):
    """How and when a child ended, according to its parent's log."""

    time: float
    ending: Ending


def blocks_of(record: JsonObject) -> list[JsonObject]:
    """Returns the content blocks of a record's message. A plain string becomes one text block."""
    content = record["message"]["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def prompt_of(record: JsonObject) -> str | None:
    """Returns the prompt in a `user` record.

    Returns None if the record holds a tool result, or text that the harness added by itself.
    """
    for block in (blocks := blocks_of(record)):
        if block["type"] == "tool_result":
            return None
    if record.get("isCompactSummary") or (record.get("isMeta") and not record.get("origin")):
        return None
    text = plain(blocks)
    return None if text.startswith(_LOCAL) else text


def is_command(prompt: str) -> bool:
    """Returns whether the prompt is a slash command."""
    return prompt.startswith(_COMMAND)


class ClaudeTranslator:
    """Translates one agent's records, in order.

    `key` is the agent's id, or "" for a session's main agent. `awaited` is true if a parent's call
    started the agent, so that the parent's log will say how the agent ended. `verdict` is the
    ending that the parent's log gives, if it gives any yet.
    """

    def __init__(self, key: str, verdict: ChildEnding | None, *, awaited: bool) -> None:
        self._key, self._verdict, self._awaited = key, verdict, awaited
        self._seen: Recent[str, None] = Recent()
        self._usage = ClaudeUsage()
        # This is the model of the latest request or response. An error does not name its model.
        self._model: str | None = None
        self._last_prompt_time = 0.0
        # A slash command is a prompt only if the model answers it.
        self._command: ImportedPrompt | None = None
        self._response: str | None = None
        self._has_tool_calls = self._has_content = self._has_stop_reason = False
        # This ending is held back, because more of the same response may follow.
        self._end: ImportedRunEnd | None = None

    def items(self, lines: Iterable[JsonLine | UnreadableLine]) -> Iterator[ImportedItem]:
        """Yields the items of all the lines, and then the last run's ending if it is known."""
        yield from translated(lines, self._translate)
        verdict = (
            self._verdict
            if self._verdict and self._verdict.time >= self._last_prompt_time
            else None
        )
        answered = self._end if self._has_content else None
        if answered and self._has_stop_reason:
            yield answered
        elif verdict and verdict.ending is not COMPLETED:
            yield ImportedRunEnd(None, *verdict)
        elif answered and (verdict or not self._awaited):
            yield answered

    def _translate(self, line: JsonLine) -> Iterable[ImportedItem]:
        number, _, record = line
        if (kind := record["type"]) == "api-request":
            self._note_request(record)
            return ()
        if kind not in ("user", "assistant", "attachment", "system"):
            return () if kind in BOOKKEEPING else (unknown(line),)
        if uuid := record.get("uuid"):
            if uuid in self._seen:
                return ()
            self._seen[uuid] = None
        if kind == "assistant":
            return self._assistant(number, seconds(record["timestamp"]), record)
        if kind == "user":
            return self._user(number, seconds(record["timestamp"]), record)
        if kind == "system":
            if record.get("subtype") == "api_error":
                return (self._retried_call(number, seconds(record["timestamp"]), record),)
        elif (attached := record["attachment"])["type"] == "queued_command":
            return self._prompt(number, seconds(record["timestamp"]), plain(attached["prompt"]))
        return ()

    def _note_request(self, record: JsonObject) -> None:
        is_own = (optional(record.get("querySource")) or "").startswith(_OWN_REQUESTS)
        if is_own and (record.get("agentId") or "") == self._key:
            self._model = optional((record.get("params") or {}).get("model")) or self._model

    def _retried_call(self, number: int, time: float, record: JsonObject) -> ImportedFailure:
        # A call after a run's last answer, such as one for a summary, still belongs to that run.
        self._end = self._end and self._end._replace(line=number, time=time)
        error = _error_text(record.get("error")) or _error_text(record.get("cause"))
        return ImportedFailure(number, time, error or "API error", self._model, is_passing=True)

    def _user(self, number: int, time: float, record: JsonObject) -> Iterator[ImportedItem]:
        for block in blocks_of(record):
            if block["type"] == "tool_result":
                call_id, text = string(block["tool_use_id"]), plain(block.get("content"))
                if was_cancelled(block):
                    yield ImportedToolResult(number, time, call_id, text, "cancelled")
                else:
                    outcome = block.get("is_error")
                    yield ImportedToolResult(
                        number, time, call_id, text, "error" if outcome else "ok"
                    )
        if (prompt := prompt_of(record)) is None:
            return
        if prompt.startswith(INTERRUPTION):
            yield from self._flush_end() if self._has_stop_reason else ()
            self._end = self._command = None
            yield ImportedRunEnd(
                number, time, KILLED if record.get("interruptedBySystem") else INTERRUPTED
            )
        elif is_command(prompt):
            self._command = ImportedPrompt(number, time, prompt)
        else:
            yield from self._prompt(number, time, prompt)

    def _prompt(self, number: int, time: float, text: str) -> Iterator[ImportedItem]:
        yield from self._flush_end()
        self._last_prompt_time, self._command = time, None
        yield ImportedPrompt(number, time, text, notice=text.startswith(NOTIFICATION))

    def _flush_end(self) -> Iterator[ImportedRunEnd]:
        """Yields the ending that was held back, if there is one."""
        end, self._end = self._end, None
        yield from (end,) if end else ()

    def _assistant(self, number: int, time: float, record: JsonObject) -> Iterator[ImportedItem]:
        message, blocks = record["message"], blocks_of(record)
        response, model = string(message.get("id") or record["uuid"]), optional(message["model"])
        is_error = record.get("isApiErrorMessage")
        if model == "<synthetic>" and not is_error:
            return
        parts = _parts(blocks)
        if response != self._response:
            if self._command or (
                self._has_stop_reason and self._end and self._end.ending is COMPLETED
            ):
                yield from self._flush_end()
            yield from (self._command,) if self._command else ()
            self._response, self._command, self._end = response, None, None
            self._has_tool_calls = self._has_content = False
        if is_error:
            self._end = None
            yield ImportedFailure(number, time, error := plain(blocks), self._model)
            yield ImportedRunEnd(number, time, failed(error))
            return
        self._model = model
        yield ImportedResponse(number, time, response, model, parts)
        self._has_tool_calls |= ToolCall in map(type, parts)
        self._has_content |= bool(parts) or not blocks
        # Older versions omit the stop reason. A response that calls no tool then ends the run.
        self._has_stop_reason = (reason := message.get("stop_reason")) is not None
        ending = _OUT_OF_TOKENS if reason == "max_tokens" else _ENDINGS.get(reason or "end_turn")
        self._end = (
            ImportedRunEnd(number, time, ending) if ending and not self._has_tool_calls else None
        )
        yield from self._usage.added_by(number, time, response, record)


def was_cancelled(result: JsonObject) -> bool:
    """Returns whether a tool result says that the user interrupted or rejected the call."""
    refusals = (INTERRUPTION, "The user doesn't want to")
    return bool(result.get("is_error")) and plain(result.get("content")).startswith(refusals)


def _parts(blocks: list[JsonObject]) -> tuple[Text | ToolCall, ...]:
    parts: list[Text | ToolCall] = []
    for block in blocks:
        if block["type"] == "text":
            parts.append(Text(text=block["text"]))
        elif block["type"] == "tool_use":
            parts.append(ToolCall(id=block["id"], name=block["name"], arguments=block["input"]))
    return tuple(parts)


def _error_text(error: object) -> str:
    """Returns the text of a retried error. Older versions nest it, or give only a code."""
    if not isinstance(error, dict):
        return optional(error) or ""
    if text := optional(error.get("formatted")) or optional(error.get("message")):
        return text
    detail = _error_text(error.get("error") or error.get("cause")) or error.get("code")
    return " ".join(str(part) for part in (error.get("status"), detail) if part)
