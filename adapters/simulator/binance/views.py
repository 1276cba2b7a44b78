"""The broker's records in Binance's shapes: numbered per symbol, and with balances in place of positions."""

from collections import Counter, defaultdict
from decimal import ROUND_DOWN, Decimal
from typing import Any

from tradeonce.actors.values import ZERO
from tradeonce.adapters.simulator.broker import Broker
from tradeonce.adapters.simulator.records import OPEN, Event, Listing, Order, Refusal, Trade

Json = dict[str, Any]

CASH = "USDT"
STEP = Decimal("1e-8")
_QUOTES = (CASH, "FDUSD", "USDC", "USD", "EUR", "TRY", "BTC", "ETH", "BNB")
_LOT, _CENT, _FEE, _LEAST = Decimal("0.00001"), Decimal("0.01"), Decimal("0.001"), Decimal(5)
_STATUSES = {"filled": "FILLED", "rejected": "REJECTED", "expired": "EXPIRED"}
_TYPES = ["LIMIT", "LIMIT_MAKER", "MARKET", "STOP_LOSS", "STOP_LOSS_LIMIT"]


def text(value: Decimal | None) -> str:
    """Eight places, or more where a script has used more."""
    whole, _, fraction = format(value or ZERO, "f").partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<8}"


def millis(at: float) -> int:
    return int(at * 1000)


def assets(symbol: str) -> tuple[str, str]:
    """Base and quote. A name that is no pair, as a transfer may give, is an asset by itself."""
    for quote in _QUOTES:
        if symbol.endswith(quote) and symbol != quote:
            return symbol.removesuffix(quote), quote
    return symbol, ""


def kind(order: Order) -> str:
    if order.stop_price:
        return "STOP_LOSS_LIMIT" if order.limit_price else "STOP_LOSS"
    return "LIMIT_MAKER" if order.post_only else "LIMIT" if order.limit_price else "MARKET"


