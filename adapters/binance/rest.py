"""Binance's REST host: its clock, signed requests, and what each refusal means (S4)."""

import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import quote, urlencode

import anyio
import httpx

from tradeonce.actors.errors import VenueError
from tradeonce.actors.venue import Outcome, Result
from tradeonce.adapters.binance import models
from tradeonce.adapters.binance.limits import Limits
from tradeonce.adapters.binance.signing import Signer
from tradeonce.adapters.secrets import Secret
from tradeonce.adapters.wire.client import Client, Reply
from tradeonce.adapters.wire.redact import redact

RECV_WINDOW = 5000
SYNC_EVERY = 300.0
SHORTEST_BAN = 120.0

BAD_TIME, BAD_SYMBOL, NO_SUCH_ORDER, ARCHIVED = -1021, -1121, -2013, -2026
BAD_LOGIN = (-1002, -1022, -2014, -2015)
_TOO_MANY_ORDERS, _BY_ENGINE, _NOT_CANCELLED = -1015, -2010, -2011
_THROTTLED = (None, -1003, _TOO_MANY_ORDERS)
_MALFORMED = frozenset((-1013, -1014, -1020, *range(-1199, -1099)))
# Every refusal by the engine has one code, so only the words tell them apart. Err towards looking the order up.
_DUPLICATE = re.compile(r"duplicat|already|in use|unique", re.IGNORECASE)
_CLOCK = "clock_skew"
_RESYNC_WITHIN = 2.0


class Rest(Client):
    throttles = (429, 418)
    # A ban lasts up to three days, and asking meanwhile prolongs it.
    longest_pause = 3 * 86400.0

    def __init__(self, base: httpx.URL, key: Secret, secret: Secret) -> None:
        self.limits = Limits()
        super().__init__("Binance", base, self.limits.pacer, (key, secret))
        self.key = key
        self.sign = Signer(secret)
        self._offset = 0.0
        self._synced_at = -math.inf

    def headers(self) -> Mapping[str, str]:
        return {"X-MBX-APIKEY": self.key.reveal(), "content-type": "application/x-www-form-urlencoded"}

    def refuses_login(self, reply: Reply) -> bool:
        return code(reply) in BAD_LOGIN

    def learn(self, reply: Reply) -> None:
        self.limits.observe(reply.headers, self.now())

    def retry_after(self, reply: Reply) -> float | None:
        wait = super().retry_after(reply)
        if reply.status == 418:
            return SHORTEST_BAN if wait is None else wait
        if code(reply) == _TOO_MANY_ORDERS:
            self.limits.bar_orders(wait or 1.0)
            return None
        return wait

    def now(self) -> float:
        return time.time() + self._offset

    def stamped(self, parameters: str) -> str:
        stamp = f"recvWindow={RECV_WINDOW}&timestamp={int(self.now() * 1000)}"
        return f"{parameters}&{stamp}" if parameters else stamp

    def signed(self, payload: str) -> str:
        signature = self.sign(payload)
        return f"{payload}&signature={signature if signature.isalnum() else quote(signature, safe='')}"

    def doubt_clock(self) -> None:
        self._synced_at = -math.inf

    async def sync_clock(self) -> None:
        """If it is due. The last offset stands when the time cannot be read."""
        if 0 <= time.monotonic() - self._synced_at < SYNC_EVERY:
            return
        with suppress(VenueError):
            theirs = await self.read("/time", self.limits.cost(1), models.time, "its time")
            # Counting from the reply's arrival errs towards the past: Binance allows 5 s that way and 1 s the other.
            self._offset, self._synced_at = theirs.server_time / 1000 - time.time(), time.monotonic()

    async def public(self, path: str, weight: int, **query: object) -> Reply:
        return await self.get(f"{path}?{urlencode(query, quote_via=quote)}", self.limits.cost(weight))

    async def private(self, path: str, weight: int, **query: object) -> Reply:
        """A read that is refused for its timestamp is made once more, by the corrected clock."""
        parameters = urlencode(query, quote_via=quote)
        for _ in range(2):
            await self.sync_clock()
            reply = await self.get(lambda: f"{path}?{self.signed(self.stamped(parameters))}", self.limits.cost(weight))
            if code(reply) != BAD_TIME:
                break
            self.doubt_clock()
        return reply

    async def order(self, method: str, payload: str, taken: Callable[[Reply], Outcome | None]) -> Outcome:
        """Sign `payload` as it stands and send it once. `taken` reads a success."""

        def classify(reply: Reply) -> Outcome | None:
            return taken(reply) if reply.status == 200 else self.refusal(method, reply)

        if method == "POST":
            outcome = await self.command(method, "/order", self.signed(payload).encode(), classify)
        else:
            outcome = await self.command(method, f"/order?{self.signed(payload)}", b"", classify)
        if outcome.code == _CLOCK:
            self.doubt_clock()
            with anyio.move_on_after(_RESYNC_WITHIN):
                await self.sync_clock()
        return outcome

    def refusal(self, method: str, reply: Reply) -> Outcome | None:
        """None leaves it to the rules that all venues share."""
        status, problem = reply.status, models.problem(reply.body)
        said = redact(problem.msg, self.secrets, 300)

        def outcome(result: Result, word: str, reason: str = "") -> Outcome:
            return Outcome(result, None, word, reason or f"Binance said: {said or problem.code}", self.quote(reply))

        if status in self.throttles and problem.code in _THROTTLED:
            return None
        if status == 403 and problem.code is None:
            return outcome(Result.REJECTED, "firewall", "Binance's firewall refused the request (HTTP 403)")
        if status in (400, 401, 403):
            if problem.code in BAD_LOGIN:
                return outcome(Result.REJECTED, "login_needed")
            if problem.code == BAD_TIME:
                return outcome(Result.THROTTLED, _CLOCK)
            if problem.code in _MALFORMED:
                return outcome(Result.REJECTED, "invalid_order")
            if method == "DELETE" and problem.code in (_NOT_CANCELLED, NO_SUCH_ORDER):
                return outcome(Result.REJECTED, "not_cancellable")
            if method == "POST" and problem.code == _BY_ENGINE and said.strip():
                if _DUPLICATE.search(problem.msg):
                    return outcome(Result.DUPLICATE, "duplicate_id")
                return outcome(Result.REJECTED, "insufficient_balance" if "balance" in said else "not_permitted")
        reason = f"Binance's reply (HTTP {status}) does not say what became of the request"
        word = "server_error" if status >= 500 else "unclear_reply"
        return outcome(Result.UNKNOWN, word, f"{reason}: {said}" if said else reason)


def code(reply: Reply) -> int | None:
    """Binance's code for a refusal. A timeout or a server error refuses nothing, whatever its body says."""
    return models.problem(reply.body).code if 400 <= reply.status < 500 and reply.status != 408 else None


def is_absent(reply: Reply) -> bool:
    """Whether the server has no such endpoint, as some that imitate Binance do not."""
    return reply.status in (404, 405, 501) or code(reply) == -1020
