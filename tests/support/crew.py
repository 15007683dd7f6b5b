"""A scripted team that any process can import. Its model reacts only to the newest messages."""

import json
import os
import re
from itertools import takewhile
from pathlib import Path

import retinue
from retinue.testing import ScriptedModel, call
from support.programs import program
from support.script import Script, eventually

APP = f"{__name__}:options"
NAMES = ("ada", "bob", "cy")


@retinue.tool(effect="write")
def build(folder: str, task: int) -> str:
    with Path(folder, "built").open("a") as file:
        print(task, os.getpid(), "TMUX" in os.environ, file=file)
    return json.dumps({"built": task})


def news(request):
    """Returns the text of the messages that came after the model's last response."""
    since = takewhile(lambda message: message.role != "assistant", reversed(request.messages))
    return "\n".join(message.text for message in since)


def lead(new_text):
    """Yields the lead's calls: it approves only a small plan, and ends the team after task 4."""
    for request, plan in re.findall(r'"plan_request" request_id="(.*?)">\n(.*)', new_text):
        yield call("answer_plan", request_id=request, approve=plan == "Small.", reason="Less.")
    if 'type="task_result" task_id="4"' in new_text:
        yield from (call("request_shutdown", name=name) for name in NAMES)


def teammate(new_text, first):
    """Yields a teammate's calls. `first`, its first prompt, is the folder to pass to `build`."""
    if "until the lead has approved" in new_text:
        yield call("submit_plan", plan="Big.")
    elif 'approved="false"' in new_text:
        yield call("submit_plan", plan="Small.")
    if offered := re.search(r'"task_offer" tasks="(\d+)', new_text):
        yield call("task_claim", task_id=offered[1])
    if claimed := re.search(r'{"id":(\d+),[^{]*"in_progress"', new_text):
        yield call("build", folder=first, task=int(claimed[1]))
    if built := re.search(r'{"built": (\d+)}', new_text):
        yield call("task_complete", task_id=built[1], result=f"Built {built[1]}.")
    if asked := re.search(r'"shutdown_request" request_id="(.*?)"', new_text):
        yield call("answer_shutdown", request_id=asked[1], approve=True)


def respond(request):
    new_text = news(request)
    folder = request.messages[0].parts[-1].text
    return list(teammate(new_text, folder) if request.label in NAMES else lead(new_text)) or "Idle."


options = {"model": ScriptedModel(respond), "tools": [build]}


@program
async def race_for_tasks(store, name, racers, tasks):
    """Tries to claim each task at the same time as the other processes, and prints the outcome."""
    async with retinue.open(store, model=Script()) as engine:
        team = (await engine.root("lead")).team.acting_as(name)
        for task in range(1, tasks + 1):
            Path(f"ready-{task}-{name}").touch()
            await eventually(lambda n=task: len(list(Path().glob(f"ready-{n}-*"))) == racers)
            try:
                print((await team.claim_task(task)).id)
            except retinue.TaskUnavailable:
                print("lost")
