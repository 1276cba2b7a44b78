"""Faults that seeds found in orders that trade under another ID: linked stops, and replacements made by hand."""

import pytest
import trio
from msgspec.structs import replace

from tests.rig import Rig, buy, sell, settle
from tests.simulation.script import play
from tradeonce.actors.forms.terms import Oco
from tradeonce.actors.venue import Report
from tradeonce.adapters.paper import Paper


def test_a_pair_whose_limit_order_is_reported_cancelled_without_its_stop_is_looked_up(monkeypatch):
    stream = Paper.stream

    async def without_legs(self, hear):
        await stream(self, lambda news: hear(replace(news, legs=()) if isinstance(news, Report) else news))

    async def steps(world, client):
        world.broker.faults.next("reply_lost", seconds=1)
        await client.submit(sell("a", limit_price=105, oco_stop_price=101))
        status = await client.wait("a", 10)
        assert (status.state, status.filled) == ("filled", 10)

    monkeypatch.setattr(Paper, "stream", without_legs)
    play(steps, opening={"AAA": 10}, features=frozenset({"oco"}))


def test_a_pair_reserves_its_stop_once_a_person_has_made_that_the_larger():
    async def steps(world, client):
        await client.submit(sell("a", limit_price=105, oco_stop_price=95))
        await trio.sleep(1)
        world.broker.edit(world.broker.orders[1], 14)
        await trio.sleep(1)
        assert (await client.status("a")).reserved == 14
        world.broker.replace(world.broker.orders[0], limit_price=106)
        await trio.sleep(1)
        assert (await client.status("a")).reserved == 14

    play(steps, opening={"AAA": 20}, features=frozenset({"oco"}))


def test_an_order_replaced_by_hand_before_it_was_matched_keeps_its_intent_live():
    async def steps(world, client):
        world.broker.faults.next("reply_lost")
        world.broker.faults.rate(1, "event_anonymous")
        world.broker.faults.lag(orders=2)
        await client.submit(buy("a", limit_price=90))
        await trio.sleep(1.9)
        world.broker.replace(world.broker.orders[0], 10)
        assert (await client.wait("a", 30)).state == "working"

    play(steps, lag=2)


def test_a_fill_of_our_order_replaced_twice_by_hand_satisfies_no_other_intent():
    async def steps(world, client):
        broker = world.broker
        await client.submit(buy("a", limit_price=90))
        await trio.sleep(0.1)
        broker.reject_next()
        await client.submit(buy("b", limit_price=91))
        await trio.sleep(0.1)
        broker.faults.lag(orders=5)
        broker.faults.rate(1, "event_lost")
        last = broker.replace(broker.replace(broker.orders[0], 10), 10)
        await trio.sleep(0.1)
        broker.faults.calm()
        broker.faults.lag(orders=5)
        broker.fill(last)
        assert (await client.requeue("b")).code == "twin"

    play(steps, lag=5)


def test_a_cancelled_pair_that_waits_for_an_unknown_exit_no_longer_asks_for_a_price():
    async def steps(world, client):
        def alerts():
            return world.process.engine.alerts.active

        world.broker.faults.next("request_lost")
        world.broker.faults.rate(1, "error_before", "prices")
        await client.submit_form(Oco(key="p", symbol="AAA", side="sell", quantity=10, take_profit=105, stop_loss=95))
        await trio.sleep(15)
        assert "no_price:p" in alerts()
        assert not (await client.cancel("p")).final
        await trio.sleep(1)
        assert "no_price:p" not in alerts()

    play(steps, opening={"AAA": 10})


def test_a_successor_known_only_by_one_execution_is_not_taken_for_complete():
    async def steps(world, client):
        await client.submit(buy("a", limit_price=90))
        await trio.sleep(1)
        world.broker.faults.rate(1, "event_lost")
        world.broker.faults.rate(1, "error_before", "orders")
        world.broker.fill(world.broker.replace(world.broker.orders[0], 10), 1)
        await client.call("reconcile", None, lambda rt: rt.reconcile())
        await client.cancel("a")
        assert (await client.wait("a", 30)).state == "cancelled"

    assert play(steps).account.quantity("AAA") == 1


def test_a_successor_that_filled_before_a_restart_and_was_matched_after_it_counts_once():
    async def steps(world, client):
        broker = world.broker
        await client.submit(buy("a", limit_price=90))
        await trio.sleep(1)
        broker.faults.rate(1, "event_lost")
        last = broker.replace(broker.replace(broker.orders[0], 10), 10)
        broker.faults.rate(1, "error_before", "lookup")
        await client.call("reconcile", None, lambda rt: rt.reconcile())
        broker.faults.calm()
        broker.fill(last)
        await trio.sleep(0.1)
        world.process.kill()

    assert play(steps).account.quantity("AAA") == 10


def fill_its_stop(broker):
    broker.fill(broker.orders[1])


def fill_its_replacement(broker):
    broker.fill(broker.replace(broker.replace(broker.orders[0], 10), 10))


