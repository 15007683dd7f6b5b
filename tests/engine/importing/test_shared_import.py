"""A large import, which several processes share."""

import runpy
import signal
from contextlib import closing, suppress

import psutil
import pytest

from retinue.adapters.importers.finding import LogSearch
from retinue.adapters.store.opening import open_store
from retinue.adapters.store.sql import SqlStore
from retinue.cli import import_processes
from retinue.engine.importing import trees
from support.docs import PROJECT
from support.logs import found, imported, in_two_processes
from support.script import wait_for
from support.stores import assert_projections_equal_a_refold, events

pytestmark = [pytest.mark.slow, pytest.mark.contract("DATA-5")]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A folder of logs, and the agents that one process makes of it."""
    folder = tmp_path_factory.mktemp("history")
    runpy.run_path(PROJECT / "benchmarks/logs.py")["write_logs"](folder / "logs", 3_000)
    imported(store := str(folder / "store.db"), folder / "logs")
    return folder / "logs", found(store)


def logs_in(folder):
    search = LogSearch([folder])
    for file in search.files:
        search.look_into(file)
    return search.logs({})


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_two_processes_store_what_one_does_and_a_repeat_adds_nothing(history, store, cli):
    logs, expected = history
    command = "import", str(logs), "--store", store, "--json"
    first = cli.fork(in_two_processes, *command).wait().json
    assert (first["agents"], first["events"]) == (len(expected), len(stored := events(store)))
    assert len({event.commit.partition("-")[0] for event in stored}) > 4
    assert found(store) == expected
    assert_projections_equal_a_refold(store)
    assert cli.fork(in_two_processes, *command).wait().json["events"] == 0


def test_a_large_tree_is_left_to_the_commands_own_process(history, monkeypatch):
    sorted_logs = trees.LogTrees(logs := logs_in(history[0]))
    sizes = [sum(log.size for log in tree) for tree in sorted_logs.trees()]
    monkeypatch.setattr(trees, "LARGEST_SHARED_TREE", max(sizes) - 1)
    shares, rest = sorted_logs.shares()
    assert sum(log.size for log in rest) == max(sizes)
    assert sum(map(len, shares)) + len(rest) == len(logs)


def test_logs_that_another_import_stores_meanwhile_are_stored_once(history, path, monkeypatch):
    logs, expected = history
    writing = SqlStore.writing

    def after_another_import(self):
        monkeypatch.setattr(SqlStore, "writing", writing)
        imported(path, logs)
        return writing(self)

    monkeypatch.setattr(SqlStore, "writing", after_another_import)
    assert import_processes._import_share(path, logs_in(logs)).events == 0
    assert found(path) == expected


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_the_command_and_the_next_import_finishes(history, path, cli, number):
    def helpers():
        """All the processes below the command, once two of them watch for its end."""
        below = psutil.Process(running.pid).children(recursive=True)
        return sum(each.num_threads() > 1 for each in below) >= 2 and below

    logs, expected = history
    # While the test holds the write lock, the import cannot finish.
    with closing(open_store(path, "create")) as opened, opened.writing():
        running = cli.fork(in_two_processes, "import", str(logs), "--store", path)
        started = wait_for(helpers)
        running.signal(number)
    assert running.wait().status in (-signal.SIGKILL, 130)
    wait_for(lambda: all(map(is_gone, started)))
    imported(path, logs)
    assert found(path) == expected
