"""Faults that seeds found or came near, each made by script so that it does not depend on what a seed draws."""

from decimal import Decimal

import pytest
import trio

from tests.rig import Rig, buy
from tests.simulation.script import play
from tradeonce.actors.forms import basket
from tradeonce.actors.forms.terms import Flatten, Oco
from tradeonce.actors.messages import Cancel
from tradeonce.adapters.simulator import Listing
from tradeonce.simulation.rebuild import check_recovery


def test_a_twin_is_seen_after_the_clock_is_set_back():
    async def steps(world, client):
        world.broker.reject_next()
        await client.submit(buy("a"))
        await trio.sleep(1)
        world.skew = -10
        world.broker.trade("AAA", "buy", 10)
        await client.requeue("a")

    assert play(steps).account.quantity("AAA") == 10


def test_a_fresh_key_is_denied_after_the_clock_is_set_back():
    async def steps(world, client):
        world.broker.faults.next("request_lost", seconds=4)
        await client.submit(buy("a"))
        await trio.sleep(3)
        world.skew = -10
        await client.submit(buy("b"))

    assert play(steps).orders == []


def test_a_resend_that_is_rejected_is_the_last():
    async def steps(world, client):
        world.broker.faults.next("request_lost")
        world.broker.reject_next()
        await client.submit(buy("a", limit_price=101))

    assert play(steps, broker={"duplicates": "forever"}).orders == []


def test_an_execution_that_a_failing_actor_dropped_is_read_again():
    async def steps(world, client):
        await client.submit(buy("a", limit_price=90))
        await trio.sleep(1)
        world.broker.faults.rate(1, "event_lost")
        world.broker.fill(world.broker.orders[0])
        world.failing_decisions = 4

    listings = {"AAA": Listing(fee_rate=Decimal("0.01"))}
    assert play(steps, broker={"fees": "execution", "listings": listings}).account.quantity("AAA") == Decimal("9.9")


def test_a_cancel_that_a_failing_actor_dropped_is_not_confirmed():
    async def steps(world, client):
        await client.submit(buy("a", limit_price=90))
        await trio.sleep(1)
        world.failing_decisions = 4
        assert await client.cancel("a") is None

    play(steps)


def test_a_submit_that_meets_an_orderly_stop_crashes_nothing():
    async def steps(world, client):
        world.broker.faults.next("slow", seconds=3)
        await client.submit(buy("a"))
        world.broker.faults.next("slow", "instrument", seconds=1)
        world.tasks.start_soon(client.submit, buy("b", symbol="BBB"))
        await trio.sleep(0.5)
        world.process.leave()

    assert play(steps, symbols=("AAA", "BBB")).account.held.keys() == {"AAA"}


def test_a_fill_after_a_correction_is_not_lost_when_only_a_lookup_shows_it():
    async def steps(world, client):
        await client.submit(buy("a", limit_price=90))
        await trio.sleep(1)
        world.broker.correct(world.broker.fill(world.broker.orders[0], 7), price=89)
        await trio.sleep(10)
        world.broker.faults.rate(1, "event_lost")
        world.broker.faults.lag(executions=5)
        world.broker.fill(world.broker.orders[0])
        await client.call("reconcile", None, lambda rt: rt.reconcile())
        assert (await client.status("a")).filled == 10

    play(steps, lag=5)


def test_an_unknown_orders_event_without_its_id_satisfies_no_other_intent():
    async def steps(world, client):
        world.broker.reject_next()
        await client.submit(buy("b", limit_price=91))
        await trio.sleep(1)
        world.broker.faults.next("reply_lost")
        world.broker.faults.rate(1, "event_anonymous")
        world.broker.faults.lag(orders=5, executions=5)
        await client.submit(buy("a"))
        await trio.sleep(0.2)
        assert (await client.requeue("b")).code == "twin"

    play(steps, lag=5)


def test_a_leg_that_begins_just_as_its_flatten_is_cancelled_ends(monkeypatch):
    async def cancel_on_waking(engine, _):
        engine.mailroom.call(engine.directory.live["f"].receive, Cancel("operator"))

    async def steps(world, client):
        await client.submit_form(Flatten(key="f", symbol="AAA"))
        assert (await client.wait("f", 30)).state == "cancelled"

    monkeypatch.setattr(basket, "await_book", cancel_on_waking)
    assert play(steps, opening={"AAA": 10}).orders == []


def test_a_silent_fee_is_no_break_after_a_late_position_was_equal_by_chance():
    async def steps(world, client):
        world.broker.faults.lag(positions=3)
        await client.submit(buy("a"))
        await trio.sleep(0.5)
        world.broker.trade("AAA", "sell", 10)
        await client.call("reconcile", None, lambda rt: rt.reconcile())

    listings = {"AAA": Listing(fee_rate=Decimal("0.001"))}
    book = play(steps, lag=5, opening={"AAA": 5}, broker={"fees": "silent", "listings": listings})
    assert book.account.quantity("AAA") == Decimal("4.99")


def test_a_parent_catches_up_with_a_fill_that_was_committed_just_before_a_kill():
    async def steps(world, client):
        await client.submit_form(Oco(key="p", symbol="AAA", side="sell", quantity=10, stop_loss=95))
        await trio.sleep(3)
        kills = iter([True])
        world.crash_when = lambda point: point == "after a commit" and next(kills, False)
        world.broker.fill(world.broker.orders[0], 4)
        await trio.sleep(10)
        assert (await client.status("p")).filled == 4

    play(steps, opening={"AAA": 10})


def test_a_commit_during_the_checkers_own_read_is_no_violation(monkeypatch):
    async def steps(world, client):
        store, recover = world.process.store, world.process.store.recover

        async def slowly():
            world.broker.trade("AAA", "buy", 1)
            await trio.sleep(1)
            return await recover()

        with monkeypatch.context() as patch:
            patch.setattr(store, "recover", slowly)
            await check_recovery(world)

    assert play(steps).account.quantity("AAA") == 1


def test_a_late_position_is_no_difference_because_its_pass_was_slow():
    async def steps(world, client):
        broker = world.broker
        broker.faults.lag(positions=4)
        broker.faults.next("slow", "activity", seconds=6)
        world.tasks.start_soon(client.call, "reconcile", None, lambda rt: rt.reconcile())
        await trio.sleep(5.5)
        await client.submit(buy("a"))
        await trio.sleep(20)
        assert world.process.engine.reconciler.passes.differences == 0

    play(steps, lag=5)


@pytest.mark.trio
@pytest.mark.parametrize("obstacle", ["its stop cannot be cancelled", "its exit is unknown", "the market is closed"])
async def test_a_price_far_past_the_profit_does_not_have_the_book_read_over_and_over(autojump_clock, obstacle):
    rig = Rig()
    rig.broker.set_position("AAA", 10)
    async with rig.running(reconcile_every=60) as rt:
        levels = {"take_profit": 105, "stop_loss": 95, "stop_loss_limit": 94}
        await rt.submit(Oco(key="p", symbol="AAA", side="sell", quantity=10, **levels))
        await trio.sleep(5)
        if obstacle == "its stop cannot be cancelled":
            rig.faults.rate(1, "error_before", "cancel")
        elif obstacle == "its exit is unknown":
            rig.faults.next("request_lost", "submit")
        else:
            rig.broker.close_market()
        rig.broker.set_price("AAA", 130)
        await trio.sleep(100)
        before = len(rig.requests("activity"))
        await trio.sleep(120)
        assert not (await rt.status("p")).final
        assert len(rig.requests("activity")) - before <= 3
