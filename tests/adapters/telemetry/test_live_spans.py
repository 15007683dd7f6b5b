"""The spans that an engine with `telemetry=True` gives the real OpenTelemetry SDK."""

import asyncio
import logging
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter
from opentelemetry.trace import SpanKind, StatusCode

import retinue
from retinue.adapters.telemetry import live
from retinue.bootstrap.wiring import boot, real_ports
from retinue.engine.runtime import EngineRole
from retinue.testing import ModelFailure, Reply, call
from support.docs import samples
from support.script import Gate, Script, background, eventually, foreground
from support.stores import events
from support.waiting import quick_rest, waiting_tool, working  # noqa: F401

pytestmark = pytest.mark.contract("OBS-4")

TRACE, SPAN = 0x4BF92F3577B34DA6A3CE929D0E0E4736, 0x00F067AA0BA902B7
CALLER = f"00-{TRACE:032x}-{SPAN:016x}-01"
CHAT = ("chat scripted", [])


async def test_spans_nest_as_the_work_does_and_a_tools_own_spans_go_under_its_call(path, collector):
    @retinue.tool(effect="read")
    async def look() -> str:
        with collector.tracer.start_as_current_span("query"):
            return "Marzipan."

    @retinue.tool(effect="read")
    def count() -> str:
        with collector.tracer.start_as_current_span("sum"):
            raise ValueError("Marzipan.")

    def answer(request):
        with collector.tracer.start_as_current_span("POST"):
            return Reply("Marzipan.", usage=retinue.Usage(100, 20, 10, 7, 0.25))

    model = Script(lead=[foreground("buyer"), answer], buyer=[call("look"), call("count"), "Done."])
    async with retinue.open(path, model=model, tools=[look, count], telemetry=True) as engine:
        await (await engine.root("lead")).run("Marzipan.", traceparent=CALLER)
    tools = ("execute_tool look", [("query", [])]), CHAT, ("execute_tool count", [("sum", [])])
    buyer = "invoke_agent buyer", [CHAT, *tools, CHAT]
    lead = [CHAT, ("execute_tool subagent", [buyer]), ("chat scripted", [("POST", [])])]
    assert collector.outline(SPAN) == [("invoke_agent lead", lead)]
    assert {span.context.trace_id for span in collector.spans()} == {TRACE}
    last = collector.spans("chat scripted")[-1]
    assert (last.kind, last.attributes["gen_ai.usage.input_tokens"]) == (SpanKind.CLIENT, 100)
    assert last.attributes["retinue.cost_usd"] == 0.25
    [failed] = collector.spans("execute_tool count")
    assert failed.status.status_code == StatusCode.ERROR
    ours = [each for each in collector.spans() if each.instrumentation_scope.name == "retinue"]
    assert not any("Marzipan" in span.to_json() for span in ours)
    with retinue.read(path) as reader:
        assert reader.replay().ok


async def test_a_span_arrives_while_its_run_goes_on(path, collector):
    model = Script(lead=[foreground("quick"), gate := Gate()])
    async with retinue.open(path, model=model, telemetry=True) as engine:
        await (await engine.root("lead")).submit("Go.")
        await gate.reached.wait()
        await eventually(lambda: collector.spans("execute_tool subagent"))
        assert collector.spans("invoke_agent quick") and not collector.spans("invoke_agent lead")
    [lead] = collector.spans("invoke_agent lead")
    assert lead.parent is None and lead.attributes["retinue.unfinished"]


async def test_a_prompt_and_a_child_continue_the_callers_current_span(path, collector):
    async with retinue.open(path, model=Script(), telemetry=True) as engine:
        lead = await engine.root("lead")
        with collector.tracer.start_as_current_span("request"):
            await lead.run("Go.", key="once")
            await lead.delegate("Go.", label="child", key="child")
        with collector.tracer.start_as_current_span("repeat"):
            await lead.run("Go.", key="once")
            await lead.delegate("Go.", label="child", key="child")
    runs = [(f"invoke_agent {name}", [CHAT]) for name in ("lead", "child")]
    assert collector.outline() == [("request", runs), ("repeat", [])]
    with retinue.read(path) as reader:
        assert reader.replay().ok


