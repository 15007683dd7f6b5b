"""Finds the parts of a command line for which Claude Code asks, whatever its `allow` rules say.

People write rules such as `Bash(find *)` and `Bash(cat *)` for Claude Code in the knowledge that it
makes these further checks. Without the checks, the same rules would allow more here.
"""

import re

from .commands import Command, Script
from .file_operands import file_operands

_RUNNING_TEXT = frozenset({"eval", "source", ".", "watch", "trap", "exec", "setsid", "flock"})
_ACTIONS_OF_FIND = re.compile(r"-(exec|execdir|ok|okdir|delete|fprint[0f]?|fls|files0-from)")
_HIDDEN_CODE = re.compile(
    r"^-[a-zA-Z]*[fL]$|^--(from-)?file|\bsystem *\(|\bgetline\b|\bprintf?\b[^;}]{0,200}[|>]"
)


def complexity(script: Script, *, has_moved: bool) -> str | None:
    """Describes such a part, if the script has one. With `has_moved`, a `cd` changes its folder."""
    if not script.is_plain:
        return "a variable, a substitution, a group, a loop or a background job"
    if any(document.expands for document in script.documents):
        return "a here-document whose end marker has no quotes"
    if "|" in script.parts and any(each.written.startswith("<< ") for each in script.commands):
        return "a here-document in a pipeline"
    return next(filter(None, (_in_command(each, has_moved) for each in script.commands)), None)


def _in_command(command: Command, has_moved: bool) -> str | None:
    program, written = command.program, file_operands(command).written
    options = [word for word in command.words[1:] if word.startswith("-")]
    if command.kind == "redirection" and written:
        return "a redirection to a file"
    if (
        program in _RUNNING_TEXT
        or (program == "find" and any(map(_ACTIONS_OF_FIND.match, options)))
        or (program in ("awk", "gawk", "jq") and any(map(_HIDDEN_CODE.search, command.words[1:])))
    ):
        return f"a use of {program} that can run other commands or change files"
    if (program in ("cp", "mv") and options) or any(word.literal is None for word in written):
        return f"a use of {program} that does not name each file that it changes"
    if has_moved and (written or program == "git"):
        return f"a cd as well as {program}"
    if re.search(r"\n[ \t]*#", command.written):
        return "a comment inside quotes"
    return None
