"""Works out from an agent's preset which instructions and tools its model is sent."""

import re
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from html import escape
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from ..aggregates.agent import Agent
from ..errors import NotAllowed
from ..events import Cut
from ..presets.preset import Preset
from ..values.base import JsonObject
from ..values.briefing import Place
from ..values.judging import forbidding_rule, hiding_rule
from ..values.messages import BYTES_PER_TOKEN
from ..values.subjects import Subject
from ..values.tools import FOR_BACKGROUND_WORK, TEAM_TOOL_USERS, MemberKind, ToolSpec
from ..values.wording import WORDING, Wording


@dataclass(frozen=True, slots=True)
class Toolset:
    """The fixed part of a model request: the instructions and the tools.

    `withheld` gives the reason for each tool that the agent's role does not get. `digest` and
    `tokens` cover the whole request except its messages.
    """

    preset: Preset
    instructions: str
    tools: dict[str, ToolSpec]
    withheld: dict[str, str]
    digest: bytes
    tokens: int

    def named(self, name: str) -> ToolSpec | None:
        """The tool that a call names. The model may still use a name from before a deploy."""
        if spec := self.tools.get(name):
            return spec
        return next((spec for spec in self.tools.values() if name in spec.aliases), None)


class _BriefedAgent(NamedTuple):
    """The facts about one agent that its briefing depends on."""

    is_root: bool
    place: Place | None
    has_room_below: bool


def toolset_for(
    agent: Agent, preset: Preset, wording: Wording = WORDING, *, with_place: bool = True
) -> Toolset:
    """The agent's toolset. Without `with_place`, a briefing names no folder and no worktree."""
    schema = None if agent.output_schema is None else to_json(agent.output_schema)
    briefed = _briefed_agent(agent, preset, with_place) if preset.briefing else None
    return _build(preset, agent.route == "continuable", _member(agent), schema, briefed, wording)


def _briefed_agent(agent: Agent, preset: Preset, with_place: bool) -> _BriefedAgent:
    # A fork of the root keeps the root's role, so that the prompt cache covers the history that it
    # inherits. Its prompt tells the fork that it is a child.
    return _BriefedAgent(
        is_root=agent.parent is None or (agent.is_fork and agent.depth == 1),
        place=_place(agent, preset) if with_place else None,
        has_room_below=agent.is_fork or agent.depth < preset.max_depth,
    )


def _place(agent: Agent, preset: Preset) -> Place | None:
    if folder := agent.worktree:
        branch = agent.worktree_branch or ""
        return Place("own worktree" if agent.ledger.checkout else "shared worktree", folder, branch)
    return Place("folder", preset.workspace) if preset.workspace else None


def toolset_for_request(agent: Agent, preset: Preset, cut: Cut | None, wording: Wording) -> Toolset:
    """The toolset of the agent's next request.

    A request for a summary (with a `cut`) has no tools.
    """
    return (
        _with_digest(preset, wording.summariser, {}, {})
        if cut
        else toolset_for(agent, preset, wording)
    )


def check_role(agent: Agent, builtin: str) -> None:
    """Raises `NotAllowed` if this team tool is not for the agent's role in the team."""
    if rule := _withheld(_member(agent), builtin):
        raise NotAllowed(rule)


def _withheld(member: MemberKind | None, builtin: str | None) -> str | None:
    """The reason that a team tool is not offered to this kind of member, or None if it is."""
    members = TEAM_TOOL_USERS.get(builtin or "")
    if members is None or member in members:
        return None
    return f"only a team's {' or '.join(members)} may call {builtin}"


def _member(agent: Agent) -> MemberKind | None:
    return "lead" if not agent.parent else None if agent.phase.team == "outsider" else "teammate"


@lru_cache(maxsize=256)
def _build(
    preset: Preset,
    reports: bool,
    member: MemberKind | None,
    schema: bytes | None,
    briefed: _BriefedAgent | None,
    wording: Wording,
) -> Toolset:
    tools, held_back = {}, {}
    for spec in preset.tools:
        if hiding_rule(preset.layers, spec):
            continue
        if preset.background_mode == "off":
            spec = _foreground_only(spec)
        if rule := _withheld(member, spec.builtin):
            held_back[spec.name] = rule
        elif preset.background_mode == "off" and spec.builtin in FOR_BACKGROUND_WORK:
            held_back[spec.name] = "background work is turned off"
        elif spec.builtin == "report" and not reports:
            held_back[spec.name] = "only a continuable child reports"
        elif spec.takes_agent_type:
            tools[spec.name] = _with_agent_types(spec, preset, wording)
        elif spec.builtin != "structured_output":
            tools[spec.name] = spec
        elif schema is None:
            held_back[spec.name] = "no structured result is asked for"
        else:
            parameters = _as_parameters(from_json(schema))
            tools[spec.name] = spec.model_copy(update={"parameters": parameters})
    servers = {spec.mcp.server for spec in tools.values() if spec.mcp}
    advice = [
        wording.server_instructions.format(name=name, text=escape(text, quote=False))
        for name, text in preset.server_instructions.items()
        if name in servers
    ]
    opening = closing = ""
    if briefed and (briefing := preset.briefing):
        has_the_tool = any(spec.builtin == "subagent" for spec in tools.values())
        may_delegate = has_the_tool and briefed.has_room_below
        closing = briefing.closing(is_root=briefed.is_root, place=briefed.place)
        opening = briefing.opening(may_delegate=may_delegate, only_delegates=preset.coordinator)
    paragraphs = (opening, preset.system_prompt(wording), *advice, closing)
    return _with_digest(preset, "\n\n".join(filter(None, paragraphs)), tools, held_back)


def _with_digest(
    preset: Preset, instructions: str, tools: dict[str, ToolSpec], withheld: dict[str, str]
) -> Toolset:
    shown = [(spec.name, spec.description, spec.parameters) for spec in tools.values()]
    settings = [preset.model_settings] if preset.model_settings else []
    fixed = to_json([preset.model, preset.effort, instructions, shown, *settings])
    digest, tokens = sha256(fixed).digest(), len(fixed) // BYTES_PER_TOKEN
    return Toolset(preset, instructions, tools, withheld, digest, tokens)


def _foreground_only(spec: ToolSpec) -> ToolSpec:
    """A delegating tool without its argument for background work, or the sentence about that."""
    properties = dict(spec.parameters.get("properties", {})) if spec.builtin else {}
    if properties.pop("run_in_background", None) is None:
        return spec
    changes = {
        "description": re.sub(r" A background call [^.]*\.", "", spec.description, count=1),
        "parameters": spec.parameters | {"properties": properties},
    }
    return spec.model_copy(update=changes)


def _with_agent_types(spec: ToolSpec, preset: Preset, wording: Wording) -> ToolSpec:
    lines = [
        wording.agent_type.format(name=name, description=description)
        for name, description in preset.agent_types.items()
        if not forbidding_rule(preset.layers, spec, [Subject(text=name)])
    ]
    listed = wording.agent_types.format(lines="\n".join(lines)) if lines else ""
    return spec.model_copy(update={"description": spec.description + listed})


def _as_parameters(schema: JsonObject) -> JsonObject:
    """A result's schema as a tool's parameters. A result that is no object goes in `value`."""
    if schema.get("type") == "object":
        return schema
    definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    return {"type": "object", "properties": {"value": schema}, "required": ["value"], **definitions}


def structured_value(schema: JsonObject, arguments: JsonObject) -> Any:
    """The structured result in a call's arguments. This reverses `_as_parameters`."""
    return arguments if schema.get("type") == "object" else arguments["value"]
