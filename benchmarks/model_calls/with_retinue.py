"""Runs a job on Retinue, with a SQLite store in the current folder."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import retinue

from . import workload
from .client import FanOut, Job


@asynccontextmanager
async def set_up(job: Job) -> AsyncIterator[FanOut]:
    options: dict[str, Any] = {}
    if job.kind == "agent":
        options["tools"] = [retinue.tool(effect="read")(workload.read_page)]
    if job.concurrency_limit:
        limit = retinue.ModelLimit(concurrency=job.concurrency_limit)
        options["model_limits"] = {"anthropic:*": limit}
    if not job.cache:
        options["model_settings"] = {"cache": False}

    async with retinue.open("store.db", model=f"anthropic:{workload.MODEL}", **options) as engine:

        async def fan_out(tree: str, prompts: list[str]) -> list[str | None]:
            lead = await engine.root(tree, instructions=job.instructions)
            ask = lead.run if job.kind == "agent" else lead.delegate
            results = await asyncio.gather(*map(ask, prompts))
            return [each.output if each.status == "completed" else None for each in results]

        yield fan_out
