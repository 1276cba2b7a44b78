"""R4 and R5: breaks, adjustments, the opening position and restored journals."""

from decimal import Decimal

import pytest
import trio

from tests.rig import Rig, buy, sell, settle
from tradeonce import KeyConflict, Refused
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator.records import Listing

pytestmark = pytest.mark.trio


async def alerts(rt):
    return [alert.code for alert in (await rt.health()).alerts]


def breaks(rt):
    """Collects every break from here on, however brief."""
    found = []
    rt.observe(
        lambda entries: found.extend(
            record for entry in entries for record in entry.records if getattr(record, "code", "") == "break"
        )
    )
    return found


@pytest.mark.parametrize(("ours", "theirs"), [(0, 30), (30, 0), (4, 16), (30, -30)])
async def test_r4_an_unexplained_difference_is_a_break_that_survives_a_restart(ours, theirs, autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", ours)
    async with rig.running() as rt:
        rig.broker.set_position("AAA", theirs)
        await trio.sleep(18)
        assert await alerts(rt) == ["break"]
    async with rig.running() as rt:
        assert (await settle(rt, buy("entry"))).code == "restricted"
        assert (await settle(rt, buy("other", symbol="BBB"))).state == "filled"
        holding = (await rt.book()).holdings["AAA"]
        assert (holding.quantity, holding.external) == (ours, 0)
        assert (holding.worst_long, holding.worst_short) == (max(ours, theirs), min(ours, theirs))
    assert [order.symbol for order in rig.broker.orders] == ["BBB"]


@pytest.mark.parametrize(("theirs", "sold"), [(60, 60), (160, 100)])
async def test_r4_an_exit_during_a_break_uses_the_worse_figure(theirs, sold, autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 100)
    async with rig.running() as rt:
        rig.broker.set_position("AAA", theirs)
        assert (await settle(rt, sell("exit", 200, reduce_only=True), 15)).filled == sold
    assert rig.broker.orders[0].quantity == sold


async def test_r4_a_break_ends_when_data_explains_it(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.faults.rate(1, "event_lost")
        rig.faults.lag(executions=40)
        rig.broker.trade("AAA", "buy", 30)
        await trio.sleep(20)
        assert await alerts(rt) == ["break"]
        await trio.sleep(40)
        assert await alerts(rt) == []
        await settle(rt, buy("entry"))
        assert (await rt.book()).positions == rig.broker.positions == {"AAA": 40}


async def test_r4_an_operator_ends_a_break_by_accepting_the_figure_the_broker_has_now(autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 4)
    async with rig.running() as rt:
        rig.broker.split("AAA", 4)
        await trio.sleep(18)
        with pytest.raises(Refused, match="16"):
            await rt.accept_position("AAA", expected=4)
        await rt.accept_position("AAA", expected=16)
        holding = (await rt.book()).holdings["AAA"]
        assert (holding.quantity, holding.adjusted, holding.ours, holding.external) == (16, 12, 0, 0)
        assert await alerts(rt) == []
        assert (await settle(rt, buy("entry"))).state == "filled"


async def test_r4_a_difference_shorter_than_the_lag_is_no_break(autojump_clock):
    rig = Rig()
    async with rig.running(venue=Paper(rig.broker, lag=5)) as rt:
        found = breaks(rt)
        rig.faults.lag(positions=4.5)
        await settle(rt, buy("k"))
        for _ in range(20):
            await rt.reconcile()
            await trio.sleep(0.4)
    assert not found


@pytest.mark.parametrize("pattern", [["buy"], ["sell"], ["buy", "buy", "sell"]], ids="-".join)
@pytest.mark.parametrize("who", ["us", "a_person", "a_person_unheard"])
@pytest.mark.parametrize("lagging", ["positions", "executions"])
async def test_r4_lagging_reads_under_steady_trading_are_no_break(lagging, who, pattern, autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 1000)
    async with rig.running(venue=Paper(rig.broker, lag=5)) as rt:
        found = breaks(rt)
        rig.faults.lag(**{lagging: 4})
        if who == "a_person_unheard":
            rig.faults.rate(1, "event_lost")
        for number in range(120):
            side = pattern[number % len(pattern)]
            if who == "us":
                await rt.submit((buy if side == "buy" else sell)(f"k{number}", 3))
            else:
                rig.broker.trade("AAA", side, 3)
            await trio.sleep(0.5)
        await trio.sleep(30)
        assert (await rt.book()).positions == rig.broker.positions
    assert len(rig.broker.orders) == 120
    assert not found


async def test_r4_steady_trading_does_not_hide_a_large_break(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.broker.set_position("AAA", 500)
        for number in range(60):
            status = await settle(rt, buy(f"k{number}", 1))
            await trio.sleep(0.5)
        assert status.code == "restricted"


@pytest.mark.parametrize("fees", ["adjustment", "execution", "silent"])
@pytest.mark.parametrize("lag", [0, 4])
async def test_r4_fees_and_transfers_are_adjustments(fees, lag, autojump_clock):
    rig = Rig(fees=fees, listings={"AAA": Listing(fee_rate=Decimal("0.0025"))})
    async with rig.running(venue=Paper(rig.broker, lag=5)) as rt:
        found = breaks(rt)
        rig.faults.lag(executions=lag * 10)
        for number in range(5):
            await settle(rt, buy(f"k{number}", 100))
            await trio.sleep(7)
        await trio.sleep(60)
        rig.faults.calm()
        rig.broker.transfer("AAA", -50)
        await trio.sleep(30)
        holding = (await rt.book()).holdings["AAA"]
    assert holding.quantity == rig.broker.positions["AAA"]
    assert (holding.ours, holding.external, holding.adjusted) == (500, 0, Decimal("-51.25"))
    assert not found


async def test_r4_a_shortfall_beyond_the_fee_rate_is_a_break(autojump_clock):
    rig = Rig(fees="silent", listings={"AAA": Listing(fee_rate=Decimal("0.0025"))})
    async with rig.running() as rt:
        await settle(rt, buy("k", 100))
        rig.broker.set_position("AAA", "99.74")
        await trio.sleep(20)
        assert await alerts(rt) == ["break"]


async def test_r5_the_first_start_takes_holdings_as_they_are_and_later_starts_change_nothing(autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 30)
    rig.broker.trade("AAA", "buy", 15)
    resting = rig.broker.place("AAA", "buy", 20, limit_price=90)
    rig.broker.fill(resting, 5)
    rig.broker.trade("BBB", "sell", 3)
    await trio.sleep(60)
    for _ in range(3):
        async with rig.running() as rt:
            await trio.sleep(20)
            book = await rt.book()
            assert book.positions == rig.broker.positions == {"AAA": 50, "BBB": -3}
            assert (book.holdings["AAA"].opening, book.holdings["AAA"].external) == (50, 0)
            assert (book.working, await alerts(rt)) == ({"AAA": 15}, [])
    rig.broker.fill(resting)
    async with rig.running() as rt:
        assert (await rt.book()).positions == rig.broker.positions


@pytest.mark.parametrize("lagging", ["positions", "executions"])
async def test_r5_a_trade_just_before_the_first_start_counts_once_and_is_no_break(lagging, autojump_clock):
    rig = Rig()
    await trio.sleep(10)
    rig.faults.lag(**{lagging: 4})
    rig.broker.trade("AAA", "buy", 30)
    await trio.sleep(1)
    async with rig.running(venue=Paper(rig.broker, lag=5)) as rt:
        found = breaks(rt)
        await trio.sleep(60)
        assert (await rt.book()).positions == {"AAA": 30}
    assert not found


async def restored(*intents):
    """A rig whose journal is a backup from before these intents were made."""
    rig = Rig()
    async with rig.running() as rt:
        backup = rig.disk.copy()
        for intent in intents:
            await settle(rt, intent)
    rig.disk = backup
    return rig


@pytest.mark.parametrize(
    ("terms", "state"),
    [({}, "filled"), ({"limit_price": 90}, "working"), ({"limit_price": 90, "cancel_after": 0.5}, "cancelled")],
)
async def test_r5_a_restored_journal_halts_and_adopts_the_order_when_its_key_comes_again(terms, state, autojump_clock):
    intent = buy("k", strategy="bot", **terms)
    rig = await restored(intent)
    async with rig.running() as rt:
        assert await alerts(rt) == ["restored_journal"]
        assert (await settle(rt, buy("fresh"))).code == "halted"
        assert (await settle(rt, intent)).state == state
        await trio.sleep(20)
        book = await rt.book()
        assert book.positions == book.strategies.get("bot", {}) == rig.broker.positions
        assert book.working == ({"AAA": 10} if state == "working" else {})
        assert await rt.external_orders() == []
    assert len(rig.requests("submit")) == 1


async def test_r5_a_key_is_still_adopted_after_resuming_and_restarting(autojump_clock):
    rig = await restored(buy("k"))
    async with rig.running() as rt:
        await rt.resume()
        await trio.sleep(700)
    async with rig.running() as rt:
        assert (await settle(rt, buy("k"))).state == "filled"
        assert not (await rt.book()).halted
    assert rig.broker.positions == {"AAA": 10}


async def test_r5_a_key_that_comes_again_before_the_first_pass_is_not_sent_again(autojump_clock):
    rig = await restored(buy("k"))
    rig.faults.during(5, "error_before", "activity")
    async with rig.running() as rt:
        assert (await settle(rt, buy("k"), 15)).state == "filled"
        assert (await rt.book()).positions == rig.broker.positions == {"AAA": 10}


async def test_r5_a_lost_replacement_is_adopted_when_its_key_comes_again(autojump_clock):
    rig, intent = Rig(), buy("k", limit_price=90)
    async with rig.running() as rt:
        await settle(rt, intent)
        backup = rig.disk.copy()
        await rt.replace("k", revision=1, limit_price=91)
        await trio.sleep(1)
    rig.disk = backup
    async with rig.running() as rt:
        assert (await rt.book()).halted
        assert (await settle(rt, intent)).state == "working"
        await rt.cancel("k")
        await rt.wait("k", 5)
    assert not rig.broker.open_orders


@pytest.mark.parametrize("other", [sell("k"), buy("k", symbol="BBB")], ids=["side", "symbol"])
async def test_r5_a_lost_key_with_other_terms_is_a_conflict(other, autojump_clock):
    rig = await restored(buy("k"))
    async with rig.running() as rt:
        with pytest.raises(KeyConflict):
            await rt.submit(other)
    assert len(rig.broker.orders) == 1


async def test_r5_a_running_copy_of_the_journal_is_noticed(autojump_clock):
    rig = Rig()
    async with rig.running() as first:
        rig.disk = rig.disk.copy()
        async with rig.running() as second:
            await settle(second, buy("k"))
            await trio.sleep(1)
            assert (await first.book()).halted
            assert (await settle(first, buy("k"))).state == "filled"
    assert rig.broker.positions == {"AAA": 10}
