"""How an intent takes in the broker's news: F2, F3, and R2's outside edits."""

from decimal import Decimal

from msgspec.structs import replace

from tradeonce.actors.messages import Absorb, Reconcile, SendQuery
from tradeonce.actors.order import Order, first_seen, merge
from tradeonce.actors.records import Executed, Flagged
from tradeonce.actors.states import (
    ACKNOWLEDGED,
    CANCELLED,
    FILLED,
    LIVE,
    PARTIALLY_FILLED,
    PREPARED,
    REJECTED,
    REPLACED,
    WORKING,
)
from tradeonce.actors.step import Step
from tradeonce.actors.venue import Execution, Report

_PROMPT = ("ioc", "fok")
_OVERDUE_AFTER = 1.0
_FACTS = ("broker_id", "filled", "value", "fills", "total", "terms_at", "ended", "ended_at", "detail")


def hear(
    step: Step, news: Report | Execution, cause: str = "news", index: int | None = None, nested: bool = False
) -> None:
    if index is None or step.orders[index].broker_id not in (None, news.broker_id):
        index = _find(step, news.broker_id, news.client_id)
    if index is None:
        replaces = news.replaces if isinstance(news, Report) else None
        index = _join(step, first_seen(news, step.now, news.client_id, replaces), cause)
    before = step.orders[index]
    if step.progress.terms.oco_stop_price is not None and isinstance(news, Report):
        news = _one_of_a_pair(step, index, news, cause, with_other=bool(news.legs) or nested)
    known = _untie(step, index, news, cause) if news.at == before.terms_at and isinstance(news, Report) else before
    order, fresh = merge(known, news)
    if order.state is CANCELLED and (before.state is REPLACED or step.progress.child_deadline is not None):
        order = replace(order, state=REPLACED)
    reason = news.reason if isinstance(news, Report) and news.state is order.ended else ""
    if order.state is not before.state and (before.reason or reason):
        order = replace(order, code="", reason=reason)
    if order != before:
        step.records.extend(map(Executed, fresh))
        step.put(index, order, cause)
        _react(step, index, before)
    for leg in news.legs if isinstance(news, Report) else ():
        if _find(step, leg.broker_id, None) is None:
            _join(step, replace(first_seen(leg, step.now, leg.client_id, news.broker_id), linked=True), cause)
        hear(step, leg, cause, nested=True)
    if isinstance(news, Report) and news.state is REPLACED:
        _follow(step, index, news.replaced_by, cause)
    if step.progress.terms.oco_stop_price is not None and isinstance(news, Report):
        _trace_back(step, news, cause)


def absorb(step: Step, message: Absorb) -> None:
    """Take over an order whose fills are already in the position."""
    found = message.order
    if goes_on := _goes_on(step, found):
        # Its successor or its stop may have traded, and only a lookup names them. Until then it counts as working.
        found = replace(found, state=PARTIALLY_FILLED if found.filled else ACKNOWLEDGED, ended=None, ended_at=0.0)
    index = _find(step, found.broker_id, found.client_id)
    if index is None:
        terms = step.progress.terms
        if terms.oco_stop_price is not None and not (message.issued or found.linked) and found.filled < terms.quantity:
            # It may stand for earlier stops too, so until it is looked up it may have traded all there is.
            state, most = PARTIALLY_FILLED if found.filled else ACKNOWLEDGED, max(found.quantity, terms.quantity)
            found = replace(found, state=state, quantity=most, terms_at=None, ended=None, ended_at=0.0)
        _join(step, found, "matched", ours=message.issued > 0)
        step.update(issued=max(step.progress.issued, message.issued), verdict=None)
        return
    before = step.orders[index]
    order = replace(before, code="", reason="", **{name: getattr(found, name) for name in _FACTS})
    if found.terms_at is not None:
        order = replace(order, state=found.state, quantity=found.quantity)
    else:
        order = replace(order, state=FILLED if found.filled >= order.quantity else found.ended or PARTIALLY_FILLED)
    step.put(index, order, "matched")
    _react(step, index, before)
    if goes_on:
        step.effects.append(SendQuery(index, step.ref(index)))


def expects_prompt_end(step: Step) -> bool:
    terms = step.progress.terms
    if terms.oco_stop_price is not None:
        # Only a lookup shows which order is its linked stop.
        return step.orders[-1].sends > 0
    return (terms.is_market and not terms.wait_for_open) or terms.time_in_force in _PROMPT


def _goes_on(step: Step, order: Order) -> bool:
    """Whether it has ended in a way that leaves a successor or a linked stop to trade."""
    return order.state is REPLACED or (order.state is CANCELLED and step.progress.terms.oco_stop_price is not None)


def _one_of_a_pair(step: Step, index: int, news: Report, cause: str, with_other: bool) -> Report:
    """X2: one of a pair ends or shrinks when the other fills, so that is not believed until a lookup shows both."""
    order, asked = step.orders[index], cause.startswith("query")
    if asked and with_other:
        return news
    alone = not (asked or with_other) and order is step.orders[-1]
    if news.state is CANCELLED and alone and order.state in LIVE and order.sends:
        step.effects.append(SendQuery(index, replace(step.ref(index), broker_id=news.broker_id)))
        return replace(news, state=ACKNOWLEDGED)
    if news.quantity is not None and news.quantity < order.quantity and news.state in WORKING and order.reserved:
        others = [place for place, other in enumerate(step.orders) if other.linked and other.state in WORKING]
        if others and not _fills_explain(step, order, news.quantity):
            step.effects += [SendQuery(place, step.ref(place)) for place in (() if asked else (index, *others))]
            return replace(news, quantity=None)
    return news


