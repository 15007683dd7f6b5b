"""A program's handle on one tree."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from dataclasses import replace
from itertools import islice
from types import EllipsisType
from typing import Any, TypeVar, Unpack, overload

from ..adapters.models.connect import ModelLike
from ..domain.decisions.context import Scope
from ..domain.decisions.waits import ResultWithSchema
from ..domain.errors import InvalidInput, validating
from ..domain.events import OPERATOR
from ..domain.values.results import Result
from ..domain.values.tools import ToolEffectKind, ToolSpec
from ..domain.values.usage import Budget
from ..engine.commit.store_view import StoreView
from ..engine.commit.watchers import TextDelta
from ..engine.inputs.sanitizer import LONGEST_NAME
from ..engine.runtime import Runtime
from ..projections.directory import listing
from ..projections.directory.entries import AgentRow
from ..projections.tables import PAGE
from ..projections.views import mailbox
from ..projections.views.events import Event
from ..projections.views.mailbox import Mail
from . import batches
from .arguments import Inputs, PromptLike, as_id, seconds
from .children import Child, ChildOptions, Children
from .model_tools import ModelTool
from .recorded_steps import Recorder
from .team import Team

T = TypeVar("T")


class Root:
    """The top of one tree. It reaches nothing in any other.

    Every method returns once what it did is on disk. Cancelling one only stops the waiting.
    """

    def __init__(
        self,
        root_id: str,
        name: str,
        runtime: Runtime,
        inputs: Inputs,
        specs: Iterable[ToolSpec],
        recorder: Recorder,
    ) -> None:
        self.id, self.name = root_id, name
        self._runtime, self._inputs, self._specs = runtime, inputs, tuple(specs)
        self._children, self._recorder = Children(root_id, runtime, inputs), recorder
        self.team = Team(self._children)

    def __repr__(self) -> str:
        return f"Root(id={self.id!r}, name={self.name!r})"

    @overload
    async def run(
        self,
        prompt: PromptLike,
        *,
        output_type: type[T],
        key: str | None = None,
        by: str | None = None,
    ) -> Result[T]: ...
    @overload
    async def run(
        self,
        prompt: PromptLike,
        *,
        output_type: Any = None,
        key: str | None = None,
        by: str | None = None,
    ) -> Result[Any]: ...
    async def run(
        self,
        prompt: PromptLike,
        *,
        output_type: Any = None,
        key: str | None = None,
        by: str | None = None,
    ) -> Result[Any]:
        """Has the root's model answer the prompt, and returns once the whole tree is quiet."""
        request = self._inputs.prompt(prompt, output_type, key, by)
        await self._runtime.waits.check_runnable(self.id)
        message_id = await self._runtime.commands.send(OPERATOR, self.id, request)
        return self._typed_result(
            await self._runtime.waits.result(self.id, message_id, patient=False), output_type
        )

    async def submit(
        self,
        prompt: PromptLike,
        *,
        output_type: Any = None,
        key: str | None = None,
        by: str | None = None,
    ) -> str:
        """Commits a prompt for any engine to answer, and returns its message id."""
        return await self._runtime.commands.send(
            OPERATOR, self.id, self._inputs.prompt(prompt, output_type, key, by)
        )

    async def result(
        self, message_id: str, *, timeout: float | None = None, output_type: Any = None
    ) -> Result[Any]:
        """Waits, from any process, for the result of a prompt or a follow-up."""
        answer = await self._runtime.waits.result(self.id, as_id(message_id), seconds(timeout))
        return self._typed_result(answer, output_type)

    @overload
    async def delegate(
        self, prompt: PromptLike, *, output_type: type[T], **options: Unpack[ChildOptions]
    ) -> Result[T]: ...
    @overload
    async def delegate(
        self, prompt: PromptLike, *, output_type: Any = None, **options: Unpack[ChildOptions]
    ) -> Result[Any]: ...
    async def delegate(
        self, prompt: PromptLike, *, output_type: Any = None, **options: Unpack[ChildOptions]
    ) -> Result[Any]:
        """Runs a one-shot child and returns its result. The root's model hears nothing of it."""
        child = await self._children.start("foreground", prompt, output_type, options)
        return self._typed_result(
            await self._runtime.waits.wait(self.id, child.id, patient=False), output_type
        )

    async def delegate_many(
        self,
        prompts: batches.Prompts,
        concurrency: int = 10,
        *,
        output_type: Any = None,
        **options: Unpack[ChildOptions],
    ) -> AsyncGenerator[tuple[str, Result[Any]], None]:
        """Delegates each prompt under its key, and yields the key and the result as each ends."""
        _check_count(concurrency, "concurrency", 1)
        if options.get("key") is not None:
            raise InvalidInput("each prompt has its own key, so delegate_many takes none")

        async def run(key: str, prompt: PromptLike) -> Result[Any]:
            label = options.get("label") or key.strip()[:LONGEST_NAME] or None
            item_options: ChildOptions = {**options, "key": key, "label": label}
            return await self.delegate(prompt, output_type=output_type, **item_options)

        unawaited, max_running = await self._runtime.waits.batch_room(self.id)
        already_running = (self._runtime.waits.wait(self.id, child) for child in unawaited)
        concurrency = min(concurrency, max_running or concurrency)
        items = batches.run_concurrently(
            batches.keyed_prompts(prompts), run, concurrency, already_running
        )
        async with aclosing(items):
            async for item in items:
                yield item

    async def start_job(
        self, prompt: PromptLike, *, output_type: Any = None, **options: Unpack[ChildOptions]
    ) -> Child:
        """Starts a one-shot child in the background."""
        return await self._children.start("job", prompt, output_type, options)

    async def spawn(
        self, prompt: PromptLike, *, output_type: Any = None, **options: Unpack[ChildOptions]
    ) -> Child:
        """Starts a child in the background that can be messaged again."""
        return await self._children.start("continuable", prompt, output_type, options)

    async def send_message(
        self, agent_id: str, message: PromptLike, *, key: str | None = None
    ) -> str:
        """Gives a continuable child a follow-up, and returns the message's id."""
        return await self._runtime.commands.send(
            self.id, as_id(agent_id), self._inputs.prompt(message, key=key)
        )

    async def wait(
        self, agent_id: str, timeout: float | None = None, *, output_type: Any = None
    ) -> Result[Any]:
        """The agent's result, once it has dealt with every message that it had before this call."""
        return self._typed_result(
            await self._runtime.waits.wait(self.id, as_id(agent_id), seconds(timeout)), output_type
        )

    async def interrupt(self, agent_id: str | EllipsisType = ...) -> bool:
        """Ends the current turn of a descendant, or of the root. Says whether there was one."""
        if agent_id is ...:
            return await self._runtime.commands.interrupt(self.id, OPERATOR, self.id)
        return await self._runtime.commands.interrupt(self.id, self.id, as_id(agent_id))

    async def stop(self, agent_id: str | EllipsisType = ...) -> None:
        """Stops a descendant and all below it, or the whole tree. Returns once they have ended."""
        if agent_id in (..., self.id):
            await self._runtime.commands.stop(self.id, OPERATOR, self.id)
        else:
            await self._runtime.commands.stop(self.id, self.id, as_id(agent_id))

    async def list_agents(
        self, scope: Scope = "children", *, after: str | None = None, limit: int | None = None
    ) -> list[AgentRow]:
        """Children in creation order, or descendants in pre-order. `after` is an agent's id."""
        if scope not in ("children", "descendants"):
            raise InvalidInput(f'scope is "children" or "descendants", not {scope!r}')
        _check_limit(limit)
        after = None if after is None else as_id(after)

        def rows(view: StoreView) -> list[AgentRow]:
            directory, alive = view.directory, view.alive()
            selection = listing.below(
                directory, self.id, scope, after=after, limit=min(limit or PAGE, PAGE)
            )
            return [entry.shown(alive) for entry in islice(directory.select(selection), limit)]

        return await self._runtime.query(rows)

    async def set_budget(self, budget: Budget | None = None, **bounds: float | None) -> None:
        """A `Budget` replaces the tree's. A keyword changes only its bound, which None lifts."""
        if budget is None and not bounds:
            raise InvalidInput("set_budget needs a Budget or a bound; Budget() lifts them all")
        with validating():
            all_bounds = {} if budget is None else dict(Budget.model_validate(budget))
            given = Budget.model_validate(all_bounds | bounds)
        await self._runtime.commands.set_budget(self.id, given.model_dump(exclude_unset=True))

    async def set_model(self, model: ModelLike, agent_id: str | None = None) -> None:
        """Gives the root, or a continuable descendant, another model from its next turn."""
        agent, connected = as_id(agent_id or self.id), await self._inputs.model(model)
        await self._runtime.commands.set_model(
            self.id, agent, connected, by_name=isinstance(model, str)
        )

    def watch(self, after: int = 0) -> AsyncGenerator[Event | TextDelta, None]:
        """The tree's events past a position, and then new ones as they come, with streamed text."""
        _check_count(after, "after", 0)
        return self._runtime.watch(self.id, after)

    @overload
    async def record(
        self,
        key: str,
        function: Callable[..., Awaitable[T]],
        *arguments: Any,
        effect: ToolEffectKind = "execute",
        idempotent: bool = False,
        output_type: Any = None,
    ) -> T: ...
    @overload
    async def record(
        self,
        key: str,
        function: Callable[..., T],
        *arguments: Any,
        effect: ToolEffectKind = "execute",
        idempotent: bool = False,
        output_type: Any = None,
    ) -> T: ...
    async def record(
        self,
        key: str,
        function: Callable[..., Any],
        *arguments: Any,
        effect: ToolEffectKind = "execute",
        idempotent: bool = False,
        output_type: Any = None,
    ) -> Any:
        """Calls the function unless the key has a result, and returns the result as stored.

        Raises `OutcomeUnknown` if it was begun before and is not safe to repeat.
        """
        return await self._recorder.record(
            self.id, key, function, arguments, effect, idempotent, output_type
        )

    def tools(self) -> list[ModelTool]:
        """The tools that delegate and steer, for a loop of your own to offer its model."""
        return [ModelTool(spec, self.id, self._runtime) for spec in self._specs]

    async def inbox(self, *, limit: int | None = None) -> list[Mail]:
        """Reports, notices and a team's messages, oldest first. Each stays until acknowledged."""
        _check_limit(limit)
        return await self._runtime.query(
            lambda view: mailbox.unread(view.store, view.agent(self.id), limit)
        )

    async def acknowledge(self, *message_ids: str) -> None:
        await self._runtime.commands.acknowledge(self.id, [as_id(each) for each in message_ids])

    def _typed_result(self, answer: ResultWithSchema, output_type: Any) -> Result[Any]:
        result, schema = answer
        if result.structured is None:
            return result
        return replace(
            result,
            structured=self._inputs.output_types.typed(result.structured, schema, output_type),
        )


def _check_limit(limit: object) -> None:
    if limit is not None:
        _check_count(limit, "limit", 1)


def _check_count(number: object, what: str, minimum: int) -> None:
    if not (isinstance(number, int) and minimum <= number < 2**63):
        raise InvalidInput(f"{what} must be a whole number, at least {minimum}")
