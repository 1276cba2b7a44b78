"""Finds the actor that a key or a piece of news belongs to, reloading a finished intent when it must.

Only live intents and the most recently finished are in memory (D5).
"""

from __future__ import annotations

import zlib
from collections import OrderedDict
from collections.abc import Collection, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import anyio

from tradeonce.actors.intent_actor import IntentActor
from tradeonce.actors.mailroom import Signal
from tradeonce.actors.messages import Message, Poll
from tradeonce.actors.order import Order
from tradeonce.actors.progress import Progress
from tradeonce.actors.states import LIVE_INTENTS
from tradeonce.actors.store import Batch, ExecutionKey
from tradeonce.actors.venue import Adjustment, Execution, Report

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine

Fact = Report | Execution | Adjustment

KEEP_FINISHED = 2048
_CHUNK = 500
_FILTER_BITS = 2**25


class Directory:
    def __init__(self, engine: Engine, last_number: int) -> None:
        self._engine = engine
        self.last_number = last_number
        self.live: dict[str, IntentActor] = {}
        self._finished: OrderedDict[str, IntentActor] = OrderedDict()
        self._by_client_id: dict[str | None, IntentActor] = {}
        self._by_broker_id: dict[str | None, IntentActor] = {}
        self._backlog: list[Fact] = []
        self._forwarded: list[tuple[str, Message]] = []
        self._work = Signal()
        # Nothing is evicted during a load, so what a load reads cannot be older than what was in memory.
        self._lock = anyio.Lock(fast_acquire=True)
        self._loading = False
        self._sought: dict[str, bool] = {}
        """The keys that callers are waiting to have read, each with whether the journal is known to lack it."""
        self.duplicate_executions = 0
        """How many the stream has delivered again. Reconciling reads with overlap on purpose, so it is left out."""
        # One bit for each key's hash. A clear bit proves a key new, which saves most submits a read.
        self._filter = bytearray(_FILTER_BITS // 8)
        self._unfiltered = last_number > 0

    def at_hand(self, key: str) -> IntentActor | None:
        return self.live.get(key) or self._finished.get(key)

    def in_memory(self) -> list[IntentActor]:
        return [*self.live.values(), *self._finished.values()]

    def is_new(self, key: str) -> bool:
        """True only if the journal certainly lacks the key."""
        bit = zlib.crc32(key.encode()) % _FILTER_BITS
        return not (self._unfiltered or self._filter[bit >> 3] >> (bit & 7) & 1)

    def admitted(self, number: int, key: str) -> None:
        self.last_number = number
        self._sought.pop(key, None)
        self._mark(key)

    def _mark(self, key: str) -> None:
        bit = zlib.crc32(key.encode()) % _FILTER_BITS
        self._filter[bit >> 3] |= 1 << (bit & 7)

    async def get(self, key: str) -> IntentActor | None:
        """The actor stays current until the caller next waits."""
        if (actor := self.at_hand(key)) is not None or self.is_new(key):
            return actor
        sought = self._sought
        sought.setdefault(key, False)
        try:
            async with self._lock:
                if self.at_hand(key) is None and not sought.get(key):
                    # One read serves those who wait behind this caller too.
                    keys = {key, *islice(sought, _CHUNK)}
                    await self._load(keys=keys)
                    sought.update((one, self.at_hand(one) is None) for one in keys & sought.keys())
        finally:
            sought.pop(key, None)
        return self.at_hand(key)

    def install(self, progress: Progress) -> IntentActor:
        actor = IntentActor(self._engine, progress)
        for order in progress.orders:
            self._by_client_id[order.client_id or ""] = self._by_broker_id[order.broker_id or ""] = actor
        (self.live if progress.live else self._finished)[progress.intent.key] = actor
        return actor

    def index(self, actor: IntentActor, before: Order | None, order: Order, batch: Batch) -> None:
        number = actor.progress.number
        if before is None and order.client_id is not None and order.client_id not in self._by_client_id:
            self._by_client_id[order.client_id] = actor
            if order.broker_id is None or self._engine.policy.identity.made(order.client_id):
                batch.client_ids.append((order.client_id, number))
        if order.broker_id is not None and order.broker_id not in self._by_broker_id:
            self._by_broker_id[order.broker_id] = actor
            batch.broker_ids.append((order.broker_id, number))

    def place(self, actor: IntentActor) -> None:
        key = actor.progress.intent.key
        if actor.progress.state in LIVE_INTENTS:
            if key not in self.live:
                self.live[key] = actor
                self._finished.pop(key, None)
        else:
            self.live.pop(key, None)
            self._finished[key] = actor
            self._finished.move_to_end(key)
            if len(self._finished) > KEEP_FINISHED + KEEP_FINISHED // 16:
                self._evict()

    def _evict(self) -> None:
        finished = self._finished
        while len(finished) > KEEP_FINISHED and not self._loading:
            actor = next(iter(finished.values()))
            if actor.durable is not actor.progress:
                return
            finished.popitem(last=False)
            actor.evicted = True
            for order in actor.progress.orders:
                self._by_client_id.pop(order.client_id, None)
                self._by_broker_id.pop(order.broker_id, None)

    def owner(self, news: Report | Execution) -> IntentActor | None:
        if actor := self._by_broker_id.get(news.broker_id):
            return actor
        if news.client_id and (actor := self._by_client_id.get(news.client_id)):
            # Where an ID is only a label, a person can copy it onto quite another trade.
            progress = actor.progress
            alike = progress.holding == news.holding or progress.intent.symbol == news.symbol
            return actor if alike and progress.intent.side == news.side else None
        return self._by_broker_id.get(news.replaces) if isinstance(news, Report) and news.replaces else None

    def route(self, news: Fact) -> None:
        if not isinstance(news, Adjustment) and (actor := self.owner(news)):
            if actor.progress.filled and (heard := news.executions if isinstance(news, Report) else (news,)):
                booked = {fill.id for order in actor.progress.orders for fill in order.fills}
                self.duplicate_executions += sum(execution.id in booked for execution in heard)
            actor.receive(news)
        else:
            self._backlog.append(news)
            self._work.wake()

    def poll(self, broker_id: str) -> bool:
        if actor := self._by_broker_id.get(broker_id):
            actor.receive(Poll(broker_id))
        return actor is not None

    def forward(self, key: str, message: Message) -> None:
        self._forwarded.append((key, message))
        self._work.wake()

    async def deliver(self, news: Sequence[Fact], streamed: bool = False) -> None:
        """Take in news that may be old, or about orders that are not in memory or not ours."""
        for start in range(0, len(news), _CHUNK):
            async with self._lock:
                await self._load(news=news[start : start + _CHUNK], streamed=streamed)
            await anyio.lowlevel.checkpoint()

    async def _load(self, *, keys: Collection[str] = (), news: Sequence[Fact] = (), streamed: bool = False) -> None:
        """Called with the lock held."""
        engine, store = self._engine, self._engine.store
        self._evict()
        self._loading = True
        try:
            if counted := [_key(one) for one in news if not isinstance(one, Report)]:
                seen = await store.seen(counted)
                news = [one for one in news if isinstance(one, Report) or _key(one) not in seen]
            strange = [one for one in news if not isinstance(one, Adjustment) and not self.owner(one)]
            if keys or strange:
                made = engine.policy.identity.made
                replaced = {one.replaces for one in strange if isinstance(one, Report) and one.replaces}
                intents, external = await store.find(
                    keys=keys,
                    client_ids={one.client_id for one in strange if one.client_id and made(one.client_id)},
                    broker_ids={one.broker_id for one in strange} | replaced,
                )
                for progress in intents:
                    if self.at_hand(progress.intent.key) is None:
                        self.install(progress)
                engine.external.install(external)
            engine.mailroom.post(self._hand_over, news, streamed)
        finally:
            self._loading = False

    def _hand_over(self, news: Sequence[Fact], streamed: bool) -> None:
        for one in news:
            if isinstance(one, Adjustment):
                self._engine.external.adjust(one)
            elif actor := self.owner(one):
                actor.receive(one)
            else:
                self._engine.external.hear(one, streamed=streamed)

    async def read_external(self, holding: str, since: float) -> None:
        """Bring into memory the external orders that R3 must see."""
        async with self._lock:
            self._engine.external.install(await self._engine.store.external(holding=holding, since=since, limit=2**31))

    async def trim_external(self) -> None:
        async with self._lock:
            self._engine.mailroom.post(self._engine.external.evict)

    async def run(self) -> None:
        while True:
            if not (self._backlog or self._forwarded):
                await self._work.wait()
            backlog, forwarded, self._backlog, self._forwarded = self._backlog, self._forwarded, [], []
            await self.deliver(backlog, streamed=True)
            for key, message in forwarded:
                if actor := await self.get(key):
                    actor.tell(message)

    async def fill_filter(self) -> None:
        """Read the old keys in the background, a little at a time, so that start-up does not wait for history."""
        after = ""
        while self._unfiltered and (page := await self._engine.store.keys(after, 1000)):
            for key in page:
                self._mark(key)
            after = page[-1]
            await anyio.sleep(0.002)
        self._unfiltered = False


def _key(news: Execution | Adjustment) -> ExecutionKey:
    return news.broker_id if isinstance(news, Execution) else "", news.id, news.holding
