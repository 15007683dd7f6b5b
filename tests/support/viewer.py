"""Starts the web viewer, fills stores for it, and finds things on its page."""

import asyncio
import json
import os
import sys
import time
from concurrent.futures import Executor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest

import retinue
from retinue.adapters.host.local import LocalHost
from retinue.adapters.store.leases import Leases
from retinue.adapters.store.opening import open_store
from retinue.bootstrap.options import sanitizer_for
from retinue.cli import main
from retinue.cli.ui import html
from retinue.domain.events.imported_items import ExternalName, ForeignLog, ImportedPrompt
from retinue.engine.importing.importer import import_logs
from retinue.engine.ports import Ports
from retinue.testing import Reply, call
from support.script import PATIENCE, Script, eventually, foreground, wait_for

# The marks of a test that uses `page`. A module's tests share one browser, and so one event loop.
BROWSER_TEST = (pytest.mark.slow, pytest.mark.asyncio(loop_scope="module"))


class Served:
    """A running `retinue ui` process, with its URL and its token."""

    def __init__(self, cli, store):
        self.process = process = cli.start("ui", "--json", "--store", store)
        wait_for(lambda: process.out.endswith("\n") or process.status is not None)
        assert process.status is None, process.err
        self.url = process.json["url"]
        address = urlsplit(self.url)
        self.port, [self.token] = address.port, parse_qs(address.query)["token"]
        self.origin = f"http://{address.netloc}/"

    def ask(self, target, method="GET", **headers):
        """Sends one request with the token, and returns the response's status, headers and body.

        A header whose value is None is left out.
        """
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        headers = {name: value for name, value in headers.items() if value is not None}
        with closing(HTTPConnection("127.0.0.1", self.port, PATIENCE)) as connection:
            connection.request(method, target, headers=headers)
            response = connection.getresponse()
            return response.status, response.headers, response.read().decode()

    def get(self, route, **query):
        status, _, body = self.ask(f"{route}?{urlencode(query)}")
        assert status == 200, body
        return json.loads(body)

    def log(self, start=0, edition="", root=""):
        return self.get("/log", start=start, edition=edition, root=root)


def ui_without_its_extra():
    """Runs `retinue ui` as if uvicorn were not installed."""
    sys.modules["uvicorn"], sys.argv = None, ["retinue", "ui"]
    main()


def stall(store):
    """Runs a root whose model never answers, and prints "asked" when the model is called."""

    async def respond(request):
        print("asked", flush=True)
        await asyncio.Event().wait()

    async def run():
        async with retinue.open(store, model=Script(lead=[respond])) as engine:
            await (await engine.root("lead")).run("Bake.", key="once")

    asyncio.run(run())


def exported(store, folder=None):
    """Exports the store as a page, by default beside it, and returns the page's address."""
    html(target := Path(folder or Path(store).parent, "agents.html"), store)
    return target.as_uri()


@retinue.tool(effect="read")
async def weigh(item: str) -> str:
    """Weigh something."""
    return f"Weighed {item}"


@retinue.tool(effect="write", needs_approval=True)
async def pay(cents: int) -> str:
    """Pay a supplier."""
    return f"Paid {cents}."


def priced(said, dollars=0.25, tokens=1000):
    """Returns a reply with a cost. If `dollars` is None, the reply has no price."""
    return Reply(said, usage=retinue.Usage(tokens, 0, 0, 200, dollars))


def weighing(first, steps):
    """Returns steps that each say their number and weigh nine sacks, which makes ten lines."""
    return [
        [f"Step {step}.", *(call("weigh", item=f"sack {step}/{sack}") for sack in range(9))]
        for step in range(first, first + steps)
    ]


def buying(approver="defer"):
    """Returns the options of an engine in which "lead" asks "buyer", who needs an approval."""
    model = Script(lead=[foreground("buyer"), "Baked."], buyer=[call("pay", cents=900), "Bought."])
    return {"model": model, "tools": [pay], "approver": approver}


async def undecided(approval):
    await asyncio.Event().wait()


def await_approval(store):
    """Runs the tree of `buying` with an approver that never answers. Prints "asked" by then."""

    async def run():
        async with retinue.open(store, **buying(undecided)) as engine:
            await (await engine.root("lead")).submit("Bake.", key="once")
            await eventually(engine.approvals)
            print("asked", flush=True)
            await asyncio.Event().wait()

    asyncio.run(run())


def import_old_sessions(store, names):
    """Imports a session for each name, with one prompt from 100 seconds into 1970."""
    told = [ImportedPrompt(1, 100, "Long ago.")]
    with closing(open_store(store, "create")) as opened:
        ports = Ports(opened, Leases(opened), Executor(), time.time, os.urandom, LocalHost())
        for name in names:
            log = ForeignLog("codex", ExternalName(name), (), name, 100, name, 1, told.__iter__)
            import_logs(ports, sanitizer_for({}), [log])


def row(page, label):
    return page.get_by_role("treeitem").filter(has=page.get_by_title(label, exact=True))


async def choose(page, label):
    """Clicks an agent's name. Elsewhere in its row, a click could hit a mark of the timeline."""
    await page.get_by_role("treeitem").get_by_title(label, exact=True).click()
