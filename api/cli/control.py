"""The commands that act on existing agents: recover, send, resume, stop and the like."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from ..adapters.config.loader import load_config
from ..adapters.workspace.worktree_paths import project_of
from ..bootstrap.options import Options, load_app, sanitizer_for, with_config
from ..bootstrap.wiring import open_operator
from ..domain.errors import InvalidInput
from ..handles.operator import Operator
from ..projections.directory.entries import AgentRow
from .attending import attending, say_what_waits
from .conclusions import Conclusion, conclude, print_conclusion, report
from .continued_roots import rules_added_since
from .display import printable
from .engines import AppOption, live_tree, ports, read_message, run_without_agents
from .policies import ConfigFile
from .readers import reading
from .shared import (
    FAILED,
    AgentName,
    AsJson,
    StoreOption,
    note,
    print_json,
    until_signalled,
)
from .terminal import with_config_and_approver

T = TypeVar("T")

_HOW_TO_SUPPLY = (
    "The log holds no code and no API keys. If a tool or a model is missing, pass it with"
    " --app MODULE:ATTR, or run the original program again. Set API keys in the environment."
)
_STEERED = "The agent will read this before its next model call."
_NOT_STEERED = "The agent has no open turn, so it gets this as an ordinary message."


def recover(
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="List the runs that would be resumed, and change nothing."),
    ] = False,
    app: AppOption = None,
    config: ConfigFile = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Finish the work that a crashed or closed program left.

    This resumes every run whose engine is gone, and handles the messages that are waiting. The
    model's name, the policy and the workspace come from the log. The log holds no code and no API
    keys, so pass your own tools with --app, and set the keys in the environment.
    """

    conclusions: list[Conclusion] = []

    async def work() -> dict[str, Any]:
        opened = ports(store, "read" if dry_run else "write")
        async with open_operator(opened, _options(app, config), started=not dry_run) as operator:
            orphans = await operator.find_orphans()
            found: dict[str, Any] = {
                "results": (),
                "recovered": [orphan for orphan in orphans if not orphan.reason],
                "skipped": [orphan for orphan in orphans if orphan.reason],
            }
            if orphans and not dry_run:
                async with live_tree(operator, list(dict.fromkeys(o.root_id for o in orphans))):
                    recovery = await operator.engine.recover()
                found |= {"results": recovery.results, "skipped": recovery.skipped}
                for result in () if as_json else recovery.results:
                    conclusions.append(await conclude(operator, result, as_json))
            await say_what_waits(operator)
            return found

    done = until_signalled(work())
    if as_json:
        print_json(done)
    else:
        for orphan in done["recovered"]:
            note(f"{'Would resume' if dry_run else 'Resumed'} {orphan.label} ({orphan.agent_id}).")
        for conclusion in conclusions:
            print_conclusion(conclusion)
        if not (done["recovered"] or done["skipped"]):
            note("Nothing to recover.")
    for orphan in done["skipped"]:
        note(f"Skipped {orphan.label} ({orphan.agent_id}): {orphan.reason}.")
    if any(orphan.reason.startswith("this engine lacks") for orphan in done["skipped"]):
        note(_HOW_TO_SUPPLY)
    if done["skipped"] or any(result.status != "completed" for result in done["results"]):
        raise typer.Exit(FAILED)


