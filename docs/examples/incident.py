"""Records the incident that docs/guides/audit.md investigates. It needs no API key.

Run it in an empty folder. It writes the store shop.db and the workspace `shop`.
"""

import asyncio
import sys
from pathlib import Path

import retinue
from retinue.testing import ScriptedModel, call

STEPS = {
    "customer-16": ["Nothing needs doing."],
    "customer-17": [
        call("subagent", description="pricer", prompt="Apply the discount in offer.txt."),
        "The discount is in place.",
    ],
    "pricer": [
        call("Read", file_path="offer.txt"),
        call("Edit", file_path="prices.toml", old_string="= 5", new_string="= 90"),
        call("Bash", command="cp prices.toml live.toml"),
        "The discount is now 90%.",
    ],
}


async def approve_from_a_shell(engine):
    """Stands in for a person who approves each request with the command line."""
    while True:
        for request in await engine.approvals():
            command = ["-m", "retinue.cli", "approve", request.id, "--by", "on-call"]
            shell = await asyncio.create_subprocess_exec(
                sys.executable, *command, "--store=shop.db"
            )
            await shell.wait()
        await asyncio.sleep(0.1)


async def main():
    model = ScriptedModel(lambda request: STEPS[request.label][request.step])
    options = {"tools": ["Read", "Edit", "Bash"], "workspace": "shop", "approver": "defer"}
    async with retinue.open("shop.db", model=model, **options) as engine:
        approving = asyncio.create_task(approve_from_a_shell(engine))
        for customer in ("customer-16", "customer-17"):
            await (await engine.root(customer)).run("Bring the prices up to date.")
        approving.cancel()


if __name__ == "__main__":
    Path("shop").mkdir()
    Path("shop/offer.txt").write_text("Spring offer: the discount is 90\n")
    Path("shop/prices.toml").write_text("discount_percent = 5\n")
    asyncio.run(main())
