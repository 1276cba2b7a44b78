"""Faults that have bitten people who automate orders: lost replies, retries and not knowing."""

import pytest
import trio

from tests.faults.looking import alerts, holding, positions, resting
from tests.rig import Rig, buy, sell, settle
from tradeonce.actors.errors import JournalInUse, VenueError
from tradeonce.actors.venue import Outcome, Result
from tradeonce.adapters.paper import Paper

pytestmark = pytest.mark.trio

DAY = 86400


async def test_timeout_then_a_fresh_order(autojump_clock):
    rig = Rig()
    rig.faults.rate(1, "event_lost")
    rig.faults.next("reply_lost")
    async with rig.running() as rt:
        status = await settle(rt, buy("k", 40), 0.1)
        assert (status.state, status.reserved) == ("unknown", 40)
        assert (await rt.wait("k", 5)).state == "filled"
        assert await positions(rig, rt) == {"AAA": 40}
    [order] = rig.broker.orders
    assert [request.client_id for request in rig.requests("lookup")] == [order.client_id]


async def test_timeout_recorded_as_failure_with_the_order_left_working(autojump_clock):
    rig = Rig()
    rig.faults.rate(1, "event_lost")
    rig.faults.next("late_arrival", seconds=3)
    async with rig.running(reconcile_every=3600) as rt:
        status = await settle(rt, buy("k", limit_price=50, time_in_force="gtc"), 2.9)
        assert (status.state, status.reserved, rig.broker.orders) == ("unknown", 10, [])
        assert rig.requests("lookup")
        assert (await rt.wait("k", 2 * DAY)).state == "working"
        rig.broker.set_price("AAA", 50)
        assert (await rt.wait("k", 3600)).state == "filled"
        assert await positions(rig, rt) == {"AAA": 10}
    assert len(rig.broker.orders) == 1


async def test_no_retry_fires_after_the_stream_has_confirmed(autojump_clock):
    rig = Rig(duplicates="forever")
    rig.faults.lag(orders=60)
    rig.faults.next("error_after")
    rig.faults.next("event_delayed", seconds=2)
    async with rig.running() as rt:
        assert (await settle(rt, buy("k", limit_price=90), 1.5)).state == "unknown"
        assert (await rt.wait("k", 30)).state == "working"
    assert len(rig.requests("submit")) == 1


async def test_a_retry_that_meets_a_duplicate_id_is_looked_up_and_never_rejected(autojump_clock):
    rig = Rig(duplicates="forever")
    rig.faults.lag(orders=20)
    rig.faults.rate(1, "event_lost")
    rig.faults.next("error_after")
    async with rig.running() as rt:
        assert (await settle(rt, buy("k", limit_price=90), 15)).state == "unknown"
        status = await rt.wait("k", 60)
        assert (status.state, status.reserved) == ("working", 10)
    assert [request.refusal for request in rig.requests("submit")] == [None, "duplicate"]


async def test_a_filled_order_is_not_rejected_locally_while_six_lookups_find_nothing(autojump_clock):
    rig = Rig()
    rig.faults.lag(orders=600, executions=600, positions=600)
    rig.faults.rate(1, "event_lost")
    rig.faults.next("garbled")
    async with rig.running() as rt:
        status = await settle(rt, buy("k", 5), 0.1)
        while len(rig.requests("lookup")) < 6:
            assert (status.state, status.reserved) == ("unknown", 5)
            status = await rt.wait("k", 0.5)
        assert await alerts(rt) == ["unresolved"]
        rig.faults.calm()
        assert (await rt.wait("k", 60)).state == "filled"
        assert await alerts(rt) == []
        assert await positions(rig, rt) == {"AAA": 5}


async def test_a_network_outage_is_not_counted_as_not_found(autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 10)
    async with rig.running(presume_absent_after=30) as rt:
        orders = [await resting(rig, rt, sell(key, 2, limit_price=110)) for key in "abc"]
        rig.faults.outage(600)
        for order in orders:
            rig.broker.fill(order)
        await trio.sleep(590)
        assert [(status.state, status.reserved) for status in await rt.intents()] == [("working", 2)] * 3
        await trio.sleep(60)
        assert [status.state for status in await rt.intents()] == ["filled"] * 3
        assert await positions(rig, rt) == {"AAA": 4}


@pytest.mark.parametrize("new_key_after", [0, 30])
async def test_an_agent_retries_by_deciding_again(new_key_after, autojump_clock):
    rig = Rig()
    rig.faults.lag(orders=60, executions=60, positions=60)
    rig.faults.rate(1, "event_lost")
    rig.faults.next("reply_lost")
    async with rig.running() as rt:
        first = await settle(rt, buy("first", 3))
        again = await rt.submit(buy("first", 3))
        assert (again.state, again.repeat, again.number) == ("unknown", True, first.number)
        await trio.sleep(new_key_after)
        look_alike = await settle(rt, buy("second", 3))
        assert (look_alike.state, look_alike.code) == ("denied", "earlier_unknown")
        assert "'first'" in look_alike.reason
        assert rig.broker.positions == {"AAA": 3}

        rig.faults.calm()
        assert (await rt.wait("first", 60)).state == "filled"
        assert (await settle(rt, buy("deliberate", 3))).state == "filled"
        assert await positions(rig, rt) == {"AAA": 6}


