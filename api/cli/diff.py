"""The `diff` command, which compares two trees."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import groupby
from typing import Annotated

import typer
from rich.text import Text

from ..adapters.evidence.opening import open_to_read
from ..adapters.store.sql import SqlStore
from ..domain.errors import InvalidInput, NotFound
from ..domain.values.usage import NO_USAGE, Usage
from ..projections.audit.diff import AgentDiff, AgentOutcome, TreeDiff, diff_trees
from ..projections.directory.entries import Entry
from ..projections.directory.fold import Directory
from ..projections.directory.listing import resolve_root
from .display import SHORT_ID, one_line, printable
from .readers import console
from .shared import AsJson, RootName, StoreOption, locate, print_json
from .text_tables import and_more, counted
from .tree_layout import tree_lines

WIDTH = 80
# In a tree with more agents than this, unchanged siblings share a line.
LARGEST_UNFOLDED = 20
_MARKS = {"same": "=", "changed": "~", "added": "+", "removed": "-"}
_STYLES = {"same": "dim", "changed": "yellow", "added": "green", "removed": "red"}
_ASPECTS = {
    "provider": "the outside provider",
    "settings": "the model's settings",
    "tools": "the tool",
    "history": "the inherited conversation",
    "message": "a message that it read",
    "wait": "a question or a signal",
    "tool_result": "a tool result",
}

OtherRoot = Annotated[
    str | None,
    typer.Argument(metavar="OTHER_ROOT", help="The root to compare it with.  [default: ROOT]"),
]
OtherStore = Annotated[
    str | None,
    typer.Option(
        "--other-store",
        metavar="STORE",
        help="The store or evidence file that holds OTHER_ROOT.  [default: the same store]",
    ),
]


def diff(
    root: RootName,
    other_root: OtherRoot = None,
    other_store: OtherStore = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Compare two trees, such as a branch and its source.

    ROOT is "before" and OTHER_ROOT is "after". Agents are paired by their place and label. For each
    agent that differs, this shows the first difference, and the change in its output, status and
    cost. Ids, times, retries and costs are not differences. The exit status is 0 whether or not the
    trees differ.
    """
    if other_root is None and other_store is None:
        raise InvalidInput(
            "there is nothing to compare the tree with; name a second root, or give the store of a"
            " branch with --other-store"
        )
    with ExitStack() as stack:
        first = _opened(stack, locate(store))
        second = first if other_store is None else _opened(stack, other_store)
        other_name = root if other_root is None else other_root
        found = diff_trees(first, _root(first, root), second, _root(second, other_name))
    if as_json:
        print_json(found)
        return
    terminal = console()
    for line in _report(found):
        terminal.print(line, soft_wrap=True)


def _opened(stack: ExitStack, location: str) -> SqlStore:
    """Opens a store or an evidence file, in a read transaction that ends with `stack`."""
    store = stack.enter_context(closing(open_to_read(location)))
    stack.enter_context(store.reading())
    return store


def _root(store: SqlStore, name: str) -> Entry:
    try:
        return resolve_root(Directory(store), name)
    except NotFound as error:
        raise NotFound(f"in {store.database.name}, {error}") from None


def _report(found: TreeDiff) -> Iterator[Text]:
    yield from _tree(found.agents)
    for agent in found.agents:
        if agent.change != "same":
            yield Text()
            yield from _details(agent)
    yield Text()
    yield from _totals(found)


@dataclass(slots=True)
class _AgentNode:
    """An agent with its children. `size` counts the agent and all its descendants."""

    agent: AgentDiff
    is_same: bool
    size: int = 1
    children: list["_AgentNode"] = field(default_factory=list)


def _nested(agents: Sequence[AgentDiff]) -> _AgentNode:
    lineage: list[_AgentNode] = []
    for agent in agents:
        subtree = _AgentNode(agent, agent.change == "same")
        del lineage[agent.depth :]
        for above in lineage:
            above.size += 1
            above.is_same &= subtree.is_same
        if lineage:
            lineage[-1].children.append(subtree)
        lineage.append(subtree)
    return lineage[0]


def _tree(agents: Sequence[AgentDiff]) -> Iterator[Text]:
    """Draws the tree, with a mark for each agent or for each run of unchanged siblings."""
    folds = len(agents) > LARGEST_UNFOLDED
    rows: list[tuple[str, str]] = []
    links: list[tuple[int, int | None]] = []
    stack: list[tuple[list[_AgentNode], int | None]] = [([_nested(agents)], None)]
    while stack:
        siblings, parent = stack.pop()
        first, below = siblings[0], sum(each.size - 1 for each in siblings)
        links.append((row := len(rows), parent))
        if folds and first.is_same and parent is not None and (siblings[1:] or below):
            more = and_more(len(siblings) - 1)
            under = f" (with {counted(below, 'descendant')})" if below else ""
            rows.append(("same", f"{_name(first.agent, 24)}{more}{under}, the same"))
            continue
        rows.append((first.agent.change, _name(first.agent)))
        groups: list[list[_AgentNode]] = []
        for is_folded, run in groupby(first.children, lambda each: folds and each.is_same):
            members = list(run)
            groups += [members] if is_folded else [[each] for each in members]
        stack += ((group, row) for group in reversed(groups))
    for (change, text), lines in zip(rows, tree_lines(links), strict=True):
        style = _STYLES[change]
        line = Text.assemble((f"{_MARKS[change]} ", style), (lines, "dim"), (text, style))
        yield _fitted(line, max(WIDTH, len(lines) + 24))


