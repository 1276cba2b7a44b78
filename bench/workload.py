"""The orders that every side of a benchmark places."""

import random
from typing import NamedTuple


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


def share(work: list[Order], callers: int) -> list[list[Order]]:
    return [work[start::callers] for start in range(callers)]
