"""Carries out a `Target`."""

from contextlib import suppress
from decimal import Decimal

import anyio
from msgspec.structs import replace

from tradeonce.actors.errors import VenueError
from tradeonce.actors.forms.parent import DONE, FILLED, OUT_OF_TIME, Parent, ending_of, never_left
from tradeonce.actors.forms.planning import instrument_of, read_book
from tradeonce.actors.forms.sizing import target_order, toward
from tradeonce.actors.intent import BUY, SELL, Intent
from tradeonce.actors.progress import Progress, Verdict, denial
from tradeonce.actors.states import IntentState
from tradeonce.actors.values import ZERO

_MOST_ORDERS = 5
_WAIT = Verdict(IntentState.PENDING, "", "")


async def reach(parent: Parent) -> Verdict:
    engine, target, holding = parent.engine, parent.plan.targets[0], parent.actor.progress.holding
    instrument, wanted = await instrument_of(engine, target), target.quantity or ZERO
    exposure, is_leg = engine.risk.exposure(holding), parent.actor.progress.parent is not None
    if wanted < min(exposure.position.quantity, ZERO):
        sale = target_order(target, parent.key, SELL, -wanted, reduces=False)
        if engine.risk.must_not_cross(sale, holding) or not instrument.shortable:
            return denial("allow_short", f"a target of {wanted} is short, which allow_short or the venue rules out")

    def next_order(key: str) -> Intent | Verdict:
        side = BUY if wanted > exposure.position.quantity else SELL
        if parent.time_left <= 0:
            return OUT_OF_TIME
        if engine.parents.outranked(parent) or not engine.reconciler.started:
            return _WAIT
        order = toward(target, key, exposure, engine.parents.stops(holding, side), instrument)
        if isinstance(order, Verdict):
            return order
        # The broker's position may show a trade that its executions do not show yet.
        if engine.reconciler.passes.is_ahead(holding, side):
            return _WAIT
        return replace(order, deadline=parent.plan.until) if is_leg or target.deadline else order

    # A basket has just read the book for all its legs.
    fresh = is_leg
    while True:
        await parent.settled()
        children = list(parent.children.values())
        if children and not (_goes_on(children[-1], wanted) and len(children) < _MOST_ORDERS):
            return FILLED if children[-1].state is IntentState.FILLED else ending_of(children[-1])
        if not fresh or children:
            with suppress(VenueError):
                await read_book(engine)
                fresh = True
        verdict = await parent.start(next_order) if fresh or parent.time_left <= 0 else _WAIT
        while verdict is _WAIT and fresh:
            await anyio.sleep(0.1)
            verdict = await parent.start(next_order)
        if verdict is _WAIT:
            await anyio.sleep(1)
        elif verdict is not None:
            traded = any(child.filled for child in children)
            return FILLED if traded and verdict.state is IntentState.SATISFIED else verdict


def _goes_on(child: Progress, wanted: Decimal) -> bool:
    """After closing on the way across zero, or after an order that never reached the broker."""
    crossing = child.intent.reduce_only and (wanted < 0 if child.intent.side == SELL else wanted > 0)
    return (crossing and child.state in DONE) or never_left(child) or child.code in ("twin", "traded_outside")
