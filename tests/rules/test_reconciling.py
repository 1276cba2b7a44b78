"""R1 to R3 and R6: when the broker's book is read, and what other people's orders mean."""

from decimal import Decimal

import pytest
import trio

from tests.rig import Rig, buy, crash, sell, settle
from tradeonce import Limits, VenueError
from tradeonce.adapters.paper import Paper

pytestmark = pytest.mark.trio


async def test_r1_nothing_is_sent_at_start_before_a_whole_pass(autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 50)
    async with rig.running():
        pass
    rig.broker.trade("AAA", "buy", 50)
    rig.faults.during(20, "error_before", "activity")
    async with rig.running(Limits(max_position=100)) as rt:
        await rt.submit(buy("entry", deadline=60))
        await rt.submit(sell("exit", 1, reduce_only=True, deadline=60))
        await trio.sleep(10)
        assert not rig.requests("submit")
        assert (await rt.wait("exit", 60)).state == "filled"
        assert (await rt.wait("entry", 60)).code == "max_position"
    assert rig.broker.positions == {"AAA": 99}


async def test_r1_fills_missed_in_a_disconnect_are_read_once_each_before_new_risk(autojump_clock):
    rig = Rig()
    async with rig.running(Limits(max_position=50), reconcile_every=600) as rt:
        for key in "abcd":
            await settle(rt, buy(key, limit_price=90))
        for order in rig.broker.orders[:2]:
            rig.broker.fill(order)
        await trio.sleep(1)
        rig.faults.outage(5)
        await trio.sleep(0.1)
        rig.broker.set_price("AAA", 90)
        rig.broker.trade("AAA", "buy", 10)
        assert (await settle(rt, buy("more", limit_price=90), 60)).code == "max_position"
        assert (await rt.book()).positions == rig.broker.positions == {"AAA": 50}


async def test_r1_an_unresolved_order_starts_a_pass(autojump_clock):
    rig = Rig()
    async with rig.running(reconcile_every=600) as rt:
        rig.faults.next("request_lost")
        await settle(rt, buy("lost"), 7)
        before = len(rig.requests("activity"))
        await trio.sleep(3)
        assert len(rig.requests("activity")) > before


async def test_r1_the_timer_finds_a_fill_that_a_healthy_stream_left_out(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, buy("bid", limit_price=90))
        rig.faults.next("event_lost")
        rig.broker.set_price("AAA", 90)
        assert (await rt.wait("bid", 15)).state == "filled"
        before = len(rig.requests("positions"))
        await trio.sleep(150)
        assert 9 <= len(rig.requests("positions")) - before <= 11


async def test_r1_passes_stay_within_the_rate_limit(autojump_clock):
    rig = Rig(rate_limit=(20, 10))
    async with rig.running() as rt:
        for number in range(30):
            await settle(rt, buy(f"k{number}", limit_price=90))
        await trio.sleep(20)
        rig.faults.rate(1, "event_lost")
        rig.broker.end_day()
        for _ in range(10):
            await rt.reconcile()
        assert [status.state for status in await rt.intents()] == ["expired"] * 30
    assert not [request for request in rig.broker.requests if request.fault or request.refusal]


@pytest.mark.parametrize("read", ["orders", "activity", "positions", "read"])
async def test_r1_a_failed_read_concludes_nothing(read, autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 50)
    async with rig.running() as rt:
        await settle(rt, buy("bid", limit_price=90))
        before = await rt.book()
        rig.faults.rate(1, "error_before", read)
        assert not (await rt.reconcile()).complete
        await trio.sleep(300)
        assert await rt.book() == before
        assert (await rt.status("bid")).state == "working"
    assert len(rig.broker.requests) < 200


