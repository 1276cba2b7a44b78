"""The way from an adapter to its stand-in broker, where the suite counts requests and makes them go wrong."""

import selectors
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from enum import StrEnum
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.wire.address import address, is_loopback


class Mishap(StrEnum):
    """What can befall a request on any broker's doorstep. After each, nobody can tell what became of it."""

    REQUEST_LOST = "request_lost"
    ERROR_BEFORE = "error_before"
    REPLY_LOST = "reply_lost"
    ERROR_AFTER = "error_after"
    GARBLED = "garbled"
    CUT_SHORT = "cut_short"
    EMPTY_OBJECT = "empty_object"
    REDIRECTED = "redirected"
    PROXY_400 = "proxy_400"
    PROXY_404 = "proxy_404"
    PROXY_408 = "proxy_408"
    ECHOED = "echoed"
    """A 500 that quotes the request, headers and all."""

    @property
    def performed(self) -> bool:
        return self not in (Mishap.REQUEST_LOST, Mishap.ERROR_BEFORE)


class Link(ABC):
    url = ""

    @property
    @abstractmethod
    def requests(self) -> int:
        """How many have been sent so far."""

    @abstractmethod
    def failing(self, mishap: Mishap, after: int = 0) -> AbstractContextManager[object]:
        """Inside the block, let `after` requests through and spoil all the others."""

    @abstractmethod
    def refusing(self) -> AbstractContextManager[object]:
        """Refuse connections inside the block."""

    @abstractmethod
    def drop_streams(self) -> None: ...


_PAGES = {
    Mishap.ERROR_BEFORE: 503,
    Mishap.ERROR_AFTER: 504,
    Mishap.REDIRECTED: 307,
    Mishap.PROXY_400: 400,
    Mishap.PROXY_404: 404,
    Mishap.PROXY_408: 408,
}
_OURS = ("content-length", "transfer-encoding", "connection")


class Relay(Link):
    """HTTP/1.1 and WebSockets, passed on to one loopback address."""

    def __init__(self, upstream: str) -> None:
        if not (upstream.startswith("http://") and is_loopback(address("the harness's url", upstream))):
            raise InvalidInput("the harness's url must be plain HTTP on loopback: the suite places orders")
        parts = urlsplit(upstream)
        self.upstream = parts.hostname or "", parts.port or 80
        self.streams: set[socket.socket] = set()
        self._count = self._port = 0
        self._spoil: tuple[Mishap, int] | None = None
        self._lock = threading.Lock()
        self._listen()
        self.url = f"http://127.0.0.1:{self._port}{parts.path}"

    @property
    def requests(self) -> int:
        return self._count

    @contextmanager
    def failing(self, mishap: Mishap, after: int = 0) -> Iterator[None]:
        self._spoil = mishap, self._count + after
        try:
            yield
        finally:
            self._spoil = None

    @contextmanager
    def refusing(self) -> Iterator[None]:
        self.close()
        try:
            yield
        finally:
            self._listen()

    def drop_streams(self) -> None:
        for stream in list(self.streams):
            with suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self.drop_streams()

    def draw(self) -> Mishap | None:
        with self._lock:
            self._count += 1
            spoil = self._spoil
            return spoil[0] if spoil and self._count > spoil[1] else None

    def _listen(self) -> None:
        self._server = ThreadingHTTPServer(("127.0.0.1", self._port), type("Handler", (_Handler,), {"relay": self}))
        self._port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    """One request a connection, so that a refused connection is never mistaken for a stale one in a pool."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    relay: Relay

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        self.close_connection = True
        with suppress(OSError):  # One end has gone, which the other then sees.
            self._pipe() if "upgrade" in self.headers else self._answer(self.relay.draw())

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _answer(self, mishap: Mishap | None) -> None:
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, headers, body = self._forward(sent) if mishap is None or mishap.performed else (0, [], b"")
        if mishap in (Mishap.REQUEST_LOST, Mishap.REPLY_LOST):
            return
        if mishap:
            status, headers = 200, [("content-type", "application/json")]
        if mishap in _PAGES:
            status, body = _PAGES[mishap], b"<html><body>The gateway could not help.</body></html>"
            headers = [("content-type", "text/html"), ("location", self.path)]
        elif mishap is Mishap.ECHOED:
            status, body = 500, f"{self.requestline}\n{self.headers}".encode() + sent
        elif mishap is Mishap.EMPTY_OBJECT:
            body = b"{}"
        elif mishap in (Mishap.GARBLED, Mishap.CUT_SHORT):
            body = body[: len(body) // 2] or b"{"
        self.send_response_only(status)
        length = len(body) + (mishap is Mishap.CUT_SHORT)
        for name, value in (*headers, ("content-length", str(length)), ("connection", "close")):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _forward(self, body: bytes) -> tuple[int, list[tuple[str, str]], bytes]:
        with closing(HTTPConnection(*self.relay.upstream)) as connection:
            connection.request(self.command, self.path, body or None, dict(self.headers))
            reply = connection.getresponse()
            return reply.status, [pair for pair in reply.getheaders() if pair[0].lower() not in _OURS], reply.read()

    def _pipe(self) -> None:
        head = [self.requestline, *(f"{name}: {value}" for name, value in self.headers.items()), "\r\n"]
        with socket.create_connection(self.relay.upstream) as far, selectors.DefaultSelector() as selector:
            self.relay.streams.add(self.connection)
            far.sendall("\r\n".join(head).encode("latin-1"))
            selector.register(far, selectors.EVENT_READ, (far, self.connection))
            selector.register(self.connection, selectors.EVENT_READ, (self.connection, far))
            while True:
                source, sink = selector.select()[0][0].data
                if not (data := source.recv(65536)):
                    return
                sink.sendall(data)
