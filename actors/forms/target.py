"""Carries out a `Target`."""

from decimal import Decimal

import anyio
from msgspec.structs import replace

from tradeonce.actors.forms.parent import DONE, FILLED, OUT_OF_TIME, Parent, ending_of, never_left
from tradeonce.actors.forms.planning import await_book, instrument_of, price_for_minimum, refuse_short
from tradeonce.actors.forms.sizing import toward
from tradeonce.actors.forms.terms import Flatten
from tradeonce.actors.intent import BUY, SELL, Intent
from tradeonce.actors.progress import Progress, Verdict, denial
from tradeonce.actors.states import IntentState
from tradeonce.actors.values import ZERO

_MOST_ORDERS = 5
_CANCELS_TAKE = 10.0


def _wait(reason: str) -> Verdict:
    return Verdict(IntentState.PENDING, "", reason)


async def reach(parent: Parent) -> Verdict:
    engine, target, holding = parent.engine, parent.plan.targets[0], parent.actor.progress.holding
    instrument, wanted = await instrument_of(engine, target), target.quantity or ZERO
    exposure, above = engine.risk.exposure(holding), engine.parents.live.get(parent.actor.progress.parent or "")
    flattens = above is not None and isinstance(above.plan.form, Flatten)
    price = await price_for_minimum(engine, instrument) if wanted else None
    began, reconciler = engine.now(), engine.reconciler

    def next_order(key: str) -> Intent | Verdict:
        side = BUY if wanted > exposure.position.quantity else SELL
        if parent.time_left <= 0:
            return OUT_OF_TIME
        # A flatten closes whatever other people's stops leave free.
        stops = ZERO if flattens else engine.parents.stops(holding, side)
        order = refuse_short(engine, target, instrument) or toward(target, key, exposure, stops, instrument, price)
        exits = isinstance(order, Intent) and order.reduce_only
        if not (reconciler.established or (exits and reconciler.started)):
            return _wait("the broker's book to be read")
        # The broker's position may show a trade that its executions do not show yet.
        if reconciler.passes.is_ahead(holding, side) or (
            isinstance(order, Verdict) and reconciler.passes.is_ahead(holding, SELL if side == BUY else BUY)
        ):
            return _wait("the broker's position and executions to agree")
        going = engine.parents.being_cancelled(holding)
        if going and not (flattens and exits and engine.now() - began > _CANCELS_TAKE):
            if above and not flattens and going.code == "unresolved":
                return denial("earlier_unknown", f"the outcome of {going.intent.key!r} is not known yet")
            return _wait(f"{going.intent.key!r} to be cancelled")
        if isinstance(order, Intent):
            return replace(order, deadline=parent.plan.until) if above or target.deadline else order
        if order.state is IntentState.SATISFIED and (gap := exposure.position.broken_by) is not None:
            return denial("restricted", f"our book needs no order, but the broker's position differs from it by {gap}")
        return denial("orders_in_the_way", order.reason) if flattens and order.code == "covered" else order

    while True:
        await parent.settled()
        children = list(parent.children.values())
        last = children[-1] if children else None
        if last and not (len(children) < _MOST_ORDERS and _goes_on(last, wanted, flattens)):
            return FILLED if last.state is IntentState.FILLED else ending_of(last)
        # A basket has just read the book for all its legs, and a flatten's exits are checked as they leave.
        if not (above and (last is None or flattens)):
            await await_book(engine, parent.plan.deadline)
        pause, awaited = 0.05, "the broker's book to be read"
        while (verdict := await parent.start(next_order)) and verdict.state is IntentState.PENDING:
            pause, awaited = min(pause * 1.5, 2.0), verdict.reason
            await anyio.sleep(pause)
        if verdict is OUT_OF_TIME:
            waited = pause > 0.05 or not reconciler.established
            return replace(verdict, reason=f"its deadline passed while it waited for {awaited}") if waited else verdict
        if verdict is not None:
            traded = any(child.filled for child in children)
            return FILLED if traded and verdict.state is IntentState.SATISFIED else verdict


def _goes_on(child: Progress, wanted: Decimal, flattens: bool) -> bool:
    """After closing on the way across zero, or after an order that never reached the broker. A flatten looks again
    after every exit, since an order that it is cancelling may have traded or gone meanwhile."""
    crossing = child.intent.reduce_only and (wanted < 0 if child.intent.side == SELL else wanted > 0)
    return (
        ((crossing or flattens) and child.state in DONE)
        or never_left(child)
        or child.code in ("twin", "traded_outside")
    )
