"""The event feed as server-sent events. It is read from the journal at the reader's own pace."""

from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any

import anyio
import msgspec
from litestar.types import Receive

from tradeonce.actors.errors import TradeonceError
from tradeonce.daemon.calls import Call
from tradeonce.routes import HEARTBEAT

_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]
_REMEMBERED = 10_000
_AHEAD = 500
_encode = msgspec.json.Encoder().encode


async def stream(call: Call, after: int, allowed: Callable[[], bool], receive: Receive, send: Any) -> None:
    """Ends when the reader leaves, the account stops or the token is no longer `allowed`."""
    ready, waiting = anyio.create_memory_object_stream[bytes](_AHEAD)

    async def write(data: bytes) -> None:
        try:
            ready.send_nowait(data)
        except anyio.WouldBlock:
            await ready.send(data)

    async def flush() -> None:
        """One write for all that waits, then a turn of the loop, in which a reader that has left is noticed."""
        async for first in waiting:
            rest = [waiting.receive_nowait() for _ in range(waiting.statistics().current_buffer_used)]
            await send({"type": "http.response.body", "body": b"".join([first, *rest]), "more_body": True})
        tasks.cancel_scope.cancel()

    async def beat() -> None:
        while allowed():
            with suppress(anyio.ClosedResourceError):
                await write(b":\n\n")
            await anyio.sleep(HEARTBEAT)
        tasks.cancel_scope.cancel()

    async def see_reader_leave() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        tasks.cancel_scope.cancel()

    await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
    async with waiting, anyio.create_task_group() as tasks:
        tasks.start_soon(flush)
        tasks.start_soon(beat)
        tasks.start_soon(see_reader_leave)
        with ready, suppress(TradeonceError):
            await _follow(call, after, allowed, write)
    await send({"type": "http.response.body", "body": b""})


async def _follow(call: Call, after: int, allowed: Callable[[], bool], write: Any) -> None:
    mine: dict[str | None, bool] = {}
    feed: Any = call.runtime.events(after)
    async with aclosing(feed) as events:
        async for event in events:
            if not allowed():
                return
            if call.token.owner is not None:
                if event.key not in mine:
                    if len(mine) >= _REMEMBERED:
                        mine.clear()
                    mine[event.key] = event.key is not None and await call.owns(event.key)
                if not mine[event.key]:
                    continue
            await write(b"id: %d\ndata: %b\n\n" % (event.seq, _encode(event)))
