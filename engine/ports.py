"""The interfaces through which the engine reaches the outside world. `adapters` implements them.

The store's interface is in `store_port.py`.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence, Set
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from ..domain.decisions.tool_calls.approvals import Approval
from ..domain.presets.preset import Preset
from ..domain.values.accounts import Account
from ..domain.values.authority import Layer
from ..domain.values.base import JsonObject
from ..domain.values.changes import FileChange
from ..domain.values.hooks import Hook, HookAnswer
from ..domain.values.messages import Media, Message
from ..domain.values.model_calls import Endpoint, Request, Response
from ..domain.values.resources import Checkout, McpToolListing, ReleaseOutcome, ResourceKind
from ..domain.values.subjects import Folders, Subject
from ..domain.values.tools import McpServer, ToolSpec
from ..domain.values.usage import Usage
from .store_port import Store
from .tool_context import Confinement as Confinement
from .tool_context import Context as Context

# Every command imports this module, and few commands need the analytics tables.
if TYPE_CHECKING:
    from ..projections.analytics.activity import AgentActivity


class Model(Protocol):
    """A language model that the engine can call."""

    @property
    def name(self) -> str:
        """The name under which presets store this model."""

    @property
    def endpoints(self) -> Sequence[Endpoint]:
        """The vendors' models that may answer a call, in the order in which they are tried."""

    @property
    def may_answer_empty(self) -> bool:
        """Whether an empty answer may be the server's fault, and is worth asking for again."""

    @property
    def unsent_calls(self) -> int:
        """How many calls the model is keeping back until a sibling has written the prompt cache."""

    @property
    def context_tokens(self) -> int | None:
        """The size of the model's context in tokens, if that is known."""

    async def respond(self, request: Request, on_text: Callable[[str], None]) -> Response:
        """Makes exactly one call, or raises `ModelFailure`. The engine does the retrying.

        Calls `on_text` with each piece of text as it streams in, and with "" for any other sign of
        life, so that the engine can tell a slow answer from a silent one.
        """

    async def close(self) -> None:
        """Releases the connections that this adapter opened."""


@dataclass(frozen=True, slots=True)
class HookInput:
    """The facts that a hook is told about a call of `tool`, or with no tool, about a run's end.

    `text` is the call's result, or the agent's last message. `was_sent_back` is true if a `Stop`
    hook has already asked this run for more work. Only the first `length` of the `messages` count.
    """

    root_id: str
    agent_id: str
    agent_type: str | None = None
    mode: str = "default"
    messages: Sequence[Message] = ()
    length: int = 0
    tool: ToolSpec | None = None
    arguments: JsonObject = field(default_factory=dict)
    call_id: str = ""
    text: str = ""
    status: str = "completed"
    was_sent_back: bool = False


class ToolOutput(NamedTuple):
    """What a tool returned: its text, and any images or other files.

    A built-in tool also lists the `changes` that it made to files, which the model is not shown.
    """

    text: str
    attachments: tuple[Media, ...] = ()
    changes: tuple[FileChange, ...] = ()


class CutShort(Exception):
    """Raised by a `Tool` to have its call recorded as one whose outcome nobody knows."""


class Tool(Protocol):
    """A tool that the engine can call."""

    @property
    def spec(self) -> ToolSpec: ...

    async def call(self, arguments: JsonObject, context: Context[Any]) -> str | ToolOutput:
        """Runs the tool and returns the text for the model, with any attachments.

        Any exception becomes an error result.
        """


class Task(Protocol):
    """The work that an outside provider is given, and the methods with which it reports progress.

    Use a task only on the event loop, never from another thread.
    """

    @property
    def prompt(self) -> str: ...

    @property
    def workspace(self) -> Path | None: ...

    @property
    def agent_id(self) -> str: ...

    @property
    def env(self) -> Mapping[str, str]:
        """The environment for the provider's processes: without secrets, and marked for cleanup."""

    def identify(self, external_id: str) -> None:
        """Records the id that the outside program has for this run."""

    def stream(self, text: str) -> None:
        """Adds a piece of a message. The pieces become the output if the run is cut short."""

    def say(self, text: str) -> None:
        """Records a whole message, which replaces the pieces that were streamed so far."""

    def did(self, tool: str, arguments: Mapping[str, Any]) -> None:
        """Records a tool call that the provider has made."""

    def spend(self, usage: Usage) -> None:
        """Adds to what the run has used."""

    async def ask(self, tool: str, arguments: Mapping[str, Any]) -> bool:
        """Asks the tree's rules and approver whether the provider may make a call."""


