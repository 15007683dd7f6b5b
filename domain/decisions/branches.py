"""The rules for what a branch does anew, where its source's record has no answer.

In a tree that is no branch, `preset.branch` is None and none of this applies.
"""

from .. import ids
from ..aggregates.agent import Agent
from ..errors import Damaged
from ..events import RunDeclined, RunSuspended, SourceLeft, TreeBranched
from ..presets.preset import Preset
from ..values.branches import AgentChange
from ..values.definitions import MEMORY_TOOLS
from ..values.judging import Ruling
from ..values.resources import McpToolListing
from ..values.tools import McpServer, ToolSpec
from .context import DecisionContext, QueryContext

LACKS = "this engine lacks "
_NAME_A_WORKSPACE = "the branch has no workspace of its own, which `branch --workspace` gives"


def origin_of(context: QueryContext, root: str) -> TreeBranched:
    """The event with which the branch began."""
    if not isinstance(
        event := context.event(root, context.lineage(root)[0].branched_at), TreeBranched
    ):
        raise Damaged(f"the event that made the tree of root {root} a branch is missing")
    return event


def change_for(context: QueryContext, root: str, agent_id: str, label: str) -> AgentChange | None:
    """The change to an agent. Another child that starts in the agent's place has its id too."""
    changes = origin_of(context, root).changes
    return next((each for each in changes if (each.agent, each.label) == (agent_id, label)), None)


def own_id(preset: Preset, plain_id: str) -> str:
    """The id of a call or a resource, which in a branch must differ from the source's."""
    return ids.in_branch(plain_id, preset.branch.id) if preset.branch else plain_id


def leave_source(context: DecisionContext, agent: Agent, reason: str) -> None:
    """Records, once, that the agent no longer does what it did in the source."""
    if not agent.has_left_source:
        context.emit(agent, SourceLeft(reason=reason))


def suspend_if_lacking(
    context: DecisionContext, agent: Agent, preset: Preset, tool: ToolSpec | None
) -> bool:
    """Suspends the run if this engine lacks the tool or, with no tool, the model or provider.

    An engine runs a branch without the tree's models and tools for as long as the record answers.
    A suspended run waits for an engine that has them. Returns whether the run was suspended.
    """
    if missing := context.environment.missing_for_call(agent.root, preset, tool):
        context.emit(agent, RunDeclined(run=agent.live_run.id, reason=LACKS + missing))
        context.emit(agent, RunSuspended(run=agent.live_run.id))
    return bool(missing)


def is_run_again(preset: Preset, tool: ToolSpec | None, *, has_run: bool = True) -> bool:
    """Whether a call of the tool runs again even if the record has its result.

    `has_run` is false for a call that the source refused, or that a halt cut short.
    """
    if (terms := preset.branch) is None or tool is None or tool.is_of_the_engine:
        return False
    return (terms.reread and tool.effect == "read") or (has_run and bool(terms.rerun_as(tool)))


def ruling_on_new_call(ruling: Ruling, preset: Preset, tool: ToolSpec) -> Ruling:
    """The ruling on a call that a branch makes anew, given the ruling of the ordinary rules."""
    if (terms := preset.branch) is None or ruling.verdict == "deny":
        return ruling
    if tool.builtin in MEMORY_TOOLS:
        memory = preset.definition and preset.definition.memory
        if tool.effect != "read" or (memory and terms.drops(memory)):
            return Ruling("deny", "the memory belongs to the source of this branch")
    elif tool.uses_the_workspace:
        may_read = tool.effect == "read" and terms.trusted
        if not (may_read or terms.owns(preset.workspace)):
            return Ruling("deny", _NAME_A_WORKSPACE)
    if ruling.verdict == "allow" and tool.effect != "read" and terms.effects == "ask":
        return Ruling("ask", "a branch asks before each new call that writes or executes")
    return ruling


def why_no_provider(preset: Preset) -> str | None:
    """The reason that a branch may not start this outside provider anew, if there is one."""
    if (terms := preset.branch) is None or (provider := preset.outside) is None:
        return None
    if terms.drops(provider):
        reason = "it comes from an evidence file, and the branch was made without --trust-source"
    elif terms.effects != "run":
        reason = "it need not ask before it writes, so a branch starts it only with --effects run"
    elif provider.kind != "python" and not terms.owns(preset.workspace):
        reason = _NAME_A_WORKSPACE
    else:
        return None
    return f"the outside provider {provider.name} was not started: {reason}"


def listings_for_child(
    context: QueryContext, parent: Agent, inherited: Preset
) -> dict[str, McpToolListing]:
    """What MCP servers have listed. In a branch, a server's recorded listing still counts."""
    if inherited.branch is None:
        return parent.ledger.listings
    return parent.ledger.listings | origin_of(context, parent.root).listings


def unlisted(
    context: QueryContext, parent: Agent, preset: Preset, servers: tuple[McpServer, ...]
) -> tuple[McpServer, ...]:
    """The servers that must be started to list their tools, because the source has no listing."""
    if preset.branch is None or not servers:
        return servers
    recorded = origin_of(context, parent.root).listings
    return tuple(server for server in servers if server.key not in recorded)
