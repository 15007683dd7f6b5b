"""Tests that the simulator's runs reach every event type, and every transition that they can."""

import asyncio

import pytest

from retinue.scenarios.simulator import coverage
from retinue.testing import ScriptedModel, simulate
from support.covering_runs import SHIPPED, stored_runs

pytestmark = pytest.mark.slow

_JOINS_FIRST = "a teammate joins in the commit that creates it, before its first run"
_JUDGED_AT_ONCE = "a provider's request is judged in the commit that stores it or ends its hooks"
_MANAGED = "only a change of the machine's managed policy judges a provider's request again"
# The tables allow these transitions, because a table must accept all that was ever written.
BEYOND_ANY_SIMULATED_RUN = {
    "life: running > teammate.joined": _JOINS_FIRST,
    "life: running > plan.required": _JOINS_FIRST,
    "life: ready > source.left": "only an agent with a run leaves its source",
    "provider's request: pending > run.abandoned": _JUDGED_AT_ONCE,
    "provider's request: pending > agent.branched": _JUDGED_AT_ONCE,
    "provider's request: held > tool.judged (deny)": _MANAGED,
    "provider's request: awaiting_approval > tool.judged": _MANAGED,
}


async def prompt_during_a_recorded_step(engine):
    """A scenario's operator does one thing at a time, so this needs a program."""
    lead = await engine.root("lead")
    step = asyncio.create_task(lead.record("slow", asyncio.sleep, 1, effect="read"))
    await asyncio.sleep(0.5)
    await asyncio.gather(step, lead.run("Go.", key="once"))


async def slowly(request):
    return await asyncio.sleep(1, "Done.")


def test_every_transition_is_reached_or_has_a_reason():
    program = simulate(prompt_during_a_recorded_step, model=ScriptedModel(slowly), crashes=0)
    reached = set(program.reached)
    for run in stored_runs():
        trial = run.trial()
        assert trial.problems == [], run
        reached |= trial.reached
    advice = "write a scenario for each new transition, and run `make covering-runs`"
    assert set(coverage.unreached(reached)) == BEYOND_ANY_SIMULATED_RUN.keys(), advice


def test_the_command_says_what_its_runs_have_not_reached(cli):
    calm, crashed = (
        cli("simulate", SHIPPED["structured"], "--coverage", "--crashes", crashes).out
        for crashes in "01"
    )
    for line in ("not reached: run.abandoned", "not reached: turn: asking > run.abandoned"):
        assert (line in calm.splitlines(), line in crashed.splitlines()) == (True, False)
    assert f" of {len(coverage.transitions())} transitions." in calm
