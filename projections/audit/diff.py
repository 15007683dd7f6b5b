"""Compares two trees, such as a branch and its source, or two runs of one task.

`diff_pairs.py` pairs the agents. `diff_work.py` then reads each agent's work as a list of facts, in
which every agent's id has become the place of its pair. This module finds the first fact in which a
pair differs. Only one pair's facts are in memory at a time, with the conversations that other
agents have inherited.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile, zip_longest
from operator import eq
from typing import Literal, TypeAlias

from ...domain.events import Seed
from ...domain.values.usage import Usage
from ..conversation.comparable import Comparable
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..tables import ProjectionStore, Selection
from .diff_pairs import AgentPair, PlaceNames, pair_agents
from .diff_work import AgentWork, Aspect, WorkFact, WorkReader, first_prompt, workspaces_of

ChangeKind: TypeAlias = Literal["same", "changed", "added", "removed"]

# An excerpt has this many characters, and begins this far before the first that differs.
EXCERPT, LEAD_IN = 160, 24
# If two agents did different kinds of thing, the difference is named after the earlier kind here.
_KINDS: tuple[Aspect, ...] = ("status", "message", "summary", "tool_result", "response", "output")


@dataclass(frozen=True, slots=True)
class Excerpts:
    """Two texts, from a little before the first character in which they differ."""

    before: str | None
    after: str | None


@dataclass(frozen=True, slots=True)
class FirstDifference:
    """The first thing in which two agents differ, with an excerpt from each.

    Steps count from 0. `tool` names the tool whose definition or result differs. An excerpt is None
    if that agent has no such thing. An added or removed agent differs in the aspect `agent`, and
    its excerpt is from its prompt.
    """

    step: int
    what: Aspect
    tool: str | None
    before: str | None
    after: str | None


@dataclass(frozen=True, slots=True)
class AgentOutcome:
    """How an agent's last run ended in one of the trees, and what all its own model calls used.

    `usage` includes the calls that a branch copied or reused. In a branch, `newly_paid` is the part
    of `usage` that the branch paid for. `status` is None if the agent has had no run.
    """

    id: str
    label: str
    status: str | None
    output: str
    usage: Usage
    newly_paid: Usage | None


@dataclass(frozen=True, slots=True)
class AgentDiff:
    """The comparison of one pair of agents.

    `output_difference` is None unless both agents exist, and their outputs differ in more than ids.
    If a branch reused a call's result, the children of that call's tool exist only in the source.
    They count as the same.
    """

    label: str
    place: str
    depth: int
    change: ChangeKind
    first_difference: FirstDifference | None
    output_difference: Excerpts | None
    before: AgentOutcome | None
    after: AgentOutcome | None


@dataclass(frozen=True, slots=True)
class TreeDiff:
    """The comparison of two trees. `agents` is in pre-order."""

    same: bool
    agents: tuple[AgentDiff, ...]


def diff_trees(
    tables: ProjectionStore, root: Entry, other_tables: ProjectionStore, other_root: Entry
) -> TreeDiff:
    """Compares the tree of `root`, which is "before", with that of `other_root`."""
    before = list(Directory(tables).select(Selection(within=root.path)))
    after = list(Directory(other_tables).select(Selection(within=other_root.path)))
    comparable = Comparable(workspaces_of(tables, root) | workspaces_of(other_tables, other_root))
    prompts = (
        partial(first_prompt, tables, comparable),
        partial(first_prompt, other_tables, comparable),
    )
    pairs = list(pair_agents(before, after, prompts))
    # A text that a branch reuses may name an agent that only the other tree has.
    old, new = [(p.before, p.place) for p in pairs], [(p.after, p.place) for p in pairs]
    comparison = _Comparison(
        _ComparedTree(before, WorkReader(tables, root, comparable, PlaceNames(old + new))),
        _ComparedTree(
            after, WorkReader(other_tables, other_root, comparable, PlaceNames(new + old))
        ),
    )
    agents = tuple(map(comparison.of, pairs))
    return TreeDiff(all(each.change == "same" for each in agents), agents)


class _ComparedTree:
    """One of the two trees. It keeps the conversations that forks and resumed children inherit."""

    def __init__(self, entries: list[Entry], reader: WorkReader) -> None:
        self.read = reader.read
        self._entries = {entry.id: entry for entry in entries}
        self._conversations: dict[str, AgentWork] = {}

    def conversation(self, seed: Seed | None) -> AgentWork:
        """Returns the work of the agent that a seed names, without the ends of its runs."""
        if seed is None:
            return AgentWork()
        if seed.stream not in self._conversations:
            work = self.read(self._entries[seed.stream])
            facts = [each for each in work.facts if each.what not in ("status", "output")]
            self._conversations[seed.stream] = AgentWork(facts, work.seed)
        return self._conversations[seed.stream]


class _Comparison:
    """Compares pairs of agents. The pairs must come in pre-order."""

    def __init__(self, before: _ComparedTree, after: _ComparedTree) -> None:
        self._before, self._after = before, after
        # For two agents whose conversations were inherited: how many facts they have in common, and
        # how the histories differ that they inherited themselves. All their forks share the answer.
        self._inherited: dict[tuple[str, str], tuple[int, FirstDifference | None]] = {}
        # Each key is an agent's id, after whether the agent is in the first tree. These are the
        # calls that the agent's partner reused, and the agents that such calls stand for.
        self._reused_by_partner: dict[tuple[bool, str | None], set[tuple[int, int]]] = {}
        self._stood_for: set[tuple[bool, str | None]] = set()

    def of(self, pair: AgentPair) -> AgentDiff:
        old = self._before.read(pair.before) if pair.before else None
        new = self._after.read(pair.after) if pair.after else None
        change: ChangeKind
        outputs = None
        if old and new:
            found = self._in_history(old.seed, new.seed) or _in_own_work(old, new)
            change = "changed" if found else "same"
            if old.comparable_output != new.comparable_output:
                outputs = excerpts(old.comparable_output, new.comparable_output)
            for is_first, entry, partner in ((True, pair.before, new), (False, pair.after, old)):
                if entry and partner.reused_calls:
                    self._reused_by_partner[is_first, entry.id] = partner.reused_calls
        elif self._is_in_reused_call(pair, old or new):
            found, change = None, "same"
        else:
            found = _difference(0, "agent", None, _prompt(old), _prompt(new))
            change = "added" if new else "removed"
        before, after = _outcome(pair.before, old), _outcome(pair.after, new)
        label = after.label if after else before.label if before else ""
        return AgentDiff(label, pair.place, pair.depth, change, found, outputs, before, after)

    def _is_in_reused_call(self, pair: AgentPair, work: AgentWork | None) -> bool:
        """Whether the other tree lacks this agent only because it reused a tool's result."""
        entry, is_first = pair.before or pair.after, pair.before is not None
        assert entry and work
        parent = is_first, entry.parent
        if parent in self._stood_for or work.tool_call in self._reused_by_partner.get(parent, ()):
            self._stood_for.add((is_first, entry.id))
        return (is_first, entry.id) in self._stood_for

    def _in_history(self, old: Seed | None, new: Seed | None) -> FirstDifference | None:
        """Compares the conversations that two agents started with."""
        if old is new is None:
            return None
        first, second = self._before.conversation(old), self._after.conversation(new)
        if (key := (old.stream if old else "", new.stream if new else "")) not in self._inherited:
            alike = sum(takewhile(bool, map(_are_alike, first.facts, second.facts)))
            self._inherited[key] = alike, self._in_history(first.seed, second.seed)
        alike, earlier = self._inherited[key]
        counts = _count_inherited(first, old), _count_inherited(second, new)
        step, index = new.steps if new else 0, min(alike, *counts)
        if earlier or index == max(counts):
            return earlier and replace(earlier, step=step)
        before = first.facts[index].text if index < counts[0] else None
        after = second.facts[index].text if index < counts[1] else None
        return _difference(step, "history", None, before, after)


