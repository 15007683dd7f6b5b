"""Tests how an engine with no configuration deals with a busy vendor. Time is virtual here."""

import asyncio
from functools import partial
from itertools import pairwise
from random import Random

import pytest

import retinue
from retinue import Limits
from retinue.testing import simulate
from support.script import eventually, rows
from support.stores import events
from support.vendor import Vendor, fan_out, now, on_virtual_time, statuses

pytestmark = pytest.mark.contract("MOD-3")


def down_until(end):
    return lambda request, time: time < end


@pytest.mark.parametrize("retry_after", [None, 1])
def test_a_limit_on_calls_at_once_is_found_with_few_refusals(retry_after):
    vendor = Vendor(places=20, retry_after=retry_after)
    results, seconds = on_virtual_time(partial(fan_out, count=500), model=vendor)
    assert statuses(results) == {"completed"}
    assert len(vendor.refused) < 0.1 * len(vendor.seen)
    assert seconds < 1.25 * 500 / 20


def test_a_window_that_is_one_call_too_large_is_corrected():
    def lose_a_place(request, time):
        vendor.places = 21 if time < 8 else 20

    vendor = Vendor(places=21, is_down=lose_a_place)
    results, seconds = on_virtual_time(partial(fan_out, count=600), model=vendor)
    assert statuses(results) == {"completed"}
    assert len([each for each in vendor.refused if each.time > 8]) < 10
    assert seconds < 1.25 * 600 / 20


def test_no_more_calls_are_started_while_the_first_ones_wait_for_the_prompt_cache():
    class SlowToCache(Vendor):
        async def respond(self, request, on_text):
            self.unsent_calls += 1
            await asyncio.sleep(4 - now())
            self.unsent_calls -= 1
            return await super().respond(request, on_text)

    vendor = SlowToCache(places=20)
    results, _ = on_virtual_time(partial(fan_out, count=500), model=vendor)
    assert statuses(results) == {"completed"}
    assert len([each for each in vendor.seen if each.time < 4.1]) == 50


@pytest.mark.parametrize("seconds", [0.01, 3])
def test_a_limit_on_the_rate_is_found(seconds):
    vendor = Vendor(seconds, rate=10, retry_after=1)
    results, took = on_virtual_time(partial(fan_out, count=300), model=vendor)
    assert statuses(results) == {"completed"}
    assert len(vendor.refused) < 0.2 * len(vendor.seen)
    assert took < 1.25 * (290 / 10 + seconds)


def test_refusals_by_chance_do_not_bring_the_work_to_a_standstill():
    dice = Random(1)
    vendor = Vendor(5, is_down=lambda request, time: dice.random() < 0.05)
    results, seconds = on_virtual_time(partial(fan_out, count=300), model=vendor)
    assert statuses(results) == {"completed"} and seconds < 45


def test_an_account_with_no_limit_soon_gets_every_call():
    vendor = Vendor(60)
    _, seconds = on_virtual_time(partial(fan_out, count=300), model=vendor)
    assert vendor.peak == 300 and seconds < 64


def test_an_outage_of_ten_minutes_fails_nothing_and_is_tried_by_one_call_at_a_time():
    vendor = Vendor(is_down=down_until(600))
    results, seconds = on_virtual_time(partial(fan_out, count=100), model=vendor)
    assert statuses(results) == {"completed"}
    later = [each.time for each in vendor.refused if each.time > 60]
    assert min(b - a for a, b in pairwise(later)) >= 10 and seconds < 680


@pytest.mark.parametrize("count", [1, 100])
def test_every_call_gives_up_after_model_wait_seconds(count):
    vendor, limits = Vendor(is_down=down_until(10**6)), Limits(model_wait_seconds=120)
    results, seconds = on_virtual_time(partial(fan_out, count=count), model=vendor, limits=limits)
    assert {(result.error_code, result.diagnostic) for result in results} == {
        (
            "model_error",
            "HTTP 429: slow down (the model is busy for longer than model_wait_seconds, 120)",
        )
    }
    assert 120 <= seconds < 123


@pytest.mark.parametrize(("call_seconds", "places"), [(30, 1), (60, 2), (90, 3)])
def test_a_wait_for_a_turn_is_not_limited_while_the_account_makes_progress(call_seconds, places):
    vendor = Vendor(call_seconds, places=places)
    results, seconds = on_virtual_time(partial(fan_out, count=60), model=vendor)
    assert statuses(results) == {"completed"} and 1800 <= seconds < 1.1 * 1800
    assert len([each for each in vendor.refused if each.time > 5]) < 30


