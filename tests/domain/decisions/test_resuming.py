"""Tests the decisions that resume a run which did not complete."""

import pytest

from retinue.domain import events as e
from retinue.domain.decisions import continuations, control, resuming
from retinue.domain.values.resources import Checkout, ReleaseOutcome
from retinue.domain.values.usage import Budget
from support.decisions import ROOT, Given, call, prompt_of, subagent

pytestmark = pytest.mark.contract("SVC-6")

SCHEMA = {"type": "integer"}


def resume(tree, label="lead", key=None):
    return tree.when(resuming.resume, tree[label].id, key)


def request(tree):
    return next(event for _, event in tree.emitted if isinstance(event, e.MessageAccepted))


def header(tree):
    return next(event for _, event in tree.emitted if isinstance(event, e.AgentSpawned))


def failed_job(**options):
    tree = Given(workspace="/w").start("ada", "job", **options)
    return tree.respond("ada", call("publish")).finish("ada", 0).fail("ada", "permanent")


def test_a_resume_is_a_new_request_that_says_nothing_and_goes_ahead_of_parked_prompts():
    tree = Given().prompt(output_schema=SCHEMA).prompt(text="Next.").fail("lead", "permanent")
    resume(tree).then("""
        lead: message.accepted id=lead-m14 kind=prompt sender=operator
            output_schema=(type=integer) resumes=lead-r1
        lead: run.started run=lead-r2 engine=E1
        lead: turn.started read=[lead-m14]
        lead: model.requested step=0 attempt=2""")
    assert len(tree["lead"].inbox.orders) == 1


def test_a_model_that_had_the_last_word_is_told_to_go_on():
    tree = resume(Given().prompt().respond("lead", "And so", finish="length"))
    assert [part.text for part in request(tree).parts] == [continuations.GO_ON]


def test_a_key_finds_the_first_resume():
    tree = resume(Given().prompt().fail("lead", "permanent"), key="k")
    first = tree.answer
    assert resume(tree.fail("lead", "permanent"), key="k").then("nothing").answer == first


def test_only_a_run_that_did_not_complete_is_resumed():
    nothing = "so there is nothing to resume"
    resume(tree := Given()).then(f"refused (unsupported): 'lead' has never run, {nothing}")
    resume(tree.prompt()).then(f"refused (still_running): 'lead' is still at work, {nothing}")
    resume(tree.respond("lead", "Done.")).then(
        f"refused (unsupported): 'lead' completed its last run, {nothing}"
    )


def test_a_prompt_that_a_stop_discarded_unread_is_given_again():
    tree = Given().set(lacking=["a model"]).prompt(text="First.", output_schema=SCHEMA)
    tree.prompt(text="Second.").when(control.stop, e.OPERATOR, ROOT)
    sent = request(resume(tree.set(lacking=[])))
    assert (sent.parts, sent.output_schema) == (prompt_of("First.").parts, SCHEMA)


@pytest.mark.parametrize("is_followup", [False, True])
def test_a_childs_request_that_a_stop_discarded_after_its_run_is_given_again(is_followup):
    if is_followup:
        tree = Given().start("ada").respond("ada", "Done.")
        tree.set(lacking=["a model"]).prompt("ada", "Count.")
    else:
        tree = Given().start("ada", prompt=prompt_of("Count."), placement="remote")
    tree.when(control.interrupt, e.OPERATOR, tree["ada"].id)
    assert (tree["ada"].run, len(tree["ada"].inbox.orders)) == (None, 1)
    tree.when(control.stop, e.OPERATOR, tree["ada"].id)
    assert request(resume(tree.set(lacking=[]), "ada")).parts == prompt_of("Count.").parts


def test_a_prompt_that_is_still_unread_shares_its_turn_with_the_resumes():
    tree = Given().set(lacking=["a model"]).prompt(output_schema=SCHEMA).prompt(text="Next.")
    first, second = tree["lead"].inbox.orders
    resume(tree.when(control.interrupt, e.OPERATOR, ROOT))
    resume(tree.when(control.interrupt, e.OPERATOR, ROOT).set(lacking=[]))
    assert (request(tree).parts, request(tree).output_schema) == ((), SCHEMA)
    lead = tree["lead"]
    assert (lead.run.answers[0], len(lead.run.answers)) == (first, 3)
    assert (list(lead.inbox.orders), lead.output_schema) == ([second], SCHEMA)


