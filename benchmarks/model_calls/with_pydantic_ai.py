"""Runs a job on a pydantic-ai agent with its default settings, and fans out with `gather`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic_ai import Agent
from pydantic_ai.exceptions import ModelAPIError

from . import workload
from .client import FanOut, Job


@asynccontextmanager
async def set_up(job: Job) -> AsyncIterator[FanOut]:
    tools = [workload.read_page] if job.kind == "agent" else []
    agent = Agent(f"anthropic:{workload.MODEL}", instructions=job.instructions, tools=tools)

    async def ask(prompt: str) -> str | None:
        try:
            return (await agent.run(prompt)).output
        except ModelAPIError:
            return None

    async def fan_out(tree: str, prompts: list[str]) -> list[str | None]:
        return await asyncio.gather(*map(ask, prompts))

    async with agent:
        yield fan_out
