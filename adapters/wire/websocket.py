"""One WebSocket connection, on asyncio or trio. Whoever calls it reconnects."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import anyio
import httpx
from websockets.exceptions import InvalidProxy, InvalidStatus, WebSocketException

from tradeonce.actors.errors import LoginNeeded, VenueError
from tradeonce.adapters.secrets import Secret
from tradeonce.adapters.wire.address import proxy_for
from tradeonce.adapters.wire.redact import redact

PING_EVERY = 10.0
OPEN_TIMEOUT = 10.0
LARGEST_FRAME = 4 * 2**20

_BROKEN = (OSError, EOFError, WebSocketException)

# The library logs addresses and frames, a login among them. This logger is outside the tree that users configure.
_SILENT = logging.Logger("silent")
_SILENT.disabled = True


class Socket:
    """Both methods raise `VenueError` once the connection has ended."""

    def __init__(self, name: str, connection: Any, secrets: Sequence[Secret]) -> None:
        self._name = name
        self._connection = connection
        self._secrets = secrets

    async def send(self, text: str | bytes) -> None:
        try:
            await self._connection.send(text, text=True)
        except _BROKEN as error:
            raise self._ended(error) from None

    async def receive(self) -> bytes:
        """The next message, text or binary."""
        try:
            message: bytes = await self._connection.recv(decode=False)
        except _BROKEN as error:
            raise self._ended(error) from None
        return message

    def _ended(self, error: Exception) -> VenueError:
        return VenueError(f"{self._name}'s stream ended: {redact(str(error), self._secrets, 300)}")


@asynccontextmanager
async def connect(
    name: str, url: httpx.URL, secrets: Sequence[Secret], *, ping_every: float = PING_EVERY
) -> AsyncIterator[Socket]:
    """A link that leaves a ping unanswered for `ping_every` seconds counts as ended."""
    opening, failures = _library()
    opener = opening(
        str(url),
        proxy=proxy_for(url),
        compression=None,
        user_agent_header="tradeonce",
        open_timeout=OPEN_TIMEOUT,
        ping_interval=ping_every,
        ping_timeout=ping_every,
        close_timeout=1,
        max_size=LARGEST_FRAME,
        max_queue=1024,
        logger=_SILENT,
    )
    # Following a redirect would hand the login to another host.
    opener.process_redirect = lambda error: error
    async with AsyncExitStack() as stack:
        try:
            connection = await stack.enter_async_context(opener)
        except failures as error:
            raise _not_opened(name, url, error, secrets) from None
        try:
            yield Socket(name, connection, secrets)
        except anyio.get_cancelled_exc_class():
            # On asyncio the closing handshake would be cancelled too, and leave the socket open.
            if transport := getattr(connection, "transport", None):
                transport.abort()
            raise


def _library() -> tuple[Any, tuple[type[Exception], ...]]:
    """The running back end's client, and what it raises when it cannot connect (SOCKS needs another package)."""
    failures = (*_BROKEN, ImportError, ValueError)
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        from websockets.asyncio import client as on_asyncio

        return on_asyncio.connect, failures
    import trio
    from websockets.trio import client as on_trio

    return on_trio.connect, (*failures, trio.BrokenResourceError)


def _not_opened(name: str, url: httpx.URL, error: Exception, secrets: Sequence[Secret]) -> VenueError:
    # A handshake carries credentials only in its query. Without them, a refusal says nothing of the login.
    if url.query and isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
        for secret in secrets:
            secret.expire()
        return LoginNeeded(f"{name}'s stream refused the credentials: HTTP {error.response.status_code}")
    cause = "the proxy's address is malformed" if isinstance(error, InvalidProxy) else str(error.__cause__ or error)
    cause = redact(cause or str(error) or type(error).__name__, secrets, 300)
    return VenueError(f"{name}'s stream could not be opened: {cause}")
