"""Carries out a `Basket` or a `Flatten`."""

from collections.abc import Sequence
from contextlib import suppress

import anyio
from msgspec.structs import replace

from tradeonce.actors.errors import VenueError
from tradeonce.actors.forms.parent import DONE, FILLED, OUT_OF_TIME, Parent, names
from tradeonce.actors.forms.plan import Plan, child_key
from tradeonce.actors.forms.planning import read_book
from tradeonce.actors.forms.terms import Basket, Flatten, Target
from tradeonce.actors.intent import SELL, Intent
from tradeonce.actors.progress import Progress, Verdict
from tradeonce.actors.states import IntentState
from tradeonce.actors.values import ZERO

# Legs are admitted a few at a time, so that other intents need not queue behind them all.
_WINDOW = 128
_CANCELS_TAKE = 10.0


async def trade(parent: Parent) -> Verdict:
    engine, plan = parent.engine, parent.plan
    if isinstance(plan.form, Flatten):
        await _await_cancels(parent)
    if plan.targets:
        await _read_book(parent)
    held = {name: engine.risk.exposure(holding).position.quantity for holding, name in plan.holdings.items()}
    legs: list[Intent | Target] = [*(plan.form.intents if isinstance(plan.form, Basket) else ()), *plan.targets]
    selling = [leg.side == SELL if isinstance(leg, Intent) else (leg.quantity or ZERO) < held[leg.key] for leg in legs]
    sales = [leg for leg, sells in zip(legs, selling, strict=True) if sells]
    await _start(parent, sales)
    keys = [child_key(parent.key, leg.key) for leg in sales]
    while keys := [key for key in keys if key in parent.children and _under_way(parent.children[key])]:
        await parent.pause()
    await _start(parent, [leg for leg, sells in zip(legs, selling, strict=True) if not sells])
    await parent.settled()

    failed = [child for child in parent.children.values() if child.state not in DONE]
    if len(parent.children) + len(parent.plan.superseded) < len(legs):
        return OUT_OF_TIME
    if failed:
        reason = f"{len(failed)} of {len(legs)} legs did not finish: {names(failed)}. The first: {failed[0].reason}"
        return Verdict(failed[0].state, "incomplete", reason)
    if parent.plan.superseded:
        return Verdict(IntentState.CANCELLED, "superseded", f"newer targets took the place of {parent.plan.superseded}")
    if any(child.state is IntentState.FILLED for child in parent.children.values()):
        return FILLED
    return Verdict(IntentState.SATISFIED, "at_target", "every leg was satisfied already")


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
        if key in parent.children or leg.key in parent.plan.superseded or parent.time_left <= 0:
            continue
        if isinstance(leg, Intent):
            intent = replace(leg, key=key, deadline=leg.deadline or parent.plan.until, **labels)
            await parent.start(lambda _, child=intent: child if parent.time_left > 0 else OUT_OF_TIME, leg.key)  # type: ignore[misc]
        else:
            target = replace(leg, **labels)
            plan = Plan(target, parent.plan.deadline, parent.plan.caller, (target,))
            parent.children[key] = engine.mailroom.call(engine.parents.admit, plan, holdings[leg.key], parent).progress
        if key in parent.children:
            waiting.append(key)


async def _read_book(parent: Parent) -> None:
    while parent.time_left > 0:
        with suppress(VenueError):
            return await read_book(parent.engine)
        await anyio.sleep(1)


async def _await_cancels(parent: Parent) -> None:
    with anyio.move_on_after(_CANCELS_TAKE):
        while parent.engine.parents.in_the_way(parent):
            await anyio.sleep(0.05)
