"""What Kite knows beyond the simulated core: exchanges, products, and where today's book begins."""

from decimal import Decimal

from msgspec import Struct

from tradeonce.adapters.simulator.broker import Broker
from tradeonce.adapters.simulator.records import Order, Refusal, Trade

STOCKS = ("NSE", "BSE")

# A list of instruments cannot say "any symbol", so a broker that takes any lists these too.
_ALWAYS_LISTED = ("NSE:INFY", "NSE:RELIANCE", "NSE:SBIN", "NSE:TCS")
_ORDER_IDS = "2700000"


class Terms(Struct, frozen=True):
    exchange: str
    ticker: str
    product: str
    variety: str = "regular"
    protection: Decimal | None = None


def usual(symbol: str) -> Terms:
    """How a core symbol, `INFY` or `NSE:INFY`, is traded by hand."""
    exchange, _, ticker = symbol.rpartition(":")
    exchange = exchange or "NSE"
    return Terms(exchange, ticker, "CNC" if exchange in STOCKS else "NRML")


def number(core_id: str) -> str:
    return _ORDER_IDS + core_id[-12:]


class Day:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.placed: dict[str, Terms] = {}
        self.yesterday = self.today = 0
        """Places in the ledger."""
        self._cleared: set[str] = set()

    def turn(self) -> None:
        """The night: day orders lapse, the book is cleared, and purchases move into holdings."""
        broker = self.broker
        broker.end_day()
        self._cleared |= {order.id for order in broker.orders if order.status != "open"}
        self.yesterday, self.today = self.today, len(broker.book.ledger)
        broker.open_market()

    def terms(self, order_id: str, symbol: str) -> Terms:
        return self.placed.get(order_id) or usual(symbol)

    def listed(self) -> dict[tuple[str, str], str]:
        """The core symbol behind each exchange and ticker. A stock on NSE trades on BSE too, at the same price."""
        broker, found = self.broker, {}
        extra = _ALWAYS_LISTED if broker.unlisted else ()
        for symbol in (*extra, *broker.book.resting, *broker.book.account.held, *broker.listings, *broker.prices):
            terms = usual(symbol)
            for exchange in STOCKS if terms.exchange == "NSE" else (terms.exchange,):
                found[exchange, terms.ticker] = symbol
        return found

    def orders(self) -> list[Order]:
        return [order for order in self.broker.book.read_orders(0) if order.id not in self._cleared]

    def trades(self) -> list[Trade]:
        """Kite has no way to show a bust or a correction."""
        return [row for row in self.broker.book.read_ledger(self.today) if isinstance(row, Trade) and not row.amends]

    def find(self, order_id: str) -> Order | None:
        orders = self.broker.book.orders
        core_id = orders[-1].id[:-12] + order_id[-12:] if orders else ""
        found = self.broker.book.by_id.get(core_id)
        return found if found and number(core_id) == order_id and core_id not in self._cleared else None

    def order(self, order_id: str) -> Order:
        if (found := self.find(order_id)) is None:
            raise Refusal("unknown_order", "Couldn't find that `order_id`.")
        return found
