"""Reading the numbers, times and names that people pass."""

import numbers
from datetime import datetime, timedelta
from decimal import ROUND_HALF_EVEN, Context, Decimal, InvalidOperation
from typing import SupportsFloat

from tradeonce.actors.errors import InvalidInput

Number = Decimal | str | SupportsFloat
When = float | timedelta | datetime | str

EXACT = Context(prec=28, rounding=ROUND_HALF_EVEN)
"""Our own arithmetic, since the host's decimal context may round to a few digits."""

ZERO = Decimal(0)
LARGEST = Decimal(10**12)
PLACES = 12
LONGEST_NAME = 200
LONGEST_NOTE = 1000
LONGEST_WAIT = 366 * 86400


def number(name: str, value: object) -> Decimal:
    """An exact, finite `Decimal`. A float is read by its shortest repr, which is what its author typed."""
    if type(value) is int and -(10**12) < value < 10**12:
        return Decimal(value)
    if type(value) is bool or not isinstance(value, (str, Decimal, numbers.Real)):
        raise InvalidInput(f"{name} must be a number, not {type(value).__name__}")
    try:
        text = str(value)
        result = value if type(value) is Decimal else Decimal(text)
    except (InvalidOperation, ValueError):
        raise InvalidInput(f"{name} must be a number such as 100 or 187.20, not {_brief(value)}") from None
    if not result.is_finite():
        raise InvalidInput(f"{name} must be finite, not {_brief(value)}")
    # Shorter text can be neither too large nor too fine.
    if len(text) > PLACES or "e" in text or "E" in text:
        if result.copy_abs() >= LARGEST:
            raise InvalidInput(f"{name} must be less than {LARGEST:,}, not {_brief(value)}")
        units, _, fraction = (format(result, "f") if result.adjusted() > -100 else "." + "1" * 100).partition(".")
        if len(fraction.rstrip("0")) > PLACES:
            raise InvalidInput(f"{name} {_brief(value)} has more than {PLACES} decimal places; round it first")
        result = Decimal(f"{units}.{fraction.rstrip('0')}")
    return result


def positive(name: str, value: object) -> Decimal:
    result = number(name, value)
    if result <= ZERO:
        raise InvalidInput(f"{name} must be above zero, not {result}")
    return result


def label(name: str, value: object) -> str:
    """Text that is safe to use as an identity and to print."""
    if not isinstance(value, str):
        raise InvalidInput(f"{name} must be text, not {type(value).__name__}")
    if not 0 < len(value) <= LONGEST_NAME:
        raise InvalidInput(f"{name} must have 1 to {LONGEST_NAME} characters, not {len(value)}")
    if not value.isprintable() or value != value.strip():
        raise InvalidInput(f"{name} {_brief(value)} has a control character, or space at one end")
    return value if type(value) is str else str.__str__(value)


def tag(name: str, value: object) -> str | None:
    """An optional name, which people often number."""
    return None if value is None else label(name, str(value) if type(value) is int else value)


def note(name: str, value: object) -> str:
    """Free text, on one line."""
    if not isinstance(value, str) or len(value) > LONGEST_NOTE:
        raise InvalidInput(f"{name} must be text of at most {LONGEST_NOTE} characters")
    return "".join(char if char.isprintable() else " " for char in value)


def whole(name: str, value: object, least: int = 0, most: int = 2**62) -> int:
    exact = value if type(value) is int else number(name, value)
    if exact != int(exact) or not least <= exact <= most:
        raise InvalidInput(f"{name} must be a whole number from {least} to {most:,}, not {_brief(value)}")
    return int(exact)


def choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    if isinstance(value, str) and (word := value.strip().lower()) in choices:
        return word
    raise InvalidInput(f"{name} must be one of {', '.join(choices)}, not {_brief(value)}")


def flag(name: str, value: object) -> bool:
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise InvalidInput(f"{name} must be true or false, not {_brief(value)}")
    return bool(value)


def when(name: str, value: object) -> float | datetime:
    """Seconds from now, or a time with a zone."""
    if isinstance(value, str) and ":" in value:
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            raise InvalidInput(f"{name} {_brief(value)} is not a time such as 2027-01-04T15:59:00-05:00") from None
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise InvalidInput(f"{name} {value} has no time zone")
        return datetime.fromisoformat(value.isoformat())
    if isinstance(value, timedelta):
        value = value.total_seconds()
    seconds = float(positive(name, round(value, 6) if isinstance(value, float) else value))
    if seconds > LONGEST_WAIT:
        raise InvalidInput(f"{name} is seconds from now, and {seconds:.0f} is over a year; pass a time with a zone")
    return seconds


def moment(value: float | datetime, now: float) -> float:
    """What `when` read, as Unix seconds."""
    return value.timestamp() if isinstance(value, datetime) else now + value


def _brief(value: object) -> str:
    return "a huge number" if isinstance(value, int) and abs(value) > 10**40 else f"{value!r:.60}"
