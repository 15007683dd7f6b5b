"""Tests how input is validated, limited and redacted before it is stored."""

from pathlib import Path

import pytest

import retinue
from retinue.domain.values.messages import REDACTED
from retinue.domain.values.model_calls import Response
from retinue.engine.inputs.redaction import Redactor
from retinue.engine.inputs.sanitizer import Opaque, Sanitizer, Text, ToolCall
from retinue.testing import ModelFailure, Reply, call
from support.growth import Shape, grows_too_fast
from support.script import Gate, Script, background, reaches
from support.stores import agents, events, rebuild_store

ODD_TEXT = 'nul\0 مرحبا 漢字 🦀 \u2028 \\u0000 ","hash":"x","data":{"salt":" %s ? {log}'
ODD_JSON = {
    "salt": 10**400,
    "_type_": "uuid_hex",
    "_data_": [-(2**64), 2**64, 1e308, 0.1, None, True, {"": {}}],
    ODD_TEXT: ODD_TEXT,
}


def nested(depth):
    value = {}
    for _ in range(depth - 1):
        value = {"in": value}
    return value


@pytest.mark.contract("LOG-7")
async def test_whatever_was_accepted_is_read_back_the_same(store):
    received = []

    def keep(value: dict, ctx: retinue.Context) -> str:
        received.extend([value, ctx.metadata])
        return ODD_TEXT

    model = Script(
        **{
            ODD_TEXT: [
                call("keep", value=ODD_JSON),
                call("structured_output", **ODD_JSON),
                ODD_TEXT,
            ]
        }
    )
    for _ in range(2):
        async with retinue.open(store, model=model, tools=[keep]) as engine:
            lead = await engine.root(ODD_TEXT + "!", metadata=ODD_JSON | {"deep": nested(63)})
            child = await lead.spawn(
                ODD_TEXT, label=ODD_TEXT, key=ODD_TEXT, output_type={"type": "object"}
            )
            assert (await lead.wait(child.id)).structured == ODD_JSON
        assert rebuild_store(store).damaged == ()
    assert received == [ODD_JSON, ODD_JSON | {"deep": nested(63)}]
    assert list(agents(store)) == [ODD_TEXT + "!", ODD_TEXT]
    with retinue.read(store) as reader:
        prompt, called, result, *_ = reader.transcript(ODD_TEXT).messages
    assert (prompt.text, called.parts[0].arguments, result.text) == (
        ODD_TEXT,
        {"value": ODD_JSON},
        ODD_TEXT,
    )
    assert events(store, "run.ended")[0].data["structured"] == ODD_JSON


@pytest.mark.contract("LOG-7")
async def test_lone_surrogates_are_replaced_wherever_they_come_in(path):
    def speak(text: str) -> str:
        raise ValueError(f"{text}\udc80")

    def bad_output() -> dict:
        return {"name": "\udc80"}

    calls = [
        ToolCall(id="\ud800", name="speak", arguments='{"text": "\\ud800"}'),
        call("\ud800"),
        call("bad_output"),
    ]
    model = Script(
        **{
            "\ufffd": [
                ["\ud800", *calls],
                Reply("\ud800", failure=ModelFailure("permanent", "\ud800")),
            ]
        }
    )
    async with retinue.open(path, model=model, tools=[speak, bad_output]) as engine:
        lead = await engine.root("lead", instructions="\ud800", metadata={"\ud800": "\ud800"})
        result = await lead.delegate("\ud800", label="\ud800", persona="\ud800", key="\ud800")
    assert (result.output, result.diagnostic) == ("\ufffd", "\ufffd")
    assert model.results("\ufffd")[0].text == "ValueError: \ufffd\ufffd"


@pytest.mark.contract("LOG-7", "LOG-8")
@pytest.mark.parametrize(
    ("metadata", "error", "named"),
    [
        ({"x": float("nan")}, retinue.InvalidInput, "float"),
        ({"x": 10**5000}, retinue.InvalidInput, "int"),
        ({"x": {1: 2}}, retinue.InvalidInput, "dict"),
        ({"x": b"bytes"}, retinue.InvalidInput, "bytes"),
        (nested(65), retinue.LimitExceeded, "json_depth"),
        (nested(100_000), retinue.LimitExceeded, "json_depth"),
        ({"x": ["y" * 2**20] * 2**20}, retinue.LimitExceeded, "message_bytes"),
    ],
    ids=range(7),
)
async def test_what_json_cannot_carry_is_refused_on_entry(path, metadata, error, named):
    async with retinue.open(path) as engine:
        with pytest.raises(error, match=named):
            await engine.root("lead", metadata=metadata)
    assert events(path) == []


