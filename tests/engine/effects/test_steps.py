"""Tests an agent's steps: model calls, tool calls, structured results and attachments."""

import asyncio
from datetime import datetime

import pytest
from pydantic import BaseModel, field_validator

import retinue
from retinue.domain.values.messages import ToolCall
from retinue.testing import ModelFailure, Reply, call
from support.script import Gate, Script, background, foreground, rows
from support.stores import events


class Summary(BaseModel):
    title: str
    pages: int

    @field_validator("pages")
    @classmethod
    def _is_even(cls, pages):
        assert pages % 2 == 0, "a leaf has two sides"
        return pages


@pytest.mark.contract("RUN-10")
async def test_an_invalid_result_goes_back_and_a_valid_one_ends_the_turn(path):
    attempts = [{"title": "T"}, {"title": "T", "pages": 3}, {"title": "T", "pages": 4}]
    model = Script(child=[*(call("structured_output", **each) for each in attempts), "Never said."])
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        result = await lead.delegate("Go.", label="child", output_type=Summary)
    assert result.structured == Summary(title="T", pages=4)
    assert len(model.requests["child"]) == 3
    missing, odd = model.results("child")
    assert missing.is_error and "pages" in missing.text
    assert "a leaf has two sides" in odd.text


@pytest.mark.contract("RUN-10")
async def test_ending_without_the_result_is_an_error_and_a_roots_type_lasts_one_prompt(path):
    model = Script(lead=["Only words.", call("structured_output", value=[1, 2]), "Plain."])
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        words, listed = [await lead.run("Go.", output_type=list[int]) for _ in range(2)]
        plain = await lead.run("Go.")
    assert (words.stop_reason, words.output, words.structured) == ("error", "Only words.", None)
    assert (listed.structured, plain.status) == ([1, 2], "completed")
    assert "structured_output" not in [tool.name for tool in model.requests["lead"][-1].tools]


@pytest.mark.contract("RUN-10")
async def test_an_engine_that_never_saw_the_type_holds_the_result_to_its_schema(path):
    gate = Gate()
    async with retinue.open(path, model=Script(job=[gate])) as engine:
        job = await (await engine.root("lead")).start_job("Go.", label="job", output_type=Summary)
        await gate.reached.wait()
    model = Script(
        job=[call("structured_output", title=1), call("structured_output", title="T", pages=2)]
    )
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        assert (await lead.wait(job.id)).structured == {"title": "T", "pages": 2}
        assert (await lead.wait(job.id, output_type=Summary)).structured == Summary(
            title="T", pages=2
        )


@pytest.mark.contract("RUN-12")
async def test_every_call_gets_one_result_whatever_the_model_or_the_tool_does(path):
    @retinue.tool(effect="read")
    async def act(how: str) -> dict:
        errors = {
            "raise": KeyError("gone"),
            "exit": SystemExit(3),
            "cancel": asyncio.CancelledError(),
        }
        if how in errors:
            raise errors[how]
        return {"how": how}

    def same_id(name, arguments):
        return ToolCall(id="same", name=name, arguments=arguments)

    calls = [
        same_id("act", '{"how": "fine"}'),
        same_id("no such tool!", {}),
        same_id("act", '{"how": '),
        same_id("act", "[1]"),
        same_id("act", '{"how": NaN}'),
        same_id("act", "[" * 100_000),
        same_id("act", {"who": 1}),
        *(same_id("act", {"how": how}) for how in ("raise", "exit", "cancel")),
    ]
    model = Script(lead=[calls, calls, "Over."])
    async with retinue.open(path, model=model, tools=[act]) as engine:
        assert (await (await engine.root("lead")).run("Go.")).status == "completed"
    results = model.results("lead")
    assert [result.is_error for result in results] == ([False] + [True] * 9) * 2
    assert results[0].text == '{"how":"fine"}'
    assert results[7].text == "KeyError: 'gone'"


async def test_reads_overlap_and_a_write_runs_alone(path):
    order, both_reading = [], asyncio.Barrier(2)

    @retinue.tool(effect="read")
    async def read(name: str) -> None:
        order.append(f"{name} began")
        await both_reading.wait()
        order.append("a read ended")

    @retinue.tool(effect="write")
    async def write() -> None:
        order.append("write")

    calls = [
        call("read", name="a"),
        call("read", name="b"),
        call("write"),
        call("read", name="c"),
        call("read", name="d"),
    ]
    async with retinue.open(
        path, model=Script(lead=[calls, "Over."]), tools=[read, write]
    ) as engine:
        await (await engine.root("lead")).run("Go.")
    ended = ["a read ended"] * 2
    assert order == ["a began", "b began", *ended, "write", "c began", "d began", *ended]


def cancelled_by_itself(request):
    raise asyncio.CancelledError


def seconds(event):
    return datetime.fromisoformat(event.time).timestamp()


@pytest.mark.contract("RUN-13", "RUN-14")
async def test_a_passing_error_is_retried_no_sooner_than_the_server_asked(path):
    def busy_at_first(request):
        return (
            Reply("Lost.", failure=ModelFailure("passing", "429", 0.7))
            if request.attempt == 1
            else "Kept."
        )

    async with retinue.open(path, model=Script(lead=[busy_at_first])) as engine:
        result = await (await engine.root("lead")).run("Go.")
    [failed], [_, again] = events(path, "model.failed"), events(path, "model.requested")
    assert seconds(again) - seconds(failed) >= 0.699
    assert (result.output, result.usage.unanswered_calls) == ("Kept.", 1)


