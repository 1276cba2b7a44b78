"""The runtime, the adapter and SQLite against the simulated broker's wire, judged by the broker's records."""

import subprocess
import sys
from decimal import Decimal

import anyio
import pytest

from tests.binance.desk import KEY, PATIENCE, SECRET, amounts, buy, requests, rests, sell, settled, trade, until
from tests.wire import servers
from tradeonce.adapters.binance import lists
from tradeonce.adapters.simulator import Listing

pytestmark = pytest.mark.anyio

STRATEGY = """
import sys, anyio
from tradeonce import Intent, Runtime
from tradeonce.adapters.binance import Binance

async def main(journal, url, key, secret):
    venue = Binance(key=key, secret=secret, symbols=["BTCUSDT", "ETHUSDT"], url=url)
    async with Runtime(journal, venue, request_timeout=600, market_deadline=600) as rt:
        await rt.submit(Intent(key="once", symbol="BTCUSDT", side="buy", quantity=2))
        await anyio.sleep_forever()

anyio.run(main, *sys.argv[1:])
"""


@pytest.mark.parametrize("fault", ["reply_lost", "error_after", "garbled"])
async def test_a_lost_reply_trades_once_though_the_id_would_be_taken_again(server, runtime, fault):
    async with runtime() as rt:
        with server.locked() as broker:
            broker.faults.next(fault, "submit")
            broker.faults.next("stream_silent")
        status = await trade(rt, buy("once"))
        assert (status.state, status.filled, status.average_price) == ("filled", 2, 100)
        assert (await rt.book()).positions == amounts(BTCUSDT="1.998")
        assert (await settled(rt)).holdings["BTCUSDT"].external == 0
    assert len(requests(server, "submit")) == 1


async def test_a_process_killed_before_the_reply_does_not_buy_again(server, runtime, tmp_path):
    with server.locked() as broker:
        broker.faults.next("hang", "submit")
        broker.faults.next("stream_silent")
    command = [sys.executable, "-c", STRATEGY, tmp_path / "journal.db", server.url, KEY, SECRET]
    with subprocess.Popen(command) as child:
        try:
            await servers.until(lambda: requests(server, "submit"))
        finally:
            child.kill()
    async with runtime() as rt:
        assert (await rt.submit(buy("once"))).repeat
        assert (await rt.wait("once", timeout=PATIENCE)).state == "filled"
        assert (await settled(rt)).positions == amounts(BTCUSDT="1.998")
    assert len(requests(server, "submit")) == 1


async def test_an_exit_made_by_hand_satisfies_the_requeue(server, runtime):
    with server.locked() as broker:
        broker.set_position("BTCUSDT", 500)
        broker.reject_next()
    async with runtime() as rt:
        assert (await trade(rt, sell("exit", quantity=100))).state == "rejected"
        with server.locked() as broker:
            broker.faults.next("stream_silent")
            broker.trade("BTCUSDT", "sell", 60)
            broker.trade("BTCUSDT", "sell", 40)
        await rt.requeue("exit")
        assert (await rt.wait("exit", timeout=PATIENCE)).state == "satisfied"
        assert (await settled(rt)).positions == {"BTCUSDT": 400}
    assert len(requests(server, "submit")) == 1


async def test_days_of_trades_with_the_same_ids_in_two_symbols_are_all_booked(server, runtime, drift, monkeypatch):
    monkeypatch.setattr(lists, "PAGE", 4)
    with server.locked() as broker:
        for _ in range(9):
            broker.trade("BTCUSDT", "buy", 1)
    async with runtime() as rt:
        assert (await settled(rt)).positions == amounts(BTCUSDT="8.991")
    for _ in range(11):
        drift.seconds += 40_000
        with server.locked() as broker:
            broker.trade("BTCUSDT", "buy", 1)
            broker.trade("ETHUSDT", "buy", 2)
    async with runtime() as rt:
        book = await settled(rt)
    assert book.positions == amounts(BTCUSDT="19.98", ETHUSDT="21.978")
    assert [book.holdings[name].external for name in ("BTCUSDT", "ETHUSDT")] == [11, 22]


async def test_the_fee_comes_out_of_the_asset_bought_and_leaves_dust(server, runtime):
    with server.locked() as broker:
        broker.listings["BTCUSDT"] = Listing(lot=Decimal("0.01"), always_open=True, fee_rate=Decimal("0.001"))
    async with runtime() as rt:
        await trade(rt, buy("in"))
        assert (await rt.book()).positions == amounts(BTCUSDT="1.998")
        assert (await trade(rt, sell("out", reduce_only=True))).filled == Decimal("1.99")
        again = await trade(rt, sell("rest", reduce_only=True))
        assert (again.state, again.code) == ("denied", "dust")
        assert (await settled(rt)).positions == amounts(BTCUSDT="0.008")
    assert len(requests(server, "submit")) == 2


