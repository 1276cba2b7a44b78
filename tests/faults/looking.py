"""Short ways to ask the runtime and the broker how things stand."""

from tests.rig import settle


async def resting(rig, rt, intent):
    """Place an order that does not trade, and return the broker's record of it."""
    status = await settle(rt, intent, 0.5)
    assert status.state == "working"
    return rig.broker.order(status.orders[-1].broker_id)


async def positions(rig, rt):
    """The positions, on which the broker and the book must agree."""
    assert (await rt.book()).positions == rig.broker.positions
    return rig.broker.positions


async def holding(rt, symbol="AAA"):
    return (await rt.book()).holdings[symbol]


async def alerts(rt):
    return [alert.code for alert in (await rt.health()).alerts]


async def executions(rt, key):
    return [event.record.execution for event in await rt.history(key) if event.kind == "executed"]
