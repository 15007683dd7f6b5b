import pytest

from support.model_server import Call, Failure, ModelServer

MODEL = ("--model", "openai-chat:scripted")


@pytest.mark.slow
@pytest.mark.contract("TEAM-7")
def test_a_coordinator_is_refused_a_file_and_its_answer_cites_all_three_workers(cli):
    def respond(seen):
        if seen.prompt == "Survey.":
            workers = [Call("subagent", {"description": n, "prompt": n}) for n in ("a", "b", "c")]
            return "Two of three." if seen.step else [Call("Read", {"file_path": "a"}), *workers]
        if seen.prompt == "c":
            return Failure(400)
        return seen.messages[-1].text if seen.step else [Call("Read", {"file_path": seen.prompt})]

    for name in "ab":
        (cli.folder / name).write_text(f"Contents of {name}.")
    with ModelServer(respond) as server:
        cli.env |= server.env
        assert cli("run", "Survey.", "--coordinator", "--root", "chief", *MODEL).out == (
            "Two of three.\n"
        )
    refusal = cli("audit", "explain", "chief", "--call", "0").out
    assert "coordinator mode does not list Read" in refusal
    assert "Contents of a." in cli("show", "a").out
    cited = cli("audit", "cite", "chief", "--json").json
    assert [(each["label"], each["status"], each["evidence"]) for each in cited] == [
        ("a", "completed", True),
        ("b", "completed", True),
        ("c", "failed", True),
    ]


@pytest.mark.slow
@pytest.mark.contract("TEAM-5", "DATA-6")
def test_the_team_command_shows_what_waits_and_the_operator_answers_a_plan(cli):
    def respond(seen):
        if seen.step:
            return "Idle."
        if seen.prompt == "Lead.":
            ada = {"name": "ada", "prompt": "Go.", "plan_required": True}
            task = {"subject": "[red]Draft\x1b[2J", "owner": "lead"}
            return [Call("task_create", task), Call("spawn_teammate", ada)]
        return [Call("submit_plan", {"plan": "One page."})]

    with ModelServer(respond) as server:
        cli.env |= server.env
        cli("run", "Lead.", "--team", *MODEL)
        shown = cli("team").out
        assert "awaiting-plan-approval" in shown
        assert "[red]Draft\\x1b[2J" in shown
        assert "One page." in cli("approvals").out
        [request] = cli("team", "ada", "--json").json["teammates"][0]["open_requests"]
        cli("deny", request, "--reason", "Too short.")
        assert "answered or withdrawn" in cli("approve", request, status=2).err
        assert "Too short." in cli("team").out
        cli("recover")
    assert "Too short." not in cli("team").out
    assert cli("audit", "replay", "--json").json["ok"]
