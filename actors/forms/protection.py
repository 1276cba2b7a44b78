"""Carries out a `Bracket` or an `Oco`.

Every exit is a reduce_only child, and a new one is made only for what the others neither cover nor have traded. So the
exits together never exceed the entry's fills, whichever of them trade.
"""

import math
import shlex
from contextlib import suppress
from decimal import Decimal
from itertools import count
from typing import Any

import anyio
from msgspec import Struct
from msgspec.structs import replace

from tradeonce.actors.errors import InvalidInput, VenueError
from tradeonce.actors.forms.parent import OUT_OF_TIME, Parent, ending_of, never_left
from tradeonce.actors.forms.planning import instrument_of
from tradeonce.actors.forms.sizing import entry, exits, is_worth_an_order, lowest_exit, tradable
from tradeonce.actors.forms.terms import MOST_CHILDREN, Bracket, Oco
from tradeonce.actors.intent import SELL, Intent
from tradeonce.actors.progress import Progress, Verdict, denial
from tradeonce.actors.states import IntentState
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Instrument

_WATCH_EVERY = 1.0
_LEG_SHOWS_WITHIN = 5.0
_LONGEST_BACKOFF = 300.0
_CLOSED_EVERY = 15.0
_ALERT_AFTER = 5.0
# A fee that the venue does not report cuts an exit before our book shows it.
_CUT_SETTLES = 30.0
# A venue may allow as few as five stops in a symbol.
_MOST_EXITS = 4
_SMALLEST_SPLIT = Decimal("1.5")
_FAR_PAST = Decimal("0.1")
_CUT = ("cut", "dust", "already_flat", "nothing_to_reduce", "position_may_open")


class Cover(Struct, frozen=True):
    """Where the protection stands. `failures` are the exits that have been lost since one last worked."""

    entry: Progress | None
    exits: list[Progress]
    live: list[Progress]
    traded: Decimal
    bare: Decimal
    failures: list[Progress]


def survey(parent: Parent, form: Bracket | Oco, instrument: Instrument) -> Cover:
    children = list(parent.children.values())
    first, others = (children[0], children[1:]) if isinstance(form, Bracket) else (None, children)
    live, traded = [one for one in others if one.live], sum((one.filled for one in others), ZERO)
    out = sum((max(one.rest, ZERO) for one in live), ZERO)
    claimed = sum((one.verdict.claimed for one in others if one.verdict), ZERO)
    fees = sum((fill.fee for order in first.orders for fill in order.fills), ZERO) if first else ZERO
    bare = (first.filled - fees if first else form.quantity) - traded - claimed - out
    if any(one.code in _CUT for one in others):
        # Our own book says how much has gone, since the broker's figure that cut the exit may only have been late.
        held = parent.engine.risk.exposure(instrument.holding).position.quantity
        bare = min(bare, (held if form.exit_side == SELL else -held) - out)
    bare = tradable(bare, instrument)
    failures: list[Progress] = []
    for one in others:
        if one.state in (IntentState.WORKING, IntentState.FILLED) or one.cancelled:
            failures = []
        elif not one.live and not _is_taking(one):
            failures = [one] if _had_worked(one) else [*failures, one]
    return Cover(
        first, others, live, traded, bare if is_worth_an_order(bare, lowest_exit(form), instrument) else ZERO, failures
    )


def _had_worked(lost: Progress) -> bool:
    accepted = lost.state is not IntentState.REJECTED and any(order.broker_id for order in lost.orders)
    return accepted and lost.updated_at - lost.created_at > 60


