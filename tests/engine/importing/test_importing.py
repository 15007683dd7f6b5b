"""Tests how imported items are written to the log, whichever program they came from."""

import os
import time
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from itertools import count

import pytest

import retinue
from retinue import Usage
from retinue.adapters.host.local import LocalHost
from retinue.adapters.store.leases import Leases
from retinue.adapters.store.opening import open_store
from retinue.bootstrap.options import sanitizer_for
from retinue.domain.events.imported_items import (
    ExternalName,
    ForeignLog,
    ImportedPrompt,
    ImportedResponse,
    ImportedRunEnd,
    ImportedToolResult,
    ImportedUsage,
    UnreadableLine,
)
from retinue.domain.values.messages import Text, ToolCall
from retinue.domain.values.results import COMPLETED, KILLED
from retinue.engine.importing import importer
from retinue.engine.ports import Ports
from support.script import Script
from support.stores import agents, assert_projections_equal_a_refold, events

pytestmark = pytest.mark.contract("DATA-4", "DATA-5")


def asks(call_id):
    return (ToolCall(id=call_id, name="Task", arguments={}),)


PARENT = [
    ImportedPrompt(1, 101, "Split it up."),
    ImportedResponse(2, 102, "a", "small", (Text(text="At once."),)),
    ImportedUsage(2, 102, Usage(10, 0, 0, 1)),
    ImportedResponse(3, 103, "a", "small", asks("one")),
    ImportedUsage(4, 103, Usage(0, 0, 0, 4)),
    ImportedToolResult(5, 110, "one", "Found.", "ok"),
    ImportedPrompt(6, 111, "It is back.", notice=True),
    ImportedResponse(7, 112, "b", "large", (Text(text="Done."),)),
    ImportedUsage(7, 112, Usage(20, 5, 0, 2)),
    ImportedRunEnd(7, 112, COMPLETED),
    ImportedPrompt(8, 120, "And more."),
    ImportedResponse(9, 121, "c", "large", asks("two")),
    ImportedRunEnd(10, 122, KILLED),
]
CHILD = [
    ImportedPrompt(1, 104, "Look."),
    ImportedResponse(2, 105, "d", "small", (Text(text="Found."),)),
]


def log(name, items, *ancestors, **more):
    names = tuple(map(ExternalName, ancestors))
    size = max([item.line or 0 for item in items])
    started = items[0].time
    return ForeignLog(
        "codex", ExternalName(name), names, name, started, name, size, items.__iter__, **more
    )


def imported(store, *logs):
    with closing(open_store(store, "create")) as opened:
        ports = Ports(opened, Leases(opened), Executor(), time.time, os.urandom, LocalHost())
        done = importer.import_logs(ports, sanitizer_for({"secrets": ["hunter2"]}), logs)
    with retinue.read(store) as reader:
        assert (reader.verify().problems, reader.replay().ok) == ((), True)
    return done


def summary(store):
    return {label: (row.status, row.usage) for label, row in agents(store).items()}


def test_a_tree_is_written_in_the_order_of_time_with_each_child_under_its_call(store):
    child = log("child", [*CHILD, ImportedRunEnd(None, 105, COMPLETED)], "parent", call_id="one")
    assert imported(store, child, log("parent", PARENT)).agents == 2
    assert summary(store) == {
        "parent": ("killed", Usage(30, 5, 0, 7)),
        "child": ("completed", Usage()),
    }
    row = agents(store)["child"]
    assert (row.provider, row.external_id, row.activity) == ("imported:codex", "child", "done")
    header = events(store, "agent.spawned")[1]
    assert (header.data["step"], header.data["call"], header.time[14:19]) == (0, 0, "01:44")
    assert events(store, "run.ended")[0].stream == row.id
    with retinue.read(store) as reader:
        said = reader.transcript("parent")
    assert [each.role for each in said.messages][:5] == [
        "user",
        "assistant",
        "tool",
        "user",
        "assistant",
    ]
    assert [(each.output, each.usage.output_tokens) for each in said.results] == [
        ("Done.", 7),
        ("", 0),
    ]
    assert_projections_equal_a_refold(store)


