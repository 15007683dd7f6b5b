"""Tests the viewer's server and its HTML export, without a browser."""

import json
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from pydantic_core import to_jsonable_python

import retinue
from retinue.cli.ui import html
from retinue.domain.errors import InvalidInput, LimitExceeded
from retinue.web import standalone, timeline
from retinue.web.page import page
from support.script import Script, background, foreground
from support.stores import agents, events
from support.viewer import Served, ui_without_its_extra

pytestmark = pytest.mark.contract("DATA-6")


async def fill(store, name="lead"):
    model = Script(lead=[[background("scout"), foreground("clerk")], "Done."])
    async with retinue.open(store, model=model) as engine:
        await (await engine.root(name)).run("The recipe.")


async def test_the_server_answers_only_reads_with_its_token_at_a_loopback_name(cli, path):
    await fill(path)
    before, served = events(path), Served(cli, path)
    sockets = psutil.Process(served.process.pid).net_connections()
    assert [tuple(each.laddr) for each in sockets] == [("127.0.0.1", served.port)]

    lead = agents(path)["lead"].id
    data = ["/opening", "/log?start=0", "/agents", f"/agents/{lead}", f"/teams/{lead}"]
    data += ["/search?text=recipe&limit=5"]
    for target in ("/", "/view", *data):
        status, headers, _ = served.ask(target)
        assert status == 200 and "Set-Cookie" not in headers
        assert headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert served.ask(target, Host="localhost:8000")[0] == 200
        for host in ("example.test", "localhost.example.test", ""):
            assert served.ask(target, Host=host)[0] == 403
        for method in ("POST", "PUT", "PATCH", "DELETE", "OPTIONS"):
            assert served.ask(target, method)[0] == 405
    for target in ("/", *data, f"/text/{lead}/{lead}", "/?token=wrong"):
        for wrong in (None, "", "Bearer ", "Bearer \xe9", f"Bearer {served.token[:-1]}"):
            assert served.ask(target, Authorization=wrong)[0] == 403

    # The printed address gives the page. So does a link, because the page holds nothing stored.
    assert served.ask("/view", Authorization=None)[2] == page().html
    with build_opener(ProxyHandler({})).open(served.url) as response:
        assert response.read().decode() == page().html

    for bad in ("/log?start=-1", "/agents?cursor=x", "/search?text=+&limit=5", "/search?text=a"):
        assert served.ask(bad)[0] == 400
    for missing in ("/agents/nobody", "/teams/nobody", "/log?start=0&root=abc", "/text/abc/abc"):
        assert served.ask(missing)[0] == 404
    assert "leave out --port" in cli("ui", "--store", path, "--port", served.port, status=2).err
    assert served.process.signal(2).wait().status == 130
    assert events(path) == before


def test_a_missing_store_or_extra_is_an_error_with_a_remedy(cli, path):
    assert path in cli("ui", "--store", path, status=3).err
    assert not Path(path).exists()
    ended = cli.fork(ui_without_its_extra).wait()
    assert ended.status == 2 and "pip install 'retinue[ui]'" in ended.err


@pytest.mark.slow
async def test_every_commit_shows_the_rows_that_a_view_of_the_past_does(cli, store):
    await fill(store)
    served = Served(cli, store)
    first = served.log()
    await fill(store, "another")
    second = served.log(len(first["commits"]), first["edition"])
    rows = {}
    with retinue.read(store) as reader:
        for commit in first["commits"] + second["commits"]:
            for agent, change in commit["agents"].items():
                rows[agent] = rows.get(agent, {}) | change
            with reader.at(commit["position"]) as past:
                expected = to_jsonable_python(past.agents())
            ordered = sorted(rows.values(), key=lambda row: row["path"])
            assert [{name: row[name] for name in expected[0]} for row in ordered] == expected
    assert (len(rows), commit["position"]) == (4, events(store)[-1].position)


async def test_the_export_is_the_same_however_the_log_is_cut_into_batches(path, monkeypatch):
    def commits():
        with retinue.read(path) as reader:
            lines = [line.split(b" ", 1) for line in standalone._lines(reader._store)]
        return [json.loads(data)["commits"] for name, data in lines if name == b"log"]

    await fill(path)
    [whole] = commits()
    monkeypatch.setattr(timeline, "EVENTS_AT_ONCE", 7)
    monkeypatch.setattr(timeline, "COMMITS_AT_ONCE", 2)
    parts = commits()
    assert len(parts) > 3 and [commit for part in parts for commit in part] == whole


async def test_an_export_replaces_its_target_whole_or_leaves_it(
    path, tmp_path, capsys, monkeypatch
):
    await fill(path)
    (folder := tmp_path / "out").mkdir()
    html(target := folder / "agents.html", path, as_json=True)
    written = target.read_bytes()
    assert json.loads(capsys.readouterr().out) == {
        "path": str(target),
        "agents": 3,
        "position": events(path)[-1].position,
        "bytes": len(written),
    }
    (other := tmp_path / "other.db").write_text("Another store.")
    for bad, reason in (
        (other, "exists and is not named"),
        (folder, "is not a file"),
        (folder / "missing" / "agents.html", "cannot write"),
        (Path(path), "the store itself"),
    ):
        with pytest.raises(InvalidInput, match=reason):
            html(bad, path)
    monkeypatch.setattr(standalone, "DATA_BYTES", 1000)
    with pytest.raises(LimitExceeded, match="retinue ui"):
        html(target, path)
    assert (list(folder.iterdir()), target.read_bytes()) == ([target], written)


@pytest.mark.slow
async def test_a_store_that_was_replaced_is_sent_again_from_its_start(cli, path):
    await fill(path)
    served = Served(cli, path)
    old = served.log()
    for file in Path(path).parent.glob("store.db*"):
        file.unlink()
    assert served.ask("/log?start=0")[0] == 503
    await fill(path, "another")
    new = served.log(len(old["commits"]), old["edition"])
    assert new["start"] == 0 and new["edition"] != old["edition"]
    assert [row["label"] for row in new["commits"][0]["agents"].values()] == ["another"]
