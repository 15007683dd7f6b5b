"""Shows who approved one of a customer's tool calls, and then erases that customer.

RETINUE_STORE=postgresql://db/shop python compliance.py CUSTOMER CALL OFFICER TICKET
"""

import asyncio
import os
import sys

import retinue


async def erase(store, customer, officer, ticket):
    async with retinue.open(store) as engine:
        desk = await engine.root(customer)
        await desk.stop()
        await engine.erase(desk, by=officer, reason=ticket)


def main(customer, number, officer, ticket):
    with retinue.read(store := os.environ["RETINUE_STORE"]) as reader:
        call = reader.explain(customer, call=int(number)).call
        if answer := call.approval:
            verdict = "approved" if answer.approved else "denied"
            print(f"{call.name} {call.arguments} was {verdict} by {answer.by!r}.")
        else:
            print(f"Nobody was asked about {call.name}: {call.rule!r}.")

        before = reader.verify()
        asyncio.run(erase(store, customer, officer, ticket))
        after = reader.verify(expect=before.digest)
        print(f"Erased {after.erased[-1].events} events. The log verifies: {after.ok}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