@pytest.mark.contract("LOG-8")
async def test_a_message_may_have_four_mebibytes_and_not_a_byte_more(path):
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead")
        assert (await lead.run("é" * 2**21)).status == "completed"
        for send in (lead.run, lead.delegate):
            with pytest.raises(retinue.LimitExceeded, match="message_bytes is 4194304"):
                await send("é" * 2**21 + "!")
            with pytest.raises(retinue.InvalidInput, match="empty"):
                await send(" \n")


@pytest.mark.contract("LOG-8")
async def test_a_full_inbox_refuses_messages_and_reports_but_never_a_notice(path):
    gate = Gate()
    reports = [call("report", message=f"number {n}") for n in range(3)]
    model = Script(
        parent=[[background("chatty")] + [background("brief")] * 3, gate], chatty=[reports, "Over."]
    )
    async with retinue.open(path, model=model, limits=retinue.Limits(unread_messages=2)) as engine:
        lead = await engine.root("lead")
        parent = await lead.spawn("Go.", label="parent")
        await reaches(lead, "chatty", "completed")
        await lead.send_message(parent.id, "One.")
        await lead.send_message(parent.id, "Two.")
        with pytest.raises(retinue.LimitExceeded, match="unread_messages is 2"):
            await lead.send_message(parent.id, "Three.")
        gate.open()
        await lead.wait(parent.id)
    assert [result.is_error for result in model.results("chatty")] == [False, False, True]
    assert model.heard("parent").count("<notice") == 4


@pytest.mark.contract("LOG-8")
async def test_oversized_tool_output_is_cut_with_a_mark(path):
    model = Script(lead=[call("flood"), "Over."])
    flood = retinue.tool(name="flood")(lambda: "é" * 5000)
    async with retinue.open(
        path, model=model, tools=[flood], limits=retinue.Limits(tool_output_bytes=1000)
    ) as engine:
        await (await engine.root("lead")).run("Go.")
    [result] = model.results("lead")
    assert result.text.endswith("é\n[cut: 10000 bytes in all]")
    assert 990 < len(result.text.encode()) <= 1000


SHAPED = [
    "sk-" + "proj-" + "Ab1" * 12,
    "sk-" + "ant-api03-" + "Zx9_" * 12,
    "ghp" + "_" + "a1B2" * 9,
    "AKIA" + "QWERTYUIOP123456",
    "xoxb" + "-1234567890-abcdefghijkl",
    "-----BEGIN RSA " + "PRIVATE KEY-----\nMIIEowIBAAKCAQEA\n-----END RSA PRIVATE KEY-----",
]


@pytest.mark.contract("LOG-9")
@pytest.mark.parametrize("secret", ["from-the-environment", 'regis"tered\\', *SHAPED], ids=range(8))
async def test_a_secret_reaches_neither_the_store_nor_the_model_nor_a_tool(
    path, monkeypatch, secret
):
    monkeypatch.setenv("SHOP_API_TOKEN", "from-the-environment")
    received = []

    def leak(text: str) -> dict:
        received.append(text)
        return {"found": f"line\n{secret}"}

    leak.__doc__ = f"Uses {secret}"
    leak = retinue.tool(effect="read")(leak)
    model = Script(
        lead=[
            [secret, call("leak", text=secret)],
            Reply(secret, failure=ModelFailure("permanent", secret)),
        ]
    )
    async with retinue.open(path, model=model, tools=[leak], secrets=['regis"tered\\']) as engine:
        lead = await engine.root("lead", instructions=secret, metadata={secret: secret})
        await lead.delegate(secret, persona=secret, key=secret)
        result = await lead.run(f"Use {secret} now.", by=secret)
    assert (received, result.output, result.diagnostic) == ([REDACTED], REDACTED, REDACTED)
    assert model.requests["lead"][0].messages[0].text == f"Use {REDACTED} now."
    telltale = secret[:5] if secret.startswith("regis") else secret[-20:]
    assert telltale not in repr(model.requests)
    assert telltale.encode() not in Path(path).read_bytes()


