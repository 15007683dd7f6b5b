"""Tests importing fresh logs of the real programs, with failed, stopped and resumed children."""

import json
import os
import re
import subprocess
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import count

import pytest

import retinue
from retinue.adapters.providers import codex as codex_provider
from support.model_server import Call, Failure, ModelServer, Reply
from support.rigs import claude_code, codex, deepseek
from support.script import PATIENCE
from support.stores import events

pytestmark = pytest.mark.contract("DATA-4", "DATA-5")

HANG = Reply([], then="hang")


class Cast:
    """Each agent is prompted with `ROLE:name`, and gets that role's answers, the last for ever."""

    def __init__(self, **roles):
        self.roles, self.asked, self.billed = roles, Counter(), defaultdict(Counter)
        self.changed = threading.Condition()

    def __call__(self, seen):
        prompts = (item.text for item in seen.messages if item.role == "user")
        names = re.findall(r"^ROLE:(\w+)", "\n".join(prompts), re.MULTILINE)
        if not seen.tools:
            return "A title"
        with self.changed:
            answers = self.roles[name := names[-1]]
            answer = answers[min(self.asked[name], len(answers) - 1)]
            self.asked[name] += 1
            serial = self.asked.total()
            self.changed.notify_all()
        answer = answer(seen) if callable(answer) else answer
        if isinstance(answer, Failure | Reply):
            return answer
        with self.changed:
            self.billed[name].update(input=1000 + serial, cached=200, output=10 + serial)
        return Reply(
            answer, input_tokens=1000 + serial, cached_tokens=200, output_tokens=10 + serial
        )

    def wait_for(self, name, requests=1):
        with self.changed:
            assert self.changed.wait_for(lambda: self.asked[name] >= requests, PATIENCE), self.asked

    def once(self, name, requests, answer):
        """An answer that is held until another role has made that many requests."""

        def held(seen):
            self.wait_for(name, requests)
            return answer(seen) if callable(answer) else answer

        return held


class Pipe:
    def __init__(self, process):
        self._process, self._ids = process, count(1)

    def send(self, message):
        print(json.dumps(message), file=self._process.stdin, flush=True)

    def until(self, **fields):
        lines = map(json.loads, self._process.stdout)
        return next(line for line in lines if fields.items() <= line.items())

    def call(self, method, **params):
        number = next(self._ids)
        self.send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        return self.until(id=number)["result"]


@contextmanager
def running(command, env, home):
    (home / "work").mkdir(exist_ok=True)
    env = {"PATH": os.environ["PATH"], "HOME": str(home), **env}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=home / "work", env=env, **pipes) as process:
        try:
            yield Pipe(process)
            process.stdin.close()
            process.wait(PATIENCE)
        finally:
            process.kill()


def last_id(seen, pattern):
    return re.findall(pattern, "\n".join(i.text for i in seen.messages if i.role == "tool"))[-1]


def imported(cli, path, folder, cast):
    """Each role's parent and the endings of its runs, once its tokens are seen to be right."""
    assert cli("import", folder, "--store", path, "--json").json["skipped"] == []
    assert cli("import", folder, "--store", path, "--json").json["events"] == 0
    found, names = {}, {None: None}
    with retinue.read(path) as reader:
        assert reader.verify().problems == ()
        for row in reader.agents():
            said = reader.transcript(row.id)
            name = names[row.id] = re.search(r"ROLE:(\w+)", said.messages[0].text)[1]
            used = row.usage
            assert cast.billed[name] == Counter(
                input=used.input_tokens, cached=used.cache_read_tokens, output=used.output_tokens
            ), name
            assert name not in found
            found[name] = (names[row.parent_id], *(each.status for each in said.results))
        for spawned in reader.events(type="agent.spawned"):
            assert (spawned.data["call"] is None) == (spawned.data["parent"] is None)
    return found


