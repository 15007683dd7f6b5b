"""Writes the golden stores of the present format: `PYTHONPATH=tests python tests/golden/make.py`.

It writes only the folders that are absent. The folders of a released format never change.
"""

import asyncio
import os
import re
import shutil
import time
from concurrent.futures import Executor
from contextlib import chdir, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic_core import to_json

import retinue
from retinue.adapters.host.local import LocalHost
from retinue.adapters.store.leases import Leases
from retinue.adapters.store.opening import open_store
from retinue.bootstrap.options import sanitizer_for
from retinue.domain.decisions import placement
from retinue.domain.events.codec import FORMAT
from retinue.domain.events.imported_items import (
    ExternalName,
    ForeignLog,
    Identities,
    ImportedPrompt,
    ImportedResponse,
    ImportedUsage,
    Location,
)
from retinue.domain.values.messages import Text
from retinue.engine.importing.importer import import_logs
from retinue.engine.ports import Ports
from retinue.scenarios import format
from retinue.testing import Reply
from support import unfinished
from support.golden import GOLDEN, OPTIONS, dump
from support.postgres import Cluster
from support.script import Gate, Script, eventually, play
from support.stores import sql

SCENARIOS = [
    *(
        "approvals",
        "budget-tokens",
        "hooks",
        "hook-sends-back",
        "long-conversation",
        "mcp-servers",
        "outside-asks",
    ),
    *("placed-remotely", "reports", "team-board", "team-chatter", "team-closed"),
    *("team-owner-fails", "retries", "queued-nested", "rate-limited", "resume-failed"),
    *("waits-procedure", "waits-nested", "approval-changed", "steering", "worktree-removed"),
]


async def branched_work(store):
    """A branch with one changed child. Its unread notices keep it from being archived."""
    options = {"model": Script()}
    with TemporaryDirectory() as folder, chdir(folder):  # The branch records its source's name.
        async with retinue.open("source.db", **options) as engine:
            lead = await engine.root("branched")
            for label in ("changed", "unchanged"):
                await lead.wait((await lead.start_job("Go.", label=label)).id)
        change = retinue.Change(agent="changed", instructions="Be brief.")
        await retinue.branch("source.db", "branched", into=store, change=change, **options)


async def archived_work(store):
    async with retinue.open(store, **OPTIONS) as engine:
        await (await engine.root("archived")).delegate("Go.")
        with TemporaryDirectory() as folder:
            await engine.archive(folder, older_than="0s")


async def finished_work(store):
    async with retinue.open(store, **OPTIONS) as engine:
        talker = await engine.root("talker")
        await talker.run(["Look.", retinue.Attachment(bytes(range(256)), "image/png")])
        for turn in range(36):  # Enough for a snapshot.
            await talker.run(f"Turn {turn}.", key=str(turn))

        loop = await engine.root("loop")
        await loop.record("lot", lambda: 17)
        await loop.tools()[0].call({"description": "lent", "prompt": "Go."}, key="call")
        await loop.wait((await loop.spawn("Sleep.", label="sleeper")).id)

        team = (await engine.root("crew", team=True)).team
        await team.spawn_teammate("ada", "Wait.")
        request = await team.request_shutdown("ada")
        await team.acting_as("ada").answer_shutdown(request, approve=False, reason="Not yet.")
        await team.wait()

        erased = await engine.root("erased")
        await erased.delegate("Go.")
        await engine.erase(erased, by="officer", reason="a request")


async def unfinished_work(store):
    for _ in range(2):
        async with retinue.open(store, model=Script(suspended=[gate := Gate()])) as engine:
            await (await engine.root("suspended")).submit("Go on.", key="once")
            await gate.reached.wait()
    async with retinue.open(store, **OPTIONS) as engine:
        await engine.root("queued")
        await (await engine.root("asking", metadata={"customer": "c1"})).submit("Refund me.")
        await eventually(engine.approvals)
    async with retinue.open(store) as engine:
        queued = await engine.root("queued")
        await queued.submit("When you can.")
        await engine._runtime._writer.execute(
            "recover",
            lambda unit: placement.decline(unit, unit.agent(queued.id), "it lacks a model"),
        )


