"""Tests, in Chromium, that the viewer keeps the reader's place while the store changes."""

import asyncio
import signal
from datetime import UTC, datetime
from threading import Event

import pytest
from playwright.async_api import expect

import retinue
from retinue.testing import call
from support.model_server import MODELS, Call, ModelServer, Reply
from support.script import PATIENCE, Gate, Script, eventually
from support.stores import events
from support.viewer import BROWSER_TEST, Served, choose, import_old_sessions, row, weigh, weighing

pytestmark = [*BROWSER_TEST, pytest.mark.contract("OBS-5")]


async def test_the_selected_row_stays_put_while_agents_start_above_it(page, cli, store):
    async with retinue.open(store, model=Script()) as engine:
        first, second = await engine.root("first"), await engine.root("second")
        await asyncio.gather(*(second.delegate("Go.", label=f"old {n}") for n in range(40)))
        await page.goto(Served(cli, store).url)
        await choose(page, "old 9")
        await expect(row(page, "old 9")).to_have_attribute("aria-selected", "true")
        place = await row(page, "old 9").bounding_box()

        await asyncio.gather(*(first.delegate("Go.", label=f"new {n}") for n in range(30)))
        await expect(page.locator("#summary")).to_contain_text("agents72")
        assert await row(page, "old 9").bounding_box() == place
        await expect(row(page, "old 9")).to_have_attribute("aria-selected", "true")
        await expect(page.get_by_role("tree")).to_be_focused()


async def test_a_growing_transcript_follows_its_end_or_keeps_the_readers_place(page, cli, path):
    released, gates = asyncio.Event(), [Gate(weighing(n, 1)[0]) for n in (0, 24)]

    @retinue.tool(effect="read")
    async def prove() -> str:
        """Let the dough rise."""
        await released.wait()
        return "Risen."

    steps = [gates[0], *weighing(1, 22), call("prove"), gates[1], *weighing(25, 32)]
    model = Script(lead=[*steps, last := Gate("Baked.")])
    panel = page.get_by_role("tabpanel")
    async with retinue.open(path, model=model, tools=[weigh, prove]) as engine:
        running = asyncio.create_task((await engine.root("lead")).run("Bake."))
        await page.goto(Served(cli, path).url)
        await expect(panel).to_contain_text("Bake.")
        gates[0].open()
        proving = panel.locator(".call", has_text="prove")
        await expect(proving).to_be_in_viewport()

        await proving.locator("summary").click()
        released.set()
        await expect(proving.locator(".result")).to_be_visible()
        await expect(proving.locator("summary")).to_be_focused()

        await panel.get_by_text("Step 21.").scroll_into_view_if_needed()
        place, oldest = (
            await proving.bounding_box(),
            await panel.locator(".gist").first.inner_text(),
        )
        gates[1].open()
        await expect(panel.locator(".call").last).to_contain_text("Weighed sack 56/8")
        assert await proving.bounding_box() == place
        assert await panel.locator(".gist").first.inner_text() == oldest
        await expect(proving.locator(".result")).to_be_visible()
        await expect(proving.locator("summary")).to_be_focused()

        await panel.evaluate("node => node.scrollTop = node.scrollHeight")
        last.open()
        await running
        await expect(panel.get_by_text("Run completed")).to_be_in_viewport()


