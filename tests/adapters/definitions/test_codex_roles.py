"""Tests the roles of Codex, in their own files and in its `config.toml`."""

import pytest

pytestmark = pytest.mark.contract("GRD-7")

CONFIG = "project/.codex/config.toml"
TOML = 'description = "Helps."\ndeveloper_instructions = "Help."\n'
READER = 'sandbox_mode = "read-only"\ndeveloper_instructions = "Map it."\n'


def role(name="mapper", file="agents/file.toml", description="Maps."):
    values = {"description": description, "config_file": file}
    return f"[agents.{name}]\n" + "".join(f'{k} = "{v}"\n' for k, v in values.items() if v)


def summary(found):
    assert found.failed == ()
    return [(d.name, d.description, d.prompt, d.permission_mode) for d in found.active]


@pytest.mark.parametrize(("top", "source"), [("project", "project"), ("home", "user")])
@pytest.mark.parametrize("file", ["agents/file.toml", "../roles/file.conf"])
def test_a_role_is_read_from_its_table_and_its_file(at, top, source, file):
    config = "\ufeff[agents]\ninterrupt_message = true\n" + role(file=file)
    at.write(f"{top}/.codex/config.toml", config.replace("\n", "\r\n"))
    at.write(f"{top}/.codex/{file}", READER)
    found = at.find(trusted=False)
    assert summary(found) == [("mapper", "Maps.", "Map it.", "plan")]
    assert (found.active[0].source, found.shadowed, found.warnings) == (source, (), ())
    assert len(at.find(user=False).active) == (source == "project")


def test_the_file_names_and_describes_the_role_but_both_restrict_it(at):
    at.write(CONFIG, role() + 'sandbox_mode = "read-only"')
    at.write("project/.codex/agents/file.toml", f'name = "b"\n{TOML}sandbox_mode="workspace-write"')
    found = at.find()
    assert (summary(found), found.active[0].sandbox) == ([("b", "Helps.", "Help.", "plan")], True)


def test_a_role_needs_no_file_and_yields_to_a_file_of_its_name(at):
    at.write(CONFIG, role("alone", None) + role("twin", None))
    at.write("project/.codex/agents/twin.toml", TOML)
    assert summary(at.find()) == [("alone", "Maps.", "", None), ("twin", "Helps.", "Help.", None)]


def test_a_projects_role_takes_what_it_lacks_from_the_users_role(at):
    at.write("home/.codex/config.toml", role("a", "~/a.toml") + role("b", None, "Mine."))
    at.write("home/a.toml", READER)
    at.write("home/.codex/agents/x.toml", f'name = "c"\ndescription = "Mine."\n{READER}')
    at.write(CONFIG, role("a", None, "Ours.") + role("b", "b.toml", None) + role("c", None))
    at.write("project/.codex/b.toml", 'developer_instructions = "B."')
    assert summary(at.find(trusted=False)) == [
        ("a", "Ours.", "Map it.", "plan"),
        ("b", "Mine.", "B.", None),
        ("c", "Maps.", "Map it.", "plan"),
    ]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (role("bad", "gone.toml"), "gone.toml: No such file"),
        (role("bad", None, None), "no description"),
        (role("bad", None) + "config_file = 3\n", "must be a path"),
        (role("bad", "a\\u0000b"), "must be a path"),
    ],
)
def test_a_bad_role_harms_no_other(at, table, cause):
    config = at.write(CONFIG, table + role("good", None))
    found = at.find()
    ((place, reason),) = found.failed
    assert [each.name for each in found.active] == ["good"]
    assert place == f"{config} [agents.bad]" and cause in reason


def test_a_bad_configuration_is_reported_and_the_files_still_load(at):
    config = at.write(CONFIG, "[agents")
    at.write("project/.codex/agents/a.toml", TOML)
    found = at.find()
    assert ([each.path for each in found.failed], len(found.active)) == ([str(config)], 1)


@pytest.mark.contract("DEF-7")
def test_an_untrusted_role_starts_nothing_and_reads_nothing_outside(at):
    at.write("outside.toml", READER)
    at.write(CONFIG, role("far", "../../outside.toml") + role("link", "link.toml") + role("near"))
    (at.project / ".codex/link.toml").symlink_to(at.folder / "outside.toml")
    at.write("project/.codex/agents/file.toml", READER + '[mcp_servers.x]\ncommand = "a"')
    found = at.find(trusted=False)
    assert [(each.name, each.mcp_servers) for each in found.active] == [("near", ())]
    assert (len(found.needs_trust), [str(each) for each in found.dropped]) == (2, ["MCP server x"])
    assert [len(each.mcp_servers) for each in at.find().active] == [0, 0, 1]


