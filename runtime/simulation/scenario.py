"""What a seed draws before it starts: the venue, the limits and the settings."""

from decimal import Decimal
from random import Random
from typing import Any

from msgspec import Struct

from tradeonce.actors.limits import Budget, Limits
from tradeonce.actors.line import BURST
from tradeonce.adapters.simulator import Listing

PRICE = 100


class Scenario(Struct, frozen=True, kw_only=True, repr_omit_defaults=True):
    """The defaults are a plain venue. `broker` and `settings` are keywords of `Broker` and `Runtime`."""

    seed: int = 0
    symbols: tuple[str, ...] = ("AAA",)
    opening: dict[str, int] = {}
    broker: dict[str, Any] = {}
    limits: Limits = Limits()
    settings: dict[str, Any] = {}
    features: frozenset[str] = frozenset()
    lag: float = 1.0
    """How far the venue says that its reads may trail. The storm keeps within it."""
    latency: float = 0.01
    commit_seconds: float = 0.002
    keep_finished: int = 0
    burst: int = BURST


def draw(seed: int, rng: Random) -> Scenario:
    def sometimes(chance: float, *values: Any) -> Any:
        return rng.choice(values) if rng.random() < chance else None

    symbols = ("AAA", "BBB")[: rng.choice((1, 2, 2))]
    limits = Limits(
        max_position=sometimes(0.7, 30, 60, 120),
        max_order_quantity=sometimes(0.2, 15),
        max_open_orders=sometimes(0.15, 3, 6),
        max_gross_notional=sometimes(0.1, 9000),
        max_orders_per_minute=sometimes(0.05, 10),
        max_daily_loss=sometimes(0.05, 50),
        price_band=sometimes(0.1, "0.06"),
        allow_short=sometimes(0.3, True),
        signature_cap=sometimes(0.2, 1),
        run_budget=sometimes(0.1, Budget(orders=8)),
    )
    settings = {
        "presume_absent_after": sometimes(0.3, 5, 12),
        "reconcile_every": sometimes(0.2, 4),
        "max_attempts": sometimes(0.2, 2),
        "max_in_flight": sometimes(0.1, 1),
        "max_queued": sometimes(0.05, 2),
        "request_timeout": sometimes(0.2, 1.5),
    }
    coin = Listing(lot=Decimal("0.01"), always_open=True, fee_rate=Decimal(sometimes(0.4, "0.001") or 0))
    broker = {
        "shorting": rng.random() < 0.7,
        "duplicates": rng.choice(("off", "open", "forever")),
        "partial_fills": rng.choice((0, 0.3, 0.7)),
        "fill_gap": rng.choice((0.02, 0.3, 2)),
        "fees": rng.choice(("adjustment", "execution", "silent")),
        "rate_limit": sometimes(0.2, (10, 1), (20, 5)),
        "listings": {"AAA": Listing(lot=Decimal(1)), "BBB": coin},
    }
    return Scenario(
        seed=seed,
        symbols=symbols,
        opening={symbol: rng.choice((10, 25)) for symbol in symbols if rng.random() < 0.6},
        broker=broker,
        limits=limits,
        settings={name: value for name, value in settings.items() if value is not None},
        features=frozenset(sometimes(0.5, ("oco", "trail")) or ()),
        lag=rng.choice((0.5, 2.0, 5.0)),
        latency=rng.choice((0, 0.01, 0.15)),
        commit_seconds=rng.choice((0.001, 0.01, 0.06)),
        keep_finished=rng.choice((0, 0, 2, 2048)),
        burst=2 if seed % 5 == 4 else BURST,
    )
