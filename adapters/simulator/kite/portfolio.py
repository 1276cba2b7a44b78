"""The core's one position per symbol, split into Kite's holdings and positions."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tradeonce.adapters.simulator.kite.day import STOCKS, Day, Terms, usual
from tradeonce.adapters.simulator.kite.views import Json, money, token
from tradeonce.adapters.simulator.records import Trade


@dataclass
class _Position:
    overnight: int = 0
    bought: int = 0
    sold: int = 0
    price: float = 0.0


class Portfolio:
    def __init__(self, day: Day) -> None:
        broker = day.broker
        held = broker.book.read_positions()
        moment = broker.clock.now() - broker.faults.lags["positions"]
        self._positions: dict[Terms, _Position] = defaultdict(_Position)
        self._costs = {symbol: money(cost / quantity) for symbol, (quantity, cost) in held.items()}
        self._carried = Counter({symbol: int(quantity) for symbol, (quantity, _) in held.items()})
        self._unsettled, self._sold = Counter[str](), Counter[str]()
        for place, row in enumerate(broker.book.ledger):
            if isinstance(row, Trade) and not row.amends and row.at <= moment:
                self._count(day, row, place)
        for symbol, quantity in self._carried.items():
            if quantity < 0 or (quantity and usual(symbol).exchange not in STOCKS):
                position = self._positions[usual(symbol)]
                position.overnight, position.price = quantity, self._costs.get(symbol, position.price)
                self._carried[symbol] = 0

    def _count(self, day: Day, trade: Trade, place: int) -> None:
        terms, symbol = day.terms(trade.order_id, trade.symbol), trade.symbol
        change = int(trade.quantity) if trade.side == "buy" else -int(trade.quantity)
        is_usual = terms.product == usual(symbol).product
        if is_usual and place < day.today:
            self._unsettled[symbol] += change if place >= day.yesterday else 0
            return
        self._carried[symbol] -= change
        position = self._positions[Terms(terms.exchange, terms.ticker, terms.product)]
        position.price = self._costs.get(symbol, money(trade.price))
        if place < day.today:
            position.overnight += change
        else:
            position.bought += max(change, 0)
            position.sold += max(-change, 0)
            self._sold[symbol] += max(-change, 0) if is_usual else 0

    def positions(self) -> Json:
        today = {terms: one for terms, one in self._positions.items() if one.bought or one.sold}
        return {
            "net": [
                _row(terms, one, one.overnight)
                for terms, one in self._positions.items()
                if one.overnight or terms in today
            ],
            "day": [_row(terms, one, 0) for terms, one in today.items()],
        }

    def holdings(self) -> list[Json]:
        return [self._holding(symbol, quantity) for symbol, quantity in self._carried.items() if quantity]

    def _holding(self, symbol: str, opening: int) -> Json:
        """A sale lowers the holding and shows as a negative position too."""
        ticker, used = usual(symbol).ticker, min(self._sold[symbol], opening)
        unsettled = min(max(self._unsettled[symbol], 0), opening - used)
        return {
            "tradingsymbol": ticker,
            # Kite shows a holding on either exchange, wherever it was bought.
            "exchange": "BSE",
            "instrument_token": token("BSE", ticker),
            "isin": f"INE{token('', ticker):09d}",
            "product": "CNC",
            "quantity": opening - used - unsettled,
            "t1_quantity": unsettled,
            "used_quantity": used,
            "opening_quantity": opening,
            "authorised_quantity": 0,
            "collateral_quantity": 0,
            "average_price": self._costs.get(symbol, 0),
            "mtf": {"quantity": 0, "used_quantity": 0, "average_price": 0, "value": 0, "initial_margin": 0},
        }


def _row(terms: Terms, position: _Position, overnight: int) -> Json:
    return {
        "exchange": terms.exchange,
        "tradingsymbol": terms.ticker,
        "instrument_token": token(terms.exchange, terms.ticker),
        "product": terms.product,
        "quantity": overnight + position.bought - position.sold,
        "overnight_quantity": overnight,
        "multiplier": 1,
        "average_price": position.price,
        "buy_quantity": position.bought + max(overnight, 0),
        "sell_quantity": position.sold + max(-overnight, 0),
        "day_buy_quantity": position.bought,
        "day_sell_quantity": position.sold,
    }
