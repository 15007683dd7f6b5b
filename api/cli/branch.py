"""The `branch` command, which runs a recorded tree on from a point, with one agent changed."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from ..adapters.config.paths import expanded
from ..bootstrap.options import load_app
from ..bootstrap.settings import project_files_for
from ..branching.run import HOW_TO_GO_ON, Change, choices_of, plan_branch, running
from ..branching.terms import trusted_workspace
from ..domain.decisions.tool_calls.approvals import NO_APPROVER
from ..domain.values.branches import BranchEffects
from ..domain.values.usage import Usage
from ..handles.operator import Operator
from ..projections.audit.branch_summary import Branched, CallCounts, PendingWait
from . import display
from .conclusions import Conclusion, print_conclusion
from .engines import AppOption, live_tree, ports
from .policies import ConfigFile
from .shared import (
    FAILED,
    AsJson,
    RootName,
    StoreOption,
    locate,
    note,
    print_json,
    until_signalled,
)
from .terminal import with_config_and_approver
from .text_tables import counted
from .wait_lines import quoted, until_deadline

WRITES_LISTED, WAITS_LISTED, ARGUMENTS_SHOWN = 20, 20, 100
_HOW_TO_RESUME = "Interrupted. Run the same command again to continue the branch."


def branch(
    root: RootName,
    into: Annotated[
        str,
        typer.Option(
            metavar="STORE", help="Put the branch in this new file or empty PostgreSQL database."
        ),
    ],
    at: Annotated[
        str | None,
        typer.Option(
            metavar="POSITION",
            help="Cut the tree after the last commit that had ended by this position or time."
            "  [default: just before the agent's first model request]",
        ),
    ] = None,
    agent: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="Change the agent with this id or label.  [default: the root]"
        ),
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Give the agent this model.")
    ] = None,
    instructions: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Replace the agent's system prompt.")
    ] = None,
    prompt: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Replace the agent's next prompt or follow-up."),
    ] = None,
    effects: Annotated[
        BranchEffects,
        typer.Option(
            help="Ask before each new call that writes or executes, or run it as the policy allows."
        ),
    ] = "ask",
    reread: Annotated[
        bool, typer.Option("--reread", help="Run the recorded calls that only read again.")
    ] = False,
    no_inputs: Annotated[
        bool,
        typer.Option(
            "--no-inputs",
            help="Leave out the prompts, follow-ups and delegations that came after the cut.",
        ),
    ] = False,
    app: AppOption = None,
    workspace: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            help="Let the branch write to this folder.  [default: none, so the built-in tools"
            " change no file]",
        ),
    ] = None,
    trust_source: Annotated[
        bool,
        typer.Option(
            "--trust-source",
            help="Keep the hooks, servers, providers, allow rules, mode, variables and workspace"
            " that an evidence file has recorded.",
        ),
    ] = False,
    config: ConfigFile = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Run a recorded tree again from a point, with a change.

    The tree is copied up to the cut into a new store, and runs on there until it is quiet. The
    source is only read, and may be an evidence file. A model request that the source made too is
    answered from the record at no cost, and so are the tool calls of that response. Files are not
    rewound. Compare the two trees with `retinue diff`.
    """
    options = with_config_and_approver(load_app(app), config)
    if workspace:
        options["workspace"] = workspace
    change = Change(agent=agent, model=model, instructions=instructions, prompt=prompt)
    choices = choices_of(at, effects, reread, not no_inputs, trust_source)
    plan = plan_branch(locate(store), root, into, choices, change, options)
    # The settings that would bind `retinue run` bind the branch too, even if it has no workspace.
    folder = workspace or trusted_workspace(plan.source, choices) or Path.cwd()
    project = project_files_for(options, expanded(folder).resolve(), claude_settings=True)

    async def work() -> tuple[Branched, list[str]]:
        async with running(plan, ports(into, "create"), change, options, project=project) as run:
            parts = run.assembly
            async with live_tree(
                Operator(parts.engine, parts.runtime, parts.inputs), [run.root_id]
            ):
                done = await run.finish()
            return done, [each.id for each in await parts.engine.approvals()]

    done, approvals = until_signalled(work(), _HOW_TO_RESUME)
    if as_json:
        print_json(done)
    else:
        if done.result:
            print_conclusion(Conclusion(done.result))
        for line in summary(done, has_files=plan.source.has_workspace):
            note(line)
    for approval in approvals:
        note(
            f"A request is waiting for approval. Run `retinue approve {approval}` or `retinue deny`"
            " on the branch's store, and then run this command again."
        )
    for wait in done.waits[:WAITS_LISTED]:
        note(display.one_line(_how_to_end(wait, done.root_id)))
    if more := len(done.waits[WAITS_LISTED:]):
        note(f"The branch has {more:,} more waits, which --json lists.")
    if done.lacks:
        note(f"error: {done.lacks}; {HOW_TO_GO_ON}")
    is_held_up = done.lacks or approvals or done.waits
    if is_held_up or (done.result and done.result.status != "completed"):
        raise typer.Exit(FAILED)


def summary(done: Branched, *, has_files: bool) -> Iterator[str]:
    """Yields the lines that say what a branch reused, made anew and left out."""
    yield f"The branch is in {done.store}, and was cut after position {done.position}."
    yield f"  Reused:    {_calls(done.reused)}, which saved {_worth(done.saved)}"
    yield f"  Made anew: {_calls(done.made)}, which cost {_worth(done.cost)}"
    if done.unapplied:
        yield "These calls write or execute. They took their recorded results, and did not run:"
    for write in done.unapplied[:WRITES_LISTED]:
        arguments = json.dumps(write.arguments, ensure_ascii=False) if write.arguments else ""
        arguments = arguments[:ARGUMENTS_SHOWN] + "…" * (len(arguments) > ARGUMENTS_SHOWN)
        yield "  " + display.one_line(f"{write.label}: {write.tool} {arguments}")
    if more := len(done.unapplied[WRITES_LISTED:]):
        yield f"  and {more:,} more, which --json lists"
    for what, each in (
        ("New calls that were denied", done.denied),
        ("Unchanged runs that failed as they did in the source", done.repeated_failures),
    ):
        if each:
            yield f"{what}: {len(each):,}. The first was {display.one_line(each[0])}"
    if any(each.endswith(NO_APPROVER) for each in done.denied):
        yield "A branch asks before each new write. Run it on a terminal, or with --effects run."
    yield from (f"Left out {display.one_line(each)}" for each in done.skipped)
    if has_files:
        yield "Files were not rewound: new calls see the workspace as it is now."


def _how_to_end(wait: PendingWait, root_id: str) -> str:
    """Says what a branch has stopped for, and how to make it go on."""
    who, until = f"The branch has stopped, because {wait.label!r}", until_deadline(wait.deadline)
    if wait.kind == "sleep":
        return f"{who} sleeps{until}. Run this command again after that time."
    what, command = "an answer to", f"answer {wait.id} VALUE"
    if wait.kind == "signal":
        what, command = "the signal", f"signal {root_id} {shlex.quote(wait.text)} [VALUE]"
    return (
        f"{who} waits{until} for {what} {quoted(wait.text)}. Run `retinue {command}` on the"
        " branch's store, and then run this command again."
    )


def _calls(counts: CallCounts) -> str:
    return " and ".join(
        (counted(counts.model_calls, "model call"), counted(counts.tool_calls, "tool call"))
    )


def _worth(usage: Usage) -> str:
    return display.spent(usage) + (" (price unknown)" if usage.cost_usd is None else "")
