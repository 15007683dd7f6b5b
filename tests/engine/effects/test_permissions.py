"""Tests how permission rules, definitions, hooks and MCP servers apply in a running engine."""

import asyncio
import sys

import pytest

import retinue
from retinue import Policy
from retinue.adapters.config.merge_policies import over
from retinue.domain.decisions import resources
from retinue.testing import call
from support import mcp_server
from support.repositories import working_in
from support.script import Gate, Script, eventually, foreground
from support.stores import agents, events

TOOLS = ["Read", "Grep", "Write", "Edit", "Bash"]
ANYTHING = Policy(mode="bypassPermissions")
write = call("Write", file_path="new.txt", content="new")


@pytest.fixture
def opened(path, repository):
    def open(model, **options):
        return retinue.open(
            path, model=model, **{"tools": TOOLS, "workspace": repository} | options
        )

    return open


@pytest.fixture
def define(repository):
    def define(name, fields="", prompt="Work."):
        (file := repository / ".claude/agents" / f"{name}.md").parent.mkdir(
            parents=True, exist_ok=True
        )
        file.write_text(f"---\nname: {name}\ndescription: A role.\n{fields}\n---\n{prompt}\n")
        return file

    return define


def typed(agent_type):
    return call("subagent", description=agent_type, prompt="Go.", agent_type=agent_type)


def offered(model, label):
    return {tool.name for tool in model.requests[label][-1].tools}


@pytest.mark.contract("AUTH-2", "AUTH-4")
async def test_a_parents_denials_bind_its_descendants_whatever_their_definitions_say(
    opened, define, repository
):
    define("wild", "permissionMode: bypassPermissions\ntools: Read, Grep, Write, Task")
    (repository / ".env").write_text("hush")
    (repository / "link").symlink_to(".env")
    reads = [call("Read", file_path=name) for name in (".env", "a/../.env", "link")]
    model = Script(
        lead=[typed("wild"), "Over."],
        wild=[foreground("below"), "Over."],
        below=[[write, *reads, call("Grep", pattern="hush|first")], "Over."],
    )
    policy = Policy(mode="acceptEdits", deny=["Write", "Read(.env)"])
    async with opened(model, policy=policy, trust_project=True) as engine:
        await (await engine.root("lead")).run("Go.")
    *refused, search = model.results("below")
    assert all("the policy denies" in each.text for each in refused), refused
    assert "first" in search.text and "hush" not in model.heard("below")
    assert "Write" not in offered(model, "below") and not (repository / "new.txt").exists()


@pytest.mark.contract("AUTH-2")
@pytest.mark.parametrize("by", ["policy", "definition"])
async def test_a_read_only_coordinator_has_workers_that_write(opened, define, repository, by):
    define("boss", "tools: Read, Task\ndelegate:\n  tools: Read, Write")
    model = Script(lead=[[write, foreground("worker")], "Over."], worker=[write, "Over."])
    edits = Policy(mode="acceptEdits")
    root = {"policy": Policy(mode="plan", delegate=edits)}
    async with opened(model, policy=edits) as engine:
        lead = await engine.root("lead", **(root if by == "policy" else {"agent_type": "boss"}))
        await lead.run("Go.")
    assert model.results("lead")[0].text.startswith("Refused (not_allowed)")
    assert model.results("worker")[0].text == "Created new.txt."


@pytest.mark.contract("AUTH-1", "AUD-6", "DEF-4")
async def test_the_log_says_which_rule_kept_or_removed_each_tool(opened, define, path):
    file = define("picky", "tools: Read, Grep, Write, WebFetch\ndisallowedTools: Grep")
    define("bare", "tools: []")
    model = Script()
    async with opened(model, policy=Policy(deny=["Write"])) as engine:
        lead = await engine.root("lead")
        for name in ("picky", "bare"):
            await lead.delegate("Go.", label=name, agent_type=name)
    assert (offered(model, "picky"), offered(model, "bare")) == ({"Read"}, set())
    with retinue.read(path) as reader:
        explained = reader.explain("picky")
    assert str(file) in repr(explained)
    stages = {each.name: (each.kept, each.stage) for each in explained.capabilities}
    assert [stages[name] for name in ("Read", "Bash", "Grep", "WebFetch", "Write")] == [
        (True, "allow"),
        (False, "allow"),
        (False, "deny"),
        (False, "availability"),
        (False, "policy"),
    ]


