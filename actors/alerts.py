"""Durable alerts: each cause is raised once, and has one all-clear."""

import logging
from collections.abc import Callable

from tradeonce.actors.journal import Journal
from tradeonce.actors.records import Alert, AllClear

log = logging.getLogger("tradeonce")

NOTICES = frozenset({"overfill", "turned_up", "late_fill", "second_order", "person_needed", "exit_failed"})
"""Codes of alerts about something that has already happened. They stand until an operator dismisses them."""


class Alerts:
    def __init__(self, journal: Journal, now: Callable[[], float]) -> None:
        self._journal = journal
        self._now = now
        self.active = journal.facts("alert:", Alert)

    def raise_(
        self,
        code: str,
        about: str,
        text: str,
        action: str,
        *,
        key: str | None = None,
        symbol: str | None = None,
        client_id: str | None = None,
    ) -> None:
        name = _name(code, about)
        if name not in self.active:
            alert = self.active[name] = Alert(name, code, text, action, self._now(), key, symbol, client_id)
            self._journal.set(f"alert:{name}", alert)
            self._journal.record(alert)
            fields = {"alert": name, "key": key, "client_id": client_id}
            log.warning("%s. Next: %s", text, action, extra=fields)

    def clear(self, code: str, about: str, text: str) -> None:
        if alert := self.active.pop(_name(code, about), None):
            self._journal.set(f"alert:{alert.name}", None)
            self._journal.record(AllClear(alert.name, code, text, alert.since))
            log.info("all clear: %s", text, extra={"alert": alert.name, "key": alert.key, "client_id": alert.client_id})


def _name(code: str, about: str) -> str:
    return f"{code}:{about}" if about else code
