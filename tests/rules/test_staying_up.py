"""D1 to D6."""

import pytest
import trio

from tests.rig import Rig, buy, crash, sell, settle
from tradeonce import JournalError, JournalInUse, NotRunning, Overloaded, Refused, TradeonceError, UnknownKey
from tradeonce.actors import directory, intent_actor
from tradeonce.actors.risk import Risk
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.stores.inline import InlineStore

pytestmark = pytest.mark.trio


async def alerts(rt):
    return [alert.code for alert in (await rt.health()).alerts]


def sabotage(monkeypatch, owner, name, times, when=lambda *_: True):
    """Make a function raise so many times. Returns a list with one entry for each."""
    real, crashes = getattr(owner, name), []

    def broken(*args, **keywords):
        if len(crashes) < times and when(*args):
            crashes.append(name)
            raise ZeroDivisionError
        return real(*args, **keywords)

    monkeypatch.setattr(owner, name, broken)
    return crashes


async def test_d1_a_writer_that_was_taken_over_sends_nothing(autojump_clock):
    rig = Rig()

    async def run():
        async with rig.running() as old:
            await InlineStore(rig.disk).open()
            await old.submit(buy("a"))

    with pytest.raises(JournalInUse, match="taken over"):
        await run()
    assert rig.requests("submit") == []


async def test_d2_a_failed_commit_stops_the_runtime_and_every_caller_with_the_cause(autojump_clock):
    rig, errors = Rig(), []

    async def call(function, *args):
        try:
            await function(*args)
        except JournalError as error:
            errors.append(str(error))

    async def run():
        async with rig.running() as rt, trio.open_nursery() as callers:
            await settle(rt, buy("resting", limit_price=90))
            callers.start_soon(call, rt.wait, "resting")
            callers.start_soon(call, rt.stopped)
            await trio.sleep(0.1)
            rig.disk.database.execute("PRAGMA query_only = 1")
            await call(rt.submit, buy("a"))
            await call(rt.submit, buy("b"))

    with trio.fail_after(60), pytest.raises(JournalError, match="readonly"):
        await run()
    assert len(errors) == 4
    assert all("readonly" in error for error in errors)
    assert len(rig.requests("submit")) == 1


async def test_d2_low_disk_halts_while_cancels_still_work(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, buy("resting", limit_price=90))
        rig.disk.free_bytes = 2**20
        await trio.sleep(6)
        assert (await rt.submit(buy("a"))).code == "halted"
        await rt.cancel("resting")
        with pytest.raises(Refused, match="free"):
            await rt.resume()
        rig.disk.free_bytes = 2**30
        await rt.resume()
        assert (await settle(rt, buy("b"))).state == "filled"
    assert [order.status for order in rig.broker.orders] == ["cancelled", "filled"]


async def test_d2_no_exposure_is_taken_until_the_brokers_state_is_known(autojump_clock):
    rig = Rig()
    async with rig.running():
        rig.faults.during(60, "error_before", on="positions")
    async with rig.running() as rt:
        assert (await settle(rt, buy("a", limit_price=100), timeout=50)).state == "pending"
        assert rig.requests("submit") == []
        assert (await rt.wait("a", timeout=60)).state == "filled"


async def test_d2_the_breaker_opens_on_repeated_failure_and_probes_with_reads(autojump_clock):
    rig = Rig()
    async with rig.running(max_attempts=100) as rt:
        await settle(rt, buy("warm"))
        rig.faults.during(60, "not_sent", on="any")
        await settle(rt, buy("a", limit_price=100), timeout=30)
        assert "breaker" in await alerts(rt)
        sends, before = (await rt.status("a")).orders[0].sends, len(rig.broker.requests)
        assert (await rt.wait("a", timeout=29)).orders[0].sends == sends <= 5
        assert (await rt.wait("a", timeout=60)).state == "filled"
        kinds = [request.kind for request in rig.broker.requests[before:]]
        assert kinds.index("positions") < kinds.index("submit")
        assert await alerts(rt) == []


async def test_d2_a_halt_survives_a_restart(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await rt.halt(reason="a drill")
        crash(rt)
    async with rig.running() as rt:
        assert "a drill" in (await rt.submit(buy("a"))).reason
    assert rig.broker.orders == []


async def test_d3_an_intent_actor_that_crashes_restarts_and_loses_no_fill(autojump_clock, monkeypatch):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, buy("a", limit_price=90))
        crashes = sabotage(monkeypatch, intent_actor, "decide", 2)
        rig.broker.set_price("AAA", 90)
        assert (await rt.wait("a", timeout=1)).filled == 10
    assert (len(crashes), len(rig.requests("connect")), len(rig.broker.orders)) == (2, 1, 1)


