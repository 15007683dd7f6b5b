"""Tests the state tables against lists that are written out here, independently of the tables."""

import pytest

from retinue.domain import events as e
from retinue.domain.aggregates import lifecycle
from retinue.domain.aggregates.agent import Agent
from retinue.domain.aggregates.state_tables import describe
from retinue.domain.errors import IllegalTransition

pytestmark = pytest.mark.contract("FMT-4", "LOG-3")

WORK = """turn.started turn.ended report.sent model.requested model.responded model.failed
    context.replaced provider.started provider.progressed provider.asked provider.finished
    tool.judged hook.started hook.finished approval.requested tool.started model.deferred
    place.released preset.adapted wait.opened tool.suspended tool.woken"""
ANY_AGENT = """agent.stopped budget.set child.added message.accepted message.read resource.acquired
    resource.ready resource.releasing resource.released"""
IN_A_RUN = f"""{WORK} approval.answered tool.finished run.claimed run.moved run.declined
    run.suspended run.halted run.abandoned>abandoned place.requested place.taken run.released
    run.woken wait.closed"""
TEAMMATE = """preset.changed teammate.joined teammate.left plan.required plan.submitted
    plan.approved plan.refused shutdown.requested shutdown.approved shutdown.refused"""
IMPORTED = "preset.changed agent.imported agent.located usage.added import.reached"
BRANCH = "agent.branched source.left"
ROOT = f"""{IMPORTED} preset.stored roster.stored grant.added record.finished team.opened
    team.closed team.commanded teammate.added mail.sent task.created task.updated task.offered
    task.claimed task.completed task.released {BRANCH} tree.branched source.stored
    source.followed signal.received signal.awaited signal.settled"""
GATE = "tool.judged approval.requested approval.answered tool.finished"
UNDECIDED = """tool.judged(allow)>pending tool.judged(ask)>held tool.judged(deny)>denied
    tool.finished(notok)>finished run.abandoned>pending agent.branched>pending"""
OBJECTED = """hook.finished(ask)>held hook.finished(deny)>denied run.abandoned>pending
    agent.branched>pending"""
PARKING = "agent.stopped>parked run.halted>parked teammate.left>parked call.made>parked"


def life(also, after_run="ready"):
    return {
        "new": "agent.spawned>spawned",
        "spawned": "agent.described>ready",
        "ready": f"run.started>running {ANY_AGENT} {also}",
        "running": f"run.ended>{after_run} {ANY_AGENT} {IN_A_RUN} {also}",
        "abandoned": "run.started>running",
    }


def gate(cleared):
    return {
        "pending": f"{cleared} hook.started>in_hooks {UNDECIDED}",
        "held": f"hook.started>held_in_hooks approval.requested>awaiting_approval {UNDECIDED}",
        "in_hooks": f"hook.finished(pass)>pending {OBJECTED}",
        "held_in_hooks": f"hook.finished(pass)>held {OBJECTED}",
        "awaiting_approval": """approval.answered(approved)>held approval.answered(refused)>denied
            tool.judged run.abandoned agent.branched>pending""",
        "denied": """tool.finished(notok)>finished tool.judged(deny) run.abandoned
            agent.branched>pending""",
    }


