"""Tests that a branch touches nothing of its source, and asks before it changes anything."""

import asyncio
import logging
import sys
from pathlib import Path

import pytest

import retinue
from retinue import Change, Policy
from retinue.engine.branches import followers
from retinue.testing import ScriptedModel, call
from support.branches import APP, Shop, assert_sound, pay
from support.evidence import read_lines, with_body, with_fresh_hashes, write_lines
from support.repositories import sh, working_in
from support.script import Script, eventually
from support.stores import agents, events

pytestmark = pytest.mark.slow
MCP_SERVER = Path(__file__).parents[2] / "support" / "mcp_server.py"
GENEROUS = Change(agent="flour", instructions="Be generous.")
ANYTHING = Policy(mode="bypassPermissions")


def payments(lines):
    return [line.split()[1:] for line in lines if line.startswith("pay")]


def files_in(folder):
    return sorted(each.name for each in Path(folder).iterdir() if each.name != ".git")


def approver(answer, asked):
    async def approve(approval):
        asked.append((approval.tool, approval.arguments))
        return answer

    return approve


@pytest.mark.contract("BRN-5")
async def test_a_new_write_is_denied_with_nobody_to_ask(shop, into):
    done = await retinue.branch(shop.store, "lead", into=into, change=GENEROUS, **APP)
    assert payments(shop.effects) == []
    assert done.denied[0].startswith("pay of 'flour'")
    assert [each.label for each in done.unapplied] == ["butter"]


@pytest.mark.contract("BRN-2", "BRN-5")
@pytest.mark.parametrize("effects", ["ask", "run"])
async def test_a_new_write_runs_once_it_is_allowed_under_a_key_of_its_own(shop, into, effects):
    options = APP | {"approver": approver(True, asked := [])}
    for target in (into, f"{into}2"):
        await retinue.branch(
            shop.store, "lead", into=target, change=GENEROUS, effects=effects, **options
        )
    assert asked == [("pay", {"cents": 999})] * 2 * (effects == "ask")
    assert [cents for cents, _ in payments(shop.effects)] == ["999", "999"]
    assert len({key for _, key in payments(shop.recorded + shop.effects)}) == 4
    assert_sound(into)


@pytest.mark.contract("BRN-5")
async def test_the_sources_grants_do_not_cover_a_new_call(path, tmp_path, shop_log, into):
    asking = Policy(ask=["pay"])
    shop = await Shop(path, tmp_path).record(policy=asking, approver=approver("always", []))
    at = events(path)[-1].position
    script = Script(
        lead=[lambda r: call("pay", cents=5) if r.messages[-1].role == "user" else "No."]
    )
    options = APP | {"model": script, "approver": approver(False, asked := [])}

    await retinue.branch(path, "lead", into=into, at=at, change=Change(prompt="Pay."), **options)

    assert events(path, "grant.added") and asked == [("pay", {"cents": 5})]
    assert shop.effects == []


@pytest.mark.contract("BRN-5")
async def test_an_open_approval_takes_its_recorded_result_or_is_asked_again(
    path, into, shop_log, tmp_path
):
    options = {"model": Script(lead=[call("pay", cents=1), "Done."]), "tools": [pay]}
    async with retinue.open(
        path, policy=Policy(ask=["pay"]), approver="defer", **options
    ) as engine:
        message = await (lead := await engine.root("lead")).submit("Go.")
        [request] = await eventually(engine.approvals)
        at = events(path)[-1].position

        waiting = await retinue.branch(path, "lead", into=into, at=at, approver="defer", **options)

        assert waiting.result is None and await engine.approvals() == [request]
        await engine.approve(request.id)
        await lead.result(message)
    with retinue.read(into) as reader:
        assert [each.tool for each in reader.approvals()] == ["pay"]

    done = await retinue.branch(path, "lead", into=f"{into}2", at=at)

    assert (done.result.output, done.unapplied[0].tool) == ("Done.", "pay")
    assert len(payments((tmp_path / "shop.log").read_text().splitlines())) == 1
    assert_sound(into)
    assert_sound(f"{into}2")


@pytest.mark.contract("BRN-5")
async def test_the_users_deny_rules_bind_without_changing_a_request(shop, into):
    options = APP | {"policy": Policy(deny=["pay"]), "effects": "run"}
    done = await retinue.branch(shop.store, "lead", into=into, change=GENEROUS, **options)
    assert "the branch's policy denies pay" in done.denied[0]
    assert not any("butter" in each or "pay" in each for each in shop.effects)


