"""Finds the threads in Codex's files, and links each child to its parent.

A thread is Codex's word for one agent's conversation. `codex_items.py` translates its records.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ...domain.events.imported_items import ExternalName, ForeignLog, ImportedItem, UnreadableLine
from ...domain.values.base import JsonObject
from .codex_items import CodexTranslator, prompt_of
from .lines import JsonLine, read_lines
from .records import LABEL_SOURCE, MALFORMED, first_pass, optional, seconds, string

# The first 13 characters of a version 7 UUID encode the time at which it was made.
_TIMED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}(?=-7)")
# A fork writes its copied history all at once. A record that comes at least this long after the
# header is therefore the fork's own.
COPY_SECONDS = 1.0


@dataclass(slots=True)
class _CodexThread:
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
    # This is the last line of the header, or of the history copied from another thread.
    copied: int = 0
    spawned: dict[str, tuple[str, float]] = field(default_factory=dict)
    closed: dict[str, list[float]] = field(default_factory=dict)


class Codex:
    """The `LogFormat` of Codex."""

    def __init__(self) -> None:
        self._threads: list[_CodexThread] = []

    def recognises(self, record: JsonObject) -> bool:
        return bool(record["type"] == "session_meta")

    def add(self, path: Path, size: int) -> bool:
        first_pass(read_lines(path), _CodexFileScan(thread := _CodexThread(path, size)).note)
        if thread.label is not None:
            self._threads.append(thread)
        return thread.label is not None

    def logs(self, is_imported: Callable[[ForeignLog], bool]) -> list[ForeignLog]:
        by_id = {thread.id: thread for thread in sorted(self._threads, key=lambda t: t.size)}
        return [
            _log(thread, by_id.get(thread.ancestors[0]) if thread.ancestors else None)
            for thread in by_id.values()
        ]


class _CodexFileScan:
    """The first pass over one file, which fills in a `_CodexThread`."""

    def __init__(self, thread: _CodexThread) -> None:
        self._thread = thread
        self._own_ordinal: int | None = None
        self._is_copying = self._has_timed_turns = False
        self._header_time = 0.0
        self._spawning: dict[str, float] = {}
        self._closing: dict[str, tuple[set[str], float]] = {}

    def note(self, line: JsonLine) -> None:
        thread, record = self._thread, line.record
        if not thread.id:
            if record["type"] == "session_meta":
                self._header(record)
            thread.copied = line.number
        elif self._is_copy(record):
            thread.copied = line.number
        elif (prompt := prompt_of(record)) is not None:
            thread.label = thread.label or prompt[:LABEL_SOURCE]
        elif record["type"] == "response_item":
            self._item(record["payload"], seconds(record["timestamp"]))

    def _header(self, record: JsonObject) -> None:
        thread, meta = self._thread, record["payload"]
        own_id, self._header_time = string(meta["id"]), seconds(record["timestamp"])
        fields = meta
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
        self._own_ordinal = meta.get("subagent_history_start_ordinal")
        self._is_copying = bool(meta.get("forked_from_id")) and not meta.get("history_base")

    def _is_copy(self, record: JsonObject) -> bool:
        """Returns whether a fork copied this record from another thread.

        The header may give the ordinal of the thread's first own record. Otherwise, the copy ends
        at the first turn that is newer than the thread. If the ids hold no times, it ends after
        `COPY_SECONDS`.
        """
        if self._own_ordinal is not None:
            return bool(record["ordinal"] < self._own_ordinal)
        if self._is_copying:
            turn = _TIMED_ID.match(record["payload"].get("turn_id") or "")
            if turn and (own := _TIMED_ID.match(self._thread.id)):
                self._has_timed_turns, self._is_copying = True, turn[0] < own[0]
            elif not self._has_timed_turns:
                self._is_copying = seconds(record["timestamp"]) - self._header_time < COPY_SECONDS
        return self._is_copying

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


def _log(thread: _CodexThread, parent: _CodexThread | None) -> ForeignLog:
    spawned, closed = (parent.spawned, parent.closed) if parent else ({}, {})
    call_id, asked = spawned.get(thread.id) or spawned.get(thread.agent_path) or (None, 0.0)
    task = thread.agent_path.removeprefix("/root").rpartition("/")[2]
    return ForeignLog(
        source="codex",
        name=ExternalName(thread.id),
        ancestors=tuple(map(ExternalName, thread.ancestors)),
        label=task or thread.label or "(no prompt)",
        started=max(thread.started, asked),
        path=str(thread.path),
        size=thread.size,
        items=partial(_items, thread, closed.get(thread.id) or closed.get(thread.agent_path, [])),
        agent_type=thread.role,
        call_id=call_id,
    )


def _items(thread: _CodexThread, closed: list[float]) -> Iterator[ImportedItem]:
    return CodexTranslator(closed).items(
        line
        for line in read_lines(thread.path)
        if isinstance(line, UnreadableLine) or line.number > thread.copied
    )
