"""uvicorn's HTTP protocol on a socket of ours, with bounds. It touches no signal handler and no logging config."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from email.utils import formatdate
from functools import partial
from http import HTTPStatus
from typing import Any

import anyio
import msgspec
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from tradeonce.actors.errors import InvalidInput
from tradeonce.daemon.address import BACKLOG, Address
from tradeonce.routes import Problem

MOST_CONNECTIONS = 2000
LARGEST_HEAD = 64 * 1024
REQUEST_TIMEOUT = 10.0
"""Seconds in which a request must arrive in full."""
_IDLE = 75
_LAST_REPLIES = 2.0


class _Config(Config):
    def configure_logging(self) -> None:
        pass


class _Bounded(HttpToolsProtocol):
    waiting_since: float | None = None
    _head: int | None = 0
    """Bytes received while a request's head is awaited."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.access_log, self.waiting_since = False, time.monotonic()
        if len(self.connections) > MOST_CONNECTIONS:
            self.refuse(429, "overloaded", f"the daemon has its most connections, {MOST_CONNECTIONS}")

    def data_received(self, data: bytes | memoryview) -> None:
        self.waiting_since = self.waiting_since or time.monotonic()
        if self._head is not None:
            self._head += len(data)
        super().data_received(data)
        if (self._head or 0) > LARGEST_HEAD:
            self.refuse(431, "too_large", f"a request's line and headers may have {LARGEST_HEAD} bytes")

    def on_headers_complete(self) -> None:
        self._head = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head, self.waiting_since = 0, None
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        self.refuse(400, "invalid_input", "this is not a valid HTTP request")

    def refuse(self, status: int, code: str, detail: str) -> None:
        body = msgspec.json.encode(Problem.made(status, code, detail))
        head = (
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/problem+json\r\n"
            f"content-length: {len(body)}\r\nretry-after: 1\r\nconnection: close\r\n\r\n"
        )
        # Beside a request under way, this would be read as its reply, and so as proof that nothing was recorded.
        if not self.transport.is_closing() and (self.cycle is None or self.cycle.response_complete):
            self.transport.write(head.encode() + body)
        self.transport.close()


class Server:
    def __init__(self, app: Any, address: Address) -> None:
        self._address, self._context = address, address.context()
        self._state = ServerState()
        self._config = _Config(app, interface="asgi3", ws="none", proxy_headers=False, timeout_keep_alive=_IDLE)
        self._listener = address.bind()
        self.url = address.url(self._listener)

    def renew(self, address: Address) -> None:
        """Read the certificate again."""
        now = self._address
        if (address.host, address.port, bool(address.tls)) != (now.host, now.port, bool(now.tls)):
            raise InvalidInput("listen, and turning tls on or off, take a restart")
        if address.context() and self._context and address.tls:
            self._context.load_cert_chain(*address.tls)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """On asyncio. Leaving gives replies under way a moment to finish."""
        loop, state = asyncio.get_running_loop(), self._state
        protocol = partial(_Bounded, self._config, state, {})
        server = await loop.create_server(protocol, sock=self._listener, ssl=self._context, backlog=BACKLOG)
        sweeper = loop.create_task(self._sweep())
        try:
            yield
        finally:
            sweeper.cancel()
            server.close()
            if self._address.port is None:
                with suppress(OSError):
                    os.unlink(self._address.host)
            for connection in list(state.connections):
                connection.shutdown()
            with anyio.CancelScope(shield=True):
                if state.tasks:
                    await asyncio.wait(state.tasks, timeout=_LAST_REPLIES)
                for connection in list(state.connections):
                    connection.transport.abort()
                for task in state.tasks:
                    task.cancel()
                await asyncio.gather(sweeper, *state.tasks, return_exceptions=True)

    async def _sweep(self) -> None:
        while True:
            self._state.default_headers = [(b"date", formatdate(usegmt=True).encode())]
            late = time.monotonic() - REQUEST_TIMEOUT
            for connection in list(self._state.connections):
                if isinstance(connection, _Bounded) and connection.waiting_since and connection.waiting_since < late:
                    connection.transport.abort()
            await asyncio.sleep(1)
