"""Adapts a stored preset to the code that an engine has now.

A preset is frozen when its agent starts, and the program may be deployed again while the agent
lives. The engine then has a tool under the stored name, or under a name that the stored name is an
alias of. The model must be offered what will really run, so the present name, description and
signature replace the stored ones. A flag only ever becomes stricter, because the stored flag may
describe a call that has already begun.
"""

from collections.abc import Mapping, Sequence
from typing import get_args

from ..values.tools import ToolEffectKind, ToolSpec
from .preset import Decision, Preset

GONE = "the program no longer has this tool"


def adapted(preset: Preset, present: Mapping[str, ToolSpec | None], model: str | None) -> Preset:
    """The preset for today's code. If nothing differs, this is the same preset.

    `present` maps the stored name of a tool to today's spec, or to None if the tool is dropped.
    `model` is the name of the model that replaces the preset's model, if any does.
    """
    tools: dict[str, ToolSpec] = {}
    for stored in preset.tools:
        if now := present.get(stored.name, stored):
            spec = stored if now is stored else combined(stored, now)
            # Two stored tools may have become one.
            tools[spec.name] = combined(tools[spec.name], spec) if spec.name in tools else spec
    return preset.with_changes(
        tools=tuple(tools.values()),
        trace=tuple(_traced(each, present) for each in preset.trace),
        model=model,
        own_model=model if preset.own_model else None,
    )


def fits(stored: ToolSpec, present: ToolSpec) -> bool:
    """Whether the stored spec needs no change for today's tool."""
    return stored == present or combined(stored, present) == stored


def combined(stored: ToolSpec, present: ToolSpec) -> ToolSpec:
    """The present spec, with the stricter of each flag and with every name that the tool had."""
    repeatable = stored.repeatable and present.repeatable
    former = (*stored.aliases, *present.aliases, stored.name)
    changes = {
        "effect": max(stored.effect, present.effect, key=get_args(ToolEffectKind).index),
        "idempotent": repeatable and (stored.idempotent or present.idempotent),
        "needs_approval": stored.needs_approval or present.needs_approval,
        "aliases": tuple(name for name in dict.fromkeys(former) if name != present.name),
        "owner": stored.owner,
    }
    return present.model_copy(update=changes)


def with_former_names(present: Sequence[ToolSpec], stored: Sequence[ToolSpec]) -> list[ToolSpec]:
    """The present tools, each with the names that it had in the stored preset as aliases.

    A rule on such a name therefore still binds after a rollback, or once the alias is removed.
    """
    taken = {name for spec in present for name in spec.names}
    former = {name: spec.names for spec in stored if spec.aliases for name in spec.names}
    tools = []
    for spec in present:
        had = dict.fromkeys(each for name in spec.names for each in former.get(name, ()))
        lost = [name for name in had if name not in taken and not spec.builtin]
        taken.update(lost)
        tools.append(spec.model_copy(update={"aliases": (*spec.aliases, *lost)}) if lost else spec)
    return tools


def _traced(line: Decision, present: Mapping[str, ToolSpec | None]) -> Decision:
    if line.tool not in present:
        return line
    if spec := present[line.tool]:
        return line.model_copy(update={"tool": spec.name})
    return Decision(tool=line.tool, kept=False, stage="availability", rule=GONE)
