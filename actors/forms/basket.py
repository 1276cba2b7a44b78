"""Carries out a `Basket` or a `Flatten`."""

from collections.abc import Sequence
from contextlib import suppress

import anyio
from msgspec.structs import replace

from tradeonce.actors.desk import goes_by
from tradeonce.actors.errors import InvalidInput, VenueError
from tradeonce.actors.forms.parent import DONE, FILLED, OUT_OF_TIME, Parent, names
from tradeonce.actors.forms.plan import Plan, child_key
from tradeonce.actors.forms.planning import await_book, instrument_of
from tradeonce.actors.forms.terms import Target
from tradeonce.actors.intent import SELL, Intent
from tradeonce.actors.progress import Progress, Verdict
from tradeonce.actors.records import Asked
from tradeonce.actors.states import IntentState
from tradeonce.actors.values import ZERO, moment

# Legs are admitted a few at a time, so that other intents need not queue behind them all.
_WINDOW = 128
_SUPERSEDED = "a newer target took its place"
_WITHDRAWN = "its symbol was cancelled"


async def trade(parent: Parent) -> Verdict:
    engine, plan = parent.engine, parent.plan
    if plan.targets:
        await await_book(engine, plan.deadline)
    held = {name: engine.risk.exposure(holding).position.quantity for holding, name in plan.holdings.items()}
    legs = plan.legs
    selling = [leg.side == SELL if isinstance(leg, Intent) else (leg.quantity or ZERO) < held[leg.key] for leg in legs]
    sales = [leg for leg, sells in zip(legs, selling, strict=True) if sells]
    await _start(parent, sales)
    for key in (child_key(parent.key, leg.key) for leg in sales):
        while key in parent.children and _under_way(parent.children[key]):
            await parent.pause()
    await _start(parent, [leg for leg, sells in zip(legs, selling, strict=True) if not sells])
    await parent.settled()
    return _ending(parent, legs)


def _ending(parent: Parent, legs: Sequence[Intent | Target]) -> Verdict:
    children, skipped = parent.children.values(), parent.plan.skipped
    failed = [child for child in children if child.state not in DONE]
    unbegun = [leg.key for leg in legs if child_key(parent.key, leg.key) not in parent.children]
    if not (failed or unbegun):
        traded = any(child.state is IntentState.FILLED for child in children)
        return FILLED if traded else Verdict(IntentState.SATISFIED, "at_target", "every leg was satisfied already")
    reasons = [f"{len(failed) + len(unbegun)} of {len(legs)} legs did not finish"]
    if failed:
        reasons.append(f"{names(failed)} ended short; the first: {failed[0].reason}")
    if unbegun:
        reasons.append(
            f"{len(unbegun)} never began; the first, {unbegun[0]!r}: {skipped.get(unbegun[0], OUT_OF_TIME.reason)}"
        )
    reason = ". ".join(reasons)
    if any(name not in skipped for name in unbegun):
        return replace(OUT_OF_TIME, reason=reason)
    causes = {skipped[name] for name in unbegun}
    if failed or causes - {_SUPERSEDED, _WITHDRAWN}:
        return Verdict(failed[0].state if failed else IntentState.DENIED, "incomplete", reason)
    return Verdict(IntentState.CANCELLED, "incomplete" if _WITHDRAWN in causes else "superseded", reason)


def withdraw(parent: Parent, symbol: str, by: str, reason: str) -> None:
    """Let no more legs begin in that symbol. Which legs go by it is judged as each would begin, when its holding
    is known."""
    engine, plan, now = parent.engine, parent.plan, parent.engine.now()
    holdings = {name: holding for holding, name in plan.holdings.items()}

    def may_match(leg: Intent | Target) -> bool:
        known = engine.market.known(engine.venue.listing(leg), now) if isinstance(leg, Intent) else None
        holding = known.holding if known else holdings.get(leg.key)
        return holding is None or goes_by(engine.venue, symbol, leg.symbol, holding)

    unbegun = (leg for leg in plan.legs if child_key(parent.key, leg.key) not in parent.children)
    if symbol not in plan.withdrawn and any(map(may_match, unbegun)):
        parent.write(Asked("cancel_legs", by, reason, symbol), plan=replace(plan, withdrawn=(*plan.withdrawn, symbol)))


def _called_off(parent: Parent, symbol: str, holding: str) -> str | None:
    if holding in parent.plan.superseded:
        return _SUPERSEDED
    withdrawn = any(goes_by(parent.engine.venue, name, symbol, holding) for name in parent.plan.withdrawn)
    return _WITHDRAWN if withdrawn else None


def _under_way(sale: Progress) -> bool:
    """Purchases wait for a sale that should end soon, but not for one that rests or is unresolved."""
    terms = sale.plan.form if sale.plan else sale.terms
    rests = any(getattr(terms, name, None) for name in ("limit_price", "stop_price", "wait_for_open"))
    return sale.live and sale.code != "unresolved" and not (rests and sale.state is IntentState.WORKING)


async def _start(parent: Parent, legs: Sequence[Intent | Target]) -> None:
    engine, form = parent.engine, parent.plan.form
    labels = {"strategy": form.strategy, "strategy_version": form.strategy_version, "run": form.run}
    holdings = {name: holding for holding, name in parent.plan.holdings.items()}
    waiting: list[str] = []
    for leg in legs:
        key = child_key(parent.key, leg.key)
        while len(waiting) >= _WINDOW and parent.time_left > 0:
            await parent.pause(1)
            waiting = [one for one in waiting if parent.children[one].state is IntentState.PENDING]
        if key in parent.children or leg.key in parent.plan.skipped or parent.time_left <= 0:
            continue
        if isinstance(leg, Intent):
            await _start_intent(parent, replace(leg, key=key, **labels), leg.key)
        elif why := _called_off(parent, leg.symbol, holdings[leg.key]):
            _skip(parent, leg.key, why)
        else:
            target, now = replace(leg, **labels), engine.now()
            deadline = min(parent.plan.deadline, moment(leg.deadline or parent.plan.until, now))
            plan = Plan(target, deadline, parent.plan.caller, (target,))
            parent.children[key] = engine.mailroom.call(engine.parents.admit, plan, holdings[leg.key], parent).progress
        if key in parent.children:
            waiting.append(key)


async def _start_intent(parent: Parent, leg: Intent, name: str) -> None:
    """A leg that can no longer be made is skipped, so that it does not take the others with it."""
    engine, holding = parent.engine, None
    deadline = min(parent.plan.deadline, moment(leg.deadline or parent.plan.until, engine.now()))
    child = replace(leg, deadline=leg.deadline or parent.plan.until)

    def make(_: str) -> Intent | Verdict:
        if holding is not None and (why := _called_off(parent, leg.symbol, holding)):
            return Verdict(IntentState.CANCELLED, "cancelled", why)
        return child if engine.now() < deadline else OUT_OF_TIME

    try:
        while holding is None and engine.now() < deadline:
            with suppress(VenueError):
                holding = (await instrument_of(engine, leg)).holding
                break
            await anyio.sleep(1)
        if (verdict := await parent.start(make, name)) and parent.time_left > 0:
            _skip(parent, name, verdict.reason)
    except InvalidInput as error:
        _skip(parent, name, str(error))


def _skip(parent: Parent, name: str, reason: str) -> None:
    plan = replace(parent.plan, skipped={**parent.plan.skipped, name: reason})
    parent.engine.mailroom.call(lambda: parent.write(plan=plan))
