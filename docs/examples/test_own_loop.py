"""Crashes the buyer of own_loop.py at every point, and runs it again after each crash."""

from own_loop import buyer
from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from retinue.testing import ScriptedModel, simulate


async def decide(messages, info):
    """The buyer's model: it asks a taster, orders what the taster recommends, and answers."""
    heard = messages[-1].parts[-1].content
    steps = [
        ToolCallPart("subagent", {"description": "taster", "prompt": "Which flour?"}),
        ToolCallPart("order", {"item": "rye" if "rye" in heard else "nothing"}),
        TextPart(heard),
    ]
    return ModelResponse([steps[len(messages) // 2]])


def test_the_flour_is_ordered_at_most_once():
    orders = []

    async def place_order(item: str) -> str:
        orders.append(item)
        return "Ordered."

    async def program(engine):
        lead = await engine.root("buyer")
        run = await buyer(FunctionModel(decide), lead, "week-52", place_order).run("Buy flour.")
        return run.output, len(await lead.list_agents())

    def check(outcome):
        output, tasters = outcome
        assert tasters == 1
        assert orders == ["rye"] or (orders == [] and "may not" in output)

    taster = ScriptedModel(lambda request: "The rye.")
    simulate(program, model=taster, setup=orders.clear, check=check).raise_for_violations()
