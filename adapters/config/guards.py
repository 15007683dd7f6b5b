"""The list of the rules, hooks and servers that files give, with the fate of each.

`retinue definitions` prints the whole list. A command that starts work warns about the guards
that are not in force.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from .trust import HOW_TO_TRUST

# A `setting` is any other part of a file that restricts agents, such as a mode or a sandbox.
GuardKind: TypeAlias = Literal["deny", "ask", "allow", "hook", "server", "setting"]
UNTRUSTED = f"the project is not trusted; {HOW_TO_TRUST}"
_NOUNS = {"deny": "deny rule", "ask": "ask rule", "allow": "allow rule", "server": "MCP server"}
# A warning names at most this many files for one guard.
_FILES_NAMED = 3


@dataclass(frozen=True, slots=True)
class Guard:
    """One rule, hook, MCP server or restricting setting of a file.

    `reason` says why the guard is not in force, and is None if it is in force. A guard of an agent
    definition has the definition's name in `agent_type`.
    """

    kind: GuardKind
    text: str
    file: str = ""
    reason: str | None = None
    agent_type: str | None = None

    def __str__(self) -> str:
        return f"{_NOUNS.get(self.kind, self.kind)} {self.text}"

    def because(self, reason: str | None) -> "Guard":
        """This guard with a reason for which it is not in force, unless it already has one."""
        return replace(self, reason=self.reason or reason)


def warnings_about(guards: Iterable[Guard]) -> list[str]:
    """Names the guards that are not in force, in one warning for each set of files and reason."""
    files: dict[tuple[str, str], dict[str, None]] = {}
    for guard in guards:
        if guard.reason:
            files.setdefault((str(guard), guard.reason), {})[guard.file] = None
    names: dict[tuple[str, str], list[str]] = {}
    for (name, reason), found in files.items():
        where = ", ".join(list(found)[:_FILES_NAMED])
        more = f" and {len(found) - _FILES_NAMED} more" if len(found) > _FILES_NAMED else ""
        names.setdefault((where + more, reason), []).append(name)
    return [
        f"{where}: not in force: {', '.join(listed)}. The reason: {reason}"
        for (where, reason), listed in names.items()
    ]
