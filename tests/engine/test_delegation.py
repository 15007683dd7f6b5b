"""Tests starting children and getting their results through a running engine."""

import asyncio
import json

import pytest

import retinue
from retinue.testing import ModelFailure, Reply, call
from support.script import Gate, Script, background, foreground, reaches, rows
from support.stores import agents, events


@retinue.tool(effect="read")
async def look() -> str:
    return "looked"


def tool_names(request):
    return {tool.name for tool in request.tools}


@pytest.mark.contract("RUN-1")
@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({"provider": "nobody"}, retinue.Unsupported, "nobody"),
        ({"placement": "moon"}, retinue.Unsupported, "moon"),
        ({"tools": ["Bash"]}, retinue.NotAllowed, "Bash"),
        ({"max_depth": 0}, retinue.DepthExceeded, "max_depth"),
        ({"max_depth": -1}, retinue.InvalidInput, "max_depth"),
        ({"label": " "}, retinue.InvalidInput, "label"),
        ({"model": "no-provider"}, retinue.InvalidInput, "no-provider"),
        ({"output_type": {"type": "nonsense"}}, retinue.InvalidInput, "output_type"),
        ({"budget": retinue.Budget(max_cost_usd=1)}, retinue.Unsupported, "price"),
    ],
)
async def test_a_refused_delegation_names_its_cause_and_leaves_no_trace(
    path, options, error, named
):
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead")
        before = events(path)
        with pytest.raises(error, match=named):
            await lead.delegate("Go.", **options)
        assert events(path) == before


@pytest.mark.contract("RUN-1")
@pytest.mark.parametrize(
    ("options", "capability"),
    [
        ({"output_type": int}, "output schema"),
        ({"max_depth": 2}, "depth limit"),
        ({"tools": []}, "tool filter"),
        ({"persona": "Be brief."}, "persona"),
        ({}, "continuation"),
    ],
)
async def test_a_provider_that_lacks_a_capability_is_refused_by_name(path, options, capability):
    async def plain(task):
        raise AssertionError

    async with retinue.open(path, model=Script(), providers={"plain": plain}) as engine:
        lead = await engine.root("lead")
        start = lead.start_job if options else lead.spawn
        with pytest.raises(retinue.Unsupported, match=f"'plain' has no {capability}"):
            await start("Go.", provider="plain", **options)
        assert await lead.list_agents() == []


async def test_a_root_with_no_model_says_so(path):
    async with retinue.open(path) as engine:
        lead = await engine.root("lead")
        for attempt in (lead.run, lead.submit, lead.delegate):
            with pytest.raises(retinue.MissingDependency, match="model"):
                await attempt("Go.")


@pytest.mark.contract("RUN-2")
async def test_agents_that_share_a_label_and_a_call_id_have_ids_of_their_own(path):
    twins = [foreground("twin"), foreground("twin")]
    seen_in_the_log = []

    def twin(request):
        seen_in_the_log.append(events(path, agent=request.agent_id)[0].type)
        return "done"

    async with retinue.open(
        path, model=Script(lead=[twins, twins, "Over."], twin=[twin])
    ) as engine:
        lead = await engine.root("lead")
        await lead.run("Go.")
        await lead.delegate("Go.", label="twin")
        assert len({row.id for row in await lead.list_agents()}) == 5
    assert seen_in_the_log == ["agent.spawned"] * 5


@pytest.mark.contract("RUN-3", "LOG-2")
async def test_a_child_is_committed_whole_with_the_call_that_made_it(path):
    model = Script(lead=[foreground("secret-label", "The task."), "Over."])
    model.steps["secret-label"] = [call("look"), "done"]
    async with retinue.open(path, model=model, tools=[look]) as engine:
        lead = await engine.root("lead")
        await lead.run("Go.")
    child = events(path, agent="secret-label")
    header, descriptor, message = child[:3]
    [added] = events(path, "child.added")
    assert [header.type, descriptor.type, message.type] == [
        "agent.spawned",
        "agent.described",
        "message.accepted",
    ]
    assert header.commit == descriptor.commit == message.commit == added.commit
    assert header.data.items() >= {"parent": lead.id, "depth": 1, "call": 0, "seed": None}.items()
    assert header.data["preset"] == events(path, "preset.stored")[0].data["id"]
    assert descriptor.data["version"] == 1
    assert len({event.commit for event in child}) == 4
    request = model.requests["secret-label"][0]
    assert "secret-label" not in repr((request.instructions, request.messages, request.tools))


