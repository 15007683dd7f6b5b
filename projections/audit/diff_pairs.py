"""Pairs the agents of two trees by their place and label, and names each pair's ids alike."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ..directory.entries import Entry

# The place of both roots, whatever their names are.
ROOT_PLACE = "root"
# Listings shorten an id to this many characters, and a model may do so too.
_SHORTEST_ID = 8
# Matches a UUID or a hexadecimal id. The id of a tool call keeps its step and its index, and loses
# the part that names a branch.
_ID = re.compile(
    r"([0-9a-f]{8}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]*))"
    r"(?:(-s[0-9]+-c[0-9]+)(?:-b[0-9a-f]{12})?)?"
)

_Partners: TypeAlias = tuple[Entry | None, Entry | None]


@dataclass(frozen=True, slots=True)
class AgentPair:
    """An agent of the first tree and its partner in the second. Either of the two may be missing.

    `place` is the labels from the root down, such as `root/review/worker#2`.
    """

    place: str
    depth: int
    before: Entry | None
    after: Entry | None


class PlaceNames:
    """Replaces the ids of one tree's agents with their places, wherever a text has them.

    An imported agent is also known by the id that its own harness gave it. If an id is listed
    twice, the first place counts. A root's name is replaced only where a budget's refusal gives it,
    because the name may also be an ordinary word.
    """

    def __init__(self, agents: Iterable[tuple[Entry | None, str]]) -> None:
        self._by_start: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        roots = set[str]()
        for entry, place in agents:
            if entry and entry.parent is None:
                roots.add(re.escape(repr(entry.label)))
            for known in (entry.id, entry.external_id) if entry else ():
                if known and (found := _ID.search(known)):
                    self._by_start[found[1][:_SHORTEST_ID]].append((found[1], place))
        self._budget_of_root = re.compile(f"(the budget|max_cost_usd) of (?:{'|'.join(roots)})")

    def text(self, text: str) -> str:
        return _ID.sub(self._place_of, self._budget_of_root.sub(rf"\1 of <{ROOT_PLACE}>", text))

    def _place_of(self, found: re.Match[str]) -> str:
        for known, place in self._by_start.get(found[1][:_SHORTEST_ID], ()):
            if known.startswith(found[1]):
                return f"<{place}>{found[2] or ''}"
        return found[0]


def pair_agents(
    before: Sequence[Entry],
    after: Sequence[Entry],
    prompts: tuple[Callable[[Entry], str], Callable[[Entry], str]],
) -> Iterator[AgentPair]:
    """Yields the pairs in pre-order. Each tree begins with its root.

    `prompts` has a function for each tree that reads an agent's first prompt.
    """
    old, new = _Siblings(before, prompts[0]), _Siblings(after, prompts[1])
    stack = [AgentPair(ROOT_PLACE, 0, before[0], after[0])]
    while stack:
        yield (pair := stack.pop())
        seen, children = Counter[str](), []
        for first, second in _pair_children(old, new, pair):
            label = new.label(second) if second else old.label(first) if first else ""
            seen[label] += 1
            name = label if seen[label] == 1 else f"{label}#{seen[label]}"
            children.append(AgentPair(f"{pair.place}/{name}", pair.depth + 1, first, second))
        stack += reversed(children)


class _Siblings:
    """One tree's agents by their parents, with labels and prompts in which no agent's id shows."""

    def __init__(self, entries: Sequence[Entry], prompt: Callable[[Entry], str]) -> None:
        self._prompt, self._names = prompt, PlaceNames((entry, "id") for entry in entries)
        self._children: defaultdict[str | None, list[Entry]] = defaultdict(list)
        for entry in entries:
            self._children[entry.parent].append(entry)

    def under(self, parent: Entry | None) -> list[Entry]:
        return self._children.get(parent.id, []) if parent else []

    def label(self, entry: Entry) -> str:
        return self._names.text(entry.label)

    def prompt(self, entry: Entry) -> str:
        return self._names.text(self._prompt(entry))


def _pair_children(old: _Siblings, new: _Siblings, parents: AgentPair) -> Iterator[_Partners]:
    """Pairs children in the second tree's order. A removed child follows its earlier sibling."""
    firsts, seconds = old.under(parents.before), new.under(parents.after)
    namesakes, partners = _grouped(firsts, old.label), dict[str, Entry]()
    for label, group in _grouped(seconds, new.label).items():
        partners |= _pair_namesakes(old, new, namesakes[label], group)
    paired = {entry.id for entry in partners.values()}
    removed: defaultdict[str | None, list[_Partners]] = defaultdict(list)
    earlier = None
    for entry in firsts:
        if entry.id in paired:
            earlier = entry.id
        else:
            removed[earlier].append((entry, None))
    yield from removed[None]
    for entry in seconds:
        yield (partner := partners.get(entry.id)), entry
        yield from removed[partner.id] if partner else ()


def _pair_namesakes(
    old: _Siblings, new: _Siblings, firsts: deque[Entry], seconds: deque[Entry]
) -> dict[str, Entry]:
    """Pairs siblings that share a label, in order. The keys are the ids in the second tree.

    If one tree has more of them, those with equal prompts are paired first, so that the extra
    sibling does not shift the others.
    """
    partners = {}
    if firsts and len(firsts) != len(seconds):
        by_prompt = _grouped(firsts, old.prompt)
        for entry in seconds:
            if alike := by_prompt[new.prompt(entry)]:
                partners[entry.id] = alike.popleft()
    paired = {entry.id for entry in partners.values()}
    waiting = [entry.id for entry in seconds if entry.id not in partners]
    free = [entry for entry in firsts if entry.id not in paired]
    return partners | dict(zip(waiting, free, strict=False))


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], str]) -> dict[str, deque[Entry]]:
    groups: defaultdict[str, deque[Entry]] = defaultdict(deque)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups
