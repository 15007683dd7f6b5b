"""The team aggregate: a list of teammates and a board of tasks, folded from the lead's stream."""

from dataclasses import dataclass, field
from typing import TypeAlias

from .. import events as e
from ..errors import IllegalTransition
from .lifecycle import TASK, TaskStatus

_TaskEvent: TypeAlias = e.TaskUpdated | e.TaskClaimed | e.TaskCompleted | e.TaskReleased
TeamEvent: TypeAlias = (
    e.TeammateAdded | e.MailSent | e.TaskCreated | e.TaskOffered | e.TeamClosed | _TaskEvent
)


@dataclass(slots=True)
class TaskState:
    """One task on a team's board.

    A pending task that has an `owner` is reserved for that member. The description and the result
    stay in the log, at the versions `described_at` and `completed_at` of the lead's stream.
    """

    id: int
    subject: str
    blocked_by: tuple[int, ...]
    owner: str | None
    described_at: int
    completed_at: int = 0
    status: TaskStatus = "pending"
    revision: int = 1
    given_up_by: tuple[str, ...] = ()


@dataclass(slots=True)
class TeamState:
    """A team's members and tasks."""

    closed: bool = False
    # Each teammate's name, by agent id.
    names: dict[str, str] = field(default_factory=dict)
    # The tasks that each teammate has been offered since it last completed a task.
    offered: dict[str, list[int]] = field(default_factory=dict)
    # How many messages each member has sent since a task was completed or outside input came.
    sent: dict[str, int] = field(default_factory=dict)
    tasks: dict[int, TaskState] = field(default_factory=dict)

    def blockers(self, task: TaskState) -> list[int]:
        return [each for each in task.blocked_by if self.tasks[each].status != "completed"]

    def ready(self) -> list[TaskState]:
        """The pending tasks that wait for no other task."""
        pending = (task for task in self.tasks.values() if task.status == "pending")
        return [task for task in pending if not self.blockers(task)]

    def held_by(self, agent_id: str) -> list[TaskState]:
        tasks = self.tasks.values()
        return [task for task in tasks if task.owner == agent_id and task.status != "completed"]

    def count_message(self, sender: str) -> None:
        self.sent[sender] = self.sent.get(sender, 0) + 1

    def apply(self, event: TeamEvent, version: int) -> None:
        """Folds the event at this version, or raises `IllegalTransition` and changes nothing."""
        _require(not self.closed, "it is closed")
        match event:
            case e.TeammateAdded():
                self.names[event.agent] = event.name
            case e.MailSent():
                self.count_message(event.sender)
            case e.TaskCreated():
                _require(event.task == len(self.tasks) + 1, f"task {event.task} is out of order")
                self._require_tasks(*event.blocked_by)
                task = TaskState(event.task, event.subject, event.blocked_by, event.owner, version)
                self.tasks[task.id] = task
            case e.TaskOffered():
                offered = self.offered.setdefault(event.to, [])
                offered += [each for each in event.tasks if each not in offered]
            case e.TeamClosed():
                self.closed = True
            case _:
                self._change(event, version)

    def _change(self, event: _TaskEvent, version: int) -> None:
        self._require_tasks(event.task)
        task = self.tasks[event.task]
        status = TASK.after(task.status, type(event))
        _require(event.revision == task.revision + 1, f"task {task.id} has another revision")
        match event:
            case e.TaskUpdated():
                self._require_tasks(*event.blocked_by)
                if event.owner != task.owner:
                    self._offer_again(task)
                task.subject, task.blocked_by = event.subject, event.blocked_by
                task.owner = event.owner
                task.described_at = task.described_at if event.description is None else version
            case e.TaskClaimed():
                _require(task.owner in (None, event.owner), f"task {task.id} is reserved")
                _require(not self.blockers(task), f"task {task.id} is blocked")
                task.owner = event.owner
            case e.TaskCompleted():
                _require(task.owner == event.owner, f"task {task.id} has another owner")
                task.completed_at = version
                self.offered.pop(event.owner, None)
                self.sent.clear()
            case e.TaskReleased():
                _require(task.owner == event.owner, f"task {task.id} has another owner")
                if event.by == event.owner and event.owner not in task.given_up_by:
                    task.given_up_by += (event.owner,)
                task.owner = None
                self._offer_again(task)
        task.status, task.revision = status, event.revision

    def _offer_again(self, task: TaskState) -> None:
        for offered in self.offered.values():
            if task.id in offered:
                offered.remove(task.id)

    def _require_tasks(self, *task_ids: int) -> None:
        _require(all(each in self.tasks for each in task_ids), "there is no such task")


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise IllegalTransition(f"the team refuses the event: {otherwise}")
