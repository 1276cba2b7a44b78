"""U1 to U5, and cancels and replacements of orders in doubt."""

import pytest
import trio

from tests.rig import Rig, buy, crash, sell, settle
from tradeonce import InvalidInput, Refused, VenueError
from tradeonce.actors import directory
from tradeonce.adapters.paper import Paper

pytestmark = pytest.mark.trio


async def alerts(rt):
    return [alert.code for alert in (await rt.health()).alerts]


async def lose(rig, rt, fault="request_lost", seconds=None, **terms):
    rig.faults.next(fault, seconds=seconds)
    status = await settle(rt, buy("a", **terms), timeout=0.1)
    assert status.state == "unknown"
    return status


async def test_u1_an_unknown_order_is_looked_up_on_a_jittered_schedule(autojump_clock):
    firsts = set()
    for seed in range(3):
        rig = Rig(seed)
        async with rig.running() as rt:
            status = await lose(rig, rt)
            assert (await rt.wait("a", timeout=3.7)).reserved == 10
            one, two, three = rig.requests("lookup")
        gaps = [one.at - status.created_at, two.at - one.at, three.at - two.at]
        assert gaps == pytest.approx([0.25, 0.75, 2], rel=0.25)
        assert one.client_id == status.orders[0].client_id
        firsts.add(round(gaps[0], 4))
    assert len(firsts) == 3


@pytest.mark.parametrize(("fault", "state", "orders"), [("hang", "filled", 1), ("request_lost", "unknown", 0)])
async def test_u1_submitting_at_start_up_is_looked_up_and_not_sent(autojump_clock, fault, state, orders):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.every(1, "event_lost")
        rig.faults.next(fault, seconds=60)
        assert (await settle(rt, buy("a"))).orders[0].state == "submitting"
        crash(rt)
    async with rig.running() as rt:
        assert (await rt.wait("a", timeout=60)).state == state
    assert len(rig.broker.orders) == orders


async def test_u1_failed_queries_are_no_evidence(autojump_clock):
    rig = Rig(duplicates="forever")
    async with rig.running(presume_absent_after=10) as rt:
        rig.faults.during(600, "error_before", on="lookup")
        await lose(rig, rt, limit_price=100)
        status = await rt.wait("a", timeout=500)
        assert (status.state, status.reserved) == ("unknown", 10)
    assert rig.broker.orders == []


