"""Tests the viewer on a store that is too large to load whole, in Chromium."""

import asyncio
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.async_api import expect

import retinue
from retinue.testing import call
from retinue.web.agent_list import TREES_SHOWN_TOGETHER
from support.script import Script, foreground
from support.stores import agents
from support.viewer import (
    BROWSER_TEST,
    Served,
    choose,
    exported,
    import_old_sessions,
    pay,
    priced,
    row,
)

pytestmark = [*BROWSER_TEST]

TREES = TREES_SHOWN_TOGETHER + 10


def shops():
    """Each tree costs a cent, except for "shop 41", which also has an agent without a price."""
    steps = {f"shop {n}": [priced("Sold.", 0.01)] for n in range(TREES)}
    steps["shop 41"] = [priced([foreground("dear"), foreground("local")], 0), priced("Sold.", 0)]
    steps |= {"dear": [priced("Saffron.", 5)], "local": [priced("Salt.", None)]}
    model = Script(**steps, payer=[call("pay", cents=1), "Paid."])
    return {"model": model, "tools": [pay], "approver": "defer"}


async def fill(engine):
    roots = [await engine.root(f"shop {n}") for n in range(TREES)]
    await asyncio.gather(*(root.run("Sell.") for root in roots))
    return roots


@pytest.mark.contract("OBS-3", "OBS-5")
async def test_the_sort_the_filter_and_the_search_cover_trees_that_are_not_loaded(
    page, new_page, cli, store
):
    loaded, names, box = set(), page.locator("#tree .name"), page.get_by_role("searchbox")

    def note_tree(request):
        if (address := urlsplit(request.url)).path == "/log":
            loaded.update(parse_qs(address.query).get("root", ["the whole store"]))

    async def hold(route):
        await released.wait()
        await route.continue_()

    released = asyncio.Event()
    async with retinue.open(store, **shops()) as engine:
        roots = await fill(engine)
        page.on("request", note_tree)
        await page.goto(Served(cli, store).url)
        await expect(page.get_by_role("tabpanel")).to_contain_text("Sold.")
        await expect(page.locator("#summary")).to_contain_text(f"trees{TREES}agents{TREES + 2}")
        await expect(page.locator("#summary")).to_contain_text("cost≥ $5.59")
        await page.locator("#by-cost").click()
        await expect(names.first).to_have_text("shop 41")
        await expect(page.locator(".spent").first).to_have_text("≥ $5.00")
        await page.locator("#by-cost").click()
        await expect(row(page, "shop 41")).to_have_count(0)

        await box.fill("shop 41")
        for listed in (["shop 41", "local", "dear"], ["shop 41"]):
            await row(page, "shop 41").locator(".twisty").click()
            await expect(names).to_have_text(listed)

        await roots[55].spawn("Pay.", label="payer")
        await box.fill("needs approval")
        await expect(names).to_have_text(["shop 55", "payer"])
        assert loaded == {roots[0].id}
        await box.press("Enter")
        await expect(page.locator(".call .gist")).to_have_text("1")
        [approval] = await engine.approvals()
        await engine.approve(approval.id)
        await expect(page.get_by_role("tabpanel")).to_contain_text("Paid.")

        await box.fill("saffron")
        await page.locator("#hits button").last.click()
        await expect(page.locator(".hit")).to_have_text("Saffron.")
        assert loaded == {roots[n].id for n in (0, 55, 41)}
        await expect(page.locator("#caveat")).to_have_text("totals as of now")
        await (sent_to := await new_page()).goto(page.url)
        await expect(sent_to.locator(".hit")).to_have_text("Saffron.")
        await expect(sent_to.locator("#caveat")).to_have_text("totals as of now")
        await expect(row(sent_to, "dear")).to_be_in_viewport()
        # The row is at the top or at the bottom, as its tree arrived before or after the list.
        await row(sent_to, "dear").evaluate("node => node.scrollIntoView({block: 'center'})")
        await expect(row(sent_to, "shop 40")).to_contain_text("as it is now")
        await page.go_back()
        await expect(page.get_by_role("tabpanel")).to_contain_text("Paid.")

        await engine.erase("shop 40")
        await expect(row(sent_to, "shop 40")).to_have_count(0)
        await expect(sent_to.locator(".hit")).to_have_text("Saffron.")
        # The list of agents tells of this erasure before the tree's own log does.
        await sent_to.route("**/log?*", hold)
        await engine.erase("shop 41")
        await expect(sent_to.get_by_role("tabpanel")).to_contain_text("may have been erased")
        await expect(row(sent_to, "shop 39")).to_be_in_viewport()
        released.set()
        await expect(sent_to.locator("#summary")).to_contain_text(f"trees{TREES - 2}")
        await expect(sent_to.get_by_role("alert")).to_have_count(0)
        await choose(sent_to, "shop 39")
        await expect(sent_to.locator("#agent")).to_contain_text(agents(store)["shop 39"].id)
        await expect(sent_to.get_by_role("tabpanel")).to_contain_text("Sold.")


async def test_an_old_imported_tree_has_its_date_and_fits_a_phone(new_page, cli, path):
    import_old_sessions(path, (f"old session {n}" for n in range(TREES)))

    page = await new_page(timezone_id="UTC", viewport={"width": 375, "height": 700})
    await page.goto(Served(cli, path).url)
    await expect(page.locator(".heard time")).to_have_text("1 Jan 1970, 00:01:40")
    await expect(page.locator(".aside").first).to_have_text("1 Jan 1970 · 1 agent")
    name = page.locator("#tree .name").first
    assert await name.evaluate("node => node.clientWidth >= node.scrollWidth")

    # The tree is one commit, so there is no earlier moment to go to.
    await page.keyboard.press(",")
    assert "position" not in await page.evaluate("location.hash")
    assert await page.get_by_role("slider").evaluate("node => node.value > node.min")


async def test_an_exported_page_sorts_its_trees_by_cost(page, path):
    async with retinue.open(path, **shops()) as engine:
        await fill(engine)
    await page.goto(exported(path))
    first = page.locator("#tree .name").first
    await expect(first).to_have_text("shop 0")
    for label in (f"shop {TREES - 1}", "shop 41"):
        await page.keyboard.press("s")
        await expect(first).to_have_text(label)
