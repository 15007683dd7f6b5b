"""Wraps the engine's ports, commands and waits, to add crash points and to write notes.

The notes record each effect that happens and each acknowledgement that the program receives. A
wrapper reads the log's position before its first crash point, so that an effect's note holds the
position at which the engine started the effect, even if the process is then frozen.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from ...adapters.store.database import Database
from ...adapters.store.sql import SqlStore
from ...domain.decisions import delegation, mail, resuming, waits
from ...domain.decisions.tool_calls.approvals import Approval, ApprovalAnswer
from ...domain.errors import MissingDependency
from ...domain.events import CallMade, RecordStarted
from ...domain.events.codec import Row
from ...domain.presets.providers import ProviderSpec
from ...domain.values.base import JsonObject
from ...domain.values.hooks import Hook, HookAnswer
from ...domain.values.model_calls import Request, Response
from ...domain.values.resources import Checkout, McpToolListing, ReleaseOutcome
from ...domain.values.tools import ToolSpec
from ...engine.commands import Commands
from ...engine.inputs.catalog import Catalog
from ...engine.ports import (
    Confinement,
    Context,
    HookInput,
    Model,
    Ports,
    Provider,
    ResourceRequest,
    Task,
    Tool,
    ToolOutput,
)
from ...engine.runtime import Runtime
from ...engine.waits import Waits
from ...projections.views.erasures import Erasure
from ..fake_host import FakeHost, Worktrees

T = TypeVar("T")

# The kinds of crash point, which only group the counts in a report. These names are keys in JSON
# output, and docs/guides/simulation.md defines them.
KINDS = (
    "registration",
    "launch",
    "transcript append",
    "terminal status",
    "output",
    "cleanup",
    "notification",
)
# The kind of a commit comes from the first entry here that matches any of its events. A commit that
# matches no entry has the kind "launch".
_KIND_OF_EVENT = {
    "agent.spawned": "registration",
    "notice": "notification",
    "report.sent": "notification",
    "run.halted": "cleanup",
    "run.abandoned": "cleanup",
    "resource.releasing": "cleanup",
    "resource.released": "cleanup",
    "run.ended": "terminal status",
    "model.responded": "transcript append",
    "context.replaced": "transcript append",
    "record.finished": "transcript append",
    "provider.progressed": "transcript append",
    "provider.finished": "transcript append",
    "tool.finished": "transcript append",
    "message.accepted": "transcript append",
}


class Note(NamedTuple):
    """An effect, an acknowledgement or a fault that the simulator observed.

    `position` is the position of the log's last event at that time.
    """

    what: Literal[
        "model",
        "tool",
        "provider",
        "message",
        "child",
        "result",
        "fault",
        "acquire",
        "release",
        "hook",
        "question",
        "record",
    ]
    position: int
    agent: str = ""
    # The subject is a model call's step, a tool call's idempotency key, a recorded step's key, a
    # resource's token, an approval's id, or the id that was acknowledged.
    subject: str = ""
    detail: str = ""


class SimulatedProcess(Protocol):
    """One process of the program under test, as the wrappers in this module use it."""

    # This is the position of the log's last event, as of this process's latest transaction.
    position: int
    # This is true once the process was crashed or frozen, and a new process runs the program.
    replaced: bool

    def note(self, note: Note) -> None: ...

    def commit_point(self, kind: str, *, committed: bool) -> None:
        """Marks the crash point before or after a commit.

        This may kill the process, or raise `StoreUnavailable`.
        """

    async def effect_point(self, kind: str, what: str) -> None:
        """Marks the crash point before or after an effect. This may kill or delay the process."""


@dataclass(frozen=True, slots=True)
class Parts:
    """The instrumented ports and classes from which a simulated process builds its engine."""

    ports: AbstractAsyncContextManager[Ports]
    catalog_type: Callable[..., Catalog]
    runtime_type: Callable[..., Runtime]


# A session opens an engine that is built from the parts, runs the program until the engine has no
# more work, and closes the engine.
ProgramSession: TypeAlias = Callable[[Parts], Awaitable[Any]]


class WatchedStore(SqlStore):
    """The SQL store, with a crash point before and after each commit that adds events."""

    def __init__(self, process: SimulatedProcess, database: Database) -> None:
        super().__init__(database)
        self._process = process
        self._appended: Sequence[Row] = ()

    @contextmanager
    def writing(self) -> Iterator[int]:
        with super().writing() as position:
            self._appended = ()
            self._process.position = position
            yield position
            if rows := self._appended:
                self._process.commit_point(kind := _commit_kind(rows), committed=False)
        if rows:
            self._process.position = rows[-1].position
            self._process.commit_point(kind, committed=True)

    def append(self, rows: Sequence[Row]) -> None:
        super().append(rows)
        self._appended = rows


def _commit_kind(rows: Sequence[Row]) -> str:
    """Returns the kind of crash point for the commit of these rows."""
    types = {"notice" if b'"kind":"notice"' in row.state else row.type for row in rows}
    return next((kind for each, kind in _KIND_OF_EVENT.items() if each in types), "launch")


class WatchedCatalog(Catalog):
    """A `Catalog` whose models, tools, providers and approver have crash points and write notes."""

    def __init__(self, process: SimulatedProcess, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._process = process

    def model(self, root: str | None, name: str) -> Model:
        return _WatchedModel(self._process, super().model(root, name))

    def tool(self, root: str, spec: ToolSpec) -> Tool | None:
        tool = super().tool(root, spec)
        return tool and _WatchedTool(self._process, tool)

    def provider(self, spec: ProviderSpec) -> Provider:
        if spec.kind != "python":
            raise MissingDependency("a simulation starts no programs")
        return _WatchedProvider(self._process, super().provider(spec))

    async def ask(self, approval: Approval) -> object:
        process, position = self._process, self._process.position
        await process.effect_point("launch", "before the approver is asked")
        process.note(Note("question", position, approval.agent_id, approval.id))
        return await _with_output_point(
            process, super().ask(approval), "after the approver answered"
        )


class WatchedHost(FakeHost):
    """The fake host, with crash points and notes for its resources, hooks and MCP calls.

    No note is written when a replaced process acquires a resource or runs a hook. No engine could
    prevent that or clean up after it, so the checker must not report it as a leak.
    """

    def __init__(self, process: SimulatedProcess, worktrees: Worktrees) -> None:
        super().__init__(worktrees)
        self._process = process

    async def acquire(self, claim: ResourceRequest) -> Checkout | McpToolListing:
        process, position = self._process, self._process.position
        await process.effect_point("launch", f"before acquiring {claim.kind}")
        acquired = await super().acquire(claim)
        if not process.replaced:
            process.note(
                Note("acquire", position, claim.agent_id, claim.confinement.token, claim.kind)
            )
        await process.effect_point("output", f"after acquiring {claim.kind}")
        return acquired

    async def release(self, claim: ResourceRequest) -> ReleaseOutcome:
        process, position = self._process, self._process.position
        await process.effect_point("cleanup", f"before releasing {claim.kind}")
        process.note(Note("release", position, claim.agent_id, claim.confinement.token, claim.kind))
        await process.effect_point("cleanup", f"after releasing {claim.kind}")
        return await super().release(claim)

    async def call(self, claim: ResourceRequest, tool: str, arguments: JsonObject) -> ToolOutput:
        await self._process.effect_point("launch", f"before {tool}")
        return await _with_output_point(
            self._process, super().call(claim, tool, arguments), f"after {tool}"
        )

    async def run_hook(self, hook: Hook, given: HookInput, confinement: Confinement) -> HookAnswer:
        process, position = self._process, self._process.position
        await process.effect_point("launch", "before a hook")
        if not process.replaced:
            process.note(Note("hook", position, given.agent_id, confinement.token, hook.event))
        return await _with_output_point(
            process, super().run_hook(hook, given, confinement), "after a hook"
        )

    def abandon(self, tokens: Iterable[str]) -> None:
        for token in tokens:
            self._process.note(Note("release", self._process.position, subject=token))


class _WatchedModel:
    """Wraps a model, to note each call and put a crash point before and after it."""

    def __init__(self, process: SimulatedProcess, model: Model) -> None:
        self._process, self._model = process, model
        self.name, self.endpoints, self.close = model.name, model.endpoints, model.close
        self.may_answer_empty = model.may_answer_empty
        self.context_tokens = model.context_tokens

    @property
    def unsent_calls(self) -> int:
        return self._model.unsent_calls

    async def respond(self, request: Request, on_text: Callable[[str], None]) -> Response:
        process, position = self._process, self._process.position
        await process.effect_point("launch", "before a model call")
        process.note(
            Note("model", position, request.agent_id, str(request.step), _outline(request))
        )
        return await _with_output_point(
            process, self._model.respond(request, on_text), "after a model call"
        )


class _WatchedTool:
    """Wraps a tool, to note each call and put a crash point before and after it."""

    def __init__(self, process: SimulatedProcess, tool: Tool) -> None:
        self._process, self._tool, self.spec = process, tool, tool.spec

    async def call(self, arguments: JsonObject, context: Context[Any]) -> str | ToolOutput:
        process, position, spec = self._process, self._process.position, self.spec
        await process.effect_point("launch", f"before {spec.name}")
        safety = "safe" if spec.effect == "read" or spec.idempotent else "unsafe"
        process.note(
            Note(
                "tool", position, context.agent_id, context.idempotency_key, f"{safety} {spec.name}"
            )
        )
        return await _with_output_point(
            process, self._tool.call(arguments, context), f"after {spec.name}"
        )


class _WatchedProvider:
    """Wraps an outside provider, to note each run and put a crash point before and after it."""

    def __init__(self, process: SimulatedProcess, provider: Provider) -> None:
        self._process, self._provider = process, provider

    async def run(self, task: Task) -> str:
        process, position = self._process, self._process.position
        await process.effect_point("launch", "before a provider")
        process.note(Note("provider", position, task.agent_id))
        return await _with_output_point(process, self._provider.run(task), "after a provider")


async def _with_output_point(process: SimulatedProcess, effect: Awaitable[T], what: str) -> T:
    """Awaits the effect, and then passes a crash point, whether the effect returned or raised."""
    try:
        value = await effect
    except Exception:
        await process.effect_point("output", what)
        raise
    await process.effect_point("output", what)
    return value


def _outline(request: Request) -> str:
    """Describes a request for the checker, with one word for each message.

    A word is the message's role and the ids of its tool calls or results, joined by commas.
    """
    words = []
    for message in request.messages:
        ids = [
            getattr(part, "id", None) or getattr(part, "call_id", None) for part in message.parts
        ]
        words.append(",".join([message.role, *filter(None, ids)]))
    return " ".join(words)


class WatchedCommands(Commands):
    """The engine's commands, with a note for each child and message that they acknowledge.

    A step that the program makes durable with `record` also gets a note and crash points.
    """

    def __init__(self, process: SimulatedProcess, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._process = process

    async def delegate(
        self, root: str, request: delegation.Delegation, model: Model | None = None
    ) -> str:
        await self._block_if_replaced()
        child = await super().delegate(root, request, model)
        self._process.note(Note("child", self._process.position, root, child))
        return child

    async def send(self, sender: str, recipient: str, prompt: mail.Prompt) -> str:
        await self._block_if_replaced()
        message = await super().send(sender, recipient, prompt)
        self._process.note(Note("message", self._process.position, recipient, message))
        return message

    async def resume(self, root: str, agent_id: str, key: str | None) -> resuming.Resumption:
        await self._block_if_replaced()
        agent_id, message = resumed = await super().resume(root, agent_id, key)
        process, position = self._process, self._process.position
        process.note(
            Note("message", position, agent_id, message)
            if message
            else Note("child", position, root, agent_id)
        )
        return resumed

    async def call(self, *arguments: Any, **options: Any) -> CallMade:
        await self._block_if_replaced()
        return await super().call(*arguments, **options)

    async def record(
        self, root: str, intent: RecordStarted, perform: Callable[[], Awaitable[Any]]
    ) -> Any:
        process, name = self._process, intent.name

        async def watched_perform() -> Any:
            position = process.position
            await process.effect_point("launch", f"before {name}")
            safety = "safe" if intent.repeatable else "unsafe"
            process.note(Note("record", position, root, intent.key, f"{safety} {name}"))
            return await _with_output_point(process, perform(), f"after {name}")

        await self._block_if_replaced()
        return await super().record(root, intent, watched_perform)

    async def erase(self, *arguments: Any, **options: Any) -> Erasure:
        await self._block_if_replaced()
        return await super().erase(*arguments, **options)

    async def interrupt(self, *arguments: Any, **options: Any) -> bool:
        await self._block_if_replaced()
        return await super().interrupt(*arguments, **options)

    async def stop(self, *arguments: Any, **options: Any) -> int:
        await self._block_if_replaced()
        return await super().stop(*arguments, **options)

    async def answer(self, approval_id: str, answer: ApprovalAnswer) -> None:
        await self._block_if_replaced()
        await super().answer(approval_id, answer)

    async def _block_if_replaced(self) -> None:
        """Blocks forever in a process that has been replaced.

        Only the newest process may give commands. After a thaw, the old process's engine continues
        its work, but its program must not.
        """
        if self._process.replaced:
            await asyncio.Event().wait()


class WatchedWaits(Waits):
    """The engine's waits, with a note for each result that they return to the program."""

    def __init__(self, process: SimulatedProcess, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._process = process

    async def wait(self, *arguments: Any, **options: Any) -> waits.ResultWithSchema:
        return self._note_result(await super().wait(*arguments, **options))

    async def result(self, *arguments: Any, **options: Any) -> waits.ResultWithSchema:
        return self._note_result(await super().result(*arguments, **options))

    def _note_result(self, answer: waits.ResultWithSchema) -> waits.ResultWithSchema:
        result = answer[0]
        self._process.note(
            Note("result", self._process.position, result.agent_id, result.run_id, result.status)
        )
        return answer


def watched(process: SimulatedProcess, ports: AbstractAsyncContextManager[Ports]) -> Parts:
    """Returns the parts for an engine that reports its crash points and notes to `process`."""
    runtime_type = partial(
        Runtime,
        commands_type=partial(WatchedCommands, process),
        waits_type=partial(WatchedWaits, process),
    )
    return Parts(ports, partial(WatchedCatalog, process), runtime_type)
