"""The commands that list approvals and answer them."""

from typing import Annotated, Any

import typer

from ..bootstrap.wiring import boot
from .engines import ports
from .readers import reading
from .shared import AsJson, StoreOption, note, print_json, until_signalled
from .terminal import describe, user_name

ApprovalId = Annotated[str, typer.Argument(metavar="ID", help="As `retinue approvals` lists it.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who answers.  [default: you]")]
Reason = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Recorded, and told to the model.")
]


def approvals(store: StoreOption = None, as_json: AsJson = False) -> None:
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
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Approve one waiting call or plan."""
    _answer(store, approval, by or user_name(), reason, as_json, approved=True, always=always)


def deny(
    approval: ApprovalId,
    by: By = None,
    reason: Reason = None,
    store: StoreOption = None,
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
