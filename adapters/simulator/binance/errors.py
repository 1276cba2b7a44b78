"""Binance's status, code and words for each refusal."""

from tradeonce.adapters.simulator.binance.views import Json
from tradeonce.adapters.simulator.records import Refusal

_STATUSES = {"no_key": 401, "bad_key": 401, "throttled": 429, "too_many_orders": 429, "banned": 418}
_CODES = {
    **dict.fromkeys(("throttled", "banned"), -1003),
    **dict.fromkeys(("filter", "off_lot", "off_tick"), -1013),
    **dict.fromkeys(("not_open", "unknown_order"), -2011),
    "too_many_orders": -1015,
    "unsupported": -1020,
    "bad_time": -1021,
    "bad_signature": -1022,
    "illegal": -1100,
    "missing": -1102,
    "surplus": -1106,
    "precision": -1111,
    "bad_time_in_force": -1115,
    "bad_type": -1116,
    "bad_side": -1117,
    "unknown_symbol": -1121,
    "too_long": -1127,
    "combination": -1128,
    "window": -1131,
    "not_found": -2013,
    "no_key": -2014,
    "bad_key": -2015,
    "subscribed": -2035,
}
_WORDS = {
    **dict.fromkeys(("not_open", "unknown_order"), "Unknown order sent."),
    **dict.fromkeys(
        ("insufficient_quantity", "insufficient_cash"), "Account has insufficient balance for requested action."
    ),
    "duplicate": "Duplicate order sent.",
    "off_lot": "Filter failure: LOT_SIZE",
    "off_tick": "Filter failure: PRICE_FILTER",
    "unknown_symbol": "Invalid symbol.",
    "would_take": "Order would immediately match and take.",
    "bad_key": "Invalid API-key, IP, or permissions for action.",
}


def worded(refusal: Refusal) -> tuple[int, Json]:
    """Whatever the engine refuses has the one code -2010."""
    error = {"code": _CODES.get(refusal.code, -2010), "msg": _WORDS.get(refusal.code) or str(refusal)}
    return _STATUSES.get(refusal.code, 400), error
