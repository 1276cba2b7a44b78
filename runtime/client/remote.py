"""`Client`: one account of a daemon, with the calls and results of `Runtime`."""

import functools
import inspect
import math
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar
from urllib.parse import urlencode

import anyio
import msgspec
import pyqwest

from tradeonce.actors.errors import InvalidInput, NotRunning, TradeonceError
from tradeonce.actors.forms.preview import Preview
from tradeonce.actors.forms.terms import Basket, Flatten, Form
from tradeonce.actors.intent import Intent
from tradeonce.actors.progress import Status
from tradeonce.actors.records import Event
from tradeonce.actors.values import flag, label, note, number, positive, tag, whole
from tradeonce.adapters.secrets import Secret, Source
from tradeonce.client.link import BROKEN, Address, Line, Link, OutcomeUnknown, Unanswered, Unreachable, failure
from tradeonce.daemon import places
from tradeonce.embedded import Runtime
from tradeonce.routes import HEARTBEAT, ROUTES, Access, Route

_P = ParamSpec("_P")
_T = TypeVar("_T")

# These read the broker's whole book before they answer.
_SLOW = {"requeue", "reconcile", "resolve", "accept_position", "preview"}
# A late second copy of these would be a second decision: another order, or the end of a newer halt.
_ONCE = {"requeue": "read its status before you requeue it again", "resume": "read the health to see if it is halted"}


def _several(name: str, value: str | Iterable[str]) -> list[str]:
    return [label(name, one) for one in ([value] if isinstance(value, str) else value)]


_READERS: dict[str, Callable[[str, Any], object]] = {
    **dict.fromkeys(("quantity", "limit_price", "stop_price", "filled", "price", "expected"), number),
    **dict.fromkeys(("revision", "limit", "before"), whole),
    **dict.fromkeys(("symbol", "strategy", "owner", "by", "outcome", "time_in_force"), tag),
    **dict.fromkeys(("reason", "search", "alert"), note),
    **dict.fromkeys(("state", "symbols"), _several),
    "cancel": flag,
}


