"""One host of a venue's REST API: paced reads, and commands that are sent once."""

import math
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import TypeVar, cast

import anyio
import httpx
import msgspec

from tradeonce.actors.errors import LoginNeeded, VenueError
from tradeonce.actors.pacer import READS, Cost, Pacer
from tradeonce.actors.venue import Outcome, Result
from tradeonce.adapters.secrets import Secret
from tradeonce.adapters.wire.redact import redact
from tradeonce.adapters.wire.transport import TIMEOUT, Transport

T = TypeVar("T")

UNREADABLE = (msgspec.DecodeError, ValueError, ArithmeticError, RecursionError)
"""What decoding a broker's bytes can raise."""

SHORT_PAUSE = 0.5
PATIENCE = 3.0


class Reply(msgspec.Struct, frozen=True, gc=False):
    status: int
    headers: Mapping[str, str]
    """By lower-case name."""
    body: bytes


class Client:
    """A venue subclasses this to say how it authenticates and how it reports its limits."""

    throttles: tuple[int, ...] = (429,)
    longest_pause = 300.0
    """A garbled `Retry-After` must not hold cancels back for days."""

    def __init__(
        self, name: str, base: httpx.URL, pacer: Pacer, secrets: Sequence[Secret], *, timeout: float = TIMEOUT
    ) -> None:
        self.name = name
        self.base = base
        self.pacer = pacer
        self.secrets = secrets
        self.skew = 0.0
        """Seconds by which the host's clock leads ours, to about a second."""
        self._timeout = timeout
        self._transport: Transport | None = None
        self._users = 0
        self._date: str | None = None
        self._credentials: list[str] | None = None
        self._headers = httpx.Headers()
        root = str(base).rstrip("/")
        self._url = lru_cache(maxsize=32)(lambda target: httpx.URL(root + target))

    def headers(self) -> Mapping[str, str]:
        """What goes with every request. It is asked again only when a secret has changed."""
        return {}

    def learn(self, reply: Reply) -> None:
        """Tell the pacer what a reply says about the rate limit."""

    def refuses_login(self, reply: Reply) -> bool:
        return reply.status == 401

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        if self._transport is None:
            self._transport = Transport(self.base, timeout=self._timeout)
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                transport, self._transport = self._transport, None
                with anyio.CancelScope(shield=True):
                    await transport.aclose()

    async def command(
        self, method: str, target: str, body: bytes, classify: Callable[[Reply], Outcome | None]
    ) -> Outcome:
        """Send a submit or cancel that is already paid for. A reply that `classify` does not know is unknown (S4)."""
        try:
            reply = await self._exchange(method, target, body)
        except httpx.ConnectError as error:
            return Outcome(Result.NOT_SENT, code="unreachable", reason=self._failure("could not be reached", error))
        except httpx.TransportError as error:
            return Outcome(Result.UNKNOWN, code="no_reply", reason=self._failure("gave no complete reply", error))
        try:
            if outcome := classify(reply):
                return outcome
        except UNREADABLE:
            pass
        status, quoted = reply.status, self.quote(reply)
        if status in self.throttles:
            reason = f"{self.name}'s rate limit was reached"
            return Outcome(Result.THROTTLED, None, "throttled", reason, quoted, self.retry_after(reply))
        if self.refuses_login(reply):
            return Outcome(Result.REJECTED, None, "login_needed", f"{self.name} refused the credentials", quoted)
        reason = f"{self.name}'s reply (HTTP {status}) does not say what became of the request"
        return Outcome(Result.UNKNOWN, None, "server_error" if status >= 500 else "unclear_reply", reason, quoted)

    async def get(self, target: str | Callable[[], str], cost: Cost) -> Reply:
        """A reply of any status. A target that is signed with the time is a function, called after the wait."""
        await self.pacer.take(cost)
        try:
            return await self._exchange("GET", target if isinstance(target, str) else target(), b"")
        except httpx.TransportError as error:
            raise VenueError(self._failure("could not be read", error)) from None

    async def get_patiently(self, target: str, cost: Cost) -> Reply:
        """For a read that a caller's order is waiting on, and that nothing else would repeat if it is throttled."""
        give_up_at = anyio.current_time() + PATIENCE
        while True:
            reply = await self.get(target, cost)
            wait = max(self.pacer.wait(cost, READS), SHORT_PAUSE)
            if reply.status not in self.throttles or anyio.current_time() + wait > give_up_at:
                return reply
            await anyio.sleep(wait)

    def parse(self, reply: Reply, decode: Callable[[bytes], T], what: str) -> T:
        """The content of a successful reply. Anything else raises, naming `what` was being read."""
        if self.refuses_login(reply):
            raise LoginNeeded(f"{self.name} refused the credentials: {self.quote(reply, 200)}")
        if reply.status != 200:
            raise VenueError(f"{self.name} did not give {what}: {self.quote(reply, 200)}")
        try:
            return decode(reply.body)
        except UNREADABLE as error:
            cause = redact(str(error), self.secrets, 200)
        raise VenueError(f"{self.name} gave {what} in a form that cannot be read: {cause}")

    async def read(self, target: str | Callable[[], str], cost: Cost, decode: Callable[[bytes], T], what: str) -> T:
        return self.parse(await self.get(target, cost), decode, what)

    def quote(self, reply: Reply, longest: int = 2000) -> str:
        return redact(f"{reply.status} {reply.body.decode(errors='replace')}".strip(), self.secrets, longest)

    def now(self) -> float:
        """The time by the host's clock."""
        return time.time() + self.skew

    async def _exchange(self, method: str, target: str, body: bytes) -> Reply:
        if self._transport is None:
            raise httpx.ConnectError("the venue is not open")
        credentials = [secret.reveal() for secret in self.secrets]
        if credentials != self._credentials:
            self._headers = httpx.Headers({"user-agent": "tradeonce", **self.headers()}, "ascii")
            self._credentials = credentials
        request = httpx.Request(method, self._url(target), headers=self._headers, stream=httpx.ByteStream(body))
        response = await self._transport.handle_async_request(request)
        # httpx's own accessors would work out encodings that the transport has dealt with already.
        headers = {name.decode(): value.decode() for name, value in response.headers.raw}
        reply = Reply(response.status_code, headers, b"".join(cast(httpx.ByteStream, response.stream)))
        if (date := reply.headers.get("date")) != self._date:
            self._date = date
            if date and (at := _http_date(date)):
                self.skew = at - time.time()
        self.learn(reply)
        if reply.status in self.throttles:
            wait = self.retry_after(reply)
            self.pacer.pause(SHORT_PAUSE if wait is None else wait)
        elif reply.status >= 400 and self.refuses_login(reply):
            for secret in self.secrets:
                secret.expire()
        return reply

    def retry_after(self, reply: Reply) -> float | None:
        """How long a throttled reply asks every request to wait, if it says."""
        text = reply.headers.get("retry-after", "")
        seconds = number(text)
        if seconds is None and (at := _http_date(text)):
            seconds = at - (_http_date(reply.headers.get("date", "")) or time.time())
        return None if seconds is None else min(max(seconds, 0.0), self.longest_pause)

    def _failure(self, what: str, error: Exception) -> str:
        return f"{self.name} at {self.base.netloc.decode()} {what}: {redact(str(error), self.secrets, 300)}"


@contextmanager
def reading(venue: str, what: str) -> Iterator[None]:
    """Around the translation of a reply: what makes no sense in it is a failed read."""
    try:
        yield
    except UNREADABLE as error:
        raise VenueError(f"{venue}: {what} cannot be read: {error}") from None


def number(text: str | None) -> float | None:
    """A header's value, if it is a finite number."""
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _http_date(text: str) -> float | None:
    try:
        at = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return at.replace(tzinfo=at.tzinfo or UTC).timestamp()
