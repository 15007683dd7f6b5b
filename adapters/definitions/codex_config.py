"""Reads the roles in Codex's `config.toml`, and names the guards of Codex that Retinue ignores.

A role is a table `[agents.NAME]`. It has a description, and may name a `config_file` that holds the
role's instructions and settings.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config.documents import is_absent, read_toml
from ..config.guards import Guard
from ..config.paths import expanded
from . import codex_settings
from .folders import MOST_FILES, listing
from .keys import KeyAndValue, canonical, restricts
from .notes import Notes

CODEX_CONFIG = "config.toml"
_LONGEST_PATH = 4096


@dataclass(frozen=True)
class Role:
    """The table `[agents.NAME]` of the Codex configuration at `config`.

    As in Codex, a project's role that lacks a description or a file takes it from its `fallback`,
    which is the user's role of the same name.
    """

    name: str
    table: Mapping[str, Any]
    config: Path
    fallback: "Role | None" = None

    @property
    def label(self) -> str:
        return f"{self.config} [agents.{self.name[:100]}]"

    def file(self) -> Path | None:
        """Returns the path of the role's file, or None if the role has no file."""
        written = self.table.get("config_file")
        if written is None:
            return self.fallback.file() if self.fallback else None
        if not isinstance(written, str) or "\0" in written or len(written) > _LONGEST_PATH:
            raise ValueError("config_file must be a path")
        return self.config.parent / expanded(written)

    def entries(self, notes: Notes) -> list[KeyAndValue]:
        """Returns the role's fields. Its file's values win, but a restriction binds from both."""
        file = self.file()
        try:
            own = list(codex_settings.entries(read_toml(file), notes)) if file else []
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from None
        table = {**self.table, "name": self.name}
        if table.pop("config_file", None) is None:
            # The file is the fallback's, so it may not rename the role or replace its description.
            own = [each for each in own if each.key not in {"name", "description"} & table.keys()]
        if self.fallback and "description" in self.fallback.table:
            table.setdefault("description", self.fallback.table["description"])
        given = {canonical(key) for key, _ in own} - {None}
        return own + [
            each
            for each in codex_settings.entries(table, notes)
            if canonical(each.key) not in given or restricts(each.key)
        ]


def roles(config: Path, document: Mapping[str, Any]) -> list[Role]:
    """Returns the roles of a configuration. A value in `[agents]` that is no table is no role."""
    found = [Role(name, table, config) for name, table in _tables(document.get("agents"))]
    if len(found) > MOST_FILES:
        raise ValueError(f"it has over {MOST_FILES} roles")
    return found


def all_roles(config: Path) -> dict[str, Role]:
    """Returns the roles of a trusted configuration and of the folder `agents` beside it, by name.

    A file that cannot be read is skipped. It is reported when its own definition is read.
    """
    found: dict[str, Role] = {}
    with suppress(ValueError):
        found = {role.name: role for role in roles(config, read_toml(config))}
    for file in listing(config.with_name("agents"), lambda _: True).files:
        with suppress(ValueError):
            document = read_toml(file)
            if isinstance(name := document.get("name"), str):
                table = {"description": document.get("description"), "config_file": str(file)}
                found.setdefault(name, Role(name, table, config))
    return found


def guards_in(config: Path, document: Mapping[str, Any]) -> Iterator[Guard]:
    """Yields the restricting settings, the hooks and the MCP servers of a Codex configuration."""
    file, reason = str(config), "Retinue reads only the roles in this file"
    for setting in codex_settings.restricting_settings(document):
        yield Guard("setting", setting, file, reason)
    for hook in _hooks(document.get("hooks")):
        yield Guard("hook", hook, file, reason)
    for name, server in _tables(document.get("mcp_servers")):
        if server.get("enabled") is not False:
            yield Guard("server", name, file, reason)


def guards_beside(config: Path) -> Iterator[Guard]:
    """Yields a guard for the rules and for the hooks that Codex keeps beside its configuration."""
    if not is_absent(rules := config.with_name("rules")):
        yield Guard("setting", "rules", str(rules), "Retinue does not read Codex's command rules")
    if not is_absent(hooks := config.with_name("hooks.json")):
        yield Guard("hook", hooks.name, str(hooks), "Retinue does not read this file")


def _hooks(events: object) -> Iterator[str]:
    """Names each hook by its event and its command."""
    for event, groups in events.items() if isinstance(events, dict) else ():
        for group in _listed_tables(groups):
            for hook in _listed_tables(group.get("hooks", [group])):
                command = hook.get("command")
                yield f"{event[:60]} {command}" if isinstance(command, str) else event[:60]


def _tables(given: object) -> list[tuple[str, dict[str, Any]]]:
    items = given.items() if isinstance(given, dict) else ()
    return [(name, table) for name, table in items if isinstance(table, dict)]


def _listed_tables(given: object) -> list[dict[str, Any]]:
    return [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []
