"""Tests teams whose members run in different processes."""

import os
from collections import Counter

import pytest

import retinue
from retinue.adapters.placement.panes import server_of
from support import crew
from support.script import Script
from support.stores import agents, events

pytestmark = pytest.mark.slow


@pytest.mark.contract("TEAM-4", "TEAM-5", "TEAM-6")
async def test_three_teammates_in_three_places_finish_a_board_and_shut_down(store, tmux, tmp_path):
    async with retinue.open(store, app=crew.APP) as engine:
        lead = await engine.root("lead", team=True)
        team, folder = lead.team, str(tmp_path)
        await team.spawn_teammate("ada", folder)
        await team.spawn_teammate("bob", folder, placement="process", plan_required=True)
        await team.spawn_teammate("cy", folder, placement="pane")
        for owner, after in (("ada", []), ("bob", [1]), ("cy", [1]), (None, [2, 3])):
            await team.create_task("Build", owner=owner, blocked_by=after)
        assert (await lead.run("See it through.")).status == "completed"
        status = await team.status()
    assert [task.result for task in status.tasks] == [f"Built {n}." for n in (1, 2, 3, 4)]
    assert {each.state for each in status.teammates} == {"left"}
    assert {row.status for row in agents(store).values()} == {"completed"}
    plans = [each.type for each in events(store, agent="bob") if each.type.startswith("plan.")]
    assert plans[1:] == ["plan.submitted", "plan.refused", "plan.submitted", "plan.approved"]
    built = [line.split() for line in (tmp_path / "built").read_text().splitlines()]
    assert (built[0][0], built[3][0], len(built)) == ("1", "4", 4)
    where = {task: (int(pid) == os.getpid(), in_tmux) for task, pid, in_tmux in built}
    assert [where[task] for task in "123"] == [(True, "False"), (False, "False"), (False, "True")]
    assert tmux("-L", server_of(lead.id), "list-panes", "-a") == ""
    with retinue.read(store) as reader:
        assert (reader.verify().ok, reader.replay().divergence) == (True, None)


@pytest.mark.contract("TEAM-4")
async def test_of_eight_processes_that_race_for_a_task_exactly_one_wins_each_time(store, cli):
    names, tasks = [f"racer{n}" for n in range(8)], 15
    async with retinue.open(store, model=Script()) as engine:
        team = (await engine.root("lead", team=True)).team
        for _ in range(tasks):
            await team.create_task("Contested")
        for name in names:
            await team.spawn_teammate(name, "Stand by.")
        await team.wait()
    racers = [cli.fork(crew.race_for_tasks, store, name, len(names), tasks) for name in names]
    outcomes = {name: racer.wait().out.split() for name, racer in zip(names, racers, strict=True)}
    won = Counter(each for outcome in outcomes.values() for each in outcome)
    assert won == {"lost": 7 * tasks} | {str(task): 1 for task in range(1, tasks + 1)}
    with retinue.read(store) as reader:
        assert all(str(task.id) in outcomes[task.owner] for task in reader.team("lead").tasks)
