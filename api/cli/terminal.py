"""Asks the person at the terminal to approve tool calls and plans."""

import asyncio
import getpass
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.text import Text

from ..bootstrap.options import Options
from ..domain.decisions.tool_calls.approvals import ALWAYS_SIMILAR, Approval
from ..domain.ids import is_request_id
from .approval_text import QUOTED, describe
from .display import printable, style_of_diff_line
from .engines import live_tree_hidden

_ONE_AT_A_TIME = asyncio.Lock()


def with_config_and_approver(options: Options, config: Path | None) -> Options:
    """Adds the configuration file to the options, and the terminal as the default approver.

    The terminal is used only if no approver is set, and both stdin and stderr are terminals.
    """
    if config is not None:
        options["config"] = config
    if options.get("approver") is None and at_a_terminal():
        options["approver"] = Terminal()
    return options


def at_a_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


class Terminal:
    """An approver that asks the person at the terminal.

    A question is withdrawn if somebody answers the request elsewhere.
    """

    def __init__(self) -> None:
        self.name = user_name()

    async def __call__(self, approval: Approval) -> bool | str:
        choices = _choices(approval)
        menu = [f"  {word[0]:<9} {meaning}" for word, (meaning, _) in choices.items()]
        menu.append("  n REASON  Deny it. The agent is told the reason, which is optional.")
        question = f"Allow it? {''.join(f'[{word[0]}]{word[1:]}, ' for word in choices)}[n]o: "
        answers = {key: said for word, (_, said) in choices.items() for key in (word, word[0])}
        answers |= {"y": True, "yes": True}
        async with prompting("\n".join((describe(approval), *menu))):
            while True:
                word, _, reason = (await read_answer(question)).strip().partition(" ")
                word, reason = word.lower().rstrip(",:"), reason.strip()
                if word in ("n", "no", ""):
                    return reason if reason not in ("", "always", ALWAYS_SIMILAR) else False
                if word in answers and not reason:
                    return answers[word]


def _choices(approval: Approval) -> dict[str, tuple[str, bool | str]]:
    """The words that approve a request, each with its meaning and the approver's answer."""
    choices: dict[str, tuple[str, bool | str]] = {"once": ("Allow it once.", True)}
    if is_request_id(approval.id, "plan"):
        return choices
    scope = "exactly this command" if approval.tool == "Bash" else approval.tool
    always = (f"Always allow {scope} in this tree.", "always")
    if not approval.similar:
        return choices | {"always": always}
    by_rule = (f"Always allow {' and '.join(approval.similar)} in this tree.", ALWAYS_SIMILAR)
    return choices | {"always": by_rule, "exact": always}


@asynccontextmanager
async def prompting(description: str) -> AsyncIterator[None]:
    """Gives the block the terminal to itself, and shows what the block is about to ask."""
    import termios  # This module is needed only when there is a terminal.

    async with _ONE_AT_A_TIME:
        with live_tree_hidden():
            # Discard earlier typing, so that it cannot be taken as the answer.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
            _show(f"\n{description}")
            yield


def _show(description: str) -> None:
    """Prints a description on stderr, with the lines of a diff in colour."""
    terminal, in_diff = Console(stderr=True, highlight=False), False
    for line in printable(description).split("\n"):
        in_diff = line.startswith(QUOTED) and (in_diff or line.startswith(f"{QUOTED}@@"))
        style = style_of_diff_line(line.removeprefix(QUOTED)) if in_diff else ""
        terminal.print(Text(line, style), soft_wrap=True)


async def read_answer(prompt: str) -> str:
    """Reads a line from stdin without blocking the event loop, so the read can be cancelled."""
    print(printable(prompt), end="", file=sys.stderr, flush=True)
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return os.read(sys.stdin.fileno(), 4096).decode(errors="replace")


def user_name() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return "operator"
