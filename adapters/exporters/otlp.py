"""Sends spans to an OTLP/HTTP endpoint, or writes them to a file."""

import os
import time
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

import httpx2
import orjson
from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from ...domain.errors import InvalidInput
from ...projections.tables import ProjectionStore
from ..config.paths import expanded
from ..telemetry.conventions import SCHEMA_URL, TextDetail
from .files import ExportFailed, replacing
from .spans import Tracer

REQUEST_BYTES = 1024 * 1024
TIMEOUT_SECONDS = 30
# These are the delays between attempts, unless the receiver sends a Retry-After header.
RETRY_SECONDS = (1, 2, 4)

_RETRYABLE = (429, 502, 503, 504)
_HEADER_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS")
_FIRST_BYTES = b'{"resourceSpans"'

Send: TypeAlias = Callable[[ExportTraceServiceRequest], None]


@dataclass(frozen=True, slots=True)
class Traced:
    """The result of a trace export. `position` is where the next export can start."""

    position: int
    traces: int
    spans: int


def export_traces(
    tables: ProjectionStore,
    target: str,
    text_detail: TextDetail,
    after: int,
    progress: Callable[[int], None],
) -> Traced:
    """Exports the spans after the log position `after` to `target`, which is a URL or a path.

    `text_detail` says how much text the spans include. Call this within a single read transaction.
    """
    tracer, traces, spans = Tracer(tables, text_detail), 0, 0
    with _destination(target) as send:
        for batch in _batches(tracer.spans(after)):
            send(_request(batch))
            traces += sum(not span.parent_span_id for span in batch)
            spans += len(batch)
            progress(tracer.position)
    return Traced(tables.head(), traces, spans)


def _batches(spans: Iterable[Span]) -> Iterator[list[Span]]:
    batch, size = [], 0
    for span in spans:
        batch.append(span)
        if (size := size + span.ByteSize()) >= REQUEST_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _request(spans: list[Span]) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    service = request.resource_spans.add()
    name = os.environ.get("OTEL_SERVICE_NAME") or "retinue"
    service.resource.attributes.add(key="service.name").value.string_value = name
    scoped = service.scope_spans.add(schema_url=SCHEMA_URL)
    scoped.scope.name, scoped.scope.version = "retinue", version("retinue")
    scoped.spans.extend(spans)
    return request


def _destination(target: str) -> AbstractContextManager[Send]:
    host, colon, port = target.partition("/")[0].rpartition(":")
    if "://" in target or (host and colon and port.isdigit()):
        return _endpoint(_url(target))
    return _file(expanded(target))


def _url(target: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL, UnicodeError):
        if (url := httpx2.URL(target)).scheme in ("http", "https") and url.host:
            return url.copy_with(path="/v1/traces") if url.path == "/" else url
    raise InvalidInput("write the endpoint as http://HOST:PORT or https://HOST:PORT/PATH")


@contextmanager
def _endpoint(url: httpx2.URL) -> Iterator[Send]:
    headers = {**_headers(), "content-type": "application/x-protobuf"}
    with httpx2.Client(headers=headers, timeout=TIMEOUT_SECONDS) as client:
        yield partial(_post, client, url)


def _headers() -> dict[str, str]:
    """Reads extra HTTP headers from the standard OpenTelemetry environment variables."""
    headers = {}
    variable = next(filter(os.environ.get, _HEADER_VARIABLES), "")
    for pair in filter(str.strip, os.environ.get(variable, "").split(",")):
        name, equals, value = (unquote(each).strip() for each in pair.partition("="))
        if not (name and equals and (name + value).isascii() and (name + value).isprintable()):
            raise InvalidInput(f"{variable} is malformed; write NAME=VALUE,NAME=VALUE")
        headers[name.lower()] = value
    return headers


def _post(client: httpx2.Client, url: httpx2.URL, request: ExportTraceServiceRequest) -> None:
    """Sends one request, and retries if the receiver answers that it is busy or unavailable."""
    shown, body = f"{url.scheme}://{url.netloc.decode()}{url.path}", request.SerializeToString()
    for wait in (*RETRY_SECONDS, None):
        try:
            response = client.post(url, content=body)
        except httpx2.HTTPError as error:
            raise ExportFailed(f"cannot send to {shown}: {error}") from None
        if wait is None or response.status_code not in _RETRYABLE:
            break
        asked = response.headers.get("retry-after", "")
        time.sleep(min(int(asked), TIMEOUT_SECONDS) if asked.isdecimal() else wait)
    if not response.is_success:
        raise ExportFailed(f"{shown} answered {response.status_code} {response.reason_phrase}")
    with suppress(DecodeError):  # Some receivers answer in JSON.
        partly = ExportTraceServiceResponse.FromString(response.content).partial_success
        if partly.rejected_spans:
            raise ExportFailed(
                f"{shown} rejected {partly.rejected_spans:,} spans: {partly.error_message[:200]}"
            )


@contextmanager
def _file(path: Path) -> Iterator[Send]:
    """Writes requests to a draft file, which replaces any earlier export once it is complete."""
    with replacing(path, _is_an_export, "an OTLP export") as file:
        yield lambda request: file.writelines([_as_json(request), b"\n"])


def _is_an_export(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_FIRST_BYTES)) == _FIRST_BYTES


def _as_json(request: ExportTraceServiceRequest) -> bytes:
    """Encodes a request as OTLP JSON, which is protobuf's JSON with the ids in hexadecimal."""
    document = MessageToDict(request, use_integers_for_enums=True)
    for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = b64decode(span[key]).hex()
    return orjson.dumps(document)