async def test_text_from_a_real_client_is_shown_as_it_streams(page, cli, cluster, monkeypatch):
    """The vendor begins its second answer and then hangs, until the agent is interrupted."""
    watching, store = Event(), cluster.new_database()

    def respond(seen):
        if seen.step == 0:
            assert watching.wait(PATIENCE)
            return [Call("weigh", {"item": "rye"})]
        return Reply("The <u>rye</u> is fine, and now ", then="hang")

    async def is_listening(response):
        if "/text/" in response.url and (await response.json())["heard_from"] is not None:
            page.remove_listener("response", is_listening)
            watching.set()

    panel = page.get_by_role("tabpanel")
    with ModelServer(respond) as vendor:
        for name, value in vendor.env.items():
            monkeypatch.setenv(name, value)
        async with retinue.open(store, model=MODELS["chat"], tools=[weigh]) as engine:
            lead = await engine.root("lead")
            child = await lead.spawn("Check the rye.", label="taster")
            page.on("response", is_listening)
            await page.goto(Served(cli, store).url)
            await choose(page, "taster")
            await expect(panel.locator(".call .badge")).to_have_text("ok")
            await expect(panel.locator(".draft .prose")).to_contain_text("The <u>rye</u> is fine")
            await expect(panel.locator(".draft .byline")).to_have_text("streaming")
            assert "is fine" not in str(events(store)) and await page.locator("u").count() == 0

            await page.keyboard.press(",")
            await expect(panel.locator(".draft")).to_have_count(0)
            await page.keyboard.press("l")
            await expect(panel.locator(".draft")).to_be_visible()
            await lead.interrupt(child.id)
            await expect(row(page, "taster")).to_contain_text("interrupted")
            await expect(panel.locator(".draft")).to_have_count(0)
            await page.get_by_role("searchbox").fill("weighed RYE")
            await expect(page.locator("#hits li")).to_contain_text(["taster"])
        assert not vendor.refused


async def test_text_that_began_before_the_page_listened_is_marked(page, cli, cluster):
    store, more = cluster.new_database(), asyncio.Event()

    class Talker(Script):
        async def respond(self, request, on_text):
            while not more.is_set():
                on_text("and so on ")
                await asyncio.sleep(0.05)
            return await super().respond(request, on_text)

    panel = page.get_by_role("tabpanel")
    async with retinue.open(store, model=Talker(lead=["The whole answer."])) as engine:
        running = asyncio.create_task((await engine.root("lead")).run("Talk."))
        await eventually(lambda: events(store, "model.requested"))
        await page.goto((served := Served(cli, store)).url)
        await expect(panel.locator(".draft")).to_contain_text("Its beginning may be missing")
        await expect(panel.locator(".draft")).to_contain_text("and so on and so on and so on")
        more.set()
        await running
    await expect(panel.locator(".said, .draft")).to_have_text(["The whole answer."])
    assert served.process.signal(signal.SIGINT).wait().status == 130


async def test_erasing_another_tree_keeps_the_place_and_drops_that_trees_hits(page, cli, path):
    model = Script(kept=[call("weigh", item="rye"), "Weighed."])
    panel = page.get_by_role("tabpanel")
    async with retinue.open(path, model=model, tools=[weigh]) as engine:
        await (await engine.root("doomed")).run("A secret.")
        await (await engine.root("lead")).delegate("No secret.", label="kept")
        await page.goto(Served(cli, path).url)
        await choose(page, "kept")
        await page.keyboard.press(",")
        await panel.locator("summary").click()
        position = await page.locator("#position").inner_text()
        await page.get_by_role("searchbox").fill("secret")
        await expect(page.locator("#hits b")).to_have_text(["kept", "doomed"])

        await engine.erase("doomed")
        await expect(page.locator("#hits b")).to_have_text(["kept"])
        await page.get_by_role("searchbox").clear()
        await expect(page.locator("#tree .name")).to_have_text(["lead", "kept"])
        await expect(row(page, "kept")).to_have_attribute("aria-selected", "true")
        await expect(page.locator("#position")).to_have_text(position)
        await expect(panel.locator(".result")).to_be_visible()

        await engine.erase("lead")
        await expect(panel).to_contain_text("Its tree may have been erased.")


async def test_the_live_end_does_not_have_the_date_of_an_imported_log(new_page, cli, path):
    async with retinue.open(path, model=Script()) as engine:
        await (await engine.root("lead")).run("Bake.")
    latest = datetime.fromisoformat(events(path)[-1].time).astimezone(UTC)
    import_old_sessions(path, ["guest", "visitor"])

    page = await new_page(timezone_id="UTC")
    await page.goto(Served(cli, path).url)
    await expect(row(page, "visitor")).to_be_visible()
    await expect(page.locator("#time")).to_contain_text(f"{latest:%Y, %H:%M:%S}")
    await page.keyboard.press(",")
    await expect(page.locator("#time")).to_have_text("imported: 1 Jan 1970, 00:01:40")
