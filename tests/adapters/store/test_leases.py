"""Tests which engines count as alive after the machine has slept."""

import os
import signal
import subprocess
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import psutil
import pytest

from retinue.adapters.store import leases
from retinue.adapters.store.leases import Leases
from retinue.adapters.store.opening import open_store
from support.script import wait_for
from support.stores import sql

pytestmark = pytest.mark.contract("FLT-9")
AN_HOUR = 3600


@pytest.fixture
def clock(monkeypatch):
    """The two clocks that leases read. They move only when the test adds to them."""
    now = SimpleNamespace(monotonic=0.0, wall=0.0)

    def sleep(seconds):
        now.monotonic += seconds

    fake = SimpleNamespace(monotonic=lambda: now.monotonic, time=lambda: now.wall, sleep=sleep)
    monkeypatch.setattr(leases, "time", fake)
    return now


@pytest.fixture
def opened(store):
    with closing(open_store(store, "create")) as opened:
        yield opened


@pytest.fixture
def process():
    with subprocess.Popen(["sleep", "600"]) as started:
        yield started
        started.kill()


@contextmanager
def joined(opened):
    """Joins as the engine "ours", and yields a function that lists the other live engines."""

    def others():
        with opened.reading():
            return liveness.alive() - {"ours"}

    (liveness := Leases(opened)).join("ours", lambda position: None, lambda: False)
    try:
        yield others
    finally:
        liveness.leave("ours")


def add_expired_lease(store, engine, pid, host=None):
    row = (engine, host or leases._this_host(), pid, leases._started(psutil.Process(pid)))
    sql(store, "INSERT INTO retinue_engines VALUES (?, ?, ?, ?, ?)", *row, time.time() - AN_HOUR)


def test_a_running_process_on_this_host_gets_time_to_renew(store, opened, clock, process):
    with joined(opened) as others:
        add_expired_lease(store, "here", process.pid)
        add_expired_lease(store, "elsewhere", process.pid, host="another")
        assert others() == {"here"}
        clock.monotonic += 4.9
        assert others() == {"here"}
        clock.monotonic += 0.2
        assert others() == set()


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL])
def test_a_stopped_or_dead_process_gets_no_such_time(store, opened, clock, process, number):
    with joined(opened) as others:
        add_expired_lease(store, "here", process.pid)
        os.kill(process.pid, number)
        wait_for(lambda: others() == set())


def test_an_engine_that_has_slept_renews_at_once_and_takes_nobody_for_dead(store, opened, clock):
    def expiry():
        return sql(store, "SELECT expires FROM retinue_engines WHERE id = 'ours'")

    with joined(opened) as others:
        add_expired_lease(store, "in a container", os.getpid(), host="another")
        before = expiry()
        clock.wall += AN_HOUR
        assert others() == {"in a container"}
        wait_for(lambda: expiry() > before)
        assert others() == {"in a container"}

        def is_taken_for_dead_later():
            clock.monotonic += 0.5
            return others() == set()

        wait_for(is_taken_for_dead_later)


def test_a_closing_engine_keeps_the_old_lease_of_a_process_that_may_renew_it(
    store, opened, clock, process
):
    with joined(opened):
        add_expired_lease(store, "here", process.pid)
        add_expired_lease(store, "elsewhere", process.pid, host="another")
    assert sql(store, "SELECT id FROM retinue_engines") == [("here",)]


def test_a_new_engine_waits_to_see_whether_a_process_renews(store, opened, clock, process):
    add_expired_lease(store, "hung", process.pid)
    with joined(opened) as others:
        assert (others(), clock.monotonic) == (set(), 5)