async def protect(parent: Parent, form: Bracket | Oco) -> Verdict:
    engine, instrument = parent.engine, await instrument_of(parent.engine, form)
    if isinstance(form, Bracket) and not parent.children and (late := await _enter(parent, form)):
        return late
    wanted = exits(form)
    covered_at = priced_at = engine.now()
    while True:
        cover = survey(parent, form, instrument)
        native = _native(parent, form, cover, instrument)
        watched, price, is_open, split = len(wanted) == 2 and not native, None, True, False
        # A new fill gets its stop without waiting for a price.
        in_between = any(one.cancelled for one in cover.exits[-_MOST_EXITS:])
        if (cover.failures or (watched and in_between)) if cover.bare else (watched and cover.live):
            price = await engine.parents.price(instrument.symbol)
            if watched and _reached(form, price, form.take_profit, profit=True):
                is_open = instrument.always_open or await _is_open(parent)
            split = await _seems_split(parent, form, cover, price, instrument, is_open)
            cover = survey(parent, form, instrument)
        now = engine.now()
        placing = any(one.state is not IntentState.WORKING for one in cover.live)
        covered_at = covered_at if cover.bare or placing else now
        priced_at = priced_at if watched and cover.live and price is None else now
        _tell_operator(parent, form, cover, now - covered_at > _ALERT_AFTER, now - priced_at > _ALERT_AFTER, split)
        if not (cover.bare or parent.live):
            return _ending(form, cover)
        if cover.bare and len(parent.children) >= MOST_CHILDREN:
            return _give_up(parent, form, cover)

        at_level = watched and is_open and _reached(form, price, form.take_profit, profit=True)
        taking = at_level and not (split or _just_missed(cover, now))
        engine.mailroom.call(_cancel_obstacles, parent, cover, taking)
        cut = engine.mailroom.call(_regrow, parent, form, cover, instrument)
        wait, crowded = _backoff(cover, now), len(cover.live) >= _MOST_EXITS
        if cover.bare and wait <= 0 and not (crowded or split):
            if taking:
                terms = {**wanted["profit"], "time_in_force": "ioc"}
            elif cover.failures and _reached(form, price, form.stop_loss, profit=False):
                # Venues refuse a stop that the price has passed.
                terms = {"limit_price": form.stop_loss_limit}
            else:
                terms = _native_terms(form) if native else wanted.get("stop") or wanted["profit"]
            await _add_exit(parent, form, {**terms, "wait_for_open": not taking and _maybe_closed(cover)}, instrument)
        else:
            unlinked = any(one.intent.oco_stop_price and len(one.orders) == 1 for one in cover.live)
            soon = (watched and cover.live) or unlinked or placing or cut or split or (cover.bare and crowded)
            await parent.pause(
                _CLOSED_EVERY if not is_open else _WATCH_EVERY if soon else wait if cover.bare else math.inf
            )
            if not (cover.bare or placing):
                covered_at = engine.now()
            if not cover.live:
                priced_at = engine.now()


async def _enter(parent: Parent, form: Bracket) -> Verdict | None:
    deadline = form.deadline and parent.plan.until
    return await parent.start(
        lambda key: replace(entry(form, key), deadline=deadline) if parent.time_left > 0 else OUT_OF_TIME
    )


async def _is_open(parent: Parent) -> bool:
    """Out of hours the last price can be at the level, and giving up the stop would gain nothing."""
    with suppress(VenueError), anyio.move_on_after(2):
        return await parent.engine.market.is_open()
    return False


async def _seems_split(
    parent: Parent, form: Bracket | Oco, cover: Cover, price: Decimal | None, instrument: Instrument, is_open: bool
) -> bool:
    """After a split the levels mean nothing. It shows first as an exit that the broker ends, or a leap in the price."""
    reconciler, holding, now = parent.engine.reconciler, instrument.holding, parent.engine.now()

    def differs() -> bool:
        ours, theirs = parent.engine.risk.exposure(holding).position.quantity, reconciler.passes.theirs.get(holding)
        return bool(ours and theirs and max(ours / theirs, theirs / ours) >= _SMALLEST_SPLIT)

    ended = cover.failures and cover.failures[-1].state in (IntentState.CANCELLED, IntentState.EXPIRED)
    level = form.take_profit
    leapt = price and level and _reached(form, price, level, profit=True) and abs(price / level - 1) > _FAR_PAST
    making = cover.bare and _backoff(cover, now) <= 0 and len(cover.live) < _MOST_EXITS
    if not ((ended and making) or (leapt and not _just_missed(cover, now))):
        return False
    # The book is read only when an exit is about to be made or cancelled.
    acting = making or (is_open and any(not (one.cancelled or _is_taking(one)) for one in cover.live))
    if acting and not (differs() and reconciler.passes.is_steady(holding)):
        with anyio.move_on_after(2):
            await reconciler.reconcile()
    return differs()


def _cancel_obstacles(parent: Parent, cover: Cover, taking: bool) -> None:
    if cover.entry and (cover.traded or taking):
        parent.cancel([cover.entry], "an exit has been reached")
    refusals = sum(one.state is IntentState.REJECTED for one in cover.failures)
    if cover.entry and cover.bare and refusals > 1 and not cover.entry.intent.is_market:
        # A venue may refuse a plain stop, as a wash trade, for as long as the entry rests.
        parent.cancel([cover.entry], "what it has filled cannot be protected")
    now = parent.engine.now()
    parent.cancel([one for one in cover.live if _lacks_its_stop(one, now)], "the broker shows no linked stop")
    if taking:
        parent.cancel([one for one in cover.live if not _is_taking(one)], "taking the profit")
    elif cover.bare and len(cover.live) >= _MOST_EXITS and not any(one.cancelled for one in cover.live):
        parent.cancel([min(cover.live, key=lambda one: one.rest)], "merging it with the exit for a new fill")


