"""Alpaca's REST hosts: credentials, rate limits, and what each reply means (S4)."""

import math
import re
from collections.abc import Mapping

import msgspec

from tradeonce.actors.venue import Outcome, Result
from tradeonce.adapters.alpaca import facts, models
from tradeonce.adapters.wire.client import Client, Reply, number
from tradeonce.adapters.wire.redact import hide

LIMIT = "requests"
ONE_REQUEST = {LIMIT: 1}
REQUESTS_A_MINUTE = 200

_NOT_FOUND = 40410000
_MALFORMED = (40010000, 40010001)
_UNPROCESSABLE = 42210000
_FORBIDDEN = range(40310000, 40320000)
# A malformed order has the same code, so only the words tell them apart. Err towards looking the order up.
_DUPLICATE = re.compile(r"unique|duplicate|client.?order.?id.{0,200}(already|exist|in use|taken)", re.IGNORECASE)

_encode = msgspec.json.Encoder().encode


class Rest(Client):
    _window: tuple[str | None, str | None] = (None, None)
    _longest_wait = 1.0

    def headers(self) -> Mapping[str, str]:
        key, secret = self.secrets
        return {
            "APCA-API-KEY-ID": key.reveal(),
            "APCA-API-SECRET-KEY": secret.reveal(),
            "content-type": "application/json",
        }

    def refuses_login(self, reply: Reply) -> bool:
        if reply.status == 403:
            return models.problem(reply.body) == models.Problem(None, "forbidden.")
        return reply.status == 401

    def learn(self, reply: Reply) -> None:
        window = reply.headers.get("x-ratelimit-limit"), reply.headers.get("x-ratelimit-reset")
        limit, remaining = number(window[0]), number(reply.headers.get("x-ratelimit-remaining"))
        if limit is None or limit < 1:
            return
        if window == self._window and (remaining is None or remaining > limit / 2):
            return  # With this much to spare, our own count will do.
        self._window = window
        resets_in = (number(window[1]) or 0) - self.now()
        self.pacer.set_limit(LIMIT, int(limit), self._period(limit, resets_in))
        if remaining is not None:
            self.pacer.observe(LIMIT, int(limit - min(max(remaining, 0), limit)), resets_in)

    def _period(self, limit: float, resets_in: float) -> float:
        """No header names it. A limit below Alpaca's own may be for less than a minute: take the longest wait seen."""
        if limit >= REQUESTS_A_MINUTE or resets_in < -2:
            return 60
        self._longest_wait = min(max(self._longest_wait, math.ceil(resets_in)), 60)
        return self._longest_wait

    def submitted(self, client_id: str, reply: Reply) -> Outcome | None:
        status = reply.status
        if status in (200, 201):
            order = models.order(reply.body)
            if order.client_order_id != client_id:
                return None
            # Only the fields that we read are kept, and none of them describes the account.
            kept = hide(f"{status} {_encode(order).decode()}", self.secrets)
            if order.lacks_its_stop:
                return Outcome(Result.UNKNOWN, None, "unclear_reply", "Alpaca's reply leaves out the linked stop", kept)
            return Outcome(Result.ACCEPTED, facts.report(order), reply=kept)
        if status not in (400, 403, 409, 422):
            return None
        problem = models.problem(reply.body)
        if _DUPLICATE.search(problem.message):
            return self._refusal(Result.DUPLICATE, "duplicate_id", reply)
        if status == 403 and problem.code is not None and problem.code in _FORBIDDEN:
            return self._refusal(Result.REJECTED, "not_permitted", reply)
        if status == 422 and (problem.code == _UNPROCESSABLE or (problem.code in _MALFORMED and problem.message)):
            return self._refusal(Result.REJECTED, "invalid_order", reply)
        return None

    def cancelled(self, reply: Reply) -> Outcome | None:
        if reply.status in (200, 204):
            return Outcome(Result.ACCEPTED, reply=str(reply.status))
        if reply.status == 422 and models.problem(reply.body).message:
            return self._refusal(Result.REJECTED, "not_cancellable", reply)
        if is_missing(reply):
            return self._refusal(Result.REJECTED, "unknown_order", reply)
        return None

    def _refusal(self, result: Result, code: str, reply: Reply) -> Outcome:
        message = hide(models.problem(reply.body).message, self.secrets, 300)
        return Outcome(result, None, code, f"Alpaca said: {message or reply.status}", self.quote(reply))


def is_missing(reply: Reply) -> bool:
    """Whether Alpaca itself says that the order does not exist. A proxy's 404, or a wrong path's, says nothing."""
    if reply.status != 404:
        return False
    problem = models.problem(reply.body)
    return problem.code == _NOT_FOUND and not re.search("endpoint|route", problem.message, re.IGNORECASE)