@pytest.mark.contract("RUN-4", "MSG-8")
@pytest.mark.parametrize("mode", ["continuable", "one-shot"])
async def test_an_interrupted_turn_takes_its_foreground_children_and_no_others(path, mode):
    inline, behind = Gate("half"), Gate()
    model = Script(
        lead=[[background("behind"), foreground("inline")]], inline=[inline], behind=[behind]
    )
    async with retinue.open(path, model=model, background_mode=mode) as engine:
        lead = await engine.root("lead")
        message = await lead.submit("Go.")
        await inline.reached.wait()
        assert await lead.interrupt()
        assert (await lead.result(message)).status == "interrupted"
        killed = await lead.wait(model.id_of("inline"))
        assert (killed.status, killed.stop_reason, killed.output) == ("killed", "aborted", "half")
        behind.open()
        assert (await lead.wait(model.id_of("behind"))).status == "completed"
        assert (await rows(lead))["behind"].mode == mode


@pytest.mark.contract("RUN-4", "MSG-1")
async def test_cancelling_an_await_only_stops_the_waiting(path):
    gate = Gate()
    async with retinue.open(path, model=Script(child=[gate])) as engine:
        lead = await engine.root("lead")
        waiting = asyncio.create_task(lead.delegate("Go.", label="child"))
        await gate.reached.wait()
        waiting.cancel()
        [child] = await lead.list_agents()
        with pytest.raises(retinue.WaitTimeout):
            await lead.wait(child.id, timeout=0.01)
        gate.open()
        assert (await lead.wait(child.id)).status == "completed"
        assert (await lead.wait(child.id, timeout=0)).output == "through"


@pytest.mark.contract("RUN-5")
async def test_a_fork_has_the_completed_turns_once_and_a_spawn_has_none(path):
    model = Script(
        lead=[
            "First answer.",
            [background("fork", tool="subagent_fork"), foreground("fresh")],
            "Later.",
        ],
        fork=["Forked.", foreground("grandfork", tool="subagent_fork"), "Again."],
    )
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        await lead.run("A completed turn.")
        await lead.run("An open turn.")
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        await lead.result(await lead.send_message(model.id_of("fork"), "Resumed."))

    def said(label, request):
        return [message.text for message in model.requests[label][request].messages]

    inherited = ["A completed turn.", "First answer.", "Go."]
    assert said("fresh", 0) == ["Go."]
    assert said("fork", 0) == inherited
    assert said("fork", 1) == [*inherited, "Forked.", "Resumed."]
    assert said("grandfork", 0) == [*inherited, "Forked.", "Go."]
    assert sum("A completed turn." in json.dumps(event.data) for event in events(path)) == 1


@pytest.mark.contract("RUN-6")
async def test_children_run_under_the_preset_that_their_parent_is_running(path):
    gate = Gate([foreground("during")])
    model = Script(lead=[gate, "Over.", foreground("after"), "Over."])
    async with retinue.open(path, model=model, tools=[look]) as engine:
        lead = await engine.root("lead", instructions="Old.")
        early = await lead.spawn("Go.", label="early")
        message = await lead.submit("Go.")
        await gate.reached.wait()
        await engine.root("lead", instructions="New.", tools=[])
        gate.open()
        await lead.result(message)
        await lead.run("Again.")
        await lead.result(await lead.send_message(early.id, "More."))
    seen = {label: requests[-1] for label, requests in model.requests.items()}
    assert [seen[label].instructions for label in ("early", "during", "lead")] == [
        "Old.",
        "Old.",
        "New.",
    ]
    assert "look" in tool_names(seen["early"]) - tool_names(seen["lead"])
    assert len(events(path, "preset.changed")) == 1


