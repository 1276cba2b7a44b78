"""X1, X2 and X4 to X6: what counts as exposure, and what may stop an order."""

from decimal import Decimal

import pytest
import trio

from tests.rig import Rig, buy, crash, sell, settle
from tradeonce import Budget, Caller, InvalidInput, Limits
from tradeonce.adapters.simulator.records import Listing

pytestmark = pytest.mark.trio


CAP = Limits(max_position=100)


async def test_x1_worst_case_is_the_position_and_all_that_could_trade_without_netting(autojump_clock):
    rig = Rig()
    async with rig.running(CAP) as rt:
        await settle(rt, buy("held", 50))
        await settle(rt, buy("bid", 30, limit_price=90))
        await settle(rt, sell("offer", 40, limit_price=110))
        holding = (await rt.book()).holdings["AAA"]
        assert (holding.worst_long, holding.worst_short) == (80, 10)
        assert (await settle(rt, buy("over", 21))).code == "max_position"
        assert (await settle(rt, buy("fits", 20))).state == "filled"
    rig.broker.set_price("AAA", 90)
    assert rig.broker.positions == {"AAA": 100}


async def test_x1_an_unknown_order_counts_in_full(autojump_clock):
    rig = Rig()
    async with rig.running(Limits(max_gross_notional=10_000)) as rt:
        rig.faults.next("request_lost")
        assert (await settle(rt, buy("lost", 70))).state == "unknown"
        assert (await settle(rt, buy("over", 31, "BBB"))).code == "max_gross_notional"
        assert (await settle(rt, buy("fits", 30, "BBB"))).state == "filled"
    assert rig.broker.positions == {"BBB": 30}


@pytest.mark.parametrize("silent", [False, True])
@pytest.mark.parametrize("by_hand", [False, True])
async def test_x1_working_orders_count_at_the_terms_the_broker_now_reports(silent, by_hand, autojump_clock):
    rig = Rig()
    async with rig.running(CAP) as rt:
        if silent:
            rig.faults.rate(1, "event_lost")
        if by_hand:
            rig.broker.place("AAA", "buy", 10, limit_price=90)
        else:
            await settle(rt, buy("bid", 10, limit_price=90))
        for quantity, fits in ((95, 5), (60, 35)):
            await trio.sleep(1)
            rig.broker.edit(rig.broker.orders[0], quantity)
            await trio.sleep(16 if silent else 0.1)
            assert (await settle(rt, buy(f"over {quantity}", fits + 1))).code == "max_position"
            assert (await settle(rt, buy(f"fits {quantity}", fits))).state == "filled"
    assert rig.broker.positions == {"AAA": 40}


async def test_x1_a_queued_order_is_checked_again_against_what_others_did_meanwhile(autojump_clock):
    rig = Rig()
    rig.broker.place("AAA", "buy", 10, limit_price=90)
    async with rig.running(CAP) as rt:
        await settle(rt, buy("a", 60))
        rig.venue.pacer.pause(3)
        await rt.submit(buy("queued", 30))
        rig.broker.trade("AAA", "buy", 1)
        assert (await rt.wait("queued", 10)).code == "max_position"
    assert rig.broker.positions == {"AAA": 61}


async def test_x1_reservations_are_the_same_after_a_restart(autojump_clock):
    rig = Rig()
    async with rig.running(CAP) as rt:
        await settle(rt, buy("bid", 40, limit_price=90))
        rig.broker.fill(rig.broker.orders[0], 15)
        rig.broker.place("AAA", "buy", 50, limit_price=90)
        await trio.sleep(1)
        crash(rt)
    async with rig.running(CAP) as rt:
        assert (await settle(rt, buy("over", 11))).code == "max_position"
        assert (await settle(rt, buy("fits", 10))).state == "filled"
    assert rig.broker.positions == {"AAA": 25}


async def test_x2_a_cancel_that_was_only_sent_releases_nothing(autojump_clock):
    rig = Rig()
    async with rig.running(CAP) as rt:
        await settle(rt, buy("bid", 100, limit_price=90))
        rig.faults.rate(1, "error_before", "cancel")
        await rt.cancel("bid")
        await trio.sleep(300)
        assert rig.requests("cancel")
        assert (await settle(rt, buy("early", 1))).code == "max_position"
        rig.faults.calm()
        assert (await rt.wait("bid", 60)).state == "cancelled"
        assert (await settle(rt, buy("late", 100))).state == "filled"
    assert rig.broker.positions == {"AAA": 100}


