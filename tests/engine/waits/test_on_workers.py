"""Tests waits in runs whose placement is `remote`, with a real worker."""

import pytest

import retinue
from support.placed import logged, start_worker
from support.script import eventually
from support.stores import events

pytestmark = [pytest.mark.slow, pytest.mark.contract("WAIT-1")]
APP = "support.waiting_programs:APP"


async def test_a_tool_that_delegates_finishes_on_a_worker_with_one_slot(path, cli):
    start_worker(cli, path, "--concurrency", 1, app=APP)
    async with retinue.open(path, app=APP, placement="remote") as engine:
        lead = await engine.root("lead")
        assert (await lead.delegate("child", label="parent")).output == "counted"


async def test_a_worker_takes_a_woken_root_only_once_its_program_is_gone(
    path, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # The tool writes its payments to a file.
    worker = start_worker(cli, path, app=APP)

    async def answer_once_it_rests(engine, times):
        await eventually(lambda: len(events(path, "run.released")) == times)
        cli("answer", (await engine.questions())[0].id, 12, "--store", path)

    async with retinue.open(path, app=APP, placement="remote") as engine:
        first, second = await engine.root("first"), await engine.root("second")
        message = await first.submit("question")
        await answer_once_it_rests(engine, 1)
        assert (await first.result(message)).output == "12"
        assert logged(worker, "run.claimed") == []
        await second.submit("question")
        [question] = await eventually(engine.questions)
    cli("answer", question.id, 12, "--store", path)
    await eventually(lambda: logged(worker, "run.ended"))
