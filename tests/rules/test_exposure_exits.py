"""X3: no accidental short sale, and exits sized to what is held."""

from decimal import Decimal

import pytest
import trio

from tests.rig import Rig, buy, sell, settle
from tradeonce import Limits, Refused
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator.records import Listing

pytestmark = pytest.mark.trio


def holding(quantity=100, **options):
    rig = Rig(**options)
    rig.broker.set_position("AAA", quantity)
    return rig


def leave(key="exit", quantity=100, **terms):
    return sell(key, quantity, reduce_only=True, **terms)


@pytest.mark.parametrize("shorting", [False, True])
async def test_x3_short_selling_is_off_by_default(shorting, autojump_clock):
    rig = holding(shorting=shorting)
    async with rig.running() as rt:
        assert (await settle(rt, sell("over", 101), 5)).code == "allow_short"
        assert (await settle(rt, sell("none held", 1, "BBB"), 5)).code == "allow_short"
        assert (await settle(rt, sell("fits", 100), 5)).state == "filled"
    assert len(rig.requests("submit")) == 1


@pytest.mark.parametrize("price", [None, 110], ids=["filled", "resting"])
@pytest.mark.parametrize(("reduce_only", "sold"), [(False, 0), (True, 40)])
async def test_x3_a_sale_is_checked_against_a_fresh_read_though_the_stream_is_silent(
    price, reduce_only, sold, autojump_clock
):
    rig = holding(110)
    async with rig.running() as rt:
        await settle(rt, sell("earlier", 10))
        rig.faults.rate(1, "event_lost")
        rig.broker.place("AAA", "sell", 60, limit_price=price)
        await trio.sleep(2.1)
        status = await settle(rt, sell("k", 100, reduce_only=reduce_only), 10)
        assert (status.final, status.filled) == (True, sold)
    rig.broker.set_price("AAA", 110)
    assert rig.broker.positions.get("AAA", 0) == 40 - sold


async def test_x3_a_read_is_as_old_as_its_request_however_late_the_reply(autojump_clock):
    rig = holding()
    async with rig.running() as rt:
        rig.faults.rate(1, "event_lost")
        rig.faults.next("slow", "positions", seconds=6)
        await rt.submit(sell("k", 100))
        rig.broker.trade("AAA", "sell", 100)
        await rt.wait("k", 20)
    assert rig.broker.positions == {}


async def test_x3_a_broker_whose_every_read_is_slow_still_gets_the_exit(autojump_clock):
    rig = holding()
    async with rig.running() as rt:
        await rt.instrument("AAA")
        rig.faults.rate(1, "slow", "read", seconds=1.2)
        assert (await settle(rt, leave(), 15)).state == "filled"
    assert rig.broker.positions == {}


async def test_x3_a_retry_is_checked_again(autojump_clock):
    rig = holding()
    async with rig.running() as rt:
        rig.faults.next("throttled", seconds=4)
        await settle(rt, sell("k", 100))
        rig.broker.set_position("AAA", 50)
        assert (await rt.wait("k", 20)).state == "denied"
    assert not rig.broker.orders


@pytest.mark.parametrize("reduce_only", [False, True])
async def test_x3_one_read_serves_many_sales_and_together_they_do_not_go_short(reduce_only, autojump_clock):
    rig = holding()
    async with rig.running() as rt:
        before = len(rig.requests("positions"))
        async with trio.open_nursery() as callers:
            for number in range(30):
                callers.start_soon(settle, rt, sell(f"k{number}", 5, reduce_only=reduce_only), 10)
        assert len(rig.requests("positions")) - before <= 6
        assert all(status.final for status in await rt.intents())
    assert len(rig.broker.orders) == 20
    assert rig.broker.positions == {}


@pytest.mark.parametrize("reduce_only", [False, True])
async def test_x3_a_sale_waits_for_a_read_that_lags_our_own_fill(reduce_only, autojump_clock):
    rig = Rig()
    async with rig.running(venue=Paper(rig.broker, lag=5)) as rt:
        rig.faults.lag(positions=4)
        await settle(rt, buy("entry", 100))
        assert (await settle(rt, sell("exit", 100, reduce_only=reduce_only), 15)).filled == 100
    entry, sale = rig.broker.orders
    assert sale.created_at - entry.created_at >= 4
    assert len(rig.requests("positions")) < 15


async def test_x3_without_a_read_a_sale_ends_at_its_deadline_and_reads_back_off(autojump_clock):
    rig = holding()
    async with rig.running() as rt:
        rig.faults.rate(1, "error_before", "positions")
        assert (await settle(rt, leave(deadline=30), 31)).state == "expired"
    assert not rig.broker.orders
    assert len(rig.requests("positions")) < 20


async def test_x3_an_exit_is_cut_to_what_is_not_already_being_sold_and_floored_to_the_lot(autojump_clock):
    rig = holding("100.7", listings={"AAA": Listing(lot=Decimal(1))})
    rig.broker.place("AAA", "sell", 20, limit_price=110)
    async with rig.running() as rt:
        await settle(rt, sell("offer", 30, limit_price=110))
        status = await settle(rt, leave(quantity=500), 10)
        assert (status.state, status.filled) == ("filled", 50)
    assert rig.broker.positions == {"AAA": Decimal("50.7")}


async def test_x3_a_cover_is_cut_to_the_short_position(autojump_clock):
    rig = holding(-30)
    async with rig.running() as rt:
        assert (await settle(rt, leave(), 10)).code == "nothing_to_reduce"
        assert (await settle(rt, buy("cover", 100, reduce_only=True), 10)).filled == 30
    assert rig.broker.positions == {}