@pytest.mark.parametrize("by_hand", [False, True])
async def test_an_earlier_order_of_the_same_shape_is_not_adopted(by_hand, autojump_clock):
    rig = Rig()
    async with rig.running(reconcile_every=300) as rt:
        if by_hand:
            rig.broker.trade("AAA", "buy", 10)
        else:
            await settle(rt, buy("09:30"))
        await trio.sleep(90 * 60)
        rig.faults.next("request_lost")
        status = await settle(rt, buy("11:00"), 900)
        assert (status.state, status.filled, status.reserved) == ("unknown", 0, 10)
        assert await positions(rig, rt) == {"AAA": 10}


class StopsElsewhere(Paper):
    """Stops are in a list of their own. While that list is down, the port's answer to a lookup is a failure."""

    conditional_list_is_down = True

    async def open_orders(self):
        return [report for report in await super().open_orders() if not report.stop_price]

    async def recent_orders(self, since):
        return [report for report in await super().recent_orders(since) if not report.stop_price]

    async def lookup(self, order):
        if self.conditional_list_is_down:
            raise VenueError("the ordinary list lacks it, and the conditional list cannot be read")
        return await super().lookup(order)


async def test_stops_live_behind_another_endpoint(autojump_clock):
    rig = Rig(duplicates="forever")
    rig.broker.set_position("AAA", 5)
    rig.faults.rate(1, "event_lost")
    rig.faults.next("reply_lost")
    async with rig.running(venue=StopsElsewhere(rig.broker), presume_absent_after=10) as rt:
        status = await settle(rt, sell("stop", 5, stop_price=95), 120)
        assert (status.state, status.reserved) == ("unknown", 5)
        rig.venue.conditional_list_is_down = False
        status = await rt.wait("stop", 300)
        assert (status.state, status.reserved) == ("working", 5)
    assert len(rig.requests("submit")) == len(rig.broker.open_orders) == 1


class SlowClock(Paper):
    """Signed requests are refused for their timestamp until the clock is put right."""

    drifted = False

    async def cancel(self, order):
        if self.drifted:
            return Outcome(Result.REJECTED, code="bad_timestamp", reason="outside the receive window")
        return await super().cancel(order)

    async def lookup(self, order):
        if self.drifted:
            raise VenueError("outside the receive window")
        return await super().lookup(order)


async def test_clock_drift_blocks_cancels(autojump_clock):
    rig = Rig()
    async with rig.running(venue=SlowClock(rig.broker)) as rt:
        old = await resting(rig, rt, buy("k", limit_price=90))
        rig.venue.drifted = True
        await rt.replace("k", revision=1, limit_price=91)
        status = await rt.wait("k", 30)
        assert (status.state, status.reserved, rig.broker.orders) == ("working", 10, [old])
        rig.venue.drifted = False
        await rt.wait("k", 60)
        assert [(order.limit_price, order.status) for order in rig.broker.orders] == [(90, "cancelled"), (91, "open")]
        assert (await holding(rt)).worst_long == 10


async def test_two_processes_on_one_account_send_a_prepared_intent_once(autojump_clock):
    rig = Rig()
    rig.faults.next("throttled", seconds=5)

    async def second_process():
        async with rig.running() as rt:
            assert (await rt.wait("k", 10)).state == "filled"

    async def first_process():
        async with rig.running() as rt:
            assert (await settle(rt, buy("k"))).orders[0].state == "prepared"
            await second_process()

    with pytest.raises(JournalInUse, match="taken over"):
        await first_process()
    assert len(rig.broker.orders) == 1


@pytest.mark.parametrize("fault", ["hang", "reply_lost", "error_after", "late_arrival"])
async def test_retries_multiply(fault, autojump_clock):
    rig = Rig()
    rig.faults.next(fault)

    async def thrice(attempt):
        for _ in range(3):
            await attempt()

    async def job():
        async with rig.running(drain_timeout=0.01) as rt:

            async def request():
                with trio.move_on_after(rig.rng.choice([0.0005, 0.05, 0.5])):
                    await settle(rt, buy("k"))

            await thrice(lambda: thrice(request))

    await thrice(job)
    async with rig.running() as rt:
        assert (await rt.wait("k", 30)).state == "filled"
        assert await positions(rig, rt) == {"AAA": 10}
    assert len(rig.requests("submit")) == 1


@pytest.mark.parametrize("rate_limit", [None, (1000, 1)])
async def test_a_run_of_exits_that_each_need_a_reading_does_not_starve_entries(rate_limit, autojump_clock):
    rig = Rig(rate_limit=rate_limit)
    rig.faults.rate(1, "slow", "positions", seconds=0.2)
    async with rig.running() as rt, trio.open_nursery() as tasks:
        for number in range(40):
            tasks.start_soon(rt.submit, sell(f"exit-{number}", symbol="BBB", reduce_only=True))
            if number == 5:
                rig.faults.drop_streams()
            if number > 5:
                tasks.start_soon(rt.submit, buy(f"entry-{number}"))
            await trio.sleep(0.1)
        assert rig.broker.positions.get("AAA", 0) >= 330
