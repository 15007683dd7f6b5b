"""Follows what the agents of some trees are doing, for a screen that is redrawn many times.

A look reads the directory entries that fit on the screen, and the events that those agents have
added since the last look. Its cost therefore does not grow with the trees or with their history.
Everything comes from the store, so it does not matter which process runs an agent.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace

from ...domain.aggregates.agent import Agent
from ...domain.errors import Damaged
from ...domain.values.usage import NO_USAGE, Usage
from ..directory.entries import ITS_MODEL, AgentRow, Entry
from ..directory.fold import Directory
from ..tables import ProjectionStore, Selection
from .doing import Doing, FollowedAgent


@dataclass(frozen=True, slots=True)
class AgentProgress:
    """One agent at one moment.

    `shown_under` is the nearest ancestor that is shown too. `seconds` is the length of the current
    or the last run, if that is known.
    """

    row: AgentRow
    shown_under: str | None
    doing: Doing
    seconds: float | None


@dataclass(frozen=True, slots=True)
class TreeProgress:
    """The agents that are shown, in pre-order, and the totals that cover the hidden ones too.

    The `usage` of a branch includes what its source had spent before the cut.
    """

    now: float
    shown: Sequence[AgentProgress]
    agents: int
    unfinished: int
    usage: Usage
    has_branch: bool


class ProgressFollower:
    """Looks at the same trees again and again, and remembers the agents that it last showed."""

    def __init__(self, root_ids: Sequence[str]) -> None:
        self._root_ids = root_ids
        self._followed: dict[str, FollowedAgent] = {}

    def look(
        self, tables: ProjectionStore, alive: Container[str], now: float, limit: int
    ) -> TreeProgress:
        """Returns the trees as they are now, with at most `limit` agents shown."""
        directory = Directory(tables)
        directory.load(self._root_ids)
        roots = {each.id: each for each in filter(None, map(directory.find, self._root_ids))}
        entries = _worth_showing(directory, list(roots.values()), limit)
        before, self._followed, shown = self._followed, {}, []
        for entry, above in _with_shown_ancestor(entries):
            row, project = entry.shown(alive), roots[entry.root].project
            followed = before.get(entry.id) or FollowedAgent(Agent(entry.id, entry.root), project)
            try:
                if entry.damage:
                    raise Damaged(entry.damage)
                followed.catch_up(tables, entry)
                doing = _doing(tables, followed, entry, row, entries)
            except Damaged as error:
                shown.append(AgentProgress(row, above, Doing("damaged", f"· {error}"), None))
                continue
            self._followed[entry.id] = followed
            began, ended = followed.began, followed.ended
            seconds = None if began is None else max((ended or now) - began, 0)
            shown.append(AgentProgress(row, above, doing, seconds))
        return TreeProgress(
            now,
            shown,
            agents=sum(1 + root.descendants for root in roots.values()),
            unfinished=sum(bool(root.run) + root.live_descendants for root in roots.values()),
            usage=sum((root.tree_usage for root in roots.values()), NO_USAGE),
            has_branch=any(root.in_branch for root in roots.values()),
        )


def _worth_showing(directory: Directory, roots: Sequence[Entry], limit: int) -> list[Entry]:
    """Chooses the roots, the agents that need a person, the unfinished ones, and then others."""
    chosen = {root.path: root for root in roots[:limit]}
    kinds = [Selection()]
    if sum(1 + root.descendants for root in roots) > limit:
        kinds[:0] = (
            Selection(awaiting_approval=True),
            Selection(awaiting_answer=True),
            Selection(live=True),
        )
    for kind in kinds:
        for root in roots[:limit]:
            if root.descendants and len(chosen) < limit:
                below = replace(kind, within=root.path, after=root.path, limit=limit)
                new = [each for each in directory.page(below) if each.path not in chosen]
                chosen |= {each.path: each for each in new[: limit - len(chosen)]}
    return [entry for _, entry in sorted(chosen.items())]


def _with_shown_ancestor(entries: Sequence[Entry]) -> Iterator[tuple[Entry, str | None]]:
    lineage: list[Entry] = []
    for entry in entries:
        while lineage and not entry.path.startswith(lineage[-1].path):
            lineage.pop()
        yield entry, lineage[-1].id if lineage else None
        lineage.append(entry)


def _doing(
    tables: ProjectionStore,
    followed: FollowedAgent,
    entry: Entry,
    row: AgentRow,
    shown: Sequence[Entry],
) -> Doing:
    reason = f"for {row.waiting_for}" if row.waiting_for else ""
    if entry.plan_request:
        return Doing("needs approval", "of its plan")
    if entry.run is None:
        return Doing(row.status or row.activity, f"· {row.diagnostic}" if row.diagnostic else "")
    if row.activity == "awaiting-approval":
        return Doing("needs approval", f"· {followed.call_to_approve()}")
    if row.activity == "awaiting-answer":
        return Doing("needs an answer")
    if (row.waiting_for or "").startswith(ITS_MODEL):
        return Doing("awaiting-model")
    if row.activity == "running":
        return followed.work(tables)
    if row.activity == "waiting":
        return Doing("waiting", reason or _for_whom(entry, shown))
    return Doing(row.activity)


def _for_whom(entry: Entry, shown: Sequence[Entry]) -> str:
    """Counts the unfinished children, or the unfinished descendants if some children are hidden."""
    children = [each for each in shown if each.parent == entry.id and each.run]
    if not (below := entry.live_descendants):
        return ""
    if sum(1 + each.live_descendants for each in children) == below:
        return f"for {len(children):,} {'children' if children[1:] else 'child'}"
    return f"for {below:,} descendant{'s' if below > 1 else ''}"
