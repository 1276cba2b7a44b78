"""Serves a broker on loopback, from a thread of its own, so that the caller may use any event loop or none."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pkgutil import resolve_name
from typing import Any, cast

from anyio.from_thread import BlockingPortal, start_blocking_portal
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.simulator.app import LARGEST_BODY, App
from tradeonce.adapters.simulator.broker import Broker
from tradeonce.adapters.simulator.dialect import Dialect

DIALECTS = ("alpaca", "binance", "kite")
_HOST = "127.0.0.1"


class _Cuttable(HttpToolsProtocol):
    """ASGI has no way to hang up without answering."""

    def on_message_begin(self) -> None:
        super().on_message_begin()
        cast(dict[str, Any], self.scope)["cut"] = self.transport.abort


class Server:
    def __init__(self, dialect: Dialect, port: int, portal: BlockingPortal) -> None:
        self.port = port
        self.dialect = dialect
        self._portal = portal
        self._lock = threading.RLock()
        self._state = ServerState()
        self._app = App(dialect, self._lock, portal.call(asyncio.get_running_loop).call_soon_threadsafe)

    @property
    def url(self) -> str:
        return f"http://{_HOST}:{self.port}"

    @contextmanager
    def locked(self) -> Iterator[Broker]:
        """The broker, to this thread alone. The server waits meanwhile, so make no request inside."""
        with self._lock:
            yield self.dialect.broker

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """Cut every connection and close the port for the length of the block."""
        self._portal.call(self._close)
        try:
            yield
        finally:
            self._portal.call(self._listen)

    async def _listen(self) -> None:
        config = Config(
            self._app,
            interface="asgi3",
            ws="websockets-sansio",
            ws_max_size=LARGEST_BODY,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=75,
        )
        try:
            listener = socket.create_server((_HOST, self.port))
        except (OSError, OverflowError) as error:
            raise InvalidInput(f"cannot listen on port {self.port}: {error}") from None
        # Accepted connections inherit this. Without it each reply's body waits 40 ms for the peer's acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        protocol = partial(_Cuttable, config, self._state, {})
        self._listener = await asyncio.get_running_loop().create_server(protocol, sock=listener, backlog=1024)

    async def _close(self) -> None:
        self._listener.close()
        await asyncio.sleep(0.01)  # Connections that were just accepted have yet to register.
        for connection in list(self._state.connections):
            connection.transport.abort()
        await asyncio.gather(*self._state.tasks, return_exceptions=True)


def find_dialect(name: str) -> type[Dialect]:
    if name not in DIALECTS:
        raise InvalidInput(f"the dialect must be one of {', '.join(DIALECTS)}, not {name!r:.60}")
    return cast(type[Dialect], resolve_name(f"{__package__}.{name}:{name.title()}Dialect"))


@contextmanager
def serving(
    broker: Broker,
    *,
    dialect: str | type[Dialect] = "alpaca",
    port: int = 0,
    key: str | None = None,
    secret: str | None = None,
) -> Iterator[Server]:
    """Port 0 picks a free one. Inside the block, reach the broker through `server.locked()`."""
    speak = find_dialect(dialect) if isinstance(dialect, str) else dialect
    with start_blocking_portal("asyncio") as portal:
        server = Server(speak(broker, key, secret), port, portal)
        portal.call(server._listen)
        clock = portal.start_task_soon(server._app.keep_time)
        try:
            yield server
        finally:
            clock.cancel()
            portal.call(server._close)
