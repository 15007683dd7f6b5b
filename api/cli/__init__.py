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

# The module that defines each command, and the first sentence of the command's docstring, in the
# order in which `--help` lists the commands. To start quickly, `main` imports only the module of
# the command that is being run, and no module for the list of commands.
COMMANDS = {
    "demo": ("demo", "Run a tree of agents, kill it, recover it and audit it."),
    "run": ("run", "Give a task to a root agent, and print its answer."),
    "spawn": ("run", "Start one child agent, and print its result."),
    "mcp": ("run", "Serve the delegation tools to an MCP client over stdio."),
    "worker": ("worker", "Run the children whose placement is remote."),
    "recover": ("control", "Finish the work that a crashed or closed program left."),
    "agents": ("agents", "List the agents as a tree."),
    "show": ("inspect", "Show an agent's transcript, waits, results and resources."),
    "search": ("search", "Find a text in the agents' transcripts."),
    "diff": ("diff", "Compare two trees, such as a branch and its source."),
    "team": ("teams", "Show a team's members, task board and unread mail."),
    "send": ("control", "Send a message to an agent, and wait for the result."),
    "resume": ("control", "Continue a failed, interrupted or stopped run."),
    "branch": ("branch", "Run a recorded tree again from a point, with a change."),
    "interrupt": ("control", "End an agent's current turn."),
    "stop": ("control", "Stop an agent and all its descendants."),
    "set-model": ("control", "Give an agent another model, from its next turn."),
    "approvals": ("approvals", "List the tool calls and plans that are waiting for approval."),
    "approve": ("approvals", "Approve a tool call or plan that is waiting."),
    "deny": ("approvals", "Deny a tool call or plan that is waiting."),
    "questions": ("questions", "List the questions that are waiting for an answer."),
    "answer": ("questions", "Answer a question that is waiting."),
    "signal": ("questions", "Send a signal to a tool that waits for it."),
    "definitions": ("definitions", "List this folder's agent types, and their guards."),
    "trust": ("definitions", "Trust the configuration of the project in this folder."),
    "events": ("inspect", "Print the events in the log."),
    "import": ("import_logs", "Import logs of Claude Code, Codex or DeepSeek Harness."),
    "stats": ("analytics", "Summarise tokens, cost, time and outcomes."),
    "sql": ("analytics", "Run a SQL query over the store's analytics tables."),
    "ui": ("ui", "Watch the agents in a browser."),
    "rebuild": ("inspect", "Rebuild the tables that are derived from the log."),
    "migrate": ("inspect", "Upgrade a store to the newest format."),
    "copy": ("copy_store", "Move a store to another SQLite file or to PostgreSQL."),
    "erase": ("erase", "Permanently erase the content of a tree."),
    "archive": ("archive", "Move old trees from the store into evidence files."),
    "scenario": ("scenarios", "Run scripted scenarios and check their expectations."),
    "simulate": ("simulate", "Crash scenarios or recorded runs, and check the recovery."),
    "worktrees": ("worktrees", "List, compare, merge and remove agents' worktrees."),
    "audit": ("audit", "Check the log, and show what agents saw and did."),
    "export": ("export", "Export the log as evidence, tables, traces or a web page."),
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


def _empty_application() -> typer.Typer:
    return typer.Typer(
        help="Run trees of delegated AI agents on an append-only event log.",
        callback=_before_any_command,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def application(names: Iterable[str] = COMMANDS) -> typer.Typer:
    """Builds the Typer application with the named commands, and imports only their modules."""
    app = _empty_application()
    for name in names:
        module = import_module(f"{__name__}.{COMMANDS[name][0]}")
        command = getattr(module, "import_" if name == "import" else name.replace("-", "_"))
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            # `copy` refuses a second argument itself, because Typer's error would repeat the
            # argument, which is likely to be a URL with a password.
            app.command(name, context_settings={"allow_extra_args": name == "copy"})(command)
    return app


def list_of_commands() -> typer.Typer:
    """Builds an application that can list and suggest every command, but can run none."""
    app = _empty_application()
    for name, (_, summary) in COMMANDS.items():
        app.command(name, help=summary)(lambda: None)
    return app


def main() -> None:
    """Runs the command in `sys.argv`, and turns a `RetinueError` into a message and exit status."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if COMMANDS.keys().isdisjoint(sys.argv[1:]):
        list_of_commands()(prog_name="retinue")
        return
    # Imported objects live until exit, so no garbage collection needs to look at them.
    gc.disable()
    from .shared import exit_status, print_error, print_warnings

    print_warnings()
    app = application(COMMANDS.keys() & sys.argv[1:2] or COMMANDS)
    gc.freeze()
    gc.enable()
    try:
        app(prog_name="retinue")
    except RetinueError as error:
        print_error(error)
        sys.exit(exit_status(error))
