"""Tests the places of a budget that queues, with no engine."""

import pytest

from retinue.domain import events as e
from retinue.domain.decisions import control, roots
from retinue.domain.values.usage import Budget
from support.decisions import ROOT, Given, call, in_background, subagent

pytestmark = pytest.mark.contract("MOD-5")


def queue(places):
    return Budget(max_running=places, when_full="queue")


def jobs(places, labels):
    tree = Given(queue(places))
    for label in labels:
        tree.start(label, "foreground")
    return tree


def moves(tree):
    """The events about places that the latest command led to."""
    found = [(agent, event) for agent, event in tree.emitted if event.type.startswith("place.")]
    lines = (f"{agent} {event.type[6:]} {getattr(event, 'holder', '')}" for agent, event in found)
    return [tree.named(line).strip() for line in lines]


def working(tree):
    return sorted(agent.label for agent in tree.agents.values() if agent.at_work)


def test_a_child_past_the_limit_is_accepted_and_starts_when_a_place_is_free():
    tree = jobs(1, "ab")
    assert (moves(tree), tree["b"].turn) == (["b requested lead"], None)
    tree.start("c", "foreground").respond("a", "Done.")
    assert (moves(tree), working(tree)) == (["b taken"], ["b"])


def test_a_tree_with_room_or_with_no_queue_has_no_events_about_places():
    assert moves(jobs(2, "ab")) == moves(jobs(2, "ab").respond("a", "Done.")) == []
    assert moves(Given(Budget(max_running=5)).start("a").respond("a", subagent("b"))) == []


def test_a_parent_that_waits_gives_its_place_to_its_child_and_then_goes_first():
    tree = jobs(1, "abc").respond("a", subagent("below"))
    assert moves(tree) == ["below requested lead", "a released", "below taken"]
    assert moves(tree.respond("below", "Done.")) == ["b taken", "a requested lead"]
    assert moves(tree.respond("b", "Done.")) == ["a taken"]


def test_a_parent_whose_turn_has_ended_holds_no_place_while_its_child_works():
    tree = jobs(1, "a").respond("a", in_background("below"))
    assert moves(tree.respond("a", "Started.")) == ["a released", "below taken"]
    assert moves(tree.respond("below", "Done.")) == ["a taken"]


def test_a_wait_for_approval_holds_no_place_and_the_call_then_needs_one():
    tree = jobs(1, "ab").respond("a", call("pay"))
    assert moves(tree) == ["a released", "b taken"]
    tree.approve("a")
    assert (moves(tree), working(tree)) == (["a requested lead"], ["b"])
    assert working(tree.respond("b", "Done.")) == ["a"]


def test_a_run_keeps_its_place_while_it_waits_for_its_model():
    assert moves(jobs(1, "ab").fail("a", "busy")) == []


def test_a_follow_up_and_a_report_wait_behind_those_that_came_first():
    tree = Given(queue(1)).start("old").respond("old", "Done.").start("a").start("b")
    assert moves(tree.prompt("old")) == ["old requested lead"]
    assert moves(tree.respond("a", "Done.")) == ["b taken"]


def test_an_inner_place_is_kept_while_the_outer_one_is_awaited():
    tree = Given(queue(2)).start("inner", "foreground", budget=queue(1))
    tree.start("x", "foreground").start("y", "foreground")
    tree.respond("inner", subagent("a"), subagent("b"))
    assert moves(tree) == ["a requested lead", "b requested inner", "inner released", "a taken"]
    assert moves(tree.respond("x", "Done.")) == ["y taken"]
    assert moves(tree.respond("a", "Done.")) == ["b taken"]


def test_a_stopped_child_leaves_the_queue_and_needs_no_place_to_end():
    tree = jobs(1, "abc")
    tree.when(control.stop, e.OPERATOR, tree["b"].id)
    assert (moves(tree), tree["b"].result.status) == ([], "killed")
    assert moves(tree.respond("a", "Done.")) == ["c taken"]


def test_a_deadline_ends_a_run_that_is_still_in_the_queue():
    tree = jobs(1, "a").start("b", "foreground", budget=Budget(max_seconds=5)).wait(5)
    assert tree["b"].result.error_code == "budget_exceeded"


def test_a_damaged_agent_frees_its_place():
    assert working(jobs(1, "ab").damage("a")) == ["a", "b"]


def test_more_places_start_the_queue_at_once():
    tree = jobs(1, "abcd").when(roots.change_budget, ROOT, queue(3), restart=False)
    assert moves(tree) == ["b taken", "c taken"]


def test_a_queue_with_no_place_at_all_refuses():
    Given(queue(0)).start("a").then(
        "refused (budget_exceeded): the budget of 'lead' is used up: max_running is 0"
    )