# For each state, all its legal events. "a>b" leads to the state b, and the others change nothing.
LEGAL = {
    "ONE_SHOT": life(BRANCH, "done")
    | {"done": "message.accepted(news) agent.branched worktree.removed"},
    "CONTINUABLE": life(f"{TEAMMATE} {BRANCH}")
    | {"ready": f"{life(f'{TEAMMATE} {BRANCH}')['ready']} worktree.removed"},
    "IMPORTED": life(IMPORTED),
    "ROOT": life(ROOT)
    | {"ready": f"{life(ROOT)['ready']} call.made record.started tree.erased>erased", "erased": ""},
    "OWNER": {
        "absent": "run.started(queued)>queued run.started(owned)>owned message.read agent.branched",
        "queued": "run.claimed>owned agent.branched tool.finished",
        "owned": f"""run.moved>lent run.suspended>suspended run.abandoned>absent run.ended>absent
            {WORK} message.read tool.finished run.claimed agent.branched>queued
            run.released>resting""",
        "lent": f"""run.moved>owned run.suspended>suspended run.abandoned>absent {WORK} message.read
            tool.finished agent.branched>queued""",
        "suspended": "run.abandoned>absent tool.finished run.claimed>owned agent.branched>queued",
        "resting": "run.woken>queued agent.branched>queued tool.finished",
    },
    "TURN": {
        "between": "turn.started>acting message.read run.moved run.abandoned run.ended",
        "acting": f"""model.requested>asking provider.started>away turn.ended>between {GATE}
            tool.started message.read report.sent run.moved run.abandoned model.deferred
            preset.adapted""",
        "away": f"""provider.finished>acting run.abandoned>acting {GATE} provider.progressed
            provider.asked""",
        "asking": """model.responded>acting model.failed>acting context.replaced>acting
            run.abandoned>acting""",
    },
    "HALT": {
        "working": """run.halted(interrupted)>interrupted run.halted(lost)>lost
            run.halted(failed)>failed run.halted(killed)>killed turn.started model.requested
            provider.started provider.asked approval.requested tool.started run.ended
            model.deferred place.requested place.taken wait.opened""",
        "interrupted": "run.halted(killed)>killed run.ended(interrupted)>working",
        "lost": "run.halted(killed)>killed run.ended(lost)>working",
        "failed": "run.ended(failed)>working",
        "killed": "run.ended(killed)>working",
    },
    "HOOK": {
        "idle": """hook.started>running turn.started turn.ended model.requested tool.started
            run.moved run.abandoned run.ended agent.branched""",
        "running": "hook.finished>idle run.abandoned>idle agent.branched>idle",
    },
    "MAIL": {
        "parked": f"""message.accepted(order)>awake agent.imported>awake message.accepted(news)
            {PARKING} record.started""",
        "awake": f"{PARKING} record.started>parked message.accepted turn.started",
    },
    "TEAMMATE": {
        "outsider": "teammate.joined>member turn.started message.accepted",
        "member": """shutdown.requested>asked teammate.left>left turn.started message.accepted
            plan.required plan.submitted""",
        "asked": """shutdown.approved>leaving shutdown.refused>member turn.started message.accepted
            plan.submitted""",
        "leaving": "teammate.left>left",
        "left": "message.accepted(news)",
    },
    "PLAN": {
        "free": "plan.required>planning",
        "planning": "plan.submitted>submitted",
        "submitted": "plan.approved>free plan.refused>planning",
    },
    "PLACE": {
        "held": """place.requested>requested place.released>released model.deferred model.requested
            provider.started tool.started run.ended""",
        "requested": "place.requested place.taken>held run.ended>held",
        "released": """place.requested>requested place.taken>held run.ended>held
            tool.started(reuses)""",
    },
    "TOOL_CALL": gate(
        "tool.started(runs)>running tool.started(reuses)>running tool.started(waits)>watching"
    )
    | {
        "running": """tool.finished>finished child.added>delegated run.abandoned>pending
            tool.suspended>resting""",
        "resting": "tool.finished(notok)>finished tool.woken>pending agent.branched>pending",
        "delegated": "tool.finished>finished",
        "watching": "tool.finished>finished",
    },
    "PROVIDER_REQUEST": gate("tool.finished(ok)>finished"),
    "WAIT": {"absent": "wait.opened>open", "open": "wait.closed>closed", "closed": ""},
    "TASK": {
        "pending": "task.claimed>in_progress task.updated task.released",
        "in_progress": "task.completed>completed task.released>pending task.updated",
        "completed": "",
    },
    "RESOURCE": {
        "absent": "resource.acquired>acquiring",
        "acquiring": "resource.ready>ready resource.releasing>releasing resource.released>absent",
        "ready": """resource.acquired>acquiring resource.releasing>releasing
            resource.released>absent""",
        "releasing": "resource.released>absent",
    },
}


@pytest.mark.parametrize("name", LEGAL)
def test_each_state_allows_these_events_and_no_other(name):
    def moves(state, text):
        return {move.partition(">")[0]: move.partition(">")[2] or state for move in text.split()}

    assert {
        state: {describe(trigger).replace(" ", ""): after for trigger, after in allowed.items()}
        for state, allowed in getattr(lifecycle, name).moves.items()
    } == {state: moves(state, text) for state, text in LEGAL[name].items()}


def test_every_table_is_listed_above():
    tables = {name for name, each in vars(lifecycle).items() if hasattr(each, "moves")}
    assert tables == LEGAL.keys()


def test_every_type_of_event_is_named_in_a_life_table():
    named = {kind for table in lifecycle.LIFE.values() for kind in table.events}
    assert named == set(e.EVENT_TYPES.values())


def test_an_event_that_no_table_names_is_illegal(monkeypatch):
    monkeypatch.setattr(e, "EVENT_TYPES", {})

    class Unlisted(e.DomainEvent, name="thing.happened"):
        pass

    for route, table in lifecycle.LIFE.items():
        for state in table.moves:
            agent = Agent("a", "a", route=route, phase=lifecycle.Phase(life=state))
            with pytest.raises(IllegalTransition, match=r"thing\.happened cannot happen while"):
                agent.apply(Unlisted())


def test_the_tables_that_are_built_are_built_as_listed():
    """A mutation tool sees the builders only when a test calls them."""
    assert lifecycle._life(e.PresetChanged, *lifecycle.OF_AN_IMPORT) == lifecycle.IMPORTED.moves
    assert lifecycle._life_of_a_root() == lifecycle.ROOT.moves
    cleared = {(e.ToolFinished, "ok"): "finished"}
    assert lifecycle._at_the_gate(cleared) == lifecycle.PROVIDER_REQUEST.moves
