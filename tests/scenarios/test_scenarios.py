"""Tests how scenario files are read and run, and that the shipped scenarios pass."""

import pytest

import retinue
from retinue.scenarios import format
from support.script import play
from support.stores import assert_projections_equal_a_refold

GOOD = """\
name: small
prompt: Go.
agents:
  root:
    - calls:
        - subagent: {description: child, prompt: Go on.}
    - say: Over.
  child: [say: 42]
"""


@pytest.fixture
def written(tmp_path):
    def write(text, encoding="utf-8"):
        (file := tmp_path / "scenario.yaml").write_bytes(text.encode(encoding))
        return file

    return write


@pytest.mark.parametrize("file", format.library(), ids=lambda file: file.stem)
@pytest.mark.slow
async def test_each_shipped_scenario_holds(file, store):
    assert (await play(format.load(file), store)).failures == ()
    assert_projections_equal_a_refold(store)


@pytest.mark.parametrize(
    ("expect", "named"),
    [
        ("status: {child: failed}", "found 'completed'"),
        ("output: {child: '41'}", "found '42'"),
        ("agents: 3", "found 2"),
        ("hears: {root: [absent]}", "0, not 1"),
        ("never_hears: {child: [Go on.]}", "1, not 0"),
    ],
)
async def test_an_expectation_that_does_not_hold_is_named(written, path, expect, named):
    [failure] = (await play(format.load(written(f"{GOOD}expect:\n  {expect}\n")), path)).failures
    assert named in failure


async def test_a_scenario_that_never_goes_quiet_fails(written, path):
    verdict = await play(format.load(written(GOOD.replace("say: 42", "hang: true"))), path, 0.1)
    assert "not quiet" in verdict.failures[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(written, encoding):
    clean = format.load(written(GOOD))
    assert format.load(written("\r\n" + GOOD.replace("\n", " \r\n\r\n"), encoding)) == clean


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("", "mapping"),
        ("name: [", "line 1"),
        (GOOD + "prompt: Again.\n", "line 9: not valid YAML: prompt is given twice"),
        (GOOD.replace("say: Over.", "sya: Over."), "agents.root.1.sya"),
        (GOOD.replace("root:", "boss:"), "'root' has no script"),
        (GOOD + "expect: {status: {chlid: completed}}", "'chlid' has no script"),
        (GOOD + "expect: {status: {child: fine}}", "expect.status.child"),
        (GOOD + "actions: [{stop: child, interrupt: child}]", "exactly one"),
        (GOOD + "files: {../out: x}", "not inside the workspace"),
        (GOOD + "#" * 2**20, "at most"),
        ("a: " + "[" * 5000, "not valid YAML"),
        (r'name: "\UFFFFFFFF"', "not valid YAML"),
    ],
    ids=range(12),
)
def test_a_bad_scenario_is_refused_with_its_path_and_cause(written, text, named):
    with pytest.raises(retinue.RetinueError, match=named) as error:
        format.load(written(text))
    assert "scenario.yaml" in str(error.value)


def test_a_choice_may_be_written_in_any_case(tmp_path):
    (file := tmp_path / "placed.yaml").write_text(
        "name: Far\nprompt: Go.\nplacement: Remote\nagents: {root: [{say: Done.}]}"
    )
    assert format.load(file).placement == "remote"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("actions: [{stop: root, record: note}]", "exactly one of"),
        ("actions: [{delegate: root}]", "needs a message"),
        ("actions: [{set_budget: root}]", "needs a budget"),
        ("actions: [{stop: root, route: job}]", "route goes only with delegate"),
        ("erase: true, expect: {agents: 1}", "can meet no expectations"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(tmp_path, keys, words):
    (file := tmp_path / "odd.yaml").write_text(
        f"{{name: odd, prompt: Go., agents: {{root: [say: Hi.]}}, {keys}}}"
    )
    with pytest.raises(retinue.InvalidInput, match=words):
        format.load(file)
