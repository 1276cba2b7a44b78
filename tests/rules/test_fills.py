"""F1 to F4, with cancel, replace and requeue."""

from datetime import UTC, datetime
from decimal import Decimal
from itertools import pairwise

import pytest
import trio

from tests.rig import Rig, buy, crash, settle
from tradeonce.actors import directory

pytestmark = pytest.mark.trio

STREAM_FAULTS = ["event_repeated", "event_reordered", "event_delayed", "event_lost", "event_anonymous"]


async def rest(rig, rt, key="a", **terms):
    assert (await settle(rt, buy(key, limit_price=90, **terms), timeout=0.1)).state == "working"
    return rig.broker.orders[-1]


async def outcome(rig, rt, after=40):
    await trio.sleep(after)
    book, status = await rt.book(), await rt.status("a")
    assert (book.positions, book.restrictions) == (rig.broker.positions, {})
    assert book.working.get("AAA", 0) == sum(order.remaining for order in rig.broker.open_orders)
    return status.state, status.filled, status.reserved


async def records(rt, kind):
    return [event.record for event in await rt.history("a") if event.kind == kind]


@pytest.mark.parametrize("fault", STREAM_FAULTS)
async def test_f1_an_execution_counts_once_by_any_channel_and_across_restarts(autojump_clock, fault):
    rig = Rig()
    async with rig.running() as rt:
        order = await rest(rig, rt)
        rig.faults.every(2, fault)
        for quantity, price in ((2, 90), (1, 80), (3, 70)):
            rig.broker.fill(order, quantity, price)
        await trio.sleep(0.1)
        crash(rt)
    async with rig.running() as rt:
        rig.broker.fill(order, 4, 60)
        assert await outcome(rig, rt) == ("filled", 10, 0)
        assert (await rt.status("a")).average_price == order.average_price
        counted = [record.execution.id for record in await records(rt, "executed")]
    assert sorted(counted) == sorted(trade.id for trade in rig.broker.executions)


async def test_f1_a_history_read_again_moves_nothing(autojump_clock, monkeypatch):
    monkeypatch.setattr(directory, "KEEP_FINISHED", 1)
    rig = Rig()
    async with rig.running() as rt:
        for key in "abcd":
            await settle(rt, buy(key))
        rig.broker.trade("AAA", "buy", 5)
        rig.broker.transfer("AAA", 2)
        await trio.sleep(30)
    from_the_start = rig.venue.activity
    rig.venue.activity = lambda _: from_the_start(None)
    async with rig.running(venue=rig.venue) as rt:
        assert await outcome(rig, rt) == ("filled", 10, 0)