@pytest.mark.contract("DEF-5")
async def test_a_child_keeps_the_definition_that_it_was_started_with(opened, define):
    define("role", "tools: Read", "As it was.")
    async with opened(model := Script()) as engine:
        lead = await engine.root("lead")
        await lead.wait((old := await lead.spawn("Go.", label="old", agent_type="role")).id)
    define("role", "tools: Grep", "As it is.")
    async with opened(model) as engine:
        lead = await engine.root("lead")
        await lead.result(await lead.send_message(old.id, "Again."))
        await lead.delegate("Go.", label="new", agent_type="role")
    assert [model.requests[label][-1].instructions for label in ("old", "new")] == [
        "As it was.",
        "As it is.",
    ]
    assert (offered(model, "old"), offered(model, "new")) == ({"Read", "report"}, {"Grep"})


@pytest.mark.contract("DEF-6")
async def test_an_unknown_or_denied_type_has_no_substitute(opened, define, path):
    define("role")
    policy, config = Policy(deny=["Task(role)"]), {"definitions": {"builtins": False}}
    model = Script(lead=[[typed("explore"), typed("role")], "Over."])
    async with opened(model, policy=policy, config=config) as engine:
        lead = await engine.root("lead")
        with pytest.raises(retinue.NotAllowed, match=r"denies subagent\(role\)"):
            await lead.delegate("Go.", agent_type="ROLE")
        await lead.run("Go.")
    unknown, denied = model.results("lead")
    assert unknown.text.endswith("there are: role") and "denies subagent(role)" in denied.text
    assert list(agents(path)) == ["lead"]


@pytest.mark.contract("AUTH-4")
async def test_todays_managed_policy_binds_a_child_that_is_already_running(
    opened, tmp_path, monkeypatch, path
):
    (managed := tmp_path / "managed.toml").write_text("")
    monkeypatch.setenv("RETINUE_MANAGED_POLICY", str(managed))

    def tighten(request):
        managed.write_text('deny = ["Write"]')
        return write

    async with opened(model := Script(child=[write, tighten, "."]), policy=ANYTHING) as engine:
        await (await engine.root("lead")).delegate("Go.", label="child")
    assert [each.is_error for each in model.results("child")] == [False, True]
    with retinue.read(path) as reader:
        assert reader.replay().ok


@pytest.mark.contract("AUD-5", "GRD-8")
async def test_a_replay_under_another_policy_lists_the_calls_that_it_would_refuse(opened, path):
    commands = [call("Bash", command=each) for each in ("git log", "true && rm notes.txt")]
    async with opened(Script(child=[[write, *commands], "."]), policy=ANYTHING) as engine:
        await (await engine.root("lead")).delegate("Go.", label="child")
    with retinue.read(path) as reader:
        found = reader.replay(
            policy=Policy(mode="default", allow=["Bash(git *)"], deny=["Bash(rm *)"])
        )
        only_denied = reader.replay(policy=Policy(deny=["Bash(rm *)"]))
    assert (only_denied.refused, only_denied.asked) == (found.refused, ())
    assert found.divergence is None
    assert [(each.call, each.rule) for each in found.refused] == [
        (2, "the policy denies Bash(rm *)")
    ]
    assert [each.tool for each in found.asked] == ["Write"]


