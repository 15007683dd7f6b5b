"""Tests the real programs as children of one root, and as the parent of Retinue's children."""

import asyncio
import json
import os
import re
import sys
import threading
from pathlib import Path

import psutil
import pytest

import retinue
from retinue.testing import call
from support.model_server import Call, ModelServer
from support.providers import Providers, rig
from support.repositories import sh, working_in
from support.script import PATIENCE, Script, eventually
from support.stores import agents

KINDS = {"responses": "codex", "anthropic": "claude-code"}


@pytest.mark.contract("EXT-1")
async def test_codex_and_claude_code_work_at_once_each_in_its_worktree(
    path, repository, home, monkeypatch, cli
):
    both = threading.Barrier(2, timeout=PATIENCE * 2)

    def respond(seen):
        kind = KINDS[seen.protocol]
        if seen.step or not rig(kind).is_the_task(seen):
            return f"{kind} is done."
        both.wait()
        return [rig(kind).shell(f"echo {kind} > mine.txt")]

    starts = [
        call(f"subagent_{kind}", description=kind, prompt="Sign.", isolation="worktree")
        for kind in KINDS.values()
    ]
    policy = retinue.Policy(allow=["subagent_codex", "subagent_claude-code", "Bash"])
    with ModelServer(respond) as server:
        providers = Providers(KINDS.values(), server, home, monkeypatch)
        model = Script(lead=[starts, "Both signed."])
        async with providers.open(path, repository, model=model, policy=policy) as engine:
            result = await (await engine.root("lead")).run("Go.")
    signed = {(Path(each.path) / "mine.txt").read_text().strip() for each in result.worktrees}
    assert signed == set(KINDS.values())
    assert (sh(repository, "git status --porcelain"), working_in(repository)) == ("", [])
    cited = cli("audit", "cite", "lead", "--json", "--store", path).json
    assert [(each["label"], each["status"], each["evidence"]) for each in cited] == [
        (kind, "completed", True) for kind in KINDS.values()
    ]
    assert result.usage.output_tokens >= sum(each["usage"]["output_tokens"] for each in cited) > 0


@pytest.mark.contract("EXT-9")
async def test_claude_code_collects_a_result_after_the_server_was_killed(
    path, repository, home, monkeypatch
):
    restarted = threading.Event()

    def respond(seen):
        if seen.protocol == "chat":
            return restarted.wait(PATIENCE * 2) and "Forty-two."
        if not rig("claude-code").is_the_task(seen):
            return "An aside."
        said = [item.text for item in seen.messages if item.role == "tool"]
        if not restarted.is_set():
            start = {"description": "thinker", "prompt": "Think."}
            return "The server is gone." if said else [Call("mcp__retinue__subagent", start)]
        if not said:
            return [Call("mcp__retinue__list_agents")]
        if not said[1:]:
            child = re.search(r'"agent_id":"(\w+)"', said[0])[1]
            return [Call("mcp__retinue__wait_agent", {"agent_id": child})]
        return said[-1]

    async def claude(*arguments):
        program = rig("claude-code").program()
        process = await asyncio.create_subprocess_exec(
            program,
            *arguments,
            cwd=repository,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
        running.append(psutil.Process(process.pid))
        output, _ = await process.communicate()
        assert process.returncode == 0, output
        return output.decode()

    running, session = [], ("--allowedTools", "mcp__retinue", "--print", "Ask the thinker.")
    with ModelServer(respond) as server:
        Providers(["claude-code"], server, home, monkeypatch)
        monkeypatch.setenv("RETINUE_STORE", path)
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        # Otherwise Claude Code begins its turn without a server that is slow to start.
        monkeypatch.setenv("MCP_CONNECTION_NONBLOCKING", "false")
        monkeypatch.setenv("MCP_CONNECT_TIMEOUT_MS", str(PATIENCE * 1000))
        await claude("mcp", "add", "retinue", "--", "retinue", "mcp")
        first = asyncio.create_task(claude(*session))
        await eventually(lambda: any(seen.protocol == "chat" for seen in server.requests))
        [serving] = (each for each in running[-1].children() if each.cmdline()[-1:] == ["mcp"])
        serving.kill()
        assert "The server is gone." in await first
        restarted.set()
        answer = await claude(*session)
    assert json.loads(re.search(r"\{.*\}", answer)[0])["output"] == "Forty-two."
    assert list(agents(path)) == ["mcp", "thinker"]
