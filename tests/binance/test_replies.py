"""What replies and frames mean, whatever they hold."""

import json
from contextlib import asynccontextmanager, suppress
from decimal import Decimal

import anyio
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.binance.desk import KEY, SECRET, buy, place
from tests.wire.servers import Http, reply
from tradeonce.actors.errors import Unsupported, VenueError
from tradeonce.actors.venue import Cue, OrderRef
from tradeonce.adapters.binance import Binance
from tradeonce.adapters.wire.client import Reply

EXCHANGE = {
    "symbols": [
        {"symbol": f"{base}USDT", "baseAsset": base, "quoteAsset": "USDT", "filters": []} for base in ("BTC", "BNB")
    ],
    "rateLimits": [],
}
FILL = {"price": "100", "qty": "2", "tradeId": 0, "commission": "0.01", "commissionAsset": "BNB"}
ORDER = {
    "symbol": "BTCUSDT", "orderId": 7, "clientOrderId": "c1", "side": "BUY", "status": "FILLED", "origQty": "2",
    "executedQty": "2", "cummulativeQuoteQty": "200", "price": "0.00", "transactTime": 1800000000000, "fills": [FILL],
}  # fmt: skip
TRADE = FILL | {"id": 0, "orderId": 7, "time": 1800000000000, "isBuyer": True, "quoteQty": "200"}
EVENT = {
    "e": "executionReport", "s": "BTCUSDT", "i": 7, "c": "c1", "C": "", "S": "BUY", "x": "TRADE", "X": "FILLED",
    "q": "2", "z": "2", "Z": "200", "t": 0, "I": 99, "l": "2", "L": "100", "n": "0.01", "N": "BNB", "T": 1800000000000,
}  # fmt: skip
DEPOSIT = {"e": "balanceUpdate", "a": "BTC", "d": "-1.5", "E": 1800000000000}
REF = OrderRef("BTCUSDT", "c1", "BTCUSDT:7", 0, "buy")
SEEDED = settings(derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))


def binance(url):
    return Binance(key=KEY, secret=SECRET, symbols=["BTCUSDT", "BNBUSDT"], url=url)


@asynccontextmanager
async def answering(answer):
    def route(seen):
        fixed = {"/api/v3/exchangeInfo": EXCHANGE, "/api/v3/time": {"serverTime": 1800000000000}}
        if seen.path in fixed:
            return reply(200, fixed[seen.path])
        return answer(seen) if callable(answer) else answer

    with Http(route) as http:
        venue = binance(http.url)
        async with venue.opened():
            await venue.instrument("BTCUSDT")
            yield venue, http


@pytest.mark.anyio
async def test_the_outcome_of_each_reply():
    table = [
        (200, ORDER, "accepted"),
        (200, {"symbol": "BTCUSDT", "orderId": 7, "clientOrderId": "c1"}, "accepted"),
        (200, ORDER | {"clientOrderId": "other"}, "unknown"),
        (200, {"code": -2010, "msg": "Market is closed."}, "unknown"),
        *((400, {"code": code, "msg": "x"}, "unknown") for code in (-1000, -1001, -1006, -1007, -1008, -1016, -9)),
        *((status, {"code": -1007, "msg": "x"}, "unknown") for status in (401, 403, 408, 418, 429)),
        *((status, {"code": -1013, "msg": "x"}, "unknown") for status in (302, 408, 500, 503)),
        *((400, {"code": code, "msg": "x"}, "rejected") for code in (-1013, -1022, -1100, -1111, -2010, -2015)),
        (400, {"code": -2010}, "unknown"),
        (400, b"Bad Request", "unknown"),
        (400, {"code": -2010, "msg": "Duplicate order sent."}, "duplicate"),
        (403, b"<html>", "rejected"),
        (400, {"code": -1021, "msg": "x"}, "throttled"),
        (429, {"code": -1003, "msg": "x"}, "throttled"),
        (418, b"", "throttled"),
    ]
    answers = (reply(status, body, retry_after=0) for status, body, _ in table)
    async with answering(lambda _: next(answers)) as (venue, http):
        assert [(status, body, (await place(venue, buy("k"))).result) for status, body, _ in table] == table
    assert sum(seen.method == "POST" for seen in http.seen) == len(table)


@pytest.mark.anyio
async def test_one_trade_is_the_same_by_reply_stream_and_query_with_its_fee_in_bnb():
    def answer(seen):
        return reply(200, ORDER if seen.method == "POST" else [TRADE] if seen.query["symbol"] == "BTCUSDT" else [])

    async with answering(answer) as (venue, _):
        [event] = await venue._stream.read(json.dumps({"event": EVENT}).encode())
        placed, activity = (await place(venue, buy("k"))).report, await venue.activity(None)
        assert await venue._stream.read(b"{") == (Cue(),)
    found = [(one.broker_id, one.id, one.moves) for source in (event, placed, activity) for one in source.executions]
    assert found == [("BTCUSDT:7", "0", (("BNB", Decimal("-0.01")),))] * 3


