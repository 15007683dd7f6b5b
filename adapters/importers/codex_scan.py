"""The first pass over a file of Codex, which learns about its thread and marks its history."""

import json
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...domain.events.imported_items import Location
from ...domain.values.base import JsonObject
from .codex_items import TURN_STARTS, counts_of, is_response, prompt_of
from .copies import UNIQUE_ID_LENGTH, History
from .lines import JsonLine, read_lines
from .records import LABEL_SOURCE, MALFORMED, first_pass, located, optional, seconds, string

# The first 13 characters of a version 7 UUID encode the time at which it was made.
_TIMED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}(?=-7)")
# A fork writes its copied history all at once. If nothing else shows where the copy ends, it is
# guessed to end this long after the header.
COPY_SECONDS = 1.0


@dataclass(slots=True)
class CodexThread:
    """What the first pass learned about one thread.

    `spawned` holds the id and time of the call that started each child. `closed` holds the times at
    which this thread closed each child. Both are keyed by the child's id or by its agent path, such
    as /root/tests. `label` stays None until the thread has a conversation of its own.
    """

    path: Path
    size: int
    id: str = ""
    ancestors: tuple[str, ...] = ()
    started: float = 0.0
    agent_path: str = "/root"
    role: str | None = None
    label: str | None = None
    location: Location | None = None
    history: History = field(default_factory=History)
    spawned: dict[str, tuple[str, float]] = field(default_factory=dict)
    closed: dict[str, list[float]] = field(default_factory=dict)


def scan(path: Path, size: int, copied: int = 0) -> CodexThread:
    """Scans a file, whose lines up to line `copied` are already known to be a copy."""
    first_pass(read_lines(path), _CodexFileScan(thread := CodexThread(path, size), copied).note)
    return thread


class _CopySigns:
    """Finds what a file shows by itself about where its copied history ends.

    Some signs are certain: the ordinal of the first own record, and, in a fork, a turn whose id is
    older than the thread's. The others are used only if the original's log is missing: a turn that
    began before the thread did, and, as a last resort, being written right after the header.
    """

    def __init__(self, thread: CodexThread, header: JsonObject) -> None:
        meta, self._thread = header["payload"], thread
        self._header_time = seconds(header["timestamp"])
        self._own_ordinal = meta.get("subagent_history_start_ordinal")
        self._own_id = _TIMED_ID.match(thread.id)
        # A thread with a `history_base` refers to its history, and does not copy it.
        may_copy = self._own_ordinal is None and not meta.get("history_base")
        self._is_fork = may_copy and bool(meta.get("forked_from_id"))
        self._is_looking = thread.history.is_in_doubt = may_copy and bool(thread.history.origins)
        self._is_in_burst, self._is_in_older_turn = self._is_fork, False
        self._has_timed_turns = False

    def note(self, number: int, record: JsonObject) -> None:
        history = self._thread.history
        if self._own_ordinal is not None and record["ordinal"] < self._own_ordinal:
            history.copied = number
        if not (self._is_looking or self._is_in_burst):
            return
        time, payload = seconds(record["timestamp"]), record["payload"]
        turn = self._own_id and _TIMED_ID.match(payload.get("turn_id") or "")
        self._has_timed_turns |= bool(turn)
        self._is_in_burst &= not turn and time - self._header_time < COPY_SECONDS
        if self._is_in_burst:
            history.skipped_in_format_1 = number
        if not self._is_looking:
            return
        if turn and self._own_id:
            self._note_turn(is_older=turn[0] < self._own_id[0])
        elif began := payload.get("type") in TURN_STARTS and payload.get("started_at"):
            self._note_turn(is_older=began < int(self._thread.started))
        elif time < self._thread.started - COPY_SECONDS:
            self._note_turn(is_older=True)
        elif payload.get("type") in TURN_STARTS or history.is_in_doubt:
            self._is_in_older_turn, history.is_in_doubt = False, True
        if self._is_looking and (self._is_in_older_turn or self._is_in_burst):
            history.presumed = number
            if self._is_fork and self._has_timed_turns:
                history.copied = number

    def _note_turn(self, *, is_older: bool) -> None:
        self._is_looking = self._is_in_older_turn = is_older
        self._thread.history.is_in_doubt = False


