"""Serves the live viewer: three read-only routes on the loopback address, protected by a token."""

import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext

import uvicorn
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..adapters.evidence.loading import EvidenceStore
from ..adapters.evidence.opening import open_to_read
from ..adapters.store.sql import SqlStore, open_store
from ..domain.errors import InvalidInput, NotFound, RetinueError
from ..engine.inputs.redaction import Redactor
from ..projections.directory.fold import Directory
from .agent_details import AgentDetailsReader
from .page import page
from .timeline import Timeline

LOOPBACK = "127.0.0.1"
# The Host header may have any port, because a tunnel may forward the page to another port.
_HOSTS = (LOOPBACK, "localhost")
_STATUSES: dict[type[RetinueError], int] = {InvalidInput: 400, NotFound: 404}


class Viewer:
    """The web application, which serves the page, the timeline and each agent's details.

    `source` is the location of a store, or an evidence file that has been loaded.
    """

    def __init__(self, source: str | EvidenceStore, timeline: Timeline) -> None:
        self.token = secrets.token_urlsafe(24)
        self._source, self._timeline, self._page = source, timeline, page()
        self._headers = {
            "Content-Security-Policy": f"{self._page.policy}; frame-ancestors 'none'",
            "Cache-Control": "no-store",
            "Cross-Origin-Resource-Policy": "same-origin",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }
        self.app = Starlette(
            routes=[
                self._route("/", "text/html", lambda request: self._page.html.encode()),
                self._route("/log", "application/json", self._log),
                self._route("/agents/{agent}", "application/json", self._agent_details),
            ]
        )
        self.app.router.redirect_slashes = False

    def _route(self, path: str, media_type: str, answer: Callable[[Request], bytes]) -> Route:
        def respond(request: Request) -> Response:
            if refusal := self._refusal(request):
                return Response(refusal, 403, self._headers, "text/plain")
            try:
                return Response(answer(request), 200, self._headers, media_type)
            except RetinueError as error:
                status = _STATUSES.get(type(error), 503)
                reason = Redactor((), os.environ)(str(error))
                return Response(reason, status, self._headers, "text/plain")

        return Route(path, respond)

    def _refusal(self, request: Request) -> str | None:
        """Returns the reason to refuse the request, or None if its host and token are valid."""
        if request.headers.get("host", "").partition(":")[0] not in _HOSTS:
            return f"the viewer answers only at {LOOPBACK} and localhost"
        given = request.query_params.get("token", "")
        if not secrets.compare_digest(given.encode(), self.token.encode()):
            return "the token is missing or wrong; open the address that `retinue ui` printed"
        return None

    def _log(self, request: Request) -> bytes:
        edition, start = request.query_params.get("edition", ""), request.query_params.get("start")
        if not (start and start.isdecimal() and len(start) < 20):
            raise InvalidInput("start must be a number of commits")
        with self._reading() as store:
            return self._timeline.since(store, edition, int(start)).encoded()

    def _agent_details(self, request: Request) -> bytes:
        with self._reading() as store:
            return to_json(
                AgentDetailsReader(store).of(Directory(store).get(request.path_params["agent"]))
            )

    @contextmanager
    def _reading(self) -> Iterator[SqlStore]:
        """Opens the store for one request.

        A connection that stayed open would keep reading the old file after the store was deleted.
        """
        source = self._source
        opened = (
            closing(open_store(source, "read")) if isinstance(source, str) else nullcontext(source)
        )
        with opened as store, store.reading():
            yield store


def serve(location: str, port: int, announce: Callable[[str], None]) -> None:
    """Serves the viewer until a signal stops the server.

    `announce` is called with the page's address once the port accepts connections.
    """
    with closing(open_to_read(location)) as store:
        if isinstance(store, EvidenceStore):
            return _serve(store, port, announce)
    return _serve(location, port, announce)


def _serve(source: str | EvidenceStore, port: int, announce: Callable[[str], None]) -> None:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InvalidInput(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}; leave out --port"
        ) from None
    with listener, closing(Timeline()) as timeline:
        viewer = Viewer(source, timeline)
        config = uvicorn.Config(
            viewer.app, log_level="error", lifespan="off", ws="none", proxy_headers=False
        )
        announce(f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={viewer.token}")
        uvicorn.Server(config).run([listener])
