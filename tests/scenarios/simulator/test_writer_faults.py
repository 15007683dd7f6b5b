"""Tests the writer's retries under the store's faults, with every kind of command."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path

import pytest

import retinue
from retinue.engine import commands
from retinue.engine.commit import transaction, transaction_thread, writer
from retinue.scenarios.format import library
from retinue.scenarios.simulator import virtual
from retinue.scenarios.simulator.plans import STORE_FAULTS
from retinue.testing import ScriptedModel, call, simulate
from retinue.testing.calling import silence_engine_log
from retinue.testing.user_program import UserProgram

pytestmark = [pytest.mark.slow, pytest.mark.contract("TST-5")]


@retinue.tool(effect="write", needs_approval=True)
def wipe():
    """Wipe the disk."""


async def respond(request):
    if request.label == "wiper" and not request.step:
        return call("wipe")
    await asyncio.sleep(1 if request.label.startswith("slow") else 0)
    return "Done."


OPTIONS = {"model": ScriptedModel(respond), "tools": [wipe], "approver": "defer"}


async def every_command(engine):
    """Gives each kind of command. It can start again from its first line after an outage."""
    lead = await engine.root("lead", team=True)
    await lead.set_budget(max_agents=50)
    await lead.record("note", asyncio.sleep, 0, effect="read")
    await lead.team.create_task("Draft", key="draft")
    listing = next(each for each in lead.tools() if each.name == "list_agents")
    await listing.call({}, key="list")
    slow = await lead.spawn("Go.", label="slow", key="slow")
    await lead.interrupt(slow.id)
    with suppress(retinue.Unsupported):
        await lead.resume(slow.id, key="resume")
    await lead.send_message(slow.id, "More.", key="more")
    await lead.stop(slow.id)
    job = await lead.start_job("Go.", label="wiper", key="wiper")
    while True:
        for request in await engine.approvals():
            await engine.approve(request.id)
        with suppress(retinue.WaitTimeout):
            await lead.wait(job.id, timeout=0.1)
            break
    await lead.acknowledge(*[each.id for each in await lead.inbox()])
    await (spare := await engine.root("spare")).set_model(ScriptedModel(respond, name="other"))
    await engine.erase(spare.id)


def test_every_kind_of_command_meets_every_fault_of_the_store():
    report = simulate(every_command, faults=STORE_FAULTS, crashes=0, **OPTIONS)
    report.raise_for_violations()
    with silence_engine_log():
        events = virtual.run(UserProgram(every_command, OPTIONS).subject(None), 0, ()).events
    commits = len({event.commit for event in events})
    assert min(report.faults[name] for name in STORE_FAULTS) >= commits
    named = set(re.findall(r'execute\(\s*"(\w+)"', Path(commands.__file__).read_text()))
    # A branch is made by no command of an `Engine`. `simulate --branch` gives it these faults.
    # Nor is a worktree removed by one, so the next test covers that command.
    assert named - {event.cause for event in events} == {"branch", "worktree"}


def test_the_removal_of_a_worktree_meets_every_fault_of_the_store():
    [scenario] = [file for file in library() if file.stem == "worktree-removed"]
    report = simulate(scenario, faults=STORE_FAULTS, crashes=0)
    report.raise_for_violations()
    assert "worktree.removed" in report.reached and all(map(report.faults.get, STORE_FAULTS))


def count_patience_from_the_start(patch):
    async def run(self, transaction):
        deadline = self._loop.time() + transaction_thread.RETRY_LIMIT_SECONDS
        while True:
            try:
                return await self._loop.run_in_executor(self._thread, transaction)
            except retinue.StoreUnavailable:
                if self._loop.time() >= deadline:
                    raise
            await asyncio.sleep(transaction_thread.RETRY_SECONDS)

    patch.setattr(transaction_thread.TransactionThread, "run", run)


def never_retry_a_read(patch):
    async def read(self, query):
        def reading():
            with self._ports.store.reading():
                return query(self._new_view())

        return await self._loop.run_in_executor(self._ports.store_thread, reading)

    patch.setattr(writer.Writer, "read", read)


def fail_every_waiting_caller(patch):
    fail_callers = writer.Writer._fail_callers

    def fail_all(self, batch, error):
        batch.last_tried = self._loop.time()
        fail_callers(self, batch, error)

    patch.setattr(writer.Writer, "_fail_callers", fail_all)


def decide_again_after_a_lost_acknowledgement(patch):
    attempt = transaction.Committer._attempt

    def forgetful(self, batch):
        batch.unconfirmed = None
        attempt(self, batch)

    patch.setattr(transaction.Committer, "_attempt", forgetful)


@pytest.mark.parametrize(
    ("plant", "fault", "symptom"),
    [
        (count_patience_from_the_start, "freeze", "raised StoreUnavailable"),
        (never_retry_a_read, "freeze", "raised StoreUnavailable"),
        (fail_every_waiting_caller, "store-down", "from before it came"),
        (decide_again_after_a_lost_acknowledgement, "commit-lost-answer", "decided again"),
    ],
)
def test_a_bug_in_the_retries_is_found(monkeypatch, plant, fault, symptom):
    plant(monkeypatch)
    found = simulate(every_command, faults=[fault], crashes=0, **OPTIONS).violations
    [item] = next(each.at for each in found if symptom in " ".join(each.problems))
    assert item.startswith(fault)
