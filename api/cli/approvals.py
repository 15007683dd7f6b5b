"""The commands that list and answer requests for approval: `approvals`, `approve` and `deny`."""

from typing import Annotated, Literal

import typer
from pydantic import TypeAdapter

from ..domain.errors import InvalidInput, validating
from ..domain.values.base import JsonObject
from ..handles.operator import Operator
from .approval_text import describe_with_offer
from .engines import run_without_agents
from .readers import reading
from .shared import AsJson, StoreOption, note, print_json
from .terminal import user_name

ApprovalId = Annotated[
    str, typer.Argument(metavar="ID", help="The request's id, as `retinue approvals` lists it.")
]
By = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Record this name as the person who gave it, beside your account."
        "  [default: your user name]",
    ),
]
Reason = Annotated[
    str | None,
    typer.Option(
        metavar="TEXT",
        help="Record this reason with the answer. If the request is denied, the model is"
        " given the reason.",
    ),
]


def approvals(store: StoreOption = None, as_json: AsJson = False) -> None:
    """List the tool calls and plans that are waiting for approval."""
    with reading(store) as reader:
        waiting = reader.approvals()
    if as_json:
        print_json(waiting)
    elif waiting:
        print("\n\n".join(map(describe_with_offer, waiting)))
    else:
        note("Nothing is waiting for approval.")


def approve(
    approval: ApprovalId,
    by: By = None,
    reason: Reason = None,
    always: Annotated[
        bool,
        typer.Option(
            "--always",
            help="Also allow later calls of this tool in this tree. For Bash, allow only this"
            " exact command.",
        ),
    ] = False,
    always_similar: Annotated[
        bool,
        typer.Option(
            "--always-similar",
            help="Also allow similar commands in this tree, by the rules that `retinue approvals`"
            " shows for the request, such as Bash(pytest *).",
        ),
    ] = False,
    arguments: Annotated[
        str | None,
        typer.Option(
            metavar="JSON",
            help="Change the arguments that this JSON object names, as in"
            """ '{"cents": 100}'. The call is judged again, and the model is told.""",
        ),
    ] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Approve a tool call or plan that is waiting."""
    by, changes = by or user_name(), None
    if arguments is not None:
        with validating("--arguments must be a JSON object"):
            changes = TypeAdapter(JsonObject).validate_json(arguments)

    async def answer(operator: Operator) -> None:
        for each in await operator.engine.approvals() if always_similar else ():
            if each.id == approval and not each.similar:
                raise InvalidInput("this request offers no rule for similar commands; use --always")
        scope: bool | Literal["similar"] = "similar" if always_similar else always
        await operator.engine.approve(
            approval, by=by, reason=reason, always=scope, arguments=changes
        )

    run_without_agents(store, answer)
    _print_answer(approval, by, as_json, approved=True)


def deny(
    approval: ApprovalId,
    by: By = None,
    reason: Reason = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Deny a tool call or plan that is waiting."""
    by = by or user_name()
    run_without_agents(store, lambda operator: operator.engine.deny(approval, by=by, reason=reason))
    _print_answer(approval, by, as_json, approved=False)


def _print_answer(approval: str, by: str, as_json: bool, *, approved: bool) -> None:
    if as_json:
        print_json({"id": approval, "approved": approved, "by": by})
    else:
        print(f"{'Approved' if approved else 'Denied'} {approval}.")
