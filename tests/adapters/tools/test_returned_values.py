"""Tests the images and documents that a tool returns."""

from base64 import b64encode
from collections import OrderedDict

import pytest

import retinue
from retinue import Attachment
from retinue.adapters.tools.returned_values import as_output
from retinue.testing import call
from support.model_server import MODELS, Call, ModelServer
from support.script import Gate, Script
from support.stores import events

pytestmark = pytest.mark.contract("SVC-7")

PICTURE = Attachment(b"\x89PNG\r\n\x1a\n" + bytes(400_000), "image/png")
DOCUMENT = Attachment(b"%PDF-report", "application/pdf")


def chart() -> list[str | Attachment]:
    """Draws a chart."""
    return ["Sales rose.", PICTURE, DOCUMENT]


@pytest.mark.parametrize(
    ("value", "text", "count"),
    [
        (PICTURE, "[attachment 1: image/png]", 1),
        (
            ("Both:", PICTURE, DOCUMENT),
            "Both:\n[attachment 1: image/png]\n[attachment 2: application/pdf]",
            2,
        ),
        ({"pages": [DOCUMENT], "n": 1}, '{"pages":["[attachment 1: application/pdf]"],"n":1}', 1),
        (OrderedDict(page=DOCUMENT), '{"page":"[attachment 1: application/pdf]"}', 1),
    ],
)
def test_each_attachment_is_taken_out_and_leaves_a_mark(value, text, count):
    output = as_output(value)
    assert (output.text, len(output.attachments)) == (text, count)


@pytest.mark.parametrize("protocol", MODELS)
async def test_they_reach_each_vendor_as_media(monkeypatch, protocol):
    with ModelServer(lambda seen: "Seen." if seen.step else [Call("chart", {})]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        async with retinue.open(":memory:", model=MODELS[protocol], tools=[chart]) as engine:
            assert (await (await engine.root("lead")).run("Draw.")).output == "Seen."
    last = server.requests[-1]
    assert all(b64encode(each.data).decode() in str(last.body) for each in (PICTURE, DOCUMENT))
    assert max(len(message.text) for message in last.messages) < 200


async def test_they_survive_a_restart(store):
    async with retinue.open(
        store, model=Script(lead=[call("chart"), gate := Gate()]), tools=[chart]
    ) as engine:
        await (await engine.root("lead")).submit("Draw.")
        await gate.reached.wait()
    async with retinue.open(store, model=(model := Script()), tools=[chart]) as engine:
        await engine.recover()
    [result] = model.results("lead")
    assert [each.data for each in result.attachments] == [PICTURE.data, DOCUMENT.data]


async def test_a_text_file_is_redacted_and_a_malformed_attachment_is_explained(path):
    def files(valid: bool) -> Attachment:
        """Exports."""
        return Attachment(b"key,hunter2hunter2" if valid else "text", "text/csv")

    model = Script(lead=[[call("files", valid=True), call("files", valid=False)], "Done."])
    async with retinue.open(path, model=model, tools=[files], secrets=["hunter2hunter2"]) as engine:
        await (await engine.root("lead")).run("Export.")
    valid, malformed = model.results("lead")
    assert (valid.attachments[0].data, "takes bytes" in malformed.text) == (b"key,[REDACTED]", True)
    assert len(events(path, "tool.finished")[0].data["attachments"]) == 1


async def test_text_files_share_the_limit_on_a_tools_output(path):
    def export() -> list[Attachment]:
        """Exports two tables."""
        return [PICTURE, *[Attachment(b"a,b\n" * 1_000, "text/csv")] * 2]

    options = {"tools": [export], "limits": retinue.Limits(tool_output_bytes=2_000)}
    async with retinue.open(
        path, model=Script(lead=[call("export"), "Done."]), **options
    ) as engine:
        await (await engine.root("lead")).run("Export.")
    with retinue.read(path) as reader:
        parts = [part for each in reader.transcript("lead").messages for part in each.parts]
    [result] = [part for part in parts if part.type == "tool_result"]
    assert [len(each.data) for each in result.attachments] == [len(PICTURE.data), 1_000, 1_000]