def test_claude_code(cli, path, home):
    def agent(name, background=False):
        order = {"description": name, "prompt": f"ROLE:{name}", "run_in_background": background}
        return [Call("Agent", order)]

    def latest(seen):
        return last_id(seen, r"agentId: (\w+)")

    cast = Cast(
        fails=[Failure(400)],
        stopped=[HANG],
        cut=[HANG],
        resumed=[agent("nested"), "First.", "Second."],
        nested=["Deep."],
        fork=["Forked."],
    )
    cast.roles["lead"] = [
        agent("fails"),
        agent("stopped", background=True),
        cast.once("stopped", 1, lambda seen: [Call("TaskStop", {"task_id": latest(seen)})]),
        agent("resumed"),
        lambda seen: [
            Call("SendMessage", {"to": latest(seen), "message": "More.", "summary": "s"})
        ],
        cast.once("resumed", 3, agent("cut")),
        "Over.",
    ]
    with ModelServer(cast) as server:
        _, env = claude_code.set_up(home, server)
        command = [
            *(claude_code.program(), "--print", "--verbose", "--setting-sources="),
            *("--input-format=stream-json", "--output-format=stream-json"),
            *("--model=claude-sonnet-4-5", "--allowedTools=Agent,TaskStop,SendMessage"),
        ]
        with running(command, env, home) as pipe:
            pipe.send({"type": "user", "message": {"role": "user", "content": "ROLE:lead"}})
            cast.wait_for("cut")
            request = {"subtype": "interrupt"}
            pipe.send({"type": "control_request", "request_id": "1", "request": request})
            session = pipe.until(type="result")["session_id"]
        with running([*command, f"--resume={session}", "--fork-session"], env, home) as pipe:
            pipe.send({"type": "user", "message": {"role": "user", "content": "ROLE:fork"}})
            pipe.until(type="result")
    found = imported(cli, path, home / ".claude", cast)
    assert found.pop("lead")[:2] == (None, "interrupted")
    assert found == {
        "fails": ("lead", "failed"),
        "stopped": ("lead", "killed"),
        "resumed": ("lead", "completed", "completed"),
        "nested": ("resumed", "completed"),
        "cut": ("lead", "interrupted"),
        "fork": (None, "completed"),
    }


def test_codex(cli, path, home):
    def call(name, **arguments):
        return [Call(f"multi_agent_v1.{name}", arguments)]

    def latest(seen):
        return last_id(seen, r'"agent_id":"([\w-]+)"')

    def wait(seen):
        return call("wait_agent", targets=[latest(seen)])

    cast = Cast(fails=[Failure(400)], stopped=[HANG], resumed=[HANG, "Second."], fork=["Forked."])
    cast.roles["lead"] = [
        call("spawn_agent", message="ROLE:fails"),
        wait,
        call("spawn_agent", message="ROLE:stopped"),
        cast.once("stopped", 1, lambda seen: call("close_agent", target=latest(seen))),
        call("spawn_agent", message="ROLE:resumed", fork_context=True),
        cast.once(
            "resumed",
            1,
            lambda seen: call("send_input", target=latest(seen), message="More.", interrupt=True),
        ),
        cast.once("resumed", 2, wait),
        HANG,
    ]
    with ModelServer(cast) as server:
        _, env = codex.set_up(home, server)
        with running([*codex_provider.default_command(), "app-server"], env, home) as pipe:

            def turn(thread, text):
                said = [{"type": "text", "text": text}]
                return pipe.call("turn/start", threadId=thread, input=said)["turn"]["id"]

            def end(thread):
                while pipe.until(method="turn/completed")["params"]["threadId"] != thread:
                    pass

            pipe.call("initialize", clientInfo={"name": "test", "version": "1"})
            lead = pipe.call("thread/start")["thread"]["id"]
            first = turn(lead, "ROLE:lead")
            cast.wait_for("lead", 8)
            pipe.send(
                {"id": 0, "method": "turn/interrupt", "params": {"threadId": lead, "turnId": first}}
            )
            end(lead)
            turn(fork := pipe.call("thread/fork", threadId=lead)["thread"]["id"], "ROLE:fork")
            end(fork)
    assert imported(cli, path, home / ".codex", cast) == {
        "lead": (None, "interrupted"),
        "fails": ("lead", "failed"),
        "stopped": ("lead", "killed"),
        "resumed": ("lead", "interrupted", "completed"),
        "fork": (None, "completed"),
    }


