"""S1 to S7, and the calls that read what was sent."""

import decimal
from datetime import UTC, datetime
from decimal import Decimal
from itertools import pairwise

import pytest
import trio

from tests.rig import Rig, buy, crash, sell, settle
from tradeonce import KeyConflict, Limits, UnknownKey
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.stores.inline import InlineStore

pytestmark = pytest.mark.trio


def attempts(history, action="submit"):
    return [event for event in history if event.kind == "attempt" and event.record.action == action]


async def test_s1_the_journal_holds_intent_id_reservation_and_attempt_when_the_order_arrives(autojump_clock):
    rig, copies = Rig(), []
    rig.broker.on_request = lambda request: request.kind == "submit" and copies.append(rig.disk.copy())
    async with rig.running(store=InlineStore(rig.disk, commit_seconds=0.3)) as rt:
        await settle(rt, buy("a"), timeout=5)
    [rig.disk] = copies
    rig.faults.outage()
    async with rig.running() as rt:
        status = await rt.status("a")
        assert (status.state, status.reserved) == ("unknown", 10)
        assert status.orders[0].client_id == rig.broker.orders[0].client_id
        assert len(attempts(await rt.history("a"))) == 1


async def test_s1_client_ids_are_twenty_letters_and_digits_that_hide_the_key(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        for key in ("alpha", "alpha 2", "é/ü?", "k" * 200):
            await settle(rt, buy(key))
    ids = {order.client_id for order in rig.broker.orders}
    assert len(ids) == 4
    assert all(len(one) == 20 and one.isascii() and one.isalnum() and "alpha" not in one for one in ids)


async def test_s2_the_same_key_and_terms_is_a_repeat_even_after_a_restart(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        first = await rt.submit(buy("a", run="1", strategy_version="1", deadline=5))
        again = await rt.submit(buy("a", "10.0", run="2", strategy_version="2", deadline=9))
        assert (first.repeat, again.repeat, again.number) == (False, True, first.number)
    async with rig.running() as rt:
        again = await rt.submit(buy("a", deadline=datetime(2020, 1, 1, tzinfo=UTC)))
        assert (again.repeat, again.state) == (True, "filled")
    assert len(rig.broker.orders) == 1


@pytest.mark.parametrize(
    ("other", "named"),
    [
        (buy("a", 11), "quantity"),
        (sell("a"), "side"),
        (buy("a", symbol="BBB"), "symbol"),
        (buy("a", limit_price=100), "limit_price"),
        (buy("a", stop_price=100), "stop_price"),
        (buy("a", time_in_force="ioc"), "time_in_force"),
        (buy("a", reduce_only=True), "reduce_only"),
        (buy("a", strategy="other"), "strategy"),
    ],
)
async def test_s2_other_terms_conflict(autojump_clock, other, named):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, buy("a"))
        with pytest.raises(KeyConflict, match=named):
            await rt.submit(other)
    assert len(rig.broker.orders) == 1


@pytest.mark.parametrize("restarted", [False, True])
async def test_s2_concurrent_callers_share_one_order(autojump_clock, restarted):
    rig, answers = Rig(), []

    async def call(rt):
        answers.append(await rt.submit(buy("a")))

    if restarted:
        async with rig.running() as rt:
            await settle(rt, buy("old", symbol="BBB"))
    async with rig.running() as rt, trio.open_nursery() as callers:
        for _ in range(27):
            callers.start_soon(call, rt)
    assert sum(not status.repeat for status in answers) == 1
    assert rig.broker.positions["AAA"] == 10


async def test_s2_a_cancelled_caller_changes_nothing(autojump_clock):
    rig = Rig()
    async with rig.running(store=InlineStore(rig.disk, commit_seconds=0.3)) as rt:
        with trio.move_on_after(0.1) as caller:
            await rt.submit(buy("a"))
        assert caller.cancelled_caught
        await trio.sleep(2)
        assert rig.broker.positions == {"AAA": 10}
        assert (await rt.submit(buy("a"))).repeat
    assert len(rig.broker.orders) == 1


async def test_s2_a_caller_cancelled_before_admission_can_try_again(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.next("slow", on="instrument")
        with trio.move_on_after(1):
            await rt.submit(buy("a"))
        with pytest.raises(UnknownKey):
            await rt.status("a")
        assert (await settle(rt, buy("a"))).state == "filled"
    assert len(rig.broker.orders) == 1


async def test_s3_each_request_is_one_recorded_attempt(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.next(["throttled", "throttled", "error_after"], count=3)
        await settle(rt, buy("a"), timeout=30)
        assert len(attempts(await rt.history("a"))) == len(rig.requests("submit")) == 3
    assert len(rig.broker.orders) == 1


@pytest.mark.parametrize("fault", ["error_before", "request_lost"])
async def test_s4_an_unclear_reply_is_unknown_and_never_sent_again(autojump_clock, fault):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.next(fault)
        assert (await settle(rt, buy("a"), timeout=300)).state == "unknown"
    assert rig.broker.orders == []


@pytest.mark.parametrize("fault", ["reply_lost", "error_after", "garbled", "hang", "late_arrival"])
async def test_s4_an_order_behind_an_unclear_reply_is_found_without_the_stream(autojump_clock, fault):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.every(1, "event_lost")
        rig.faults.next(fault)
        assert (await settle(rt, buy("a"), timeout=60)).state == "filled"
    assert len(rig.broker.orders) == 1


async def test_s4_an_adapter_that_raises_leaves_the_order_unknown_and_its_words_unrecorded(autojump_clock):
    class Broken(Paper):
        async def submit(self, ticket, request):
            raise OSError("secret-value")

    rig = Rig()
    async with rig.running(venue=Broken(rig.broker)) as rt:
        assert (await settle(rt, buy("a"))).state == "unknown"
        assert "secret-value" not in repr(await rt.history("a"))


@pytest.mark.parametrize("second", ["rejected", "throttled", "not_sent"])
async def test_s4_a_later_outcome_does_not_settle_an_earlier_unknown_attempt(autojump_clock, second):
    rig = Rig(duplicates="forever")
    async with rig.running(max_attempts=2) as rt:
        rig.faults.next("late_arrival", seconds=40)
        rig.faults.next(second)
        status = await settle(rt, buy("a", limit_price=100), timeout=30)
        assert (status.state, status.reserved) == ("unknown", 10)
        assert (await rt.wait("a", timeout=120)).state == "filled"
    assert rig.faults.counts[second] == 1
    assert len(rig.broker.orders) == 1


async def test_s4_duplicate_means_look_it_up(autojump_clock):
    rig = Rig(duplicates="forever")
    async with rig.running() as rt:
        rig.faults.every(1, "event_lost")
        rig.faults.lag(orders=20, executions=20)
        rig.faults.next("reply_lost")
        assert (await settle(rt, buy("a", limit_price=90), timeout=15)).state == "unknown"
        assert (await rt.wait("a", timeout=60)).state == "working"
    assert [request.refusal for request in rig.requests("submit")] == [None, "duplicate"]


async def test_s5_a_rejected_order_is_never_sent_again(autojump_clock):
    rig = Rig()
    rig.broker.reject_next("no buying power")
    for _ in range(2):
        async with rig.running() as rt:
            status = await settle(rt, buy("a"))
            assert (status.state, status.reserved) == ("rejected", 0)
            assert "no buying power" in status.reason
            await trio.sleep(200)
    assert len(rig.requests("submit")) == 1


async def test_s5_a_throttled_order_goes_again_under_its_id_after_retry_after(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.next("throttled", seconds=4)
        assert (await settle(rt, buy("a"), timeout=10)).state == "filled"
    first, second = rig.requests("submit")
    assert first.client_id == second.client_id
    assert 4 < second.at - first.at < 5


async def test_s5_backoff_grows_and_is_jittered(autojump_clock):
    gaps = []
    for seed in range(12):
        rig = Rig(seed)
        async with rig.running() as rt:
            rig.faults.next("not_sent", count=4)
            assert (await settle(rt, buy("a"), timeout=20)).state == "filled"
            sent = attempts(await rt.history("a"))
        assert {event.record.order for event in sent} == {rig.broker.orders[0].client_id}
        gaps.append([later.at - earlier.at for earlier, later in pairwise(sent)])
    firsts, *_, lasts = zip(*gaps, strict=True)
    assert sum(lasts) > 3 * sum(firsts)
    assert max(lasts) > 2 * min(lasts)


async def test_s6_the_attempt_cap_ends_the_order(autojump_clock):
    rig = Rig()
    async with rig.running(max_attempts=3) as rt:
        rig.faults.every(1, "throttled")
        status = await settle(rt, buy("a", limit_price=100), timeout=100)
    assert (status.state, status.code, status.reserved) == ("expired", "attempt_cap", 0)
    assert len(rig.requests("submit")) == 3


@pytest.mark.parametrize(
    ("terms", "seconds"), [({}, 15), ({"limit_price": 100}, 120), ({"stop_price": 110}, 120), ({"deadline": 3}, 3)]
)
async def test_s6_nothing_is_sent_after_the_deadline(autojump_clock, terms, seconds):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.next("throttled", seconds=seconds + 1)
        status = await settle(rt, buy("a", **terms), timeout=200)
        await trio.sleep(30)
    assert (status.state, status.code) == ("expired", "deadline")
    assert status.updated_at - status.created_at == pytest.approx(seconds, abs=0.01)
    assert rig.broker.orders == []


async def test_s6_the_deadline_is_absolute_across_a_restart(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.next("throttled", seconds=5)
        await settle(rt, buy("a"))
        crash(rt)
    await trio.sleep(20)
    async with rig.running() as rt:
        assert (await rt.wait("a", timeout=30)).state == "expired"
    assert rig.broker.orders == []


async def test_s6_a_deadline_that_passes_during_the_commit_stops_the_send(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.store.commit_seconds = 2
        assert (await settle(rt, buy("a", deadline=1), timeout=30)).state == "expired"
    assert rig.requests("submit") == []


async def test_s7_a_crash_leaves_queued_orders_known(autojump_clock):
    rig = Rig(rate_limit=(30, 10))
    async with rig.running() as rt:
        for n in range(40):
            await rt.submit(buy(f"k{n}", 1, limit_price=100))
        await trio.sleep(0.1)
        assert 0 < len(rig.broker.orders) < 40
        crash(rt)
    await trio.sleep(11)
    async with rig.running() as rt:
        assert {(await rt.wait(f"k{n}", timeout=60)).state for n in range(40)} == {"filled"}
    assert len(rig.broker.orders) == 40


async def test_s7_orders_burst_to_four_fifths_and_cancels_use_the_rest(autojump_clock):
    rig = Rig(rate_limit=(50, 10))
    async with rig.running(reconcile_every=600) as rt:
        await rt.instrument("AAA")
        await trio.sleep(11)
        for n in range(60):
            await rt.submit(buy(f"k{n}", 1, limit_price=90))
        await trio.sleep(0.1)
        assert len(rig.broker.orders) == 40
        await rt.cancel("k0")
        await trio.sleep(0.1)
        assert rig.broker.orders[0].status == "cancelled"
        await trio.sleep(30)
    assert len(rig.broker.orders) == 60
    assert not any(request.fault for request in rig.broker.requests)


async def test_s7_exits_go_before_entries(autojump_clock):
    rig = Rig(rate_limit=(50, 10))
    rig.broker.set_position("BBB", 10)
    async with rig.running() as rt:
        for n in range(100):
            await rt.submit(buy(f"k{n}", 1, limit_price=90))
        await trio.sleep(0.1)
        already = len(rig.broker.orders)
        assert (await settle(rt, sell("exit", symbol="BBB", reduce_only=True), timeout=30)).state == "filled"
    assert [order.symbol for order in rig.broker.orders].index("BBB") == already


@pytest.mark.parametrize(
    ("terms", "state"),
    [
        ({}, "filled"),
        ({"limit_price": 90, "time_in_force": "gtc"}, "working"),
        ({"limit_price": 90, "post_only": True}, "working"),
        ({"stop_price": 110}, "working"),
        ({"stop_price": 110, "limit_price": 111}, "working"),
        ({"limit_price": 100, "time_in_force": "ioc"}, "filled"),
        ({"limit_price": 90, "time_in_force": "ioc"}, None),
        ({"limit_price": 90, "time_in_force": "fok"}, None),
    ],
)
async def test_each_kind_of_order_reaches_the_broker_as_asked(autojump_clock, terms, state):
    rig = Rig()
    async with rig.running() as rt:
        status = await settle(rt, buy("a", **terms))
    [order] = rig.broker.orders
    assert {name: getattr(order, name) for name in terms} == terms
    assert (status.state, status.filled, status.reserved) == (state or order.status, order.filled, order.remaining)


async def test_a_market_order_waits_for_the_open_only_if_asked(autojump_clock):
    rig = Rig()
    rig.broker.close_market()
    async with rig.running() as rt:
        assert (await settle(rt, buy("a"))).code == "market_closed"
        assert (await settle(rt, buy("b", wait_for_open=True), timeout=600)).state == "working"
        rig.broker.open_market()
        assert (await rt.wait("b", timeout=1)).state == "filled"
    assert len(rig.broker.orders) == 1


async def test_events_have_no_gaps_and_resume_from_any_number(autojump_clock):
    async def read(rt, after):
        events = []
        with trio.move_on_after(1):
            async for event in rt.events(after=after):
                events.append(event)
        return events

    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, buy("a"))
    async with rig.running() as rt:
        await settle(rt, buy("b"))
        events = await read(rt, 0)
        assert [event.seq for event in events] == list(range(1, (await rt.health()).seq + 1))
        for after in range(len(events) + 1):
            assert await read(rt, after) == events[after:]
        history = await rt.history("a")
    assert history == [event for event in events if event.key == "a"]
    assert {"admitted", "attempt", "reply", "transition", "executed"} <= {event.kind for event in history}


async def test_intents_are_filtered_and_paged_newest_first(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        for n in range(7):
            await settle(rt, buy(f"k{n}", limit_price=100 if n % 2 else 90, strategy="s" if n < 2 else None))
        await settle(rt, buy("50%", symbol="BBB"))

        async def keys(**where):
            return [status.key for status in await rt.intents(**where)]

        page = await rt.intents(limit=3)
        assert [status.key for status in page] == ["50%", "k6", "k5"]
        assert await keys(before=page[-1].number) == ["k4", "k3", "k2", "k1", "k0"]
        assert await keys(state="working") == ["k6", "k4", "k2", "k0"]
        assert await keys(state=["filled"], strategy="s") == ["k1"]
        assert await keys(symbol="BBB") == await keys(search="%") == ["50%"]
        for key in ("k0", "k4"):
            await rt.cancel(key)
            await rt.wait(key)
        assert await keys(state=["cancelled", "rejected"]) == ["k4", "k0"]
        assert await keys(state=["cancelled", "working"]) == ["k6", "k4", "k2", "k0"]
        assert await keys(state=["cancelled", "filled"], before=3) == ["k1", "k0"]


async def test_the_hosts_decimal_context_rounds_nothing(autojump_clock):
    rig = Rig(prices={"AAA": "187.23"})
    with decimal.localcontext(prec=3):
        async with rig.running(Limits(max_position=24690)) as rt:
            filled = await settle(rt, buy("a", 12345))
            resting = await settle(rt, buy("b", 12345, limit_price=90))
            denied = await settle(rt, buy("c", 1))
            listed, book = await rt.intents(state="filled"), await rt.book()
    assert (denied.code, book.positions, book.working) == ("max_position", {"AAA": 12345}, {"AAA": 12345})
    assert (filled.filled, filled.average_price, resting.reserved) == (12345, Decimal("187.23"), 12345)
    assert listed[0].average_price == Decimal("187.23")
