"""Keeps one account running, whatever becomes of its broker, its journal or the other accounts."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

import anyio

from tradeonce.actors.engine import Engine
from tradeonce.actors.errors import JournalInUse, LoginNeeded, TradeonceError
from tradeonce.actors.records import Alert, AllClear, Entry
from tradeonce.adapters.stores import JournalUnreachable
from tradeonce.daemon import inside
from tradeonce.daemon.baseline import WINDOW, Baseline, Window, judge
from tradeonce.daemon.config import Account, Alerting, SecretMissing
from tradeonce.daemon.delivery import Courier, Outbox
from tradeonce.daemon.logs import ACCOUNT
from tradeonce.daemon.served import Served
from tradeonce.embedded import Runtime

log = logging.getLogger("tradeonce")

STANDBY_POLL = 0.25
_FIRST_REST, _LONGEST_REST = 0.5, 30.0
_STEADY = 60.0
_JUDGE_EVERY = 10.0


class Host:
    def __init__(self, account: Account, alerting: Callable[[], Alerting]) -> None:
        self.account = account
        self.served = Served(account.name, account.venue)
        self.tried = anyio.Event()
        self.error: Exception | None = None
        """Why the account is not running."""
        self._alerting = alerting
        # With the journal out of reach there is nowhere to store this alert, so it has a courier of its own.
        self._courier = self._new_courier()
        self._alert: Alert | None = None
        self._runtime: Runtime | None = None
        self._fingerprint = b""
        self._attempt = anyio.CancelScope()
        self._stopping = False

    def update(self, account: Account) -> None:
        """Limits apply at once. Any other change, and a failed account, take a drain and a fresh start."""
        self.account = account
        if self._runtime is not None:
            self._runtime.set_limits(account.limits)
        with suppress(SecretMissing):
            if self.error is not None or account.fingerprint() != self._fingerprint:
                self._leave("it is restarting with a new config")

    def stop(self) -> None:
        self._stopping = True
        self._leave("the daemon is stopping")

    def _leave(self, why: str) -> None:
        self.served.lose("starting", "restarting", why)
        self._attempt.cancel()

    async def run(self) -> None:
        ACCOUNT.set(self.account.name)
        rest = _FIRST_REST
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._courier.run)
            while not self._stopping:
                began = anyio.current_time()
                with anyio.CancelScope() as self._attempt:
                    try:
                        await self._run_once()
                    except Exception as error:
                        self._failed(error)
                    rest = _FIRST_REST if anyio.current_time() - began > _STEADY else min(2 * rest, _LONGEST_REST)
                    rest = _FIRST_REST if self.served.standby else rest
                    await anyio.sleep(STANDBY_POLL if self.served.standby else rest)
            tasks.cancel_scope.cancel()

    async def _run_once(self) -> None:
        account, served, courier = self.account, self.served, self._new_courier()
        self._fingerprint, venue = account.fingerprint(), account.make_venue()
        served.venue, served.live = account.venue, venue.live
        runtime = self._runtime = Runtime(account.store(), venue, limits=account.limits, **account.settings)
        runtime.observe(served.observe)
        async with runtime:
            served.hold(runtime)
            self.error = None
            self.tried.set()
            self._all_clear("the account is running")
            log.info("running on %s, with %s money", account.venue, "real" if venue.live else "no real")
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._watch, runtime, courier)
                with suppress(Exception):  # Leaving the runtime raises it, outside the task group.
                    await runtime.stopped()
                tasks.cancel_scope.cancel()

    async def _watch(self, runtime: Runtime, courier: Courier) -> None:
        def hear(entries: list[Entry]) -> None:
            for entry in entries:
                for record in entry.records if entry.key is None else ():
                    if isinstance(record, Alert | AllClear):
                        courier.add(record)

        def restore(engine: Engine) -> Baseline:
            boxes = engine.journal.facts("outboxes", dict[str, Outbox]).get("", {})
            courier.restore(boxes, list(engine.alerts.active.values()))
            runtime.observe(hear)
            return engine.journal.facts("baseline", Baseline).get("", Baseline())

        async def save(boxes: dict[str, Outbox]) -> None:
            with suppress(TradeonceError):
                await inside.turn(runtime, lambda engine: engine.journal.set("outboxes", boxes))

        try:
            usual = await inside.turn(runtime, restore)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(courier.run, save)
                with suppress(TradeonceError):
                    await self._compare_with_baseline(runtime, usual)
        except TradeonceError as error:
            log.warning("alerts are not being delivered: %s", error)

    async def _compare_with_baseline(self, runtime: Runtime, usual: Baseline) -> None:
        meter = self.served.meter
        while True:
            await anyio.sleep(_JUDGE_EVERY)
            if meter.window.sent >= WINDOW:
                (usual, found), meter.window = judge(usual, meter.window), Window()
                await inside.turn(runtime, _record_departures, usual, found)

    def _new_courier(self) -> Courier:
        return Courier(self.account.name, self._alerting, self.served.meter.counters["webhook_failures"].inc)

    def _failed(self, error: Exception) -> None:
        ours, was_standby = isinstance(error, TradeonceError), self.served.standby
        # Only our own errors are known to be free of secrets.
        reason = str(error) if ours else f"an unexpected {type(error).__name__}"
        self.error, self._runtime = error, None
        self.tried.set()
        if isinstance(error, JournalInUse) and self.account.shared:
            self.served.lose("standby", "standby", "another daemon leads it")
            self._all_clear("another daemon leads the account")
            if not was_standby:
                log.info("standing by: %s", reason)
            return
        if isinstance(error, JournalUnreachable):
            self.served.lose("standby", "standby", reason)
        else:
            self.served.lose("failed", error.code if isinstance(error, TradeonceError) else "crashed", reason)
        if self._alert is None:
            text = f"the account is not running, so nothing is sent and its resting orders are not watched: {reason}"
            action = "mend the cause, which `tradeonce doctor` checks; the daemon keeps trying by itself"
            code = "login_needed" if isinstance(error, LoginNeeded) else "account_down"
            self._alert = Alert("account_down", code, text, action, time.time())
            self._courier.add(self._alert)
            log.error("%s. Next: %s", text, action, extra={"alert": "account_down"}, exc_info=None if ours else error)

    def _all_clear(self, text: str) -> None:
        if alert := self._alert:
            self._alert = None
            self._courier.add(AllClear(alert.name, alert.code, text, alert.since))
            log.info("all clear: %s", text, extra={"alert": alert.name})


def _record_departures(engine: Engine, usual: Baseline, found: dict[str, str | None]) -> None:
    engine.journal.set("baseline", usual)
    action = "check the network and the broker's status page; `tradeonce halt` stops new exposure meanwhile"
    for code, evidence in found.items():
        if evidence:
            engine.alerts.raise_(code, "", evidence, action)
        else:
            engine.alerts.clear(code, "", f"the {code.replace('_', ' ')} of submissions is back to normal")
