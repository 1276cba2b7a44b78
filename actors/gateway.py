"""The gateway actor: lets orders out within the rate limit, makes the requests, and keeps the stream connected."""

from __future__ import annotations

import logging
from collections import OrderedDict
from decimal import Decimal
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from tradeonce.actors import messages as m
from tradeonce.actors.decide import sendable
from tradeonce.actors.errors import LoginNeeded, TradeonceError
from tradeonce.actors.gate import Hold, judge
from tradeonce.actors.intent_actor import IntentActor
from tradeonce.actors.lane import Lane
from tradeonce.actors.mailroom import Timer
from tradeonce.actors.pacer import CANCELS, ORDERS
from tradeonce.actors.progress import Verdict, denial
from tradeonce.actors.states import LIVE, SUBMITTING, UNKNOWN
from tradeonce.actors.venue import Connected, Cue, News, Outcome, Result, Ticket

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine

log = logging.getLogger("tradeonce")

_BREAKER_TRIPS_AT = 5
_STREAM_ALERT_AT = 6
_READS_FOR_A_SALE = 8
_READING = (Hold.LOOK, Hold.PASS)
_FAILURES = (Result.UNKNOWN, Result.NOT_SENT)


class Gateway:
    def __init__(self, engine: Engine, tasks: TaskGroup) -> None:
        self._engine = engine
        self._venue = engine.venue
        self._exits: OrderedDict[IntentActor, None] = OrderedDict()
        self._entries: OrderedDict[IntentActor, None] = OrderedDict()
        self.held: dict[IntentActor, Hold] = {}
        self._timer: Timer | None = None
        self._failures = 0
        self.in_flight = 0
        self.closed = False
        self.connected = False
        settings, mailroom = engine.settings, engine.mailroom
        self._submits = Lane[tuple[IntentActor, m.SendOrder]](
            tasks, mailroom, settings.max_in_flight, settings.request_timeout, self._submit, self._submit_timed_out
        )
        # A cancel may first wait out a whole rate-limit window, so it times its own request.
        self._cancels = Lane[tuple[IntentActor, m.SendCancel]](tasks, mailroom, 32, 86400, self._cancel, self._requeue)
        self._queries = Lane[tuple[IntentActor, m.SendQuery]](
            tasks, mailroom, 16, settings.read_timeout, self._query, self._query_timed_out
        )

    @property
    def queued(self) -> int:
        return len(self._exits) + len(self._entries) + len(self.held)

    def expected_wait(self, is_exit: bool, queued: int) -> float:
        return self._venue.pacer.wait(self._venue.submit_cost, ORDERS, 1 + (len(self._exits) if is_exit else queued))

    def clear_at_once(self, actor: IntentActor) -> m.Cleared | None:
        """For an intent being admitted: its clearance, if nothing is ahead of it or in its way."""
        intent = actor.progress.intent
        if not (self._exits or self._entries) and self._wait(intent.reduce_only) == 0:
            ruling = judge(self._engine, actor, None)
            if isinstance(ruling, Decimal):
                cleared = self._clear(actor, self._engine.policy.identity.client_id(intent.key, 1), ruling)
                return cleared if isinstance(cleared, m.Cleared) else None
        return None

    def offer(self, actor: IntentActor) -> None:
        """An order is ready. It queues as `prepared`, so that a crash leaves it known (S7)."""
        if actor in self.held or actor in self._entries or actor in self._exits:
            return
        is_exit = actor.progress.intent.reduce_only
        first = not self._exits and (is_exit or not self._entries)
        if not self._try(actor, go=first and self._wait(is_exit) == 0):
            (self._exits if is_exit else self._entries)[actor] = None
            if self._timer is None or first:
                self._pump()

    def wake(self) -> None:
        """The broker has been read, so judge the held orders again. They keep their place at the front."""
        held, self.held = self.held, {}
        for actor in reversed(held):
            queue = self._exits if actor.progress.intent.reduce_only else self._entries
            queue[actor] = None
            queue.move_to_end(actor, last=False)
        self._pump()

    def _wait(self, is_exit: bool) -> float | None:
        """Seconds until there is room, or None if that depends on a reply."""
        if self.closed or self.in_flight >= self._engine.settings.max_in_flight:
            return None
        # A backlog would take the capacity that a sale is about to need, again in every window.
        backlog = self._entries and not is_exit and self.expected_wait(False, self.queued + _READS_FOR_A_SALE) > 0
        if backlog and any(hold in _READING for hold in self.held.values()):
            return None
        return self._venue.pacer.wait(self._venue.submit_cost, ORDERS)

    def _pump(self) -> None:
        if self._timer is not None:
            self._engine.mailroom.cancel(self._timer)
            self._timer = None
        while queue := self._exits or self._entries:
            actor = next(iter(queue))
            if sendable(actor.progress) is not None and (wait := self._wait(queue is self._exits)) != 0:
                if wait is not None and self._timer is None:
                    self._timer = self._engine.mailroom.after(min(max(wait, 0.001), 1.0), self._pump)
                return
            del queue[actor]
            self._try(actor, go=True)

    def _try(self, actor: IntentActor, go: bool) -> bool:
        """Send, stop or hold the order. False if all it lacks is its turn."""
        engine, progress = self._engine, actor.progress
        order = sendable(progress)
        if order is None or (engine.risk.stuck and engine.risk.stuck.get(progress.holding) == progress.intent.key):
            return True
        ruling = judge(engine, actor, order)
        if isinstance(ruling, Hold):
            self.held[actor] = ruling
            if ruling is not Hold.BROKER:
                engine.reconciler.ask_look(full=ruling is not Hold.LOOK, soon=ruling is not Hold.AGREEMENT)
            elif actor.instrument is None:
                engine.admission.prepare_later(actor)
            return True
        if isinstance(ruling, Decimal) and not go:
            return False
        actor.needs_pass = None
        actor.receive(self._clear(actor, order.name, ruling) if isinstance(ruling, Decimal) else ruling)
        return True

    def _clear(self, actor: IntentActor, client_id: str, quantity: Decimal) -> m.Cleared | Verdict:
        if actor.instrument is None:
            raise RuntimeError("the gate cleared an order without its instrument")
        ticket = Ticket(client_id, actor.instrument, quantity, actor.progress.revised or actor.progress.intent)
        try:
            return m.Cleared(ticket, self._venue.prepare(ticket))
        except Exception as error:
            return denial(error.code if isinstance(error, TradeonceError) else "adapter_error", failure(error))

    def count_send(self) -> None:
        """An order has been recorded as about to leave."""
        self._venue.pacer.spend(self._venue.submit_cost)
        self.in_flight += 1

    def perform(self, actor: IntentActor, effect: m.Effect) -> None:
        if isinstance(effect, m.SendOrder):
            self._submits.put((actor, effect))
        elif isinstance(effect, m.SendCancel):
            self._cancels.put((actor, effect))
        elif isinstance(effect, m.SendQuery):
            self._queries.put((actor, effect))
        else:
            self._engine.reconciler.ask()

    async def _submit(self, job: tuple[IntentActor, m.SendOrder]) -> None:
        actor, send = job
        engine, order = self._engine, actor.progress.orders[send.index]
        if (
            (order.state is not SUBMITTING and order.state is not UNKNOWN)
            or order.cancelling
            or engine.now() >= (order.deadline or 0)
            or (engine.risk.halt is not None and not send.ticket.intent.reduce_only)
            or engine.journal.closed
            or not engine.reconciler.verified
            or not engine.store.may_send()
        ):
            outcome = Outcome(Result.NOT_SENT, code="withheld", reason="it was withheld just before sending")
        else:
            try:
                outcome = await self._venue.submit(send.ticket, send.request)
            except Exception as error:
                outcome = Outcome(Result.UNKNOWN, reason=failure(error))
        engine.mailroom.post(self._submitted, actor, send, outcome)

    def _submit_timed_out(self, job: tuple[IntentActor, m.SendOrder]) -> None:
        self._engine.mailroom.post(self._submitted, *job, self._no_reply())

    def _no_reply(self) -> Outcome:
        return Outcome(
            Result.UNKNOWN, code="timeout", reason=f"no reply in {self._engine.settings.request_timeout:g} s"
        )

    def _submitted(self, actor: IntentActor, send: m.SendOrder, outcome: Outcome) -> None:
        self.in_flight -= 1
        if outcome.code == LoginNeeded.code:
            self._engine.reconciler.login_refused()
        if outcome.retry_after:
            self._venue.pacer.pause(outcome.retry_after)
        if outcome.result not in _FAILURES:
            self._failures = 0
        elif outcome.code != "withheld":
            self._failures += 1
            if self._failures >= _BREAKER_TRIPS_AT:
                rest = min(2.0 ** min(self._failures - _BREAKER_TRIPS_AT, 5), self._engine.settings.reconcile_every)
                self._engine.reconciler.open_breaker(f"{self._failures} orders in a row failed: {outcome.reason}", rest)
        actor.receive(m.Answered(send.index, send.attempt, "submit", outcome))
        if self._entries or self._exits:
            self._pump()

    async def _cancel(self, job: tuple[IntentActor, m.SendCancel]) -> None:
        actor, send = job
        engine, venue = self._engine, self._venue
        await engine.reconciler.account_verified()
        outcome = Outcome(Result.NOT_SENT, code="withheld", reason="it was no longer needed")
        if actor.progress.orders[send.index].state in LIVE:
            await venue.pacer.take(venue.cancel_cost, CANCELS)
            if engine.store.may_send():
                outcome = self._no_reply()
                with anyio.move_on_after(engine.settings.request_timeout):
                    try:
                        outcome = await venue.cancel(send.order)
                    except Exception as error:
                        outcome = Outcome(Result.UNKNOWN, reason=failure(error))
        if outcome.code == LoginNeeded.code:
            engine.reconciler.login_refused()
        actor.tell(m.Answered(send.index, send.attempt, "cancel", outcome))

    def _requeue(self, job: tuple[IntentActor, m.SendCancel]) -> None:
        self._cancels.put(job)

    async def _query(self, job: tuple[IntentActor, m.SendQuery]) -> None:
        actor, send = job
        await self._engine.reconciler.account_verified()
        await self.look_up(actor, send)

    async def look_up(self, actor: IntentActor, send: m.SendQuery) -> m.Queried:
        try:
            answer = m.Queried(send.index, await self._venue.lookup(send.order))
        except Exception as error:
            answer = m.Queried(send.index, None, self.read_failed(error))
        actor.tell(answer)
        return answer

    def read_failed(self, error: Exception) -> str:
        if isinstance(error, LoginNeeded):
            self._engine.reconciler.login_refused()
        return failure(error)

    def _query_timed_out(self, job: tuple[IntentActor, m.SendQuery]) -> None:
        job[0].tell(m.Queried(job[1].index, None, "no reply"))

    async def listen(self) -> None:
        engine, failures = self._engine, 0
        while True:
            await engine.reconciler.account_verified()
            began, why = anyio.current_time(), "the broker closed it"
            try:
                await self._venue.stream(self._hear)
            except Exception as error:
                why = self.read_failed(error)
            failures = 0 if self.connected and anyio.current_time() - began > 10 else failures + 1
            log.info("the order stream is down: %s", why)
            engine.mailroom.post(self._disconnected, why, failures)
            await anyio.sleep(engine.policy.rng.uniform(0.5, 1) * min(0.25 * 2 ** min(failures, 7), 30))

    def _hear(self, news: News) -> None:
        self._engine.mailroom.post(self._route, news)

    def _route(self, news: News) -> None:
        engine = self._engine
        if isinstance(news, Connected):
            self.connected = True
            engine.alerts.clear("stream_down", "", "the order stream is connected")
            engine.reconciler.stream_changed()
        elif not isinstance(news, Cue):
            engine.directory.route(news)
        elif news.broker_id is None or not engine.directory.poll(news.broker_id):
            engine.reconciler.ask()

    def _disconnected(self, why: str, failures: int) -> None:
        was_connected, self.connected = self.connected, False
        if was_connected or not self._engine.reconciler.started:
            self._engine.reconciler.stream_changed()
        if failures >= _STREAM_ALERT_AT and not was_connected:
            text = f"the order stream is down ({why}), so fills arrive late, by polling"
            self._engine.alerts.raise_("stream_down", "", text, "check the network and the broker's status page")


def failure(error: Exception) -> str:
    """Words for a failed request. Only our own errors are known to be free of secrets."""
    if isinstance(error, TradeonceError):
        return str(error)
    log.error("the venue adapter raised", exc_info=error)
    return f"the venue adapter raised {type(error).__name__}"
