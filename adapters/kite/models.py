"""The parts of Kite's replies that we read. A field is required only where a guess would be unsafe."""

from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from tradeonce.adapters.kite.names import Name
from tradeonce.adapters.wire.client import UNREADABLE

T = TypeVar("T")

Word = Annotated[str, Meta(min_length=1, max_length=100)]
Id = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,100}\Z")] | Annotated[int, Meta(gt=0)]
Count = Annotated[int, Meta(ge=0, lt=10**12)]
Signed = Annotated[int, Meta(gt=-(10**12), lt=10**12)]


class Problem(Struct, frozen=True):
    status: str | None = None
    message: str | None = None
    error_type: str | None = None


class Placed(Struct):
    order_id: Id


class Row(Struct, kw_only=True):
    exchange: Word
    tradingsymbol: Word
    product: Word
    average_price: Decimal | None = None

    @property
    def name(self) -> Name:
        return Name(self.exchange, self.tradingsymbol, self.product)


class Order(Row, kw_only=True):
    order_id: Id
    status: str | None = None
    transaction_type: Literal["BUY", "SELL"]
    quantity: Count
    filled_quantity: Count
    variety: str | None = None
    price: Decimal | None = None
    trigger_price: Decimal | None = None
    status_message: str | None = None
    tag: str | None = None
    tags: list[str] | None = None
    order_timestamp: str | None = None
    exchange_timestamp: str | None = None
    exchange_update_timestamp: str | None = None


class Trade(Row, kw_only=True):
    trade_id: Id
    order_id: Id
    transaction_type: Literal["BUY", "SELL"]
    quantity: Count
    fill_timestamp: str | None = None
    exchange_timestamp: str | None = None


class Position(Row, kw_only=True):
    quantity: Signed
    overnight_quantity: Signed | None = None
    sell_quantity: Count | None = None


class Positions(Struct):
    net: list[Position]


class Stock(Struct, kw_only=True):
    quantity: Signed = 0
    t1_quantity: Signed | None = None
    used_quantity: Signed | None = None
    collateral_quantity: Signed | None = None
    opening_quantity: Signed | None = None
    average_price: Decimal | None = None


class Holding(Stock, kw_only=True):
    exchange: str | None = None
    tradingsymbol: Word
    quantity: Signed
    mtf: Stock | None = None


class Available(Struct):
    live_balance: Decimal | None = None
    cash: Decimal | None = None


class Segment(Struct):
    net: Decimal | None = None
    available: Available | None = None


class Margins(Struct):
    equity: Segment | None = None


class Quote(Struct):
    last_price: Decimal | None = None


class Profile(Struct):
    user_id: Word


class Login(Profile):
    access_token: Annotated[str, Meta(pattern=r"\A[!-~]{1,1000}\Z")]


class Frame(Struct):
    type: str | None = None
    data: msgspec.Raw = msgspec.Raw(b"null")


class _Success(Struct, Generic[T]):
    status: Literal["success"]
    data: T


def _data(kind: type[T]) -> Callable[[bytes], T]:
    envelope: Any = _Success
    decode = msgspec.json.Decoder(envelope[kind], strict=False).decode

    def data(body: bytes) -> T:
        found: T = decode(body).data
        return found

    return data


class Rows(Generic[T]):
    """Decodes a list that is read again and again, and of it only the rows that differ from last time."""

    def __init__(self, kind: type[T]) -> None:
        self._decode = msgspec.json.Decoder(kind, strict=False).decode
        self._known: dict[bytes, T] = {}

    def __call__(self, body: bytes) -> list[T]:
        texts, known = list(map(bytes, _raw_rows(body))), self._known
        rows = [known.get(text) or self._decode(text) for text in texts]
        self._known = dict(zip(texts, rows, strict=True))
        return rows


_raw_rows = _data(list[msgspec.Raw])
placed = _data(Placed)
orders = _data(list[Order])
trades = _data(list[Trade])
positions = _data(Positions)
holdings = _data(list[Holding])
margins = _data(Margins)
quotes = _data(dict[str, Quote])
profile = _data(Profile)
login = _data(Login)
frame = msgspec.json.Decoder(Frame).decode
pushed = msgspec.json.Decoder(Order, strict=False).decode


def problem(body: bytes) -> Problem:
    try:
        return msgspec.json.decode(body, type=Problem)
    except UNREADABLE:
        return Problem()