def _remote(
    method: Callable[Concatenate[Runtime, _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate["Client", _P], Coroutine[Any, Any, _T]]:
    """The route of that method's name, with its signature and documentation."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    async def call(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        given = signature.bind(self, *args, **kwargs).arguments
        del given["self"]
        if given.pop("caller", None) is not None:
            raise InvalidInput("a client has no caller: its token says who is asking")
        key = _key(given.pop("key")) if "key" in given else ""
        fields = {name: _READERS[name](name, value) for name, value in given.items() if value is not None}
        result: _T = await self._call(ROUTES[method.__name__], key, lambda: fields)
        return result

    return call


class Client:
    """Use it as `async with Client(url, token=...) as rt`.

    `url` is an address or several: `http(s)://host:port` or `unix:PATH`. `token` is the text itself, `env:NAME`,
    `file:PATH` or a function. `account` may be left out if the token has only one. A request that has no reply within
    `timeout` seconds, or meets a standby, goes to the next address under the same key, for `retry_for` seconds.
    `ca` is a PEM file to trust in place of the system's certificates.
    """

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        *,
        token: Source | None = None,
        account: str | None = None,
        timeout: float | None = None,
        retry_for: float = 30.0,
        ca: str | os.PathLike[str] | None = None,
    ) -> None:
        url = places.default_url() if url is None else url
        self._addresses = [Address(one) for one in (map(str.strip, url.split(",")) if isinstance(url, str) else url)]
        if not self._addresses:
            raise InvalidInput("url must name at least one daemon")
        # The token of this machine's own daemon is never offered to another machine.
        local = all(where.is_local for where in self._addresses)
        if token is None and not (token := places.default_token() if local else os.environ.get("TRADEONCE_TOKEN")):
            raise InvalidInput("there is no token: give one or set TRADEONCE_TOKEN, or start `tradeonce serve` first")
        ca = ca or os.environ.get("TRADEONCE_CA") or None
        self._token = Secret("the token", token)
        self._account = tag("account", account or os.environ.get("TRADEONCE_ACCOUNT") or None)
        # A frozen leader keeps its connections open, and must not hold a caller long after its standby has taken over.
        usual = 10.0 if len(self._addresses) == 1 else 3.0
        self._timeout = usual if timeout is None else float(positive("timeout", timeout))
        self._retry_for = _seconds("retry_for", retry_for)
        try:
            self._ca = None if ca is None else Path(ca).expanduser().read_bytes()
        except OSError as error:
            raise InvalidInput(f"ca names {error.filename}, which cannot be read: {error.strerror}") from None
        self._open: Link | None = None

    async def __aenter__(self) -> Self:
        if self._open is not None:
            raise InvalidInput("this client is already open")
        self._open = Link(self._addresses, self._token, self._ca, self._timeout, self._retry_for)
        return self

    async def __aexit__(self, *_: object) -> None:
        link, self._open = self._link, None
        await link.close()

    async def access(self) -> Access:
        """The token's name and role, and the state of each account that it may use."""

        async def attempt(line: Line) -> Access:
            reply = await line.quick.get(f"{line.root}/v1/accounts", self._link.headers)
            if reply.status != 200:
                raise failure(reply.status, reply.content)
            return msgspec.json.decode(reply.content, type=Access)

        return await self._link.ask(attempt)

    async def submit(self, intent: Intent | Form, *, wait: float | None = None) -> Status:
        """Record the decision and return once it is durable. After `OutcomeUnknown`, submit the same key again.

        With `wait`, go on to wait for up to that many seconds, in the same request for as long as that allows.
        """
        key, began = _key_of(intent), anyio.current_time()
        until = None if wait is None else began + _seconds("wait", wait)

        def terms() -> object:
            # Time spent looking for the daemon counts against the caller's deadline.
            if isinstance(deadline := intent.deadline, float) and (spent := anyio.current_time() - began) > 0.01:
                return msgspec.structs.replace(intent, deadline=round(max(deadline - spent, 0.000001), 6))
            return intent

        status: Status = await self._call(ROUTES["submit"], key, terms, isinstance(intent, Basket), until)
        if until is not None and not status.final and (left := until - anyio.current_time()) > 0.001:
            # The decision is recorded, and an error from here could be read as a refusal of it.
            with suppress(TradeonceError):
                return msgspec.structs.replace(await self.wait(key, left), repeat=status.repeat)
        return status

    async def preview(self, intent: Intent | Form) -> Preview:
        """The orders that `submit` would make now, and any limit they would meet. Nothing is sent or recorded."""
        found: Preview = await self._call(ROUTES["preview"], _key_of(intent), lambda: intent)
        return found

    async def flatten(self, key: str, symbol: str | None = None) -> Status:
        """Cancel our orders and close the position, in one symbol or in all."""
        return await self.submit(Flatten(key=key, symbol=symbol))

    async def wait(self, key: str, timeout: float | None = None) -> Status:
        """The status when it is final, or as it stands at the timeout."""
        until = anyio.current_time() + (math.inf if timeout is None else _seconds("timeout", timeout))
        while True:
            try:
                status: Status = await self._call(ROUTES["status"], _key(key), dict, until=until)
            except Unreachable as error:
                raise _unknown("wait", key, str(error).partition(": ")[2]) from None
            if status.final or anyio.current_time() >= until - 0.001:
                return status

    async def events(self, after: int = 0) -> AsyncIterator[Event]:
        """Committed records past that sequence number, then new ones, across restarts and takeovers."""
        after = whole("after", after)
        path = ROUTES["events"].url(await self._account_name())

        async def connect(line: Line) -> pyqwest.Response:
            request = pyqwest.Request("GET", f"{line.root}{path}?after={after}", self._link.headers)
            with anyio.fail_after(self._timeout):
                reply = await line.endless.execute(request)
                if reply.status != 200:
                    raise failure(reply.status, b"".join([bytes(chunk) async for chunk in reply.content]))
            if "text/event-stream" not in reply.headers.get("content-type", ""):
                raise Unanswered("not an event stream")
            return reply

        while self._open is not None:
            async for data in _messages(await self._link.ask(connect)):
                if (event := _decoder(Event).decode(data)).seq > after:
                    after = event.seq
                    yield event
            await anyio.sleep(0.1)

    status = _remote(Runtime.status)
    history = _remote(Runtime.history)
    children = _remote(Runtime.children)
    intents = _remote(Runtime.intents)
    external_orders = _remote(Runtime.external_orders)
    cancel = _remote(Runtime.cancel)
    cancel_all = _remote(Runtime.cancel_all)
    replace = _remote(Runtime.replace)
    requeue = _remote(Runtime.requeue)
    book = _remote(Runtime.book)
    health = _remote(Runtime.health)
    instrument = _remote(Runtime.instrument)
    prices = _remote(Runtime.prices)
    market_open = _remote(Runtime.market_open)
    halt = _remote(Runtime.halt)
    resume = _remote(Runtime.resume)
    reconcile = _remote(Runtime.reconcile)
    resolve = _remote(Runtime.resolve)
    accept_position = _remote(Runtime.accept_position)
    dismiss = _remote(Runtime.dismiss)

    @property
    def _link(self) -> Link:
        if self._open is None:
            raise NotRunning("the client is not open: use it as `async with Client(...) as rt`")
        return self._open

    async def _account_name(self) -> str:
        if self._account is None:
            names = [account.name for account in (await self.access()).accounts]
            if len(names) != 1:
                raise InvalidInput(f"name the account; this token may use: {', '.join(names) or 'none'}")
            self._account = names[0]
        return self._account

    async def _call(
        self, route: Route, key: str, arguments: Callable[[], Any], slow: bool = False, until: float | None = None
    ) -> Any:
        link, path = self._link, route.url(self._account or await self._account_name(), key)

        async def attempt(line: Line) -> Any:
            url, fields = line.root + path, arguments()
            body = None if route.in_query else msgspec.json.encode(fields)
            if until is not None:
                # A daemon that is waiting must still answer before it is taken for a frozen one.
                url += f"?wait={min(max(until - anyio.current_time(), 0), self._timeout / 2):.3f}"
            elif body is None and fields:
                url += f"?{urlencode(fields, doseq=True)}"
            reply = await (line.slow if slow or route.name in _SLOW else line.quick).execute(
                route.method, url, link.headers, body
            )
            if not 200 <= reply.status < 300:
                raise failure(reply.status, reply.content)
            return None if route.result is None else _decoder(route.result).decode(reply.content)

        if route.name in _ONCE:
            # Find the leader with a read, so that the one try is not spent on a standby.
            await (self.status(key) if key else self.health())
        reads = route.method == "GET" or route.name == "preview"
        return await link.ask(
            attempt,
            None if reads else functools.partial(_unknown, route.name, key),
            repeatable=route.name not in _ONCE,
        )


_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = functools.cache(msgspec.json.Decoder)


async def _messages(reply: pyqwest.Response) -> AsyncIterator[bytes]:
    """The data of each whole server-sent event, until the stream ends, breaks or falls silent."""
    chunks, rest, data = aiter(reply.content), b"", b""
    while True:
        try:
            with anyio.fail_after(2.5 * HEARTBEAT):
                chunk = await anext(chunks)
        except (StopAsyncIteration, *BROKEN):
            return
        *lines, rest = (rest + bytes(chunk)).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                data += line[5:]
            elif data and not line.strip():
                yield data
                data = b""


def _unknown(call: str, key: str | None, why: str) -> OutcomeUnknown:
    about = f"{key!r}" if call == "wait" else f"{call} {key!r}" if key else call
    again = f"ask again with the same key, {key!r}, and never with a new one" if key else "it is safe to call again"
    return OutcomeUnknown(f"the outcome of {about} is not known: {why}. Next: {_ONCE.get(call, again)}", key or None)


def _key_of(intent: object) -> str:
    if not isinstance(intent, Intent | Form):
        raise InvalidInput(f"submit takes an Intent, or a form such as Target, not {type(intent).__name__}")
    return _key(intent.key)


def _key(key: str) -> str:
    if label("key", key) in (".", ".."):
        raise InvalidInput(f"the key {key!r} cannot be written in an address; choose another")
    return key


def _seconds(name: str, value: float) -> float:
    return max(value if isinstance(value, float) and not math.isnan(value) else float(number(name, value)), 0.0)
