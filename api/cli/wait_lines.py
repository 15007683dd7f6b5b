"""Words the waits of tool calls, and an approver's changes, for `show` and `audit explain`.

Texts and values are quoted as JSON, so that none can pass for a line of its own. The caller escapes
control characters.
"""

import json
from collections.abc import Iterator

from ..domain.events.codec import timestamp
from ..projections.views.calls import ChangedArguments
from ..projections.views.waits import KeptSignal, RecordedWait, has_value
from .display import moment


def describe_wait(wait: RecordedWait) -> Iterator[str]:
    """Yields a line for what the call waited for, and an indented line for the outcome."""
    text, until = quoted(wait.text), until_deadline(wait.deadline)
    what = {
        "question": f"asked {text}",
        "signal": f"waited for the signal {text}",
        "sleep": f"slept{until}",
        "child": f"started the child {text} ({wait.child})",
        "step": f"began the step {text}",
    }
    yield f"{moment(wait.opened_at)} {what[wait.kind]}"
    if wait.closed_at is None:
        how = f"; answer it with `retinue answer {wait.id} VALUE`" * (wait.kind == "question")
        yield f"  still open{until * (wait.kind != 'sleep')}{how}"
    else:
        taken = f" ({wait.from_source})" if wait.from_source else ""
        value = f": {quoted(wait.value)}" if has_value(wait.kind, wait.outcome) else ""
        error = f": {quoted(wait.error)}" if wait.error else ""
        yield f"  {_outcome(wait)} at {moment(wait.closed_at)}{taken}{value}{error}"


def describe_changed_arguments(change: ChangedArguments) -> Iterator[str]:
    yield f"{change.by or 'an approver in the source'} changed the arguments"
    yield f"  from {quoted(change.before)}"
    yield f"  to   {quoted(change.after)}"


def describe_kept_signal(signal: KeptSignal) -> str:
    what = f"{quoted(signal.name)} from {signal.by}{f' for {signal.to}' if signal.to else ''}"
    return f"{moment(signal.time)} {what}: {quoted(signal.value)}"


def until_deadline(deadline: float | None) -> str:
    return "" if deadline is None else f" until {moment(timestamp(deadline))}"


def quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _outcome(wait: RecordedWait) -> str:
    if wait.outcome in ("answered", "signalled"):
        return f"{wait.outcome} by {wait.by}" + (f" (as {wait.account})" if wait.account else "")
    if wait.outcome == "elapsed":
        return "woke" if wait.kind == "sleep" else "timed out"
    return "ended" if (wait.kind, wait.outcome) == ("child", "returned") else str(wait.outcome)
