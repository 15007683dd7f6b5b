"""Defines `retinue.branch`, and runs a planned branch on an engine until the branch is quiet."""

import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Unpack, get_args

from ..adapters.models.connect import ModelLike, connect
from ..adapters.store.opening import open_store
from ..adapters.threads import in_thread
from ..bootstrap.options import App, Options, sanitizer_for, with_app
from ..bootstrap.wiring import Assembly, assemble, real_ports
from ..domain.decisions import waits
from ..domain.errors import InvalidInput, MissingDependency, StoreUnavailable, WaitTimeout
from ..domain.events import TreeBranched
from ..domain.values.branches import AgentChange, BranchEffects
from ..engine.commit.store_view import StoreView
from ..engine.ports import Ports
from ..engine.recovery.orphans import live_in
from ..handles.arguments import as_id
from ..projections.as_of import as_moment
from ..projections.audit.branch_summary import Branched, summarise
from ..projections.directory.entries import Entry
from ..projections.directory.fold import Directory
from ..projections.resume import read_origin
from ..projections.tables import ProjectionStore
from .plan import BranchPlan
from .source import SourceTree, read_source
from .terms import BranchChoices

log = logging.getLogger("retinue.guards")

# A branch that this engine cannot move, and that waits for nobody, is looked at again this often.
LOOK_AGAIN_SECONDS = 1.0
HOW_TO_GO_ON = "pass it with --app, or to branch(), and make the same branch again"


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """What one agent of a branch gets in place of what it had.

    `agent` is an id, a unique prefix of an id, or a label, and defaults to the root. `instructions`
    replace the agent's whole system prompt. `prompt` replaces the text of the agent's next prompt
    or follow-up. The children that the agent starts later inherit from it as usual.
    """

    agent: str | None = None
    model: ModelLike | None = None
    instructions: str | None = None
    prompt: str | None = None


async def branch(
    store: str | Path,
    root: str,
    *,
    into: str | Path,
    at: int | datetime | str | None = None,
    change: Change | None = None,
    effects: BranchEffects = "ask",
    reread: bool = False,
    inputs: bool = True,
    trust_source: bool = False,
    **options: Unpack[Options],
) -> Branched:
    """Copies a tree up to a point into a new store, and runs it on from there until it is quiet.

    `store` is a store or an evidence file, and is only read. `root` is the tree's name or id. A
    model request that the source made too is answered from the record, and so are the tool calls of
    that response. Files are not rewound. docs/guides/branches.md has the details.

    - `into` is an empty store. If it holds this same branch, unfinished, the branch is continued.
    - `at` is a position or a time. The default is just before the changed agent's first request.
    - `change` gives one agent another model, other instructions or another prompt.
    - `effects="run"` lets new calls write and execute without an approval that the policy does not
      ask for. With `reread`, calls that only read run again.
    - `inputs=False` leaves out the prompts, follow-ups and delegations that came after the cut.
    - `trust_source` keeps the hooks, servers, providers, allow rules, mode, variables and workspace
      that an evidence file has recorded.
    - The other options are those of `open`. The branch writes to no workspace but `workspace`.

    Raises `MissingDependency` if a new call needs a model or a tool that was not given. The branch
    then waits in its store.
    """
    choices = choices_of(at, effects, reread, inputs, trust_source)
    plan = await in_thread(lambda: plan_branch(store, root, into, choices, change, options))
    async with running(plan, real_ports(into, "create"), change, options) as run:
        done = await run.finish()
    if done.lacks:
        raise MissingDependency(f"{done.lacks}; {HOW_TO_GO_ON}")
    return done


def choices_of(
    at: int | datetime | str | None, effects: Any, reread: bool, inputs: bool, trust_source: bool
) -> BranchChoices:
    if effects not in get_args(BranchEffects):
        raise InvalidInput(f'effects must be "ask" or "run", not {effects!r}')
    if not all(isinstance(flag, bool) for flag in (reread, inputs, trust_source)):
        raise InvalidInput("reread, inputs and trust_source must be True or False")
    if isinstance(at, bool):
        raise InvalidInput("at must be a position or a time")
    moment = None if at is None else as_moment(at)
    return BranchChoices(moment, effects, reread, inputs, trust_source)


def plan_branch(
    store: str | Path,
    root: str,
    into: str | Path,
    choices: BranchChoices,
    change: Change | None,
    options: Options,
) -> BranchPlan:
    """Reads the source, and makes every check that needs no engine. Nothing is written."""
    if not isinstance(change, Change | None):
        raise InvalidInput("change must be a retinue.Change")
    if change and change.model is not None:
        connect(change.model)  # A model that cannot be used is refused before a store is made.
    plan = plan_for(
        read_source(store, as_id(root), change.agent if change else None), choices, change, options
    )
    # Opening a store for writing could upgrade it, and `into` may be the source by mistake.
    with suppress(StoreUnavailable), closing(open_store(into, "read")) as target, target.reading():
        if target.head() and not _is_unfinished(target, plan):
            raise _not_empty(target.database.name)
    return plan


def plan_for(
    source: SourceTree, choices: BranchChoices, change: Change | None, options: Options
) -> BranchPlan:
    """The plan needs to know only whether the model changes, and not yet its stored name."""
    change = change or Change()
    return BranchPlan(source, choices, _checked(source, change, options, str(change.model)))


