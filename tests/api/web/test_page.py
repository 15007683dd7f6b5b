"""Tests the viewer's page in Chromium."""

import asyncio
import os
import re
import time
from concurrent.futures import Executor
from contextlib import closing
from datetime import datetime

import pytest
from playwright.async_api import expect

import retinue
from retinue.adapters.host.local import LocalHost
from retinue.adapters.store.leases import Leases
from retinue.adapters.store.opening import open_store
from retinue.bootstrap.options import sanitizer_for
from retinue.domain.events.imported_items import ExternalName, ForeignLog, ImportedPrompt
from retinue.engine.importing.importer import import_logs
from retinue.engine.ports import Ports
from retinue.testing import call
from support.script import Gate, Script, foreground, wait_for
from support.stores import agents, events, sql, unguard
from support.viewer import BROWSER_TEST, Served, choose, exported, priced, row, stall, weigh

pytestmark = [*BROWSER_TEST, pytest.mark.contract("DATA-6")]

MARKUP = '</script><img src="picture.png" onerror="document.title=1"><u>bold</u>'


@retinue.tool(effect="write")
def burn() -> str:
    """Burn the bread."""
    return "Burnt."


async def bake(store, prompt="Find flour."):
    model = Script(
        lead=[priced([foreground("buyer", prompt), foreground(prompt)]), priced("Baked.")],
        buyer=[priced(call("weigh", item=prompt)), priced(f"Bought. {prompt}")],
        **{prompt: [priced("Nothing.")]},
    )
    policy = retinue.Policy(deny=("burn",))
    async with retinue.open(store, model=model, tools=[weigh, burn], policy=policy) as engine:
        await (await engine.root("lead")).run("Bake.")


@pytest.mark.contract("EVD-1")
async def test_an_evidence_file_is_served_like_a_store(page, cli, path):
    await bake(path)
    with retinue.read(path) as reader:
        written = reader.export_tree("lead", cli.folder / "lead.jsonl")
    await page.goto(Served(cli, written.path).url)
    await choose(page, "buyer")
    await expect(page.get_by_text("Weighed Find flour.")).to_be_attached()


@pytest.mark.parametrize("form", ["live", "exported"])
async def test_a_child_is_opened_at_any_moment_and_its_text_is_only_text(page, cli, path, form):
    await bake(path, MARKUP)
    url = Served(cli, path).url if form == "live" else exported(path)
    requests, panel = [], page.get_by_role("tabpanel")
    page.on("request", lambda request: requests.append(request.url))
    await page.goto(url)

    await expect(row(page, MARKUP)).to_contain_text(MARKUP)
    await panel.get_by_role("button", name="buyer").click()
    await panel.locator("summary", has_text="weigh").click()
    for text in (".heard .prose", ".said", ".result"):
        await expect(panel.locator(text)).to_contain_text(MARKUP)
    assert await page.locator("img, u").count() == 0
    assert await page.title() == "store.db · Retinue"

    await page.get_by_role("tab", name="Authority").click()
    await expect(panel.locator(".lineage .link")).to_have_text(["lead", "buyer"])
    await expect(panel.locator(".tools li", has_text="weigh")).to_contain_text("kept")
    await expect(panel.locator(".tools li", has_text="burn")).to_contain_text("removed")
    await choose(page, "lead")
    await page.get_by_role("tab", name="Cost").click()
    await expect(panel.locator("tr").last.locator("td")).to_have_text(["$0.50", "$1.25"])

    await choose(page, "buyer")
    await page.get_by_role("tab", name="Transcript").click()
    commits = list(dict.fromkeys(event.commit for event in events(path)))
    [started] = events(path, "tool.started", "buyer")
    await page.get_by_role("slider").fill(str(commits.index(started.commit)))
    await expect(row(page, "buyer")).to_contain_text("running")
    await expect(panel.locator(".call .badge")).to_have_text("open")
    await expect(panel).not_to_contain_text("Bought.")
    await page.get_by_role("slider").fill("0")
    await expect(row(page, "buyer")).to_contain_text("not yet")
    await page.locator("#play").click()
    await expect(panel).to_contain_text("Bought.")

    own = url.partition("?")[0]
    assert requests and [each for each in requests if not each.startswith(own)] == []


async def test_everything_is_reached_by_keyboard(page, path):
    async def press(*keys):
        for key in keys:
            await page.keyboard.press(key)

    await bake(path)
    await page.goto(exported(path))
    rows, title = page.get_by_role("treeitem"), page.get_by_role("heading", level=2)
    await expect(rows).to_have_count(3)
    await press(*["Tab"] * 7, "ArrowDown")
    await expect(title).to_have_text("buyer")
    await expect(page.get_by_role("tree")).to_have_attribute(
        "aria-activedescendant", await row(page, "buyer").get_attribute("id")
    )
    await press("ArrowLeft", "ArrowLeft")
    await expect(rows).to_have_count(1)
    await press("ArrowRight", "End")
    await expect(title).to_have_text("Find flour.")
    await press("/", "b", "u", "y", "Enter")
    await expect(rows.locator(".name")).to_have_text(["lead", "buyer"])
    await press("[", "[")
    await expect(row(page, "buyer")).to_contain_text("running")
    await press("l", "Tab", "ArrowRight")
    await expect(row(page, "buyer")).to_contain_text("completed")
    await expect(page.get_by_role("tab", selected=True)).to_have_text("Authority")
    await press("3")
    await expect(page.get_by_role("tabpanel")).to_contain_text("$0.50")
    await press(*["Tab"] * 4, "Home")
    await expect(row(page, "buyer")).to_contain_text("not yet")


