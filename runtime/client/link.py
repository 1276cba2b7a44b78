"""Getting one answer from whichever daemon leads the account, and saying what is known when none comes."""

import os
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import anyio
import httpx
import msgspec
import pyqwest

from tradeonce.actors.errors import InvalidInput, KeyConflict, NotRunning, Refused, TradeonceError, UnknownKey
from tradeonce.adapters.secrets import Secret
from tradeonce.adapters.wire.address import address, is_loopback, proxy_for
from tradeonce.adapters.wire.transport import CONNECT_TIMEOUT, IDLE_LOOPBACK
from tradeonce.routes import Problem, Unauthorized, UnknownAccount

_T = TypeVar("_T")

BROKEN = (
    OSError,
    pyqwest.ReadError,
    pyqwest.WriteError,
    pyqwest.RemoteProtocolError,
    msgspec.DecodeError,
    RuntimeError,
)
"""What a connection that fails, or a reply that is cut short, raises."""

_READING_THE_BOOK = 90.0
_LONGEST_PAUSE = 0.5
# Each of these can also come from a daemon that stopped, or lost the lead, in the middle of the call.
_PASSING = ("standby", "not_running", "journal_error", "journal_in_use")
# These would be the answer to an earlier copy of the request too. No other error says what became of one.
_SETTLING = (InvalidInput, KeyConflict, UnknownKey, Refused)


class Unreachable(NotRunning):
    """No daemon would take the call. Nothing changed."""

    code = "unreachable"


class OutcomeUnknown(TradeonceError):
    """The call may have taken effect. Ask again with `key`; a new key could trade twice."""

    code = "outcome_unknown"

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class Unanswered(Exception):
    """A reply that is no answer, such as a proxy's 502."""


class Address:
    """`http(s)://host:port`, or `unix:PATH`."""

    def __init__(self, text: str) -> None:
        unix = isinstance(text, str) and text.startswith("unix:")
        self.socket = os.path.expanduser(text.removeprefix("unix:").removeprefix("//")) if unix else None
        self._url = httpx.URL("http://localhost") if unix else address("the daemon's address", text)
        self.root = str(self._url).rstrip("/")
        self.name = text if unix else self.root
        self.is_local = is_loopback(self._url)

    def pool(self, ca: bytes | None, timeout: float | None) -> pyqwest.HTTPTransport:
        secure = self._url.scheme == "https"
        # pyqwest reads the environment itself unless given a proxy, so "none" is a rule that never matches.
        direct = pyqwest.Proxy("http://127.0.0.1:1", scheme="http" if secure else "https")
        return pyqwest.HTTPTransport(
            uds=self.socket,
            proxy=None if self.socket else proxy_for(self._url) or direct,
            tls_ca_cert=ca,
            tls_include_system_certs=secure and ca is None,
            http_version=pyqwest.HTTPVersion.HTTP1,
            follow_redirects=False,
            timeout=timeout,
            connect_timeout=CONNECT_TIMEOUT if timeout is None else min(CONNECT_TIMEOUT, timeout / 2),
            pool_idle_timeout=IDLE_LOOPBACK,
            pool_max_idle_per_host=256,
            use_system_dns=True,
            enable_otel=False,
        )


class Line:
    """The connections to one daemon. A timeout belongs to a pool, which costs far less than a cancel scope a call."""

    def __init__(self, where: Address, ca: bytes | None, timeout: float) -> None:
        self.root, self.name = where.root, where.name
        self.pools = [where.pool(ca, seconds) for seconds in (timeout, timeout + _READING_THE_BOOK, None)]
        self.quick, self.slow, self.endless = (
            pyqwest.Client(self.pools[0]),
            pyqwest.Client(self.pools[1]),
            self.pools[2],
        )


class Link:
    def __init__(
        self, addresses: Sequence[Address], token: Secret, ca: bytes | None, timeout: float, retry_for: float
    ) -> None:
        self._lines = [Line(where, ca, timeout) for where in addresses]
        self._leader = 0
        self._token = token
        self._headers = "", pyqwest.Headers()
        self._retry_for = retry_for

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            for pool in (pool for line in self._lines for pool in line.pools):
                await pool.aclose()

    @property
    def headers(self) -> pyqwest.Headers:
        if (token := self._token.reveal()) != self._headers[0]:
            fields = {"authorization": f"Bearer {token}", "content-type": "application/json"}
            self._headers = token, pyqwest.Headers(fields.items())
        return self._headers[1]

    async def ask(
        self,
        attempt: Callable[[Line], Awaitable[_T]],
        unknown: Callable[[str], OutcomeUnknown] | None = None,
        *,
        repeatable: bool = True,
    ) -> _T:
        """Try each address in turn until one answers. A call that changes something gives `unknown`, its error."""
        causes: dict[str, str] = {}
        doubt, give_up_at, tries, strangers = False, None, 0, set()
        while True:
            index = self._leader
            line = self._lines[index]
            try:
                return await attempt(line)
            except TradeonceError as error:
                cause = f"answered: {error}"
                if isinstance(error, Unauthorized):
                    self._token.expire()
                elif isinstance(error, UnknownAccount):
                    strangers.add(index)
                if error.code in _PASSING:
                    doubt = True
                elif not isinstance(error, UnknownAccount) or len(strangers) == len(self._lines):
                    if doubt and unknown and not isinstance(error, _SETTLING):
                        raise unknown(f"its first reply was lost, and then {line.name} {cause}") from None
                    raise
            except (*BROKEN, Unanswered) as error:
                # Exactly these two mean that no connection was made. A subclass such as a reset would not.
                unsent = type(error) in (ConnectionError, pyqwest.ConnectTimeout)
                doubt |= not unsent
                detail = self._token.hide(str(error).rpartition(": ")[2]) or "timed out"
                cause = f"{'could not be reached' if unsent else 'gave no answer'} ({detail})"
            causes[line.name], tries = cause, tries + 1
            if self._leader == index:
                self._leader = (index + 1) % len(self._lines)
            give_up_at = give_up_at or anyio.current_time() + self._retry_for
            rounds, in_round = divmod(tries, len(self._lines))
            if (doubt and not repeatable) or (not in_round and anyio.current_time() >= give_up_at):
                story = "; ".join(f"{name} {cause}" for name, cause in causes.items())
                if doubt and unknown:
                    raise unknown(story)
                raise Unreachable(f"no daemon took the call, which changed nothing: {story}")
            if not in_round:
                await anyio.sleep(min(0.02 * 2 ** min(rounds, 8), _LONGEST_PAUSE) * random.uniform(0.5, 1))


def failure(status: int, body: bytes) -> Exception:
    """The error in a reply that is no success."""
    try:
        error = msgspec.json.decode(body, type=Problem).error()
    except msgspec.DecodeError:
        if status < 500:
            return TradeonceError(f"the reply, HTTP {status}, is not a tradeonce daemon's; check the address")
        return Unanswered(f"HTTP {status}")
    return Unanswered(f"HTTP {status}") if status >= 500 and type(error) is TradeonceError else error
