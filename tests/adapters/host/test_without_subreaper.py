"""Tests that processes end with their agent on a system like macOS, which is simulated.

The supervisor adopts no orphans and has no /proc, and the shell's tools show no environment.
"""

import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import retinue
from retinue.adapters.host import processes
from retinue.adapters.host.hooks import run_hook
from retinue.adapters.host.mcp import connect
from retinue.domain.values.hooks import Hook
from retinue.engine.ports import Confinement, HookInput
from retinue.testing import call
from support.mcp_server import stdio_server
from support.script import Script, eventually, wait_for

pytestmark = [pytest.mark.contract("FLT-9"), pytest.mark.slow]

BACKGROUND = "sleep 600 >/dev/null 2>&1 & echo $! >>pids"
STUBBORN = f"trap '' TERM; {BACKGROUND}"


@pytest.fixture(autouse=True)
def like_macos(tmp_path, monkeypatch):
    script = processes.KEEPER.read_text()
    for linux, other in (('sys.platform == "linux"', "False"), ("os.pidfd_open(pid)", "None")):
        assert linux in script
        script = script.replace(linux, other)
    (tmp_path / "supervisor.py").write_text(script)
    monkeypatch.setattr(processes, "KEEPER", tmp_path / "supervisor.py")
    environ, hidden = psutil.Process.environ, ("bash", "sh", "sleep")
    monkeypatch.setattr(
        psutil.Process, "environ", lambda self: {} if self.name() in hidden else environ(self)
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pids").touch()
    yield
    for process in living():
        process.kill()


def living():
    """Returns the background processes that the test's commands started, and that still run."""
    found = []
    with open("pids") as pids:  # noqa: PTH123
        for pid in pids:
            with suppress(psutil.NoSuchProcess):
                if (process := psutil.Process(int(pid))).status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
    return found


async def run(command, token="token", timeout=30):
    env = processes.environment((), token)
    return await processes.run(["bash", "-c", command], cwd=".", env=env, timeout=timeout, limit=99)


@pytest.mark.parametrize("command", [BACKGROUND, STUBBORN, f"{BACKGROUND}; set -m; {BACKGROUND}"])
async def test_a_background_command_lives_until_its_agent_ends(command):
    model = Script(child=[call("Bash", command=command), lambda _: str(len(living()))])
    options = {"model": model, "tools": ["Bash"], "policy": retinue.Policy(allow=["Bash"])}
    async with retinue.open(":memory:", **options) as engine:
        result = await (await engine.root("lead")).delegate("Go.", label="child")
        assert int(result.output) == command.count("sleep")
        assert living() == []


async def test_the_reaper_ends_and_counts_only_the_processes_of_its_token(tmp_path):
    await run(BACKGROUND, mine := f"{tmp_path}-mine")
    await run(BACKGROUND, other := f"{tmp_path}-other")
    _, second = living()
    assert await processes.reap(mine) == 1
    assert living() == [second]
    assert await processes.reap(other) == 1


async def test_a_timeout_ends_the_orphans_of_the_command():
    assert (await run(f"({BACKGROUND}); sleep 600", timeout=1)).status is None
    assert living() == []


async def test_the_supervisor_exits_when_the_group_is_empty():
    supervisor = psutil.Process(int((await run(f"{BACKGROUND}; echo $PPID")).stdout))
    living()[0].kill()
    await eventually(lambda: not supervisor.is_running() or supervisor.status() == "zombie")


async def test_what_a_hook_leaves_is_ended(tmp_path):
    confinement = Confinement(workspace=tmp_path, token=str(tmp_path))
    await run_hook(Hook(event="PreToolUse", command=BACKGROUND), HookInput("r", "r"), confinement)
    assert living()
    await processes.reap(confinement.token)
    assert living() == []


async def test_what_an_mcp_server_leaves_is_ended(tmp_path):
    server = stdio_server()
    command = ("sh", "-c", f'({BACKGROUND}); exec "$@"', "-", *server.command)
    confinement = Confinement(workspace=tmp_path, token=str(tmp_path))
    client = await connect(server.model_copy(update={"command": command}), confinement)
    assert living()
    await client.close()
    assert living() == []


ENGINE = """
import asyncio, sys
from retinue.adapters.host import processes
processes.KEEPER, env = sys.argv[1], processes.environment((), "token")
asyncio.run(processes.run(["bash", "-c", sys.argv[2]], cwd=".", env=env, timeout=30, limit=99))
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("command", [BACKGROUND, STUBBORN])
def test_a_background_command_ends_when_its_engine_is_killed(command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    argv = [sys.executable, "-c", ENGINE, processes.KEEPER, command]
    with subprocess.Popen(argv, **pipes) as engine:
        engine.stdout.readline()
        assert living()
        engine.kill()
    wait_for(lambda: not living())