async def test_an_external_loop_and_a_resume_continue_the_callers_span(path, collector):
    async def fetch():
        return 1

    failure = Reply(failure=ModelFailure("permanent", "no"))
    model = Script(lead=[lambda request: failure if request.attempt == 1 else "Done."])
    async with retinue.open(path, model=model, telemetry=True) as engine:
        lead, loop = await engine.root("lead"), await engine.root("loop")
        await lead.run("Go.")
        with collector.tracer.start_as_current_span("request"):
            [subagent] = (each for each in loop.tools() if each.name == "subagent")
            await subagent.call({"description": "child", "prompt": "Go."})
            await loop.record("once", fetch)
            await lead.resume()
    assert dict(collector.outline())["request"] == [
        ("execute_tool subagent", [("invoke_agent child", [CHAT])]),
        ("execute_tool fetch", []),
        ("invoke_agent lead", [CHAT]),
    ]


async def test_two_prompts_of_one_run_each_have_their_own_trace(path, collector):
    other = f"00-{TRACE + 1:032x}-{SPAN + 1:016x}-01"
    model = Script(lead=[gate := Gate(), foreground("child"), "Done."])
    async with retinue.open(path, model=model, telemetry=True) as engine:
        lead = await engine.root("lead")
        await lead.submit("First.", traceparent=CALLER)
        await gate.reached.wait()
        second = await lead.submit("Second.", traceparent=other)
        gate.open()
        await lead.result(second)
    child = "execute_tool subagent", [("invoke_agent child", [CHAT])]
    assert collector.outline(SPAN) == [("invoke_agent lead", [CHAT])]
    assert collector.outline(SPAN + 1) == [("invoke_agent lead", [CHAT, child, CHAT])]


async def test_a_worker_continues_the_trace_and_each_call_has_one_span(store, collector):
    model = Script(lead=[foreground("child"), "Done."])
    options = {"model": model, "telemetry": True}
    async with (
        retinue.open(store, placement="remote", **options) as engine,
        boot(real_ports(store, "write"), options, role=EngineRole("worker", None, 2)) as worker,
    ):
        serving = asyncio.ensure_future(worker._runtime.serve())
        await (await engine.root("lead")).run("Go.", traceparent=CALLER)
        serving.cancel()
    assert collector.outline(SPAN) == [
        ("invoke_agent lead", [CHAT, ("execute_tool subagent", []), CHAT]),
        ("invoke_agent child", [CHAT]),
    ]
    assert not any("retinue.unfinished" in span.attributes for span in collector.spans())
    assert collector.total("retinue.tool.calls") == 1
    [queued] = collector.points("retinue.queue.duration", {"retinue.queued_for": "engine"})
    assert queued.count == 1


async def test_the_trace_goes_on_after_a_restart_of_an_engine_without_telemetry(path, collector):
    async with retinue.open(path, model=Script(lead=[gate := Gate()])) as engine:
        message = await (await engine.root("lead")).submit("Go.", traceparent=f" {CALLER.upper()}")
        await gate.reached.wait()
    assert collector.spans() == []
    async with retinue.open(path, model=Script(), telemetry=True) as engine:
        await (await engine.root("lead")).result(message)
    assert collector.outline(SPAN) == [("invoke_agent lead", [CHAT])]
    first, _ = events(path, "run.started")
    [run] = collector.spans("invoke_agent lead")
    assert run.attributes["retinue.run.continues"] == first.data["run"]


