"""R4: what a difference between the broker's position and ours means."""

from decimal import Decimal
from enum import Enum, auto

from msgspec import Struct

from tradeonce.actors.exposure import Exposure
from tradeonce.actors.values import ZERO

_UNSTEADY_PASSES = 3


class Finding(Enum):
    EQUAL = auto()
    TOO_EARLY = auto()
    FEE = auto()
    IN_OPENING = auto()
    BREAK = auto()


class Mark(Struct, frozen=True):
    """Our position at one moment, with all that had been bought and sold until then."""

    quantity: Decimal = ZERO
    bought: Decimal = ZERO
    sold: Decimal = ZERO


class Suspect(Struct, frozen=True):
    """A difference that has been seen, and may only be lag."""

    gap: Decimal
    since: float
    mark: Mark
    passes: int = 1


def mark(exposure: Exposure) -> Mark:
    return Mark(exposure.position.quantity, exposure.buy.traded, exposure.sell.traded)


def bounds(theirs: Decimal, before: Mark, after: Mark) -> tuple[Decimal, Decimal]:
    """The least and most that the broker's figure can exceed ours by, given the fills that overlapped its reading."""
    gap = theirs - before.quantity
    return gap - (after.bought - before.bought), gap + (after.sold - before.sold)


def compare(
    exposure: Exposure,
    theirs: Decimal,
    before: Mark,
    earlier: Suspect | None,
    began: float,
    seen_at: float,
    lag: float,
    fee_rate: Decimal,
) -> tuple[Finding, Suspect | None]:
    """`before` was taken just before `theirs` was read, at `seen_at`. The pass `began` by reading executions.

    A difference is as old as the time from when it was seen to the start of a later pass, however slow either was.
    """
    position, after = exposure.position, mark(exposure)
    gap = theirs - position.quantity
    if after != before:
        low, high = bounds(theirs, before, after)
        if low <= 0 <= high:
            return Finding.TOO_EARLY, None
    elif not gap:
        return Finding.EQUAL, None
    if earlier is None:
        return Finding.TOO_EARLY, Suspect(gap, seen_at, before)
    if began - earlier.since < lag:
        return Finding.TOO_EARLY, earlier

    # Whatever traded since the difference was first seen may still be missing from the broker's figure.
    bought, sold = after.bought - earlier.mark.bought, after.sold - earlier.mark.sold
    fees = position.bought_since_equal * fee_rate
    if not (bought or sold):
        if gap != earlier.gap and earlier.passes < _UNSTEADY_PASSES:
            return Finding.TOO_EARLY, Suspect(gap, seen_at, before, earlier.passes + 1)
        if -fees <= gap < 0:
            return Finding.FEE, None
        doubled = -position.maybe_in_opening
        return (
            (Finding.IN_OPENING, None) if min(doubled, ZERO) <= gap <= max(doubled, ZERO) else (Finding.BREAK, earlier)
        )
    # The positions may trail the executions, or the executions the positions.
    if -bought - fees <= gap <= sold or -sold - fees <= earlier.gap <= bought:
        return Finding.TOO_EARLY, Suspect(gap, seen_at, before)
    if gap != earlier.gap and earlier.passes < _UNSTEADY_PASSES:
        return Finding.TOO_EARLY, Suspect(gap, seen_at, before, earlier.passes + 1)
    return Finding.BREAK, earlier
