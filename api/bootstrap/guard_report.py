"""Lists the rules, hooks and MCP servers of an engine's files, and warns of those not in force."""

import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..adapters.config import guards
from ..adapters.config.claude_rules import counterparts
from ..adapters.config.guards import Guard
from ..domain.decisions.roots import RootPlan
from ..domain.decisions.tool_calls import dispatch
from ..domain.presets import memory_tools
from ..domain.presets.preset import Preset
from ..domain.values.definitions import Definition
from ..domain.values.tools import ToolSpec
from ..handles.arguments import BUILT_IN_TOOLS
from .lost_restrictions import lost_hooks, lost_rules, other_losses
from .project_files import ProjectFiles

log = logging.getLogger("retinue.guards")

# Before this version, the module `re` matches possessive repeats of a group wrongly.
SOUND_PYTHON = (3, 11, 5)


def warn_of_faulty_python() -> None:
    if sys.version_info < SOUND_PYTHON:
        log.warning(
            "this Python has a bug in its regular expressions, so redaction can miss a private key"
            " and rules can misread a command; use Python %s or later",
            ".".join(map(str, SOUND_PYTHON)),
        )


def all_guards(project: ProjectFiles, tools: Sequence[ToolSpec] = ()) -> list[Guard]:
    """Returns every guard of the files, with the reason for each one that is not in force.

    `tools` are the tools that a root has been found to have, beside the built-in ones.
    """
    config, definitions = project.config, project.found.active
    known = [
        *tools,
        *(tool.spec for tool in BUILT_IN_TOOLS.values()),
        *dispatch.specs({}, team=True),
        *(memory_tools.READ, memory_tools.WRITE),
        *map(dispatch.delegating_tool_for, config.providers.values()),
    ]
    unlisted = {server.name for server in config.mcp_servers}
    unlisted -= {tool.mcp.server for tool in tools if tool.mcp}
    unlisted |= {server.name for each in definitions for server in each.mcp_servers}
    found = [*project.loaded.guards, *(guard for each in definitions for guard in _guards_of(each))]
    owners = {each.path: each.name for each in definitions}
    dropped = [replace(each, agent_type=owners.get(each.file)) for each in project.found.dropped]
    return [*(guards.checked(guard, known, unlisted) for guard in found), *dropped]


def _guards_of(definition: Definition) -> Iterator[Guard]:
    """Yields the hooks, servers and deny rules of a definition."""
    found = [*guards.of_hooks(definition.hooks)]
    found += (Guard("server", server.name) for server in definition.mcp_servers)
    for each in filter(None, (definition, definition.delegate)):
        implied = {rule for written in each.disallowed_tools for rule in counterparts(written)}
        found += (
            Guard("deny", rule, rules=(rule, *counterparts(rule)))
            for rule in each.disallowed_tools
            if rule not in implied
        )
    file = definition.path or definition.source
    return (replace(guard, file=file, agent_type=definition.name) for guard in found)


class GuardWarnings:
    """Logs each warning about a guard that is not in force, once for an engine.

    Whether a rule names a tool is known only when a root is opened, because a root may have tools
    of its own, and MCP servers list their tools only then. With `reports_losses`, there is
    also a warning whenever opening a root takes a restriction away.
    """

    def __init__(self, project: ProjectFiles | None, *, reports_losses: bool) -> None:
        self._reports_losses = reports_losses
        self._project, self._in_files = project, project.loaded.guards if project else ()
        self._checked: set[tuple[tuple[str, ...], ...]] = set()
        self._logged: set[str] = set()

    def at_start(self) -> None:
        if project := self._project:
            self._log([*self._in_files, *project.found.dropped])

    def root_opened(self, plan: RootPlan) -> None:
        preset = plan.preset
        if self._reports_losses and plan.stored and plan.stored.id != preset.id:
            _warn_of_losses(plan, plan.stored)
        if self._project and (names := tuple(t.names for t in preset.tools)) not in self._checked:
            self._checked.add(names)
            of_types = (spec for each in plan.roster.definitions for spec in each.own_tools)
            self._log(all_guards(self._project, (*preset.tools, *of_types)))
        if preset.mcp_servers:
            self._log([*self._silent_servers(preset), *self._rules_on_servers(preset)])

    def _silent_servers(self, preset: Preset) -> Iterator[Guard]:
        """Yields the servers that have listed no tools, each with the cause."""
        files = {each.text: each.file for each in self._in_files if each.kind == "server"}
        causes = {each.tool: each.rule for each in preset.trace if not each.kept}
        for name in (server.name for server in preset.mcp_servers):
            if cause := causes.get(f"mcp__{name}"):
                yield Guard("server", name, files.get(name, "the root"), cause)

    def _rules_on_servers(self, preset: Preset) -> Iterator[Guard]:
        """Checks the rules on MCP tools that come from flags or from the program."""
        listed = tuple({f"mcp__{tool.mcp.server}__" for tool in preset.tools if tool.mcp})
        in_files = {rule for each in self._in_files for rule in each.rules}
        for guard in guards.of_rules(preset.policy):
            if guard.text.startswith(listed) and guard.text not in in_files:
                yield guards.checked(replace(guard, file="the policy"), preset.tools, ())

    def _log(self, found: Sequence[Guard]) -> None:
        for warning in guards.warnings_about(found):
            if warning not in self._logged:
                self._logged.add(warning)
                log.warning("%s", warning)


def _warn_of_losses(plan: RootPlan, before: Preset) -> None:
    after = plan.preset
    losses = [lost_rules(before, after), *lost_hooks(before, after), *other_losses(before, after)]
    if lost := "; it ".join(filter(None, losses)):
        log.warning(
            "the root %r %s. To get a root as it is stored, call find(), or root() with"
            " create=False",
            plan.name,
            lost,
        )
    if plan.unexplained:
        log.warning(
            "the root %r keeps its stored %s, because an earlier release did not record whether"
            " these were its own. To apply the engine's, call root() once without create=False",
            plan.name,
            " and ".join(plan.unexplained),
        )
