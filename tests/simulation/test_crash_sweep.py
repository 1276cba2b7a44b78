"""Each flow is killed before and after every commit and every send, restarted, and checked from the broker's records.

A flow's caller does what a restarted strategy would: it makes each unanswered call again, under the same key.
"""

import itertools
from decimal import Decimal

import pytest
import trio

from tests.rig import buy
from tradeonce.actors.forms.terms import Basket, Bracket, Flatten, Oco, Target, Twap
from tradeonce.simulation.calm import calm
from tradeonce.simulation.client import Client
from tradeonce.simulation.scenario import Scenario
from tradeonce.simulation.world import World

FLOWS = {}


def flow(position, **scenario):
    """`position` is what the broker must hold in the end, starting from 20 AAA."""

    def register(steps):
        FLOWS[steps.__name__] = (
            steps,
            position,
            Scenario(symbols=("AAA", "BBB"), opening={"AAA": 20}, latency=0, **scenario),
        )

    return register


class Caller:
    def __init__(self, world):
        self.world, self.broker, self.client = world, world.broker, Client(world)
        self.lost = None

    async def do(self, call, *arguments):
        while (answer := await getattr(self.client, call)(*arguments)) is None:
            await trio.sleep(0.1)
        return answer

    async def pause(self, seconds=2):
        """An order that a crash caught between its commit and the wire stays unknown until an operator acts."""
        await trio.sleep(seconds)
        for status in await self.do("call", "list", None, lambda rt: rt.intents(state="unknown")):
            if status.form is None:
                await self.do("resolve", status.key)
                self.lost = status.key
                if status.parent is None:
                    await self.do("requeue", status.key)
                await trio.sleep(2)

    def fill(self, quantity):
        for order in self.broker.open_orders[:1]:
            self.broker.fill(order, quantity)


@flow({"AAA": 30})
async def place(caller):
    await caller.do("submit", buy("a"))


@flow({"AAA": 30}, broker={"partial_fills": 1})
async def partial_fills(caller):
    await caller.do("submit", buy("a"))


@flow({"AAA": 24})
async def cancel(caller):
    await caller.do("submit", buy("a", limit_price=90))
    await caller.pause()
    caller.fill(4)
    await caller.do("cancel", "a")


@flow({"AAA": 32})
async def replace(caller):
    await caller.do("submit", buy("a", limit_price=90))
    await caller.pause()
    caller.fill(4)
    await caller.do("replace", "a", 1, Decimal(12), Decimal(101))


@flow({"AAA": 30})
async def requeue(caller):
    await caller.do("submit", buy("a", limit_price=90))
    await caller.pause()
    caller.fill(4)
    caller.broker.end(caller.broker.open_orders[0], "expired")
    caller.broker.set_price("AAA", 89)
    await caller.pause()
    await caller.do("requeue", "a")


@flow({"AAA": 25, "BBB": 3})
async def reconcile(caller):
    await caller.do("submit", buy("a", limit_price=90))
    await caller.pause()
    caller.broker.faults.rate(1, "event_lost")
    caller.fill(10)
    caller.broker.trade("BBB", "buy", 3)
    caller.broker.transfer("AAA", -5)
    await caller.do("call", "reconcile", None, lambda rt: rt.reconcile())


@flow({"AAA": 30})
async def lost_reply(caller):
    caller.broker.faults.next("reply_lost")
    caller.broker.faults.rate(1, "event_lost")
    await caller.do("submit", buy("a"))


@flow({"AAA": 5})
async def target(caller):
    await caller.do("submit_form", Target(key="a", symbol="AAA", quantity=5))


@flow({})
async def flatten(caller):
    await caller.do("submit", buy("a", limit_price=90))
    await caller.pause()
    await caller.do("submit_form", Flatten(key="b"))


@flow({"AAA": 5, "BBB": 10})
async def basket(caller):
    targets = [Target(key="x", symbol="AAA", quantity=5)]
    await caller.do("submit_form", Basket(key="a", targets=targets, intents=[buy("y", symbol="BBB")]))


@flow({"AAA": 30})
async def twap(caller):
    await caller.do("submit_form", Twap(key="a", symbol="AAA", side="buy", quantity=10, duration=2, slices=2))


@flow({"AAA": 20})
async def bracket(caller):
    form = Bracket(key="a", symbol="AAA", side="buy", quantity=10, take_profit=105, stop_loss=95)
    await caller.do("submit_form", form)
    await caller.pause()
    caller.broker.set_price("AAA", 106)


@flow({"AAA": 10}, features=frozenset({"oco"}))
async def native_oco(caller):
    await caller.do("submit_form", Oco(key="a", symbol="AAA", side="sell", quantity=10, take_profit=105, stop_loss=95))
    await caller.pause()
    caller.broker.set_price("AAA", 94)


def run(name, crash_at):
    """The point that the process was killed at, or None if the flow has fewer."""
    steps, position, scenario = FLOWS[name]
    world, points, killed = World(scenario), itertools.count(), []
    caller = Caller(world)

    def crash_when(point):
        if now := next(points) == crash_at:
            killed.append(point)
        return now

    async def script(world):
        await world.running()
        world.crash_when = crash_when
        await steps(caller)
        await caller.pause(5)
        await trio.sleep(5)
        world.crash_when = lambda _: False
        world.broker.faults.calm()
        await calm(world)

    timeline = world.play(script)
    story = "\n".join([f"killed at point {crash_at}", *timeline.lines()])
    assert timeline.violation is None, story
    held = {symbol: quantity for symbol, (quantity, _) in world.broker.book.account.held.items()}
    if caller.lost is None:
        assert held == position, story
    else:
        assert killed, story
        assert all(map(world.truth.placed, world.truth.sent.values())), story
        assert held == position or "~~" in caller.lost, story
    return killed[0] if killed else None


@pytest.mark.parametrize("name", FLOWS)
def test_a_crash_at_any_step(name):
    points = list(itertools.takewhile(bool, (run(name, crash_at) for crash_at in itertools.count())))
    assert set(points) == {"before a commit", "after a commit", "before a send", "after a send"}
    print(f"{name}: {len(points)} points")
