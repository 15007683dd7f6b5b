"""Starts the web viewer, and sends it HTTP requests without a browser."""

import asyncio
import json
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import parse_qs, urlsplit

import retinue
from retinue.cli import main
from support.script import PATIENCE, Script, wait_for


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
        """Sends one request, and returns the response's status, headers and body."""
        with closing(HTTPConnection("127.0.0.1", self.port, PATIENCE)) as connection:
            connection.request(method, target, headers=headers)
            response = connection.getresponse()
            return response.status, response.headers, response.read().decode()

    def log(self, start=0, edition=""):
        return json.loads(self.ask(f"/log?token={self.token}&start={start}&edition={edition}")[2])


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


async def choose(page, label):
    """Clicks an agent's name. Elsewhere in its row, a click could hit a mark of the timeline."""
    await page.get_by_role("treeitem").get_by_title(label, exact=True).click()
