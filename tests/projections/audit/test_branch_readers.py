"""Tests what `show`, `events`, `agents`, `approvals` and the audits say about a branch."""

import pytest

import retinue
from retinue.testing import call
from support.branched_bakery import Bakery, changed_buyer, end_of_commit, interrupted_source
from support.script import Script
from support.stores import agents, events

pytestmark = [pytest.mark.slow, pytest.mark.contract("BRN-1")]


def in_order(text, *pieces):
    for piece in pieces:
        assert piece in text
        text = text.partition(piece)[2]


@pytest.mark.contract("BRN-4")
async def test_show_marks_the_cut_the_reused_steps_and_where_an_agent_left(path, cli):
    _, cli.env["RETINUE_STORE"] = await changed_buyer(path)
    in_order(
        cli("show", "lead").out,
        f"This tree is a branch of {path}, cut after position",
        "has other instructions.",
        "· copied",
        "── the branch begins here",
        "── left the source: the source has no answer to its step 2",
    )
    in_order(cli("show", "cook").out, "── the branch", "step 0 · reused", "· reused", "← pay")
    buyer = cli("show", "buyer").out
    assert "this agent has other instructions" in buyer and "reused" not in buyer
    assert cli("show", "cook", "--json").json["branch"]["origin"]["source"] == path
    assert cli("show", "cook", "--json", "--store", path).json["branch"] is None


async def test_show_marks_each_reused_result_and_each_skipped_input(path, cli):
    source = await Bakery().bake(path)
    reread = await Bakery().branch(source, reread=True)
    in_order(cli("show", "buyer", "--store", reread).out, "call 0 ← weigh", "call 1 (reused) ← pay")

    source, change = (
        await interrupted_source(f"{path}2"),
        retinue.Change(agent="slow", prompt="Run."),
    )
    await retinue.branch(source, "lead", into=f"{path}3", change=change, model=Script())
    shown = cli("show", "lead", "--store", f"{path}3").out
    assert "── skipped an input of the source: interrupting 'slow'" in shown


async def test_events_summarises_the_record_and_a_view_before_the_cut_warns(path, cli):
    _, branch = await changed_buyer(path)
    cli.env["RETINUE_STORE"], [cut] = branch, events(branch, "tree.branched")
    assert cli("events", "--type", "source.stored").out.endswith(' events of the source"}\n')
    assert "so this shows its source" in cli("agents", "--at", cut.data["position"]).err
    after = cli("agents", "--json", "--at", end_of_commit(branch, "tree.branched"))
    assert (after.err, after.json[0]["usage"]["input_tokens"]) == ("", 0)


@pytest.mark.contract("BRN-4")
async def test_the_audits_list_as_run_only_the_calls_that_ran(path):
    source = await Bakery(needs_approval=True).bake(path)
    for at in {event.commit: event.position for event in events(source)}.values():
        bakery, change = Bakery(needs_approval=True), retinue.Change(instructions="Hurry.")
        branch = await bakery.branch(source, at, at=at, change=change, reread=True)
        with retinue.read(branch) as reader, retinue.read(source) as whole, whole.at(at) as past:
            found = reader.changes("lead")
            assert len(found.other_calls) == bakery.ran.count("pay")
            assert found.before_the_cut.other_calls == past.changes("lead").other_calls
            reused = [e for e in events(branch, "tool.finished") if e.data.get("reused")]
            assert len(found.reused_calls) == sum(each.data["name"] == "pay" for each in reused)
            refused = reader.replay(policy=retinue.Policy(deny=("pay",))).refused
            assert len(refused) == len(found.other_calls) + len(found.before_the_cut.other_calls)
            for request in events(branch, "model.requested"):
                sent = reader.request(request.stream, request.data["step"], request.data["attempt"])
                taken = "reused" if request.data.get("reused") else None
                assert (sent.ok, sent.from_source) == (
                    True,
                    "copied" if sent.position <= at else taken,
                )


