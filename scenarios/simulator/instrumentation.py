"""Wraps the engine's models, tools, providers and host, to add crash points, faults and notes.

The notes record each effect that happens and each acknowledgement that the program receives. A
wrapper reads the log's position before its first crash point, so that an effect's note holds the
position at which the engine started the effect, even if the process is then frozen.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from ...domain.decisions.tool_calls.approvals import Approval
from ...domain.errors import MissingDependency
from ...domain.presets.providers import ProviderSpec
from ...domain.values.base import JsonObject
from ...domain.values.hooks import Hook, HookAnswer
from ...domain.values.model_calls import ModelFailure, Request, Response
from ...domain.values.resources import Checkout, McpToolListing, ReleaseOutcome
from ...domain.values.tools import ToolSpec
from ...domain.values.usage import NO_USAGE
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
from ..fake_host import FakeHost, Worktrees
from .notes import Note
from .process import SimulatedProcess, with_output_point
from .watched_commands import WatchedCommands, WatchedWaits

# With the fault `tool-timeout`, a tool hangs for this many virtual seconds.
HANG_SECONDS = 120.0


@dataclass(frozen=True, slots=True)
class Parts:
    """The instrumented ports and classes from which a simulated process builds its engine."""

    ports: AbstractAsyncContextManager[Ports]
    catalog_type: Callable[..., Catalog]
    runtime_type: Callable[..., Runtime]
    # Whether an earlier process of this trial was crashed or told to shut down.
    is_after_crash: bool


# A session opens an engine that is built from the parts, runs the program until the engine has no
# more work, and closes the engine.
ProgramSession: TypeAlias = Callable[[Parts], Awaitable[Any]]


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
        return await with_output_point(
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
        token = claim.confinement.token
        if not process.replaced:
            process.note(Note("acquire", position, claim.agent_id, token, claim.kind))
        try:
            await process.effect_point("output", f"after acquiring {claim.kind}")
        except asyncio.CancelledError:
            # A real host ends the server if a halt cancels the connecting.
            if claim.server:
                self.abandon([token])
            raise
        return acquired

    async def release(self, claim: ResourceRequest) -> ReleaseOutcome:
        process, position = self._process, self._process.position
        await process.effect_point("cleanup", f"before releasing {claim.kind}")
        process.note(Note("release", position, claim.agent_id, claim.confinement.token, claim.kind))
        await process.effect_point("cleanup", f"after releasing {claim.kind}")
        return await super().release(claim)

    async def call(self, claim: ResourceRequest, tool: str, arguments: JsonObject) -> ToolOutput:
        await self._process.effect_point("launch", f"before {tool}")
        return await with_output_point(
            self._process, super().call(claim, tool, arguments), f"after {tool}"
        )

    async def run_hook(self, hook: Hook, given: HookInput, confinement: Confinement) -> HookAnswer:
        process, position = self._process, self._process.position
        await process.effect_point("launch", "before a hook")
        if not process.replaced:
            process.note(Note("hook", position, given.agent_id, confinement.token, hook.event))
        return await with_output_point(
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
        return await with_output_point(
            process, self._answer(request, on_text), "after a model call"
        )

    async def _answer(self, request: Request, on_text: Callable[[str], None]) -> Response:
        if self._process.has_fault("model-busy", "the model is busy"):
            raise ModelFailure("busy", "a simulated rate limit", retry_after=1)
        if self._process.has_fault("model-refusal", "the model refuses"):
            return Response((), NO_USAGE, "refusal", self.name, self.name)
        return await self._model.respond(request, on_text)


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
        calling = self._tool.call if spec.builtin else self._call_with_faults
        return await with_output_point(process, calling(arguments, context), f"after {spec.name}")

    async def _call_with_faults(
        self, arguments: JsonObject, context: Context[Any]
    ) -> str | ToolOutput:
        process, name = self._process, self.spec.name
        if process.has_fault("tool-error", f"{name} raises before its effect"):
            raise ConnectionError("a simulated fault")
        await self._hang_if_planned(f"{name} hangs before its effect")
        with process.inside_tool(name, self._tool.__module__ or ""):
            output = await self._tool.call(arguments, context)
        await self._hang_if_planned(f"{name} hangs after its effect")
        if process.has_fault("tool-lost-answer", f"{name} raises after its effect"):
            raise ConnectionError("a simulated fault")
        return output

    async def _hang_if_planned(self, what: str) -> None:
        if self._process.has_fault("tool-timeout", what):
            await asyncio.sleep(HANG_SECONDS)
            raise TimeoutError(f"no answer came in {HANG_SECONDS:g} s")


class _WatchedProvider:
    """Wraps an outside provider, to note each run and put a crash point before and after it."""

    def __init__(self, process: SimulatedProcess, provider: Provider) -> None:
        self._process, self._provider = process, provider

    async def run(self, task: Task) -> str:
        process, position = self._process, self._process.position
        await process.effect_point("launch", "before a provider")
        process.note(Note("provider", position, task.agent_id))
        return await with_output_point(process, self._provider.run(task), "after a provider")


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


def watched(
    process: SimulatedProcess, ports: AbstractAsyncContextManager[Ports], *, is_after_crash: bool
) -> Parts:
    """Returns the parts for an engine that reports its crash points and notes to `process`."""
    runtime_type = partial(
        Runtime,
        commands_type=partial(WatchedCommands, process),
        waits_type=partial(WatchedWaits, process),
    )
    return Parts(ports, partial(WatchedCatalog, process), runtime_type, is_after_crash)