@pytest.mark.parametrize(("idle", "retry_after"), [(0, 30), (200, None), (200, 1)])
def test_one_overload_of_a_quiet_account_costs_only_its_pause(idle, retry_after):
    end = 1 + idle + (retry_after or 0.1)
    vendor = Vendor(retry_after=retry_after, is_down=lambda request, time: 1 + idle <= time < end)

    async def program(engine):
        await fan_out(engine, 1, "earlier")
        await asyncio.sleep(idle + 0.01)
        return await fan_out(engine, 10)

    results, seconds = on_virtual_time(program, model=vendor)
    assert statuses(results) == {"completed"} and vendor.refused and seconds < end + 12


@pytest.mark.parametrize("attempts", [1, 4])
def test_a_model_attempts_that_the_program_sets_binds_even_at_its_default_value(attempts):
    vendor, limits = Vendor(is_down=down_until(10**6)), Limits(model_attempts=attempts)
    [result], _ = on_virtual_time(partial(fan_out, count=1), model=vendor, limits=limits)
    assert (result.diagnostic, len(vendor.seen)) == ("HTTP 429: slow down", attempts)


def test_one_refusal_holds_back_the_same_account_and_no_other():
    first = Vendor(retry_after=20, is_down=down_until(1), name="vendor:large")
    same, other = Vendor(name="vendor:small"), Vendor(name="other:small")

    async def program(engine):
        async def later(root, model):
            await asyncio.sleep(2)
            await fan_out(engine, 1, root, model=model)

        await asyncio.gather(fan_out(engine, 1), later("same", same), later("other", other))

    on_virtual_time(program, model=first)
    assert same.seen[0].time >= 20 and other.seen[0].time < 3


def test_a_stop_and_a_deadline_reach_a_call_that_waits():
    async def program(engine):
        lead = await engine.root("lead")
        stopped = await lead.start_job("Go.")
        await asyncio.sleep(1)
        timed = await lead.start_job("Go.", budget=retinue.Budget(max_seconds=5))
        await lead.stop(stopped.id)
        return await lead.wait(stopped.id), await lead.wait(timed.id), now()

    vendor = Vendor(retry_after=50, is_down=down_until(10**6))
    stopped, timed, seconds = on_virtual_time(program, model=vendor)
    assert (stopped.status, timed.error_code, len(vendor.seen)) == ("killed", "budget_exceeded", 1)
    assert seconds < 7


def test_a_busy_tree_survives_a_crash_at_every_point():
    vendor = Vendor(places=1, retry_after=1)

    def check(value):
        assert statuses(value[0]) == {"completed"}

    def setup():
        vendor.in_progress = 0

    async def program(engine):
        setup()  # A process that is killed does not give its places back.
        return await fan_out(engine, 3)

    simulate(program, model=vendor, check=check, seeds=2).raise_for_violations()


async def test_listings_say_why_an_agent_waits_and_the_log_replays(store, cli, caplog):
    vendor = Vendor(0, retry_after=50, is_down=lambda request, time: True)
    async with retinue.open(store, model=vendor) as engine:
        lead = await engine.root("lead")
        await lead.start_job("Go.", label="refused")
        await eventually(lambda: events(store, "model.failed"))
        await lead.start_job("Go.", label="behind")
        found = await rows(lead)
        listing = (await asyncio.to_thread(cli, "agents", "--store", store)).out
    assert {label: (row.activity, row.waiting_for) for label, row in found.items()} == {
        "refused": ("waiting", "its model: the vendor is busy (HTTP 429: slow down)"),
        "behind": (
            "waiting",
            "its model: the vendor is busy, so calls take turns, at the pace that the account"
            " allows",
        ),
    }
    assert listing.count("awaiting-model") == 2
    assert f"{found['refused'].id[:8]}: waiting for its model: the vendor is busy" in listing
    assert caplog.messages == ["vendor:model is busy, so its calls slow down: HTTP 429: slow down"]
    with retinue.read(store) as reader:
        assert reader.replay().ok and reader.verify().ok


async def test_a_refusal_pauses_the_other_engines_on_the_store(store):
    refusing, idle = Vendor(0, retry_after=50, is_down=lambda request, time: True), Vendor(0)
    async with (
        retinue.open(store, model=refusing) as first,
        retinue.open(store, model=idle) as second,
    ):
        await (await first.root("first")).submit("Go.")
        await eventually(lambda: events(store, "model.failed"))
        await (await second.root("second")).submit("Go.")
    assert len(events(store, "model.deferred", agent="second")) == 1 and idle.seen == []


async def test_a_call_that_gave_up_waiting_replays(path):
    vendor = Vendor(0, retry_after=0.2, is_down=lambda request, time: True)
    async with retinue.open(path, model=vendor, limits=Limits(model_wait_seconds=0.1)) as engine:
        results, _ = await fan_out(engine, 55)
    assert statuses(results) == {"failed"} and len(vendor.seen) < 55
    with retinue.read(path) as reader:
        assert reader.replay().ok
