"""The commands that act on agents which exist: recover, send, interrupt, stop and set-model."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import typer

from ..bootstrap.options import load_app
from ..bootstrap.wiring import boot, sanitizer_for
from ..domain.events import OPERATOR
from ..domain.values.results import Result
from ..engine.commands import Commands
from ..projections.directory.entries import AgentRow
from .display import printable
from .engines import AppOption, live_tree, ports, read_message
from .policies import ConfigFile
from .readers import reading
from .shared import (
    FAILED,
    AgentName,
    AsJson,
    StoreOption,
    note,
    print_json,
    print_result,
    report,
    until_signalled,
)
from .terminal import attended


def recover(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what would be done.")
    ] = False,
    app: AppOption = None,
    config: ConfigFile = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Finish stranded work and waiting mail. The model and workspace come from the log."""

    async def work() -> dict[str, Any]:
        opened = ports(store, "read" if dry_run else "write")
        async with boot(opened, attended(load_app(app), config), started=not dry_run) as engine:
            orphans = await engine._runtime.find_orphans()
            found = {
                "results": (),
                "recovered": [orphan for orphan in orphans if not orphan.reason],
                "skipped": [orphan for orphan in orphans if orphan.reason],
            }
            if dry_run or not orphans:
                return found
            async with live_tree(engine._runtime, list(dict.fromkeys(o.root_id for o in orphans))):
                recovery = await engine.recover()
            for approval in await engine.approvals():
                note(f"Waiting for `retinue approve {approval.id}`, then `retinue recover`.")
            return found | {"results": recovery.results, "skipped": recovery.skipped}

    done = until_signalled(work())
    if as_json:
        print_json(done)
    else:
        for orphan in done["recovered"]:
            note(f"{'Would resume' if dry_run else 'Resumed'} {orphan.label} ({orphan.agent_id}).")
        for result in done["results"]:
            print_result(result)
        if not (done["recovered"] or done["skipped"]):
            note("Nothing to recover.")
    for orphan in done["skipped"]:
        note(f"Skipped {orphan.label} ({orphan.agent_id}): {orphan.reason}.")
    if done["skipped"] or any(result.status != "completed" for result in done["results"]):
        raise typer.Exit(FAILED)


def send(
    agent: AgentName,
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="The message, or - to read it from stdin.")
    ],
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Only commit it, for another engine or `recover`.")
    ] = False,
    app: AppOption = None,
    config: ConfigFile = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Message a root or a continuable child, and see it through."""
    options = attended(load_app(app), config)
    message = read_message(text, sanitizer_for(options).limits)
    found = _find(store, agent)

    async def work() -> Result[Any] | str:
        async with boot(ports(store, "write"), options, runs_agents=not no_wait) as engine:
            runtime, prompt = engine._runtime, engine._inputs.prompt(message)
            if no_wait:
                return await runtime.commands.send(OPERATOR, found.id, prompt)
            if lack := await runtime.waits.check_runnable(found.id):
                note(f"Waiting for another engine: {lack}.")
            message_id = await runtime.commands.send(OPERATOR, found.id, prompt)
            async with live_tree(runtime, [found.root_id]):
                await runtime.recoverer.recover([found.root_id])
                result, _ = await runtime.waits.result(found.root_id, message_id, patient=False)
                await runtime.waits.until_idle(found.root_id)
            return result

    outcome = until_signalled(work())
    if isinstance(outcome, Result):
        report(outcome, as_json)
    elif as_json:
        print_json({"message_id": outcome})
    else:
        print(outcome)


def interrupt(agent: AgentName, store: StoreOption = None, as_json: AsJson = False) -> None:
    """End an agent's current turn. Its background children go on."""
    found, interrupted = until_signalled(_steer(store, agent, Commands.interrupt))
    if as_json:
        print_json({"agent_id": found.id, "interrupted": interrupted})
    else:
        print(
            f"Interrupted {found.id}." if interrupted else f"{found.id} has no turn to interrupt."
        )


def stop(agent: AgentName, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Stop an agent and all below it. Returns once they have ended."""
    found, stopped = until_signalled(_steer(store, agent, Commands.stop))
    if as_json:
        print_json({"agent_id": found.id, "stopped": stopped})
    else:
        print(f"Stopped {found.id}. Runs ended: {stopped}.")


def set_model(
    agent: AgentName,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="Such as openai:gpt-4o.")],
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Give a root or a continuable child another model, from its next turn."""
    found = _find(store, agent)

    async def work() -> None:
        async with boot(ports(store, "write"), {}, runs_agents=False) as engine:
            connected = await engine._inputs.model(model)
            await engine._runtime.commands.set_model(
                found.root_id, found.id, connected, by_name=True
            )

    until_signalled(work())
    if as_json:
        print_json({"agent_id": found.id, "model": model})
    else:
        print(printable(f"{found.id} runs on {model} from its next turn."))


async def _steer(
    store: str | None, agent: str, command: Callable[[Commands, str, str, str], Awaitable[int]]
) -> tuple[AgentRow, int]:
    found = _find(store, agent)
    async with boot(ports(store, "write"), {}, runs_agents=False) as engine:
        return found, await command(engine._runtime.commands, found.root_id, OPERATOR, found.id)


def _find(store: str | None, name: str) -> AgentRow:
    """Only reads, so that a mistyped name does not upgrade an older store."""
    with reading(store) as reader:
        return reader.agent(name)
