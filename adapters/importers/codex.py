"""Links the threads in Codex's files to their parents, and to the threads that they copied.

A thread is Codex's word for one agent's conversation. `codex_scan.py` learns about the thread in a
file, and `codex_items.py` translates its records.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...domain.events.imported_items import ExternalName, ForeignLog, ImportedItem
from ...domain.values.base import JsonObject
from ...engine.importing.earlier_imports import EarlierImport
from .codex_items import CodexTranslator
from .codex_scan import CodexThread, scan
from .copies import assign_copies
from .lines import Refused, read_lines


class Codex:
    """The `LogFormat` of Codex."""

    def __init__(self) -> None:
        self._threads: list[CodexThread] = []

    def recognises(self, record: JsonObject) -> bool:
        return bool(record["type"] == "session_meta")

    def add(self, path: Path, size: int) -> bool:
        if (thread := scan(path, size)).label is not None:
            self._threads.append(thread)
        return thread.label is not None

    def logs(
        self, earlier: Mapping[str, EarlierImport], skip: Callable[[Path], None]
    ) -> list[ForeignLog]:
        by_id = {thread.id: thread for thread in sorted(self._threads, key=lambda t: t.size)}
        threads = sorted(by_id.values(), key=lambda thread: thread.started)
        marked = [thread.history.copied for thread in threads]
        assign_copies("codex", ((ExternalName(each.id), each.history) for each in threads), earlier)
        for thread, before in zip(threads, marked, strict=True):
            if thread.history.copied != before:
                by_id[thread.id] = _without_copy(thread)
            if by_id[thread.id].label is None and not thread.history.is_stored:
                skip(by_id.pop(thread.id).path)
        return [
            _log(thread, by_id.get(thread.ancestors[0]) if thread.ancestors else None)
            for thread in by_id.values()
        ]


def _without_copy(thread: CodexThread) -> CodexThread:
    """Scans a file again, so that its thread takes no label or child from what it copied."""
    try:
        again = scan(thread.path, thread.size, thread.history.copied)
    except (OSError, Refused):  # The error is reported when the file is imported.
        return thread
    return replace(thread, label=again.label, spawned=again.spawned, closed=again.closed)


def _log(thread: CodexThread, parent: CodexThread | None) -> ForeignLog:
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
        location=thread.location,
        identities=thread.history.identities(),
        origins=thread.history.origins,
        warnings=thread.history.warnings,
    )


def _items(thread: CodexThread, closed: list[float]) -> Iterator[ImportedItem]:
    translator = CodexTranslator(thread.history.copied, closed)
    return thread.history.counted(translator.items(read_lines(thread.path)))