@pytest.mark.usefixtures("quick_rest")
async def test_a_tool_that_rests_has_a_span_for_each_attempt_and_starts_its_child_once(
    path, collector
):
    @waiting_tool
    async def work(ctx: retinue.Context) -> str:
        with collector.tracer.start_as_current_span("attempt"):
            checked = await ctx.delegate("Check.", label="checker")
            return checked.output + await ctx.ask("More?")

    async with working(path, work, telemetry=True) as job:
        await job.rested()
        await job.answer("No.")
        assert (await job.tool_result()).text == "doneNo."
    first, second = collector.spans("execute_tool work")
    assert first.attributes["retinue.unfinished"] and second.attributes["retinue.outcome"] == "ok"
    assert first.end_time <= second.start_time
    attempts = [span.parent.span_id for span in collector.spans("attempt")]
    assert (attempts[0], attempts[-1]) == (first.context.span_id, second.context.span_id)
    [checker] = collector.spans("invoke_agent checker")
    assert checker.parent.span_id == first.context.span_id
    assert collector.spans("wait question")[0].parent.span_id == first.context.span_id


async def test_a_refused_call_a_failed_call_and_a_background_child_have_spans(path, collector):
    failure = Reply(failure=ModelFailure("permanent", "no"))
    model = Script(lead=[[call("absent"), background("child")], "Noted."], child=[failure])
    async with retinue.open(path, model=model, telemetry=True) as engine:
        await (await engine.root("lead")).run("Go.")
    [(_, below)] = collector.outline()
    assert ("execute_tool absent", []) in below
    assert ("execute_tool subagent", [("invoke_agent child", [CHAT])]) in below
    failed = {each.name for each in collector.spans() if not each.status.is_ok}
    assert failed == {"execute_tool absent", "invoke_agent child", "chat scripted"}


async def test_an_exporter_that_hangs_holds_no_agent_up_and_loses_spans_with_a_warning(
    path, collector, monkeypatch, caplog
):
    class Hanging(SpanExporter):
        def export(self, spans):
            released.wait()

    released = threading.Event()
    monkeypatch.setattr(live, "SPANS_QUEUED", 3)
    monkeypatch.setattr(live, "CLOSING_SECONDS", 0.01)
    collector.tracers.add_span_processor(SimpleSpanProcessor(Hanging()))
    async with retinue.open(path, model=Script(), telemetry=True) as engine:
        lead = await engine.root("lead")
        for _ in range(5):
            assert (await lead.delegate("Go.")).status == "completed"
    released.set()
    assert caplog.messages == [
        "telemetry: spans are being dropped, because the exporter does not keep up",
        "telemetry: the engine closed before the exporter had taken all the spans",
    ]


async def test_a_sampler_that_raises_fails_no_agent_and_is_logged_once(path, collector, caplog):
    collector.tracers.sampler = SimpleNamespace(should_sample=lambda *_, **__: 1 / 0)
    model = Script(lead=[foreground("child"), "Done."])
    async with retinue.open(path, model=model, telemetry=True) as engine:
        assert (await (await engine.root("lead")).run("Go.")).output == "Done."
    assert [each.levelno for each in caplog.records] == [logging.WARNING]
    assert collector.total("retinue.model.calls") == 3


@pytest.mark.parametrize(
    "given",
    ["", 7, CALLER[:-1], f"{CALLER}-more", f"ff{CALLER[2:]}", f"00-{0:032x}-{SPAN:016x}-01"],
)
async def test_a_malformed_traceparent_is_refused_and_nothing_is_stored(given, path):
    async with retinue.open(path, model=Script()) as engine:
        with pytest.raises(retinue.InvalidInput, match="traceparent"):
            await (await engine.root("lead")).submit("Go.", traceparent=given)
    assert events(path, "message.accepted") == []


@pytest.mark.slow
def test_the_manuals_program_prints_its_spans(tmp_path):
    [program, *_] = samples("docs/guides/telemetry.md", "python")
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert (ran.returncode, ran.stderr) == (0, b"")
    assert b'"invoke_agent assistant"' in ran.stdout and b"gen_ai.client.token.usage" in ran.stdout