@pytest.mark.contract("RUN-6")
async def test_an_override_touches_neither_parent_nor_siblings(path, tmp_path):
    @retinue.tool(effect="read")
    def where(ctx: retinue.Context) -> str:
        return f"{ctx.workspace} {ctx.metadata['shop']} {ctx.deps}"

    usual = Script(plain=[call("where"), lambda request: request.messages[-1].text])
    other = Script(odd=["From the other model."])
    async with retinue.open(
        path, model=usual, tools=[look, where], workspace=tmp_path, deps=7
    ) as engine:
        lead = await engine.root("lead", instructions="Shared.", metadata={"shop": "north"})
        for _ in range(3):
            odd = await lead.delegate("Go.", label="odd", persona="Odd.", tools=[look], model=other)
        plain = await lead.delegate("Go.", label="plain")
        await lead.run("Go.")
    assert (odd.output, plain.output) == ("From the other model.", f"{tmp_path} north 7")
    assert other.requests["odd"][0].instructions == "Shared.\n\nOdd."
    assert tool_names(other.requests["odd"][0]) == {"look"}
    for label in ("plain", "lead"):
        assert usual.requests[label][0].instructions == "Shared."
        assert tool_names(usual.requests[label][0]) >= {"look", "where", "subagent"}
    assert len(events(path, "preset.stored")) == 2


async def test_reopening_keeps_what_is_not_given_again(path):
    model = Script()
    async with retinue.open(path, model=model, tool_names={"subagent": "Task"}) as engine:
        first = await engine.root("lead", instructions="Kept.")
    async with retinue.open(path, model=model) as engine:
        again = await engine.root("lead")
        model.steps["lead"] = [foreground("child", tool="Task"), "Over."]
        await again.run("Go.")
    assert again.id == first.id
    assert model.requests["child"][0].instructions == "Kept."
    assert events(path, "preset.changed") == []


@pytest.mark.contract("RUN-7")
@pytest.mark.parametrize(("asked", "deepest"), [(None, 3), (2, 2), (9, 3)])
async def test_depth_is_capped_also_after_a_resume_and_only_ever_lowered(path, asked, deepest):
    model = Script(
        top=["Ready.", foreground("deeper"), "Up."], deeper=[foreground("deeper"), "Up."]
    )
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        await lead.wait((top := await lead.spawn("Go.", label="top", max_depth=asked)).id)
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        await lead.result(await lead.send_message(top.id, "Dig."))
        depths = [row.depth for row in await lead.list_agents("descendants")]
    assert depths == list(range(1, deepest + 1))


@pytest.mark.contract("RUN-8", "RUN-9")
@pytest.mark.parametrize(
    ("reply", "status", "stop_reason", "output"),
    [
        (Reply("All."), "completed", "completed", "All."),
        (Reply(""), "completed", "completed", ""),
        (Reply("Some", finish="length"), "failed", "max-tokens", "Some"),
        (Reply("No.", finish="refusal"), "failed", "refusal", "No."),
        (Reply("So f", failure=ModelFailure("permanent", "é" * 9000)), "failed", "error", "So f"),
        (Reply(failure=ModelFailure("context-full", "full")), "failed", "max-tokens", ""),
    ],
)
async def test_each_ending_has_its_status_and_keeps_its_output(
    path, reply, status, stop_reason, output
):
    async with retinue.open(path, model=Script(lead=[reply])) as engine:
        lead = await engine.root("lead")
        result = await lead.run("Go.")
        assert await lead.wait(lead.id) == result
    assert (result.status, result.stop_reason, result.output) == (status, stop_reason, output)
    assert (result.diagnostic is None) == (status == "completed")
    assert len((result.diagnostic or "").encode()) <= 4096


