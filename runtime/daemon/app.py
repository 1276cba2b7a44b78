"""The ASGI application. Litestar routes; each handler is made from its row of the route table."""

import logging
import re
from collections.abc import Awaitable, Callable
from functools import cache, partial
from http import HTTPStatus
from typing import Any

import msgspec
from litestar import Litestar, Request, Response
from litestar.exceptions import HTTPException
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp, Receive
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_LATEST

from tradeonce.actors.errors import InvalidInput, JournalInUse, TradeonceError
from tradeonce.actors.values import whole
from tradeonce.adapters.stores import JournalUnreachable
from tradeonce.console import pages, views
from tradeonce.daemon import agents, calls, feed, metrics, openapi
from tradeonce.daemon.access import Token, authenticate
from tradeonce.daemon.reading import (
    LARGEST_BASKET,
    LARGEST_BODY,
    Gone,
    read_arguments,
    read_body,
    read_query,
    read_segment,
    read_wait,
)
from tradeonce.daemon.served import Served
from tradeonce.routes import (
    ACCOUNT,
    ISSUE,
    ROUTES,
    Access,
    Decision,
    Forbidden,
    Problem,
    Route,
    Standby,
    UnknownAccount,
)

log = logging.getLogger("tradeonce")

_JSON, _PROBLEM = "application/json", "application/problem+json"
_PATH = re.compile(r"/v1/accounts/([^/]+)/[^/]+(?:/(.+))?")
_INTENT = re.compile(r"/v1/accounts/[^/]+/intents/.")
_ALWAYS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_WITH_STATUS = {401: [(b"www-authenticate", b"Bearer")], 429: [(b"retry-after", b"1")], 503: [(b"retry-after", b"1")]}
_encode = msgspec.json.Encoder().encode


class Site(Struct):
    """What is served. A reload replaces either whole."""

    tokens: list[Token]
    accounts: dict[str, Served]


class Answer(Struct, frozen=True, gc=False):
    status: int
    body: bytes
    media_type: str = _JSON


class Exchange(Struct, frozen=True, gc=False):
    site: Site
    scope: dict[str, Any]
    headers: dict[bytes, bytes]
    receive: Receive
    send: Any

    def token(self) -> Token:
        return authenticate(self.site.tokens, self.headers.get(b"authorization", b""))

    def target(self, token: Token | None) -> tuple[Served, str | None]:
        """The account and the key, from the path as it was sent."""
        if not (found := _PATH.fullmatch(self.scope["raw_path"].decode("latin-1"))):
            raise InvalidInput("the path has a slash too many")
        name, key = read_segment(found[1]), found[2] and read_segment(found[2])
        if token is not None and not token.may_use(name):
            raise Forbidden(f"the token {token.name} may not use the account {name!r:.80}")
        if name not in self.site.accounts:
            raise UnknownAccount(f"there is no account {name!r:.80}; GET /v1/accounts lists them")
        return self.site.accounts[name], key


Endpoint = Callable[[Exchange], Awaitable[Answer | None]]


def make_app(site: Site) -> ASGIApp:
    endpoints: list[tuple[str, str, Endpoint]] = [
        ("GET", "/healthz", _alive),
        ("GET", "/readyz", _ready),
        ("GET", "/metrics", _metrics),
        ("GET", "/openapi.json", _description),
        ("GET", "/v1/accounts", _access),
        ("GET", f"{ACCOUNT}/readyz", _account_ready),
        ("GET", ACCOUNT + "/console/{key}", _console),
        *((route.method, ACCOUNT + route.path, partial(_call, route)) for route in (*ROUTES.values(), ISSUE)),
    ]
    router = Litestar(
        [*(_handler(site, *endpoint) for endpoint in endpoints), *pages.handlers()],
        openapi_config=None,
        logging_config=None,
        debug=False,
        exception_handlers={HTTPException: _unrouted},
    )

    direct = {ROUTES[name].method: _responder(site, partial(_call, ROUTES[name])) for name in ("submit", "status")}

    async def app(scope: Any, receive: Any, send: Any) -> None:
        # Routed undecoded, so that a key's slashes and dots are not taken for the path's own.
        scope["path"] = scope["raw_path"].decode("latin-1")
        # The router would be a fifth of the cost of an order's request.
        await (direct.get(scope["method"], router) if _INTENT.match(scope["path"]) else router)(scope, receive, send)

    return app


def _responder(site: Site, endpoint: Endpoint) -> ASGIApp:
    async def respond(scope: Any, receive: Receive, send: Any) -> None:
        try:
            answer = await endpoint(Exchange(site, scope, dict(scope["headers"]), receive, send))
        except Gone:
            return
        except Exception as error:
            problem = _problem(error)
            answer = Answer(problem.status, _encode(problem), _PROBLEM)
        if answer is not None:
            headers = _ALWAYS + _WITH_STATUS.get(answer.status, [])
            if answer.body:
                headers += [
                    (b"content-type", answer.media_type.encode()),
                    (b"content-length", b"%d" % len(answer.body)),
                ]
            await send({"type": "http.response.start", "status": answer.status, "headers": headers})
            await send({"type": "http.response.body", "body": answer.body})

    return respond


