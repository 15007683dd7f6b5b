"""Tests exported traces, as a receiver decodes them."""

import json
from contextlib import closing

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from retinue.adapters.exporters import otlp
from retinue.adapters.exporters.files import ExportFailed
from retinue.adapters.store.opening import open_store
from retinue.domain.errors import InvalidInput
from support.exports import PHRASE, Receiver, baked, bakery

pytestmark = pytest.mark.contract("DATA-3")

TRACE = """
invoke_workflow lead
  invoke_agent lead
    chat scripted
    execute_tool subagent
      invoke_agent broken marzipan
        chat scripted
    execute_tool weigh
    chat scripted
    execute_tool subagent
      invoke_agent buyer
        chat scripted
        execute_tool subagent
          invoke_agent scout
            chat scripted
        chat scripted
    chat scripted
"""


def send(store, target, wording="labels", after=0):
    with closing(open_store(store, "read")) as opened, opened.reading():
        return otlp.export_traces(opened, str(target), wording, after, lambda position: None)


def received(store, **options):
    with Receiver() as receiver:
        send(store, receiver.url, **options)
    return receiver.spans


def attributes(span):
    return {each.key: each.value.ListFields()[0][1] for each in span.attributes}


def lineages(spans):
    by_id = {span.span_id: span for span in spans}

    def lineage(span):
        return (*(lineage(by_id[span.parent_span_id]) if span.parent_span_id else ()), span.name)

    return sorted(map(lineage, by_id.values()))


def drawn(tree):
    found, names = [], ()
    for line in tree.strip().splitlines():
        found.append(names := (*names[: (len(line) - len(line.lstrip())) // 2], line.strip()))
    return sorted(found)


async def test_a_receiver_gets_each_child_under_the_call_that_made_it(store, monkeypatch):
    monkeypatch.setattr(otlp, "REQUEST_BYTES", 2_000)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20abc")
    with Receiver() as receiver:
        done = send(await baked(store), receiver.url)
    spans = {span.span_id: span for span in receiver.spans}
    assert lineages(receiver.spans) == drawn(TRACE)
    assert (done.traces, done.spans, len({s.trace_id for s in receiver.spans})) == (1, 16, 1)
    for span in receiver.spans:
        above = spans.get(span.parent_span_id, span)
        assert above.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
        assert span.end_time_unix_nano <= above.end_time_unix_nano
        assert attributes(span)["gen_ai.operation.name"] == span.name.split()[0]
    assert len(receiver.requests) > 1
    assert {(path, headers["authorization"]) for path, headers in receiver.requests} == {
        ("/v1/traces", "Basic abc")
    }
    first = attributes(next(span for span in receiver.spans if span.name == "chat scripted"))
    usage = ("input_tokens", "cache_read.input_tokens", "cache_creation.input_tokens")
    assert [first[f"gen_ai.usage.{name}"] for name in (*usage, "output_tokens")] == [100, 20, 10, 7]
    failed = [span for span in receiver.spans if span.status.code]
    assert len(failed) == 4 and all("error.type" in attributes(span) for span in failed)


async def test_ids_are_kept_from_mid_run_on_and_after_sends_only_what_changed(path):
    async with bakery(path):
        with Receiver() as early:
            position = send(path, early.url).position
    assert sum("retinue.unfinished" in attributes(span) for span in early.spans) == 6
    assert set(lineages(early.spans)) == set(drawn(TRACE))
    whole, rest = received(path), received(path, after=position)
    assert received(path) == whole
    assert len(rest) == 9
    assert {s.span_id: s for s in early.spans + rest} == {s.span_id: s for s in whole}
    assert received(path, after=10**6) == []


async def test_content_is_sent_only_on_request(path):
    def holders(wording):
        spans = received(path, wording=wording)
        said = [attributes(span) | {"status": span.status.message} for span in spans]
        return {key for each in said for key, value in each.items() if PHRASE in str(value)}

    await baked(path)
    assert (holders("nothing"), holders("labels")) == (set(), {"gen_ai.agent.name"})
    assert holders("content") >= {"gen_ai.output.messages", "gen_ai.tool.call.arguments", "status"}


async def test_a_file_has_the_same_spans_and_replaces_nothing_but_an_export(path, tmp_path):
    send(await baked(path), file := tmp_path / "trace.jsonl")
    send(path, file)
    spans = json.loads(file.read_text())["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert [span["spanId"] for span in spans] == [span.span_id.hex() for span in received(path)]
    with pytest.raises(InvalidInput, match="not an OTLP export"):
        send(path, path)
    with pytest.raises(ExportFailed, match="cannot write"):
        send(path, tmp_path / "absent/trace.jsonl")


async def test_a_busy_receiver_is_tried_again_and_a_refusal_is_reported(path):
    with Receiver((503, b""), (429, b"")) as receiver:
        assert send(await baked(path), receiver.url).spans == len(receiver.spans) == 16
    partly = ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString()
    for why, answers in {
        "answered 401": [(401, b"")],
        "answered 503": [(503, b"")] * 4,
        "rejected 2 spans": [(200, partly)],
    }.items():
        with Receiver(*answers) as receiver, pytest.raises(ExportFailed, match=why):
            send(path, receiver.url)
    with pytest.raises(InvalidInput, match="http://HOST:PORT"):
        send(path, receiver.url.removeprefix("http://"))