async def test_d3_an_intent_actor_past_its_budget_keeps_its_reservation_and_stops_no_other(autojump_clock, monkeypatch):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, buy("a", limit_price=90))
        crashes = sabotage(monkeypatch, intent_actor, "decide", 500, lambda progress, *_: progress.intent.key == "a")
        rig.broker.fill(rig.broker.orders[0], 4)
        await trio.sleep(60)
        assert len(crashes) < 100
        assert "actor_failed" in await alerts(rt)
        assert (await rt.status("a")).reserved == 10
        assert (await settle(rt, buy("b"))).state == "denied"
        assert (await settle(rt, buy("c", symbol="BBB"))).state == "filled"
    monkeypatch.undo()
    async with rig.running() as rt:
        await trio.sleep(30)
        assert (await rt.book()).positions == rig.broker.positions
        assert (await rt.status("a")).filled == 4


@pytest.mark.parametrize("where", ["actor", "adapter"])
async def test_d3_an_intent_that_cannot_be_admitted_stops_no_other(autojump_clock, where, monkeypatch):
    rig = Rig()
    async with rig.running() as rt:
        if where == "actor":
            sabotage(monkeypatch, intent_actor, "decide", 500, lambda progress, *_: progress.intent.key == "a")
        else:
            sabotage(monkeypatch, rig.venue, "check", 500, lambda intent, *_: intent.key == "a")
        with pytest.raises(TradeonceError):
            await rt.submit(buy("a"))
        assert (await settle(rt, buy("b", symbol="BBB"))).state == "filled"
    assert rig.broker.positions == {"BBB": 10}


async def test_d3_another_actors_crash_restarts_them_all_and_callers_carry_on(autojump_clock, monkeypatch):
    rig = Rig()
    async with rig.running() as rt:
        crashes = sabotage(monkeypatch, Risk, "book", 1)
        assert (await settle(rt, buy("a"), timeout=30)).state == "filled"
        assert (await rt.book()).positions == {"AAA": 10}
    assert (len(crashes), len(rig.requests("connect")), len(rig.broker.orders)) == (1, 2, 1)


async def test_d3_endless_crashes_stop_the_runtime(autojump_clock, monkeypatch):
    rig = Rig()

    async def run():
        async with rig.running() as rt:
            sabotage(monkeypatch, Risk, "book", 500)
            await settle(rt, buy("a"), timeout=300)

    with pytest.raises(NotRunning, match="ZeroDivisionError"):
        await run()
    assert len(rig.broker.orders) == 1


async def test_d4_another_account_is_refused_before_a_queued_order_or_cancel_reaches_it(autojump_clock):
    rig, other = Rig(), Rig(2)
    async with rig.running() as rt:
        await settle(rt, buy("resting", limit_price=90))
        rig.faults.next("throttled", seconds=5)
        await settle(rt, buy("queued", limit_price=100))
        await rt.cancel("resting")
        crash(rt)
    await trio.sleep(10)
    with pytest.raises(JournalError, match="another broker account"):
        async with rig.running(venue=Paper(other.broker, account="other")):
            pass
    assert {request.kind for request in other.broker.requests} == {"account"}


@pytest.mark.parametrize("on", ["submit", "cancel", "lookup", "activity"])
async def test_d4_credentials_read_again_may_not_be_another_accounts(autojump_clock, on):
    rig = Rig()

    def swap(request):
        if request.fault == "unauthorized":
            rig.venue._account = "other"

    async def run():
        async with rig.running() as rt:
            rig.broker.on_request = swap
            rig.faults.next("unauthorized", on=on)
            if on == "lookup":
                rig.faults.next("request_lost")
            await settle(rt, buy("a", limit_price=90), timeout=0.5)
            await rt.cancel("a")
            await (rt.reconcile() if on == "activity" else trio.sleep(0.1))
            await settle(rt, buy("b", symbol="BBB"), timeout=60)

    with pytest.raises(JournalError, match="another broker account"):
        await run()
    assert rig.broker.positions == {}


