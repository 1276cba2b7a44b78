"""Alpaca's JSON, as far as we read it. Only what an object is useless without is required."""

from datetime import UTC, datetime
from decimal import Decimal

from msgspec import Struct, field
from msgspec.json import Decoder

from tradeonce.adapters.wire.client import UNREADABLE


class Order(Struct, omit_defaults=True, gc=False):
    id: str
    status: str
    client_order_id: str | None = None
    symbol: str | None = None
    asset_class: str | None = None
    side: str | None = None
    order_class: str | None = None
    qty: Decimal | None = None
    filled_qty: Decimal | None = None
    filled_avg_price: Decimal | None = None
    limit_price: Decimal | None = None
    stop_price: Decimal | None = None
    replaces: str | None = None
    replaced_by: str | None = None
    created_at: str | None = None
    submitted_at: str | None = None
    updated_at: str | None = None
    legs: "list[Order] | None" = None

    @property
    def lacks_its_stop(self) -> bool:
        """Whether this is the limit order of a linked pair, shown without the stop that goes with it."""
        return self.order_class == "oco" and not self.stop_price and not self.legs


class Row(Struct, gc=False):
    """An account activity: a fill, a fee or a transfer."""

    id: str
    activity_type: str | None = None
    type: str | None = None
    execution_type: str | None = None
    order_id: str | None = None
    symbol: str | None = None
    side: str | None = None
    qty: Decimal | None = None
    price: Decimal | None = None
    cum_qty: Decimal | None = None
    previous_id: str | None = None
    previous_execution_id: str | None = None
    status: str | None = None
    transaction_time: str | None = None
    created_at: str | None = None
    date: str | None = None

    @property
    def at(self) -> float | None:
        return seconds(self.transaction_time or self.created_at or self.date)


class Position(Struct, gc=False):
    symbol: str
    qty: Decimal
    side: str | None = None
    asset_class: str | None = None
    avg_entry_price: Decimal | None = None


class Account(Struct):
    id: str | None = None
    account_number: str | None = None
    cash: Decimal | None = None
    equity: Decimal | None = None
    buying_power: Decimal | None = None


class Asset(Struct):
    symbol: str
    kind: str | None = field(name="class", default=None)
    status: str | None = None
    tradable: bool | None = None
    fractionable: bool | None = None
    min_order_size: Decimal | None = None
    min_trade_increment: Decimal | None = None
    price_increment: Decimal | None = None


class Clock(Struct):
    is_open: bool
    next_open: str | None = None
    next_close: str | None = None


class Trade(Struct):
    p: Decimal | None = None


class Latest(Struct):
    trade: Trade | None = None
    trades: dict[str, Trade | None] | None = None


class Problem(Struct):
    code: int | None = None
    message: str = ""


class Update(Struct, gc=False):
    """The `data` of any stream message."""

    event: str | None = None
    order: Order | None = None
    execution_id: str | None = None
    previous_execution_id: str | None = None
    qty: Decimal | None = None
    price: Decimal | None = None
    timestamp: str | None = None
    reason: str | None = None
    status: str | None = None
    streams: list[str] | None = None
    error_message: str | None = None


class Frame(Struct, gc=False):
    stream: str | None = None
    action: str | None = None
    data: Update | None = None


order = Decoder(Order).decode
orders = Decoder(list[Order]).decode
rows = Decoder(list[Row]).decode
positions = Decoder(list[Position]).decode
account = Decoder(Account).decode
asset = Decoder(Asset).decode
clock = Decoder(Clock).decode
latest = Decoder(Latest).decode
frame = Decoder(Frame).decode
_problem = Decoder(Problem, strict=False).decode


def problem(body: bytes) -> Problem:
    """Alpaca's own error, or an empty one if something else wrote the body."""
    try:
        return _problem(body)
    except UNREADABLE:
        return Problem()


def seconds(text: str | None) -> float | None:
    try:
        at = datetime.fromisoformat(text or "")
        return (at if at.tzinfo else at.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None


def stamp(at: float) -> str:
    """A time filter: whole seconds, rounded down."""
    return datetime.fromtimestamp(int(max(at, 0)), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
