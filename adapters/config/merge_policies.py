"""How the policies of several files become one."""

from collections.abc import Iterator
from typing import TypeVar

from ...domain.values.authority import Policy, stricter
from ...domain.values.base import JsonObject

_Item = TypeVar("_Item")


def joined(lower: tuple[_Item, ...], higher: tuple[_Item, ...]) -> tuple[_Item, ...]:
    return tuple(dict.fromkeys(lower + higher))


def _chosen_mode(policy: Policy) -> JsonObject:
    """A mode that nobody chose must not pass for a choice in the next merge."""
    return policy.model_dump(include={"mode"}, exclude_unset=True)


def overlaid(lower: Policy, higher: Policy) -> Policy:
    """A file without a delegate policy restricts children as it restricts the root."""
    if higher.delegate:
        delegate: Policy | None = overlaid(
            lower.delegate or narrowed(Policy(), lower), higher.delegate
        )
    else:
        delegate = lower.delegate and narrowed(lower.delegate, higher)
    return Policy(
        **_chosen_mode(lower) | _chosen_mode(higher),
        allow=joined(lower.allow, higher.allow),
        ask=joined(lower.ask, higher.ask),
        deny=joined(lower.deny, higher.deny),
        sandbox=lower.sandbox or higher.sandbox,
        delegate=delegate,
    )


def narrowed(policy: Policy, by: Policy) -> Policy:
    """Takes from `by` only what restricts, for the root and for everything below it."""
    own = by.model_copy(update={"delegate": None})
    result = Policy(
        **({"mode": stricter(policy.mode, by.mode)} if _chosen_mode(by) else _chosen_mode(policy)),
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
    """The keys of `by` that `narrowed` leaves out."""
    if "mode" in by.model_fields_set and stricter(policy.mode, by.mode) != by.mode:
        yield f"{table}.mode"
    if by.allow:
        yield f"{table}.allow"
    if by.delegate:
        own = narrowed(policy, by.model_copy(update={"delegate": None}))
        yield from widening(own.delegate or own, by.delegate, f"{table}.delegate")


def over(configured: Policy | None, given: Policy | None) -> Policy | None:
    """Rules add up, so that nothing that is given lifts a denial in a file."""
    return overlaid(configured, given) if configured and given else given or configured
