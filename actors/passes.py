"""One reading of the broker's book, and what follows from it: R1, R4 and U4."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from operator import attrgetter
from typing import TYPE_CHECKING

import anyio

from tradeonce.actors import messages as m
from tradeonce.actors.compare import Finding, Mark, Suspect, bounds, compare, mark
from tradeonce.actors.errors import TradeonceError, VenueError
from tradeonce.actors.intent import BUY, SELL
from tradeonce.actors.intent_actor import IntentActor
from tradeonce.actors.states import FILLED, NOT_PLACED, UNKNOWN, WORKING
from tradeonce.actors.step import order_ref
from tradeonce.actors.store import ExternalOrder
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Held, Report
from tradeonce.actors.watch import alert_on_strange_statuses

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine

Gaps = dict[str, tuple[Decimal, Decimal]]

_LOOKUPS = 20
_MARGIN = 300.0
_GONE_AFTER = 60.0
_shown = attrgetter("broker_id", "state", "quantity", "filled", "limit_price", "stop_price")


class Passes:
    """Remembers what one pass must tell the next."""

    def __init__(self, engine: Engine, last_written_at: float | None) -> None:
        self._engine = engine
        self._unscanned_since = last_written_at
        self._suspects: dict[str, Suspect] = {}
        self._equal_since: dict[str, tuple[float, Decimal]] = {}
        self._missing: dict[str, float] = {}
        self._absent: set[str] = set()
        self.cursor = engine.journal.facts("cursor", str).get("")
        self.theirs: dict[str, Decimal] = {}
        self.balances: dict[str, Decimal] = {}
        self.as_of: float | None = None
        self.differences = 0
        self.asked_at = self.answered_at = 0.0

    def set_cursor(self, cursor: str) -> None:
        if cursor != self.cursor:
            self.cursor = cursor
            self._engine.journal.set("cursor", cursor)

    async def look(self) -> Gaps:
        """X3's read. Orders come first, so one that fills in between is counted twice rather than never."""
        await self._read_open_orders()
        return (await self._read_positions())[0]

    async def full(self, with_balances: bool) -> tuple[Gaps, str | None]:
        """Also returns why a lookup failed, if one did."""
        engine, venue = self._engine, self._engine.venue
        began = anyio.current_time()
        activity = await venue.activity(self.cursor)
        await engine.directory.deliver([*activity.executions, *activity.adjustments])
        # An actor that keeps crashing drops its news, which must be read again after the restart.
        if not engine.risk.stuck:
            engine.mailroom.post(self.set_cursor, activity.cursor)
        ours = [
            (actor, index)
            for actor in engine.directory.live.values()
            for index, order in enumerate(actor.progress.orders)
            if order.state in WORKING or order.state is UNKNOWN
        ]
        others = [one.broker_id for one in engine.external.orders.values() if one.order.reserved]
        listed = await self._read_open_orders()
        if self._unscanned_since is not None:
            # R5: a journal that was restored lacks orders made after its last record.
            await self._read_recent(self._unscanned_since)
            self._unscanned_since = None
        absent, problem = await self._look_up(ours, others, listed)
        problem = await engine.external.lookout.look() or problem
        gaps, before, positions = await self._read_positions()
        rates = await self._fee_rates()
        engine.mailroom.post(self._conclude, before, positions, rates, absent, began)
        if with_balances:
            with suppress(VenueError):
                self.balances = await venue.balances()
        await engine.directory.trim_external()
        return gaps, problem

    async def _read_open_orders(self) -> set[str]:
        reports = await self._engine.venue.open_orders()
        await self._engine.directory.deliver([report for report in reports if self._is_news(report)])
        self._engine.mailroom.post(alert_on_strange_statuses, self._engine, reports)
        return {report.broker_id for report in reports}

    def _is_news(self, report: Report) -> bool:
        if actor := self._engine.directory.owner(report):
            order = actor.progress.orders[-1]
            return bool(_shown(order) != _shown(report))
        return True

    async def _read_recent(self, since: float) -> None:
        engine = self._engine
        made, known, owner = engine.policy.identity.made, engine.external.orders, engine.directory.owner
        reports = await engine.venue.recent_orders(since - _MARGIN)
        # Other people's finished orders reach us as executions; their totals may predate the opening position.
        wanted = [one for one in reports if made(one.client_id) or one.broker_id in known or owner(one)]
        # Nor is a finished intent reloaded to hear that its order filled: a late fill would be an execution.
        filled = [one.broker_id for one in wanted if one.state is FILLED and not owner(one)]
        booked = await engine.store.owned(filled) if filled else set()
        await engine.directory.deliver([one for one in wanted if one.broker_id not in booked and self._is_news(one)])

    async def _look_up(
        self, ours: list[tuple[IntentActor, int]], others: list[str], listed: set[str]
    ) -> tuple[list[tuple[IntentActor, int]], str | None]:
        """Ask after each order that the open list does not explain. Returns ours that the broker says it lacks."""
        engine, external = self._engine, self._engine.external.orders

        def unexplained() -> list[tuple[IntentActor, int] | ExternalOrder]:
            gone = {name for name in others if name not in listed}
            return [
                *(pair for pair in ours if _unlisted(pair[0], pair[1], listed)),
                *(
                    one
                    for one in external.values()
                    if not one.identified or (one.broker_id in gone and one.order.reserved)
                ),
            ]

        problem, asking = None, unexplained()
        if len(asking) > _LOOKUPS // 4:
            try:
                await self._read_recent(min(map(_made_at, asking)))
            except VenueError as error:
                problem = str(error)
            asking = unexplained()
        if len(asking) > _LOOKUPS:
            problem = f"{len(asking) - _LOOKUPS} orders are left to look up in the next pass"
            asking = engine.policy.rng.sample(asking, _LOOKUPS)
            engine.reconciler.ask()
        else:
            names = {_name(one) for one in asking}
            self._missing = {name: since for name, since in self._missing.items() if name in names}
        absent = []
        for one in asking:
            if isinstance(one, ExternalOrder):
                problem = await self._look_up_external(one) or problem
                continue
            actor, index = one
            ref = order_ref(actor.progress.intent.symbol, actor.progress.orders[index])
            answer = await engine.gateway.look_up(actor, m.SendQuery(index, ref))
            problem = answer.failure or problem
            if answer.report is not None:
                self._missing.pop(_name(one), None)
            elif answer.failure is None:
                absent.append(one)
                if ref.broker_id is not None and self._long_gone(ref.broker_id, ref.created_at):
                    actor.tell(m.Vanished(index))
        return absent, problem

    async def _look_up_external(self, one: ExternalOrder) -> str | None:
        engine = self._engine
        try:
            report = await engine.venue.lookup(order_ref(one.symbol, one.order))
        except VenueError as error:
            return str(error)
        if report is not None:
            await engine.directory.deliver([report])
        elif self._long_gone(one.broker_id, one.order.created_at):
            engine.mailroom.post(engine.external.give_up, one.broker_id)
        return None

    def _long_gone(self, broker_id: str, made_at: float) -> bool:
        venue, now = self._engine.venue, anyio.current_time()
        since = self._missing.setdefault(broker_id, now)
        return now - since >= max(_GONE_AFTER, 3 * venue.lag) or self._engine.now() >= venue.forgets_at(made_at)

    async def _read_positions(self) -> tuple[Gaps, dict[str, Mark], dict[str, Held]]:
        risk = self._engine.risk
        before = {holding: mark(exposure) for holding, exposure in risk.account.items()}
        self.asked_at = anyio.current_time()
        positions = await self._engine.venue.positions()
        self.answered_at = anyio.current_time()
        self.theirs = {holding: held.quantity for holding, held in positions.items() if held.quantity}
        gaps = {}
        for holding in {**risk.account, **self.theirs}:
            after = mark(risk.exposure(holding))
            low, high = bounds(self.theirs.get(holding, ZERO), before.get(holding, Mark()), after)
            if low or high:
                gaps[holding] = (low, high)
        return gaps, before, positions

    async def _fee_rates(self) -> dict[str, Decimal]:
        market, rates = self._engine.market, {}
        for holding, suspect in list(self._suspects.items()):
            if suspect.gap < 0 < self._engine.risk.exposure(holding).position.bought_since_equal:
                with suppress(TradeonceError):
                    rates[holding] = (await market.instrument(market.priced_as(holding))).fee_rate
        return rates

    def _conclude(
        self,
        before: dict[str, Mark],
        positions: dict[str, Held],
        rates: dict[str, Decimal],
        absent: Sequence[tuple[IntentActor, int]],
        began: float,
    ) -> None:
        engine, lag, equal = self._engine, self._engine.venue.lag, set()
        for holding, exposure in list(engine.risk.account.items()):
            theirs, rate = self.theirs.get(holding, ZERO), rates.get(holding, ZERO)
            earlier = self._suspects.pop(holding, None)
            was = before.get(holding, Mark())
            finding, suspect = compare(exposure, theirs, was, earlier, began, self.answered_at, lag, rate)
            if suspect is not None:
                self._suspects[holding] = suspect
            if finding is Finding.EQUAL:
                equal.add(holding)
                self._agree(holding, positions.get(holding), self._fee_free(holding, began))
            elif finding is not Finding.TOO_EARLY:
                self._differ(holding, finding, theirs)
            elif suspect is not None:
                engine.reconciler.ask_in(max(suspect.since + lag - anyio.current_time(), 0.0) + 0.25)
        self._presume(absent, equal)
        self.as_of = engine.now()
        engine.risk.forget_old_days(self.as_of)

    def _fee_free(self, holding: str, now: float) -> Decimal:
        """The purchases whose fee an equal figure must include. A late one can be equal after a round trip."""
        bought = self._engine.risk.exposure(holding).position.bought_since_equal
        if bought:
            since, bought = self._equal_since.setdefault(holding, (anyio.current_time(), bought))
            if now - since < self._engine.venue.lag:
                return ZERO
            del self._equal_since[holding]
        return bought

    def _agree(self, holding: str, held: Held | None, fee_free: Decimal) -> None:
        risk, alerts = self._engine.risk, self._engine.alerts
        exposure = risk.exposure(holding)
        position = exposure.position
        priced = position.cost is None and held is not None and held.average_price is not None
        if held is not None and held.average_price is not None and priced:
            position.cost = held.quantity * held.average_price
        if position.broken_by is not None or fee_free or position.maybe_in_opening or priced:
            position.broken_by, position.bought_since_equal = None, position.bought_since_equal - fee_free
            if self._engine.now() > self._engine.policy.identity.opened_at + self._engine.venue.lag + 2:
                position.maybe_in_opening = ZERO
            risk.save(exposure)
        exposure.gap = ZERO
        alerts.clear("break", holding, f"the broker and our book agree on {position.quantity} {holding}")
        if not position.quantity:
            alerts.clear("exit_failed", holding, f"nothing is held in {holding}")

    def _differ(self, holding: str, finding: Finding, theirs: Decimal) -> None:
        engine, exposure = self._engine, self._engine.risk.exposure(holding)
        position = exposure.position
        gap = theirs - position.quantity
        if finding is not Finding.BREAK:
            position.fees_presumed -= gap if finding is Finding.FEE else 0
            self.accept(holding, "fee" if finding is Finding.FEE else "opening")
        elif gap != position.broken_by:
            self.differences += 1
            exposure.gap = position.broken_by = gap
            engine.risk.save(exposure)
            symbol = engine.market.priced_as(holding)
            text = f"the broker shows {theirs} {holding} and our book {position.quantity}, and no trade explains it"
            action = (
                "look at the broker for a split, renaming or transfer, and review the open orders; if its figure is "
                f"right, run `tradeonce accept-position {shlex.quote(symbol)} --expected {theirs}`"
            )
            engine.alerts.raise_("break", holding, text, action, symbol=symbol)
            engine.external.trim_exits(holding, SELL if gap < 0 else BUY)

    def is_ahead(self, holding: str, side: str) -> bool:
        """Whether the broker's position shows a trade on this side that its executions may not show yet (R3)."""
        suspect, position = self._suspects.get(holding), self._engine.risk.exposure(holding).position
        return suspect is not None and position.broken_by is None and (suspect.gap > 0) == (side == BUY)

    def is_steady(self, holding: str) -> bool:
        """Whether the difference is a break, or at least has stood still with no trade since it was seen."""
        exposure, suspect = self._engine.risk.exposure(holding), self._suspects.get(holding)
        gap = self.theirs.get(holding, ZERO) - exposure.position.quantity
        return gap == exposure.position.broken_by or (suspect is not None and suspect.mark == mark(exposure))

    def accept(self, holding: str, cause: str) -> None:
        """Take the broker's figure as last read."""
        risk = self._engine.risk
        if gap := self.theirs.get(holding, ZERO) - risk.exposure(holding).position.quantity:
            risk.adjust(holding, gap, cause)
        self._suspects.pop(holding, None)
        self._equal_since.pop(holding, None)
        self._agree(holding, None, risk.exposure(holding).position.bought_since_equal)
        self._engine.reconciler.forget_look()

    def _presume(self, absent: Sequence[tuple[IntentActor, int]], equal: set[str]) -> None:
        """U4: two passes running must find no order, no unexplained execution and equal positions."""
        engine, after = self._engine, self._engine.settings.presume_absent_after
        earlier, self._absent, now = self._absent, set(), engine.now()
        for actor, index in absent if after is not None else ():
            order, holding = actor.progress.orders[index], actor.progress.holding
            sent_at = order.sent_at or order.created_at
            clean = holding in equal and not engine.external.unidentified(holding) and not engine.store.predecessor
            if after and clean and order.broker_id is None and now < engine.venue.forgets_at(sent_at):
                self._absent.add(order.name)
                if order.name in earlier and now >= sent_at + after and not order.resend:
                    reason = f"complete reconciliations found no trace of it in {after:g} s"
                    engine.external.lookout.resolve(actor, m.Resolve(index, NOT_PLACED, "presume_absent_after", reason))
                else:
                    engine.reconciler.ask_in(max(sent_at + after - now, engine.venue.lag, 0.25))


def _unlisted(actor: IntentActor, index: int, listed: set[str]) -> bool:
    order = actor.progress.orders[index]
    return order.state is UNKNOWN or (order.state in WORKING and order.broker_id not in listed)


def _made_at(one: tuple[IntentActor, int] | ExternalOrder) -> float:
    if isinstance(one, ExternalOrder):
        return min((one.order.created_at, *(fill.at for fill in one.order.fills)))
    return one[0].progress.orders[one[1]].created_at


def _name(one: tuple[IntentActor, int] | ExternalOrder) -> str:
    return one.broker_id if isinstance(one, ExternalOrder) else one[0].progress.orders[one[1]].broker_id or ""
