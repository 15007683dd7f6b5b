"""The `retinue` command."""

import logging
import sys

import typer

from ..domain.errors import RetinueError
from . import (
    auditing,
    defining,
    demo,
    erasing,
    exporting,
    importing,
    inspecting,
    permissions,
    scenarios,
    simulating,
    starting,
    steering,
    teams,
    viewing,
    working,
)
from .shared import exit_status, print_error

app = typer.Typer(
    help="Run trees of delegated AI agents on an append-only event log.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (
    demo.demo,
    starting.run,
    starting.spawn,
    starting.mcp,
    working.worker,
    steering.recover,
    inspecting.agents,
    inspecting.show,
    teams.team,
    steering.send,
    steering.interrupt,
    steering.stop,
    steering.set_model,
    permissions.approvals,
    permissions.approve,
    permissions.deny,
    defining.definitions,
    defining.trust,
    inspecting.events,
    exporting.stats,
    exporting.sql,
    viewing.ui,
    inspecting.rebuild,
    erasing.erase,
    scenarios.scenario,
    simulating.simulate,
):
    app.command()(command)
app.command("import")(importing.import_)
app.add_typer(auditing.audit, name="audit")
exporting.export.command()(viewing.html)
app.add_typer(exporting.export, name="export")


def main() -> None:
    # Every warning of the engine's reaches a command as an error or in its output.
    logging.getLogger("retinue").setLevel(logging.ERROR)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="retinue")
    except RetinueError as error:
        print_error(error)
        sys.exit(exit_status(error))
