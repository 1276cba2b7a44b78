"""Faults that have bitten people who automate orders: fills that come late, twice, wrongly or not at all."""

from decimal import Decimal

import pytest
import trio
from msgspec.structs import replace

from tests.faults.looking import alerts, executions, holding, positions, resting
from tests.rig import Rig, buy, crash, sell, settle
from tradeonce import Limits, Target
from tradeonce.actors.states import ACKNOWLEDGED
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Listing

pytestmark = pytest.mark.trio


async def test_rest_older_than_the_stream(autojump_clock):
    rig = Rig()
    async with rig.running(reconcile_every=5) as rt:
        order = await resting(rig, rt, buy("k", limit_price=90))
        await trio.sleep(50)
        rig.faults.lag(orders=45)
        rig.broker.fill(order)
        for _ in range(12):
            await trio.sleep(4)
            assert (await rt.reconcile()).complete
            status = await rt.status("k")
            assert (status.state, status.filled, status.reserved) == ("filled", 10, 0)
        assert await positions(rig, rt) == {"AAA": 10}
        assert await alerts(rt) == []


async def test_neither_an_order_nor_a_position(autojump_clock):
    rig = Rig()
    rig.faults.lag(executions=4, positions=4)
    async with rig.running(venue=Paper(rig.broker, lag=5)) as rt:
        assert (await settle(rt, Target(key="first", symbol="AAA", quantity=100), 2)).state == "filled"
        assert (rig.broker.open_orders, await rig.venue.positions()) == ([], {})
        assert (await settle(rt, Target(key="again", symbol="AAA", quantity=100), 30)).state == "satisfied"
        assert await positions(rig, rt) == {"AAA": 100}
    assert len(rig.requests("submit")) == 1


class NumberedBySymbol(Paper):
    def __init__(self, broker, trade_ids):
        super().__init__(broker)
        self.trade_ids = trade_ids

    def _execution(self, trade, client_id):
        return replace(super()._execution(trade, client_id), id=self.trade_ids[self.broker.executions.index(trade)])


@pytest.mark.parametrize("heard", [True, False])
@pytest.mark.parametrize("by_hand", [True, False])
async def test_trade_ids_that_count_per_symbol(heard, by_hand, autojump_clock):
    rig = Rig()
    rig.faults.rate(0 if heard else 1, "event_lost")
    for number, symbol in enumerate(["AAA", "BBB", "BBB"]):
        async with rig.running(venue=NumberedBySymbol(rig.broker, ["900", "12", "900"])) as rt:
            if by_hand:
                rig.broker.trade(symbol, "buy", 10)
            else:
                rig.broker.fill(await resting(rig, rt, buy(f"k{number}", symbol=symbol, limit_price=90)))
            await trio.sleep(20)
            booked = await positions(rig, rt)
            assert await alerts(rt) == []
    assert booked == {"AAA": 10, "BBB": 20}
    assert rig.disk.database.execute("SELECT count(*) FROM executions").fetchone() == (3,)


class AcknowledgesOnly(Paper):
    """The reply to an order shows it as new, whatever has happened to it since."""

    async def submit(self, ticket, request):
        outcome = await super().submit(ticket, request)
        if outcome.report is None:
            return outcome
        new = replace(outcome.report, state=ACKNOWLEDGED, filled=Decimal(0), average_price=None, executions=())
        return replace(outcome, report=new)


