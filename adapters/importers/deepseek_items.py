"""Translates the records of one DeepSeek Harness session into imported items."""

from collections.abc import Iterator, Sequence

from ...domain.events.imported_items import (
    ImportedFailure,
    ImportedItem,
    ImportedPrompt,
    ImportedResponse,
    ImportedRunEnd,
    ImportedToolResult,
    ImportedUsage,
)
from ...domain.values.base import JsonObject
from ...domain.values.messages import Text, ToolCall
from ...domain.values.results import COMPLETED, INTERRUPTED, KILLED, UNFINISHED, Ending, StopReason
from .lines import JsonLine
from .prices import Charge, priced
from .records import (
    failed,
    first_since,
    optional,
    plain,
    string,
    tokens,
    unknown,
)

# A record's type is known if the part before its slash is one of these words.
_FAMILIES = frozenset(
    """
    agent agent-preset approval assistant command compaction deliverables developer feedback goal
    hook image job llm model permission plan reasoning-chunks request sandbox schedule session
    session-log-deepseek step subagent system team text-chunks todo tool tool-call-chunks
    tool-workflow turn user web working-directory workspace
    """.split()  # noqa: SIM905
)
COUNTS = ("inputTokens", "cacheReadTokens", "cacheWriteTokens", "outputTokens")
_PASSING_ERRORS = ("RATE_LIMIT", "SERVER", "TIMEOUT", "TRANSPORT")
_STOP_REASONS: dict[str, StopReason] = {"blocked": "refusal", "max-tokens": "max-tokens"}


class DeepSeekTranslator:
    """Translates one session's records, in order.

    Lines up to line `copied` are skipped. `interrupts` holds the times at which the parent
    interrupted this agent.
    """

    def __init__(self, copied: int, interrupts: Sequence[float]) -> None:
        self._copied, self._interrupts = copied, sorted(interrupts)
        self._model: str | None = None
        self._turn: float | None = None
        # Up to three records describe one failed call. This is true once the first has been read.
        self._has_failed = False

    def translate(self, line: JsonLine) -> Iterator[ImportedItem]:
        number, record = line.number, line.record
        # A record that is not an append only rewrites what the model is sent. It describes nothing
        # that the agent did, so it is skipped.
        if number <= self._copied or record.get("surfaceOp", "append") != "append":
            return
        match record["type"]:
            case "turn/start":
                began, self._turn, self._has_failed = self._turn, record["time"] / 1000, False
                yield from (
                    () if began is None else (ImportedRunEnd(number, self._turn, UNFINISHED),)
                )
            case "turn/end":
                time, reason = record["time"] / 1000, record["data"]["reason"]
                ending, self._turn = self._ending(reason, time), None
                if reason["kind"] == "error" and not self._has_failed:
                    yield self._failure(line, reason.get("error"))
                yield ImportedRunEnd(number, time, ending)
            case "request/header":
                config = record["data"]["header"].get("config") or {}
                self._model = optional(config.get("model")) or self._model
            case "assistant/attempt":
                chunks = [each["chunk"] for each in record["data"]["stream"] if "chunk" in each]
                yield from self._failed_attempt(line, chunks)
                if used := [chunk for chunk in chunks if chunk["type"] == "usage"]:
                    yield self._usage_item(number, record["time"] / 1000, used[-1])
            case "assistant/chunk":
                yield from self._failed_attempt(line, [record["data"]["chunk"]])
            case "llm/retry":
                if not self._has_failed:
                    yield self._failure(line, record["data"].get("failure"), is_retried=True)
                self._has_failed = False
            case "user/message" if is_from_user_or_agent(data := record["data"]):
                is_notice = data["source"]["kind"].startswith("subagent")
                yield ImportedPrompt(
                    number, record["time"] / 1000, plain(data["content"]), is_notice
                )
            case "assistant/message":
                time, message = record["time"] / 1000, record["data"]["message"]
                self._model, self._has_failed = optional(message["source"].get("model")), False
                yield ImportedResponse(
                    number, time, str(number), self._model, tuple(_parts(message))
                )
                yield self._usage_item(number, time, record["data"])
            case "compaction/summary" if record["data"].get("usage"):
                yield self._usage_item(number, record["time"] / 1000, record["data"])
            case "tool/result":
                yield _tool_result(number, record["time"] / 1000, record["data"]["message"])
            case kind if kind.partition("/")[0] not in _FAMILIES:
                yield unknown(line)

    def _usage_item(self, number: int, time: float, data: JsonObject) -> ImportedUsage:
        used = data.get("usage") or {}
        fresh, read, written, output = (tokens(used.get(name)) for name in COUNTS)
        charge = Charge(fresh + read + written, read, written, output)
        model = optional(data.get("model")) or self._model
        return ImportedUsage(number, time, *priced(charge, model, time))

    def _failed_attempt(
        self, line: JsonLine, chunks: list[JsonObject]
    ) -> Iterator[ImportedFailure]:
        """Yields a failure if the model's stream ends with an error."""
        for chunk in chunks:
            if chunk["type"] == "finish" and chunk["reason"]["kind"] == "error":
                yield self._failure(line, chunk["reason"].get("failure"))

    def _failure(
        self, line: JsonLine, error: JsonObject | None, *, is_retried: bool = False
    ) -> ImportedFailure:
        error, time, self._has_failed = error or {}, line.record["time"] / 1000, True
        text = optional(error.get("message")) or optional(error.get("code")) or "API error"
        is_passing = is_retried or error.get("code") in _PASSING_ERRORS
        return ImportedFailure(line.number, time, text, self._model, is_passing)

    def _ending(self, reason: JsonObject, time: float) -> Ending:
        if (kind := string(reason["kind"])) == "completed":
            return COMPLETED
        if kind in ("aborted", "interrupted", "disposed"):
            by = (reason.get("reason") or {}).get("kind", kind)
            asked = first_since(self._interrupts, self._turn or 0)
            was_asked = asked is not None and asked <= time
            return KILLED if by == "disposed" or (by == "parent" and not was_asked) else INTERRUPTED
        message = (reason.get("error") or {}).get("message") or f"its turn ended as {kind}"
        return failed(message, _STOP_REASONS.get(kind, "error"))


def is_from_user_or_agent(message: JsonObject) -> bool:
    """Returns whether a message with the role `user` came from the user or from another agent.

    All other messages with that role are context that the harness adds.
    """
    source = message["source"]
    return source["kind"] == "user" or "senderSessionId" in source


def _parts(message: JsonObject) -> Iterator[Text | ToolCall]:
    for block in message["content"]:
        if block["type"] == "text":
            yield Text(text=block["text"])
        elif block["type"] == "tool-call":
            yield ToolCall(id=block["id"], name=block["name"], arguments=block["arguments"])


def _tool_result(number: int, time: float, message: JsonObject) -> ImportedToolResult:
    result = message if "toolCallId" in message else message["content"][0]
    call_id, text = string(result["toolCallId"]), plain(result["content"])
    return ImportedToolResult(
        number, time, call_id, text, "error" if result.get("isError") else "ok"
    )
