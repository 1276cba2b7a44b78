from collections import Counter
from datetime import UTC, datetime

import pytest
import trio

from tests.rig import Rig, buy, crash, sell, settle
from tradeonce import Basket, InvalidInput, KeyConflict, Limits, Target
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Listing

pytestmark = pytest.mark.trio


def targets(key, **quantities):
    return Basket(key=key, targets=[Target(key=name, symbol=name, quantity=size) for name, size in quantities.items()])


async def test_sales_finish_before_purchases_begin(autojump_clock):
    rig = Rig(prices={"AAA": 100, "BBB": 100, "CCC": 100, "DDD": 100})
    rig.broker.trade("BBB", "buy", 50)
    rig.broker.trade("DDD", "buy", 50)
    rig.faults.next("late_arrival", seconds=3)
    legs = [Target(key="a", symbol="AAA", quantity=10), Target(key="b", symbol="BBB", quantity=20)]
    async with rig.running() as rt:
        status = await settle(rt, Basket(key="k", targets=legs, intents=[buy("c", 5, "CCC"), sell("d", 5, "DDD")]), 60)
    assert (status.state, status.filled, status.quantity) == ("filled", 4, 4)
    assert [trade.side for trade in rig.broker.executions][2:] == ["sell", "sell", "buy", "buy"]
    assert rig.broker.positions == {"AAA": 10, "BBB": 20, "CCC": 5, "DDD": 45}


async def test_a_job_run_again_with_newer_prices_finishes_the_stored_plan(autojump_clock):
    rig = Rig(cash=10_000)
    basket = Basket(key="k", targets=[Target(key=name, symbol=name, weight="0.4") for name in ("AAA", "BBB")])
    async with rig.running() as rt:
        await rt.submit(basket)
        crash(rt)
    rig.broker.set_price("AAA", 50)
    await trio.sleep(600)
    async with rig.running() as rt:
        assert (await rt.submit(basket)).repeat
        assert (await rt.wait("k", timeout=60)).state == "filled"
        with pytest.raises(KeyConflict, match="AAA"):
            await rt.submit(targets("k", AAA=1, BBB=1))
    assert rig.broker.positions == {"AAA": 40, "BBB": 40}


@pytest.mark.parametrize("seed", range(4))
async def test_a_rebalance_under_a_rate_limit_killed_three_times_trades_nothing_twice(autojump_clock, seed):
    names = [f"S{n}" for n in range(40)]
    rig = Rig(seed, prices=dict.fromkeys(names, 10), rate_limit=(60, 60))
    for name in names[:20]:
        rig.broker.trade(name, "buy", 100)
    basket, before = targets("k", **dict.fromkeys(names, 50)), len(rig.broker.executions)
    for run in range(4):
        async with rig.running(venue=Paper(rig.broker, rate_limit=(60, 60)), start_timeout=120) as rt:
            await rt.submit(basket)
            status = await rt.wait("k", timeout=rig.rng.uniform(0, 70) if run < 3 else 3000)
            crash(rt)
        await trio.sleep(20)
    assert status.state == "filled"
    assert rig.broker.positions == dict.fromkeys(names, 50)
    assert set(Counter(trade.symbol for trade in rig.broker.executions[before:]).values()) == {1}


async def test_more_legs_than_one_deadline_allows_are_paced(autojump_clock):
    rig = Rig(rate_limit=(100, 60))
    async with rig.running(venue=Paper(rig.broker, rate_limit=(100, 60))) as rt:
        status = await settle(rt, Basket(key="k", intents=[buy(str(n), 1) for n in range(400)]), 3600)
    assert (status.state, rig.broker.positions) == ("filled", {"AAA": 400})


async def test_an_unknown_leg_is_named_and_the_others_trade(autojump_clock):
    rig = Rig()
    rig.faults.next("request_lost")
    async with rig.running() as rt:
        status = await settle(rt, Basket(key="k", intents=[buy("a"), buy("b", symbol="BBB")]), 60)
    assert status.state == "unknown"
    assert len(rig.broker.positions) == 1
    assert ("'k~~b'" if "AAA" in rig.broker.positions else "'k~~a'") in status.reason


async def test_a_denied_leg_makes_the_basket_incomplete(autojump_clock):
    async with Rig().running(Limits(max_position=50)) as rt:
        status = await settle(rt, targets("k", AAA=10, BBB=60), 60)
    assert (status.state, status.code, status.filled) == ("denied", "incomplete", 1)
    assert "max_position" in status.reason


async def test_one_bad_leg_records_and_sends_nothing(autojump_clock):
    rig = Rig(listings={"BBB": Listing(lot=10)})
    async with rig.running() as rt:
        with pytest.raises(InvalidInput, match=r"leg 'b'.*lot"):
            await rt.submit(Basket(key="k", intents=[buy("a"), buy("b", 5, "BBB")]))
        with pytest.raises(InvalidInput, match="only one"):
            await rt.submit(Basket(key="k", intents=[buy("a")], targets=[Target(key="b", symbol="AAA", quantity=1)]))
        assert not await rt.intents()
    assert not rig.requests("submit")


async def test_cancelling_a_basket_stops_the_legs_not_yet_begun(autojump_clock):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 50)
    rig.faults.next("slow", seconds=3)
    rig.faults.next("stream_silent", seconds=3)
    async with rig.running() as rt:
        await settle(rt, targets("k", AAA=0, BBB=10))
        await rt.cancel("k")
        assert (await rt.wait("k", timeout=30)).state == "cancelled"
    assert "BBB" not in rig.broker.positions


