"""Checks the guarantees about teams: their messages, their tasks and their requests."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from .log_index import LogIndex
from .notes import Note


def violations(log: LogIndex, notes: Sequence[Note]) -> Iterator[str]:
    """Yields a message for each violation of a rule about teams."""
    if log.of["team.opened"]:
        yield from _mail_stays_in_its_team_and_arrives_once(log)
        yield from _a_task_has_one_owner_at_a_time(log)
        yield from _each_request_is_answered_once_at_most(log)
        yield from _nothing_changes_before_a_plan_is_approved(log, notes)


def _mail_stays_in_its_team_and_arrives_once(log: LogIndex) -> Iterator[str]:
    sent = Counter((e.data["sender"], m) for e in log.of["mail.sent"] for m in e.data["messages"])
    leads = {event.agent: event.agent for event in log.of["team.opened"]}
    for _, agent, kind, data in log.events:
        if kind == "teammate.added":
            leads[data["agent"]] = agent
        elif kind == "teammate.left":
            leads.pop(agent, None)
        elif kind == "message.accepted" and data["kind"] in ("peer", "control"):
            if agent not in leads or leads[agent] != leads.get(data["sender"]):
                yield (
                    f"{log.name(agent)} got mail from {log.name(data['sender'])}, but they are not"
                    " in the same team"
                )
            if data["kind"] == "peer" and sent.pop((data["sender"], data["id"]), 0) != 1:
                yield f"{log.name(agent)} got {data['id']}, which was not sent exactly once"
    for sender, message in sent:
        yield f"{log.name(sender)} sent {message}, which never arrived"


def _a_task_has_one_owner_at_a_time(log: LogIndex) -> Iterator[str]:
    """Replays each team's task board, and checks every change to a task.

    A task must also begin only after the tasks that block it are completed. An unfinished task must
    not stay with a teammate that has left, was stopped or has failed.
    """
    boards: dict[str, dict[int, dict[str, Any]]] = {}
    gone: set[str] = set()
    for _, agent, kind, data in log.events:
        if kind == "team.opened":
            boards[agent] = {}
        elif kind in ("teammate.left", "agent.stopped") or (
            kind == "run.halted" and data["ending"]["status"] != "interrupted"
        ):
            gone.add(agent)
        elif kind == "message.accepted" and data["kind"] in ("prompt", "followup"):
            gone.discard(agent)
        elif kind == "task.created":
            boards[agent][data["task"]] = data | {"state": "pending"}
        elif kind in ("task.updated", "task.claimed", "task.completed", "task.released"):
            yield from _apply_task_event(log, boards[agent], kind, data)
    for board in boards.values():
        for number, task in board.items():
            if task["state"] != "completed" and task["owner"] in gone - boards.keys():
                yield f"task {number} was left with {log.name(task['owner'])}, who is gone"


def _apply_task_event(
    log: LogIndex, board: dict[int, dict[str, Any]], kind: str, data: dict[str, Any]
) -> Iterator[str]:
    """Applies an event to the board, and yields a message if the change was not allowed."""
    task, what = board[data["task"]], f"task {data['task']}"
    if task["state"] == "completed":
        yield f"{what} changed after it was completed"
    if kind == "task.updated":
        task |= {"owner": data["owner"], "blocked_by": data["blocked_by"]}
    elif kind == "task.claimed":
        if task["state"] != "pending" or task["owner"] not in (None, data["owner"]):
            yield f"{log.name(data['owner'])} claimed {what}, which was {log.name(task['owner'])}'s"
        if any(board[each]["state"] != "completed" for each in task["blocked_by"]):
            yield f"{what} was claimed before the tasks that block it were completed"
        task |= {"owner": data["owner"], "state": "claimed"}
    elif kind == "task.completed":
        if (task["state"], task["owner"]) != ("claimed", data["owner"]):
            yield f"{log.name(data['owner'])} completed {what} without having claimed it"
        task["state"] = "completed"
    else:
        task |= {"owner": None, "state": "pending"}


def _each_request_is_answered_once_at_most(log: LogIndex) -> Iterator[str]:
    """Checks the answers to plans and shutdown requests.

    If the request's teammate has left, the request must have been answered exactly once.
    """
    verdicts = ("plan.approved", "plan.refused", "shutdown.approved", "shutdown.refused")
    answers = Counter(event.data["id"] for kind in verdicts for event in log.of[kind])
    for _, agent, _, data in log.of["plan.submitted"] + log.of["shutdown.requested"]:
        times = answers[data["id"]]
        if times > 1 or (times == 0 and log.by[agent, "teammate.left"]):
            yield f"a request of {log.name(agent)} was answered {times} times"


def _nothing_changes_before_a_plan_is_approved(
    log: LogIndex, notes: Sequence[Note]
) -> Iterator[str]:
    approved = {event.agent: event.position for event in log.of["plan.approved"]}
    for note in notes:
        if note.what == "tool" and note.detail.startswith("unsafe"):
            agent = note.agent
            while agent and not log.by[agent, "plan.required"]:
                agent = log.headers[agent]["parent"]
            if agent and approved.get(agent, note.position + 1) > note.position:
                yield f"{log.name(note.agent)} ran {note.detail.split()[1]} with no plan approved"
