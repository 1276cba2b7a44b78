"""What lies between a client and the broker: each fault's effect, the same for every protocol."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from tradeonce.adapters.simulator.broker import Broker
from tradeonce.adapters.simulator.faults import Fault
from tradeonce.adapters.simulator.records import OPEN, Event, Order, Refusal, Request, Trade

T = TypeVar("T")

UNANSWERED = frozenset({Fault.NOT_SENT, Fault.REQUEST_LOST, Fault.LATE_ARRIVAL, Fault.REPLY_LOST, Fault.HANG})
_TURNED_AWAY = frozenset({Fault.ERROR_BEFORE, Fault.THROTTLED, Fault.UNAUTHORIZED})


@dataclass
class Reply(Generic[T]):
    """What the client is to be shown, after `delay`. A fault hides the result."""

    fault: Fault | None
    result: T | Refusal | None = None
    delay: float = 0.0
    retry_after: float = 0.0


def deliver(broker: Broker, request: Request, act: Callable[[], T]) -> Reply[T]:
    """Carry one request to the broker, where `act` performs it: now, later or never."""
    fault, seconds = broker.faults.draw(request.kind, broker.clock.now())
    request.fault = fault and fault.value
    if fault is Fault.NOT_SENT or fault is Fault.REQUEST_LOST:
        return Reply(fault, delay=seconds)
    if fault is Fault.LATE_ARRIVAL:
        broker.clock.after(seconds, lambda: _perform(broker, request, act))
        return Reply(fault)
    if not fault and request.kind != "connect" and (seconds := _over_limit(broker)):
        fault, request.fault = Fault.THROTTLED, Fault.THROTTLED.value
    if fault in _TURNED_AWAY:
        broker.arrive(request)
        return Reply(fault, retry_after=seconds) if fault is Fault.THROTTLED else Reply(fault, delay=seconds)
    result = _perform(broker, request, act)
    return Reply(None if fault in (Fault.SLOW, Fault.FILL_RACE, Fault.REJECTED) else fault, result, seconds)


def allowance(broker: Broker) -> tuple[int, float]:
    """The requests left in the rate limit's window, and when it ends."""
    capacity, seconds = broker.rate_limit or (0, 1.0)
    now = broker.clock.now()
    if now >= broker.spent[0]:
        broker.spent = ((now // seconds + 1) * seconds, 0)
    return capacity - broker.spent[1], broker.spent[0]


def _over_limit(broker: Broker) -> float:
    if not broker.rate_limit:
        return 0.0
    left, resets_at = allowance(broker)
    if left <= 0:
        return max(resets_at - broker.clock.now(), 0.001)
    broker.spent = (resets_at, broker.spent[1] + 1)
    return 0.0


def _perform(broker: Broker, request: Request, act: Callable[[], T]) -> T | Refusal:
    broker.arrive(request)
    try:
        if request.fault == Fault.REJECTED:
            raise Refusal("rejected", "rejected by a simulated fault")
        if request.fault == Fault.FILL_RACE:
            _race(broker, request.order_id or request.client_id or "")
        return act()
    except Refusal as refusal:
        request.refusal = refusal.code
        return refusal


def _race(broker: Broker, name: str) -> None:
    with suppress(Refusal):
        order = broker.order(name)
        if order.status == OPEN:
            part = broker.part(order.remaining, broker.listing(order.symbol))
            broker.fill(order, order.remaining if broker.faults.counts[Fault.FILL_RACE] % 2 else part)


class Feed:
    """One stream connection. While it is entered, it queues events and calls `wake` whenever there is more to do."""

    def __init__(self, broker: Broker, wake: Callable[[], object]) -> None:
        self._broker = broker
        self._wake = wake
        self._held: list[Event] = []
        self._silence = (-1, -math.inf)
        self.events: deque[Event] = deque()
        self.dropped = False
        self.muted: str | None = None

    def __enter__(self) -> Self:
        self._broker.listeners.append(self._hear)
        self._broker.faults.streams.append(self._drop)
        self._broker.clock.watchers.append(self._wake)
        return self

    def __exit__(self, *_: object) -> None:
        self._broker.listeners.remove(self._hear)
        self._broker.faults.streams.remove(self._drop)
        self._broker.clock.watchers.remove(self._wake)

    def _drop(self) -> None:
        self.dropped = True
        self._wake()

    def _hear(self, kind: str, order: Order, trade: Trade | None) -> None:
        if (self.muted and order.client_id == self.muted) or self.dropped:
            return
        broker, now = self._broker, order.updated_at
        if self._silence[0] == broker.faults.calmed and now < self._silence[1]:
            return
        event = Event(kind, copy(order), trade, broker.book.account.quantity(order.symbol))
        fault, seconds = broker.faults.draw("event", now)
        if fault is Fault.STREAM_DROPPED:
            self._drop()
        elif fault is Fault.STREAM_SILENT:
            self._silence = (broker.faults.calmed, now + seconds)
        elif fault is Fault.EVENT_DELAYED:
            broker.clock.after(seconds, lambda: self._send(event))
        elif fault is Fault.EVENT_REORDERED:
            self._held.append(event)
            broker.clock.after(seconds, self._send)
        elif fault is not Fault.EVENT_LOST:
            if fault is Fault.EVENT_ANONYMOUS:
                event.order.client_id = None
            elif fault is Fault.EVENT_REPEATED:
                broker.clock.after(seconds, lambda: self._send(event))
            self._send(event)

    def _send(self, *events: Event) -> None:
        if not self.dropped:
            self.events.extend((*events, *reversed(self._held)))
            self._held.clear()
            self._wake()
