"""Links the agents in Claude Code's files to their parents, and to the logs that they copied.

`claude_scan.py` finds the agents in a file, and `claude_items.py` translates their records.
"""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ...domain.events.imported_items import ExternalName, ForeignLog, ImportedItem, UnreadableLine
from ...domain.values.base import JsonObject
from ...engine.importing.earlier_imports import EarlierImport
from .claude_items import ChildEnding, ClaudeTranslator
from .claude_scan import AgentKeys, ClaudeThread, DelegationCall, scan
from .copies import assign_copies
from .lines import MIB, JsonLine, Refused, read_lines
from .records import optional


@dataclass(slots=True)
class _ClaudeSessionIndex:
    """What the records of one session's agents say about their children.

    The calls are indexed by their own id, by the child's id and by the hash of their prompt.
    `notified` holds, for each child's id, the ending in its latest task notification.
    """

    calls: dict[str, DelegationCall] = field(default_factory=dict)
    by_child: dict[str, DelegationCall] = field(default_factory=dict)
    by_prompt: dict[int, deque[DelegationCall]] = field(default_factory=dict)
    notified: dict[str, ChildEnding] = field(default_factory=dict)

    def add(self, thread: ClaudeThread) -> None:
        for call in thread.calls.values():
            if self.calls.setdefault(call.id, call) is call:
                self.by_prompt.setdefault(call.prompt_hash, deque()).append(call)
                if call.child:
                    self.by_child.setdefault(call.child, call)
        for child, ending in thread.notified.items():
            if self.notified.setdefault(child, ending).time < ending.time:
                self.notified[child] = ending


class ClaudeCode:
    """The `LogFormat` of Claude Code."""

    def __init__(self) -> None:
        self._files: list[list[ClaudeThread]] = []
        self._sessions: dict[str, _ClaudeSessionIndex] = defaultdict(_ClaudeSessionIndex)

    def recognises(self, record: JsonObject) -> bool:
        return "sessionId" in record or "leafUuid" in record

    def add(self, path: Path, size: int) -> bool:
        if threads := scan(path, size, {}):
            self._files.append(threads)
        return bool(threads)

    def logs(
        self, earlier: Mapping[str, EarlierImport], skip: Callable[[Path], None]
    ) -> list[ForeignLog]:
        threads = [thread for file in self._files for thread in file]
        marked = [[thread.history.copied for thread in file] for file in self._files]
        threads.sort(key=lambda each: (each.replays_its_parent, each.started, each.last_time))
        assign_copies("claude-code", ((each.name, each.history) for each in threads), earlier)
        threads = []
        for file, before in zip(self._files, marked, strict=True):
            has_more_copies = before != [thread.history.copied for thread in file]
            threads += (own := _without_copies(file) if has_more_copies else file)
            if not own:
                skip(file[0].path)
        # Of two files of one agent, the longer knows more about the agent's calls.
        for thread in sorted(threads, key=lambda thread: (thread.replays_its_parent, -thread.size)):
            self._sessions[thread.session].add(thread)
        return [self._log(thread) for thread in sorted(threads, key=lambda thread: thread.started)]

    def _log(self, thread: ClaudeThread) -> ForeignLog:
        session, meta = self._sessions[thread.session], _meta(thread)
        call = self._call_of(thread, meta.get("toolUseId")) if thread.key else None
        ancestors = [ExternalName(thread.session)] if thread.key else []
        if parent := meta.get("parentAgentId") or (call and call.caller):
            ancestors.insert(0, ExternalName(parent, thread.session))
        verdicts = filter(None, (call.verdict if call else None, session.notified.get(thread.key)))
        verdict = max(verdicts, key=lambda each: each.time, default=None)
        call_id = call.id if call else meta.get("toolUseId")
        return ForeignLog(
            source="claude-code",
            name=thread.name,
            ancestors=tuple(ancestors),
            label=meta.get("description") or (call and call.label) or thread.label or "(no prompt)",
            started=thread.started,
            path=str(thread.path),
            size=thread.size,
            items=partial(_items, thread, verdict, awaited=call is not None),
            agent_type=meta.get("agentType") or (call.agent_type if call else None),
            call_id=call_id,
            location=thread.location,
            identities=thread.history.identities(),
            origins=thread.history.origins,
            warnings=thread.history.warnings,
        )

    def _call_of(self, thread: ClaudeThread, call_id: str | None) -> DelegationCall | None:
        """Finds the call that started a child.

        A call that failed or is still open does not name its child, so it is matched by its prompt.
        """
        session = self._sessions[thread.session]
        call = session.calls.get(call_id) if call_id else session.by_child.get(thread.key)
        if call is None and call_id is None:
            candidates = session.by_prompt.get(thread.prompt_hash or 0, deque())
            while candidates and candidates[0].taken:
                candidates.popleft()
            call = candidates[0] if candidates else None
        if call:
            call.taken = True
        return call


def _without_copies(threads: list[ClaudeThread]) -> list[ClaudeThread]:
    """Scans a file again, so that its agents take no label, time or child from what they copied.

    An agent that has nothing of its own is dropped, unless the store already holds it.
    """
    copied = {thread.key: thread.history.copied for thread in threads}
    try:
        again = scan(threads[0].path, threads[0].size, copied)
    except (OSError, Refused):  # The error is reported when the file is imported.
        return threads
    found = {thread.key: thread for thread in again}
    kept: list[ClaudeThread] = []
    for thread in threads:
        if thread.key in found or thread.history.is_stored:
            scanned = found.get(thread.key) or replace(thread, calls={}, notified={})
            kept.append(replace(scanned, history=thread.history, leads=not kept))
    return kept


def _meta(thread: ClaudeThread) -> dict[str, str]:
    """Returns the text fields of the `.meta.json` file beside a child's file.

    Older versions of Claude Code write few fields there, or no such file.
    """
    if thread.key and thread.leads:
        meta_file = thread.path.with_name(f"{thread.path.name.partition('.')[0]}.meta.json")
        with suppress(OSError, ValueError, AttributeError, RecursionError):
            if meta_file.is_file() and meta_file.stat().st_size <= MIB:
                fields = json.loads(meta_file.read_bytes()).items()
                return {name: value for name, value in fields if optional(value)}
    return {}


def _lines(thread: ClaudeThread) -> Iterator[JsonLine | UnreadableLine]:
    """Yields the agent's own lines, without the history that it copied.

    The first agent of a file also gets the unreadable lines and the records that have no `uuid`.
    """
    keys, copied = AgentKeys(), thread.history.copied
    for line in read_lines(thread.path) if thread.leads else _lines_in_spans(thread):
        if isinstance(line, UnreadableLine):
            yield from (line,) if thread.leads else ()
        elif keys.of(line.record) == thread.key:
            if line.number > copied:
                yield line
        elif thread.leads and "uuid" not in line.record:
            yield line


def _lines_in_spans(thread: ClaudeThread) -> Iterator[JsonLine | UnreadableLine]:
    for span in thread.spans:
        for line in read_lines(thread.path, span.first, span.offset):
            if isinstance(line, JsonLine) and line.number > span.last:
                break
            yield line


def _items(
    thread: ClaudeThread, verdict: ChildEnding | None, *, awaited: bool
) -> Iterator[ImportedItem]:
    translator = ClaudeTranslator(thread.key, verdict, awaited=awaited)
    return thread.history.counted(translator.items(_lines(thread)))
