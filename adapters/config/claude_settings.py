"""Reads the rules, hooks and MCP servers in Claude Code's settings files and in `.mcp.json`.

The `deny` and `ask` rules always bind. Whatever allows a call or starts a program needs a trusted
project, even if it is in the user's own file, because such a rule or hook usually runs the
project's code. Each part of a file ends up in `guards`, with the reason if it is not in force.
"""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from ...domain.values.authority import ClaudeCodeRules, Layer, stricter
from ...domain.values.base import JsonObject
from ...domain.values.claude_code import mended_name
from ...domain.values.hooks import Hook
from ...domain.values.tools import McpServer
from .claude_rules import allowing_rule, nearest_mode, restricting_rules
from .documents import cause, is_absent, read_json
from .guards import UNTRUSTED, Guard, GuardKind
from .hook_tables import read_hooks
from .literal_secrets import refuse_secrets, suggests_a_secret
from .mcp_servers import read_server
from .paths import real
from .tables import as_list, folded

MANAGED_SETTINGS = Path(
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code",
    "managed-settings.json",
)
_Scope: TypeAlias = Literal["user", "project", "local", "managed"]
_PROJECT_FILES: dict[_Scope, str] = {"project": "settings.json", "local": "settings.local.json"}
_GUARD_KEYS = frozenset(
    {"permissions", "permission", "deny", "ask", "disallowedtools", "ignorepatterns", "hooks"}
    | {"pretooluse", "posttooluse", "stop", "subagentstop"}
)
_MISPLACED = "it is misspelt or misplaced; rules go under permissions, and hooks under hooks"
_SUBFOLDER = "Claude Code applies it only when it is started at the top of the checkout"


class UnreadableSettings(ValueError):
    """The error for a settings file whose rules cannot be read."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.path = path


class SettingsFile(NamedTuple):
    """One of Claude Code's settings files. `folder` is the folder that holds its `.claude`."""

    path: Path
    scope: _Scope
    folder: Path | None = None


@dataclass
class ClaudeSettings:
    """What Claude Code's files add to the configuration, and the fate of each of their guards."""

    rules: ClaudeCodeRules = field(default_factory=ClaudeCodeRules)
    hooks: list[Hook] = field(default_factory=list)
    servers: dict[str, McpServer] = field(default_factory=dict)
    guards: list[Guard] = field(default_factory=list)


def settings_files(project: Path, workspace: Path) -> list[SettingsFile]:
    """Lists the places of the settings files, from the lowest precedence to the highest."""
    own = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").absolute()
    files = [SettingsFile(own / "settings.json", "user")]
    for scope, name in _PROJECT_FILES.items():
        files += (
            SettingsFile(folder / ".claude" / name, scope, folder)
            for folder in dict.fromkeys((project, workspace))
            if real(folder / ".claude") / name != real(own) / "settings.json"
        )
    return [*files, SettingsFile(MANAGED_SETTINGS, "managed")]


def read_claude_settings(
    files: list[SettingsFile],
    server_files: list[Path],
    workspace: Path,
    redact: Callable[[str], str],
    *,
    trusted: bool,
) -> ClaudeSettings:
    """Reads the files that exist. Raises `UnreadableSettings` if one has unreadable rules."""
    documents = {}
    for file in (each for each in files if not is_absent(each.path)):
        try:
            documents[file] = read_json(file.path, unique=_GUARD_KEYS)
            if not isinstance(documents[file].get("permissions") or {}, dict):
                raise ValueError("permissions must be an object")
        except ValueError as error:
            raise UnreadableSettings(
                file.path, redact(f"{error}; its rules cannot be read")
            ) from None
    reader = _SettingsReader(documents, workspace, redact, trusted)
    for file, document in documents.items():
        reader.read_settings(file, document)
    for path in (each for each in server_files if not is_absent(each)):
        reader.read_servers(path)
    return reader.found


