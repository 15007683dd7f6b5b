"""Tests how the viewer's page shows waits, in Chromium."""

import pytest
from playwright.async_api import expect

from support.viewer import BROWSER_TEST, Served, choose
from support.waited import HOSTILE, approved_with, ordered, pay, paying, resting
from support.waiting import quick_rest  # noqa: F401

pytestmark = [
    *BROWSER_TEST,
    pytest.mark.contract("WAIT-1"),
    pytest.mark.usefixtures("quick_rest"),
]


async def test_the_transcript_has_each_wait_and_its_outcome(page, cli, path):
    served = Served(cli, await ordered(path))
    await page.goto(served.url)
    panel = page.get_by_role("tabpanel")
    await expect(panel.locator(".remark")).to_contain_text(
        [
            "How much flour?",
            "was answered by buyer",
            "The step pay returned",
            "The sleep is over",
            '{"kilograms":40}',
            "Its tool startedchecker",
        ]
    )
    await expect(panel.locator(".call")).to_have_count(1)
    await expect(page.locator("#summary")).not_to_contain_text("recovered")
    marks = [mark["kind"] for commit in served.log()["commits"] for mark in commit["marks"]]
    assert [marks.count(kind) for kind in ("question", "answer", "signal", "start")] == [1, 1, 1, 2]
    await choose(page, "checker")
    await page.get_by_role("tab", name="Authority").click()
    await expect(panel).to_contain_text("a tool of its parent")


async def test_a_resting_tree_is_at_work_and_outside_text_stays_text(page, cli, path):
    async with resting(path) as engine:
        await page.goto(Served(cli, path).url)
        panel, states = page.get_by_role("tabpanel"), page.locator("#tree .state")
        await expect(states).to_have_text(["waiting", "needs an answer", "sleeping"])
        await expect(page.locator("#summary")).to_contain_text("at work3asking1")
        await expect(panel).to_contain_text("<img src=x")
        await choose(page, "asker")
        await expect(page.locator("#agent")).to_contain_text("Waiting for an answer to '<img")
        [question] = await engine.questions()
        await engine.answer(question.id, HOSTILE, by="<u>buyer</u>")
        await expect(panel).to_contain_text("was answered by <u>buyer</u>")
        await expect(states).to_have_text(["waiting", "completed", "sleeping"])
    assert await page.locator("img, u").count() == 0
    assert "\x1b" not in await page.locator("body").inner_text()


@pytest.mark.contract("WAIT-7")
async def test_a_call_shows_the_arguments_that_an_approver_gave_it(page, cli, path):
    await page.goto(
        Served(cli, await approved_with(path, paying(), {"cents": 100}, tools=[pay])).url
    )
    await expect(page.locator(".call .gist")).to_have_text("900")
    await expect(page.locator(".call")).to_contain_text('changed the arguments to {"cents":100}')
