"""One account as the API sees it: its runtime while there is one, and otherwise why not."""

import logging

from tradeonce.actors.engine import Engine
from tradeonce.actors.errors import NotRunning
from tradeonce.actors.records import Entry, Transition
from tradeonce.actors.states import UNKNOWN
from tradeonce.daemon import inside
from tradeonce.daemon.logs import log, log_move
from tradeonce.daemon.metrics import Meter
from tradeonce.daemon.tickets import Tickets
from tradeonce.embedded import Runtime
from tradeonce.routes import AccountState, Standby


class Served:
    def __init__(self, name: str, venue: str, live: bool = False) -> None:
        self.name, self.venue, self.live = name, venue, live
        self.meter = Meter(name)
        self._runtime: Runtime | None = None
        self.lose("starting", "starting", "it is starting")

    def hold(self, runtime: Runtime) -> None:
        self._runtime, self.tickets = runtime, Tickets(runtime)
        self.meter.follow(self.engine)

    def lose(self, state: str, code: str, reason: str) -> None:
        self._runtime, self._down = None, (state, code, reason)

    def observe(self, entries: list[Entry]) -> None:
        self.meter.observe(self.engine, entries)
        if log.isEnabledFor(logging.DEBUG):
            for entry in entries:
                for record in entry.records:
                    if isinstance(record, Transition) and UNKNOWN not in (record.before, record.after):
                        log_move(logging.DEBUG, entry.key, record)

    @property
    def engine(self) -> Engine | None:
        return inside.engine(self._runtime) if self._runtime else None

    @property
    def standby(self) -> bool:
        return self._runtime is None and self._down[0] == "standby"

    def runtime(self) -> Runtime:
        if self._runtime is not None:
            return self._runtime
        error = (Standby if self.standby else NotRunning)(f"the account {self.name} is not served: {self._down[2]}")
        if self._down[1] == "login_needed":
            error.code = "login_needed"
        raise error

    def state(self) -> AccountState:
        about = (self.name, self.venue, self.live)
        if self._runtime is None:
            return AccountState(*about, self._down[0], False, *self._down[1:])
        if (engine := self.engine) is None or engine.leaving:
            return AccountState(*about, "starting", False, "restarting", "its actors are stopping or restarting")
        if engine.reconciler.established:
            return AccountState(*about, "running", True)
        if alert := engine.alerts.active.get("login_needed") or engine.alerts.active.get("breaker"):
            return AccountState(*about, "running", False, alert.code, alert.text)
        return AccountState(*about, "running", False, "reconciling", "the broker's book is being read")
