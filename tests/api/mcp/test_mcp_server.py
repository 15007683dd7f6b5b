"""Tests `retinue mcp` in a real process, with the official MCP client."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from mcp import Client, StdioServerParameters

from support.model_server import MODELS, ModelServer
from support.script import PATIENCE, eventually, wait_for
from support.stores import agents

pytestmark = [pytest.mark.contract("EXT-9"), pytest.mark.slow]

COMMAND = [sys.executable, "-m", "retinue.cli", "mcp"]
APP = """
import asyncio

async def echo(task):
    print("stray output", flush=True)
    return task.prompt

async def stall(task):
    await asyncio.Event().wait()

options = {"providers": {"echo": echo, "stall": stall}}
"""


def client(cli, path, *flags):
    arguments = [*COMMAND[1:], "--store", path, *flags]
    return Client(
        StdioServerParameters(command=COMMAND[0], args=arguments, env=cli.env, cwd=cli.folder)
    )


async def use(connected, name, **arguments):
    return json.loads((await connected.call_tool(name, arguments)).content[0].text)


def server_of(path):
    [found] = (each for each in psutil.Process().children() if path in each.cmdline())
    return found


async def test_the_client_collects_a_result_after_the_server_was_killed(cli, path):
    restarted = threading.Event()
    with ModelServer(lambda seen: restarted.wait(PATIENCE) and "Forty-two.") as model:
        cli.env |= model.env | {"RETINUE_MODEL": MODELS["chat"]}
        async with client(cli, path) as first:
            arguments = {"description": "thinker", "prompt": "Think.", "run_in_background": True}
            child = (await use(first, "subagent", **arguments))["agent_id"]
            await eventually(lambda: model.requests)
            os.kill(server_of(path).pid, signal.SIGKILL)
        restarted.set()
        async with client(cli, path) as second:
            assert [row["agent_id"] for row in (await use(second, "list_agents"))["agents"]] == [
                child
            ]

            async def mail():
                return (await use(second, "inbox"))["messages"]

            [notice] = await eventually(mail)
            assert "Forty-two." in notice["text"]
            assert (await use(second, "inbox", acknowledge=[notice["id"]]))["messages"] == []
            assert (await use(second, "wait_agent", agent_id=child))["output"] == "Forty-two."
    assert {seen.prompt for seen in model.requests} == {"Think."}


async def test_it_serves_providers_with_no_model_and_turns_bad_calls_down(cli, path):
    (cli.folder / "app.py").write_text(APP)
    async with client(cli, path, "--app", "app:options", "--root", "mine") as connected:
        names = {tool.name for tool in (await connected.list_tools()).tools}
        assert {"subagent", "subagent_echo", "stop_agent", "inbox"} <= names
        assert not names & {"Bash", "Read", "report", "subagent_fork"}
        for name, arguments, told in [
            ("Bash", {"command": "ls"}, "no tool"),
            ("subagent_echo", {"prompt": 3}, "description"),
            ("inbox", {"acknowledge": 3}, "acknowledge"),
            ("wait_agent", {"agent_id": "nobody"}, "nobody"),
            ("subagent", {"description": "child", "prompt": "Go."}, "a model"),
        ]:
            result = await connected.call_tool(name, arguments)
            assert (result.is_error, told in result.content[0].text) == (True, True), result
        echoed = await use(connected, "subagent_echo", description="child", prompt="Hello.")
    assert (echoed["output"], list(agents(path))) == ("Hello.", ["mine", "child"])


@pytest.mark.parametrize(("how", "status"), [("signal", 130), ("end of input", 0)])
def test_it_leaves_in_good_order_while_a_call_is_waiting(cli, path, how, status):
    (cli.folder / "app.py").write_text(APP)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    stall = {"name": "subagent_stall", "arguments": {"description": "child", "prompt": "Go."}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": stall},
    ]
    command = [*COMMAND, "--store", path, "--app", "app:options"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=cli.folder, env=cli.env, text=True, **pipes) as server:
        lines = ["junk", *(json.dumps(each | {"jsonrpc": "2.0"}) for each in messages)]
        print(*lines, sep="\n", file=server.stdin, flush=True)
        while json.loads(server.stdout.readline()).get("id") != 1:
            pass
        wait_for(lambda: "child" in agents(path))
        server.terminate() if how == "signal" else server.stdin.close()
        assert (server.wait(PATIENCE), "Traceback" in server.stderr.read()) == (status, False)
    assert agents(path)["child"].status == "killed"


def test_with_nothing_to_delegate_to_it_says_so_and_creates_no_store(cli, path):
    assert "no model is set" in cli("mcp", "--store", path, status=2).err
    assert not Path(path).exists()


def test_a_store_that_cannot_be_opened_is_one_clear_error(cli):
    (cli.folder / "app.py").write_text(APP)
    failed = cli("mcp", "--store", cli.folder, "--app", "app:options", status=3)
    assert failed.err.startswith("error: ")
