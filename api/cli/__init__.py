"""The `retinue` command."""

import gc
import logging
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from ..domain.errors import RetinueError
from .shared import exit_status, print_error

# Each command and its module, in the order of the help. Only the one that is run is imported.
COMMANDS = {
    "demo": "demo",
    "run": "run",
    "spawn": "run",
    "mcp": "run",
    "worker": "worker",
    "recover": "control",
    "agents": "inspect",
    "show": "inspect",
    "team": "teams",
    "send": "control",
    "interrupt": "control",
    "stop": "control",
    "set-model": "control",
    "approvals": "approvals",
    "approve": "approvals",
    "deny": "approvals",
    "definitions": "definitions",
    "trust": "definitions",
    "events": "inspect",
    "import": "import_logs",
    "stats": "export",
    "sql": "export",
    "ui": "ui",
    "rebuild": "inspect",
    "migrate": "inspect",
    "erase": "erase",
    "scenario": "scenarios",
    "simulate": "simulate",
    "audit": "audit",
    "export": "export",
}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version  # It is slow to import.

        print(f"retinue {version('retinue')}")
        raise typer.Exit


def _before_any_command(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """It also keeps a lone command from standing for the whole application."""


def application(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        help="Run trees of delegated AI agents on an append-only event log.",
        callback=_before_any_command,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in names:
        module = import_module(f"{__name__}.{COMMANDS[name]}")
        command = getattr(module, "import_" if name == "import" else name.replace("-", "_"))
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    # Every warning of the engine's reaches a command as an error or in its output.
    logging.getLogger("retinue").setLevel(logging.ERROR)
    logging.getLogger("retinue.store").setLevel(logging.WARNING)  # It tells of an upgrade.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app = application(COMMANDS.keys() & sys.argv[1:2] or COMMANDS)
    gc.freeze()  # What was imported stays, so no collection need search it, nor the one at exit.
    try:
        app(prog_name="retinue")
    except RetinueError as error:
        print_error(error)
        sys.exit(exit_status(error))