def _handler(site: Site, method: Any, path: str, endpoint: Endpoint) -> HTTPRouteHandler:
    respond = _responder(site, endpoint)

    async def handle() -> ASGIApp:
        return respond

    template = path.format(account="{account:str}", key="{key:path}")
    return HTTPRouteHandler(template, http_method=method, status_code=200)(handle)


def _problem(error: Exception) -> Problem:
    if isinstance(error, JournalInUse | JournalUnreachable):
        error = Standby(f"this daemon no longer leads the account: {error}")
    if isinstance(error, TradeonceError):
        return Problem.of(error)
    log.error("a request failed", exc_info=error)
    return Problem.made(500, "internal_error", "the outcome is not known; ask again with the same key")


def _unrouted(_: Request[Any, Any, Any], error: HTTPException) -> Response[bytes]:
    status = HTTPStatus(error.status_code)
    problem = Problem.made(status.value, status.name.lower(), "see /openapi.json for the routes")
    return Response(_encode(problem), status_code=status.value, media_type=_PROBLEM, headers=error.headers)


async def _call(route: Route, exchange: Exchange) -> Answer | None:
    token, headers, site = exchange.token(), exchange.headers, exchange.site
    token.check(route)
    account, key = exchange.target(token)
    query, wait = exchange.scope["query_string"], 0.0
    if route.waits:
        query, wait = b"", read_wait(query)
    if route.in_query:
        fields = read_query(query, route.arguments) if query else {}
    elif query:
        raise InvalidInput(f"{route.name} takes its arguments as a JSON body, not in the query")
    else:
        largest = LARGEST_BASKET if route.arguments is Decision else LARGEST_BODY
        fields = await read_body(exchange.receive, headers.get(b"content-length"), largest)
    call = calls.Call(account.runtime(), token, key)
    if route.name == "status":
        return Answer(200, _encode(await calls.status(call, wait)))
    if route is ISSUE:
        return Answer(200, _encode(await agents.issue(call, account.tickets, fields)))
    if route.name == "preview":
        return Answer(200, _encode(await calls.preview(call, fields)))
    if route.name == "flatten":
        fields = {"form": "flatten", "symbol": read_arguments(fields, route.arguments).symbol}
    if route.method == "PUT":
        if token.role == "agent":
            status = await calls.follow(call, await agents.place(call, account.tickets, fields), wait)
        else:
            status = await calls.submit(call, fields, wait)
        return Answer(200 if status.repeat else 201, _encode(status))
    arguments = read_arguments(fields, route.arguments)
    if route.name == "events":
        after = whole("Last-Event-ID or after", headers.get(b"last-event-id", b"").decode("latin-1") or arguments.after)
        await feed.stream(call, after, lambda: token in site.tokens, exchange.receive, exchange.send)
        return None
    result = await calls.perform(call, route, arguments)
    return Answer(204, b"") if route.result is None else Answer(200, _encode(result))


async def _alive(_: Exchange) -> Answer:
    return Answer(200, b'{"alive":true}')


async def _ready(exchange: Exchange) -> Answer:
    return _readiness(list(exchange.site.accounts.values()))


async def _account_ready(exchange: Exchange) -> Answer:
    return _readiness([exchange.target(None)[0]])


def _readiness(accounts: list[Served]) -> Answer:
    """It needs no token, so it gives each cause's code and not its details."""
    states = [account.state() for account in accounts]
    shown = {"accounts": {one.name: one.code or "ready" for one in states}}
    if not (waiting := [one for one in states if not one.ready]):
        return Answer(200, _encode({"ready": True} | shown))
    code = "standby" if all(one.code == "standby" for one in waiting) else "not_ready"
    problem = Problem.made(503, code, "; ".join(f"{one.name}: {one.code}" for one in waiting))
    return Answer(503, _encode(msgspec.to_builtins(problem) | {"ready": False} | shown), _PROBLEM)


async def _access(exchange: Exchange) -> Answer:
    token = exchange.token()
    states = [one.state() for name, one in exchange.site.accounts.items() if token.may_use(name)]
    return Answer(200, _encode(Access(token.name, token.role, token.strategy, states)))  # type: ignore[arg-type]


async def _console(exchange: Exchange) -> Answer:
    token, query = exchange.token(), exchange.scope["query_string"]
    account, view = exchange.target(token)
    return Answer(200, _encode(await views.read(view, query, token, account, exchange.site.accounts.values())))


async def _metrics(exchange: Exchange) -> Answer:
    token = exchange.token()
    token.check(ROUTES["health"])
    accounts = [one for name, one in exchange.site.accounts.items() if token.may_use(name)]
    for account in accounts:
        account.meter.read(account.engine, account.standby)
    return Answer(200, metrics.render([account.meter for account in accounts]), CONTENT_TYPE_LATEST)


async def _description(_: Exchange) -> Answer:
    return _described()


@cache
def _described() -> Answer:
    return Answer(200, _encode(openapi.describe()))
