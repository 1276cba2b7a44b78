"""Reads what a form needs from the broker, checks every order it could make, and fixes its plan."""

from __future__ import annotations

from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from tradeonce.actors.errors import InvalidInput, Unsupported, VenueError
from tradeonce.actors.forms.plan import Plan
from tradeonce.actors.forms.sizing import (
    entry,
    exits,
    is_worth_an_order,
    lowest_exit,
    slice_count,
    slice_sizes,
    target_order,
)
from tradeonce.actors.forms.terms import Basket, Bracket, Flatten, Form, Oco, Target, Twap
from tradeonce.actors.intent import BUY, SELL, Intent
from tradeonce.actors.limits import Caller
from tradeonce.actors.progress import Verdict, denial
from tradeonce.actors.values import EXACT, ZERO, moment
from tradeonce.actors.venue import Instrument

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine

# A job that crashed may be run again within this long and still have its plan finished.
_GRACE = 3600.0
_TARGET_GRACE = 300.0
_SHARED_READ_EVERY = 5.0


async def instrument_of(engine: Engine, leg: Intent | Target | Twap | Bracket | Oco) -> Instrument:
    sample = leg if isinstance(leg, Intent) else leg.order(leg.key, BUY, Decimal(1))
    return await engine.market.instrument(engine.venue.listing(sample))


async def read_book(engine: Engine) -> None:
    if not (result := await engine.reconciler.reconcile()).read:
        raise VenueError(f"the broker's book could not be read: {result.reason}")


def is_short_of_requests(engine: Engine) -> bool:
    return min(engine.venue.pacer.headroom().values(), default=1.0) < 0.6


async def await_book(engine: Engine, deadline: float) -> None:
    """Until a reading that began after this call has ended well, or the deadline."""
    reconciler = engine.reconciler
    wanted = reconciler.next_pass(reuse=False)
    with anyio.move_on_after(deadline - engine.now()):
        if is_short_of_requests(engine):
            # Everything that asks within one interval shares a reading.
            await anyio.sleep(-anyio.current_time() % _SHARED_READ_EVERY)
        if reconciler.last_complete < wanted:
            await reconciler.reconcile()
        # After a failure the reconciler tries again by itself, and backs off.
        while reconciler.last_complete < wanted:
            await engine.wait_for(reconciler.ended)


async def price_for_minimum(engine: Engine, instrument: Instrument) -> Decimal | None:
    """The last price, where the venue's smallest order depends on it."""
    if instrument.min_notional:
        with suppress(VenueError):
            return (await engine.market.prices([instrument.symbol])).get(instrument.symbol)
    return None


def refuse_short(engine: Engine, target: Target, instrument: Instrument) -> Verdict | None:
    wanted = target.quantity or ZERO
    if wanted < min(engine.risk.exposure(instrument.holding).position.quantity, ZERO):
        sale = target_order(target, target.key, SELL, -wanted, reduces=False)
        if engine.risk.must_not_cross(sale, instrument.holding) or not instrument.shortable:
            return denial("allow_short", f"a target of {wanted} is short, which allow_short or the venue rules out")
    return None


async def make_plan(engine: Engine, form: Form, caller: Caller | None) -> tuple[Plan, str]:
    """The plan, and its holding if it has just one. A fault in any leg is raised here, before any is sent."""
    if isinstance(form, Basket | Flatten):
        plan = await (_basket(engine, form) if isinstance(form, Basket) else _flatten(engine, form))
        holding, count = "", int(plan.quantity)
        grace = _GRACE + 3 * engine.gateway.expected_wait(False, engine.gateway.queued + count)
    else:
        instrument = await instrument_of(engine, form)
        holding = instrument.holding
        if isinstance(form, Target):
            targets = await _by_quantity(engine, [(form, instrument)])
            engine.mailroom.call(_check_target, engine, targets[0], instrument)
            plan, grace = Plan(form, 0, targets=targets), _TARGET_GRACE
        else:
            slices = 0
            if isinstance(form, Twap):
                slices = engine.mailroom.call(
                    slice_count, form, instrument, await price_for_minimum(engine, instrument)
                )
            engine.mailroom.call(_check_orders, engine, form, instrument, slices)
            plan = Plan(form, 0, side=form.side, quantity=form.quantity, slices=slices)
            grace = _GRACE + 2 * form.duration if isinstance(form, Twap) else _TARGET_GRACE
    now = engine.now()
    deadline = now + grace if form.deadline is None else moment(form.deadline, now)
    if deadline <= now:
        raise InvalidInput(f"the deadline, {form.deadline}, has passed")
    return replace(plan, deadline=deadline, caller=caller), holding


