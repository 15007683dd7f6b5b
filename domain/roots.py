"""Creating a root, and changing its settings when it is opened again."""

from . import bookmarks
from .agent import Agent
from .budgets import set_budget
from .events import AgentDescribed, AgentSpawned, PresetChanged, PresetStored
from .presets import Preset
from .tree import Tree
from .usage import Budget


def create_root(tree: Tree, root_id: str, name: str, preset: Preset) -> Agent:
    root = Agent(root_id, root_id)
    tree.emit(root, AgentSpawned(parent=None, depth=0, ordinal=0, route="root", preset=preset.id))
    tree.emit(root, AgentDescribed(label=name, mode="root", provider=None))
    tree.emit(root, PresetStored(id=preset.id, preset=preset))
    return root


def configure(tree: Tree, root: Agent, preset: Preset, budget: Budget | None) -> None:
    """Records what differs. The same budget again does not restart its clock."""
    if preset.id != root.preset:
        store_preset(tree, root, preset)
        tree.emit(root, PresetChanged(preset=preset.id))
    if budget is not None and budget != tree.lineage(root.id)[0].budget:
        set_budget(tree, root, budget)


def store_preset(tree: Tree, root: Agent, preset: Preset) -> None:
    if tree.bookmark(root.id, bookmarks.preset(preset.id)) is None:
        tree.emit(root, PresetStored(id=preset.id, preset=preset))
