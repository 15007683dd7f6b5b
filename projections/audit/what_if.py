"""Finds the recorded tool calls that a different policy would not have allowed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from ...domain.decisions.tool_calls.permissions import subjects_of
from ...domain.presets.providers import spec_for_request
from ...domain.values.authority import Authority, Layer, Policy, Verdict
from ...domain.values.base import JsonObject
from ...domain.values.judging import judge
from ...domain.values.subjects import Folders, Inspect
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..tables import ProjectionStore, Selection
from ..views.branches import FromSource, TreeCuts
from ..views.calls import recorded_calls


@dataclass(frozen=True, slots=True)
class Objection:
    """A call that ran, but that the other policy would have denied or would have asked about.

    `call` is the call's number, which `explain` accepts. In a branch, `from_source` marks a call
    that the source ran before the cut.
    """

    agent_id: str
    label: str
    call: int
    tool: str
    arguments: JsonObject
    verdict: Verdict
    rule: str
    from_source: FromSource | None = None


def objections(
    tables: ProjectionStore,
    root: str | None,
    policy: Policy,
    managed: Sequence[Layer],
    inspect: Inspect,
) -> Iterator[Objection]:
    """Judges the recorded calls of one tree, or of every tree, under a changed policy.

    The rules of `policy` are added to the recorded policy, and a mode that it sets replaces the
    recorded mode. `managed` replaces the machine's managed policy. All other restrictions still
    apply. A call is reported only if its verdict changes. Damaged and imported agents are skipped,
    and so are the calls whose results a branch reused, because those did not run.
    """
    directory = Directory(tables)
    within = None if root is None else directory.get(root).path
    for entry in directory.select(Selection(within=within)):
        if not (entry.damage or entry.imported):
            yield from _agent_objections(tables, entry, policy, tuple(managed), inspect)


def _agent_objections(
    tables: ProjectionStore,
    entry: Entry,
    policy: Policy,
    managed: tuple[Layer, ...],
    inspect: Inspect,
) -> Iterator[Objection]:
    cuts = TreeCuts(tables, entry.root)

    @cache
    def layers_of(preset_id: str, cut: int) -> tuple[Layer, ...]:
        preset = cuts.preset(preset_id, cut + 1)
        authority = Authority.of_root(_changed(preset.policy, policy), preset.claude_code_rules)
        for _ in range(entry.depth):
            authority = authority.inherited()
        others = [each for each in preset.authority.layers if each.allow is None]
        return (*managed, *preset.branch_layers, *authority.layers, *others)

    for call in recorded_calls(tables, entry):
        if not call.started or isinstance(call.arguments, str):
            continue
        preset, cut = cuts.preset(call.preset, call.started_at), cuts.in_force_at(call.started_at)
        layers = layers_of(call.preset, cut.position if cut else 0)
        named = (each for each in preset.tools if call.name in (each.name, *each.aliases))
        spec = next(named, spec_for_request(call.name))
        folders = Folders(call.worktree or preset.workspace, preset.protected)
        recorded = call.judged.subjects if call.judged else ()
        # Kinds of subject that no rule examined at the time were not recorded.
        kinds = {each.kind for each in recorded}
        found = subjects_of(layers, spec, call.arguments, folders, inspect)
        subjects = (*recorded, *(each for each in found if each.kind not in kinds))
        verdict, rule, *_ = judge(layers, spec, subjects)
        asked_then = call.answer or judge(preset.binding_layers, spec, subjects).verdict == "ask"
        if verdict == "deny" or (verdict == "ask" and not asked_then):
            made = entry.id, entry.label, call.number, call.name, call.arguments
            is_copied = call.started_at <= cuts.position
            yield Objection(*made, verdict, rule, "copied" if is_copied else None)


def _changed(recorded: Policy, given: Policy) -> Policy:
    """The recorded policy with the rules and choices of `given`, which apply to children too."""
    named = {name: getattr(given, name) for name in given.model_fields_set - {"delegate"}}
    for kind in named.keys() & {"allow", "ask", "deny"}:
        named[kind] = getattr(recorded, kind) + named[kind]
    if given.delegate:
        below: Policy | None = _changed(recorded.delegate or recorded, given.delegate)
    else:
        below = recorded.delegate and _changed(recorded.delegate, given)
    return recorded.model_copy(update=named | {"delegate": below})
