"""Generates synthetic Claude Code logs, for measuring `retinue import`.

The agent of each session reads, edits and delegates. As in real logs, each block of a response is
on its own line, and each of those lines repeats the response's usage. Each child has a log file and
a meta file in its session's folder.

    python benchmarks/logs.py FOLDER EVENTS
"""

import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any
from uuid import UUID

# How many events the import creates for each agent, run, response and tool call in a log.
EVENTS_OF_AGENT, EVENTS_OF_RUN, EVENTS_OF_RESPONSE, EVENTS_OF_CALL = 6, 5, 2, 2

PROJECTS = ("shop", "billing", "search", "mobile")
TOOLS = {"Read": "file_path", "Grep": "pattern", "Edit": "new_string", "Bash": "command"}
MODELS = {
    None: "claude-sonnet-4-5",
    "general-purpose": "claude-sonnet-4-5",
    "Explore": "claude-haiku-4-5",
    "Plan": "claude-opus-4-1",
}
VOCABULARY = (
    "add cache check config error find fix handler import index invoice module order parser query "
    "request retry return route schema session test the timeout user value where with worker"
)
WORDS = VOCABULARY.split()
DELEGATING, FAILING, DEEPEST = 0.15, 0.05, 2


def write_logs(folder: Path, events: int) -> None:
    """Writes logs that import to about `events` events. The same number gives the same files."""
    history = _History(events)
    while history.events_left > 0:
        project = folder / "projects" / f"-home-user-{history.random.choice(PROJECTS)}"
        lead = _Agent(history, project / history.uuid())
        for _ in range(history.random.randint(1, 6)):
            if history.events_left > 0:
                lead.run(history.text(40))
        lead.save(lead.session.with_suffix(".jsonl"))


class _History:
    """The state that all agents share: the random generator, the clock and the events left."""

    def __init__(self, events: int) -> None:
        self.events_left, self.random = events, Random(0)
        self._time = datetime(2026, 1, 5, 9, tzinfo=UTC)

    def uuid(self) -> str:
        return str(UUID(int=self.random.getrandbits(128), version=4))

    def id(self, prefix: str) -> str:
        return prefix + self.random.randbytes(8).hex()

    def text(self, words: int) -> str:
        return " ".join(self.random.choices(WORDS, k=self.random.randint(words // 2, words * 2)))

    def tick(self) -> str:
        self._time += timedelta(seconds=self.random.uniform(0.05, 3))
        return self._time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class _Agent:
    def __init__(
        self, history: _History, session: Path, kind: str | None = None, depth: int = 0
    ) -> None:
        self.session, self.id = session, history.id("a") if depth else None
        self._history, self._model, self._depth = history, MODELS[kind], depth
        self._records: list[dict[str, Any]] = []
        self._cached = 12_000
        history.events_left -= EVENTS_OF_AGENT

    def run(self, prompt: str) -> str | None:
        """Generates the records of one run, and returns its answer, or None if the model failed."""
        history, random = self._history, self._history.random
        history.events_left -= EVENTS_OF_RUN
        self._write("user", message={"role": "user", "content": prompt})
        for _ in range(random.randint(1, 10)):
            if history.events_left > 0:
                self._step()
        if self._depth and random.random() < FAILING:
            content = [{"type": "text", "text": "API Error: 529 Overloaded"}]
            message = {"id": history.uuid(), "model": "<synthetic>", "content": content}
            self._write("assistant", message=message, isApiErrorMessage=True)
            return None
        self._respond(answer := history.text(80), [])
        return answer

    def save(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(json.dumps(record) + "\n" for record in self._records))

    def _step(self) -> None:
        history = self._history
        calls = [self._call() for _ in range(history.random.choice((1, 1, 1, 2, 3)))]
        history.events_left -= EVENTS_OF_CALL * len(calls)
        self._respond(history.text(15), calls)
        for call in calls:
            if call["name"] == "Agent":
                self._delegate(call["id"], call["input"])
            else:
                self._result(call["id"], history.text(150), {"interrupted": False})
        self._write("attachment", attachment={"type": "total_tokens_reminder"})

    def _call(self) -> dict[str, Any]:
        history, random = self._history, self._history.random
        if self._depth < DEEPEST and random.random() < DELEGATING / (1 + 4 * self._depth):
            kind = random.choice([kind for kind in MODELS if kind])
            order = {"description": history.text(3), "prompt": history.text(60)}
            name, arguments = "Agent", order | {"subagent_type": kind}
        else:
            name = random.choice(list(TOOLS))
            arguments = {TOOLS[name]: history.text(10)}
        return {"type": "tool_use", "id": history.id("toolu_"), "name": name, "input": arguments}

    def _delegate(self, call_id: str, order: dict[str, str]) -> None:
        child = _Agent(self._history, self.session, order["subagent_type"], self._depth + 1)
        answer = child.run(order["prompt"])
        child.save(file := self.session / "subagents" / f"agent-{child.id}.jsonl")
        meta = {
            "agentType": order["subagent_type"],
            "description": order["description"],
            "toolUseId": call_id,
            **({"parentAgentId": self.id} if self.id else {}),
        }
        file.with_suffix(".meta.json").write_text(json.dumps(meta))
        if answer is None:
            self._result(call_id, "The agent failed.", "Error: the agent failed", is_error=True)
        else:
            self._result(call_id, answer, {"status": "completed", "agentId": child.id})

    def _respond(self, text: str, calls: list[dict[str, Any]]) -> None:
        history, random = self._history, self._history.random
        history.events_left -= EVENTS_OF_RESPONSE
        usage = {
            "input_tokens": random.randint(3, 40),
            "cache_read_input_tokens": self._cached,
            "cache_creation_input_tokens": (written := random.randint(100, 1_500)),
            "output_tokens": random.randint(40, 600),
        }
        self._cached += written
        message = {
            "id": history.id("msg_"),
            "role": "assistant",
            "model": self._model,
            "stop_reason": "tool_use" if calls else "end_turn",
            "usage": usage,
        }
        for block in ({"type": "text", "text": text}, *calls):
            self._write("assistant", message=message | {"content": [block]})

    def _result(self, call_id: str, text: str, details: object, *, is_error: bool = False) -> None:
        block = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        message = {"role": "user", "content": [block | {"is_error": is_error}]}
        self._write("user", message=message, toolUseResult=details)

    def _write(self, kind: str, **fields: object) -> None:
        record = {
            "parentUuid": self._records[-1]["uuid"] if self._records else None,
            "isSidechain": self.id is not None,
            **({"agentId": self.id} if self.id else {}),
            "type": kind,
            **fields,
            "uuid": self._history.uuid(),
            "timestamp": self._history.tick(),
            "cwd": self.session.parent.name.replace("-", "/"),
            "sessionId": self.session.name,
            "version": "2.1.358",
        }
        self._records.append(record)


if __name__ == "__main__":
    write_logs(Path(sys.argv[1]), int(sys.argv[2]))
