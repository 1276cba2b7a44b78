"""The last look at an order before it is recorded as submitting: R1, R3, X3 and X4."""

from __future__ import annotations

from decimal import Decimal
from enum import Enum, auto
from typing import TYPE_CHECKING

from tradeonce.actors.checks import Proposal, recheck
from tradeonce.actors.exposure import Exposure
from tradeonce.actors.forms.sizing import tradable
from tradeonce.actors.intent import BUY, SELL, Intent
from tradeonce.actors.order import Order
from tradeonce.actors.progress import Verdict, denial
from tradeonce.actors.states import UNKNOWN, IntentState
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Instrument

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine
    from tradeonce.actors.intent_actor import IntentActor


class Hold(Enum):
    """What an order waits for."""

    BROKER = auto()
    LOOK = auto()
    PASS = auto()
    AGREEMENT = auto()


def judge(engine: Engine, actor: IntentActor, order: Order | None) -> Decimal | Verdict | Hold:
    """The quantity to send now, why to send nothing, or what to wait for.

    With no `order`, the intent is being admitted, and risk has passed it in this same turn.
    """
    progress, instrument, risk = actor.progress, actor.instrument, engine.risk
    terms = progress.revised or progress.intent
    if instrument is None or not (engine.reconciler.started and engine.reconciler.verified):
        return Hold.BROKER
    if not (terms.reduce_only or engine.reconciler.established or risk.halt):
        return Hold.BROKER
    size = terms.quantity if order is None else order.quantity
    if order is not None:
        if order.resend and (twin := engine.external.twin(progress)):
            return twin
        if order.resend and not order.sends and engine.reconciler.passes.is_ahead(progress.holding, terms.side):
            return Hold.AGREEMENT
        if not terms.reduce_only:
            rules, prices = risk.rules(terms, progress.holding), (engine.market.last_price, engine.market.priced_as)
            if verdict := recheck(risk, Proposal(terms, instrument, rules, size, engine.now(), *prices, held=size)):
                return verdict
    if (terms.side == BUY and not terms.reduce_only) or not risk.must_not_cross(terms, progress.holding):
        return size
    return _within_holding(engine, actor, terms, size, order is not None and order.state is UNKNOWN, instrument)


def _within_holding(
    engine: Engine, actor: IntentActor, terms: Intent, size: Decimal, already_out: bool, instrument: Instrument
) -> Decimal | Verdict | Hold:
    reconciler, exposure = engine.reconciler, engine.risk.exposure(instrument.holding)
    position, side = exposure.position, exposure.sides[terms.side]
    ours = position.quantity if terms.side == SELL else -position.quantity
    leaving = side.reserved - side.unsent - (size if already_out else ZERO)
    wanted = tradable(size, instrument)
    enough = ZERO < wanted <= ours - leaving
    if enough and not (terms.reduce_only or instrument.shortable or exposure.gap):
        return wanted

    gaps = reconciler.look()
    low, high = gaps.get(instrument.holding, (ZERO, ZERO)) if gaps else (ZERO, ZERO)
    held = ours - max(-low if terms.side == SELL else high, ZERO)
    if enough and wanted <= held - leaving:
        return Hold.LOOK if gaps is None else wanted

    # Cutting or refusing needs the whole picture: executions read, and orders that have gone looked up.
    if actor.needs_pass is None:
        actor.needs_pass = reconciler.next_pass(reuse=not terms.reduce_only)
    if reconciler.last_complete < actor.needs_pass:
        return Hold.PASS
    if gaps is None:
        return Hold.LOOK
    fee = high <= 0 and -low <= position.bought_since_equal * instrument.fee_rate
    if (low < 0 or high > 0) and position.broken_by is None and not fee:
        return Hold.AGREEMENT
    free = tradable(min(held - leaving, wanted), instrument)
    if free > 0 and terms.reduce_only and not already_out:
        return free
    return _refusal(terms, exposure, held, leaving, flat=not (ours or low or high))


def _refusal(terms: Intent, exposure: Exposure, held: Decimal, leaving: Decimal, flat: bool) -> Verdict:
    side, other = exposure.sides[terms.side], exposure.sides[BUY if terms.side == SELL else SELL]
    position = f"the position in {terms.symbol} is {held if terms.side == SELL else -held}"
    if leaving:
        keys = "".join(f", the unknown {doubt.key!r} among them" for doubt in list(side.unknown.values())[:1])
        position += f", and orders to {terms.side} {leaving} are already out ({side.external} of that external{keys})"
    if not terms.reduce_only:
        return denial("allow_short", f"allow_short is off: {position}, so selling {terms.quantity} could go short")
    opening = other.reserved - other.external + leaving - side.external
    if flat and not opening:
        return Verdict(IntentState.SATISFIED, "already_flat", f"nothing is held in {terms.symbol}, so nothing was sent")
    if flat:
        return denial("position_may_open", f"{position}, but our orders for {opening} could still open one")
    if held - leaving > 0:
        return denial("dust", f"{position}; what could be traded is below the venue's smallest order")
    return denial("already_closing" if held > 0 else "nothing_to_reduce", position)
