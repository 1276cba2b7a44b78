"""The runtime, the Alpaca adapter and SQLite against the simulated broker's wire, judged by the broker's records."""

from collections import Counter
from decimal import Decimal

import anyio
import pytest

from tradeonce import Intent, Runtime
from tradeonce.adapters.alpaca import Alpaca
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving

pytestmark = pytest.mark.anyio

STOCKS = [f"S{letter}" for letter in "ABCDEFGHIJ"]
PATIENCE = 90


@pytest.fixture
def server():
    with serving(Broker(seed=1, prices={**dict.fromkeys(STOCKS, 100), "BTC/USD": 50_000})) as server:
        yield server


@pytest.fixture
def runtime(server, tmp_path):
    def runtime(**settings):
        venue = Alpaca(key="key", secret="secret", url=server.url)
        # Generous, so that a slow machine does not add faults of its own.
        timings = {"request_timeout": PATIENCE, "market_deadline": PATIENCE}
        return Runtime(tmp_path / "journal.db", venue, **timings | settings)

    return runtime


def buy(key, symbol="SA", quantity=10, **terms):
    return Intent(key=key, symbol=symbol, side="buy", quantity=quantity, **terms)


def sell_all(key, symbol, quantity):
    return Intent(key=key, symbol=symbol, side="sell", quantity=quantity, reduce_only=True)


async def trade(rt, intent):
    await rt.submit(intent)
    return await rt.wait(intent.key, timeout=PATIENCE)


async def until(read, wanted):
    with anyio.fail_after(PATIENCE):
        while not wanted(found := await read()):
            await anyio.sleep(0.02)
    return found


async def reaches(rt, key, **fields):
    return await until(lambda: rt.status(key), lambda s: all(getattr(s, name) == fields[name] for name in fields))


def submits(server):
    with server.locked() as broker:
        return [request for request in broker.requests if request.kind == "submit"]


async def assert_books_agree(rt, server, positions):
    with server.locked() as broker:
        assert broker.positions == positions
    assert (await rt.book()).positions == positions


async def test_200_orders_with_a_fault_on_every_tenth(server, runtime):
    with server.locked() as broker:
        assert broker.duplicates == "off"
        faults = ["error_after", "reply_lost", "garbled", "late_arrival", "throttled"]
        broker.faults.every(10, faults, seconds=0.1)

    async def strategy(rt, symbol):
        for quantity in range(1, 21):
            assert (await trade(rt, buy(f"{symbol}-{quantity}", symbol, quantity))).state == "filled"

    async with runtime() as rt:
        async with anyio.create_task_group() as tasks:
            for symbol in STOCKS:
                tasks.start_soon(strategy, rt, symbol)
        await assert_books_agree(rt, server, dict.fromkeys(STOCKS, 210))
    with server.locked() as broker:
        assert broker.faults.counts == dict.fromkeys(faults, 4)
        orders = Counter((order.symbol, order.quantity) for order in broker.orders)
    assert orders == {(symbol, quantity): 1 for symbol in STOCKS for quantity in range(1, 21)}


async def test_a_lost_request_is_still_unknown_after_a_restart(server, runtime):
    with server.locked() as broker:
        broker.faults.next("request_lost")
    async with runtime(drain_timeout=0.1) as rt:
        await rt.submit(buy("lost"))
        await reaches(rt, "lost", state="unknown")
    assert [status.key for status in rt.left_unknown] == ["lost"]

    async with runtime(drain_timeout=0.1) as rt:
        again = await rt.submit(buy("lost"))
        assert (again.state, again.reserved, again.repeat) == ("unknown", 10, True)
        assert (await rt.book()).holdings["SA"].worst_long == 10
        fresh = await rt.submit(buy("fresh"))
        assert (fresh.state, fresh.code) == ("denied", "earlier_unknown")
        assert "'lost'" in fresh.reason
        assert (await trade(rt, buy("other", "SB"))).state == "filled"
        await assert_books_agree(rt, server, {"SB": 10})

        assert (await rt.resolve("lost")).state == "not_placed"
        await rt.requeue("lost")
        assert (await rt.wait("lost", timeout=PATIENCE)).state == "filled"
        await assert_books_agree(rt, server, {"SA": 10, "SB": 10})


