"""Finds the sessions in DeepSeek Harness's files, and translates them into imported items."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ...domain.events.imported_items import (
    ExternalName,
    ForeignLog,
    ImportedFailure,
    ImportedItem,
    ImportedPrompt,
    ImportedResponse,
    ImportedRunEnd,
    ImportedToolResult,
    ImportedUsage,
    Location,
)
from ...domain.values.base import JsonObject
from ...domain.values.messages import Text, ToolCall
from ...domain.values.results import COMPLETED, INTERRUPTED, KILLED, UNFINISHED, Ending, StopReason
from ...engine.importing.earlier_imports import EarlierImport
from .copies import UNIQUE_ID_LENGTH, History, assign_copies
from .lines import JsonLine, read_lines
from .prices import Charge, priced
from .records import (
    LABEL_SOURCE,
    failed,
    first_pass,
    first_since,
    located,
    optional,
    plain,
    string,
    token_sum,
    tokens,
    translated,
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
_COUNTS = ("inputTokens", "cacheReadTokens", "cacheWriteTokens", "outputTokens")
_PASSING_ERRORS = ("RATE_LIMIT", "SERVER", "TIMEOUT", "TRANSPORT")
_STOP_REASONS: dict[str, StopReason] = {"blocked": "refusal", "max-tokens": "max-tokens"}


@dataclass(slots=True)
class _DeepSeekLog:
    """What the first pass learned about one session.

    `calls` holds the time and id of each delegation, keyed by its description. `interrupts` holds
    the times at which this session interrupted each child, keyed by the child's id.
    """

    path: Path
    size: int
    id: str = ""
    version: int = 0
    parent: str | None = None
    started: float = 0.0
    label: str | None = None
    location: Location | None = None
    history: History = field(default_factory=History)
    calls: dict[str, list[tuple[float, str]]] = field(default_factory=dict)
    interrupts: dict[str, list[float]] = field(default_factory=dict)


class DeepSeek:
    """The `LogFormat` of DeepSeek Harness."""

    def __init__(self) -> None:
        self._sessions: list[_DeepSeekLog] = []

    def recognises(self, record: JsonObject) -> bool:
        return record["type"] == "session" and "createdAt" in record

    def add(self, path: Path, size: int) -> bool:
        first_pass(read_lines(path), _DeepSeekFileScan(session := _DeepSeekLog(path, size)).note)
        if session.label is not None:
            self._sessions.append(session)
        return session.label is not None

    def logs(
        self, earlier: Mapping[str, EarlierImport], skip: Callable[[Path], None]
    ) -> list[ForeignLog]:
        """Returns a log for each session, from the session's file with the newest format.

        A session that was converted to a newer format may still have its old file as well.
        """
        by_id = {s.id: s for s in sorted(self._sessions, key=lambda s: (s.version, s.size))}
        in_order = sorted(by_id.values(), key=lambda session: session.started)
        histories = ((ExternalName(session.id), session.history) for session in in_order)
        assign_copies("deepseek", histories, earlier)
        return [_log(session, by_id.get(session.parent or "")) for session in in_order]


class _DeepSeekFileScan:
    """The first pass over one file, which fills in a `_DeepSeekLog`.

    The harness calls the history that a fork copied its *seed*.
    """

    def __init__(self, session: _DeepSeekLog) -> None:
        self._session = session
        self._is_seeded, self._seed_length = False, 0

    def note(self, line: JsonLine) -> None:
        session, record, kind = self._session, line.record, line.record["type"]
        self._mark(line)
        if not session.id:
            session.history.copied = line.number
            if kind == "session":
                self._header(record)
        elif kind == "session/end-seed" and record["data"].get("inherited"):
            # A fork of a fork also copies the first fork's marker, so the last marker counts.
            session.history.copied, session.label, self._is_seeded = line.number, None, False
            session.calls.clear()
        elif self._is_seeded or record["seq"] < self._seed_length:
            session.history.copied = line.number
        elif kind == "subagent/descriptor":
            session.label = optional(record["data"].get("label")) or session.label
        elif (
            kind == "user/message" and not session.label and _is_from_user_or_agent(record["data"])
        ):
            session.label = plain(record["data"]["content"])[:LABEL_SOURCE]
        elif kind == "tool/call":
            self._call(record["data"], record["time"] / 1000)

    def _mark(self, line: JsonLine) -> None:
        kind, history = line.record["type"], self._session.history
        if kind == "assistant/message":
            message_id = optional(line.record["data"]["message"].get("id")) or ""
            is_unique = len(message_id) >= UNIQUE_ID_LENGTH
            total = token_sum(line.record["data"].get("usage"), _COUNTS)
            history.mark(line.number, "response", message_id if is_unique else None, tokens=total)
        elif kind in ("turn/start", "compaction/summary"):
            history.mark(line.number, "prompt", None)

    def _header(self, header: JsonObject) -> None:
        session = self._session
        session.started, session.version = header["createdAt"] / 1000, int(header.get("version", 0))
        self._seed_length = int(header.get("seedLength") or 0)
        self._is_seeded = bool(header.get("isSeeded"))
        # A fork that a user made names the session that it came from, but is not its child.
        is_fork = self._is_seeded or self._seed_length
        if header.get("origin") == "subagent" or header.get("delegationDepth") or not is_fork:
            session.parent = optional(header.get("parentSession"))
        if origin := optional(header.get("parentSession")):
            session.history.origins = (origin,)
        session.id, session.location = string(header["id"]), located(header.get("cwd"))

    def _call(self, call: JsonObject, time: float) -> None:
        if call["name"].startswith("subagent"):
            label = json.loads(call["arguments"])["description"]
            self._session.calls.setdefault(label, []).append((time, string(call["callId"])))
        elif call["name"] == "interrupt_agent":
            child = json.loads(call["arguments"])["agent_id"]
            self._session.interrupts.setdefault(child, []).append(time)


class _DeepSeekTranslator:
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
            case "user/message" if _is_from_user_or_agent(data := record["data"]):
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
        fresh, read, written, output = (tokens(used.get(name)) for name in _COUNTS)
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


def _is_from_user_or_agent(message: JsonObject) -> bool:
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


def _log(session: _DeepSeekLog, parent: _DeepSeekLog | None) -> ForeignLog:
    calls = parent.calls.get(session.label or "", []) if parent else []
    interrupts = parent.interrupts.get(session.id, []) if parent else []
    return ForeignLog(
        source="deepseek",
        name=ExternalName(session.id),
        ancestors=(ExternalName(session.parent),) if session.parent else (),
        label=session.label or "(no prompt)",
        started=session.started,
        path=str(session.path),
        size=session.size,
        items=partial(_items, session, interrupts),
        call_id=calls.pop(0)[1] if calls and calls[0][0] <= session.started else None,
        location=session.location,
        identities=session.history.identities(),
        origins=session.history.origins,
        warnings=session.history.warnings,
    )


def _items(session: _DeepSeekLog, interrupts: Sequence[float]) -> Iterator[ImportedItem]:
    translator = _DeepSeekTranslator(session.history.copied, interrupts)
    return session.history.counted(translated(read_lines(session.path), translator.translate))