class _CodexMarks:
    """Marks a thread's turns, prompts and responses.

    Codex gives a response no id in older versions. The response is then known by its turn and by
    the running totals that follow it.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._turn = self._prompt = ""
        self._total: tuple[int, ...] | None = None
        self._has_responded = False
        # A response's usage comes after its content, which begins after the last marked record.
        self._last_marked = 0

    def note(self, number: int, record: JsonObject, prompt: str | None) -> None:
        kind, payload = record["type"], record["payload"]
        if kind == "response_item":
            self._has_responded = self._has_responded or is_response(payload)
            if payload["type"] == "agent_message":
                self._mark_prompt(number, str(payload["content"]))
        elif prompt is not None:
            self._mark_prompt(number, prompt)
        elif kind == "turn_context":
            self._turn = optional(payload.get("turn_id")) or self._turn
        elif kind == "token_usage_record":
            self._mark_response(number, payload.get("response_id"), counts_of(payload["usage"]))
        elif payload.get("type") in TURN_STARTS:
            self._turn = optional(payload.get("turn_id")) or ""
            self._mark_prompt(number, str(payload.get("started_at")))
        elif payload.get("type") == "token_count" and (info := payload.get("info")):
            before, self._total = self._total, counts_of(info["total_token_usage"])
            if self._has_responded and self._total != before:
                self._mark_response(number, self._total)

    def _mark_prompt(self, number: int, text: str) -> None:
        self._prompt, self._last_marked = text[:LABEL_SOURCE], number
        identity = f"{self._turn} {self._prompt}" if self._turn else None
        self._history.mark(number, "prompt", identity, is_local=self._is_local)

    def _mark_response(self, number: int, *fields: object) -> None:
        identity = f"{self._turn} {fields} {self._prompt if self._is_local else ''}"
        first = min(max(self._last_marked, self._history.copied) + 1, number)
        self._history.mark(first, "response", identity, is_local=self._is_local)
        self._last_marked = number

    @property
    def _is_local(self) -> bool:
        return len(self._turn) < UNIQUE_ID_LENGTH


class _CodexFileScan:
    """The first pass over one file, which fills in a `CodexThread`."""

    def __init__(self, thread: CodexThread, copied: int) -> None:
        self._thread, self._copied = thread, copied
        self._signs: _CopySigns | None = None
        self._marks = _CodexMarks(thread.history)
        self._spawning: dict[str, float] = {}
        self._closing: dict[str, tuple[set[str], float]] = {}

    def note(self, line: JsonLine) -> None:
        thread, (number, _, record) = self._thread, line
        if self._signs is None:
            thread.history.copied = number
            if record["type"] == "session_meta":
                self._header(record)
            return
        self._signs.note(number, record)
        self._marks.note(number, record, prompt := prompt_of(record))
        if record["type"] == "session_meta":
            # A copy includes the header of its original.
            self._add_origins(record["payload"].get("id"), record["payload"].get("forked_from_id"))
        elif number <= max(self._copied, thread.history.copied):
            thread.label = None
        elif prompt is not None:
            thread.label = thread.label or prompt[:LABEL_SOURCE]
        elif record["type"] == "response_item":
            self._item(record["payload"], seconds(record["timestamp"]))
        elif record["type"] == "turn_context":
            thread.location = thread.location or located(record["payload"].get("cwd"))

    def _header(self, record: JsonObject) -> None:
        thread, meta = self._thread, record["payload"]
        own_id, fields = string(meta["id"]), meta
        with suppress(*MALFORMED):
            fields = meta["source"]["subagent"]["thread_spawn"] | meta
        if parent := optional(fields.get("parent_thread_id")):
            root = optional(meta.get("session_id"))
            thread.ancestors = (
                (parent, root) if root and root not in (parent, own_id) else (parent,)
            )
        thread.started = seconds(meta.get("timestamp") or record["timestamp"])
        thread.agent_path = optional(fields.get("agent_path")) or thread.agent_path
        thread.id, thread.role = own_id, optional(fields.get("agent_role"))
        git = meta["git"] if isinstance(meta.get("git"), dict) else {}
        thread.location = located(meta.get("cwd"), git.get("branch"))
        self._add_origins(meta.get("forked_from_id"), parent)
        self._signs = _CopySigns(thread, record)

    def _add_origins(self, *ids: object) -> None:
        history = self._thread.history
        for origin in filter(None, map(optional, ids)):
            if origin != self._thread.id and origin not in history.origins:
                history.origins += (origin,)

    def _item(self, item: JsonObject, time: float) -> None:
        thread = self._thread
        if item["type"] == "agent_message" or item.get("role") == "assistant" or "call_id" in item:
            thread.label = thread.label or ""
        if item.get("name") == "spawn_agent":
            self._spawning[string(item["call_id"])] = time
        elif item.get("name") == "close_agent":
            arguments = json.loads(item["arguments"])
            target = arguments.get("target") or arguments["id"]
            keys = {target, posixpath.join(thread.agent_path, target)}
            self._closing[item["call_id"]] = keys, time
            for key in keys:
                thread.closed.setdefault(key, []).append(time)
        elif closing := self._closing.pop(item.get("call_id", ""), None):
            # Closing a child that had already ended stops nothing, so the call is forgotten.
            if {"completed", "errored"} & json.loads(item["output"])["previous_status"].keys():
                for key in closing[0]:
                    thread.closed[key].remove(closing[1])
        elif (asked := self._spawning.pop(item.get("call_id", ""), None)) is not None:
            answer = json.loads(item["output"])
            thread.spawned[answer.get("agent_id") or answer["task_name"]] = item["call_id"], asked
