"""Binance's rate limits: request weight, request count and order count, each in windows aligned to its clock."""

from collections.abc import Mapping, Sequence

from tradeonce.actors.pacer import Cost, Pacer
from tradeonce.adapters.binance.models import RateLimit
from tradeonce.adapters.wire.client import number

_WEIGHT, _ORDERS, _REQUESTS = "REQUEST_WEIGHT", "ORDERS", "RAW_REQUESTS"
_NAMES = {_WEIGHT: "weight", _ORDERS: "orders", _REQUESTS: "requests"}
_HEADERS = {_WEIGHT: "x-mbx-used-weight", _ORDERS: "x-mbx-order-count"}
_SECONDS = {"SECOND": 1, "MINUTE": 60, "HOUR": 3600, "DAY": 86400}
_DOCUMENTED = (
    RateLimit(_WEIGHT, "MINUTE", 6000),
    RateLimit(_ORDERS, "SECOND", 50, 10),
    RateLimit(_ORDERS, "DAY", 160_000),
)
_BARRED, _ENDLESS = "orders_refused", 10**12


class Limits:
    """Starts from the documented limits. The two costs are changed in place."""

    def __init__(self) -> None:
        self.pacer = Pacer()
        self.submit_cost: dict[str, int] = {}
        self.cancel_cost: dict[str, int] = {}
        self._kinds: dict[str, str] = {}
        self._reported: list[tuple[str, str, int, int]] = []
        self._observed_at = 0.0
        self.adopt(_DOCUMENTED)

    def adopt(self, limits: Sequence[RateLimit]) -> None:
        self._kinds, self._reported = {}, []
        for one in limits:
            kind, seconds = one.rate_limit_type, _SECONDS.get(one.interval, 0) * one.interval_num
            if kind in _NAMES and seconds > 0 and one.limit > 0:
                span = f"{one.interval_num}{one.interval[0].lower()}"
                name = f"{_NAMES[kind]}_{span}"
                self.pacer.set_limit(name, one.limit, seconds)
                self._kinds[name] = kind
                if kind in _HEADERS:
                    self._reported.append((f"{_HEADERS[kind]}-{span}", name, one.limit, seconds))
        self.submit_cost.clear()
        self.submit_cost |= dict.fromkeys((*self._kinds, _BARRED), 1)
        self.cancel_cost.clear()
        self.cancel_cost |= self.cost(1)

    def cost(self, weight: int) -> Cost:
        return {name: weight if kind == _WEIGHT else 1 for name, kind in self._kinds.items() if kind != _ORDERS}

    def observe(self, headers: Mapping[str, str], now: float) -> None:
        """Other programs on this address or account spend from the same limits."""
        if due := abs(now - self._observed_at) >= 1:
            self._observed_at = now
        for header, name, capacity, seconds in self._reported:
            used = number(text) if (text := headers.get(header)) else None
            # Just after a window has turned, the count may still be the last one's.
            if used and (due or used > capacity / 2) and (elapsed := now % seconds) > min(1, seconds / 10):
                self.pacer.observe(name, int(min(max(used, 0), capacity)), seconds - elapsed)

    def bar_orders(self, seconds: float) -> None:
        """Too many orders is no reason to hold back cancels and reads."""
        self.pacer.set_limit(_BARRED, _ENDLESS, seconds)
        self.pacer.observe(_BARRED, _ENDLESS, seconds)
