"""The browser that a module's tests share. Such tests need the marks in `BROWSER_TEST`."""

from pathlib import Path

import pytest_asyncio
from playwright.async_api import async_playwright, expect

from support.script import PATIENCE

CHROMIUM = Path("/usr/bin/chromium")
# Chromium would start processes for its address bar and a spare renderer with every new page, which
# doubles the page's cost.
UNUSED_FEATURES = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,"
    "PreloadTopChromeWebUI,SpareRendererForSitePerProcess"
)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(lacking):
    expect.set_options(timeout=PATIENCE * 1000)
    if not CHROMIUM.exists():
        lacking("Chromium")
    async with async_playwright() as driver:
        flags = [f"--disable-features={UNUSED_FEATURES}"]
        yield (browser := await driver.chromium.launch(executable_path=CHROMIUM, args=flags))
        await browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def new_page(browser):
    """A function that opens a page with its own history, cookies and storage.

    An uncaught error or a Content Security Policy violation fails the test.
    """
    errors = []

    async def open_page(**options):
        page = await browser.new_page(**options)
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
        return page

    yield open_page
    for context in browser.contexts:
        await context.close()
    assert errors == []


@pytest_asyncio.fixture(loop_scope="module")
async def page(new_page):
    return await new_page()
