"""Tests the reaper, which ends the processes that an engine left behind."""

import secrets
import shutil
import subprocess

import psutil
import pytest

from retinue.adapters.host.processes import environment, supervised
from retinue.adapters.host.reaper import KEEPER, end_all
from support.script import PATIENCE, wait_for


@pytest.mark.contract("ISO-2")
@pytest.mark.parametrize(
    ("script", "counted"), [("supervisor.py", 1), ("keeper.py", 1), ("other.py", 3)]
)
def test_a_supervisor_is_recognised_under_its_name_in_this_or_an_earlier_release(
    tmp_path, script, counted
):
    """The reaper ends all three processes, but does not count the two of a known supervisor."""
    token, copy = secrets.token_hex(8), shutil.copy(KEEPER, tmp_path / script)
    command = supervised(["sh", "-c", ": >started; exec sleep 600"])
    command[command.index(str(KEEPER))] = str(copy)
    with subprocess.Popen(command, cwd=tmp_path, env=environment((), token)) as started:
        try:
            wait_for((tmp_path / "started").exists)
            front = psutil.Process(started.pid)
            [supervisor] = front.children()
            [program] = supervisor.children()
            # Stopped, these two cannot exit by themselves, so the reaper has to end them.
            for process in (front, supervisor):
                process.suspend()
            wait_for(lambda: front.status() == supervisor.status() == psutil.STATUS_STOPPED)

            assert end_all(token, PATIENCE) == counted

            assert started.poll() is not None
            assert _has_exited(supervisor) and _has_exited(program)
        finally:
            end_all(token, 0)


def _has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