async def test_x2_time_alone_releases_nothing(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.next("request_lost")
        await rt.submit(buy("lost", 40, deadline=5, cancel_after=10))
        assert (await rt.wait("lost", 1800)).reserved == 40
        assert (await rt.book()).holdings["AAA"].worst_long == 40


async def test_x2_an_order_that_filled_unheard_stays_reserved_until_its_fill_is_booked(autojump_clock):
    rig = Rig()
    async with rig.running(CAP) as rt:
        await settle(rt, buy("bid", 100, limit_price=90))
        rig.faults.rate(1, "event_lost")
        rig.faults.lag(executions=100, positions=100)
        rig.faults.during(40, "error_before", "lookup")
        rig.broker.fill(rig.broker.orders[0])
        for second in range(0, 120, 4):
            assert (await settle(rt, buy(f"more {second}", 1))).state == "denied"
            await trio.sleep(4)
        assert (await rt.status("bid")).filled == 100
    assert rig.broker.positions == {"AAA": 100}


@pytest.mark.parametrize("silent", [False, True])
@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("ending", ["cancelled", "expired", "rejected"])
async def test_x2_an_ended_order_gives_back_exactly_its_rest(ending, by_hand, silent, autojump_clock):
    rig = Rig()
    async with rig.running(CAP) as rt:
        if by_hand:
            rig.broker.place("AAA", "buy", 100, limit_price=90)
        else:
            await rt.submit(buy("bid", 100, limit_price=90))
        await trio.sleep(1)
        if silent:
            rig.faults.rate(1, "event_lost")
        rig.broker.fill(rig.broker.orders[0], 30)
        rig.broker.end(rig.broker.orders[0], ending)
        await trio.sleep(16)
        assert (await rt.book()).working == {}
        assert (await settle(rt, buy("over", 71))).code == "max_position"
        assert (await settle(rt, buy("fits", 70))).state == "filled"
    assert rig.broker.positions == {"AAA": 100}


async def halted(rig, rt):
    await rt.halt()


async def broken(rig, rt):
    rig.broker.set_position("AAA", 150)
    await trio.sleep(20)


async def unresolved(rig, rt):
    rig.faults.next("request_lost")
    await settle(rt, sell("lost", 7), 10)


def limited(**limits):
    async def apply(rig, rt):
        rt.set_limits(Limits(**limits))

    return apply


@pytest.mark.parametrize(
    ("obstacle", "code"),
    [
        (halted, "halted"),
        (broken, "restricted"),
        (unresolved, "restricted"),
        (limited(max_order_quantity=1), "max_order_quantity"),
        (limited(max_order_notional=1), "max_order_notional"),
        (limited(max_position=1), "max_position"),
        (limited(max_gross_notional=1), "max_gross_notional"),
        (limited(max_open_orders=0), "max_open_orders"),
        (limited(max_orders_per_minute=0), "max_orders_per_minute"),
        (limited(symbols=["BBB"]), "symbols"),
        (limited(run_budget=Budget(orders=0)), "budget"),
    ],
)
async def test_x4_obstacles_stop_new_exposure_but_no_cancel_or_safe_exit(obstacle, code, autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 100)
    async with rig.running() as rt:
        await settle(rt, buy("bid", limit_price=90))
        await obstacle(rig, rt)
        assert (await settle(rt, buy("entry"))).code == code
        await rt.cancel("bid")
        assert (await rt.wait("bid", 5)).state == "cancelled"
        assert (await settle(rt, sell("exit", 50, reduce_only=True), 10)).state == "filled"
    assert [(order.side, order.status) for order in rig.broker.orders] == [("buy", "cancelled"), ("sell", "filled")]


async def test_x4_an_exit_that_repeats_the_quantity_of_an_unknown_order_is_stopped(autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 100)
    async with rig.running() as rt:
        rig.faults.next("request_lost")
        await settle(rt, sell("lost", 30, reduce_only=True))
        again = await settle(rt, sell("again", 30, reduce_only=True))
        assert again.state == "denied"
        assert "lost" in again.reason
        assert (await settle(rt, sell("all", 100, reduce_only=True), 10)).filled == 70
    assert rig.broker.positions == {"AAA": 30}


async def test_x4_a_halt_stops_an_entry_that_is_already_queued(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await rt.instrument("AAA")
        rig.venue.pacer.pause(3)
        await rt.submit(buy("queued", limit_price=100))
        await rt.halt()
        assert (await rt.wait("queued", 10)).code == "halted"
    assert not rig.broker.orders


@pytest.mark.parametrize(
    ("limits", "intent"),
    [
        (Limits(max_order_notional=5000), buy("k")),
        (Limits(max_order_notional=5000), sell("k", 100, limit_price=1)),
        (Limits(max_order_notional=5000), buy("k", 100, stop_price=1)),
        (Limits(max_gross_notional=50_000), buy("k", limit_price=100)),
        (Limits(price_band="0.05"), buy("k", limit_price=100)),
        (Limits(run_budget=Budget(notional=5000)), buy("k")),
    ],
    ids=["market", "sale_far_below", "stop_far_below", "gross", "band", "budget"],
)
async def test_x5_a_limit_that_needs_a_price_and_has_only_a_stale_one_denies(limits, intent, autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 100)
    async with rig.running(limits) as rt:
        assert await rt.prices("AAA") == {"AAA": 100}
        await trio.sleep(6)
        rig.faults.rate(1, "error_before", "prices")
        status = await settle(rt, intent)
    assert not rig.broker.orders
    assert status.code == "no_price"
    assert "AAA" in status.reason


async def test_x5_an_old_price_is_read_again(autojump_clock):
    rig = Rig()
    async with rig.running(Limits(max_order_notional=1000)) as rt:
        assert (await settle(rt, buy("first"))).state == "filled"
        rig.broker.set_price("AAA", 101)
        await trio.sleep(6)
        assert (await settle(rt, buy("second"))).code == "max_order_notional"
    assert rig.broker.positions == {"AAA": 10}


async def test_x5_quantities_are_exact_and_never_rounded(autojump_clock):
    rig = Rig(listings={"AAA": Listing(lot=Decimal("0.1"), tick=Decimal("0.01"))})
    async with rig.running(Limits(max_position=0.3)) as rt:
        with pytest.raises(InvalidInput, match="lot"):
            await rt.submit(buy("odd", "0.15"))
        with pytest.raises(InvalidInput, match="tick"):
            await rt.submit(buy("off", "0.1", limit_price="100.001"))
        for key in "abc":
            await settle(rt, buy(key, 0.1))
        assert (await rt.book()).positions == rig.broker.positions == {"AAA": Decimal("0.3")}


@pytest.mark.parametrize("make", [buy, lambda key: sell(key, reduce_only=True)], ids=["entry", "exit"])
async def test_x6_a_rejected_order_may_be_repeated_three_times_a_day_across_restarts(make, autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 100)
    rig.broker.reject_next(count=4)
    for number, state in enumerate(["rejected"] * 4 + ["denied"]):
        async with rig.running() as rt:
            status = await settle(rt, make(f"try {number}"), 5)
            assert status.state == state
    assert status.code == "signature_cap"
    assert len(rig.requests("submit")) == 4
    await trio.sleep(86400)
    async with rig.running() as rt:
        assert (await settle(rt, make("tomorrow"), 5)).state == "filled"


async def test_x6_the_signature_is_instrument_side_quantity_and_price(autojump_clock):
    rig = Rig()
    async with rig.running(Limits(signature_cap=0, allow_short=True)) as rt:
        rig.broker.reject_next()
        await settle(rt, buy("first", limit_price=100))
        assert (await settle(rt, buy("same", "10.0", limit_price="100.00"))).code == "signature_cap"
        await settle(rt, buy("instrument", symbol="BBB", limit_price=100))
        await settle(rt, sell("side", limit_price=100))
        await settle(rt, buy("quantity", 11, limit_price=100))
        await settle(rt, buy("price", limit_price=101))
    assert len(rig.broker.orders) == 4


async def test_x6_requeues_count(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, buy("k", limit_price=90, time_in_force="ioc"))
        for _ in range(5):
            await rt.requeue("k")
            status = await rt.wait("k", 5)
    assert status.code == "signature_cap"
    assert len(rig.broker.orders) == 4


async def test_x6_repeating_an_unplaced_order_counts(autojump_clock):
    rig = Rig()
    async with rig.running(Limits(signature_cap=1)) as rt:
        for key in "ab":
            rig.faults.next("request_lost")
            await settle(rt, buy(key))
            assert (await rt.resolve(key)).state == "not_placed"
        assert (await settle(rt, buy("c"))).code == "signature_cap"
    assert not rig.broker.orders


async def test_x6_quoting_and_slicing_never_meet_the_cap_even_after_a_rejection(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.broker.reject_next()
        await settle(rt, buy("rejected"))
        for number in range(10):
            await settle(rt, buy(f"slice {number}"))
            await settle(rt, buy(f"quote {number}", limit_price=90))
            await rt.cancel(f"quote {number}")
    assert len(rig.broker.orders) == 20


async def test_x6_budgets_survive_a_crash(autojump_clock):
    rig, token = Rig(), Caller("token", Budget(notional=1500))
    limits = Limits(run_budget=Budget(orders=1))
    async with rig.running(limits) as rt:
        await rt.submit(buy("a", run="one"), caller=token)
        await rt.wait("a", 1)
        crash(rt)
    async with rig.running(limits) as rt:
        assert (await rt.submit(buy("b", 1, run="one"))).code == "budget"
        assert (await rt.submit(buy("c", 6, run="two"), caller=token)).code == "budget"
        await rt.submit(buy("d", 5, run="two"), caller=token)
    assert rig.broker.positions == {"AAA": 15}
