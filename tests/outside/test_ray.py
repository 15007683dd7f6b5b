"""Tests workers on a Ray cluster of several nodes, all on this machine."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from ray.cluster_utils import Cluster

import retinue
from support.placed import APP
from support.script import eventually
from support.stores import events

pytestmark = pytest.mark.timeout(240)
SMALL = {"object_store_memory": 80 * 2**20}


@pytest.fixture
def nodes(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    head = {"num_cpus": 0, "include_dashboard": False, **SMALL}
    nodes = Cluster(initialize_head=True, head_node_args=head)
    yield nodes
    nodes.shutdown()


@contextmanager
def command(log, *flags):
    with (
        log.open("w") as file,
        subprocess.Popen(
            [sys.executable, "-m", "retinue.cli", "worker", *flags], stdout=file, stderr=file
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def raylet(node):
    return psutil.Process(node.all_processes["raylet"][0].process.pid)


@pytest.mark.contract("PLC-7")
async def test_a_tree_finishes_although_a_node_is_killed(nodes, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("support.script.PATIENCE", 120)
    store, log, held = cluster.new_database(), tmp_path / "log", tmp_path / "held"
    flags = "--store", store, "--app", APP, "--ray", nodes.address, "--replicas", "2"
    with command(log, *flags, "--lease", "2") as workers:
        pair = [nodes.add_node(num_cpus=1, **SMALL) for _ in range(2)]
        await eventually(lambda: log.read_text().count("worker.started") == 2)
        async with retinue.open(store, app=APP, placement="remote") as engine:
            lead = await engine.root("lead")
            holder = await lead.start_job(str(tmp_path), label="holder")
            victim = int(await eventually(lambda: held.exists() and held.read_text()))
            [doomed] = [node for node in pair if raylet(node) in psutil.Process(victim).parents()]
            tree = await lead.start_job("2", label="parent")
            os.kill(victim, signal.SIGSTOP)  # Or it would see its node go, and leave by itself.
            nodes.remove_node(doomed, allow_graceful=False)
            os.kill(victim, signal.SIGKILL)
            nodes.add_node(num_cpus=1, **SMALL)
            assert (await lead.wait(tree.id)).output.count("shop") == 4
            assert "unknown" in (await lead.wait(holder.id)).output
        await eventually(lambda: log.read_text().count("worker.started") == 3)
        workers.terminate()
        assert workers.wait() == 0, log.read_text()
    assert (held.read_text(), len(events(store, "child.added"))) == (f"{victim}\n", 8)
    assert log.read_text().count("worker.draining") == 2


def test_an_app_that_the_nodes_lack_is_one_clear_error(nodes, cluster, tmp_path):
    nodes.add_node(num_cpus=1, **SMALL)
    flags = "--store", cluster.new_database(), "--app", "absent:options", "--ray", nodes.address
    with command(log := tmp_path / "log", *flags) as workers:
        assert workers.wait() == 2
    assert log.read_text().splitlines()[-1].startswith("error: cannot load the app absent:options")


def test_an_address_with_no_cluster_is_one_clear_error(cluster, tmp_path):
    flags = "--store", cluster.new_database(), "--ray", "127.0.0.1:9"
    with command(log := tmp_path / "log", *flags) as workers:
        assert workers.wait() == 2
    assert log.read_text().splitlines()[-1].startswith("error: no Ray cluster answers at 127.0.0.1")
