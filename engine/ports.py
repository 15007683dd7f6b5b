"""Everything that the engine needs from the outside world."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence, Set
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypeVar

from ..domain.decisions.tool_calls.approvals import Approval
from ..domain.events.codec import Row
from ..domain.presets.preset import Preset
from ..domain.values.authority import Layer
from ..domain.values.base import JsonObject
from ..domain.values.definitions import Memory
from ..domain.values.model_calls import Request, Response
from ..domain.values.permission_rules import Subject
from ..domain.values.resources import Checkout, McpToolListing, ReleaseOutcome, ResourceKind
from ..domain.values.tools import Hook, HookAnswer, McpServer, ToolSpec
from ..domain.values.usage import Usage
from ..projections.tables import ProjectionStore

Deps = TypeVar("Deps", covariant=True)


class Model(Protocol):
    @property
    def name(self) -> str:
        """What presets call this model."""

    @property
    def priced(self) -> bool:
        """Whether its responses say what they cost."""

    @property
    def context_tokens(self) -> int | None:
        """The size of its context, if that is known."""

    async def respond(self, request: Request, on_text: Callable[[str], None]) -> Response:
        """Makes exactly one call, or raises `ModelFailure`. The engine does the retrying.

        Calls `on_text` with each piece of text as it streams in, and with "" for any other sign of
        life, so that the engine can tell a slow answer from a silent one.
        """

    async def close(self) -> None:
        """Releases the connections that this adapter opened."""


def _nothing(path: Path) -> bool:
    return False


@dataclass(frozen=True, slots=True)
class Confinement:
    """Where a built-in tool, a hook or an MCP server works, and what confines it.

    `token` marks every process that is started, and `env` names the variables to pass on.
    `protected` holds real paths: the store, and the files and folders that set policy.
    A search skips the files that `conceals`.
    """

    workspace: Path | None = None
    token: str = ""
    env: tuple[str, ...] = ()
    sandbox: bool = False
    protected: tuple[Path, ...] = ()
    memory: Memory | None = None
    conceals: Callable[[Path], bool] = _nothing


@dataclass(frozen=True, slots=True)
class Context(Generic[Deps]):
    """What a tool may know about its call. `idempotency_key` stays the same if it is repeated."""

    deps: Deps
    metadata: Mapping[str, Any]
    root_id: str
    agent_id: str
    idempotency_key: str
    workspace: Path | None
    _confinement: Confinement = field(default=Confinement(), repr=False)


class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    async def call(self, arguments: JsonObject, context: Context[Any]) -> str:
        """The text for the model. Any exception becomes an error result."""


class Task(Protocol):
    """What a provider is to do, and how it tells of its work. Use it on the event loop only."""

    @property
    def prompt(self) -> str: ...

    @property
    def workspace(self) -> Path | None: ...

    @property
    def agent_id(self) -> str: ...

    @property
    def env(self) -> Mapping[str, str]:
        """For the processes that it starts: scrubbed, and marked so that none is left behind."""

    def identify(self, external_id: str) -> None:
        """Records what the other side calls this run."""

    def stream(self, text: str) -> None:
        """A piece of a message. The pieces are the partial output of a run that is cut short."""

    def say(self, text: str) -> None:
        """Records a whole message, in place of the pieces so far."""

    def did(self, tool: str, arguments: Mapping[str, Any]) -> None:
        """Records something that it did."""

    def spend(self, usage: Usage) -> None:
        """Adds to what the run has used."""

    async def ask(self, tool: str, arguments: Mapping[str, Any]) -> bool:
        """Whether it may make a call, by the rules and the approver of its tree."""


class Provider(Protocol):
    @property
    def run(self) -> Callable[[Task], Awaitable[str]]:
        """Returns the answer, or raises `ProviderFailure`. Cancelling it stops the work."""


class Capabilities(Protocol):
    """What decisions may know of the models and tools at hand."""

    def missing(self, root: str, preset: Preset) -> Sequence[str]: ...

    def priced(self, root: str, model: str) -> bool: ...

    def context_tokens(self, root: str, model: str) -> int | None: ...

    def has_approver(self) -> bool: ...

    def missing_elsewhere(self, root: str, preset: Preset) -> Sequence[str]: ...


class NoCapabilities:
    """The abilities of a head that has no engine behind it."""

    def missing(self, root: str, preset: Preset) -> Sequence[str]:
        return ["an engine"]

    missing_elsewhere = missing

    def priced(self, root: str, model: str) -> bool:
        return False

    def context_tokens(self, root: str, model: str) -> int | None:
        return None

    def has_approver(self) -> bool:
        return False


# Only True approves, and "always", which also approves the like of it for the whole tree.
Approver: TypeAlias = Callable[[Approval], Awaitable[bool | Literal["always"]]]


@dataclass(frozen=True, slots=True)
class ResourceRequest:
    """A resource as its host needs to know it. `site.token` is its id in the ledger.

    For a worktree, `site.workspace` is where it is made from, and `checkout` the one that exists.
    """

    kind: ResourceKind
    agent_id: str
    confinement: Confinement
    server: McpServer | None = None
    checkout: Checkout | None = None


class Host(Protocol):
    """This machine: its files, its managed policy and the programs that agents own on it."""

    @property
    def name(self) -> str: ...

    @property
    def protected(self) -> tuple[Path, ...]:
        """The store, and the files that set policy for the whole machine."""

    def reaches(self, folder: str) -> bool: ...

    def managed(self) -> Sequence[Layer]: ...

    def subjects(
        self, tool: ToolSpec, arguments: JsonObject, workspace: str | None
    ) -> Sequence[Subject]:
        """Never raises: what cannot be made out is `UNKNOWN`."""

    def objection(self, tool: str, arguments: JsonObject, confinement: Confinement) -> str | None:
        """Why the file tool of this name would refuse the call's path, if it would."""

    def environment(self, names: Iterable[str], token: str) -> Mapping[str, str]: ...

    async def acquire(self, request: ResourceRequest) -> Checkout | McpToolListing:
        """Leaves nothing behind if it raises. Copes with an earlier attempt that was killed."""

    async def release(self, request: ResourceRequest) -> ReleaseOutcome:
        """Is safe to repeat, also in another process."""

    async def call(self, request: ResourceRequest, tool: str, arguments: JsonObject) -> str:
        """Calls a tool of an MCP server that has been acquired."""

    async def run_hook(
        self, hook: Hook, payload: JsonObject, confinement: Confinement
    ) -> HookAnswer: ...

    def abandon(self, tokens: Iterable[str]) -> None:
        """Begins to end these programs, whose run is no longer this engine's."""

    async def close(self) -> None:
        """Waits until the abandoned programs have ended."""


