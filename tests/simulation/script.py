"""Plays scripted steps under the checker, and then the calm."""

import trio

from tradeonce.simulation.calm import calm
from tradeonce.simulation.client import Client
from tradeonce.simulation.scenario import Scenario
from tradeonce.simulation.world import World


def play(steps, **scenario):
    world = World(Scenario(**scenario))

    async def script(world):
        await world.running()
        await trio.sleep(5)
        await steps(world, Client(world))
        await trio.sleep(20)
        world.broker.faults.calm()
        await calm(world)

    timeline = world.play(script)
    assert timeline.violation is None, "\n".join(timeline.lines())
    return world.broker.book
