"""Faults that have bitten people who automate orders: restarts, other traders and corporate actions."""

import pytest
import trio

from tests.faults.looking import alerts, holding, positions, resting
from tests.rig import Rig, buy, crash, sell, settle
from tradeonce import Bracket, Limits
from tradeonce.adapters.paper import Paper

pytestmark = pytest.mark.trio

DAY = 86400


async def test_stop_removed_and_the_exit_refused_raises_an_alert_at_once(autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 10)
    async with rig.running() as rt:
        await resting(rig, rt, sell("stop", stop_price=95, reduce_only=True))
        await rt.cancel("stop")
        assert (await rt.wait("stop", 1)).state == "cancelled"
        rig.broker.reject_next("the symbol is halted")
        assert (await settle(rt, sell("exit", reduce_only=True))).state == "rejected"
        [alert] = (await rt.health()).alerts
        assert (alert.code, alert.key) == ("exit_failed", "exit")
        assert "10 is held" in alert.text


@pytest.mark.parametrize("refusals", [1, 100])
async def test_a_brackets_stop_removed_and_the_exit_refused_is_restored_or_raises_an_alert(refusals, autojump_clock):
    rig = Rig()
    venue = Paper(rig.broker)
    venue.features = frozenset()  # With no linked orders, the stop must be cancelled to make way for the exit.
    async with rig.running(venue=venue) as rt:
        await settle(rt, Bracket(key="k", symbol="AAA", side="buy", quantity=10, stop_loss=95, take_profit=110), 5)
        assert [order.remaining for order in rig.broker.open_orders if order.stop_price] == [10]
        rig.broker.reject_next("the symbol is halted", count=refusals)
        rig.broker.set_price("AAA", 111)
        for _ in range(60):
            await trio.sleep(0.5)
            stopped = sum(order.remaining for order in rig.broker.open_orders if order.stop_price)
            assert stopped == rig.broker.positions.get("AAA", 0) or await alerts(rt)
        assert any(request.refusal for request in rig.requests("submit"))


async def test_a_warm_restart_keeps_a_real_position(autojump_clock):
    rig, limits = Rig(), Limits(allow_short=True)
    async with rig.running(limits) as rt:
        await settle(rt, sell("short", 3))
        await trio.sleep(20)
        written = (await rt.health()).seq
    for _ in range(2):
        async with rig.running(limits) as rt:
            await trio.sleep(60)
            assert await positions(rig, rt) == {"AAA": -3}
            assert ((await holding(rt)).ours, (await rt.health()).seq) == (-3, written)
    assert len(rig.broker.orders) == 1


async def test_a_restart_keeps_working_orders_and_shows_what_history_does_not_explain(autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 30)
    async with rig.running() as rt:
        await settle(rt, buy("bought", 20))
        orders = [await resting(rig, rt, buy(key, 1, limit_price=90)) for key in "abcd"]
        crash(rt)
    async with rig.running() as rt:
        held = await holding(rt)
        assert (held.quantity, held.ours, held.opening, held.buying) == (50, 20, 30, 4)
        for order in orders:
            rig.broker.fill(order)
        assert [(await rt.wait(key, 1)).state for key in "abcd"] == ["filled"] * 4
        assert await positions(rig, rt) == {"AAA": 54}


async def test_a_manual_trade_is_not_absorbed(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, buy("in", strategy="bot"))
        rig.broker.trade("AAA", "buy", 40)
        await rt.reconcile()
        book = await rt.book()
        assert (book.positions, book.strategies, book.holdings["AAA"].external) == (
            {"AAA": 50},
            {"bot": {"AAA": 10}},
            40,
        )
        await settle(rt, sell("out", book.strategies["bot"]["AAA"], strategy="bot", reduce_only=True))
        assert await positions(rig, rt) == {"AAA": 40}
        assert (await rt.book()).strategies == {}


