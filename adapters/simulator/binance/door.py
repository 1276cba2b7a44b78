"""What Binance checks before a request reaches its engine: the key, the signature, the time and the limits."""

import hmac
import re
from base64 import b64decode
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal

from tradeonce.adapters.simulator.binance.views import Json
from tradeonce.adapters.simulator.broker import Broker
from tradeonce.adapters.simulator.records import Refusal

Params = Mapping[str, str]

_UNLIMITED = 10**9
_BAN = 120.0
_GRACE = 1.0


class Throttled(Refusal):
    def __init__(self, code: str, reason: str, seconds: float) -> None:
        super().__init__(code, reason)
        self.seconds = seconds


def required(params: Params, name: str) -> str:
    if not params.get(name):
        raise Refusal("missing", f"Mandatory parameter '{name}' was not sent, was empty/null, or malformed.")
    return params[name]


def matching(params: Params, name: str, pattern: str) -> str | None:
    if name in params and not re.fullmatch(pattern, params[name], re.ASCII):
        raise Refusal("illegal", f"Illegal characters found in parameter '{name}'; legal range is '^{pattern}$'.")
    return params.get(name)


def integer(params: Params, name: str) -> int | None:
    found = matching(params, name, r"\d{1,20}")
    return None if found is None else int(found)


def decimal(params: Params, name: str) -> Decimal | None:
    found = matching(params, name, r"\d{1,12}(\.\d{1,20})?")
    if found and len(found.partition(".")[2].rstrip("0")) > 8:
        raise Refusal("precision", f"Parameter '{name}' has too much precision.")
    return None if found is None else Decimal(found)


class Door:
    """`secret` is an HMAC secret or an Ed25519 public key in PEM form.

    Binance's documented limits apply if the broker has a `rate_limit`, which itself counts raw requests.
    """

    def __init__(self, broker: Broker, key: str | None, secret: str | None) -> None:
        self._broker = broker
        self._key = key
        self._secret = secret
        self.weight_limit = 6000 if broker.rate_limit else _UNLIMITED
        self.order_limit = 50 if broker.rate_limit else _UNLIMITED
        self.banned_until = 0.0
        self._windows: dict[int, float] = {}
        self._used = Counter[int]()
        self._warned_at: float | None = None

    def check_signature(self, key: str | None, payload: bytes, signature: str) -> None:
        if not key:
            raise Refusal("no_key", "API-key format invalid.")
        if self._key not in (None, key):
            raise Refusal("bad_key", "Invalid API-key, IP, or permissions for action.")
        if self._secret is not None and not _verifies(self._secret, payload, signature):
            raise Refusal("bad_signature", "Signature for this request is not valid.")

    def check_time(self, params: Params) -> None:
        required(params, "timestamp")
        stamp, window = integer(params, "timestamp") or 0, decimal(params, "recvWindow") or 5000
        age = self._broker.clock.now() * 1000 - (stamp / 1000 if stamp > 10**15 else stamp)
        if window > 60_000:
            raise Refusal("window", "recvWindow must be less than 60000.")
        if age <= -1000:
            raise Refusal("bad_time", "Timestamp for this request was 1000ms ahead of the server's time.")
        if age > float(window):
            raise Refusal("bad_time", "Timestamp for this request is outside of the recvWindow.")

    def weigh(self, weight: int) -> None:
        now, used = self._broker.clock.now(), self._spend(60, weight)
        if used <= self.weight_limit:
            self._warned_at = None
        elif self._warned_at is None:
            self._warned_at = now
        elif now > max(self._warned_at + _GRACE, self.banned_until):
            self.banned_until = now + _BAN
        if now < self.banned_until:
            reason = f"Way too much request weight used; IP banned until {int(self.banned_until * 1000)}."
            raise Throttled("banned", reason, self.banned_until - now)
        if used > self.weight_limit:
            raise Throttled("throttled", "Too much request weight used.", 60 - now % 60)

    def count_order(self) -> None:
        if self._spend(10, 0) >= self.order_limit:
            reason = f"Too many new orders; current limit is {self.order_limit} orders per 10 SECOND."
            raise Throttled("too_many_orders", reason, 10 - self._broker.clock.now() % 10)
        self._spend(10, 1)

    def usage(self) -> dict[str, str]:
        return {"x-mbx-used-weight-1m": str(self._spend(60, 0)), "x-mbx-order-count-10s": str(self._spend(10, 0))}

    def limits(self) -> list[Json]:
        limits = [("REQUEST_WEIGHT", "MINUTE", 1, self.weight_limit), ("ORDERS", "SECOND", 10, self.order_limit)]
        if raw := self._broker.rate_limit:
            limits.append(("RAW_REQUESTS", "SECOND", max(round(raw[1]), 1), raw[0]))
        return [dict(zip(("rateLimitType", "interval", "intervalNum", "limit"), one, strict=True)) for one in limits]

    def _spend(self, seconds: int, units: int) -> int:
        if (window := self._broker.clock.now() // seconds) != self._windows.get(seconds):
            self._windows[seconds], self._used[seconds] = window, 0
        self._used[seconds] += units
        return self._used[seconds]


def _verifies(secret: str, payload: bytes, signature: str) -> bool:
    if not secret.startswith("-----BEGIN"):
        return hmac.new(secret.encode(), payload, "sha256").hexdigest() == signature.lower()

    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        key = load_pem_public_key(secret.encode())
        if isinstance(key, Ed25519PublicKey):
            key.verify(b64decode(signature, validate=True), payload)
    except (InvalidSignature, ValueError):
        return False
    return isinstance(key, Ed25519PublicKey)
