"""U4: the watch on orders that were ended by a judgement, and not by the broker.

Such an order usually gives itself away by its client order ID. But if it trades through a linked stop or a person's
replacement and ends unseen, no news bears that ID, so it is looked up whenever somebody else seems to trade its way.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import anyio
from msgspec import Struct

from tradeonce.actors.errors import VenueError
from tradeonce.actors.exposure import DAY
from tradeonce.actors.messages import Queried, Resolve
from tradeonce.actors.states import UNKNOWN
from tradeonce.actors.step import order_ref
from tradeonce.actors.venue import OrderRef

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine
    from tradeonce.actors.intent_actor import IntentActor

_LOOKUPS = 10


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

    def oldest(self) -> dict[str, float]:
        """For each holding, when its first watched order was sent."""
        newest_first = sorted(self._watched.values(), key=lambda one: -one.ref.created_at)
        return {one.holding: one.ref.created_at for one in newest_first}

    def resolve(self, actor: IntentActor, message: Resolve) -> None:
        """End an unknown order, and watch it from the same commit on."""
        progress = actor.progress
        order, terms = progress.orders[message.index], progress.intent
        actor.receive(message)
        if order.state is UNKNOWN and actor.progress.orders[message.index].state is not UNKNOWN:
            ref, until = order_ref(terms.symbol, order), self._engine.now() + DAY
            one = self._watched[order.name] = _Watched(
                terms.key, message.index, progress.holding, terms.side, ref, until
            )
            self._engine.journal.set(f"watched:{order.name}", one)
            # The lookup that the judgement rests on may have been behind.
            self._suspected[order.name] = anyio.current_time()

    def notice(self, holding: str, side: str) -> None:
        """An order without an owner has appeared or traded."""
        for name, one in self._watched.items():
            if one.holding == holding and one.side == side:
                self._suspected[name] = anyio.current_time()

    def suspects(self) -> set[tuple[str, str]]:
        """The holdings and sides whose external orders may yet prove to be ours."""
        return {(self._watched[name].holding, self._watched[name].side) for name in self._suspected}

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
                engine.mailroom.post(self._found, name, actor, Queried(one.index, report))
        return problem

    def _absent(self, name: str, asked_at: float) -> None:
        if name not in self._suspected or asked_at - self._suspected[name] > self._engine.venue.lag:
            self._suspected.pop(name, None)
            if self._engine.now() >= self._watched[name].until:
                self._end(name)

    def _found(self, name: str, actor: IntentActor, answer: Queried) -> None:
        before = actor.progress
        actor.receive(answer)
        # An actor that keeps crashing drops its news.
        if actor.progress is not before and before.holding not in self._engine.risk.stuck:
            self._end(name)

    def _end(self, name: str) -> None:
        del self._watched[name]
        self._suspected.pop(name, None)
        self._engine.journal.set(f"watched:{name}", None)
