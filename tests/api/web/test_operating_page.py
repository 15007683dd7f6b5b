"""Tests how the viewer shows a team, an outage and costs, in Chromium."""

from datetime import datetime

import pytest
from playwright.async_api import expect

import retinue
from support.script import Script, eventually, foreground, wait_for
from support.stores import events
from support.viewer import (
    BROWSER_TEST,
    Served,
    await_approval,
    buying,
    choose,
    exported,
    priced,
    row,
    undecided,
)

pytestmark = [*BROWSER_TEST]


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


async def times_of(locator):
    """Returns the times within some lines in Unix seconds, to the millisecond."""
    texts = await locator.locator("time").evaluate_all("all => all.map(each => each.dateTime)")
    return [seconds(text) for text in texts]


def at_the_times_of(*events):
    return pytest.approx([seconds(event.time) for event in events], abs=0.0015, rel=0)


async def test_the_team_tab_has_the_roster_and_the_board_at_any_moment(page, cli, store, tmp_path):
    panel = page.get_by_role("tabpanel")
    async with retinue.open(store, model=Script()) as engine:
        team = (await engine.root("lead", team=True)).team
        for name in ("ada", "bob"):
            await team.spawn_teammate(name, "Wait.")
        await team.create_task("Mix", "<u>By hand.</u>", owner="ada")
        await page.goto(Served(cli, store).url)
        await page.get_by_role("tab", name="Team").click()
        await expect(panel.locator(".task")).to_contain_text("1Mixpendingowner ada · revision 1")
        await team.update_task(1, revision=1, subject="Knead", owner="bob")
        await team.create_task("Bake", blocked_by=[1])
        await team.acting_as("ada").message("lead", "Out of flour.")
        await expect(panel.locator(".teammate .badge")).to_have_text(["idle", "idle"])

    shown = cli("team", "--store", store, "--json").json
    assert [task["owner"] for task in shown["tasks"]] == ["bob", None]
    for url in (page.url, f"{exported(store, tmp_path)}#tab=team"):
        await page.goto(url)
        roster = [each["name"] + each["state"] for each in shown["teammates"]]
        await expect(panel.locator(".teammate")).to_have_text(roster)
        await expect(panel.locator(".task")).to_have_text(
            [
                "1Kneadpendingowner bob · revision 2<u>By hand.</u>",
                "2Bakependingno owner · revision 1 · waits for 1",
            ]
        )
        await expect(panel.locator(".heard .prose")).to_have_text(
            [mail["text"] for mail in shown["unread"]]
        )
        await page.get_by_role("tab", name="Transcript").click()
        await expect(panel.locator(".remark", has_text="Task 1")).to_contain_text(
            ["created forada", "reassigned tobob"]
        )
        await expect(panel).to_contain_text("Renamed from “Mix” to “Knead”")

    [update] = events(store, "task.updated")
    await page.goto(f"{page.url.partition('#')[0]}#tab=team&position={update.position - 1}")
    await expect(panel.locator(".task")).to_contain_text("1Mixpendingowner ada")


async def crash_while_asking(cli, store):
    """Kills an engine whose "buyer" waits for approval, and returns that engine's last event."""
    doomed = cli.fork(await_approval, store)
    wait_for(lambda: doomed.out)
    doomed.kill()
    return events(store)[-1]


async def approve_and_recover(cli, store):
    [request] = events(store, "approval.requested")
    cli("approve", request.data["id"], "--store", store)
    async with retinue.open(store, **buying()) as engine:
        await (await engine.root("lead")).run("Bake.", key="once")


@pytest.mark.contract("OBS-3")
async def test_a_crashed_agent_names_both_engines_and_the_filter_finds_it(page, cli, store):
    last_words, panel = await crash_while_asking(cli, store), page.get_by_role("tabpanel")
    dead = events(store, "run.started")[0].data["engine"]
    await page.goto(Served(cli, store).url)
    await expect(page.locator("#agent")).to_contain_text(f"Engine {dead} is gone")
    await expect(page.locator("#agent")).to_contain_text("last heard in this tree on")

    await approve_and_recover(cli, store)
    resumed = events(store, "run.started", "lead")[-1]
    crash = panel.locator(".remark", has_text="Its engine crashed")
    takeover = panel.locator(".remark", has_text="Resumed from the log")
    await expect(crash).to_contain_text(f"Engine {dead} was last heard")
    await expect(takeover).to_contain_text(f"Engine {resumed.data['engine']} took over")
    # The engine's last commit was for the buyer, and not for the lead.
    assert last_words.stream != resumed.stream and resumed.data["engine"] != dead
    assert await times_of(crash.or_(takeover)) == at_the_times_of(last_words, resumed)

    async with retinue.open(store, **buying()) as engine:
        await (await engine.root("calm")).run("Rest.")
        await expect(row(page, "calm")).to_be_visible()
        await page.get_by_role("searchbox").fill("Recovered")
        await expect(page.locator("#tree .name")).to_have_text(["lead", "buyer"])
        await (await engine.root("shop")).spawn("Go.", label="buyer")
        await page.get_by_role("searchbox").fill("needs approval")
        await expect(page.locator("#tree .name")).to_have_text(["shop", "buyer"])


@pytest.mark.parametrize("outage", ["crashed", "closed", "rests"])
async def test_a_call_that_was_approved_in_an_outage_is_in_its_true_order(page, cli, path, outage):
    if outage == "crashed":
        await crash_while_asking(cli, path)
    else:
        async with retinue.open(path, **buying("defer" if outage == "rests" else undecided)) as it:
            await (await it.root("lead")).submit("Bake.", key="once")
            await eventually(it.approvals)
    await approve_and_recover(cli, path)
    await page.goto(exported(path))
    await choose(page, "buyer")
    lines = page.get_by_role("tabpanel").locator("article")
    if outage == "rests":
        steps = ["ask", "rests", "approvedby", "started", "ended"]
        await expect(lines.locator(".ruling")).to_contain_text(steps)
    else:
        await expect(lines).to_contain_text(
            ["Go.", "continued below", f"Its engine {outage}", "approvedby", "Resumed", "Paid 900."]
        )
    times = await times_of(lines)
    assert times == sorted(times)
    kinds = {"approved": "approval.answered", "started": "tool.started", "ended": "tool.finished"}
    for word, kind in kinds.items():
        step = lines.locator(".ruling", has=page.get_by_text(word, exact=True))
        assert await times_of(step) == at_the_times_of(*events(path, kind, "buyer"))


async def test_the_cost_tab_ranks_by_cost_although_one_agent_has_no_price(page, path):
    model = Script(
        lead=[
            priced([foreground(each) for each in ("wordy", "local", "dear")], 0),
            priced("Ok.", 0),
        ],
        wordy=[priced("Done.", 0.02, tokens=900_000)],
        local=[priced("Done.", None, tokens=50_000)],
        dear=[priced("Done.", 5)],
    )
    async with retinue.open(path, model=model) as engine:
        await (await engine.root("lead")).run("Bake.")
    await page.goto(f"{exported(path)}#tab=cost")
    await expect(page.locator(".spenders li")).to_have_text(
        ["dear$5.00", "wordy$0.0200", "lead$0.00", "local50.2K tokens"]
    )
    await page.locator("#by-cost").click()
    await expect(page.locator("#tree .name")).to_have_text(["lead", "dear", "wordy", "local"])
    await expect(page.locator(".spent")).to_have_text(["≥ $5.02", "$5.00", "$0.0200", "unpriced"])
