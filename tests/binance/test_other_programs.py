"""Our dialect under a client that others wrote, and our adapter against a simulator that others wrote."""

import socket
import subprocess
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path

import ccxt
import pytest

from tests.binance.desk import KEY, PATIENCE, SECRET, buy, rests, sell, settled, trade
from tests.wire.servers import refusing_port, until
from tradeonce import Runtime
from tradeonce.adapters.binance import Binance


def test_ccxt_trades_with_the_dialect(server):
    class OnLoopback(ccxt.binance):
        def fetch(self, url, *arguments, **named):
            assert url.startswith(f"{server.url}/")
            return super().fetch(url, *arguments, **named)

    def client(secret):
        options = {"fetchMarkets": {"types": ["spot"]}, "fetchCurrencies": False, "fetchMargins": False}
        made = OnLoopback({"apiKey": KEY, "secret": secret, "enableRateLimit": False, "options": options})
        made.urls["api"] = dict.fromkeys(made.urls["api"], f"{server.url}/api/v3")
        made.session.trust_env = False
        made.timeout = PATIENCE * 1000
        return made

    exchange, pair, named = client(SECRET), "BTC/USDT", {"clientOrderId": "mine"}
    bought = exchange.create_order(pair, "market", "buy", 2, None, named)
    assert (bought["status"], bought["average"], bought["fee"]) == ("closed", 100, {"currency": "BTC", "cost": 0.002})
    resting = exchange.create_order(pair, "limit", "sell", 1, 110, named)
    with pytest.raises(ccxt.ExchangeError, match="Duplicate"):
        exchange.create_order(pair, "limit", "buy", 1, 90, named)
    with pytest.raises(ccxt.InsufficientFunds):
        exchange.create_order(pair, "market", "sell", 1)
    assert exchange.fetch_balance()["BTC"] == {"free": 0.998, "used": 1, "total": 1.998}
    assert [order["id"] for order in exchange.fetch_open_orders(pair)] == [resting["id"]]
    assert exchange.cancel_order(resting["id"], pair)["status"] == "canceled"
    with pytest.raises(ccxt.OrderNotFound):
        exchange.cancel_order(resting["id"], pair)
    assert exchange.fetch_order(resting["id"], pair)["clientOrderId"] != "mine"
    assert [order["status"] for order in exchange.fetch_orders(pair)] == ["closed", "canceled"]
    assert [(one["order"], one["amount"]) for one in exchange.fetch_my_trades(pair)] == [(bought["id"], 2)]
    with pytest.raises(ccxt.AuthenticationError):
        client("wrong").fetch_balance()


@pytest.fixture
def fastmm():
    if (package := find_spec("fastmm_live")) is None:
        pytest.skip("fastmm-engine-live is not installed")
    with refusing_port() as port:
        program = Path(package.origin).parent / "bin" / "fastmm-sim-exchange"
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--no-tls", "--duration", "300s"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        yield port
        process.kill()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.anyio
async def test_the_runtime_trades_with_fastmm(fastmm, tmp_path):
    def venue():
        return Binance(key="sim-key", secret="sim-secret", symbols=["BTCUSDT"], url=f"http://127.0.0.1:{fastmm}")

    def runtime():
        return Runtime(tmp_path / "journal.db", venue(), request_timeout=PATIENCE, market_deadline=PATIENCE)

    await until(lambda: listening(fastmm))
    size = Decimal("0.001")
    async with runtime() as rt:
        opening = (await rt.book()).positions["BTCUSDT"]
        low = round((await rt.prices(["BTCUSDT"]))["BTCUSDT"] / 2)
        assert (await trade(rt, buy("in", quantity=2 * size))).state == "filled"
        await rests(rt, buy("rests", quantity=size, limit_price=low))
    async with runtime() as rt:
        assert (await rt.submit(buy("in", quantity=2 * size))).repeat
        await rt.cancel("rests")
        assert (await rt.wait("rests", timeout=PATIENCE)).state == "cancelled"
        assert (await trade(rt, sell("out", quantity=size, reduce_only=True))).state == "filled"
        holding = (await settled(rt)).holdings["BTCUSDT"]
    assert (holding.broker_quantity, holding.ours, holding.external) == (opening + size, size, 0)