async def _basket(engine: Engine, form: Basket) -> Plan:
    holdings: dict[str, str] = {}
    traded: set[str] = set()
    pairs = []
    for leg in form.legs:
        try:
            if leg.deadline is not None and moment(leg.deadline, engine.now()) <= engine.now():
                raise InvalidInput(f"the deadline, {leg.deadline}, has passed")
            instrument = await instrument_of(engine, leg)
            if isinstance(leg, Intent):
                engine.mailroom.call(engine.admission.validate, leg, instrument)
            else:
                engine.mailroom.call(_check_target, engine, leg, instrument)
                if instrument.holding in traded:
                    raise InvalidInput(f"another leg trades {leg.symbol} too, and a target must be its only one")
                holdings[instrument.holding] = leg.key
                pairs.append((leg, instrument))
        except InvalidInput as error:
            raise type(error)(f"leg {leg.key!r}: {error}") from None
        traded.add(instrument.holding)
    return Plan(form, 0, targets=await _by_quantity(engine, pairs), holdings=holdings, quantity=Decimal(len(form.legs)))


async def _flatten(engine: Engine, form: Flatten) -> Plan:
    if form.symbol is not None:
        symbols = {(await engine.market.instrument(form.symbol)).holding: form.symbol}
    else:
        await read_book(engine)
        held = (name for name, one in engine.risk.account.items() if one.position.quantity or one.open_orders)
        symbols = {holding: engine.market.priced_as(holding) for holding in held}
    legs = {
        holding: Target(key=str(number), symbol=symbol, quantity=ZERO, wait_for_open=form.wait_for_open)
        for number, (holding, symbol) in enumerate(symbols.items(), 1)
    }
    names = {holding: leg.key for holding, leg in legs.items()}
    return Plan(form, 0, targets=tuple(legs.values()), holdings=names, quantity=Decimal(len(legs)))


async def _by_quantity(engine: Engine, pairs: list[tuple[Target, Instrument]]) -> tuple[Target, ...]:
    weighted = [instrument.symbol for target, instrument in pairs if target.weight]
    equity, prices = ZERO, {}
    if weighted:
        # The reconciler keeps going without balances, and a stale equity would misweigh every leg.
        balances = await engine.venue.balances()
        if "equity" not in balances:
            raise Unsupported(f"{engine.venue.name} reports no equity, so targets there need a quantity, not a weight")
        equity, prices = max(balances["equity"], ZERO), await engine.market.prices(weighted, reuse=False)
        if missing := [symbol for symbol in weighted if symbol not in prices]:
            raise VenueError(f"a weight needs a price, and the venue gave none for {', '.join(missing[:10])}")
    targets = []
    for target, instrument in pairs:
        if (weight := target.weight) is not None:
            units = weight and EXACT.divide(EXACT.multiply(equity, weight), prices[instrument.symbol])
            # Fractions of a share restrict the orders a venue takes, so a weight buys whole ones.
            lot = (instrument.lot or Decimal("1e-8")) if instrument.always_open else max(instrument.lot, Decimal(1))
            target = replace(target, weight=None, quantity=EXACT.multiply(EXACT.divide_int(units, lot), lot))
        targets.append(target)
    return tuple(targets)


def _check_target(engine: Engine, target: Target, instrument: Instrument) -> None:
    size = abs(target.quantity or ZERO)
    if instrument.lot and size % instrument.lot:
        raise InvalidInput(f"quantity {target.quantity} is not a multiple of {target.symbol}'s lot, {instrument.lot:f}")
    sample = size or max(instrument.min_quantity, instrument.lot, Decimal(1))
    engine.admission.validate(target_order(target, target.key, BUY, sample, reduces=True), instrument)


def _check_orders(engine: Engine, form: Twap | Bracket | Oco, instrument: Instrument, slices: int) -> None:
    validate = engine.admission.validate
    if isinstance(form, Twap):
        validate(form.order(form.key, form.side, form.quantity, limit_price=form.limit_price), instrument)
        for size in set(slice_sizes(form, instrument, slices)):
            validate(form.order(form.key, form.side, size, limit_price=form.limit_price), instrument)
        return
    if isinstance(form, Bracket):
        validate(entry(form, form.key), instrument)
    if not is_worth_an_order(form.quantity, lowest_exit(form), instrument):
        raise InvalidInput(f"an exit would be worth less than {form.symbol}'s least, {instrument.min_notional:f}")
    for terms in exits(form).values():
        validate(form.order(form.key, form.exit_side, form.quantity, reduce_only=True, **terms), instrument)
