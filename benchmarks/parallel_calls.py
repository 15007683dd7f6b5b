"""Measures how the cost of a step grows with its number of tool calls, and prints Markdown.

The calls end one after another, each in a transaction of its own.
"""

import argparse
import asyncio
import re
import time
from statistics import median

from run import positive, print_table

import retinue
from retinue.testing import ScriptedModel, call

SECONDS_APART = 0.008
KINDS = {
    "tool": "A tool that reads",
    "wait_agent": "`wait_agent`",
    "subagent": "`subagent`, in the foreground",
    "sleep": "A tool that calls `ctx.sleep`",
}


async def cpu_seconds(kind, calls):
    def turn_of(number):
        """The first call ends only after all of them have begun."""
        return 0.3 + (calls / 4 + number) * SECONDS_APART

    @retinue.tool(effect="read")
    async def fetch(ctx: retinue.Context, number: int) -> str:
        """Waits for its turn."""
        await (ctx.sleep if kind == "sleep" else asyncio.sleep)(turn_of(number))
        return "Fetched."

    async def respond(request):
        if request.label != "lead":
            await asyncio.sleep(turn_of(int(request.label)))
        elif request.step == 0 and kind in ("tool", "sleep"):
            return [call("fetch", number=number) for number in range(calls)]
        elif request.step == 0:
            options = {"prompt": "Wait.", "run_in_background": kind == "wait_agent"}
            return [call("subagent", description=str(n), **options) for n in range(calls)]
        elif request.step == 1 and kind == "wait_agent":
            started = (re.search("[0-9a-f]{20}", part.text) for part in request.messages[-1].parts)
            return [call("wait_agent", agent_id=match[0]) for match in started]
        return "Done."

    async with retinue.open(":memory:", model=ScriptedModel(respond), tools=[fetch]) as engine:
        lead = await engine.root("lead", budget=retinue.Budget(max_agents=calls, max_running=calls))
        began = time.process_time()
        assert (await lead.run("Go.")).status == "completed"
        return time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=positive, default=100, help="and ten times as many")
    parser.add_argument("--rounds", type=positive, default=3)
    asked, rows = parser.parse_args(), []
    for kind, name in KINDS.items():
        asyncio.run(cpu_seconds(kind, 1))
        few, many = (
            median(asyncio.run(cpu_seconds(kind, calls)) for _ in range(asked.rounds))
            for calls in (asked.calls, 10 * asked.calls)
        )
        rows.append([name, f"{few:.2f} s", f"{many:.2f} s", f"{many / few:.1f}"])
    print_table(
        ["Calls of", f"{asked.calls:,} calls", f"{10 * asked.calls:,} calls", "Ratio"], rows
    )


if __name__ == "__main__":
    main()
