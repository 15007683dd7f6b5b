"""Stores presets and rosters in a root's stream, once each, and reads them back."""

from ..aggregates.agent import Agent
from ..errors import Damaged
from ..events import PresetStored, RosterStored, index_keys
from ..presets.preset import Preset
from ..values.definitions import Roster
from .context import DecisionContext, QueryContext


def store_preset(context: DecisionContext, root: Agent, preset: Preset) -> None:
    """Records the preset, unless the tree already has it."""
    if context.indexed_event(root.id, index_keys.preset(preset.id)) is None:
        context.emit(root, PresetStored(id=preset.id, preset=preset))


def store_roster(context: DecisionContext, root: Agent, roster: Roster) -> None:
    """Records the roster, unless the tree already has it."""
    if context.indexed_event(root.id, index_keys.roster(roster.id)) is None:
        context.emit(root, RosterStored(id=roster.id, roster=roster))


def read_roster(context: QueryContext, root: str, preset: Preset) -> Roster:
    """The agent types that an agent with this preset can start."""
    stored = context.indexed_event(root, index_keys.roster(preset.roster or ""))
    if not isinstance(stored, RosterStored):
        raise Damaged(f"roster {preset.roster} is missing from the events of root {root}")
    return stored.roster
