"""A sample tree and its branches, for the tests of what reads a branch.

The lead weighs, starts the buyer and then the cook. The buyer weighs and pays, and the cook pays.
"""

import retinue
from retinue.testing import Reply, call
from support.script import Gate, Script, foreground
from support.stores import events

PRICE = 0.25
NEW_INSTRUCTIONS = 'Buy rye. <img src="picture.png"><u>now</u>'


def priced(said):
    return Reply(said, usage=retinue.Usage(100, 0, 0, 10, PRICE))


def _buyers_answer(request):
    return priced("Bought rye." if "rye" in request.instructions else "Bought wheat.")


class Bakery:
    """The model and the tools for one store. `ran` lists the tools that have really run."""

    def __init__(self, *, needs_approval=False):
        self.ran = ran = []

        @retinue.tool(effect="read")
        async def weigh() -> str:
            """Weigh the flour."""
            ran.append("weigh")
            return "2 kg"

        @retinue.tool(effect="write")
        async def pay() -> str:
            """Pay the bill."""
            ran.append("pay")
            return "Paid."

        self.model = Script(
            lead=[
                priced(call("weigh")),
                priced(foreground("buyer")),
                priced(foreground("cook", "Cook.")),
                priced("Baked."),
            ],
            buyer=[priced([call("weigh"), call("pay")]), _buyers_answer],
            cook=[priced(call("pay")), priced("Cooked.")],
        )
        self.options = {
            "model": self.model,
            "tools": [weigh, pay],
            "policy": retinue.Policy(**{"ask" if needs_approval else "allow": ("pay",)}),
            "approver": _approve,
        }

    @property
    def model_calls(self):
        return sum(map(len, self.model.requests.values()))

    async def bake(self, store):
        async with retinue.open(store, **self.options) as engine:
            await (await engine.root("lead")).run("Bake.")
        return store

    async def branch(self, source, name="branch", **arguments):
        """Branches the tree into a store beside `source`, and returns that store."""
        into = f"{source}.{name}"
        await retinue.branch(source, "lead", into=into, **self.options | arguments)
        return into


async def _approve(approval):
    return True


def end_of_commit(store, type, agent=None, index=0):
    """Returns the last position of the commit that has this event."""
    commit = events(store, type, agent)[index].commit
    return max(event.position for event in events(store) if event.commit == commit)


async def changed_buyer(path):
    """Returns the `Bakery` and the store of a branch in which the buyer has other instructions.

    The branch copies the lead's first step, and reuses its second step and the whole cook. The
    buyer and the lead's later steps are new.
    """
    source, bakery = await Bakery().bake(path), Bakery()
    change = retinue.Change(agent="buyer", instructions=NEW_INSTRUCTIONS)
    return bakery, await bakery.branch(source, change=change, effects="run")


async def interrupted_source(path):
    """Writes a tree whose child is interrupted, so that a changed branch skips that input."""
    gate = Gate()
    async with retinue.open(path, model=Script(slow=[gate])) as engine:
        lead = await engine.root("lead")
        child = await lead.spawn("Go.", label="slow")
        await gate.reached.wait()
        await lead.interrupt(child.id)
        await lead.wait(child.id)
    return path
