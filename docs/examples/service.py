"""A support desk with one root for each customer, who has their own API key and their own tools.

The service does not check who is calling. Add authentication before you deploy it.

export RETINUE_STORE=postgresql://db/shop RETINUE_MODEL=anthropic:claude-sonnet-5-5
uvicorn service:app --workers 2 --timeout-graceful-shutdown 1
"""

import os
from contextlib import asynccontextmanager
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel
from pydantic_ai.models import infer_model
from pydantic_ai.providers import infer_provider_class

import retinue

STORE, MODEL = os.environ["RETINUE_STORE"], os.environ["RETINUE_MODEL"]
TABLES = """SELECT pg_advisory_xact_lock(1);
    CREATE TABLE IF NOT EXISTS customers (name text PRIMARY KEY, api_key text);
    CREATE TABLE IF NOT EXISTS refunds (customer text, order_id int, cents int);
    CREATE TABLE IF NOT EXISTS vouchers (customer text, order_id int)"""
pool = AsyncConnectionPool(STORE, open=False)


async def sql(statement, *values):
    async with pool.connection() as database:
        cursor = await database.execute(statement, values or None)
        return await cursor.fetchone() if cursor.description else None


class Finding(BaseModel):
    is_covered: bool
    reason: str


@retinue.tool(effect="read")
def search(query: str) -> str:
    """Search the shop's terms of sale."""
    return "We refund damaged goods, and give a voucher for a late delivery."


checker = retinue.AgentType(
    "checker",
    description="Checks whether the terms of sale cover a complaint.",
    instructions="Search the terms, and quote them in your reason.",
    tools=[search],
    output_type=Finding,
)


@lru_cache(maxsize=1_000)
def model_with_key(api_key: str):
    return infer_model(MODEL, lambda provider: infer_provider_class(provider)(api_key=api_key))


async def for_root(customer: str, metadata: dict):
    """Gives an engine what a customer's tree needs, in whichever process that tree runs."""
    [api_key] = await sql("SELECT api_key FROM customers WHERE name = %s", customer)

    @retinue.tool(effect="write", needs_approval=True)
    async def refund(order_id: int, cents: int) -> str:
        """Pay money back to this customer."""
        await sql("INSERT INTO refunds VALUES (%s, %s, %s)", customer, order_id, cents)
        return "Paid."

    @retinue.tool(effect="write")
    async def voucher(order_id: int) -> str:
        """Send this customer a voucher."""
        await sql("INSERT INTO vouchers VALUES (%s, %s)", customer, order_id)
        return "Sent."

    return {"model": model_with_key(api_key), "tools": [refund, voucher, "AskUser"]}


@asynccontextmanager
async def lifespan(app):
    async with pool:
        await sql(TABLES)
        async with retinue.open(
            STORE, for_root=for_root, definitions=[checker], approver="defer", recover="continuous"
        ) as app.state.engine:
            yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(retinue.RetinueError)
def refuse(request, error):
    away = isinstance(error, retinue.StoreUnavailable | retinue.EngineClosed)
    return JSONResponse({"code": error.code, "message": str(error)}, 503 if away else 400)


async def desk_of(customer: str) -> retinue.Root:
    return await app.state.engine.find(customer)


Desk = Annotated[retinue.Root, Depends(desk_of)]
Field = Annotated[str, Body(embed=True)]


@app.put("/customers/{customer}")
async def sign_up(customer: str, api_key: Field):
    upsert = "INSERT INTO customers VALUES (%s, %s) ON CONFLICT (name) DO UPDATE SET api_key = %s"
    await sql(upsert, customer, api_key, api_key)
    await app.state.engine.root(customer, instructions="You help a shop's customer.")


@app.get("/customers/{customer}/")
async def page(desk: Desk):
    return FileResponse(Path(__file__).with_suffix(".html"))


@app.post("/customers/{customer}/prompts")
async def ask(customer: str, text: Field, key: Field):
    """Submits a prompt. A client that gets no response can safely retry with the same key."""
    # Unlike `find`, this gives the root the tools and agent types that a deploy has added.
    desk = await app.state.engine.root(customer, create=False)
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
        elif item.type in ("wait.opened", "wait.closed"):
            yield ServerSentEvent(event="questions", data=await questions(desk))


@app.get("/customers/{customer}/questions")
async def questions(desk: Desk):
    return await app.state.engine.questions(desk)


@app.post("/customers/{customer}/questions/{question_id}")
async def answer_question(customer: str, desk: Desk, question_id: str, value: Field):
    # The engine takes an answer for any tree, so check that the question is this customer's.
    if question_id not in {question.id for question in await questions(desk)}:
        raise retinue.NotFound("you have no open question with this id")
    await app.state.engine.answer(question_id, value, by=customer)


@app.get("/approvals")
async def approvals():
    return await app.state.engine.approvals()


@app.post("/approvals/{approval_id}")
async def approve(approval_id: str, by: Field):
    await app.state.engine.approve(approval_id, by=by)


@app.get("/health")
async def health(response: Response):
    """A stranded run is reported, but is no reason to take this process out of service."""
    report = await app.state.engine.health()
    response.status_code = 200 if report.can_work else 503
    return report
