"""A pydantic-ai agent that keeps its own loop, and uses Retinue to survive crashes and delegate.

RETINUE_MODEL=anthropic:claude-sonnet-5-5 python own_loop.py JOB PROMPT
"""

import asyncio
import os
import sys

from pydantic_ai import Agent, RunContext, Tool
from pydantic_ai.models.wrapper import WrapperModel

import retinue


class Recorded(WrapperModel):
    """A model whose responses are recorded in Retinue's log.

    When a job is run again, the model returns the recorded responses. The tool calls in those
    responses therefore keep their ids, which `buyer` uses in its keys.
    """

    def __init__(self, model, lead, job):
        super().__init__(model)
        self.lead, self.job = lead, job

    async def request(self, messages, *settings):
        key = f"{self.job}/model/{len(messages)}"
        return await self.lead.record(key, self.wrapped.request, messages, *settings, effect="read")


def buyer(model, lead, job, place_order):
    def key(ctx):
        return f"{job}/{ctx.run_step}/{ctx.tool_call_id}"

    async def order(ctx: RunContext, item: str) -> str:
        """Order an item from the wholesaler."""
        try:
            return await lead.record(key(ctx), place_order, item)
        except retinue.OutcomeUnknown:
            return "The order may or may not have been placed. Have somebody check."

    def lent(tool):
        async def call(ctx, **arguments):
            return await tool.call(arguments, key=key(ctx))

        return Tool.from_schema(call, tool.name, tool.description, tool.parameters, takes_ctx=True)

    return Agent(Recorded(model, lead, job), tools=[order, *map(lent, lead.tools())])


async def main(job, prompt):
    def place_order(item: str) -> str:
        print(f"Ordering {item}.")
        return "Ordered."

    model = os.environ["RETINUE_MODEL"]
    async with retinue.open("buyer.db", model=model) as engine:
        agent = buyer(model, await engine.root("buyer"), job, place_order)
        print((await agent.run(prompt)).output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
