"""The decisions behind `Root.record`, which makes a function of an external loop a durable step."""

from typing import Any

from ..errors import OutcomeUnknown
from ..events import RecordFinished, RecordStarted, index_keys
from .context import DecisionContext, QueryContext
from .external_loop import check_has_no_run


def begin(context: DecisionContext, root_id: str, intent: RecordStarted) -> RecordFinished | None:
    """Returns the key's recorded result. If it has none, records the intent and returns None."""
    root = context.agent(root_id)
    if recorded := _recorded(context, root_id, intent.key):
        return recorded
    check_has_no_run(root)
    first = context.indexed_event(root_id, index_keys.record_begun(intent.key)) is None
    if not (first or intent.repeatable):
        raise OutcomeUnknown(
            f"{intent.name} was begun under this key and gave no result, so it may or may not have"
            " taken effect; check, and use another key to run it again"
        )
    context.emit(root, intent.model_copy(update={"first": first}))
    return None


def finish(
    context: DecisionContext, root_id: str, key: str, value: Any, error: str | None
) -> RecordFinished:
    """Records the function's result, unless the key already has one, and returns the key's result.

    If two engines ran a repeatable function at once, both get the result of the first to finish.
    """
    root = context.agent(root_id)
    if recorded := _recorded(context, root_id, key):
        return recorded
    context.emit(root, finished := RecordFinished(key=key, value=value, error=error))
    return finished


def _recorded(context: QueryContext, root_id: str, key: str) -> RecordFinished | None:
    found = context.indexed_event(root_id, index_keys.record(key))
    return found if isinstance(found, RecordFinished) else None
