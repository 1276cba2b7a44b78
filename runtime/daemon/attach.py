"""The API inside a strategy's own process, for `Runtime(listen=)`."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import anyio
import sniffio
from anyio.from_thread import BlockingPortal, start_blocking_portal

from tradeonce.adapters.secrets import Source
from tradeonce.daemon import inside
from tradeonce.daemon.access import Token
from tradeonce.daemon.address import Address
from tradeonce.daemon.app import Site, make_app
from tradeonce.daemon.places import make_operator_token
from tradeonce.daemon.served import Served
from tradeonce.daemon.server import Server
from tradeonce.embedded import Runtime

ACCOUNT_NAME = "main"


@asynccontextmanager
async def attach(runtime: Runtime, listen: str | int, token: Source | None = None) -> AsyncIterator[str]:
    """Serve a running runtime to the holder of an operator's token, and give the address.

    The block's own exceptions pass through bare.
    """
    address, venue = Address.read(listen), inside.venue(runtime)
    served = Served(ACCOUNT_NAME, venue.name, venue.live)
    app = make_app(Site([Token.make("operator", token or make_operator_token(), "operator")], {served.name: served}))
    served.hold(runtime)
    runtime.observe(served.observe)
    try:
        if sniffio.current_async_library() == "asyncio":
            server = Server(app, address)
            async with server.serving():
                yield server.url
        else:
            async with _from_a_thread(app, address) as url:
                yield url
    finally:
        inside.stop_observing(runtime, served.observe)


@asynccontextmanager
async def _from_a_thread(app: Any, address: Address) -> AsyncIterator[str]:
    """uvicorn needs asyncio, so under trio it gets a thread, while the application stays with the runtime."""

    async def bridged(scope: Any, receive: Any, send: Any) -> None:
        loop = asyncio.get_running_loop()
        await asyncio.wrap_future(home.start_task_soon(app, scope, _on(loop, receive), _on(loop, send)))

    def serve() -> None:
        with start_blocking_portal("asyncio") as portal, portal.wrap_async_context_manager(server.serving()):
            leave.wait()

    async def run() -> None:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(serve, limiter=anyio.CapacityLimiter(1))

    server, leave = Server(bridged, address), threading.Event()
    home = await BlockingPortal().__aenter__()
    tasks = await anyio.create_task_group().__aenter__()
    tasks.start_soon(run)
    try:
        yield server.url
    finally:
        leave.set()
        try:
            await tasks.__aexit__(None, None, None)
        finally:
            await home.__aexit__(None, None, None)


def _on(loop: asyncio.AbstractEventLoop, call: Callable[..., Coroutine[Any, Any, Any]]) -> Any:
    import trio

    async def there(*arguments: Any) -> Any:
        done, token = trio.Event(), trio.lowlevel.current_trio_token()
        future = asyncio.run_coroutine_threadsafe(call(*arguments), loop)
        future.add_done_callback(lambda _: token.run_sync_soon(done.set))
        try:
            await done.wait()
        finally:
            future.cancel()
        return future.result()

    return there
