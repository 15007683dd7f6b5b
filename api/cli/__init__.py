"""The `retinue` command line.

`COMMANDS` below names the module that defines each command. Read `shared.py` first, for the
options, exit statuses and error handling that the commands have in common. `readers.py` opens a
store for the commands that only read, and `engines.py` opens it for those that need an engine.

The docstring of a command's function is that command's `--help`. Keep its first sentence within 60
characters, or the list of commands cuts the sentence short.
"""

import gc
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

from ..domain.errors import RetinueError

# On Windows the adapters refuse to be imported, and no command can get as far as `main`.
try:
    from .. import adapters  # noqa: F401
except RetinueError as refusal:
    print(f"error: {refusal}", file=sys.stderr)
    sys.exit(2)

import typer

from .shared import exit_status, print_error, print_warnings

# The module that defines each command, in the order in which `--help` lists the commands.
# To start quickly, `main` imports only the module of the command that is being run.
COMMANDS = {
    "demo": "demo",
    "run": "run",
    "spawn": "run",
    "mcp": "run",
    "worker": "worker",
    "recover": "control",
    "agents": "inspect",
    "show": "inspect",
    "search": "search",
    "diff": "diff",
    "team": "teams",
    "send": "control",
    "resume": "control",
    "worktrees": "worktrees",
    "branch": "branch",
    "interrupt": "control",
    "stop": "control",
    "set-model": "control",
    "approvals": "approvals",
    "approve": "approvals",
    "deny": "approvals",
    "questions": "questions",
    "answer": "questions",
    "signal": "questions",
    "definitions": "definitions",
    "trust": "definitions",
    "events": "inspect",
    "import": "import_logs",
    "stats": "analytics",
    "sql": "analytics",
    "ui": "ui",
    "rebuild": "inspect",
    "migrate": "inspect",
    "copy": "copy_store",
    "erase": "erase",
    "archive": "archive",
    "scenario": "scenarios",
    "simulate": "simulate",
    "audit": "audit",
    "export": "export",
}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version  # This module is slow to import.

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
    """Declares `--version`.

    Having this callback also makes Typer expect a command's name when only one command is loaded.
    Without a callback, Typer would treat that command as the whole application.
    """


def application(names: Iterable[str] = COMMANDS) -> typer.Typer:
    """Builds the Typer application with the named commands, and imports only their modules."""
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
            # `copy` refuses a second argument itself, because Typer's error would repeat the
            # argument, which is likely to be a URL with a password.
            app.command(name, context_settings={"allow_extra_args": name == "copy"})(command)
    return app


def main() -> None:
    """Runs the command in `sys.argv`, and turns a `RetinueError` into a message and exit status."""
    print_warnings()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app = application(COMMANDS.keys() & sys.argv[1:2] or COMMANDS)
    # Imported objects live until exit, so garbage collections, including the last, can skip them.
    gc.freeze()
    try:
        app(prog_name="retinue")
    except RetinueError as error:
        print_error(error)
        sys.exit(exit_status(error))
