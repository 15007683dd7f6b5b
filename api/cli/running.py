"""The commands that run or steer agents."""

import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from ..adapters.tools.files import FILE_TOOLS
from ..domain.delegation import PROVIDERS
from ..domain.errors import InvalidInput, MissingDependency, NotFound, StoreUnavailable
from ..domain.events import OPERATOR
from ..domain.ids import digest
from ..domain.results import Result
from ..domain.usage import Budget
from ..engine.runtime import Runtime
from ..handles import Root
from ..inputs import as_tools, validating
from ..projections.entries import Entry
from ..projections.listing import resolve
from ..reading import read
from ..wiring import Options, boot, intake_for
from . import display
from .engines import App, live_tree, load_app, ports
from .shared import FAILED, AgentName, AsJson, Store, locate, note, print_json, until_signalled

PromptText = Annotated[
    str, typer.Argument(metavar="PROMPT", help="The task, or - to read it from stdin.")
]
ModelName = Annotated[
    str | None,
    typer.Option(
        "--model",
        envvar="RETINUE_MODEL",
        metavar="MODEL",
        help="Such as anthropic:claude-sonnet-5-5.",
    ),
]
RootName = Annotated[
    str | None,
    typer.Option("--root", metavar="NAME", help="Create or continue this root, not a new one."),
]
Key = Annotated[
    str | None,
    typer.Option(
        "--key", metavar="KEY", help="Run again with the same key to get the first result."
    ),
]
MaxDepth = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="How deep the tree may grow.  [default: 3]")
]
MaxAgents = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="How many agents the root may have below it.")
]
TokenBudget = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Tokens for the whole tree.")
]
MaxCost = Annotated[
    float | None, typer.Option(min=0, metavar="USD", help="Money for the whole tree.")
]


