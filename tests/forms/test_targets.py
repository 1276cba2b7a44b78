from decimal import Decimal

import pytest
import trio

from tests.rig import Rig, buy, crash, sell, settle
from tradeonce import Basket, Budget, Caller, Flatten, InvalidInput, KeyConflict, Limits, Refused, Strategy, Target
from tradeonce.adapters.paper import Paper

pytestmark = pytest.mark.trio


def target(key, quantity, symbol="AAA", **terms):
    return Target(key=key, symbol=symbol, quantity=quantity, **terms)


async def test_a_target_trades_the_difference_either_way(autojump_clock):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 30)
    async with rig.running() as rt:
        up, down = await settle(rt, target("up", 100)), await settle(rt, target("down", 60))
        assert (up.state, up.side, up.quantity, up.filled, up.average_price) == ("filled", "buy", 70, 70, 100)
        assert (down.state, down.side, down.filled) == ("filled", "sell", 40)
        assert [(child.key, child.parent) for child in await rt.children("up")] == [("up~~1", "up")]
        assert (await rt.submit(target("there", 60))).state == "satisfied"
    assert rig.broker.positions == {"AAA": 60}


@pytest.mark.parametrize("limit_price", [None, 90])
@pytest.mark.parametrize("fault", [None, "reply_lost", "request_lost", "late_arrival"])
async def test_the_same_target_under_three_keys_trades_once(autojump_clock, fault, limit_price):
    rig = Rig()
    rig.faults.lag(positions=0.9)
    if fault:
        rig.faults.next(fault)
    async with rig.running() as rt:
        async with trio.open_nursery() as callers:
            for key in "ab":
                callers.start_soon(rt.submit, target(key, 100, limit_price=limit_price))
        await rt.submit(target("c", 100, limit_price=limit_price))
        await trio.sleep(30)
        assert sorted([(await rt.status(key)).state == "satisfied" for key in "abc"]) == [False, True, True]
    assert len(rig.requests("submit")) + (fault == "request_lost" and not rig.requests("submit")) == 1


async def test_a_trade_by_hand_that_the_stream_missed_is_counted(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.next("stream_silent", seconds=60)
        rig.faults.lag(executions=0.9)
        rig.broker.trade("AAA", "buy", 80)
        assert (await settle(rt, target("t", 100), 10)).filled == 20
    assert rig.broker.positions == {"AAA": 100}


async def test_a_newer_target_cancels_the_rest_of_the_older_first(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, target("old", 100, limit_price=90))
        rig.broker.fill(next(iter(rig.broker.open_orders)), 30)
        rig.faults.next("request_lost", on="cancel")
        new, old = await settle(rt, target("new", 50), 10), await rt.status("old")
        assert (old.state, old.code, old.filled, new.state, new.filled) == ("cancelled", "superseded", 30, "filled", 20)
    assert rig.broker.positions == {"AAA": 50}
    assert not rig.broker.open_orders


async def test_crossing_zero_closes_then_opens_and_only_where_shorting_is_allowed(autojump_clock):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 30)
    async with rig.running() as rt:
        assert (await settle(rt, target("no", -20))).code == "allow_short"
        assert not rig.requests("submit")
        rt.set_limits(Limits(allow_short=True))
        assert (await settle(rt, target("yes", -20), 5)).filled == 50
        assert [(one.quantity, one.intent.reduce_only) for one in await rt.children("yes")] == [(30, True), (20, False)]
    assert rig.broker.positions == {"AAA": -20}


async def test_a_resting_stop_is_neither_bought_against_nor_taken_for_an_exit(autojump_clock):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 100)
    async with rig.running() as rt:
        await settle(rt, sell("stop", 100, stop_price=80))
        assert (await settle(rt, target("stay", 100))).state == "satisfied"
        assert (await settle(rt, target("leave", 0))).code == "orders_in_the_way"
    assert rig.broker.positions == {"AAA": 100}


async def test_flatten_cancels_our_orders_and_closes_everything_even_when_halted(autojump_clock):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 100)
    rig.broker.trade("BBB", "sell", 5)
    async with rig.running() as rt:
        await settle(rt, sell("stop", 100, stop_price=80))
        await settle(rt, buy("dip", limit_price=90))
        await rt.halt()
        await rt.flatten("out")
        status = await rt.wait("out", timeout=30)
        assert (status.state, status.filled, status.quantity) == ("filled", 2, 2)
        assert (await rt.flatten("out")).repeat
    assert not rig.broker.positions
    assert not rig.broker.open_orders


