"""Tests the viewer's search, its address and its place in a long transcript, in Chromium."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.async_api import expect

import retinue
from retinue.testing import call
from support.cli import Cli
from support.script import Script, eventually, foreground
from support.stores import agents, events
from support.viewer import BROWSER_TEST, Served, choose, exported, row, weigh, weighing

pytestmark = [*BROWSER_TEST]

# The word is far down in a long text, and has markup beside it.
RARE = "chaff\n" * 300 + "<u>Épeautre</u> (spelt)" + "\nchaff" * 300


async def fill(store):
    model = Script(
        lead=[foreground("buyer"), "Baked."],
        buyer=[*weighing(0, 3), call("weigh", item=RARE), *weighing(4, 30), "Bought."],
    )
    async with retinue.open(store, model=model, tools=[weigh]) as engine:
        await (await engine.root("other")).run("Rest.")
        await (await engine.root("lead")).run("Bake.")


@pytest.fixture(scope="module")
def bakery(tmp_path_factory):
    """A store in which "buyer" has a long transcript, with the addresses of its two pages."""
    folder = tmp_path_factory.mktemp("bakery")
    store = str(folder / "store.db")
    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, fill(store)).result()
    with Cli(folder, folder) as cli:
        yield {"store": store, "live": Served(cli, store).url, "exported": exported(store)}


def moment_of(store, event):
    """Returns the slider's value at the event's commit, and the position where that ends."""
    ends = {each.commit: each.position for each in events(store)}
    return str(list(ends).index(event.commit)), ends[event.commit]


async def shows_marked(page, text, within):
    """Waits until the marked text can be seen, in an element that the selector `within` matches."""
    is_seen = """([text, within]) => {
        const [range] = CSS.highlights.get("match");
        if (range?.toString() !== text) return false;
        const { x, y } = range.getBoundingClientRect();
        return document.elementFromPoint(x + 1, y + 1)?.matches(within);
    }"""
    await eventually(lambda: page.evaluate(is_seen, [text, within]))


@pytest.mark.contract("OBS-3")
@pytest.mark.parametrize("form", ["live", "exported"])
async def test_a_word_in_a_transcript_gives_hits_that_open_at_the_word(page, bakery, form):
    await page.goto(bakery[form])
    box, found = page.get_by_role("searchbox"), page.get_by_role("region", name="Hits")
    await box.fill("ÉPEAUTRE</u> (")
    hits = found.get_by_role("button")
    await expect(hits.locator("mark")).to_have_text(["Épeautre</u> ("] * 2)
    [result, asked] = [each for each in events(bakery["store"]) if "Épeautre" in str(each.data)][
        ::-1
    ]
    await expect(hits).to_contain_text([f"position {each.position}" for each in (result, asked)])

    async def look_at_the_cost_and_go_back():
        await page.get_by_role("tab", name="Cost").click()
        await expect(page.locator(".cost")).to_be_visible()
        await page.go_back()

    async def scroll_away_and_click_again():
        await page.get_by_role("tabpanel").evaluate("node => node.scrollTop = 0")
        await hits.first.click()

    ways = hits.first.click, look_at_the_cost_and_go_back, scroll_away_and_click_again, page.reload
    for open_the_hit in ways:
        await open_the_hit()
        await expect(page.get_by_role("heading", level=2)).to_have_text("buyer")
        _, end = moment_of(bakery["store"], result)
        await expect(page.locator("#position")).to_have_text(f"Position {end}")
        await expect(page.locator(".hit .result")).to_contain_text("Épeautre")
        await shows_marked(page, "Épeautre</u> (", within=".result")
        assert await page.locator("u").count() == 0

    await box.fill("SUBAGENT")
    await hits.last.click()
    await shows_marked(page, "subagent", within="summary b")
    await box.fill("sack")
    await expect(found).to_contain_text("The newest 50 hits in transcripts. There are more.")
    await box.press("Enter")
    await expect(page.locator(".hit")).to_contain_text("sack 33/")
    await expect(page.locator(".hit")).to_be_in_viewport()
    await box.fill("no such word")
    await expect(found).to_have_text("No transcript has this text.")


@pytest.mark.contract("OBS-5")
@pytest.mark.parametrize("form", ["live", "exported"])
async def test_a_reload_a_sent_link_and_back_give_the_same_view(page, new_page, bakery, form):
    async def shows(page, label, position, tab):
        await expect(page.get_by_role("heading", level=2)).to_have_text(label)
        await expect(row(page, label)).to_have_attribute("aria-selected", "true")
        await expect(page.locator("#position")).to_have_text(f"Position {position:,}")
        await expect(page.get_by_role("tab", selected=True)).to_have_text(tab)

    store = bakery["store"]
    end, responses = events(store)[-1].position, events(store, "model.responded", "buyer")
    await page.goto(bakery[form])
    await shows(page, "other", end, "Transcript")
    await choose(page, "buyer")
    for response in responses[:3]:
        moment, position = moment_of(store, response)
        await page.get_by_role("slider").fill(moment)
    await page.get_by_role("tab", name="Cost").click()
    assert (
        f"#agent={agents(store)['buyer'].id}&position={position}&tab=cost"
        in await page.evaluate("location.href")
    )
    await page.reload()
    await shows(page, "buyer", position, "Cost")
    await (sent_to := await new_page()).goto(page.url)
    await shows(sent_to, "buyer", position, "Cost")

    # The three moves of the slider are one entry in the history.
    for place in (("buyer", position), ("buyer", end), ("other", end)):
        await page.go_back()
        await shows(page, *place, "Transcript")
    await page.go_forward()
    await shows(page, "buyer", end, "Transcript")

    await page.goto(re.sub(r"agent=\w+", "agent=abc123&position=x&tab=x", page.url))
    await expect(page.get_by_role("tabpanel")).to_contain_text("is not in this store")


@pytest.mark.contract("DATA-6")
async def test_a_links_token_is_in_no_request_line_referer_or_cookie(page, new_page, bakery):
    requests, (origin, _, token) = [], bakery["live"].partition("?token=")
    await page.goto(bakery["live"])
    page.on("request", lambda request: requests.append(request))
    await choose(page, "buyer")
    assert page.url.startswith(f"{origin}view#")
    await page.reload()
    await page.get_by_role("searchbox").fill("Bought")
    await expect(page.locator("#hits mark")).to_have_count(2)
    await page.get_by_role("button", name="light and dark").click()
    assert len(requests) > 3
    for request in list(requests):
        others = {**request.headers, "authorization": ""}
        assert token not in f"{request.url.partition('#')[0]} {others}"
    assert token not in str(await page.context.storage_state())

    await (stranger := await new_page()).goto(page.url.partition("&token=")[0])
    await expect(stranger.get_by_role("alert")).to_contain_text("the token is missing or wrong")
    await expect(stranger.get_by_role("treeitem")).to_have_count(0)
    await stranger.goto(f"{origin}view#token={token}")
    await expect(stranger.get_by_role("treeitem")).to_have_count(3)


@pytest.mark.contract("OBS-5")
async def test_a_long_transcript_shows_the_sliders_moment_and_keeps_its_place(page, bakery):
    store, panel = bakery["store"], page.get_by_role("tabpanel")
    await page.goto(bakery["live"])
    await choose(page, "buyer")
    await expect(panel.get_by_text("Bought.")).to_be_in_viewport()
    responses = events(store, "model.responded", "buyer")
    for step in (8, 30, 25):
        await panel.evaluate("node => node.scrollTop = 0")
        await page.get_by_role("slider").fill(moment_of(store, responses[step])[0])
        await expect(panel.locator(".gist").last).to_have_text(f"sack {step}/8")
        await expect(panel.locator(".gist").last).to_be_in_viewport()

    await panel.get_by_role("button", name="Show earlier").click()
    call_line = panel.locator(".call", has_text="sack 2/4")
    await call_line.locator("summary").click()
    place = await call_line.bounding_box()
    await page.get_by_role("tab", name="Authority").click()
    await expect(panel).to_contain_text("Lineage")
    await choose(page, "lead")
    await page.get_by_role("tab", name="Transcript").click()
    await expect(panel).to_contain_text("Bake.")
    await choose(page, "buyer")
    await expect(call_line.locator(".result")).to_be_visible()
    assert await call_line.bounding_box() == place

    for go_to_end in (page.get_by_role("button", name="Live").click, lambda: panel.press("l")):
        await panel.evaluate("node => node.scrollTop = 0")
        await go_to_end()
        await expect(panel.get_by_text("Bought.")).to_be_in_viewport()


@pytest.mark.parametrize("form", ["live", "exported"])
async def test_the_theme_is_remembered_even_on_another_port(page, cli, bakery, form):
    await page.goto(bakery[form])
    body, switch = page.locator("body"), page.get_by_role("button", name="light and dark")
    light, dark = "rgb(243, 244, 248)", "rgb(12, 14, 20)"
    await expect(body).to_have_css("background-color", light)
    await switch.click()
    await page.goto("about:blank")
    await page.goto(Served(cli, bakery["store"]).url if form == "live" else bakery[form])
    await expect(body).to_have_css("background-color", dark)
    await switch.click()
    await page.reload()
    await expect(row(page, "lead")).to_be_visible()
    await expect(body).to_have_css("background-color", light)


async def test_on_a_phone_the_state_is_a_word_that_can_be_read(new_page, bakery):
    page = await new_page(viewport={"width": 375, "height": 700}, is_mobile=True)
    await page.goto(bakery["live"])
    state = row(page, "buyer").locator(".state")
    await expect(state).to_have_text("completed")
    await expect(state).to_be_in_viewport(ratio=1)
    await expect(state).to_have_css("color", "rgb(11, 132, 92)")
    await expect(state).to_have_css("background-color", "rgba(0, 0, 0, 0)")
    assert await state.evaluate("node => node.clientWidth >= node.scrollWidth")
    assert await page.evaluate("document.documentElement.scrollWidth") == 375

    await page.set_viewport_size({"width": 700, "height": 375})
    await expect(state).to_be_in_viewport(ratio=1)
    assert (await page.get_by_role("tabpanel").bounding_box())["height"] > 100
