"""Whether the rules and limits let a new order be made. `check` changes nothing; `charge` counts an order made."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal

from msgspec import Struct

from tradeonce.actors.exposure import Exposure
from tradeonce.actors.intent import BUY, SELL, Intent
from tradeonce.actors.limits import Budget, Caller, Rules, Scope
from tradeonce.actors.money import Money, Unpriced
from tradeonce.actors.progress import Verdict, denial
from tradeonce.actors.risk import Risk, Signature
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Instrument

_UNANSWERED_FOR = 1.0


class Proposal(Struct, gc=False):
    intent: Intent
    instrument: Instrument
    rules: Rules
    quantity: Decimal
    now: float
    last_price: Callable[[str], Decimal | None]
    priced_as: Callable[[str], str]
    """The symbol whose price values a holding."""
    caller: Caller | None = None
    requeue: bool = False
    held: Decimal = ZERO
    """How much of `quantity` this intent has reserved already."""
    held_price: Decimal | None = None

    @property
    def price(self) -> Decimal | None:
        intent = self.intent
        if intent.limit_price is not None and intent.side == BUY and intent.oco_stop_price is None:
            return intent.limit_price
        # A sale may fill above its limit, and a stop at whatever the market then is.
        last = self.last_price(self.instrument.symbol)
        if last and intent.side == BUY:
            last += intent.trail_amount or last * (intent.trail_percent or ZERO) / 100
        return last and max(intent.limit_price or ZERO, intent.stop_price or intent.oco_stop_price or ZERO, last)

    @property
    def budgeted(self) -> bool:
        return not self.intent.reduce_only or (self.caller is not None and self.caller.pays_for_exits)

    def added(self, price: Decimal) -> Decimal:
        """The notional that this order adds to the one it replaces."""
        return max(self.quantity * price - self.held * (self.held_price or price), ZERO)


def check(risk: Risk, new: Proposal) -> Verdict | None:
    intent = new.intent
    verdict = _look_alike(risk, new) or _signature_cap(risk, new)
    if verdict or intent.reduce_only:
        return verdict or _over_budget(risk, new)
    if (verdict := recheck(risk, new)) or not (new.rules.counts_orders or new.caller):
        return verdict
    for scope in new.rules.scopes:
        if verdict := _activity_limits(risk, new, scope):
            return verdict
    return _over_budget(risk, new)


def _over_budget(risk: Risk, new: Proposal) -> Verdict | None:
    if new.budgeted:
        for name, words, budget, daily, into in _budgets(new):
            spent = risk.spent_of(name, new.now, daily)
            if budget.orders is not None and spent.orders >= budget.orders:
                return denial("budget", f"the budget {words} is {budget.orders} orders, and {spent.orders} are used")
            if budget.notional is not None:
                if (price := new.price) is None:
                    return _no_price(f"the budget {words}", new.intent.symbol)
                try:
                    more = _worth(risk, new, new.added(price), into)
                except Unpriced as lack:
                    return _no_price(f"the budget {words}", lack.symbol)
                if spent.notional + more > budget.notional:
                    reason = f"the budget {words} is {budget.notional} notional; {spent.notional} is used"
                    return denial("budget", f"{reason}, and this order adds {more}")
    return None


def recheck(risk: Risk, new: Proposal) -> Verdict | None:
    """The checks whose answer can change while an order waits to be sent."""
    if risk.halt:
        reason = f"trading was halted by {risk.halt.by}: {risk.halt.reason or 'no reason given'}"
        return denial("halted", f"{reason}. Only cancels and reduce_only exits pass until it is resumed")
    if restriction := risk.restriction(new.instrument.holding):
        return denial("restricted", f"{restriction[1]}, so only cancels and reduce_only exits pass")
    for scope in new.rules.scopes:
        try:
            if verdict := _order_limits(risk, new, scope) or _exposure_limits(risk, new, scope):
                return verdict
        except Unpriced as lack:
            return _no_price(f"measuring the limits{scope.words} in one currency", lack.symbol)
    return None


def charge(risk: Risk, new: Proposal) -> None:
    if new.requeue or (risk.signatures and not new.held):
        name, signature = risk.signature(new.intent, new.instrument.holding, new.now)
        if new.requeue or signature.failed:
            risk.set_signature(name, Signature(signature.day, signature.repeats + 1, signature.failed))
    if not (new.rules.counts_orders or new.caller) or not new.budgeted:
        return
    for scope in new.rules.scopes:
        if scope.limits.max_orders_per_minute is not None:
            risk.count_order(scope.name, new.now)
    for name, _, _, daily, into in _budgets(new):
        notional = ZERO
        # Only a budget that bounds no notional gets here without its prices.
        with suppress(Unpriced):
            notional = _worth(risk, new, new.added(new.price or ZERO), into)
        risk.spend(name, notional, new.now, daily)


def _worth(risk: Risk, new: Proposal, amount: Decimal, into: str | None, symbol: str | None = None) -> Decimal:
    """An amount in the currency of `symbol`, by default the order's, in that of `into`."""
    if not risk.currencies:
        return amount
    return Money(risk.currencies, new.last_price, into).convert(amount, symbol or new.instrument.symbol)


