"""The decisions that both sides trade, and the fault that each one's first request meets."""

from decimal import Decimal

from msgspec import Struct

KEY = SECRET = "demo"
PRICES = {"AAPL": 187, "MSFT": 402, "NVDA": 121, "AMZN": 178, "TSLA": 240}

LOST = "request_lost"
HANG = "hang"
_IN_TURN = ("error_after", "reply_lost", "garbled", "late_arrival", "error_after", "throttled")


class Decision(Struct, frozen=True):
    """A purchase at market. No two have the same quantity, so the broker's records show whose each order is."""

    key: str
    symbol: str
    quantity: int
    fault: str | None


class Belief(Struct, frozen=True):
    """What one side has to say for itself at the end."""

    positions: dict[str, Decimal]
    unknown: list[str]


def _decision(number: int) -> Decision:
    *traded, lost_in = PRICES
    key = f"decision-{number:03}"
    if number == 10:
        # tradeonce would deny later purchases of this symbol, so the plan has none.
        return Decision(key, lost_in, number, LOST)
    fault = None if number % 10 else HANG if number == 100 else _IN_TURN[number // 10 % len(_IN_TURN)]
    return Decision(key, traded[number % len(traded)], number, fault)


PLAN = [_decision(number) for number in range(1, 201)]