class Views:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.orders: dict[str, list[Order]] = defaultdict(list)
        self.trades: dict[str, list[Trade]] = defaultdict(list)
        self.cancel_ids: dict[str, str] = {}
        self._numbers: dict[str, int] = {}
        self._flows: dict[str, Decimal] = defaultdict(Decimal)
        self._counted = Counter[str]()
        for symbol in broker.prices:
            if assets(symbol)[1]:
                self.listing(symbol)

    def listing(self, symbol: str) -> Listing:
        broker = self.broker
        if not (symbol.isalnum() and symbol == symbol.upper() and len(symbol) <= 20 and assets(symbol)[1]):
            raise Refusal("unknown_symbol", "Invalid symbol.")
        if symbol not in broker.listings and broker.unlisted == Listing():
            tick = _CENT if broker.prices.get(symbol, 10) >= 10 else STEP
            broker.listings[symbol] = Listing(lot=_LOT, tick=tick, always_open=True, fee_rate=_FEE)
        return broker.listing(symbol)

    def least_notional(self, symbol: str) -> Decimal:
        return _LEAST if "USD" in assets(symbol)[1] else ZERO

    def catch_up(self) -> None:
        """Number what is new. Binance has no corrections, so one shows only in the balance."""
        book, counted = self.broker.book, self._counted
        for order in book.orders[counted["orders"] :]:
            self.orders[order.symbol].append(order)
            self._numbers[order.id] = len(self.orders[order.symbol])
        for row in book.ledger[counted["ledger"] :]:
            if isinstance(row, Trade) and not row.amends:
                self.trades[row.symbol].append(row)
                self._numbers[row.id] = len(self.trades[row.symbol])
                _flow(self._flows, row, self._fee(row)[0], 1)
        counted["orders"], counted["ledger"] = len(book.orders), len(book.ledger)

    def number(self, name: str) -> int:
        if name not in self._numbers:
            self.catch_up()
        return self._numbers[name]

    def status(self, order: Order) -> str:
        if order.status == OPEN:
            return "PARTIALLY_FILLED" if order.filled else "NEW"
        return _STATUSES.get(order.status) or ("EXPIRED" if order.time_in_force in ("ioc", "fok") else "CANCELED")

    def first_id(self, order: Order) -> str:
        return order.client_id or f"web_{order.id[-12:]}"

    def client_id(self, order: Order) -> str:
        """A cancel's own ID takes the place of the order's."""
        if self.status(order) != "CANCELED":
            return self.first_id(order)
        return self.cancel_ids.get(order.id) or f"cancel_{order.id[-12:]}"

    def result(self, order: Order) -> Json:
        return {
            "symbol": order.symbol,
            "orderId": self.number(order.id),
            "orderListId": -1,
            "clientOrderId": self.client_id(order),
            "price": text(order.limit_price),
            "origQty": text(order.quantity),
            "executedQty": text(order.filled),
            "origQuoteOrderQty": "0.00000000",
            "cummulativeQuoteQty": text(order.value),
            "status": self.status(order),
            "timeInForce": _time_in_force(order),
            "type": kind(order),
            "side": order.side.upper(),
            "stopPrice": text(order.stop_price),
            "workingTime": millis(order.created_at),
            "selfTradePreventionMode": "NONE",
        }

    def order(self, order: Order) -> Json:
        times = {"time": millis(order.created_at), "updateTime": millis(order.updated_at)}
        return self.result(order) | times | {"isWorking": order.triggered or not order.stop_price}

    def fill(self, trade: Trade) -> Json:
        fee, asset = self._fee(trade)
        amounts = {"price": text(trade.price), "qty": text(trade.quantity), "commission": text(fee)}
        return amounts | {"commissionAsset": asset, "tradeId": self.number(trade.id)}

    def trade(self, trade: Trade) -> Json:
        row = self.fill(trade)
        row["id"] = row.pop("tradeId")
        return row | {
            "symbol": trade.symbol,
            "orderId": self.number(trade.order_id),
            "orderListId": -1,
            "quoteQty": text(_value(trade)),
            "time": millis(trade.at),
            "isBuyer": trade.side == "buy",
            "isMaker": trade.at > self.broker.book.by_id[trade.order_id].created_at,
            "isBestMatch": True,
        }

    def event(self, event: Event) -> Json:
        order, trade = event.order, event.trade
        status, fill = self.status(order), self.fill(trade) if trade else {}
        value = _value(trade) if trade else ZERO
        what = {"new": "NEW", "trade": "TRADE", "edited": "REPLACED"}.get(event.kind, status)
        return {
            "e": "executionReport", "E": millis(self.broker.clock.time), "s": order.symbol,
            "c": self.client_id(order) if order.client_id or order.by_hand else "",
            "C": (order.client_id or "") if status == "CANCELED" or what == "REPLACED" else "",
            "S": order.side.upper(), "o": kind(order), "f": _time_in_force(order), "q": text(order.quantity),
            "p": text(order.limit_price), "P": text(order.stop_price), "x": what, "X": status, "r": "NONE",
            "i": self.number(order.id), "I": self._next_event(), "t": fill.get("tradeId", -1),
            "l": fill.get("qty", text(ZERO)), "L": fill.get("price", text(ZERO)), "Y": text(value),
            "n": fill.get("commission", "0"), "N": fill.get("commissionAsset"), "m": False,
            "z": text(order.filled), "Z": text(order.value),
            "T": millis(order.updated_at), "O": millis(order.created_at),
        }  # fmt: skip

    def totals(self, lagging: bool = False) -> dict[str, Decimal]:
        """The broker counts all money as cash. Here cash is USDT, and other quote assets start from nothing."""
        self.catch_up()
        broker, book = self.broker, self.broker.book
        totals = defaultdict(Decimal, self._flows)
        totals[CASH] += book.account.cash
        for symbol, (quantity, _) in (book.read_positions() if lagging else book.account.held).items():
            totals[assets(symbol)[0]] += quantity
        moment = broker.clock.now() - broker.faults.lags["positions"]
        for row in reversed(book.ledger if lagging else ()):
            if row.at <= moment:
                break
            if isinstance(row, Trade) and not row.amends:
                _flow(totals, row, self._fee(row)[0], -1)
                totals[CASH] += row.quantity * row.price * (1 if row.side == "buy" else -1)
        return totals

    def locked(self, asset: str) -> Decimal:
        selling = self.broker.book.selling
        return sum((quantity for symbol, quantity in selling.items() if assets(symbol)[0] == asset), ZERO)

    def balance(self, asset: str, total: Decimal) -> Json:
        total = max(total, ZERO)
        locked = min(self.locked(asset), total)
        return {"asset": asset, "free": text(total - locked), "locked": text(locked)}

    def symbol(self, symbol: str) -> Json:
        listing, (base, quote) = self.listing(symbol), assets(symbol)
        lot, tick, most = text(listing.lot or STEP), text(listing.tick or STEP), text(Decimal(9_000_000))
        return {
            "symbol": symbol,
            "status": "TRADING" if self.broker.is_open or listing.always_open else "BREAK",
            "baseAsset": base,
            "baseAssetPrecision": 8,
            "quoteAsset": quote,
            "quotePrecision": 8,
            "quoteAssetPrecision": 8,
            "orderTypes": _TYPES,
            **dict.fromkeys(("amendAllowed", "cancelReplaceAllowed", "isMarginTradingAllowed"), False),
            "isSpotTradingAllowed": True,
            "filters": [
                {"filterType": "PRICE_FILTER", "minPrice": tick, "maxPrice": most, "tickSize": tick},
                {"filterType": "LOT_SIZE", "minQty": lot, "maxQty": most, "stepSize": lot},
                {"filterType": "MARKET_LOT_SIZE", "minQty": text(ZERO), "maxQty": most, "stepSize": text(ZERO)},
                {"filterType": "NOTIONAL", "minNotional": text(self.least_notional(symbol)), "applyMinToMarket": True},
            ],
            "permissionSets": [["SPOT"]],
        }

    def _fee(self, trade: Trade) -> tuple[Decimal, str]:
        """It comes out of what is received."""
        base, quote = assets(trade.symbol)
        if trade.side == "buy":
            return trade.fee, base
        return (_value(trade) * self.broker.listing(trade.symbol).fee_rate).quantize(STEP, ROUND_DOWN), quote

    def _next_event(self) -> int:
        self._counted["events"] += 1
        return 1_000_000 + self._counted["events"]


def _flow(totals: dict[str, Decimal], trade: Trade, fee: Decimal, sign: int) -> None:
    """Move a trade's money from the broker's cash to its quote asset."""
    way = sign if trade.side == "sell" else -sign
    totals[CASH] -= way * trade.quantity * trade.price
    totals[assets(trade.symbol)[1] or CASH] += way * _value(trade) - (sign * fee if trade.side == "sell" else ZERO)


def _value(trade: Trade) -> Decimal:
    value = trade.quantity * trade.price
    return value - value % STEP if value < 10**19 else value


def _time_in_force(order: Order) -> str:
    return order.time_in_force.upper() if order.time_in_force in ("ioc", "fok") else "GTC"