def _look_alike(risk: Risk, new: Proposal) -> Verdict | None:
    """U5, and its exception in X4 for the exits of all but agents."""
    intent, exposure = new.intent, risk.account.get(new.instrument.holding)
    if exposure is None or new.held:
        return None
    side = exposure.sides[intent.side]
    if not (side.unknown or side.unanswered):
        return None
    doubts = list(side.unknown.values())
    for doubt in side.unanswered.values():
        if 0 <= new.now - doubt.since <= _UNANSWERED_FOR:
            break
        doubts.append(doubt)
    for doubt in doubts:
        if doubt.key != intent.key and (new.budgeted or doubt.quantity == new.quantity):
            reason = (
                f"the outcome of {doubt.key!r}, to {intent.side} {doubt.quantity} {intent.symbol}, is not known yet"
            )
            return denial("earlier_unknown", f"{reason}, and this could double it. Wait on that key")
    return None


def _signature_cap(risk: Risk, new: Proposal) -> Verdict | None:
    if new.requeue or (risk.signatures and not new.held):
        name, signature = risk.signature(new.intent, new.instrument.holding, new.now)
        if (new.requeue or signature.failed) and signature.repeats >= new.rules.signature_cap:
            reason = f"signature_cap is {new.rules.signature_cap} a day, and '{name}' has been tried again"
            return denial("signature_cap", f"{reason} {signature.repeats} times. Find out why it fails")
    return None


def _order_limits(risk: Risk, new: Proposal, scope: Scope) -> Verdict | None:
    limits, intent = scope.limits, new.intent
    if limits.symbols is not None and limits.symbols.isdisjoint((intent.symbol, new.instrument.symbol)):
        allowed = ", ".join(sorted(limits.symbols)[:20]) or "none"
        return denial("symbols", f"{intent.symbol} is not among the allowed symbols{scope.words}: {allowed}")
    if limits.max_order_quantity is not None and new.quantity > limits.max_order_quantity:
        return _over("max_order_quantity", scope, f"this order is for {new.quantity}")
    if limits.max_order_notional is not None:
        if (price := new.price) is None:
            return _no_price("max_order_notional", intent.symbol)
        if (worth := _worth(risk, new, new.quantity * price, scope.symbol)) > limits.max_order_notional:
            return _over("max_order_notional", scope, f"this order is worth {worth}")
    if limits.price_band is not None and not intent.is_market:
        if (last := new.last_price(new.instrument.symbol)) is None:
            return _no_price("price_band", intent.symbol)
        for price in (intent.limit_price, intent.stop_price, intent.oco_stop_price):
            if price is not None and abs(price - last) > last * limits.price_band:
                return _over("price_band", scope, f"{price} is {abs(price / last - 1):.4f} from the last price, {last}")
    return None


