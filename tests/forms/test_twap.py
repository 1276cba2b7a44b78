from itertools import pairwise

import pytest
import trio

from tests.rig import Rig, crash, settle
from tradeonce import Limits, Twap
from tradeonce.adapters.simulator import Listing

pytestmark = pytest.mark.trio


def twap(**terms):
    return Twap(**{"key": "k", "symbol": "AAA", "side": "buy", "quantity": 100, "duration": 100, "slices": 10, **terms})


def gaps(rig):
    return [later.at - earlier.at for earlier, later in pairwise(rig.requests("submit"))]


async def test_slices_are_even_within_lots(autojump_clock):
    rig = Rig(listings={"AAA": Listing(lot=25)})
    async with rig.running() as rt:
        status = await settle(rt, twap(quantity=175, slices=3, duration=90), 200)
    assert (status.state, status.filled) == ("filled", 175)
    assert [trade.quantity for trade in rig.broker.executions] == [50, 50, 75]
    assert gaps(rig) == pytest.approx([30, 30], abs=0.1)


async def test_it_pauses_while_a_slice_is_unknown(autojump_clock):
    rig = Rig()
    rig.faults.next("late_arrival", seconds=45)
    async with rig.running() as rt:
        assert (await settle(rt, twap(), 40)).state == "unknown"
        assert not rig.broker.executions
        assert (await rt.wait("k", timeout=200)).state == "filled"
    assert rig.broker.positions == {"AAA": 100}


async def test_after_a_restart_it_carries_on_without_a_burst(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, twap(), 25)
        crash(rt)
    await trio.sleep(300)
    async with rig.running() as rt:
        assert (await rt.wait("k", timeout=200)).state == "filled"
    assert rig.broker.positions == {"AAA": 100}
    assert min(gaps(rig)) > 9.9


async def test_a_slice_that_misses_its_limit_is_cancelled_and_not_made_up_for(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, twap(limit_price=95), 35)
        rig.broker.set_price("AAA", 94)
        status = await rt.wait("k", timeout=200)
    assert (status.state, status.code, status.filled) == ("expired", "unfilled_slices", 70)
    assert not rig.broker.open_orders


async def test_a_denial_or_a_cancel_ends_it(autojump_clock):
    rig = Rig()
    async with rig.running(Limits(max_position=25)) as rt:
        assert (await settle(rt, twap(), 200)).code == "max_position"
        await settle(rt, twap(key="b", symbol="BBB"), 15)
        await rt.cancel_all(symbol="BBB")
        assert (await rt.wait("b", timeout=200)).state == "cancelled"
        await trio.sleep(100)
    assert rig.broker.positions == {"AAA": 20, "BBB": 20}


async def test_an_outage_lengthens_it_and_costs_no_slices(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, twap(), 25)
        rig.faults.during(90, "throttled")
        assert (await rt.wait("k", timeout=600)).state == "filled"
    assert rig.broker.positions == {"AAA": 100}


async def test_one_slice_made_by_hand_does_not_end_the_rest(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, twap(), 15)
        rig.faults.during(8, "throttled")
        await trio.sleep(5.5)
        rig.broker.trade("AAA", "buy", 10)
        status = await rt.wait("k", timeout=600)
    assert (status.code, status.filled, rig.broker.positions) == ("traded_outside", 90, {"AAA": 100})
