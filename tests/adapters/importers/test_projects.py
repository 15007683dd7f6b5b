"""Tests that an imported agent keeps its project, also in a store that a release imported."""

import pytest

from retinue.adapters.importers import copies
from retinue.engine.importing.importer import COUNTED_DIFFERENTLY
from support.logs import SAMPLES, imported
from support.stores import events
from support.versions import RELEASES, Version
from support.written_logs import answers, asks, claude, header, inputs, rows, turn, write

pytestmark = pytest.mark.contract("OBS-1")


def locations(store):
    names = {row.id: name for name, row in rows(store).items()}
    located = events(store, "agent.located")
    return sorted((names[each.stream], *each.data.values()) for each in located)


@pytest.mark.parametrize(
    ("case", "branch"),
    [("claude-code/nested", "HEAD"), ("codex/v2-nested", None), ("dsh/fork", None)],
)
def test_every_agent_of_a_sample_has_its_project(path, case, branch):
    imported(path, SAMPLES / case)
    assert locations(path) == [(name, "/home/user/ws", branch) for name in sorted(rows(path))]


def test_the_first_location_counts_and_is_redacted(path, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", secret := "dummy-0123456789abcdef")
    moved = asks(3, "More.", cwd="/other", gitBranch="other")
    write(tmp_path / "main.jsonl", [asks(1, "Go.", cwd="/shop", gitBranch="fix"), moved])
    start = header(0, "a", cwd=f"/{secret}", git={"branch": "main"})
    write(tmp_path / "a.jsonl", [start, *turn(1, "Go.", 100, 100)])
    imported(path, tmp_path)
    (_, hidden, branch), shop = locations(path)
    assert (secret in hidden, branch, shop) == (False, "main", ("main", "/shop", "fix"))


def test_a_placeholder_takes_its_project_from_its_own_log(path, tmp_path):
    child = asks(2, "Help.", cwd="/worktree", isSidechain=True, agentId="child")
    imported(path, write(tmp_path / "agent-child.jsonl", [child]))
    imported(path, write(tmp_path / "main.jsonl", [asks(1, "Go.", cwd="/shop")]))
    assert locations(path) == [("child", "/worktree", None), ("main", "/shop", None)]


@pytest.mark.slow
def test_importing_again_what_a_release_imported(path, tmp_path):
    released = Version.built_from(RELEASES[0].commit, tmp_path)
    logs, error = tmp_path / "logs", claude("system", 2, subtype="api_error", error="Busy")
    write(logs / "main.jsonl", session := [asks(1, "Go.", cwd="/shop"), error, answers(3, 1_000)])
    first = turn(1, "One", 5_000, 5_000)
    spawned = header(10, "b", parent_thread_id="a", cwd="/billing")
    write(logs / "b.jsonl", [spawned, *first, *turn(20, "Two", 200, 5_200)])
    released.cli("import", logs, SAMPLES / "dsh/fork", "--store", path)
    parent = write(tmp_path / "a.jsonl", [header(0, "a"), *first])

    def state():
        return {name: (row.usage, row.status, row.updated_at) for name, row in rows(path).items()}

    imported(path, SAMPLES / "codex/v1-spawn")
    before = state()
    done = imported(path, logs, SAMPLES / "dsh/fork")
    assert [(each.path, each.reason) for each in done.warnings] == [
        (str(logs / "main.jsonl"), COUNTED_DIFFERENTLY)
    ]
    assert state() == before
    assert [each[0] for each in locations(path)] == sorted(before.keys() - {"a"})
    assert imported(path, logs, SAMPLES / "dsh/fork").events == 0

    write(logs / "main.jsonl", [*session, asks(4, "More."), answers(5, 30)])
    done = imported(path, logs, parent)
    assert [each.reason for each in done.warnings] == [copies.COUNTED_ELSEWHERE]
    assert [inputs(path)[name] for name in ("main", "a", "b")] == [1_030, 0, 5_200]


@pytest.mark.slow
def test_the_command_names_every_missing_path_and_every_unknown_price(cli, path, tmp_path):
    log = write(tmp_path / "main.jsonl", [asks(1, "Go."), answers(2, 100, "homemade")])
    (empty := tmp_path / "empty").mkdir()
    ran = cli("import", "gone", log, "lost", empty, "--store", path, "--json")
    assert [each["path"] for each in ran.json["skipped"]] == ["gone", "lost"]
    assert [each["path"] for each in ran.json["warnings"]] == [str(empty), str(log)]
    for words in (
        "Skipped gone: there is no",
        "Skipped lost: there is no",
        "no price for homemade",
    ):
        assert words in ran.err
