"""Which of the order's moves and which rules a batch of seeds has exercised."""

from collections import Counter

from tradeonce.actors.records import Adjusted, Alert, Asked, Changed, External, Flagged, Record, Reply, Transition
from tradeonce.actors.states import (
    ACKNOWLEDGED,
    CANCELLED,
    ENDED,
    EXPIRED,
    FILLED,
    MOVES,
    NOT_PLACED,
    PREPARED,
    REPLACED,
    SUBMITTING,
    UNKNOWN,
    WORKING,
    OrderState,
)

ENFORCED_FROM = 2000
"""A batch of this many seeds fails if it leaves anything unreached."""

RULES = [
    f"{group}{number}"
    for group, size in {"S": 7, "U": 5, "X": 6, "F": 4, "R": 6, "D": 6}.items()
    for number in range(1, size + 1)
]
FORMS = ("target", "flatten", "basket", "twap", "bracket", "oco")

# A rule is reached when it has had to act. Those missing here are counted where they are checked.
_CODES = {
    "throttled": "S5",
    "unknown": "S4",
    "deadline": "S6",
    "attempt_cap": "S6",
    "not_found": "U1",
    "unresolved": "U3",
    "resolve": "U4",
    "earlier_unknown": "U5",
    "max_position": "X1",
    "allow_short": "X3",
    "cut": "X3",
    "no_price": "X5",
    "signature_cap": "X6",
    "budget": "X6",
    "late_fill": "F3",
    "overfill": "F3",
    "replacing": "F4",
    "twin": "R3",
    "traded_outside": "R3",
    "break": "R4",
    "opening": "R5",
    "breaker": "D2",
    "login_needed": "D4",
}


def count(reached: Counter[str], record: Record) -> None:
    code = None
    if isinstance(record, Transition):
        if record.before not in (None, record.after):
            reached[f"{record.before} > {record.after}"] += 1
    elif isinstance(record, External):
        reached["R2"] += 1
    elif isinstance(record, Changed | Flagged | Alert):
        code = record.code
    elif isinstance(record, Reply):
        code = record.result
    elif isinstance(record, Asked):
        code = record.action
    elif isinstance(record, Adjusted):
        code = record.cause
    if code in _CODES:
        reached[_CODES[code]] += 1


def is_drawn(before: OrderState, after: OrderState) -> bool:
    """Whether seeds must reach the move. The others need a broker that loses an order or contradicts itself, or else
    several rare faults at once, and the tests make each of them by script."""
    if before is PREPARED:
        return after in (SUBMITTING, CANCELLED, REPLACED, EXPIRED, NOT_PLACED)
    if before is NOT_PLACED:
        return after in (FILLED, ACKNOWLEDGED)
    if before is FILLED:
        return after is CANCELLED or after in WORKING
    if before in ENDED:
        return after is FILLED
    return after is not UNKNOWN or before is SUBMITTING


def required() -> list[str]:
    moves = ((before, after) for before, afters in MOVES.items() for after in sorted(afters))
    return [*RULES, *FORMS, "rebuilt", *(f"{before} > {after}" for before, after in moves if is_drawn(before, after))]


def unreached(reached: Counter[str]) -> list[str]:
    return [name for name in required() if not reached[name]]
