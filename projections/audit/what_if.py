"""Finds the recorded tool calls that a different policy would not have allowed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from ...domain.decisions.tool_calls.permissions import subjects_of
from ...domain.presets.providers import spec_for_request
from ...domain.values.authority import (
    Authority,
    Layer,
    Policy,
    Verdict,
    depends_on_arguments,
    judge,
)
from ...domain.values.base import JsonObject
from ...domain.values.permission_rules import Subject
from ...domain.values.tools import ToolSpec
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..resume import read_preset
from ..tables import ProjectionStore, Selection
from .calls import recorded_calls

# Given a tool, its arguments and the workspace, this returns what permission rules match against.
Inspect = Callable[[ToolSpec, JsonObject, str | None], Sequence[Subject]]


@dataclass(frozen=True, slots=True)
class Objection:
    """A call that ran, but that the other policy would have denied or would have asked about.

    `call` is the call's number, which `explain` accepts.
    """

    agent_id: str
    label: str
    call: int
    tool: str
    arguments: JsonObject
    verdict: Verdict
    rule: str


def objections(
    tables: ProjectionStore,
    root: str | None,
    policy: Policy,
    managed: Sequence[Layer],
    inspect: Inspect,
) -> Iterator[Objection]:
    """Judges the recorded calls of one tree, or of every tree, under a different policy.

    `policy` replaces the root's policy, and `managed` replaces the machine's managed policy. The
    restrictions in agent definitions still apply. Damaged and imported agents are skipped.
    """
    directory = Directory(tables)
    within = None if root is None else directory.get(root).path
    for entry in directory.select(Selection(within=within)):
        if not (entry.damage or entry.imported):
            authority = Authority.of(policy)
            for _ in range(entry.depth):
                authority = authority.inherited()
            yield from _agent_objections(tables, entry, (*managed, *authority.layers), inspect)


def _agent_objections(
    tables: ProjectionStore, entry: Entry, granting: tuple[Layer, ...], inspect: Inspect
) -> Iterator[Objection]:
    preset_of = cache(partial(read_preset, tables, entry.root))
    for call in recorded_calls(tables, entry):
        if not call.started or isinstance(call.arguments, str):
            continue
        preset = preset_of(call.preset)
        spec = next(
            (each for each in preset.tools if each.name == call.name), spec_for_request(call.name)
        )
        layers = granting + tuple(each for each in preset.authority.layers if each.allow is None)
        subjects = call.judged.subjects if call.judged else ()
        if not subjects and depends_on_arguments(layers, spec):
            workspace = call.worktree or preset.workspace
            subjects = subjects_of(spec, call.arguments, workspace, inspect)
        verdict, rule, *_ = judge(layers, spec, subjects)
        if verdict == "deny" or (verdict == "ask" and not call.answer):
            yield Objection(
                entry.id, entry.label, call.number, call.name, call.arguments, verdict, rule
            )
