"""What a program holds: an open engine, a root in it, and that root's children."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar, Unpack, overload

from . import batches
from .adapters.models.connect import ModelLike
from .children import Child, ChildOptions, Children
from .domain import approvals, driving
from .domain.approvals import Approval
from .domain.authority import Policy
from .domain.errors import InvalidInput, NotFound
from .domain.events import OPERATOR
from .domain.messages import cut
from .domain.resources import Placement
from .domain.results import DIAGNOSTIC_BYTES, Result
from .domain.settings import Settings
from .domain.tools import Effect, ToolSpec
from .domain.tree import Scope
from .domain.usage import Budget
from .domain.waits import Answer, last_result
from .engine.head import Head
from .engine.intake import LONGEST_NAME
from .engine.orphans import Orphan
from .engine.runtime import Runtime
from .engine.watching import TextDelta
from .inputs import Inputs, Prompt, ToolLike, as_tools, seconds, validating
from .lent_tools import ModelTool
from .projections import listing, mailbox
from .projections.entries import AgentRow
from .projections.erasures import Erasure
from .projections.feed import Event
from .projections.holdings import pending_approvals
from .projections.mailbox import Mail
from .projections.tables import PAGE
from .recording import Recorder
from .surroundings import over
from .teams import Team

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Recovery:
    """The results of the roots whose trees were finished, and the runs that were left untouched."""

    results: tuple[Result[Any], ...]
    skipped: tuple[Orphan, ...]


class Engine:
    """Made by `retinue.open`."""

    def __init__(
        self, runtime: Runtime, inputs: Inputs, defaults: Settings, configured: Policy | None
    ) -> None:
        self._runtime, self._inputs, self._defaults = runtime, inputs, defaults
        self._configured, self._recorder = configured, Recorder(runtime)

    async def root(
        self,
        name: str,
        *,
        instructions: str | None = None,
        model: ModelLike | None = None,
        tools: Iterable[ToolLike] | None = None,
        policy: Policy | None = None,
        agent_type: str | None = None,
        budget: Budget | None = None,
        metadata: Mapping[str, Any] | None = None,
        max_depth: int | None = None,
        placement: Placement | None = None,
        team: bool | None = None,
        coordinator: bool | None = None,
        create: bool = True,
    ) -> "Root":
        """Creates the root of this name, or reopens it and recovers its tree.

        A setting that is given takes effect from the root's next turn. One that neither this call
        nor `open` gives stays as it was stored.
        """
        intake = self._inputs.intake
        intake.verbatim(name, "a root's name")
        if agent_type is not None:
            roster = self._defaults.roster_or(None)
            model = model or roster.named(intake.name(agent_type, "agent_type")).model
        own_model = None if model is None else await self._inputs.model(model)
        own_tools = None if tools is None else as_tools(tools)
        given = {
            "instructions": instructions and intake.text(instructions, "instructions"),
            "model": own_model and own_model.name,
            "tools": None if own_tools is None else [intake.spec(tool.spec) for tool in own_tools],
            "metadata": None if metadata is None else intake.json_object(metadata, "metadata"),
            "max_depth": max_depth,
            "placement": placement,
            "team": team,
            "coordinator": coordinator,
            "agent_type": agent_type,
            "policy": policy and over(self._configured, self._inputs.policy(policy)),
        }
        with validating():
            changes = {key: value for key, value in given.items() if value is not None}
            settings = Settings.model_validate(dict(self._defaults) | changes)
            budget = None if budget is None else Budget.model_validate(budget)
        root_id = await self._runtime.open_root(
            name, settings, budget, own_model, own_tools or (), create=create
        )
        specs = await self._runtime.query(lambda head: driving.tools(head, root_id))
        return Root(root_id, name, self._runtime, self._inputs, specs.values(), self._recorder)

    async def recover(self) -> Recovery:
        """Continues every run that has no live engine, and returns when that work is done."""
        runtime = self._runtime
        found = await runtime.recoverer.survey()
        trees = dict.fromkeys(orphan.root_id for orphan in found if not orphan.reason)
        before = await runtime.query(lambda head: {root: last_result(head, root) for root in trees})
        found = await runtime.recoverer.recover()
        for root in trees:
            await runtime.see_through(root)

        def results(head: Head) -> Iterator[Result[Any] | None]:
            for root in trees:
                if (result := last_result(head, root)) != before[root]:
                    yield result
                else:  # A root that a program drives has no run, so its children stand for it.
                    children = [
                        o.agent_id for o in found if head.directory.get(o.agent_id).parent == root
                    ]
                    yield from (last_result(head, child) for child in children)

        ended = await runtime.query(lambda head: tuple(filter(None, results(head))))
        return Recovery(ended, tuple(orphan for orphan in found if orphan.reason))

    async def approvals(self, root: "Root | str | None" = None) -> list[Approval]:
        """The calls and plans that wait for an answer: all, or those of a root, name or id."""
        return await self._runtime.query(
            lambda head: pending_approvals(head.store, None if root is None else _found(root, head))
        )

    async def approve(
        self,
        approval_id: str,
        *,
        by: str = OPERATOR,
        reason: str | None = None,
        always: bool = False,
    ) -> None:
        """With `always`, the like of the call needs no approval in its tree from now on."""
        await self._answer(approval_id, by, reason, approved=True, always=always)

    async def deny(
        self, approval_id: str, *, by: str = OPERATOR, reason: str | None = None
    ) -> None:
        await self._answer(approval_id, by, reason, approved=False)

    async def erase(
        self, root: "Root | str", *, by: str = OPERATOR, reason: str | None = None
    ) -> Erasure:
        """Removes for good the content of a tree that has no run. `by` and `reason` stay."""
        return await self._runtime.erase(partial(_found, root), *self._who_and_why(by, reason))

    async def _answer(
        self, approval_id: str, by: str, reason: str | None, *, approved: bool, always: bool = False
    ) -> None:
        answer = approvals.Answer(approved, *self._who_and_why(by, reason), bool(always))
        await self._runtime.answer(_id(approval_id), answer)

    def _who_and_why(self, by: str, reason: str | None) -> tuple[str, str | None]:
        intake = self._inputs.intake
        reason = None if reason is None else cut(intake.text(reason, "reason"), DIAGNOSTIC_BYTES)
        return intake.name(by, "by"), reason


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
        self, prompt: Prompt, *, output_type: type[T], key: str | None = None, by: str | None = None
    ) -> Result[T]: ...
    @overload
    async def run(
        self,
        prompt: Prompt,
        *,
        output_type: Any = None,
        key: str | None = None,
        by: str | None = None,
    ) -> Result[Any]: ...
    async def run(
        self,
        prompt: Prompt,
        *,
        output_type: Any = None,
        key: str | None = None,
        by: str | None = None,
    ) -> Result[Any]:
        """Has the root's model answer the prompt, and returns once the whole tree is quiet."""
        request = self._inputs.prompt(prompt, output_type, key, by)
        await self._runtime.check_runnable(self.id)
        message_id = await self._runtime.send(OPERATOR, self.id, request)
        return self._typed(
            await self._runtime.result(self.id, message_id, patient=False), output_type
        )

    async def submit(
        self,
        prompt: Prompt,
        *,
        output_type: Any = None,
        key: str | None = None,
        by: str | None = None,
    ) -> str:
        """Commits a prompt for any engine to answer, and returns its message id."""
        return await self._runtime.send(
            OPERATOR, self.id, self._inputs.prompt(prompt, output_type, key, by)
        )

    async def result(
        self, message_id: str, *, timeout: float | None = None, output_type: Any = None
    ) -> Result[Any]:
        """Waits, from any process, for the result of a prompt or a follow-up."""
        answer = await self._runtime.result(self.id, _id(message_id), seconds(timeout))
        return self._typed(answer, output_type)

    @overload
    async def delegate(
        self, prompt: Prompt, *, output_type: type[T], **options: Unpack[ChildOptions]
    ) -> Result[T]: ...
    @overload
    async def delegate(
        self, prompt: Prompt, *, output_type: Any = None, **options: Unpack[ChildOptions]
    ) -> Result[Any]: ...
    async def delegate(
        self, prompt: Prompt, *, output_type: Any = None, **options: Unpack[ChildOptions]
    ) -> Result[Any]:
        """Runs a one-shot child and returns its result. The root's model hears nothing of it."""
        child = await self._children.start("foreground", prompt, output_type, options)
        return self._typed(await self._runtime.wait(self.id, child.id, patient=False), output_type)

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

        async def run(key: str, prompt: Prompt) -> Result[Any]:
            label = options.get("label") or key.strip()[:LONGEST_NAME] or None
            own: ChildOptions = {**options, "key": key, "label": label}
            return await self.delegate(prompt, output_type=output_type, **own)

        left, most = await self._runtime.batch_room(self.id)
        under_way = (self._runtime.wait(self.id, child) for child in left)
        concurrency = min(concurrency, most or concurrency)
        items = batches.paced(batches.pairs(prompts), run, concurrency, under_way)
        async with aclosing(items):
            async for item in items:
                yield item

    async def start_job(
        self, prompt: Prompt, *, output_type: Any = None, **options: Unpack[ChildOptions]
    ) -> Child:
        """Starts a one-shot child in the background."""
        return await self._children.start("job", prompt, output_type, options)

    async def spawn(
        self, prompt: Prompt, *, output_type: Any = None, **options: Unpack[ChildOptions]
    ) -> Child:
        """Starts a child in the background that can be messaged again."""
        return await self._children.start("continuable", prompt, output_type, options)

    async def send_message(self, agent_id: str, message: Prompt, *, key: str | None = None) -> str:
        """Gives a continuable child a follow-up, and returns the message's id."""
        return await self._runtime.send(
            self.id, _id(agent_id), self._inputs.prompt(message, key=key)
        )

    async def wait(
        self, agent_id: str, timeout: float | None = None, *, output_type: Any = None
    ) -> Result[Any]:
        """The agent's result, once it has dealt with every message that it had before this call."""
        return self._typed(
            await self._runtime.wait(self.id, _id(agent_id), seconds(timeout)), output_type
        )

    async def interrupt(self, agent_id: str | None = None) -> bool:
        """Ends the current turn of a descendant, or of the root. Says whether there was one."""
        if agent_id is None:
            return await self._runtime.interrupt(self.id, OPERATOR, self.id)
        return await self._runtime.interrupt(self.id, self.id, _id(agent_id))

    async def stop(self, agent_id: str | None = None) -> None:
        """Stops a descendant and all below it, or the whole tree. Returns once they have ended."""
        if agent_id in (None, self.id):
            await self._runtime.stop(self.id, OPERATOR, self.id)
        else:
            await self._runtime.stop(self.id, self.id, _id(agent_id))

    async def list_agents(
        self, scope: Scope = "children", *, after: str | None = None, limit: int | None = None
    ) -> list[AgentRow]:
        """Children in creation order, or descendants in pre-order. `after` is an agent's id."""
        if scope not in ("children", "descendants"):
            raise InvalidInput(f'scope is "children" or "descendants", not {scope!r}')
        _check_limit(limit)
        after = None if after is None else _id(after)

        def rows(head: Head) -> list[AgentRow]:
            directory, alive = head.directory, head.alive()
            selection = listing.below(
                directory, self.id, scope, after=after, limit=min(limit or PAGE, PAGE)
            )
            return [entry.shown(alive) for entry in islice(directory.select(selection), limit)]

        return await self._runtime.query(rows)

    async def set_budget(self, budget: Budget | None = None, **bounds: float | None) -> None:
        """Replaces the tree's budget with a `Budget`, or with one made of the keywords."""
        with validating():
            budget = Budget.model_validate({**dict(budget or ()), **bounds})
        await self._runtime.set_budget(self.id, budget)

    async def set_model(self, model: ModelLike, agent_id: str | None = None) -> None:
        """Gives the root, or a continuable descendant, another model from its next turn."""
        agent, connected = _id(agent_id or self.id), await self._inputs.model(model)
        await self._runtime.set_model(self.id, agent, connected, by_name=isinstance(model, str))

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
        effect: Effect = "execute",
        idempotent: bool = False,
        output_type: Any = None,
    ) -> T: ...
    @overload
    async def record(
        self,
        key: str,
        function: Callable[..., T],
        *arguments: Any,
        effect: Effect = "execute",
        idempotent: bool = False,
        output_type: Any = None,
    ) -> T: ...
    async def record(
        self,
        key: str,
        function: Callable[..., Any],
        *arguments: Any,
        effect: Effect = "execute",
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
            lambda head: mailbox.unread(head.store, head.agent(self.id), limit)
        )

    async def acknowledge(self, *message_ids: str) -> None:
        await self._runtime.acknowledge(self.id, [_id(each) for each in message_ids])

    def _typed(self, answer: Answer, output_type: Any) -> Result[Any]:
        result, schema = answer
        if result.structured is None:
            return result
        return replace(
            result,
            structured=self._inputs.output_types.typed(result.structured, schema, output_type),
        )


def _found(root: Root | str, head: Head) -> str:
    """The id of a root that is given as itself, by its id or by its name."""
    name = root.id if isinstance(root, Root) else _id(root)
    if entry := head.directory.find(name) or listing.root_named(head.directory, name):
        return entry.id
    raise NotFound(f"there is no root {name[:80]!r}")


def _id(value: object) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"an id is text, such as child.id, not {type(value).__name__}")
    return value


def _check_limit(limit: object) -> None:
    if limit is not None:
        _check_count(limit, "limit", 1)


def _check_count(number: object, what: str, least: int) -> None:
    if not (isinstance(number, int) and least <= number < 2**63):
        raise InvalidInput(f"{what} must be a whole number, at least {least}")
