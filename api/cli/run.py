"""The commands that start work: run, spawn and mcp."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from ..adapters.config.merge_policies import over
from ..adapters.models.connect import connect
from ..adapters.placement import panes
from ..bootstrap.options import Options, load_app, with_config
from ..bootstrap.wiring import open_operator, project_files_for, sanitizer_for
from ..domain.errors import (
    InvalidInput,
    MissingDependency,
    NotFound,
    StoreUnavailable,
    Unsupported,
    validating,
)
from ..domain.ids import digest
from ..domain.presets.providers import OWN_PROVIDERS
from ..domain.values.authority import Policy
from ..domain.values.model_terms import price_for
from ..domain.values.resources import Placement
from ..domain.values.results import Result
from ..domain.values.tools import WAITING_TOOLS
from ..domain.values.usage import Budget
from ..engine.ports import Model
from ..handles.arguments import WORKSPACE_TOOLS, Inputs, tool_names
from ..handles.operator import Operator
from ..handles.reader import read
from ..handles.root import Root
from .attending import attending
from .continued_roots import policy_for_root, warnings_of_losses
from .engines import AppOption, ports, read_message
from .policies import Allow, ConfigFile, Deny, KeepRules, ModeOption, TrustProject, policy_from
from .run_options import (
    AgentTypeOption,
    Coordinator,
    Defer,
    Key,
    MaxAgents,
    MaxCost,
    MaxDepth,
    MaxRunning,
    ModelName,
    PlacementOption,
    PromptText,
    RootName,
    TeamOption,
    TokenBudget,
)
from .shared import (
    AlwaysJson,
    AsJson,
    StoreOption,
    locate,
    note,
    report,
    until_signalled,
)
from .terminal import with_config_and_approver

_HOW_TO_ALLOW = (
    "Allow such calls with --allow or --permission-mode, or pass --defer-approvals to answer"
    " them later."
)


def run(
    prompt: PromptText,
    model: ModelName = None,
    root: RootName = None,
    key: Key = None,
    agent_type: AgentTypeOption = None,
    app: AppOption = None,
    config: ConfigFile = None,
    trust_project: TrustProject = False,
    allow: Allow = None,
    deny: Deny = None,
    permission_mode: ModeOption = None,
    keep_rules: KeepRules = False,
    defer_approvals: Defer = False,
    max_depth: MaxDepth = None,
    max_agents: MaxAgents = None,
    max_running: MaxRunning = None,
    token_budget: TokenBudget = None,
    max_cost: MaxCost = None,
    placement: PlacementOption = None,
    team: TeamOption = None,
    coordinator: Coordinator = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Give a task to a root agent, and print its answer.

    The root is the agent at the top of a tree, and can delegate to children. The command runs until
    no agent in the tree has work left. Agents get the built-in tools, and work in the current
    folder.
    """
    policy = policy_from(allow, deny, permission_mode)
    options = _options(
        app, model, config, policy, placement, trust=trust_project, defer=defer_approvals
    )
    opener = _RootOpener(
        store, options, root or _new_name("run", key), max_depth, agent_type, keep_rules
    )
    text = opener.check(prompt, key, _budget(max_agents, max_running, token_budget, max_cost))
    work = opener.run_until_idle(
        lambda _, lead: lead.run(text, key=key),
        agent_type=agent_type,
        team=team,
        coordinator=coordinator,
    )
    report(until_signalled(work), as_json)