def _regrow(parent: Parent, form: Bracket | Oco, cover: Cover, instrument: Instrument) -> bool:
    """Whether an exit rests for less than it was made for. It is made again once what cut it has gone."""
    free = -parent.engine.risk.exposure(instrument.holding).worst(form.exit_side)
    cut = False
    for one in cover.live:
        if one.state is IntentState.WORKING and (lacks := one.rest - sum(order.reserved for order in one.orders)) > 0:
            cut, more = True, tradable(min(lacks, free), instrument)
            settled = parent.engine.now() - one.updated_at > _CUT_SETTLES
            if more and settled and is_worth_an_order(more, lowest_exit(form), instrument):
                parent.cancel([one], "more of the holding is free to protect")
    return cut


async def _add_exit(parent: Parent, form: Bracket | Oco, terms: dict[str, Any], instrument: Instrument) -> None:
    """Gives up after a few tries, so that an exit that cannot even be admitted is noticed."""
    tries = count()

    def make(key: str) -> Intent | Verdict:
        bare = survey(parent, form, instrument).bare
        return _lasting(parent, form, key, bare, terms, instrument) if bare and next(tries) < 4 else OUT_OF_TIME

    # Old trading rules are better than waiting for new ones without an exit.
    await parent.start(make, at_hand=instrument)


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


def _maybe_closed(cover: Cover) -> bool:
    """A day order lapses at the close, after which a venue may take only after-market orders. It refuses those
    while it is open, and has no clock to ask, so the two kinds are tried in turn."""
    last = cover.failures[-1] if cover.failures else None
    if last is None or (last.state is IntentState.CANCELLED and not _had_worked(last)):
        return False
    return last.state is not IntentState.REJECTED or not last.intent.wait_for_open


def _backoff(cover: Cover, now: float) -> float:
    if len(cover.failures) < 2 or (never_left(cover.failures[-1]) and len(cover.failures) < 5):
        return 0.0
    wait = min(2.0 ** min(len(cover.failures) - 1, 9), _LONGEST_BACKOFF)
    return min(cover.failures[-1].updated_at + wait - now, wait)


def _tell_operator(parent: Parent, form: Bracket | Oco, cover: Cover, overdue: bool, blind: bool, split: bool) -> None:
    alerts, post, key = parent.engine.alerts, parent.engine.mailroom.post, parent.key
    action = f"it is being tried again; read `tradeonce explain {shlex.quote(key)}`, or cancel it and exit by hand"
    exposed = cover.bare + sum(one.rest for one in cover.live if one.state is not IntentState.WORKING)
    if overdue or (cover.failures and cover.bare):
        why = cover.failures[-1].reason if cover.failures else f"the broker has confirmed none in {_ALERT_AFTER:g} s"
        if split:
            why = "the broker's position suggests a split, after which its levels would be wrong"
            action = f"if there was a split, run `tradeonce cancel {shlex.quote(key)}` before accepting the position"
        text = f"{exposed} {form.symbol} of {key!r} has no exit in place: {why}"
        post(lambda: alerts.raise_("unprotected", key, text, action, key=key, symbol=form.symbol))
    elif not exposed and f"unprotected:{key}" in alerts.active:
        post(alerts.clear, "unprotected", key, f"{key!r} is protected again")
        post(alerts.clear, "exit_failed", parent.actor.progress.holding, f"{key!r} is protected again")
    if blind:
        text = f"the venue gives no price for {form.symbol}, so {key!r} has its stop but cannot take its profit"
        post(lambda: alerts.raise_("no_price", key, text, "check the venue's market data", key=key, symbol=form.symbol))
    else:
        post(alerts.clear, "no_price", key, f"{key!r} no longer lacks a price")


def _give_up(parent: Parent, form: Bracket | Oco, cover: Cover) -> Verdict:
    text = (
        f"{parent.key!r} has made {MOST_CHILDREN} orders and will make no more; {cover.bare} {form.symbol} has no exit"
    )
    alerts, about = parent.engine.alerts, {"key": parent.key, "symbol": form.symbol}
    parent.engine.mailroom.post(lambda: alerts.raise_("exit_failed", parent.key, text, "place one by hand", **about))
    return denial("too_many_exits", text)


def _ending(form: Bracket | Oco, cover: Cover) -> Verdict:
    if cover.entry and not cover.entry.filled:
        return ending_of(cover.entry)
    if not cover.traded:
        if cover.exits and cover.exits[-1].code == "position_may_open" and not cover.entry:
            return ending_of(cover.exits[-1])
        why = cover.exits[-1].reason if cover.exits else "what was bought is below the venue's smallest order"
        return Verdict(IntentState.SATISFIED, "nothing_to_protect", why)
    price = sum(order.value for one in cover.exits for order in one.orders) / cover.traded
    code = "took_profit" if _reached(form, price, form.take_profit, profit=True) else "stopped_out"
    return Verdict(IntentState.FILLED, code, f"the exits traded {cover.traded} at {price:.10g} on average")
