"""Kite's REST host: credentials, and what each reply means (S4)."""

import re
from collections.abc import Mapping
from decimal import Decimal

from tradeonce.actors.states import ACKNOWLEDGED
from tradeonce.actors.venue import Outcome, Report, Result, Ticket
from tradeonce.adapters.kite import models
from tradeonce.adapters.wire.client import Client, Reply
from tradeonce.adapters.wire.redact import hide

HEADERS = {"x-kite-version": "3", "content-type": "application/x-www-form-urlencoded"}

# A burst that is slow to arrive would otherwise share Kite's second with the next.
SECOND = 1.15
LIMITS = {
    "orders_a_second": (10, SECOND),
    "orders_a_minute": (400, 60),
    "orders_a_day": (5000, 86400),
    "others": (10, SECOND),
}
SUBMIT = {"orders_a_second": 1, "orders_a_minute": 1, "orders_a_day": 1}
# Kite does not say which limit a cancel counts against.
CANCEL = {"orders_a_second": 1, "orders_a_minute": 1, "others": 1}
READ = {"others": 1}

# Orders have gone live after a 400 in such words.
_IN_DOUBT = re.compile(rb"time[ds]?[\s_-]*out|order[\s_-]*book", re.IGNORECASE)
_REFUSALS = {
    "InputException": "invalid_order",
    "MarginException": "insufficient_funds",
    "HoldingException": "insufficient_quantity",
    "PermissionException": "not_permitted",
    "UserException": "not_permitted",
}
_PLAIN_WORDS = {
    "market_closed": re.compile(r"markets? (is|are) closed|converted to an? after market order", re.IGNORECASE),
    "insufficient_funds": re.compile(r"insufficient (funds|margin)", re.IGNORECASE),
    "insufficient_quantity": re.compile(r"insufficient (stock )?holding", re.IGNORECASE),
}


class Rest(Client):
    def headers(self) -> Mapping[str, str]:
        key, token = self.secrets
        return {**HEADERS, "authorization": f"token {key.reveal()}:{token.reveal()}"}

    def refuses_login(self, reply: Reply) -> bool:
        return _error_type(reply) == "TokenException"

    def submitted(self, ticket: Ticket, variety: str, reply: Reply) -> Outcome | None:
        if reply.status == 200:
            # Registered with the broker only. The order's terms and state come from the book.
            order_id, instrument = str(models.placed(reply.body).order_id), ticket.instrument
            report = Report(
                order_id, ticket.client_id, instrument.symbol, instrument.holding, ticket.intent.side, ACKNOWLEDGED,
                None, Decimal(0), self.now(), detail=variety,
            )  # fmt: skip
            return Outcome(Result.ACCEPTED, report, reply=self.quote(reply))
        if doubt := self._doubt(reply):
            return doubt
        if reply.status == 428:
            advice = "a person must authorise this sale with the depository (CDSL TPIN) in Kite, or sell by hand. "
            return self._said(Result.REJECTED, "person_needed", reply, advice)
        kind, message = _error_type(reply), models.problem(reply.body).message or ""
        code = _REFUSALS.get(kind)
        if code or kind == "OrderException":
            code = next((code for code, words in _PLAIN_WORDS.items() if words.search(message)), code)
        return self._said(Result.REJECTED, code, reply) if code else None

    def cancelled(self, reply: Reply) -> Outcome | None:
        if reply.status == 200 and models.problem(reply.body).status == "success":
            return Outcome(Result.ACCEPTED, reply=self.quote(reply))
        if doubt := self._doubt(reply):
            return doubt
        kind = _error_type(reply)
        if kind in ("InputException", "OrderException"):
            return self._said(Result.REJECTED, "not_cancellable", reply)
        return self._said(Result.REJECTED, _REFUSALS[kind], reply) if kind in _REFUSALS else None

    def _doubt(self, reply: Reply) -> Outcome | None:
        message = (models.problem(reply.body).message or "").encode()
        if _IN_DOUBT.search(reply.body) or _IN_DOUBT.search(message):
            return self._said(Result.UNKNOWN, "timed_out", reply)
        return None

    def _said(self, result: Result, code: str, reply: Reply, advice: str = "") -> Outcome:
        message = hide(models.problem(reply.body).message or f"HTTP {reply.status}", self.secrets, 300)
        return Outcome(result, None, code, f"{advice}Kite said: {message}", self.quote(reply))


def _error_type(reply: Reply) -> str:
    """The kind of a refusal that Kite itself made. A 408 is a timeout, and a 429 asks for the same request later."""
    if not 400 <= reply.status < 500 or reply.status in (408, 429):
        return ""
    problem = models.problem(reply.body)
    return problem.error_type or "" if problem.status in ("error", None) else ""
