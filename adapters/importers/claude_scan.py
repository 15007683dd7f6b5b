"""The first pass over a file of Claude Code, which finds the agents that the file holds."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...domain.events.imported_items import ExternalName, Location
from ...domain.values.base import JsonObject
from ...domain.values.results import COMPLETED, INTERRUPTED, KILLED
from .claude_items import NOTIFICATION, ChildEnding, blocks_of, is_command, prompt_of, was_cancelled
from .claude_usage import total_tokens
from .copies import UNIQUE_ID_LENGTH, History
from .lines import JsonLine, read_lines
from .records import (
    LABEL_SOURCE,
    Recent,
    failed,
    first_pass,
    located,
    optional,
    plain,
    seconds,
    string,
)

# The agents that answer a side question or write a summary have ids that begin with these words.
_REPLAYING = ("aside_question", "side_question", "acompact", "compact")
_MESSAGES = ("user", "assistant")
# A child's pass reads through at most this many lines of other agents. It seeks past a longer gap.
_LONGEST_GAP = 20
_NOTIFIED = re.compile(r"<task-id>([^<]*)</task-id>.*?<status>(\w+)</status>", re.DOTALL)
_NOTIFIED_ENDINGS = {
    "completed": COMPLETED,
    "killed": KILLED,
    "stopped": KILLED,
    "failed": failed("its parent was told that it failed"),
}


@dataclass(slots=True)
class _LineSpan:
    """A part of a file: the number and offset of its first line, and the number of its last."""

    first: int
    offset: int
    last: int


@dataclass(slots=True)
class DelegationCall:
    """A call of the `Agent` or `Task` tool, which starts a child.

    `caller` is the key of the agent that made the call. `child` and `verdict` are the child's id
    and its ending, as far as the call's result gives them. `taken` is true once the call has been
    matched with a child.
    """

    id: str
    caller: str
    label: str | None
    agent_type: str | None
    prompt_hash: int
    child: str | None = None
    verdict: ChildEnding | None = None
    taken: bool = False


@dataclass(slots=True)
class ClaudeThread:
    """What the first pass learned about one agent, and where the agent's lines are in its file.

    `key` is the agent's id, or "" for a session's main agent. `spans` cover the agent's lines, from
    its first message on. `label` stays None until the agent has a conversation of its own.
    `notified` holds, for each child's id, the ending in its latest task notification.
    """

    path: Path
    size: int
    key: str
    session: str
    started: float
    spans: list[_LineSpan]
    history: History
    last_time: float = 0.0
    # These are the id of the latest response, its first line, and its latest line's `usage`.
    last_response: str | None = None
    response_line: int = 0
    response_usage: object = None
    label: str | None = None
    prompt_hash: int | None = None
    location: Location | None = None
    calls: dict[str, DelegationCall] = field(default_factory=dict)
    notified: dict[str, ChildEnding] = field(default_factory=dict)
    # This is true for the first agent of a file. That agent's pass reads the whole file, so that
    # each bad line is reported once.
    leads: bool = False

    @property
    def name(self) -> ExternalName:
        return ExternalName(self.key, self.session) if self.key else ExternalName(self.session)

    @property
    def replays_its_parent(self) -> bool:
        return self.key.startswith(_REPLAYING)


class AgentKeys:
    """Works out which agent each record of a file belongs to.

    In the oldest layout, a child has no id. Its key is then the `uuid` of its first record, and its
    other records are found through their `parentUuid`.
    """

    def __init__(self) -> None:
        self._chains: Recent[str, str] = Recent()

    def of(self, record: JsonObject) -> str:
        if not record.get("isSidechain"):
            return ""
        if key := optional(record.get("agentId")):
            return key
        uuid, parent = optional(record.get("uuid")), optional(record.get("parentUuid"))
        key = self._chains.get(parent or "") or uuid or ""
        self._chains[uuid or ""] = key if uuid else ""
        return key


def scan(path: Path, size: int, copied: Mapping[str, int]) -> list[ClaudeThread]:
    """Returns the agents in a file that have a conversation of their own, and not only a copy.

    `copied` holds, by an agent's key, the last line that is already known to be a copy.
    """
    file = _ClaudeFileScan(path, size, copied)
    first_pass(read_lines(path), file.note)
    return file.finish()


class _ClaudeFileScan:
    """The first pass over one file."""

    def __init__(self, path: Path, size: int, copied: Mapping[str, int]) -> None:
        self._path, self._size, self._copied = path, size, copied
        self._threads: dict[str, ClaudeThread] = {}
        self._keys = AgentKeys()
        self._opened: float | None = None

    def note(self, line: JsonLine) -> None:
        number, offset, record = line
        key, kind = self._keys.of(record), record["type"]
        if thread := self._threads.get(key):
            if number - (span := thread.spans[-1]).last > _LONGEST_GAP:
                thread.spans.append(_LineSpan(number, offset, number))
            else:
                span.last = number
        if kind in _MESSAGES:
            time, session = seconds(record["timestamp"]), string(record["sessionId"])
            if thread is None:
                spans = [_LineSpan(number, offset, number)]
                thread = ClaudeThread(self._path, self._size, key, session, time, spans, History())
                thread.history.origins = (session,) if key else ()
                thread.history.is_in_doubt = thread.replays_its_parent
                self._threads[key] = thread
            elif not key and session != thread.session:
                thread.session = session
                _forget_up_to(thread, number - 1)
            self._note_message(thread, number, record, time)
        elif kind == "attachment" and thread:
            if prompt := record["attachment"].get("prompt"):
                _note_notice(thread, plain(prompt), seconds(record["timestamp"]))
        elif kind == "queue-operation" and not self._threads:
            self._opened = self._opened or seconds(record["timestamp"])

    def finish(self) -> list[ClaudeThread]:
        copied = own.history.copied if (own := self._threads.get("")) else 0
        threads = [
            thread
            for thread in self._threads.values()
            if thread.label is not None and (thread is own or thread.spans[0].first > copied)
        ]
        for thread in threads:
            thread.response_usage = None  # Only the pass needs it, and a thread may be pickled.
        if threads:
            threads[0].leads = True
        return threads

    def _note_message(
        self, thread: ClaudeThread, number: int, record: JsonObject, time: float
    ) -> None:
        thread.last_time, prompt = time, None
        if is_response := record["type"] == "assistant":
            _mark_response(thread, number, record)
        elif (prompt := prompt_of(record)) is not None:
            uuid = optional(record.get("uuid"))
            thread.history.mark(number, "prompt", uuid and f"{uuid} {prompt[:LABEL_SOURCE]}")
        if self._is_copy(thread, number, record, time):
            _forget_up_to(thread, number)
            return
        thread.location = thread.location or located(record.get("cwd"), record.get("gitBranch"))
        if is_response:
            thread.label = thread.label or ""
            _note_calls(thread, record)
        elif prompt is not None:
            _note_prompt(thread, prompt, time)
        elif thread.calls:
            _note_results(thread, record, time)

    def _is_copy(self, thread: ClaudeThread, number: int, record: JsonObject, time: float) -> bool:
        """Returns whether this record is known to be copied from another agent's log.

        A fork may mark the record as another session's, or the record may be older than its file.
        """
        if number <= self._copied.get(thread.key, 0):
            return True
        if thread.key:
            return False
        if record.get("forkedFrom") or record.get("requestSessionId") not in (None, thread.session):
            return True
        return thread.label is None and self._opened is not None and time < self._opened


def _forget_up_to(thread: ClaudeThread, number: int) -> None:
    """Notes that the agent's lines up to this one are a copy, and say nothing about it."""
    thread.history.copied, thread.label, thread.location = number, None, None
    thread.calls.clear()
    thread.notified.clear()