class _SettingsReader:
    """Collects `ClaudeSettings` from one file after another."""

    def __init__(
        self,
        documents: dict[SettingsFile, JsonObject],
        workspace: Path,
        redact: Callable[[str], str],
        trusted: bool,
    ) -> None:
        self._documents, self._workspace, self._redact = documents, workspace, redact
        self._untrusted = None if trusted else UNTRUSTED
        # The variables of all the files, without the secrets. Every hook gets them.
        given = {k: v for each in documents.values() for k, v in _variables(each).items()}
        self._env = {k: v for k, v in given.items() if not self._is_secret(k, v)}
        self.found = ClaudeSettings()

    def read_settings(self, file: SettingsFile, document: JsonObject) -> None:
        permissions = document.get("permissions") or {}
        forbids_bypass = permissions.get("disableBypassPermissionsMode") == "disable"
        layer = Layer(
            source=self._redact(self._name_of(file)),
            deny=tuple(dict.fromkeys(self._restrictions(file, "deny", permissions))),
            ask=tuple(dict.fromkeys(self._restrictions(file, "ask", permissions))),
            from_claude_code=True,
        )
        rules = self.found.rules
        allow = dict.fromkeys((*rules.allow, *self._allowed(file, permissions)))
        self.found.rules = ClaudeCodeRules(
            layers=(*rules.layers, layer),
            allow=tuple(allow),
            forbids_bypass=forbids_bypass or rules.forbids_bypass,
            mode=rules.mode,
        )
        if forbids_bypass:
            self._note(file.path, Guard("setting", "disableBypassPermissionsMode"))
        if (mode := permissions.get("defaultMode")) is not None:
            self._read_mode(file, mode)
        self._read_hooks(file, document)
        for table, known in ((document, ("permissions", "hooks")), (permissions, ("deny", "ask"))):
            for key in (key for key in table if folded(key) in _GUARD_KEYS and key not in known):
                self._note(file.path, Guard("setting", key, reason=_MISPLACED))
        if isinstance(sandbox := document.get("sandbox"), dict) and sandbox.get("enabled"):
            reason = "Retinue has a sandbox of its own; set sandbox = true under [policy]"
            self._note(file.path, Guard("setting", "sandbox", reason=reason))

    def read_servers(self, path: Path) -> None:
        try:
            tables = read_json(path).get("mcpServers") or {}
            if not isinstance(tables, dict):
                raise ValueError("mcpServers must be an object")
        except ValueError as error:
            return self._note(path, Guard("setting", "mcpServers", reason=str(error)))
        for name, table in tables.items():
            guard = Guard("server", name[:100], reason=self._why_turned_off(name), is_expected=True)
            try:
                # Claude Code's `timeout` is for a call, and is in milliseconds.
                server = read_server(mended_name(name), table, _ignore, ignored=("timeout",))
                refuse_secrets(filter(None, [server]), (), self._redact)
            except ValueError as error:
                guard = guard.because(cause(error))
            else:
                guard = guard.because(None if server else "it is disabled", is_expected=True)
                if (guard := guard.because(self._untrusted)).reason is None and server:
                    self.found.servers[server.name] = server
            self._note(path, guard)
        return None

    def _restrictions(
        self, file: SettingsFile, kind: GuardKind, permissions: JsonObject
    ) -> Iterator[str]:
        for written in as_list(permissions.get(kind)):
            guard = Guard(kind, str(written))
            try:
                rules = restricting_rules(self._without_secret(written), self._base_of(file))
            except ValueError as error:
                self._note(file.path, guard.because(str(error)))
            else:
                self._note(file.path, Guard(kind, guard.text, rules=rules))
                yield from rules

    def _allowed(self, file: SettingsFile, permissions: JsonObject) -> Iterator[str]:
        for written in as_list(permissions.get("allow")):
            guard = Guard("allow", str(written))
            try:
                rule = allowing_rule(
                    self._without_secret(written), self._workspace, self._base_of(file)
                )
            except ValueError as error:
                self._note(
                    file.path, guard.because(self._untrusted).because(str(error), is_expected=True)
                )
                continue
            self._note(file.path, guard := guard.because(self._why_it_cannot_allow(file)))
            yield from () if guard.reason else [rule]

    def _read_mode(self, file: SettingsFile, written: object) -> None:
        guard, mode = Guard("setting", f"defaultMode {written}"), nearest_mode(written)
        if mode is None:
            guard = guard.because("that is not a mode")
        elif mode == "bypassPermissions":
            guard = guard.because("pass --permission-mode bypassPermissions to choose this mode")
        elif stricter(mode, self.found.rules.mode or "default") != mode:
            guard = guard.because(self._why_it_cannot_allow(file))
        self._note(file.path, guard)
        if guard.reason is None:
            self.found.rules = self.found.rules.model_copy(update={"mode": mode})

    def _read_hooks(self, file: SettingsFile, document: JsonObject) -> None:
        are_off = self._highest("disableAllHooks") is True
        hooks = read_hooks(document.get("hooks"), _ignore, from_claude_code=True, in_settings=True)
        for hook in hooks:
            if not isinstance(hook, Hook):
                self._note(file.path, Guard("hook", hook.text, reason=hook.reason))
                continue
            project = str(file.folder) if file.folder == self._workspace else None
            hook = hook.model_copy(update={"project": project, "env": tuple(self._env.items())})
            guard = Guard("hook", str(hook), reason=self._untrusted, hook=hook)
            guard = guard.because("disableAllHooks is set" if are_off else None)
            try:
                refuse_secrets((), [hook], self._redact)
            except ValueError as error:
                guard = guard.because(str(error))
            self._note(file.path, guard)
            if guard.reason is None and not any(_is_same(hook, h) for h in self.found.hooks):
                self.found.hooks.append(hook)
        if any(each.get("hooks") for each in self._documents.values()):
            reason = "hooks get a secret only if env in retinue.toml names its variable"
            for name in sorted(_variables(document).keys() - self._env.keys()):
                self._note(file.path, Guard("setting", f"env.{name}", reason=reason))

    def _is_secret(self, name: str, value: str) -> bool:
        return suggests_a_secret(name) or self._redact(value) != value

    def _why_it_cannot_allow(self, file: SettingsFile) -> str | None:
        if self._highest("allowManagedPermissionRulesOnly", "managed") and file.scope != "managed":
            return "allowManagedPermissionRulesOnly is set"
        is_above = file.scope == "project" and file.folder != self._workspace
        return self._untrusted or (_SUBFOLDER if is_above else None)

    def _why_turned_off(self, server: str) -> str | None:
        """Says which setting turns a server off. A list that selects by URL or command counts."""
        named = {"serverName": server}
        for document in self._documents.values():
            if server in as_list(document.get("disabledMcpjsonServers")):
                return "disabledMcpjsonServers names it"
            for each in as_list(document.get("deniedMcpServers")):
                if each == named or (isinstance(each, dict) and "serverName" not in each):
                    return "deniedMcpServers may cover it"
            if "allowedMcpServers" in document and named not in as_list(
                document["allowedMcpServers"]
            ):
                return "allowedMcpServers does not name it"
        return None

    def _highest(self, key: str, scope: str | None = None) -> Any:
        """Returns the key's value from the file of the highest precedence that sets the key."""
        setting = [d for f, d in self._documents.items() if key in d and scope in (None, f.scope)]
        return setting[-1][key] if setting else None

    def _base_of(self, file: SettingsFile) -> Path | None:
        return None if file.folder else file.path.parent

    def _name_of(self, file: SettingsFile) -> str:
        return os.path.relpath(file.path, self._workspace) if file.folder else str(file.path)

    def _without_secret(self, rule: object) -> object:
        if isinstance(rule, str) and self._redact(rule) != rule:
            raise ValueError("it holds a secret, which the log must not store")
        return rule

    def _note(self, path: Path, guard: Guard) -> None:
        self.found.guards.append(guard.in_file(path, self._redact))


def _variables(document: JsonObject) -> dict[str, str]:
    env = document.get("env")
    return {name: str(value) for name, value in env.items()} if isinstance(env, dict) else {}


def _is_same(hook: Hook, other: Hook) -> bool:
    return hook.model_dump(exclude={"project"}) == other.model_dump(exclude={"project"})


def _ignore(key: str, value: object, where: str) -> None:
    """Passes over a key that Claude Code also ignores, or that changes only what it displays."""
