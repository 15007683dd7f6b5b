"""Tests the `branch` command, with real processes."""

from pathlib import Path

import pytest

from support.branches import Shop, assert_sound
from support.golden import restore

pytestmark = pytest.mark.slow
APP = ("--app", "support.branches:APP")
GENEROUS = ("--agent", "flour", "--instructions", "Be generous.")


@pytest.fixture
async def shop(path, tmp_path, cli, monkeypatch):
    monkeypatch.setenv("SHOP_LOG", str(tmp_path / "shop.log"))
    cli.env |= {"SHOP_LOG": str(tmp_path / "shop.log"), "RETINUE_STORE": path}
    return await Shop(path, tmp_path).record()


@pytest.mark.contract("BRN-4", "BRN-5")
def test_the_summary_says_what_was_reused_made_and_not_applied(cli, shop):
    done = cli("branch", "lead", "--into", "b.db", *GENEROUS, *APP)
    assert "Paid 10." in done.out
    for words in ("Reused: ", "which saved", "Made anew: ", "$0.0", '  butter: pay {"cents": 10}'):
        assert words in done.err
    assert "New calls that were denied: 1. The first was pay of 'flour'" in done.err


def test_the_json_has_the_result_the_store_and_the_counts(cli, shop):
    done = cli("branch", "lead", "--into", "b.db", "--json").json
    assert done["result"]["output"] == shop.result.output
    assert (done["store"], done["made"]) == (
        str(cli.folder / "b.db"),
        {"model_calls": 0, "tool_calls": 0},
    )
    assert done["reused"]["tool_calls"] == 4


def test_without_an_app_the_call_that_cannot_be_made_is_named(cli, shop):
    done = cli("branch", "lead", "--into", "b.db", *GENEROUS, status=1)
    assert "error: 'flour' cannot go on: this engine lacks the model scripted" in done.err
    assert "--app" in done.err


@pytest.mark.contract("BRN-1", "BRN-5")
@pytest.mark.parametrize("again", ["recover", "branch"])
def test_a_killed_branch_goes_on_reusing_without_its_source(cli, shop, again):
    command = ("branch", "lead", "--into", "b.db", *GENEROUS, *APP, "--effects", "run")
    cli.env["SHOP_DIES_AT"] = "flour 0"
    cli(*command, status=-9)
    del cli.env["SHOP_DIES_AT"]

    if again == "recover":
        Path(shop.store).unlink()
    done = cli(*command) if again == "branch" else cli("recover", "--store", "b.db", *APP)

    assert "Paid 10." in done.out and "Paid 999." in done.out
    assert [each.split()[1] for each in shop.effects if each.startswith("pay")] == ["999"]
    assert not any("butter" in each for each in shop.effects)
    assert_sound(str(cli.folder / "b.db"))


@pytest.mark.contract("BRN-1")
def test_every_tree_of_format_1_is_branched_from_its_start(cli, tmp_path):
    restore("format-1", store := str(tmp_path / "golden.db"))
    before = Path(store).read_bytes()
    roots = [row for row in cli("agents", "--store", store, "--json").json if not row["parent_id"]]
    for root in roots:
        done = cli.start(
            "branch", root["id"], "--store", store, "--into", root["id"], "--json"
        ).wait()
        if root["external_id"]:
            assert done.status == 2 and "was imported" in done.err
        else:
            assert done.json["made"] == {"model_calls": 0, "tool_calls": 0}, root["label"]
            is_unfinished = root["activity"] in ("stranded", "queued")
            assert (bool(done.json["lacks"]), done.json["skipped"]) == (is_unfinished, [])
            assert_sound(str(cli.folder / root["id"]))
    assert Path(store).read_bytes() == before and any(root["external_id"] for root in roots)


@pytest.mark.contract("BRN-5")
def test_the_rules_that_would_bind_a_run_bind_a_branch_without_a_workspace(cli, shop):
    (cli.folder / "retinue.toml").write_text('[policy]\ndeny = ["pay"]\n')
    done = cli("branch", "lead", "--into", "b.db", "--effects", "run", *GENEROUS, *APP, "--json")
    assert done.json["denied"] == ["pay of 'flour': the branch's policy denies pay"]
