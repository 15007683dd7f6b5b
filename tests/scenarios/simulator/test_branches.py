"""Branches every scenario and some random trees at every commit, and crashes branches."""

import pytest

from retinue.domain.decisions import branches
from retinue.engine.branches import follower, reuse
from retinue.scenarios.format import library
from retinue.scenarios.simulator import virtual
from retinue.scenarios.simulator.explore import Search
from retinue.testing.branch_simulation import BranchProgram, record_source
from retinue.testing.scenario_program import scenario_program
from retinue.testing.simulation import simulate_branch

pytestmark = pytest.mark.slow
SHIPPED = {file.stem: str(file) for file in library()}


@pytest.mark.contract("BRN-1", "BRN-4")
@pytest.mark.parametrize("name", [*SHIPPED, *(f"random:{number}" for number in (21, 28, 73, 158))])
def test_a_branch_at_any_commit_ends_as_its_source_and_makes_no_new_call(name):
    with scenario_program(SHIPPED.get(name, name)) as program:
        source = record_source(program)
        for at in (record.position for record in source.records if record.last):
            branch = BranchProgram(program, source, at, None)
            assert virtual.run(branch.subject(None), 0, ()).problems == [], f"cut at {at}"


@pytest.mark.contract("BRN-1")
@pytest.mark.parametrize(
    ("script", "actions"),
    [
        (
            "{calls: [subagent: {description: a, prompt: Go., run_in_background: true}]},"
            " {hang: true}",
            "{when: {root: failed}, call: subagent, arguments: {description: b, prompt: Go.}}",
        ),
        (
            "{calls: [subagent: {description: a, prompt: Go., run_in_background: true,"
            " agent_type: tester}, stop_agent: {agent_id: nobody}, list_agents: {}]}, {say: Over.}",
            "",
        ),
        (
            "{calls: [subagent: {description: a, prompt: Go., run_in_background: true}]},"
            " {say: Over., seconds: 0.05}",
            "",
        ),
    ],
    ids=["a call that the budget refused", "calls with a wait between", "news during a request"],
)
def test_an_unchanged_branch_makes_no_new_call_whatever_the_source_met(tmp_path, script, actions):
    (file := tmp_path / "source.yaml").write_text(
        "{name: source, prompt: Go., budget: {max_seconds: 1}, hooks: [{event: PreToolUse}],"
        " agent_types: {tester: {mcp_servers: {browser: [click]}}},"
        f" agents: {{root: [{script}], '*': [say: Done.]}}, actions: [{actions}]}}"
    )
    simulate_branch(str(file), 0, Search(1)).raise_for_violations()


@pytest.mark.contract("BRN-1")
@pytest.mark.parametrize(
    ("ending", "step", "actions"),
    [
        ("fail: {kind: permanent}, seconds: 0.01", "", ""),
        ("hang: true", "", "{when: {a: hanging}, stop: a}"),
        ("hang: true", "", "{when: {a: hanging}, interrupt: a}"),
        ("hang: true", "{calls: [stop_agent: {agent_id: a}], when: {a: hanging}},", ""),
    ],
    ids=["failed", "stopped", "interrupted", "stopped by its parent"],
)
def test_a_crashed_branch_keeps_the_text_of_a_request_that_was_cut_off(
    tmp_path, ending, step, actions
):
    (file := tmp_path / "source.yaml").write_text(
        "{name: source, prompt: Go., hooks: [{event: PostToolUse}], agents: {root: [{calls:"
        " [subagent: {description: a, prompt: Go., run_in_background: true}]},"
        f" {step} {{say: Done.}}], a: [calls: [report: {{message: Soon.}}],"
        f" {{say: Half, {ending}}}]}}, actions: [{actions}]}}"
    )
    simulate_branch(str(file), 0, Search(1)).raise_for_violations()


@pytest.mark.contract("BRN-1")
def test_a_branch_whose_engine_closes_still_gets_the_sources_later_inputs(tmp_path):
    (file := tmp_path / "source.yaml").write_text(
        "{name: source, prompt: Go., hooks: [{event: PreToolUse}], agents: {a: [say: Done.],"
        " root: [calls: [list_agents: {}], fail: {kind: permanent}]},"
        " actions: [{when: {root: failed}, delegate: a, message: Go.}]}"
    )
    search = Search(0, frozenset({"shutdown", "store-down"}))
    simulate_branch(str(file), 0, search).raise_for_violations()


@pytest.mark.contract("BRN-1")
@pytest.mark.parametrize(
    ("name", "seed"),
    [
        ("many-notices", 0),
        ("worktree-renewed", 1),
        ("team-board", 3),
        ("nested", 2),
        ("random:3", 4),
    ],
)
def test_a_crashed_branch_keeps_every_guarantee(name, seed):
    report = simulate_branch(SHIPPED.get(name, name), seed, Search(1))
    report.raise_for_violations()
    assert report.crash_points > 3


@pytest.mark.parametrize(
    ("owner", "name", "bug", "scenario", "seed", "words"),
    [
        (branches, "own_id", lambda preset, plain: plain, "random:3", 4, "its source may use too"),
        (follower.Follower, "_follow", lambda *_: True, "team-chatter", 0, "made new calls"),
        (reuse.Reuse, "result", lambda *_: None, "approvals", 0, "made new calls"),
    ],
)
def test_the_simulator_finds_a_planted_bug(monkeypatch, owner, name, bug, scenario, seed, words):
    monkeypatch.setattr(owner, name, bug)
    [violation] = simulate_branch(SHIPPED.get(scenario, scenario), seed, Search(0)).violations
    assert words in " ".join(violation.problems)


@pytest.mark.contract("BRN-1")
def test_a_branch_begins_all_the_calls_of_a_step_before_it_ends_one_that_watches_a_child():
    """One step of this tree stops a child and then sends that child a message."""
    with scenario_program("varied:614") as program:
        branch = BranchProgram.for_seed(program, 0)
        assert virtual.run(branch.subject(None), 0, ()).problems == []
