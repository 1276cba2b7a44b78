import pytest
import trio

from tests.rig import Rig, buy, crash, sell, settle
from tradeonce import Bracket, InvalidInput, Oco, Refused, Unsupported
from tradeonce.adapters.paper import Paper

pytestmark = pytest.mark.trio


@pytest.fixture(params=["native", "emulated"])
def features(request, monkeypatch):
    if request.param == "emulated":
        monkeypatch.setattr(Paper, "features", frozenset())
    return request.param


def bracket(**terms):
    given = {"key": "k", "symbol": "AAA", "side": "buy", "quantity": 10, "take_profit": 110, "stop_loss": 80}
    return Bracket(**given | terms)


def resting(rig):
    return list(rig.broker.open_orders)


def stopped(rig):
    return sum(order.quantity - order.filled for order in resting(rig) if order.stop_price)


async def alerts(rt):
    return {alert.code for alert in (await rt.health()).alerts}


@pytest.mark.parametrize(("price", "code"), [(111, "took_profit"), (79, "stopped_out")])
async def test_one_exit_trades_and_the_other_goes(autojump_clock, features, price, code):
    rig = Rig()
    async with rig.running() as rt:
        assert (await settle(rt, bracket(), 10)).state == "working"
        assert (stopped(rig), len(resting(rig))) == (10, 2 if features == "native" else 1)
        assert (await rt.book()).working == {"AAA": -10}
        rig.broker.set_price("AAA", price)
        status = await rt.wait("k", timeout=30)
        assert (status.state, status.code, status.filled) == ("filled", code, 10)
        assert not (await rt.book()).working
        assert not await rt.external_orders()
    assert not rig.broker.positions
    assert not resting(rig)


async def test_protection_follows_partial_fills_and_an_exit_ends_the_entry(autojump_clock, features):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, bracket(limit_price=90))
        [entry] = resting(rig)
        assert stopped(rig) == 0
        for quantity, total in ((3, 3), (4, 7)):
            rig.broker.fill(entry.id, quantity)
            await trio.sleep(3)
            assert stopped(rig) == total
        rig.broker.set_price("AAA", 111)
        status = await rt.wait("k", timeout=30)
    assert (status.code, status.filled) == ("took_profit", 7)
    assert not rig.broker.positions
    assert not resting(rig)


async def test_the_stop_works_while_we_are_down_and_nothing_is_sold_again(autojump_clock, features):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 100)
    async with rig.running() as rt:
        await settle(rt, bracket(), 10)
        crash(rt)
    rig.broker.set_price("AAA", 79)
    rig.broker.set_price("AAA", 111)
    async with rig.running() as rt:
        assert (await rt.wait("k", timeout=30)).code == "stopped_out"
    assert rig.broker.positions == {"AAA": 100}


async def test_a_stop_that_fills_as_it_is_cancelled_for_the_profit_is_the_only_exit(autojump_clock, monkeypatch):
    monkeypatch.setattr(Paper, "features", frozenset())
    rig = Rig()
    rig.broker.trade("AAA", "buy", 100)
    async with rig.running() as rt:
        await settle(rt, bracket(), 10)
        rig.faults.next("fill_race", on="cancel")
        rig.broker.set_price("AAA", 111)
        assert (await rt.wait("k", timeout=30)).state == "filled"
    assert rig.broker.positions == {"AAA": 100}


async def test_lost_protection_is_restored(autojump_clock, features):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, bracket(), 10)
        rig.broker.cancel(resting(rig)[0].id)
        await trio.sleep(3)
        assert stopped(rig) == 10
        assert not await alerts(rt)


async def test_protection_that_cannot_be_placed_alerts_at_once_and_is_tried_again(autojump_clock, features):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 10)
    async with rig.running() as rt:
        rig.faults.during(1.5, "rejected")
        await settle(rt, Oco(key="k", symbol="AAA", side="sell", quantity=10, take_profit=110, stop_loss=80))
        assert "unprotected" in await alerts(rt)
        await trio.sleep(10)
        assert stopped(rig) == 10
        assert not await alerts(rt)


async def test_a_position_sold_by_hand_ends_it_without_going_short(autojump_clock, features):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, bracket(), 10)
        rig.broker.trade("AAA", "sell", 4)
        await trio.sleep(5)
        assert stopped(rig) == 6
        rig.broker.trade("AAA", "sell", 6)
        assert (await rt.wait("k", timeout=30)).state == "satisfied"
    assert not resting(rig)


async def test_cancelling_takes_the_entry_and_the_exits(autojump_clock, features):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, bracket(limit_price=90))
        rig.broker.fill(resting(rig)[0].id, 3)
        await trio.sleep(3)
        await rt.cancel("k")
        assert (await rt.wait("k", timeout=30)).state == "cancelled"
    assert not resting(rig)


async def test_an_entry_that_never_fills_has_no_exits(autojump_clock):
    async with Rig().running() as rt:
        assert (await settle(rt, bracket(limit_price=90, cancel_after=5), 30)).state == "cancelled"
        assert len(await rt.children("k")) == 1