async def test_f1_one_execution_id_on_two_orders_is_two_executions(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        orders = [await rest(rig, rt), await rest(rig, rt, "b", symbol="BBB")]
        rig.broker._id = lambda: "900"
        for order in orders:
            rig.broker.fill(order)
        assert await outcome(rig, rt) == ("filled", 10, 0)
        assert [event.kind for event in await rt.history("b")].count("executed") == 1


async def test_f2_a_total_counts_at_once_and_the_execution_that_explains_it_adds_nothing(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        order = await rest(rig, rt)
        rig.faults.next("event_lost")
        rig.faults.lag(executions=60)
        rig.broker.fill(order, 4)
        assert await outcome(rig, rt) == ("working", 4, 6)
        assert await records(rt, "executed") == []
        assert await outcome(rig, rt) == ("working", 4, 6)
        assert len(await records(rt, "executed")) == 1


async def test_f2_stale_reads_never_move_an_order_backwards(autojump_clock):
    rig = Rig()
    async with rig.running(reconcile_every=5) as rt:
        order = await rest(rig, rt)
        rig.faults.lag(orders=45)
        await trio.sleep(10)
        rig.broker.fill(order)
        assert await outcome(rig, rt, 90) == ("filled", 10, 0)
        assert [record.after for record in await records(rt, "transition")] == ["submitting", "acknowledged", "filled"]


@pytest.mark.parametrize("stream", [True, False])
async def test_f2_a_bust_reopens_and_a_correction_reprices(autojump_clock, stream):
    rig = Rig()
    async with rig.running() as rt:
        order = await rest(rig, rt)
        if not stream:
            rig.faults.every(1, "event_lost")
        first, second = rig.broker.fill(order, 1, 100), rig.broker.fill(order, 9, 110)
        assert await outcome(rig, rt) == ("filled", 10, 0)
        rig.broker.bust(first)
        rig.broker.correct(second, price=100)
        assert await outcome(rig, rt) == ("working", 9, 1)
        rig.broker.fill(order, 1, 120)
        assert await outcome(rig, rt) == ("filled", 10, 0)
        assert (await rt.status("a")).average_price == 102


async def test_f2_a_bust_that_the_broker_does_not_reopen_frees_the_reservation(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        trade = rig.broker.fill(await rest(rig, rt))
        await trio.sleep(1)
        rig.broker.bust(trade, reopen=False)
        assert await outcome(rig, rt) == ("cancelled", 0, 0)


async def test_f2_a_bust_and_a_fill_after_a_cancel_leave_it_cancelled(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        order = await rest(rig, rt)
        trade = rig.broker.fill(order, 5)
        await rt.cancel("a")
        await trio.sleep(1)
        rig.broker.bust(trade)
        await trio.sleep(1)
        rig.broker.fill(order, 4)
        assert await outcome(rig, rt) == ("cancelled", 4, 0)


@pytest.mark.parametrize("fault", ["slow", "reply_lost", "hang"])
@pytest.mark.parametrize("anonymous", [False, True])
async def test_f3_a_fill_before_the_acknowledgement_is_ours(autojump_clock, fault, anonymous):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.next(fault)
        if anonymous:
            rig.faults.every(1, "event_anonymous")
        await settle(rt, buy("a"), timeout=0.1)
        assert (await rt.book()).positions == {"AAA": 10}
        assert await outcome(rig, rt) == ("filled", 10, 0)
        holding = (await rt.book()).holdings["AAA"]
        assert (holding.ours, holding.external, await rt.external_orders()) == (10, 0, [])


async def test_f3_an_unmatched_fill_is_matched_after_a_restart(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.next("hang")
        rig.faults.every(1, "event_anonymous")
        await settle(rt, buy("a"))
        crash(rt)
    async with rig.running() as rt:
        assert await outcome(rig, rt) == ("filled", 10, 0)
        assert await rt.external_orders() == []


async def test_f3_an_overfill_is_booked_and_flagged(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.broker.fill(await rest(rig, rt), "10.02")
        assert await outcome(rig, rt) == ("filled", Decimal("10.02"), 0)
        assert [alert.code for alert in (await rt.health()).alerts] == ["overfill"]
        assert (await settle(rt, buy("b"))).state == "filled"


@pytest.mark.parametrize("fault", [None, *STREAM_FAULTS])
@pytest.mark.parametrize("keep", [1, 100])
async def test_f3_a_fill_after_the_cancel_reloads_the_intent(autojump_clock, monkeypatch, fault, keep):
    monkeypatch.setattr(directory, "KEEP_FINISHED", keep)
    rig = Rig()
    async with rig.running() as rt:
        order = await rest(rig, rt)
        await rt.cancel("a")
        assert (await rt.wait("a")).state == "cancelled"
        for key in "bcd":
            await settle(rt, buy(key, symbol="BBB"))
        if fault:
            rig.faults.every(1, fault)
        rig.broker.fill(order, 3)
        assert await outcome(rig, rt) == ("cancelled", 3, 0)
        assert [flag.code for flag in await records(rt, "flagged")] == ["late_fill"]
        assert await rt.external_orders() == []


async def test_f3_a_reply_that_comes_after_its_intent_left_memory_is_recorded(autojump_clock, monkeypatch):
    monkeypatch.setattr(directory, "KEEP_FINISHED", 1)
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.next("slow")
        for key in "abcd":
            await settle(rt, buy(key))
        assert await outcome(rig, rt) == ("filled", 10, 0)
        assert [reply.result for reply in await records(rt, "reply")] == ["accepted"]


@pytest.mark.parametrize("status", ["cancelled", "expired", "rejected"])
async def test_f3_the_broker_may_end_an_order_unasked(autojump_clock, status):
    rig = Rig()
    async with rig.running() as rt:
        order = await rest(rig, rt)
        rig.broker.fill(order, 1)
        rig.broker.end(order, status)
        assert await outcome(rig, rt) == (status, 1, 0)
    assert len(rig.broker.orders) == 1


@pytest.mark.parametrize("fault", ["error_before", "throttled", "rejected", "request_lost", "not_sent"])
async def test_f4_a_cancel_repeats_with_backoff_and_the_reservation_stays(autojump_clock, fault):
    rig = Rig()
    async with rig.running() as rt:
        await rest(rig, rt)
        rig.faults.during(60, fault, on="cancel")
        await rt.cancel("a")
        assert await outcome(rig, rt, 59) == ("working", 0, 10)
        assert await outcome(rig, rt) == ("cancelled", 0, 0)
        history = await rt.history("a")
    times = [event.at for event in history if event.kind == "attempt" and event.record.action == "cancel"]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert 4 < len(times) < 15
    assert max(gaps) > 5 * gaps[0]


async def test_f4_a_cancel_survives_a_crash(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        order = await rest(rig, rt)
        rig.faults.next("request_lost", on="cancel", seconds=60)
        await rt.cancel("a")
        crash(rt)
    assert order.status == "open"
    async with rig.running() as rt:
        assert await outcome(rig, rt) == ("cancelled", 0, 0)


async def test_f4_a_cancel_that_loses_the_race_ends_filled(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await rest(rig, rt)
        rig.faults.every(1, "event_lost")
        rig.faults.next("fill_race")
        await rt.cancel("a")
        assert await outcome(rig, rt, 2) == ("filled", 10, 0)


async def test_f4_an_order_cancelled_between_attempts_is_never_placed(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.next("throttled", seconds=3)
        await settle(rt, buy("a"))
        await rt.cancel("a")
        assert await outcome(rig, rt) == ("cancelled", 0, 0)
    assert rig.broker.orders == []


async def test_f4_cancel_all_takes_what_matches_and_nothing_of_other_peoples(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        by_hand = rig.broker.place("AAA", "buy", 10, limit_price=90)
        for key, terms in {"a": {}, "b": {"symbol": "BBB"}, "c": {"strategy": "s"}, "d": {"strategy": 7}}.items():
            await rest(rig, rt, key, **terms)
        for where, key in (({"symbol": "BBB"}, "b"), ({"strategy": "s"}, "c"), ({"strategy": 7}, "d"), ({}, "a")):
            assert [status.key for status in await rt.cancel_all(**where)] == [key]
            await rt.wait(key, timeout=1)
    assert rig.broker.open_orders == [by_hand]


@pytest.mark.parametrize("as_time", [False, True])
async def test_f4_cancel_after_outlives_a_replacement_and_a_restart(autojump_clock, as_time):
    rig = Rig()
    async with rig.running() as rt:
        due = rig.now() + 100
        await rest(rig, rt, cancel_after=datetime.fromtimestamp(due, UTC) if as_time else 100)
        await trio.sleep(30)
        await rt.replace("a", revision=1, limit_price=91)
    async with rig.running() as rt:
        assert (await rt.wait("a", timeout=200)).state == "cancelled"
    assert rig.broker.orders[1].updated_at == pytest.approx(due, abs=0.1)


@pytest.mark.parametrize(
    ("total", "meanwhile", "child", "filled"),
    [(12, 3, 9, 3), (10, 10, 0, 10), (7, 7, 0, 7), (7, 8, 0, 8), (12, 10, 2, 10)],
)
@pytest.mark.parametrize("stream", [True, False])
async def test_f4_a_replacement_is_sized_after_its_parent_ends(autojump_clock, total, meanwhile, child, filled, stream):
    rig = Rig()
    async with rig.running() as rt:
        parent = await rest(rig, rt)
        if not stream:
            rig.faults.every(1, "event_lost")
        rig.faults.next("late_arrival", on="cancel", seconds=0.2)
        await rt.replace("a", revision=1, quantity=total, limit_price=91)
        await trio.sleep(0.1)
        assert rig.broker.orders == [parent]
        rig.broker.fill(parent, meanwhile)
        assert await outcome(rig, rt) == ("working" if child else "filled", filled, child)
        orders = (await rt.status("a")).orders
    assert [(order.quantity, order.limit_price) for order in rig.broker.orders[1:]] == [(child, 91)] * bool(child)
    assert [order.parent for order in orders[1:]] == [parent.client_id] * bool(child)


async def test_f4_a_parent_has_one_child_whatever_the_revisions(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await rest(rig, rt)
        rig.faults.during(5, "request_lost", on="cancel")
        async with trio.open_nursery() as callers:
            for n in (1, 1, 3, 3, 2):
                callers.start_soon(lambda n=n: rt.replace("a", revision=n, limit_price=90 + n))
        crash(rt)
    async with rig.running() as rt:
        assert await outcome(rig, rt) == ("working", 0, 10)
        assert (await rt.replace("a", revision=3, limit_price=99)).repeat
        assert (await rt.submit(buy("a", limit_price=90))).repeat
    assert [(order.limit_price, order.status) for order in rig.broker.orders] == [(90, "cancelled"), (93, "open")]


async def test_f4_a_cancel_overrides_a_waiting_replacement(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await rest(rig, rt)
        rig.faults.during(5, "request_lost", on="cancel")
        await rt.replace("a", revision=1, limit_price=91)
        await rt.cancel("a")
        assert await outcome(rig, rt) == ("cancelled", 0, 0)
    assert len(rig.broker.orders) == 1


@pytest.mark.parametrize(("late", "ends"), [(3, ("working", 3, 7)), (10, ("filled", 10, 0)), (11, ("filled", 11, 0))])
async def test_f4_a_late_fill_of_the_parent_shrinks_the_child(autojump_clock, late, ends):
    rig = Rig()
    async with rig.running() as rt:
        parent = await rest(rig, rt)
        await rt.replace("a", revision=1, limit_price=91)
        await trio.sleep(1)
        rig.broker.fill(parent, late)
        assert await outcome(rig, rt) == ends


async def test_f4_a_bust_that_reopens_the_parent_does_not_leave_more_working_than_was_asked(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        parent = await rest(rig, rt)
        rig.faults.next("fill_race")
        await rt.replace("a", revision=1, quantity=12, limit_price=91)
        await trio.sleep(1)
        rig.broker.bust(rig.broker.executions[0])
        _, filled, reserved = await outcome(rig, rt)
    assert filled + reserved <= 12
    assert parent.status != "open"


async def test_f4_a_child_is_not_sent_after_its_deadline(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await rest(rig, rt)
        rig.faults.during(130, "request_lost", on="cancel")
        await rt.replace("a", revision=1, limit_price=100)
        assert await outcome(rig, rt, 200) == ("expired", 0, 0)
    assert len(rig.broker.orders) == 1


async def test_f4_a_bust_that_reopens_an_order_past_cancel_after_cancels_it(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        trade = rig.broker.fill(await rest(rig, rt, cancel_after=5))
        await trio.sleep(10)
        rig.broker.bust(trade)
        assert await outcome(rig, rt) == ("cancelled", 0, 0)


async def test_f4_requeue_sends_the_rest_once(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.broker.fill(await rest(rig, rt), 4)
        assert (await rt.requeue("a")).repeat
        rig.broker.end_day()
        await trio.sleep(200)
        async with trio.open_nursery() as callers:
            for _ in range(3):
                callers.start_soon(rt.requeue, "a")
        rig.broker.open_market()
        await trio.sleep(1)
        rig.broker.set_price("AAA", 90)
        assert await outcome(rig, rt) == ("filled", 10, 0)
        assert (await rt.requeue("a")).repeat
    assert [order.quantity for order in rig.broker.orders] == [10, 6]
