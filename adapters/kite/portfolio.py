"""One figure for each holding, from Kite's holdings and positions.

Delivered stock is what was carried into the day plus today's position. The first does not change during a day, so
a sale that falls between the two reads is counted once.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal

from tradeonce.actors.venue import Held
from tradeonce.adapters.kite import models
from tradeonce.adapters.kite.names import Name
from tradeonce.adapters.wire.amounts import positive


def stocks(holdings: Sequence[models.Holding]) -> Iterator[tuple[Name, models.Stock]]:
    for row in holdings:
        exchange = "BSE" if row.exchange == "BSE" else "NSE"
        yield Name(exchange, row.tradingsymbol, "CNC"), row
        if row.mtf is not None:
            yield Name(exchange, row.tradingsymbol, "MTF"), row.mtf


def held(
    holdings: Sequence[models.Holding], trades: Sequence[models.Trade], positions: Sequence[models.Position]
) -> dict[str, Held]:
    """The three are read in this order. `trades` matters only if a holding has a used quantity."""
    parts: dict[str, list[tuple[int, Decimal | None]]] = defaultdict(list)
    sold, traded, used, unsettled = Counter[str](), Counter[str](), Counter[str](), Counter[str]()
    for trade in trades:
        traded[trade.name.holding] += trade.quantity if trade.transaction_type == "SELL" else 0
    for row in positions:
        name = row.name.holding
        sold[name] += max(traded[name] if row.sell_quantity is None else row.sell_quantity, -row.quantity)
    for listed, stock in stocks(holdings):
        name = listed.holding
        parts[name].append((_carried(stock, sold[name]), stock.average_price))
        used[name] += stock.used_quantity or 0
        unsettled[name] += stock.t1_quantity or 0
    for row in positions:
        name = row.name.holding
        # Yesterday's purchase, should it show in both places during the overnight move.
        moved = max(min(row.overnight_quantity or 0, unsettled[name]), 0)
        unsettled[name] -= moved
        parts[name].append((row.quantity - moved, row.average_price))
    for name, quantity in used.items():
        # A sale that no position shows. The used quantity alone could also be an order that has yet to trade.
        parts[name].append((-max(min(quantity, traded[name]) - sold[name], 0), None))
    return {name: total for name, pieces in parts.items() if (total := _total(pieces)).quantity}


def _carried(stock: models.Stock, sold: int) -> int:
    """Kite does not say whether a sale lowers `quantity`, so see which reading gives its opening quantity."""
    settled, used = stock.quantity, stock.used_quantity or 0
    free = settled + (stock.t1_quantity or 0)
    shown = free + (stock.collateral_quantity or 0)
    if (opening := stock.opening_quantity) is not None:
        # Nor does it say whether the opening quantity counts unsettled and pledged stock.
        for counted in (shown, free, settled):
            if (gone := opening - counted) in (0, used) and shown + gone >= used:
                return shown + gone
        if 0 < opening - shown <= sold:
            return opening
    return shown + used if used > shown else shown


def _total(pieces: Sequence[tuple[int, Decimal | None]]) -> Held:
    total = sum(quantity for quantity, _ in pieces)
    opened = [(quantity, positive(price)) for quantity, price in pieces if quantity * total > 0]
    costs = [quantity * price for quantity, price in opened if price]
    if not opened or len(costs) < len(opened):
        return Held(Decimal(total))
    return Held(Decimal(total), sum(costs, Decimal(0)) / sum(quantity for quantity, _ in opened))
