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
_encode = msgspec.json.Encoder().encode


async def stream(call: Call, after: int, allowed: Callable[[], bool], receive: Receive, send: Any) -> None:
    """Ends when the reader leaves, the account stops or the token is no longer `allowed`."""
    writing = anyio.Lock(fast_acquire=True)

    async def write(data: bytes) -> None:
        async with writing:
            await send({"type": "http.response.body", "body": data, "more_body": True})

    async def beat() -> None:
        while allowed():
            await write(b":\n\n")
            await anyio.sleep(HEARTBEAT)
        tasks.cancel_scope.cancel()

    async def see_reader_leave() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        tasks.cancel_scope.cancel()

    await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(beat)
        tasks.start_soon(see_reader_leave)
        with suppress(TradeonceError):
            await _follow(call, after, allowed, write)
        tasks.cancel_scope.cancel()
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
