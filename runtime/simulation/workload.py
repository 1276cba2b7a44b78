"""What a strategy and an operator do during the storm."""

from collections.abc import Awaitable, Callable
from decimal import Decimal
from random import Random
from typing import Any

import trio
from msgspec.structs import replace

from tradeonce.actors.forms.terms import Basket, Bracket, Flatten, Form, Oco, Target, Twap
from tradeonce.actors.intent import BUY, SELL, Intent
from tradeonce.actors.progress import Status
from tradeonce.simulation.client import Client
from tradeonce.simulation.forms import root
from tradeonce.simulation.world import World

Act = Callable[[], Awaitable[object]]


class Workload:
    def __init__(self, world: World, client: Client, rng: Random) -> None:
        self._world = world
        self._client = client
        self._rng = rng
        self._intents: list[Intent] = []
        self._forms: list[Form] = []
        self._revisions: dict[str, int] = {}

    def acts(self) -> dict[Act, float]:
        """Each act with its weight."""
        return {
            self.enter: 12,
            self.exit: 4,
            self.burst: 1,
            self.repeat: 2,
            self.conflict: 0.5,
            self.fresh_key: 1,
            self.cancel: 4,
            self.cancel_all: 0.7,
            self.replace: 4,
            self.requeue: 3,
            self.trade_by_hand_and_requeue: 1,
            self.wait: 2,
            self._client.book: 4,
            self.resolve: 2,
            self.halt: 0.5,
            self.reconcile: 0.5,
        }

    def form_acts(self) -> dict[Act, float]:
        return {
            self.target: 3,
            self.flatten: 0.7,
            self.basket: 1,
            self.twap: 1,
            self.bracket: 2,
            self.oco: 1,
            self.repeat_form: 1,
            self.cancel_form: 1,
        }

    async def enter(self, **given: Any) -> None:
        rng = self._rng
        symbol, side = self._symbol(), given.pop("side", rng.choice((BUY, BUY, SELL)))
        terms: dict[str, Any] = {"quantity": rng.choice((1, 5, 10, 10, 20)), "strategy": rng.choice((None, "a", "b"))}
        kind = rng.random()
        if kind < 0.55:
            terms["limit_price"] = self._price(symbol, side)
            terms["time_in_force"] = rng.choice((None, None, None, "gtc", "gtc", "ioc", "fok"))
            terms["post_only"] = terms["time_in_force"] is None and rng.random() < 0.15
        elif kind < 0.65:
            terms["stop_price"] = self._price(symbol, SELL if side == BUY else BUY)
        if rng.random() < 0.15:
            terms["deadline"] = rng.choice((0.3, 2, 6))
        if rng.random() < 0.1:
            terms["cancel_after"] = rng.choice((0.2, 3, 10))
        await self._submit(Intent(key=f"k{len(self._intents)}", symbol=symbol, side=side, **terms | given))

    async def exit(self) -> None:
        await self.enter(side=BUY if self._rng.random() < 0.2 else SELL, reduce_only=True)

    async def burst(self) -> None:
        async with trio.open_nursery() as tasks:
            for _ in range(self._rng.randint(2, 6)):
                tasks.start_soon(self._rng.choice((self.enter, self.enter, self.exit, self.repeat, self.cancel)))

    async def repeat(self) -> None:
        if self._intents:
            await self._client.submit(self._rng.choice(self._intents[-3:] * 3 + self._intents), self._patience())

    async def conflict(self) -> None:
        if status := self._pick(lambda _: True):
            first = self._world.promises.intents[status.key]
            await self._client.submit(replace(first, quantity=first.quantity + 1))

    async def fresh_key(self) -> None:
        """The usual mistake: the same trade again under a new name."""
        if status := self._pick(lambda status: not status.final):
            await self._submit(replace(self._world.promises.intents[status.key], key=f"k{len(self._intents)}"))

    async def cancel(self) -> None:
        if status := self._pick(lambda status: not status.final):
            await self._client.cancel(status.key)

    async def cancel_all(self) -> None:
        await self._client.cancel_all(self._rng.choice((None, self._symbol())), self._rng.choice((None, None, "a")))

    async def replace(self) -> None:
        if status := self._pick(lambda status: not status.final):
            rng, key = self._rng, status.key
            revision = self._revisions[key] = self._revisions.get(key, 0) + (rng.random() < 0.85)
            quantity = max(status.quantity + rng.choice((0, 0, 5, -4)), Decimal(1))
            price = self._world.promises.intents[key].limit_price and self._price(status.symbol, status.side)
            await self._client.replace(key, revision, quantity, price)

    async def requeue(self) -> None:
        if status := self._pick(lambda status: status.filled < status.quantity):
            await self._client.requeue(status.key)

    async def trade_by_hand_and_requeue(self) -> None:
        """A person sees an order fail and makes the trade, while the strategy tries again."""
        if status := self._pick(lambda status: status.filled < status.quantity):
            broker = self._world.broker
            if status.side == BUY or broker.shorting:
                broker.trade(status.symbol, status.side, self._rng.choice((status.quantity, 1)))
            await trio.sleep(self._rng.uniform(0, 3))
            await self._client.requeue(status.key)

    async def wait(self) -> None:
        if status := self._pick(lambda status: not status.final):
            await self._client.wait(status.key, self._rng.choice((0.1, 5)))

    async def resolve(self) -> None:
        """A hasty operator, who may be wrong, and then a strategy that tries again."""
        truth = self._world.truth
        if doubts := [
            sent.intent.key for sent in truth.sent.values() if sent.unsettled and not truth.has_heard_of(sent)
        ]:
            key = self._rng.choice(doubts[-2:])
            if await self._client.resolve(key) and root(key) == key and self._rng.random() < 0.5:
                await self._client.requeue(key)

    async def halt(self) -> None:
        await self._client.halt()
        await trio.sleep(self._rng.uniform(0, 5))
        await self._client.resume()

    async def reconcile(self) -> None:
        await self._client.call("reconcile", None, lambda rt: rt.reconcile())

    async def target(self) -> None:
        await self._submit_form(self._target(self._form_key(), self._symbol()))

    async def flatten(self) -> None:
        await self._submit_form(Flatten(key=self._form_key(), symbol=self._rng.choice((None, self._symbol()))))

    async def basket(self) -> None:
        intents, targets = [], []
        for symbol in self._world.scenario.symbols:
            if self._rng.random() < 0.5:
                targets.append(self._target(symbol, symbol))
            else:
                sides = self._rng.choices((BUY, SELL), k=2)
                intents += [Intent(key=f"{symbol}{n}", symbol=symbol, side=s, quantity=5) for n, s in enumerate(sides)]
        await self._submit_form(Basket(key=self._form_key(), intents=tuple(intents), targets=tuple(targets)))

    async def twap(self) -> None:
        rng, symbol, side = self._rng, self._symbol(), self._rng.choice((BUY, BUY, SELL))
        price = rng.choice((None, self._price(symbol, side)))
        terms: dict[str, Any] = {"quantity": 14, "duration": rng.choice((3, 12)), "slices": rng.choice((2, 4))}
        await self._submit_form(Twap(key=self._form_key(), symbol=symbol, side=side, limit_price=price, **terms))

    async def bracket(self) -> None:
        symbol, side = self._symbol(), self._rng.choice((BUY, BUY, BUY, SELL))
        price = self._rng.choice((None, self._price(symbol, side)))
        terms = self._exits(price or self._world.broker.prices[symbol], 1 if side == BUY else -1)
        await self._submit_form(Bracket(key=self._form_key(), symbol=symbol, side=side, limit_price=price, **terms))

    async def oco(self) -> None:
        terms = self._exits(self._world.broker.prices[symbol := self._symbol()], 1)
        await self._submit_form(Oco(key=self._form_key(), symbol=symbol, side=SELL, **terms))

    async def repeat_form(self) -> None:
        if self._forms:
            await self._client.submit_form(self._rng.choice(self._forms[-3:]))

    async def cancel_form(self) -> None:
        if self._forms:
            await self._client.cancel(self._rng.choice(self._forms[-3:]).key)

    def _target(self, key: str, symbol: str) -> Target:
        price = self._rng.choice((None, None, self._price(symbol, BUY)))
        return Target(
            key=key, symbol=symbol, quantity=Decimal(self._rng.choice((0, 10, 20, 20, -10))), limit_price=price
        )

    def _exits(self, price: Decimal, way: int) -> dict[str, Any]:
        profit = {"take_profit": price + way * self._rng.choice((1, 3))}
        stop = {"stop_loss": price - way * self._rng.choice((1, 3))}
        trail = {"trail_amount": Decimal(2)} if "trail" in self._world.scenario.features else stop
        return {"quantity": 10} | self._rng.choice((profit | stop, profit | stop, profit | trail, stop, profit))

    def _symbol(self) -> str:
        return self._rng.choice(self._world.scenario.symbols)

    def _form_key(self) -> str:
        return f"p{len(self._forms)}"

    async def _submit_form(self, form: Form) -> None:
        self._forms.append(form)
        await self._client.submit_form(form, self._patience())

    async def _submit(self, intent: Intent) -> None:
        self._intents.append(intent)
        await self._client.submit(intent, self._patience())

    def _patience(self) -> float | None:
        return self._rng.choice((0, 0.1, 5)) if self._rng.random() < 0.15 else None

    def _price(self, symbol: str, side: str) -> Decimal:
        """Mostly one that rests."""
        away = self._rng.choice((-1, 1, 2, 4, 8))
        return self._world.broker.prices[symbol] + (-away if side == BUY else away)

    def _pick(self, wanted: Callable[[Status], bool]) -> Status | None:
        """Usually a recent one that is `wanted`, as far as the caller was last told."""
        statuses = [status for status in self._world.promises.statuses.values() if status.intent and not status.parent]
        likely = [status for status in statuses if wanted(status)][-4:]
        return self._rng.choice(likely * 8 + statuses[-8:]) if statuses else None
