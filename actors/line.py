"""Lets a burst of new intents in a commit's worth at a time, so that no cancel, reply or refusal waits for it all."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

import anyio

from tradeonce.actors.intent import Intent
from tradeonce.actors.mailroom import Restarting, Signal

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine

BURST = 256


class Line:
    """Nothing is recorded of those who wait here."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._waiting: deque[anyio.Event] = deque()
        self._joined = Signal()

    def holds(self, intent: Intent) -> bool:
        """An exit never waits. Nor does an intent with a deadline of its own, which would start to run late."""
        busy = self._waiting or self._engine.journal.backlog >= BURST
        return bool(busy) and not intent.reduce_only and intent.deadline is None

    async def wait(self) -> None:
        engine = self._engine
        if not engine.journal.closed:
            engine.admission.refuse_if_full(engine.gateway.queued + len(self._waiting))
            turn = anyio.Event()
            self._waiting.append(turn)
            self._joined.wake()
            await turn.wait()
        if engine.journal.closed:
            raise Restarting

    async def run(self) -> None:
        while True:
            while not self._waiting:
                await self._joined.wait()
            if syncing := self._engine.journal.syncing():
                await syncing.wait()
            self._let_in(BURST)
            await anyio.lowlevel.checkpoint()

    def close(self) -> None:
        self._let_in(len(self._waiting))

    def _let_in(self, most: int) -> None:
        for _ in range(min(most, len(self._waiting))):
            self._waiting.popleft().set()