async def test_the_audit_commands_say_what_came_from_the_source(path, cli):
    _, cli.env["RETINUE_STORE"] = await changed_buyer(path)
    in_order(
        cli("audit", "changes", "lead").out,
        "In the source, before the cut\n  The log records no call",
        "In this branch",
        "pay, call 1 of buyer",
        "Not run in this branch",
        "pay, call 0 of cook",
    )
    assert "was not sent" in cli("audit", "request", "cook").out
    in_order(cli("audit", "explain", "cook", "--call", 0).out, "is a branch", "not run", "reused")
    cited = cli("audit", "cite", "lead", "--json").json
    assert [(each["label"], each["from_source"]) for each in cited] == [
        ("buyer", None),
        ("cook", "reused"),
    ]


async def test_explain_shows_the_rules_that_bind_in_the_branch(path):
    source = await Bakery().bake(path)
    policy = retinue.Policy(mode="dontAsk", deny=("weigh",))
    branch = await Bakery().branch(source, at=events(source)[-1].position, policy=policy)
    with retinue.read(branch) as reader:
        found, [buyer, _] = reader.explain("buyer", 1), reader.cite("lead")
    assert not any("pay" in (layer.allow or ()) for layer in found.layers)
    assert any("weigh" in layer.deny for layer in found.layers)
    assert found.mode == "dontAsk" and any("needs approval" in each for each in found.branch_rules)
    assert (found.call.allowed, found.call.from_source) == (True, "copied")
    assert (buyer.from_source, buyer.authority.mode) == ("copied", "default")


async def test_an_approval_that_was_open_at_the_cut_is_not_open_in_the_branch(path):
    source = await Bakery(needs_approval=True).bake(path)
    at = end_of_commit(source, "approval.requested")
    branch = await Bakery(needs_approval=True).branch(source, at=at)
    with retinue.read(branch) as reader:
        with reader.at(at) as before, reader.at(end_of_commit(branch, "tree.branched")) as after:
            assert (len(before.approvals()), after.approvals()) == (1, [])
            assert after.agent("buyer").activity != "awaiting-approval"
        made = reader.explain("buyer", 1).call
    assert (made.allowed, made.approval, made.from_source) == (False, None, "reused")


async def test_the_sources_worktree_and_commits_are_not_the_branchs(path, repository, cli):
    commits = [call("Bash", command=f"git commit --allow-empty -m {each}") for each in "AB"]
    options = {"tools": ["Bash"], "policy": retinue.Policy(allow=["Bash(git *)"])}
    model = Script(coder=[*commits, "Done."])
    async with retinue.open(path, model=model, workspace=repository, **options) as engine:
        await (await engine.root("lead")).delegate("Go.", label="coder", isolation="worktree")
    branch = f"{path}.branch"
    await retinue.branch(path, "lead", into=branch, at=end_of_commit(path, "tool.finished"))
    with retinue.read(branch) as reader:
        record, found = reader.transcript("coder"), reader.changes("lead")
    assert [each.from_source for each in record.operations] == ["copied", "reused"]
    assert {each.kind: each.state for each in record.resources if each.from_source} == {
        "worktree": "dropped",
        "processes": "dropped",
    }
    assert (len(found.before_the_cut.worktrees), found.worktrees) == (1, ())
    assert agents(branch)["coder"].worktree is None
    shown = cli("show", "coder", "--store", branch).out
    in_order(shown, "A (in the source, before the cut)", "B (reused", "worktree   dropped")


async def test_an_outside_provider_whose_answer_was_reused_changed_nothing(path):
    async def shout(task):
        return "DONE"

    async with retinue.open(path, providers={"x": shout}) as engine:
        await (await engine.root("lead")).delegate("Go.", label="outsider", provider="x")
    await retinue.branch(
        path, "lead", into=f"{path}.branch", at=end_of_commit(path, "agent.spawned")
    )
    with retinue.read(f"{path}.branch") as reader:
        found, [cited] = reader.changes("lead"), reader.cite("lead")
    assert found.outside_agents == found.before_the_cut.outside_agents == ()
    assert cited.from_source == "reused"
