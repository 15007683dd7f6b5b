"""Tests that every change to an evidence file is caught, and that no file breaks a reader."""

import json
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import retinue
from retinue.adapters.evidence import lines as line_reader
from retinue.adapters.evidence import loading
from support.evidence import (
    compact,
    digest,
    new_key,
    passes_retinue,
    passes_the_script,
    read_in_every_way,
    read_lines,
    with_body,
    with_fresh_hashes,
    write_lines,
)

pytestmark = pytest.mark.contract("EVD-2")
MANY = pytest.param(600, marks=pytest.mark.slow)


@pytest.fixture
def forged(tmp_path):
    return tmp_path / "forged.jsonl"


def index_of(lines, kind):
    return next(at for at, line in enumerate(lines) if line.get("type") == kind)


def test_the_forger_makes_files_that_only_a_signature_exposes(shop, forged):
    """Without this, the tests below could pass because fresh hashes were computed wrongly."""
    lines = read_lines(shop.file)
    assert with_fresh_hashes(lines) == lines
    assert passes_retinue(shop.file, shop.public_key)
    assert passes_the_script(shop.file, shop.public_key)
    at = index_of(lines, "approval.answered")
    lines[at] = with_body(lines[at], lambda body: body.update(by="somebody"))
    lines[0] |= {"signed": False, "checkpoint": None}
    lines[-1] |= {"public_key": None, "signature": None}
    write_lines(forged, with_fresh_hashes(lines))
    assert passes_retinue(forged) and passes_the_script(forged)
    assert not passes_retinue(forged, shop.public_key)
    assert not passes_the_script(forged, shop.public_key)


@st.composite
def edits(draw, lines, *, of_events_only):
    """Changes, drops, repeats or reorders the lines, or drops all those after some line."""
    lines, margin = list(lines), int(of_events_only)
    places = st.integers(margin, len(lines) - 1 - margin)
    at, to = draw(places), draw(places)
    match draw(st.sampled_from(["change", "drop", "repeat", "reorder", "cut"])):
        case "change":
            text = compact(lines[at])
            place = draw(st.sampled_from([each.start() for each in re.finditer(r"\w", text)]))
            changed = text[:place] + draw(st.sampled_from("01af")) + text[place + 1 :]
            try:
                lines[at] = json.loads(changed)
                lines[at].get("state", "").encode()  # Half of a surrogate pair cannot be hashed.
            except ValueError:
                assume(False)
        case "drop":
            del lines[at]
        case "repeat":
            lines.insert(to, lines[at])
        case "reorder":
            lines.insert(to, lines.pop(at))
        case "cut":
            del lines[max(at, 1 + margin) : len(lines) - margin]
    return lines


