"""What a running tool is given: the facts about its call, and the means to wait."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar, overload

from ..domain.errors import Unsupported
from ..domain.values.definitions import Memory
from ..domain.values.messages import Attachment
from ..domain.values.results import Result
from ..domain.values.subjects import Subject
from ..domain.values.tools import ToolEffectKind

Deps = TypeVar("Deps", covariant=True)
T = TypeVar("T")


def _nothing(path: Path) -> bool:
    return False


def _unchanged(text: str) -> str:
    return text


@dataclass(frozen=True, slots=True)
class Confinement:
    """The folder in which a built-in tool, a hook or an MCP server works, and its limits there.

    `token` marks every process that is started, and `env` names the variables to pass on.
    `protected` holds the real paths of the store, and of the files and folders that set policy. A
    search skips the files for which `conceals` returns true. `read_only` holds those commands of a
    call of `Bash` that must be run in such a way that they can only read. `skills` holds the real
    folders of the agent's skills, which `Read` may enter. `redact` hides the secrets in a text.
    """

    workspace: Path | None = None
    token: str = ""
    env: tuple[str, ...] = ()
    sandbox: bool = False
    protected: tuple[Path, ...] = ()
    memory: Memory | None = None
    conceals: Callable[[Path], bool] = _nothing
    read_only: tuple[Subject, ...] = ()
    skills: tuple[Path, ...] = ()
    redact: Callable[[str], str] = _unchanged


class Waiting(Protocol):
    """The work behind the methods of a `Context`, which describes each of them."""

    def tracking_tasks(self) -> AbstractContextManager[None]:
        """Makes the tasks that the block starts count as tasks of the tool."""

    async def ask(self, text: str, output_type: Any, timeout: Any, key: str | None) -> Any: ...

    async def receive(self, name: str, output_type: Any, timeout: Any, key: str | None) -> Any: ...

    async def sleep(self, seconds: float, key: str | None) -> None: ...

    async def delegate(self, prompt: Any, output_type: Any, options: Any) -> Result[Any]: ...

    async def record(
        self,
        key: str,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        effect: ToolEffectKind | None,
        idempotent: bool,
        output_type: Any,
    ) -> Any: ...


@dataclass(frozen=True, slots=True)
class Context(Generic[Deps]):
    """The facts about its call that a tool can ask for, and the waits that it can make.

    `idempotency_key` stays the same if the call is repeated after a crash or a wait.

    The waits are `ask`, `receive`, `sleep` and `delegate`. They are in the log, and so survive
    restarts and deploys. A tool that only waits is put to rest: its waits raise `Suspended`. When a
    wait ends, **the tool runs again from its start**, and its earlier waits return what they
    returned before. Put whatever must not happen again, or may differ next time, in `record`.

    Only an async tool with `effect="read"` or `idempotent=True` may use these five methods. Any
    other gets `Unsupported`. A wait is found again by its `key`, which belongs to this call. The
    default key comes from the wait's arguments, so pass a key if those can change.
    """

    deps: Deps
    metadata: Mapping[str, Any]
    root_id: str
    agent_id: str
    idempotency_key: str
    workspace: Path | None
    _confinement: Confinement = field(default=Confinement(), repr=False)
    _waiting: Waiting | None = field(default=None, repr=False, compare=False)

    @overload
    async def ask(
        self, question: str, *, timeout: float | None = None, key: str | None = None
    ) -> str: ...
    @overload
    async def ask(
        self,
        question: str,
        *,
        output_type: type[T],
        timeout: float | None = None,
        key: str | None = None,
    ) -> T: ...
    @overload
    async def ask(
        self,
        question: str,
        *,
        output_type: object,
        timeout: float | None = None,
        key: str | None = None,
    ) -> Any: ...
    async def ask(
        self,
        question: str,
        *,
        output_type: Any = str,
        timeout: float | None = None,
        key: str | None = None,
    ) -> Any:
        """Asks a person, and returns the answer that `Engine.answer` or `retinue answer` gives.

        `output_type` is a type that pydantic can validate, or a JSON Schema. Raises `WaitTimeout`
        if there is no answer after `timeout` seconds.
        """
        return await self._waits().ask(question, output_type, timeout, key)

    @overload
    async def receive(
        self,
        name: str,
        *,
        output_type: type[T],
        timeout: float | None = None,
        key: str | None = None,
    ) -> T: ...
    @overload
    async def receive(
        self,
        name: str,
        *,
        output_type: object = None,
        timeout: float | None = None,
        key: str | None = None,
    ) -> Any: ...
    async def receive(
        self,
        name: str,
        *,
        output_type: Any = None,
        timeout: float | None = None,
        key: str | None = None,
    ) -> Any:
        """Waits for the signal with this name, and returns its value. See `Root.signal`.

        Raises `WaitTimeout` after `timeout` seconds, and `InvalidInput` if a signal that came
        before the wait does not fit `output_type`.
        """
        return await self._waits().receive(name, output_type, timeout, key)

    async def sleep(self, seconds: float, *, key: str | None = None) -> None:
        """Waits until `seconds` have passed since the call first came to this sleep."""
        await self._waits().sleep(seconds, key)

    @overload
    async def delegate(
        self, prompt: str | Sequence[str | Attachment], *, output_type: type[T], **options: Any
    ) -> Result[T]: ...
    @overload
    async def delegate(
        self,
        prompt: str | Sequence[str | Attachment],
        *,
        output_type: object = None,
        **options: Any,
    ) -> Result[Any]: ...
    async def delegate(
        self, prompt: str | Sequence[str | Attachment], *, output_type: Any = None, **options: Any
    ) -> Result[Any]:
        """Runs a one-shot child of the calling agent, and returns the child's `Result`.

        The child is started once, counts in the agent's budget, and is stopped if this call ends
        first. The options and the errors are those of `Root.delegate`, without `retry_failed`. A
        repeated `key` returns the first child's result even if the prompt has changed.
        """
        return await self._waits().delegate(prompt, output_type, options)

    @overload
    async def record(
        self,
        key: str,
        function: Callable[..., Awaitable[T]],
        *arguments: Any,
        effect: ToolEffectKind | None = None,
        idempotent: bool = False,
        output_type: Any = None,
    ) -> T: ...
    @overload
    async def record(
        self,
        key: str,
        function: Callable[..., T],
        *arguments: Any,
        effect: ToolEffectKind | None = None,
        idempotent: bool = False,
        output_type: Any = None,
    ) -> T: ...
    async def record(
        self,
        key: str,
        function: Callable[..., Any],
        *arguments: Any,
        effect: ToolEffectKind | None = None,
        idempotent: bool = False,
        output_type: Any = None,
    ) -> Any:
        """Calls `function(*arguments)` once for this key and this tool call, like `Root.record`.

        `effect` is the tool's own by default, and a greater one raises `NotAllowed`. If the step
        began before and left no result, it runs again only if it reads or is `idempotent`.
        Otherwise this raises `OutcomeUnknown`.
        """
        return await self._waits().record(key, function, arguments, effect, idempotent, output_type)

    def _tracking_tasks(self) -> AbstractContextManager[None]:
        return self._waiting.tracking_tasks() if self._waiting else nullcontext()

    def _waits(self) -> Waiting:
        if self._waiting is None:
            raise Unsupported("this Context was not made by an engine, so it cannot wait")
        return self._waiting