@dataclass(frozen=True, slots=True)
class Station:
    """An engine to start for one agent. `token` marks its processes, and gives it its id."""

    kind: ResourceKind
    root: str
    agent_id: str
    token: str


class Launcher(Protocol):
    def missing(
        self, preset: Preset, tools: Mapping[str, Tool | None], model: Model | None
    ) -> Sequence[str]:
        """What it takes to run the preset where that is placed, with what runs it here."""

    def roots(self) -> Collection[str]:
        """Of the trees in which it has stations."""

    def want_worker(self) -> None:
        """A remote run has been found with no owner."""

    async def start(self, station: Station) -> None:
        """Returns once that engine is alive and able. Leaves nothing behind if it raises."""

    async def end(self, token: str) -> None:
        """Is safe to repeat, also in another process."""

    async def close(self) -> None:
        """Has each of its stations suspend its run and leave."""


class OutputChecker(Protocol):
    def check(self, schema: JsonObject, value: Any) -> None:
        """Raises `InvalidInput`, with a reason for the model, unless the value fits."""


class Store(ProjectionStore, Protocol):
    """Blocking. Every method raises `StoreUnavailable` if the database fails."""

    def reading(self) -> AbstractContextManager[None]:
        """A consistent view that blocks no writer."""

    def writing(self) -> AbstractContextManager[int]:
        """Holds the write lock, gives the last position, and commits to disk on leaving."""

    def append(self, rows: Sequence[Row]) -> None: ...

    def positions(self, within: str, after: int, limit: int) -> list[int]:
        """Of the events of the subtree with this path, in order."""

    def rows_at(self, positions: Sequence[int]) -> list[Row]: ...

    def blank(self, rows: Sequence[Row]) -> None:
        """Puts these in the place of the rows that they were `blanked` from."""

    def forget(self, within: str) -> None:
        """Removes the subtree with this path from every projection."""

    def scrub(self) -> None:
        """Outside any transaction: clears the store's files of what blanked rows held."""


class TextChannel(Protocol):
    """Text between engines, with no promise that it arrives."""

    async def exchange(
        self, sent: Sequence[tuple[str, str]], roots: Set[str], seconds: float
    ) -> list[str]:
        """Sends each text to its root's watchers, and waits a while for others' about `roots`."""

    async def close(self) -> None: ...


class Liveness(Protocol):
    """Which engines are alive. It says when a takeover may be tried; the run id is the fence."""

    def join(self, engine: str, on_change: Callable[[int | None], None]) -> None:
        """Keeps `engine` alive until `leave`.

        `on_change` is called, from any thread, with the log's last position when that has moved,
        and with None when the store cannot be reached.
        """

    def leave(self, engine: str) -> None: ...

    def alive(self) -> frozenset[str]:
        """Called inside one of the store's transactions."""


@dataclass(frozen=True, slots=True)
class Ports:
    """The store and the machine. Sleeping and threads go through the running event loop.

    `location` is where another process would find the store, if one can.
    """

    store: Store
    liveness: Liveness
    store_thread: Executor
    now: Callable[[], float]
    random_bytes: Callable[[int], bytes]
    host: Host
    location: str | None = None
    text_channel: TextChannel | None = None