async def deployed_work(store):
    """A child whose tool is renamed by a deploy, and a one-shot child that is resumed."""

    def search(query: str) -> str:
        """Searches."""
        return query

    model = Script(wordy=[Reply("And so", finish="length")])
    async with retinue.open(store, model=model, tools=[search]) as engine:
        lead = await engine.root("deployed")
        await lead.wait((child := await lead.spawn("Hello.")).id)
        await lead.resume((await lead.delegate("Go.", label="wordy")).agent_id)
    renamed = retinue.tool(name="web_search", aliases=["search"])(search)
    async with retinue.open(store, model=model, tools=[renamed]) as engine:
        lead = await engine.find("deployed")
        await lead.result(await lead.send_message(child.id, "Again."))


def import_in_two_parts(store):
    said = ImportedResponse(2, 102, "a", "small", (Text(text="Hello."),))
    items = [
        ImportedPrompt(1, 101, "Hello."),
        said,
        ImportedUsage(3, 103, retinue.Usage(10, 0, 0, 1)),
        ImportedUsage(3, 103, retinue.Usage(20, 0, 0, 2), model="large"),
    ]
    known = {"location": Location("/home/user/shop", "main"), "identities": Identities([2], [5])}
    with closing(open_store(store, "write")) as opened:
        ports = Ports(opened, Leases(opened), Executor(), time.time, os.urandom, LocalHost())
        for lines in (2, 3):
            read = [item for item in items if item.line <= lines].__iter__
            log = ForeignLog(
                "codex",
                ExternalName("session"),
                (),
                "imported",
                100,
                "a.jsonl",
                lines,
                read,
                **known,
            )
            import_logs(ports, sanitizer_for({}), [log])


def postgres_schema(file):
    with Cluster() as cluster:
        open_store(url := cluster.new_database(), "create").close()
        cluster.run("pg_dump", "--schema-only", "--no-owner", "--file=schema.sql", url)
        lines = (cluster._home / "schema.sql").read_text().splitlines(keepends=True)
    file.write_text("".join(line for line in lines if not re.match(r"--|\\|SET |SELECT |\n", line)))


def write_every_event(store):
    asyncio.run(branched_work(store))
    asyncio.run(archived_work(store))
    for file in (each for each in format.library() if each.stem in SCENARIOS):
        assert asyncio.run(play(format.load(file), store, name=file.stem)).ok
    asyncio.run(finished_work(store))
    asyncio.run(unfinished_work(store))
    asyncio.run(deployed_work(store))
    import_in_two_parts(store)


def write_crashed(store):
    """A copy that is taken while the engine runs is what SIGKILL would have left."""

    async def copy_while_running():
        async with unfinished.begin(running := f"{store}.running"):
            sql(running, "VACUUM INTO ?", store)

    asyncio.run(copy_while_running())
    sql(store, "DELETE FROM retinue_engines")  # A lease names the machine.


def write_suspended(store):
    async def begin_and_close():
        async with unfinished.begin(store):
            pass

    asyncio.run(begin_and_close())


def save(write, folder):
    with TemporaryDirectory() as temporary:
        write(store := str(Path(temporary, "store.db")))
        postgres_schema(schema := Path(temporary, "postgres.sql"))  # This may lack PostgreSQL.
        folder.mkdir()
        shutil.copy(schema, folder)
        dump(store, folder)
        with retinue.read(store) as reader:
            expected = {"digest": reader.verify().digest, "agents": reader.agents()}
    (folder / "expected.json").write_bytes(to_json(expected, indent=1) + b"\n")


def main():
    writers = {"": write_every_event, "-crashed": write_crashed, "-suspended": write_suspended}
    for suffix, write in writers.items():
        if not (folder := GOLDEN / f"format-{FORMAT}{suffix}").exists():
            save(write, folder)


if __name__ == "__main__":
    main()
