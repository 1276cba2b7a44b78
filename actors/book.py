"""R6: what the decision layer may know. It holds no attempts and no failures."""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING

from msgspec import Struct, field

from tradeonce.actors.exposure import Exposure, Side
from tradeonce.actors.intent import BUY, SELL
from tradeonce.actors.values import ZERO

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine


class Holding(Struct, frozen=True):
    """`quantity` is opening + ours + external + adjusted. `buying` and `selling` count every live order."""

    quantity: Decimal
    broker_quantity: Decimal | None
    opening: Decimal
    ours: Decimal
    external: Decimal
    adjusted: Decimal
    average_price: Decimal | None
    realised_today: Decimal
    buying: Decimal
    selling: Decimal
    unknown_buying: Decimal
    unknown_selling: Decimal
    worst_long: Decimal
    worst_short: Decimal


class Book(Struct, frozen=True):
    """Every mapping is by symbol. Fills count as they are heard of; `as_of` is when the broker's book was last read."""

    positions: dict[str, Decimal]
    working: dict[str, Decimal]
    """What could still be bought, less what could still be sold."""
    holdings: dict[str, Holding]
    strategies: dict[str, dict[str, Decimal]]
    balances: dict[str, Decimal]
    restrictions: dict[str, str]
    halted: bool
    as_of: float | None
    aliases: dict[str, str] = field(default_factory=dict)
    """A holding is shown under each of its symbols, so that none reads as flat. This maps the others to its first."""


def read_book(engine: Engine) -> Book:
    risk, passes, symbols, now = engine.risk, engine.reconciler.passes, engine.admission.symbols, engine.now()
    holdings, restrictions, aliases = {}, {}, dict[str, str]()
    for name, exposure in risk.account.items():
        theirs = None if passes.as_of is None else passes.theirs.get(name, ZERO)
        holding, restriction = _holding(exposure, theirs, now), risk.restriction(name)
        first, *others = symbols(name)
        for symbol in (first, *others):
            if holding.quantity or holding.buying or holding.selling or holding.realised_today or theirs or restriction:
                holdings[symbol] = holding
            if restriction:
                restrictions[symbol] = restriction[1]
        aliases |= dict.fromkeys(others, first)
    strategies = {
        strategy: {
            symbol: one.position.quantity
            for name, one in book.items()
            if one.position.quantity
            for symbol in symbols(name)
        }
        for strategy, book in risk.books.items()
        if strategy is not None
    }
    return Book(
        {symbol: one.quantity for symbol, one in holdings.items() if one.quantity},
        {symbol: one.buying - one.selling for symbol, one in holdings.items() if one.buying or one.selling},
        holdings,
        {strategy: positions for strategy, positions in strategies.items() if positions},
        dict(passes.balances),
        restrictions,
        risk.halt is not None,
        passes.as_of,
        aliases,
    )


def _holding(exposure: Exposure, theirs: Decimal | None, now: float) -> Holding:
    position = exposure.position
    return Holding(
        position.quantity,
        theirs,
        position.opening,
        position.ours,
        position.external,
        position.adjusted,
        position.cost / position.quantity if position.cost and position.quantity else None,
        position.realised_on(now),
        exposure.buy.reserved,
        exposure.sell.reserved,
        _unknown(exposure.buy),
        _unknown(exposure.sell),
        exposure.worst(BUY),
        ZERO - exposure.worst(SELL),
    )


def _unknown(side: Side) -> Decimal:
    return sum((doubt.quantity for doubt in side.unknown.values()), ZERO)
