"""Tests which of a preset's model and tools are marked as its root's own."""

import pytest

from retinue.domain.presets.own_objects import has_the_engines_model, marked
from retinue.domain.presets.preset import OwnObjects, Preset
from retinue.domain.values.tools import OF_THE_ROOT, ToolSpec

pytestmark = pytest.mark.contract("SVC-1")

OWN = OwnObjects("object:openai:gpt-4o", frozenset({"save"}), ("deps",))


def spec(name, **fields):
    return ToolSpec(name=name, description="", parameters={}, effect="read", **fields)


@pytest.mark.parametrize(
    ("model", "is_own"),
    [
        ("object:openai:gpt-4o", True),
        ("openai-chat:gpt-4o", True),
        ("object:azure:gpt-4o", False),
        ("object:openai:gpt-4o#child", False),
        ("openai:gpt-4o-mini", False),
    ],
)
def test_the_roots_model_is_known_by_its_name(model, is_own):
    preset = marked(Preset(model=model), OWN)
    assert (preset.model, preset.needs_own_model) == (OWN.model if is_own else model, is_own)


def test_a_tool_is_marked_by_any_of_its_names_and_marking_again_changes_nothing():
    preset = marked(Preset(tools=(spec("store", aliases=("save",)), spec("load"))), OWN)
    assert ([each.owner for each in preset.tools], preset.supplied) == (
        [OF_THE_ROOT, ""],
        ("deps",),
    )
    assert marked(preset, OWN) is preset


@pytest.mark.parametrize(
    "choice", [{"own_settings": ("model",)}, {"overruled": "older"}, {"own_model": "own"}]
)
def test_a_model_that_somebody_chose_is_not_the_engines(choice):
    assert has_the_engines_model(Preset(model="house"), "house")
    assert not has_the_engines_model(Preset(model="house", **choice), "house")