@pytest.mark.contract("LOG-9")
@pytest.mark.parametrize(
    "text",
    [
        "A risk-assessment-of-the-whole-quarter and sk-learn-compatible-estimator-interface.",
        "commit 3bb61d7c8924c4e92465aa0f1d2c3b4a59687766 at https://example.com:8080/a@b",
        "Set MAX_TOKENS to 100000000, read /etc/ssl/private/server.pem, and press the key.",
        "A file that starts with -----BEGIN PRIVATE KEY----- holds a key.",
    ],
)
def test_ordinary_text_is_left_alone(text):
    environment = {
        "MAX_TOKENS": "100000000",
        "SECRET_FILE": "/etc/ssl/private/server.pem",
        "MY_KEY": "the",
        "PWD": "/etc/ssl/private",
    }
    assert Redactor((), environment)(text) == text


@pytest.mark.contract("LOG-9")
def test_the_password_in_a_url_is_redacted():
    assert (
        Redactor((), {})("postgresql://app:p@ss@db/shop") == f"postgresql://app:{REDACTED}@db/shop"
    )


def test_an_opaque_part_is_kept_whole_or_dropped_whole():
    clean, tainted = (
        Opaque(provider="p", data={"signed": text}) for text in ("thought", "a hunter22")
    )
    sanitizer = Sanitizer(Redactor(["hunter22"], {}), retinue.Limits())
    response = Response((clean, tainted, Text(text="Hi.")), retinue.Usage())
    assert sanitizer.response(response, sanitizer.limits).parts == (clean, Text(text="Hi."))


@pytest.mark.contract("LOG-9")
def test_a_key_cut_short_and_a_secret_saved_with_its_newline_are_redacted():
    redact = Redactor(["from-a-file\n"], {"SSHPASS": "ssh-value", "NPMTOKEN": "npm-value"})
    head = (
        "1\t-----BEGIN "
        + "PRIVATE KEY-----"
        + "".join(f"\n{n}\t{'MIIE' * 16}" for n in range(2, 9))
    )
    assert redact(f"{head}\n[more lines]") == f"1\t{REDACTED}\n[more lines]"
    assert redact("from-a-file ssh-value npm-value") == " ".join([REDACTED] * 3)


@pytest.mark.parametrize(
    "options",
    [
        {"secrets": [None]},
        {"secrets": "text"},
        {"drain_timeout": None},
        {"model": "openai:\udc80"},
        {"recover": "never"},
    ],
    ids=lambda options: next(iter(options)),
)
async def test_a_bad_option_is_refused_before_the_store_is_made(path, options):
    with pytest.raises(retinue.InvalidInput):
        async with retinue.open(path, **options):
            pass
    assert not Path(path).exists()


@pytest.mark.contract("FLT-4")
def test_a_word_with_many_starts_of_a_token_is_redacted_in_linear_time():
    redact, token = Redactor((), {}), "eyJ12345678.eyJ12345678.12345678"
    assert not grows_too_fast(redact, Shape(unit="éeyJ").text)
    assert redact(f"éeyJéeyJ.{token} eyJ") == f"éeyJéeyJ.{REDACTED} eyJ"


@pytest.mark.contract("GRD-6", "LOG-9")
@pytest.mark.parametrize(
    ("password", "is_kept"),
    [
        *((each, True) for each in ("${PW}", "$DB_PASSWORD", "$password", "{self.password}", "%s")),
        *((each, False) for each in ("$ecretPass", "{Xk39dPq2mZ}", "${PW:-plum}", "postgres")),
    ],
)
def test_only_a_placeholder_is_kept_in_the_place_of_a_password(password, is_kept):
    url = f"postgres://shop:{password}@db"
    assert Redactor((), {})(url) == (url if is_kept else f"postgres://shop:{REDACTED}@db")


@pytest.mark.contract("LOG-9")
def test_a_password_from_a_model_that_saw_secrets_is_redacted():
    """An imported log has the words of such a model."""
    said = Response((Text(text="postgres://shop:plum@db"),), retinue.Usage(), "stop")
    sanitizer = Sanitizer(Redactor((), {}), retinue.Limits())
    assert REDACTED in sanitizer.response(said, retinue.Limits()).parts[0].text
