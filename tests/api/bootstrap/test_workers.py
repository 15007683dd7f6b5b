"""Tests `retinue worker` in real processes."""

import asyncio
import signal

import pytest

import retinue
from support.placed import APP, logged, start_worker
from support.script import eventually, reaches, rows
from support.stores import events, sql

pytestmark = pytest.mark.slow


def opened(store, **options):
    return retinue.open(store, app=APP, placement="remote", **options)


async def held(signals, times=1):
    file = signals / "held"
    await eventually(lambda: file.exists() and file.read_text().count("\n") >= times)
    return [int(pid) for pid in file.read_text().split()]


@pytest.mark.contract("PLC-3")
async def test_with_no_worker_a_run_is_queued_and_can_be_stopped(store, cli):
    async with opened(store) as engine:
        lead = await engine.root("lead")
        call = asyncio.create_task(lead.delegate("Go.", label="child"))
        row = await reaches(lead, "child", "queued")
        assert "waits for a worker" in cli("recover", "--store", store, "--app", APP, status=1).err
        await lead.stop(row.id)
        assert (await call).status == "killed"
    assert len({event.commit for event in events(store, agent="child")[:4]}) == 1
    assert events(store, "model.requested") == []


@pytest.mark.contract("PLC-3")
async def test_only_one_worker_takes_a_run_and_only_one_that_has_its_tools(store, cli):
    poor = start_worker(cli, store, app="support.placed:without_pay")
    async with opened(store) as engine:
        lead = await engine.root("lead")
        jobs = [await lead.start_job(str(n), label=f"child {n}") for n in range(20)]

        async def declined():
            return all(row.diagnostic for row in await lead.list_agents())

        await eventually(declined)
        row = (await rows(lead))["child 0"]
        assert (row.activity, "lacks the tool pay" in row.diagnostic) == ("queued", True)
        able = [start_worker(cli, store, "--concurrency", 2) for _ in range(2)]
        assert {(await lead.wait(job.id)).status for job in jobs} == {"completed"}
        assert {row.diagnostic for row in await lead.list_agents()} == {None}
    assert [len(events(store, each)) for each in ("run.claimed", "model.requested")] == [20, 20]
    assert logged(poor, "run.claimed") == []
    await eventually(lambda: sum(len(logged(each, "run.ended")) for each in able) == 20)
    assert cli("audit", "replay", "--json", "--store", store).json["ok"]


@pytest.mark.contract("PLC-6")
async def test_a_tree_of_depth_three_finishes_on_a_worker_with_one_slot(store, cli):
    start_worker(cli, store, "--concurrency", 1)
    result = cli(
        "run",
        "3",
        "--root",
        "lead",
        "--app",
        APP,
        "--placement",
        "remote",
        "--json",
        "--store",
        store,
    )
    assert (result.json["status"], result.json["output"].count("shop")) == ("completed", 8)


async def test_a_worker_makes_no_more_calls_at_once_than_its_concurrency(path, cli, tmp_path):
    start_worker(cli, path, "--concurrency", 2)
    async with opened(path) as engine:
        lead = await engine.root("lead")
        jobs = [await lead.start_job(str(tmp_path), label="holder") for _ in range(3)]
        await held(tmp_path, 2)
        assert [row.activity for row in await lead.list_agents()] == ["running"] * 2 + ["queued"]
        (tmp_path / "go").touch()
        assert [(await lead.wait(job.id)).output for job in jobs] == ["Let go."] * 3


@pytest.mark.contract("PLC-4", "REC-5")
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
async def test_another_worker_continues_after_a_kill_or_a_freeze(cluster, cli, tmp_path, number):
    first = start_worker(cli, store := cluster.new_database(), "--lease", 1)
    async with opened(store) as engine:
        lead = await engine.root("lead")
        job = await lead.start_job(str(tmp_path), label="holder")
        await held(tmp_path)
        start_worker(cli, store)
        first.signal(number)
        assert "unknown" in (await lead.wait(job.id)).output
        if number == signal.SIGSTOP:
            (tmp_path / "go").touch()
            assert first.signal(signal.SIGCONT).signal(signal.SIGTERM).wait().status == 0
    assert await held(tmp_path) == [first.pid]
    assert [event.data["outcome"] for event in events(store, "tool.finished")] == ["unknown"]


@pytest.mark.contract("PLC-4", "REC-6")
async def test_on_sigterm_a_worker_finishes_its_call_and_hands_its_run_on(store, cli, tmp_path):
    first = start_worker(cli, store)
    async with opened(store) as engine:
        lead = await engine.root("lead")
        job = await lead.start_job(str(tmp_path), label="holder")
        await held(tmp_path)
        first.signal(signal.SIGTERM)
        await eventually(lambda: logged(first, "worker.draining"))
        (tmp_path / "go").touch()
        assert first.wait().status == 0
        start_worker(cli, store)
        assert (await lead.wait(job.id)).output == "Let go."
    assert [line["agent"] for line in logged(first, "run.suspended")] == [job.id]


