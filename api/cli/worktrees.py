"""The commands for kept worktrees: `worktrees`, and its commands diff, merge and remove."""

import shlex
import shutil
import sys
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, TypeVar

import typer
from rich.text import Text

from ..adapters.host.worktree_history import BRANCH_PREFIX
from ..adapters.host.worktree_work import write_patch
from ..handles import kept_worktrees
from ..handles.kept_worktrees import WorktreeRow
from ..handles.operator import Operator
from ..projections.views.kept_worktrees import WorktreeOwner
from . import worktree_text
from .display import SHORT_ID, printable, style_of_diff_line
from .engines import run_without_agents
from .readers import console
from .shared import FAILED, STORE_HELP, AgentName, AsJson, StoreOption, note, print_json

T = TypeVar("T")

worktrees = typer.Typer(rich_markup_mode=None)

# `worktrees` itself reads RETINUE_STORE, and passes it on. If its commands read the variable too,
# the variable would outrank a --store that comes before the command's name.
InnerStore = Annotated[str | None, typer.Option("--store", metavar="STORE", help=STORE_HELP)]

_INTERRUPTED = "Interrupted. The command is safe to repeat."


@worktrees.callback(invoke_without_command=True)
def list_worktrees(
    context: typer.Context, store: StoreOption = None, as_json: AsJson = False
) -> None:
    """List, compare, merge and remove agents' worktrees.

    Without a command, this lists the kept worktrees, each with what a merge would bring into the
    checkout that you are in.
    """
    if context.invoked_subcommand:  # These options may also come before the command's name.
        context.default_map = {context.invoked_subcommand: {"store": store, "as_json": as_json}}
        return

    async def listed(operator: Operator) -> list[WorktreeRow]:
        return await kept_worktrees.rows(await operator.worktree_owners(), Path.cwd())

    rows = _reading(store, listed)
    if as_json:
        print_json(rows)
    elif rows:
        terminal = console()
        terminal.print(worktree_text.table(rows, terminal.width), soft_wrap=True)
        for line in worktree_text.remarks(rows):
            print(line)
    else:
        note("No worktree is kept.")


@worktrees.command()
def diff(agent: AgentName, store: InnerStore = None, as_json: AsJson = False) -> None:
    """Show what an agent has changed, committed or not."""
    with TemporaryDirectory(prefix="retinue-") as folder:
        patch = Path(folder, "patch")

        async def written(operator: Operator) -> WorktreeRow:
            found = await kept_worktrees.compared(await operator.worktree_owner(agent), Path.cwd())
            await write_patch(found.work, found.comparison, patch)
            return found.row

        row = _reading(store, written)
        if as_json:
            print_json(asdict(row) | {"patch": patch.read_bytes().decode(errors="replace")})
            return
        _print_patch(patch)
    for line in (worktree_text.summary(row), *worktree_text.remarks([row])):
        note(line)


@worktrees.command()
def merge(agent: AgentName, store: InnerStore = None, as_json: AsJson = False) -> None:
    """Merge an agent's work into the checkout that you are in.

    Uncommitted work is included. If there is a conflict, nothing is changed, and the exit status
    is 1. The worktree stays until you remove it.
    """

    async def merged(operator: Operator) -> tuple[WorktreeRow, str | None]:
        return await kept_worktrees.merge(await operator.worktree_owner(agent), Path.cwd())

    row, commit = _reading(store, merged)
    name = worktree_text.name_of(row)
    if as_json:
        print_json(asdict(row) | {"state": "merged" if commit else row.state, "commit": commit})
    elif commit:
        size = worktree_text.size(row)
        print(printable(f"Merged {name} into {row.into} as {commit[:8]}: {size}."))
    elif row.conflicts:
        note(_about_the_conflict(row))
    else:
        print(printable(f"{row.into} already has all that can be merged from {name}."))
    for line in () if as_json or row.conflicts else worktree_text.remarks([row]):
        note(line)
    if row.conflicts:
        raise typer.Exit(FAILED)


@worktrees.command()
def remove(
    agent: AgentName,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Also discard work that is not merged, and files that git ignores."
        ),
    ] = False,
    store: InnerStore = None,
    as_json: AsJson = False,
) -> None:
    """Remove an agent's worktree and its branch.

    If the agent gets another message, it works in a new worktree, made from the latest commit.
    """
    owner: WorktreeOwner = _reading(store, lambda operator: operator.worktree_owner(agent))

    async def removed(operator: Operator) -> kept_worktrees.Removal:
        record = partial(operator.record_removal, owner)
        return await kept_worktrees.remove(owner, Path.cwd(), record, force=force)

    removal, kept = run_without_agents(store, removed, _INTERRUPTED), owner.worktree
    if as_json:
        facts = {"agent_id": owner.agent_id, "path": kept.path, "branch": kept.branch}
        print_json(facts | {"commit": removal.commit, "discarded": removal.lost})
        return
    print(printable(f"Removed the worktree of {worktree_text.name_of(owner)}."))
    if not kept.branch.startswith(BRANCH_PREFIX + Path(kept.path).name):
        note(f"Retinue did not make the branch {kept.branch}, and has left it alone.")
    if removal.lost:
        note(f"It held {', and '.join(removal.lost)}.")
    if removal.lost and removal.commit:
        note(f"Until git prunes it, the commit {removal.commit[:12]} has the work.")


def _reading(store: str | None, work: Callable[[Operator], Awaitable[T]]) -> T:
    return run_without_agents(store, work, _INTERRUPTED, writes=False)


def _print_patch(patch: Path) -> None:
    """Prints a patch: as text in colour on a terminal, and otherwise byte for byte."""
    with patch.open("rb") as file:
        if not sys.stdout.isatty():
            shutil.copyfileobj(file, sys.stdout.buffer)
            return
        terminal = console()
        for line in file:
            text = printable(line.decode(errors="replace")).removesuffix("\n")
            terminal.print(Text(text, style_of_diff_line(text)), soft_wrap=True)


def _about_the_conflict(row: WorktreeRow) -> str:
    request = shlex.quote(f"Merge {row.into} into your branch; resolve the conflicts.")
    return "\n".join(
        (
            f"The work of {worktree_text.name_of(row)} conflicts with {row.into} in:",
            *(f"  {worktree_text.path_text(path)}" for path in row.conflicts),
            "Nothing was changed. If the agent takes follow-ups, have it resolve this:",
            f"  retinue send {row.agent_id[:SHORT_ID]} {request}",
            f"Or commit and run `git merge {row.into}` yourself, in {row.path}.",
            "Then merge again.",
        )
    )
