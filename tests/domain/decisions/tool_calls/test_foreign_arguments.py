"""Tests that the delegating tools take the arguments that models know from Claude Code."""

import json

import pytest

from retinue.domain.decisions import external_loop
from retinue.domain.values.authority import Policy
from retinue.domain.versions.old_versions import rules_of
from support.decisions import ROOT, Given, in_background, subagent

pytestmark = pytest.mark.contract("WORK-2")


def result_of(tree):
    return next(each for each in tree.events if each.type == "tool.finished")


def test_subagent_type_chooses_the_type():
    tree = Given().prompt().respond("lead", in_background("child", subagent_type="Explore"))
    assert tree["child"].agent_type == "explore"
    assert "note" not in json.loads(result_of(tree).text)


@pytest.mark.parametrize(
    ("rule", "made"),
    [
        ("subagent(Explore)", subagent("child", subagent_type="Explore")),
        ("subagent(Explore)", subagent("child", agent_type="Explore", subagent_type="Plan")),
        ("subagent(general-purpose)", subagent("child", "subagent_fork", subagent_type="Explore")),
    ],
)
def test_rules_judge_the_type_that_would_really_be_started(rule, made):
    tree = Given(policy=Policy(deny=(rule,))).prompt().respond("lead", made)
    assert result_of(tree).refusal == "not_allowed" and len(tree.agents) == 1


def test_an_argument_without_effect_is_answered_with_a_note_on_every_route():
    given = {"model": "haiku", "mode": "bypassPermissions", "resume": None}
    behind = Given().prompt().respond("lead", in_background("child", **given))
    awaited = Given().prompt().respond("lead", subagent("child", **given)).respond("child", "Done.")
    arguments = in_background("child", **given).arguments
    external = Given().when(external_loop.call, ROOT, "subagent", arguments, None)
    for text in (result_of(behind).text, result_of(awaited).text, external.answer.text):
        note = json.loads(text)["note"]
        assert "model was ignored" in note and "mode was ignored" in note and "resume" not in note
    assert behind.preset_of("child") == behind.preset_of("lead")


@pytest.mark.parametrize(("version", "argument"), [(2, "colour"), (1, "subagent_type")])
def test_other_arguments_are_still_refused(version, argument):
    tree = Given().set(rules=rules_of(version)).prompt()
    tree.respond("lead", subagent("child", **{argument: "Explore"}))
    assert argument in result_of(tree).text and len(tree.agents) == 1
