"""A root's team, as a program holds it."""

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
    """`Root.team`. It acts as the lead, free of the rules that bind the lead's model.

    With a `key` that was used before, a call does nothing and gets the first call's answer.
    """

    def __init__(self, children: Children, member: str = LEAD) -> None:
        self._children, self._member = children, member
        self._root = children.root_id
        self._runtime = children.runtime
        self._inputs = children.inputs

    def __repr__(self) -> str:
        return f"Team(root_id={self._root!r}, member={self._member!r})"

    def acting_as(self, name: str) -> "Team":
        """The same team, with the rights of one teammate."""
        return Team(self._children, self._inputs.sanitizer.name(name, "name"))

    async def spawn_teammate(
        self,
        name: str,
        prompt: PromptLike,
        *,
        plan_required: bool = False,
        **options: Unpack[ChildOptions],
    ) -> Child:
        """Takes the options of `Root.spawn`, but for `label`."""
        if not same_name(self._member, LEAD):
            raise NotAllowed("only a team's lead may call spawn_teammate")
        if options.get("label") is not None:
            raise TypeError("a teammate's label is its name")
        options["label"] = self._inputs.sanitizer.name(name, "name").strip()
        membership = TeamMembership(plan_required=bool(plan_required))
        return await self._children.start("continuable", prompt, None, options, membership)

    async def message(self, to: str, message: str, *, key: str | None = None) -> list[str]:
        """To a name, `lead` or `*`. Returns the id of each recipient's message."""
        return list(
            (await self._call_tool("team_message", key, to=to, message=message))["message_ids"]
        )

    async def status(self) -> TeamStatus:
        return await self._runtime.query(lambda view: read_team(view.store, view.agent(self._root)))

    async def task(self, task_id: int) -> TeamTask:
        if not isinstance(task_id, int):
            raise InvalidInput(f"a task's id is a number, not {type(task_id).__name__}")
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
        """What is None stays as it is. An empty `owner` ends a reservation."""
        texts = {"subject": subject, "description": description, "owner": owner}
        return await self._call_task_tool(
            "task_update", key, task_id=task_id, revision=revision, blocked_by=blocked_by, **texts
        )

    async def claim_task(
        self, task_id: int, *, revision: int | None = None, key: str | None = None
    ) -> TeamTask:
        """Raises `TaskUnavailable` for all but one of those who try."""
        return await self._call_task_tool("task_claim", key, task_id=task_id, revision=revision)

    async def complete_task(
        self, task_id: int, result: str = "", *, revision: int | None = None, key: str | None = None
    ) -> TeamTask:
        return await self._call_task_tool(
            "task_complete", key, task_id=task_id, result=result, revision=revision
        )

    async def release_task(
        self, task_id: int, *, revision: int | None = None, key: str | None = None
    ) -> TeamTask:
        return await self._call_task_tool("task_release", key, task_id=task_id, revision=revision)

    async def submit_plan(self, plan: str, *, key: str | None = None) -> str:
        """Returns the request's id."""
        return str((await self._call_tool("submit_plan", key, plan=plan))["request_id"])

    async def answer_plan(
        self, request_id: str, *, approve: bool, reason: str = "", key: str | None = None
    ) -> None:
        await self._call_tool(
            "answer_plan", key, request_id=request_id, approve=approve, reason=reason
        )

    async def request_shutdown(self, name: str, reason: str = "", *, key: str | None = None) -> str:
        """Returns the request's id. The answer comes to the lead's inbox."""
        answer = await self._call_tool("request_shutdown", key, name=name, reason=reason)
        return str(answer["request_id"])

    async def answer_shutdown(
        self, request_id: str, *, approve: bool, reason: str = "", key: str | None = None
    ) -> None:
        await self._call_tool(
            "answer_shutdown", key, request_id=request_id, approve=approve, reason=reason
        )

    async def wait(self, timeout: float | None = None) -> TeamStatus:
        """Until no agent of the tree has a run."""
        await self._runtime.waits.quiet(self._root, seconds(timeout))
        return await self.status()

    async def close(self) -> None:
        """Stops those who have not shut down, and returns once they have ended."""
        await self._call_tool("close_team", None)
        await self._runtime.recoverer.recover([self._root])
        for teammate in (await self.status()).teammates:
            await self._runtime.waits.stopped(self._root, teammate.agent_id)

    async def _call_task_tool(self, tool: str, key: str | None, /, **arguments: Any) -> TeamTask:
        return _TASK.validate_python(await self._call_tool(tool, key, **arguments))

    async def _call_tool(self, tool: str, key: str | None, /, **arguments: Any) -> JsonObject:
        sanitized = self._inputs.sanitizer.json_object(arguments, "the input")
        return await self._runtime.commands.command(
            self._root, self._member, tool, sanitized, key_digest(key)
        )
