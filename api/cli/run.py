"""The commands that start work: run, spawn and mcp."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from ..adapters.config.merge_policies import over
from ..bootstrap.options import Options, load_app
from ..domain.errors import (
    InvalidInput,
    MissingDependency,
    validating,
)
from ..domain.ids import digest
from ..domain.presets.providers import OWN_PROVIDERS
from ..domain.values.authority import Policy
from ..domain.values.resources import Placement
from ..domain.values.results import Result
from ..domain.values.tools import WAITING_TOOLS
from ..domain.values.usage import Budget
from ..handles.arguments import WORKSPACE_TOOLS, tool_names
from ..handles.operator import Operator
from ..handles.root import Root
from .command_root import RootOfCommand
from .conclusions import report
from .continued_roots import latest_root
from .engines import AppOption
from .policies import Allow, ConfigFile, Deny, KeepRules, ModeOption, TrustProject, policy_from
from .run_options import (
    AgentTypeOption,
    BriefingOption,
    Continue,
    Coordinator,
    Defer,
    Key,
    MaxAgents,
    MaxCost,
    MaxDepth,
    MaxRunning,
    ModelName,
    OptionalPrompt,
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
    note,
    until_signalled,
)
from .terminal import with_config_and_approver


def run(
    prompt: OptionalPrompt = None,
    model: ModelName = None,
    root: RootName = None,
    continue_: Continue = False,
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
    briefing: BriefingOption = None,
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
        app, model, config, policy, placement, briefing, trust=trust_project, defer=defer_approvals
    )
    if continue_:
        if root is not None:
            raise InvalidInput("--continue finds the root itself, so it does not go with --root")
        root = latest_root(store, Path(options["workspace"] or "").resolve())
        note(f"Continuing the root {root}.")
    elif prompt is None:
        raise InvalidInput("give a PROMPT, or pass --continue to finish the latest root's work")
    opener = RootOfCommand(
        store, options, root or _new_name("run", key), max_depth, agent_type, keep_rules
    )
    budget = _budget(max_agents, max_running, token_budget, max_cost)
    text = None if prompt is None else opener.check(prompt, key, budget)
    if text is None:
        opener.check_root(budget, needs_model=False)

    async def work(operator: Operator, lead: Root) -> Result[Any]:
        if text is not None:
            return await lead.run(text, key=key)
        if not await operator.has_ever_run(lead.id):
            raise InvalidInput(f"the root {lead.name} has never had a prompt, so give it one")
        return await operator.result_of(lead.id, lead.id)

    settings = {"agent_type": agent_type, "team": team, "coordinator": coordinator}
    report(until_signalled(opener.run_until_idle(work, as_json, **settings)), as_json)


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
    briefing: BriefingOption = None,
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
        app, model, config, policy, placement, briefing, trust=trust_project, defer=defer_approvals
    )
    opener = RootOfCommand(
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
        until_signalled(opener.run_until_idle(work, as_json, team=team, coordinator=coordinator)),
        as_json,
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
    briefing: BriefingOption = None,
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
        app, model, config, policy, placement, briefing, trust=trust_project, defer=defer_approvals
    )
    opener = RootOfCommand(store, options, root, max_depth, None, keep_rules)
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
    briefing: bool | None,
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
    options["briefing"] = options.get("briefing") if briefing is None else briefing
    options["policy"] = over(options.get("policy"), policy)
    options["trust_project"] = trust or options.get("trust_project", False)
    options["approver"] = "defer" if defer else options.get("approver")
    return with_config_and_approver(options, config)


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
