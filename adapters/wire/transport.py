"""An httpx transport over pyqwest that puts each request on the wire at most once, on asyncio and on trio."""

import logging

import httpx
import pyqwest

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.wire.address import is_loopback, proxy_for

LARGEST_REPLY = 16 * 2**20
TIMEOUT = 15.0
# Shorter than the time allowed for a submit, so that an unreachable host gives "not sent" instead of "unknown".
CONNECT_TIMEOUT = 3.0
# A connection that the server closes just as we write makes an unknown order, so we let go first. Periodic reads
# keep a remote one warm. Local servers give up within seconds, and connecting to them costs next to nothing.
IDLE_REMOTE = 20.0
IDLE_LOOPBACK = 1.5

_BROKEN = (OSError, pyqwest.ReadError, pyqwest.WriteError, pyqwest.RemoteProtocolError, RuntimeError, ValueError)


def _unsigned(record: logging.LogRecord) -> bool:
    return "signature=" not in record.getMessage()


# At DEBUG the library logs each address, and a signed one is a request that could be sent again.
for _name in ("pyqwest", "pyqwest.access"):
    logging.getLogger(_name).addFilter(_unsigned)


class Transport(httpx.AsyncBaseTransport):
    """Connections to one origin. A reply comes back whole.

    `httpx.ConnectError` proves that no byte of the request left. Any other `httpx.TransportError` proves nothing.
    """

    def __init__(self, origin: httpx.URL, *, timeout: float = TIMEOUT, largest_reply: int = LARGEST_REPLY) -> None:
        self._largest_reply = largest_reply
        # The last headers sent, in both libraries' forms. They seldom change.
        self._headers: tuple[list[tuple[bytes, bytes]], pyqwest.Headers] = [], pyqwest.Headers()
        secure = origin.scheme == "https"
        try:
            # pyqwest reads the environment itself unless given a proxy, so "none" is a rule that never matches.
            proxy = proxy_for(origin) or pyqwest.Proxy("http://127.0.0.1:1", scheme="http" if secure else "https")
            self._pool = pyqwest.HTTPTransport(
                proxy=proxy,
                tls_include_system_certs=secure,
                # Over HTTP/2 the library repeats refused streams, and one broken connection takes every order with it.
                http_version=pyqwest.HTTPVersion.HTTP1,
                follow_redirects=False,
                timeout=timeout,
                connect_timeout=min(CONNECT_TIMEOUT, timeout / 2),
                pool_idle_timeout=IDLE_LOOPBACK if is_loopback(origin) else IDLE_REMOTE,
                pool_max_idle_per_host=256,
                use_system_dns=True,
                enable_brotli=False,
                enable_zstd=False,
                enable_otel=False,
            )
        except (ValueError, RuntimeError):
            # The library's message may quote the proxy's password.
            raise InvalidInput("HTTPS_PROXY or ALL_PROXY is malformed, or the system has no CA certificates") from None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if (raw := request.headers.raw) != self._headers[0]:
            self._headers = raw, pyqwest.Headers(request.headers.multi_items())
        headers, stream = self._headers[1], request.stream
        content = b"".join(stream) if type(stream) is httpx.ByteStream else await request.aread()
        outgoing = pyqwest.Request(request.method, str(request.url), headers, content)
        try:
            reply = await self._pool.execute(outgoing)
        except _BROKEN as error:
            # Exactly these two mean a failure of DNS, TCP or TLS set-up. A subclass such as a reset would not.
            unsent = type(error) in (ConnectionError, pyqwest.ConnectTimeout)
            raise (httpx.ConnectError if unsent else httpx.ReadError)(_cause(error, request)) from None
        status, fields, body = reply.status, reply.headers, bytearray()
        length = None if "transfer-encoding" in fields else fields.get("content-length")
        try:
            if length != "0" and status != 204:
                async for chunk in reply.content:
                    body += chunk
                    if len(body) > self._largest_reply:
                        raise httpx.ReadError(f"the reply is larger than {self._largest_reply:,} bytes")
                    # Asking for the end of a complete body would cost another trip to the library's thread.
                    if str(len(body)) == length:
                        break
        except _BROKEN as error:
            raise httpx.ReadError(_cause(error, request)) from None
        finally:
            # Dropping the reply frees its connection, which a traceback holding this frame would put off.
            del reply
        kept = [(name.encode(), value.encode()) for name, value in fields.items() if name != "content-encoding"]
        return httpx.Response(status, headers=kept, stream=httpx.ByteStream(bytes(body)))

    async def aclose(self) -> None:
        await self._pool.aclose()


def _cause(error: Exception, request: httpx.Request) -> str:
    """The library's account of a failure, less the query, which may be signed."""
    return str(error).replace(f" for url ({request.url})", "") or type(error).__name__
