"""Asks the person at the terminal to approve tool calls and plans."""

import asyncio
import getpass
import json
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from ..bootstrap.options import Options
from ..domain.decisions.tool_calls.approvals import Approval
from ..domain.ids import is_request_id
from .display import SHORT_ID, printable
from .engines import live_tree_hidden
from .shared import note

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
        scope = "this command" if approval.tool == "Bash" else approval.tool
        question = f"Allow it? [o]nce, [a]lways allow {scope} in this tree, [n]o: "
        async with prompting(f"{describe(approval)}\n  After a no, you may type a reason."):
            while True:
                word, _, reason = (await read_answer(question)).strip().partition(" ")
                word = word.lower().rstrip(",:")
                if word in ("n", "no", ""):
                    return reason.strip() if reason.strip() not in ("", "always") else False
                if word in ("a", "always") and not reason:
                    return "always"
                if word in ("o", "once", "y", "yes") and not reason:
                    return True


@asynccontextmanager
async def prompting(description: str) -> AsyncIterator[None]:
    """Gives the block the terminal to itself, and shows what the block is about to ask."""
    import termios  # This module is needed only when there is a terminal.

    async with _ONE_AT_A_TIME:
        with live_tree_hidden():
            # Discard earlier typing, so that it cannot be taken as the answer.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
            note(f"\n{description}")
            yield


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


def describe(approval: Approval) -> str:
    """Describes a request for approval, with every argument in full.

    Each line of an argument starts with a bar, so that text from a model cannot be mistaken for
    Retinue's own text.
    """
    who = json.dumps(approval.label, ensure_ascii=False)
    what = (
        "asks for approval of a plan"
        if is_request_id(approval.id, "plan")
        else f"asks to call {approval.tool}"
    )
    lines = [f"{approval.id}: {who} ({approval.agent_id[:SHORT_ID]}) {what}"]
    for name, value in approval.arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines += [f"  | {line}" for line in printable(f"{name}: {text}").split("\n")]
    lines.append(f"  Why approval is needed: {' '.join(approval.rule.split())}.")
    if approval.deadline is not None:
        until = datetime.fromtimestamp(approval.deadline, UTC)
        lines.append(f"  Unless it is answered by {until:%Y-%m-%d %H:%M:%S} UTC, it is denied.")
    return printable("\n".join(lines))


def user_name() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return "operator"