def test_deepseek_harness(cli, path, home):
    def agent(name, tool="subagent"):
        return [Call(tool, {"description": name, "prompt": f"ROLE:{name}"})]

    def latest(seen):
        return last_id(seen, r"started subagent ([\w-]+)")

    cast = Cast(fails=[Failure(400)], stopped=[HANG], resumed=[HANG, "Second."])
    cast.roles["lead"] = [
        "Ready.",
        agent("fails"),
        agent("resumed", "subagent_fork"),
        cast.once("resumed", 1, lambda seen: [Call("interrupt_agent", {"agent_id": latest(seen)})]),
        lambda seen: [Call("send_message", {"agent_id": latest(seen), "message": "More."})],
        "Waiting.",
    ]
    cast.roles["next"] = [agent("stopped"), HANG]
    with ModelServer(cast) as server:
        table, env = deepseek.set_up(home, server)
        with running([*table["command"], "--profile", "sdk"], env, home) as pipe:

            def prompt(session, text):
                blocks = [{"type": "text", "text": text}]
                pipe.call("session/prompt", sessionId=session, contentBlocks=blocks)

            route = {"provider": "deepseek-official", "model": "deepseek-v4-flash"}
            pipe.call("initialize", cwd=str(home / "work"), **route)
            for text in ("ROLE:lead", "Go on."):
                prompt("one", text)
                pipe.call("session/wait", sessionId="one")
            prompt("two", "ROLE:next")
            cast.wait_for("stopped")
            cast.wait_for("next", 2)
            pipe.call("shutdown")
    found = imported(cli, path, home / ".dsh", cast)
    assert set(found.pop("lead")) == {None, "completed"}
    assert found == {
        "fails": ("lead", "failed"),
        "resumed": ("lead", "interrupted", "completed"),
        "next": (None, "killed"),
        "stopped": ("next", "killed"),
    }


def branch_and_outcomes(cli, path, folder, home):
    """Imports the logs of one agent, and returns its git branch and its calls' outcomes."""
    assert cli("import", folder, "--store", path, "--json").json["skipped"] == []
    query = "SELECT outcome, error, model FROM model_calls ORDER BY step, attempt"
    calls = cli("sql", query, "--store", path, "--json").json
    assert all("scripted failure" in call["error"] for call in calls if call["outcome"] == "failed")
    assert all(call["model"] for call in calls)
    [located] = events(path, "agent.located")
    assert located.data["project"] == str(home / "work")
    return located.data["git_branch"], [call["outcome"] for call in calls]


@pytest.fixture
def failing(home):
    """A server that fails once, answers, and then refuses. The agent's folder is on a branch."""
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q", "--initial-branch=topic", home / "work"], check=True)
    subprocess.run([*git, "commit", "-qm.", "--allow-empty"], cwd=home / "work", check=True)
    with ModelServer(Cast(lead=[Failure(500), "Done.", Failure(400)])) as server:
        yield server


@pytest.mark.contract("OBS-1")
def test_claude_codes_failed_calls(cli, path, home, failing):
    _, env = claude_code.set_up(home, failing)
    command = [
        *(claude_code.program(), "--print", "--verbose", "--setting-sources="),
        *("--input-format=stream-json", "--output-format=stream-json", "--model=claude-sonnet-4-5"),
    ]
    with running(command, env | {"CLAUDE_CODE_MAX_RETRIES": "1"}, home) as pipe:
        for _ in range(2):
            pipe.send({"type": "user", "message": {"role": "user", "content": "ROLE:lead"}})
            pipe.until(type="result")
    found = branch_and_outcomes(cli, path, home / ".claude", home)
    assert found == ("topic", ["failed", "stop", "failed"])


@pytest.mark.contract("OBS-1")
def test_codexs_failed_calls_leave_out_those_that_it_retried(cli, path, home, failing):
    _, env = codex.set_up(home, failing)
    config = home / ".codex/config.toml"
    config.write_text(
        config.read_text().replace("stream_max_retries = 0", "stream_max_retries = 1")
    )
    with running([*codex_provider.default_command(), "app-server"], env, home) as pipe:
        pipe.call("initialize", clientInfo={"name": "test", "version": "1"})
        lead = pipe.call("thread/start")["thread"]["id"]
        for _ in range(2):
            pipe.call("turn/start", threadId=lead, input=[{"type": "text", "text": "ROLE:lead"}])
            pipe.until(method="turn/completed")
    assert branch_and_outcomes(cli, path, home / ".codex", home) == ("topic", ["stop", "failed"])


@pytest.mark.contract("OBS-1")
def test_deepseek_failed_calls(cli, path, home, failing):
    table, env = deepseek.set_up(home, failing)
    deepseek.configure(home, disabled=tuple(set(deepseek.DISABLED) - {"llm-retry"}))
    with running([*table["command"], "--profile", "sdk"], env, home) as pipe:
        route = {"provider": "deepseek-official", "model": "deepseek-v4-flash"}
        pipe.call("initialize", cwd=str(home / "work"), **route)
        for _ in range(2):
            blocks = [{"type": "text", "text": "ROLE:lead"}]
            pipe.call("session/prompt", sessionId="one", contentBlocks=blocks)
            pipe.call("session/wait", sessionId="one")
        pipe.call("shutdown")
    assert branch_and_outcomes(cli, path, home / ".dsh", home) == (
        None,
        ["failed", "stop", "failed"],
    )
