"""The states of orders and intents, and every move an order may make.

Before the broker has shown an order, its state follows our attempts. From then on it follows the broker's
facts alone, which may arrive late, twice or in any order, so no final state is beyond a late fill.
"""

from enum import StrEnum


class OrderState(StrEnum):
    PREPARED = "prepared"
    SUBMITTING = "submitting"
    UNKNOWN = "unknown"
    ACKNOWLEDGED = "acknowledged"
    PARTIALLY_FILLED = "partially_filled"
    FILLED = "filled"
    CANCELLED = "cancelled"
    REJECTED = "rejected"
    EXPIRED = "expired"
    REPLACED = "replaced"
    NOT_PLACED = "not_placed"


class IntentState(StrEnum):
    PENDING = "pending"
    WORKING = "working"
    UNKNOWN = "unknown"
    FILLED = "filled"
    CANCELLED = "cancelled"
    REJECTED = "rejected"
    DENIED = "denied"
    EXPIRED = "expired"
    NOT_PLACED = "not_placed"
    SATISFIED = "satisfied"


# Looking a member up on its enum costs several times what a global does, and orders do it constantly.
PREPARED = OrderState.PREPARED
SUBMITTING = OrderState.SUBMITTING
UNKNOWN = OrderState.UNKNOWN
ACKNOWLEDGED = OrderState.ACKNOWLEDGED
PARTIALLY_FILLED = OrderState.PARTIALLY_FILLED
FILLED = OrderState.FILLED
CANCELLED = OrderState.CANCELLED
REJECTED = OrderState.REJECTED
EXPIRED = OrderState.EXPIRED
REPLACED = OrderState.REPLACED
NOT_PLACED = OrderState.NOT_PLACED

WORKING = frozenset({ACKNOWLEDGED, PARTIALLY_FILLED})
LIVE = WORKING | {PREPARED, SUBMITTING, UNKNOWN}
ENDED = frozenset({FILLED, CANCELLED, REJECTED, EXPIRED, REPLACED})
LIVE_INTENTS = frozenset({IntentState.PENDING, IntentState.WORKING, IntentState.UNKNOWN})
SHOWN = WORKING | ENDED

# An order that we ended without the broker showing it may turn up after all, and a bust reopens a filled one.
MOVES: dict[OrderState, frozenset[OrderState]] = {
    PREPARED: SHOWN | {SUBMITTING, NOT_PLACED},
    SUBMITTING: SHOWN | {PREPARED, UNKNOWN},
    UNKNOWN: SHOWN | {NOT_PLACED},
    ACKNOWLEDGED: ENDED | {PARTIALLY_FILLED, UNKNOWN},
    PARTIALLY_FILLED: ENDED | {ACKNOWLEDGED, UNKNOWN},
    **{state: SHOWN - {state} for state in (FILLED, CANCELLED, REJECTED, EXPIRED, REPLACED, NOT_PLACED)},
}