@pytest.mark.parametrize("cut", range(1, 11))
def test_a_log_that_is_imported_as_it_grows_ends_up_the_same(tmp_path, cut):
    whole, grown = str(tmp_path / "whole.db"), str(tmp_path / "grown.db")
    imported(whole, log("parent", PARENT))
    imported(grown, log("parent", [item for item in PARENT if item.line <= cut]))
    assert summary(grown)["parent"][0] == {7: "completed", 10: "killed"}.get(cut, "lost")
    assert imported(grown, log("parent", PARENT)).skipped == ()
    assert imported(grown, log("parent", PARENT)).events == 0
    assert summary(grown) == summary(whole)
    for kind in ("run.ended", "message.accepted", "tool.finished"):
        assert len(events(grown, kind)) == len(events(whole, kind))


@pytest.mark.parametrize("commits", range(1, 11))
def test_an_import_that_dies_between_any_two_commits_is_finished_by_the_next(
    tmp_path, monkeypatch, commits
):
    def dying(work, most_units):
        if next(numbers) == commits:
            raise KeyboardInterrupt
        return [next(work)[2]]

    numbers = count()
    logs = log("parent", PARENT), log("child", CHILD, "parent")
    imported(whole := str(tmp_path / "whole.db"), *logs)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(importer, "_next_batch", dying)
        imported(cut := str(tmp_path / "cut.db"), *logs)
    imported(cut, *logs)
    assert summary(cut) == summary(whole)
    assert len(events(cut, "model.responded")) == len(events(whole, "model.responded"))


async def test_an_imported_agent_is_never_run_recovered_or_steered(path):
    [root] = imported(path, log("lead", CHILD)).roots
    before = len(events(path))
    async with retinue.open(path, model=Script(), recover="continuous") as engine:
        assert (await engine.recover()).results == ()
        assert len(events(path)) == before
        assert (await engine.root("lead")).id != root
    with retinue.read(path) as reader:
        assert [each.status for each in reader.transcript(root).results] == ["lost"]
        with pytest.raises(retinue.Unsupported, match="imported"):
            reader.request(root)


@pytest.mark.parametrize(
    "command", [("send", "lead", "Go."), ("stop", "lead"), ("interrupt", "lead")]
)
def test_no_command_steers_an_imported_agent(cli, path, command):
    imported(path, log("lead", CHILD))
    assert "was imported" in cli(*command, "--store", path, status=2).err


def test_faults_are_counted_and_named_and_stop_nothing_else(path):
    def broken():
        yield ImportedPrompt(1, 100, "Say hunter2.")
        raise OSError("it went away")

    odd = [
        ImportedPrompt(1, 100, "Go."),
        *(UnreadableLine(line, "it is not JSON") for line in (2, 3)),
        ImportedPrompt(4, 1e300, "Later."),
        ImportedUsage(5, 100, Usage(-1)),
        ImportedToolResult(6, 100, "nobody's", "", "ok"),
    ]
    done = imported(path, log("odd", odd), replace(log("broken", CHILD), items=broken))
    assert sorted((each.path, each.line or 0, each.count) for each in done.skipped) == [
        ("broken", 0, 1),
        *[("odd", 2, 2), ("odd", 4, 1), ("odd", 5, 1), ("odd", 6, 1)],
    ]
    assert "hunter2" not in repr(events(path))
    [shrunk] = imported(path, log("odd", odd[:1])).skipped
    assert "longer" in shrunk.reason


def test_a_missing_parent_gets_a_stand_in_which_its_log_fills_in_later(path):
    imported(path, log("child", CHILD, "parent", "top"), log("a", CHILD, "b"), log("b", CHILD, "a"))
    assert imported(path, log("parent", PARENT, "top")).agents == 0
    with retinue.read(path) as reader:
        found = {row.external_id: (row.depth, row.status) for row in reader.agents()}
    assert [found[name] for name in ("top", "parent", "child")] == [
        (0, None),
        (1, "killed"),
        (2, "lost"),
    ]
    assert sorted(found[name][0] for name in "ab") == [0, 1]
