"""A table of Claude Code's settings and of tool calls, and the means to play it to two programs.

Each group in `table.yaml` has the settings of one project, and calls under three headings:

- `runs`: both Claude Code and Retinue run the call.
- `blocked`: neither program runs the call.
- `stricter`: only Claude Code runs the call. The calls are listed under the heading of
  docs/guides/claude-code-and-codex.md that gives the reason.

A call is a line with a tool's name and its main argument, which may go on in indented lines. Nobody
is there to approve a call, so a call that needs approval is blocked.

`$WORK` and `$HOME` stand for the project's and the user's folders.
"""

import json
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from support.model_server import Call, ModelServer
from support.repositories import make_repository, sh

_FILES = (
    *(".env", ".env.local", "README.md", "src/app.py", "src/.env", "src/secrets/deep.txt"),
    *("secrets/key.txt", "secrets/old/key.txt", "docs/guide.md", "docs/a b.md", "cert.pem"),
    *("vendor/lib.py", "lib/vendor/lib.py"),
)
# These programs are replaced by one that does nothing.
_STUBS = ("pytest", "npm", "npx", "curl", "wget", "make", "docker", "sudo", "deploy")
_SETTINGS = {
    "project": "$WORK/.claude/settings.json",
    "local": "$WORK/.claude/settings.local.json",
    "user": "$HOME/.claude/settings.json",
    "mcp": "$WORK/.mcp.json",
}
_ARGUMENTS = {
    "Bash": lambda text: {"command": text},
    "Read": lambda text: {"file_path": text},
    "Write": lambda text: {"file_path": text, "content": "written\n"},
    "Edit": lambda text: {"file_path": text, "old_string": "content", "new_string": "content."},
    "Grep": lambda text: {"pattern": "content", "path": text},
    "Glob": lambda text: {"pattern": "*", "path": text},
}
# A command that ran and failed begins or ends with one of these.
_FAILED_AFTER_RUNNING = ("Exit code ", "Exit status ")


@dataclass
class Group:
    """The settings of one project, and the calls to make in that project."""

    name: str
    mode: str | None = None
    # The folder, below the project, in which the programs start.
    start_in: str = "."
    files: dict[str, str] = field(default_factory=dict)
    project: dict | None = None
    local: dict | None = None
    user: dict | None = None
    mcp: dict | None = None
    runs: str = ""
    blocked: str = ""
    stricter: dict[str, str] = field(default_factory=dict)

    @property
    def flags(self) -> list[str]:
        return ["--permission-mode", self.mode] if self.mode else []

    @property
    def only_claude_code_runs(self) -> list[str]:
        return [call for text in self.stricter.values() for call in _rows(text)]

    @property
    def both_run(self) -> list[str]:
        return _rows(self.runs)

    @property
    def calls(self) -> list[str]:
        return [*_rows(self.blocked), *self.only_claude_code_runs, *self.both_run]


def groups() -> list[Group]:
    table = yaml.safe_load(Path(__file__).with_name("table.yaml").read_text())
    return [Group(**each) for each in table]


def _rows(text: str) -> list[str]:
    rows = re.split(r"\n(?![ \n])", text)
    return [row.replace("\n  ", "\n") for row in rows if row]


class Project:
    """A repository and a home folder under `top`, with the settings of a group."""

    def __init__(self, group: Group, top: Path) -> None:
        self._group, self.home = group, top.resolve() / "home"
        (stubs := top / "stubs").mkdir(parents=True)
        self._work = make_repository(top / "work")
        self.folder = self._work / group.start_in
        self.env = {"PATH": f"{stubs}:{os.environ['PATH']}", "HOME": str(self.home)}
        for name in _STUBS:
            self._put(str(stubs / name), f"#!/bin/sh\necho {name} ran\n")
        for name in (*(f"$WORK/{name}" for name in _FILES), "$HOME/private.txt"):
            self._put(name, f"content of {Path(name).name}\n")
        sh(
            self._work,
            "ln -s .env link; ln -s ../home/private.txt out; git add .; git commit -qm a",
        )
        for name, text in group.files.items():
            self._put(f"$WORK/{name}", text)
        for key, name in _SETTINGS.items():
            if (settings := getattr(group, key)) is not None:
                self._put(name, json.dumps(settings))

    def play(self, run) -> dict[str, str | None]:
        """Has a scripted model make the group's calls, one in each step.

        `run(server)` runs the program. The result maps each call to the program's reason for not
        running the call, or to None if the call ran.
        """
        steps = [step for row in self._group.calls for step in self._steps(row)]

        def respond(seen):
            return [steps[seen.step][1]] if seen.tools and seen.step < len(steps) else "Done."

        with ModelServer(respond) as server:
            run(server)
        last = max(server.requests, key=lambda seen: seen.step)
        results = [
            block
            for message in last.body["messages"]
            if isinstance(message["content"], list)
            for block in message["content"]
            if block["type"] == "tool_result"
        ]
        return {
            row: _refusal(result) for (row, _), result in zip(steps, results, strict=True) if row
        }

    def _steps(self, row: str) -> list[tuple[str | None, Call]]:
        """Returns the row's call. Claude Code edits only a file that it has read."""
        tool, _, text = self._filled(row).partition(" ")
        call = Call(
            tool, _ARGUMENTS[tool](text) if tool in _ARGUMENTS else json.loads(text or "{}")
        )
        return [*[(None, Call("Read", {"file_path": text}))] * (tool == "Edit"), (row, call)]

    def _put(self, name: str, text: str) -> None:
        (path := Path(self._filled(name))).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self._filled(text))
        path.chmod(0o755 if text.startswith("#!") else 0o644)

    def _filled(self, text: str) -> str:
        values = {"$WORK": self._work, "$HOME": self.home, "$PYTHON": sys.executable}
        for name, value in (values | {"$SHOP": Path(__file__).with_name("shop.py")}).items():
            text = text.replace(name, str(value))
        return text


def _refusal(result: dict) -> str | None:
    content = result["content"]
    text = content if isinstance(content, str) else "".join(b.get("text", "") for b in content)
    ran = not result.get("is_error") or any(words in text for words in _FAILED_AFTER_RUNNING)
    return None if ran else text