def _name(agent: AgentDiff, width: int = WIDTH) -> str:
    """The agent's label. Two roots may have different names, and then both are shown."""
    labels = (each.label for each in (agent.before, agent.after) if each)
    names = dict.fromkeys(labels) if agent.depth == 0 else [agent.label]
    return " → ".join(_fitted(Text(one_line(n) or "?"), width // len(names)).plain for n in names)


def _details(agent: AgentDiff) -> Iterator[Text]:
    before, after, found = agent.before, agent.after, agent.first_difference
    assert found is not None
    ids = " → ".join(dict.fromkeys(each.id[:SHORT_ID] for each in (before, after) if each))
    place = one_line(agent.place.partition("/")[2]) if agent.depth else _name(agent, 48)
    heading = Text(place if len(place) <= 48 else f"…{place[-47:]}", "bold")
    mark = Text(f"{_MARKS[agent.change]} ", _STYLES[agent.change])
    yield _fitted(Text.assemble(mark, heading, f"  {agent.change}  ", (ids, "dim")))
    if not (before and after):
        for only in filter(None, (before, after)):
            yield _row("prompt", _excerpt(found.before or found.after or ""))
            yield _row("output", _excerpt(only.output[:WIDTH]))
            yield _row("status", only.status or "no run")
            yield _row("cost", _cost(only.usage))
        return
    what = _ASPECTS.get(found.what, f"the {found.what}") + (
        f" ({found.tool})" if found.tool else ""
    )
    yield _fitted(Text(one_line(f"first difference, at step {found.step}: {what}")), indent=2)
    yield from _both(found.before, found.after)
    if outputs := agent.output_difference:
        if (outputs.before, outputs.after) == (found.before, found.after):
            yield _row("output", "differs as above")
        else:
            yield _row("output", "differs")
            yield from _both(outputs.before, outputs.after)
    else:
        yield _row("output", "the same")
    yield _row("status", _change(before.status or "no run", after.status or "no run"))
    yield _row("cost", _change(_cost(before.usage), _cost(after.usage)))


def _both(before: str | None, after: str | None) -> Iterator[Text]:
    # Without quotation marks, a space at the end of one text could not be seen.
    quote = '"' * (bool(before and after) and (before or "").strip() == (after or "").strip())
    for name, text in (("before", before), ("after", after)):
        yield _row(f"  {name}", quote + _excerpt(text) + quote)


def _excerpt(text: str | None) -> str:
    if not text:
        return "(none)" if text is None else "(empty)"
    return printable(text.replace("\r", "\\r").replace("\n", "\\n").replace("\t", "\\t"))


def _totals(found: TreeDiff) -> Iterator[Text]:
    counts = Counter[str](agent.change for agent in found.agents)
    changes = ("changed", "added", "removed", "same")
    listed = ", ".join(
        f"{counts[c]:,} {c.replace('same', 'the same')}" for c in changes if counts[c]
    )
    same = f"The trees are the same ({counted(len(found.agents), 'agent')})."
    yield Text(same if found.same else f"Agents  {listed}")
    before = [agent.before for agent in found.agents if agent.before]
    after = [agent.after for agent in found.agents if agent.after]
    totals = [sum((each.usage for each in side), NO_USAGE) for side in (before, after)]
    yield Text(f"Cost    {_change(*map(_cost, totals))}")
    for name, side in (("Before", before), ("After", after)):
        if side[0].newly_paid is not None:
            yield Text(
                f"        {name} is a branch, which newly paid {_cost(_paid(side))} of that."
            )
    if any(unanswered := [usage.unanswered_calls for usage in totals]):
        calls = _change(*map(str, unanswered))
        yield Text(f"        Calls that got no answer are left out: {calls}.")


def _paid(side: Sequence[AgentOutcome]) -> Usage:
    return sum((each.newly_paid or NO_USAGE for each in side), NO_USAGE)


def _cost(usage: Usage) -> str:
    """The cost with its tokens, or only the tokens if the price of any call is unknown."""
    about = "~" if usage.estimated_calls else ""
    tokens = f"{about}{usage.total_tokens:,} tokens"
    return f"{about}${usage.cost_usd:,.4f} ({tokens})" if usage.cost_usd else tokens


def _change(before: str, after: str) -> str:
    return f"{before} in both" if before == after else f"{before} → {after}"


def _row(name: str, text: str) -> Text:
    return _fitted(Text.assemble((f"{name:<10}", "dim"), printable(text)), indent=2)


def _fitted(line: Text, width: int = WIDTH, *, indent: int = 0) -> Text:
    line.pad_left(indent)
    line.truncate(width, overflow="ellipsis")
    return line
