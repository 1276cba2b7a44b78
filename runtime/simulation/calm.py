"""The checks that must hold once nothing has gone wrong for a while."""

import math
from contextlib import suppress
from decimal import Decimal

import trio

from tradeonce.actors.alerts import NOTICES
from tradeonce.actors.errors import Refused, VenueError
from tradeonce.actors.intent import BUY, SELL
from tradeonce.actors.progress import Status
from tradeonce.actors.states import UNKNOWN
from tradeonce.actors.values import ZERO
from tradeonce.embedded import LARGEST_PAGE, Runtime
from tradeonce.simulation.forms import root
from tradeonce.simulation.promises import describe
from tradeonce.simulation.rebuild import check_records, check_recovery
from tradeonce.simulation.truth import could_fill
from tradeonce.simulation.world import World

SETTLES_WITHIN = 270
_CHECK_EVERY = 10
_LONGEST_DRAIN = 6
_CENT = Decimal("0.01")

Complaint = tuple[str, str, str | None]


async def calm(world: World) -> None:
    """The books must come to agree unaided. Then an operator winds everything down, and nothing may be left."""
    await trio.sleep(_LONGEST_DRAIN)
    world.broker.clock.catch_up()
    while (wait := world.broker.clock.idle_for()) < math.inf:
        # Late requests and events are still on their way.
        await trio.sleep(wait)
        world.broker.clock.catch_up()
    process = await world.running()
    if process.commit_fails or (process.engine and any(map(_gave_up, process.engine.alerts.active))):
        # The alert about an actor that keeps crashing tells the operator to do this.
        process.kill()
    rt = await _settled(world)
    await check_recovery(world)
    world.timeline.note("operator", None, "winds down")
    for order in world.broker.open_orders:
        if order.id not in world.truth.key_of:
            world.broker.cancel(order)
    await rt.cancel_all()
    await _settled(world, wound_down=True)
    await check_recovery(world)
    await check_records(world)


def _gave_up(alert: str) -> bool:
    return alert.startswith("actor_failed")


async def _settled(world: World, wound_down: bool = False) -> Runtime:
    deadline = trio.current_time() + SETTLES_WITHIN
    while True:
        rt = (await world.running()).runtime
        await trio.sleep(1)
        # The broker's rate limit, or a trade just made, may have the operator try again later.
        with suppress(Refused, VenueError):
            await _accept_unexplained(world, rt)
            for status in await rt.intents(state="unknown") if wound_down else ():
                if status.form is None:
                    await rt.resolve(status.key)
        if not (complaints := await _complaints(world, rt, wound_down)):
            return rt
        if trio.current_time() > deadline:
            world.timeline.fail(*complaints[0])
        await trio.sleep(_CHECK_EVERY)


async def _accept_unexplained(world: World, rt: Runtime) -> None:
    """An operator ends a break only where the broker really did move a position without a word."""
    for alert in (await rt.health()).alerts:
        silent = [move for move in world.truth.untold(alert.symbol or "") if move.by_hand]
        if alert.code == "break" and alert.symbol and silent:
            world.timeline.note("operator", alert.symbol, "accepts the position in", alert.symbol)
            await rt.accept_position(alert.symbol, expected=world.truth.position(alert.symbol))


async def _complaints(world: World, rt: Runtime, wound_down: bool) -> list[Complaint]:
    truth, found = world.truth, list[Complaint]()
    statuses = {status.key: status for status in await rt.intents(limit=LARGEST_PAGE)}
    book, health = await rt.book(), await rt.health()
    for key, earlier in list(world.promises.statuses.items()):
        if key not in statuses:
            found.append(("forgotten", f"{key!r} was {describe(earlier)}, and is now unheard of", earlier.symbol))
        else:
            world.promises.answered(earlier, statuses[key])
    for status in statuses.values():
        alerted = any(alert.key == status.key for alert in health.alerts)
        forms = world.checker.forms
        if text := forms.fault_in(status, [*statuses.values()], alerted) if status.form else _fault_in(world, status):
            found.append(("settled", f"{status.key!r} is {describe(status)}, but {text}", status.symbol))
    for symbol in world.scenario.symbols:
        if (ours := book.positions.get(symbol, ZERO)) != truth.position(symbol):
            found.append(("R4", f"the book shows {ours} {symbol}, and the broker {truth.position(symbol)}", symbol))
        holding = book.holdings.get(symbol)
        for side, reserved in ((BUY, holding and holding.buying), (SELL, holding and holding.selling)):
            alike = [status for status in statuses.values() if (status.symbol, status.side) == (symbol, side)]
            real = truth.resting(symbol, side) + sum(map(_unknown, alike))
            if (reserved or ZERO) != real:
                found.append(
                    ("left over", f"{reserved} is reserved to {side} {symbol}, and {real} could trade", symbol)
                )
            outside = truth.traded_outside(symbol, side, lambda _: True)
            if (claimed := world.checker.claimed_in(symbol, side)) > outside + truth.turned_up(symbol, side):
                found.append(("R3", f"intents claimed {claimed} of the {outside} {symbol} traded outside", symbol))
    unresolved = {alert.key for alert in health.alerts if alert.code == "unresolved"}
    if unresolved != (unknown := {key for key, status in statuses.items() if _unknown(status)}):
        found.append(("U3", f"{sorted(unknown)} are unknown, and the alerts name {sorted(map(str, unresolved))}", None))
    for alert in health.alerts:
        if alert.code not in (*NOTICES, "unresolved", "unprotected"):
            found.append(("settled", f"the alert {alert.name} still stands: {alert.text}", alert.symbol))
    if wound_down and (book.working or book.restrictions or health.live_intents or world.broker.open_orders):
        text = (
            f"{health.live_intents} intents are live, with {book.working} reserved and {book.restrictions} restricted"
        )
        found.append(("left over", text, None))
    if not (health.ready and health.stream_connected):
        found.append(("settled", "the runtime is not ready to trade", None))
    return found


def _fault_in(world: World, status: Status) -> str | None:
    truth, key = world.truth, status.key
    orders = truth.orders_of[key]
    if status.filled != truth.filled(key):
        return f"the broker filled {truth.filled(key)}"
    value = sum(order.value for order in orders)
    if abs((status.average_price or ZERO) * status.filled - value) > _CENT:
        return f"the broker's fills are worth {value}, not {status.average_price} each"
    resting = could_fill(orders)
    if status.reserved != resting + _unknown(status):
        return f"{resting} rests at the broker"
    if any(order.state is UNKNOWN and order.client_id in world.broker.book.by_client_id for order in status.orders):
        return "the broker has its order"
    if resting and root(key) in world.promises.cancelled and key not in truth.restated:
        return "it was cancelled"
    if any(order.status == "open" and truth.sent[order.client_id].given_up for order in orders if order.client_id):
        return "an order that was declared not placed is still working"
    return None


def _unknown(status: Status) -> Decimal:
    return sum((order.reserved for order in status.orders if order.state is UNKNOWN), ZERO)
