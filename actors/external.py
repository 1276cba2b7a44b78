"""Activity in the account that no intent is known to own: R2, R3 and R5."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tradeonce.actors.intent import BUY, SELL
from tradeonce.actors.lookout import Lookout
from tradeonce.actors.messages import Replace
from tradeonce.actors.order import Order, first_seen, merge
from tradeonce.actors.progress import Progress, Verdict, denial
from tradeonce.actors.records import Executed, External, Record
from tradeonce.actors.risk import Halt
from tradeonce.actors.states import CANCELLED, WORKING, IntentState
from tradeonce.actors.store import Batch, ExternalOrder
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Adjustment, Execution, Report

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine

# The broker's clock is not ours, and may count whole seconds. Within the first margin a trade counts as made after
# the intent; within the second it might have been, which is enough to stop a send.
_SKEW = 2.0
_WIDE_SKEW = 30.0
LOOK_BACK = 2 * _WIDE_SKEW
"""Our clock may have been that far ahead when an intent was made, and that far behind when its twin was booked."""
_KEEP = 600.0


class ExternalActivity:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.orders: dict[str, ExternalOrder] = {}
        self.lookout = Lookout(engine, LOOK_BACK)
        self.orphans: dict[str | None, str] = {}
        self._by_holding: dict[str, dict[str, None]] = defaultdict(dict)
        self._unsaved: dict[str, int] = {}
        """The commit that each changed or removed order waits for. A load must not bring back its older self."""
        self._pins = 0
        self._adjustments: set[tuple[str, str]] = set()

    def install(self, found: Iterable[ExternalOrder]) -> None:
        for one in found:
            if one.broker_id not in self.orders and one.broker_id not in self._unsaved:
                self._keep(one)
                self._engine.risk.reserve_external(one.holding, one.side, one.order.reserved)

    def hear(self, news: Report | Execution, opening: bool = False, streamed: bool = False) -> None:
        """Book news as external. What the opening position already holds moves nothing.

        An event may lack the client order ID that its order has, so only a read shows that an order has none.
        """
        engine, now = self._engine, self._engine.now()
        was = self.orders.get(news.broker_id) or ExternalOrder(
            news.broker_id,
            news.symbol,
            news.holding,
            news.side,
            first_seen(news, now, None),
            now,
            seen_after=engine.directory.last_number,
        )
        order, fresh = merge(was.order, news)
        client_id = news.client_id or order.client_id
        parent = news.replaces if isinstance(news, Report) and news.replaces else order.parent
        one = replace(
            was,
            order=replace(order, client_id=client_id, parent=parent),
            identified=was.identified or opening or client_id is not None or (type(news) is Report and not streamed),
            orphan=engine.policy.identity.made(client_id),
        )
        if one == was:
            return
        self.lookout.notice(one.holding, one.side)
        traded, value = order.filled - was.order.filled, order.value - was.order.value
        if (traded or value) and not opening:
            engine.risk.book(one.holding, one.side, traded, value, now, one.symbol)
            one = replace(one, booked=(*one.booked, (engine.directory.last_number, news.at, traded)))
            if news.at < engine.policy.identity.opened_at + _SKEW:
                engine.risk.exposure(one.holding).position.maybe_in_opening += traded if one.side == BUY else -traded
        elif opening and news.at > engine.policy.identity.opened_at - engine.venue.lag - _SKEW:
            engine.risk.exposure(one.holding).position.maybe_in_opening -= traded if one.side == BUY else -traded
        for execution in fresh:
            self.count(execution, engine.journal.batch, opening)
        self._change(was, one, [] if opening else [Executed(execution) for execution in fresh])
        if one.orphan and not was.orphan:
            self._found_orphan(one)
        if order.filled and not opening and (traded or not was.identified) and not self._may_be_ours(one):
            self.trim_exits(one.holding, one.side)
        if traded < 0 and not opening:
            self.trim_exits(one.holding, SELL if one.side == BUY else BUY)

    def give_up(self, broker_id: str) -> None:
        """The broker has long shown no such order. It can trade no more, and R4 will catch any fill we missed."""
        if (was := self.orders.get(broker_id)) and not self._may_be_ours(was):
            order = replace(was.order, state=CANCELLED, ended=CANCELLED) if was.order.state in WORKING else was.order
            self._change(was, replace(was, order=order, identified=True), [])

    def count(self, execution: Execution, batch: Batch, opening: bool = False) -> None:
        """Note a first sight of an execution, ours or not, with what it moved besides its own quantity."""
        batch.executions.append((execution.broker_id, execution.id, execution.holding))
        if not opening:
            for holding, quantity in execution.moves:
                self._engine.risk.adjust(holding, quantity)

    def adjust(self, adjustment: Adjustment, opening: bool = False) -> None:
        engine, name = self._engine, (adjustment.id, adjustment.holding)
        if name in self._adjustments:
            return
        self._adjustments.add(name)
        engine.journal.batch.executions.append(("", *name))
        if opening:
            return
        exposure, quantity = engine.risk.exposure(adjustment.holding), adjustment.quantity
        if adjustment.is_fee and quantity < 0:
            known = min(exposure.position.fees_presumed, -quantity)
            exposure.position.fees_presumed -= known
            quantity += known
        if adjustment.at < engine.policy.identity.opened_at + _SKEW or adjustment.is_fee:
            exposure.position.maybe_in_opening += quantity
        engine.risk.adjust(adjustment.holding, quantity, "fee" if adjustment.is_fee else "transfer")
        self.trim_exits(adjustment.holding, SELL)

    def take(self, broker_id: str) -> Order | None:
        """Hand an order over to the intent that turns out to own it."""
        one = self.orders.get(broker_id)
        if one is None:
            return None
        engine = self._engine
        self._drop(one)
        self._unsaved[broker_id] = engine.journal.sealed + 1
        engine.journal.batch.external[broker_id] = None
        engine.risk.reserve_external(one.holding, one.side, -one.order.reserved)
        if self.orphans.pop(one.order.client_id, None) and not self.orphans:
            engine.alerts.clear("restored_journal", "", "every order from the other journal has been adopted")
        return one.order

    def twin(self, progress: Progress) -> Verdict | None:
        """R3: whether someone else has already made, or is making, this trade."""
        rest, terms = progress.rest, progress.terms
        free = sum((quantity for _, quantity in self._unclaimed(progress, _SKEW)), ZERO)
        if free >= rest:
            reason = f"{free} {terms.symbol} was traded ({terms.side}) outside tradeonce since this intent was made"
            return Verdict(IntentState.SATISFIED, "traded_outside", reason, rest)
        found = [f"{one.broker_id} traded {quantity}" for one, quantity in self._unclaimed(progress, _WIDE_SKEW, True)]
        for one in self._alike(progress):
            if one.order.reserved and one.seen_after >= progress.number:
                found.append(f"{one.broker_id} is working for {one.order.reserved}")
        if found:
            reason = f"someone else may be making this trade: external order {', '.join(found[:5])}"
            return denial("twin", f"{reason}. If more of the {rest} is still wanted, submit that as a new intent")
        return None

    def claim(self, progress: Progress, quantity: Decimal) -> None:
        for one, free in list(self._unclaimed(progress, _SKEW)):
            if (part := min(free, quantity)) > 0:
                quantity -= part
                self._change(one, replace(one, claimed=one.claimed + part), [])

    def unidentified(self, holding: str) -> bool:
        return any(not self.orders[broker_id].identified for broker_id in self._by_holding[holding])

    def trim_exits(self, holding: str, side: str) -> None:
        """X3: resting exits that the holding no longer covers are replaced, newest first, and so sized afresh."""
        engine, exposure = self._engine, self._engine.risk.exposure(holding)
        orders = exposure.sides[side]
        excess = exposure.worst(side) - orders.unsent
        if excess <= 0 or orders.reserved <= orders.unsent + orders.external:
            return
        for actor in reversed(list(engine.directory.live.values())):
            progress, terms = actor.progress, actor.progress.terms
            if excess <= 0:
                return
            if progress.holding == holding and terms.side == side and engine.risk.must_not_cross(terms, holding):
                resting = sum(order.reserved for order in progress.orders if order.sends or order.broker_id)
                excess -= resting
                if resting and progress.child_deadline is None:
                    deadline = engine.now() + engine.settings.priced_deadline
                    actor.tell(Replace(terms, progress.revision, deadline, "tradeonce", "the holding has shrunk"))

    @contextmanager
    def pinned(self) -> Iterator[None]:
        self._pins += 1
        try:
            yield
        finally:
            self._pins -= 1

    def evict(self) -> None:
        """Keep what is live, recent, or may yet matter to an order of ours that is unsent, in doubt or watched."""
        engine, now = self._engine, self._engine.now()
        self._unsaved = {name: commit for name, commit in self._unsaved.items() if commit > engine.journal.commits}
        if engine.journal.idle:
            self._unsaved.clear()
            self._adjustments.clear()
        suspects = self.lookout.suspects() if self.orders else set()
        for one in () if self._pins else list(self.orders.values()):
            if (one.holding, one.side) in suspects:
                continue
            if one.order.parent and not one.traced and now - one.updated_at > _KEEP and self._is_foreign(one):
                self._change(one, replace(one, traced=True), [])
                continue
            keep = one.live or one.broker_id in self._unsaved or engine.risk.exposure(one.holding).in_doubt
            if not keep and (one.order.parent is None or now - one.updated_at > _KEEP):
                self._drop(one)

    def _alike(self, progress: Progress) -> Iterator[ExternalOrder]:
        for broker_id in self._by_holding[progress.holding]:
            if (one := self.orders[broker_id]).side == progress.intent.side and not one.orphan:
                yield one

    def _unclaimed(
        self, progress: Progress, skew: float, unsure: bool = False
    ) -> Iterator[tuple[ExternalOrder, Decimal]]:
        # Our clock can be set back, so intents' numbers, not times, say what was booked after this one was made.
        number, made = progress.number, progress.created_at
        for one in self._alike(progress):
            since = sum((part for seen, at, part in one.booked if seen >= number and at >= made - skew), ZERO)
            if (free := min(since, one.order.filled - one.claimed)) > 0 and (unsure or self._is_foreign(one)):
                yield one, free

    def _is_foreign(self, one: ExternalOrder) -> bool:
        """Until it is traced to its first order, it may be a person's replacement of one that we have out."""
        side, first = self._engine.risk.exposure(one.holding).sides[one.side], one
        for _ in self.orders:
            if (earlier := self.orders.get(first.order.parent or "")) is None:
                break
            first = earlier
        traced = first.identified and first.order.parent is None
        return traced or side.reserved <= side.unsent + side.external

    def _may_be_ours(self, one: ExternalOrder) -> bool:
        side = self._engine.risk.exposure(one.holding).sides[one.side]
        return not one.identified and bool(side.unknown or side.unanswered)

    def _change(self, was: ExternalOrder, one: ExternalOrder, records: list[Record]) -> None:
        engine, order = self._engine, one.order
        new = one.broker_id not in self.orders
        one = engine.journal.batch.external[one.broker_id] = replace(one, updated_at=engine.now())
        self._keep(one)
        self._unsaved[one.broker_id] = engine.journal.sealed + 1
        engine.risk.reserve_external(one.holding, one.side, order.reserved - was.order.reserved)
        moved = (order.state, order.filled, order.quantity) != (was.order.state, was.order.filled, was.order.quantity)
        if (new or moved or one.identified != was.identified) and not self._may_be_ours(one):
            records.append(External(one.broker_id, one.symbol, one.side, order.state, order.quantity, order.filled))
        if records:
            engine.journal.record(*records)

    def _keep(self, one: ExternalOrder) -> None:
        self.orders[one.broker_id] = one
        self._by_holding[one.holding][one.broker_id] = None
        if one.orphan:
            self.orphans[one.order.client_id] = one.broker_id

    def _drop(self, one: ExternalOrder) -> None:
        del self.orders[one.broker_id], self._by_holding[one.holding][one.broker_id]

    def _found_orphan(self, one: ExternalOrder) -> None:
        engine = self._engine
        text = (
            f"the broker has order {one.order.client_id} ({one.side} {one.order.quantity} {one.symbol}), which bears "
            "this journal's prefix but is not in it, so the journal was restored or a copy of it is running"
        )
        engine.risk.set_halt(engine.risk.halt or Halt("tradeonce", text, engine.now()))
        action = "stop any other copy, submit the recent keys again so that they are adopted, then `tradeonce resume`"
        engine.alerts.raise_("restored_journal", "", text, action, symbol=one.symbol, client_id=one.order.client_id)
