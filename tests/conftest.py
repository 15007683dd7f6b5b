"""Fixtures and settings that all tests share. The helpers that they use are in tests/support."""

import gc
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support.cli import Cli
from support.postgres import Cluster
from support.repositories import make_repository
from support.script import PATIENCE

CHROMIUM = Path("/usr/bin/chromium")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    # A shell script starts its background jobs with SIGINT ignored. The processes that tests
    # interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    # Many tests wait for other processes, and one more worker than cores uses that time.
    return (yield) + 1


def pytest_collection_finish():
    # Without this, every full garbage collection would scan all the libraries that tests import.
    gc.freeze()


def _skip_or_fail(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Gives each test an empty home folder, so that no test reads or writes the user's files."""
    monkeypatch.setenv("HOME", str(folder := tmp_path_factory.mktemp("home")))
    folders = "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "CLAUDE_CONFIG_DIR"
    for name in (*folders, "RETINUE_MANAGED_POLICY"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture(scope="session")
def lacking():
    """A function to call when a program is not installed. It skips the test, or fails it in CI."""
    return _skip_or_fail


@pytest.fixture(scope="session")
def cluster():
    """A running PostgreSQL cluster, which all tests in this process share."""
    if not Cluster.available():
        _skip_or_fail("PostgreSQL")
    with Cluster() as running:
        yield running


@pytest.fixture
def path(tmp_path):
    """The path of a SQLite store that does not exist yet."""
    return str(tmp_path / "store.db")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def store(request, path):
    """A new store's path or URL. The test runs once on SQLite and once on PostgreSQL."""
    return path if request.param == "sqlite" else request.getfixturevalue("cluster").new_database()


@pytest.fixture
def cli(tmp_path):
    """A `Cli` whose processes work in an empty project folder."""
    (tmp_path / "project").mkdir()
    with Cli(tmp_path / "project", tmp_path) as runner:
        yield runner


@pytest.fixture
def repository(tmp_path):
    """A git repository with one commit, which adds notes.txt."""
    return make_repository(tmp_path / "repository")


@pytest.fixture
def tmux(lacking, monkeypatch, tmp_path_factory):
    """A function that runs a command on the test's own tmux server, and returns the output."""
    if not shutil.which("tmux"):
        lacking("tmux")
    monkeypatch.setenv("TMUX_TMPDIR", str(tmp_path_factory.mktemp("t")))
    return lambda *words: subprocess.run(["tmux", *words], capture_output=True, text=True).stdout


@pytest.fixture
async def page(lacking):
    """A Chromium page. An uncaught error or a Content Security Policy violation fails the test."""
    from playwright.async_api import async_playwright, expect

    expect.set_options(timeout=PATIENCE * 1000)
    if not CHROMIUM.exists():
        lacking("Chromium")
    async with async_playwright() as driver:
        browser = await driver.chromium.launch(executable_path=CHROMIUM)
        page, errors = await browser.new_page(), []
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
        yield page
        await browser.close()
    assert errors == []
