"""A team's board of tasks: who may change a task, and which teammate is woken to work on it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from ... import events as e
from ...aggregates.agent import Agent
from ...aggregates.lifecycle import TaskStatus
from ...aggregates.team import TaskState, TeamState
from ...errors import (
    BudgetExceeded,
    InvalidInput,
    LimitExceeded,
    NotAllowed,
    NotFound,
    StaleRevision,
    TaskUnavailable,
)
from ...values.team_messages import TaskOffer, TaskResult
from .messaging import LEAD, TeamActor

OFFERED_AT_ONCE = 20


@dataclass(frozen=True, slots=True)
class TeamTask:
    """A task on a team's board.

    `owner` is a member's name. `waits_for` lists the tasks in `blocked_by` that are not completed
    yet.
    """

    id: int
    subject: str
    description: str
    status: TaskStatus
    owner: str | None
    revision: int
    blocked_by: tuple[int, ...]
    waits_for: tuple[int, ...]
    result: str | None


def public_task(
    team: TeamState, task: TaskState, event_at: Callable[[int], e.DomainEvent | None]
) -> TeamTask:
    """The task with its description and its result.

    `event_at` reads an event of the lead's stream.
    """
    described = event_at(task.described_at)
    completed = event_at(task.completed_at) if task.completed_at else None
    return TeamTask(
        task.id,
        task.subject,
        described.description or "" if isinstance(described, e.TaskCreated | e.TaskUpdated) else "",
        task.status,
        task.owner and team.names.get(task.owner, LEAD),
        task.revision,
        task.blocked_by,
        tuple(team.blockers(task)),
        completed.result if isinstance(completed, e.TaskCompleted) else None,
    )


def find(team: TeamState, task_id: int) -> TaskState:
    if (task := team.tasks.get(task_id)) is None:
        raise NotFound(f"there is no task {task_id}; the board has {len(team.tasks)}")
    return task


def create(
    actor: TeamActor, subject: str, description: str, blocked_by: Sequence[int], owner: str | None
) -> TaskState:
    actor.check_enabled()
    _check_plan_approved(actor)
    task_id = len(actor.team.tasks) + 1
    if task_id > (limit := actor.limits.team_tasks):
        raise LimitExceeded(f"the board is full: team_tasks is {limit}")
    created = e.TaskCreated(
        task=task_id,
        subject=subject,
        description=description,
        blocked_by=_dependencies(actor.team, task_id, blocked_by),
        owner=_reserved_for(actor, owner) if owner else None,
        by=actor.agent.id,
    )
    actor.open()
    return _apply(actor, created)


def update(
    actor: TeamActor,
    task_id: int,
    revision: int,
    *,
    subject: str | None,
    description: str | None,
    blocked_by: Sequence[int] | None,
    owner: str | None,
) -> TaskState:
    """Changes a task.

    An argument that is None changes nothing. An empty `owner` ends a reservation.
    """
    _check_plan_approved(actor)
    task = _unfinished(actor, task_id, revision)
    _check_own(actor, task)
    if task.status != "pending" and (blocked_by, owner) != (None, None):
        raise TaskUnavailable(
            f"task {task.id} is in progress: release it before you change its owner or blocked_by"
        )
    updated = e.TaskUpdated(
        task=task.id,
        revision=task.revision + 1,
        subject=subject or task.subject,
        description=description,
        blocked_by=task.blocked_by
        if blocked_by is None
        else _dependencies(actor.team, task.id, blocked_by),
        owner=task.owner if owner is None else _reserved_for(actor, owner),
        by=actor.agent.id,
    )
    return _apply(actor, updated)


def claim(actor: TeamActor, task_id: int, revision: int | None) -> TaskState:
    task = _unfinished(actor, task_id, revision)
    if task.owner and (task.status == "in_progress" or task.owner != actor.agent.id):
        how = "claimed by" if task.status == "in_progress" else "reserved for"
        raise TaskUnavailable(f"task {task.id} is {how} {actor.name_of(task.owner)}")
    if blockers := actor.team.blockers(task):
        raise TaskUnavailable(f"task {task.id} waits for task {', '.join(map(str, blockers))}")
    _check_not_halted(actor, actor.agent)
    claimed = e.TaskClaimed(task=task.id, revision=task.revision + 1, owner=actor.agent.id)
    return _apply(actor, claimed)


def complete(actor: TeamActor, task_id: int, revision: int | None, result: str) -> TaskState:
    _check_plan_approved(actor)
    task = _unfinished(actor, task_id, revision)
    if (task.status, task.owner) != ("in_progress", actor.agent.id):
        raise NotAllowed(f"only the member that has claimed task {task.id} may complete it")
    if not actor.leads:
        actor.deliver(actor.lead, TaskResult(task_id=task.id), result, wake=False)
    completed = e.TaskCompleted(
        task=task.id, revision=task.revision + 1, owner=actor.agent.id, result=result
    )
    return _apply(actor, completed)


def give_up(actor: TeamActor, task_id: int, revision: int | None) -> TaskState:
    task = _unfinished(actor, task_id, revision)
    _check_own(actor, task)
    if task.owner is None:
        raise TaskUnavailable(f"task {task.id} has no owner")
    return _apply(actor, _released(task, "given-up", actor.agent.id))


def release_all(actor: TeamActor, owner: str, reason: e.ReleaseReason) -> tuple[int, ...]:
    """Puts all of a member's unfinished tasks back on the board, and returns their ids."""
    tasks = actor.team.held_by(owner)
    for task in tasks:
        actor.context.emit(actor.lead, _released(task, reason, None))
    return tuple([task.id for task in tasks])