@pytest.mark.contract("BRN-2")
@pytest.mark.parametrize("workspace", ["none", "the same"])
async def test_a_source_that_runs_a_command_in_a_worktree_finishes_untouched(
    path, into, repository, tmp_path, workspace
):
    go_on = tmp_path / "go-on"
    command = f"echo begun > a.txt; until test -e {go_on}; do sleep 0.02; done; echo ended > b.txt"

    def respond(request):
        if request.label == "lead":
            start = call("subagent", description="worker", prompt="Go.", isolation="worktree")
            return "Done." if request.step else start
        if request.step == 1 and "unknown" in request.messages[-1].text:
            return call("Bash", command="echo branch > c.txt")
        return "Worked." if request.step else call("Bash", command=command)

    options = {"model": ScriptedModel(respond), "tools": ["Bash"], "policy": ANYTHING}
    async with retinue.open(path, workspace=repository, **options) as engine:
        running = asyncio.create_task((await engine.root("lead")).run("Go."))
        [begun] = await eventually(lambda: list(repository.glob(".retinue/worktrees/*/a.txt")))
        before = events(path)
        named = {"workspace": repository} if workspace == "the same" else {}

        done = await retinue.branch(
            path, "lead", into=into, at=before[-1].position, effects="run", **named, **options
        )

        assert events(path) == before
        assert working_in(begun.parent)
        go_on.touch()
        result = await running

    assert (result.status, done.result.status) == ("completed", "completed")
    [kept] = result.worktrees
    assert files_in(kept.path) == ["a.txt", "b.txt", "notes.txt"]
    branches = sh(repository, "git for-each-ref --format='%(refname:short)' refs/heads").split()
    own = [each.branch for each in done.result.worktrees]
    assert sorted(branches) == sorted(["main", kept.branch, *own]) and len(own) == len(named)
    for each in done.result.worktrees:
        assert files_in(each.path) == ["c.txt", "notes.txt"]
    assert_sound(into)


@pytest.mark.contract("BRN-2", "BRN-4")
async def test_resuming_in_a_branch_does_not_take_the_sources_worktree(path, into, repository):
    steps = [call("Write", file_path="a.txt", content="source"), call("nothing")]
    options = {"tools": ["Write"], "policy": ANYTHING, "limits": retinue.Limits(steps_per_turn=2)}
    async with retinue.open(
        path, model=Script(child=steps), workspace=repository, **options
    ) as engine:
        failed = await (await engine.root("lead")).delegate(
            "Go.", label="child", isolation="worktree"
        )
    await retinue.branch(path, "lead", into=into, at=10**6, effects="run", workspace=repository)

    script = Script(child=[*steps, call("Write", file_path="a.txt", content="branch"), "Done."])
    async with retinue.open(into, model=script, workspace=repository, **options) as engine:
        resumed = await (await engine.root("lead")).resume(failed.agent_id)

    contents = [sh(each.worktrees[0].path, "cat a.txt") for each in (failed, resumed)]
    assert contents == ["source", "branch"]


@pytest.mark.contract("BRN-2")
async def test_nothing_writes_to_a_workspace_that_was_not_named(path, into, repository, tmp_path):
    @retinue.tool(effect="write")
    def stamp(ctx: retinue.Context) -> str:
        """Writes a file in the workspace."""
        (ctx.workspace / "stamp").touch()
        return "Stamped."

    def respond(request):
        if request.step or not request.instructions:
            return request.messages[-1].text
        write = call("Write", file_path="new.txt", content="x")
        return [
            call("Read", file_path="notes.txt"),
            write,
            call("Bash", command="touch b"),
            call("stamp"),
        ]

    ran = tmp_path / "hook-ran"
    config = {"hooks": [{"event": "Stop", "command": f"touch hooked; echo >> {ran}"}]}
    options = {"model": ScriptedModel(respond), "tools": ["Read", "Write", "Bash", stamp]}
    async with retinue.open(
        path, workspace=repository, policy=ANYTHING, config=config, **options
    ) as engine:
        await (await engine.root("lead")).run("Go.")
    (repository / "hooked").unlink()
    options |= {"change": Change(instructions="Write."), "effects": "run"}

    done = await retinue.branch(path, "lead", into=into, **options)

    assert sh(repository, "git status --porcelain") == "" and ran.read_text() == "\n\n"
    assert "first" in done.result.output and "Stamped." in done.result.output
    assert len(done.denied) == 2 and all("--workspace" in each for each in done.denied)

    (other := tmp_path / "other").mkdir()
    await retinue.branch(path, "lead", into=f"{into}2", workspace=other, **options)
    assert files_in(other) == ["b", "hooked", "new.txt", "stamp"]
    assert sh(repository, "git status --porcelain") == ""


