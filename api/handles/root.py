"""Defines `Root`, a program's handle on one tree of agents."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from itertools import islice
from types import EllipsisType
from typing import Any, TypeVar, Unpack, overload

from ..adapters.models.connect import ModelLike
from ..domain.decisions.context import Scope
from ..domain.decisions.mail import Prompt
from ..domain.errors import InvalidInput, validating
from ..domain.events import OPERATOR, RecordStarted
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
from . import batches, outside_input
from .agent_types import AgentType
from .arguments import (
    Inputs,
    PromptLike,
    Untyped,
    as_id,
    check_count,
    check_limit,
    key_digest,
    resume_key,
    seconds,
)
from .children import Child, ChildOptions, Children, OptionsOfAnyType
from .model_tools import ModelTool
from .recorded_steps import StepFunction
from .team import Team

T = TypeVar("T")


class Root:
    """A program's handle on one tree of agents. It cannot reach an agent in any other tree.

    Get a `Root` from `Engine.root` or `Engine.find`. It has an `id`, a `name` and a `team`. Use
    `run` to give the root's own model a prompt, and `delegate`, `start_job` or `spawn` to start a
    child yourself. A prompt is a string, or a list of strings and `Attachment`s.

    A method returns only after its changes are on disk. If you cancel a method's `await`, your
    program stops waiting, but the work continues. A failed run raises no exception: it gives a
    `Result` whose `error_code` names the cause.
    """

    def __init__(
        self,
        root_id: str,
        name: str,
        runtime: Runtime,
        inputs: Inputs,
        specs: Iterable[ToolSpec],
    ) -> None:
        self.id, self.name = root_id, name
        self._runtime, self._inputs, self._specs = runtime, inputs, tuple(specs)
        self._children = Children(root_id, runtime, inputs)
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
        traceparent: str | None = None,
    ) -> Result[T]: ...
    @overload
    async def run(
        self,
        prompt: PromptLike,
        *,
        output_type: Untyped = None,
        key: str | None = None,
        by: str | None = None,
        traceparent: str | None = None,
    ) -> Result[Any]: ...
    async def run(
        self,
        prompt: PromptLike,
        *,
        output_type: Any = None,
        key: str | None = None,
        by: str | None = None,
        traceparent: str | None = None,
    ) -> Result[Any]:
        """Gives the root's model a prompt, and returns the `Result` when the run has ended.

        The run completes only when none of the root's descendants is still running. The arguments
        are the same as for `submit`.

        Raises `MissingDependency` if no live engine can do the work, and otherwise the same errors
        as `submit`.
        """
        request = self._inputs.prompt(prompt, output_type, key, by, traceparent)
        await self._runtime.waits.check_runnable(self.id)
        message_id = await self._send(OPERATOR, self.id, request)
        return self._inputs.typed_result(
            await self._runtime.waits.result(self.id, message_id, patient=False), output_type
        )

    async def submit(
        self,
        prompt: PromptLike,
        *,
        output_type: Any = None,
        key: str | None = None,
        by: str | None = None,
        traceparent: str | None = None,
        steer: bool = False,
    ) -> str:
        """Commits a prompt for the root, and returns its message id without waiting for the answer.

        Any engine may answer the prompt. Pass the id to `result` to wait for the answer.

        - `output_type` is a type that pydantic can validate, or a JSON Schema. The run must end
          with a value of this type, which becomes `Result.structured`.
        - `key` makes the call idempotent: a repeated call returns the id of the first message.
        - `by` records who asked.
        - `traceparent` is a W3C traceparent header. An engine with `telemetry` puts its spans for
          this prompt in that trace. On such an engine, the default is the caller's current span.
        - With `steer`, the prompt joins the root's open turn if there is one. The model reads the
          prompt before its next call, and the prompt shares that run's result and output type.

        Raises `KeyConflict` if the key was used with another prompt or output type,
        `MissingDependency` if the root has no model, and `BudgetExceeded` if the budget is used up.
        """
        request = self._inputs.prompt(prompt, output_type, key, by, traceparent, steer=steer)
        return await self._send(OPERATOR, self.id, request)

    @overload
    async def resume(
        self, agent_id: str | None = None, *, key: str | None = None, output_type: type[T]
    ) -> Result[T]: ...
    @overload
    async def resume(
        self, agent_id: str | None = None, *, key: str | None = None, output_type: Untyped = None
    ) -> Result[Any]: ...
    async def resume(
        self, agent_id: str | None = None, *, key: str | None = None, output_type: Any = None
    ) -> Result[Any]:
        """Continues a failed, interrupted or stopped run from its last step, and returns a result.

        Without an id, it resumes the root. No finished model call or tool call is made again, and
        the earlier result stays in the log. A one-shot child goes on as a new agent, whose id is in
        the `Result`. With a `key`, a repeated call gives the same result and starts nothing.
        `output_type` is as for `result`.

        Raises `StillRunning` if the agent has a run, and `Unsupported` if its last run completed,
        if an outside provider ran it, or if it is a one-shot child that a model started. The other
        errors are those of `run` and `delegate`.
        """
        agent = self.id if agent_id is None else as_id(agent_id)
        resumed = await self._runtime.commands.resume(self.id, agent, resume_key(key))
        return self._inputs.typed_result(
            await self._runtime.waits.resumed(self.id, resumed), output_type
        )

    @overload
    async def result(
        self, message_id: str, *, timeout: float | None = None, output_type: type[T]
    ) -> Result[T]: ...
    @overload
    async def result(
        self, message_id: str, *, timeout: float | None = None, output_type: Untyped = None
    ) -> Result[Any]: ...
    async def result(
        self, message_id: str, *, timeout: float | None = None, output_type: Any = None
    ) -> Result[Any]:
        """Waits for the `Result` of a prompt or a follow-up. Any process can call this method.

        `message_id` comes from `submit` or `send_message`. In a process that has not been given the
        message's output type, pass `output_type`, or `Result.structured` is plain JSON.

        Raises `NotFound` if this tree has no such message, and `WaitTimeout` after `timeout`
        seconds. The work continues after a timeout.
        """
        answer = await self._runtime.waits.result(self.id, as_id(message_id), seconds(timeout))
        return self._inputs.typed_result(answer, output_type)

    @overload
    async def delegate(
        self, prompt: PromptLike, *, output_type: type[T], **options: Unpack[ChildOptions]
    ) -> Result[T]: ...
    @overload
    async def delegate(
        self, prompt: PromptLike, *, agent_type: AgentType[T], **options: Unpack[OptionsOfAnyType]
    ) -> Result[T]: ...
    @overload
    async def delegate(
        self, prompt: PromptLike, *, output_type: Untyped = None, **options: Unpack[ChildOptions]
    ) -> Result[Any]: ...
    async def delegate(
        self, prompt: PromptLike, *, output_type: Any = None, **options: Unpack[ChildOptions]
    ) -> Result[Any]:
        """Runs a one-shot child in the foreground, and returns the child's `Result`.

        The root's model sees neither the request nor the result. `output_type` is a type that
        pydantic can validate, or a JSON Schema, for `Result.structured`. `ChildOptions` describes
        the other options, such as `label`, `model`, `tools` and `key`.

        Raises `DepthExceeded`, `BudgetExceeded` or `AgentStopping` if the tree cannot accept the
        child now, `KeyConflict` if the key was used with a different prompt, and
        `MissingDependency` if no live engine can run the child.
        """
        child = await self._children.start("foreground", prompt, output_type, options)
        return self._inputs.typed_result(
            await self._runtime.waits.wait(self.id, child.id, patient=False), output_type
        )

    @overload
    def delegate_many(
        self,
        prompts: batches.Prompts,
        concurrency: int = 10,
        *,
        output_type: type[T],
        **options: Unpack[ChildOptions],
    ) -> AsyncGenerator[tuple[str, Result[T]], None]: ...
    @overload
    def delegate_many(
        self,
        prompts: batches.Prompts,
        concurrency: int = 10,
        *,
        agent_type: AgentType[T],
        **options: Unpack[OptionsOfAnyType],
    ) -> AsyncGenerator[tuple[str, Result[T]], None]: ...
    @overload
    def delegate_many(
        self,
        prompts: batches.Prompts,
        concurrency: int = 10,
        *,
        output_type: Untyped = None,
        **options: Unpack[ChildOptions],
    ) -> AsyncGenerator[tuple[str, Result[Any]], None]: ...
    async def delegate_many(
        self,
        prompts: batches.Prompts,
        concurrency: int = 10,
        *,
        output_type: Any = None,
        **options: Unpack[ChildOptions],
    ) -> AsyncGenerator[tuple[str, Result[Any]], None]:
        """Runs a foreground child for each prompt, and yields `(key, result)` as each child ends.

        `prompts` is a mapping from keys to prompts, or an iterable of `(key, prompt)` pairs. At
        most `concurrency` children run at a time, or fewer if the root's budget has a lower
        `max_running`. If you run the batch again, finished items are yielded from the log.

        The options are those of `delegate`, except for `key`. A child's label is its key, unless
        you pass `label`. If `delegate` raises an error for an item, no more items start, and the
        error is raised after the items in progress have been yielded.
        """
        check_count(concurrency, "concurrency", 1)
        if options.get("key") is not None:
            raise InvalidInput("delegate_many takes no key option, because each prompt has its own")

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
        """Starts a one-shot child in the background, and returns the `Child` without waiting.

        Pass the child's id to `wait` to get its result. The root's inbox also gets a notice when
        the child ends. The options, and the errors for a child that cannot be started, are the same
        as for `delegate`.
        """
        return await self._children.start("job", prompt, output_type, options)

    async def spawn(
        self, prompt: PromptLike, *, output_type: Any = None, **options: Unpack[ChildOptions]
    ) -> Child:
        """Starts a continuable child in the background, and returns the `Child` without waiting.

        Pass the child's id to `send_message` to send a follow-up, and to `wait` to get a result.
        The root's inbox gets a notice after each of the child's runs. The options, and the errors
        for a child that cannot be started, are the same as for `delegate`.
        """
        return await self._children.start("continuable", prompt, output_type, options)

    async def send_message(
        self, agent_id: str, message: PromptLike, *, key: str | None = None, steer: bool = False
    ) -> str:
        """Sends a follow-up to a direct, continuable child, and returns the message id.

        Pass the id to `result` to wait for the answer. With a `key`, a repeated call returns the id
        of the first message, or raises `KeyConflict` if the message is different.

        With `steer`, the message joins the child's open turn if there is one, and the child reads
        the message before its next model call. Even a one-shot child can be steered in this way.

        Raises `NotAllowed` if the agent is not a direct child, `Unsupported` if the child is
        one-shot, and `AgentStopping` if the child is being stopped.
        """
        request = self._inputs.prompt(message, key=key, steer=steer)
        return await self._send(self.id, as_id(agent_id), request)

    @overload
    async def wait(
        self, agent_id: str, timeout: float | None = None, *, output_type: type[T]
    ) -> Result[T]: ...
    @overload
    async def wait(
        self, agent_id: str, timeout: float | None = None, *, output_type: Untyped = None
    ) -> Result[Any]: ...
    async def wait(
        self, agent_id: str, timeout: float | None = None, *, output_type: Any = None
    ) -> Result[Any]:
        """Waits until the agent has handled the messages that it has now, and returns its `Result`.

        In a process that has not been given the agent's output type, pass `output_type`, or
        `Result.structured` is plain JSON.

        Raises `NotFound` if the agent is not in this tree or has never run, and `WaitTimeout` after
        `timeout` seconds. The work continues after a timeout.
        """
        return self._inputs.typed_result(
            await self._runtime.waits.wait(self.id, as_id(agent_id), seconds(timeout)), output_type
        )

    async def signal(
        self,
        name: str,
        value: Any = None,
        *,
        key: str | None = None,
        agent_id: str | None = None,
        by: str = OPERATOR,
    ) -> None:
        """Sends a signal to the tool that waits for `name` with `Context.receive`.

        The signal goes to the tree's oldest such wait, or to that of the agent `agent_id`. If there
        is none yet, the signal is kept for the next. With a `key`, a repeated call sends nothing,
        or raises `KeyConflict` if the signal is different. The log records `by`.

        Raises `InvalidInput` if the value does not fit the type of the wait that is open, and
        `LimitExceeded` if the tree already keeps `Limits.kept_signals` signals.
        """
        await outside_input.signal(
            self._runtime, self._inputs, self.id, name, value, key=key, agent_id=agent_id, by=by
        )

    async def interrupt(self, agent_id: str | EllipsisType = ...) -> bool:
        """Ends a descendant's current turn, and returns whether there was a turn to end.

        Without an id, it ends the root's turn. The agent's background children keep running, and
        its unread messages stay in its inbox. A one-shot child cannot be interrupted, so use `stop`
        instead. Raises `NotAllowed` if the agent is not a descendant of this root.
        """
        if agent_id is ...:
            return await self._runtime.commands.interrupt(self.id, OPERATOR, self.id)
        return await self._runtime.commands.interrupt(self.id, self.id, as_id(agent_id))

    async def stop(self, agent_id: str | EllipsisType = ...) -> None:
        """Stops an agent and its descendants, and returns when their runs have ended.

        Without an id, it stops the whole tree. The runs end as `killed`, and unread messages other
        than notices are discarded. Raises `NotAllowed` if the agent is in another tree.
        """
        if agent_id in (..., self.id):
            await self._runtime.commands.stop(self.id, OPERATOR, self.id)
        else:
            await self._runtime.commands.stop(self.id, self.id, as_id(agent_id))

    async def list_agents(
        self, scope: Scope = "children", *, after: str | None = None, limit: int | None = None
    ) -> list[AgentRow]:
        """Returns an `AgentRow` for each of the root's children or descendants.

        The scope `"children"` lists them in creation order, and `"descendants"` in pre-order. To
        read the list in pages, pass a `limit`, and pass the id of the previous page's last agent as
        `after`. Raises `NotFound` if `after` is not in this tree.
        """
        if scope not in ("children", "descendants"):
            raise InvalidInput(f'scope must be "children" or "descendants", not {scope!r}')
        check_limit(limit)
        after = None if after is None else as_id(after)

        def rows(view: StoreView) -> list[AgentRow]:
            directory, alive = view.directory, view.alive()
            selection = listing.below(
                directory, self.id, scope, after=after, limit=min(limit or PAGE, PAGE)
            )
            return [entry.shown(alive) for entry in islice(directory.select(selection), limit)]

        return await self._runtime.query(rows)

    async def set_budget(self, budget: Budget | None = None, **bounds: float | str | None) -> None:
        """Replaces the tree's budget, or changes some of its bounds.

        A `Budget` replaces the whole budget. A keyword such as `max_tokens=` changes only that
        bound, and the value None removes the bound.

        Raises `InvalidInput` if you pass neither, and `Unsupported` for a cost cap on a model with
        no known price.
        """
        if budget is None and not bounds:
            raise InvalidInput(
                "set_budget needs a Budget or a bound; pass Budget() to remove every bound"
            )
        with validating():
            all_bounds = {} if budget is None else dict(Budget.model_validate(budget))
            given = Budget.model_validate(all_bounds | bounds)
        changes = {name: value for name, value in given if name in given.model_fields_set}
        await self._runtime.commands.set_budget(self.id, changes)

    async def set_model(self, model: ModelLike, agent_id: str | None = None) -> None:
        """Gives the root, or the continuable descendant `agent_id`, another model.

        The change applies from the agent's next turn. For a root, a model that you set by name
        stays until you reopen the root with a different `model` argument than before. A model
        object stays only until the root is next reopened.

        Raises `NotFound` if the agent is not in this tree, and `Unsupported` if it is one-shot.
        """
        agent, connected = as_id(agent_id or self.id), await self._inputs.model(model)
        await self._runtime.commands.set_model(
            self.id, agent, connected, by_name=isinstance(model, str)
        )

    def watch(self, after: int = 0) -> AsyncGenerator[Event | TextDelta, None]:
        """Yields the tree's `Event`s after a position in the log, and then new events as they come.

        Use it with `async for`. While a model is writing, it also yields pieces of the text as
        `TextDelta`s. Deltas are not stored, and some may be missing. The iteration ends if the tree
        is erased, and raises `EngineClosed` if the engine closes.
        """
        check_count(after, "after", 0)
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
        """Calls `function(*arguments)` as a durable step of your own loop, and returns its result.

        If a result is already stored under `key`, that result is returned and the function is not
        called. The key alone identifies the step: the arguments are neither stored nor compared. A
        function that is not async runs in a thread.

        The result is stored as JSON, with secrets redacted. Even the first call returns the stored
        value, read back as `output_type` or else as the function's return annotation.

        If an earlier call with this key began but left no result, the function is called again only
        if `effect` is `"read"` or `idempotent` is true. Otherwise this method raises
        `OutcomeUnknown`. An exception from the function propagates, and leaves no result. Raises
        `Unsupported` if the function would have to run while the root has a run.

        If you cancel the `await`, the function goes on, and its result is stored. A closing engine
        waits for the function as long as it does for a tool call.
        """
        step = StepFunction(self._inputs.sanitizer, function, arguments, effect, output_type)
        intent = RecordStarted(
            key=key_digest(key or "") or "",
            name=step.name,
            repeatable=effect == "read" or bool(idempotent),
        )
        return step.typed(await self._runtime.commands.record(self.id, intent, step.perform))

    def tools(self) -> list[ModelTool]:
        """Returns the tools that start and control children, for your own agent loop to use.

        Offer each `ModelTool` to your model, and pass the model's arguments to the tool's `call`.
        """
        return [ModelTool(spec, self.id, self._runtime) for spec in self._specs]

    async def inbox(self, *, limit: int | None = None) -> list[Mail]:
        """Returns the root's unread reports, notices and team messages, oldest first.

        A message stays in the inbox until you pass its id to `acknowledge`, or the root's own model
        reads it.
        """
        check_limit(limit)
        return await self._runtime.query(
            lambda view: mailbox.unread(view.store, view.agent(self.id), limit)
        )

    async def acknowledge(self, *message_ids: str) -> None:
        """Marks these messages as read, which removes them from the root's inbox.

        An id that is not in the inbox is ignored, so the call is safe to repeat. Raises
        `Unsupported` while the root has a run.
        """
        await self._runtime.commands.acknowledge(self.id, [as_id(each) for each in message_ids])

    async def _send(self, sender: str, recipient: str, request: Prompt) -> str:
        await self._runtime.commands.prepare(self.id)
        return await self._runtime.commands.send(sender, recipient, request)