def fill_its_stops_replacement(broker):
    broker.fill(broker.replace(broker.orders[1], 10))


def fill_some_of_its_replacement(broker):
    broker.fill(broker.replace(broker.orders[0], 10), 4)


@pytest.mark.parametrize("trouble", [None, "kill", "lookups fail", "lookups fail, then a kill", "lookups lag"])
@pytest.mark.parametrize("presumed", [False, True])
@pytest.mark.parametrize(
    ("stop", "act", "filled"),
    [
        (95, fill_its_stop, 10),
        (95, fill_its_stops_replacement, 10),
        (None, fill_its_replacement, 10),
        (None, fill_some_of_its_replacement, 4),
    ],
)
def test_an_order_declared_not_placed_that_trades_unseen_under_another_id_is_found(
    stop, act, filled, presumed, trouble
):
    async def steps(world, client):
        broker = world.broker
        broker.faults.next("late_arrival", seconds=60)
        await client.submit(sell("a", limit_price=105, oco_stop_price=stop, strategy="s"))
        await trio.sleep(30)
        assert (await (client.status if presumed else client.resolve)("a")).state == "not_placed"
        await trio.sleep(28)
        broker.faults.outage(3)
        broker.faults.during(3, "event_lost")
        await trio.sleep(2.5)
        broker.clock.catch_up()
        act(broker)
        if trouble == "lookups lag":
            broker.faults.lag(orders=5)
        elif trouble and trouble.startswith("lookups fail"):
            broker.faults.during(700, "error_before", "lookup")
            await trio.sleep(690)
        if trouble and trouble.endswith("kill"):
            world.process.kill()
        await trio.sleep(80)
        status, engine = await client.status("a"), world.process.engine
        assert (status.final, status.filled) == (True, filled)
        assert [alert.code for alert in engine.alerts.active.values()] == ["turned_up"]
        position = engine.risk.exposure("AAA").position
        assert (position.quantity, position.ours, position.external) == (20 - filled, -filled, 0)

    settings = {"presume_absent_after": 10} if presumed else {}
    play(steps, lag=5, opening={"AAA": 20}, features=frozenset({"oco"}), settings=settings)


@pytest.mark.trio
async def test_an_order_declared_not_placed_is_looked_up_only_with_cause_and_for_a_day(autojump_clock):
    rig = Rig()

    async def lookups_after(seconds, side=None):
        before = len(rig.requests("lookup"))
        if side:
            rig.broker.trade("AAA", side, 1)
        await trio.sleep(seconds)
        return sum(request.client_id == ours for request in rig.requests("lookup")[before:])

    async with rig.running() as rt:
        rig.faults.next("request_lost")
        await settle(rt, buy("a"), timeout=20)
        ours = (await rt.resolve("a")).orders[0].client_id
        assert await lookups_after(60) == 1
        assert await lookups_after(60, "buy") in (1, 2)
        assert await lookups_after(60, "sell") == 0
    await trio.sleep(2 * 86400)
    async with rig.running():
        assert await lookups_after(60) == 1
        assert await lookups_after(60, "buy") == 0


def test_a_pair_that_both_filled_unseen_shows_both():
    async def steps(world, client):
        broker = world.broker
        broker.faults.rate(1, "event_lost")
        broker.faults.during(20, "error_before", "lookup")
        broker.faults.next("late_arrival", seconds=1)
        await client.submit(sell("a", limit_price=105, oco_stop_price=95))
        await trio.sleep(2)
        broker.clock.catch_up()
        broker.fill(broker.orders[1])
        broker.fill(broker.orders[0], 10)
        await trio.sleep(60)
        assert (await client.status("a")).filled == 20

    play(steps, opening={"AAA": 30}, features=frozenset({"oco"}))


@pytest.mark.parametrize("booked_first", [False, True])
@pytest.mark.parametrize("times", [1, 2])
def test_a_stop_that_traded_and_was_replaced_by_hand_before_it_was_seen_is_ours(times, booked_first):
    async def steps(world, client):
        broker = world.broker
        broker.faults.rate(1, "event_lost")
        broker.faults.next("late_arrival", seconds=1.5)
        await client.submit(sell("a", limit_price=105, oco_stop_price=95))
        await trio.sleep(1.6)
        broker.clock.catch_up()
        stop = broker.orders[1]
        for _ in range(times):
            broker.fill(stop, 2)
            stop = broker.replace(stop, stop_price=94)
        if booked_first:
            await client.call("reconcile", None, lambda rt: rt.reconcile())
        await trio.sleep(60)
        status, position = await client.status("a"), world.process.engine.risk.exposure("AAA").position
        assert (status.filled, status.reserved) == (2 * times, 10 - 2 * times)
        assert (position.ours, position.external) == (-2 * times, 0)

    play(steps, opening={"AAA": 30}, features=frozenset({"oco"}))