def run(
    prompt: PromptText,
    model: ModelName = None,
    root: RootName = None,
    key: Key = None,
    app: App = None,
    max_depth: MaxDepth = None,
    max_agents: MaxAgents = None,
    token_budget: TokenBudget = None,
    max_cost: MaxCost = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Run a root agent until its tree is quiet."""
    options = _options(app, model)
    text, budget = _text(prompt, options), _budget(max_agents, token_budget, max_cost)

    def work(lead: Root) -> Awaitable[Result[Any]]:
        return lead.run(text, key=key)

    _report(
        until_signalled(
            _under_root(store, options, root or _new_name("run", key), max_depth, budget, work)
        ),
        as_json,
    )


def spawn(
    prompt: PromptText,
    label: Annotated[
        str | None, typer.Option("--label", metavar="LABEL", help="What to call the child.")
    ] = None,
    provider: Annotated[
        str, typer.Option(metavar="NAME", help="spawn, or fork of --root.")
    ] = "spawn",
    model: ModelName = None,
    root: RootName = None,
    key: Key = None,
    app: App = None,
    max_depth: MaxDepth = None,
    max_agents: MaxAgents = None,
    token_budget: TokenBudget = None,
    max_cost: MaxCost = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Start one continuable child directly and see it through."""
    options = _options(app, model)
    text, budget = _text(prompt, options), _budget(max_agents, token_budget, max_cost)
    if provider not in PROVIDERS:
        raise InvalidInput(f"there is no provider {provider!r}; there are: {', '.join(PROVIDERS)}")

    async def work(lead: Root) -> Result[Any]:
        return await lead.wait((await lead.spawn(text, label=label, provider=provider, key=key)).id)

    _report(
        until_signalled(
            _under_root(store, options, root or _new_name("spawn", key), max_depth, budget, work)
        ),
        as_json,
    )


def recover(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what would be done.")
    ] = False,
    app: App = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Finish stranded work and waiting mail, with the model and workspace in the log."""

    async def work() -> dict[str, Any]:
        async with boot(ports(store, "write"), load_app(app)) as engine:
            orphans = await engine._runtime.survey(None)
            found = {
                "results": (),
                "recovered": [orphan for orphan in orphans if not orphan.reason],
                "skipped": [orphan for orphan in orphans if orphan.reason],
            }
            if dry_run or not orphans:
                return found
            async with live_tree(engine._runtime, list(dict.fromkeys(o.root_id for o in orphans))):
                recovery = await engine.recover()
            return found | {"results": recovery.results, "skipped": recovery.skipped}

    done = until_signalled(work())
    if as_json:
        print_json(done)
    else:
        for orphan in done["recovered"]:
            note(f"{'Would resume' if dry_run else 'Resumed'} {orphan.label} ({orphan.agent_id}).")
        for result in done["results"]:
            _print_result(result)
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
    app: App = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Give a root or a continuable child a message, and see it through."""
    options = load_app(app)
    message = _text(text, options)

    async def work() -> Result[Any] | str:
        async with boot(ports(store, "write"), options, runs_agents=not no_wait) as engine:
            runtime, prompt = engine._runtime, engine._inputs.prompt(message)
            entry = await _find(runtime, agent)
            if no_wait:
                return await runtime.send(OPERATOR, entry.id, prompt)
            await runtime.check_runnable(entry.id)
            message_id = await runtime.send(OPERATOR, entry.id, prompt)
            async with live_tree(runtime, [entry.root]):
                await runtime.recover([entry.root])
                result, _ = await runtime.result(entry.root, message_id)
                await runtime.see_through(entry.root)
            return result

    outcome = until_signalled(work())
    if isinstance(outcome, Result):
        _report(outcome, as_json)
    elif as_json:
        print_json({"message_id": outcome})
    else:
        print(outcome)


def interrupt(agent: AgentName, store: Store = None, as_json: AsJson = False) -> None:
    """End an agent's current turn. Its background children go on."""
    entry, interrupted = until_signalled(_steer(store, agent, Runtime.interrupt))
    if as_json:
        print_json({"agent_id": entry.id, "interrupted": interrupted})
    else:
        print(
            f"Interrupted {entry.id}." if interrupted else f"{entry.id} has no turn to interrupt."
        )


def stop(agent: AgentName, store: Store = None, as_json: AsJson = False) -> None:
    """Stop an agent and all below it, and wait until they have ended."""
    entry, stopped = until_signalled(_steer(store, agent, Runtime.stop))
    if as_json:
        print_json({"agent_id": entry.id, "stopped": stopped})
    else:
        print(f"Stopped {entry.id}. Runs ended: {stopped}.")


async def _steer(
    store: str | None, agent: str, command: Callable[[Runtime, str, str, str], Awaitable[int]]
) -> tuple[Entry, int]:
    async with boot(ports(store, "write"), {}, runs_agents=False) as engine:
        entry = await _find(engine._runtime, agent)
        return entry, await command(engine._runtime, entry.root, OPERATOR, entry.id)


async def _under_root(
    store: str | None,
    options: Options,
    name: str,
    max_depth: int | None,
    budget: Budget | None,
    work: Callable[[Root], Awaitable[Result[Any]]],
) -> Result[Any]:
    # With no model, only a root that has one stored can work, so there must be a store already.
    has_model = options.get("model") is not None
    if not has_model and not _has_root(store, name):
        raise MissingDependency(
            "no model is set; pass --model or set RETINUE_MODEL, as in anthropic:claude-sonnet-5-5"
        )
    async with boot(ports(store, "create"), options) as engine:
        lead = await engine.root(name, max_depth=max_depth, budget=budget)
        async with live_tree(engine._runtime, [lead.id]):
            result = await work(lead)
            await engine._runtime.see_through(lead.id)
        return result


def _has_root(store: str | None, name: str) -> bool:
    with suppress(StoreUnavailable, NotFound), read(locate(store)) as reader:
        return reader.agent(name).mode == "root"
    return False


async def _find(runtime: Runtime, name: str) -> Entry:
    return await runtime.query(lambda directory, _: resolve(directory, name))


def _options(app: str | None, model: str | None) -> Options:
    """The app's options, with the file tools on this folder beside its own."""
    options = load_app(app)
    own = as_tools(options.get("tools") or ())
    names = {tool.spec.name for tool in own}
    options["tools"] = [
        *(options.get("tools") or ()),
        *(name for name in FILE_TOOLS if name not in names),
    ]
    options["workspace"] = options.get("workspace") or Path.cwd()
    options["model"] = model or options.get("model")
    return options


def _text(argument: str, options: Options) -> str:
    """Checked here as well as by the engine, so that a bad message creates no store."""
    intake = intake_for(options)
    if argument == "-":
        argument = sys.stdin.buffer.read(intake.limits.message_bytes + 4).decode(
            "utf-8-sig", "replace"
        )
    intake.prompt([argument])
    return argument


def _budget(
    max_agents: int | None, max_tokens: int | None, max_cost: float | None
) -> Budget | None:
    with validating():
        budget = Budget(max_agents=max_agents, max_tokens=max_tokens, max_cost_usd=max_cost)
    return None if budget == Budget() else budget


def _new_name(command: str, key: str | None) -> str:
    """The same key must find the same root."""
    return f"{command}-{os.urandom(4).hex() if key is None else digest(key)[:12]}"


def _print_result(result: Result[Any]) -> None:
    if answer := display.answer(result):
        print(answer, flush=True)
    note(
        f"{result.agent_id[: display.SHORT_ID]} {display.ending(result)} ·"
        f" {display.spent(result.usage)}"
    )


def _report(result: Result[Any], as_json: bool) -> None:
    (print_json if as_json else _print_result)(result)
    if result.status != "completed":
        raise typer.Exit(FAILED)