@asynccontextmanager
async def running(
    plan: BranchPlan,
    ports: AbstractAsyncContextManager[Ports],
    change: Change | None,
    options: Options,
    **wiring: Any,
) -> AsyncIterator["RunningBranch"]:
    """Starts an engine on the branch's store, and makes the branch or takes it up again."""
    app, workspace = options.get("app"), options.get("workspace")
    # An app's workspace is that of the source's program, so the user has not named it.
    is_of_app = isinstance(app, App) and app.options.get("workspace") is workspace
    async with assemble(ports, options, **wiring) as assembly:
        run = RunningBranch(plan, assembly, with_app(options))
        await run.start(change or Change(), names_workspace=not (workspace is None or is_of_app))
        for warning in plan.warnings:
            log.warning("%s", warning)
        yield run


class RunningBranch:
    """A branch on the engine that runs it."""

    def __init__(self, plan: BranchPlan, assembly: Assembly, options: Options) -> None:
        self.assembly, self.root_id = assembly, plan.source.root.id
        self._plan, self._options, self._runtime = plan, options, assembly.runtime

    async def start(self, change: Change, *, names_workspace: bool) -> None:
        runtime, own = self._runtime, self.assembly.defaults
        earlier = await runtime.query(lambda view: read_origin(view.store, view.find(self.root_id)))
        branch_id = earlier.terms.id if earlier else runtime.id
        model = await self._model_of(change, branch_id)
        changes = [
            self._plan.change_of_options(
                own.model if self._options.get("model") else None,
                self.assembly.inputs.model_settings(self._options.get("model_settings")),
            ),
            _checked(self._plan.source, change, self._options, model),
        ]
        own = own if names_workspace else own.model_copy(update={"workspace": None})
        has_policy = self._options.get("policy") is not None
        new = self._plan.complete(branch_id, changes, own, replaces_policy=has_policy)
        if earlier is None:
            root = self._plan.source.root
            await runtime.commands.create_branch(new, root.label, root.metadata)
        elif _is_same_branch(earlier, new.origin):
            await runtime.commands.prepare(self.root_id)
            await runtime.recoverer.recover([self.root_id])
        else:
            raise _not_empty(await runtime.query(lambda view: view.store.address))

    async def finish(self) -> Branched:
        """Waits until the branch is quiet, or needs a person, a signal, a sleep or an engine."""
        runtime, root_id = self._runtime, self.root_id
        while True:
            await runtime.waits.until_idle(root_id)
            if await runtime.query(self._is_at_rest):
                return await runtime.query(
                    lambda view: summarise(view.store, root_id, view.store.address)
                )
            with suppress(WaitTimeout):
                await runtime.waits.quiet(root_id, LOOK_AGAIN_SECONDS)

    def _is_at_rest(self, view: StoreView) -> bool:
        has_approver = view.environment.has_approver()
        return bool(waits.quiet(view, self.root_id)) or any(
            entry.declined or (entry.approval and not has_approver) or _waits_for_input(entry)
            for entry in live_in(view, [self.root_id])
        )

    async def _model_of(self, change: Change, branch_id: str) -> str | None:
        """Registers the change's model, and returns the name under which presets store it.

        An object gets a name of its own if the source has its name, so that nothing is reused.
        """
        if change.model is None:
            return None
        model = await self.assembly.inputs.model(change.model)
        is_taken = model.name in (*self._plan.models, self.assembly.defaults.model)
        is_given_twice = change.model is self._options.get("model")
        has_own_name = is_taken and not (isinstance(change.model, str) or is_given_twice)
        name = f"{model.name}#{branch_id}" if has_own_name else model.name
        self._runtime.catalog.share(model, name)
        return name


def _waits_for_input(entry: Entry) -> bool:
    """Whether a resting tool of the agent waits for an answer, a signal or a time."""
    return bool(entry.waits and entry.waits.in_words()) and not entry.running_calls


def _checked(
    source: SourceTree, change: Change, options: Options, model_name: str | None
) -> AgentChange:
    """The change with its texts checked and redacted, and with this name for its model."""
    sanitizer, instructions, prompt = sanitizer_for(options), change.instructions, change.prompt
    if not isinstance(instructions, str | None) or not isinstance(prompt, str | None):
        raise InvalidInput("the instructions and the prompt of a change must be text")
    if prompt is not None and not prompt.strip():
        raise InvalidInput("the new prompt is empty")
    return AgentChange(
        agent=source.agent.id,
        label=source.agent.label,
        model=None if change.model is None else model_name,
        instructions=instructions and sanitizer.text(instructions, "instructions"),
        prompt=prompt and sanitizer.text(prompt, "the prompt"),
    )


def _is_unfinished(target: ProjectionStore, plan: BranchPlan) -> bool:
    root = Directory(target).find(plan.source.root.id)
    origin = read_origin(target, root)
    is_live = root is not None and bool(root.run or root.live_descendants)
    return is_live and origin is not None and origin.digest == plan.digest


def _is_same_branch(earlier: TreeBranched, planned: TreeBranched) -> bool:
    """Whether the user asks for the same branch, perhaps with more models and tools at hand."""

    def asked_for(origin: TreeBranched) -> object:
        terms = origin.terms
        choices = terms.effects, terms.reread, terms.trusted, terms.workspace, origin.inputs_until
        return origin.digest, origin.changes, choices

    return asked_for(earlier) == asked_for(planned)


def _not_empty(name: str) -> InvalidInput:
    return InvalidInput(
        f"the store {name} is not empty, and holds no unfinished branch that was made with the same"
        " arguments; name a new file or an empty database"
    )
