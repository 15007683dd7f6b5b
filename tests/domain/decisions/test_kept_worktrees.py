"""Tests the decisions about worktrees that a user removes."""

import pytest

from retinue.domain.decisions import kept_worktrees, resources
from retinue.domain.events import WorktreeRemoved
from retinue.domain.values.resources import Checkout, ReleaseOutcome
from support.decisions import ROOT, Given

pytestmark = pytest.mark.contract("WORK-4")

MADE = Checkout(path="/w/t", workspace="/w/t", branch="retinue/t", base="b")
REPLACEMENT = MADE.model_copy(update={"generation": 1})
REMOVAL = WorktreeRemoved(worktree=MADE.shown, commit="c", forced=False)


def at_work(route="continuable"):
    tree = Given(workspace="/w").start("child", route, isolation="worktree")
    return tree.resource_is("child", MADE)


def with_kept(route="continuable", checkout=MADE):
    tree = at_work(route).respond("child", "Done.")
    return tree.resource_is("child", ReleaseOutcome(fate="kept", checkout=checkout))


def remove(tree):
    return tree.when(kept_worktrees.remove, tree["child"].id, REMOVAL)


def test_a_result_names_the_branch_that_holds_the_work():
    [kept] = with_kept(checkout=MADE.with_work_on("menu"))["child"].result.worktrees
    assert (kept.path, kept.branch) == ("/w/t", "menu")


@pytest.mark.parametrize("route", ["continuable", "job"])
def test_a_removal_is_recorded_once(route):
    tree = remove(with_kept(route)).then("""
        child: worktree.removed worktree=(path=/w/t branch=retinue/t) commit=c forced=false
    """)
    assert tree.find(tree["child"].id).worktree is None
    assert remove(tree).events == []


def test_a_running_ancestor_no_longer_lists_a_removed_worktree():
    tree = Given(workspace="/w").prompt().start("child", isolation="worktree")
    tree.resource_is("child", MADE).respond("child", "Done.")
    tree.resource_is("child", ReleaseOutcome(fate="kept", checkout=MADE))
    assert tree.find(ROOT).run_worktrees == (MADE.shown,)
    assert remove(tree).find(ROOT).run_worktrees == ()


def test_a_worktree_in_use_is_not_removed():
    remove(at_work()).then("""
        refused (still_running): 'child' has unfinished work in its worktree. Let that finish, with
            `retinue recover` if no engine is running, or end it with `retinue stop child`
    """)


@pytest.mark.parametrize(
    ("removed", "ready", "note"),
    [
        (True, MADE, resources.REPLACED),
        (False, REPLACEMENT, resources.REPLACED),
        (False, MADE, None),
    ],
)
def test_a_follow_up_is_told_if_its_worktree_is_a_new_one(removed, ready, note):
    tree = remove(with_kept()) if removed else with_kept()
    assert tree.prompt("child").resource_is("child", ready).events[0].note == note
    assert tree["child"].awaits_model


def test_an_open_turn_fails_and_does_not_go_on_in_a_replacement():
    tree = at_work().take_over("child").resource_is("child", REPLACEMENT)
    assert tree["child"].live_run.ending.error_code == "worktree_failed"
