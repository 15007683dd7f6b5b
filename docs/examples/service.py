"""A support desk with one root for each customer.

The service does not check who is calling. Add authentication before you deploy it.

export RETINUE_STORE=postgresql://db/shop RETINUE_MODEL=anthropic:claude-sonnet-5-5
uvicorn service:app --workers 2 --timeout-graceful-shutdown 1
"""

import os
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header
from fastapi.responses import FileResponse, JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from psycopg_pool import AsyncConnectionPool

import retinue

TABLE = """SELECT pg_advisory_xact_lock(1);
    CREATE TABLE IF NOT EXISTS refunds (customer text, order_id int, cents int)"""


@retinue.tool(effect="write", needs_approval=True)
async def refund(ctx: retinue.Context[AsyncConnectionPool], order_id: int, cents: int) -> str:
    """Pay money back to this customer."""
    row = ctx.metadata["customer"], order_id, cents
    async with ctx.deps.connection() as database:
        await database.execute("INSERT INTO refunds VALUES (%s, %s, %s)", row)
    return "Paid."


@asynccontextmanager
async def lifespan(app):
    store = os.environ["RETINUE_STORE"]
    async with AsyncConnectionPool(store, open=False) as pool:
        async with pool.connection() as database:
            await database.execute(TABLE)
        async with retinue.open(
            store,
            model=os.environ["RETINUE_MODEL"],
            tools=[refund],
            deps=pool,
            approver="defer",
            recover="continuous",
        ) as app.state.engine:
            yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(retinue.RetinueError)
def refuse(request, error):
    away = isinstance(error, retinue.StoreUnavailable | retinue.EngineClosed)
    return JSONResponse({"code": error.code, "message": str(error)}, 503 if away else 400)


async def desk_of(customer: str) -> retinue.Root:
    """Returns the customer's root, and never creates it.

    Otherwise, a page that was left open in a browser would bring an erased customer back.
    """
    return await app.state.engine.root(customer, create=False)


Desk = Annotated[retinue.Root, Depends(desk_of)]
Field = Annotated[str, Body(embed=True)]


@app.get("/customers/{customer}/")
async def page(customer: str):
    await app.state.engine.root(
        customer, instructions="You help a shop's customer.", metadata={"customer": customer}
    )
    return FileResponse(Path(__file__).with_suffix(".html"))


@app.post("/customers/{customer}/prompts")
async def ask(desk: Desk, text: Field, key: Field):
    """Submits a prompt. A client that gets no response can safely retry with the same key."""
    return await desk.submit(text, key=key)


@app.get("/customers/{customer}/prompts/{message_id}")
async def answer(desk: Desk, message_id: str):
    return (await desk.result(message_id)).output


@app.get("/customers/{customer}/events", response_class=EventSourceResponse)
async def events(desk: Desk, last_event_id: Annotated[int, Header()] = 0):
    async for item in desk.watch(after=last_event_id):
        if isinstance(item, retinue.TextDelta):
            if item.agent_id == desk.id:
                yield ServerSentEvent(event="typing", data=item)
        elif (item.stream, item.type) == (desk.id, "model.responded"):
            text = "".join(part.get("text", "") for part in item.data["parts"])
            yield ServerSentEvent(event="said", data=text, id=str(item.position), retry=500)


@app.get("/approvals")
async def approvals():
    return await app.state.engine.approvals()


@app.post("/approvals/{approval_id}")
async def approve(approval_id: str, by: Field):
    await app.state.engine.approve(approval_id, by=by)
