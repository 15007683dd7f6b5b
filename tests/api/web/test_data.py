"""Tests the data that the viewer's server computes, against what a reader of the store sees."""

import json
from contextlib import closing
from dataclasses import asdict

import pytest

import retinue
from retinue.adapters.store import sql as sql_store
from retinue.adapters.store.opening import open_store
from retinue.projections.directory.fold import Directory
from retinue.web import agent_list, timeline, timeline_cache
from retinue.web.store_access import StoreAccess
from retinue.web.team_history import read_team_history
from support import crew
from support.script import Script, eventually, foreground, wait_for
from support.stores import agents, events, sql
from support.viewer import stall


async def fill(store, *names):
    model = Script(**{name: [foreground(f"{name}'s clerk"), "Done."] for name in names})
    async with retinue.open(store, model=model) as engine:
        for name in names:
            await (await engine.root(name)).run("Go.")


def reading(store):
    return StoreAccess(store).reading()


def commits_of(cache, store, root_id):
    commits, edition, more = [], "", True
    while more:
        with reading(store) as opened:
            batch = cache.since(opened, root_id, edition, len(commits))
        commits, edition, more = commits + batch.commits, batch.edition, batch.more
    return [json.loads(each) for each in commits]


async def test_a_trees_timeline_is_its_part_of_the_stores_as_the_tree_grows(store, monkeypatch):
    monkeypatch.setattr(timeline, "EVENTS_AT_ONCE", 7)
    with closing(timeline_cache.TimelineCache()) as cache:
        for _ in range(2):
            await fill(store, "north", "south")
            south = agents(store)["south"].id
            own = {event.position for event in events(store) if event.root == south}
            whole = [each for each in commits_of(cache, store, None) if each["position"] in own]
            assert commits_of(cache, store, south) == whole and whole[-1]["position"] == max(own)


async def test_the_timeline_of_an_erased_tree_is_not_kept(path):
    await fill(path, "north", "south")
    north, south = (agents(path)[name].id for name in ("north", "south"))
    with closing(timeline_cache.TimelineCache()) as cache:
        commits_of(cache, path, north)
        async with retinue.open(path, model=Script()) as engine:
            await engine.erase("north")
        commits_of(cache, path, south)
        assert list(cache._timelines) == [south]
        with pytest.raises(retinue.NotFound):
            commits_of(cache, path, north)


@pytest.mark.slow
async def test_the_agent_list_misses_nothing_that_happens_between_its_pages(cli, path, monkeypatch):
    monkeypatch.setattr(agent_list, "AGENTS_AT_ONCE", 2)
    monkeypatch.setattr(agent_list, "EVENTS_AT_ONCE", 5)
    listed, crashes, cursor = {}, [], ""

    def read_page():
        nonlocal cursor
        with reading(path) as store:
            page = agent_list.list_agents(store, cursor)
        cursor = page.cursor
        listed.update({each.id: each for each in page.agents})
        crashes.extend(page.crashes)
        return page

    await fill(path, "north", "south")
    doomed = cli.fork(stall, path)
    wait_for(lambda: doomed.out)
    doomed.kill()
    assert read_page().restart
    await fill(path, "north", "west")
    async with retinue.open(path, model=Script()) as engine:
        await (await engine.root("lead")).run("Bake.", key="once")
    for _ in ("crashed after the first page", "crashed before it"):
        while read_page().more:
            pass
        expected = {it.id: (it.label, it.activity, it.status) for it in agents(path).values()}
        assert {it.id: (it.label, it.activity, it.status) for it in listed.values()} == expected
        assert crashes == [agents(path)["lead"].id]
        listed, crashes, old, cursor = {}, [], cursor, ""

    await fill(other := f"{path}.other", "east")
    with reading(other) as store:
        assert agent_list.list_agents(store, old).restart


async def test_a_store_of_another_release_is_folded_once_and_not_for_each_request(
    path, monkeypatch
):
    await fill(path, "north")
    sql(path, "UPDATE retinue_projections SET version = 'another'")
    starts, catch_up = [], sql_store.catch_up
    monkeypatch.setattr(sql_store, "catch_up", lambda *it: starts.append(it[2]) or catch_up(*it))
    with closing(StoreAccess(path)) as access:
        for _ in range(3):
            with access.reading() as store:
                assert len(agent_list.list_agents(store, "").agents) == 2
    assert starts.count(0) == 1


@pytest.mark.slow
async def test_the_teams_history_gives_what_retinue_team_shows_at_every_commit(path, tmp_path):
    async with retinue.open(path, **crew.options) as engine:
        lead = await engine.root("lead", team=True)
        for name in crew.NAMES:
            await lead.team.spawn_teammate(name, str(tmp_path), plan_required=name == "ada")
        for task in range(4):
            await lead.team.create_task(f"Part {task}", blocked_by=[task] if task else [])
        await eventually(lambda: len(events(path, "task.completed")) == 4)
        await lead.team.close()
        await lead.team.create_task("Another team's task")
    with closing(open_store(path, "read")) as store, store.reading():
        changes = read_team_history(store, Directory(store).get(lead.id)).changes
    assert len(events(path, "team.opened")) == 2

    parts = {part: {} for part in ("team", "names", "states", "tasks", "unread")}
    ends = {event.commit: event.position for event in events(path)}.values()
    with retinue.read(path) as reader:
        for position in (end for end in ends if changes and changes[0].position <= end):
            while changes and changes[0].position <= position:
                change = changes.pop(0)
                if change.value == "open":
                    parts |= {"names": {}, "tasks": {}}
                parts[change.part][change.key] = change.value
            with reader.at(position) as past:
                team = past.team(lead.id)
            assert (parts["team"]["state"] == "closed") == team.closed
            assert tuple(parts["tasks"].values()) == team.tasks
            assert [
                (name, *asdict(parts["states"][it]).values()) for it, name in parts["names"].items()
            ] == [(it.name, it.state, it.planning, it.open_requests) for it in team.teammates]
            inboxes = {lead.id: team.unread} | {it.agent_id: it.unread for it in team.teammates}
            assert {key for key, it in parts["unread"].items() if it and it.to in inboxes} == {
                mail.id for inbox in inboxes.values() for mail in inbox
            }