async def test_split_with_resting_orders(autojump_clock):
    rig = Rig(prices={"AAA": 400})
    async with rig.running() as rt:
        await settle(rt, buy("in", 4))
        await resting(rig, rt, sell("stop", 4, stop_price=380, reduce_only=True))
        rig.broker.split("AAA", 4)
        await trio.sleep(60)
        held = await holding(rt)
        assert (held.quantity, held.broker_quantity, held.external) == (4, 16, 0)
        assert await alerts(rt) == ["break"]
        assert (await settle(rt, buy("more", 1))).code == "restricted"

        await rt.cancel("stop")
        await rt.accept_position("AAA", expected=16)
        assert ((await holding(rt)).ours, (await holding(rt)).adjusted) == (4, 12)
        assert (await settle(rt, buy("reviewed", 1))).state == "filled"
        assert await positions(rig, rt) == {"AAA": 17}


@pytest.mark.parametrize(
    ("ratio", "linked", "cancelled_after"),
    [(4, True, 0), (4, False, 0), (4, False, 60), ("0.25", True, 0), ("0.25", False, 0), ("0.25", False, 60)],
)
async def test_split_under_a_bracket_trades_nothing_at_the_old_levels(ratio, linked, cancelled_after, autojump_clock):
    rig = Rig(prices={"AAA": 400})
    venue = Paper(rig.broker)
    venue.features = venue.features if linked else frozenset()
    async with rig.running(venue=venue) as rt:
        await settle(rt, Bracket(key="k", symbol="AAA", side="buy", quantity=4, stop_loss=380, take_profit=440), 5)
        rig.broker.split("AAA", ratio)
        await trio.sleep(cancelled_after)
        for order in rig.broker.open_orders[:1]:
            rig.broker.cancel(order)
        await trio.sleep(120)
        assert (len(rig.broker.executions), rig.broker.open_orders) == (1, [])
        said = {alert.code: alert.text for alert in (await rt.health()).alerts}
        assert set(said) == {"break", "unprotected"}
        assert "split" in said["unprotected"]


async def test_a_bracket_restores_its_stop_once_a_difference_that_was_no_split_has_gone(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, Bracket(key="k", symbol="AAA", side="buy", quantity=4, stop_loss=95), 5)
        rig.broker.set_position("AAA", 8)
        rig.broker.cancel(rig.broker.open_orders[0])
        await trio.sleep(3)
        assert "unprotected" in await alerts(rt)
        rig.broker.set_position("AAA", 4)
        await trio.sleep(20)
        assert [(order.remaining, order.stop_price) for order in rig.broker.open_orders] == [(4, 95)]
        assert await alerts(rt) == []


@pytest.mark.parametrize("reduce_only", [True, False])
async def test_ticker_renamed_with_an_exit_pending(reduce_only, autojump_clock):
    rig = Rig(prices={"OLD": 100, "NEW": 100})
    async with rig.running() as rt:
        await settle(rt, buy("in", 9, "OLD"))
        rig.faults.next("throttled", seconds=10)
        assert (await settle(rt, sell("exit", 9, "OLD", limit_price=1, reduce_only=reduce_only))).state == "pending"
        rig.broker.set_position("OLD", 0)
        rig.broker.set_position("NEW", 9)
        rig.broker.set_price("OLD", 7)
        assert (await rt.wait("exit", 200)).state == "denied"
        await trio.sleep(30)
        assert set((await rt.book()).restrictions) == {"OLD", "NEW"}
    assert [order.side for order in rig.broker.orders] == ["buy"]


@pytest.mark.parametrize("heard", [True, False])
async def test_exit_already_made_by_hand(heard, autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 500)
    rig.broker.reject_next()
    rig.faults.rate(0 if heard else 1, "event_lost")
    async with rig.running() as rt:
        assert (await settle(rt, sell("exit", 100))).state == "rejected"
        rig.broker.trade("AAA", "sell", 60)
        rig.broker.trade("AAA", "sell", 40)
    for day in range(3):
        await trio.sleep(DAY)
        async with rig.running() as rt:
            status = await rt.requeue("exit")
            assert (status.state, status.repeat) == ("satisfied", day > 0)
            assert await positions(rig, rt) == {"AAA": 400}
    assert len(rig.requests("submit")) == 1
