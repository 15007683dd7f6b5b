"""The table of the built-in tools that only read: Read, Glob and Grep."""

from typing import Any

from .function import FunctionTool
from .reading import read
from .searching import glob, grep

FILE_TOOLS: dict[str, FunctionTool[..., Any]] = {
    "Read": FunctionTool(read, effect="read", name="Read", builtin="Read"),
    "Glob": FunctionTool(glob, effect="read", name="Glob", builtin="Glob"),
    "Grep": FunctionTool(grep, effect="read", name="Grep", builtin="Grep"),
}
