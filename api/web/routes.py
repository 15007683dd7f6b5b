"""Answers the page's requests for data. Every answer only reads the store."""

from collections.abc import Awaitable, Callable

from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from ..adapters.store.sql import SqlStore
from ..domain.errors import InvalidInput, NotFound
from ..domain.ids import could_be_id
from ..engine.ports import TextChannel
from ..projections.directory.fold import Directory
from ..projections.tables import RootSelection
from ..projections.views.search import search
from .agent_details import AgentDetailsReader
from .agent_list import is_shown_whole, list_agents
from .engines import LastCommits
from .store_access import StoreAccess
from .streamed_text import TextListener
from .team_history import read_team_history
from .timeline_cache import TimelineCache

Answer = Callable[[Request], Awaitable[bytes]]


class DataRoutes:
    """The routes that return JSON. `channel` carries streamed text, if the store has one."""

    def __init__(self, access: StoreAccess, channel: TextChannel | None) -> None:
        self._access = access
        self._timelines, self._last_commits = TimelineCache(), LastCommits()
        self._listener = TextListener(channel, self._head) if channel else None

    def by_path(self) -> dict[str, Answer]:
        return {
            "/opening": self._reading(self._opening),
            "/log": self._reading(self._log),
            "/agents": self._reading(self._agent_list),
            "/agents/{agent}": self._reading(self._agent_details),
            "/teams/{agent}": self._reading(self._team),
            "/search": self._reading(self._search),
            "/text/{root}/{agent}": self._streamed_text,
        }

    def close(self) -> None:
        self._timelines.close()

    def _reading(self, answer: Callable[[SqlStore, Request], bytes]) -> Answer:
        """Runs `answer` in a thread, inside a read transaction."""

        def read(request: Request) -> bytes:
            with self._access.reading() as store:
                return answer(store, request)

        return lambda request: run_in_threadpool(read, request)

    def _opening(self, store: SqlStore, request: Request) -> bytes:
        """Tells a new page how to load the store, and which tree to load first.

        That is the tree of the agent that the request names, or else the store's first tree.
        """
        if agent_id := request.query_params.get("agent"):
            entry = Directory(store).find(agent_id)
            root_id = entry.root if entry else None
        else:
            root_id = next((row.id for row in store.roots(RootSelection(limit=1))), None)
        streams = self._listener is not None
        return to_json({"whole": is_shown_whole(store), "root": root_id, "streams": streams})

    def _log(self, store: SqlStore, request: Request) -> bytes:
        query = request.query_params
        root_id, edition = query.get("root") or None, query.get("edition", "")
        return self._timelines.since(store, root_id, edition, _number(request, "start")).encoded()

    def _agent_list(self, store: SqlStore, request: Request) -> bytes:
        return to_json(list_agents(store, request.query_params.get("cursor", "")))

    def _agent_details(self, store: SqlStore, request: Request) -> bytes:
        entry = Directory(store).get(request.path_params["agent"])
        return to_json(AgentDetailsReader(store, self._last_commits).of(entry))

    def _team(self, store: SqlStore, request: Request) -> bytes:
        return to_json(read_team_history(store, Directory(store).get(request.path_params["agent"])))

    def _search(self, store: SqlStore, request: Request) -> bytes:
        text = request.query_params.get("text", "")
        return to_json(search(store, text, limit=_number(request, "limit")))

    async def _streamed_text(self, request: Request) -> bytes:
        root_id, agent_id = request.path_params["root"], request.path_params["agent"]
        if self._listener is None:
            raise NotFound("this store does not carry streamed text")
        if not could_be_id(root_id):
            raise InvalidInput("the tree must be named by the id of its root")
        return to_json(self._listener.text_of(root_id, agent_id))

    def _head(self) -> int:
        with self._access.reading() as store:
            return store.head()


def _number(request: Request, name: str) -> int:
    given = request.query_params.get(name, "")
    if not (given.isdecimal() and len(given) < 19):
        raise InvalidInput(f"{name} must be a whole number")
    return int(given)