def offer_tasks(actor: TeamActor) -> None:
    """Wakes one idle teammate for each claimable task that no working teammate has been offered.

    A teammate is offered a task once. It is offered the task again only after it has completed
    another task, or after that task has been released. A team that claims nothing therefore goes
    quiet.
    """
    team, context = actor.team, actor.context
    if not (ready := team.ready()):
        return
    busy = {task.owner for task in team.tasks.values() if task.status == "in_progress"}
    free = [each for each in actor.teammates() if each.id not in busy and _takes_work(each)]
    unowned = {task.id for task in ready if task.owner is None}
    looking = [each for each in free if each.run and unowned & {*team.offered.get(each.id, ())}]
    without_a_taker = len(unowned) - len(looking)
    for agent in free:
        if agent.run:
            continue
        own = [task for task in ready if task.owner == agent.id]
        anyones = [t for t in ready if t.owner is None and agent.id not in t.given_up_by]
        offered = set(team.offered.get(agent.id, ()))
        tasks = sorted(
            own + anyones if without_a_taker > 0 else own, key=lambda task: task.id in offered
        )
        if tasks and tasks[0].id not in offered:
            # The tasks are offered again when a run ends or the budget changes.
            with suppress(BudgetExceeded):
                _wake_for(
                    TeamActor(context, actor.lead, actor.lead), agent, tasks[:OFFERED_AT_ONCE]
                )
                without_a_taker -= not own


def _takes_work(agent: Agent) -> bool:
    return agent.teammate_state in ("working", "idle")


def _wake_for(lead: TeamActor, agent: Agent, tasks: Sequence[TaskState]) -> None:
    lead.check_can_wake([agent])
    task_ids = tuple([task.id for task in tasks])
    lead.context.emit(lead.agent, e.TaskOffered(to=agent.id, tasks=task_ids))
    lines = (f"{task.id}: {' '.join(task.subject.split())}" for task in tasks)
    lead.deliver(agent, TaskOffer(tasks=task_ids), "\n".join(lines))


def _apply(
    actor: TeamActor,
    event: e.TaskCreated | e.TaskUpdated | e.TaskClaimed | e.TaskCompleted | e.TaskReleased,
) -> TaskState:
    actor.context.emit(actor.lead, event)
    offer_tasks(actor)
    return actor.team.tasks[event.task]


def _released(task: TaskState, reason: e.ReleaseReason, by: str | None) -> e.TaskReleased:
    return e.TaskReleased(
        task=task.id, revision=task.revision + 1, owner=task.owner or "", reason=reason, by=by
    )


def _unfinished(actor: TeamActor, task_id: int, revision: int | None) -> TaskState:
    """The task, if it is not completed and is at the revision that the caller expects."""
    actor.check_open()
    task = find(actor.team, task_id)
    if revision not in (None, task.revision):
        raise StaleRevision(
            f"task {task.id} is at revision {task.revision}, not {revision}; read it again"
        )
    if task.status == "completed":
        raise TaskUnavailable(f"task {task.id} is completed")
    return task


def _dependencies(team: TeamState, task_id: int, blocked_by: Sequence[int]) -> tuple[int, ...]:
    """The task's dependencies without duplicates. Refuses an unknown task or a cycle."""
    wanted = tuple(dict.fromkeys(blocked_by))
    for each in wanted:
        if each != task_id:
            find(team, each)
    # No task waits for a new task, so a new task can form a cycle only with itself.
    if wanted and (task_id in team.tasks or task_id in wanted):
        graph = {each.id: each.blocked_by for each in team.tasks.values()} | {task_id: wanted}
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = " waits for ".join(map(str, reversed(error.args[1])))
            raise InvalidInput(f"that would be a dependency cycle: task {cycle}") from None
    return wanted


def _reserved_for(actor: TeamActor, name: str) -> str | None:
    if not actor.leads:
        raise NotAllowed("only the lead reserves a task for somebody")
    if not name:
        return None
    _check_not_halted(actor, member := actor.member(name))
    return member.id


def _check_not_halted(actor: TeamActor, member: Agent) -> None:
    if member.is_teammate and member.parked:
        raise TaskUnavailable(f"{actor.name_of(member.id)} is stopped, and can own no task")


def _check_own(actor: TeamActor, task: TaskState) -> None:
    if task.owner and task.owner != actor.agent.id and not actor.leads:
        raise NotAllowed(f"task {task.id} belongs to {actor.name_of(task.owner)}")


def _check_plan_approved(actor: TeamActor) -> None:
    if actor.agent.phase.plan != "free":
        raise NotAllowed("until its plan is approved, a teammate may only claim and release tasks")