@pytest.mark.contract("RUN-9")
async def test_output_is_the_runs_own_last_text(path):
    broken = Reply("cut of", failure=ModelFailure("permanent", "gone"))
    model = Script(
        lead=["From the seed."],
        child=["Earlier run.", ""],
        fork=[""],
        worker=[["Said on the way.", call("look")], [" ", call("look")], broken],
    )
    async with retinue.open(path, model=model, tools=[look]) as engine:
        lead = await engine.root("lead")
        await lead.run("Go.")
        assert (await lead.delegate("Go.", label="fork", provider="fork")).output == ""
        assert (await lead.delegate("Go.", label="worker")).output == "Said on the way."
        child = await lead.spawn("Go.", label="child")
        assert (await lead.wait(child.id)).output == "Earlier run."
        await lead.send_message(child.id, "More.")
        assert (await lead.wait(child.id)).output == ""


@pytest.mark.contract("RUN-11")
async def test_siblings_overlap_and_their_results_keep_the_order_of_the_calls(path):
    gates = {label: Gate(f"{label} said") for label in "abc"}
    model = Script(
        lead=[[foreground(label) for label in gates], "Over."],
        **{label: [gate] for label, gate in gates.items()},
    )
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        message = await lead.submit("Go.")
        await asyncio.gather(*(gate.reached.wait() for gate in gates.values()))
        assert agents(path)["lead"].activity == "waiting"
        for label in "cba":
            gates[label].open()
            await reaches(lead, label, "done")
        await lead.result(message)
    results = [json.loads(result.text) for result in model.results("lead")]
    assert [(r["agent_id"], r["output"]) for r in results] == [
        (model.id_of(x), f"{x} said") for x in "abc"
    ]


@pytest.mark.contract("MSG-10")
async def test_a_repeated_key_gets_the_first_result_and_another_prompt_is_refused(store):
    model = Script(child=[lambda request: f"call {len(model.requests['child'])}"])
    results = []
    for _ in range(2):
        async with retinue.open(store, model=model) as engine:
            lead = await engine.root("lead")
            results += await asyncio.gather(
                *(lead.delegate("Go.", label="child", key="k") for _ in range(2))
            )
            for other in (lead.delegate("Stay.", key="k"), lead.start_job("Go.", key="k")):
                with pytest.raises(retinue.KeyConflict):
                    await other
    assert results == [results[0]] * 4
    assert results[0].output == "call 1"


async def test_retry_failed_starts_a_linked_attempt_only_after_a_failure(path):
    replies = iter([Reply(finish="refusal"), "Now it works."])
    async with retinue.open(path, model=Script(child=[lambda _: next(replies)])) as engine:
        lead = await engine.root("lead")
        first, same, second, kept = [
            await lead.delegate("Go.", label="child", key="k", retry_failed=retry)
            for retry in (False, False, True, True)
        ]
    assert (first.status, same, second.status, kept) == ("failed", first, "completed", second)
    assert events(path, agent=second.agent_id)[0].data["retry_of"] == first.agent_id


@pytest.mark.contract("RUN-5")
async def test_a_fork_of_a_fork_in_its_first_turn_has_the_inherited_history(path):
    model = Script(first=[foreground("second", tool="subagent_fork"), "Up."])
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        await lead.run("Remember 42.")
        await lead.delegate("The first's task.", label="first", provider="fork")
    assert model.heard("second") == "Remember 42.\nGo."


async def test_a_prompt_or_a_fork_reads_no_history_that_the_engine_already_has(path, monkeypatch):
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead")
        await lead.run("Go.")
        await lead.delegate("Go.", provider="fork")
        monkeypatch.setattr("retinue.engine.commit.store_view.stored_events", None)
        assert (
            (await lead.delegate("Go.", provider="fork")).status
            == (await lead.run("Go.")).status
            == "completed"
        )