async def test_r1_absence_from_the_open_list_means_nothing_until_a_lookup(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.lag(orders=45)
        await settle(rt, buy("bid", limit_price=90))
        rig.broker.place("AAA", "buy", 5, limit_price=90)
        for _ in range(12):
            await trio.sleep(5)
            assert (await rt.status("bid")).state == "working"
            assert (await rt.book()).working == {"AAA": 15}
    assert rig.requests("lookup")


async def test_r2_outside_orders_are_booked_apart_and_never_cancelled(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, buy("ours", strategy="bot"))
        rig.broker.trade("AAA", "buy", 40)
        resting = rig.broker.place("AAA", "buy", 5, limit_price=90, client_id="another-program-0001")
        await trio.sleep(1)
        await rt.halt(cancel=True)
        await rt.cancel_all(symbol="AAA")
        await trio.sleep(20)
        book = await rt.book()
        assert (book.positions["AAA"], book.holdings["AAA"].ours, book.holdings["AAA"].external) == (50, 10, 40)
        assert book.strategies == {"bot": {"AAA": 10}}
        assert len(await rt.external_orders()) == 2
    assert resting.status == "open"
    assert not rig.requests("cancel")


@pytest.mark.parametrize("protected", [False, True])
async def test_r2_r3_a_look_alike_never_settles_an_unknown_order(protected, autojump_clock):
    rig = Rig(duplicates="forever" if protected else "off")
    async with rig.running() as rt:
        rig.faults.next("request_lost")
        await settle(rt, buy("lost"), 0.1)
        rig.broker.trade("AAA", "buy", 10)
        status = await rt.wait("lost", 200)
        assert (status.state, status.filled, status.reserved) == ("unknown", 0, 10)
        assert (await rt.book()).holdings["AAA"].external == 10
    assert rig.broker.positions == {"AAA": 10}


@pytest.mark.parametrize("fault", ["slow", "reply_lost", "hang"])
async def test_r2_a_fill_that_comes_before_its_order_is_matched_ends_up_ours(fault, autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.rate(1, "event_anonymous")
        rig.faults.next(fault)
        assert (await settle(rt, buy("k", strategy="bot"), 20)).filled == 10
        await trio.sleep(20)
        book = await rt.book()
        assert (book.holdings["AAA"].ours, book.holdings["AAA"].external, book.working) == (10, 0, {})
        assert book.positions == book.strategies["bot"] == rig.broker.positions
        assert await rt.external_orders() == []


async def test_r2_an_unmatched_fill_finds_its_order_after_a_crash(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.rate(1, "event_anonymous")
        rig.faults.next("hang")
        await settle(rt, buy("k"), 0.5)
        crash(rt)
    async with rig.running() as rt:
        assert (await rt.wait("k", 20)).filled == 10
        holding = (await rt.book()).holdings["AAA"]
        assert (holding.quantity, holding.ours, holding.external) == (10, 10, 0)


@pytest.mark.parametrize("term", ["limit_price", "stop_price", "quantity"])
async def test_r2_an_unheard_outside_edit_is_followed(term, autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, buy("k", stop_price=110, limit_price=120))
        rig.faults.rate(1, "event_lost")
        rig.broker.edit(rig.broker.orders[0], **{term: 115})
        await rt.reconcile()
        assert getattr((await rt.status("k")).orders[0], term) == 115


@pytest.mark.parametrize("heard", ["by_stream", "by_reads", "after_a_restart"])
@pytest.mark.parametrize("times", [1, 3])
@pytest.mark.parametrize("filled", [False, True])
async def test_r2_our_order_is_followed_through_outside_replacements(heard, times, filled, autojump_clock):
    rig = Rig()

    def meddle():
        order = rig.broker.orders[0]
        rig.broker.fill(order, 3)
        for step in range(times):
            order = rig.broker.replace(order, limit_price=91 + step)
        rig.broker.fill(order, 7 if filled else 2)

    async def verify(rt):
        await trio.sleep(40)
        status, book = await rt.status("k"), await rt.book()
        assert (status.state, status.filled, status.reserved) == (("filled", 10, 0) if filled else ("working", 5, 5))
        assert book.positions == rig.broker.positions
        assert (book.holdings["AAA"].external, book.holdings["AAA"].worst_long) == (0, 10)
        await rt.cancel("k")
        assert (await rt.wait("k", 30)).final

    async with rig.running() as rt:
        await settle(rt, buy("k", limit_price=90))
        if heard != "by_stream":
            rig.faults.rate(1, "event_lost")
        if heard != "after_a_restart":
            meddle()
            await verify(rt)
    if heard == "after_a_restart":
        meddle()
        async with rig.running() as rt:
            await verify(rt)
    assert not rig.broker.open_orders
    assert len(rig.requests("submit")) == 1


async def refused(rig, rt, *keys):
    for key in keys:
        rig.broker.reject_next()
        assert (await settle(rt, buy(key, 100))).state == "rejected"


@pytest.mark.parametrize("silent", [False, True])
async def test_r3_a_requeue_claims_a_trade_made_by_hand_in_pieces_day_after_day(silent, autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await refused(rig, rt, "k")
        if silent:
            rig.faults.rate(1, "event_lost")
        rig.broker.trade("AAA", "buy", 60)
        await trio.sleep(100)
        rig.broker.trade("AAA", "buy", 40)
        assert (await rt.requeue("k")).state == "satisfied"
    for _ in range(2):
        await trio.sleep(86400)
        async with rig.running() as rt:
            assert (await rt.requeue("k")).state == "satisfied"
    assert rig.broker.positions == {"AAA": 100}


async def test_r3_one_outside_trade_is_claimed_once_even_across_restarts(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await refused(rig, rt, "a", "b")
    rig.broker.trade("AAA", "buy", 100)
    await trio.sleep(86400)
    for key, state in (("a", "satisfied"), ("b", "filled")):
        async with rig.running() as rt:
            await rt.requeue(key)
            assert (await rt.wait(key, 5)).state == state
    assert rig.broker.positions == {"AAA": 200}


@pytest.mark.parametrize("terms", [{"quantity": 99}, {"quantity": 100, "limit_price": 90}], ids=["less", "working"])
async def test_r3_a_smaller_or_working_twin_stops_the_send_and_is_named(terms, autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await refused(rig, rt, "k")
        twin = rig.broker.place("AAA", "buy", **terms)
        status = await rt.requeue("k")
    assert (status.state, status.code) == ("denied", "twin")
    assert twin.id in status.reason
    assert rig.broker.orders == [twin]


async def test_r3_earlier_trades_other_sides_other_instruments_and_our_own_are_no_twins(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.broker.trade("AAA", "buy", 100)
        await trio.sleep(1)
        await refused(rig, rt, "k")
        rig.broker.trade("AAA", "sell", 100)
        rig.broker.trade("BBB", "buy", 100)
        await settle(rt, buy("ours", 101))
        await rt.requeue("k")
        assert (await rt.wait("k", 5)).state == "filled"
    assert rig.broker.positions["AAA"] == 201


async def test_r3_a_requeue_needs_only_the_rest_covered(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, buy("k", 100, limit_price=90))
        rig.broker.fill(rig.broker.orders[0], 70)
        rig.broker.end(rig.broker.orders[0], "expired")
        rig.broker.trade("AAA", "buy", 30)
        await rt.wait("k", 5)
        assert (await rt.requeue("k")).state == "satisfied"
    assert len(rig.requests("submit")) == 1


async def test_r3_a_requeue_without_the_live_book_sends_nothing(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await refused(rig, rt, "k")
        rig.faults.rate(1, "error_before", "activity")
        with pytest.raises(VenueError, match="not requeued"):
            await rt.requeue("k")
    assert not rig.broker.orders


async def test_r3_a_requeue_sees_a_trade_that_the_positions_show_before_the_executions_do(autojump_clock):
    rig = Rig()
    async with rig.running(venue=Paper(rig.broker, lag=5)) as rt:
        await refused(rig, rt, "k")
        rig.faults.rate(1, "event_lost")
        rig.faults.lag(executions=4)
        rig.broker.trade("AAA", "buy", 100)
        await rt.requeue("k")
        await rt.wait("k", 15)
    assert rig.broker.positions == {"AAA": 100}


@pytest.mark.parametrize("restart", [False, True])
async def test_r3_a_retry_gives_way_to_a_trade_made_meanwhile(restart, autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.next("throttled", seconds=5)
        await settle(rt, buy("k"))
        if restart:
            crash(rt)
        rig.broker.trade("AAA", "buy", 10)
        if not restart:
            assert (await rt.wait("k", 10)).state == "satisfied"
    async with rig.running() as rt:
        assert (await rt.wait("k", 10)).state == "satisfied"
    assert rig.broker.positions == {"AAA": 10}


async def test_r6_the_book_has_positions_working_quantity_balances_restrictions_and_its_time(autojump_clock):
    rig = Rig(prices={"AAA": 100, "BBB": 100, "CCC": 100})
    async with rig.running(Limits(allow_short=True)) as rt:
        for intent in (buy("a"), sell("b", 4, "BBB"), buy("c", 1, "CCC"), sell("d", 1, "CCC")):
            await settle(rt, intent)
        await settle(rt, buy("bid", 7, limit_price=90))
        rig.faults.next("request_lost")
        await settle(rt, sell("lost", 2, "BBB"), 10)
        await rt.reconcile()
        book = await rt.book()
        assert book.positions == rig.broker.positions == {"AAA": 10, "BBB": -4}
        assert book.working == {"AAA": 7, "BBB": -2}
        assert book.balances["cash"] == rig.broker.cash
        assert list(book.restrictions) == ["BBB"]
        assert book.as_of == pytest.approx(rig.now(), abs=0.1)


async def test_r6_the_book_shows_no_attempts_or_failures_and_counts_fills_the_broker_has_not_shown(autojump_clock):
    rig = Rig()
    async with rig.running(venue=Paper(rig.broker, lag=5)) as rt:
        before = await rt.book()
        await refused(rig, rt, "refused")
        after = await rt.book()
        assert (after.holdings, after.working, after.restrictions) == (before.holdings, {}, {})
        rig.faults.lag(positions=4)
        await settle(rt, buy("k", 50))
        await rt.reconcile()
        assert (await rt.book()).positions == {"AAA": 50}


@pytest.mark.trio
async def test_r2_our_id_on_another_trade_is_not_booked_to_our_intent(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        [order] = (await settle(rt, buy("k"))).orders
        rig.broker.accept(order.client_id, "BBB", "buy", Decimal(7), None, None, "day", False)
        await trio.sleep(1)
        assert (await rt.status("k")).filled == 10
        assert (await rt.book()).positions == rig.broker.positions == {"AAA": 10, "BBB": 7}