@pytest.mark.anyio
async def test_only_binance_itself_can_say_that_there_is_no_order():
    answers = [reply(400, {"code": -2013}), reply(400, {"code": -2026})]
    answers += [reply(404), reply(503, {"code": -2013}), reply(200, ORDER | {"orderId": 8})]
    async with answering(lambda _: answers.pop(0)) as (venue, _):
        assert await venue.lookup(REF) is None
        assert (await venue.lookup(REF)).state == "cancelled"
        while answers:
            with pytest.raises(VenueError):
                await venue.lookup(REF)


@pytest.mark.anyio
async def test_a_page_that_quotes_the_request_leaks_nothing():
    async with answering(lambda seen: reply(502, f"{seen.target} {seen.body} {KEY}".encode())) as (venue, http):
        told = repr([await place(venue, buy("k")), await venue.cancel(REF)])
    signatures = [(seen.body.decode() or seen.target).rpartition("=")[2] for seen in http.seen[-2:]]
    assert "timestamp" in told
    assert not [word for word in (KEY, *signatures) if word in told]


ODD = st.sampled_from(["NaN", "sNaN", "-1", "1e999999", "1e-999999", "Infinity", "", "0", -1, 2**70, 1e308, [], {}])
VALUES = ODD | st.none() | st.booleans() | st.integers() | st.text(max_size=8)


def damaged(sample):
    changes = st.dictionaries(st.sampled_from(sorted(sample)), VALUES, max_size=2)
    return st.builds(lambda new, gone: {k: v for k, v in (sample | new).items() if k not in gone}, changes, changes)


def encoded(shapes):
    return st.binary(max_size=40) | shapes.map(lambda shape: json.dumps(shape).encode())


ORDERS = damaged(ORDER) | damaged(FILL).map(lambda fill: ORDER | {"fills": [fill]})
BODIES = encoded(
    ORDERS
    | st.lists(ORDERS | damaged(TRADE), max_size=2)
    | damaged({"asset": "BTC", "free": "1", "locked": "1"}).map(lambda balance: {"balances": [balance]})
    | damaged({"price": "1", "bidPrice": "1", "askPrice": "2", "serverTime": 1})
    | st.fixed_dictionaries({"code": st.integers(-2100, -990) | VALUES, "msg": st.just("No.") | VALUES})
)
FRAMES = encoded(
    (damaged(EVENT) | damaged(DEPOSIT) | VALUES).map(lambda event: {"event": event})
    | damaged({"id": 1, "status": 429, "error": {"code": -1003}})
    | VALUES.map(lambda value: {"status": 418, "error": {"data": {"retryAfter": value}}})
)


async def stubbed(status, body):
    """The adapter with its rules read, and then one reply to everything."""
    venue, answer = binance("http://127.0.0.1:9"), Reply(200, {}, json.dumps(EXCHANGE).encode())

    async def exchange(*_):
        return answer

    venue._rest._exchange = exchange
    await venue.instrument("BTCUSDT")
    answer = Reply(status, {}, body)
    return venue


def sound(report):
    numbers = [report.filled, *(n for one in report.executions for n in (one.quantity, one.price))]
    return all(number.is_finite() and number >= 0 for number in numbers) and report.side in ("buy", "sell")


@SEEDED
@given(st.sampled_from([200, 200, 200, 204, 301, 400, 400, 401, 403, 404, 408, 409, 418, 429, 500, 504]), BODIES)
def test_no_reply_crashes_or_reads_as_a_refusal_by_accident(status, body):
    async def attempt():
        venue = await stubbed(status, body)
        outcome = await place(venue, buy("k"))
        assert outcome.report is None or sound(outcome.report)
        code = None
        with suppress(ValueError, TypeError, KeyError):
            code = json.loads(body)["code"]
        if outcome.result == "rejected" and outcome.code != "firewall":
            assert status in (400, 401, 403)
            assert code in (-1002, -1013, -1014, -1020, -1022, -2010, -2014, -2015, *range(-1199, -1099))
        elif outcome.result != "unknown":
            allowed = {"accepted": [200], "throttled": [418, 429] + [status] * (code == -1021), "rejected": [403]}
            assert status in allowed[outcome.result]
        await venue.cancel(REF)
        with suppress(VenueError):
            found = await venue.lookup(REF)
            assert sound(found) if found else code == -2013
        reads = [(venue.open_orders,), (venue.positions,), (venue.activity, None), (venue.prices, ["BTCUSDT"])]
        for read, *arguments in (*reads, (venue.recent_orders, 0)):
            with suppress(VenueError, Unsupported):
                await read(*arguments)

    anyio.run(attempt)


@SEEDED
@given(FRAMES)
def test_no_frame_crashes_or_rejects_an_order_by_accident(frame):
    async def attempt():
        with suppress(VenueError):
            for news in await (await stubbed(500, b""))._stream.read(frame):
                assert not hasattr(news, "state") or (sound(news) and news.state != "rejected")

    anyio.run(attempt)
