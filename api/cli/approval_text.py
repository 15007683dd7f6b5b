"""Describes a request for approval as text, with a diff if the call would change a file."""

import json
import os
from contextlib import suppress
from datetime import UTC, datetime
from difflib import unified_diff
from itertools import islice
from pathlib import Path

from ..adapters.config.documents import FILE_BYTES
from ..adapters.config.paths import real
from ..adapters.workspace.worktree_paths import in_worktree
from ..domain.decisions.tool_calls.approvals import Approval
from ..domain.ids import is_request_id
from ..engine.inputs.redaction import Redactor
from .display import agent_name, printable

# Each line that comes from a model or a file starts with this, so it cannot pass for Retinue's own.
QUOTED = "  | "
# Comparing longer texts could take minutes, so the arguments are shown in place of a diff.
DIFF_LINES = 5_000
_TEXTS_OF = {"Write": ("content",), "Edit": ("old_string", "new_string")}


def describe(approval: Approval) -> str:
    """Describes a request. Every argument is shown in full, or as a part of the diff."""
    what = (
        "asks for approval of a plan"
        if is_request_id(approval.id, "plan")
        else f"asks to call {approval.tool}"
    )
    diff, quoted = _diff(approval), list[str]()
    for name, value in approval.arguments.items():
        if not (diff and name in _TEXTS_OF[approval.tool]):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            quoted += printable(f"{name}: {text}").split("\n")
    lines = [f"{approval.id}: {agent_name(approval.label, approval.agent_id)} {what}"]
    lines += [QUOTED + line for line in (*quoted, *diff)]
    if approval.workspace:
        place = "a worktree" if in_worktree(Path(approval.workspace)) else "the folder"
        lines.append(f"  It works in {place}: {_from_here(approval.workspace)}")
    lines.append(f"  Why approval is needed: {' '.join(approval.rule.split())}.")
    if approval.deadline is not None:
        until = datetime.fromtimestamp(approval.deadline, UTC)
        lines.append(f"  Unless it is answered by {until:%Y-%m-%d %H:%M:%S} UTC, it is denied.")
    return printable("\n".join(lines))


def describe_with_offer(approval: Approval) -> str:
    """Describes a request that `retinue approve` will answer, with any rules that it can grant."""
    offer = f"\n  --always-similar would allow {' and '.join(approval.similar)} in this tree."
    return describe(approval) + (offer if approval.similar else "")


def _from_here(folder: str) -> str:
    path, here = Path(folder), Path.cwd()
    return str(path.relative_to(here)) if here in path.parents else folder


def _diff(approval: Approval) -> list[str]:
    """The lines of the change that `Write` or `Edit` would make, or none if it cannot be shown."""
    arguments, names = approval.arguments, _TEXTS_OF.get(approval.tool)
    if not (names and all(isinstance(arguments.get(n), str) for n in ("file_path", *names))):
        return []
    before = _present_text(approval.workspace, arguments["file_path"])
    if approval.tool == "Write":
        if before is None:
            return []
        after = arguments["content"]
    else:
        old, new = arguments["old_string"], arguments["new_string"]
        before = before and before.removeprefix("\ufeff").replace("\r\n", "\n")  # Edit keeps these.
        count = before.count(old) if before and old and before.count("\n") < DIFF_LINES else 0
        if before and (count == 1 or (count and arguments.get("replace_all") is True)):
            after = before.replace(old, new)
        else:
            before, after = old, new
    if max(before.count("\n"), after.count("\n")) >= DIFF_LINES:
        return []
    redact = Redactor((), os.environ)
    diff = unified_diff(_lines(redact(before)), _lines(redact(after)), lineterm="")
    return list(islice(diff, 2, None))  # The first two lines would name the files.


def _lines(text: str) -> list[str]:
    """The lines of a text, with carriage returns and a byte order mark made visible."""
    visible = printable(text.replace("\r", r"\r").replace("\ufeff", r"\ufeff"))
    return visible.removesuffix("\n").split("\n") if text else []


def _present_text(workspace: str | None, file_path: str) -> str | None:
    """The text of a file in the workspace, which is empty for a new file, or None if unknown."""
    with suppress(ValueError, OSError):
        if workspace and Path(workspace).is_dir():
            path = real(Path(workspace, file_path))
            # Closing a file of an open SQLite store would release this process's locks on it.
            is_of_a_store = path.name.endswith("-shm") or Path(f"{path}-shm").exists()
            if path.is_relative_to(workspace) and not is_of_a_store:
                if not path.exists():
                    return ""
                if path.is_file() and path.stat().st_size <= FILE_BYTES:
                    return path.read_bytes().decode()
    return None
