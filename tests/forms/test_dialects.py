"""The forms over each venue's wire, and what each venue makes awkward."""

from contextlib import asynccontextmanager
from decimal import Decimal

import anyio
import pytest

from tests.binance.desk import KEY, SECRET
from tradeonce import Basket, Bracket, Flatten, InvalidInput, Runtime, Target, Twap
from tradeonce.adapters.alpaca import Alpaca
from tradeonce.adapters.binance import Binance
from tradeonce.adapters.kite import Kite, times
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving

pytestmark = pytest.mark.anyio

SYMBOLS = {"alpaca": "AAPL", "binance": "BTCUSDT", "kite": "NSE:INFY"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@asynccontextmanager
async def running(dialect, tmp_path):
    symbol = SYMBOLS[dialect]
    with serving(Broker(prices={symbol: 100}), dialect=dialect, key=KEY, secret=SECRET) as server:
        if dialect == "binance":
            venue = Binance(key=KEY, secret=SECRET, symbols=[symbol], url=server.url)
        elif dialect == "kite":
            venue = Kite(key=KEY, access_token=SECRET, url=server.url)
            venue.pacer.set_limit("others", 1000, 1)
        else:
            venue = Alpaca(key=KEY, secret=SECRET, url=server.url)
        patience = {"request_timeout": 90, "market_deadline": 90, "start_timeout": 90}
        async with Runtime(tmp_path / "main.db", venue, **patience) as rt:
            yield rt, server, symbol


async def done(rt, form):
    await rt.submit(form)
    return await rt.wait(form.key, timeout=90)


async def resting(server, wanted):
    with anyio.fail_after(90):
        while True:
            with server.locked() as broker:
                if found := [order for order in broker.open_orders if wanted(order)]:
                    return found
            await anyio.sleep(0.05)


def held(server):
    with server.locked() as broker:
        return sum(broker.positions.values())


@pytest.mark.parametrize("dialect", SYMBOLS)
async def test_every_form_trades_and_a_flatten_leaves_only_dust(dialect, tmp_path):
    async with running(dialect, tmp_path) as (rt, server, symbol):
        assert (await done(rt, Target(key="t", symbol=symbol, quantity=10))).state == "filled"
        assert (
            await done(rt, Twap(key="w", symbol=symbol, side="buy", quantity=4, duration=0.1, slices=2))
        ).filled == 4
        assert (await done(rt, Basket(key="b", targets=[Target(key="a", symbol=symbol, quantity=5)]))).state == "filled"
        assert 5 <= held(server) < Decimal("5.01")
        await rt.submit(Bracket(key="k", symbol=symbol, side="buy", quantity=3, take_profit=110, stop_loss=90))
        await resting(server, lambda order: order.stop_price)
        with server.locked() as broker:
            broker.set_price(symbol, 111)
        assert (await rt.wait("k", timeout=90)).code == "took_profit"
        assert 5 <= held(server) < Decimal("5.01")
        assert (await done(rt, Flatten(key="f"))).state == "filled"
        assert 0 <= held(server) < Decimal("0.01")
        assert (await done(rt, Flatten(key="again"))).state == "satisfied"


async def test_alpacas_wash_trade_rule_costs_the_rest_of_the_entry_and_not_the_stop(tmp_path):
    async with running("alpaca", tmp_path) as (rt, server, symbol):
        await rt.submit(Bracket(key="k", symbol=symbol, side="buy", quantity=10, limit_price=95, stop_loss=90))
        [entry] = await resting(server, bool)
        with server.locked() as broker:
            broker.fill(entry.id, 4)
        assert [order.quantity for order in await resting(server, lambda order: order.stop_price)] == [4]


async def test_binances_smallest_order_by_value_is_respected(tmp_path):
    async with running("binance", tmp_path) as (rt, _, symbol):
        least = (await rt.instrument(symbol)).min_notional / 100
        assert (await done(rt, Target(key="t", symbol=symbol, quantity=1))).state == "filled"
        # The fee came out of what was bought.
        assert (await done(rt, Target(key="again", symbol=symbol, quantity=1))).code == "within_a_lot"
        assert (
            await done(rt, Twap(key="w", symbol=symbol, side="buy", quantity=4 * least, duration=0.1))
        ).state == "filled"
        with pytest.raises(InvalidInput, match="exit would be worth less"):
            await rt.submit(Bracket(key="k", symbol=symbol, side="buy", quantity=least, stop_loss=90))


async def test_a_kite_product_is_a_holding_of_its_own(tmp_path):
    async with running("kite", tmp_path) as (rt, server, symbol):
        intraday = Target(key="mis", symbol=symbol, quantity=7, venue_options={"product": "MIS"})
        assert (await done(rt, intraday)).filled == 7
        assert (await done(rt, Target(key="same", symbol="INFY:MIS", quantity=7))).code == "at_target"
        assert (await done(rt, Target(key="cnc", symbol="INFY", quantity=2))).filled == 2
        assert (await done(rt, Flatten(key="f"))).filled == 2
        assert not held(server)


async def test_a_stop_that_lapses_at_kites_close_is_placed_for_the_next_day(tmp_path, monkeypatch):
    async with running("kite", tmp_path) as (rt, server, symbol):
        await rt.submit(Bracket(key="k", symbol=symbol, side="buy", quantity=3, stop_loss=90))
        [first] = await resting(server, lambda order: order.stop_price)
        monkeypatch.setattr(times, "in_usual_hours", lambda _: False)
        with server.locked() as broker:
            broker.close_market()
            broker.end(first.id, "expired")
        assert [order.quantity for order in await resting(server, lambda order: order.stop_price)] == [3]
