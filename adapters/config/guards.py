"""The list of the rules, hooks and servers that files give, with the fate of each.

`retinue definitions` prints the whole list. A command that starts work warns about the guards
that are not in force.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias

from ...domain.values.authority import Layer, Policy
from ...domain.values.base import JsonObject
from ...domain.values.hooks import Hook
from ...domain.values.permission_rules import parse_rule
from ...domain.values.tools import ToolSpec
from .trust import HOW_TO_TRUST

# A `setting` is any other part of a file that restricts agents, such as a mode or a sandbox.
GuardKind: TypeAlias = Literal["deny", "ask", "allow", "hook", "server", "setting"]
UNTRUSTED = f"the project is not trusted; {HOW_TO_TRUST}"
_NOUNS = {"deny": "deny rule", "ask": "ask rule", "allow": "allow rule", "server": "MCP server"}
# A warning names at most this many files for one guard, and this many characters of the guard.
_FILES_NAMED, _CHARACTERS_NAMED = 3, 200


@dataclass(frozen=True, slots=True)
class Guard:
    """One rule, hook, MCP server or restricting setting of a file.

    `reason` says why the guard is not in force, and is None if it is in force. If that is
    what the file's author expects, or another warning says so, then `is_expected` is true and work
    starts without a warning about the guard.

    A guard of an agent definition has the definition's name in `agent_type`. `rules` and `hook`
    hold what the guard has been converted to.
    """

    kind: GuardKind
    text: str
    file: str = ""
    reason: str | None = None
    agent_type: str | None = None
    is_expected: bool = False
    rules: tuple[str, ...] = ()
    hook: Hook | None = None

    def __str__(self) -> str:
        text = " ".join(self.text.split())
        text = text if len(text) <= _CHARACTERS_NAMED else f"{text[:_CHARACTERS_NAMED]}..."
        return f"{_NOUNS.get(self.kind, self.kind)} {text}"

    def because(self, reason: str | None, *, is_expected: bool = False) -> "Guard":
        """This guard with a reason for which it is not in force, unless it already has one."""
        return self if self.reason else replace(self, reason=reason, is_expected=is_expected)

    def in_file(self, path: Path | str, redact: Callable[[str], str]) -> "Guard":
        """This guard with the file that it is from, and with no secret in what it shows."""
        reason = self.reason and redact(self.reason)
        return replace(self, text=redact(self.text), file=redact(str(path)), reason=reason)

    def as_json(self) -> JsonObject:
        shown = ("kind", "text", "file", "agent_type", "reason")
        return {name: getattr(self, name) for name in shown} | {"in_force": self.reason is None}


def of_rules(rules: Policy | Layer | None) -> Iterator[Guard]:
    """Yields a guard for each rule of a policy and of its `delegate`, or for each of a layer."""
    while rules:
        yield from (Guard("deny", rule, rules=(rule,)) for rule in rules.deny)
        yield from (Guard("ask", rule, rules=(rule,)) for rule in rules.ask)
        yield from (Guard("allow", rule) for rule in rules.allow or ())
        rules = rules.delegate if isinstance(rules, Policy) else None


def of_hooks(hooks: Iterable[Hook]) -> Iterator[Guard]:
    return (Guard("hook", str(hook), hook=hook) for hook in hooks)


def overlaid_guards(lower: Iterable[Guard], higher: Sequence[Guard]) -> list[Guard]:
    """Joins two lists of guards. A server in `higher` replaces a server of the same name."""
    files = {each.text: each.file for each in higher if each.kind == "server" and not each.reason}
    return [
        each.because(f"{files[each.text]} has a server of this name", is_expected=True)
        if each.kind == "server" and each.text in files
        else each
        for each in lower
    ] + list(higher)


def checked(guard: Guard, tools: Sequence[ToolSpec], unlisted_servers: Collection[str]) -> Guard:
    """Adds the reason to a rule or a hook that applies to none of the tools.

    `unlisted_servers` are the MCP servers whose tools are not known yet, and so might be meant.
    """

    def names_a_tool(text: str) -> bool:
        rule = parse_rule(text)
        server = rule._replace(tool="__".join(rule.tool.split("__")[:2]))
        return any(rule.names(name) for tool in tools for name in tool.names) or any(
            server.names(f"mcp__{name}") for name in unlisted_servers
        )

    def has_a_tool(hook: Hook) -> bool:
        may_be_unlisted = unlisted_servers and (
            "__" in hook.matcher or any(sign in hook.matcher for sign in ".$[")
        )
        return bool(may_be_unlisted) or any(hook.applies(hook.event, tool) for tool in tools)

    rules = guard.hook.only_if if guard.hook else guard.rules
    if rules and not any(map(names_a_tool, rules)):
        return guard.because("no tool here has that name")
    if (
        not guard.reason
        and guard.hook
        and guard.hook.event != "Stop"
        and not has_a_tool(guard.hook)
    ):
        return guard.because("the matcher matches no tool here")
    return guard


def warnings_about(guards: Iterable[Guard]) -> list[str]:
    """Names the guards that are not in force, in one warning for each set of files and reason."""
    files: dict[tuple[str, str], dict[str, None]] = {}
    for guard in guards:
        if guard.reason and not guard.is_expected:
            files.setdefault((str(guard), guard.reason), {})[guard.file] = None
    names: dict[tuple[str, str], list[str]] = {}
    for (name, reason), found in files.items():
        where = ", ".join(list(found)[:_FILES_NAMED])
        more = f" and {len(found) - _FILES_NAMED} more" if len(found) > _FILES_NAMED else ""
        names.setdefault((where + more, reason), []).append(name)
    return [
        f"{where}: not in force: {', '.join(listed)} ({reason})"
        for (where, reason), listed in names.items()
    ]