def _count_inherited(work: AgentWork, seed: Seed | None) -> int:
    return bisect_right(work.facts, seed.version, key=lambda fact: fact.version) if seed else 0


def _in_own_work(old: AgentWork, new: AgentWork) -> FirstDifference | None:
    with_progress = not (old.lacks_progress or new.lacks_progress)
    firsts, seconds = (
        [f for f in w.facts if with_progress or not f.is_progress] for w in (old, new)
    )
    found = (each for facts in zip_longest(firsts, seconds) for each in _in_facts(*facts))
    return next(found, None)


def _in_facts(old: WorkFact | None, new: WorkFact | None) -> Iterator[FirstDifference]:
    """Yields the differences between two facts, beginning with those of their requests."""
    if old is None or new is None:
        before, after = old.text if old else None, new.text if new else None
        for only in filter(None, (old, new)):
            yield _difference(only.step, only.what, only.tool, before, after)
        return
    step = min(old.step, new.step)
    if old.setup and new.setup and old.setup != new.setup:
        for key in old.setup | new.setup:
            if old.setup.get(key) != new.setup.get(key):
                yield _difference(step, *key, old.setup.get(key), new.setup.get(key))
    if old.what == new.what and old.waits is not None and new.waits is not None:
        only_old, only_new = _without(old.waits, new.waits), _without(new.waits, old.waits)
        if only_old or only_new:
            yield _difference(step, "wait", new.tool, only_old, only_new)
    if old.what != new.what:
        texts = (f"({each.what.replace('_', ' ')}) {each.text}" for each in (old, new))
        yield _difference(step, min(old.what, new.what, key=_KINDS.index), None, *texts)
    elif not _are_alike(old, new):
        yield _difference(step, new.what, new.tool, old.text, new.text)


def _without(texts: tuple[str, ...], others: tuple[str, ...]) -> str | None:
    """The first of the texts that the others lack, or have less often."""
    return next(iter(Counter(texts) - Counter(others)), None)


def _are_alike(old: WorkFact, new: WorkFact) -> bool:
    return (old.what, old.text) == (new.what, new.text)


def _difference(
    step: int, what: Aspect, tool: str | None, before: str | None, after: str | None
) -> FirstDifference:
    shown = excerpts(before, after)
    return FirstDifference(step, what, tool, shown.before, shown.after)


def excerpts(before: str | None, after: str | None) -> Excerpts:
    """Shortens two texts to the part in which they begin to differ."""
    alike = sum(takewhile(bool, map(eq, before or "", after or "")))
    start = alike - LEAD_IN if alike > 2 * LEAD_IN else 0

    def excerpt(text: str) -> str:
        end = start + EXCERPT
        return "…" * (start > 0) + text[start:end] + "…" * (len(text) > end)

    return Excerpts(before and excerpt(before), after and excerpt(after))


def _prompt(work: AgentWork | None) -> str | None:
    if work is None:
        return None
    return next((each.text for each in work.facts if each.what == "message"), "")


def _outcome(entry: Entry | None, work: AgentWork | None) -> AgentOutcome | None:
    if entry is None or work is None:
        return None
    paid = entry.usage if entry.in_branch else None
    return AgentOutcome(entry.id, entry.label, work.status, work.output, work.usage, paid)
