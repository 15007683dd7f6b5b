"""Durable steps for a loop that is not Retinue's: the intent, and then what the function gave."""

from typing import Any

from ..errors import OutcomeUnknown
from ..events import RecordFinished, RecordStarted, index_keys
from .context import Tree
from .external_loop import check_driven


def begin(tree: Tree, root_id: str, intent: RecordStarted) -> RecordFinished | None:
    """The result that this key has, or None if the function is to be run."""
    root = tree.agent(root_id)
    if recorded := _recorded(tree, root_id, intent.key):
        return recorded
    check_driven(root)
    first = tree.bookmark(root_id, index_keys.record_begun(intent.key)) is None
    if not (first or intent.repeatable):
        raise OutcomeUnknown(
            f"{intent.name} was begun under this key and gave no result, so it may or may not have"
            " taken effect; check, and use another key to run it again"
        )
    tree.emit(root, intent.model_copy(update={"first": first}))
    return None


def finish(tree: Tree, root_id: str, key: str, value: Any, error: str | None) -> RecordFinished:
    """Of two engines that ran a repeatable function at once, the first to finish answers both."""
    root = tree.agent(root_id)
    if recorded := _recorded(tree, root_id, key):
        return recorded
    tree.emit(root, finished := RecordFinished(key=key, value=value, error=error))
    return finished


def _recorded(tree: Tree, root_id: str, key: str) -> RecordFinished | None:
    found = tree.bookmark(root_id, index_keys.record(key))
    return found if isinstance(found, RecordFinished) else None
