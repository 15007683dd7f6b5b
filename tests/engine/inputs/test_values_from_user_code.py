"""Tests that whatever user code hands over is refused, or is stored and reads back."""

import asyncio
import logging
import math
import os
import tempfile
from contextlib import suppress
from dataclasses import fields
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ValidationError

import retinue
from retinue import Budget, Limits, ProviderFailure, Usage
from retinue.testing import ModelFailure, Reply, call
from support.script import PATIENCE, Script
from support.stores import assert_projections_equal_a_refold, events

pytestmark = pytest.mark.contract("FLT-3")


class Unprintable(Exception):
    """An object whose text cannot be had."""

    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


class Hostile(Exception):
    """An error that raises when its traceback is formatted, and when its text is asked for."""

    def __getattr__(self, name):
        raise KeyError(name)

    def __str__(self):
        raise SystemExit


class Box(BaseModel):
    """A model that can hold anything."""

    content: Any


def looped():
    (loop := []).append(loop)
    return loop


def nested(depth):
    return [nested(depth - 1)] if depth else []


# Hypothesis prints the values that it draws, which some of these forbid. So it draws their names.
ODD = {
    "4,001 digits": lambda: 10**4000,
    "5,000 digits": lambda: 10**5000,
    "400 digits": lambda: 10**400,
    "past 64 bits": lambda: 2**64,
    "largest float": lambda: 1.7e308,
    "nan": lambda: math.nan,
    "infinity": lambda: math.inf,
    "-infinity": lambda: -math.inf,
    "decimal": lambda: Decimal("0.25"),
    "decimal nan": lambda: Decimal("sNaN"),
    "fraction": lambda: Fraction(1, 4),
    "surrogate": lambda: "caf\udce9",
    "surrogate key": lambda: {"caf\udce9": 1},
    "nul": lambda: "a\0b",
    "bytes": lambda: b"\xff",
    "set": lambda: {1},
    "tuple": lambda: (1, 2),
    "number key": lambda: {1: 2},
    "loop": looped,
    "deep": lambda: nested(250),
    "object": object,
    "unprintable": Unprintable,
    "nan in a model": lambda: Box(content=math.nan),
}
PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
MAKERS = st.recursive(
    st.sampled_from(list(ODD)).map(lambda name: ("odd", name)) | PLAIN.map(lambda x: ("plain", x)),
    lambda inner: st.tuples(st.sampled_from(["list", "dict"]), inner),
    max_leaves=2,
)


def make(maker):
    match maker:
        case "odd", name:
            return ODD[name]()
        case "list", inner:
            return [make(inner)]
        case "dict", inner:
            return {"key": make(inner)}
    return maker[1]


def raising(error):
    raise error


def in_usage(name):
    return lambda value: {"said": lambda _: Reply("Done.", usage=Usage(**{name: value}))}


def by_provider(action):
    def arrange(value):
        async def provider(task):
            for _ in range(2):
                with suppress(Exception):
                    await asyncio.gather(*filter(asyncio.iscoroutine, [action(task, value)]))
            return "Done."

        return {"provider": provider}

    return arrange


def in_limits(name):
    return lambda value: {"open": {"limits": Limits(**{name: value})}}


def in_budget(name, where):
    return lambda value: {where: {"budget": Budget(**{name: value})}}


# Each place at which user code hands a value over, with a function that puts a value there.
PLACES = {
    **{f"usage {each.name}": in_usage(each.name) for each in fields(Usage)},
    **{f"limit {name}": in_limits(name) for name in Limits.model_fields},
    **{
        f"{at} {name}": in_budget(name, at)
        for name in Budget.model_fields
        for at in ("root", "child")
    },
    "unchecked budget": lambda value: {
        "root": {"budget": Budget.model_construct(max_tokens=value)}
    },
    **{
        f"{at} {name}": lambda value, at=at, name=name: {at: {name: value}}
        for at, names in {
            "open": ["approval_timeout"],
            "root": ["max_depth", "instructions"],
            "child": ["max_depth", "label", "persona", "key", "agent_type"],
        }.items()
        for name in names
    },
    "metadata": lambda value: {"root": {"metadata": {"key": value}}},
    "output type": lambda value: {"child": {"output_type": {"default": value}}},
    "usage": lambda value: {"said": lambda _: Reply("Done.", usage=value)},
    "answer": lambda value: {"said": lambda _: value},
    "finish": lambda value: {"said": lambda _: Reply("Done.", finish=value)},
    "arguments": lambda value: {"said": lambda _: call("work", value=value)},
    "retry_after": lambda value: {"said": lambda _: raising(ModelFailure("permanent", "", value))},
    "model failure": lambda value: {"said": lambda _: raising(ModelFailure("permanent", value))},
    "tool result": lambda value: {"tool": lambda: value},
    "tool error": lambda value: {"tool": lambda: raising(ValueError(value))},
    "spend": by_provider(lambda task, value: task.spend(Usage(1, cost_usd=value))),
    "spend tokens": by_provider(lambda task, value: task.spend(Usage(value))),
    "identify": by_provider(lambda task, value: task.identify(value)),
    "stream": by_provider(lambda task, value: task.stream(value)),
    "say": by_provider(lambda task, value: task.say(value)),
    "did": by_provider(lambda task, value: task.did("tool", {"key": value})),
    "ask": by_provider(lambda task, value: task.ask("tool", {"key": value})),
    "provider answer": lambda value: {"provider": lambda task: asyncio.sleep(0, value)},
    "provider failure": lambda value: {"provider": lambda task: raising(ProviderFailure(value))},
}