async def test_clock_drift_blocks_neither_a_cancel_nor_an_order(server, runtime, drift):
    def jump(request):
        """Just as the request arrives, so that no read can notice first."""
        if request.kind in ahead_of:
            ahead_of.remove(request.kind)
            drift.seconds += 7

    ahead_of = {"cancel", "submit"}
    async with runtime() as rt:
        await rests(rt, buy("rests", limit_price=90))
        with server.locked() as broker:
            broker.on_request = jump
        await rt.cancel("rests")
        assert (await rt.wait("rests", timeout=PATIENCE)).state == "cancelled"
        assert (await trade(rt, buy("late"))).state == "filled"
    assert [request.refusal for request in requests(server, "cancel")] == ["bad_time", None]
    _, refused, taken = requests(server, "submit")
    assert (refused.refusal, taken.refusal, refused.client_id) == ("bad_time", None, taken.client_id)


async def test_an_order_that_a_cancel_renamed_is_still_ours(server, runtime):
    async with runtime() as rt:
        await rests(rt, buy("rests", limit_price=90))
    with server.locked() as broker:
        broker.fill(broker.orders[0], "0.5")
        broker.cancel(broker.orders[0])
    async with runtime() as rt:
        status = await rt.wait("rests", timeout=PATIENCE)
        assert (status.state, status.filled) == ("cancelled", Decimal("0.5"))
        assert (await settled(rt)).holdings["BTCUSDT"].external == 0


async def test_pairs_share_assets(server, runtime):
    async with runtime(["BTCUSDT", "BTCUSDC", "ETHBTC"]) as rt:
        await trade(rt, buy("btc", quantity=10))
        await trade(rt, buy("eth", "ETHBTC", 4))
        await trade(rt, sell("other-pair", "BTCUSDC", 1))
        await trade(rt, sell("back", "ETHBTC", 2))
        book = await settled(rt)
    assert book.positions == amounts(BTCUSDT="7.989", BTCUSDC="7.989", ETHBTC="1.996")
    assert book.balances == amounts(BTC="7.989", ETH="1.996", USDT="999000", USDC="99.9")


async def test_deposits_and_trades_in_other_symbols_are_no_breaks(server, runtime):
    async with runtime(["BTCUSDT"]) as rt:
        await servers.until(lambda: server.dialect.broker.listeners)
        with server.locked() as broker:
            broker.transfer("BTC", 5)
            broker.transfer("BNB", 3)
            broker.trade("ETHUSDT", "buy", 1)
            broker.trade("ETHBTC", "buy", 2)
            broker.trade("BTCUSDC", "sell", 1)
        await until(rt.book, lambda book: book.positions == {"BTCUSDT": 3})
        assert (await settled(rt)).balances["BNB"] == 3


async def test_symbols_may_be_added_and_taken_out(server, runtime):
    async with runtime(["BTCUSDT"]) as rt:
        await trade(rt, buy("btc"))
    with server.locked() as broker:
        broker.trade("ETHUSDT", "buy", 10)
        resting = broker.place("ETHUSDT", "buy", 4, limit_price=40)
        broker.fill(resting, 1)
    async with runtime() as rt:
        assert (await settled(rt)).positions == amounts(BTCUSDT="1.998", ETHUSDT="10.989")
        with server.locked() as broker:
            broker.fill(resting)
        assert (await settled(rt)).positions == amounts(BTCUSDT="1.998", ETHUSDT="13.986")
        await rests(rt, buy("left", limit_price=90))
    async with runtime(["ETHUSDT"]) as rt:
        await rt.cancel("left")
        assert (await rt.wait("left", timeout=PATIENCE)).state == "cancelled"
        assert (await settled(rt)).positions == amounts(BTCUSDT="1.998", ETHUSDT="13.986")


async def test_a_server_without_order_history_or_last_prices(server, runtime):
    del server.dialect.routes["GET", "allOrders"], server.dialect.routes["GET", "ticker/price"]
    async with runtime() as rt:
        await trade(rt, buy("first"))
    async with runtime() as rt:
        assert await rt.prices(["BTCUSDT"]) == {"BTCUSDT": 100}
        assert (await trade(rt, buy("second"))).state == "filled"
        assert (await settled(rt)).positions == amounts(BTCUSDT="3.996")


async def test_the_journal_has_the_timestamp_and_no_credentials(runtime, tmp_path):
    async with runtime() as rt:
        await trade(rt, buy("once"))
        history = repr(await rt.history("once"))
    assert "recvWindow=5000&timestamp=" in history
    stored = b"".join([await path.read_bytes() async for path in anyio.Path(tmp_path).glob("journal.db*")])
    assert b"timestamp=" in stored
    assert not [word for word in (KEY, SECRET, "signature=") if word.encode() in stored]