def test_an_order_enlarged_and_replaced_by_hand_unseen_is_followed_past_its_overfill():
    async def steps(world, client):
        broker = world.broker
        await client.submit(buy("a", limit_price=90))
        await trio.sleep(1)
        broker.faults.rate(1, "event_lost")
        broker.fill(order := broker.edit(broker.orders[0], 14), 13)
        broker.fill(broker.replace(broker.replace(order, limit_price=91), limit_price=92))
        await trio.sleep(60)
        assert (await client.status("a")).filled == 14

    play(steps)


def test_a_pair_keeps_its_reservation_while_only_its_shrinking_shows_a_fill():
    async def steps(world, client):
        broker = world.broker
        await client.submit(sell("a", limit_price=105, oco_stop_price=95))
        await trio.sleep(3)
        broker.edit(broker.orders[0], 7)
        await trio.sleep(3)
        broker.faults.next("event_lost")
        broker.fill(broker.orders[0], 2)
        await trio.sleep(1)
        status = await client.status("a")
        assert (status.filled, status.reserved) == (2, 8)

    play(steps, opening={"AAA": 10}, features=frozenset({"oco"}))


@pytest.mark.parametrize("times", [2, 8])
def test_a_replacement_is_traced_back_to_an_order_of_ours_that_seemed_filled(times):
    async def steps(world, client):
        broker = world.broker
        await client.submit(buy("a", limit_price=90))
        await trio.sleep(1)
        broker.faults.rate(1, "event_lost")
        broker.fill(order := broker.edit(broker.orders[0], 14), 10)
        for _ in range(times):
            order = broker.replace(order, limit_price=91)
        await trio.sleep(60)
        status = await client.status("a")
        assert (status.filled, status.reserved) == (10, 4)

    play(steps)


def test_a_cancel_holds_if_an_order_that_seemed_filled_proves_to_have_been_enlarged():
    async def steps(world, client):
        broker = world.broker
        await client.submit(buy("a", limit_price=90))
        await trio.sleep(1)
        broker.faults.rate(1, "event_lost")
        broker.faults.during(5, "error_before", "orders")
        broker.fill(broker.edit(broker.orders[0], 14), 10)
        await client.call("reconcile", None, lambda rt: rt.reconcile())
        assert (await client.cancel("a")).state == "filled"
        await trio.sleep(60)
        assert not broker.open_orders

    play(steps)


def test_a_pair_whose_stop_had_filled_when_it_was_declared_not_placed_is_found():
    async def steps(world, client):
        broker = world.broker
        broker.faults.rate(1, "event_lost")
        broker.faults.lag(orders=5, executions=5, positions=5)
        broker.faults.next("reply_lost")
        await client.submit(sell("a", limit_price=105, oco_stop_price=95))
        await trio.sleep(1)
        broker.fill(broker.orders[1], 9)
        broker.fill(broker.orders[1])
        assert (await client.resolve("a")).state == "not_placed"
        await trio.sleep(60)
        assert (await client.status("a")).filled == 10

    play(steps, lag=5, opening={"AAA": 10}, features=frozenset({"oco"}))


def test_a_pair_enlarged_by_hand_keeps_its_reservation_while_only_its_shrinking_shows_a_fill():
    async def steps(world, client):
        broker = world.broker
        await client.submit(sell("a", limit_price=105, oco_stop_price=95))
        await trio.sleep(3)
        broker.edit(broker.orders[1], 14)
        await trio.sleep(3)
        broker.faults.next("event_lost")
        broker.fill(broker.orders[0], 2)
        await trio.sleep(1)
        status = await client.status("a")
        assert (status.filled, status.reserved) == (2, 12)

    play(steps, opening={"AAA": 20}, features=frozenset({"oco"}))


@pytest.mark.parametrize("stop", [None, 95])
def test_an_order_that_shrinks_at_the_time_of_its_last_report_comes_to_reserve_less(stop):
    async def steps(world, client):
        broker = world.broker
        await client.submit(sell("a", limit_price=105, oco_stop_price=stop))
        await trio.sleep(3)
        for order in broker.orders:
            broker.edit(order, 10)
        if stop:
            broker.fill(broker.orders[0], 3)
        else:
            broker.edit(broker.orders[0], 7)
        await trio.sleep(70)
        assert (await client.status("a")).reserved == 7

    play(steps, opening={"AAA": 10}, features=frozenset({"oco"}))


def test_a_pair_keeps_its_reservation_when_an_old_event_shows_its_stop_as_it_is_now():
    async def steps(world, client):
        broker = world.broker
        await client.submit(sell("a", limit_price=105, oco_stop_price=95))
        await trio.sleep(3)
        broker.faults.next("event_delayed", seconds=2)
        broker.edit(broker.orders[0], 7)
        await trio.sleep(1)
        broker.faults.rate(1, "event_lost")
        broker.fill(broker.orders[0], 6)
        await trio.sleep(2)
        status = await client.status("a")
        assert (status.filled, status.reserved) == (6, 4)

    play(steps, opening={"AAA": 10}, features=frozenset({"oco"}))
