"""The parts of Binance's replies and frames that we read."""

from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from tradeonce.actors.values import ZERO
from tradeonce.adapters.wire.client import UNREADABLE

Id = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Millis = Annotated[float, Meta(ge=0, le=1e13)]
Name = Annotated[str, Meta(min_length=1, max_length=100)]


class Problem(Struct, frozen=True):
    code: int | None = None
    msg: str = ""


class Fill(Struct, rename="camel", omit_defaults=True, gc=False):
    price: Decimal
    qty: Decimal
    trade_id: int = -1
    commission: Decimal | None = None
    commission_asset: str | None = None


class Order(Struct, rename="camel", omit_defaults=True, gc=False):
    """A bare acknowledgement has only the first two fields and the client ID."""

    symbol: Name
    order_id: Id
    client_order_id: str | None = None
    orig_client_order_id: str | None = None
    side: str | None = None
    status: str | None = None
    orig_qty: Decimal | None = None
    executed_qty: Decimal | None = None
    cummulative_quote_qty: Decimal | None = None
    price: Decimal | None = None
    stop_price: Decimal | None = None
    time: Millis | None = None
    update_time: Millis | None = None
    transact_time: Millis | None = None
    expiry_reason: str | int | None = None
    fills: list[Fill] | None = None


class Trade(Struct, rename="camel", gc=False):
    id: Id
    order_id: Id
    price: Decimal
    qty: Decimal
    time: Millis
    is_buyer: bool
    symbol: str | None = None
    quote_qty: Decimal | None = None
    commission: Decimal | None = None
    commission_asset: str | None = None


class Balance(Struct):
    asset: Name
    free: Decimal
    locked: Decimal = ZERO


class Account(Struct):
    balances: list[Balance]
    uid: int | str | None = None


class Filter(Struct, rename="camel"):
    filter_type: str = ""
    min_price: Decimal | None = None
    max_price: Decimal | None = None
    tick_size: Decimal | None = None
    min_qty: Decimal | None = None
    max_qty: Decimal | None = None
    step_size: Decimal | None = None
    min_notional: Decimal | None = None
    max_notional: Decimal | None = None


class Symbol(Struct, rename="camel"):
    symbol: Name
    base_asset: Name
    quote_asset: Name
    order_types: list[str] | None = None
    filters: list[Filter] = []


class RateLimit(Struct, rename="camel"):
    rate_limit_type: str
    interval: str
    limit: Annotated[int, Meta(le=2**62)]
    interval_num: Annotated[int, Meta(le=10**6)] = 1


class Exchange(Struct, rename="camel"):
    symbols: list[Symbol]
    rate_limits: list[RateLimit] | None = None


class Ticker(Struct, rename="camel"):
    price: Decimal | None = None
    bid_price: Decimal | None = None
    ask_price: Decimal | None = None


class Time(Struct, rename="camel"):
    server_time: Millis


class Change(Struct, gc=False):
    """An `executionReport`."""

    symbol: Name = field(name="s")
    order_id: Id = field(name="i")
    side: str = field(name="S")
    status: str = field(name="X")
    filled: Decimal = field(name="z")
    what: str = field(name="x", default="")
    client_id: str | None = field(name="c", default=None)
    original_client_id: str | None = field(name="C", default=None)
    quantity: Decimal | None = field(name="q", default=None)
    price: Decimal | None = field(name="p", default=None)
    stop_price: Decimal | None = field(name="P", default=None)
    value: Decimal | None = field(name="Z", default=None)
    trade_id: int | None = field(name="t", default=None)
    trade_quantity: Decimal = field(name="l", default=ZERO)
    trade_price: Decimal = field(name="L", default=ZERO)
    trade_value: Decimal | None = field(name="Y", default=None)
    fee: Decimal | None = field(name="n", default=None)
    fee_asset: str | None = field(name="N", default=None)
    reject_reason: str | None = field(name="r", default=None)
    expiry_reason: str | int | None = field(name="eR", default=None)
    time: Millis | None = field(name="T", default=None)
    event_time: Millis | None = field(name="E", default=None)


class Transfer(Struct):
    """A `balanceUpdate`."""

    asset: Name = field(name="a")
    change: Decimal = field(name="d")
    event_time: Millis = field(name="E")
    time: Millis | None = field(name="T", default=None)


class Kind(Struct, gc=False):
    e: str


class Fault(Struct):
    code: int | None = None
    msg: str = ""
    data: Any = None


class Frame(Struct, gc=False):
    event: msgspec.Raw = msgspec.Raw()
    id: int | str | None = None
    status: int | None = None
    error: Fault | None = None


_problem = msgspec.json.Decoder(Problem).decode
order = msgspec.json.Decoder(Order, strict=False).decode
orders = msgspec.json.Decoder(list[Order], strict=False).decode
trades = msgspec.json.Decoder(list[Trade], strict=False).decode
account = msgspec.json.Decoder(Account, strict=False).decode
exchange = msgspec.json.Decoder(Exchange, strict=False).decode
ticker = msgspec.json.Decoder(Ticker, strict=False).decode
time = msgspec.json.Decoder(Time, strict=False).decode
frame = msgspec.json.Decoder(Frame).decode
kind = msgspec.json.Decoder(Kind).decode
change = msgspec.json.Decoder(Change, strict=False).decode
transfer = msgspec.json.Decoder(Transfer, strict=False).decode


def problem(body: bytes) -> Problem:
    """Empty if the body is not one of Binance's errors."""
    try:
        return _problem(body)
    except UNREADABLE:
        return Problem()