async def test_flatten_of_one_symbol_leaves_the_others(autojump_clock):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 100)
    async with rig.running() as rt:
        await settle(rt, buy("other", symbol="BBB", limit_price=90))
        assert (await settle(rt, Flatten(key="out", symbol="AAA"), 30)).state == "filled"
        assert (await rt.status("other")).state == "working"
    assert not rig.broker.positions


@pytest.mark.parametrize("after", [0.0, 0.002, 0.004, 0.006, 0.5])
async def test_a_target_survives_a_crash(autojump_clock, after):
    rig = Rig()
    async with rig.running() as rt:
        await rt.submit(target("t", 100))
        await trio.sleep(after)
        crash(rt)
    async with rig.running() as rt:
        status = await settle(rt, target("t", 100), 30)
    assert (status.state, rig.broker.positions) in [("filled", {"AAA": 100}), ("unknown", {})]


async def test_keys_are_shared_with_intents_and_children_are_their_parents(autojump_clock):
    async with Rig().running() as rt:
        await settle(rt, target("t", 10, limit_price=90))
        await settle(rt, buy("i", symbol="BBB"))
        for other in (buy("t"), target("t", 11, limit_price=90), target("i", 10)):
            with pytest.raises(KeyConflict):
                await rt.submit(other)
        with pytest.raises(InvalidInput, match="kept for"):
            await rt.submit(buy("t~~2"))
        for key in ("t", "t~~1"):
            with pytest.raises(Refused):
                await rt.replace(key, revision=1, quantity=50)
        await rt.cancel("t")
        assert (await rt.wait("t", timeout=5)).state == "cancelled"
        assert (await rt.history("t"))[0].kind == "planned"


async def test_children_meet_limits_and_their_callers_budget(autojump_clock):
    rig, caller = Rig(), Caller("bot", Budget(orders=1))
    async with rig.running(Limits(max_position=50)) as rt:
        assert (await settle(rt, target("big", 51))).code == "max_position"
        for key, quantity in (("one", 10), ("two", 20)):
            await rt.submit(target(key, quantity), caller=caller)
            status = await rt.wait(key, timeout=5)
        assert (status.code, status.owner) == ("budget", "bot")
    assert rig.broker.positions == {"AAA": 10}


async def test_the_strategy_handle_offers_the_book_prices_and_targets_only(autojump_clock):
    rig = Rig(cash=10_000)
    async with rig.running() as rt:
        handle = Strategy(rt, "momentum")
        assert await handle.rebalance("day-1", {"AAA": 0.255, "BBB": "0.5"}) is None
        await trio.sleep(5)
        assert (await handle.book()).strategies == {"momentum": {"AAA": 25, "BBB": 50}}
    assert {name for name in dir(handle) if name[0] != "_"} == {"name", "book", "prices", "target", "rebalance"}


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({}, "quantity or a weight"),
        ({"quantity": 1, "weight": 0.1}, "not both"),
        ({"weight": 5}, "fraction"),
        ({"quantity": Decimal("NaN")}, "finite"),
        ({"quantity": 1, "limit_price": 0}, "limit_price"),
    ],
)
async def test_a_malformed_target_is_named(terms, words):
    with pytest.raises(InvalidInput, match=words):
        Target(key="k", symbol="AAA", **terms)


async def test_a_confined_caller_cannot_cancel_anothers_orders_with_a_target_or_a_flatten(autojump_clock):
    rig, bot = Rig(), Caller("bot", confined=True)
    async with rig.running() as rt:
        await settle(rt, target("theirs", 100, limit_price=90))
        await rt.submit(target("mine", 50), caller=bot)
        await rt.flatten("out", caller=bot)
        await trio.sleep(30)
        assert [(await rt.status(key)).code for key in ("theirs", "mine")] == ["working", "orders_in_the_way"]
    assert len(rig.broker.open_orders) == 1


