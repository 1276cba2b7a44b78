"""The tools as a model sees them. The daemon checks the values."""

from typing import Any

from mcp.types import Tool, ToolAnnotations

from tradeonce.actors.intent import BUY, SELL, TIMES_IN_FORCE

LONGEST_WAIT = 30


def _field(kind: str, description: str, **more: Any) -> dict[str, Any]:
    return {"type": kind, "description": description, **more}


def _amount(description: str) -> dict[str, Any]:
    return {"anyOf": [{"type": "number"}, {"type": "string"}], "description": description}


_KEY = {"key": _field("string", "The key that the preview gave.")}
_SHARED = {
    "symbol": _field("string", "As the broker spells it, such as AAPL."),
    "limit_price": _amount("The worst price to accept. With no price at all, the order is a market order."),
    "time_in_force": _field("string", "Leave it out for the broker's usual.", enum=list(TIMES_IN_FORCE)),
    "wait_for_open": _field("boolean", "Queue a market order while the market is closed."),
    "cancel_after": _amount("Seconds after placing, or a time with a zone, at which to cancel what is unfilled."),
    "venue_options": _field("object", "Options that only this broker has."),
    "in_addition_to": _field(
        "string",
        "Only for a new decision to trade more on top of an order placed in the last five minutes in the same "
        "instrument and side: that order's key. Never use it to retry.",
    ),
}
_ORDER = {
    "side": _field("string", "Which way to trade.", enum=[BUY, SELL]),
    "quantity": _amount("How many shares or units, above zero."),
    "stop_price": _amount("The price that triggers a stop order."),
    "trail_amount": _amount("A trailing stop's distance, as a price."),
    "trail_percent": _amount("A trailing stop's distance, in percent."),
    "oco_stop_price": _amount("With limit_price: a stop that cancels the limit order, and is cancelled by it."),
    "post_only": _field("boolean", "Rest in the book, and never trade at once."),
    "reduce_only": _field("boolean", "Only close what is held."),
    "deadline": _amount("Seconds after placing, or a time with a zone, after which an unsent order is given up."),
}
_TARGET = {
    "quantity": _amount("How many the account should hold; 0 closes the position. Give this or weight."),
    "weight": _amount("The fraction of the account's equity that it should hold, such as 0.05."),
}

_TEXT, _OR_NULL = {"type": "string"}, {"type": ["string", "null"]}
_PREVIEWED = {"outcome": _TEXT, "key": _OR_NULL, "notional": _OR_NULL, "message": _TEXT}
_STATUS = dict.fromkeys(("key", "state", "message"), _TEXT)
_BOOK = {name: {"type": "object"} for name in ("positions", "working", "balances", "restrictions")}


def _tool(
    name: str, title: str, about: str, takes: dict[str, Any], needs: list[str], gives: dict[str, Any], effect: str
) -> Tool:
    hints = ToolAnnotations(
        read_only_hint=effect == "reads",
        destructive_hint=effect == "trades",
        idempotent_hint=True,
        open_world_hint=True,
    )
    return Tool(
        name=name,
        title=title,
        description=about,
        input_schema={"type": "object", "properties": takes, "required": needs},
        output_schema={"type": "object", "properties": gives, "required": list(gives)},
        annotations=hints,
    )


TOOLS = (
    _tool(
        "preview_order",
        "Preview an order",
        "Check an order against the limits and your budget, and get the key that place_order needs. It trades nothing, "
        "and the key expires in two minutes. Never preview again an order that you have tried to place.",
        _SHARED | _ORDER,
        ["symbol", "side", "quantity"],
        _PREVIEWED,
        "issues",
    ),
    _tool(
        "preview_target",
        "Preview a target position",
        "Say what the account should hold, and get the order that is still needed, with its key for place_order. "
        "It counts what is held and what is on order, and trades nothing.",
        _SHARED | _TARGET,
        ["symbol"],
        _PREVIEWED,
        "issues",
    ),
    _tool(
        "place_order",
        "Place a previewed order",
        "Send the order that a preview issued this key for. A key trades at most once, so after a timeout or an error "
        "call this again with the same key. The state `unknown` is not a failure: wait, and read order_status.",
        _KEY,
        ["key"],
        _STATUS,
        "trades",
    ),
    _tool(
        "order_status",
        "Read an order's status",
        "Where an order stands, and how much of it has filled.",
        _KEY | {"wait": _field("number", f"Seconds to wait for it to end, up to {LONGEST_WAIT}.")},
        ["key"],
        _STATUS,
        "reads",
    ),
    _tool(
        "cancel_order",
        "Cancel an order",
        "Cancel what is unfilled of one of your orders. It can still fill until its state is final.",
        _KEY | {"reason": _field("string", "Why, for the record.")},
        ["key"],
        _STATUS,
        "trades",
    ),
    _tool(
        "book",
        "Read the book",
        "The account's positions, the net quantity on order (`working`), balances and restrictions.",
        {},
        [],
        _BOOK,
        "reads",
    ),
)
