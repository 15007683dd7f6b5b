"""Tests that the prompt cache is used, and that it pays under the vendor's prices."""

import asyncio
import json
import threading

import pytest
from pydantic_ai.models import infer_model

import retinue
from retinue.adapters.models import caching
from retinue.adapters.models.hosted import HostedModel
from retinue.domain.values.messages import Text
from support.model_requests import LOOK, ask, ask_until_settled, assistant, prose, user
from support.model_server import MODELS, Call, Failure

pytestmark = pytest.mark.contract("MOD-1")

CLAUDE = MODELS["anthropic"]
TOOLS = (LOOK.model_copy(update={"description": prose(2000)}),)


@pytest.fixture(autouse=True)
def counting(server):
    server.count_tokens = True


def share_of_uncached_cost(requests):
    tokens = [seen.tokens for seen in requests]
    cost = sum(each.total - 0.9 * each.read + 0.25 * each.written for each in tokens)
    return cost / sum(each.total for each in tokens)


def is_marked(seen):
    return "cache_control" in json.dumps(seen.body)


async def run_all(calls, together):
    return await asyncio.gather(*calls) if together else [await call for call in calls]


@retinue.tool(effect="read")
def look() -> str:
    """Looks."""
    return prose(600)


@pytest.mark.parametrize(("steps", "calls", "share"), [(40, 1, 0.2), (8, 15, 0.4)])
async def test_each_step_reads_the_previous_request(server, steps, calls, share):
    server.respond = lambda seen: [Call("look")] * calls if seen.step < steps else "done"
    async with retinue.open(":memory:", model=CLAUDE, tools=[look]) as engine:
        await (await engine.root("r", instructions="Work.")).run("go")
    for before, after in zip(server.requests[1:], server.requests[2:], strict=False):
        assert after.tokens.read == before.tokens.total
    assert share_of_uncached_cost(server.requests) < share


@pytest.mark.parametrize("parent_steps", [0, 2])
@pytest.mark.parametrize("together", [True, False])
async def test_forks_share_their_parents_history(server, parent_steps, together):
    server.respond = lambda seen: [Call("look")] if seen.step < parent_steps else "done"
    async with retinue.open(":memory:", model=CLAUDE, tools=[look]) as engine:
        lead = await engine.root("r")
        await lead.run(prose(5000))
        parent = server.requests[-1].tokens.total
        await run_all([lead.delegate(f"part {n}", provider="fork") for n in range(4)], together)
    readers = [seen.tokens.read >= parent for seen in server.requests[-4:]]
    assert readers == [bool(parent_steps), True, True, True]


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("children", [2, 4])
@pytest.mark.parametrize(("shared", "persona"), [(0, 0), (20_000, 0), (0, 4000), (20_000, 4000)])
async def test_one_step_children_cost_less_than_with_no_cache(
    server, connect, together, children, shared, persona
):
    model = connect(CLAUDE)

    def child(n):
        texts = [prose(shared) if shared else "", prose(persona, f"cook {n}") if persona else ""]
        instructions, prompt = "\n\n".join(filter(None, texts)), user(prose(3000, f"dish {n}"))
        return ask(model, prompt, agent=str(n), instructions=instructions, tools=TOOLS)

    await run_all([child(n) for n in range(children)], together)
    assert share_of_uncached_cost(server.requests) < 1
    assert all(seen.tokens.read > shared + 1900 for seen in server.requests[1:])


@pytest.mark.parametrize("together", [True, False])
async def test_forks_with_their_own_personas_do_not_write_the_history(server, connect, together):
    model, history = connect(CLAUDE), [user(prose(20_000))]
    await ask(model, *history, tools=TOOLS)
    history += [assistant(Text(text="ok")), user("on")]
    forks = [ask(model, *history, agent=n, instructions=f"Be {n}.", tools=TOOLS) for n in "xyz"]
    await run_all(forks, together)
    assert share_of_uncached_cost(server.requests[1:]) < 1


async def test_children_that_end_at_their_second_step_stop_writing_it(server):
    server.respond = lambda seen: "done" if seen.step else [Call("look")]
    async with retinue.open(":memory:", model=CLAUDE, tools=[look]) as engine:
        lead = await engine.root("r", instructions=prose(2000))
        for n in range(6):
            await lead.delegate(prose(5000, f"dish {n}"))
    second_steps = server.requests[1::2]
    assert [bool(seen.tokens.written) for seen in second_steps] == [True] * 3 + [False] * 3
    assert all(seen.tokens.read for seen in second_steps)


async def test_steps_that_are_too_far_apart_are_not_written(server, connect, monkeypatch):
    model, history = connect(CLAUDE), []
    for step, minute in enumerate([0, 6, 12, 18, 19]):
        monkeypatch.setattr(caching, "monotonic", lambda minute=minute: 60 * minute)
        history += [user(prose(2000)), assistant(Text(text="ok"))]
        await ask(model, *history[:-1], step=step, tools=TOOLS)
    assert [is_marked(seen) for seen in server.requests] == [True, True, False, False, True]


async def test_a_sibling_writes_the_prefix_if_the_first_request_fails(server, connect):
    model = connect(CLAUDE)
    server.respond = lambda seen: Failure(529) if seen is server.requests[0] else "ok"
    calls = [ask_until_settled(model, user(n), agent=n, tools=TOOLS) for n in "0123"]
    await asyncio.gather(*calls)
    assert [bool(seen.tokens.read) for seen in server.requests[1:]] == [False, True, True]


async def test_the_wait_for_a_sibling_is_bounded_and_not_silent(server, connect, monkeypatch):
    monkeypatch.setattr(caching, "WAIT_SECONDS", 0.1)
    model, release, signs = connect(CLAUDE), threading.Event(), []
    server.respond = lambda seen: (seen.prompt != "slow" or release.wait()) and "ok"
    slow = asyncio.create_task(ask(model, user("slow"), tools=TOOLS))
    await asyncio.to_thread(server.wait_until, lambda: server.requests)
    await ask(model, agent="b", tools=TOOLS, on_text=lambda _: signs.append(len(server.requests)))
    release.set()
    await slow
    assert signs[0] == 1


@pytest.mark.parametrize(
    "options",
    [
        {"settings": {"cache": False}},
        {"settings": {"anthropic_cache_instructions": False}},
        {"summarising": True},
        {"summarising": True, "settings": {"cache": True}},
    ],
)
async def test_nothing_is_marked_against_the_settings_or_for_a_summary(server, connect, options):
    await ask(connect(CLAUDE), step=1, instructions="Work.", tools=TOOLS, **options)
    assert not is_marked(server.requests[0])


async def test_a_model_object_keeps_its_own_settings(server):
    async with infer_model(CLAUDE) as theirs:
        await ask(HostedModel(theirs), step=1, tools=TOOLS)
    assert not is_marked(server.requests[0])


async def test_a_compatible_server_may_refuse_the_marks(server, connect):
    refusal = Failure(400, "tools.0.cache_control: Extra inputs are not permitted")
    server.respond = lambda seen: refusal if is_marked(seen) else "ok"
    model = connect(CLAUDE)
    await ask_until_settled(model, tools=TOOLS)
    await ask(model, agent="b", tools=TOOLS)
    assert [seen.tools for seen in server.requests] == [["look"]] * 3


@pytest.mark.parametrize("name", ["openai-chat:qwen3", "openai:qwen3", "openai-chat:gpt-4o"])
async def test_a_local_server_is_sent_nothing_about_caching(server, connect, name):
    await ask(connect(name), step=1, instructions="Work.", tools=TOOLS)
    assert "cache" not in json.dumps(server.requests[0].body)