def send(
    agent: AgentName,
    text: Annotated[
        str,
        typer.Argument(
            metavar="TEXT", help="The message to send. Pass - to read the message from stdin."
        ),
    ],
    steer: Annotated[
        bool,
        typer.Option(
            "--steer",
            help="Have an agent that is at work read the message before its next model call. By"
            " default, the agent first finishes its turn.",
        ),
    ] = False,
    no_wait: Annotated[
        bool,
        typer.Option(
            "--no-wait",
            help="Store the message, print its id and exit. Another engine or `retinue recover`"
            " then runs the agent.",
        ),
    ] = False,
    app: AppOption = None,
    config: ConfigFile = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Send a message to an agent, and wait for the result.

    The agent must be a root or a continuable child, except that a one-shot child can be steered
    while it works. If the agent uses your own Python tools, pass them with --app.
    """
    options = _options(app, config)
    message = read_message(text, sanitizer_for(options).limits)
    found = _find(store, agent)

    async def work() -> Conclusion | str:
        async with open_operator(
            ports(store, "write"), options, runs_agents=not no_wait
        ) as operator:
            prompt = operator.prompt(message, steer=steer)
            await _warn_of_new_rules(operator, found, options)
            if not no_wait and (reason := await operator.check_runnable(found)):
                note(f"Waiting for another engine: {reason}.")
            message_id = await operator.send(found, prompt)
            if steer:
                note(_STEERED if await operator.has_joined_a_turn(message_id) else _NOT_STEERED)
            if no_wait:
                return message_id
            async with attending(operator, found.root_id):
                result = await operator.answer_to(found.root_id, message_id)
                await operator.until_idle(found.root_id)
            return await conclude(operator, result, as_json)

    outcome = until_signalled(work())
    if isinstance(outcome, Conclusion):
        report(outcome, as_json)
    elif as_json:
        print_json({"message_id": outcome})
    else:
        print(outcome)


def resume(
    agent: AgentName,
    key: Annotated[
        str | None,
        typer.Option(
            "--key",
            metavar="KEY",
            help="Make the command safe to repeat: with the same key, it prints the same result"
            " and starts nothing.",
        ),
    ] = None,
    app: AppOption = None,
    config: ConfigFile = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Continue a failed, interrupted or stopped run.

    The agent goes on from its last step, so no finished model call or tool call is made again. The
    command waits for the result. If the agent uses your own Python tools, pass them with --app. To
    continue the runs that a crash left unfinished, use `retinue recover` instead.
    """
    options, found = _options(app, config), _find(store, agent)

    async def work() -> Conclusion:
        async with open_operator(ports(store, "write"), options) as operator:
            await _warn_of_new_rules(operator, found, options)
            if reason := await operator.check_runnable(found):
                note(f"Waiting for another engine: {reason}.")
            async with attending(operator, found.root_id):
                result = await operator.resume(found, key)
                await operator.until_idle(found.root_id)
            return await conclude(operator, result, as_json)

    report(until_signalled(work()), as_json)


def interrupt(agent: AgentName, store: StoreOption = None, as_json: AsJson = False) -> None:
    """End an agent's current turn.

    The agent's background children keep running. A one-shot child cannot be interrupted.
    """
    found, interrupted = _act_on(store, agent, Operator.interrupt)
    if as_json:
        print_json({"agent_id": found.id, "interrupted": interrupted})
    elif interrupted:
        print(f"Interrupted {found.id}.")
    elif found.mode == "one-shot":
        print(f"{found.id} is a one-shot child, which cannot be interrupted. Use `retinue stop`.")
    else:
        print(f"{found.id} has no turn to interrupt.")


def stop(agent: AgentName, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Stop an agent and all its descendants.

    The command waits until their runs have ended, which includes their Stop hooks. If the process
    that ran an agent is gone, this command runs those hooks and cleans up for it.
    """
    found, stopped = _act_on(store, agent, Operator.stop)
    if as_json:
        print_json({"agent_id": found.id, "stopped": stopped})
    else:
        print(f"Stopped {found.id}. Runs ended: {stopped}.")


def set_model(
    agent: AgentName,
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="The name of the new model, such as openai:gpt-4o."),
    ],
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Give an agent another model, from its next turn.

    The agent must be a root or a continuable child.
    """
    found, _ = _act_on(store, agent, lambda operator, found: operator.set_model(found, model))
    if as_json:
        print_json({"agent_id": found.id, "model": model})
    else:
        print(printable(f"{found.id} will use {model} from its next turn."))


async def _warn_of_new_rules(operator: Operator, agent: AgentRow, options: Options) -> None:
    for warning in rules_added_since(await operator.preset_of(agent), options.get("config")):
        note(f"warning: {warning}")


def _options(app: str | None, config: Path | None) -> Options:
    """The options of an engine that continues stored work.

    The log holds each agent's settings, but not the limits on models. Those come from the
    configuration of the current folder, as they do for `retinue run`.
    """
    options = with_config_and_approver(load_app(app), config)
    try:
        loaded = load_config(project_of(Path.cwd()), options.get("config"))
    except InvalidInput as error:
        note(f"warning: no limits on models were read: {error}")
        return options
    for warning in loaded.warnings:
        if "model_limits" in warning:
            note(f"warning: {warning}")
    return options | {"model_limits": with_config(options, loaded.config).get("model_limits")}


def _act_on(
    store: str | None, name: str, command: Callable[[Operator, AgentRow], Awaitable[T]]
) -> tuple[AgentRow, T]:
    """Runs a command on the named agent, in an engine that runs no agents."""
    found = _find(store, name)
    return found, run_without_agents(store, lambda operator: command(operator, found))


def _find(store: str | None, name: str) -> AgentRow:
    """Looks up an agent with a reader, so that a mistyped name does not upgrade an older store."""
    with reading(store) as reader:
        return reader.agent(name)