@pytest.mark.parametrize("examples", [60, MANY])
@pytest.mark.parametrize("fresh_hashes", [False, True])
@pytest.mark.parametrize("with_checkpoint", [False, True])
def test_each_edit_of_a_signed_file_is_caught(
    shop, forged, fresh_hashes, with_checkpoint, examples
):
    checkpoint = shop.checkpoint if with_checkpoint else None
    with retinue.read(shop.store) as reader:
        reader.export_tree("north", forged, sign=shop.key, checkpoint=checkpoint)
    original = read_lines(forged)

    @settings(max_examples=examples // 2)
    @given(edits(original, of_events_only=fresh_hashes))
    def is_caught(lines):
        if fresh_hashes:
            assume(all(each.keys() == original[1].keys() for each in lines[1:-1]))
            lines = with_fresh_hashes(lines)
        assume(lines != original)
        write_lines(forged, lines)
        assert not passes_retinue(forged, shop.public_key)
        assert not passes_retinue(forged)
        assert not passes_the_script(forged, shop.public_key)

    is_caught()


@pytest.mark.parametrize("examples", [60, MANY])
def test_any_changed_byte_and_any_cut_of_an_unsigned_file_is_caught(shop, forged, examples):
    with retinue.read(shop.store) as reader:
        reader.export_tree("north", forged)
    original = forged.read_bytes()
    near_an_end = st.integers(0, 120) | st.integers(len(original) - 250, len(original) - 2)

    @settings(max_examples=examples)
    @given(near_an_end | st.integers(0, len(original) - 2), st.integers(0, 255))
    def is_caught(at, flipped):
        changed = bytes([original[at] ^ flipped]) + original[at + 1 :] if flipped else b""
        forged.write_bytes(original[:at] + changed)
        assert not passes_retinue(forged)

    is_caught()


def test_a_signature_cannot_be_removed_or_made_with_another_key(shop, forged, tmp_path):
    lines = read_lines(shop.file)
    lines[-1] |= {"public_key": None, "signature": None}
    with pytest.raises(retinue.Damaged, match="a signature was removed"):
        retinue.read(write_lines(forged, lines))
    assert not passes_the_script(forged)
    other_key, other_public_key = new_key(tmp_path / "other")
    with retinue.read(shop.store) as reader:
        reader.export_tree("north", forged, sign=other_key, checkpoint=shop.checkpoint)
    with retinue.read(forged) as reader:
        for key, what in ((shop.public_key, "the evidence file"), (other_public_key, "its check")):
            [problem] = reader.verify(public_key=key).problems
            assert re.match(f"{what}.* is signed with another key", problem.reason)
            assert problem.root == shop.roots["north"]
        assert reader.verify(public_key=[shop.public_key, other_public_key]).ok


def test_a_file_that_was_saved_on_windows_reads_like_the_original(shop, forged):
    forged.write_bytes(b"\xef\xbb\xbf" + shop.file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert passes_retinue(forged, shop.public_key) and passes_the_script(forged, shop.public_key)


@pytest.mark.parametrize(
    ("change", "line", "reason"),
    [
        (lambda text: text.replace(b"pay 10", b"pay 99", 1), "pay 10", "hash does not match"),
        (lambda text: text[: text.index(b"pay 10")], "pay 10", "it was cut"),
        (lambda text: text.replace(b"pay 10", b'"', 1), "pay 10", "it is not an event"),
        (lambda text: text.replace(b"pay 10", b"\xff", 1), "pay 10", "it is not an event"),
        (lambda text: text.replace(b'"whole":true', b'"whole":false'), '"sha256"', "the header"),
        (lambda text: text.replace(b'"index":', b'"index":1'), '"index"', "Merkle root"),
        (lambda text: text.replace(b'"evidence"', b'"evidance"'), '"evidence"', "not the header"),
        (
            lambda text: text.replace(b'{"position":', b'{"a\\nb":0,"position":'),
            '"position"',
            "a b",
        ),
        (lambda text: text + b"[" * 100_000, '"sha256"', "it is not an event"),
    ],
)
def test_the_error_names_the_line(shop, forged, change, line, reason):
    text = shop.file.read_text()
    number = text[: text.index(line)].count("\n") + 1
    forged.write_bytes(change(text.encode()))
    with pytest.raises(retinue.Damaged, match=f"damaged at line {number}: .*{reason}"):
        retinue.read(forged)


@pytest.mark.slow
def test_the_command_line_reports_damage_with_status_1(shop, cli):
    (cli.folder / "cut").write_bytes(shop.file.read_bytes()[:-5])
    found = cli("audit", "verify", "--store", "cut", "--json", status=1).json
    assert (found["ok"], "damaged at line" in found["problems"][0]["reason"]) == (False, True)
    assert "damaged at line" in cli("agents", "--store", "cut", status=1).err
    assert "line 1 is not" in cli("agents", "--store", shop.checkpoint, status=3).err


@pytest.mark.parametrize(
    ("module", "limit", "value", "reason"),
    [
        (line_reader, "LINE_BYTES", 2_000, "it is longer than"),
        (line_reader, "FILE_BYTES", 2_000, "is larger than"),
        (line_reader, "MOST_VALUES", 40, "JSON values"),
        (loading, "DEEPEST", 0, "deeper than"),
    ],
)
def test_a_file_past_a_limit_is_refused(shop, monkeypatch, module, limit, value, reason):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(retinue.RetinueError, match=reason):
        retinue.read(shop.file)


@pytest.mark.parametrize("key", ["version", "format"])
def test_a_newer_file_asks_for_a_newer_retinue(shop, forged, key):
    header, *rest = read_lines(shop.file)
    with pytest.raises(retinue.StoreUnavailable, match="upgrade Retinue"):
        retinue.read(write_lines(forged, [header | {key: 99}, *rest]))


def test_a_tree_that_leads_back_to_itself_is_refused(shop, forged):
    lines, root = read_lines(shop.file), shop.roots["north"]
    added = index_of(lines, "child.added")
    child = json.loads(lines[added]["state"])["data"]["child"]
    spawned = next(at for at, line in enumerate(lines) if line.get("stream") == child)
    for at, fields, reason in (
        (added, {"child": root}, "adds an agent that exists"),
        (1, {"parent": child}, "names a parent that did not add it"),
        (spawned, {"seed": {"stream": child, "version": 1}}, "inherits a history"),
    ):
        changed = with_body(lines[at], lambda body, fields=fields: body.update(fields))
        write_lines(forged, with_fresh_hashes([*lines[:at], changed, *lines[at + 1 :]]))
        with pytest.raises(retinue.Damaged, match=f"line {at + 1}: .*{reason}"):
            retinue.read(forged)


def test_the_events_of_a_second_tree_are_refused(shop, forged, tmp_path):
    with retinue.read(shop.store) as reader:
        reader.export_tree("south", tmp_path / "south")
    *north, closing = read_lines(shop.file)
    write_lines(forged, with_fresh_hashes([*north, *read_lines(tmp_path / "south")[1:-1], closing]))
    with pytest.raises(retinue.Damaged, match=f"line {len(north) + 1}: .*does not belong"):
        retinue.read(forged)


def test_a_line_with_a_repeated_key_is_refused_although_the_sums_match(shop, forged):
    *lines, closing = shop.file.read_text().splitlines()
    lines[3] = lines[3].replace('"state":', '"state":"Another.","state":')
    lines.append(compact(json.loads(closing) | {"sha256": digest(lines)}))
    forged.write_text("\n".join(lines))
    with pytest.raises(retinue.Damaged, match="line 4: it is not spelled"):
        retinue.read(forged)
    assert not passes_the_script(forged)


def test_commas_in_a_string_are_not_counted_as_values():
    commas = b"," * (line_reader.MOST_VALUES + 1)
    assert not line_reader.has_too_many_values(b'["\\\\","\\"%b"]' % commas)
    assert line_reader.has_too_many_values(b'["\\\\"%b""]' % commas)


@pytest.mark.slow
def test_forged_values_give_an_error_and_never_control_the_terminal(shop, forged, cli):
    header, *lines = read_lines(shop.file)
    for kind, fields in (
        ("agent.described", {"agent_type": "\x1b[31m"}),
        ("run.ended", {"error_code": "\x1b[31m", "diagnostic": "Failed."}),
        ("model.requested", {"attempt": 2**70}),
    ):
        at = max(at for at, line in enumerate(lines) if line.get("type") == kind)
        lines[at] = with_body(lines[at], lambda body, fields=fields: body.update(fields))
    write_lines(forged, with_fresh_hashes([header | {"checkpoint": None}, *lines]))
    for agent in ("north", "clerk"):
        shown = cli("show", agent, "--store", forged).out
        assert ("\x1b" in shown, "\\x1b[31m" in shown) == (False, True)
    assert "no engine writes such events" in cli("stats", "--store", forged, status=1).err


def test_a_gap_of_any_width_between_positions_is_searched_at_once(shop, forged):
    lines = read_lines(shop.file)
    lines[-2]["position"] = 2**62
    with retinue.read(write_lines(forged, with_fresh_hashes(lines))) as reader:
        assert [each.position for each in reader.events(type="run.ended")][-1] == 2**62


@pytest.mark.parametrize("examples", [25, MANY])
def test_no_value_in_a_file_with_fresh_hashes_breaks_a_reader(shop, forged, examples):
    original = read_lines(shop.file)
    original[0] |= {"checkpoint": None}
    ids = sorted({line["stream"] for line in original[1:-1]})
    values = st.sampled_from([None, -1, 0, 1, 7, 2**70, -(2**70), 1e300, "", "\0", [], {}, *ids])

    def replace_a_value(data, value):
        key = data.draw(st.sampled_from(range(len(value)) if type(value) is list else list(value)))
        if value[key] and isinstance(value[key], dict | list):
            replace_a_value(data, value[key])
        else:
            value[key] = data.draw(values)

    @settings(max_examples=examples)
    @given(st.data())
    def is_read_or_refused(data):
        lines, at = list(original), data.draw(st.integers(1, len(original) - 2))
        lines[at] = with_body(lines[at], lambda body: replace_a_value(data, body))
        read_in_every_way(write_lines(forged, with_fresh_hashes(lines)))

    is_read_or_refused()
