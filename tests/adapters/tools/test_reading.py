"""Tests how Read shows images and a skill's files, and the reasons for which it refuses a file."""

from pathlib import Path

import pytest

import retinue
from retinue.adapters.tools.reading import IMAGE_BYTES
from retinue.domain.errors import Refusal
from retinue.domain.values.definitions import Skill
from retinue.engine.ports import Confinement
from retinue.testing import call
from support.file_tools import Folder
from support.repositories import make_repository
from support.script import Script

pytestmark = pytest.mark.contract("WORK-2")

IMAGES = {
    "image/png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
    "image/jpeg": b"\xff\xd8\xff\xe0\0\x10JFIF",
    "image/gif": b"GIF89a\x01\0\x01\0",
    "image/webp": b"RIFF\x1a\0\0\0WEBPVP8L",
}


@pytest.fixture
def project(tmp_path):
    return Folder(make_repository(tmp_path / "project"))


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return Folder(tmp_path / "user")


def add_skill(folder, name="rye"):
    folder.write(f".claude/skills/{name}/SKILL.md", "See notes/more.md.")
    return folder.write(f".claude/skills/{name}/notes/more.md", "Soak it.").parents[1]


async def results_of(project, *calls, deny=(), trusted=True, isolation=None):
    """Makes the calls as an agent with the skill rye. Returns its instructions and the results."""
    project.write(
        ".claude/agents/baker.md", "---\nname: baker\ndescription: Bakes.\nskills: rye\n---\nBake."
    )
    calls = [
        call("Read", file_path=str(each)) if isinstance(each, Path) else each for each in calls
    ]
    model = Script(child=[calls, "Over."])
    async with retinue.open(
        ":memory:",
        model=model,
        tools=["Read", "Write"],
        policy=retinue.Policy(allow=["Write"], deny=deny),
        workspace=project.root,
        trust_project=trusted,
    ) as engine:
        lead = await engine.root("lead")
        await lead.delegate("Go.", label="child", agent_type="baker", isolation=isolation)
    return model.requests["child"][-1].instructions, model.results("child")


async def test_an_image_reaches_the_model_whatever_its_name(project, user):
    paths = [project.write(f"picture{at}", data) for at, data in enumerate(IMAGES.values())]
    _, results = await results_of(project, *paths)
    assert {file.media_type: file.data for each in results for file in each.attachments} == IMAGES
    assert results[0].text == "[picture0 is attached: image/png, 16 bytes.]"


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.png", IMAGES["image/png"] + bytes(IMAGE_BYTES), "5,000,016 bytes.*at most 5,000,000"),
        ("a.pdf", b"%PDF-1.7\0", "is a PDF"),
        ("a.txt", "text".encode("utf-16"), "UTF-16"),
        ("a.bmp", b"BM\0\0", "neither UTF-8 text nor a PNG"),
        (".claude/skills/other/a.md", "", "is among the skills in .claude"),
        (".claude/plans/a.md", "", "is in .claude, which can hold files that set policy"),
        ("retinue.toml", "", "retinue.toml sets policy"),
    ],
    ids=range(7),
)
async def test_a_refusal_gives_the_true_reason(tmp_path, name, content, reason):
    (folder := Folder(tmp_path)).write(name, content)
    with pytest.raises(Refusal, match=reason):
        await folder.call("Read", file_path=name, pages="1")


async def test_a_refusal_explains_a_link_and_a_tilde(project):
    (project.root / "link").symlink_to(project.root.parent)
    for name, reason in {"link/a": "by a link to a place outside", "~/a": "not expanded"}.items():
        with pytest.raises(Refusal, match=reason):
            await project.call("Read", file_path=name)


async def test_an_argument_that_has_no_effect_is_answered_with_a_note(project):
    project.write("a", "one\ntwo\n")
    assert await project.call("Read", file_path="a", limit=1, pages="2", allow_large=True) == [
        "     1\tone",
        "[More lines follow, and allow_large does not make a page longer. Read on with offset=2.]",
        "[pages was ignored. Choose lines with offset and limit.]",
    ]


