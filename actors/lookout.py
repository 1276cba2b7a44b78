"""U4 and R2: the watch on orders that have ended without the broker having shown all of them.

One that was declared not placed usually gives itself away by its client order ID. But if it trades through a linked
stop or a person's replacement and ends unseen, no news bears that ID. So it is looked up whenever somebody else seems
to trade its way.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import anyio
from msgspec import Struct

from tradeonce.actors.errors import VenueError
from tradeonce.actors.exposure import DAY
from tradeonce.actors.messages import Queried, Resolve
from tradeonce.actors.order import Order
from tradeonce.actors.progress import Progress
from tradeonce.actors.states import LIVE, UNKNOWN, WORKING
from tradeonce.actors.step import order_ref
from tradeonce.actors.venue import OrderRef, Report

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine
    from tradeonce.actors.intent_actor import IntentActor

_LOOKUPS = 10
_TRACE_LOOKUPS = 5


class _Watched(Struct, frozen=True):
    key: str
    index: int
    holding: str
    side: str
    ref: OrderRef
    until: float


class Lookout:
    def __init__(self, engine: Engine, look_back: float) -> None:
        self._engine = engine
        self._look_back = look_back
        self._watched = engine.journal.facts("watched:", _Watched)
        self._suspected = dict.fromkeys(self._watched, anyio.current_time())
        """When each last had cause to be looked up. Anything may have happened before this start."""
        self._traced_to: dict[str, str | None] = {}
        """For an external order that replaced another: the next to look up on the way back, if any is left."""

    def oldest(self, intents: Iterable[Progress]) -> dict[str, float]:
        """For each holding, since when its external orders may be ours."""
        since = [(one.ref.created_at, one.holding) for one in self._watched.values()]
        since += [(one.created_at, one.holding) for one in intents if _is_partly_seen(one)]
        return {holding: at for at, holding in sorted(since, reverse=True)}

    def resolve(self, actor: IntentActor, message: Resolve) -> None:
        """End an unknown order, and watch it from the same commit on."""
        before = actor.progress.orders[message.index]
        actor.receive(message)
        if before.state is UNKNOWN and actor.progress.orders[message.index].state is not UNKNOWN:
            self.watch(actor.progress, message.index)

    def follow_pair(self, progress: Progress, moves: Sequence[tuple[Order | None, Order]]) -> None:
        """Watch a one-cancels-other order that has ended before anything named its stop."""
        ended = {
            after.client_id
            for before, after in moves
            if before and before.state in LIVE and after.state not in LIVE and after.sends and after.broker_id
        }
        for index, order in enumerate(progress.orders):
            if order.client_id in ended and not any(later.linked for later in progress.orders[index:]):
                self.watch(progress, index)

    def watch(self, progress: Progress, index: int) -> None:
        order, terms, until = progress.orders[index], progress.intent, self._engine.now() + DAY
        one = _Watched(terms.key, index, progress.holding, terms.side, order_ref(terms.symbol, order), until)
        self._watched[order.name] = one
        self._engine.journal.set(f"watched:{order.name}", one)
        # Even a lookup that was just made may have been behind.
        self._suspected[order.name] = anyio.current_time()

    def notice(self, holding: str, side: str) -> None:
        """An order without an owner has appeared or traded."""
        for name, one in self._watched.items():
            if one.holding == holding and one.side == side:
                self._suspected[name] = anyio.current_time()

    def suspects(self) -> set[tuple[str, str]]:
        """The holdings and sides whose external orders may yet prove to be ours."""
        live = (actor.progress for actor in self._engine.directory.live.values())
        return {
            *((self._watched[name].holding, self._watched[name].side) for name in self._suspected),
            *((one.holding, one.intent.side) for one in live if _is_partly_seen(one)),
        }

    async def look(self) -> str | None:
        """Returns why a lookup failed, if one did. A watch ends with a lookup, however long the runtime was down."""
        engine, problem, now = self._engine, None, self._engine.now()
        due = [name for name, one in self._watched.items() if name in self._suspected or now >= one.until]
        for name in due if len(due) <= _LOOKUPS else engine.policy.rng.sample(due, _LOOKUPS):
            one, asked_at = self._watched[name], anyio.current_time()
            try:
                report = await engine.venue.lookup(one.ref)
            except VenueError as error:
                problem = str(error)
                continue
            if report is None:
                engine.mailroom.post(self._absent, name, asked_at)
                continue
            # What it traded may have been booked as external, and must be at hand to be taken over.
            await engine.directory.read_external(one.holding, one.ref.created_at - self._look_back)
            if actor := await engine.directory.get(one.key):
                engine.mailroom.post(self._found, name, actor, report)
        try:
            await self._trace_replacements()
        except VenueError as error:
            return str(error)
        return problem

    async def _trace_replacements(self) -> None:
        """R2: an order replaced twice between reads names neither us nor an order that we know."""
        engine, external, left = self._engine, self._engine.external.orders, _TRACE_LOOKUPS
        successors = [one for one in external.values() if one.order.parent and not one.traced]
        self._traced_to = {one.broker_id: self._traced_to.get(one.broker_id, one.order.parent) for one in successors}
        for one in successors:
            while left and (name := self._traced_to[one.broker_id]) and name not in external:
                left -= 1
                report = await engine.venue.lookup(OrderRef(one.symbol, None, name, one.order.created_at))
                if report is None and 0 <= engine.now() - one.order.created_at <= engine.venue.lag:
                    break
                self._traced_to[one.broker_id] = report.replaces if report else None
                # Another person's finished order is not taken in: its total may predate the opening position.
                if report is not None and await self._is_ours(report):
                    self._traced_to[one.broker_id] = None
                    await engine.directory.deliver([report])

    async def _is_ours(self, report: Report) -> bool:
        engine, names = self._engine, {report.broker_id, report.replaces or report.broker_id}
        if engine.directory.owner(report) or engine.policy.identity.made(report.client_id):
            return True
        return bool((await engine.store.find(broker_ids=names))[0])

    def _absent(self, name: str, asked_at: float) -> None:
        if name not in self._suspected or asked_at - self._suspected[name] > self._engine.venue.lag:
            self._suspected.pop(name, None)
            if self._engine.now() >= self._watched[name].until:
                self._end(name)

    def _found(self, name: str, actor: IntentActor, report: Report) -> None:
        one, before = self._watched[name], actor.progress
        actor.receive(Queried(one.index, report))
        behind = report.state in LIVE and actor.progress.orders[one.index].state not in LIVE
        # An actor that keeps crashing drops its news.
        dropped = actor.progress is before or one.holding in self._engine.risk.stuck
        if not (behind or dropped) or self._engine.now() >= one.until:
            self._end(name)

    def _end(self, name: str) -> None:
        del self._watched[name]
        self._suspected.pop(name, None)
        self._engine.journal.set(f"watched:{name}", None)


def _is_partly_seen(progress: Progress) -> bool:
    """Whether its next lookup may name further orders of its own."""
    orders = progress.orders
    hides_a_stop = progress.intent.oco_stop_price is not None and not any(order.linked for order in orders)
    return any(order.state in WORKING and (hides_a_stop or order.terms_at is None) for order in orders)
