"""The options that set a policy, the terminal's approver, and the commands that answer for it."""

import asyncio
import getpass
import json
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ..domain.approvals import Approval
from ..domain.authority import MODES, Policy
from ..domain.ids import is_request_id
from ..inputs import validating
from ..options import Options
from ..wiring import boot
from .display import SHORT_ID, printable
from .engines import ports, undrawn
from .inspecting import reading
from .shared import AsJson, Store, note, print_json, until_signalled

Allow = Annotated[
    list[str] | None,
    typer.Option("--allow", metavar="RULE", help="Such as Write or 'Bash(git *)'. Repeatable."),
]
Deny = Annotated[
    list[str] | None,
    typer.Option("--deny", metavar="RULE", help="Binds in every mode. Repeatable."),
]
Mode = Annotated[
    str | None, typer.Option("--permission-mode", metavar="MODE", help=f"{', '.join(MODES)}.")
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="A retinue.toml that you trust.")
]
TrustProject = Annotated[
    bool, typer.Option("--trust-project", help="Let this project's files start programs and allow.")
]
ApprovalId = Annotated[str, typer.Argument(metavar="ID", help="As `retinue approvals` lists it.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who answers.  [default: you]")]
Reason = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Recorded, and told to the model.")
]


def policy_from(allow: list[str] | None, deny: list[str] | None, mode: str | None) -> Policy | None:
    given = {"allow": allow, "deny": deny, "mode": mode}
    with validating():
        policy = Policy.model_validate({name: value for name, value in given.items() if value})
    return policy if policy.model_fields_set else None


def attended(options: Options, config: Path | None) -> Options:
    """Adds the configuration file, and the terminal as the approver if somebody is at it."""
    if config is not None:
        options["config"] = config
    if options.get("approver") is None and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        options["approver"] = Terminal()
    return options


class Terminal:
    """Asks one question at a time. A question that is answered elsewhere is withdrawn."""

    def __init__(self) -> None:
        self.name = user_name()
        self._turn = asyncio.Lock()

    async def __call__(self, approval: Approval) -> bool | Literal["always"]:
        import termios  # Only where there is a terminal.

        async with self._turn:
            with undrawn():
                # What was typed before the question was shown is no answer to it.
                termios.tcflush(sys.stdin, termios.TCIFLUSH)
                note(f"\n{describe(approval)}")
                scope = "this command" if approval.tool == "Bash" else f"any {approval.tool}"
                question = f"Allow it? [o]nce, [a]lways {scope} for this root, [n]o: "
                while True:
                    print(printable(question), end="", file=sys.stderr)
                    sys.stderr.flush()
                    word = (await _line()).strip().lower()
                    if word in ("a", "always"):
                        return "always"
                    if word in ("o", "once", "y", "yes", "n", "no", ""):
                        return word.startswith(("o", "y"))


async def _line() -> str:
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return os.read(sys.stdin.fileno(), 4096).decode(errors="replace")


def describe(approval: Approval) -> str:
    """Every argument in full, each line behind a bar so that none can pass for ours."""
    who = json.dumps(approval.label, ensure_ascii=False)
    what = "has a plan" if is_request_id(approval.id, "plan") else f"asks to call {approval.tool}"
    lines = [f"{approval.id}: {who} ({approval.agent_id[:SHORT_ID]}) {what}"]
    for name, value in approval.arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines += [f"  | {line}" for line in printable(f"{name}: {text}").split("\n")]
    lines.append(f"  It asks because {' '.join(approval.rule.split())}.")
    if approval.deadline is not None:
        until = datetime.fromtimestamp(approval.deadline, UTC)
        lines.append(f"  It is denied at {until:%Y-%m-%d %H:%M:%S} UTC.")
    return printable("\n".join(lines))


def approvals(store: Store = None, as_json: AsJson = False) -> None:
    """List the calls and plans that wait for approval."""
    with reading(store) as reader:
        waiting = reader.approvals()
    if as_json:
        print_json(waiting)
    elif waiting:
        print("\n\n".join(map(describe, waiting)))
    else:
        note("Nothing waits for approval.")


def approve(
    approval: ApprovalId,
    by: By = None,
    reason: Reason = None,
    always: Annotated[
        bool, typer.Option("--always", help="And the like of it in this tree.")
    ] = False,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Approve one waiting call or plan."""
    _answer(store, approval, by or user_name(), reason, as_json, approved=True, always=always)


def deny(
    approval: ApprovalId,
    by: By = None,
    reason: Reason = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Refuse one waiting call or plan."""
    _answer(store, approval, by or user_name(), reason, as_json, approved=False)


def _answer(
    store: str | None, approval: str, by: str, reason: str | None, as_json: bool, **answer: Any
) -> None:
    async def work() -> None:
        async with boot(ports(store, "write"), {}, runs_agents=False) as engine:
            await engine._answer(approval, by, reason, **answer)

    until_signalled(work())
    if as_json:
        print_json({"id": approval, "approved": answer["approved"], "by": by})
    else:
        print(f"{'Approved' if answer['approved'] else 'Denied'} {approval}.")


def user_name() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return "operator"