def _mark_response(thread: ClaudeThread, number: int, record: JsonObject) -> None:
    """Marks the first line of a response. A copy may have another `uuid`, time and request id."""
    message, history = record["message"], thread.history
    response, used = string(message.get("id") or record["uuid"]), message.get("usage")
    if response == thread.last_response:
        if used != thread.response_usage:
            thread.response_usage = used
            history.raise_tokens(thread.response_line, total_tokens(message))
        return
    thread.last_response, thread.response_line, thread.response_usage = response, number, used
    total = total_tokens(message)
    if len(response) >= UNIQUE_ID_LENGTH:
        history.mark(number, "response", response, tokens=total)
        return
    # The id is not the vendor's, and may recur, so something else must be the same too.
    said = f"{response} {message['content']} {(used or {}).get('input_tokens')}"
    history.mark(number, "response", said, is_local=True, tokens=total)
    history.mark(number, "response", f"{said} {record['timestamp']}", tokens=total)
    if uuid := optional(record.get("uuid")):
        history.mark(number, "response", f"{said} {uuid}", tokens=total)


def _note_prompt(thread: ClaudeThread, prompt: str, time: float) -> None:
    _note_notice(thread, prompt, time)
    if thread.label is None and thread.history.copied:
        thread.started = time
    if not thread.label and not is_command(prompt):
        thread.label, thread.prompt_hash = prompt[:LABEL_SOURCE], hash(prompt)


def _note_calls(thread: ClaudeThread, record: JsonObject) -> None:
    for block in blocks_of(record):
        if block["type"] == "tool_use" and block["name"] in ("Agent", "Task"):
            arguments, call_id = block["input"], string(block["id"])
            label, agent_type = map(optional, map(arguments.get, ("description", "subagent_type")))
            call = DelegationCall(
                call_id, thread.key, label, agent_type, hash(arguments.get("prompt"))
            )
            thread.calls.setdefault(call_id, call)


def _note_results(thread: ClaudeThread, record: JsonObject, time: float) -> None:
    for block in blocks_of(record):
        if call := thread.calls.get(block.get("tool_use_id", "")):
            details = result if isinstance(result := record.get("toolUseResult"), dict) else {}
            if child := optional(details.get("agentId")):
                call.child, call.taken = child, True
            if was_cancelled(block):
                call.verdict = ChildEnding(time, INTERRUPTED)
            elif block.get("is_error"):
                call.verdict = ChildEnding(time, failed(plain(block.get("content"))))
            elif details.get("status", "completed") == "completed":
                call.verdict = ChildEnding(time, COMPLETED)


def _note_notice(thread: ClaudeThread, text: str, time: float) -> None:
    found = text.startswith(NOTIFICATION) and _NOTIFIED.search(text, endpos=LABEL_SOURCE)
    if found and (ending := _NOTIFIED_ENDINGS.get(found[2])):
        thread.notified[found[1]] = ChildEnding(time, ending)
