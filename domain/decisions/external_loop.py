"""Decisions for a root that an external loop drives, such as an MCP client or the user's own loop.

Such a root has no run, because Retinue does not call its model. The loop calls the root's tools and
reads its inbox. Each call is decided and recorded in one commit, and the loop may then wait for the
agent that the call names.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

from ..aggregates.agent import Agent
from ..errors import Damaged, KeyConflict, NotAllowed, Refusal, Unsupported, validating
from ..events import CallMade, MessageRead, index_keys
from ..presets.preset import Preset
from ..values.base import JsonObject
from ..values.foreign_arguments import note_about
from ..values.results import Result
from ..values.tools import McpServer, ToolSpec
from . import call_results, waits
from .context import DecisionContext, QueryContext
from .delegation import delegate, servers_to_discover
from .tool_calls import permissions
from .tool_calls.agent_tools import DelegatingTool, ListAgents
from .tool_calls.dispatch import AGENT_TOOLS, parse
from .toolsets import toolset_for

# The root has no turns of its own, so it has no history to fork.
_OFFERED = AGENT_TOOLS.keys() - {"subagent_fork"}


def tools(context: QueryContext, root_id: str) -> dict[str, ToolSpec]:
    """The tools that an external loop may call for this root, by name."""
    root = context.agent(root_id)
    offered = toolset_for(root, context.preset(root_id, root.preset)).tools
    return {name: spec for name, spec in offered.items() if spec.builtin in _OFFERED}


def servers_for(context: QueryContext, root_id: str, agent_type: str) -> tuple[McpServer, ...]:
    root = context.agent(root_id)
    return servers_to_discover(context, root, context.preset(root_id, root.preset), agent_type)


def call(
    context: DecisionContext, root_id: str, name: str, arguments: JsonObject, key: str | None
) -> CallMade:
    """Makes a call and records it, even if it is refused. A repeated key returns the first call."""
    root = context.agent(root_id)
    if isinstance(first := key and context.indexed_event(root_id, index_keys.call(key)), CallMade):
        if (first.name, first.arguments) != (name, arguments):
            raise KeyConflict("this key was used before for another call")
        return first
    check_has_no_run(root)
    preset = context.preset(root_id, root.preset)
    new_managed = permissions.new_managed_layers(context, preset)
    try:
        spec = _tool_named(context, root, name)
        permissions.check_external_call(
            context, spec, arguments, new_managed + preset.binding_layers
        )
        fields = _perform(context, root, spec, arguments, preset)
    except Refusal as refusal:
        fields = {"text": call_results.refusal_text(refusal), "refusal": refusal.code}
    made = CallMade(name=name, arguments=arguments, key=key, managed=new_managed, **fields)
    context.emit(root, made)
    return made


def stopped(context: QueryContext, agent_id: str) -> Literal[True] | None:
    """True once a stop has taken effect, even if the agent has been given new work since."""
    with suppress(Damaged):
        if (run := context.agent(agent_id).run) and not run.ending:
            return True
    return waits.quiet(context, agent_id)


def acknowledge(context: DecisionContext, root_id: str, message_ids: Iterable[str]) -> None:
    """Removes messages from the root's inbox. Ids that are not in the inbox are ignored."""
    check_has_no_run(root := context.agent(root_id))
    if read := tuple(each for each in dict.fromkeys(message_ids) if each in root.inbox.news):
        context.emit(root, MessageRead(read=read))


def collect(
    context: DecisionContext, root_id: str, result: Result[Any], note: str | None = None
) -> str:
    """Returns a child's result as text, and removes the notice of that result from the inbox."""
    root = context.agent(root_id)
    if root.run is None and (notice := root.inbox.notice_of_run.get(result.run_id)):
        acknowledge(context, root_id, [notice])
    return call_results.result_text(context, result, context.preset(root_id, root.preset), note)


def check_has_no_run(root: Agent) -> None:
    if root.run:
        raise Unsupported(f"the model of {root.label!r} is at work; use another root, or wait")


def _tool_named(context: QueryContext, root: Agent, name: str) -> ToolSpec:
    if name not in (offered := tools(context, root.id)):
        raise NotAllowed(f"there is no tool {name!r}; there are: {', '.join(offered)}")
    return offered[name]


def _perform(
    context: DecisionContext, root: Agent, spec: ToolSpec, arguments: JsonObject, preset: Preset
) -> dict[str, Any]:
    with validating():
        tool = parse(context, spec.kind, arguments)
    if isinstance(tool, DelegatingTool):
        # A foreground child is started as a job, so that its result stays in the inbox if the
        # caller dies while it waits.
        request = tool.request(context, root, spec.name, preset)
        if request.route == "foreground":
            job = request.model_copy(update={"route": "job"})
            return {"awaits": delegate(context, root.id, job).id}
        child = delegate(context, root.id, request)
        return {"text": call_results.started(child.id, note_about(spec.builtin, arguments))}
    if isinstance(tool, ListAgents):
        return {"text": tool.page(context, root, continuable=False)}
    awaits, _ = tool.awaits(context, root)
    return {"awaits": awaits, "text": tool.perform(context, root)}
