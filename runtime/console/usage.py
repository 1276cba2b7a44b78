"""How much of each limit is in use, measured as the checks measure it."""

from collections.abc import Iterator
from decimal import Decimal

from msgspec import Struct

from tradeonce.actors.engine import Engine
from tradeonce.actors.exposure import Exposure
from tradeonce.actors.intent import BUY, SELL
from tradeonce.actors.limits import Scope, rules_for
from tradeonce.actors.money import Money, Unpriced
from tradeonce.actors.values import ZERO


class Usage(Struct, frozen=True):
    """`used` includes `working`, which includes `unknown`. It is None for want of a price."""

    name: str
    strategy: str | None
    limit: Decimal | None
    used: Decimal | None
    working: Decimal = ZERO
    unknown: Decimal = ZERO


def usages(engine: Engine) -> list[Usage]:
    """Totals come first, then positions: those with unknown orders, then the nearest to their limit."""
    risk, positions = engine.risk, []
    scopes = {
        scope.name: scope
        for strategy in (None, *risk.limits.per_strategy)
        for scope in rules_for(risk.limits, (), "", strategy).scopes
    }
    for strategy in (None, *risk.limits.per_strategy):
        for holding, exposure in risk.books.get(strategy, {}).items():
            if not (exposure.worst(BUY) or exposure.worst(SELL)):
                continue
            symbols = engine.admission.symbols(holding)
            own = [
                scope
                for scope in rules_for(risk.limits, (holding, *symbols), holding, strategy).scopes
                if scope.strategy == strategy
            ]
            scopes |= {scope.name: scope for scope in own if scope.holding}
            limit = next((one.limits.max_position for one in own if one.limits.max_position is not None), None)
            for side, way in ((BUY, "long"), (SELL, "short")):
                if (used := exposure.worst(side)) > 0 and (limit is not None or strategy is None):
                    shares = (min(exposure.sides[side].reserved, used), min(_unknown(engine, exposure, side), used))
                    positions.append(Usage(f"{symbols[0]} {way}", strategy, limit, used, *shares))
    positions.sort(key=lambda one: (not one.unknown, -((one.used or ZERO) / one.limit if one.limit else ZERO)))
    return [usage for scope in scopes.values() for usage in _totals(engine, scope)] + positions


def _totals(engine: Engine, scope: Scope) -> Iterator[Usage]:
    risk, limits, now = engine.risk, scope.limits, engine.now()
    book = risk.books.get(scope.strategy, {})
    within = [book[scope.holding]] if scope.holding else list(book.values())

    def usage(name: str, limit: Decimal | int, used: Decimal | int | None, *shares: Decimal) -> Usage:
        name += f" in {engine.admission.symbols(scope.holding)[0]}" if scope.holding else ""
        return Usage(name, scope.strategy, Decimal(limit), None if used is None else Decimal(used), *shares)

    money = Money(risk.currencies, engine.market.last_price, scope.symbol)
    if limits.max_gross_notional is not None:
        try:
            yield usage("Gross notional", limits.max_gross_notional, *_gross(engine, within, money))
        except Unpriced:
            yield usage("Gross notional", limits.max_gross_notional, None)
    if limits.max_daily_loss is not None:
        try:
            yield usage("Loss today", limits.max_daily_loss, round(max(ZERO, money.lost_today(within, now)), 2))
        except Unpriced:
            yield usage("Loss today", limits.max_daily_loss, None)
    if limits.max_open_orders is not None:
        count = Decimal(sum(one.open_orders for one in within))
        unknown = sum(len(_doubts(engine, one, side)) for one in within for side in (BUY, SELL))
        yield usage("Open orders", limits.max_open_orders, count, count, Decimal(unknown))
    if limits.max_orders_per_minute is not None:
        yield usage("Orders a minute", limits.max_orders_per_minute, risk.orders_in_last_minute(scope.name, now))


def _gross(engine: Engine, within: list[Exposure], money: Money) -> tuple[Decimal, Decimal, Decimal]:
    """At the prices that the checks last read: watching must not spend the broker's rate limit."""
    used = working = unknown = ZERO
    for exposure in within:
        side = max((BUY, SELL), key=exposure.worst)
        if size := exposure.worst(side):
            symbol = engine.market.priced_as(exposure.position.holding)
            if (price := money.price(symbol)) is None:
                raise Unpriced(symbol)
            price = money.convert(price, symbol)
            used += size * price
            working += min(exposure.sides[side].reserved, size) * price
            unknown += min(_unknown(engine, exposure, side), size) * price
    return round(used, 2), round(working, 2), round(unknown, 2)


def _unknown(engine: Engine, exposure: Exposure, side: str) -> Decimal:
    return sum(_doubts(engine, exposure, side), ZERO)


def _doubts(engine: Engine, exposure: Exposure, side: str) -> list[Decimal]:
    """Only the account's book lists unknown orders, so a strategy's are picked out of it."""
    strategy, live = exposure.position.strategy, engine.directory.live
    return [
        doubt.quantity
        for doubt in engine.risk.account[exposure.position.holding].sides[side].unknown.values()
        if strategy is None or (doubt.key in live and live[doubt.key].progress.terms.strategy == strategy)
    ]
