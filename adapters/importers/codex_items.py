"""Translates the records of one Codex thread into imported items."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from ...domain.events.imported_items import (
    ImportedFailure,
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
from ...domain.values.results import COMPLETED, INTERRUPTED, KILLED, UNFINISHED
from .copies import UNIQUE_ID_LENGTH
from .lines import JsonLine
from .prices import Charge, Terms, priced
from .records import (
    LABEL_SOURCE,
    MALFORMED,
    Recent,
    failed,
    first_since,
    optional,
    plain,
    seconds,
    string,
    tokens,
    translated,
    unknown,
)

TURN_STARTS = ("task_started", "turn_started")

_ORDINARY_TIERS = ("default", "auto", "standard")
_COUNTS = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
_BOOKKEEPING = ("session_meta", "world_state", "compacted", "inter_agent_communication_metadata")
_UNREAD_ITEMS = (
    "additional_tools",
    "compaction",
    "ghost_snapshot",
    "reasoning",
)


def prompt_of(record: JsonObject) -> str | None:
    """Returns the prompt in a record, or None if the record holds no prompt.

    Prompts are taken from `event_msg` records and not from messages, because the context that the
    harness adds also has the role `user`.
    """
    payload = record["payload"]
    if record["type"] != "event_msg":
        return None
    if payload["type"] == "user_message":
        return string(payload["message"])
    if payload["type"] == "item_completed" and payload["item"]["type"] == "UserMessage":
        return plain(payload["item"]["content"])
    return None


def is_response(item: JsonObject) -> bool:
    """Returns whether a response item is a model's answer or a model's call of a tool."""
    return item.get("role") == "assistant" or item["type"] in _CALLS


def counts_of(usage: JsonObject) -> tuple[int, ...]:
    """Returns the token counts in the order of the fields of a `Charge`."""
    return tuple([tokens(usage.get(name)) for name in _COUNTS])


class _SeenCounts:
    """The token counts that one file has given for each turn, which show when a turn is repeated.

    A turn is known by its id. If the id is short or missing, the prompt must be the same too.
    """

    def __init__(self) -> None:
        self._turn = ""
        # This is the turn's latest prompt or, before it has one, its start time.
        self._prompt: object = None
        # This counts the prompts and turns so far. Each key has the count at its first occurrence.
        self._starts = 0
        self._seen: Recent[int, int] = Recent()

    def note_start(self, event: JsonObject) -> None:
        self._turn, self._prompt = optional(event.get("turn_id")) or "", event.get("started_at")
        self._starts += 1

    def note_context(self, context: JsonObject) -> None:
        if (turn := context.get("turn_id")) != self._turn and optional(turn):
            self._turn, self._starts = str(turn), self._starts + 1

    def note_prompt(self, prompt: str) -> None:
        self._prompt, self._starts = prompt[:LABEL_SOURCE], self._starts + 1

    def is_repeated(self, kind: str, counts: tuple[int, ...]) -> bool:
        """Notes counts of one kind, and returns whether an earlier copy of the turn had them."""
        prompt = str(self._prompt) if len(self._turn) < UNIQUE_ID_LENGTH else ""
        if (first := self._seen.get(key := hash((kind, self._turn, prompt, counts)))) is None:
            self._seen[key] = first = self._starts
        return first != self._starts


class CodexTranslator:
    """Translates one thread's records, in order.

    The lines up to line `copied` give only the settings and the totals with which the thread began.
    `closed` holds the times at which the parent closed this agent.
    """

    def __init__(self, copied: int, closed: Sequence[float]) -> None:
        self._copied, self._closed = copied, sorted(closed)
        self._model: str | None = None
        self._terms: Terms = ()
        # These say which of the vendor's own tools have run since usage was last reported.
        self._searches, self._has_made_images = 0, False
        # This is when the current turn began. Older versions mark neither the start nor the end of
        # a turn, so `_answer` then holds the ending that the latest answer implies.
        self._turn: float | None = None
        self._marks_turns = False
        self._answer: ImportedRunEnd | None = None
        self._error: str | None = None
        # Messages that arrive between turns wait here, because the agent reads them in its next
        # turn.
        self._waiting: list[ImportedPrompt] = []
        self._response: str | None = None
        self._has_responded = False
        self._billed: Recent[str, None] = Recent()
        self._total: tuple[int, ...] | None = None
        self._copied_total: tuple[int, ...] | None = None
        self._seen = _SeenCounts()
        # This is the total of a repeated turn, if no new total has come since.
        self._repeated_total: tuple[int, ...] | None = None

    def items(self, lines: Iterable[JsonLine | UnreadableLine]) -> Iterator[ImportedItem]:
        """Yields the items of all the lines, and then the last run's ending if it is known."""
        yield from translated(lines, self._translate)
        if self._answer:
            yield self._answer._replace(line=None)
        elif (time := self._closed_since_the_turn_began()) is not None:
            yield ImportedRunEnd(None, time, KILLED)

    def _translate(self, line: JsonLine) -> Iterator[ImportedItem]:
        kind = line.record["type"]
        if line.number <= self._copied:
            with suppress(*MALFORMED):
                self._note_copy(line.record)
            return
        if kind not in ("event_msg", "response_item", "token_usage_record", "turn_context"):
            yield from () if kind in _BOOKKEEPING else (unknown(line),)
            return
        payload, time = line.record["payload"], seconds(line.record["timestamp"])
        if kind == "turn_context":
            self._seen.note_context(payload)
            self._note_settings(payload, is_whole=False)
        elif kind == "token_usage_record":
            response, counts = payload.get("response_id"), counts_of(payload["usage"])
            if response in self._billed if response else self._seen.is_repeated("usage", counts):
                self._forget_extras()
            else:
                self._billed[response or ""] = None
                yield self._usage_item(line.number, time, counts)
        elif kind == "response_item":
            yield from self._item(line, time, payload)
        elif (prompt := prompt_of(line.record)) is not None:
            yield from (self._answer._replace(line=line.number),) if self._answer else ()
            self._answer = self._response = None
            self._seen.note_prompt(prompt)
            yield ImportedPrompt(line.number, time, prompt)
        else:
            yield from self._event(line.number, time, payload)

    def _note_copy(self, record: JsonObject) -> None:
        payload = record["payload"]
        if record["type"] == "turn_context":
            self._seen.note_context(payload)
            self._note_settings(payload, is_whole=False)
        elif (prompt := prompt_of(record)) is not None:
            self._seen.note_prompt(prompt)
        elif payload["type"] in TURN_STARTS:
            self._seen.note_start(payload)
        elif payload["type"] == "thread_settings_applied":
            self._note_settings(payload["thread_settings"], is_whole=True)
        elif payload["type"] == "token_count":
            self._copied_total = counts_of(payload["info"]["total_token_usage"])
            self._seen.is_repeated("total", self._copied_total)

    def _note_settings(self, settings: JsonObject, *, is_whole: bool) -> None:
        """Notes the model and the service tier. Whole settings without a tier mean the default."""
        self._model = optional(settings.get("model")) or self._model
        if is_whole or "service_tier" in settings:
            tier = optional(settings.get("service_tier"))
            self._terms = (("service_tier", tier),) if tier and tier not in _ORDINARY_TIERS else ()

    def _event(self, number: int, time: float, event: JsonObject) -> Iterator[ImportedItem]:
        match event["type"]:
            case kind if kind in TURN_STARTS:
                self._seen.note_start(event)
                if self._turn is not None or self._answer:
                    yield ImportedRunEnd(number, time, COMPLETED if self._answer else UNFINISHED)
                yield from (prompt._replace(line=number, time=time) for prompt in self._waiting)
                self._turn, self._marks_turns, self._waiting = time, True, []
                self._answer = self._error = self._response = None
            case "error":
                self._error = string(event["message"])
                if self._turn is not None or not self._marks_turns:
                    yield self._failure(number, time, self._error)
            case "stream_error":
                details = optional(event.get("additional_details"))
                text = ": ".join(filter(None, (string(event["message"]), details)))
                yield self._failure(number, time, text, is_passing=True)
            case "thread_settings_applied":
                self._note_settings(event["thread_settings"], is_whole=True)
            case "task_complete" | "turn_complete":
                error = event["error"]["message"] if event.get("error") else None
                if error and self._error is None:
                    yield self._failure(number, time, string(error))
                error = error or (None if event.get("last_agent_message") else self._error)
                self._turn = self._answer = None
                yield ImportedRunEnd(number, time, failed(error) if error else COMPLETED)
            case "turn_aborted":
                closed = self._closed_since_the_turn_began()
                self._turn = self._answer = None
                yield ImportedRunEnd(
                    number, time, KILLED if closed and closed <= time else INTERRUPTED
                )
            case "token_count" if event.get("info") and not self._billed:
                yield from self._usage_from_totals(number, time, event["info"])

    def _item(self, line: JsonLine, time: float, item: JsonObject) -> Iterator[ImportedItem]:
        number, kind = line.number, string(item["type"])
        if kind == "message" and item["role"] == "assistant":
            yield self._response_part(number, time, Text(text=plain(item["content"])))
            self._answer = None if self._marks_turns else ImportedRunEnd(number, time, COMPLETED)
        elif kind in _CALLS:
            arguments = item.get("arguments") or item.get("input") or item.get("action") or {}
            name = item.get("name") or kind.removesuffix("_call")
            self._answer = None
            yield self._response_part(
                number, time, ToolCall(id=item["call_id"], name=name, arguments=arguments)
            )
        elif kind in _RESULTS:
            output, self._response = item.get("output", ""), None
            text = json.dumps(output) if isinstance(output, dict) else plain(output)
            yield ImportedToolResult(number, time, string(item["call_id"]), text, "ok")
        elif kind == "agent_message":
            is_from_ancestor = item["recipient"].startswith(f"{item['author']}/")
            yield from self._deliver(
                ImportedPrompt(number, time, plain(item["content"]), notice=not is_from_ancestor)
            )
        elif kind == "message":
            if (text := plain(item["content"])).startswith("<subagent_notification>"):
                yield from self._deliver(ImportedPrompt(number, time, text, notice=True))
        elif kind == "web_search_call":
            # Opening a page that a search found is not billed as another search.
            self._searches += (item.get("action") or {}).get("type", "search") == "search"
        elif kind == "image_generation_call":
            self._has_made_images = True
        elif kind not in _UNREAD_ITEMS:
            yield unknown(line, kind)

    def _failure(
        self, number: int, time: float, error: str, *, is_passing: bool = False
    ) -> ImportedFailure:
        self._response = None
        return ImportedFailure(number, time, error, self._model, is_passing)

    def _deliver(self, prompt: ImportedPrompt) -> Iterator[ImportedPrompt]:
        """Yields a message from another agent, or keeps it for the next turn if no turn is open."""
        self._response = None
        if self._turn is None:
            self._waiting.append(prompt)
        else:
            yield prompt

    def _response_part(self, number: int, time: float, part: Text | ToolCall) -> ImportedResponse:
        self._response, self._has_responded = self._response or str(number), True
        return ImportedResponse(number, time, self._response, self._model, (part,))

    def _usage_from_totals(
        self, number: int, time: float, info: JsonObject
    ) -> Iterator[ImportedUsage]:
        """Yields the usage that a `token_count` event adds to the previous running total.

        Codex may repeat a total, start from the total of the thread that was forked, or restart the
        total from zero. After a repeated turn, the totals may go on from that turn's or from the
        total before it.
        """
        before, total = self._total, counts_of(info["total_token_usage"])
        if self._seen.is_repeated("total", total):
            self._repeated_total = None if total == before else total
            self._forget_extras()
            return
        if total == self._repeated_total:
            return
        self._total, last = total, info.get("last_token_usage")
        if total == (before or self._copied_total) or not self._has_responded:
            return
        # Only `last_token_usage` can show whether the first total includes the copied total.
        before = before or (None if last else self._copied_total)
        added = before and tuple(now - then for now, then in zip(total, before, strict=True))
        if not added or min(added) < 0 or (last and self._repeated_total):
            added = counts_of(last) if last else total
        self._repeated_total = None
        yield self._usage_item(number, time, added)

    def _usage_item(self, number: int, time: float, counts: tuple[int, ...]) -> ImportedUsage:
        total_input, read, written, output = counts
        unlisted = "image generation" if self._has_made_images else None
        charge = Charge(
            total_input, read, written, output, 0, self._searches, self._terms, unlisted
        )
        self._response = None
        self._forget_extras()
        return ImportedUsage(number, time, *priced(charge, self._model, time))

    def _forget_extras(self) -> None:
        self._searches, self._has_made_images = 0, False

    def _closed_since_the_turn_began(self) -> float | None:
        began = self._turn
        return None if began is None else first_since(self._closed, began)
