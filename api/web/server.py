"""Serves the live viewer on the loopback address, and protects its data with a token.

The printed address is `/?token=...`. The page's script at once changes that to `/view#token=...`,
which is the address that a reader keeps or sends. A browser sends a fragment to no server and puts
it in no Referer, so the script sends the token in the `Authorization` header. `/view` holds no
data, and is the only route that needs no token.
"""

import os
import secrets
import socket
from collections.abc import Callable
from contextlib import closing

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..adapters.evidence.loading import EvidenceStore
from ..adapters.evidence.opening import open_to_read
from ..domain.errors import InvalidInput, NotFound, RetinueError
from ..engine.inputs.redaction import Redactor
from ..engine.ports import TextChannel
from .page import page
from .routes import Answer, DataRoutes
from .store_access import StoreAccess

LOOPBACK = "127.0.0.1"
# The Host header may have any port, because a tunnel may forward the page to another port.
_HOSTS = (LOOPBACK, "localhost")
_STATUSES: dict[type[RetinueError], int] = {InvalidInput: 400, NotFound: 404}


class Viewer:
    """The web application, which serves the page and guards the routes for its data."""

    def __init__(self, data: DataRoutes) -> None:
        self.token = secrets.token_urlsafe(24)
        self._page = page()
        self._headers = {
            "Content-Security-Policy": f"{self._page.policy}; frame-ancestors 'none'",
            "Cache-Control": "no-store",
            "Cross-Origin-Resource-Policy": "same-origin",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }
        routes = [
            self._route("/", self._html, "text/html"),
            self._route("/view", self._html, "text/html", needs_token=False),
            *(self._route(*each, "application/json") for each in data.by_path().items()),
        ]
        self.app = Starlette(routes=routes)
        self.app.router.redirect_slashes = False

    async def _html(self, request: Request) -> bytes:
        return self._page.html.encode()

    def _route(
        self, path: str, answer: Answer, media_type: str, *, needs_token: bool = True
    ) -> Route:
        async def respond(request: Request) -> Response:
            if refusal := _host_refusal(request) or (needs_token and self._token_refusal(request)):
                return self._error(403, refusal)
            try:
                return Response(await answer(request), 200, self._headers, media_type)
            except RetinueError as error:
                reason = Redactor((), os.environ)(str(error))
                return self._error(_STATUSES.get(type(error), 503), reason)

        return Route(path, respond)

    def _token_refusal(self, request: Request) -> str | None:
        in_header = request.headers.get("authorization", "").removeprefix("Bearer ")
        given = request.query_params.get("token", in_header)
        if secrets.compare_digest(given.encode(), self.token.encode()):
            return None
        return "the token is missing or wrong; open the address that `retinue ui` printed"

    def _error(self, status: int, reason: str) -> Response:
        return Response(reason, status, self._headers, "text/plain")


def _host_refusal(request: Request) -> str | None:
    if request.headers.get("host", "").partition(":")[0] in _HOSTS:
        return None
    return f"the viewer answers only at {LOOPBACK} and localhost"


def serve(location: str, port: int, announce: Callable[[str], None]) -> None:
    """Serves the viewer until a signal stops the server.

    `announce` is called with the page's address once the port accepts connections.
    """
    with closing(open_to_read(location)) as store:
        if isinstance(store, EvidenceStore):
            return _serve(store, None, port, announce)
        channel = store.database.text_channel()
    return _serve(location, channel, port, announce)


def _serve(
    source: str | EvidenceStore,
    channel: TextChannel | None,
    port: int,
    announce: Callable[[str], None],
) -> None:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InvalidInput(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}; leave out --port"
        ) from None
    with (
        listener,
        closing(StoreAccess(source)) as access,
        closing(DataRoutes(access, channel)) as data,
    ):
        viewer = Viewer(data)
        config = uvicorn.Config(
            viewer.app, log_level="error", lifespan="off", ws="none", proxy_headers=False
        )
        announce(f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={viewer.token}")
        uvicorn.Server(config).run([listener])