@pytest.mark.parametrize("pieces", [[100], [60, 30, 10]])
@pytest.mark.parametrize("heard", [True, False])
async def test_an_exit_made_by_hand_is_satisfied_and_not_sent(server, runtime, pieces, heard):
    with server.locked() as broker:
        broker.set_position("SA", 100)
    async with runtime() as rt:
        with server.locked() as broker:
            broker.faults.rate(0 if heard else 1, "event_lost")
            for piece in pieces:
                broker.trade("SA", "sell", piece)
        assert (await trade(rt, sell_all("exit", "SA", 100))).state == "satisfied"
        await assert_books_agree(rt, server, {})
    assert submits(server) == []


async def test_a_fill_while_the_stream_is_down_is_booked_once(server, runtime):
    async with runtime(reconcile_every=3600) as rt:
        await rt.submit(buy("resting", limit_price=99))
        order = (await reaches(rt, "resting", state="working")).orders[0]
        with server.locked() as broker:
            broker.faults.drop_streams()
            broker.fill(order.broker_id, 4)
        await reaches(rt, "resting", filled=4)
        await until(rt.health, lambda health: health.stream_connected and health.ready)
        with server.locked() as broker:
            assert sum(request.kind == "connect" for request in broker.requests) >= 2
            broker.fill(order.broker_id)
        assert (await rt.wait("resting", timeout=PATIENCE)).state == "filled"
        assert (await rt.reconcile()).complete
        assert [
            event.record.execution.quantity for event in await rt.history("resting") if event.kind == "executed"
        ] == [4, 6]
        await assert_books_agree(rt, server, {"SA": 10})


async def test_replace_and_cancel_count_earlier_fills(server, runtime):
    async with runtime() as rt:
        await rt.submit(buy("quote", limit_price=99))
        order = (await reaches(rt, "quote", state="working")).orders[0]
        with server.locked() as broker:
            broker.fill(order.broker_id, 3)
            broker.faults.next("reply_lost", "cancel")
        await rt.replace("quote", revision=1, quantity=20, limit_price=98)
        await reaches(rt, "quote", code="working", reserved=17)
        assert (await rt.replace("quote", revision=1, quantity=20, limit_price=98)).repeat
        with server.locked() as broker:
            broker.faults.next("request_lost", "cancel")
        await rt.cancel("quote")
        status = await rt.wait("quote", timeout=PATIENCE)
        assert (status.state, status.filled, status.reserved) == ("cancelled", 3, 0)
        await assert_books_agree(rt, server, {"SA": 3})
    with server.locked() as broker:
        orders = [(order.quantity, order.limit_price, order.status) for order in broker.orders]
    assert orders == [(10, 99, "cancelled"), (17, 98, "cancelled")]


async def test_a_replacement_by_hand_is_followed(server, runtime):
    async with runtime() as rt:
        await rt.submit(buy("quote", limit_price=99))
        order = (await reaches(rt, "quote", state="working")).orders[0]
        with server.locked() as broker:
            broker.fill(order.broker_id, 3)
            broker.fill(broker.replace(order.broker_id, limit_price=98))
        status = await rt.wait("quote", timeout=PATIENCE)
        assert (status.state, status.filled, status.average_price) == ("filled", 10, Decimal("98.3"))
        await rt.reconcile()
        await assert_books_agree(rt, server, {"SA": 10})
        assert (await rt.book()).holdings["SA"].external == 0
    assert len(submits(server)) == 1


async def test_a_crypto_exit_sells_what_the_fee_left(server, runtime):
    async with runtime() as rt:
        assert (await trade(rt, buy("in", "BTC/USD", 2))).state == "filled"
        status = await trade(rt, sell_all("out", "BTC/USD", 2))
        assert (status.state, status.code, status.filled) == ("filled", "cut", Decimal("1.995"))
    with server.locked() as broker:
        assert broker.positions == {}
    assert [request.refusal for request in submits(server)] == [None, None]
    async with runtime() as rt:
        await assert_books_agree(rt, server, {})
        assert (await rt.health()).alerts == []


async def test_the_rate_limit_is_learnt_from_headers(server, runtime):
    with server.locked() as broker:
        broker.rate_limit = (30, 2)
    async with runtime() as rt:
        # The adapter takes the window to be Alpaca's minute, so these wait for the reset that the headers name.
        for number in range(40):
            await rt.submit(buy(f"order-{number}", quantity=1, limit_price=100, deadline=3600))
        for number in range(40):
            assert (await rt.wait(f"order-{number}", timeout=PATIENCE)).state == "filled"
        await assert_books_agree(rt, server, {"SA": 40})
    # Unpaced, ten or more would be turned away. A reply that crosses a window's end can cost the odd one.
    assert sum(request.fault == "throttled" for request in submits(server)) <= 3
