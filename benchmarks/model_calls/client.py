"""Runs one job on one system, in a process of its own.

The process prints a line when the system is set up, and starts the job when it reads a line. It
then prints the outcome as JSON.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from importlib import import_module
from time import perf_counter
from typing import Literal, TypeAlias

from . import workload

LATE_PROMPTS = 3
# Runs one agent for each prompt at once, in the tree of the given name. An agent that fails has
# None for its answer.
FanOut: TypeAlias = Callable[[str, list[str]], Awaitable[list[str | None]]]


@dataclass(frozen=True)
class Job:
    """The work of one process.

    The kind "agent" is one agent with a tool. The other kinds are `children` one-step agents, which
    all start at once. A second, small tree starts after `late_seconds`, if that is given.
    `concurrency_limit` and `cache` are settings of Retinue.
    """

    system: str
    kind: Literal["short", "documents", "agent"]
    children: int = 1
    long_instructions: bool = False
    late_seconds: float | None = None
    name: str = "batch"
    concurrency_limit: int | None = None
    cache: bool = True

    @property
    def instructions(self) -> str:
        return workload.LONG_INSTRUCTIONS if self.long_instructions else workload.INSTRUCTIONS


@dataclass(frozen=True)
class Outcome:
    """How many agents of a tree failed, and how many seconds into the job the tree ended."""

    failed: int
    ended: float


def prompts_of(job: Job) -> list[str]:
    if job.kind == "agent":
        return [workload.AGENT_PROMPT]
    prompt = workload.short_prompt if job.kind == "short" else workload.document_prompt
    return [prompt(f"{job.name}-{number}") for number in range(job.children)]


async def run(job: Job, fan_out: FanOut) -> list[Outcome]:
    """Returns the outcome of the job's tree, and then that of the late tree if there is one."""
    started = perf_counter()

    async def run_tree(name: str, prompts: list[str], delay: float = 0) -> Outcome:
        await asyncio.sleep(delay)
        answers = await fan_out(name, prompts)
        for prompt, answer in zip(prompts, answers, strict=True):
            assert answer in (None, workload.answer(prompt)), f"wrong answer: {answer!r}"
        return Outcome(answers.count(None), perf_counter() - started)

    trees = [run_tree(job.name, prompts_of(job))]
    if job.late_seconds is not None:
        late = [workload.short_prompt(f"late-{number}") for number in range(LATE_PROMPTS)]
        trees.append(run_tree("late", late, job.late_seconds))
    return await asyncio.gather(*trees)


async def main(job: Job) -> None:
    async with import_module(f"{__package__}.with_{job.system}").set_up(job) as fan_out:
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        print(json.dumps([asdict(outcome) for outcome in await run(job, fan_out)]), flush=True)


if __name__ == "__main__":
    asyncio.run(main(Job(**json.loads(sys.argv[1]))))
