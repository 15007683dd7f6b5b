"""What a call of a built-in tool acts on, for the rules to judge."""

from pathlib import Path

from ...domain.rules import READERS, UNKNOWN, WRITERS, Subject
from ...domain.tools import ToolSpec
from ...domain.values import JsonObject
from . import commands
from . import workspace as paths


def subjects(tool: ToolSpec, arguments: JsonObject, workspace: str | None) -> tuple[Subject, ...]:
    if tool.builtin == "Bash" and isinstance(command := arguments.get("command"), str):
        return commands.subjects(command) or (UNKNOWN,)
    if tool.builtin in (*READERS, *WRITERS) and workspace is not None:
        searches = tool.builtin in ("Glob", "Grep")
        name = arguments.get("path", ".") if searches else arguments.get("file_path")
        if isinstance(name, str):
            return paths.subjects(Path(workspace), name)
    return (UNKNOWN,)
