"""What a submission would send as things stand, and which limit each order would meet. Nothing is recorded."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from tradeonce.actors.admission import MARKET_CLOSED, Gathered
from tradeonce.actors.checks import Proposal, charge, check
from tradeonce.actors.forms.plan import Plan, child_key
from tradeonce.actors.forms.planning import instrument_of, make_plan, price_for_minimum, read_book, refuse_short
from tradeonce.actors.forms.sizing import entry, exits, slice_sizes, target_order, toward, tradable
from tradeonce.actors.forms.terms import Basket, Bracket, Flatten, Form, Oco, Target, Twap
from tradeonce.actors.intent import BUY, SELL, Intent
from tradeonce.actors.limits import Caller
from tradeonce.actors.order import Order
from tradeonce.actors.progress import Verdict, denial
from tradeonce.actors.risk import Risk
from tradeonce.actors.states import ACKNOWLEDGED, IntentState
from tradeonce.actors.values import EXACT, ZERO
from tradeonce.actors.venue import Instrument

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine


class PreviewedOrder(Struct, frozen=True):
    """`outcome` is send, satisfied or denied. A target that needs no order has no `intent`."""

    key: str
    symbol: str
    outcome: str
    intent: Intent | None = None
    notional: Decimal | None = None
    code: str = ""
    reason: str = ""


class Preview(Struct, frozen=True):
    """In sending order. `ok` is whether none would be denied."""

    ok: bool
    orders: list[PreviewedOrder]


_Step = tuple[str, str, Intent | Verdict]


async def preview(engine: Engine, decision: Intent | Form, caller: Caller | None) -> Preview:
    steps: list[_Step] = []
    sandbox = engine.risk.sandbox
    if isinstance(decision, Intent):
        steps.append((decision.key, decision.symbol, decision))
    else:
        plan, holding = await make_plan(engine, decision, caller)
        if plan.targets:
            await read_book(engine)
        sandbox = partial(engine.parents.make_way, plan, holding)
        legs = []
        for leg in plan.targets or (() if isinstance(decision, Basket | Flatten) else (decision,)):
            instrument = await instrument_of(engine, leg)
            legs.append((leg, instrument, await price_for_minimum(engine, instrument)))
        risk = engine.mailroom.call(sandbox)
        for one in legs:
            steps += engine.mailroom.call(_steps, engine, risk, plan, *one)
        for intent in decision.intents if isinstance(decision, Basket) else ():
            key = child_key(decision.key, intent.key)
            steps.append((key, intent.symbol, replace(intent, key=key, strategy=decision.strategy, run=decision.run)))
        steps.sort(key=lambda step: not (isinstance(step[2], Intent) and step[2].side == SELL))
    gathered = {key: await engine.admission.gather(one, caller) for key, _, one in steps if isinstance(one, Intent)}
    orders = engine.mailroom.call(
        lambda: list(_rehearse(engine, sandbox(), steps, gathered, caller, isinstance(decision, Flatten)))
    )
    return Preview(all(order.outcome != IntentState.DENIED for order in orders), orders)


def _steps(
    engine: Engine,
    risk: Risk,
    plan: Plan,
    leg: Target | Twap | Bracket | Oco,
    instrument: Instrument,
    price: Decimal | None,
) -> list[_Step]:
    key = child_key(plan.form.key, leg.key) if plan.has_legs else leg.key
    first, found = child_key(key, 1), list[Intent | Verdict]()
    if isinstance(leg, Target):
        leg = replace(leg, strategy=plan.form.strategy, run=plan.form.run)
        exposure, wanted = risk.exposure(instrument.holding), leg.quantity or ZERO
        held = exposure.position.quantity
        side = BUY if wanted > held else SELL
        if isinstance(plan.form, Flatten) and (size := tradable(abs(held), instrument)):
            found.append(target_order(leg, first, side, size, reduces=True))
        else:
            stops = engine.parents.stops(instrument.holding, side)
            found.append(
                refuse_short(engine, leg, instrument) or toward(leg, first, exposure, stops, instrument, price)
            )
        if isinstance(found[0], Intent) and found[0].reduce_only and wanted * held < 0:
            found.append(target_order(leg, child_key(key, 2), side, abs(wanted), reduces=False))
    elif isinstance(leg, Twap):
        for number, size in enumerate(slice_sizes(leg, instrument, plan.slices), 1):
            terms = {"limit_price": leg.limit_price, "reduce_only": leg.reduce_only}
            found.append(leg.order(child_key(key, number), leg.side, size, **terms))
    elif isinstance(leg, Bracket):
        found.append(entry(leg, first))
    else:
        found.append(leg.order(first, leg.side, leg.quantity, reduce_only=True, **next(iter(exits(leg).values()))))
    return [(one.key if isinstance(one, Intent) else key, leg.symbol, one) for one in found]


def _rehearse(
    engine: Engine, risk: Risk, steps: list[_Step], gathered: dict[str, Gathered], caller: Caller | None, cancels: bool
) -> Iterator[PreviewedOrder]:
    """Each order is checked on top of those before it. A market order is taken to fill, and any other to rest."""
    market, now = engine.market, engine.now()
    for key, symbol, intent in steps:
        if isinstance(intent, Verdict):
            yield PreviewedOrder(key, symbol, intent.state, code=intent.code, reason=intent.reason)
            continue
        instrument, is_open = gathered[key]
        holding, quantity = instrument.holding, intent.quantity
        engine.admission.validate(intent, instrument)
        new = Proposal(
            intent, instrument, risk.rules(intent, holding), quantity, now, market.last_price, market.priced_as, caller
        )
        verdict = check(risk, new) if is_open else MARKET_CLOSED
        side = risk.exposure(holding).sides[intent.side]
        if cancels:
            side.reserved = side.external
        free = -risk.exposure(holding).worst(intent.side)
        if not verdict and risk.must_not_cross(intent, holding) and quantity > free:
            if intent.reduce_only and free > 0:
                quantity = free
            else:
                code = "nothing_to_reduce" if intent.reduce_only else "allow_short"
                verdict = denial(code, f"{max(free, ZERO)} {symbol} is held and not already being closed")
        price = intent.limit_price or market.last_price(instrument.symbol)
        notional = price and EXACT.multiply(price, quantity)
        if verdict:
            yield PreviewedOrder(key, symbol, verdict.state, intent, notional, verdict.code, verdict.reason)
            continue
        charge(risk, new)
        if intent.is_market:
            risk.book(holding, intent.side, quantity, notional or ZERO, now, intent)
        else:
            risk.reserve(intent, holding, None, Order(key, ACKNOWLEDGED, quantity, now))
        yield PreviewedOrder(key, symbol, "send", replace(intent, quantity=quantity), notional)