@pytest.mark.parametrize("isolation", [None, "worktree"])
@pytest.mark.parametrize("whose", ["project", "user"])
async def test_an_agent_only_reads_and_only_in_its_own_skill(project, user, whose, isolation):
    owner = project if whose == "project" else user
    skill, other = add_skill(owner), add_skill(owner, "wheat")
    (skill / "link").symlink_to(owner.write(".claude/private", "Soak"))
    instructions, (shown, *refused) = await results_of(
        project,
        skill / "notes/more.md",
        other / "notes/more.md",
        skill / "../wheat/SKILL.md",
        skill / "link",
        skill,
        call("Write", file_path=str(skill / "new"), content="x"),
        deny=["Read(.env)"],
        isolation=isolation,
    )
    assert f"This skill's files are in {skill}." in instructions
    assert shown.text == "     1\tSoak it."
    assert all(each.is_error and "denies" not in each.text for each in refused)
    assert "outside the skill's folder" in refused[2].text
    assert not (skill / "new").exists()


@pytest.mark.parametrize(
    ("whose", "isolation", "rule"),
    [
        ("user", None, "Read(~/.claude/skills/**)"),
        ("user", None, "Read(more.md)"),
        ("project", None, "Read(.claude/skills/rye/notes)"),
        ("project", "worktree", "Read(.claude/skills/rye/notes)"),
    ],
)
async def test_a_deny_rule_binds_in_a_skills_folder(project, user, whose, isolation, rule):
    skill = add_skill(project if whose == "project" else user)
    (skill / "link").symlink_to("notes/more.md")
    paths = skill / "notes/more.md", skill / "link"
    _, results = await results_of(project, *paths, deny=[rule], isolation=isolation)
    assert [("denies" in each.text or "a rule restricts" in each.text) for each in results] == [
        True
    ] * 2


@pytest.mark.parametrize("trusted", [True, False])
async def test_a_linked_skill_folder_needs_trust(project, user, trusted):
    real = add_skill(project, "kept/elsewhere")
    (project.root / ".claude/skills/rye").symlink_to(real)
    instructions, [result] = await results_of(project, real / "notes/more.md", trusted=trusted)
    assert "See notes" in instructions
    assert (str(real) in instructions, result.is_error) == (trusted, not trusted)


async def test_a_skill_folder_that_has_become_a_link_is_not_entered(project, user):
    skill = project.root.with_name("rye")
    skill.symlink_to(user.write("private").parent)
    project.confinement = Confinement(skills=(skill,))
    with pytest.raises(Refusal, match="replaced by a link"):
        await project.call("Read", file_path=str(skill / "private"))


def test_a_skill_without_a_folder_is_stored_as_before():
    assert Skill(name="a", text="b").model_dump_json() == '{"name":"a","text":"b"}'


@pytest.mark.contract("BRN-2")
@pytest.mark.parametrize("trusted", [True, False])
async def test_an_evidence_file_opens_a_skills_folder_only_if_trusted(project, user, path, trusted):
    skill = add_skill(user)
    baker = retinue.AgentType(name="baker", description="Bakes.", skills=["rye"])
    options = {"tools": ["Read"], "workspace": project.root}
    async with retinue.open(path, model=Script(), definitions=[baker], **options) as engine:
        await (await engine.root("lead", agent_type="baker")).run("Go.")
    with retinue.read(path) as reader:
        reader.export_tree("lead", evidence := project.root.with_name("tree.jsonl"))
    model = Script(lead=[call("Read", file_path=str(skill / "notes/more.md")), "Done."])
    options |= {"model": model, "change": retinue.Change(prompt="Look."), "trust_source": trusted}
    await retinue.branch(evidence, "lead", into=project.root.with_name("branch.db"), **options)
    assert ("Soak it." in model.results("lead")[0].text) == trusted
