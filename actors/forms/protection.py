"""Carries out a `Bracket` or an `Oco`.

Every exit is a reduce_only child, and a new one is made only for what the others neither cover nor have traded. So the
exits together never exceed the entry's fills, whichever of them trade.
"""

import shlex
from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.forms.parent import OUT_OF_TIME, Parent, ending_of, never_left
from tradeonce.actors.forms.planning import instrument_of
from tradeonce.actors.forms.sizing import entry, exits, tradable
from tradeonce.actors.forms.terms import MOST_CHILDREN, Bracket, Oco
from tradeonce.actors.intent import SELL, Intent
from tradeonce.actors.progress import Progress, Verdict, denial
from tradeonce.actors.states import IntentState
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Instrument

_WATCH_EVERY = 1.0
_LEG_SHOWS_WITHIN = 5.0
_LONGEST_BACKOFF = 300.0
_GONE = ("cut", "dust", "already_flat", "nothing_to_reduce", "position_may_open", "traded_outside")


class Cover(Struct, frozen=True):
    """Where the protection stands. `failures` are the exits that have been lost since one last worked."""

    entry: Progress | None
    exits: list[Progress]
    live: list[Progress]
    traded: Decimal
    bare: Decimal
    failures: list[Progress]


def survey(form: Bracket | Oco, children: list[Progress], instrument: Instrument) -> Cover:
    first, others = (children[0], children[1:]) if isinstance(form, Bracket) else (None, children)
    accounted = sum(
        (max(one.filled, one.terms.quantity) if one.live or one.code in _GONE else one.filled for one in others), ZERO
    )
    failures: list[Progress] = []
    for one in others:
        if one.state is IntentState.WORKING or one.code in _GONE or one.state is IntentState.FILLED or one.cancelled:
            failures = []
        elif not one.live and not _is_taking(one):
            worked = one.state is not IntentState.REJECTED and any(order.broker_id for order in one.orders)
            failures = [one] if worked and one.updated_at - one.created_at > 60 else [*failures, one]
    bare = tradable((first.filled if first else form.quantity) - accounted, instrument)
    live = [one for one in others if one.live]
    return Cover(first, others, live, sum((one.filled for one in others), ZERO), bare, failures)


async def protect(parent: Parent, form: Bracket | Oco) -> Verdict:
    engine, instrument = parent.engine, await instrument_of(parent.engine, form)
    if isinstance(form, Bracket) and not parent.children:
        late = await parent.start(lambda key: entry(form, key) if parent.time_left > 0 else OUT_OF_TIME)
        if late is not None:
            return late
    wanted = exits(form)
    while True:
        cover = survey(form, list(parent.children.values()), instrument)
        native = _native(parent, form, cover, instrument)
        watched = len(wanted) == 2 and not native
        price = None
        if (watched and (cover.live or cover.bare)) or (cover.failures and cover.bare):
            price = await engine.parents.price(instrument.symbol)
            cover = survey(form, list(parent.children.values()), instrument)
        _tell_operator(parent, form, cover, blind=watched and bool(cover.live) and price is None)
        if not (cover.bare or parent.live):
            return _ending(form, cover)
        if len(parent.children) >= MOST_CHILDREN:
            return denial("too_many_exits", f"it has made {MOST_CHILDREN} orders")

        now = engine.now()
        taking = watched and _reached(form, price, form.take_profit, profit=True) and not _just_missed(cover, now)
        if cover.entry and (cover.traded or taking):
            parent.cancel([cover.entry], "an exit has been reached")
        parent.cancel([one for one in cover.live if _lacks_its_stop(one, now)], "the broker shows no linked stop")
        if taking:
            parent.cancel([one for one in cover.live if not _is_taking(one)], "taking the profit")
        wait = _backoff(cover, now)
        if cover.bare and wait <= 0:
            if taking:
                terms = {**wanted["profit"], "time_in_force": "ioc"}
            elif cover.failures and _reached(form, price, form.stop_loss, profit=False):
                # Venues refuse a stop that the price has passed.
                terms = {"limit_price": form.stop_loss_limit, "wait_for_open": True}
            else:
                terms = _native_terms(form) if native else wanted.get("stop") or wanted["profit"]
            await _add_exit(parent, form, terms, instrument)
        else:
            timed = watched or any(one.intent.oco_stop_price and len(one.orders) == 1 for one in cover.live)
            await parent.pause(_WATCH_EVERY if timed else wait if cover.bare else _LONGEST_BACKOFF)


async def _add_exit(parent: Parent, form: Bracket | Oco, terms: dict[str, Any], instrument: Instrument) -> None:
    def make(key: str) -> Intent | Verdict:
        bare = survey(form, list(parent.children.values()), instrument).bare
        return _lasting(parent, form, key, bare, terms, instrument) if bare else OUT_OF_TIME

    await parent.start(make)


