"""What is held in one instrument, and what could still trade in it."""

from decimal import Decimal

from msgspec import Struct

from tradeonce.actors.intent import BUY, SELL
from tradeonce.actors.values import ZERO

DAY = 86400


class Position(Struct, omit_defaults=True):
    """The stored part. `quantity` is always opening + ours + external + adjusted."""

    holding: str
    strategy: str | None = None
    quantity: Decimal = ZERO
    opening: Decimal = ZERO
    ours: Decimal = ZERO
    external: Decimal = ZERO
    adjusted: Decimal = ZERO
    cost: Decimal | None = ZERO
    """Signed cost of what is held, or None if the broker gave no price for it."""
    realised: Decimal = ZERO
    realised_day: int = 0
    bought_since_equal: Decimal = ZERO
    fees_presumed: Decimal = ZERO
    maybe_in_opening: Decimal = ZERO
    """External fills dated about when the opening position was read, which it may already include."""
    broken_by: Decimal | None = None
    """The broker's figure less ours, while that is a break."""
    foreign: "dict[str, Position] | None" = None
    """The parts of `cost` and `realised` that are not in the main currency, by the symbol that was traded."""

    def realised_on(self, now: float) -> Decimal:
        return self.realised if self.realised_day == now // DAY else ZERO

    def trade(self, quantity: Decimal, value: Decimal, now: float) -> None:
        """Book a signed quantity and its signed value at average cost."""
        held, cost = self.quantity, self.cost
        if cost is None:
            if not (quantity and value):
                self.quantity += quantity
                return
            cost = held * value / quantity
        gain = ZERO
        if not quantity:
            gain = -value
        elif not held or (held > 0) == (quantity > 0):
            cost += value
        else:
            closed = min(abs(quantity), abs(held))
            released, paid = cost * closed / abs(held), value * closed / abs(quantity)
            gain = -released - paid
            cost += value - paid - released
        self.quantity, self.cost = held + quantity, cost
        if gain:
            self.realised, self.realised_day = self.realised_on(now) + gain, int(now // DAY)

    def apportion(self, quantity: Decimal, value: Decimal, now: float, symbol: str | None) -> None:
        """Before `trade`. Average cost is linear in value, so each currency's part can be booked by itself."""
        parts = self.foreign = self.foreign or {}
        if symbol is not None:
            parts.setdefault(symbol, Position(self.holding))
        for name, part in parts.items():
            part.quantity = self.quantity
            if self.cost is None:
                part.cost = None if name == symbol else ZERO
            else:
                part.cost = part.cost or ZERO
            part.trade(quantity, value if name == symbol else ZERO, now)

    def shift(self, quantity: Decimal) -> None:
        """Move the quantity without a trade, at the same average cost."""
        for part in (self.foreign or {}).values():
            part.shift(quantity)
        held = self.quantity
        self.quantity += quantity
        if self.cost is not None:
            self.cost = self.cost * self.quantity / held if held else None


class Doubt(Struct, frozen=True, gc=False):
    key: str
    quantity: Decimal
    since: float
    unresolved: bool = False


class Side:
    """The orders on one side of an instrument."""

    __slots__ = ("external", "reserved", "traded", "unanswered", "unknown", "unsent")

    def __init__(self) -> None:
        self.reserved = ZERO
        self.unsent = ZERO
        self.external = ZERO
        self.traded = ZERO
        self.unanswered: dict[str, Doubt] = {}
        self.unknown: dict[str, Doubt] = {}


class Exposure:
    __slots__ = ("buy", "fact", "gap", "open_orders", "position", "sell", "sides")

    def __init__(self, position: Position) -> None:
        self.position = position
        self.fact = f"position:{position.holding}\n{position.strategy or ''}"
        self.buy, self.sell = Side(), Side()
        self.sides = {BUY: self.buy, SELL: self.sell}
        self.open_orders = 0
        self.gap = position.broken_by or ZERO
        """The broker's figure less ours at the last comparison, if nothing explained it."""

    def worst(self, side: str) -> Decimal:
        """X1: how far long, or for sell how far short, the position could become."""
        if side == BUY:
            return self.position.quantity + max(self.gap, ZERO) + self.buy.reserved
        return self.sell.reserved - self.position.quantity - min(self.gap, ZERO)

    @property
    def in_doubt(self) -> bool:
        return any(side.unsent or side.unanswered or side.unknown for side in (self.buy, self.sell))
