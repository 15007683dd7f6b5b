"""Formats names, figures and results as text that is safe to print on a terminal."""

import json
import re
from typing import Any

from ..domain.values.results import Result
from ..domain.values.usage import Usage

SHORT_ID = 8
LABEL_WIDTH = 48

# Matches control characters other than tab and newline, and the Unicode marks that reorder text.
_NOT_TEXT = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
STYLES = {
    "running": "cyan",
    "working": "cyan",
    "in_progress": "cyan",
    "stopped": "magenta",
    "waiting": "blue",
    "queued": "yellow",
    "awaiting-model": "yellow",
    "awaiting-approval": "bold yellow",
    "awaiting-answer": "bold yellow",
    "sleeping": "blue",
    "stranded": "bold yellow",
    "completed": "green",
    "failed": "red",
    "damaged": "bold red",
    "killed": "magenta",
    "interrupted": "magenta",
}
# The terminal colour for each `color` of a definition that has a close match.
COLOURS = {name: name for name in ("red", "blue", "green", "yellow", "purple", "cyan", "magenta")}
COLOURS |= {"orange": "dark_orange", "pink": "hot_pink"}


def printable(text: str) -> str:
    """Escapes control characters, so that text from an agent cannot control the terminal."""
    return _NOT_TEXT.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def moment(time: str) -> str:
    """Shortens an event's time to whole seconds."""
    return one_line(f"{time[:19]}Z")


def answer(result: Result[Any]) -> str:
    """Returns a result's structured output as JSON if it has any, and otherwise its text."""
    if result.structured is None:
        return printable(result.output)
    return printable(json.dumps(result.structured, indent=2, ensure_ascii=False, default=str))


def ending(result: Result[Any]) -> str:
    """Says how a run ended: its status, followed by any error code and diagnostic."""
    if result.diagnostic:
        return one_line(f"{result.status} ({result.error_code}): {result.diagnostic}")
    return result.status


def spent(usage: Usage) -> str:
    """Summarises tokens, cost and unanswered model calls in one line."""
    facts = [f"{token_figure(usage)} tokens"]
    facts += [cost_figure(usage)] if usage.cost_usd else []
    facts += [f"unanswered calls: {usage.unanswered_calls}"] if usage.unanswered_calls else []
    facts += [f"estimated calls: {usage.estimated_calls}"] if usage.estimated_calls else []
    return " · ".join(facts)


def token_figure(usage: Usage) -> str:
    return f"{'~' if usage.estimated_calls else ''}{usage.total_tokens:,}"


def cost_figure(usage: Usage) -> str:
    about = "~" if usage.estimated_calls else ""
    return "?" if usage.cost_usd is None else f"{about}${usage.cost_usd:.4f}"


def agent_name(label: str, agent_id: str) -> str:
    """An agent's label in quotes, so that it cannot pass for Retinue's words, and its short id."""
    return f"{json.dumps(label, ensure_ascii=False)} ({agent_id[:SHORT_ID]})"


def style_of_diff_line(line: str) -> str:
    if line.startswith(("diff ", "+++ ", "--- ")):
        return "bold"
    return {"+": "green", "-": "red", "@": "cyan"}.get(line[:1], "")


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))
