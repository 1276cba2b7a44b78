"""The operator's controls, each recorded with who and why, and the health they act on."""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING

import anyio
from msgspec import Struct

from tradeonce.actors import messages as m
from tradeonce.actors.alerts import NOTICES
from tradeonce.actors.errors import InvalidInput, Refused, VenueError
from tradeonce.actors.limits import Limits
from tradeonce.actors.progress import Status
from tradeonce.actors.reconciler import Reconciliation
from tradeonce.actors.records import Alert, Asked
from tradeonce.actors.risk import Halt
from tradeonce.actors.states import FILLED, NOT_PLACED, UNKNOWN, OrderState
from tradeonce.actors.step import order_ref
from tradeonce.actors.values import ZERO

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine

_DISK_EVERY = 5.0
_PRUNE_EVERY = 600.0


class Health(Struct, frozen=True):
    """`ready` is whether the broker's state is established, so that new exposure may be taken unless halted."""

    venue: str
    live: bool
    ready: bool
    stream_connected: bool
    halt: Halt | None
    alerts: list[Alert]
    limits: Limits
    live_intents: int
    queued: int
    in_flight: int
    headroom: dict[str, float]
    reconciled_at: float | None
    seq: int


def read_health(engine: Engine) -> Health:
    return Health(
        engine.venue.name,
        engine.venue.live,
        engine.reconciler.established,
        engine.gateway.connected,
        engine.risk.halt,
        list(engine.alerts.active.values()),
        engine.risk.limits,
        len(engine.directory.live),
        engine.gateway.queued,
        engine.gateway.in_flight,
        engine.venue.pacer.headroom(),
        engine.reconciler.passes.as_of,
        engine.journal.committed_seq,
    )


def halt(engine: Engine, by: str, reason: str) -> None:
    engine.journal.record(Asked("halt", by, reason))
    engine.risk.set_halt(engine.risk.halt or Halt(by, reason, engine.now()))
    engine.gateway.wake()


def resume(engine: Engine, by: str, reason: str) -> None:
    if low := engine.alerts.active.get("low_disk"):
        raise Refused(f"trading stays halted: {low.text}")
    engine.journal.record(Asked("resume", by, reason))
    engine.risk.set_halt(None)
    engine.alerts.clear("restored_journal", "", f"{by} resumed trading")


def dismiss(engine: Engine, name: str, by: str, reason: str) -> None:
    if alert := engine.alerts.active.get(name):
        if alert.code not in NOTICES:
            raise Refused(f"the alert {name} ends when its cause does: {alert.action}")
        engine.journal.record(Asked("dismiss", by, reason, name))
        engine.alerts.clear(alert.code, name.partition(":")[2], f"dismissed by {by}")


async def reconcile(engine: Engine, by: str, reason: str) -> Reconciliation:
    engine.mailroom.post(engine.journal.record, Asked("reconcile", by, reason))
    result = await engine.reconciler.reconcile()
    await engine.synced()
    return result


async def resolve(
    engine: Engine, key: str, outcome: OrderState, filled: Decimal | None, price: Decimal | None, by: str, reason: str
) -> Status:
    """U4. What the broker shows now outranks what the operator says."""
    actor = await engine.desk.actor(key)
    doubtful = [index for index, order in enumerate(actor.progress.orders) if order.state is UNKNOWN]
    if not doubtful:
        if actor.progress.live:
            raise Refused(f"{key!r} is {actor.progress.state}, and only an unknown order can be resolved")
        return await engine.desk.status(actor, repeat=True)
    index = doubtful[0]
    order = actor.progress.orders[index]
    if outcome is NOT_PLACED and order.broker_id is not None:
        raise Refused(f"the broker acknowledged this order as {order.broker_id}; resolve it as cancelled or filled")
    if order.broker_id is None and outcome is not FILLED and (former := engine.store.predecessor):
        raise Refused(f"{key!r} stays unknown, because it could still be sent by {former}")
    if filled is not None and (outcome is NOT_PLACED or filled < order.filled):
        raise InvalidInput(f"filled {filled} does not fit an order that is {outcome} with {order.filled} booked")
    filled = filled or (order.quantity if outcome is FILLED else None)
    if filled is not None and filled > order.filled and price is None and order.limit_price is None:
        raise InvalidInput(f"{key!r} has no limit price to value its fill at, so give the average price as price")
    if not (result := await engine.reconciler.reconcile()).read:
        raise VenueError(f"{key!r} stays unknown, because the broker's book could not be read: {result.reason}")
    if actor.progress.orders[index].state is UNKNOWN:
        answer = await engine.gateway.look_up(actor, m.SendQuery(index, order_ref(actor.progress.intent.symbol, order)))
        if answer.failure is not None:
            raise VenueError(f"{key!r} stays unknown, because it could not be looked up: {answer.failure}")
        engine.mailroom.post(
            engine.external.lookout.resolve, actor, m.Resolve(index, outcome, by, reason, filled, price)
        )
    return await engine.desk.status(actor)


async def accept_position(engine: Engine, symbol: str, expected: Decimal, by: str, reason: str) -> None:
    """R4. `expected` shows that the operator is accepting the figure that the broker has now."""
    known = [name for name in engine.risk.account if name == symbol or symbol in engine.venue.symbols(name)]
    holding = known[0] if known else (await engine.market.instrument(symbol)).holding
    if not (result := await engine.reconciler.reconcile()).read:
        raise VenueError(f"nothing was accepted, because the broker's book could not be read: {result.reason}")
    engine.mailroom.call(_accept, engine, holding, expected, by, reason)
    await engine.synced()


def _accept(engine: Engine, holding: str, expected: Decimal, by: str, reason: str) -> None:
    passes, position = engine.reconciler.passes, engine.risk.exposure(holding).position
    theirs = passes.theirs.get(holding, ZERO)
    if theirs != expected:
        raise Refused(f"the broker shows {theirs} {holding}, not {expected}")
    if theirs != position.quantity and not passes.is_steady(holding):
        raise Refused(f"{holding} has just traded, so the difference may only be the broker's lag; try again shortly")
    engine.journal.record(Asked("accept_position", by, reason, f"{holding} is {theirs}, not {position.quantity}"))
    passes.accept(holding, "accepted")


async def check_disk(engine: Engine) -> None:
    """D2: halt while cancels can still be recorded."""
    free, floor = await engine.store.free_bytes(), engine.settings.min_free_bytes
    if free is not None and free < floor and "low_disk" not in engine.alerts.active:
        text = f"{free // 2**20} MiB is free for the journal, below the floor of {floor // 2**20} MiB"
        engine.mailroom.post(halt, engine, "tradeonce", text)
        engine.mailroom.post(engine.alerts.raise_, "low_disk", "", text, "free some space, then `tradeonce resume`")
    elif free is None or free >= floor:
        engine.mailroom.post(engine.alerts.clear, "low_disk", "", "the journal has room again")


async def watch_disk(engine: Engine) -> None:
    while True:
        await anyio.sleep(_DISK_EVERY)
        await check_disk(engine)


async def prune_bodies(engine: Engine) -> None:
    """Keys, outcomes and execution IDs stay for ever; only what was on the wire is dropped."""
    after = engine.journal.facts("pruned", int).get("", 0)
    while True:
        await anyio.sleep(_PRUNE_EVERY)
        while (reached := await engine.store.prune(engine.now() - engine.settings.keep_bodies_for, after)) > after:
            after = reached
            engine.mailroom.post(engine.journal.set, "pruned", after)
            await anyio.sleep(0.05)
