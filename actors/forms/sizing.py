"""The orders that each form asks for, as pure functions of its terms and the book."""

import math
from decimal import Decimal
from typing import Any

from tradeonce.actors.exposure import Exposure
from tradeonce.actors.forms.terms import MOST_CHILDREN, Bracket, Oco, Target, Twap
from tradeonce.actors.intent import BUY, SELL, Intent
from tradeonce.actors.progress import Verdict, denial
from tradeonce.actors.states import IntentState
from tradeonce.actors.values import EXACT, ZERO
from tradeonce.actors.venue import Instrument

_FEWEST_SLICES = 10
_PRICE_MAY_FALL_TO = Decimal("0.8")


def floor_to_lot(quantity: Decimal, lot: Decimal) -> Decimal:
    """Towards zero."""
    return EXACT.multiply(EXACT.divide_int(quantity, lot), lot) if lot and EXACT.remainder(quantity, lot) else quantity


def tradable(quantity: Decimal, instrument: Instrument) -> Decimal:
    quantity = floor_to_lot(quantity, instrument.lot)
    return quantity if quantity > 0 and quantity >= instrument.min_quantity else ZERO


def is_worth_an_order(quantity: Decimal, price: Decimal | None, instrument: Instrument) -> bool:
    return price is None or quantity * price >= instrument.min_notional


def target_order(target: Target, key: str, side: str, quantity: Decimal, reduces: bool) -> Intent:
    terms = {name: getattr(target, name) for name in ("limit_price", "time_in_force", "wait_for_open", "cancel_after")}
    return target.order(key, side, quantity, reduce_only=reduces, **terms)


def toward(
    target: Target, key: str, exposure: Exposure, stops: Decimal, instrument: Instrument, price: Decimal | None
) -> Intent | Verdict:
    """The next order, or why there is none. `stops` is how much of what is out on the needed side awaits a trigger.

    Only orders that move the position toward the target are counted. Trading against one that moves it away, such as a
    protective stop, would overshoot for as long as that order rests.
    """
    held, wanted = exposure.position.quantity, target.quantity or ZERO
    side, need = (BUY, wanted - held) if wanted > held else (SELL, held - wanted)
    if not need:
        return Verdict(IntentState.SATISFIED, "at_target", f"{held} {target.symbol} is held already")
    out = exposure.sides[side].reserved
    if out > need or stops:
        reason = f"{held} {target.symbol} is held, and orders to {side} {out} are out, {stops} of that in stops"
        return denial("orders_in_the_way", f"{reason}; cancel them, or they and this target would overshoot {wanted}")
    closable = (held if side == SELL else -held) - out
    closing = tradable(min(need - out, closable), instrument)
    quantity = closing or tradable(need - out, instrument)
    # Some venues let a whole position be closed however little it is worth.
    if quantity and (not wanted or is_worth_an_order(quantity, target.limit_price or price, instrument)):
        return target_order(target, key, side, quantity, reduces=bool(closing))
    if out:
        unknown = "".join(f", the unknown {doubt.key!r} among them" for doubt in exposure.sides[side].unknown.values())
        return Verdict(IntentState.SATISFIED, "covered", f"{held} is held, and orders to {side} {out} are out{unknown}")
    return Verdict(IntentState.SATISFIED, "within_a_lot", f"{held} is held, within the smallest order of {wanted}")


def slice_count(twap: Twap, instrument: Instrument, price: Decimal | None) -> int:
    """Fewer than asked for if each would be too small to trade."""
    lot, price = _slice_lot(twap, instrument), twap.limit_price or (price and price * _PRICE_MAY_FALL_TO)
    least = max(lot, instrument.min_quantity, instrument.min_notional / price if price else ZERO)
    asked = twap.slices or min(max(int(twap.duration // 60), _FEWEST_SLICES), MOST_CHILDREN)
    return max(min(asked, int(twap.quantity / lot) // math.ceil(least / lot)), 1)


def slice_sizes(twap: Twap, instrument: Instrument, count: int) -> list[Decimal]:
    """Even to within a lot."""
    lot = _slice_lot(twap, instrument)
    lots = int(twap.quantity / lot)
    return [lot * (lots * (n + 1) // count - lots * n // count) for n in range(count)]


def _slice_lot(twap: Twap, instrument: Instrument) -> Decimal:
    if twap.quantity == int(twap.quantity) and not instrument.always_open:
        return max(instrument.lot, Decimal(1))
    return instrument.lot or Decimal(1).scaleb(min(int(twap.quantity.as_tuple().exponent), -4))


def lowest_exit(form: Bracket | Oco) -> Decimal | None:
    return min(filter(None, (form.take_profit, form.stop_loss, form.stop_loss_limit)), default=None)


def entry(bracket: Bracket, key: str) -> Intent:
    names = ("limit_price", "stop_price", "time_in_force", "wait_for_open", "cancel_after")
    return bracket.order(key, bracket.side, bracket.quantity, **{name: getattr(bracket, name) for name in names})


def exits(form: Bracket | Oco) -> dict[str, dict[str, Any]]:
    """The terms of the `stop` and of the `profit` order, for those that the form has."""
    found: dict[str, dict[str, Any]] = {}
    if form.stop_loss is not None:
        found["stop"] = {"stop_price": form.stop_loss, "limit_price": form.stop_loss_limit}
    elif form.trail_amount or form.trail_percent:
        found["stop"] = {"trail_amount": form.trail_amount, "trail_percent": form.trail_percent}
    if form.take_profit is not None:
        found["profit"] = {"limit_price": form.take_profit}
    return found
