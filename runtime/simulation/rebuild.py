"""State rebuilt from the journal must equal the live state, and each intent's records must add up to it."""

from collections import defaultdict
from random import Random

import anyio
from msgspec.structs import replace

from tradeonce.actors.engine import Engine
from tradeonce.actors.errors import JournalError
from tradeonce.actors.exposure import Position
from tradeonce.actors.progress import Progress
from tradeonce.actors.records import Admitted, Attempt, Changed, Executed, Planned, Record, Transition
from tradeonce.actors.states import PREPARED, IntentState, OrderState
from tradeonce.actors.store import Filter
from tradeonce.actors.values import ZERO
from tradeonce.simulation.timeline import true_time
from tradeonce.simulation.world import World

_ALL = 10**6


async def check_recovery(world: World) -> None:
    """Does nothing unless everything decided has been committed."""
    process = world.process
    if (live := process.engine) is None or live.journal.closed or not live.journal.idle or process.fenced:
        return
    intents, expected = {key: actor.progress for key, actor in live.directory.live.items()}, _state(live)
    sealed = live.journal.sealed
    try:
        recovery = await process.store.recover()
    except JournalError:
        if process.engine is live:
            raise
        return
    if live.journal.sealed != sealed:
        # The read may hold some of a later commit.
        return
    world.timeline.reached["rebuilt"] += 1
    async with anyio.create_task_group() as tasks:
        fresh = Engine(replace(process.runtime._wiring, now=true_time, rng=Random(0)), recovery, None, tasks)
        failing, world.failing_decisions = world.failing_decisions, 0
        alerts = dict(fresh.alerts.active)
        fresh._recover(recovery)
        found = _state(fresh) | {"alerts": alerts}
        world.failing_decisions = failing
        fresh.close()
    expected |= intents
    found |= {progress.intent.key: progress for progress in recovery.intents}
    for name in expected | found:
        if expected.get(name) != found.get(name):
            world.timeline.fail("rebuilt", f"{name} is\n{expected.get(name)}\nbut recovers as\n{found.get(name)}")


def _state(engine: Engine) -> dict[str, object]:
    risk = engine.risk
    state: dict[str, object] = {
        "halt": risk.halt,
        "budgets": dict(risk.spent),
        "signatures": dict(risk.signatures),
        "alerts": dict(engine.alerts.active),
        "open orders": +risk.open_orders,
        "cursor": engine.reconciler.passes.cursor,
        "external orders": {name: one for name, one in engine.external.orders.items() if one.live},
    }
    for strategy, book in risk.books.items():
        for holding, exposure in book.items():
            name = f"{holding} of {strategy or 'the account'}"
            if exposure.position != Position(holding, strategy):
                state[f"the position in {name}"] = replace(exposure.position)
            for word, side in exposure.sides.items():
                reserved = (side.reserved, side.unsent, side.external, sorted({*side.unknown, *side.unanswered}))
                if any(reserved):
                    state[f"the reservation to {word} {name}"] = reserved
    return state


async def check_records(world: World) -> None:
    store, fail = world.process.store, world.timeline.fail
    entries = await store.entries(0, _ALL)
    if [event.seq for entry in entries for event in entry.events()] != list(
        range(1, entries[-1].seq + 1 if entries else 1)
    ):
        fail("rebuilt", "the feed's sequence numbers have a gap or a repeat")
    stored = {entry.seq: entry for entry in entries}
    for entry in world.published:
        if stored.get(entry.seq) != entry:
            fail("forgotten", f"the feed showed {entry}, and the journal holds {stored.get(entry.seq)}")
    records: dict[int, list[Record]] = defaultdict(list)
    for entry in entries:
        records[entry.number] += entry.records
    for progress in await store.intents(Filter(limit=_ALL)):
        if (told := _add_up(records[progress.number], progress)) != (kept := _summary(progress)):
            text = f"the records of {progress.intent.key!r} add up to\n{told}\nbut it is stored as\n{kept}"
            fail("rebuilt", text, progress.intent.symbol)


def _summary(progress: Progress) -> tuple[object, ...]:
    orders = [(order.state, order.filled) for order in progress.orders]
    fills = sorted(fill.id for order in progress.orders for fill in order.fills)
    sends = sum(order.sends for order in progress.orders)
    return (
        progress.plan.form if progress.plan else progress.intent,
        progress.state,
        progress.filled,
        orders,
        fills,
        sends,
    )


def _add_up(records: list[Record], progress: Progress) -> tuple[object, ...]:
    """An execution that came before its order was matched is recorded under the account, so it is taken as given."""
    intent: object = None
    last, sends = Changed(IntentState.PENDING, "", ZERO), 0
    moves: dict[int, Transition] = {}
    fills = {fill.id for order in progress.orders for fill in order.fills} if _was_matched(records) else set()
    for record in records:
        if isinstance(record, Admitted):
            intent = record.intent
        elif isinstance(record, Planned):
            intent = record.form
        elif isinstance(record, Changed):
            last = record
        elif isinstance(record, Executed):
            fills.add(record.execution.id)
        elif isinstance(record, Attempt):
            sends += record.action == "submit"
        elif isinstance(record, Transition):
            index = _index(progress, record)
            before: OrderState | None = moves[index].after if index in moves else record.before and PREPARED
            if record.before != before:
                return ("a move from", record.before, "after one to", before)
            moves[index] = record
    orders = [(moves[n].after, moves[n].filled) if n in moves else (PREPARED, 0) for n in range(len(progress.orders))]
    return intent, last.state, last.filled, orders, sorted(fills), sends


def _was_matched(records: list[Record]) -> bool:
    return any(isinstance(record, Transition) and record.cause == "matched" for record in records)


def _index(progress: Progress, move: Transition) -> int:
    return next(
        index
        for index, order in enumerate(progress.orders)
        if (order.broker_id == move.broker_id if move.broker_id else order.client_id == move.client_id)
    )
