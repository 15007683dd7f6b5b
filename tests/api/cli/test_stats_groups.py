"""`stats` by day, project and metadata, for a period and for one tree."""

import time
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime

import pytest

import retinue
from retinue.bootstrap.wiring import boot, real_ports
from retinue.testing import ModelFailure, Reply, call
from support.script import Script, foreground

pytestmark = [pytest.mark.slow, pytest.mark.contract("OBS-1")]
ODD_KEY = "a'b/~.c"


def priced(said, cost):
    return Reply(said, usage=retinue.Usage(100, 25, 0, 10, cost))


async def work(store, when, name, cost, workspace=None, **metadata):
    """Runs a root and its child at a time. Each of their three model calls costs `cost`."""

    @asynccontextmanager
    async def ports():
        shift = datetime.fromisoformat(when).timestamp() - time.time()
        async with real_ports(store, "create") as real:
            yield replace(real, now=lambda: time.time() + shift)

    def respond(request):
        delegates = request.label == name and request.messages[-1].role == "user"
        return priced(foreground("child") if delegates else "Done.", cost)

    model = Script(**{name: [respond], "child": [respond]})
    async with boot(ports(), {"model": model, "workspace": workspace}) as engine:
        await (await engine.root(name, metadata=metadata)).run("Go.")


@pytest.fixture
async def stats(path, cli, tmp_path):
    """A function that gives the cost of each group. Berlin's clocks go forward on 29 March."""
    (shop := tmp_path / "shop").mkdir()
    cli.env |= {"RETINUE_STORE": path, "TZ": "Europe/Berlin"}
    await work(path, "2026-03-28T22:30:00Z", "one", 1.0, shop, customer="acme", plan={"tier": 2})
    await work(path, "2026-03-28T23:30:00Z", "two", 2.0, shop, customer="acme", **{ODD_KEY: True})
    await work(path, "2026-03-29T22:30:00Z", "one", 4.0, shop, customer="acme", plan={"tier": 2})
    await work(path, "2026-03-29T22:40:00Z", "three", 8.0, customer=17)

    def costs(by, *options):
        rows = cli("stats", "--by", by, *options, "--json").json
        return [(row[by.partition(".")[0]], row["cost_usd"]) for row in rows]

    return costs


async def test_days_are_those_of_the_users_time_zone(stats, cli):
    assert stats("day") == [("2026-03-28", 3), ("2026-03-29", 6), ("2026-03-30", 36)]
    assert stats("day", "--root", "one") == [("2026-03-28", 3), ("2026-03-30", 12)]
    [*_, last] = cli("stats", "--by", "day", "--json").json
    counts = [last[key] for key in ("roots", "agents", "runs", "model_calls", "tool_calls")]
    assert (counts, last["cache_hit_rate"]) == ([2, 4, 4, 6, 2], 0.25)
    cli.env["TZ"] = "XXX+5"
    assert stats("day") == [("2026-03-28", 9), ("2026-03-29", 36)]


async def test_a_tree_counts_under_its_roots_project_and_metadata(stats, cli, tmp_path):
    assert stats("project") == [(None, 24), (str(tmp_path / "shop"), 21)]
    assert stats("metadata.customer") == [(17, 24), ("acme", 21)]
    assert stats("metadata.plan.tier") == [(None, 30), (2, 15)]
    assert stats(f"metadata.{ODD_KEY}") == [(None, 39), (True, 6)]
    shown = cli("stats", "--by", "metadata.customer").out.splitlines()
    assert shown[2].split()[:7] == ["acme", "5", "900", "25%", "90", "$21.0000", "6"]
    assert "No root has a value for metadata.client" in cli("stats", "--by", "metadata.client").err
    query = "SELECT sum(cost_usd) AS cost FROM agents WHERE metadata->>'customer' = 'acme'"
    assert cli("sql", query, "--json").json == [{"cost": 21}]


async def test_a_period_covers_the_calls_that_began_in_it(stats, cli):
    assert stats("model", "--since", "2026-03-29", "--until", "2026-03-29") == [("scripted", 6)]
    assert stats("model", "--until", "2026-03-29T00:00") == [("scripted", 3)]
    assert stats("model", "--since", "2026-03-29T22:35Z") == [("scripted", 24)]
    [total] = cli("stats", "--since", "2026-03-30", "--root", "one", "--json").json
    assert (total["roots"], total["agents"], total["cost_usd"]) == (1, 2, 12)
    assert "in that period" in cli("stats", "--since", "1s").err
    for *options, why in (
        ("--since", "yesterday", "not a date"),
        ("--since", "2026-03-02", "--until", "2026-03-01", "not before"),
        ("--by", "metadata.", "no grouping"),
        ("--root", "four", "four"),
    ):
        assert why in cli("stats", *options, status=2).err


async def test_archived_trees_have_a_row_of_their_own_and_a_period_says_it_lacks_them(
    stats, cli, path, tmp_path
):
    async with retinue.open(path) as engine:
        await engine.archive(tmp_path / "archive", older_than="1d")
    await work(path, "2026-03-28T12:00:00Z", "later", 1.0)
    assert stats("day") == [("2026-03-28", 3), (None, 45)]
    assert stats("project") == stats("metadata.customer") == [(None, 45), (None, 3)]
    assert "(archived)" in cli("stats", "--by", "project").out
    in_march = cli("stats", "--since", "2026-03-01", "--json")
    assert in_march.json[0]["cost_usd"] == 3 and "Not counted: 3 archived trees" in in_march.err


async def test_a_cost_is_marked_if_a_call_has_no_price_or_got_no_answer(path, cli):
    failure = Reply("Half an ans", failure=ModelFailure("permanent", "cut off"))
    model = Script(
        whole=[priced("Done.", 3.0)],
        unpriced=[priced(call("absent"), 2.0), priced("Done.", None)],
        cut=[priced(call("absent"), 1.0), failure],
    )
    async with retinue.open(path, model=model) as engine:
        for name in model.steps:
            await (await engine.root(name)).run("Go.")
    lines = cli("stats", "--by", "root", "--store", path).out.splitlines()[1:]
    assert [line.split()[6] for line in lines] == ["$3.0000", "≥$2.0000", "≥$1.0000"]
    [total] = cli("stats", "--json", "--store", path).json
    assert (total["unpriced_calls"], total["unanswered_calls"]) == (1, 1)
