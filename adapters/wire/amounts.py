"""Quantities and prices as they cross the wire."""

from decimal import Decimal

from tradeonce.actors.values import EXACT, ZERO


def is_sane(value: Decimal) -> bool:
    """Whether sums and products with it stay finite and of a sensible length."""
    return value.is_finite() and -30 < value.adjusted() < 20


def signed(value: Decimal | None) -> Decimal:
    """Without the venue's padding of zeros. Raises `ValueError` if it is missing or absurd."""
    if value is None or (value and not is_sane(value)):
        raise ValueError("an amount is missing or absurd")
    return EXACT.add(EXACT.normalize(value), ZERO) if value else ZERO


def amount(value: Decimal | None) -> Decimal:
    """Zero if it is absent, which is how venues write that too. Raises `ValueError` if it is negative or absurd."""
    if not value:
        return ZERO
    if value.is_signed():
        raise ValueError("an amount is negative")
    return signed(value)


def positive(value: Decimal | None) -> Decimal | None:
    """For a figure that we can do without: None unless it is above zero and sane."""
    return value if value and is_sane(value) and value > ZERO else None


def digits(value: Decimal, places: int = 0) -> str:
    """No exponent, and no zeros past `places` that a venue could count as precision."""
    whole, _, fraction = format(value, "f").partition(".")
    fraction = fraction[:places] + fraction[places:].rstrip("0")
    return f"{whole}.{fraction}" if fraction else whole
