"""The ASGI application: a dialect, with the broker's faults acted out on real connections."""

import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any
from urllib.parse import parse_qsl

import anyio
import msgspec

from tradeonce.adapters.simulator.control import control
from tradeonce.adapters.simulator.dialect import Call, Conversation, Dialect, Response
from tradeonce.adapters.simulator.faults import Fault
from tradeonce.adapters.simulator.link import UNANSWERED, Feed, deliver
from tradeonce.adapters.simulator.records import Refusal, Request

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

LARGEST_BODY = 65536


class App:
    """Touches the broker only under `lock`. `soon` runs a function on this app's loop, from any thread."""

    def __init__(self, dialect: Dialect, lock: threading.RLock, soon: Callable[[Callable[[], None]], object]) -> None:
        self._dialect = dialect
        self._broker = dialect.broker
        self._lock = lock
        self._soon = soon

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
        call = Call(scope.get("method", "GET"), scope["path"], query, headers, b"", scope["query_string"])
        if scope["type"] == "websocket":
            return await self._stream(call, receive, send)
        more = True
        while more and len(call.body) <= LARGEST_BODY:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            call.body += message["body"]
            more = message["more_body"]
        with self._lock:
            response, delay = self._respond(call)
            if response:
                response = _encoded(response)
        if delay:
            with anyio.move_on_after(delay):
                await receive()
                return None
        if response is None:
            scope["cut"]()
            await receive()
        else:
            fields = [(name.encode(), value.encode()) for name, value in response.headers.items()]
            await send({"type": "http.response.start", "status": response.status, "headers": fields})
            await send({"type": "http.response.body", "body": response.body})

    async def keep_time(self) -> None:
        """Make what is due happen on time, even when nobody calls."""
        woken = anyio.Event()

        def wake() -> None:
            self._soon(lambda: woken.set())

        with self._lock:
            self._broker.clock.watchers.append(wake)
        try:
            while True:
                woken = anyio.Event()
                with self._lock:
                    self._broker.clock.catch_up()
                    idle = self._broker.clock.idle_for()
                with anyio.move_on_after(idle):
                    await woken.wait()
        finally:
            with self._lock:
                self._broker.clock.watchers.remove(wake)

    def _respond(self, call: Call) -> tuple[Response | None, float]:
        """The response, or None to cut the connection, and how long to wait first."""
        dialect = self._dialect
        if len(call.body) > LARGEST_BODY:
            return Response(413, {"error": f"a body may have at most {LARGEST_BODY} bytes"}), 0
        if call.path.startswith("/sim/"):
            # These routes have no credentials, so a web page must not be able to use them.
            host = call.headers.get("host", "").partition(":")[0]
            if "origin" in call.headers or host not in ("127.0.0.1", "localhost"):
                return Response(403, {"error": "the control routes are for programs on this machine"}), 0
            return control(self._broker, call), 0
        plan = dialect.plan(call)
        if isinstance(plan, Response):
            return plan, 0
        reply = deliver(self._broker, *plan)
        if reply.fault in UNANSWERED:
            return None, reply.delay
        response = dialect.refused(reply.result) if isinstance(reply.result, Refusal) else reply.result
        if reply.fault is Fault.GARBLED and response:
            body = _json(response.body)
            response = Response(200, body[: len(body) // 2] or b"{", {"content-type": "application/json"})
        elif reply.fault:
            response = dialect.failed(reply.fault, reply.retry_after)
        if response:
            response.headers = dialect.headers() | response.headers
        return response, reply.delay

    async def _stream(self, call: Call, receive: Receive, send: Send) -> None:
        await receive()
        with self._lock:
            reply = deliver(self._broker, Request("connect"), lambda: None)
            talk = self._dialect.converse(call, reply.fault is Fault.UNAUTHORIZED)
        if reply.delay:
            with anyio.move_on_after(reply.delay):
                await receive()
                return
        try:
            if talk and reply.result is None and reply.fault in (None, Fault.UNAUTHORIZED):
                await send({"type": "websocket.accept"})
                await self._converse(talk, receive, send)
            await send({"type": "websocket.close", "code": 1011})
        except* (OSError, EOFError):
            pass  # The client has gone.

    async def _converse(self, talk: Conversation, receive: Receive, send: Send) -> None:
        woken = anyio.Event()
        frames: list[bytes | str] = []
        subscription = ExitStack()
        feed = Feed(self._broker, lambda: self._soon(lambda: woken.set()))

        async def listen() -> None:
            while (message := await receive())["type"] == "websocket.receive":
                with self._lock:
                    frames.extend(talk.answer(message.get("bytes") or message.get("text") or ""))
                    subscription.close()
                    if talk.subscribed:
                        subscription.enter_context(feed)
                woken.set()
            raise EOFError

        try:
            if talk.subscribed:
                with self._lock:
                    subscription.enter_context(feed)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(listen)
                ended = False
                while not ended:
                    await woken.wait()
                    woken = anyio.Event()
                    with self._lock:
                        ready = frames + [frame for event in feed.events for frame in talk.tell(event)]
                        ready += talk.unprompted()
                        frames.clear()
                        feed.events.clear()
                        ended = feed.dropped or talk.ended
                    for frame in ready:
                        await send({"type": "websocket.send", "bytes" if isinstance(frame, bytes) else "text": frame})
                tasks.cancel_scope.cancel()
        finally:
            with self._lock:
                subscription.close()


def _json(body: object) -> bytes:
    return body if isinstance(body, bytes) else msgspec.json.encode(body)


def _encoded(response: Response) -> Response:
    body = _json(response.body)
    headers = {"content-type": "application/json", "content-length": str(len(body))} if body else {}
    return Response(response.status, body, headers | response.headers)
