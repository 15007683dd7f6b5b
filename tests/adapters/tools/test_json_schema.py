"""Tests that a result is checked against a JSON Schema correctly, and in limited time."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

import retinue
from retinue.adapters.tools import json_schema
from retinue.testing import call
from support.growth import grows_too_fast
from support.script import Script

pytestmark = pytest.mark.contract("FLT-4")

BACKTRACKING = r"^(a|aa|a?a)+$"
DOUBLING = {
    "anyOf": [{"items": {"$ref": "#"}, "type": "array", "maxItems": most} for most in (1, 2)]
}
SCHEMAS = [
    {"uniqueItems": True},
    {"pattern": "^a+$"},
    {"patternProperties": {"^a": {"type": "integer"}, "b$": {"minimum": 1}}},
    {"properties": {"b": {}}, "patternProperties": {"^a": {}}, "additionalProperties": False},
    {"patternProperties": {"^a": {}}, "additionalProperties": {"type": "boolean"}},
    {"properties": {"a": {}}, "additionalProperties": False},
]
WORDS = st.sampled_from(["a", "aa", "ab", "b", "c"])
VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0]) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


def fits(schema, value):
    try:
        json_schema.check_value(schema, value)
    except retinue.InvalidInput:
        return False
    return True


def nested(depth):
    return [nested(depth - 1)] if depth else "leaf"


@settings(max_examples=150)
@given(VALUES)
def test_our_keywords_agree_with_those_of_the_library(value):
    for schema in SCHEMAS:
        assert fits(schema, value) == Draft202012Validator(schema).is_valid(value)


def test_unique_items_are_checked_in_linear_time():
    def check(text):
        assert fits({"uniqueItems": True}, [{"n": number} for number in range(len(text) // 10)])

    assert not grows_too_fast(check, lambda size: "x" * size)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": BACKTRACKING}, "a" * 200 + "!"),
        ({"patternProperties": {BACKTRACKING: {}}}, {"a" * 200 + "!": 1}),
        (
            {"additionalProperties": False, "patternProperties": {BACKTRACKING: {}}},
            {"a" * 200 + "!": 1},
        ),
        ({"$schema": "https://json-schema.org/draft/2020-12/schema", **DOUBLING}, nested(50)),
    ],
    ids=["pattern", "key", "other keys", "recursion"],
)
def test_a_value_that_is_too_costly_to_check_is_refused(monkeypatch, schema, value):
    monkeypatch.setattr(json_schema, "CHECK_SECONDS", 0.1)
    with pytest.raises(retinue.InvalidInput, match="could not be checked"):
        json_schema.check_value(schema, value)


@pytest.mark.parametrize("reference", ["#/$defs/absent", "#absent", "absent.json"])
def test_a_reference_that_leads_nowhere_is_named(reference):
    with pytest.raises(retinue.InvalidInput, match=r"\$ref that leads nowhere.*absent"):
        json_schema.check_value({"properties": {"a": {"$ref": reference}}}, {"a": 1})


async def test_other_trees_go_on_while_a_result_is_checked(monkeypatch):
    monkeypatch.setattr(json_schema, "CHECK_SECONDS", 2)
    schema = {"type": "object", "properties": {"title": {"pattern": BACKTRACKING}}}
    answers = [call("structured_output", title=title) for title in ("a" * 200 + "!", "a")]
    async with retinue.open(":memory:", model=(model := Script(slow=answers))) as engine:
        slow, other = await engine.root("slow"), await engine.root("other")
        checking = asyncio.create_task(slow.run("Go.", output_type=schema))
        while not model.requests["slow"]:
            await other.run("Go.")
        await other.run("Go.")
        assert len(model.requests["slow"]) == 1
        assert (await checking).structured == {"title": "a"}
    assert "could not be checked" in model.heard("slow")