async def test_a_newer_target_takes_the_place_of_a_leg_not_yet_begun(autojump_clock):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 50)
    rig.faults.next("late_arrival", seconds=5)
    async with rig.running() as rt:
        await settle(rt, targets("k", AAA=0, BBB=10))
        await settle(rt, Target(key="newer", symbol="BBB", quantity=3))
        assert (await rt.wait("k", timeout=30)).code == "superseded"
    assert rig.broker.positions == {"BBB": 3}


async def test_preview_shows_the_orders_and_the_limit_they_add_up_to_and_sends_nothing(autojump_clock):
    rig = Rig(prices={"AAA": 100, "BBB": 100, "CCC": 100, "DDD": 100})
    rig.broker.trade("CCC", "buy", 50)
    async with rig.running(Limits(max_gross_notional=6000)) as rt:
        preview = await rt.preview(targets("k", AAA=40, BBB=40, CCC=10, DDD=0))
        assert [(one.symbol, one.outcome, one.code, one.notional) for one in preview.orders] == [
            ("CCC", "send", "", 4000),
            ("AAA", "send", "", 4000),
            ("BBB", "denied", "max_gross_notional", 4000),
            ("DDD", "satisfied", "at_target", None),
        ]
        assert not preview.ok
        assert (await rt.preview(buy("one"))).ok
        assert not await rt.intents()
        assert (await rt.book()).positions == {"CCC": 50}
    assert not rig.requests("submit")


async def test_a_preview_leaves_the_book_as_it_was(autojump_clock):
    async with Rig().running() as rt:
        await rt.submit(buy("held", strategy="s"))
        await rt.wait("held")
        before = await rt.book()
        for terms in ({}, {"limit_price": 1}):
            assert (await rt.preview(buy("more", strategy="s", **terms))).ok
        after = await rt.book()
    assert (after.holdings, after.strategies) == (before.holdings, before.strategies)


async def test_a_flatten_stops_the_plain_legs_in_its_symbol_that_have_not_begun(autojump_clock):
    rig = Rig(prices={"AAA": 100, "BBB": 100, "CCC": 100})
    rig.broker.trade("AAA", "buy", 50)
    rig.faults.next("late_arrival", seconds=5)
    async with rig.running() as rt:
        await settle(rt, Basket(key="k", intents=[sell("a", 50), buy("b", symbol="BBB"), buy("c", symbol="CCC")]))
        await rt.flatten("out", "BBB")
        assert (await rt.wait("k", timeout=30)).code == "superseded"
    assert rig.broker.positions == {"CCC": 10}


async def test_a_leg_whose_own_deadline_passes_does_not_take_the_others_with_it(autojump_clock):
    rig = Rig()
    soon = datetime.fromtimestamp(rig.now() + 10, UTC)
    basket = Basket(key="k", intents=[buy("a", deadline=soon), buy("b", symbol="BBB")])
    async with rig.running() as rt:
        await rt.submit(basket)
        crash(rt)
    await trio.sleep(60)
    async with rig.running() as rt:
        status = await rt.wait("k", timeout=60)
        with pytest.raises(InvalidInput, match=r"leg 'a'.*passed"):
            await rt.submit(Basket(key="again", intents=basket.intents))
    assert (status.code, rig.broker.positions) == ("incomplete", {"BBB": 10})
    assert "'a'" in status.reason or "'k~~a'" in status.reason


async def test_a_leg_behind_an_unresolved_order_does_not_hold_up_the_rest(autojump_clock):
    rig = Rig()
    rig.faults.next("request_lost")
    async with rig.running() as rt:
        await settle(rt, buy("lost"), 3)
        status = await settle(rt, Basket(key="k", intents=[buy("a"), buy("b", symbol="BBB")]), 60)
    assert (status.code, rig.broker.positions) == ("incomplete", {"BBB": 10})
    assert "'lost'" in status.reason


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("leg", [buy("a"), Target(key="a", symbol="AAA", quantity=10)])
@pytest.mark.parametrize(
    ("which", "stopped"),
    [({}, True), ({"strategy": "s"}, True), ({"strategy": "t"}, False), ({"owner": "another"}, False)],
)
async def test_cancelling_a_symbol_stops_its_legs_that_have_not_begun(which, stopped, leg, restart, autojump_clock):
    rig = Rig(prices={"AAA": 100, "BBB": 100, "CCC": 100})
    rig.broker.trade("CCC", "buy", 5)
    rig.faults.next("late_arrival", seconds=5)
    intents, aims = ([], [leg]) if isinstance(leg, Target) else ([leg], [])
    basket = Basket(key="k", strategy="s", targets=aims, intents=[*intents, buy("b", 5, "BBB"), sell("c", 5, "CCC")])
    async with rig.running() as rt:
        await rt.submit(basket)
        await trio.sleep(1)
        await rt.cancel_all(symbol="aaa", **which)
        if restart:
            crash(rt)
        else:
            await rt.wait("k", 60)
    async with rig.running() as rt:
        status = await rt.wait("k", 60)
    assert rig.broker.positions == ({"BBB": 5} if stopped else {"AAA": 10, "BBB": 5})
    assert (status.state, status.code) == (("cancelled", "incomplete") if stopped else ("filled", "filled"))
