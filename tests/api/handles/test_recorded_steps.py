"""`record`: durable steps for a program's own loop."""

import asyncio
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel, Field, computed_field

import retinue
from retinue.testing import simulate
from support.script import Gate, Script
from support.stores import assert_projections_equal_a_refold, events

pytestmark = pytest.mark.contract("APP-6")


@dataclass
class Receipt:
    day: date
    stamp: bytes


async def test_a_result_is_replayed_as_its_type_in_another_engine(store):
    calls = []

    def pay(amount: int) -> Receipt:
        calls.append(amount)
        return Receipt(date(2026, 1, amount), b"\xff")

    for _ in range(2):
        async with retinue.open(store) as engine:
            lead, other = await engine.root("lead"), await engine.root("other")
            twice = await asyncio.gather(lead.record("a", pay, 1), lead.record("a", pay, 1))
            assert twice == [Receipt(date(2026, 1, 1), b"\xff")] * 2
            assert (await other.record("a", pay, 2)).day.day == 2
    assert calls == [1, 2]
    with retinue.read(store) as reader:
        assert (reader.verify().problems, reader.replay().divergence) == ((), None)
    assert_projections_equal_a_refold(store)


async def test_the_first_caller_gets_what_every_later_one_will(path):
    async with retinue.open(path, secrets=["hunter2"]) as engine:
        lead = await engine.root("lead")
        assert await lead.record("a", lambda: (1, "hunter2")) == [1, "[REDACTED]"]
        assert await lead.record("b", lambda: (1, 2), output_type=tuple[int, int]) == (1, 2)
        assert await lead.record("c", lambda: None) is await lead.record("c", lambda: 1) is None


class Page(BaseModel, extra="forbid"):
    following: int = Field(alias="nextPage")

    @computed_field
    def own(self) -> int:
        return self.following - 1


async def test_aliases_and_computed_fields_survive(path):
    async with retinue.open(path) as engine:
        lead = await engine.root("lead")
        assert await lead.record("a", lambda: Page(nextPage=2), output_type=Page) == Page(
            nextPage=2
        )


@pytest.mark.parametrize("safety", [{}, {"effect": "read"}, {"idempotent": True}])
async def test_after_an_error_only_a_safe_function_runs_again(path, safety):
    answers = iter([0, 1])

    async def divide() -> float:
        return 1 / next(answers)

    async with retinue.open(path) as engine:
        lead = await engine.root("lead")
        with pytest.raises(ZeroDivisionError):
            await lead.record("a", divide, **safety)
        if safety:
            assert await lead.record("a", divide, **safety) == 1
        else:
            with pytest.raises(retinue.OutcomeUnknown, match="divide"):
                await lead.record("a", divide)
    assert "ZeroDivisionError" in events(path, "record.finished")[0].data["error"]
    with retinue.read(path) as reader:
        assert reader.verify().problems == ()


def opaque() -> asyncio.Lock: ...


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (("", print), {}),
        ((None, print), {}),
        (("a", "print"), {}),
        (("a", opaque), {}),
        (("a", lambda: 1, "too many"), {}),
        (("a", print), {"effect": "none"}),
    ],
)
async def test_a_call_that_cannot_be_made_records_nothing(path, arguments, options):
    async with retinue.open(path) as engine:
        with pytest.raises(retinue.InvalidInput):
            await (await engine.root("lead")).record(*arguments, **options)
    assert events(path, "record.started") == []


async def test_no_model_runs_for_a_root_that_records(path):
    model = Script(lead=[gate := Gate()])
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        prompt = await lead.submit("Go.")
        await gate.reached.wait()
        with pytest.raises(retinue.Unsupported):
            await lead.record("a", lambda: 1)
        gate.open()
        await lead.result(prompt)
        await lead.record("a", lambda: 1)
        await lead.wait((await lead.start_job("Go.")).id)
        assert [mail.kind for mail in await lead.inbox()] == ["notice"]
    assert len(model.requests["lead"]) == 1


def test_no_crash_repeats_an_unsafe_step_or_changes_a_recorded_one():
    paid, seen, draws = [], set(), iter(range(10**6))

    async def draw() -> int:
        return next(draws)

    async def pay(amount: int) -> None:
        paid.append(amount)

    async def program(engine):
        lead = await engine.root("lead")
        seen.add(amount := await lead.record("draw", draw, effect="read"))
        try:
            await lead.record("pay", pay, amount)
        except retinue.OutcomeUnknown:
            return "unknown"
        return "paid"

    def check(outcome):
        outcomes.add(outcome)
        assert len(seen) == 1
        assert paid == list(seen) or (outcome, paid) == ("unknown", [])

    outcomes = set()
    report = simulate(program, setup=lambda: (paid.clear(), seen.clear()), check=check, seeds=3)
    report.raise_for_violations()
    assert outcomes == {"paid", "unknown"}