def _activity_limits(risk: Risk, new: Proposal, scope: Scope) -> Verdict | None:
    limits = scope.limits
    if limits.max_open_orders is not None and not new.held:
        one = scope.holding and risk.exposure(scope.holding, scope.strategy)
        count = one.open_orders if one else risk.open_orders[scope.strategy]
        if count >= limits.max_open_orders:
            return _over("max_open_orders", scope, f"{count} are open")
    if limits.max_orders_per_minute is not None:
        count = risk.orders_in_last_minute(scope.name, new.now)
        if count >= limits.max_orders_per_minute:
            return _over("max_orders_per_minute", scope, f"{count} were made in the last minute")
    return None


def _exposure_limits(risk: Risk, new: Proposal, scope: Scope) -> Verdict | None:
    limits, side, more = scope.limits, new.intent.side, new.quantity - new.held
    own = risk.exposure(new.instrument.holding, scope.strategy)
    if limits.max_position is not None and (used := own.worst(side)) + more > limits.max_position:
        way = "long" if side == BUY else "short"
        return _over("max_position", scope, f"{used - new.held} is in use {way}, and this order adds {new.quantity}")
    if limits.max_daily_loss is not None:
        loss = Money(risk.currencies, new.last_price, scope.symbol).lost_today(_within(risk, scope, own), new.now)
        if loss > 0 and loss >= limits.max_daily_loss:
            return _over("max_daily_loss", scope, f"{loss:.2f} has been lost today")
    if limits.max_gross_notional is not None:
        gross = added = ZERO
        for exposure in _within(risk, scope, own):
            size = max(exposure.worst(BUY), exposure.worst(SELL))
            if size or exposure is own:
                symbol = new.instrument.symbol if exposure is own else new.priced_as(exposure.position.holding)
                price = new.last_price(symbol)
                if price is None and (exposure is not own or size > new.held or (price := new.price) is None):
                    return _no_price("max_gross_notional", symbol)
                if exposure is own:
                    other = own.worst(SELL if side == BUY else BUY)
                    size = max(own.worst(side) - new.held, other)
                    added = max(own.worst(side) + more - size, ZERO) * max(price, new.price or ZERO)
                    added = _worth(risk, new, added, scope.symbol)
                gross += _worth(risk, new, size * price, scope.symbol, symbol)
        if added and gross + added > limits.max_gross_notional:
            return _over("max_gross_notional", scope, f"{gross} is in use, and this order adds {added}")
    return None


def _within(risk: Risk, scope: Scope, own: Exposure) -> list[Exposure]:
    return [own] if scope.holding else list(risk.books[scope.strategy].values())


def _budgets(new: Proposal) -> Iterator[tuple[str, str, Budget, bool, str | None]]:
    """Each budget's stored name, its words, its size, whether it renews daily, and the symbol that it was set for."""
    run, caller = new.intent.run, new.caller
    of_run = f"of run {run!r}" if run else "for today's intents that name no run"
    for scope in new.rules.scopes:
        if budget := scope.limits.run_budget:
            yield f"run\n{scope.name}\n{run or ''}", of_run + scope.words, budget, not run, scope.symbol
    if caller and caller.budget:
        yield f"caller\n{caller.name}", f"of {caller.name} for today", caller.budget, True, None
    if caller and caller.run_budget:
        yield f"caller\n{caller.name}\n{run or ''}", f"of {caller.name}, {of_run},", caller.run_budget, not run, None


def _over(name: str, scope: Scope, usage: str) -> Verdict:
    return denial(name, f"{name}{scope.words} is {getattr(scope.limits, name)}; {usage}")


def _no_price(limit: str, symbol: str) -> Verdict:
    return denial("no_price", f"{limit} needs a fresh price for {symbol}, and the venue gave none")
