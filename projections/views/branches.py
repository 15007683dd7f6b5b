"""Tells what a branch did itself from what it took from its source.

An event is *copied* if the source wrote it before the cut. An event is *reused* if the branch wrote
it from the source's record, and so called no model and no tool for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ...domain import events as e
from ...domain.events.codec import Record, decode_row
from ...domain.presets.branching import confined
from ...domain.presets.preset import Preset
from ...domain.values.branches import AgentChange
from ..directory.fold import Directory
from ..resume import read_origin, read_preset
from ..tables import ProjectionStore, log_rows

FromSource: TypeAlias = Literal["copied", "reused"]


@dataclass(frozen=True, slots=True)
class BranchOrigin:
    """Where a branch came from: the store `source`, whose events it copied up to `position`."""

    source: str
    position: int
    changes: tuple[AgentChange, ...]


class TreeCuts:
    """The cuts in one tree's log. A tree that is no branch has none.

    A branch of a branch may have copied the earlier cut too. Only the latest cut separates the tree
    from its source, and `position` is that of the last copied event, or 0.
    """

    def __init__(self, tables: ProjectionStore, root_id: str) -> None:
        self._tables, self._root_id = tables, root_id
        self.latest = read_origin(tables, Directory(tables).find(root_id))
        self.position = self.latest.position if self.latest else 0
        self._all: list[e.TreeBranched] | None = None
        self._presets: dict[tuple[str, int], Preset] = {}

    @property
    def origin(self) -> BranchOrigin | None:
        cut = self.latest
        return BranchOrigin(cut.source, cut.position, cut.changes) if cut else None

    def in_force_at(self, position: int) -> e.TreeBranched | None:
        """The last cut before this position, if there is one."""
        if self.latest is None or position > self.position:
            return self.latest
        if self._all is None:
            rows = log_rows(self._tables, 0, [e.TreeBranched.type])
            events = (decode_row(row).event for row in rows if row.stream == self._root_id)
            self._all = [each for each in events if isinstance(each, e.TreeBranched)]
        return next((each for each in reversed(self._all) if each.position < position), None)

    def preset(self, preset_id: str, position: int | None = None) -> Preset:
        """The preset as it binds now, or as it bound at a position. A branch confines presets."""
        cut = self.latest if position is None else self.in_force_at(position)
        key = preset_id, cut.position if cut else 0
        if key not in self._presets:
            preset = read_preset(self._tables, self._root_id, preset_id)
            self._presets[key] = confined(preset, cut.terms, cut.settings) if cut else preset
        return self._presets[key]


def from_source(record: Record, cut: int) -> FromSource | None:
    """How an intent or an outcome came from the source, given the position of the cut."""
    if record.position <= cut:
        return "copied"
    return None if getattr(record.event, "reused", None) is None else "reused"


def describe_change(change: AgentChange) -> str:
    """Names what an agent was given, without the text of its instructions or its prompt."""
    given = (
        None if change.model is None else f"the model {change.model}",
        "other model settings" if change.model_settings else None,
        None if change.instructions is None else "other instructions",
        None if change.prompt is None else "another prompt",
    )
    return ", ".join(filter(None, given))


def branch_rules(preset: Preset) -> Iterator[str]:
    """Yields the rules that bind an agent besides its layers, because its tree is a branch."""
    if (terms := preset.branch) is None:
        return
    yield "A call whose result is reused does not run, and needs no permission."
    if terms.effects == "ask":
        yield "A new call that writes or executes needs approval, even if the rules allow it."
    if not terms.owns(preset.workspace):
        denied = "that write or execute are" if terms.trusted else "are"
        yield f"The branch has no workspace, so new calls of workspace tools {denied} denied."
    if not terms.trusted:
        yield "The source is not trusted, so its allow rules, hooks and servers do not apply."