async def test_u1_not_found_is_not_proof(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.every(1, "event_lost")
        await lose(rig, rt, "late_arrival", 100, limit_price=90)
        assert (await rt.wait("a", timeout=130)).state == "working"
        rig.broker.set_price("AAA", 90)
        assert (await rt.wait("a", timeout=30)).filled == 10
    assert len(rig.broker.orders) == 1


@pytest.mark.parametrize(("duplicates", "orders"), [("off", 0), ("open", 0), ("forever", 1)])
async def test_u2_only_protection_that_covers_finished_orders_allows_a_resend(autojump_clock, duplicates, orders):
    rig = Rig(duplicates=duplicates)
    async with rig.running() as rt:
        status = await lose(rig, rt)
        assert (await rt.wait("a", timeout=200)).state == ("filled" if orders else "unknown")
    assert [order.client_id for order in rig.broker.orders] == [status.orders[0].client_id] * orders


async def test_u2_no_resend_after_the_deadline(autojump_clock):
    rig = Rig(duplicates="forever")
    async with rig.running() as rt:
        await lose(rig, rt, deadline=1)
        assert (await rt.wait("a", timeout=200)).state == "unknown"
    assert rig.requests("submit") == []


async def test_u2_evidence_withdraws_a_planned_resend(autojump_clock):
    rig = Rig(duplicates="forever")
    async with rig.running() as rt:
        await lose(rig, rt, "late_arrival", 10, limit_price=90)
        # Lookups still pass, so the resend is planned, and then waits for its turn.
        rig.venue.pacer.set_limit("orders", 1, 20)
        rig.venue.submit_cost = {"orders": 1}
        rig.venue.pacer.spend({"orders": 1})
        await trio.sleep(5)
        assert (await rt.health()).queued == 1
        assert (await rt.wait("a", timeout=60)).state == "working"
    assert len(rig.requests("submit")) == 1


async def test_u2_a_cancelled_intent_is_not_resent(autojump_clock):
    rig = Rig(duplicates="forever")
    async with rig.running() as rt:
        await lose(rig, rt)
        await rt.cancel("a")
        assert (await rt.wait("a", timeout=60)).state == "unknown"
    assert rig.requests("submit") == []


async def test_u3_an_unresolved_order_alerts_reconciles_and_restricts_its_instrument(autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 50)
    async with rig.running(reconcile_every=600) as rt:
        await lose(rig, rt)
        await trio.sleep(7)
        assert await alerts(rt) == []
        passes = len(rig.requests("activity"))
        await trio.sleep(2)
        assert await alerts(rt) == ["unresolved"]
        assert len(rig.requests("activity")) > passes
        assert (await settle(rt, sell("b", 1))).code == "restricted"
        assert (await settle(rt, buy("c", symbol="BBB"))).state == "filled"
    assert [order.symbol for order in rig.broker.orders] == ["BBB"]


async def test_u3_it_is_polled_slowly_for_as_long_as_it_takes(autojump_clock):
    rig = Rig()
    async with rig.running(reconcile_every=86400) as rt:
        rig.faults.every(1, "event_lost")
        await lose(rig, rt, "late_arrival", 3600)
        status = await rt.wait("a", timeout=3590)
        assert (status.state, status.code, status.reserved) == ("unknown", "unresolved", 10)
        assert 50 < len(rig.requests("lookup")) < 200
        assert (await rt.wait("a", timeout=60)).state == "filled"
        assert (await alerts(rt), (await rt.book()).restrictions) == ([], {})


async def test_u4_an_operator_resolves_after_a_fresh_lookup(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await lose(rig, rt)
        await trio.sleep(20)
        lookups = len(rig.requests("lookup"))
        status = await rt.resolve("a", by="desk", reason="the broker confirmed")
        assert (status.state, status.reserved, await alerts(rt)) == ("not_placed", 0, [])
        assert "desk" in status.reason
        assert len(rig.requests("lookup")) > lookups
        assert (await rt.resolve("a")).repeat
        await rt.requeue("a")
        assert (await rt.wait("a", timeout=1)).state == "filled"
    assert len(rig.broker.orders) == 1


@pytest.mark.parametrize(("outcome", "filled"), [("filled", None), ("cancelled", 4)])
async def test_u4_a_fill_is_not_resolved_without_a_price(autojump_clock, outcome, filled):
    rig = Rig()
    async with rig.running() as rt:
        await lose(rig, rt)
        with pytest.raises(InvalidInput, match="price"):
            await rt.resolve("a", outcome, filled=filled)
        assert (await rt.status("a")).reserved == 10
        assert (await rt.resolve("a", outcome, filled=filled, price=101)).average_price == 101
        assert (await rt.book()).holdings["AAA"].average_price == 101


async def test_u4_the_fresh_lookup_outranks_the_operator(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.every(1, "event_lost")
        await lose(rig, rt, "reply_lost", limit_price=90)
        assert (await rt.resolve("a")).state == "working"
        with pytest.raises(Refused, match="working"):
            await rt.resolve("a")


@pytest.mark.parametrize("read", ["lookup", "activity", "orders", "positions"])
async def test_u4_nothing_is_resolved_while_a_read_fails(autojump_clock, read):
    rig = Rig()
    async with rig.running() as rt:
        await lose(rig, rt)
        rig.faults.every(1, "error_before", on=read)
        with pytest.raises(VenueError, match="stays unknown"):
            await rt.resolve("a")
        assert (await rt.status("a")).reserved == 10


async def test_u4_absence_is_presumed_only_after_the_time_set(autojump_clock):
    rig = Rig()
    async with rig.running(presume_absent_after=60) as rt:
        await lose(rig, rt)
        assert (await rt.wait("a", timeout=59)).state == "unknown"
        status = await rt.wait("a", timeout=30)
        assert (status.state, status.reserved) == ("not_placed", 0)


@pytest.mark.parametrize("doubt", ["positions_differ", "reads_fail", "book_forgets"])
async def test_u4_absence_is_not_presumed_in_doubt(autojump_clock, doubt):
    class Forgetful(Paper):
        def forgets_at(self, sent_at):
            return sent_at

    rig = Rig()
    async with rig.running(
        venue=Forgetful(rig.broker) if doubt == "book_forgets" else None, presume_absent_after=20
    ) as rt:
        await lose(rig, rt)
        if doubt == "positions_differ":
            rig.broker.set_position("AAA", 10)
        elif doubt == "reads_fail":
            rig.faults.every(1, "error_before", on="activity")
        assert (await rt.wait("a", timeout=600)).state == "unknown"


async def test_u4_absence_is_not_presumed_beside_an_unexplained_execution(autojump_clock):
    rig = Rig()
    async with rig.running(presume_absent_after=20) as rt:
        rig.faults.every(1, "event_lost")
        rig.faults.lag(orders=1000)
        await lose(rig, rt)
        rig.broker.trade("AAA", "buy", 10)
        assert (await rt.wait("a", timeout=50)).state == "unknown"
        assert (await rt.wait("a", timeout=500)).state == "unknown"


@pytest.mark.parametrize("meanwhile", ["nothing", "evicted", "restarted", "no_stream"])
async def test_u4_an_order_that_turns_up_is_booked_and_its_rest_cancelled(autojump_clock, meanwhile, monkeypatch):
    if meanwhile == "evicted":
        monkeypatch.setattr(directory, "KEEP_FINISHED", 1)

    def turn_up():
        rig.broker.fill(rig.broker.place("AAA", "buy", 10, limit_price=90, client_id=client_id), 4)

    async def check(rt):
        await trio.sleep(30)
        status = await rt.status("a")
        assert (status.state, status.filled, status.reserved) == ("cancelled", 4, 0)
        assert (await alerts(rt), (await rt.book()).positions["AAA"]) == (["turned_up"], 4)
        assert rig.broker.open_orders == []

    rig = Rig()
    async with rig.running() as rt:
        client_id = (await lose(rig, rt, limit_price=90)).orders[0].client_id
        await rt.resolve("a")
        for key in "bcd":
            await settle(rt, buy(key, symbol="BBB"))
        if meanwhile == "no_stream":
            rig.faults.every(1, "event_lost")
        if meanwhile != "restarted":
            turn_up()
            return await check(rt)
    turn_up()
    async with rig.running() as rt:
        await check(rt)


async def test_u4_an_order_that_turns_up_also_cancels_its_requeue(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await lose(rig, rt, "late_arrival", 30, limit_price=90)
        await rt.resolve("a")
        await rt.requeue("a")
        status = await rt.wait("a", timeout=60)
    assert (status.state, status.reserved) == ("cancelled", 0)
    assert [order.status for order in rig.broker.orders] == ["cancelled", "cancelled"]


async def test_u4_an_order_resolved_as_filled_is_not_counted_again_when_its_fill_arrives(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await lose(rig, rt, "late_arrival", 30)
        assert (await rt.resolve("a", "filled", price=100)).filled == 10
        await trio.sleep(90)
        assert (await rt.book()).positions == rig.broker.positions == {"AAA": 10}


async def test_u5_a_look_alike_is_denied_while_the_first_is_unknown_even_after_a_restart(autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 50)
    async with rig.running() as rt:
        await lose(rig, rt)
        status = await rt.submit(buy("b", 3, limit_price=100))
        assert (status.state, status.code) == ("denied", "earlier_unknown")
        assert "'a'" in status.reason
        assert (await settle(rt, sell("other side", 1))).state == "filled"
        crash(rt)
    async with rig.running() as rt:
        assert (await rt.status("a")).reserved == 10
        assert "'a'" in (await rt.submit(buy("c"))).reason
        assert (await settle(rt, buy("other instrument", symbol="BBB"))).state == "filled"
    assert [(order.symbol, order.side) for order in rig.broker.orders] == [("AAA", "sell"), ("BBB", "buy")]


async def test_u5_an_order_unanswered_for_over_a_second_counts_until_its_answer(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.every(1, "event_lost")
        rig.faults.next("slow", seconds=3)
        await settle(rt, buy("a"), timeout=0.5)
        assert (await settle(rt, buy("early"))).state == "filled"
        await trio.sleep(1)
        assert (await rt.submit(buy("late"))).code == "earlier_unknown"
        await rt.wait("a")
        assert (await settle(rt, buy("deliberate"))).state == "filled"
    assert len(rig.broker.orders) == 3


@pytest.mark.parametrize("stream", [True, False])
async def test_f4_a_cancel_waits_for_an_unknown_order_to_appear(autojump_clock, stream):
    rig = Rig()
    async with rig.running() as rt:
        if not stream:
            rig.faults.every(1, "event_lost")
        rig.faults.next("late_arrival", seconds=30)
        await settle(rt, buy("a", limit_price=90))
        await rt.cancel("a")
        status = await rt.wait("a", timeout=25)
        assert (status.state, status.reserved, rig.requests("cancel")) == ("unknown", 10, [])
        assert (await rt.wait("a", timeout=60)).state == "cancelled"
    assert [order.status for order in rig.broker.orders] == ["cancelled"]


@pytest.mark.parametrize("seed", range(12))
async def test_no_mix_of_faults_replacements_and_crashes_trades_more_than_was_asked(
    autojump_clock, monkeypatch, caplog, seed
):
    monkeypatch.setattr(directory, "KEEP_FINISHED", 2)
    rig, keys = Rig(seed, partial_fills=0.5), []
    for life in range(4):
        async with rig.running() as rt:
            rig.faults.rate(0.3, ["reply_lost", "late_arrival", "throttled", "slow", "not_sent", "hang"])
            rig.faults.rate(0.4, ["fill_race", "request_lost", "reply_lost", "late_arrival"], on="cancel")
            rig.faults.rate(
                0.3, ["event_repeated", "event_reordered", "event_lost", "event_anonymous", "stream_dropped"]
            )
            rig.faults.lag(orders=0.5, executions=0.9, positions=0.7)
            for turn in range(8):
                keys.append(key := f"{life}-{turn}")
                rig.broker.set_price(key, 100)
                await rt.submit(buy(key, symbol=key, limit_price=rig.rng.choice([90, 90, 100])))
                await trio.sleep(rig.rng.expovariate(2))
                key = rig.rng.choice(keys[-4:])
                if rig.rng.random() < 0.3:
                    await rt.cancel(key)
                elif key not in (await rt.book()).restrictions:
                    await rt.replace(key, revision=len(keys), limit_price=rig.rng.choice([91, 100]))
            crash(rt)
        rig.faults.calm()
    async with rig.running() as rt:
        await trio.sleep(200)
        book, statuses = await rt.book(), await rt.intents()
        assert await rt.external_orders() == []
    assert "crashed" not in caplog.text
    assert book.positions == rig.broker.positions == {one.key: one.filled for one in statuses if one.filled}
    for status in statuses:
        working = sum(order.remaining for order in rig.broker.open_orders if order.symbol == status.key)
        assert status.filled + working <= 10
        assert status.state == "unknown" or status.reserved == working