class Provider(Protocol):
    """An outside agent, which runs a task in its own loop."""

    @property
    def run(self) -> Callable[[Task], Awaitable[str]]:
        """The function that runs a task. It returns the answer or raises `ProviderFailure`.

        Cancelling the function stops the work.
        """


class Capabilities(Protocol):
    """The facts about an engine's models and tools that decisions need.

    `Catalog` implements this.
    """

    def is_supplied(self, root: str) -> bool: ...

    def missing(self, root: str, preset: Preset) -> Sequence[str]: ...

    def missing_for_call(self, root: str, preset: Preset, tool: ToolSpec | None) -> str | None: ...

    def with_own_objects(self, root: str, preset: Preset, of_root: Preset) -> Preset: ...

    def adapted(self, root: str, preset: Preset) -> Preset: ...

    def endpoints(self, root: str, model: str) -> Sequence[Endpoint]: ...

    def context_tokens(self, root: str, model: str) -> int | None: ...

    def argument_problem(self, root: str, tool: ToolSpec, arguments: JsonObject) -> str | None: ...

    def has_approver(self) -> bool: ...

    def missing_elsewhere(self, root: str, preset: Preset) -> Sequence[str]: ...


class NoCapabilities:
    """The capabilities of a unit of work that runs no agent, such as that of an import."""

    def missing(self, root: str, preset: Preset) -> Sequence[str]:
        return ["an engine"]

    missing_elsewhere = missing

    def missing_for_call(self, root: str, preset: Preset, tool: ToolSpec | None) -> str | None:
        return "an engine"

    def is_supplied(self, root: str) -> bool:
        return True

    def with_own_objects(self, root: str, preset: Preset, of_root: Preset) -> Preset:
        return preset

    def adapted(self, root: str, preset: Preset) -> Preset:
        return preset

    def endpoints(self, root: str, model: str) -> Sequence[Endpoint]:
        return ()

    def context_tokens(self, root: str, model: str) -> int | None:
        return None

    def argument_problem(self, root: str, tool: ToolSpec, arguments: JsonObject) -> str | None:
        return None

    def has_approver(self) -> bool:
        return False


# A function that answers requests for approval. True approves. So does "always", which also covers
# later calls of the same kind in the tree, and "always-similar", which grants `Approval.similar`.
# Any other text is the reason for a denial.
Approver: TypeAlias = Callable[[Approval], Awaitable[bool | str]]


@dataclass(frozen=True, slots=True)
class ResourceRequest:
    """A resource, described for the host. `confinement.token` is the resource's id.

    For a worktree, `confinement.workspace` is the folder that it is made from, and `checkout` is
    the worktree if it already exists.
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

    def reaches(self, folder: str) -> bool:
        """Whether the folder exists on this machine."""

    def empty_folder(self) -> Path:
        """A folder to work in for what may write, in a branch that has no workspace of its own."""

    def managed(self) -> Sequence[Layer]: ...

    def subjects(
        self, tool: ToolSpec, arguments: JsonObject, folders: Folders
    ) -> Sequence[Subject]:
        """The paths or commands that a call acts on. What cannot be determined is `UNKNOWN`.

        This never raises.
        """

    def objection(self, tool: str, arguments: JsonObject, confinement: Confinement) -> str | None:
        """The reason that the file tool of this name would refuse the call's path, if it would."""

    def environment(self, names: Iterable[str], token: str) -> Mapping[str, str]:
        """The environment for a process, with the named variables and the token that marks it."""

    async def acquire(self, request: ResourceRequest) -> Checkout | McpToolListing:
        """Makes a worktree or connects to an MCP server.

        This leaves nothing behind if it raises, and copes with an earlier attempt that was killed.
        """

    async def release(self, request: ResourceRequest) -> ReleaseOutcome:
        """Releases a resource. This is safe to repeat, even in another process."""

    async def call(self, request: ResourceRequest, tool: str, arguments: JsonObject) -> ToolOutput:
        """Calls a tool of an MCP server that has been acquired."""

    async def run_hook(
        self, hook: Hook, given: HookInput, confinement: Confinement
    ) -> HookAnswer: ...

    def abandon(self, tokens: Iterable[str]) -> None:
        """Begins to end the processes with these tokens, whose run this engine has lost."""

    async def close(self) -> None:
        """Waits until the abandoned processes have ended."""


