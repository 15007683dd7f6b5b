"""Finds the sessions in DeepSeek Harness's files, and links each to its parent.

`deepseek_items.py` translates their records.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ...domain.events.imported_items import (
    ExternalName,
    ForeignLog,
    ImportedItem,
    Location,
)
from ...domain.values.base import JsonObject
from ...engine.importing.earlier_imports import EarlierImport
from .copies import UNIQUE_ID_LENGTH, History, assign_copies
from .deepseek_items import COUNTS, DeepSeekTranslator, is_from_user_or_agent
from .lines import JsonLine, read_lines
from .records import (
    LABEL_SOURCE,
    first_pass,
    located,
    optional,
    plain,
    string,
    token_sum,
    translated,
)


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
        elif kind == "user/message" and not session.label and is_from_user_or_agent(record["data"]):
            session.label = plain(record["data"]["content"])[:LABEL_SOURCE]
        elif kind == "tool/call":
            self._call(record["data"], record["time"] / 1000)

    def _mark(self, line: JsonLine) -> None:
        kind, history = line.record["type"], self._session.history
        if kind == "assistant/message":
            message_id = optional(line.record["data"]["message"].get("id")) or ""
            is_unique = len(message_id) >= UNIQUE_ID_LENGTH
            total = token_sum(line.record["data"].get("usage"), COUNTS)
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
    translator = DeepSeekTranslator(session.history.copied, interrupts)
    return session.history.counted(translated(read_lines(session.path), translator.translate))