@pytest.mark.parametrize("silent", [False, True])
@pytest.mark.parametrize("pieces", [[100], [60, 40]])
async def test_x3_an_exit_already_made_by_hand_is_satisfied(pieces, silent, autojump_clock):
    rig = holding()
    async with rig.running() as rt:
        if silent:
            rig.faults.rate(1, "event_lost")
        for piece in pieces:
            rig.broker.trade("AAA", "sell", piece)
        assert (await settle(rt, leave(), 10)).state == "satisfied"
    assert not rig.requests("submit")


@pytest.mark.parametrize("fault", [None, "request_lost"])
async def test_x3_an_exit_is_not_satisfied_while_our_entry_could_fill(fault, autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        if fault:
            rig.faults.next(fault)
        await settle(rt, buy("bid", limit_price=90))
        status = await settle(rt, leave(), 10)
        assert (status.state, status.code) == ("denied", "position_may_open")
    assert all(order.side == "buy" for order in rig.broker.orders)


@pytest.mark.parametrize(("ours", "theirs"), [(100, 0), (0, 100)])
async def test_x3_an_exit_is_not_satisfied_when_only_one_book_is_flat(ours, theirs, autojump_clock):
    rig = holding(ours)
    async with rig.running() as rt:
        rig.broker.set_position("AAA", theirs)
        assert (await settle(rt, leave(), 20)).state == "denied"
    assert not rig.broker.orders


async def test_x3_a_cut_to_zero_names_the_obstacle(autojump_clock):
    rig = holding()
    rig.broker.place("AAA", "sell", 100, limit_price=110)
    async with rig.running() as rt:
        status = await settle(rt, leave(), 10)
    assert (status.state, status.code) == ("denied", "already_closing")
    assert "100 of that external" in status.reason
    assert not rig.requests("submit")


@pytest.mark.parametrize("fees", ["adjustment", "execution", "silent"])
async def test_x3_a_fee_in_kind_leaves_dust_and_no_retry_loop(fees, autojump_clock):
    rig = Rig(fees=fees, listings={"AAA": Listing(lot=Decimal("0.01"), fee_rate=Decimal("0.001"))})
    async with rig.running() as rt:
        await settle(rt, buy("entry", 2))
        assert (await settle(rt, leave(quantity=2), 15)).filled == Decimal("1.99")
        assert (await settle(rt, leave("rest", 2), 15)).code == "dust"
        await trio.sleep(40)
        book = await rt.book()
    assert book.positions == rig.broker.positions == {"AAA": Decimal("0.008")}
    assert not book.restrictions
    assert len(rig.requests("submit")) == 2


@pytest.mark.parametrize("silent", [False, True])
@pytest.mark.parametrize(("by_hand", "left"), [(60, [40]), (100, [])])
async def test_x3_resting_exits_follow_an_outside_fill(by_hand, left, silent, autojump_clock):
    rig = holding()
    async with rig.running() as rt:
        await settle(rt, leave(stop_price=80))
        if silent:
            rig.faults.rate(1, "event_lost")
        rig.broker.trade("AAA", "sell", by_hand)
        await trio.sleep(20 if silent else 3)
        assert [order.quantity for order in rig.broker.open_orders] == left
    rig.broker.set_price("AAA", 80)
    assert rig.broker.positions == {}


async def test_x3_exits_shrink_after_a_restart_and_only_as_far_as_needed(autojump_clock):
    rig = holding()
    async with rig.running() as rt:
        await settle(rt, leave("older", 50, limit_price=110))
        await settle(rt, leave("newer", 50, limit_price=120))
    rig.broker.trade("AAA", "sell", 20)
    async with rig.running():
        await trio.sleep(5)
    assert [(order.limit_price, order.quantity) for order in rig.broker.open_orders] == [(110, 50), (120, 30)]


async def test_x3_a_plain_resting_sale_is_not_left_to_go_short(autojump_clock):
    rig = holding()
    async with rig.running() as rt:
        await settle(rt, sell("offer", 100, limit_price=110))
        rig.broker.trade("AAA", "sell", 60)
        await trio.sleep(5)
    rig.broker.set_price("AAA", 110)
    assert rig.broker.positions.get("AAA", 0) >= 0


@pytest.mark.parametrize("cause", ["transfer", "break", "our_bust", "outside_bust", "our_sale"])
async def test_x3_a_resting_exit_never_outgrows_the_holding(cause, autojump_clock):
    rig = holding(40)
    async with rig.running(Limits(allow_short=True)) as rt:
        if cause == "outside_bust":
            rig.broker.trade("AAA", "buy", 60)
        else:
            await settle(rt, buy("entry", 60))
        await trio.sleep(3)
        await settle(rt, leave(limit_price=110))
        if cause == "transfer":
            rig.broker.transfer("AAA", -60)
        elif cause == "break":
            rig.broker.set_position("AAA", 40)
        elif cause == "our_sale":
            await settle(rt, sell("sale", 60))
        else:
            rig.broker.bust(rig.broker.executions[0], reopen=False)
        await trio.sleep(40)
    assert [order.quantity for order in rig.broker.open_orders] == [40]


async def test_x3_a_replacement_cannot_go_short(autojump_clock):
    rig = holding()
    async with rig.running() as rt:
        await settle(rt, sell("offer", 60, limit_price=110))
        with pytest.raises(Refused, match="allow_short"):
            await rt.replace("offer", revision=1, quantity=101)
        await rt.replace("offer", revision=1, quantity=100)
        await trio.sleep(3)
    assert [order.quantity for order in rig.broker.open_orders] == [100]
