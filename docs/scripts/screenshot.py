"""Takes the screenshot of the viewer that the manual shows, docs/images/viewer.png.

Run it with `python docs/scripts/screenshot.py`. It needs the `dev` extra and Chromium.

The model and its prices are scripted. Everything else is real: the tree runs in a process that is
killed midway, and a second process finishes the work.
"""

import asyncio
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

import retinue
from retinue.testing import Reply, Request, ScriptedModel, call

FINDINGS = {
    "test_refunds": "1 failed: a retried refund is paid twice",
    "test_refunds -k retry": "4 passed",
}


@retinue.tool(effect="read")
async def search(query: str) -> str:
    """Search the code."""
    return f"3 matches for {query}"


@retinue.tool(effect="execute", idempotent=True)
async def run_tests(target: str) -> str:
    """Run some of the tests."""
    await asyncio.sleep(0.3)
    return FINDINGS.get(target, "All passed")


@retinue.tool(effect="write", needs_approval=True)
async def apply_patch(path: str) -> str:
    """Apply the prepared patch."""
    return f"Patched {path}"


def ask(label: str, prompt: str, background: bool = False) -> object:
    return call("subagent", description=label, prompt=prompt, run_in_background=background)


def reading(*queries: str, answer: str, pace: float) -> list[tuple[float, object]]:
    return [*((pace, call("search", query=query)) for query in queries), (pace, answer)]


# The script of each agent, by label. A step is the seconds that the model takes, and its reply.
# When a script runs out, its last step repeats.
STEPS = {
    "release 4.2": [
        (
            0.6,
            [
                ask("review payments", "Review the changes to payments since 4.1.", True),
                ask("check migrations", "Check that every migration can be undone.", True),
                ask("audit dependencies", "Look for advisories and licence changes.", True),
            ],
        ),
        (0.5, "Three reviews are under way."),
        (0.4, "Noted."),
        (0.4, "Noted."),
        (0.4, "Noted."),
        (0.5, ask("write release notes", "Draft the notes for 4.2.")),
        (0.6, "4.2 is ready. One double refund was found and fixed."),
    ],
    "review payments": [
        (
            0.6,
            [
                ask("card capture", "Review capture.py."),
                ask("refunds", "Review refunds.py. Can a retry pay twice? Fix what you find."),
                ask("webhooks", "Review the webhook handlers."),
            ],
        ),
        (0.7, "One bug, now fixed: a retried refund was paid twice."),
    ],
    "card capture": reading("capture(", "Decimal", answer="Nothing to change.", pace=0.7),
    "refunds": [
        (0.7, call("search", query="def issue_refund")),
        (0.8, call("run_tests", target="test_refunds")),
        (
            2.4,
            [
                "A retry pays twice: the idempotency key is made anew on each attempt.",
                call("apply_patch", path="payments/refunds.py"),
            ],
        ),
        (0.6, call("run_tests", target="test_refunds -k retry")),
        (0.7, "Fixed. The key now comes from the refund's id, and the retry tests pass."),
    ],
    "webhooks": [
        (0.7, [ask("signatures", "Are all verified?"), ask("replay window", "How long is it?")]),
        (0.8, "Signatures are verified, and replays are refused after five minutes."),
    ],
    "signatures": reading("verify_signature", answer="All are verified.", pace=0.6),
    "replay window": reading("timestamp", "tolerance", "nonce", answer="Five minutes.", pace=0.8),
    "check migrations": [
        (0.9, [ask(name, "Try it both ways.") for name in ("0041 ledger", "0042 index")]),
        (0.5, call("report", message="0041 and 0042 can be undone.")),
        (0.8, ask("0043 currency", "Try it both ways.")),
        (0.6, "All three can be undone."),
    ],
    "0041 ledger": reading("0041", answer="Reversible.", pace=0.5),
    "0042 index": reading("0042", "CONCURRENTLY", answer="Reversible.", pace=0.45),
    "0043 currency": reading("0043", "currency", answer="Reversible.", pace=0.6),
    "audit dependencies": [
        (0.4, [ask("advisories", "Any that affect us?"), ask("licences", "Any that changed?")]),
        (0.5, ask("licences, direct only", "Only the direct dependencies.")),
        (0.4, "No advisories, and no licence has changed."),
    ],
    "advisories": reading("lock file", answer="None.", pace=0.5),
    "licences": [(0.7, call("search", query="License:")), (0.7, "The 412 packages are")],
    "licences, direct only": reading("License:", answer="None changed.", pace=0.4),
    "write release notes": reading("CHANGELOG", answer="Drafted.", pace=0.6),
}


async def respond(request: Request, *, doomed: bool) -> Reply:
    steps = STEPS[request.label]
    seconds, said = steps[min(request.step, len(steps) - 1)]
    await asyncio.sleep(seconds)
    if doomed and (request.label, request.step) == ("refunds", 2):
        os.kill(os.getpid(), signal.SIGKILL)
    heard, written = 5_200 + 3_100 * request.step, int(900 * seconds)
    usage = retinue.Usage(heard, heard * 2 // 3, 0, written, heard * 1.2e-6 + written * 15e-6)
    cut = (request.label, request.step) == ("licences", 1)
    return Reply(said, "length" if cut else "stop", usage)


async def on_call(approval: retinue.Approval) -> bool:
    await asyncio.sleep(0.5)
    return True


async def release(store: Path, doomed: bool) -> None:
    async with retinue.open(
        store,
        model=ScriptedModel(partial(respond, doomed=doomed), priced=True),
        tools=[search, run_tests, apply_patch],
        policy=retinue.Policy(allow=("run_tests",)),
        approver=on_call,
    ) as engine:
        lead = await engine.root("release 4.2")
        await lead.run("Is 4.2 ready to ship?", key="4.2")


def attempt(store: Path, doomed: bool) -> None:
    asyncio.run(release(store, doomed))


def crash_and_recover(store: Path) -> None:
    for doomed in (True, False):
        process = multiprocessing.get_context("spawn").Process(target=attempt, args=(store, doomed))
        process.start()
        process.join()


def photograph(store: Path, target: Path) -> None:
    command = [sys.executable, "-m", "retinue.cli", "ui", "--json", "--store", str(store)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as viewer, sync_playwright() as driver:
        try:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            size = {"width": 1280, "height": 740}
            page = browser.new_page(viewport=size, device_scale_factor=1.25, color_scheme="dark")
            page.goto(json.loads(viewer.stdout.readline())["url"])
            page.get_by_title("refunds", exact=True).click()
            page.get_by_text("Its engine crashed").wait_for()
            page.get_by_role("tree").blur()
            page.keyboard.press("[")
            page.locator("#latest[aria-pressed=false]").wait_for()
            page.screenshot(path=target)
        finally:
            viewer.terminate()


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        crash_and_recover(Path(folder, "agents.db"))
        photograph(Path(folder, "agents.db"), Path(__file__).parents[1] / "images/viewer.png")
