"""Positions and cash."""

from decimal import Decimal

from tradeonce.actors.values import ZERO

Position = tuple[Decimal, Decimal]
FLAT: Position = (ZERO, ZERO)


class Account:
    """A position is its signed quantity and its signed cost."""

    def __init__(self, cash: Decimal) -> None:
        self.cash = cash
        self.held: dict[str, Position] = {}
        self._undo: list[tuple[float, str, Decimal, Decimal]] = []

    def quantity(self, symbol: str) -> Decimal:
        return self.held.get(symbol, FLAT)[0]

    def move(self, symbol: str, change: Decimal, value: Decimal, at: float, restated: bool = False) -> None:
        """Add a signed quantity worth `value`. A `restated` value changes the cost even if the position shrinks."""
        before, cost = self.held.get(symbol, FLAT)
        self._undo.append((at, symbol, before, cost))
        after = before + change
        if not after:
            self.held.pop(symbol, None)
        elif before and after.is_signed() != before.is_signed():
            self.held[symbol] = (after, value * after / change)
        elif restated or not before or change.is_signed() == before.is_signed():
            self.held[symbol] = (after, cost + value)
        else:
            self.held[symbol] = (after, cost * after / before if change else cost)

    def as_of(self, moment: float) -> dict[str, Position]:
        held = dict(self.held)
        for at, symbol, quantity, cost in reversed(self._undo):
            if at <= moment:
                break
            held[symbol] = (quantity, cost)
        return {symbol: position for symbol, position in held.items() if position[0]}