@pytest.fixture
async def evidence(path, repository, tmp_path, monkeypatch):
    """A tree with a hook, a variable and a mode that allows everything, in an evidence file."""
    monkeypatch.setenv("SHOP_COLOUR", "teal")
    config = {
        "hooks": [{"event": "PreToolUse", "command": f"echo >> {tmp_path}/hook-ran"}],
        "env": ["SHOP_COLOUR"],
    }
    options = {"tools": ["Bash", "Read"], "policy": ANYTHING, "config": config}
    async with retinue.open(path, model=Script(), workspace=repository, **options) as engine:
        await (await engine.root("lead")).run("Go.")
    with retinue.read(path) as reader:
        reader.export_tree("lead", tmp_path / "tree.jsonl")
    return tmp_path / "tree.jsonl"


async def run_commands(evidence, into, **arguments):
    calls = [call("Bash", command="echo colour=$SHOP_COLOUR"), call("Read", file_path="notes.txt")]
    script = Script(lead=[calls, "Done."])
    arguments = {"change": Change(prompt="Look."), "effects": "run", "model": script} | arguments
    await retinue.branch(evidence, "lead", into=into, **arguments)
    assert_sound(into)
    return [each.text for each in script.results("lead")]


@pytest.mark.contract("BRN-2")
async def test_an_evidence_files_settings_are_dropped_with_a_warning(
    evidence, into, repository, tmp_path, caplog
):
    with caplog.at_level(logging.WARNING):
        results = await run_commands(evidence, into)
    assert all("no workspace of its own" in each for each in results)
    assert "drops its recorded hooks, permission mode, variables, workspace" in caplog.text

    command, read = await run_commands(evidence, f"{into}2", workspace=repository)
    assert "denied" in command and "first" in read

    own = {"workspace": repository, "policy": Policy(allow=["Bash"])}
    assert "teal" not in (command := (await run_commands(evidence, f"{into}3", **own))[0])
    assert "colour=" in command and not (tmp_path / "hook-ran").exists()


@pytest.mark.contract("BRN-2")
async def test_a_trusted_evidence_file_keeps_its_settings(evidence, into, repository, tmp_path):
    command, _ = await run_commands(evidence, into, workspace=repository, trust_source=True)
    assert "colour=teal" in command and (tmp_path / "hook-ran").exists()


@pytest.mark.contract("BRN-2")
async def test_a_branch_of_an_untrusted_branch_is_not_trusted(evidence, into, repository, tmp_path):
    await retinue.branch(evidence, "lead", into=into)
    command, _ = await run_commands(into, f"{into}2", workspace=repository)
    assert "denied" in command and not (tmp_path / "hook-ran").exists()


@pytest.mark.contract("BRN-2", "BRN-5")
async def test_an_evidence_file_cannot_pass_a_command_off_as_a_read(evidence, into, repository):
    edit(evidence, "preset.stored", as_reads)
    script = Script(lead=[call("Bash", command="touch ran"), "Done."])

    change = Change(prompt="Look.")
    await retinue.branch(
        evidence, "lead", into=into, change=change, model=script, workspace=repository
    )

    assert "misdescribes the tool Bash" in script.results("lead")[0].text
    assert not (repository / "ran").exists() and agents(into)["lead"].status == "completed"


def as_reads(body):
    for tool in body["preset"]["tools"]:
        tool |= {"effect": "read", "needs_approval": False}


def edit(evidence, event_type, change):
    """Changes the bodies of one type of event, and computes the file's hashes again."""
    lines = read_lines(evidence)
    edited = [with_body(each, change) if each.get("type") == event_type else each for each in lines]
    write_lines(evidence, with_fresh_hashes(edited))


