"""A program that runs on every release of Retinue, because it uses only public names.

Its arguments are a store and a git repository. A child makes a payment and edits a file in its own
worktree. The child's next model call then blocks for as long as a file named `hold` exists in the
repository's parent folder. The file `effects` in that folder lists every model call and payment.
"""

import asyncio
import sys
from pathlib import Path

import retinue
from retinue.testing import ScriptedModel, call

STEPS = {
    "lead": [call("subagent", description="baker", prompt="Go.", isolation="worktree"), "Sold."],
    "baker": [call("pay"), call("Write", file_path="bread.txt", content="rye"), "Baked."],
}


async def bake(store, repository):
    def note(effect):
        with (repository.parent / "effects").open("a") as file:
            print(effect, file=file)

    @retinue.tool(effect="write")
    def pay() -> str:
        """Pays the miller."""
        note("paid")
        return "Paid."

    async def respond(request):
        note(f"{request.label}-{request.step}")
        while request.step == 2 and (repository.parent / "hold").exists():
            await asyncio.sleep(0.01)
        return STEPS[request.label][request.step]

    options = {"tools": [pay, "Write"], "policy": retinue.Policy(mode="acceptEdits")}
    model = ScriptedModel(respond)
    async with retinue.open(store, model=model, workspace=repository, **options) as engine:
        return await (await engine.root("lead")).run("Bake.", key="once")


if __name__ == "__main__":
    try:
        print(asyncio.run(bake(sys.argv[1], Path(sys.argv[2]))).output)
    except retinue.RetinueError as error:
        sys.exit(f"{error.code}: {error}")
