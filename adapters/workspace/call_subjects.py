"""Finds what a call of a built-in tool acts on, so that permission rules can be matched to it."""

from pathlib import Path

from ...domain.errors import Refusal
from ...domain.values.base import JsonObject
from ...domain.values.permission_rules import READERS, WRITERS
from ...domain.values.subjects import UNKNOWN, Folders, Subject
from ...domain.values.tools import ToolSpec
from ...engine.ports import Confinement
from . import command_subjects, path_subjects
from .file_access import Workspace


def subjects(tool: ToolSpec, arguments: JsonObject, folders: Folders) -> tuple[Subject, ...]:
    """Returns the commands or paths that a call acts on, or `UNKNOWN` if they cannot be found."""
    if tool.builtin == "Bash" and isinstance(command := arguments.get("command"), str):
        return command_subjects.subjects(command, folders) or (UNKNOWN,)
    name, workspace = _path(tool.kind, arguments), folders.workspace
    if tool.builtin in (*READERS, *WRITERS) and workspace is not None and isinstance(name, str):
        return path_subjects.subjects(Path(workspace), name, may_leave=tool.builtin == "Read")
    return (UNKNOWN,)


def objection(tool: str, arguments: JsonObject, confinement: Confinement) -> str | None:
    """Returns the reason why the file tool named `tool` would refuse the call's path, or None."""
    if tool not in (*READERS, *WRITERS):
        return None
    if not isinstance(name := _path(tool, arguments), str):
        return "The call names no file."
    try:
        Workspace(confinement.workspace, confinement).locate(name, writing=tool in WRITERS)
    except Refusal as refusal:
        return str(refusal)
    return None


def _path(tool: str, arguments: JsonObject) -> object:
    return arguments.get("path", ".") if tool in ("Glob", "Grep") else arguments.get("file_path")
