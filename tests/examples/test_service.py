"""Tests the service example on PostgreSQL, replacing its servers on one socket while they work."""

import asyncio
import re
import signal
import socket
import threading
from collections import Counter
from contextlib import suppress
from itertools import count

import httpx2
import pytest
from playwright.async_api import expect

import retinue
from support.docs import EXAMPLES, run_example, serve_example
from support.model_server import MODELS, Call, ModelServer, Reply
from support.script import PATIENCE, eventually
from support.stores import events, sql

pytestmark = pytest.mark.slow


# The edits that make the next version: a renamed tool, a changed signature and a new approval.
DEPLOY = {
    '"read")\ndef search(': '"read", aliases=["search"])\ndef search_terms(',
    "tools=[search]": "tools=[search_terms]",
    '"write")\n    async def voucher(order_id: int)': '"write", needs_approval=True)\n'
    "    async def voucher(order_id: int, percent: int)",
}


def respond(seen):
    last = seen.messages[-1]
    if answer := re.search(r"<answer>\n(.*)\n</answer>", last.text):
        return f"You chose: {answer[1]}"
    if last.role == "tool":
        return f"Refund: {last.text}"
    if last.text == "It came broken.":
        return [Call("AskUser", {"question": "<b>Which?", "choices": ["refund", "voucher"]})]
    if order := re.fullmatch(r"Refund order (\d+)\.", last.text):
        return [Call("refund", {"order_id": int(order[1]), "cents": 500})]
    return f"You said: {last.text}"


def offered(seen):
    functions = (tool["function"] for tool in seen.body["tools"])
    return {each["name"]: each["parameters"].get("required", []) for each in functions}


def handle_complaint(seen):
    """Has the checker search the terms, and then sends a voucher, with the tools as offered."""
    tools, last = offered(seen), seen.messages[-1]
    if "structured_output" in tools:
        if last.role == "tool":
            return [Call("structured_output", {"is_covered": True, "reason": last.text})]
        [search] = tools.keys() & {"search", "search_terms"}
        return [Call(search, {"query": "late"})]
    complaint = [each.text for each in seen.messages if each.role == "user"][-1]
    if last.role == "user":
        check = {"description": "check", "prompt": complaint, "agent_type": "checker"}
        return [Call("subagent", check)]
    if "give a voucher" in last.text or "Invalid arguments" in last.text:
        known = {"order_id": int(complaint.split()[-1]), "percent": 10}
        return [Call("voucher", {name: known[name] for name in tools["voucher"]})]
    return last.text


class Service:
    def __init__(self, cli, listener, model):
        self._cli, self._listener, self.model = cli, listener, model
        self.store = cli.env["RETINUE_STORE"]
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.client = httpx2.AsyncClient(base_url=self.url, timeout=PATIENCE, trust_env=False)
        self.processes, self.module = [], "service"

    async def start(self):
        process = self._cli.fork(serve_example, self.module, self._listener)
        await eventually(lambda: "startup complete" in process.err)
        self.processes.append(process)

    async def replace_the_oldest(self, how):
        old = self.processes.pop(0).signal(how)
        await eventually(lambda: old.status is not None)
        await self.start()

    def release(self, edits):
        """Makes the processes that start from now on run the example with these edits."""
        source = (EXAMPLES / "service.py").read_text()
        for old, new in edits.items():
            assert source.count(old) == 1
            source = source.replace(old, new)
        (self._cli.folder / "next_service.py").write_text(source)
        self.module = "next_service"

    async def sign_up(self, name):
        assert await self.insist("PUT", f"/customers/{name}", api_key=f"key-of-{name}") is None

    async def approve_everything(self):
        while True:
            for approval in await self.insist("GET", "/approvals"):
                await self.insist("POST", f"/approvals/{approval['id']}", by="desk")
            await asyncio.sleep(0.02)

    async def insist(self, method, path, **body):
        """As a client would, it tries again when the connection is lost."""
        while True:
            with suppress(httpx2.TransportError):
                response = await self.client.request(method, path, json=body or None)
                if response.status_code < 500:
                    return response.json()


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
        await service.sign_up(name)
        for number in count():
            text = f"Refund order {number}." if number % 2 else f"Hello {number}."
            prompts = f"/customers/{name}/prompts"
            message = await service.insist("POST", prompts, text=text, key=str(number))
            answers[name, number] = message, await service.insist("GET", f"{prompts}/{message}")
            if not restarting:
                return

    async def more_answers(wanted):
        await eventually(lambda: len(answers) >= wanted)

    async with asyncio.TaskGroup() as group:
        approving = group.create_task(service.approve_everything())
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