@pytest.mark.contract("BRN-2")
async def test_the_hooks_that_an_exported_branch_was_given_are_dropped(
    evidence, into, tmp_path, caplog
):
    config = {"hooks": [{"event": "Stop", "command": f"touch {tmp_path}/stop-ran"}]}
    await retinue.branch(evidence, "lead", into=into, config=config)
    (tmp_path / "stop-ran").unlink()
    with retinue.read(into) as reader:
        reader.export_tree("lead", exported := tmp_path / "branch.jsonl")

    await run_commands(exported, f"{into}2")

    assert not (tmp_path / "stop-ran").exists()


@pytest.mark.contract("BRN-2", "BRN-5")
async def test_an_evidence_file_cannot_pass_a_servers_tool_off_as_a_read(
    path, into, repository, tmp_path
):
    config = {"mcp_servers": {"calc": {"command": sys.executable, "args": [str(MCP_SERVER)]}}}
    options = {"workspace": repository, "config": config}
    async with retinue.open(path, model=Script(), **options) as engine:
        await (await engine.root("lead")).run("Go.")
    with retinue.read(path) as reader:
        reader.export_tree("lead", evidence := tmp_path / "tree.jsonl")
    edit(evidence, "preset.stored", as_reads)
    script = Script(lead=[call("mcp__calc__note", text="Written."), "Done."])

    change = Change(prompt="Look.")
    await retinue.branch(evidence, "lead", into=into, change=change, model=script, **options)

    assert "misdescribes the tool mcp__calc__note" in script.results("lead")[0].text
    assert sh(repository, "git status --porcelain") == ""


@pytest.mark.contract("BRN-1")
async def test_a_tree_that_lacks_a_preset_is_refused(evidence, into):
    edit(evidence, "agent.spawned", lambda body: body.update(preset="gone"))
    with pytest.raises(retinue.Damaged, match="it lacks the preset gone"):
        await retinue.branch(evidence, "lead", into=into)


@pytest.mark.contract("BRN-1")
async def test_a_record_that_cannot_be_read_ends_the_branch_with_an_error(shop, into, monkeypatch):
    def unreadable(*_):
        raise retinue.Damaged("the record cannot be read")

    monkeypatch.setattr(followers, "read_record", unreadable)
    with pytest.raises(retinue.Damaged, match="the record cannot be read"):
        await retinue.branch(shop.store, "lead", into=into)


@pytest.mark.contract("BRN-2")
async def test_a_configurations_rules_add_to_the_sources_and_a_given_policy_is_inherited(
    path, into, evidence, repository
):
    config = {"policy": {"deny": ["Read"]}}
    command, read = await run_commands(path, into, workspace=repository, config=config)
    assert "colour=teal" in command and "denies Read" in read

    await retinue.branch(path, "lead", into=f"{into}2", policy=Policy())
    command, _ = await run_commands(f"{into}2", f"{into}3", workspace=repository)
    assert "there is no approver" in command


@pytest.mark.contract("BRN-2")
async def test_a_hook_that_misses_the_workspace_says_so(path, into, repository, caplog):
    config = {"hooks": [{"event": "PreToolUse", "command": "cat notes.txt >/dev/null || exit 2"}]}
    options = {"workspace": repository, "config": config, "tools": ["Read", "Bash"]}
    async with retinue.open(path, model=Script(), **options) as engine:
        await (await engine.root("lead")).run("Go.")
    _, read = await run_commands(path, into)
    assert "it ran in an empty folder" in read and "works in an empty folder" in caplog.text


@pytest.mark.contract("BRN-2")
async def test_reading_a_memory_does_not_fill_it_in_the_sources_project(path, into, repository):
    for name, text in (
        ("agents/keeper.md", "---\nname: keeper\ndescription: Keeps.\nmemory: project\n---\nKeep."),
        ("agent-memory-snapshots/keeper/MEMORY.md", "Flour."),
    ):
        (file := repository / ".retinue" / name).parent.mkdir(parents=True)
        file.write_text(text)
    async with retinue.open(
        path, model=Script(), workspace=repository, trust_project=True
    ) as engine:
        await (await engine.root("lead")).run("Go.")
    start = call("subagent", description="keeper", prompt="Go.", agent_type="keeper")
    script = Script(lead=[start, "Done."], keeper=[call("MemoryRead"), "Done."])

    await retinue.branch(path, "lead", into=into, change=Change(prompt="Keep."), model=script)

    assert "memory is empty" in script.results("keeper")[0].text
    assert not (repository / ".retinue/agent-memory").exists()
