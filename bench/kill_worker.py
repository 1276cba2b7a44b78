"""The process that gets killed: a strategy that trades without pause and tells its parent every answer it is given.

An intent's number can be read from its terms, so the broker's records can be judged without the journal's help.
"""

import itertools
import logging
import resource
from collections.abc import Iterator
from decimal import Decimal
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import anyio
import trio  # noqa: F401  (Loaded once, before the workers are forked.)

from tradeonce import Intent, Refused, Runtime, Status, TradeonceError
from tradeonce.adapters.alpaca import Alpaca
from tradeonce.adapters.simulator import Order

PRICE = 5000
FLOWS = ("market", "limit", "cancel", "replace", "exit")
CALLERS = 6
CROWD = 64
"""Enough callers to keep two commits under way."""
_RESTS_AT, _SELLS_AT, _BUYS_AT = 1000, 2000, 6000
# An order that dies between its commit and its send restricts its symbol, so the strategy keeps moving on.
_PER_SYMBOL = 20


class Answer(NamedTuple):
    call: str
    number: int
    state: str
    filled: Decimal
    repeat: bool


def flow(number: int) -> str:
    return FLOWS[number % len(FLOWS)]


def symbol(number: int) -> str:
    return "S" + "".join(chr(ord("A") + int(digit)) for digit in str(number // _PER_SYMBOL))


def intent(number: int) -> Intent:
    cents = Decimal(number).scaleb(-2)
    terms = {
        "market": {"quantity": number + 1},
        "limit": {"limit_price": _BUYS_AT + cents},
        "cancel": {"limit_price": _RESTS_AT + cents},
        "replace": {"limit_price": _RESTS_AT + cents},
        "exit": {"limit_price": _SELLS_AT + cents, "side": "sell", "reduce_only": True},
    }[flow(number)]
    return Intent(**{"key": str(number), "symbol": symbol(number), "side": "buy", "quantity": 10} | terms)


def number_of(order: Order) -> int:
    return int(order.quantity - 1 if order.limit_price is None else order.limit_price % 1000 * 100)


def runtime(journal: Path, url: str, **settings: float) -> Runtime:
    venue = Alpaca(key="key", secret="secret", url=url)
    venue.lag = 0.5  # This broker's reads are never late.
    return Runtime(journal, venue, **{"drain_timeout": 0.1} | settings)


def main(
    parent: Connection,
    journal: Path,
    url: str,
    first: int,
    backend: str,
    callers: int,
    file_limit: int | None,
    settings: dict[str, float],
) -> None:
    logging.disable(logging.WARNING)
    if file_limit is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    try:
        anyio.run(_trade, parent, runtime(journal, url, **settings), itertools.count(first), callers, backend=backend)
    except* (TradeonceError, KeyboardInterrupt) as errors:
        parent.send(f"stopped: {errors!r}")


async def _trade(parent: Connection, rt: Runtime, numbers: Iterator[int], callers: int) -> None:
    def tell(call: str, status: Status) -> Status:
        parent.send(Answer(call, int(status.key), status.state.value, status.filled, status.repeat))
        return status

    async def caller() -> None:
        for number in numbers:
            key = tell("submit", await rt.submit(intent(number))).key
            if flow(number) == "cancel":
                tell("cancel", await rt.cancel(key))
            elif flow(number) == "replace":
                await anyio.sleep(0.005)
                price = _BUYS_AT + Decimal(number).scaleb(-2)
                try:
                    tell("replace", await rt.replace(key, revision=1, limit_price=price))
                except Refused:
                    continue
            if tell("wait", await rt.wait(key, timeout=0.05)).state == "rejected" and flow(number) != "cancel":
                tell("requeue", await rt.requeue(key))

    parent.send("opening")
    async with rt, anyio.create_task_group() as tasks:
        for _ in range(callers):
            tasks.start_soon(caller)