def test_a_budget_that_is_used_up_refuses_a_resume():
    tree = Given(Budget(max_seconds=5)).prompt().wait(6).fail("lead", "cancelled")
    resume(tree).then("""refused (budget_exceeded): the budget of 'lead' is used up:
        max_seconds is 5.0""")


def test_a_one_shot_child_goes_on_as_a_new_attempt_with_its_history_and_its_budget():
    tree = failed_job(prompt=prompt_of(output_schema=SCHEMA), budget=Budget(max_tokens=50))
    earlier = tree["ada"]
    resume(tree, "ada")
    assert header(tree).retry_of == earlier.id
    assert header(tree).seed == e.Seed(
        stream=earlier.id, version=earlier.turn_ended_at, steps=1, attempts=1
    )
    assert (request(tree).parts, request(tree).output_schema) == ((), SCHEMA)
    assert tree.lineage(tree["ada"].id)[0].budget == Budget(max_tokens=50)


@pytest.mark.parametrize("key", [None, "batch"])
def test_resuming_an_earlier_attempt_acts_on_the_latest(key):
    tree = failed_job(prompt=prompt_of(key=key))
    first = tree["ada"].id
    second = tree.when(resuming.resume, first, "once").answer
    assert tree.when(resuming.resume, first, None).then("nothing").answer == second
    tree.when(resuming.resume, first, "twice").then(
        "refused (still_running): 'ada' is still at work, so there is nothing to resume"
    )
    tree.fail("ada", "permanent")
    assert tree.when(resuming.resume, first, "once").then("nothing").answer == second
    assert header(tree.when(resuming.resume, first, "twice")).retry_of == second.agent_id


def test_a_repeated_key_resumes_its_child_and_then_finds_the_new_attempt():
    options = {"prompt": prompt_of(key="k"), "retry_failed": "resume"}
    tree = failed_job(**options).start("ada", "job", **options)
    assert request(tree).resumes
    assert tree.start("ada", "job", **options).then("nothing").answer is tree["ada"]
    assert resume(tree.fail("ada", "permanent"), "ada").answer.agent_id == tree["ada"].id
    assert tree.start("ada", "job", prompt=options["prompt"]).answer is tree["ada"]


def test_a_repeated_key_resumes_a_continuable_child_itself():
    options = {"prompt": prompt_of(key="k"), "retry_failed": "resume"}
    tree = Given().start("ada", **options).fail("ada", "permanent").start("ada", **options)
    assert (request(tree).kind, tree["lead"].children) == ("followup", 1)


def test_an_attempt_that_never_began_starts_from_its_prompt():
    tree = Given(workspace="/w").start("ada", "job", isolation="worktree")
    resume(tree.resource_is("ada", ReleaseOutcome(fate="failed", detail="No git.")), "ada")
    assert (header(tree).seed, request(tree).parts) == (None, prompt_of().parts)


def test_a_kept_worktree_is_handed_over_under_the_name_of_its_maker():
    checkout = Checkout(path="/w/t", workspace="/w/t", branch="b", base="c")
    tree = Given(workspace="/w").start("ada", "job", isolation="worktree")
    maker = tree["ada"].id
    for _ in range(2):
        tree.resource_is("ada", checkout).fail("ada", "permanent")
        resume(tree.resource_is("ada", ReleaseOutcome(fate="kept", checkout=checkout)), "ada")
        assert (tree["ada"].ledger.checkout, tree["ada"].ledger.made_by) == (checkout, maker)


def test_a_models_own_one_shot_child_is_not_resumed():
    tree = Given().prompt().respond("lead", subagent("ada")).fail("ada", "permanent")
    resume(tree, "ada").then("""refused (unsupported): a model started 'ada' and has been given its
        result; resume its parent, lead, or send that agent a message""")


@pytest.mark.parametrize("in_background", [False, True])
def test_an_attempt_is_told_that_it_cannot_reach_earlier_background_children(in_background):
    tree = Given().start("ada", "job")
    tree.respond("ada", subagent("helper", run_in_background=in_background))
    resume(tree.respond("helper", "Done.").fail("ada", "permanent"), "ada")
    said = [part.text for part in request(tree).parts]
    assert said == [continuations.OUT_OF_REACH] * in_background
