"""The orders that every side of a benchmark places."""

import random
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

# At these prices every one of `orders` trades at once.
MARKET = {f"S{n}": 5 for n in range(100)}


class Order(NamedTuple):
    key: str
    symbol: str
    quantity: int
    price: str


def orders(count: int, symbols: int = 100, seed: int = 1) -> list[Order]:
    rng = random.Random(seed)
    return [
        Order(f"order-{n}", f"S{rng.randrange(symbols)}", rng.randint(1, 100), f"{rng.uniform(10, 200):.2f}")
        for n in range(count)
    ]


def resting(count: int) -> list[Order]:
    """Bids below `MARKET`."""
    return [Order(f"resting-{n}", one.symbol, one.quantity, f"1.{n % 100:02}") for n, one in enumerate(orders(count))]


def totals(work: Iterable[Order]) -> dict[str, int]:
    bought = Counter()
    for order in work:
        bought[order.symbol] += order.quantity
    return dict(bought)


def share(work: list[Order], callers: int) -> list[list[Order]]:
    return [work[start::callers] for start in range(callers)]