async def test_an_order_being_cancelled_does_not_cover_a_target(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, buy("bid", 100, limit_price=90))
        rig.faults.during(5, "request_lost", on="cancel")
        await rt.cancel("bid")
        assert (await settle(rt, target("t", 100), 120)).state == "filled"
    assert (rig.broker.positions, list(rig.broker.open_orders)) == ({"AAA": 100}, [])


@pytest.mark.parametrize("order", [sell("o", 100, limit_price=110), buy("o", 30, limit_price=90)])
async def test_flatten_outlasts_a_slow_cancel(autojump_clock, order):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 100)
    async with rig.running() as rt:
        await settle(rt, order)
        [resting] = rig.broker.open_orders
        rig.faults.during(40, "request_lost", on="cancel")
        assert not (await settle(rt, Flatten(key="out"), 20)).final
        rig.broker.fill(resting.id, 20)
        assert (await rt.wait("out", timeout=300)).state == "filled"
    assert (rig.broker.positions, list(rig.broker.open_orders)) == ({}, [])


@pytest.mark.parametrize("price", [{"limit_price": 150}, {"stop_price": 50}])
async def test_flatten_closes_what_anothers_order_leaves_free_and_does_not_claim_to_be_flat(autojump_clock, price):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 100)
    rig.broker.place("AAA", "sell", 40, **price)
    async with rig.running() as rt:
        status = await settle(rt, Flatten(key="out"), 30)
    assert (status.state, rig.broker.positions) == ("denied", {"AAA": 40})
    assert "orders to sell 40 are out" in status.reason


async def test_a_target_is_not_satisfied_by_a_book_that_the_broker_disputes(autojump_clock):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 10)
    async with rig.running() as rt:
        rig.broker.split("AAA", 4)
        assert (await settle(rt, target("t", 10), 60)).code == "restricted"


async def test_a_run_of_targets_shares_readings_when_requests_are_scarce(autojump_clock):
    names = [f"S{n}" for n in range(40)]
    rig = Rig(prices=dict.fromkeys(names, 10), rate_limit=(200, 60))
    async with rig.running(venue=Paper(rig.broker, rate_limit=(200, 60))) as rt:
        for name in names:
            await rt.submit(target(name, 5, name))
        assert {(await rt.wait(name, timeout=300)).state for name in names} == {"filled"}
    assert len(rig.broker.requests) < 200
    assert trio.current_time() < 60


async def test_targets_in_an_outage_leave_the_reconciler_to_back_off(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await rt.instrument("AAA")
        rig.faults.during(1000, "error_before", on="positions")
        status = await settle(rt, target("t", 10), 400)
    assert (status.state, status.reason) == (
        "expired",
        "its deadline passed while it waited for the broker's book to be read",
    )
    assert len(rig.requests("positions")) < 60


async def test_preview_agrees_with_what_a_short_target_and_a_flatten_would_do(autojump_clock):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 30)
    async with rig.running() as rt:
        assert [one.code for one in (await rt.preview(target("t", -5))).orders] == ["allow_short"]
        await settle(rt, sell("stop", 30, stop_price=80))
        assert [(one.outcome, one.intent.quantity) for one in (await rt.preview(Flatten(key="f"))).orders] == [
            ("send", 30)
        ]


@pytest.mark.parametrize("in_basket", [False, True])
@pytest.mark.parametrize(
    ("wanted", "terms", "caller", "shown"),
    [
        (40, {}, None, 40),
        (120, {}, None, 120),
        (100, {"limit_price": 90}, None, "covered"),
        (40, {}, Caller("other", confined=True), "orders_in_the_way"),
    ],
)
async def test_a_preview_supersedes_what_submit_would(wanted, terms, caller, shown, in_basket, autojump_clock):
    rig, newer = Rig(), target("new", wanted, **terms)
    newer = Basket(key="basket", targets=[newer]) if in_basket else newer
    async with rig.running(Limits(max_position=120)) as rt:
        await settle(rt, target("old", 100, limit_price=90))
        [order] = (await rt.preview(newer, caller=caller)).orders
        assert (order.intent.quantity if order.outcome == "send" else order.code) == shown
        assert (await rt.book()).working == {"AAA": 100}
        await rt.submit(newer, caller=caller)
        await rt.wait(newer.key, 30)
    assert rig.broker.positions == ({"AAA": shown} if order.outcome == "send" else {})
