"""Defines `Team`, a program's handle on the team that a root leads."""

from collections.abc import Sequence
from typing import Any, Unpack

from pydantic import TypeAdapter

from ..domain.decisions.teams.board import TeamTask
from ..domain.decisions.teams.membership import TeamMembership
from ..domain.decisions.teams.messaging import LEAD, same_name
from ..domain.errors import InvalidInput, NotAllowed
from ..domain.values.base import JsonObject
from ..projections.views.teams import TeamStatus, read_task, read_team
from .arguments import PromptLike, key_digest, seconds
from .children import Child, ChildOptions, Children

_TASK = TypeAdapter(TeamTask)


class Team:
    """A program's handle on a root's team: its teammates, their mail and their board of tasks.

    Get it as `Root.team`, from a root that was opened with `team=True`. The handle acts as the
    lead, and `acting_as` gives a handle that acts as a teammate. The permission rules that apply to
    a member's model do not apply to these calls. A call that the member's role does not permit
    raises `NotAllowed`.

    A `key` makes a call safe to repeat: a repeated call changes nothing and returns the first
    call's answer. The same key with different arguments raises `KeyConflict`.

    A method that takes a task's `revision` raises `StaleRevision` if the task has changed since
    that revision. Mail, a request or an answer raises `BudgetExceeded` if it would wake a teammate
    that the budget does not allow to run.
    """

    def __init__(self, children: Children, member: str = LEAD) -> None:
        self._children, self._member = children, member
        self._root = children.root_id
        self._runtime = children.runtime
        self._inputs = children.inputs

    def __repr__(self) -> str:
        return f"Team(root_id={self._root!r}, member={self._member!r})"

    def acting_as(self, name: str) -> "Team":
        """Returns a handle on the same team that acts with the rights of the named teammate.

        The name is not looked up until you use the handle to change something.
        """
        return Team(self._children, self._inputs.sanitizer.name(name, "name"))

    async def spawn_teammate(
        self,
        name: str,
        prompt: PromptLike,
        *,
        plan_required: bool = False,
        **options: Unpack[ChildOptions],
    ) -> Child:
        """Starts a teammate, and returns its `Child`. Only the lead may call this method.

        It takes the options of `Root.spawn`, except for `label`, because the name is the label.
        With `plan_required`, the teammate must have a plan approved before it changes anything.

        Raises `InvalidInput` if the name is malformed or taken, `LimitExceeded` if the team is
        full, and `Unsupported` if the root was not opened with `team=True`.
        """
        if not same_name(self._member, LEAD):
            raise NotAllowed("only a team's lead may call spawn_teammate")
        if options.get("label") is not None:
            raise TypeError("spawn_teammate takes no label, because a teammate's label is its name")
        options["label"] = self._inputs.sanitizer.name(name, "name").strip()
        membership = TeamMembership(plan_required=bool(plan_required))
        return await self._children.start("continuable", prompt, None, options, membership)

    async def message(self, to: str, message: str, *, key: str | None = None) -> list[str]:
        """Sends mail to team members, and returns the id of each recipient's message.

        `to` is a teammate's name, `"lead"`, or `"*"` for all the other members. Raises `NotFound`
        if no member has that name.
        """
        return list(
            (await self._call_tool("team_message", key, to=to, message=message))["message_ids"]
        )

    async def status(self) -> TeamStatus:
        """Returns the team's `TeamStatus`: its teammates, its tasks and the lead's unread mail."""
        return await self._runtime.query(lambda view: read_team(view.store, view.agent(self._root)))

    async def task(self, task_id: int) -> TeamTask:
        """Returns the task with this id, or raises `NotFound`."""
        if not isinstance(task_id, int):
            raise InvalidInput(f"task_id must be an integer, not {type(task_id).__name__}")
        return await self._runtime.query(
            lambda view: read_task(view.store, view.agent(self._root), task_id)
        )

    async def create_task(
        self,
        subject: str,
        description: str = "",
        *,
        blocked_by: Sequence[int] = (),
        owner: str | None = None,
        key: str | None = None,
    ) -> TeamTask:
        """Adds a task to the board, and returns the task.

        The task cannot be claimed until the tasks in `blocked_by` are completed. `owner` reserves
        the task for the named member, which only the lead may do.

        Raises `NotFound` for an unknown task or member, and `LimitExceeded` if the board is full.
        """
        fields = {"description": description, "blocked_by": blocked_by, "owner": owner}
        return await self._call_task_tool("task_create", key, subject=subject, **fields)

    async def update_task(
        self,
        task_id: int,
        *,
        revision: int,
        subject: str | None = None,
        description: str | None = None,
        blocked_by: Sequence[int] | None = None,
        owner: str | None = None,
        key: str | None = None,
    ) -> TeamTask:
        """Changes a task, and returns the updated task.

        A field that is None keeps its value. `owner` reserves the task for a member, and an empty
        string ends the reservation. Only the lead may pass `owner`, or change another member's
        task.

        Raises `TaskUnavailable` if the task is completed, or if you pass `owner` or `blocked_by`
        while it is in progress. Raises `InvalidInput` if the dependencies would form a cycle.
        """
        texts = {"subject": subject, "description": description, "owner": owner}
        return await self._call_task_tool(
            "task_update", key, task_id=task_id, revision=revision, blocked_by=blocked_by, **texts
        )

    async def claim_task(
        self, task_id: int, *, revision: int | None = None, key: str | None = None
    ) -> TeamTask:
        """Makes this member the owner of a task, and returns the task, which is now in progress.

        Raises `TaskUnavailable` if the task is already claimed or completed, is reserved for
        another member, or waits for another task. If several members try at once, only one
        succeeds.
        """
        return await self._call_task_tool("task_claim", key, task_id=task_id, revision=revision)

    async def complete_task(
        self, task_id: int, result: str = "", *, revision: int | None = None, key: str | None = None
    ) -> TeamTask:
        """Completes a task with this `result`, and returns the task.

        Raises `NotAllowed` unless this member has claimed the task, and `TaskUnavailable` if the
        task is already completed.
        """
        return await self._call_task_tool(
            "task_complete", key, task_id=task_id, result=result, revision=revision
        )

    async def release_task(
        self, task_id: int, *, revision: int | None = None, key: str | None = None
    ) -> TeamTask:
        """Removes a task's owner, so that the task can be claimed again, and returns the task.

        A teammate may release only its own tasks, and the lead may release any task. Raises
        `TaskUnavailable` if the task has no owner or is completed.
        """
        return await self._call_task_tool("task_release", key, task_id=task_id, revision=revision)

    async def submit_plan(self, plan: str, *, key: str | None = None) -> str:
        """Submits a teammate's plan for the lead's approval, and returns the request's id.

        Call it on a handle from `acting_as`. Raises `NotAllowed` if the teammate needs no plan
        approved, or if its previous plan has no answer yet.
        """
        return str((await self._call_tool("submit_plan", key, plan=plan))["request_id"])

    async def answer_plan(
        self, request_id: str, *, approve: bool, reason: str = "", key: str | None = None
    ) -> None:
        """Approves or refuses a teammate's plan. Only the lead may call this method.

        Raises `NotFound` if there is no such request, and `ApprovalSettled` if the request has
        already been answered or withdrawn.
        """
        await self._call_tool(
            "answer_plan", key, request_id=request_id, approve=approve, reason=reason
        )

    async def request_shutdown(self, name: str, reason: str = "", *, key: str | None = None) -> str:
        """Asks a teammate to shut down, and returns the request's id.

        The teammate's answer arrives in the lead's inbox. Only the lead may call this method.
        Raises `NotAllowed` if the teammate is stopped, or has not answered an earlier request.
        """
        answer = await self._call_tool("request_shutdown", key, name=name, reason=reason)
        return str(answer["request_id"])

    async def answer_shutdown(
        self, request_id: str, *, approve: bool, reason: str = "", key: str | None = None
    ) -> None:
        """Answers a request that this teammate shut down. Call it on a handle from `acting_as`.

        A teammate that approves leaves the team at once. A refusal without a `reason` raises
        `InvalidInput`. Raises `NotFound` if the teammate was sent no such request, and
        `ApprovalSettled` if the request has already been answered or withdrawn.
        """
        await self._call_tool(
            "answer_shutdown", key, request_id=request_id, approve=approve, reason=reason
        )

    async def wait(self, timeout: float | None = None) -> TeamStatus:
        """Waits until no agent in the tree has a run, and returns the team's status.

        Tasks may still be pending at that point. Raises `WaitTimeout` after `timeout` seconds.
        """
        await self._runtime.waits.quiet(self._root, seconds(timeout))
        return await self.status()

    async def close(self) -> None:
        """Closes the team, and returns when its teammates have ended.

        Closing stops the teammates that have not shut down, refuses all unanswered requests and
        releases the members' tasks. Only the lead may call this method. Adding a teammate or a task
        afterwards opens a new team.
        """
        await self._call_tool("close_team", None)
        await self._runtime.recoverer.recover([self._root])
        for teammate in (await self.status()).teammates:
            await self._runtime.waits.stopped(self._root, teammate.agent_id)

    async def _call_task_tool(self, tool: str, key: str | None, /, **arguments: Any) -> TeamTask:
        return _TASK.validate_python(await self._call_tool(tool, key, **arguments))

    async def _call_tool(self, tool: str, key: str | None, /, **arguments: Any) -> JsonObject:
        """Calls one of the team's tools in this member's name, and returns the tool's answer."""
        sanitized = self._inputs.sanitizer.json_object(arguments, "the input")
        return await self._runtime.commands.call_team_tool(
            self._root, self._member, tool, sanitized, key_digest(key)
        )
