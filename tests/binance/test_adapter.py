"""The adapter alone: addresses, signatures, what it sends, limits, paging and the stream's endings."""

import json
import time
from base64 import b64decode
from contextlib import asynccontextmanager
from decimal import Decimal

import anyio
import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256

from tests.binance.desk import KEY, PRICES, SECRET, buy, place, requests, ticket
from tests.wire.servers import until, websocket
from tradeonce.actors.errors import InvalidInput, LoginNeeded, Unsupported, VenueError
from tradeonce.actors.pacer import CANCELS, ORDERS
from tradeonce.actors.venue import Connected, OrderRef
from tradeonce.adapters.binance import Binance, lists, stream
from tradeonce.adapters.binance.hosts import hosts
from tradeonce.adapters.binance.limits import Limits
from tradeonce.adapters.binance.signing import Signer
from tradeonce.adapters.secrets import Secret
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def opened(server, **options):
    venue = Binance(**{"key": KEY, "secret": SECRET, "symbols": ["BTCUSDT"], "url": server.url} | options)
    async with venue.opened():
        yield venue


@pytest.mark.parametrize(
    ("url", "live", "rest", "news"),
    [
        (None, False, "https://testnet.binance.vision", "wss://ws-api.testnet.binance.vision"),
        (None, True, "https://api.binance.com", "wss://ws-api.binance.com"),
        ("https://demo-api.binance.com/api", False, "https://demo-api.binance.com", "wss://demo-ws-api.binance.com"),
        ("http://127.0.0.1:9/api/v3/", False, "http://127.0.0.1:9", "ws://127.0.0.1:9"),
        ("http://127.0.0.1:9", True, "http://127.0.0.1:9", "ws://127.0.0.1:9"),
    ],
)
def test_the_stream_is_where_the_orders_go(url, live, rest, news):
    assert tuple(map(str, hosts(url, None, live))) == (f"{rest}/api/v3", f"{news}/ws-api/v3", str(live))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"url": "https://API3.binance.com."}, "live=True"),
        ({"url": "https://api.binance.us"}, "live=True"),
        ({"stream_url": "wss://ws-api.binance.com/ws-api/v3"}, "live=True"),
        ({"url": None, "stream_url": "ws://127.0.0.1:9"}, "needs url"),
        ({"symbols": "BTCUSDT"}, "must be a list"),
        ({"symbols": []}, "1 to 40"),
        ({"symbols": ["BTC/USDT"]}, "no separator"),
        ({"secret": "-----BEGIN PRIVATE KEY-----\nAAAA"}, "not a whole private key"),
    ],
)
def test_bad_settings_are_named(options, words):
    with pytest.raises(InvalidInput, match=words):
        Binance(**{"key": KEY, "secret": SECRET, "symbols": ["BTCUSDT"], "url": "http://127.0.0.1:9"} | options)


def test_a_known_hmac_signature():
    payload = (
        "symbol=AAABBB&side=BUY&type=LIMIT&timeInForce=GTC&quantity=2&price=0.5&newClientOrderId=demo-0001"
        "&recvWindow=5000&timestamp=1800000000000"
    )
    expected = "614a440bc0f63b10de71bf6ea2b3df3fb7631e34907d9f26269028f997f1f444"
    assert Signer(Secret("secret", "example-secret"))(payload) == expected


def test_an_rsa_key_is_read_again_after_a_refusal():
    key, texts = rsa.generate_private_key(65537, 2048), ["old-secret"]
    secret = Secret("secret", lambda: texts[-1], multiline=True)
    sign = Signer(secret)
    texts.append(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode())
    secret.expire()
    assert b64decode(sign("a=1")) == key.sign(b"a=1", padding.PKCS1v15(), SHA256())


async def test_ed25519_signs_orders_reads_and_the_stream_in_a_symbol_that_is_not_ascii():
    symbol, key, heard = "币安USDT", Ed25519PrivateKey.generate(), []
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode()
    public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo).decode()
    with serving(Broker(prices=PRICES | {symbol: 100}), dialect="binance", secret=public) as server:
        async with opened(server, secret=private, symbols=[symbol, "BTCUSDT"]) as venue:
            placed = (await place(venue, buy("k", symbol, limit_price=90))).report
            assert (await venue.cancel(OrderRef(symbol, "c1", placed.broker_id, 0))).report.state == "cancelled"
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(venue.stream, heard.append)
                await until(lambda: heard == [Connected()])
                tasks.cancel_scope.cancel()
        async with opened(server) as venue:
            with pytest.raises(LoginNeeded):
                await venue.account()


