"""Scripted loopback servers. They run on threads, so that one serves either back end."""

import json
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

import anyio
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

HANG_UP, RESET, SILENCE = object(), object(), object()


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))


def reply(status, body=b"", **headers):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    fields = {"content-length": len(content)} | {name.replace("_", "-"): value for name, value in headers.items()}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value is not None)
    return f"HTTP/1.1 {status} X\r\n{head}\r\n".encode() + content


class Http:
    """`answer` is a reply, or a function from the request to one. A tuple is several steps."""

    def __init__(self, answer, tls=None, *, then_ignore=False):
        self._then_ignore = then_ignore
        self.answer = answer
        self.seen = []
        self.accepted = []
        self.closed = []
        self._tls = tls
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def __enter__(self):
        self._stopping = False
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._stopping = True
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._thread.join()
        self._listener.close()

    def _accept(self):
        while True:
            link, _ = self._listener.accept()
            if self._stopping:
                return link.close()
            self.accepted.append(link)
            threading.Thread(target=self._serve, args=(link,), daemon=True).start()

    def _serve(self, link):
        with suppress(OSError):
            link = self._tls.wrap_socket(link, server_side=True) if self._tls else link
            with link, link.makefile("rb") as incoming:
                while (line := incoming.readline()) and self._respond(link, _request(line, incoming)):
                    if self._then_ignore:
                        incoming.read()
        self.closed.append(link)

    def _respond(self, link, request):
        self.seen.append(request)
        answer = self.answer(request) if callable(self.answer) else self.answer
        for step in answer if isinstance(answer, tuple) else (answer,):
            if step is RESET:
                link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if step is RESET or step is HANG_UP:
                return False
            if step is not SILENCE:
                link.sendall(step)
        return True


def _request(line, incoming):
    method, target, _ = line.decode().split(" ")
    headers = {}
    while field := incoming.readline().decode().strip():
        name, _, value = field.partition(":")
        headers[name.lower()] = value.strip()
    return Seen(method, target, headers, incoming.read(int(headers.get("content-length", 0))))


@contextmanager
def refusing_port():
    """A port of ours on which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@contextmanager
def websocket(talk, **options):
    def handle(connection):
        with suppress(ConnectionClosed):
            talk(connection)

    with serve(handle, "127.0.0.1", 0, close_timeout=1, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.socket.getsockname()[1]


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.005)
