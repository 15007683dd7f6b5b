"""Tests the service example on PostgreSQL, replacing its servers on one socket while they work."""

import asyncio
import re
import signal
import socket
from collections import Counter
from contextlib import suppress
from itertools import count

import httpx2
import pytest
from playwright.async_api import expect

import retinue
from support.docs import run_example, serve_example
from support.model_server import MODELS, Call, ModelServer, Reply
from support.script import PATIENCE, eventually
from support.stores import events, sql

pytestmark = pytest.mark.slow


def respond(seen):
    last = seen.messages[-1]
    if last.role == "tool":
        return f"Refund: {last.text}"
    if order := re.fullmatch(r"Refund order (\d+)\.", last.text):
        return [Call("refund", {"order_id": int(order[1]), "cents": 500})]
    return f"You said: {last.text}"


class Service:
    def __init__(self, cli, listener, model):
        self._cli, self._listener, self.model = cli, listener, model
        self.store = cli.env["RETINUE_STORE"]
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.client = httpx2.AsyncClient(base_url=self.url, timeout=PATIENCE, trust_env=False)
        self.processes = []

    async def start(self):
        process = self._cli.fork(serve_example, "service", self._listener)
        await eventually(lambda: "startup complete" in process.err)
        self.processes.append(process)

    async def replace_the_oldest(self, how):
        old = self.processes.pop(0).signal(how)
        await eventually(lambda: old.status is not None)
        await self.start()

    async def insist(self, method, path, **body):
        """As a client would, it tries again when the connection is lost."""
        while True:
            with suppress(httpx2.TransportError):
                response = await self.client.request(method, path, json=body or None)
                if response.status_code < 500:
                    return response.text if path.endswith("/") else response.json()


@pytest.fixture
async def service(cli, cluster):
    with ModelServer(respond) as model, socket.create_server(("127.0.0.1", 0)) as listener:
        store = cluster.new_database()
        cli.env |= model.env | {"RETINUE_MODEL": MODELS["chat"], "RETINUE_STORE": store}
        service = Service(cli, listener, model)
        await asyncio.gather(service.start(), service.start())
        async with service.client:
            yield service


@pytest.mark.contract("APP-1", "APP-2")
async def test_restarts_under_load_answer_each_prompt_once_and_repeat_no_refund(service):
    answers, restarting = {}, True

    async def customer(name):
        await service.insist("GET", f"/customers/{name}/")
        for number in count():
            text = f"Refund order {number}." if number % 2 else f"Hello {number}."
            prompts = f"/customers/{name}/prompts"
            message = await service.insist("POST", prompts, text=text, key=str(number))
            answers[name, number] = message, await service.insist("GET", f"{prompts}/{message}")
            if not restarting:
                return

    async def more_answers(wanted):
        await eventually(lambda: len(answers) >= wanted)

    async def approver():
        while True:
            for approval in await service.insist("GET", "/approvals"):
                await service.insist("POST", f"/approvals/{approval['id']}", by="desk")
            await asyncio.sleep(0.02)

    async with asyncio.TaskGroup() as group:
        approving = group.create_task(approver())
        customers = asyncio.gather(*(customer(f"c{number}") for number in range(8)))
        for how in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM):
            await more_answers(len(answers) + 16)
            await service.replace_the_oldest(how)
        restarting = False
        await customers
        approving.cancel()

    store = service.store
    ended = Counter(each for event in events(store, "run.ended") for each in event.data["answers"])
    assert ended == Counter(message for message, _ in answers.values())
    assert len(events(store, "message.accepted")) == len(answers)
    assert events(store, "run.abandoned")
    paid = Counter(sql(store, "SELECT customer, order_id FROM refunds"))
    for (name, number), (_, answer) in answers.items():
        if number % 2 == 0:
            assert answer == f"You said: Hello {number}."
        elif answer == "Refund: Paid.":
            assert paid[name, number] == 1
        else:
            assert ("unknown" in answer, paid[name, number] <= 1) == (True, True)
    with retinue.read(store) as reader:
        assert reader.verify().problems == ()


@pytest.mark.contract("APP-3", "APP-4", "APP-8")
async def test_a_browser_follows_a_refund_across_restarts_and_the_customer_is_erased(
    service, page, cli
):
    async def say(text):
        await page.get_by_label("Your message").fill(text)
        await page.keyboard.press("Enter")

    def stall_once(seen):
        service.model.respond = respond
        return Reply("<b>Let me think", then="hang")

    said = page.locator("#said p")
    await page.goto(f"{service.url}/customers/Zebedee/")
    await say("Hello.")
    await expect(said).to_have_text(["You said: Hello."])
    service.model.respond = stall_once
    await say("Refund order 17.")
    await expect(page.locator("#typing")).to_have_text("<b>Let me think")

    async def replace_both():
        await service.replace_the_oldest(signal.SIGKILL)
        await service.replace_the_oldest(signal.SIGTERM)

    await replace_both()
    [approval] = await eventually(lambda: service.insist("GET", "/approvals"))
    await replace_both()
    assert sql(service.store, "SELECT * FROM refunds") == []
    answer = "POST", f"/approvals/{approval['id']}"
    assert await service.insist(*answer, by="desk") is None
    assert (await service.insist(*answer, by="desk"))["code"] == "approval_settled"
    await expect(said).to_have_text(["You said: Hello.", "", "Refund: Paid."])
    assert sql(service.store, "SELECT * FROM refunds") == [("Zebedee", 17, 500)]

    request = cli.fork(run_example, "compliance", "Zebedee", "0", "officer", "ticket 7").wait()
    shown, erased = request.out.splitlines()
    assert shown == "refund {'order_id': 17, 'cents': 500} was approved by 'desk'."
    assert erased.endswith("The log verifies: True.")
    assert (await service.insist("GET", "/customers/Zebedee/events"))["code"] == "not_found"
    assert "Zebedee" not in repr(events(service.store))
