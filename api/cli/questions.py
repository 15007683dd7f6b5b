"""The commands that end the waits of tools: `questions`, `answer` and `signal`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated

import typer

from ..domain.presets.preset import Limits
from ..handles.operator import Operator
from .approvals import By
from .attending import describe_question, give_typed
from .display import printable
from .engines import read_message, run_without_agents
from .readers import reading
from .shared import AsJson, StoreOption, note, print_json
from .terminal import user_name

_AS_JSON_OR_TEXT = (
    "It is read as JSON if that fits the type, and otherwise as text. Pass - to read it from stdin,"
    " and put -- before a negative number."
)


def questions(store: StoreOption = None, as_json: AsJson = False) -> None:
    """List the questions that are waiting for an answer."""
    with reading(store) as reader:
        waiting = reader.questions()
    if as_json:
        print_json(waiting)
    elif waiting:
        print("\n\n".join(map(describe_question, waiting)))
    else:
        note("No question is waiting for an answer.")


def answer(
    question: Annotated[
        str,
        typer.Argument(metavar="ID", help="The question's id, as `retinue questions` lists it."),
    ],
    value: Annotated[str, typer.Argument(metavar="VALUE", help=f"The answer. {_AS_JSON_OR_TEXT}")],
    by: By = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Answer a question that is waiting."""
    by, text = by or user_name(), _text_of(value)
    _commit(store, lambda each: give_typed(text, partial(each.engine.answer, question, by=by)))
    if as_json:
        print_json({"id": question, "by": by})
    else:
        print(f"Answered {question}.")


def signal(
    agent: Annotated[
        str,
        typer.Argument(
            metavar="ID",
            help="An agent's id, a unique prefix of its id, or its label. If the agent is a root,"
            " any agent of its tree may take the signal.",
        ),
    ],
    name: Annotated[str, typer.Argument(metavar="NAME", help="The signal's name.")],
    value: Annotated[
        str, typer.Argument(metavar="[VALUE]", help=f"The signal's value. {_AS_JSON_OR_TEXT}")
    ] = "null",
    key: Annotated[
        str | None,
        typer.Option(
            "--key",
            metavar="KEY",
            help="Make the command safe to repeat: with the same key, it sends no second signal.",
        ),
    ] = None,
    by: By = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Send a signal to a tool that waits for it.

    A signal that comes before its wait is kept until a tool asks for it. Its type is not known yet,
    so its value is JSON if it can be: write '"123"' for the text 123.
    """
    with reading(store) as reader:
        found = reader.agent(agent)
    by, text, to = by or user_name(), _text_of(value), found.id if found.parent_id else None
    _commit(store, lambda each: give_typed(text, partial(each.signal, found, name, key=key, by=by)))
    if as_json:
        print_json({"root_id": found.root_id, "agent_id": to, "name": name, "by": by})
    else:
        print(printable(f"Sent the signal {name!r} to {found.id}."))


def _text_of(value: str) -> str:
    return read_message(value, Limits()).rstrip("\r\n") if value == "-" else value


def _commit(store: str | None, command: Callable[[Operator], Awaitable[None]]) -> None:
    """Gives the command to an engine that runs no agents, and says if no other engine is there."""

    async def work(operator: Operator) -> None:
        await command(operator)
        if await operator.is_the_only_engine():
            note("No engine is running. `retinue recover` or your program continues the work.")

    run_without_agents(store, work)
