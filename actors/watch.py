"""Which of an order's moves need a person, and what to tell them."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tradeonce.actors.intent import SELL
from tradeonce.actors.order import Order
from tradeonce.actors.progress import Progress
from tradeonce.actors.records import Flagged
from tradeonce.actors.states import EXPIRED, NOT_PLACED, REJECTED, IntentState
from tradeonce.actors.venue import Report

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine

FAILED = (REJECTED, NOT_PLACED, EXPIRED)
_LAST_CALL = 3 * 3600.0


def alert_on_move(engine: Engine, progress: Progress, before: Order, after: Order) -> None:
    if after.unresolved != before.unresolved:
        _unresolved(engine, progress, after)
    if after.state in FAILED and after.state is not before.state:
        _failed(engine, progress, after)


def alert_before_forgotten(engine: Engine) -> None:
    """Escalate each unresolved order while a person can still find it in the broker's book."""
    for alert in [alert for alert in engine.alerts.active.values() if alert.code == "unresolved"]:
        actor = engine.directory.live.get(alert.key or "")
        for order in actor.progress.orders if actor else ():
            left = engine.venue.forgets_at(order.sent_at or order.created_at) - engine.now()
            if order.unresolved and 0 < left <= _LAST_CALL:
                text = (
                    f"order {order.name} of {alert.key!r} is still unresolved, and in {left / 60:.0f} minutes the "
                    "broker may clear its order book, after which no lookup can show what became of it"
                )
                about = {"key": alert.key, "symbol": alert.symbol, "client_id": order.name}
                engine.alerts.raise_("book_closing", order.name, text, alert.action, **about)


def alert_on_strange_statuses(engine: Engine, open_orders: Sequence[Report]) -> None:
    """One alert for each word, for as long as an open order bears it."""
    strange = {report.strange_status: report for report in open_orders if report.strange_status}
    for status, report in strange.items():
        text = f"order {report.broker_id} has the unknown status {status!r}, so it counts as still working"
        action = "look at the order at the broker, and cancel it if it should not trade"
        engine.alerts.raise_("strange_status", status, text, action, symbol=report.symbol, client_id=report.client_id)
    for name, alert in list(engine.alerts.active.items()):
        if alert.code == "strange_status" and (status := name.partition(":")[2]) not in strange:
            engine.alerts.clear(alert.code, status, f"no open order has the status {status!r}")


def alert_on_flag(engine: Engine, progress: Progress, flag: Flagged) -> None:
    for index, order in enumerate(progress.orders if flag.code == "overfill" else ()):
        # A person may have enlarged it, and then it has not ended.
        if order.name == flag.order and order.ended is None:
            engine.external.lookout.watch(progress, index)
    # A parent that has ended places no exits for a fill that comes after it.
    if flag.code != "late_fill" or (progress.parent is not None and progress.parent not in engine.parents.live):
        terms = progress.terms
        text = f"{flag.text}. {terms.key!r} asked to {terms.side} {terms.quantity} and has traded {progress.filled}"
        action = f"read `tradeonce explain {shlex.quote(terms.key)}`, and trade out of any excess"
        engine.alerts.raise_(
            flag.code, flag.order, text, action, key=terms.key, symbol=terms.symbol, client_id=flag.order
        )


def _unresolved(engine: Engine, progress: Progress, order: Order) -> None:
    terms = progress.terms
    if not order.unresolved:
        for code in ("unresolved", "book_closing"):
            engine.alerts.clear(code, order.name, f"order {order.name} of {terms.key!r} is {order.state}")
        return
    worst = engine.risk.exposure(progress.holding).worst(terms.side)
    text = (
        f"order {order.name} of {terms.key!r}, to {terms.side} {order.reserved} {terms.symbol}, is unresolved: "
        f"{order.reason}, and {order.attempts - order.sends} lookups have not found it. "
        f"At worst the position becomes {-worst if terms.side == SELL else worst}"
    )
    action = (
        f"search the broker's order book for {order.name}; if the broker confirms that it has no such order, "
        f"run `tradeonce resolve {shlex.quote(terms.key)}`"
    )
    engine.alerts.raise_(
        "unresolved", order.name, text, action, key=terms.key, symbol=terms.symbol, client_id=order.name
    )


def _failed(engine: Engine, progress: Progress, order: Order) -> None:
    terms = progress.terms
    # A parent's child cannot be requeued while the parent decides for it.
    verb, key = ("explain", progress.parent) if progress.parent else ("requeue", terms.key)
    requeue = f"`tradeonce {verb} {shlex.quote(key)}`"
    held = engine.risk.exposure(progress.holding).position.quantity
    closing = held > 0 if terms.side == SELL else held < 0
    lost = order.state is REJECTED or order.code in ("deadline", "attempt_cap") or (order.parent and not order.sends)
    if order.code == "person_needed":
        code, about, action = "person_needed", progress.holding, f"do what the broker asks, then run {requeue}"
    elif closing and lost and progress.state is not IntentState.SATISFIED:
        code, about, action = "exit_failed", progress.holding, f"check that the position is protected, or run {requeue}"
    else:
        return
    text = f"{terms.key!r} did not {terms.side} {terms.symbol} ({order.reason or order.state}), and {held} is held"
    engine.alerts.raise_(code, about, text, action, key=terms.key, symbol=terms.symbol, client_id=order.name)
