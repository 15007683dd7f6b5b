"""The commands that deal with a project's configuration files: `definitions` and `trust`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table
from rich.text import Text

from ..adapters.config.guards import Guard
from ..adapters.config.trust import remember_trust
from ..adapters.tools import memory
from ..adapters.workspace.worktree_paths import project_of
from ..bootstrap.guard_report import all_guards
from ..bootstrap.project_files import ProjectFiles, read_project_files
from ..domain.errors import InvalidInput
from ..domain.values.definitions import Definition
from ..engine.inputs.redaction import Redactor
from .display import COLOURS, printable
from .policies import ConfigFile, TrustProject
from .readers import console
from .shared import AsJson, UnusedStore, note, print_json

DESCRIPTION_WIDTH = 60


def definitions(
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="Show the full definition of this agent type."),
    ] = None,
    dirs: Annotated[
        list[Path] | None,
        typer.Option(
            "--dir",
            metavar="DIR",
            help="Also load definitions from this folder or file. You can repeat this option.",
        ),
    ] = None,
    restore_memory: Annotated[
        bool,
        typer.Option(
            "--restore-memory",
            help="Replace the memory of the agent type NAME with the project's snapshot of that"
            " memory. The existing notes are moved to another folder.",
        ),
    ] = False,
    config: ConfigFile = None,
    trust_project: TrustProject = False,
    store: UnusedStore = None,
    as_json: AsJson = False,
) -> None:
    """List this folder's agent types, and their guards.

    The guards are the rules, hooks and MCP servers in Retinue's, Claude Code's and Codex's files.
    Each is shown with its file, and with the reason if it is not in force.

    This also lists the definition files that failed to load, are disabled, or are shadowed by
    another definition of the same name.
    """
    redact = Redactor((), os.environ)
    project_files = read_project_files(
        Path.cwd(), config, dirs, redact, trust_project=trust_project, claude_settings=True
    )
    guards = _guards(project_files, name)
    report = _report(project_files, guards, name)
    chosen = _named(project_files, name) if name else None
    if restore_memory:
        _restore(chosen)
    if as_json:
        return print_json(report)
    if chosen:
        _print_definition(chosen)
    else:
        _print_table(project_files.found.active)
    _print_guards(guards)
    for each in report["shadowed"]:
        note(f"shadowed: {each['name']} from {each['path'] or each['source']}, by {each['by']}")
    for each in report["disabled"]:
        note(f"disabled: {each['name']} from {each['path'] or each['source']}")
    for warning in report["warnings"]:
        note(f"warning: {warning}")
    for each in report["failed"]:
        note(f"failed: {each['path']}: {each['reason']}")
    return None


def trust(
    revoke: Annotated[bool, typer.Option("--revoke", help="Stop trusting this project.")] = False,
    store: UnusedStore = None,
    as_json: AsJson = False,
) -> None:
    """Trust the configuration of the project in this folder.

    A trusted project's files can run hooks and MCP servers, and add allow rules. Until you trust a
    project, Retinue uses only the settings that restrict agents. The trust lasts until you run this
    command with --revoke.
    """
    remember_trust(project := project_of(Path.cwd()), trusted=not revoke)
    if as_json:
        print_json({"project": str(project), "trusted": not revoke})
    else:
        print(printable(f"{project} is {'no longer' if revoke else 'now'} trusted."))


def _named(project_files: ProjectFiles, name: str) -> Definition:
    """Returns the named definition, after reporting any file of that name that failed to load."""
    for each in project_files.found.failed:
        if Path(each.path).stem.casefold() == name.casefold():
            note(f"failed: {each.path}: {each.reason}")
    return project_files.roster.named(name)


def _report(
    project_files: ProjectFiles, guards: list[Guard], name: str | None
) -> dict[str, list[Any]]:
    """Builds the command's JSON output, for every definition or only for the named one."""
    found = project_files.found

    def row(each: Definition) -> dict[str, Any]:
        brief = {"name", "source", "path", "description", "tools"}
        return each.model_dump(include=None if name else brief)

    def wanted(each: Definition) -> bool:
        return name is None or each.key == name.casefold()

    paths = [each.path for each in found.active if wanted(each) and each.path]
    return {
        "active": [row(each) for each in found.active if wanted(each)],
        "shadowed": [
            row(loser) | {"by": winner.path or winner.source}
            for loser, winner in found.shadowed
            if wanted(loser)
        ],
        "disabled": [row(each) for each in found.disabled if wanted(each)],
        "failed": [] if name else [each._asdict() for each in found.failed],
        "guards": [each.as_json() for each in guards],
        "warnings": [
            *project_files.loaded.warnings,
            *(each for each in found.warnings if not name or any(p in each for p in paths)),
        ],
    }


def _guards(project_files: ProjectFiles, name: str | None) -> list[Guard]:
    """Returns all the guards, or only those of the named definition."""
    return [
        each
        for each in all_guards(project_files)
        if name is None or (each.agent_type or "").casefold() == name.casefold()
    ]


def _print_guards(guards: list[Guard]) -> None:
    for heading, is_in_force in (("In force:", True), ("Not in force:", False)):
        by_file: dict[str, list[Guard]] = {}
        for guard in guards:
            if (guard.reason is None) == is_in_force:
                by_file.setdefault(guard.file, []).append(guard)
        lines = [f"\n{heading}"] if by_file else []
        for file, found in by_file.items():
            lines += [
                f"  {file}",
                *(f"    {g}{f' ({g.reason})' if g.reason else ''}" for g in found),
            ]
        for line in lines:
            print(printable(line))


def _restore(chosen: Definition | None) -> None:
    if chosen is None or chosen.memory is None:
        raise InvalidInput("--restore-memory needs the NAME of a definition that has memory")
    old_notes = memory.restore(chosen.memory)
    note(
        f"Restored {chosen.memory.folder}."
        + (f" The old notes are in {old_notes}." if old_notes else "")
    )


def _print_table(active: tuple[Definition, ...]) -> None:
    table = Table("name", "source", "tools", "description", box=None, pad_edge=False)
    for each in active:
        description = Text(printable(" ".join(each.description.split())))
        description.truncate(DESCRIPTION_WIDTH, overflow="ellipsis")
        tools = "all" if each.tools is None else ", ".join(each.tools) or "none"
        name = Text(each.name, COLOURS.get(each.color or "", ""))
        table.add_row(name, each.source, Text(printable(tools)), description)
    console().print(table)


def _print_definition(chosen: Definition) -> None:
    fields = chosen.model_dump(mode="json", exclude_defaults=True, exclude={"prompt", "skills"})
    lines = [
        f"{name}: {', '.join(map(str, value)) or 'none' if isinstance(value, list) else value}"
        for name, value in sorted(fields.items(), key=lambda field: field[0] != "name")
    ]
    print(printable("\n".join([*lines, "", chosen.system_prompt()])))
