"""Grants: the stored answers of "always", which approve later calls in the same tree.

One kind of grant covers the calls of one tool, or for `Bash` one exact command line. The other kind
is an `allow` rule for similar commands. Stored grants are found by their ids, so nothing that goes
into an id may ever change.
"""

from collections.abc import Sequence

from ...events import GrantAdded, index_keys
from ...ids import digest
from ...values.authority import Layer
from ...values.base import JsonObject
from ...values.hooks import HookAnswer
from ...values.judging import Ruling
from ...values.similar_commands import needed_rules
from ...values.subjects import Subject
from ...values.tools import ToolSpec
from ..context import QueryContext


def id_for_call(
    spec: ToolSpec, arguments: JsonObject, hooked: HookAnswer | None, ruling: Ruling
) -> str:
    """The id that is shared by all the calls that one answer of "always" allows."""
    question = None
    if ruling.asker and ruling.asked_about:
        question = f"{ruling.asker.source} asks about {ruling.asked_about}"
    elif hooked and hooked.verdict == "ask":
        question = f"a hook asks about it: {hooked.reason}"
    command = arguments.get("command") if spec.builtin == "Bash" else None
    return digest(repr((spec.name, command, question)))


def id_for_rule(rule: str) -> str:
    return digest(repr(("rule", rule)))


def find(context: QueryContext, root: str, grant: str) -> GrantAdded | None:
    added = context.indexed_event(root, index_keys.grant(grant))
    return added if isinstance(added, GrantAdded) else None


def by_rules(
    context: QueryContext,
    root: str,
    layers: Sequence[Layer],
    managed: Sequence[Layer],
    spec: ToolSpec,
    subjects: Sequence[Subject],
) -> Ruling | tuple[str, ...]:
    """Allows a command line that granted rules cover. Otherwise gives the rules to offer for it."""
    rules, ruling = needed_rules(layers, managed, spec, subjects) or ((), None)
    granted = {rule: find(context, root, id_for_rule(rule)) for rule in rules}
    if ruling is None or not all(granted.values()):
        return tuple(rule for rule, added in granted.items() if added is None)
    reasons = (
        f"{added.by} always allows {added.rule}, since approval {added.approval}"
        for added in filter(None, granted.values())
    )
    return ruling._replace(rule="; ".join(reasons))
