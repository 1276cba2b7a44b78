"""The reconciler actor: decides when to read the broker's book, and whether its state is known well enough to trade."""

from __future__ import annotations

import logging
import math
from typing import TYPE_CHECKING

import anyio
from msgspec import Struct

from tradeonce.actors.errors import JournalError, LoginNeeded, VenueError
from tradeonce.actors.gateway import failure
from tradeonce.actors.mailroom import Signal
from tradeonce.actors.passes import Gaps, Passes
from tradeonce.actors.watch import alert_before_forgotten

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine

log = logging.getLogger("tradeonce")

LOOK_AGE = 2.0
_STREAM_WAIT = 2.0
_POLL_WITHOUT_STREAM = 5.0
_BREAKER_TRIPS_AT = 3


class Reconciliation(Struct, frozen=True):
    """How a pass ended. `read` is whether orders, executions and positions were all read."""

    complete: bool
    read: bool
    reason: str = ""


class Reconciler:
    def __init__(self, engine: Engine, last_written_at: float | None, verified: bool) -> None:
        self._engine = engine
        self.passes = Passes(engine, last_written_at)
        self.started = False
        """A pass has ended since start-up. Until then nothing is sent (R1)."""
        self.established = False
        """Nothing has happened since the last pass that could hide a fill. Until then only exits are sent (D2)."""
        self.last_complete = 0
        self.ended = Signal()
        self.verified = verified
        self._verifying = Signal()
        self._begun = 0
        self._trust_from = 1
        self._last = (0, Reconciliation(False, False, "no pass has ended"))
        self._last_ended = -math.inf
        self._failures = 0
        self._due = anyio.current_time() + (_STREAM_WAIT if verified else 0)
        self._not_before = 0.0
        self._look_due = math.inf
        self._look: tuple[float, Gaps] | None = None
        self._look_was_late = False
        self._with_balances = True
        self._asked = Signal()

    def ask_in(self, seconds: float) -> None:
        self._due = min(self._due, anyio.current_time() + seconds)
        self._asked.wake()

    def ask(self) -> None:
        """Reconcile soon, without letting a run of causes use up the rate limit."""
        spacing = 1.0 if min(self._engine.venue.pacer.headroom().values(), default=1.0) > 0.5 else 5.0
        self.ask_in(max(self._last_ended + spacing - anyio.current_time(), 0.0))

    def ask_look(self, full: bool, soon: bool) -> None:
        delay = 0.0 if soon else 1.0
        self._look_due = min(self._look_due, anyio.current_time() + delay)
        self.ask_in(delay if full else math.inf)

    def look(self) -> Gaps | None:
        """Where the broker's positions differed from ours, if they were read for a sale within the last two seconds."""
        return self._look[1] if self._look and anyio.current_time() - self._look[0] <= LOOK_AGE else None

    def forget_look(self) -> None:
        self._look = None

    def next_pass(self, reuse: bool) -> int:
        recent = reuse and self.look() is not None and anyio.current_time() - self._last_ended <= LOOK_AGE
        return self.last_complete if recent and self._last[1].read else self._begun + 1

    def stream_changed(self) -> None:
        self._distrust()
        self.ask_in(0)

    def open_breaker(self, why: str, rest: float) -> None:
        """D2. Only a complete pass closes it, so the probe is a read."""
        self._distrust()
        self._not_before = max(self._not_before, anyio.current_time() + rest)
        self.ask_in(0)
        text = f"the circuit breaker is open, so no new exposure is taken: {why}"
        self._engine.alerts.raise_("breaker", "", text, "check the network and the broker's status page")

    def login_refused(self) -> None:
        """The adapter now reads its credentials again, and they may be another account's (D4)."""
        self._distrust()
        self.verified = False
        self.ask_in(0)

    def _distrust(self) -> None:
        self.established, self._trust_from = False, self._begun + 1

    async def account_verified(self) -> None:
        while not self.verified:
            await self._verifying.wait()

    async def reconcile(self) -> Reconciliation:
        """Run a pass that begins after this call."""
        wanted, self._not_before, self._with_balances = self._begun + 1, 0.0, True
        self.ask_in(0)
        while self._last[0] < wanted:
            await self._engine.wait_for(self.ended)
        return self._last[1]

    async def run(self) -> None:
        engine = self._engine
        while True:
            while (wait := max(min(self._due, self._look_due), self._not_before) - anyio.current_time()) > 0:
                with anyio.move_on_after(wait):
                    await self._asked.wait()
            now = anyio.current_time()
            full, for_sale = self._due <= now or not self.verified, self._look_due < math.inf
            self._look_due = math.inf
            try:
                if not self.verified:
                    await self._verify()
                    continue
                if full:
                    self._begun, self._due = self._begun + 1, math.inf
                # Paging through a large book may take many requests, each of which may wait on the rate limit.
                with anyio.fail_after(engine.settings.read_timeout * (10 if full else 1)):
                    gaps, problem = await self._read(full, for_sale)
            except JournalError:
                raise
            except (VenueError, TimeoutError) as error:
                engine.mailroom.post(self._failed, error, full)
            except Exception as error:
                engine.mailroom.post(self._failed, VenueError(failure(error)), full)
            else:
                engine.mailroom.post(self._succeeded, full, gaps if for_sale else None, problem)
            engine.mailroom.post(alert_before_forgotten, engine)
            await anyio.lowlevel.checkpoint()

    async def _read(self, full: bool, for_sale: bool) -> tuple[Gaps, str | None]:
        if not full:
            return await self.passes.look(), None
        with_balances, self._with_balances = self._with_balances or not for_sale, False
        return await self.passes.full(with_balances)

    async def _verify(self) -> None:
        engine = self._engine
        with anyio.fail_after(engine.settings.read_timeout):
            account = await engine.venue.account()
        if not engine.policy.identity.belongs_to(f"{engine.venue.name} {account}"):
            raise JournalError(
                f"this journal belongs to another broker account than these {engine.venue.name} credentials"
            )
        self.verified, self._due = True, anyio.current_time() + (0 if engine.gateway.connected else _STREAM_WAIT)
        self._verifying.wake()

    def _succeeded(self, full: bool, gaps: Gaps | None, problem: str | None) -> None:
        engine, now = self._engine, anyio.current_time()
        self._failures = 0
        if gaps is not None:
            # A late reply is read again, but only once: a broker that is always slow must still get its exits.
            late = now - self.passes.asked_at > LOOK_AGE
            self._look = (self.passes.answered_at if late and self._look_was_late else self.passes.asked_at, gaps)
            self._look_was_late = late
        if full:
            self._last, self._last_ended = (self._begun, Reconciliation(problem is None, True, problem or "")), now
            self.started, self.last_complete = True, self._begun
            every = engine.settings.reconcile_every
            self.ask_in(every if engine.gateway.connected else min(every, _POLL_WITHOUT_STREAM))
            engine.alerts.clear("login_needed", "", "the broker accepts the credentials")
            if self._begun >= self._trust_from:
                self.established = True
                engine.alerts.clear("breaker", "", "the broker is answering, and its book has been read")
        engine.gateway.wake()
        self.ended.wake()

    def _failed(self, error: Exception, full: bool) -> None:
        engine, why = self._engine, str(error) or "the broker did not answer in time"
        log.warning("the broker's book could not be read: %s", why)
        self._failures += 1
        rest = engine.policy.rng.uniform(0.5, 1) * min(
            0.25 * 2 ** min(self._failures, 8), engine.settings.reconcile_every
        )
        self._not_before = anyio.current_time() + rest
        if isinstance(error, LoginNeeded):
            self.login_refused()
            action = "renew the credentials where the runtime reads them; it reads them again by itself"
            engine.alerts.raise_("login_needed", "", f"the broker refuses the credentials: {why}", action)
        elif self._failures >= _BREAKER_TRIPS_AT:
            self.open_breaker(f"{self._failures} readings of the broker's book in a row failed: {why}", rest)
        if full:
            self._begun += self._last[0] == self._begun
            self._last = (self._begun, Reconciliation(False, False, why))
        self.ask_in(0 if full or not self.established else math.inf)
        engine.gateway.wake()
        self.ended.wake()

    @property
    def attempted(self) -> bool:
        return self._last[0] > 0