def _lasting(
    parent: Parent, form: Bracket | Oco, key: str, quantity: Decimal, terms: dict[str, Any], instrument: Instrument
) -> Intent:
    """The exit as the venue will take it: good till cancelled if it can be, or else for the day and placed again."""
    order = form.order(key, form.exit_side, quantity, reduce_only=True, **terms)
    if (
        order.time_in_force is None
        and not order.is_market
        and _takes(parent, replace(order, time_in_force="gtc"), instrument)
    ):
        return replace(order, time_in_force="gtc")
    if order.time_in_force == "ioc" and not _takes(parent, order, instrument):
        return replace(order, time_in_force=None, cancel_after=2.0)
    return order


def _takes(parent: Parent, order: Intent, instrument: Instrument) -> bool:
    try:
        parent.engine.admission.validate(order, instrument)
    except InvalidInput:
        return False
    return True


def _native_terms(form: Bracket | Oco) -> dict[str, Any]:
    return {"limit_price": form.take_profit, "oco_stop_price": form.stop_loss}


def _native(parent: Parent, form: Bracket | Oco, cover: Cover, instrument: Instrument) -> bool:
    """Whether the venue's own linked pair can be used. Once one is refused or comes without its stop, it is not."""
    if not (form.take_profit and form.stop_loss) or form.stop_loss_limit or "oco" not in parent.engine.venue.features:
        return False
    for one in cover.exits:
        unlinked = one.cancelled and len(one.orders) == 1
        if one.intent.oco_stop_price is None or one.state is IntentState.REJECTED or unlinked:
            return False
    pair = form.order(parent.key, form.exit_side, cover.bare or form.quantity, reduce_only=True, **_native_terms(form))
    return _takes(parent, pair, instrument)


def _lacks_its_stop(one: Progress, now: float) -> bool:
    alone = one.intent.oco_stop_price is not None and one.state is IntentState.WORKING and len(one.orders) == 1
    return alone and now - (one.orders[0].sent_at or now) > _LEG_SHOWS_WITHIN and one.orders[0].attempts > 1


def _reached(form: Bracket | Oco, price: Decimal | None, level: Decimal | None, profit: bool) -> bool:
    if price is None or level is None:
        return False
    return price >= level if (form.exit_side == SELL) == profit else price <= level


def _is_taking(one: Progress) -> bool:
    return one.intent.time_in_force == "ioc" or one.intent.cancel_after is not None


def _just_missed(cover: Cover, now: float) -> bool:
    """The last price can stay at the level while nothing fills there, and each try leaves a moment without the stop."""
    misses = [one for one in cover.exits if _is_taking(one) and not one.live and not one.filled]
    return bool(misses) and now - misses[-1].updated_at < min(2.0 ** min(len(misses), 9), _LONGEST_BACKOFF)


def _backoff(cover: Cover, now: float) -> float:
    if len(cover.failures) < 2 or (never_left(cover.failures[-1]) and len(cover.failures) < 5):
        return 0.0
    wait = min(2.0 ** min(len(cover.failures) - 1, 9), _LONGEST_BACKOFF)
    return min(cover.failures[-1].updated_at + wait - now, wait)


def _tell_operator(parent: Parent, form: Bracket | Oco, cover: Cover, blind: bool) -> None:
    alerts, post, key = parent.engine.alerts, parent.engine.mailroom.post, parent.key
    action = f"it is being tried again; read `tradeonce explain {shlex.quote(key)}`, or cancel it and exit by hand"
    if cover.failures and cover.bare:
        text = f"{cover.bare} {form.symbol} of {key!r} has no exit in place: {cover.failures[-1].reason}"
        post(lambda: alerts.raise_("unprotected", key, text, action, key=key, symbol=form.symbol))
    elif not cover.failures and f"unprotected:{key}" in alerts.active:
        post(alerts.clear, "unprotected", key, f"{key!r} is protected again")
        post(alerts.clear, "exit_failed", parent.actor.progress.holding, f"{key!r} is protected again")
    if blind:
        text = f"the venue gives no price for {form.symbol}, so {key!r} has its stop but cannot take its profit"
        post(lambda: alerts.raise_("no_price", key, text, "check the venue's market data", key=key, symbol=form.symbol))
    else:
        post(alerts.clear, "no_price", key, f"{key!r} no longer lacks a price")


def _ending(form: Bracket | Oco, cover: Cover) -> Verdict:
    if cover.entry and not cover.entry.filled:
        return ending_of(cover.entry)
    if not cover.traded:
        why = cover.exits[-1].reason if cover.exits else "what was bought is below the venue's smallest order"
        return Verdict(IntentState.SATISFIED, "nothing_to_protect", why)
    price = sum(order.value for one in cover.exits for order in one.orders) / cover.traded
    code = "took_profit" if _reached(form, price, form.take_profit, profit=True) else "stopped_out"
    return Verdict(IntentState.FILLED, code, f"the exits traded {cover.traded} at {price:.10g} on average")