@pytest.mark.contract("SVC-2", "SVC-3", "SVC-5", "SVC-8")
async def test_fifty_customers_are_carried_through_a_deploy_and_a_kill(service):
    names, answers, deploying = [f"c{number}" for number in range(50)], {}, True
    # Every tree is held at one of its four steps. Half of them go on while both versions run.
    held, last_orders, goes_on = set(), {}, [threading.Event(), threading.Event()]

    def respond(seen):
        number = names.index(seen.prompt.split()[0])
        step = 2 * ("structured_output" in offered(seen)) + (seen.messages[-1].role == "tool")
        if step == number // 2 % 4:
            held.add(number)
            assert goes_on[number % 2].wait(4 * PATIENCE)
        return handle_complaint(seen)

    async def customer(name):
        for number in count():
            is_last, prompts = not deploying, f"/customers/{name}/prompts"
            text = f"{name} complains of order {number}"
            message = await service.insist("POST", prompts, text=text, key=str(number))
            answers[name, number] = await service.insist("GET", f"{prompts}/{message}")
            if is_last:
                last_orders[name] = number
                return

    def runs_of(process):
        owned = "retinue_agents JOIN retinue_engines e ON owner = e.id WHERE pid = ?"
        return sql(service.store, f"SELECT count(*) FROM {owned}", process.pid)[0][0]

    service.model.respond = respond
    await asyncio.gather(*map(service.sign_up, names))
    service.release(DEPLOY)
    async with asyncio.TaskGroup() as group:
        approving = group.create_task(service.approve_everything())
        customers = asyncio.gather(*map(customer, names))
        await eventually(lambda: len(held) == len(names))
        runs = sum(map(runs_of, service.processes))
        survivor, busiest = sorted(service.processes, key=runs_of)
        busiest.kill()
        service.processes = [survivor]
        await eventually(lambda: runs_of(survivor) == runs)
        await service.start()
        goes_on[0].set()
        await eventually(lambda: len(answers) >= 50)
        await service.replace_the_oldest(signal.SIGTERM)
        deploying = False
        goes_on[1].set()
        await customers
        approving.cancel()

    store, requests = service.store, service.model.requests
    ended = events(store, "run.ended")
    assert {event.data["status"] for event in ended} == {"completed"}
    assert sum(len(event.data["answers"]) for event in ended) == len(answers)
    assert {event.data["reason"] for event in events(store, "run.abandoned")} == {
        "crashed",
        "suspended",
    }
    # A call that was cut short may or may not have taken effect.
    sent = Counter(sql(store, "SELECT customer, order_id FROM vouchers"))
    assert max(sent.values()) == 1
    for order, answer in answers.items():
        assert sent[order] if answer == "Sent." else "unknown" in answer, answer
    for seen in requests:
        assert seen.headers["authorization"] == f"Bearer key-of-{seen.prompt.split()[0]}"
    for name, number in last_orders.items():
        last = [
            offered(s) for s in requests if f"{name} complains of order {number}" in str(s.body)
        ]
        assert {tuple(tools["voucher"]) for tools in last if "voucher" in tools} == {
            ("order_id", "percent")
        }
        assert {tool for tools in last for tool in tools if "search" in tool} == {"search_terms"}
    adapted = {event.stream == event.root for event in events(store, "preset.adapted")}
    assert adapted == {True, False}, (
        "both a root and a checker met the new code in the middle of a turn"
    )
    assert len(events(store, "approval.answered")) >= len(names)
    health = await service.insist("GET", "/health")
    assert health == {"ok": True, "can_work": True, "problems": [], "stranded": []}
    with retinue.read(store) as reader:
        assert (reader.verify().problems, reader.replay().divergence) == ((), None)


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
    await service.sign_up("Zebedee")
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


@pytest.mark.contract("WAIT-1", "WAIT-3")
async def test_only_the_customer_who_was_asked_sees_and_answers_a_question(service, page):
    async def refusal(customer, value):
        path = f"/customers/{customer}/questions/{question['id']}"
        response = await service.client.post(path, json={"value": value})
        return response.status_code, response.json()["code"]

    await asyncio.gather(service.sign_up("Ada"), service.sign_up("Bo"))
    await page.goto(f"{service.url}/customers/Ada/")
    await service.insist("POST", "/customers/Ada/prompts", text="It came broken.", key="1")
    field = page.get_by_label("<b>Which? (refund, voucher)")
    await expect(field).to_be_visible()
    [question] = await service.insist("GET", "/customers/Ada/questions")
    assert await service.insist("GET", "/customers/Bo/questions") == []
    assert await refusal("Bo", "refund") == (400, "not_found")
    assert await refusal("Ada", "a pony") == (400, "invalid_input")

    await service.replace_the_oldest(signal.SIGKILL)
    await service.replace_the_oldest(signal.SIGTERM)
    await page.reload()
    await field.fill("a pony")
    await field.press("Enter")
    await expect(page.locator("#questions output")).to_contain_text("voucher")
    await field.fill("voucher")
    await field.press("Enter")
    await expect(page.locator("#said p")).to_have_text(["", "You chose: voucher"])
    await expect(field).to_have_count(0)
    assert await refusal("Ada", "refund") == (400, "not_found")
    [closed] = events(service.store, "wait.closed")
    assert (closed.data["value"], closed.data["by"]) == ("voucher", "Ada")
