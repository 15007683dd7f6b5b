"""Tests the waits and the settings of model calls, and notices, with no engine."""

import pytest

from retinue.domain.decisions.context import ModelWait
from retinue.domain.decisions.toolsets import toolset_for
from retinue.domain.errors import InvalidInput
from retinue.domain.events import MessageAccepted, RunFigures
from retinue.domain.presets.preset import Limits
from retinue.domain.values.model_terms import Price
from retinue.domain.values.usage import Budget, Usage
from retinue.domain.versions.old_versions import rules_of
from support.decisions import Given, call, in_background


@pytest.mark.contract("MOD-4")
def test_a_call_that_has_to_wait_is_recorded_once_and_is_not_in_progress():
    tree = Given().set(model_wait=ModelWait("full")).prompt()
    assert [event.type for _, event in tree.emitted[-2:]] == ["turn.started", "model.deferred"]
    tree.wait(5).then("nothing").take_over("lead")
    assert tree["lead"].run.crashes == tree.find(tree["lead"].id).usage.unanswered_calls == 0
    tree.set(model_wait=None).wait(0).then("lead: model.requested step=0 attempt=1")


@pytest.mark.contract("MOD-3")
def test_a_hopeless_wait_fails_the_run():
    tree = Given().set(model_wait=ModelWait("Busy for good.", is_hopeless=True)).prompt()
    result = tree["lead"].result
    assert (result.error_code, result.diagnostic) == ("model_error", "Busy for good.")


def waits_after(tree, failures, **facts):
    """Fails the root's call in each of these ways, and returns the wait after each failure."""
    waits = []
    for kind in failures:
        turn = tree.fail("lead", kind, **facts)["lead"].turn
        waits.append(turn and (turn.retry_at or tree.now) - tree.now)
        tree.wait(waits[-1] or 0)
    return waits


@pytest.mark.contract("MOD-3")
def test_a_busy_model_is_tried_until_model_wait_seconds_are_over():
    tree = Given(limits=Limits(model_wait_seconds=200)).prompt()
    assert waits_after(tree, ["busy"] * 11) == [0.5, 1, 2, 4, 8, 16, 32, 60, 60, 16.5, None]
    assert tree["lead"].result.diagnostic == (
        "Busy. (the model is busy for longer than model_wait_seconds, 200)"
    )


@pytest.mark.contract("MOD-3")
def test_each_step_has_its_own_patience():
    tree = Given(limits=Limits(model_wait_seconds=10)).prompt()
    assert waits_after(tree, ["busy"], retry_after=9) == [9]
    tree.respond("lead", call("look")).finish("lead", 0)
    assert waits_after(tree, ["busy", "busy"], retry_after=9) == [9, None]


@pytest.mark.contract("MOD-3")
@pytest.mark.parametrize("kind", ["busy", "passing"])
def test_jitter_lengthens_a_wait_and_never_shortens_the_vendors(kind):
    assert waits_after(Given().prompt(), [kind] * 2, jitter=0.5) == [0.5625, 1.125]
    assert waits_after(Given().prompt(), [kind], retry_after=7, jitter=1.0) == [7.125]


@pytest.mark.contract("MOD-3")
def test_busy_answers_use_up_attempts_only_if_the_program_has_set_model_attempts():
    failures = ["busy", "passing", "busy", "passing"]
    assert None not in waits_after(Given().prompt(), [*failures, "busy", "busy", "passing"])
    given = Given(limits=Limits(model_attempts=4)).prompt()
    assert waits_after(given, failures) == [0.5, 0.5, 1, None]


@pytest.mark.contract("MOD-7")
def test_an_adjusted_request_is_sent_at_once_but_not_for_ever():
    assert waits_after(Given().prompt(), ["adjusted"] * 21) == [0] * 20 + [None]


@pytest.mark.contract("MOD-6")
def test_an_empty_answer_counts_as_spent_and_not_as_unanswered():
    tree = Given().prompt().fail("lead", "empty", usage=Usage(70, cost_usd=0.5))
    assert tree["lead"].awaits_model
    assert tree.find(tree["lead"].id).usage == Usage(70, cost_usd=0.5)


@pytest.mark.contract("MOD-8")
def test_a_price_from_the_user_lets_a_cost_cap_hold():
    tree = Given(prices={"SM*": Price(input=1, output=2)}).set(prices_known=False)
    assert tree.start("priced", budget=Budget(max_cost_usd=1))["priced"].run
    tree.start("unpriced", model="large", budget=Budget(max_cost_usd=1)).then("""
        refused (unsupported): max_cost_usd cannot be held: the price of large is not known; give
        it in prices""")


@pytest.mark.contract("MOD-2")
def test_settings_are_inherited_and_overlaid_key_by_key():
    tree = Given(model_settings={"temperature": 0, "seed": 1}, own_model_settings={"seed": 2})
    tree.start("same").start("own", model_settings={"temperature": None, "top_p": 0.5})
    assert tree["same"].preset == tree["lead"].preset
    assert tree.preset_of("lead").model_settings == {"seed": 2, "temperature": 0}
    assert tree.preset_of("own").model_settings == {"seed": 2, "top_p": 0.5}
    digests = {toolset_for(tree[each], tree.preset_of(each)).digest for each in ("same", "own")}
    assert len(digests) == 2


@pytest.mark.contract("MOD-9")
@pytest.mark.parametrize(
    ("rules", "took"),
    [(2, RunFigures(usage=Usage(30, 0, 0, 4, 0, 1), tool_calls=2, seconds=7.5)), (1, None)],
)
def test_a_notice_says_what_the_run_took_even_across_a_takeover(rules, took):
    tree = Given().set(rules=rules_of(rules)).start("child").respond("child", "First run.")
    tree.wait(100).prompt("child").respond("child", call("look"), call("look"), usage=Usage(30))
    tree.finish("child", 0).finish("child", 1).wait(7.5).take_over("child")
    tree.respond("child", "Done.", usage=Usage(output_tokens=4))
    [notice] = [event.notice for _, event in tree.emitted if isinstance(event, MessageAccepted)]
    assert notice.took == took


@pytest.mark.contract("MOD-9")
def test_with_background_work_off_the_model_is_offered_none_and_can_start_none():
    tree = Given(background_mode="off", tools=()).prompt()
    tools = toolset_for(tree["lead"], tree.preset_of("lead")).tools
    assert list(tools) == ["subagent", "subagent_fork"]
    assert not any("background" in spec.model_dump_json() for spec in tools.values())
    assert tree.respond("lead", in_background("child"))["child"].route == "foreground"


@pytest.mark.contract("MOD-9")
@pytest.mark.parametrize("role", ["team", "coordinator"])
def test_background_work_cannot_be_off_for_a_role_that_needs_it(role):
    with pytest.raises(InvalidInput, match='cannot be "off"'):
        Given(background_mode="off", **{role: True})
