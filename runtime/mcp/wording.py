"""What a model is told. Each message says what is true, and then the one thing to do next."""

from tradeonce.actors.errors import TradeonceError
from tradeonce.actors.progress import Status
from tradeonce.routes import Issued

INSTRUCTIONS = (
    "To trade, call preview_order or preview_target, then place_order with the key that it gives. One decision needs "
    "one key. After a timeout, an error or an unknown outcome, never preview that order again: call place_order or "
    "order_status with the same key, which is always safe. Read book for what is held."
)

_WAIT = "Do not preview or place another order for this decision. Wait, then call order_status with this key."
_STATES = {
    "pending": f"The order is recorded and on its way to the broker. {_WAIT}",
    "working": "The order is placed and working at the broker. It needs nothing more; order_status shows its fills.",
    "unknown": (
        "The order may already have traded: the broker has not confirmed it yet, and it is being looked up. "
        f"This is not a failure. {_WAIT} If it stays unknown, stop and tell the user; an operator has to settle it."
    ),
    "filled": "The order is filled. This decision is complete.",
    "satisfied": "No order was needed. This decision is complete.",
    "cancelled": "The order is cancelled, and no more of it will trade.",
    "expired": "The order has expired, and no more of it will trade.",
    "rejected": "The broker rejected the order. The same terms would be rejected again.",
    "denied": "The order was denied and not sent.",
    "not_placed": "The order never reached the broker.",
}
_DENIALS = {
    "budget": "Nothing that you send renews the budget. If no order fits in it, stop and tell the user.",
    "earlier_unknown": "Place nothing in its place. Wait until it is known.",
    "halted": "Stop, and tell the user.",
    "restricted": "Stop, and tell the user.",
}
_SAME_KEY = (
    "The order may already have traded: the answer was lost. This is not a failure. Do not preview or place another "
    "order for this decision. Wait, then call {tool} with the same key, {key!r}, which is safe to repeat."
)
_ERRORS = {
    "unknown_key": "If a place_order with this key gave no answer, call it again with the same key.",
    "unreachable": "Wait, then make the same call again. Do not preview an order that already has a key.",
    "overloaded": "Wait, then make the same call again.",
}


def of_status(status: Status) -> str:
    done = f"{status.side} {status.quantity} {status.symbol}: {status.filled} filled."
    repeat = "This key was placed before, and nothing new was sent." if status.repeat else ""
    ending = status.state == "working" and any(order.cancelling for order in status.orders)
    state = "A cancel is under way, and the order can fill until it ends." if ending else _STATES[status.state]
    why = _sentence(status.reason) if status.final else ""
    return _joined(_sentence(done), repeat, state, why, _DENIALS.get(status.code, ""))


def of_preview(issued: Issued) -> str:
    if (order := issued.intent) is None:
        lead = "No order is needed." if issued.outcome == "satisfied" else "This order would be denied."
        return _joined(lead, _sentence(issued.reason), "No key was issued.", _DENIALS.get(issued.code, ""))
    rest = "That only closes the position; once it has filled, preview the target again." if issued.partial else ""
    step = f"To {order.side} {order.quantity} {order.symbol}, call place_order with the key {issued.key!r}."
    return _joined("Nothing is placed yet.", step, rest)


def of_lost_answer(tool: str, key: str) -> str:
    return _SAME_KEY.format(tool=tool, key=key)


def of_error(error: TradeonceError) -> str:
    return _joined(_sentence(str(error)), _ERRORS.get(error.code, ""))


def _sentence(text: str) -> str:
    # A reason may begin with a limit's name, which must stay as it is spelt.
    plain = text.partition(" ")[0].isalpha()
    return text and (text[0].upper() + text[1:] if plain else text).rstrip(".") + "."


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
