"""Tests what the live tree says about agents, read from the store as another process would."""

import asyncio
import time
from contextlib import closing

import pytest

import retinue
from retinue.adapters.store.one_tree import live_engines
from retinue.adapters.store.opening import open_store
from retinue.adapters.store.sql import SqlStore
from retinue.projections.resume import SNAPSHOT_EVERY
from retinue.projections.views.progress import ProgressFollower
from retinue.testing import call
from support.script import Gate, Script, eventually, foreground
from support.stores import agents, edit


class Watcher:
    """Follows one tree through its own connection to the store."""

    def __init__(self, store, root_id, limit=20):
        self._store, self._follower, self._limit = store, ProgressFollower([root_id]), limit

    def look(self, later=0):
        with closing(open_store(self._store, "read")) as store, store.reading():
            now = time.time() + later
            return self._follower.look(store, live_engines(store), now, self._limit)

    def words(self):
        shown = self.look().shown
        return {each.row.label: f"{each.doing.state} {each.doing.detail}".strip() for each in shown}

    async def sees(self, **expected):
        await eventually(lambda: expected.items() <= self.words().items())


@retinue.tool(effect="read")
async def hang(note: str) -> str:
    """Never returns."""
    return await asyncio.Future()


@retinue.tool(effect="read")
async def tick() -> str:
    """Returns at once."""
    return "tock"


async def test_each_agent_is_described_by_its_present_work(store, tmp_path):
    write = call("Write", file_path=str(tmp_path.resolve() / "src/menu.py"), content="x")
    model = Script(
        lead=[[foreground(each) for each in ("writer", "runner", "asker", "quick")]],
        writer=[write, Gate()],
        runner=[[call("hang", note="first"), call("hang", note="second")]],
        asker=[call("Bash", command="make deploy")],
    )
    options = {"workspace": tmp_path, "policy": retinue.Policy(mode="acceptEdits")}
    options |= {"tools": ["Write", "Bash", hang], "config": {"defer_approvals": True}}
    async with retinue.open(store, model=model, drain_timeout=0, **options) as engine:
        lead = await engine.root("lead")
        await lead.submit("Go.")
        await (watcher := Watcher(store, lead.id)).sees(
            lead="waiting for 3 children",
            writer="thinking after Write src/menu.py",
            runner="hang (+1 more) first",
            asker="needs approval · Bash make deploy",
            quick="completed",
        )
        seconds = {each.row.label: each.seconds for each in watcher.look(later=1000).shown}
        assert seconds["quick"] < 1000 <= seconds["writer"]
    assert watcher.words()["writer"] == "stranded"


async def test_an_outside_provider_shows_its_latest_call(path):
    async def outsider(task):
        task.did("Bash", {"command": "pytest -q"})
        await asyncio.Future()

    async with retinue.open(path, providers={"outsider": outsider}) as engine:
        lead = await engine.root("lead")
        await lead.start_job("Go.", provider="outsider", label="job")
        await (watcher := Watcher(path, lead.id)).sees(job="working · Bash pytest -q")
        assert watcher.look().unfinished == 1


async def test_a_crowded_screen_keeps_the_agents_that_need_a_person(path, tmp_path):
    children = [*(f"done{n}" for n in range(4)), *["busy"] * 4, "middle"]
    model = Script(
        lead=[[foreground(each) for each in children]],
        busy=[Gate()],
        middle=[foreground("asker")],
        asker=[call("Bash", command="make")],
    )
    options = {"workspace": tmp_path, "tools": ["Bash"], "config": {"defer_approvals": True}}
    async with retinue.open(path, model=model, **options) as engine:
        lead = await engine.root("lead")
        await lead.submit("Go.")
        await (watcher := Watcher(path, lead.id, limit=4)).sees(
            lead="waiting for 6 descendants", asker="needs approval · Bash make"
        )
        progress = watcher.look()
    assert [each.row.label for each in progress.shown] == ["lead", "busy", "busy", "asker"]
    assert (progress.shown[-1].shown_under, progress.agents) == (lead.id, 11)


async def test_a_look_does_not_read_a_long_history(path, monkeypatch):
    gate, read, stream = Gate(), [], SqlStore.stream

    def counting(*arguments):
        read.extend(rows := stream(*arguments))
        return rows

    model = Script(lead=[*[[call("tick")] * 10] * 30, gate])
    async with retinue.open(path, model=model, tools=[tick]) as engine:
        lead = await engine.root("lead")
        await lead.submit("Go.")
        await gate.reached.wait()
        monkeypatch.setattr(SqlStore, "stream", counting)
        (first,) = (watcher := Watcher(path, lead.id)).look().shown
        assert (first.doing.state, first.seconds > 0) == ("thinking", True)
        assert len(read) < 1.2 * SNAPSHOT_EVERY < max(row.version for row in read) / 2
        read.clear()
        assert (watcher.words(), read) == ({"lead": "thinking after tick"}, [])


@pytest.mark.parametrize("label", ["lead", "child"])
async def test_a_damaged_agent_does_not_hide_the_others(path, label):
    async with retinue.open(path, model=Script(lead=[foreground("child"), "done"])) as engine:
        await (lead := await engine.root("lead")).run("Go.")
    edit(path, agents(path)[label].id, 1, b"depth", b"deqth")
    states = {each.row.label: each.doing.state for each in Watcher(path, lead.id).look().shown}
    assert states == {"lead": "completed", "child": "completed"} | {label: "damaged"}