async def test_a_trailing_stop_is_used_where_the_venue_has_one(autojump_clock, features):
    rig, trailing = Rig(), bracket(take_profit=None, stop_loss=None, trail_amount=5)
    async with rig.running() as rt:
        if features == "emulated":
            with pytest.raises(Unsupported, match="trailing"):
                await rt.submit(trailing)
            assert not rig.requests("submit")
            return
        await settle(rt, trailing, 5)
        for price in (120, 116, 114):
            assert rig.broker.positions
            rig.broker.set_price("AAA", price)
        assert (await rt.wait("k", timeout=30)).code == "stopped_out"


@pytest.mark.parametrize(
    "terms", [{"stop_loss": 120}, {"limit_price": 75}, {"side": "sell"}, {"trail_amount": 1}, {"quantity": None}]
)
async def test_a_bracket_that_makes_no_sense_is_refused(terms):
    with pytest.raises(InvalidInput):
        bracket(**terms)


async def test_leaving_straight_after_submitting_still_places_the_protection(autojump_clock, features):
    rig = Rig()
    async with rig.running() as rt:
        await rt.submit(bracket())
    assert (rig.broker.positions, stopped(rig)) == ({"AAA": 10}, 10)
    assert trio.current_time() < 2


async def test_an_ended_brackets_entry_cannot_be_requeued_and_its_late_fill_alerts(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, bracket(limit_price=90, cancel_after=5), 30)
        with pytest.raises(Refused, match="has ended"):
            await rt.requeue("k~~1")
        rig.broker.fill(next(iter(rig.broker.orders)).id, 3)
        await trio.sleep(1)
        assert await alerts(rt) == {"late_fill"}


async def test_positions_that_lag_into_a_break_do_not_end_the_protection(autojump_clock, features):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.lag(positions=40)
        assert not (await settle(rt, bracket(), 30)).final
        assert "unprotected" in await alerts(rt)
        await trio.sleep(120)
        assert stopped(rig) == 10
        assert "unprotected" not in await alerts(rt)


async def test_an_exit_that_the_broker_does_not_confirm_alerts_in_seconds(autojump_clock, features):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 10)
    async with rig.running() as rt:
        rig.faults.during(20, "throttled")
        await settle(rt, Oco(key="k", symbol="AAA", side="sell", quantity=10, take_profit=110, stop_loss=80), 8)
        assert "unprotected" in await alerts(rt)
        await trio.sleep(120)
        assert stopped(rig) == 10
        assert "unprotected" not in await alerts(rt)


async def test_many_small_fills_share_a_few_exits(autojump_clock, features):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, bracket(limit_price=90))
        [entry] = resting(rig)
        for total in range(1, 11):
            rig.broker.fill(entry.id, 1)
            await trio.sleep(3)
            assert stopped(rig) == total
        assert sum(bool(order.stop_price) for order in resting(rig)) <= 4
        assert not await alerts(rt)


async def test_an_oco_ahead_of_its_purchase_says_that_it_protects_nothing(autojump_clock):
    async with Rig().running() as rt:
        await settle(rt, buy("bid", limit_price=90))
        status = await settle(rt, Oco(key="k", symbol="AAA", side="sell", quantity=10, stop_loss=80), 30)
    assert (status.state, status.code) == ("denied", "position_may_open")


async def test_the_stop_stays_while_the_market_is_closed_at_the_profit_level(autojump_clock, monkeypatch):
    monkeypatch.setattr(Paper, "features", frozenset())
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, bracket(), 10)
        rig.broker.close_market()
        await trio.sleep(60)
        rig.broker.set_price("AAA", 111)
        await trio.sleep(600)
        assert (stopped(rig), len(rig.requests("cancel"))) == (10, 0)
        rig.broker.open_market()
        assert (await rt.wait("k", timeout=60)).code == "took_profit"


async def test_an_exit_cut_by_another_sale_grows_back_when_that_is_cancelled(autojump_clock, features):
    rig = Rig()
    rig.broker.trade("AAA", "buy", 10)
    async with rig.running() as rt:
        await settle(rt, sell("other", 4, limit_price=150))
        await settle(rt, Oco(key="k", symbol="AAA", side="sell", quantity=10, take_profit=110, stop_loss=80), 120)
        assert (stopped(rig), len(await rt.children("k"))) == (6, 1)
        await rt.cancel("other")
        await trio.sleep(5)
        assert stopped(rig) == 10


async def test_an_exit_is_restored_while_the_instrument_cannot_be_read_again(autojump_clock, monkeypatch):
    rig = Rig()
    async with rig.running(reconcile_every=600) as rt:
        await settle(rt, bracket(take_profit=None), 4000)
        monkeypatch.setattr(rig.venue, "instrument", lambda _: trio.sleep_forever())
        rig.broker.cancel(resting(rig)[0].id)
        await trio.sleep(3)
        assert stopped(rig) == 10