async def test_the_page_follows_a_run_through_a_crash_and_says_when_it_is_cut_off(page, cli, path):
    doomed = cli.fork(stall, path)
    wait_for(lambda: doomed.out)
    served, panel = Served(cli, path), page.get_by_role("tabpanel")
    await page.goto(served.url)
    await expect(row(page, "lead")).to_contain_text("running")
    doomed.kill()
    await expect(row(page, "lead")).to_contain_text("stranded")

    model = Script(lead=[foreground("late"), "Baked."], late=[gate := Gate()])
    async with retinue.open(path, model=model) as engine:
        finishing = asyncio.create_task((await engine.root("lead")).run("Bake.", key="once"))
        await expect(row(page, "late")).to_contain_text("running")
        await expect(panel).to_contain_text("Its engine crashed")
        gate.open()
        await finishing
    await expect(panel).to_contain_text("Baked.")

    # The cross on the timeline, where the first engine wrote its last commit.
    marks = [mark for commit in served.log()["commits"] for mark in commit["marks"]]
    [crash] = [mark for mark in marks if mark["detail"] == "crashed"]
    last_words = datetime.fromisoformat(events(path, "model.requested")[0].time)
    assert crash["time"] == last_words.timestamp()
    canvas, lane = (
        await page.locator("#timeline").bounding_box(),
        await row(page, "lead").bounding_box(),
    )
    tips = set()
    for x in range(20, int(canvas["width"]), 25):
        await page.mouse.move(canvas["x"] + x, lane["y"] + lane["height"] / 2)
        tips.add(await page.locator("#tip").text_content())
    assert "Its engine crashed, and another resumed the run" in tips

    await choose(page, "late")
    await page.keyboard.press("f")
    await expect(page.locator("#fit")).to_have_text("All")
    await page.mouse.move(canvas["x"] + canvas["width"] / 2, lane["y"] + lane["height"] * 1.5)
    await expect(page.locator("#tip:visible")).to_contain_text("Run completed after")

    served.process.kill()
    await expect(page.get_by_role("alert")).to_contain_text("does not answer")
    await expect(row(page, "late")).to_contain_text("completed")


async def test_imported_unknown_and_bodiless_events_leave_the_rest_in_view(page, cli, path):
    await bake(path)
    told = [ImportedPrompt(1, 100, "From \u202eelsewhere.")]
    with closing(open_store(path, "write")) as opened:
        ports = Ports(opened, Leases(opened), Executor(), time.time, os.urandom, LocalHost())
        guest = ForeignLog(
            "codex", ExternalName("guest"), (), "guest", 100, "guest", 1, told.__iter__
        )
        import_logs(ports, sanitizer_for({}), [guest])
    where = "WHERE originator_id = ? AND topic = 'run.ended'"
    blank = "CAST(json_set(CAST(state AS TEXT), '$.data', NULL) AS BLOB)"
    unguard(path)
    known = agents(path)
    sql(path, f"UPDATE {{log}} SET topic = 'run.reborn' {where}", known["buyer"].id)
    sql(path, f"UPDATE {{log}} SET state = {blank} {where}", known["Find flour."].id)

    panel = page.get_by_role("tabpanel")
    for url in (Served(cli, path).url, exported(path)):
        await page.goto(url)
        await expect(row(page, "guest")).to_contain_text("imported")
        await expect(page.locator("#agent")).to_contain_text("imported from codex")
        await expect(panel).to_contain_text("From \\u202eelsewhere.")
        await expect(row(page, "lead")).to_contain_text("completed")
        for label, said in (("buyer", "Bought.*newer version"), ("Find flour.", "Nothing.*formed")):
            await choose(page, label)
            await expect(row(page, label)).to_contain_text("unreadable")
            await expect(panel).to_contain_text(re.compile(said))

    sql(path, f"UPDATE {{log}} SET state = {blank}")
    await page.goto(exported(path))
    await expect(page.locator(".state")).to_have_text(["unreadable"] * 4)
    for tab in ("Transcript", "Authority", "Cost"):
        await page.get_by_role("tab", name=tab).click()
        await expect(panel).to_contain_text("cannot be read")


async def test_five_thousand_agents_make_a_small_document(page, cli, path):
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead", budget=retinue.Budget(max_agents=5000))
        for first in range(0, 5000, 100):
            await asyncio.gather(*(lead.delegate(f"Count to {first + n}.") for n in range(100)))
    with retinue.read(path) as reader:
        last = reader.agents()[-1]
        prompt = reader.transcript(last.id).messages[0].text

    await page.goto(Served(cli, path).url)
    await expect(page.locator("#position")).to_have_text(f"Position {events(path)[-1].position:,}")
    await expect(page.locator("#summary")).to_contain_text("agents5,001")
    await expect(page.get_by_role("button", name="Show earlier")).to_be_attached()
    assert await page.locator("*").count() < 2000
    await page.get_by_role("tree").press("End")
    await expect(page.locator(f"#agent-{last.id}")).to_be_in_viewport()
    await expect(page.get_by_role("tabpanel")).to_contain_text(prompt)
    assert await page.locator("*").count() < 500
    await page.get_by_role("slider").fill("0")
    await expect(page.locator(f"#agent-{last.id}")).to_contain_text("not yet")
