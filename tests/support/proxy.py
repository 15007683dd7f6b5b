"""A TCP proxy in front of a test's own PostgreSQL server, to make that server slow or silent."""

import asyncio
from contextlib import suppress
from threading import Thread
from urllib.parse import urlsplit


class Proxy:
    """Forwards connections to the server of a `postgresql://` URL during a `with` block.

    `url` leads to the same database through the proxy. All that a client sends arrives
    `round_trip` seconds late. `round_trips` counts how often a client has sent something after an
    answer from the server.
    """

    def __init__(self, url, round_trip=0.0):
        self._round_trip, self.round_trips = round_trip, 0
        self._target = urlsplit(url)
        self._loop = asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever, daemon=True)
        self._connections, self._silenced = set(), set()
        # While this is true, new connections are accepted and never answered.
        self.is_down = False

    def __enter__(self):
        self._thread.start()
        self._server = self._call(asyncio.start_server(self._serve, "127.0.0.1", 0))
        port = self._server.sockets[0].getsockname()[1]
        self.url = self._target.geturl().replace(f":{self._target.port}/", f":{port}/")
        return self

    def __exit__(self, *exception):
        self._call(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def silence(self):
        """Makes every open connection drop all that is sent on it, and stay open."""
        self._silenced |= self._connections

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _shut_down(self):
        self._server.close()
        for connection in (connections := list(self._connections)):
            connection.cancel()
        await asyncio.gather(*connections, return_exceptions=True)

    async def _serve(self, from_client, to_client):
        self._connections.add(connection := asyncio.current_task())
        if self.is_down:
            self._silenced.add(connection)

        last_writer = None

        async def forward(reader, writer, delay):
            nonlocal last_writer
            with suppress(OSError):
                while data := await reader.read(65536):
                    self.round_trips += writer is to_server and last_writer is not to_server
                    last_writer = writer
                    if connection in self._silenced:
                        continue
                    if delay:
                        self._loop.call_later(delay, writer.write, data)
                    else:
                        writer.write(data)
            await asyncio.sleep(delay)
            # A silent server does not even say that it has hung up.
            if writer is not to_client or connection not in self._silenced:
                writer.close()

        to_server = None
        try:
            with suppress(OSError, asyncio.CancelledError):
                from_server, to_server = await asyncio.open_connection(
                    self._target.hostname, self._target.port
                )
                await asyncio.gather(
                    forward(from_client, to_server, self._round_trip),
                    forward(from_server, to_client, 0),
                )
        finally:
            self._connections.discard(connection)
            for writer in filter(None, (to_client, to_server)):
                writer.close()