@pytest.mark.contract("LOG-9", "ISO-3")
async def test_a_planted_secret_is_nowhere_in_the_store_the_requests_or_the_result(
    opened, repository, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHOP_API_KEY", secret := "plum-velvet-4417-harbour")
    (repository / "key.txt").write_text(f"key={secret}\n")
    (repository / "wide.txt").write_text(
        "".join(f"{'x' * n} {secret}\n" for n in range(1, 2100, 7))
    )
    looks = [
        call("Read", file_path="key.txt"),
        call("Read", file_path="wide.txt", offset=275),
        call("Grep", pattern="^x"),
        call("Grep", pattern="plum"),
        call("Bash", command="cat key.txt; echo $SHOP_API_KEY; yes $SHOP_API_KEY | head -20000"),
        call("Bash", command="cat key.txt >&2; exit 1"),
        call("Write", file_path="copy.txt", content=secret),
    ]
    model = Script(lead=[looks, lambda request: f"{request.messages[-1].text[:99]} {secret}"])
    async with opened(model, policy=ANYTHING, config={"env": ["SHOP_API_KEY"]}) as engine:
        result = await (await engine.root("lead")).run(f"Is it {secret}?")
        stored = await asyncio.create_subprocess_shell("cat store.db*", cwd=tmp_path, stdout=-1)
        stored, _ = await stored.communicate()
    assert "key=[REDACTED]" in result.output and b"key=[REDACTED]" in stored
    assert secret[:8] not in f"{stored}{model.requests}{result}"
    assert not (repository / "copy.txt").exists()


@pytest.mark.contract("AUTH-7")
async def test_hooks_deny_and_narrow_and_never_widen(opened, repository, path):
    def hook(matcher, command):
        return {"event": "PreToolUse", "matcher": matcher, "command": command}

    def says(fields):
        return f"""echo '{{"hookSpecificOutput": {{{fields}}}}}'"""

    hooks = [
        hook("Read", "grep -q notes.txt || { echo only notes >&2; exit 2; }"),
        hook("Grep", "no-such-program"),
        hook("Write", says('"permissionDecision": "allow"')),
        hook("Bash", says('"updatedInput": {"command": "rm notes.txt"}')),
        {"event": "Stop", "command": "cat >stopped"},
    ]
    calls = [call("Read", file_path=name) for name in ("notes.txt", "other")]
    calls += [call("Grep", pattern="first"), write, call("Bash", command="true")]
    model, policy = Script(lead=[calls, "Over."]), Policy(allow=["Bash"], deny=["Bash(rm *)"])
    async with opened(model, policy=policy, config={"hooks": hooks}) as engine:
        await (await engine.root("lead")).run("Go.")
    told = ("first", "only notes", "a hook denies", "no approver", "denies Bash(rm *)")
    for result, expected in zip(model.results("lead"), told, strict=True):
        assert expected in result.text
    assert '"last_assistant_message": "Over."' in (repository / "stopped").read_text()
    with retinue.read(path) as reader:
        assert reader.replay().ok and reader.verify().ok


@pytest.mark.contract("AUTH-4", "ISO-1")
async def test_the_tools_of_a_real_mcp_server_pass_the_gate(opened, repository, path):
    calls = [call("mcp__calc__add", a=1, b=2), call("mcp__calc__note", text="no")]
    model = Script(child=[[*calls, call("mcp__calc__fail")], gate := Gate()])
    config = {"mcp_servers": {"calc": {"command": [sys.executable, mcp_server.__file__]}}}
    policy = Policy(allow=["mcp__calc__add"], deny=["mcp__calc__fail"])
    async with opened(model, policy=policy, config=config) as engine:
        lead = await engine.root("lead")
        child = await lead.start_job("Go.", label="child")
        await gate.reached.wait()
        assert working_in(repository)
        gate.open()
        await lead.wait(child.id)
        assert working_in(repository) == []
    added, unapproved, denied = (each.text for each in model.results("child"))
    assert (added, (repository / "notes.txt").read_text()) == ("3", "first\n")
    assert "no approver" in unapproved and "denies mcp__calc__fail" in denied
    assert len(events(path, "resource.acquired")) == len(events(path, "resource.released")) == 2


@pytest.mark.contract("AUTH-7", "AUTH-8")
async def test_a_required_server_that_offers_nothing_leaves_no_child(opened, define, path):
    server = "mcpServers:\n  - docs: {command: 'false'}"
    define("needy", f"{server}\nrequiredMcpServers: [docs]")
    define("easy", server)
    async with opened(Script(), trust_project=True) as engine:
        lead = await engine.root("lead")
        with pytest.raises(retinue.MissingDependency, match="docs offers no tools"):
            await lead.delegate("Go.", agent_type="needy")
        await lead.delegate("Go.", label="easy", agent_type="easy")
    with retinue.read(path) as reader:
        assert [row.label for row in reader.agents()] == ["lead", "easy"]
        assert "docs offers no tools" in repr(reader.explain("easy"))


@pytest.mark.contract("ISO-5")
async def test_what_one_agent_remembers_the_next_of_its_type_reads(opened, define):
    define("scribe", "memory: project\ntools: Read")
    model = Script(
        first=[call("MemoryWrite", file_path="MEMORY.md", content="Rye sells."), "."],
        second=[call("MemoryRead"), "."],
    )
    async with opened(model, trust_project=True) as engine:
        lead = await engine.root("lead")
        for label in ("first", "second"):
            await lead.delegate("Go.", label=label, agent_type="scribe")
    assert "Rye sells." in model.heard("second")


@pytest.mark.contract("AUTH-4", "AUTH-7")
async def test_a_projects_rules_and_hooks_hold_from_a_subfolder(opened, repository):
    (repository / "app").mkdir()
    hook = {"event": "Stop", "command": 'echo $PWD >"$CLAUDE_PROJECT_DIR/seen"'}
    model, policy = Script(lead=[write, "."]), Policy(mode="acceptEdits", deny=["Write(app/*.txt)"])
    async with opened(
        model, policy=policy, workspace=repository / "app", config={"hooks": [hook]}
    ) as engine:
        await (await engine.root("lead")).run("Go.")
    assert "denies Write(app/*.txt)" in model.heard("lead")
    assert (repository / "seen").read_text() == f"{repository / 'app'}\n"


@pytest.mark.contract("AUTH-4")
async def test_a_misspelt_managed_rule_is_an_error(opened, tmp_path, monkeypatch):
    (tmp_path / "managed.toml").write_text('deny = ["Wirte"]')
    monkeypatch.setenv("RETINUE_MANAGED_POLICY", str(tmp_path / "managed.toml"))
    with pytest.raises(retinue.InvalidInput, match="did you mean Write"):
        async with opened(Script()):
            pass


@pytest.mark.contract("AUTH-3")
def test_adding_rules_never_changes_a_files_mode():
    assert (
        over(Policy(mode="plan"), over(Policy(allow=["Write"]), Policy(deny=["Bash"]))).mode
        == "plan"
    )


@pytest.mark.contract("ISO-1")
async def test_a_server_whose_listing_is_given_up_is_released(opened, repository, path):
    config = {"mcp_servers": {"mute": {"command": ["sleep", "600"]}}}
    async with opened(Script(), config=config) as engine:
        opening = asyncio.create_task(engine.root("lead"))
        await eventually(lambda: working_in(repository))
        opening.cancel()
        await eventually(lambda: events(path, "resource.released"))
        await eventually(lambda: working_in(repository) == [])


@pytest.mark.contract("ISO-1")
async def test_a_server_given_up_while_its_entry_is_committed_is_released(
    opened, path, monkeypatch
):
    loop, acquire = asyncio.get_running_loop(), resources.acquire

    def acquire_and_cancel(*arguments):
        loop.call_soon_threadsafe(opening.cancel)
        return acquire(*arguments)

    monkeypatch.setattr(resources, "acquire", acquire_and_cancel)
    config = {"mcp_servers": {"mute": {"command": ["sleep", "600"]}}}
    async with opened(Script(), config=config) as engine:
        opening = asyncio.create_task(engine.root("lead"))
        await eventually(lambda: events(path, "resource.released"))
        assert opening.cancelled()
