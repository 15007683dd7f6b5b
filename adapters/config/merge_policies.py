"""Merges the permission policies of several sources into one policy.

`overlaid` merges a trusted policy, which may both allow and restrict. `narrowed` merges an
untrusted policy, which may only restrict. A policy's `delegate` field is the policy for children.
"""

from collections.abc import Iterator
from typing import TypeVar

from ...domain.values.authority import Policy, stricter
from ...domain.values.base import JsonObject

_Item = TypeVar("_Item")
_READ_ONLY = "read_only_commands"


def joined(lower: tuple[_Item, ...], higher: tuple[_Item, ...]) -> tuple[_Item, ...]:
    """Concatenates two tuples, and drops duplicates."""
    return tuple(dict.fromkeys(lower + higher))


def _chosen(policy: Policy, name: str) -> JsonObject:
    """Returns `{name: ...}` if the policy sets that field explicitly, and otherwise `{}`.

    A default must stay unset, or the next merge would treat it as an explicit choice.
    """
    return {name: getattr(policy, name)} if name in policy.model_fields_set else {}


def overlaid(lower: Policy, higher: Policy) -> Policy:
    """Merges two trusted policies. Their rules add up, and a choice that `higher` makes wins.

    If only one policy has a `delegate` policy, the other policy's restrictions on the root also
    apply to children.
    """
    if higher.delegate:
        delegate: Policy | None = overlaid(
            lower.delegate or narrowed(Policy(), lower), higher.delegate
        )
    else:
        delegate = lower.delegate and narrowed(lower.delegate, higher)
    fields = {
        name: getattr(each, name) for each in (lower, higher) for name in each.model_fields_set
    }
    for name in fields.keys() & {"allow", "ask", "deny"}:
        fields[name] = joined(getattr(lower, name), getattr(higher, name))
    if "sandbox" in fields:
        fields["sandbox"] = lower.sandbox or higher.sandbox
    return Policy.model_validate(fields | {"delegate": delegate})


def narrowed(policy: Policy, by: Policy) -> Policy:
    """Adds only the restrictions of `by` to `policy`, for the root and for all its descendants."""
    own = by.model_copy(update={"delegate": None})
    result = Policy(
        **(
            {"mode": stricter(policy.mode, by.mode)}
            if _chosen(by, "mode")
            else _chosen(policy, "mode")
        ),
        **_chosen(policy, _READ_ONLY) | ({} if by.read_only_commands else _chosen(by, _READ_ONLY)),
        allow=policy.allow,
        ask=joined(policy.ask, by.ask),
        deny=joined(policy.deny, by.deny),
        sandbox=policy.sandbox or by.sandbox,
        delegate=policy.delegate and narrowed(policy.delegate, own),
    )
    ceiling = result.delegate or result
    if by.delegate is None or (below := narrowed(ceiling, by.delegate)) == ceiling:
        return result
    return result.model_copy(update={"delegate": below})


def widening(policy: Policy, by: Policy, table: str = "policy") -> Iterator[str]:
    """Yields the keys of `by` that would allow more than `policy`, and that `narrowed` ignores."""
    if "mode" in by.model_fields_set and stricter(policy.mode, by.mode) != by.mode:
        yield f"{table}.mode"
    if by.allow:
        yield f"{table}.allow"
    if by.read_only_commands and not policy.read_only_commands:
        yield f"{table}.{_READ_ONLY}"
    if by.delegate:
        own = narrowed(policy, by.model_copy(update={"delegate": None}))
        yield from widening(own.delegate or own, by.delegate, f"{table}.delegate")


def over(configured: Policy | None, given: Policy | None) -> Policy | None:
    """Overlays a policy that the caller has `given` on the `configured` one. Either may be None.

    The rules add up, so the given policy cannot remove a deny rule that is in a file.
    """
    return overlaid(configured, given) if configured and given else given or configured
