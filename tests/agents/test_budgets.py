"""Orders that look cheaper or newer than they are."""

import pytest
import trio

from tests.rig import Rig, buy, sell
from tradeonce import Budget, Caller, Limits

pytestmark = pytest.mark.trio

AGENT = Caller("agent", Budget(orders=10, notional=1000), confined=True, pays_for_exits=True)


@pytest.mark.parametrize(
    ("terms", "fits"),
    [
        ({"limit_price": 1, "oco_stop_price": 125}, 8),
        ({"limit_price": 1, "oco_stop_price": 2}, 10),
        ({"trail_amount": 25}, 8),
        ({"trail_percent": 25}, 8),
    ],
)
async def test_a_purchase_is_charged_at_the_price_that_its_stop_would_trade_at(autojump_clock, terms, fits):
    rig = Rig()
    async with rig.running() as rt:
        assert (await rt.submit(buy("past", fits + 1, **terms), caller=AGENT)).code == "budget"
        assert not rig.broker.orders
        assert (await rt.submit(buy("fits", fits, **terms), caller=AGENT)).state != "denied"


async def test_a_linked_stop_meets_the_price_band(autojump_clock):
    async with Rig().running(Limits(price_band="0.05")) as rt:
        assert (await rt.submit(buy("k", limit_price=99, oco_stop_price=106))).code == "price_band"


async def test_a_reworded_exit_waits_for_an_unknown_one_however_old(autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 100)
    async with rig.running() as rt:
        rig.faults.next("late_arrival", seconds=400)
        await rt.submit(sell("first", 5, reduce_only=True), caller=AGENT)
        await trio.sleep(310)
        assert (await rt.submit(sell("again", 4, reduce_only=True), caller=AGENT)).code == "earlier_unknown"
        await trio.sleep(100)
    assert rig.broker.positions == {"AAA": 95}