def spawn(
    prompt: PromptText,
    label: Annotated[
        str | None,
        typer.Option(
            "--label",
            metavar="LABEL",
            help="Give the child this label, which other commands accept in place of its id.",
        ),
    ] = None,
    provider: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="Choose what runs the child. With spawn, the child sees only its prompt. With"
            " fork, it also sees the finished turns of --root. Any other name is an outside"
            " provider from your configuration.",
        ),
    ] = "spawn",
    isolation: Annotated[
        str | None,
        typer.Option(
            metavar="worktree",
            help="Give the child its own git worktree, so that it does not change your checkout.",
        ),
    ] = None,
    model: ModelName = None,
    root: RootName = None,
    key: Key = None,
    agent_type: AgentTypeOption = None,
    app: AppOption = None,
    config: ConfigFile = None,
    trust_project: TrustProject = False,
    allow: Allow = None,
    deny: Deny = None,
    permission_mode: ModeOption = None,
    keep_rules: KeepRules = False,
    defer_approvals: Defer = False,
    max_depth: MaxDepth = None,
    max_agents: MaxAgents = None,
    max_running: MaxRunning = None,
    token_budget: TokenBudget = None,
    max_cost: MaxCost = None,
    placement: PlacementOption = None,
    team: TeamOption = None,
    coordinator: Coordinator = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Start one child agent, and print its result.

    The task goes straight to the child, and not through the root's model. You can send the child
    follow-ups with `retinue send`, unless an outside provider runs it.
    """
    if 0 in (max_agents, max_depth):
        raise InvalidInput(
            "--max-agents and --max-depth must be at least 1, to leave room for the child"
        )
    if isolation not in (None, "worktree"):
        raise InvalidInput(f"there is no isolation {isolation!r}; the only choice is worktree")
    policy = policy_from(allow, deny, permission_mode)
    options = _options(
        app, model, config, policy, placement, trust=trust_project, defer=defer_approvals
    )
    opener = _RootOpener(
        store, options, root or _new_name("spawn", key), max_depth, agent_type, keep_rules
    )
    text = opener.check(
        prompt, key, _budget(max_agents, max_running, token_budget, max_cost), label, provider
    )

    async def work(operator: Operator, lead: Root) -> Result[Any]:
        child = await (lead.spawn if provider in OWN_PROVIDERS else lead.start_job)(
            text,
            label=label,
            provider=provider,
            key=key,
            agent_type=agent_type,
            isolation=isolation,
        )
        return await operator.result_of(lead.id, child.id)

    report(
        until_signalled(opener.run_until_idle(work, team=team, coordinator=coordinator)), as_json
    )


def mcp(
    root: Annotated[
        str,
        typer.Option(
            "--root",
            metavar="NAME",
            help="The name of the root that the client acts as. A later session with the same"
            " name has the same children.",
        ),
    ] = "mcp",
    model: ModelName = None,
    app: AppOption = None,
    config: ConfigFile = None,
    trust_project: TrustProject = False,
    allow: Allow = None,
    deny: Deny = None,
    permission_mode: ModeOption = None,
    keep_rules: KeepRules = False,
    defer_approvals: Defer = False,
    max_depth: MaxDepth = None,
    max_agents: MaxAgents = None,
    max_running: MaxRunning = None,
    token_budget: TokenBudget = None,
    max_cost: MaxCost = None,
    placement: PlacementOption = None,
    store: StoreOption = None,
    as_json: AlwaysJson = False,
) -> None:
    """Serve the delegation tools to an MCP client over stdio.

    The client acts as one root agent, and the agents that it starts are that root's children.
    """
    try:
        from ..mcp.server import serve
    except ImportError:
        raise MissingDependency(
            "this command needs the MCP SDK: pip install 'retinue[mcp]'"
        ) from None
    policy = policy_from(allow, deny, permission_mode)
    options = _options(
        app, model, config, policy, placement, trust=trust_project, defer=defer_approvals
    )
    opener = _RootOpener(store, options, root, max_depth, None, keep_rules)
    opener.check_root(
        _budget(max_agents, max_running, token_budget, max_cost), needs_model=not opener.outside
    )
    until_signalled(serve(opener.opened_root()))


def _options(
    app: str | None,
    model: str | None,
    config: Path | None,
    policy: Policy | None,
    placement: Placement | None,
    *,
    trust: bool,
    defer: bool,
) -> Options:
    """Builds the engine's options from `--app` and the flags, which take priority.

    The tools for files and commands are added, and so are `AskUser` and `Sleep` if `--allow` names
    them. The workspace defaults to the current folder.
    """
    options = load_app(app)
    own = options.get("tools") or []
    taken = tool_names(own)
    wanted = [
        *WORKSPACE_TOOLS,
        *(name for name in WAITING_TOOLS if policy and name in policy.allow),
    ]
    options["tools"] = [*own, *(name for name in wanted if name not in taken)]
    options["workspace"] = options.get("workspace") or Path.cwd()
    options["model"] = model or options.get("model")
    options["placement"] = placement or options.get("placement")
    options["policy"] = over(options.get("policy"), policy)
    options["trust_project"] = trust or options.get("trust_project", False)
    options["approver"] = "defer" if defer else options.get("approver")
    return with_config_and_approver(options, config)


class _RootOpener:
    """Checks a command's input, and then opens the root that the command works under.

    `agent_type` is the type of the root, or of the child that the command will start.
    """

    def __init__(
        self,
        store: str | None,
        options: Options,
        name: str,
        max_depth: int | None,
        agent_type: str | None,
        keep_rules: bool,
    ) -> None:
        self._keep_rules = keep_rules
        self._store, self._name, self._max_depth = store, name, max_depth
        self._budget: Budget | None = None
        project = project_files_for(
            options, Path(options["workspace"] or "").resolve(), claude_settings=True
        )
        assert project is not None
        self._project, self._options = project, (options := with_config(options, project.config))
        self.outside = (*project.config.providers, *(options.get("providers") or ()))
        for warning in project.urgent_warnings():
            note(f"warning: {warning}")
        defined = None if agent_type is None else project.roster.named(agent_type).model
        options["model"] = options["model"] or project.config.model or defined

    def check(
        self,
        prompt: str,
        key: str | None,
        budget: Budget | None,
        label: str | None = None,
        provider: str = "spawn",
    ) -> str:
        """Validates the input, and returns the text of the prompt.

        The engine makes the same checks, but only after it has created the store. Checking here
        means that bad input creates nothing.
        """
        inputs = Inputs(sanitizer_for(self._options))
        inputs.prompt(text := read_message(prompt, inputs.sanitizer.limits), key=key)
        if label is not None:
            inputs.sanitizer.name(label, "label")
        if provider not in (known := (*OWN_PROVIDERS, *self.outside)):
            raise InvalidInput(f"there is no provider {provider!r}; there are: {', '.join(known)}")
        self.check_root(budget, needs_model=provider in OWN_PROVIDERS)
        return text

    def check_root(self, budget: Budget | None, *, needs_model: bool) -> None:
        """Validates the root's name, placement, model and budget, and stores the budget."""
        sanitizer_for(self._options).verbatim(self._name, "a root's name")
        model = self._options["model"]
        for lacking in panes.missing(self._options.get("placement")):
            raise MissingDependency(f"this machine lacks {lacking}")
        if model is None and needs_model and not self._root_exists():
            raise MissingDependency(
                "no model is set; pass --model or set RETINUE_MODEL, as in"
                " anthropic:claude-sonnet-5-5"
            )
        if model and budget and budget.max_cost_usd is not None:
            self._check_priced(connect(model))
        self._budget = budget

    def _check_priced(self, model: Model) -> None:
        prices = self._options.get("prices")
        for name, _, priced in model.endpoints:
            if not (priced or price_for(prices, (name, model.name)) or self._root_exists()):
                raise Unsupported(
                    f"--max-cost cannot be enforced: the price of {name} is not known; give it"
                    " under [prices] in retinue.toml"
                )

    @asynccontextmanager
    async def opened_root(self) -> AsyncIterator[Root]:
        async with self._opened() as (_, lead):
            yield lead

    async def run_until_idle(
        self, work: Callable[[Operator, Root], Awaitable[Result[Any]]], **settings: Any
    ) -> Result[Any]:
        """Opens the root with these settings, does the work, and waits for the rest of the tree."""
        async with self._opened(**settings) as (operator, lead), attending(operator, lead.id):
            result = await work(operator, lead)
            await operator.until_idle(lead.id)
            return result

    @asynccontextmanager
    async def _opened(self, **settings: Any) -> AsyncIterator[tuple[Operator, Root]]:
        """Opens the engine and the root.

        It warns if the root loses any `deny` or `ask` rules. After the block, it reports the calls
        that were denied because there was no approver.
        """
        opened, name = ports(self._store, "create"), self._name
        async with open_operator(opened, self._options, project=self._project) as operator:
            stored, start = await operator.root_preset(name), await operator.last_position()
            budget = self._budget and await operator.amended_budget(name, self._budget)
            claude_code = self._project.loaded.claude_code
            policy = policy_for_root(
                stored,
                over(self._project.config.policy, self._options.get("policy")),
                claude_code.rules if claude_code else None,
                keep_rules=self._keep_rules,
            )
            lead = await operator.engine.root(
                name, policy=policy, max_depth=self._max_depth, budget=budget, **settings
            )
            for warning in warnings_of_losses(stored, await operator.root_preset(name)):
                note(f"warning: {warning}")
            await self._say_where_children_run(operator, lead)
            yield operator, lead
            if unasked := await operator.calls_denied_unasked(lead.id, start):
                note(
                    f"Tool calls denied because nobody was there to approve them: {unasked}."
                    f" {_HOW_TO_ALLOW}"
                )

    async def _say_where_children_run(self, operator: Operator, lead: Root) -> None:
        placement = self._options.get("placement")
        if placement == "pane":
            note(f"To see the panes: tmux -L {panes.server_of(lead.id)} attach")
        elif placement == "remote" and await operator.is_the_only_engine():
            note("No worker is running. Children stay queued until `retinue worker` takes them.")

    def _root_exists(self) -> bool:
        with suppress(StoreUnavailable, NotFound), read(locate(self._store)) as reader:
            return reader.agent(self._name).mode == "root"
        return False


def _budget(
    max_agents: int | None, max_running: int | None, max_tokens: int | None, max_cost: float | None
) -> Budget | None:
    if max_cost == 0:
        raise InvalidInput("--max-cost must be more than 0")
    with validating():
        budget = Budget(
            max_agents=max_agents,
            max_running=max_running,
            max_tokens=max_tokens,
            max_cost_usd=max_cost,
            when_full="queue" if max_running else "refuse",
        )
    return None if budget == Budget() else budget


def _new_name(command: str, key: str | None) -> str:
    """Makes up a root's name. The name is derived from any key, so a repeat finds the same root."""
    return f"{command}-{os.urandom(4).hex() if key is None else digest(key)[:12]}"