@pytest.mark.contract("PLC-4")
async def test_a_tree_outlives_its_program(store, cli):
    async with opened(store) as engine:
        message = await (await engine.root("lead")).submit("1")
    start_worker(cli, store)
    await eventually(lambda: events(store, "run.ended", "lead"))
    async with opened(store) as engine:
        assert (await (await engine.root("lead")).result(message)).output.count("shop") == 2


@pytest.mark.contract("PLC-4")
async def test_a_run_whose_worktree_is_on_a_lost_host_stays_stranded_and_says_so(
    path, cli, repository, tmp_path
):
    (cli.folder / "afar.py").write_text(
        "import socket\nfrom support.placed import options\nsocket.gethostname = lambda: 'afar'"
    )
    first = start_worker(cli, path, "--lease", 1, app="afar:options")
    async with opened(path, workspace=repository) as engine:
        lead = await engine.root("lead")
        await lead.start_job(str(tmp_path), label="holder", isolation="worktree")
        await held(tmp_path)
        first.kill()
        (repository / ".retinue").rename(tmp_path / "out of reach")
        start_worker(cli, path)
        await eventually(lambda: events(path, "run.declined"))
        row = (await rows(lead))["holder"]
        assert (row.activity, f"{row.worktree.path} on afar" in row.diagnostic) == (
            "stranded",
            True,
        )


@pytest.mark.contract("PLC-5")
async def test_a_request_for_approval_waits_for_the_program_that_has_the_approver(path, cli):
    start_worker(cli, path)
    asked = asyncio.Event()

    async def absent(approval):
        asked.set()
        await asyncio.Event().wait()

    async with opened(path, approver=absent) as engine:
        job = await (await engine.root("lead")).start_job("Go.", label="tester", tools=["pay"])
        await asked.wait()
    async with opened(path, approver=lambda approval: True) as engine:
        assert "Paid 1000." in (await (await engine.root("lead")).wait(job.id)).output
    async with opened(path) as engine:
        result = await (await engine.root("lead")).delegate("Go.", label="tester", tools=["pay"])
    assert "there is no approver" in result.output


@pytest.mark.contract("PLC-5")
async def test_a_missed_wake_up_and_a_restart_of_the_database_lose_nothing(cluster, cli):
    worker = start_worker(cli, store := cluster.new_database())
    sql(store, "DROP TRIGGER retinue_announce ON {log}")
    async with opened(store) as engine:
        lead = await engine.root("lead")
        child = await lead.spawn("One.")
        assert (await lead.wait(child.id)).output == "Heard One."
        cluster.stop()
        cluster.start()
        assert (await lead.result(await lead.send_message(child.id, "Two."))).output == "Heard Two."
    assert worker.status is None


@pytest.mark.contract("PLC-5")
async def test_a_commit_wakes_another_engine_without_a_poll(cluster, monkeypatch):
    monkeypatch.setattr("retinue.adapters.store.listening.POLL_SECONDS", 3600)
    async with opened(store := cluster.new_database()) as one, opened(store) as other:
        lead, watcher = await one.root("lead"), await other.root("lead")
        job = await lead.start_job("Go.")
        waiting = asyncio.create_task(watcher.wait(job.id))
        await watcher.list_agents()
        await lead.stop(job.id)
        assert (await asyncio.wait_for(waiting, 30)).status == "killed"


async def test_a_worker_leaves_a_store_that_was_upgraded_and_claims_nothing(store, cli):
    worker = start_worker(cli, store)
    sql(store, "UPDATE retinue_format SET version = version + 1")
    for refused in (worker.wait(), cli("worker", "--store", store, status=3)):
        assert (refused.status, "upgrade Retinue" in refused.err) == (3, True)


def test_a_wrong_url_or_password_is_one_clear_error(cluster, cli):
    url = cluster.new_database()
    for wrong, told in [
        (url.replace("retinue:", "retinue:not-the-word"), "password authentication failed"),
        (url.replace("://", ":/"), "malformed"),
        (url + "_missing", "does not exist"),
        (url.replace("127.0.0.1:", "127.0.0.1:port"), "port"),
    ]:
        said = cli.start("worker", "--store", wrong).wait()
        assert (said.status in (2, 3), told in said.err, said.err.count("\n")) == (True, True, 1)
        assert url.split(":")[2].split("@")[0] not in said.err


def test_ray_needs_postgres_and_replicas_need_ray(cli, path):
    assert "postgresql://" in cli("worker", "--ray", "auto", "--store", path, status=2).err
    assert "goes with --ray" in cli("worker", "--replicas", 2, "--store", path, status=2).err


def test_a_worker_reads_its_configuration_before_it_starts(cli, path, tmp_path):
    (config := tmp_path / "worker.toml").write_text("modle = 'x'")
    assert "modle" in cli("worker", "--store", path, "--config", config, "--json", status=2).err


async def test_a_worker_says_that_its_configurations_policy_binds_nothing(cli, path, tmp_path):
    (config := tmp_path / "worker.toml").write_text("policy.deny = ['Bash']")
    worker = start_worker(cli, path, "--config", config)
    await eventually(lambda: "managed policy" in str(logged(worker, "engine.message")))
