"""Measures how long the viewer takes to open a store of many trees, and prints Markdown.

It needs Chromium. Each sample starts a new `retinue ui`, so that the server has nothing cached, and
is timed in a real browser from the request for the page.
"""

import argparse
import asyncio
import json
import shutil
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from playwright.sync_api import sync_playwright
from run import positive, print_table

import retinue
from retinue.testing import Reply, ScriptedModel, call

AT_ONCE = 200
# This child is in the middle of the store. It is the costliest, and its answer has a rare word.
NEEDLE = "saffron buyer"


def respond(request):
    """A root answers at once, unless its prompt names a child to ask first."""
    usage = retinue.Usage(1000, 0, 0, 200, 5.0 if request.label == NEEDLE else 0.01)
    prompt = request.messages[0].text
    if prompt.startswith("Ask ") and request.step == 0:
        return Reply(call("subagent", description=prompt[4:], prompt="Go."), usage=usage)
    return Reply("Crocus." if request.label == NEEDLE else "Done.", usage=usage)


async def fill(store, trees):
    """Runs the trees. Every tenth root has a child."""
    numbers = iter(range(trees))
    async with retinue.open(store, model=ScriptedModel(respond, priced=True)) as engine:

        async def run_some():
            for number in numbers:
                child = NEEDLE if number == trees // 2 else number % 10 == 9 and "clerk"
                root = await engine.root(f"order {number}")
                await root.run(f"Ask {child}" if child else "Go.")

        await asyncio.gather(*(run_some() for _ in range(AT_ONCE)))


@contextmanager
def served(store):
    command = [sys.executable, "-m", "retinue.cli", "ui", "--json", "--store", store]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as viewer:
        try:
            yield json.loads(viewer.stdout.readline())["url"]
        finally:
            viewer.terminate()


def wait_for_text(page, selector, text):
    """Waits until the first match of the selector has the text, looking at every frame."""
    condition = "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"
    page.wait_for_function(condition, arg=[selector, text], timeout=120_000)


def steps(page, url, trees):
    """Yields the name and the seconds of each thing that a reader waits for."""
    began = perf_counter()
    page.goto(url)
    wait_for_text(page, "#page", "Run completed")
    yield "Opening, to the first tree and its transcript", perf_counter() - began
    page.wait_for_function("() => document.getElementById('caveat').hidden", timeout=120_000)
    yield "Opening, to every tree's row and the store's totals", perf_counter() - began

    began = perf_counter()
    page.dispatch_event("#by-cost", "click")
    wait_for_text(page, "#rows .name", f"order {trees // 2}")
    yield "Sorting all trees by cost", perf_counter() - began

    began = perf_counter()
    page.dispatch_event("#rows .name", "click")
    wait_for_text(page, "#page", NEEDLE)
    yield "Opening another tree", perf_counter() - began

    began = perf_counter()
    page.fill("#filter", "clerk")
    wait_for_text(page, "#rows > :nth-child(2)", "clerk")
    yield "Filtering all agents", perf_counter() - began

    began = perf_counter()
    page.fill("#filter", "crocus")
    wait_for_text(page, "#hits", "Crocus")
    yield "Searching all transcripts, with the pause after typing", perf_counter() - began


def measure(store, trees, samples):
    taken = defaultdict(list)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(samples):
            with served(store) as url, browser.new_page() as page:
                for name, seconds in steps(page, url, trees):
                    taken[name].append(seconds)
    return taken


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=positive, default=20_000)
    parser.add_argument("--samples", type=positive, default=5)
    options = parser.parse_args()
    if options.trees < 100:
        parser.error("--trees must be at least 100")
    with TemporaryDirectory() as folder:
        store = str(Path(folder, "store.db"))
        asyncio.run(fill(store, options.trees))
        with retinue.read(store) as reader:
            agents = len(reader.agents())
        taken = measure(store, options.trees, options.samples)
    print_table(
        [f"{options.trees:,} trees with {agents:,} agents, on SQLite", "Median", "Slowest"],
        ([name, f"{median(it):.2f} s", f"{max(it):.2f} s"] for name, it in taken.items()),
    )


if __name__ == "__main__":
    main()
