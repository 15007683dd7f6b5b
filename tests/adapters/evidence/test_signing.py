"""Tests the keys that sign evidence files and checkpoints."""

import subprocess
import sys

import pytest

import retinue
from support.evidence import passes_retinue, passes_the_script

pytestmark = pytest.mark.contract("EVD-2")


def export(shop, file, key):
    with retinue.read(shop.store) as reader:
        return reader.export_tree("north", file, sign=key)


@pytest.mark.slow
def test_keygen_writes_a_private_key_that_openssl_reads_and_replaces_no_file(cli):
    made = cli("audit", "keygen", "key", "--json").json
    key, public = cli.folder / "key", cli.folder / "key.pub"
    assert (made["path"], made["public_path"]) == ("key", "key.pub")
    assert key.stat().st_mode & 0o777 == 0o600
    derived = subprocess.run(["openssl", "pkey", "-in", key, "-pubout"], capture_output=True).stdout
    assert derived == public.read_bytes()
    key.unlink()
    assert "never replaces" in cli("audit", "keygen", "key", status=2).err
    assert (key.exists(), public.read_bytes()) == (False, derived)


def test_a_key_from_openssl_signs_even_after_an_editor_has_saved_it(shop, tmp_path):
    key, public, file = tmp_path / "key", tmp_path / "key.pub", tmp_path / "tree.jsonl"
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", key], check=True)
    subprocess.run(["openssl", "pkey", "-in", key, "-pubout", "-out", public], check=True)
    for each in (key, public):
        each.write_bytes(b"\xef\xbb\xbf" + each.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    export(shop, file, key)
    assert passes_retinue(file, public) and passes_the_script(file, public)
    assert not (passes_retinue(file, shop.public_key) or passes_the_script(file, shop.public_key))


@pytest.mark.parametrize(
    "options",
    [("-algorithm", "ed448"), ("-algorithm", "ed25519", "-aes256", "-pass", "pass:word")],
)
def test_another_kind_of_key_is_refused(shop, tmp_path, options):
    subprocess.run(["openssl", "genpkey", *options, "-out", tmp_path / "key"], check=True)
    with pytest.raises(retinue.InvalidInput, match="not a private Ed25519 key"):
        export(shop, tmp_path / "tree.jsonl", tmp_path / "key")
    assert not (tmp_path / "tree.jsonl").exists()


def test_a_wrong_argument_for_a_key_is_named_and_never_repeated(shop, tmp_path):
    file = tmp_path / "tree.jsonl"
    for key, reason in (
        (shop.public_key, "not a private"),
        (tmp_path / "absent", "cannot read the key"),
        (shop.key.read_text(), "not the key itself$"),
        (shop.store, "is the store itself"),
        ("", "must be a path"),
    ):
        with pytest.raises(retinue.InvalidInput, match=reason):
            export(shop, file, key)
    with retinue.read(shop.file) as reader:
        for key in (shop.key, []):
            with pytest.raises(retinue.InvalidInput, match=r"not a public|must be a path"):
                reader.verify(public_key=key)


def test_only_signatures_need_the_extra(shop, tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("cryptography")]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(retinue.MissingDependency, match=r"retinue\[signing\]"):
        export(shop, tmp_path / "tree.jsonl", shop.key)
    export(shop, tmp_path / "tree.jsonl", None)
    assert passes_retinue(tmp_path / "tree.jsonl")
    with retinue.read(shop.file) as reader:
        assert len(reader.agents()) == 2
