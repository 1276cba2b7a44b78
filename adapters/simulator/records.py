"""The broker's own record of the truth."""

from decimal import Decimal

from msgspec import Struct

from tradeonce.actors.errors import TradeonceError
from tradeonce.actors.values import ZERO

OPEN = "open"


class Refusal(TradeonceError):
    """The broker declined a request, and nothing changed. A dialect words each `code` in its own way."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class Listing(Struct, frozen=True):
    """A symbol's rules. A step of zero is no rule. `fee_rate` is taken from each purchase, in kind."""

    lot: Decimal = ZERO
    tick: Decimal = ZERO
    shortable: bool = True
    always_open: bool = False
    fee_rate: Decimal = ZERO


class Trail(Struct, frozen=True):
    """How far a stop follows behind `mark`, the best price since it was placed."""

    amount: Decimal | None = None
    percent: Decimal | None = None
    mark: Decimal = ZERO

    def stop(self, side: str) -> Decimal:
        gap = self.amount or self.mark * (self.percent or ZERO) / 100
        return self.mark + gap if side == "buy" else self.mark - gap


class Order(Struct, gc=False):
    """Changed in place. `status` is open, filled, cancelled, expired, rejected or replaced."""

    id: str
    client_id: str | None
    symbol: str
    side: str
    quantity: Decimal
    limit_price: Decimal | None
    stop_price: Decimal | None
    time_in_force: str
    post_only: bool
    by_hand: bool
    created_at: float
    updated_at: float
    status: str = OPEN
    filled: Decimal = ZERO
    value: Decimal = ZERO
    triggered: bool = False
    replaces: str | None = None
    replaced_by: str | None = None
    reason: str = ""
    trail: Trail | None = None
    parent: str | None = None
    """The order that this leg was placed with."""
    legs: tuple[str, ...] = ()
    sibling: str | None = None
    """The other of two exits of which only one trades."""
    waiting: bool = False
    """A bracket's exit waits until its entry has filled."""

    @property
    def held(self) -> bool:
        """Whether the order is dormant, and so sets no quantity aside."""
        return self.waiting or (self.sibling is not None and self.stop_price is not None)

    @property
    def remaining(self) -> Decimal:
        return max(self.quantity - self.filled, ZERO) if self.status == OPEN else ZERO

    @property
    def average_price(self) -> Decimal | None:
        return self.value / self.filled if self.filled else None


class Trade(Struct, frozen=True, gc=False):
    """One execution. One that `amends` another stands in its place, and a bust has quantity zero."""

    id: str
    order_id: str
    client_id: str | None
    symbol: str
    side: str
    quantity: Decimal
    price: Decimal
    at: float
    cumulative: Decimal
    fee: Decimal = ZERO
    amends: str | None = None


class Fee(Struct, frozen=True, gc=False):
    """A reported change to a position that is not a trade: a fee in kind, or else a transfer."""

    id: str
    symbol: str
    quantity: Decimal
    at: float
    is_transfer: bool = False


class Request(Struct, gc=False):
    """A request that reached the broker, with the fault it met and the code it was refused with."""

    kind: str
    client_id: str | None = None
    order_id: str | None = None
    at: float = 0.0
    fault: str | None = None
    refusal: str | None = None


class Event(Struct, frozen=True, gc=False):
    """News for a stream. `kind` is new, trade, edited or the status that ended the order; `order` is a copy."""

    kind: str
    order: Order
    trade: Trade | None
    position: Decimal