def _fills_explain(step: Step, order: Order, quantity: Decimal) -> bool:
    """Whether the rest of a pair is known to have traded what this order has shrunk by. A person may have enlarged
    it, so covering the intent's quantity is not enough."""
    if (since := order.terms_at) is None:
        return True
    others = [other for other in step.orders if other is not order]
    lately = sum(fill.quantity for other in others for fill in other.fills if fill.at > since and not fill.amends)
    covers = sum(other.filled for other in others) + quantity >= step.progress.terms.quantity
    return covers and lately >= order.quantity - quantity


def _untie(step: Step, index: int, news: Report, cause: str) -> Order:
    """Of two sizes that bear the same time the larger counts, until a lookup too late to be behind shows the other."""
    order = step.orders[index]
    if news.quantity is not None and news.quantity < order.quantity and order.state in WORKING:
        if not cause.startswith("query"):
            step.effects.append(SendQuery(index, step.ref(index)))
        elif step.now - news.at > step.policy.lag:
            return replace(order, quantity=news.quantity)
    return order


def _find(step: Step, broker_id: str | None, client_id: str | None) -> int | None:
    unbound = None
    for index, order in enumerate(step.orders):
        if order.broker_id == broker_id:
            return index
        if order.broker_id is None and order.client_id == client_id:
            unbound = index
    return unbound


def _join(step: Step, order: Order, cause: str, ours: bool = False) -> int:
    """Add an order that we did not send: a successor made outside, or a second order under one of our IDs."""
    progress = step.progress
    if order.parent is None and not ours:
        text = f"the broker shows a second order, {order.broker_id}, under client order ID {order.client_id}"
        step.records.append(Flagged("second_order", order.name, text))
    cancelling = progress.cancelled or progress.child_deadline is not None
    linked = order.linked or any(one.linked and order.parent in (one.name, one.broker_id) for one in step.orders)
    index = step.add(replace(order, cancelling=cancelling, linked=linked), cause)
    step.check_later(index)
    return index


def _follow(step: Step, index: int, successor: str | None, cause: str) -> None:
    if successor is None:
        step.effects.append(Reconcile())
        return
    # Until the successor is read, the old order's rest is the best figure for what could trade.
    old = step.orders[index]
    rest = old.quantity - old.filled
    quantity = rest if rest > 0 else old.quantity
    place = next((place for place, order in enumerate(step.orders) if order.broker_id == successor), None)
    if place is None:
        blank = Order(
            None, ACKNOWLEDGED, quantity, step.now, old.limit_price, old.stop_price, None, old.name, successor
        )
        _join(step, blank, cause)
    elif (seen := step.orders[place]).terms_at is None and seen.ended is None and seen.quantity < quantity:
        # Only its executions have been heard, which made it look complete.
        state = PARTIALLY_FILLED if seen.filled else ACKNOWLEDGED
        step.put(place, replace(seen, state=state, quantity=quantity), cause)
        _react(step, place, seen)


def _trace_back(step: Step, news: Report, cause: str) -> None:
    """A pair names only its latest stop. One that a person replaced before we saw it may have traded all there is."""
    if news.replaces is not None and all(order.broker_id != news.replaces for order in step.orders):
        blank = Order(None, ACKNOWLEDGED, step.progress.terms.quantity, step.now, broker_id=news.replaces)
        step.check_later(step.add(blank, cause))


def _react(step: Step, index: int, before: Order) -> None:
    order = step.orders[index]
    if order.filled > order.quantity and order.filled > before.filled:
        text = f"order {order.name} for {order.quantity} has filled {order.filled}"
        step.records.append(Flagged("overfill", order.name, text))
    unshown = before.state not in LIVE and before.broker_id is None
    if unshown and (order.state in LIVE or order.filled or _goes_on(step, order)):
        text = f"order {order.name} was taken to be {before.state}, but the broker has it; its rest is being cancelled"
        step.records.append(Flagged("turned_up", order.name, text))
        step.update(cancelled=True, child_deadline=None, verdict=None)
        step.note(index, cancelling=False)
        step.cancel_live("turned_up")
    elif order.state in WORKING:
        if before.state not in WORKING:
            _start_working(step, index, before)
    elif before.state not in LIVE and order.filled > before.filled:
        if order.filled <= order.quantity:
            text = f"order {order.name} filled after it was {before.state}"
            step.records.append(Flagged("late_fill", order.name, text))
        _resize(step)
    elif order.state is REJECTED and before.state in LIVE:
        step.effects.append(Reconcile())


def _start_working(step: Step, index: int, before: Order) -> None:
    progress = step.progress
    reopened = before.state not in LIVE
    if before.cancelling or progress.cancelled or progress.child_deadline is not None:
        step.note(index, cancelling=True, checks=0)
        step.send_cancel(index)
    elif step.orders[index].terms_at is None:
        # A bare acknowledgement says nothing of fills or a refusal, and the stream may never follow it up.
        step.check_later(index)
    elif reopened or before.state is PREPARED or expects_prompt_end(step):
        step.check_later(index, _OVERDUE_AFTER)


def _resize(step: Step) -> None:
    """A later order was sized without this fill, so replace it with a smaller one."""
    progress = step.progress
    if not progress.cancelled and any(order.state in LIVE for order in step.orders):
        step.update(child_deadline=progress.child_deadline or step.now + step.policy.settings.priced_deadline)
        step.cancel_live("late_fill")
