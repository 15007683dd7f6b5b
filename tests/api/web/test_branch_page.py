"""Tests the viewer's page for a branch, in Chromium."""

import gzip
import re
from base64 import b64decode
from pathlib import Path

import pytest
from playwright.async_api import expect

import retinue
from retinue.cli.ui import html
from support.branched_bakery import (
    NEW_INSTRUCTIONS,
    Bakery,
    changed_buyer,
    end_of_commit,
    interrupted_source,
)
from support.script import Script
from support.stores import events
from support.viewer import BROWSER_TEST, Served, choose

pytestmark = [*BROWSER_TEST, pytest.mark.contract("BRN-1")]


def exported(store):
    html(target := Path(f"{store}.html"), store)
    return target


@pytest.mark.contract("BRN-4")
@pytest.mark.parametrize("form", ["live", "exported"])
async def test_the_page_marks_the_cut_the_change_and_what_was_reused(page, cli, path, form):
    _, branch = await changed_buyer(path)
    await page.goto(Served(cli, branch).url if form == "live" else exported(branch).as_uri())
    panel, banner = page.get_by_role("tabpanel"), page.get_by_role("region", name="Branches")
    [cut] = events(branch, "tree.branched")
    await expect(banner).to_contain_text(
        f"lead is a branch of store.db, cut after position {cut.data['position']}."
        " buyer has other instructions."
    )
    await expect(panel.locator(".cut")).to_contain_text("copied from the source")
    await expect(panel).to_contain_text("the source has no answer to its step 2")

    await banner.get_by_role("button", name="buyer").click()
    await expect(panel.locator(".cut")).to_contain_text(NEW_INSTRUCTIONS)
    await expect(panel).not_to_contain_text("reused")
    assert await page.locator("img, u").count() == 0
    await choose(page, "cook")
    await expect(panel.get_by_text("is reused from the source")).to_have_count(2)
    await expect(panel.locator(".call .badge")).to_have_text(["reused", "ok"])

    await choose(page, "lead")
    await page.get_by_role("tab", name="Cost").click()
    costs = panel.locator("tr").last.locator("td")
    await expect(costs).to_have_text(["$0.50", "$1.00"])
    await banner.get_by_role("button", name="after position").click()
    at_the_cut = end_of_commit(branch, "tree.branched")
    await expect(page.locator("#position")).to_have_text(f"Position {at_the_cut}")
    await page.keyboard.press(",")
    await expect(page.locator("#position")).to_have_text(f"Position {cut.data['position']}")
    await expect(costs).to_have_text(["$0.00", "$0.00"])


async def test_an_exported_page_lacks_what_only_the_source_did_after_the_cut(page, path):
    _, branch = await changed_buyer(path)
    assert "Bought wheat." in str(events(branch, "source.stored"))
    packed = re.search(r'id="packed"[^>]*>([^<]*)', exported(branch).read_text())[1]
    data = gzip.decompress(b64decode(packed)).decode()
    assert "Bought rye." in data and "Bought wheat." not in data and path not in data

    await page.goto(exported(path).as_uri())
    await expect(page.get_by_role("treeitem")).to_have_count(3)
    await expect(page.locator(".of-branch:visible, .cut")).to_have_count(0)


async def test_an_approval_that_was_open_at_the_cut_is_shown_as_dropped(page, path):
    source = await Bakery(needs_approval=True).bake(path)
    at = end_of_commit(source, "approval.requested")
    await page.goto(exported(await Bakery(needs_approval=True).branch(source, at=at)).as_uri())
    await choose(page, "buyer")
    await page.get_by_role("button", name="after position").click()
    await expect(page.locator(".ruling .badge").last).to_have_text("dropped")
    await expect(page.get_by_role("tree")).not_to_contain_text("needs approval")
    await page.get_by_role("tab", name="Authority").click()
    await expect(page.get_by_role("tabpanel")).to_contain_text("writes or executes needs approval")


async def test_the_roots_transcript_lists_the_skipped_inputs(page, path):
    source, change = await interrupted_source(path), retinue.Change(agent="slow", prompt="Run.")
    await retinue.branch(source, "lead", into=f"{path}.branch", change=change, model=Script())
    await page.goto(exported(f"{path}.branch").as_uri())
    skipped = page.locator(".remark", has_text="Skipped inputs of the source")
    await expect(skipped).to_contain_text("interrupting 'slow'")
