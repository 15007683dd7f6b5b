"""`stats`, `sql`, and what `export` prints."""

import shlex
import signal
from contextlib import contextmanager

import psutil
import pytest

import retinue
from retinue.adapters.exporters import stats
from retinue.adapters.exporters.queries import checked
from retinue.domain.errors import InvalidInput
from support.docs import samples
from support.exports import ODD_TEXT, Receiver, baked, queried, without
from support.script import Script, wait_for
from support.stores import agents

pytestmark = pytest.mark.contract("DATA-2")
ALL = stats.StatsScope()


@contextmanager
def loaded(store, contents):
    with queried(store, contents, cached=False) as ask:
        yield lambda query: ask(checked(query)[0])


@pytest.mark.slow
async def test_every_grouping_of_stats_adds_up_to_the_agents(store, cli):
    spent = [row.usage for row in agents(await baked(store)).values()]
    with loaded(store, stats.CONTENTS) as ask:
        for query in (ALL.total(), *map(ALL.by, ("root", "agent-type", "model", "project"))):
            [row] = ask(query)
            for name in ("input_tokens", "cache_read_tokens", "output_tokens"):
                assert row[name] == sum(getattr(usage, name) for usage in spent)
            assert (row["cost_usd"], row["unpriced_calls"], row["failed"]) == (1.25, 1, 1)
        tools = ask(ALL.by("tool"))
    assert [(row["tool"], row["ok"], row["error"]) for row in tools] == [
        ("subagent", 2, 1),
        ("weigh", 0, 1),
    ]
    overview = cli("stats", "--store", store).out
    assert "3 completed, 1 failed" in overview and "≥$1.2500 (1 call with no price)" in overview


@pytest.mark.slow
@pytest.mark.contract("DATA-6")
async def test_what_agents_wrote_stays_text(path, cli):
    cli.env["RETINUE_STORE"] = path
    async with retinue.open(path, model=Script(lead=[ODD_TEXT])) as engine:
        await (await engine.root("lead")).run("Go.")
        await engine.root("[bold]x'); --")
    assert cli("sql", "SELECT output FROM runs", "--json").json == [{"output": ODD_TEXT}]
    for query in (
        "PIVOT runs ON output USING first(output) GROUP BY status",
        "SELECT output::INT FROM runs",
    ):
        ran = cli.start("sql", query).wait()
        assert ODD_TEXT.replace("\x1b", "\\x1b")[:15] in ran.out + ran.err
        assert "\x1b" not in ran.out + ran.err
    assert "[bold]x'); --" in cli("stats", "--by", "root").out


@pytest.mark.slow
async def test_a_query_gives_plain_json_and_reads_no_other_file(path, cli):
    (notes := cli.folder / "notes.txt").write_text("Private.")
    with loaded(await baked(path), {"runs": True}) as ask:
        query = "SELECT 1 a, 'nan'::DOUBLE a, TIMESTAMP '2026-01-02' t, ['é'] l; -- the end"
        assert ask(query) == [{"a": 1, "a_1": None, "t": "2026-01-02T00:00:00.000000Z", "l": ["é"]}]
        assert len(ask("FROM runs, range(600)")) == 2400
        with pytest.raises(InvalidInput, match="Permission"):
            ask(f"FROM read_text('{notes}')")
    assert cli("sql", "FROM runs WHERE false", "--json", "--store", path).json == []
    assert "first 1,000 rows" in cli("sql", "FROM runs, range(600)", "--store", path).err


@pytest.mark.slow
async def test_ctrl_c_ends_a_long_query_and_leaves_no_copy_of_the_log(path, cli):
    cli.env["TMPDIR"] = str(cli.folder)
    query = "SELECT sum(hash(range)) FROM range(100_000_000_000), runs"
    running = cli.start("sql", query, "--no-cache", "--store", await baked(path))
    wait_for(lambda: list(cli.folder.glob("*/tables.duckdb")))
    worked = (spent := psutil.Process(running.pid).cpu_times)().user
    wait_for(lambda: spent().user > worked + 0.2)
    assert running.signal(signal.SIGINT).wait().status == 130
    assert list(cli.folder.iterdir()) == []


@pytest.mark.parametrize(
    ("query", "why"),
    [
        ("", "one query"),
        ("SELECT 1; SELECT 2", "one query"),
        ("DROP TABLE runs", "only reads"),
        ("CREATE TABLE t AS PIVOT runs ON status", "only reads"),
        ("SELECT 'é', colour FROM runs;", "colour"),
        ("FROM bread", "The tables are events, agents"),
    ],
)
def test_a_bad_query_is_refused_before_the_log_is_read(query, why):
    with pytest.raises(InvalidInput, match=why):
        checked(query)


@pytest.mark.slow
async def test_an_empty_store_a_refusal_and_a_missing_extra_are_said_plainly(path, cli):
    cli.env["RETINUE_STORE"] = path
    async with retinue.open(path):
        assert "no agents yet" in cli("stats").err
    await baked(path)
    with Receiver((401, b"")) as receiver:
        assert "answered 401" in cli("export", "otlp", receiver.url, status=1).err
    for package, extra, *command in (
        ("duckdb", "analytics", "export", "parquet", "out"),
        ("duckdb", "analytics", "sql", "FROM runs"),
        ("duckdb", "analytics", "stats"),
        ("opentelemetry", "otel", "export", "otlp", "out"),
    ):
        ran = cli.fork(without, package, *command).wait()
        assert (ran.status, f"pip install 'retinue[{extra}]'" in ran.err) == (2, True)
    assert cli.fork(without, "duckdb", "export", "jsonl", "out").wait().status == 0


@pytest.mark.slow
async def test_the_manuals_commands_run(path, cli):
    cli.env["RETINUE_STORE"] = await baked(path)
    blocks = "".join(samples("docs/guides/analytics.md", "console")).splitlines()
    printed = [cli(*shlex.split(line)[2:]).out for line in blocks if line.startswith("$ retinue")]
    assert len(printed) == 6 and all(printed)