async def hand_over(store, arranged):
    """Runs one child with the arranged value. Returns its result, or None if it was refused."""

    def work(value: Any = None):
        return arranged.get("tool", str)()

    model = Script(child=[arranged.get("said", call("work")), "Done."])
    own = {"own": arranged["provider"]} if "provider" in arranged else {}
    child = {"label": "child", "provider": next(iter(own), None)} | arranged.get("child", {})
    options = {"model": model, "tools": [work], "providers": own} | arranged.get("open", {})
    with suppress(retinue.InvalidInput, retinue.LimitExceeded):
        async with retinue.open(store, **options) as engine, asyncio.timeout(PATIENCE):
            try:
                lead = await engine.root("lead", **arranged.get("root", {}))
                return await lead.delegate("Go.", **child)
            except retinue.RetinueError as error:
                assert error.code not in ("internal_error", "engine_closed"), error
    return None


def check(place, value):
    try:
        arranged = PLACES[place](value)
    except ValidationError:
        return
    with tempfile.TemporaryDirectory() as folder:
        result = asyncio.run(hand_over(store := f"{folder}/store.db", arranged))
        assert result is None or result.error_code != "internal_error", result.diagnostic
        if Path(store).exists():
            with retinue.read(store) as reader:
                assert reader.verify().problems == () and reader.replay().divergence is None
            assert_projections_equal_a_refold(store)


@pytest.fixture
def quiet():
    logging.disable(logging.CRITICAL)
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.usefixtures("quiet")
@settings(max_examples=80)
@given(st.sampled_from(list(PLACES)), MAKERS)
@pytest.mark.slow
def test_a_value_at_any_place_is_refused_or_leaves_a_log_that_reads_back(place, maker):
    check(place, make(maker))


@pytest.mark.slow
@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize("odd", ODD)
def test_each_odd_value_at_every_place_is_refused_or_reads_back(odd):
    for place in PLACES:
        try:
            check(place, ODD[odd]())
        except Exception as error:
            error.add_note(f"The place was: {place}")
            raise


@settings(max_examples=80)
@given(MAKERS)
@pytest.mark.slow
def test_a_recorded_result_is_refused_or_comes_back_the_same_from_another_engine(maker):
    async def record(store):
        async with retinue.open(store) as engine:
            return await (await engine.root("lead")).record("key", lambda: make(maker))

    innermost = maker
    while innermost[0] in ("list", "dict"):
        innermost = innermost[1]
    with tempfile.TemporaryDirectory() as folder:
        try:
            first = asyncio.run(record(f"{folder}/store.db"))
        except (retinue.InvalidInput, retinue.LimitExceeded):
            assert innermost[0] == "odd" or not math.isfinite(innermost[1])
        else:
            assert asyncio.run(record(f"{folder}/store.db")) == first
            assert innermost[1] not in ("nan", "infinity", "-infinity", "nan in a model")
            assert innermost[0] == "odd" or first == make(maker)


async def test_a_cost_may_be_a_decimal(path):
    async def own(task):
        task.spend(Usage(10, cost_usd=Decimal("0.25")))
        return "Done."

    model = Script(child=[Reply("Done.", usage=Usage(1, cost_usd=Decimal("0.5")))])
    async with retinue.open(path, model=model, providers={"own": own}) as engine:
        lead = await engine.root("lead")
        results = [await lead.delegate("Go.", label="child", provider=p) for p in (None, "own")]
    assert [result.usage.cost_usd for result in results] == [0.5, 0.25]


async def test_a_setting_that_cannot_be_stored_is_refused_by_name_and_stores_nothing(path):
    async with retinue.open(path, model=Script()) as engine:
        with pytest.raises(retinue.InvalidInput, match=r"budget\.set.*4000 digits"):
            await engine.root("lead", budget=Budget(max_tokens=10**4000))
        assert events(path) == []
        await engine.root("lead", budget=Budget(max_tokens=10**4000 - 1))


@pytest.mark.parametrize("kind", ["plain", "async"])
@pytest.mark.parametrize(
    "error",
    [GeneratorExit, KeyboardInterrupt, SystemExit, BaseException, ZeroDivisionError, Hostile],
)
def test_whatever_a_tool_raises_is_its_result_and_is_logged_without_secrets(caplog, kind, error):
    def plain() -> str:
        raise error("hunter2-secret")

    async def asynchronous() -> str:
        return plain()

    async def run():
        tools = [retinue.tool(name="work")(plain if kind == "plain" else asynchronous)]
        options = {"model": model, "tools": tools, "secrets": ["hunter2-secret"]}
        async with retinue.open(":memory:", **options) as engine:
            return await (await engine.root("lead")).run("Go.")

    model = Script(lead=[call("work"), "Noted."])
    assert asyncio.run(run()).output == "Noted."
    [result], [record] = model.results("lead"), caplog.records
    assert result.is_error and error.__name__ in result.text
    assert record.name == "retinue" and record.getMessage().startswith("the tool work raised")
    assert "in plain" in caplog.text and "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("returned", "text"),
    [
        ({os.fsdecode(b"\xe9"): [Path(os.fsdecode(b"caf\xe9"))]}, '{"\ufffd":["caf\ufffd"]}'),
        (Box(content=("caf\udce9", "😀")), '{"content":["caf\ufffd","😀"]}'),
        (looped(), "The call succeeded, but its result cannot be shown: RecursionError"),
    ],
    ids=["file names", "a model", "a loop"],
)
async def test_a_tool_that_has_succeeded_is_never_reported_as_failed(returned, text):
    model = Script(lead=[call("work"), "Noted."])
    tools = [retinue.tool(name="work")(lambda: returned)]
    async with retinue.open(":memory:", model=model, tools=tools) as engine:
        await (await engine.root("lead")).run("Go.")
    [result] = model.results("lead")
    assert not result.is_error and result.text.startswith(text)
