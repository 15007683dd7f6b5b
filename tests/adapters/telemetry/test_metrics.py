"""The metrics of live telemetry, and the names that both spans and metrics use."""

import asyncio
import re
from contextlib import contextmanager

import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics

import retinue
from retinue.adapters.store.sql import SqlStore
from retinue.adapters.telemetry.conventions import PROVIDERS, SpanDescriber
from retinue.engine import runtime
from retinue.engine.commit import transaction_thread
from retinue.projections.analytics.activity import AgentNames
from retinue.projections.analytics.rows import ModelCallRow
from retinue.scenarios import format
from retinue.testing import ModelFailure, Reply, call
from support.docs import page
from support.script import Gate, Script, eventually, foreground, play
from support.stores import events

pytestmark = pytest.mark.contract("OBS-4")


def priced(said, cost=0.25):
    return Reply(said, usage=retinue.Usage(100, 20, 10, 7, cost))


def constants(module):
    return {value for name, value in vars(module).items() if name.startswith("GEN_AI_")}


async def test_the_metrics_add_up_to_the_log_and_their_names_are_the_conventions(path, collector):
    model = Script(
        lead=[priced([foreground("child"), foreground("broken"), call("absent")]), priced("Done.")],
        child=[priced("Found.", None)],
        broken=[Reply(failure=ModelFailure("permanent", "no"))],
    )
    async with retinue.open(path, model=model, telemetry=True) as engine:
        await (await engine.root("lead")).run("Go.")
    total, tokens = collector.total, "gen_ai.client.token.usage"
    assert [total(tokens, {"gen_ai.token.type": kind}) for kind in ("input", "output")] == [300, 21]
    assert total("retinue.cache.tokens", {"retinue.cache.use": "read"}) == 60
    assert (total("retinue.cost"), total("retinue.unpriced_calls")) == (0.5, 1)
    assert total("retinue.model.calls") == 4
    assert total("retinue.model.calls", {"error.type": "failed"}) == 1
    assert sum(each.count for each in collector.points("gen_ai.client.operation.duration")) == 4
    assert total("retinue.tool.calls", {"retinue.outcome": "error"}) == 2
    assert total("retinue.runs", {"retinue.outcome": "completed"}) == 2

    metrics = collector.metrics()
    points = [point for each in metrics.values() for point in each.data.data_points]
    keys = {key for each in (*collector.spans(), *points) for key in each.attributes}
    known = constants(gen_ai_attributes) | constants(gen_ai_metrics) | {"error.type"}
    assert {name for name in (*keys, *metrics) if not name.startswith("retinue.")} <= known
    operations = {each.attributes["gen_ai.operation.name"] for each in collector.spans()}
    assert operations <= {each.value for each in gen_ai_attributes.GenAiOperationNameValues}
    manual = set(re.findall(r"`([\w.]+)`", page("docs/guides/telemetry.md")))
    assert {*metrics, *(key for each in points for key in each.attributes)} <= manual


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("google:gemini-3-pro", "gcp.gemini"),
        ("google-gla:gemini-3-pro", "gcp.gemini"),
        ("google-cloud:gemini-3-pro", "gcp.vertex_ai"),
        ("gateway/google-cloud:gemini-3-pro", "gcp.vertex_ai"),
        ("object:anthropic:gemini-3-pro#2", "anthropic"),
    ],
)
def test_a_provider_has_the_conventions_name(model, provider):
    row = ModelCallRow("id", "agent", "root", "run", 0, 1, model, "")
    described = SpanDescriber("labels").row(row, AgentNames("lead", None, None))
    assert described.name == "chat gemini-3-pro"
    assert described.attributes["gen_ai.provider.name"] == provider
    assert {*PROVIDERS.values()} <= {
        each.value for each in gen_ai_attributes.GenAiProviderNameValues
    }


async def test_time_queued_for_a_place_and_for_the_model_is_measured(path, collector):
    model = Script(first=[gate := Gate()])
    limits = {"*": retinue.ModelLimit(concurrency=1)}
    async with retinue.open(path, model=model, model_limits=limits, telemetry=True) as engine:
        lead = await engine.root("lead", budget=retinue.Budget(max_running=2, when_full="queue"))
        first = asyncio.ensure_future(lead.delegate("Go.", label="first"))
        await gate.reached.wait()
        later = [await lead.spawn("Go.", label=label) for label in ("second", "third")]
        gate.open()
        await asyncio.gather(first, *(lead.wait(child.id) for child in later))
    for queued_for in ("place", "model"):
        assert collector.total("retinue.queue.duration", {"retinue.queued_for": queued_for}) > 0


async def test_a_stranded_run_is_counted_until_it_is_recovered(path, collector, monkeypatch):
    monkeypatch.setattr(runtime, "STRANDED_SECONDS", 0.01)
    async with retinue.open(path, model=Script(lead=[gate := Gate()])) as engine:
        await (await engine.root("lead")).submit("Go.")
        await gate.reached.wait()

    def stranded_are(number):
        return lambda: (
            [each.value for each in collector.points("retinue.stranded_runs")] == [number]
        )

    async with retinue.open(path, model=Script(), telemetry=True) as engine:
        await eventually(stranded_are(1))
        await engine.root("lead")
        await eventually(stranded_are(0))
    assert collector.total("retinue.recoveries", {"retinue.reason": "suspended"}) == 1


@pytest.mark.parametrize("is_stored", [False, True])
async def test_a_commit_that_is_tried_twice_is_reported_once(
    path, collector, monkeypatch, is_stored
):
    monkeypatch.setattr(transaction_thread, "RETRY_SECONDS", 0)
    writing, failed = SqlStore.writing, set()

    @contextmanager
    def failing_each_append_once(self):
        with writing(self) as position:
            yield position
            if fails := self.head() > position and position not in failed:
                failed.add(position)
            if fails and not is_stored:
                raise retinue.StoreUnavailable("injected")
        if fails:
            raise retinue.StoreUnavailable("injected")

    monkeypatch.setattr(SqlStore, "writing", failing_each_append_once)
    model = Script(lead=[priced(foreground("child")), priced("Done.")], child=[priced("Found.")])
    async with retinue.open(path, model=model, telemetry=True) as engine:
        await (await engine.root("lead")).run("Go.")
    assert (collector.total("retinue.cost"), len(collector.spans())) == (0.75, 6)
    assert len(collector.outline()) == 1


@pytest.mark.parametrize(
    "name", ["outside-asks", "team-board", "placed-in-processes", "queued-nested", "waits-nested"]
)
async def test_a_scenarios_metrics_equal_its_log_and_every_span_has_its_parent(
    path, collector, caplog, name
):
    [file] = (each for each in format.library() if each.stem == name)
    await play(format.load(file), path, options={"telemetry": True})
    with retinue.read(path) as reader:
        spent = sum(row.usage.total_tokens for row in reader.agents())
    assert collector.total("gen_ai.client.token.usage") == spent
    assert collector.total("retinue.runs") == len(events(path, "run.ended"))
    calls = sum(len(events(path, kind)) for kind in ("tool.finished", "call.made"))
    assert collector.total("retinue.tool.calls") == calls
    spans = collector.spans()
    ids = {span.context.span_id for span in spans}
    assert spans and all(span.parent.span_id in ids for span in spans if span.parent)
    assert "telemetry" not in caplog.text