@dataclass(frozen=True, slots=True)
class Station:
    """A request to start an engine in a child process or a pane, to run one agent.

    `token` marks the station's processes, and the id of its engine is derived from the token.
    """

    kind: ResourceKind
    root: str
    agent_id: str
    token: str


class Launcher(Protocol):
    """Starts and ends the other engines that run placed agents."""

    def missing(
        self, preset: Preset, tools: Mapping[str, Tool | None], model: Model | None
    ) -> Sequence[str]:
        """The things that the preset's placement lacks, of the tools and the model used here."""

    def roots(self) -> Collection[str]:
        """The root ids of the trees in which this launcher has stations."""

    def want_worker(self) -> None:
        """Called when a remote run has been found with no owner."""

    async def start(self, station: Station) -> None:
        """Starts a station and returns once it can run its agent.

        Leaves nothing behind if it raises.
        """

    async def end(self, token: str) -> None:
        """Ends a station. This is safe to repeat, even in another process."""

    async def close(self) -> None:
        """Makes each of this launcher's stations suspend its run and exit."""


class OutputChecker(Protocol):
    """Checks what a model has written against the schema that was asked for."""

    def check_arguments(self, tool: Tool | None, spec: ToolSpec, arguments: JsonObject) -> None:
        """Raises `InvalidInput` if the arguments are not valid. This may block.

        `tool` is None if this engine does not have the tool, or does not call it as a function.
        """

    async def check(self, schema: JsonObject, value: Any) -> None:
        """Raises `InvalidInput`, with a reason for the model, unless the value fits."""


class TextChannel(Protocol):
    """Carries models' streamed text between engines. Delivery is not guaranteed."""

    async def exchange(
        self, sent: Sequence[tuple[str, str]], roots: Set[str], seconds: float
    ) -> list[str]:
        """Sends each (root, text) pair, and waits up to `seconds` for text about `roots`."""

    async def close(self) -> None: ...


class Telemetry(Protocol):
    """Reports an engine's work as it happens. No method raises, and only `close` waits."""

    def start(self) -> None: ...

    def report(self, activities: Sequence["AgentActivity"]) -> None:
        """Reports what a transaction has committed, before any of its effects starts."""

    def report_stranded(self, runs: int) -> None: ...

    def enter(self, agent_id: str, call: int | None) -> None:
        """Makes the span of the tool call with this index, or else of the agent's work, current.

        Call this within the context variables of the effect that does the work.
        """

    async def close(self) -> None: ...


class Liveness(Protocol):
    """Tracks which engines are alive.

    This only decides when a takeover may be tried. The fence keeps the log correct if it is wrong.
    """

    def join(
        self, engine: str, on_change: Callable[[int | None], None], is_bystander: Callable[[], bool]
    ) -> None:
        """Keeps `engine` alive until `leave`.

        `on_change` is called, from any thread, with the log's last position when that has moved,
        and with None when the store cannot be reached. It is also called after each renewal. If it
        raises `EngineClosed`, the engine is no longer kept alive.

        `is_bystander` says that the latest commits did not concern the engine, which may therefore
        be told of further commits a little later.
        """

    def leave(self, engine: str) -> None: ...

    def alive(self) -> frozenset[str]:
        """Called inside one of the store's transactions."""


@dataclass(frozen=True, slots=True)
class Ports:
    """Everything outside the engine: the store, the machine, the clock and random numbers.

    Sleeping and threads go through the running event loop. `location` is where another process
    would find the store, if it can.

    Write transactions run in `store_thread`, and reads in `read_thread` if there is one.
    `helper_threads` has a thread for each piece of work that may block on the file system.

    The command line sets `account`, which is then recorded with the events of its commands.
    """

    store: Store
    liveness: Liveness
    store_thread: Executor
    now: Callable[[], float]
    random_bytes: Callable[[int], bytes]
    host: Host
    location: str | None = None
    text_channel: TextChannel | None = None
    read_thread: Executor | None = None
    helper_threads: Executor | None = None
    account: Account | None = None
