"""The team's tasks: who may change one, and who is woken for it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from ... import events as e
from ...aggregates.agent import Agent
from ...aggregates.lifecycle import TaskStatus
from ...aggregates.team import Task, Team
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
from .messaging import LEAD, Seat

OFFERED_AT_ONCE = 20


@dataclass(frozen=True, slots=True)
class TeamTask:
    """`owner` is a name. `waits_for` lists those of `blocked_by` that are not completed yet."""

    id: int
    subject: str
    description: str
    status: TaskStatus
    owner: str | None
    revision: int
    blocked_by: tuple[int, ...]
    waits_for: tuple[int, ...]
    result: str | None


def shown(team: Team, task: Task, event_at: Callable[[int], e.Event | None]) -> TeamTask:
    """`event_at` reads the lead's stream."""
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


def find(team: Team, task_id: int) -> Task:
    if (task := team.tasks.get(task_id)) is None:
        raise NotFound(f"there is no task {task_id}; the board has {len(team.tasks)}")
    return task


def create(
    seat: Seat, subject: str, description: str, blocked_by: Sequence[int], owner: str | None
) -> Task:
    seat.check_enabled()
    _check_cleared(seat)
    task_id = len(seat.team.tasks) + 1
    if task_id > (limit := seat.limits.team_tasks):
        raise LimitExceeded(f"the board is full: team_tasks is {limit}")
    created = e.TaskCreated(
        task=task_id,
        subject=subject,
        description=description,
        blocked_by=_dependencies(seat.team, task_id, blocked_by),
        owner=_reserved_for(seat, owner) if owner else None,
        by=seat.agent.id,
    )
    seat.open()
    return _commit(seat, created)


def update(
    seat: Seat,
    task_id: int,
    revision: int,
    *,
    subject: str | None,
    description: str | None,
    blocked_by: Sequence[int] | None,
    owner: str | None,
) -> Task:
    """What is None stays. An empty `owner` ends a reservation."""
    _check_cleared(seat)
    task = _unfinished(seat, task_id, revision)
    _check_own(seat, task)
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
        else _dependencies(seat.team, task.id, blocked_by),
        owner=task.owner if owner is None else _reserved_for(seat, owner),
        by=seat.agent.id,
    )
    return _commit(seat, updated)


def claim(seat: Seat, task_id: int, revision: int | None) -> Task:
    task = _unfinished(seat, task_id, revision)
    if task.owner and (task.status == "in_progress" or task.owner != seat.agent.id):
        how = "claimed by" if task.status == "in_progress" else "reserved for"
        raise TaskUnavailable(f"task {task.id} is {how} {seat.name_of(task.owner)}")
    if blockers := seat.team.blockers(task):
        raise TaskUnavailable(f"task {task.id} waits for task {', '.join(map(str, blockers))}")
    _check_not_halted(seat, seat.agent)
    claimed = e.TaskClaimed(task=task.id, revision=task.revision + 1, owner=seat.agent.id)
    return _commit(seat, claimed)


def complete(seat: Seat, task_id: int, revision: int | None, result: str) -> Task:
    _check_cleared(seat)
    task = _unfinished(seat, task_id, revision)
    if (task.status, task.owner) != ("in_progress", seat.agent.id):
        raise NotAllowed(f"only the member that has claimed task {task.id} may complete it")
    if not seat.leads:
        seat.tell(seat.lead, TaskResult(task_id=task.id), result, wake=False)
    completed = e.TaskCompleted(
        task=task.id, revision=task.revision + 1, owner=seat.agent.id, result=result
    )
    return _commit(seat, completed)


def give_up(seat: Seat, task_id: int, revision: int | None) -> Task:
    task = _unfinished(seat, task_id, revision)
    _check_own(seat, task)
    if task.owner is None:
        raise TaskUnavailable(f"task {task.id} has no owner")
    return _commit(seat, _released(task, "given-up", seat.agent.id))


def release_all(seat: Seat, owner: str, reason: e.ReleaseReason) -> tuple[int, ...]:
    tasks = seat.team.held_by(owner)
    for task in tasks:
        seat.tree.emit(seat.lead, _released(task, reason, None))
    return tuple([task.id for task in tasks])


