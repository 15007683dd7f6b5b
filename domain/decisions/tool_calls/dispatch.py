"""The tools that Retinue itself offers: how each is described, and how a call of one is decided."""

from collections.abc import Mapping
from functools import cache
from inspect import cleandoc

from pydantic import ValidationError

from ...aggregates.agent import Agent
from ...aggregates.open_calls import OpenCall
from ...errors import Damaged, InvalidInput, Refusal, explain
from ...events import ToolStarted
from ...presets.preset import Preset
from ...presets.providers import ProviderSpec
from ...values import foreign_arguments
from ...values.base import JsonObject
from ...values.tools import TOOL_NAME, ToolSpec
from .. import call_results
from ..context import DecisionContext
from .agent_tools import OUTSIDE, TREE_TOOLS, AgentTool, DelegatingTool
from .team_tools import TEAM_TOOLS

AGENT_TOOLS = TREE_TOOLS | TEAM_TOOLS

# Checking a result may run the user's validators, so the engine runs this one like any other tool.
_STRUCTURED_OUTPUT = ToolSpec(
    name="structured_output",
    description="Give your final result. You must call this to finish; doing so ends your turn.",
    parameters={},
    effect="read",
    builtin="structured_output",
)

# The tools that every engine has.
BUILTINS = frozenset({*AGENT_TOOLS, _STRUCTURED_OUTPUT.name})


def specs(names: Mapping[str, str], *, team: bool) -> tuple[ToolSpec, ...]:
    """The specs of Retinue's own tools. Each has its default name unless `names` gives another."""
    defaults = {spec.name: spec for spec in _default_specs() if spec.name != OUTSIDE}
    if unknown := names.keys() - defaults.keys():
        raise InvalidInput(f"tool_names: {', '.join(unknown)} is none of {', '.join(defaults)}")
    if bad := [name for name in names.values() if not TOOL_NAME.fullmatch(name)]:
        raise InvalidInput(f"{bad[0]!r} cannot name a tool: use 1 to 64 letters, digits, _ or -")
    return tuple(
        spec.model_copy(update={"name": names[name]}) if name in names else spec
        for name, spec in defaults.items()
        if team or name not in TEAM_TOOLS
    )


def delegating_tool_for(provider: ProviderSpec) -> ToolSpec:
    """The tool with which a model delegates to an outside provider.

    Starting an outside program needs approval, as a shell command does. The tool of an unconfined
    provider counts as reading, so that it can be used in `plan` mode too.
    """
    spec = next(spec for spec in _default_specs() if spec.name == OUTSIDE)
    changes = {
        "name": provider.tool,
        "description": f"{spec.description}\n\n{provider.description or provider.kind}",
        "effect": "read" if provider.unconfined else "execute",
        "needs_approval": provider.kind != "python",
    }
    return spec.model_copy(update=changes)


@cache
def _default_specs() -> tuple[ToolSpec, ...]:
    described = []
    for name, tool in AGENT_TOOLS.items():
        schema = tool.model_json_schema()
        for part in (schema, *schema["properties"].values()):
            del part["title"]
        description = " ".join(cleandoc(schema.pop("description")).split())
        described.append(
            ToolSpec(
                name=name, description=description, parameters=schema, effect="read", builtin=name
            )
        )
    return (*described, _STRUCTURED_OUTPUT)


def parse(context: DecisionContext, builtin: str, arguments: JsonObject) -> AgentTool:
    """The call that these arguments describe. Raises pydantic's `ValidationError`."""
    if context.rules.takes_further_arguments:
        arguments = foreign_arguments.translated(builtin, arguments)
    elif "steer" in arguments:  # These rules knew no such argument, whatever its value was.
        arguments = arguments | {"steer": None}
    return AGENT_TOOLS[builtin].model_validate(arguments)


def perform(
    context: DecisionContext, agent: Agent, call: OpenCall, builtin: str, preset: Preset
) -> None:
    """Starts a call of one of Retinue's own tools, and finishes it unless it waits for an agent."""
    assert isinstance(call.arguments, dict)
    try:
        tool = parse(context, builtin, call.arguments)
        awaits, deadline = tool.awaits(context, agent)
        started = ToolStarted(
            step=agent.steps - 1,
            call=call.index,
            name=call.name,
            builtin=builtin,
            awaits=awaits,
            deadline=deadline,
        )
        context.emit(agent, started)
        if isinstance(tool, DelegatingTool):
            text = tool.start(context, agent, call, preset)
        else:
            text = tool.perform(context, agent)
    except ValidationError as error:
        call_results.finish(context, agent, call, "error", f"Invalid arguments: {explain(error)}")
    except Refusal as refusal:
        call_results.refuse(context, agent, call, refusal)
    else:
        if text is not None:
            call_results.finish(context, agent, call, "ok", text)


def finish_wait_if_over(
    context: DecisionContext, agent: Agent, call: OpenCall, target_id: str
) -> None:
    """Finishes a `wait_agent` or `stop_agent` call if what it waits for has happened."""
    summary = context.lineage(target_id)[0]
    if summary.damage:
        call_results.finish(context, agent, call, "error", summary.damage)
    elif summary.activity not in ("ready", "done"):
        if call.deadline is not None and context.now >= call.deadline:
            call_results.finish(context, agent, call, "ok", call_results.still_running(target_id))
    elif call.builtin == "wait_agent" or not summary.live_descendants:
        try:
            result = context.agent(target_id).result if summary.parent == agent.id else None
        except Damaged as damage:
            call_results.finish(context, agent, call, "error", str(damage))
            return
        if result:
            call_results.finish_with_result(context, agent, call, result)
        else:
            call_results.finish(
                context, agent, call, "ok", call_results.as_text(agent_id=target_id, stopped=True)
            )