async def test_one_fill_missing_from_a_healthy_stream_is_found_by_polling(autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", -20)
    async with rig.running(Limits(allow_short=True), venue=AcknowledgesOnly(rig.broker), reconcile_every=3600) as rt:
        rig.faults.next("event_lost", count=2)
        assert (await settle(rt, buy("cover", 20, reduce_only=True), 0.5)).state == "working"
        rig.broker.trade("BBB", "buy", 10)
        await trio.sleep(0.1)
        assert (await rt.book()).positions == {"AAA": -20, "BBB": 10}
        assert (await rt.wait("cover", 2)).state == "filled"
        assert (await settle(rt, buy("again", 20, reduce_only=True))).state == "satisfied"
        assert await positions(rig, rt) == {"BBB": 10}


async def test_refused_covers_start_a_reconciliation_and_meet_a_retry_cap(autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", -20)
    rig.broker.reject_next("nothing to cover", count=100)
    async with rig.running(Limits(allow_short=True), reconcile_every=3600) as rt:
        passes = len(rig.requests("activity"))
        covers = [await settle(rt, buy(f"cover-{number}", 20, reduce_only=True)) for number in range(10)]
        await trio.sleep(2)
        assert len(rig.requests("activity")) > passes
    assert [status.code for status in covers] == ["rejected"] * 4 + ["signature_cap"] * 6
    assert len(rig.requests("submit")) == 4


@pytest.mark.parametrize("down", ["connect", "any"])
async def test_catch_up_after_a_reconnect(down, autojump_clock):
    rig = Rig()
    async with rig.running(reconcile_every=3600) as rt:
        orders = [await resting(rig, rt, buy(key, limit_price=90)) for key in "abcd"]
        for number, order in enumerate(orders):
            if number == 2:
                await trio.sleep(0.1)
                rig.faults.during(20, "not_sent", down)
                rig.faults.drop_streams()
                before = len(rig.broker.requests)
            rig.broker.fill(order)
        await trio.sleep(1)
        assert (await settle(rt, buy("new", limit_price=100), 120)).state == "filled"
        kinds = [request.kind for request in rig.broker.requests[before:]]
        assert kinds.index("activity") < kinds.index("submit")
        assert [len(await executions(rt, key)) for key in "abcd"] == [1] * 4
        assert await positions(rig, rt) == {"AAA": 50}


async def test_fill_before_the_ack(autojump_clock):
    rig = Rig()
    async with rig.running(venue=AcknowledgesOnly(rig.broker)) as rt:
        rig.faults.next("slow", seconds=0.5)
        rig.faults.next(["event_lost", "event_anonymous"], count=2)
        await rt.submit(buy("k"))
        await trio.sleep(0.25)
        assert await positions(rig, rt) == {"AAA": 10}
        assert (await rt.wait("k", 0.5)).state == "filled"
        await trio.sleep(30)
        assert ((await rt.status("k")).state, await rt.external_orders()) == ("filled", [])
        assert ((await holding(rt)).ours, (await holding(rt)).external) == (10, 0)


class WholeHistory(Paper):
    async def activity(self, cursor):
        return await super().activity(None)


@pytest.mark.parametrize("ordered", [8, 20])
@pytest.mark.parametrize("committed", [True, False])
async def test_same_fill_again_after_restart(committed, ordered, autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.broker.fill(await resting(rig, rt, buy("k", ordered, limit_price=90)), 8)
        await trio.sleep(0.1 if committed else 0)
        crash(rt)
    for _ in range(2):
        async with rig.running(venue=WholeHistory(rig.broker)) as rt:
            assert ((await rt.status("k")).filled, len(await executions(rt, "k"))) == (8, 1)
            assert await positions(rig, rt) == {"AAA": 8}


async def test_real_overfill(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        rig.broker.fill(await resting(rig, rt, buy("k", 8, limit_price=90)), "8.02")
        status = await rt.wait("k", 1)
        assert (status.state, status.code, status.filled, status.reserved) == (
            "filled",
            "overfilled",
            Decimal("8.02"),
            0,
        )
        assert await alerts(rt) == ["overfill"]
        assert (await settle(rt, buy("next", 1))).state == "filled"
        assert await positions(rig, rt) == {"AAA": Decimal("9.02")}


@pytest.mark.parametrize("heard", [True, False])
async def test_a_correction_looks_like_a_new_fill(heard, autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        first = rig.broker.fill(await resting(rig, rt, buy("k", limit_price=20)))
        await trio.sleep(1)
        rig.faults.rate(0 if heard else 1, "event_lost")
        rig.broker.correct(first, price="19.98")
        await trio.sleep(20)
        assert await positions(rig, rt) == {"AAA": 10}
        assert (await rt.status("k")).average_price == (await holding(rt)).average_price == Decimal("19.98")
        assert [execution.price for execution in await executions(rt, "k")] == [20, Decimal("19.98")]


@pytest.mark.parametrize("fees", ["adjustment", "execution", "silent"])
async def test_fee_taken_from_the_asset_bought(fees, autojump_clock):
    rig = Rig(fees=fees, listings={"AAA": Listing(lot=Decimal("0.01"), fee_rate=Decimal("0.001"), shortable=False)})
    async with rig.running() as rt:
        await settle(rt, buy("in", "2.000"))
        assert rig.broker.positions == {"AAA": Decimal("1.998")}
        status = await settle(rt, sell("out", 2, reduce_only=True), 10)
        assert (status.state, status.filled) == ("filled", Decimal("1.99"))
        await trio.sleep(60)
        assert (await settle(rt, sell("rest", 2, reduce_only=True), 10)).code == "dust"
        assert await positions(rig, rt) == {"AAA": Decimal("0.008")}
        assert await alerts(rt) == []
    assert len(rig.requests("submit")) == 2


@pytest.mark.parametrize("replacing", [False, True])
async def test_cancel_refused_because_it_filled(replacing, autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await resting(rig, rt, buy("k", 6, limit_price=90))
        rig.faults.rate(1, "event_lost")
        rig.faults.next("fill_race")
        await (rt.replace("k", revision=1, limit_price=91) if replacing else rt.cancel("k"))
        assert (await rt.wait("k", 0.1)).reserved == 6
        assert [request.refusal for request in rig.requests("cancel")] == ["not_open"]
        assert (await rt.wait("k", 5)).state == "filled"
        assert await positions(rig, rt) == {"AAA": 6}
    assert len(rig.broker.orders) == 1


async def test_fill_during_an_amend(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        old = await resting(rig, rt, buy("k", 100, limit_price=90))
        rig.faults.next("late_arrival", "cancel", seconds=0.1)
        await rt.replace("k", revision=1, limit_price=91)
        rig.broker.fill(old, 30)
        for _ in range(20):
            assert (await holding(rt)).worst_long == 100
            await trio.sleep(0.05)
    assert [(order.quantity, order.status) for order in rig.broker.orders] == [(100, "cancelled"), (70, "open")]


@pytest.mark.parametrize("by_hand", [False, True])
async def test_the_old_legs_cancel_does_not_close_the_new_leg(by_hand, autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        old = await resting(rig, rt, buy("k", limit_price=90))
        rig.faults.next("event_delayed", seconds=5)
        if by_hand:
            rig.broker.replace(old, limit_price=91, client_id=old.client_id)
        else:
            await rt.replace("k", revision=1, limit_price=91)
        status = await rt.wait("k", 60)
        assert [order.state for order in status.orders] == ["replaced", "acknowledged"]
        assert (status.state, status.reserved) == ("working", 10)
        assert [order.id for order in rig.broker.open_orders] == [status.orders[1].broker_id]
