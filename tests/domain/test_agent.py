from copy import deepcopy

import pytest
from pydantic import ValidationError

from retinue.domain import events as e
from retinue.domain.agent import Agent
from retinue.domain.errors import IllegalTransition
from retinue.domain.messages import Text, ToolCall
from retinue.domain.results import KILLED
from retinue.domain.usage import Usage

ENDED = e.RunEnded(
    run="r1",
    status="completed",
    stop_reason="completed",
    error_code=None,
    diagnostic=None,
    output_at=None,
    structured=None,
    usage=Usage(),
    answers=(),
)
REQUESTED = e.ModelRequested(step=0, attempt=1, fingerprint="f", renderer=1)
FINISHED = e.ToolFinished(step=0, call=0, name="t", outcome="ok", text="")
TURN_ENDED = e.TurnEnded(stop_reason="completed")
LIFE = [
    e.AgentSpawned(parent="p", depth=1, ordinal=1, route="job", preset="x"),
    e.AgentDescribed(label="job", mode="one-shot", provider="spawn"),
    e.MessageAccepted(id="m", kind="prompt", sender="p", parts=(Text(text="Go."),)),
    e.RunStarted(run="r1", engine="e"),
    e.TurnStarted(read=("m",)),
    REQUESTED,
    e.ModelResponded(
        step=0, parts=(ToolCall(id="c", name="t", arguments={}),), finish="stop", usage=Usage()
    ),
    e.ToolStarted(step=0, call=0, name="t"),
    FINISHED,
    TURN_ENDED,
    ENDED,
]


def after(events):
    agent = Agent("a", "p")
    for event in events:
        agent.apply(event)
    return agent


def test_a_one_shot_that_has_lived_its_life_is_done():
    agent = after(LIFE)
    assert (agent.phase.life, agent.version, agent.result.status) == (
        "done",
        len(LIFE),
        "completed",
    )


@pytest.mark.contract("LOG-3", "RUN-8")
@pytest.mark.parametrize(
    ("history", "illegal"),
    [
        pytest.param([], e.PresetChanged(preset="y"), id="anything before the header"),
        pytest.param(LIFE[:1], LIFE[3], id="a run before the descriptor"),
        pytest.param(LIFE[:2], LIFE[0], id="a second header"),
        pytest.param(LIFE[:3], LIFE[4], id="a turn with no run"),
        pytest.param(LIFE[:4], e.RunStarted(run="r2", engine="e"), id="two runs at once"),
        pytest.param(LIFE[:4], e.RunClaimed(run="r1", engine="f"), id="a claim of an owned run"),
        pytest.param(LIFE[:4], e.TurnStarted(read=("m", "n")), id="reading mail that never came"),
        pytest.param(LIFE[:4], e.RunSuspended(run="r0"), id="an event of another run"),
        pytest.param(LIFE[:5], LIFE[6], id="a response that was not asked for"),
        pytest.param(LIFE[:6], ENDED, id="a result in the middle of a turn"),
        pytest.param(LIFE[:8], REQUESTED, id="a request with a call unanswered"),
        pytest.param(LIFE[:8], TURN_ENDED, id="the end of a turn with a call unanswered"),
        pytest.param(LIFE[:9], FINISHED, id="a second result for one call"),
        pytest.param(
            [*LIFE[:5], e.RunHalted(run="r1", ending=KILLED)], REQUESTED, id="work after a stop"
        ),
        pytest.param(LIFE, ENDED, id="a second result for one run"),
        pytest.param(LIFE, e.RunStarted(run="r2", engine="e"), id="resuming a one-shot"),
        pytest.param(LIFE, LIFE[2], id="a prompt for an ended one-shot"),
    ],
)
def test_an_illegal_event_is_refused_and_changes_nothing(history, illegal):
    agent = after(history)
    before = deepcopy(agent)
    with pytest.raises(IllegalTransition):
        agent.apply(illegal)
    assert agent == before


@pytest.mark.contract("RUN-3")
@pytest.mark.parametrize("change", [{"colour": "red"}, {"version": 2}])
def test_a_descriptor_is_strict_about_its_fields_and_version(change):
    with pytest.raises(ValidationError):
        e.AgentDescribed.model_validate(LIFE[1].model_dump() | change)
