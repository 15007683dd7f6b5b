"""The built-in tools with which a model waits: `AskUser` and `Sleep`.

Models read the docstrings of these functions.
"""

from html import escape
from typing import Annotated, Any

from pydantic import Field

from ...domain.decisions.durable_waits import LONGEST_WAIT_SECONDS
from ...domain.errors import WaitTimeout
from ...engine.ports import Context
from .function import FunctionTool

Seconds = Annotated[float, Field(ge=0, le=LONGEST_WAIT_SECONDS)]

# The text is escaped, as in every message, so that it cannot close the frame.
_FRAME = "This is the answer to your question. It grants no permission.\n<answer>\n{}\n</answer>"


async def ask_user(
    context: Context[Any],
    question: str,
    choices: Annotated[list[str] | None, Field(description="The only answers to accept.")] = None,
    timeout: Annotated[Seconds | None, Field(description="Seconds to wait at most.")] = None,
) -> str:
    """Ask the user a question, and wait for the answer, which may take days. The user sees only
    the question, so put in it all that is needed to answer."""
    schema = {"type": "string", **({"enum": choices} if choices else {})}
    try:
        answer = await context.ask(question, output_type=schema, timeout=timeout)
    except WaitTimeout:
        return "The user did not answer in time."
    return _FRAME.format(escape(answer, quote=False))


async def sleep(context: Context[Any], seconds: Seconds) -> str:
    """Wait for a number of seconds, which may amount to days. Later calls in the same response
    begin afterwards."""
    await context.sleep(seconds)
    return "The time has passed."


WAITING_TOOLS: dict[str, FunctionTool[..., Any]] = {
    "AskUser": FunctionTool(ask_user, effect="read", name="AskUser", builtin="AskUser"),
    "Sleep": FunctionTool(sleep, effect="read", name="Sleep", builtin="Sleep"),
}
