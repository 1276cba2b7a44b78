"""Kite's times: Indian Standard Time, written without its offset, in whole seconds."""

from datetime import UTC, datetime, time, timedelta, timezone
from functools import lru_cache

IST = timezone(timedelta(hours=5, minutes=30))
ORDERS_FROM, TRADING_FROM = time(9), time(9, 15)
_DAY = 86400
_OFFSET = 19800
_LISTS_REBUILT = 8.5 * 3600


@lru_cache(maxsize=8192)
def seconds(text: str | None) -> float | None:
    """None for a time without a date, and for the placeholders that stand for "never"."""
    try:
        at = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return at.replace(tzinfo=at.tzinfo or IST).timestamp() if 2000 <= at.year < 3000 else None


def next_midnight(at: float) -> float:
    return ((at + _OFFSET) // _DAY + 1) * _DAY - _OFFSET


def listing_day(at: float) -> float:
    """Changes when Kite has rebuilt its lists of instruments."""
    return next_midnight(at - _LISTS_REBUILT)


def in_usual_hours(at: float, opens: time = ORDERS_FROM) -> bool:
    """Knows neither holidays nor special sessions."""
    local = datetime.fromtimestamp(at, UTC).astimezone(IST)
    return local.weekday() < 5 and opens <= local.time() < time(15, 30)
