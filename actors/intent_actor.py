"""The actor of one intent: a thin loop around `decide` that stores each step, then carries out its effects."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from tradeonce.actors import messages as m
from tradeonce.actors.decide import decide, next_due, sendable
from tradeonce.actors.intent import BUY, SELL
from tradeonce.actors.mailroom import Timer
from tradeonce.actors.progress import Progress, Verdict
from tradeonce.actors.records import Executed, Flagged, Record
from tradeonce.actors.states import LIVE_INTENTS
from tradeonce.actors.step import Step
from tradeonce.actors.venue import Execution, Instrument, Report
from tradeonce.actors.watch import FAILED, alert_on_flag, alert_on_move

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine

log = logging.getLogger("tradeonce")

RESTARTS = 3
RESTART_WINDOW = 60.0


class IntentActor:
    __slots__ = (
        "crashes",
        "due",
        "durable",
        "engine",
        "evicted",
        "instrument",
        "needs_pass",
        "progress",
        "timer",
        "waiters",
    )

    def __init__(self, engine: Engine, progress: Progress, instrument: Instrument | None = None) -> None:
        self.engine = engine
        self.progress = progress
        self.durable = progress
        """The last state committed, which is the only one callers see."""
        self.instrument = instrument
        self.due: float | None = None
        self.timer: Timer | None = None
        self.waiters: list[anyio.Event] | None = None
        self.needs_pass: int | None = None
        self.crashes: tuple[float, ...] = ()
        self.evicted = False

    def tell(self, message: m.Message) -> None:
        self.engine.mailroom.post(self.receive, message)

    def receive(self, message: m.Message, now: float | None = None) -> None:
        """One turn."""
        engine = self.engine
        if self.evicted:
            engine.directory.forward(self.progress.intent.key, message)
            return
        if self.progress.plan is not None:
            engine.parents.receive(self, message)
            return
        if engine.external.orders:
            self._absorb_unmatched(message)
        now = engine.now() if now is None else now
        try:
            step = decide(self.progress, message, now, engine.policy)
        except Exception:
            self._restart(message)
            return
        if step.records or step.effects or step.progress != self.progress:
            self._store(step, message)
        due = None
        if self.progress.state in LIVE_INTENTS:
            if sendable(self.progress) is not None:
                engine.gateway.offer(self)
            due = next_due(self.progress, engine.settings.investigation_window)
        if due != self.due:
            self._set_timer(due, now)

    def _store(self, step: Step, message: m.Message) -> None:
        engine, was, progress, now = self.engine, self.progress, step.progress, step.now
        risk, journal = engine.risk, engine.journal
        terms, holding = progress.revised or progress.intent, progress.holding
        self.progress = progress
        batch = journal.write(progress, now, step.records, self._committed, step.effects)
        for before, after in step.moves:
            risk.reserve(terms, holding, before, after)
            if before is None or before.broker_id != after.broker_id:
                engine.directory.index(self, before, after, batch)
            if type(message) is m.Absorb:
                if after.filled and (before is None or before.broker_id is None or not before.filled):
                    risk.reassign(holding, after, now, terms)
            elif before is not None and (after.filled != before.filled or after.value != before.value):
                risk.book(holding, terms.side, after.filled - before.filled, after.value - before.value, now, terms)
                if after.filled < before.filled:
                    engine.external.trim_exits(holding, SELL if terms.side == BUY else BUY)
                elif risk.account[holding].sides[terms.side].reserved:
                    held, traded = risk.account[holding].position.quantity, after.filled - before.filled
                    shrank = held < traded if terms.side == BUY else -held < traded
                    if shrank and not risk.must_not_cross(terms, holding):
                        engine.external.trim_exits(holding, terms.side)
            if before is not None and (
                risk.signatures or after.state in FAILED or after.unresolved != before.unresolved
            ):
                risk.note_outcome(terms, holding, after, now)
                alert_on_move(engine, progress, before, after)
        if terms.oco_stop_price is not None:
            engine.external.lookout.follow_pair(progress, step.moves)
        for record in step.records:
            if type(record) is Executed:
                engine.external.count(record.execution, batch)
            elif type(record) is Flagged:
                alert_on_flag(engine, progress, record)
        for effect in step.effects:
            if type(effect) is m.SendOrder:
                engine.gateway.count_send()
        if (verdict := progress.verdict) is not None and verdict.claimed and verdict is not was.verdict:
            engine.external.claim(progress, verdict.claimed)
        engine.directory.place(self)

    def commit(self, progress: Progress, records: list[Record]) -> None:
        """Store a parent's step, which has no orders of its own."""
        self.progress = progress
        self.engine.journal.write(progress, progress.updated_at, records, self._committed, [])
        self.engine.directory.place(self)

    def _committed(self, progress: Progress, effects: list[m.Effect]) -> None:
        self.durable = progress
        for effect in effects:
            self.engine.gateway.perform(self, effect)
        if progress.parent is not None:
            self.engine.parents.hear(progress)
        if self.waiters and progress.state not in LIVE_INTENTS:
            self.wake_waiters()

    def wake_waiters(self) -> None:
        for event in self.waiters or ():
            event.set()

    def _set_timer(self, due: float | None, now: float) -> None:
        mailroom = self.engine.mailroom
        if self.timer is not None:
            mailroom.cancel(self.timer)
        self.due = due
        self.timer = None if due is None else mailroom.after(max(due - now, 0.0), self._tick, due)

    def _tick(self, due: float) -> None:
        self.due = self.timer = None
        self.receive(m.Tick(due))

    def _absorb_unmatched(self, message: m.Message) -> None:
        """News may tie this intent to an order whose fills came first and were booked without an owner (F3)."""
        client_id = None
        news: object = message
        if isinstance(message, m.Answered | m.Queried):
            news = message.report if isinstance(message, m.Queried) else message.outcome.report
            client_id = self.progress.orders[message.index].client_id
        if not isinstance(news, Report | Execution):
            return
        replaces, successor = (news.replaces, news.replaced_by) if isinstance(news, Report) else (None, None)
        self.absorb(news.broker_id, news.client_id or client_id, replaces)
        if successor is not None:
            self.absorb(successor, None, news.broker_id)
        for leg in news.legs if isinstance(news, Report) else ():
            self.absorb(leg.broker_id, leg.client_id, news.broker_id, linked=True)
            if leg.replaced_by is not None:
                self.absorb(leg.replaced_by, None, leg.broker_id)
        if isinstance(news, Report) and self.progress.terms.oco_stop_price is not None:
            for report in (news, *news.legs):
                if report.replaces is not None:
                    self.absorb(report.replaces, None, report.broker_id)

    def absorb(
        self, broker_id: str, client_id: str | None, parent: str | None, issued: int = 0, linked: bool = False
    ) -> None:
        if order := self.engine.external.take(broker_id):
            order = replace(order, client_id=client_id or order.client_id, parent=parent, linked=linked)
            # Its old owner has let go, so a failure here must restart everything rather than this actor alone.
            message = m.Absorb(order, issued)
            self._store(decide(self.progress, message, self.engine.now(), self.engine.policy), message)

    def _restart(self, message: m.Message) -> None:
        """D3. A failed decision changed nothing, so the journal's state is the one in hand."""
        engine, progress, key = self.engine, self.progress, self.progress.intent.key
        log.exception("the actor of %r crashed on %s", key, type(message).__name__, extra={"key": key})
        now = anyio.current_time()
        self.crashes = (*(at for at in self.crashes[-RESTARTS:] if now - at < RESTART_WINDOW), now)
        if len(self.crashes) <= RESTARTS:
            self.receive(message)
        elif not isinstance(message, m.Admit) and engine.risk.stuck.get(progress.holding) != key:
            engine.risk.stuck[progress.holding] = key
            text = f"the actor of {key!r} keeps crashing; its reservation stands and {progress.holding} is restricted"
            action = "check this order at the broker, read the log for the cause, and restart the runtime"
            engine.alerts.raise_("actor_failed", key, text, action, key=key, symbol=progress.intent.symbol)
            if progress.orders and not isinstance(message, m.Recovered | m.Cleared | Verdict):
                self.receive(m.Recovered())
