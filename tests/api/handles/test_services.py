"""What a service relies on: many engines on one root, and approvals that wait."""

import asyncio
import gc

import pytest

import retinue
from retinue.domain.aggregates.agent import Agent
from retinue.engine.commit import conversation_cache, latest_view
from retinue.projections.conversation.fold import Conversation
from retinue.testing import ScriptedModel, call
from support.script import Gate, Script, eventually, foreground
from support.stores import events


@retinue.tool(effect="write", needs_approval=True)
async def refund(ctx: retinue.Context[list]) -> str:
    ctx.deps.append(ctx.metadata["customer"])
    return "Paid."


@pytest.mark.contract("APP-1")
async def test_any_engine_submits_and_waits_and_each_prompt_is_answered_once(store):
    model = ScriptedModel(lambda request: request.messages[-1].text.upper())
    async with retinue.open(store, model=model) as one, retinue.open(store, model=model) as two:
        leads = await asyncio.gather(one.root("lead"), two.root("lead"))
        sent = [lead.submit(f"p{n}", key=str(n)) for n in range(10) for lead in leads]
        ids = await asyncio.gather(*sent)
        results = await asyncio.gather(*(leads[n % 3 % 2].result(i) for n, i in enumerate(ids)))
    assert [result.output for result in results] == [f"P{n // 2}" for n in range(20)]
    assert len(events(store, "model.requested")) == 10


@pytest.mark.contract("APP-2")
async def test_one_roots_handle_reaches_nothing_in_another_tree(path):
    async with retinue.open(path, model=Script(child=[Gate()])) as engine:
        ours, theirs = await engine.root("ours"), await engine.root("theirs")
        child = await theirs.spawn("Go.", label="child")
        message, before = await theirs.send_message(child.id, "More."), events(path)
        for reach in (
            ours.send_message(child.id, "Hello."),
            ours.wait(child.id),
            ours.result(message),
            ours.interrupt(child.id),
            ours.stop(child.id),
            ours.stop(theirs.id),
            ours.list_agents(after=child.id),
            ours.set_model(Script(), child.id),
        ):
            with pytest.raises((retinue.NotFound, retinue.NotAllowed)):
                await reach
        await ours.acknowledge(message)
        assert events(path) == before


@pytest.mark.contract("APP-2", "APP-3")
async def test_approvals_wait_outside_memory_and_are_answered_after_a_restart(path, monkeypatch):
    monkeypatch.setattr(latest_view, "IDLE_AGENTS_CACHED", 10)
    monkeypatch.setattr(conversation_cache, "IDLE_KEPT", 4)

    def respond(request):
        first = call("refund") if request.label == "clerk" else foreground("clerk")
        return "Done." if request.step else first

    def in_memory(kind):
        gc.collect()
        return sum(type(each) is kind for each in gc.get_objects())

    customers, paid = [f"customer {number}" for number in range(30)], []
    options = {"model": ScriptedModel(respond), "tools": [refund], "approver": "defer"}
    before = in_memory(Agent), in_memory(Conversation)
    async with retinue.open(path, **options) as engine:
        for name in customers:
            await (await engine.root(name, metadata={"customer": name})).submit("Refund me.")

        async def all_asked():
            return len(await engine.approvals()) == len(customers)

        await eventually(all_asked)
        assert in_memory(Agent) - before[0] <= 10
        assert in_memory(Conversation) - before[1] <= 4
    async with retinue.open(path, deps=paid, recover="continuous", **options):
        async with retinue.open(path) as elsewhere:
            for approval in await elsewhere.approvals():
                await elsewhere.approve(approval.id)
            with pytest.raises(retinue.ApprovalSettled):
                await elsewhere.deny(approval.id)
        await eventually(lambda: len(events(path, "run.ended")) == 2 * len(customers))
    assert sorted(paid) == sorted(customers)


@pytest.mark.contract("APP-9")
async def test_attachments_reach_the_model_after_recovery_and_have_their_own_limit(store):
    picture = retinue.Attachment(bytes(range(256)) * 4, "image/png")
    limits = retinue.Limits(message_bytes=500, attachment_bytes=1_024)
    async with retinue.open(store, model=Script(lead=[gate := Gate()]), limits=limits) as engine:
        lead = await engine.root("lead")
        with pytest.raises(retinue.LimitExceeded, match="attachment_bytes"):
            await lead.submit([picture, picture])
        assert events(store, "message.accepted") == []
        prompt = await lead.submit(["What is this?", picture])
        await gate.reached.wait()
    async with retinue.open(store, model=(model := Script())) as engine:
        await (await engine.root("lead")).result(prompt)
    media = model.requests["lead"][0].messages[0].parts[1]
    assert (media.data, media.media_type) == (picture.data, picture.media_type)
