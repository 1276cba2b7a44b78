"""`GET /v1/accounts/{account}/console/{view}`: what the pages read. Nothing here writes or calls the broker."""

from __future__ import annotations

import time
from collections.abc import Iterable
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from tradeonce.actors.book import Holding, read_book
from tradeonce.actors.controls import Health, read_health
from tradeonce.actors.engine import Engine
from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.order import Order
from tradeonce.actors.values import choice, label
from tradeonce.console import blotter
from tradeonce.console.concerns import Concern, concerns
from tradeonce.console.series import SPANS, Chart
from tradeonce.console.usage import Usage, usages
from tradeonce.daemon import inside
from tradeonce.daemon.reading import read_arguments, read_query
from tradeonce.embedded import Runtime
from tradeonce.explain import Step, describe, step
from tradeonce.routes import ROUTES, AccountState, Arguments, Forbidden

if TYPE_CHECKING:
    from tradeonce.daemon.access import Token
    from tradeonce.daemon.served import Served

MOST_CONCERNS = 50
MOST_STEPS = 300


class Span(Arguments, frozen=True):
    span: int = SPANS[0]


class Key(Arguments, frozen=True):
    key: str


class Summary(Struct, frozen=True):
    account: AccountState
    concerns: int
    urgent: int


class Position(Struct, frozen=True):
    symbol: str
    holding: Holding
    restriction: str | None


class Figures(Struct, frozen=True):
    health: Health
    unknown: int
    balances: dict[str, Decimal]
    positions: list[Position]
    usages: list[Usage]


class Overview(Struct, frozen=True):
    """`may` is the routes that the token can call. An account that is not running has no `figures`."""

    now: float
    token: str
    role: str
    may: list[str]
    accounts: list[Summary]
    concerns: list[Concern]
    figures: Figures | None
    chart: Chart


class Detail(Struct, frozen=True):
    """A long `timeline` keeps its start and its end, and `left_out` counts the steps between."""

    row: blotter.Row
    terms: str
    final: bool
    reserved: Decimal
    owner: str | None
    orders: tuple[Order, ...]
    children: list[blotter.Row]
    timeline: list[Step]
    left_out: int


async def read(view: str | None, query: bytes, token: Token, account: Served, accounts: Iterable[Served]) -> object:
    if token.owner is not None:
        raise Forbidden(f"the console shows the whole account, and the token {token.name} sees only its own intents")

    def arguments(kind: Any) -> Any:
        return read_arguments(read_query(query, kind), kind, True)

    match choice("view", view, ("overview", "blotter", "intent")):
        case "overview":
            return _overview(token, account, accounts, arguments(Span).span)
        case "blotter":
            runtime = account.runtime()
            return await blotter.page(runtime, inside.store(runtime), arguments(blotter.Query))
        case _:
            return await _detail(account.runtime(), label("key", arguments(Key).key))


def _overview(token: Token, account: Served, accounts: Iterable[Served], span: int) -> Overview:
    if span not in SPANS:
        raise InvalidInput(f"span must be one of {', '.join(map(str, SPANS))}")
    engine, found = account.engine, {one: concerns(one) for one in accounts if token.may_use(one.name)}
    now = engine.now() if engine else time.time()
    return Overview(
        now,
        token.name,
        token.role,
        [name for name in ROUTES if _may(token, name)],
        [Summary(one.state(), len(own), sum(concern.urgent for concern in own)) for one, own in found.items()],
        found[account][:MOST_CONCERNS],
        _figures(engine) if engine else None,
        account.meter.series.chart(span, now),
    )


def _may(token: Token, route: str) -> bool:
    try:
        token.check(ROUTES[route])
    except Forbidden:
        return False
    return True


def _figures(engine: Engine) -> Figures:
    book = read_book(engine)
    symbols = [engine.admission.symbols(holding)[0] for holding in engine.risk.account]
    positions = [
        Position(one, book.holdings[one], book.restrictions.get(one)) for one in symbols if one in book.holdings
    ]
    positions.sort(key=lambda one: (one.restriction is None, one.symbol))
    unknown = sum(len(one.buy.unknown) + len(one.sell.unknown) for one in engine.risk.account.values())
    return Figures(read_health(engine), unknown, book.balances, positions, usages(engine))


async def _detail(runtime: Runtime, key: str) -> Detail:
    status, events = await runtime.status(key), await runtime.history(key)
    children = await runtime.children(key) if status.form else []
    terms, left_out = status.form or status.intent, max(len(events) - MOST_STEPS, 0)
    del events[MOST_STEPS // 2 : MOST_STEPS // 2 + left_out]
    return Detail(
        blotter.of_intent(status),
        describe(terms) if terms else "",
        status.final,
        status.reserved,
        status.owner,
        status.orders,
        [blotter.of_intent(child) for child in children],
        [step(event) for event in events],
        left_out,
    )
