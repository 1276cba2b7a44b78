"""Every kind of call, through one interface."""

import itertools
import random
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from functools import partial

import anyio

from bench.harness import Stopwatch, check, in_parallel, scratch
from bench.interfaces import INTERFACES, PRICE, Opened
from tradeonce import Basket, Bracket, Intent, Target, Twap

_PATIENCE = 45


class Timings(dict):
    """The count of items, and the seconds and CPU seconds for them all, by what was done."""

    @contextmanager
    def of(self, what: str, count: int) -> Iterator[None]:
        with Stopwatch(what) as watch:
            yield
        self[what] = count, watch.seconds, watch.cpu

    async def each(self, what: str, call: Callable[..., Awaitable[object]], work: Sequence, callers: int = 1) -> None:
        with self.of(what, len(work)):
            await in_parallel(call, work, callers)


def run(interface: str, count: int) -> Timings:
    async def main() -> Timings:
        with scratch() as folder:
            async with INTERFACES[interface](folder) as opened:
                with anyio.fail_after(_PATIENCE * 2):
                    return await _Tour(opened, max(count, 20)).run(64 if "Blocking" not in interface else 1)

    if interface == "trio":
        return anyio.run(main, backend="trio")
    return anyio.run(main, backend_options={"use_uvloop": True})


class _Tour:
    def __init__(self, opened: Opened, count: int) -> None:
        self.rt, self.truth, self.symbols, self.options = opened
        self.count, self.few, self.timings = count, count // 10, Timings()
        self.rng, self.numbers = random.Random(count), itertools.count()
        self.bought = 0

    def terms(self) -> dict[str, object]:
        key = f"{self.rng.getrandbits(64):x}-{next(self.numbers)}"
        return {"key": key, "symbol": self.rng.choice(self.symbols), "side": "buy", "quantity": self.rng.randint(2, 99)}

    def purchases(self, count: int) -> list[Intent]:
        made = [Intent(**self.terms(), limit_price=PRICE + 1) for _ in range(count)]
        self.bought += sum(one.quantity for one in made)
        return made

    async def ended(self, key: str, state: str) -> None:
        status = await self.rt.wait(key, _PATIENCE)
        check(f"the state of {key} ({status.reason})", status.state, state)

    async def trade(self, decision: Intent) -> None:
        await self.rt.submit(decision)
        await self.ended(decision.key, "filled")

    async def cancel(self, key: str) -> None:
        await self.rt.cancel(key)
        await self.ended(key, "cancelled")

    async def settled(self) -> None:
        while await self.rt.intents(state=("pending", "unknown"), limit=1):
            await anyio.sleep(0.002)

    async def run(self, callers: int) -> Timings:
        each = self.timings.each
        for symbol in self.symbols:
            await self.rt.instrument(symbol)
        await in_parallel(self.trade, self.purchases(20), callers)
        await each("Submit and wait, one caller", self.trade, first := self.purchases(self.few * 2))
        if callers > 1:
            await each("Submit and wait, 64 callers", self.trade, self.purchases(self.count), callers)
        await each("Submit a repeat", self.rt.submit, first)
        await each("`status`", self.rt.status, [one.key for one in first])
        await each("`history`", self.rt.history, [one.key for one in first])
        await each("`preview`", self.rt.preview, [Intent(**self.terms(), limit_price=PRICE) for _ in first])
        await self.resting(callers)
        await self.forms()
        await self.lists()
        orders = await self.truth()
        check("the broker's open orders", sum(status == "open" for status, _ in orders), 0)
        check("the quantity that the broker traded", sum(filled for _, filled in orders), self.bought)
        return self.timings

    async def resting(self, callers: int) -> None:
        rt, timings = self.rt, self.timings
        bids = [Intent(**self.terms(), limit_price=PRICE - 10) for _ in range(self.count)]
        await in_parallel(rt.submit, bids, callers)
        await self.settled()
        keys = [one.key for one in bids]
        await timings.each("`book`", lambda _: rt.book(), range(20))
        await timings.each("`health`", lambda _: rt.health(), range(20))
        with timings.of("`reconcile`, for each open order", len(keys)):
            check("a complete pass", (await rt.reconcile()).complete, True)
        with timings.of("`replace`", self.few):
            for key in keys[: self.few]:
                await rt.replace(key, revision=1, limit_price=PRICE - 9)
            for key in keys[: self.few]:
                while [order.state for order in (await rt.status(key)).orders][1:] != ["acknowledged"]:
                    await anyio.sleep(0.002)
        await timings.each("Cancel and wait", self.cancel, keys[: self.few])
        with timings.of("`cancel_all`, for each order", len(keys) - self.few):
            await rt.cancel_all()
            while await rt.intents(state=("pending", "working", "unknown"), limit=1):
                await anyio.sleep(0.005)

    async def forms(self) -> None:
        timings, some = self.timings, max(self.few // 5, 1)
        with timings.of("Basket, for each leg", self.count):
            await self.trade(Basket(key="basket", intents=self.purchases(self.count)))
        # Each must come from what is held, since a fee may be paid in kind.
        held, symbol = (await self.rt.book()).positions, self.symbols[0]
        targets = [
            Target(key=f"target-{n}", symbol=symbol, quantity=held.get(symbol, 0) + 10 * n, limit_price=PRICE + 1)
            for n in range(1, some + 1)
        ]
        await timings.each("Target", self.trade, targets)
        self.bought += sum([(await self.rt.children(one.key))[0].quantity for one in targets])
        sliced = self.terms() | {"quantity": 2 * some, "slices": 2 * some, "limit_price": PRICE + 1}
        with timings.of("TWAP, beyond its duration, for each slice", 2 * some):
            await self.trade(Twap(**sliced, duration=0.001))
        self.bought += 2 * some
        prices = {"limit_price": PRICE + 1, "stop_loss": PRICE - 20, "venue_options": self.options}
        # One to a symbol, since a venue may refuse a purchase as a wash trade while a stop rests there.
        brackets = [Bracket(**self.terms() | {"symbol": symbol}, **prices) for symbol in self.symbols[:some]]
        await timings.each("Bracket, until protected", self.protected, brackets)
        self.bought += sum(one.quantity for one in brackets)
        await in_parallel(self.cancel, [one.key for one in brackets], 1)

    async def protected(self, bracket: Bracket) -> None:
        await self.rt.submit(bracket)
        while not any(one.side == "sell" and one.state == "working" for one in await self.rt.children(bracket.key)):
            status = await self.rt.wait(bracket.key, 0.001)
            check(f"whether {bracket.key} ended ({status.reason})", status.final, False)

    async def lists(self) -> None:
        rt, page = self.rt, partial(self.rt.intents, limit=1000)
        [newest], listed, before = await rt.intents(limit=1), 0, None
        with self.timings.of("`intents`, for each row", newest.number):
            while found := await page(before=before):
                listed, before = listed + len(found), found[-1].number
        check("intents listed", listed, newest.number)
        last = (await rt.health()).seq
        with self.timings.of("`events`, for each event", last):
            await replay(rt, last)


async def replay(rt: object, last: int) -> None:
    async with aclosing(rt.events()) as events:
        for seq in range(1, last + 1):
            check("an event's number", (await anext(events)).seq, seq)
