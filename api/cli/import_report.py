"""Prints a summary of an import that is short enough for one screen."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ..engine.importing.importer import NO_SUCH_PATH, Imported, Remark
from ..handles.reader import read
from ..projections.directory.entries import AgentRow
from . import agent_table, display
from .readers import console
from .shared import note
from .text_tables import and_more, counted

SHOWN_AGENTS, SHOWN_OF_A_TREE, SHOWN_REASONS = 24, 12, 8


def print_imported(done: Imported, store: str) -> None:
    """Prints the latest trees, and the totals for all the trees that the import read."""
    shown: list[AgentRow] = []
    statuses: Counter[str] = Counter()
    tokens, cost, unpriced = 0, 0.0, 0
    with read(store) as reader:
        for root in reversed(done.roots):
            rows = reader.agents(root)
            if len(shown) < SHOWN_AGENTS:
                shown[:0] = rows[: SHOWN_OF_A_TREE if done.roots[1:] else SHOWN_AGENTS]
            statuses.update(row.status or "without a run" for row in rows)
            tokens += sum(row.usage.total_tokens for row in rows)
            cost += sum(row.usage.cost_usd or 0 for row in rows)
            unpriced += sum(row.usage.cost_usd is None for row in rows)
    if shown:
        terminal = console()
        terminal.print(agent_table.tree(shown, terminal.width, of_the_past=True), soft_wrap=True)
        if hidden := statuses.total() - len(shown):
            print(f"… and {hidden:,} more, which `retinue agents` lists.")
        endings = ", ".join(f"{number:,} {status}" for status, number in statuses.most_common())
        agents, trees = counted(statuses.total(), "agent"), counted(len(done.roots), "tree")
        print(f"\n{agents} in {trees}: {endings}")
        facts = [f"{tokens:,} tokens"]
        facts += [f"${cost:,.{2 if cost >= 1 else 4}f} at list prices"] if cost else []
        facts += [f"no price for {counted(unpriced, 'agent')}"] if unpriced else []
        print(" · ".join(facts))
    new = f"Added {counted(done.agents, 'agent')} and {counted(done.events, 'event')}."
    print(new if done.events else "Nothing is new.", "`retinue show ID` prints a transcript.")


def print_remarks(skipped: Sequence[Remark], warnings: Sequence[Remark]) -> None:
    """Prints what was skipped, and the warnings, on stderr. Every missing path is named."""
    for each in skipped:
        if each.reason == NO_SUCH_PATH:
            note(display.one_line(f"Skipped {each.path}: {each.reason}"))
    others = [each for each in skipped if each.reason != NO_SUCH_PATH]
    _print_by_reason(others, "Skipped", "were skipped")
    _print_by_reason(warnings, "Warning for", "have a warning")


def _print_by_reason(remarks: Sequence[Remark], opening: str, predicate: str) -> None:
    """Prints a line for each reason, with the first file or line that it applied to."""
    by_reason = defaultdict(list)
    for each in remarks:
        by_reason[each.reason].append(each)
    for reason, alike in list(by_reason.items())[:SHOWN_REASONS]:
        first, others = alike[0], sum(each.count for each in alike) - 1
        place = first.path if first.line is None else f"{first.path}:{first.line}"
        note(display.one_line(f"{opening} {place}{and_more(others)}: {reason}"))
    if len(remarks) > min(len(by_reason), SHOWN_REASONS):
        total = sum(each.count for each in remarks)
        note(f"{total:,} files or lines {predicate} in all. --json names every file.")