def offer(seat: Seat) -> None:
    """Wakes one idle teammate for each task that can be claimed and that nobody is about to.

    A teammate hears of a task once, and again only after it has completed another or that task has
    been released. So a team that claims nothing goes quiet.
    """
    team, tree = seat.team, seat.tree
    if not (ready := team.ready()):
        return
    busy = {task.owner for task in team.tasks.values() if task.status == "in_progress"}
    free = [each for each in seat.teammates() if each.id not in busy and _takes_work(each)]
    unowned = {task.id for task in ready if task.owner is None}
    looking = [each for each in free if each.run and unowned & {*team.offered.get(each.id, ())}]
    unsought = len(unowned) - len(looking)
    for agent in free:
        if agent.run:
            continue
        own = [task for task in ready if task.owner == agent.id]
        anyones = [t for t in ready if t.owner is None and agent.id not in t.given_up_by]
        told = set(team.offered.get(agent.id, ()))
        tasks = sorted(own + anyones if unsought > 0 else own, key=lambda task: task.id in told)
        if tasks and tasks[0].id not in told:
            with suppress(BudgetExceeded):  # A run's end or a new budget offers again.
                _wake_for(Seat(tree, seat.lead, seat.lead), agent, tasks[:OFFERED_AT_ONCE])
                unsought -= not own


def _takes_work(agent: Agent) -> bool:
    return agent.teammate_state in ("working", "idle")


def _wake_for(lead: Seat, agent: Agent, tasks: Sequence[Task]) -> None:
    lead.check_can_wake([agent])
    task_ids = tuple([task.id for task in tasks])
    lead.tree.emit(lead.agent, e.TaskOffered(to=agent.id, tasks=task_ids))
    lines = (f"{task.id}: {' '.join(task.subject.split())}" for task in tasks)
    lead.tell(agent, TaskOffer(tasks=task_ids), "\n".join(lines))


def _commit(
    seat: Seat,
    event: e.TaskCreated | e.TaskUpdated | e.TaskClaimed | e.TaskCompleted | e.TaskReleased,
) -> Task:
    seat.tree.emit(seat.lead, event)
    offer(seat)
    return seat.team.tasks[event.task]


def _released(task: Task, reason: e.ReleaseReason, by: str | None) -> e.TaskReleased:
    return e.TaskReleased(
        task=task.id, revision=task.revision + 1, owner=task.owner or "", reason=reason, by=by
    )


def _unfinished(seat: Seat, task_id: int, revision: int | None) -> Task:
    seat.check_open()
    task = find(seat.team, task_id)
    if revision not in (None, task.revision):
        raise StaleRevision(
            f"task {task.id} is at revision {task.revision}, not {revision}; read it again"
        )
    if task.status == "completed":
        raise TaskUnavailable(f"task {task.id} is completed")
    return task


def _dependencies(team: Team, task_id: int, blocked_by: Sequence[int]) -> tuple[int, ...]:
    wanted = tuple(dict.fromkeys(blocked_by))
    for each in wanted:
        if each != task_id:
            find(team, each)
    if wanted and (task_id in team.tasks or task_id in wanted):  # Nothing waits for a new task.
        graph = {each.id: each.blocked_by for each in team.tasks.values()} | {task_id: wanted}
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = " waits for ".join(map(str, reversed(error.args[1])))
            raise InvalidInput(f"that would be a dependency cycle: task {cycle}") from None
    return wanted


def _reserved_for(seat: Seat, name: str) -> str | None:
    if not seat.leads:
        raise NotAllowed("only the lead reserves a task for somebody")
    if not name:
        return None
    _check_not_halted(seat, member := seat.member(name))
    return member.id


def _check_not_halted(seat: Seat, member: Agent) -> None:
    if member.is_teammate and member.parked:
        raise TaskUnavailable(f"{seat.name_of(member.id)} is stopped, and can own no task")


def _check_own(seat: Seat, task: Task) -> None:
    if task.owner and task.owner != seat.agent.id and not seat.leads:
        raise NotAllowed(f"task {task.id} belongs to {seat.name_of(task.owner)}")


def _check_cleared(seat: Seat) -> None:
    if seat.agent.phase.plan != "free":
        raise NotAllowed("until its plan is approved, a teammate may only claim and release tasks")