@pytest.mark.contract("DEF-7")
def test_an_untrusted_configuration_is_not_read_through_a_link(at):
    (at.project / ".codex").mkdir()
    (at.folder / CONFIG).symlink_to(at.write("outside.toml", role(file=None)))
    found = at.find(trusted=False)
    assert (found.active, len(found.needs_trust), len(at.find().active)) == ((), 1, 1)


def test_only_the_projects_guards_are_reported(at):
    for top in ("home", "project"):
        at.write(f"{top}/.codex/rules/default.rules", "")
        at.write(f"{top}/.codex/hooks.json", "{}")
        at.write(
            f"{top}/.codex/config.toml",
            'model = "x"\nsandbox_mode = "read-only"\napproval_policy = "untrusted"\n'
            "agents.max_depth = 1\nfeatures = {shell_tool = false, apps = false}\n"
            'mcp_servers = {docs.command = "a", off = {command = "b", enabled = false}}\n'
            '[[hooks.PreToolUse]]\nhooks = [{type = "command", command = "guard hunter2"}]',
        )
    found = at.find()
    assert [(each.kind, each.text.partition(" [")[0]) for each in found.dropped] == [
        ("setting", "rules"),
        ("hook", "hooks.json"),
        ("setting", "sandbox_mode = read-only"),
        ("setting", "approval_policy = untrusted"),
        ("setting", "agents.max_depth = 1"),
        ("setting", "features.shell_tool = false"),
        ("hook", "PreToolUse guard"),
        ("server", "docs"),
    ]
    assert all(each.reason and each.file.startswith(str(at.project)) for each in found.dropped)
    assert "hunter2" not in str(found)
    at.project = at.home
    assert at.find().dropped == ()


@pytest.mark.parametrize(
    ("settings", "restrictions", "dropped"),
    [
        ("[tools]\nweb_search = true", {}, []),
        ("[tools]\nview_image = false", {}, ["tools.view_image = false"]),
        ("[features]\nhooks = true\nshell_tool = false", {"disallowed_tools": ("Bash",)}, []),
        ("[features]\nmulti_agent = false", {"disallowed_tools": ("subagent",)}, []),
        ("[agents]\nenabled = false", {"disallowed_tools": ("subagent",)}, []),
        ("[agents]\nmax_depth = 1", {}, ["agents.max_depth = 1"]),
        ('approval_policy = "untrusted"', {"permission_mode": "default"}, []),
        ('approval_policy = "never"', {}, ["approval_policy = never"]),
        ("approval_policy.granular.rules = true", {}, ["approval_policy"]),
        ('default_permissions = ":read-only"', {"permission_mode": "plan"}, []),
        ('default_permissions = ":workspace"', {"sandbox": True}, []),
        ('[permissions.mine.filesystem]\n"/" = "read"', {}, ["[permissions]"]),
        ("[sandbox_workspace_write]\nnetwork_access = true", {}, []),
        ('[shell_environment_policy]\nexclude = ["A"]', {}, ["shell_environment_policy.exclude"]),
        ('[windows]\nsandbox = "elevated"', {}, []),
        ('[[skills.config]]\npath = "a"\nenabled = false', {}, []),
    ],
)
def test_a_setting_of_codex_binds_or_is_reported(at, settings, restrictions, dropped):
    plain = at.one(TOML, "a.toml")
    assert at.one(TOML + settings, "a.toml") == plain.model_copy(update=restrictions)
    assert at.dropped == [("setting", text) for text in dropped]
    assert restrictions or dropped or "not honoured" in at.warnings


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('default_permissions = "mine"', "cannot apply"),
        ('approval_policy = "untrustd"', "approval_policy must be"),
        ("[tools]\nBash = false", "list of rules"),
        ('[tools]\nallowed = ["Read"]', "list of rules"),
        ('[features]\nsandbox_mode = "read-only"', "misplaced"),
        ('[permissions]\ndeny = ["Bash"]', "did you mean"),
    ],
)
def test_a_setting_whose_loss_would_widen_the_role_fails_it(at, settings, cause):
    assert cause in at.failure(TOML + settings, "a.toml")
