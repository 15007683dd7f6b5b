"""A root that somebody else's loop drives: the calls that it makes, and the mail that it takes.

Such a root has no run. Each call is decided and recorded in one commit, and may then be waited for.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

from ..aggregates.agent import Agent
from ..errors import Damaged, KeyConflict, NotAllowed, Refusal, Unsupported, validating
from ..events import CallMade, MessageRead, index_keys
from ..presets.preset import Preset
from ..values.authority import Layer, judge, looks_inside
from ..values.base import JsonObject
from ..values.results import Result
from ..values.tools import McpServer, ToolSpec
from . import call_results, waits
from .context import Tree
from .delegation import delegate, servers_to_probe
from .tool_calls import permissions
from .tool_calls.agent_tools import ListAgents, Starter
from .tool_calls.dispatch import AGENT_TOOLS
from .toolsets import offer

# With no turns of its own, it has nothing to fork.
_OFFERED = AGENT_TOOLS.keys() - {"subagent_fork"}


def tools(tree: Tree, root_id: str) -> dict[str, ToolSpec]:
    root = tree.agent(root_id)
    offered = offer(root, tree.preset(root_id, root.preset)).tools
    return {name: spec for name, spec in offered.items() if spec.builtin in _OFFERED}


def servers_for(tree: Tree, root_id: str, agent_type: str) -> tuple[McpServer, ...]:
    root = tree.agent(root_id)
    return servers_to_probe(tree, root, tree.preset(root_id, root.preset), agent_type)


def call(tree: Tree, root_id: str, name: str, arguments: JsonObject, key: str | None) -> CallMade:
    """A call that is turned down is recorded too. A repeated key finds the first call."""
    root = tree.agent(root_id)
    if isinstance(first := key and tree.bookmark(root_id, index_keys.call(key)), CallMade):
        if (first.name, first.arguments) != (name, arguments):
            raise KeyConflict("this key was used before for another call")
        return first
    check_driven(root)
    preset = tree.preset(root_id, root.preset)
    today = tuple(layer for layer in tree.managed() if layer not in preset.managed)
    try:
        spec = _cleared(tree, root, name, arguments, today + preset.layers)
        fields = _perform(tree, root, spec, arguments, preset)
    except Refusal as refusal:
        fields = {"text": call_results.refusal_text(refusal), "refusal": refusal.code}
    made = CallMade(name=name, arguments=arguments, key=key, managed=today, **fields)
    tree.emit(root, made)
    return made


def stopped(tree: Tree, agent_id: str) -> Literal[True] | None:
    """Whether a stop has done its work. The agent may have been given new work since."""
    with suppress(Damaged):
        if (run := tree.agent(agent_id).run) and not run.ending:
            return True
    return waits.quiet(tree, agent_id)


def acknowledge(tree: Tree, root_id: str, message_ids: Iterable[str]) -> None:
    """What is not in the inbox any more is passed over, so this can be repeated."""
    check_driven(root := tree.agent(root_id))
    if read := tuple(each for each in dict.fromkeys(message_ids) if each in root.inbox.news):
        tree.emit(root, MessageRead(read=read))


def collect(tree: Tree, root_id: str, result: Result[Any]) -> str:
    """The text of a child's result, which takes the place of its notice."""
    root = tree.agent(root_id)
    if root.run is None and (notice := root.inbox.notice_of_run.get(result.run_id)):
        acknowledge(tree, root_id, [notice])
    return call_results.result_text(tree, result, tree.preset(root_id, root.preset))


def check_driven(root: Agent) -> None:
    if root.run:
        raise Unsupported(f"the model of {root.label!r} is at work; use another root, or wait")


def _cleared(
    tree: Tree, root: Agent, name: str, arguments: JsonObject, layers: tuple[Layer, ...]
) -> ToolSpec:
    if name not in (offered := tools(tree, root.id)):
        raise NotAllowed(f"there is no tool {name!r}; there are: {', '.join(offered)}")
    spec = offered[name]
    inside = looks_inside(layers, spec)
    subjects = permissions.subjects_of(spec, arguments, None, tree.subjects) if inside else ()
    verdict, rule, *_ = judge(layers, spec, subjects)
    if verdict == "ask":
        rule += f", and this caller cannot wait for an approval: allow {name} in the policy"
    if verdict != "allow":
        raise NotAllowed(rule)
    return spec


def _perform(
    tree: Tree, root: Agent, spec: ToolSpec, arguments: JsonObject, preset: Preset
) -> dict[str, Any]:
    with validating():
        tool = AGENT_TOOLS[spec.kind].model_validate(arguments)
    if isinstance(tool, Starter):
        # As a job, its result is kept in the inbox for a caller that dies while it waits.
        request = tool.request(tree, root, spec.name, preset)
        if request.route == "foreground":
            job = request.model_copy(update={"route": "job"})
            return {"awaits": delegate(tree, root.id, job).id}
        return {"text": call_results.started(delegate(tree, root.id, request).id)}
    if isinstance(tool, ListAgents):
        return {"text": tool.page(tree, root, continuable=False)}
    awaits, _ = tool.awaits(tree, root)
    return {"awaits": awaits, "text": tool.perform(tree, root)}