@pytest.mark.contract("RUN-13")
@pytest.mark.parametrize(
    ("step", "attempts", "named"),
    [
        (Reply(failure=ModelFailure("passing", "overloaded")), 2, "overloaded"),
        (Reply(failure=ModelFailure("passing", "come back tomorrow", 86400)), 1, "tomorrow"),
        (Reply(failure=ModelFailure("permanent", "bad request")), 1, "bad request"),
        (Reply(pause=lambda: asyncio.Event().wait()), 2, "silent"),
        (lambda request: 1 / 0, 1, "ZeroDivisionError"),
        (lambda request: pytest.fail("not an Exception"), 1, "not an Exception"),
        (cancelled_by_itself, 1, "CancelledError"),
        (lambda request: ModelFailure("transient", ""), 1, "transient"),
        (Reply(finish="max-tokens"), 1, "finish"),
        (Reply(usage=retinue.Usage(cost_usd=float("nan"))), 1, "impossible"),
        (Reply(failure=ModelFailure("passing", "for ever", float("inf"))), 1, "for ever"),
        (call("list_agents"), 5, "steps_per_turn"),
    ],
)
async def test_a_model_that_gets_nowhere_ends_its_run_within_a_bound(path, step, attempts, named):
    model = Script(lead=[step])
    limits = retinue.Limits(model_attempts=2, model_silence_seconds=0.05, steps_per_turn=5)
    async with retinue.open(path, model=model, limits=limits) as engine:
        result = await (await engine.root("lead")).run("Go.")
    assert (result.stop_reason, len(model.requests["lead"])) == ("error", attempts)
    assert named in result.diagnostic


@pytest.mark.contract("RUN-14")
async def test_every_call_is_recorded_first_and_its_usage_rolls_up_once_across_a_restart(path):
    def costing(said):
        def step(request):
            assert (
                events(path, "model.requested", request.agent_id)[-1].data["step"] == request.step
            )
            return Reply(said, usage=retinue.Usage(100, 30, 20, 10, 0.25))

        return step

    gate = Gate()
    steps = {
        "lead": [costing(foreground("child")), costing("Over.")],
        "child": [costing(foreground("leaf")), costing("Up.")],
    }
    async with retinue.open(path, model=Script(**steps, leaf=[gate])) as engine:
        message = await (await engine.root("lead")).submit("Go.")
        await gate.reached.wait()
    async with retinue.open(path, model=Script(**steps, leaf=[costing("Up.")])) as engine:
        lead = await engine.root("lead")
        assert (await lead.result(message)).usage == retinue.Usage(
            500, 150, 100, 50, 1.25, unanswered_calls=1
        )
        own = {label: row.usage for label, row in (await rows(lead)).items()}
        assert own == {
            "child": retinue.Usage(200, 60, 40, 20, 0.5),
            "leaf": retinue.Usage(100, 30, 20, 10, 0.25, 1),
        }
        assert (await lead.run("Again.")).usage.input_tokens == 100


@pytest.mark.contract("RUN-16")
async def test_a_root_is_quiet_only_when_its_whole_tree_is(path):
    middle, leaf = Gate(), Gate()
    model = Script(
        lead=[background("middle"), "Over."], middle=[background("leaf"), middle], leaf=[leaf]
    )
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        message = await lead.submit("Go.")
        await asyncio.gather(middle.reached.wait(), leaf.reached.wait())
        await lead.interrupt(model.id_of("middle"))
        await lead.wait(model.id_of("middle"))
        with pytest.raises(retinue.WaitTimeout):
            await lead.result(message, timeout=0.1)
        leaf.open()
        assert (await lead.result(message)).status == "completed"
    assert events(path, "run.ended")[-1].stream == lead.id


@pytest.mark.contract("RUN-16")
async def test_a_run_that_fails_stops_its_children_and_parks_its_mail(path):
    leaf, doomed = Gate(), Gate()
    failing = Reply(pause=doomed.hold, finish="refusal")
    model = Script(child=[background("leaf"), failing, "Back."], leaf=[leaf])
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        child = await lead.spawn("Go.", label="child")
        await asyncio.gather(leaf.reached.wait(), doomed.reached.wait())
        await lead.send_message(child.id, "Parked.")
        doomed.open()
        assert (await lead.wait(child.id)).status == "failed"
        assert (await rows(lead))["leaf"].status == "killed"
    async with retinue.open(path, model=model) as engine:
        assert await engine.recover() == retinue.Recovery((), ())
        assert len(model.requests["child"]) == 2
        lead = await engine.root("lead")
        await lead.result(await lead.send_message(child.id, "Wake up."))
    heard = model.heard("child")
    assert heard.index("Parked.") < heard.index('status="killed"') < heard.index("Wake up.")


async def test_an_attachment_reaches_the_model_as_it_was_given(path):
    model, image = Script(), retinue.Attachment(bytes(range(256)), "image/png")
    for prompt in (["Look.", image], "Again."):
        async with retinue.open(path, model=model) as engine:
            await (await engine.root("lead")).run(prompt)
    _, media = model.requests["lead"][-1].messages[0].parts
    assert (media.data, media.media_type) == (image.data, "image/png")


@pytest.mark.contract("FMT-5")
async def test_nothing_runs_after_a_valid_structured_result(store):
    published = []

    @retinue.tool(effect="write")
    def publish() -> str:
        published.append(True)
        return "Published."

    results = [call("structured_output", n=n) for n in (1, 2)]
    model = Script(child=[[results[0], call("publish"), results[1]]])
    async with retinue.open(store, model=model, tools=[publish]) as engine:
        lead = await engine.root("lead")
        result = await lead.delegate("Count.", label="child", output_type={"type": "object"})
    assert (result.structured, published, len(model.requests["child"])) == ({"n": 1}, [], 1)