async def test_d4_trading_resumes_once_the_credentials_work(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.during(40, "unauthorized", on="any")
        await trio.sleep(30)
        assert "login_needed" in await alerts(rt)
        await trio.sleep(40)
        assert (await settle(rt, buy("a"))).state == "filled"
        assert await alerts(rt) == []


@pytest.mark.parametrize("bound", ["max_queued", "max_live"])
async def test_d5_overload_is_refused_unrecorded_but_repeats_cancels_and_exits_are_not(autojump_clock, bound):
    rig = Rig()
    rig.broker.set_position("BBB", 10)
    async with rig.running(**{bound: 3}) as rt:
        await rt.instrument("AAA"), await rt.instrument("BBB"), await rt.market_open()
        rig.venue.pacer.pause(5)
        for key in "abc":
            await rt.submit(buy(key, limit_price=90))
        with trio.fail_after(0.1), pytest.raises(Overloaded, match=bound):
            await rt.submit(buy("d", limit_price=90))
        with pytest.raises(UnknownKey):
            await rt.status("d")
        assert (await rt.submit(buy("a", limit_price=90))).repeat
        await rt.submit(sell("exit", symbol="BBB", reduce_only=True))
        assert (await rt.cancel("a")).state == "cancelled"
        await trio.sleep(10)
        assert not (await settle(rt, buy("d", limit_price=90))).repeat
    assert sorted(order.symbol for order in rig.broker.orders) == ["AAA"] * 3 + ["BBB"]


async def test_d5_an_order_that_cannot_leave_by_its_deadline_is_refused(autojump_clock):
    rig = Rig(rate_limit=(30, 60))
    async with rig.running() as rt:
        for n in range(30):
            await rt.submit(buy(f"k{n}", limit_price=90))
        with trio.fail_after(0.1), pytest.raises(Overloaded, match="deadline"):
            await rt.submit(buy("late", limit_price=90, deadline=5))
        assert await rt.intents(search="late") == []


async def test_d5_finished_intents_leave_memory_and_still_answer(autojump_clock, monkeypatch):
    monkeypatch.setattr(directory, "KEEP_FINISHED", 2)
    rig = Rig()
    async with rig.running() as rt:
        for n in range(30):
            await settle(rt, buy(f"k{n}"))
        assert len(rt._supervisor.engine.directory.in_memory()) <= 3
        for n in range(30):
            status = await rt.submit(buy(f"k{n}"))
            assert (status.repeat, status.state) == (True, "filled")
        assert len(rt._supervisor.engine.directory.in_memory()) <= 4
    assert len(rig.broker.orders) == 30


async def test_d6_leaving_waits_for_replies_and_cancels_and_leaves_resting_orders(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await settle(rt, buy("resting", limit_price=90))
        await settle(rt, buy("unwanted", limit_price=91))
        rig.faults.every(1, "event_lost")
        rig.faults.next("slow", seconds=2)
        rig.faults.next("request_lost", on="cancel")
        await rt.submit(buy("slow"))
        await rt.cancel("unwanted")
    assert rt.left_unknown == []
    assert [order.status for order in rig.broker.orders] == ["open", "cancelled", "filled"]
    with pytest.raises(NotRunning):
        await rt.submit(buy("after"))


async def test_d6_leaving_is_bounded_and_reports_what_is_unknown(autojump_clock, caplog):
    rig = Rig()
    async with rig.running(drain_timeout=2) as rt:
        rig.faults.next("request_lost", seconds=60)
        await rt.submit(buy("lost"))
        began = trio.current_time()
    assert trio.current_time() - began == pytest.approx(2, abs=0.1)
    assert [status.key for status in rt.left_unknown] == ["lost"]
    assert "'lost' is still unknown" in caplog.text


async def test_d6_a_cancelled_or_failing_block_drains_too(autojump_clock):
    rig = Rig()

    async def run(key, then):
        async with rig.running() as rt:
            rig.faults.next("throttled", seconds=2)
            await rt.submit(buy(key))
            await then()

    async def fail():
        raise ZeroDivisionError

    with trio.move_on_after(1):
        await run("a", trio.sleep_forever)
    with pytest.raises(ZeroDivisionError):
        await run("b", fail)
    assert rig.broker.positions == {"AAA": 20}


async def test_d6_waiters_return_and_the_feed_ends_with_what_the_drain_committed(autojump_clock):
    rig, statuses, events = Rig(), [], []

    async def wait(rt):
        statuses.append(await rt.wait("resting"))

    async def follow(rt):
        async for event in rt.events():
            events.append(event)

    with trio.fail_after(60):
        async with trio.open_nursery() as callers, rig.running() as rt:
            await settle(rt, buy("resting", limit_price=90))
            callers.start_soon(wait, rt)
            callers.start_soon(follow, rt)
            rig.faults.next("throttled", seconds=2)
            await settle(rt, buy("late"))
    assert [status.state for status in statuses] == ["working"]
    assert rig.broker.positions == {"AAA": 10}
    assert [event.key for event in events if event.kind == "executed"] == ["late"]


async def test_d5_a_restart_reloads_only_the_finished_intents_that_have_news(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        for n in range(5):
            await settle(rt, buy(f"k{n}"))
        await settle(rt, buy("late", limit_price=90))
        await rt.cancel("late")
    rig.broker.fill(rig.broker.orders[-1], 10)
    async with rig.running() as rt:
        assert [actor.progress.intent.key for actor in rt._supervisor.engine.directory.in_memory()] == ["late"]
        assert (await rt.status("late")).filled == 10
        assert (await rt.book()).positions == {"AAA": 60}