async def test_each_kind_of_order_arrives_as_it_was_meant(server):
    kinds = [
        {"quantity": "1E+1"},
        {"limit_price": "90.100000000000", "post_only": True},
        {"limit_price": 90, "time_in_force": "ioc"},
        {"stop_price": 110},
        {"stop_price": 110, "limit_price": 111, "venue_options": {"self_trade_prevention": "expire_taker"}},
    ]
    async with opened(server) as venue:
        states = [(await place(venue, buy("k", **terms), f"c{n}")).report.state for n, terms in enumerate(kinds)]
        assert states == ["filled", "acknowledged", "expired", "acknowledged", "acknowledged"]
        assert (await place(venue, buy("k", limit_price=90), "c1")).result == "duplicate"
        for terms in ({"time_in_force": "day"}, {"quantity": 10**7}, {"venue_options": {"iceberg": 1}}):
            with pytest.raises(Unsupported):
                await ticket(venue, buy("k", **terms))
        with pytest.raises(Unsupported, match="not among"):
            await venue.instrument("ETHUSDT")
    async with opened(server, symbols=["BTCUSDT", "NOPE"]) as venue:
        with pytest.raises(Unsupported, match="does not trade NOPE;"):
            await venue.account()
    with server.locked() as broker:
        assert [(o.quantity, o.limit_price, o.stop_price, o.post_only) for o in broker.orders] == [
            (10, None, None, False),
            (2, Decimal("90.1"), None, True),
            (2, 90, None, False),
            (2, None, 110, False),
            (2, 111, 110, False),
        ]


async def test_a_prepared_order_keeps_its_timestamp(server, drift):
    async with opened(server) as venue:
        order = await ticket(venue, buy("k"))
        request = venue.prepare(order)
        drift.seconds += 6
        for _ in range(2):
            assert (await venue.submit(order, request)).code == "clock_skew"
        assert (await venue.submit(order, venue.prepare(order))).result == "accepted"


async def test_order_history_is_paged_across_days(server, drift, monkeypatch):
    monkeypatch.setattr(lists, "PAGE", 3)
    with server.locked() as broker:
        drift.seconds = -10 * 86400
        broker.clock.time = 0
        broker.trade("BTCUSDT", "buy", 1)
        for hours in range(100, 0, -10):
            drift.seconds = -hours * 3600
            broker.trade("BTCUSDT", "buy", 1)
        drift.seconds = 0
    async with opened(server) as venue:
        found = await venue.recent_orders(time.time() - 8 * 86400)
    assert [report.broker_id for report in found] == [f"BTCUSDT:{number}" for number in range(2, 12)]


async def test_a_ban_holds_everything_back_and_the_order_count_only_orders(server, drift):
    async with opened(server) as venue:
        await venue.account()
        server.dialect.door.order_limit = 0
        assert (await place(venue, buy("k"))).result == "throttled"
        server.dialect.door.banned_until = time.time() + 7200
        assert venue.pacer.wait(venue.cancel_cost, CANCELS) <= 0.5
        assert (await place(venue, buy("k"))).retry_after > 7000
        assert venue.pacer.wait(venue.cancel_cost, CANCELS) > 7000
    assert [request.refusal for request in requests(server, "submit")] == ["too_many_orders"]


@pytest.mark.trio
async def test_counts_and_refusals_hold_back_what_they_cover(autojump_clock):
    def waits():
        return [round(limits.pacer.wait(cost, ORDERS)) for cost in (limits.submit_cost, limits.cancel_cost)]

    limits = Limits()
    limits.observe({"x-mbx-order-count-10s": "50"}, 604)
    assert waits() == [6, 0]
    limits.bar_orders(30)
    assert waits() == [30, 0]
    limits.observe({"x-mbx-used-weight-1m": "5990"}, 620)
    assert waits() == [40, 40]
    await anyio.sleep(41)
    assert waits() == [0, 0]


@pytest.mark.parametrize("ending", ["serverShutdown", "eventStreamTerminated", None])
async def test_the_stream_ends_when_told_or_before_its_day_is_over(server, ending, monkeypatch):
    def talk(connection):
        connection.send(json.dumps({"id": json.loads(connection.recv())["id"], "status": 200, "result": {}}))
        if ending:
            connection.send(json.dumps({"event": {"e": ending, "E": 1}}))
        connection.recv()

    heard = []
    with websocket(talk) as port:
        async with opened(server, stream_url=f"ws://127.0.0.1:{port}") as venue:
            if ending:
                with pytest.raises(VenueError, match=ending):
                    await venue.stream(heard.append)
            else:
                monkeypatch.setattr(stream, "LIFETIME", 0.01)
                await venue.stream(heard.append)
    assert heard == [Connected()]
