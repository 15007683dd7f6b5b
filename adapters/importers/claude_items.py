"""Translates the records of one Claude Code agent into imported items."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...domain.events.imported_items import (
    ImportedItem,
    ImportedPrompt,
    ImportedResponse,
    ImportedRunEnd,
    ImportedToolResult,
    ImportedUsage,
    UnreadableLine,
)
from ...domain.values.base import JsonObject
from ...domain.values.messages import Text, ToolCall
from ...domain.values.results import COMPLETED, INTERRUPTED, KILLED, Ending
from ...domain.values.usage import NO_USAGE, Usage
from .lines import JsonLine
from .prices import priced
from .records import Recent, failed, optional, plain, seconds, string, tokens, translated, unknown

INTERRUPTION = "[Request interrupted by user"
NOTIFICATION = "<task-notification>"
# These types of record are ignored, because they do not show what an agent received, did or spent.
BOOKKEEPING = frozenset(
    """
    agent-color agent-name agent-setting ai-title api-request api-request-blob api-request-route
    api-request-shape atis-latch attribution-snapshot bridge-session call-started
    content-replacement cost-state custom-title file-history-delta file-history-snapshot
    fork-context-ref last-prompt mode permission-mode pr-link progress queue-operation summary
    system tag tools-used worktree-state
    """.split()  # noqa: SIM905
)

_COMMAND = ("<command-name>", "<command-message>")
_LOCAL = ("<local-command-", "<bash-input>", "<bash-stdout>", "<bash-stderr>")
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
    blocks = blocks_of(record)
    if record.get("isCompactSummary") or (record.get("isMeta") and not record.get("origin")):
        return None
    if any(block["type"] == "tool_result" for block in blocks):
        return None
    text = plain(blocks)
    return None if text.startswith(_LOCAL) else text


def is_command(prompt: str) -> bool:
    """Returns whether the prompt is a slash command."""
    return prompt.startswith(_COMMAND)


class ClaudeTranslator:
    """Translates one agent's records, in order.

    `awaited` is true if a parent's call started the agent, so that the parent's log will say how
    the agent ended. `verdict` is the ending that the parent's log gives, if it gives any yet.
    """

    def __init__(self, verdict: ChildEnding | None, *, awaited: bool) -> None:
        self._verdict, self._awaited = verdict, awaited
        self._seen: Recent[str, None] = Recent()
        self._billed: Recent[str, tuple[tuple[int, ...], Usage]] = Recent()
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

    def _translate(self, line: JsonLine) -> Iterator[ImportedItem]:
        record = line.record
        if (kind := record["type"]) not in ("user", "assistant", "attachment"):
            yield from () if kind in BOOKKEEPING else (unknown(line),)
            return
        if uuid := record.get("uuid"):
            if uuid in self._seen:
                return
            self._seen[uuid] = None
        if kind == "assistant":
            yield from self._assistant(line.number, seconds(record["timestamp"]), record)
        elif kind == "user":
            yield from self._user(line.number, seconds(record["timestamp"]), record)
        elif (attached := record["attachment"])["type"] == "queued_command":
            yield from self._prompt(
                line.number, seconds(record["timestamp"]), plain(attached["prompt"])
            )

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
        parts = tuple(_parts(blocks))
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
            yield ImportedRunEnd(number, time, failed(plain(blocks)))
            return
        yield ImportedResponse(number, time, response, model, parts)
        self._has_tool_calls |= any(part.type == "tool_call" for part in parts)
        self._has_content |= bool(parts) or not blocks
        # Older versions omit the stop reason. A response that calls no tool then ends the run.
        self._has_stop_reason = (reason := message.get("stop_reason")) is not None
        ending = _OUT_OF_TOKENS if reason == "max_tokens" else _ENDINGS.get(reason or "end_turn")
        self._end = (
            ImportedRunEnd(number, time, ending) if ending and not self._has_tool_calls else None
        )
        if (
            usage := self._added_usage(response, model, time, message.get("usage") or {})
        ) != NO_USAGE:
            yield ImportedUsage(number, time, usage)

    def _added_usage(
        self, response: str, model: str | None, time: float, used: JsonObject
    ) -> Usage:
        """Returns the usage that this line adds to the earlier lines of the same response.

        Each line of a response repeats the response's token counts, which may have grown.
        """
        reported = (
            used.get("input_tokens"),
            used.get("cache_read_input_tokens"),
            used.get("cache_creation_input_tokens"),
            used.get("output_tokens"),
            (used.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"),
        )
        known, before = self._billed.get(response, ((0,) * len(reported), NO_USAGE))
        if (counts := tuple(map(max, known, map(tokens, reported)))) == known:
            return NO_USAGE
        fresh, read, written, output, for_an_hour = counts
        now = priced(Usage(fresh + read + written, read, written, output), model, time, for_an_hour)
        self._billed[response] = counts, now
        return Usage(
            now.input_tokens - before.input_tokens,
            read - before.cache_read_tokens,
            written - before.cache_write_tokens,
            output - before.output_tokens,
            now.cost_usd and round(now.cost_usd - (before.cost_usd or 0), 12),
        )


def was_cancelled(result: JsonObject) -> bool:
    """Returns whether a tool result says that the user interrupted or rejected the call."""
    refusals = (INTERRUPTION, "The user doesn't want to")
    return bool(result.get("is_error")) and plain(result.get("content")).startswith(refusals)


def _parts(blocks: list[JsonObject]) -> Iterator[Text | ToolCall]:
    for block in blocks:
        if block["type"] == "text":
            yield Text(text=block["text"])
        elif block["type"] == "tool_use":
            yield ToolCall(id=block["id"], name=block["name"], arguments=block["input"])
