"""Lists, the activity cursor, and the account's other reads."""

from datetime import datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest

from tests.alpaca.samples import THEN, alpaca, at, fill, order
from tests.wire.servers import reply
from tradeonce.actors.errors import Unsupported, VenueError
from tradeonce.actors.venue import Held, Session
from tradeonce.adapters.alpaca import lists
from tradeonce.adapters.alpaca import venue as venue_module

pytestmark = pytest.mark.anyio

FEE = {"id": "1::fee", "activity_type": "CFEE", "symbol": "BTCUSD", "qty": "-0.002", "date": "2020-09-13"}


def page(rows, query, time_field, token, size):
    if "after" in query:
        after = datetime.fromisoformat(query["after"])
        rows = [row for row in rows if datetime.fromisoformat(row[time_field]) > after]
    rows = sorted(rows, key=lambda row: row[time_field], reverse=query["direction"] == "desc")
    if token in query:
        rows = rows[[row["id"] for row in rows].index(query[token]) + 1 :]
    return reply(200, rows[: int(query[size])])


def ledger(fills, fees=None):
    def answer(request):
        if request.path.endswith("/FILL"):
            return page(fills, request.query, "transaction_time", "page_token", "page_size")
        return reply(422) if fees is None else reply(200, fees)

    return answer


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=5.0)
    monkeypatch.setattr(lists, "time", SimpleNamespace(time=lambda: now.seconds))
    return now


@pytest.mark.parametrize("each_second", [1, 7, 499, 500, 2000])
async def test_every_order_is_listed_despite_ties(each_second):
    orders = [order(id=f"v{n}", submitted_at=at(n // each_second)) for n in range(1300)]
    async with alpaca(lambda r: page(orders, r.query, "submitted_at", "after_order_id", "limit")) as (venue, server):
        for found in (await venue.open_orders(), await venue.recent_orders(THEN)):
            assert [report.broker_id for report in found] == [each["id"] for each in orders]
    assert not any({"after", "after_order_id"} <= seen.query.keys() for seen in server.seen)


async def test_a_list_that_cannot_be_finished_is_no_list():
    orders = [order(id=f"v{n}", submitted_at=at(0)) for n in range(500)]
    async with alpaca(reply(200, orders)) as (venue, server):
        with pytest.raises(VenueError, match="repeats"):
            await venue.open_orders()
        server.answer = lambda request: reply(500) if "after_order_id" in request.query else reply(200, orders)
        with pytest.raises(VenueError, match="500"):
            await venue.open_orders()


async def test_the_legs_of_other_peoples_orders_are_listed():
    spread = order(id="v0", symbol="", side="", legs=[order(id="leg", symbol="ABCD270115C00005000")])
    async with alpaca(reply(200, [spread, order(legs=[order(id="stop", status="held")])])) as (venue, _):
        assert {report.broker_id for report in await venue.open_orders()} == {"leg", "v1", "stop"}


async def test_the_cursor_skips_history_but_never_a_late_fill(clock):
    fills = [fill(f"old{n}", -86400 * n) for n in range(1, 1000)] + [fill("recent", -30), fill("last")]
    async with alpaca(ledger(fills)) as (venue, server):

        async def read(cursor):
            activity = await venue.activity(cursor)
            return {execution.id for execution in activity.executions}, activity.cursor

        seen, cursor = await read(None)
        assert seen == {"recent", "last"}
        assert len(server.seen) == 3
        fills += [fill("late", -50), *(fill(f"burst{n}", 10) for n in range(250))]
        found, cursor = await read(cursor)
        assert len(found) == 253
        clock.seconds += 3600
        fills += [fill("later", -40), fill("newest", 20)]
        found, cursor = await read(cursor)
        assert len(found) == 255
        clock.seconds += 3600
        _, cursor = await read(cursor)
        assert await read(cursor) == ({"newest"}, cursor)
    assert sum("activity_types" in seen.query for seen in server.seen) == 1


async def test_a_fill_dated_in_the_future_hides_nothing(clock):
    fills = []
    async with alpaca(ledger(fills)) as (venue, _):
        cursor = (await venue.activity(None)).cursor
        fills.append(fill("wild", transaction_time="2999-01-01T00:00:00+00:00"))
        for _ in range(3):
            clock.seconds += 3600
            cursor = (await venue.activity(cursor)).cursor
        fills.append(fill("next", transaction_time="2998-01-01T00:00:00+00:00"))
        assert "next" in {execution.id for execution in (await venue.activity(cursor)).executions}


async def test_fills_fees_and_busts(monkeypatch):
    monkeypatch.setattr(venue_module, "FEES_EVERY", 0)
    fills = [
        fill("b", cum_qty="2", side="sell_short"),
        fill("a", cum_qty="1", symbol="ETH/USDC", qty="2"),
        fill("x", type="trade_bust", previous_id="b", qty="-1", side="sell"),
        fill("unattached", type="trade_bust"),
    ]
    fees = []
    async with alpaca(ledger(fills, fees)) as (venue, _):
        first = await venue.activity(None)
        fees += [FEE, FEE | {"id": "2::dollars", "qty": None}]
        second = await venue.activity(first.cursor)
    assert [(e.id, e.holding, e.side, e.quantity, e.moves, e.amends) for e in second.executions] == [
        ("a", "ETH/USD", "buy", 2, (("USDC/USD", -10),), None),
        ("b", "ABCD", "sell", 1, (), None),
        ("x", "ABCD", "sell", 0, (), "b"),
    ]
    assert [(a.holding, a.quantity, a.is_fee) for a in second.adjustments] == [("BTC/USD", Decimal("-0.002"), True)]


async def test_fees_that_the_first_read_missed_are_not_booked_later(monkeypatch):
    monkeypatch.setattr(venue_module, "FEES_EVERY", 0)
    async with alpaca(ledger([])) as (venue, server):
        await venue.activity((await venue.activity(None)).cursor)
    assert datetime.fromisoformat(server.seen[-1].query["after"]).timestamp() > THEN


async def test_the_account():
    answers = {
        "/v2/account": {"id": "a1", "cash": "10.5", "equity": 20},
        "/v2/clock": {"is_open": False, "next_open": "2020-09-13T08:26:40.000000000-04:00"},
        "/v2/positions": [
            {"symbol": "BTCUSD", "asset_class": "crypto", "qty": "1.998", "avg_entry_price": "7"},
            {"symbol": "USDTUSD", "qty": "4"},
            {"symbol": "SUSD", "asset_class": "us_equity", "qty": "3", "side": "short"},
            {"symbol": "ABCD", "qty": "-2", "side": "short"},
        ],
        "/v2/stocks/ABCD/trades/latest": {"trade": {"p": 187.2}},
        "/v1beta3/crypto/us/latest/trades": {"trades": {"BTC/USD": {"p": 0.1}}},
    }
    async with alpaca(lambda r: reply(200, answers[r.path]) if r.path in answers else reply(404)) as (venue, _):
        assert await venue.account() == "a1"
        assert await venue.balances() == {"cash": Decimal("10.5"), "equity": 20}
        assert await venue.session() == Session(False, THEN)
        assert await venue.positions() == {
            "BTC/USD": Held(Decimal("1.998"), 7),
            "USDT/USD": Held(4),
            "SUSD": Held(-3),
            "ABCD": Held(-2),
        }
        prices = await venue.prices(["ABCD", "NONE", "BTC/USD", "NO/USD"])
    assert prices == {"ABCD": Decimal("187.2"), "BTC/USD": Decimal("0.1")}


async def test_instruments():
    coin = {"symbol": "BTC/USD", "class": "crypto", "min_trade_increment": "0.0001", "price_increment": "1"}
    async with alpaca(reply(200, coin)) as (venue, server):
        found = await venue.instrument("BTC/USD")
        assert server.seen[0].target == "/v2/assets/BTC%2FUSD"
        assert (found.lot, found.tick, found.fee_rate) == (Decimal("0.0001"), 1, Decimal("0.0025"))
        assert (found.holding, found.always_open, found.shortable) == ("BTC/USD", True, False)
        server.answer = reply(200, {"symbol": "ABCD", "fractionable": False, "shortable": False})
        found = await venue.instrument("ABCD")
        assert (found.lot, found.always_open, found.shortable) == (1, False, True)
        for symbol, server.answer, cause in (
            ("BTCUSD", reply(200, coin), "is 'BTC/USD'"),
            ("ETH/BTC", reply(200, coin | {"symbol": "ETH/BTC"}), "quoted in USD"),
            ("ABCD", reply(200, {"symbol": "ABCD", "tradable": False}), "not tradable"),
            ("ABCD", reply(404, {"code": 40410000, "message": "asset not found"}), "does not trade"),
        ):
            with pytest.raises(Unsupported, match=cause):
                await venue.instrument(symbol)
        server.answer = reply(404, b"<html>")
        with pytest.raises(VenueError):
            await venue.instrument("ABCD")


async def test_a_host_that_ignores_paging_gives_its_lists_whole():
    orders = [order(id=f"v{n}", submitted_at=at(n)) for n in range(620)]
    fills = [fill(f"e{n}") for n in range(130)]
    async with alpaca(lambda r: reply(200, orders if r.path == "/v2/orders" else fills)) as (venue, _):
        assert len(await venue.open_orders()) == 620
        assert len((await venue.activity(None)).executions) == 130


async def test_a_host_without_a_clock_keeps_no_hours():
    async with alpaca(reply(404)) as (venue, server):
        assert await venue.session() == Session(is_open=True)
        server.answer = reply(500)
        with pytest.raises(VenueError, match="500"):
            await venue.session()


@pytest.mark.parametrize(("limit", "waits", "period"), [(10, [3], 3), (10, [3, 60, 2], 60), (200, [3], 60)])
async def test_the_period_of_a_low_limit_is_the_longest_wait_seen(limit, waits, period):
    async with alpaca(None) as (venue, server):
        venue._rest.now = lambda: THEN
        for wait in waits:
            headers = {"x_ratelimit_limit": limit, "x_ratelimit_remaining": limit, "x_ratelimit_reset": THEN + wait}
            server.answer = reply(200, [], **headers)
            await venue.positions()
        assert venue.pacer.wait(venue.submit_cost, 1.0, limit * 1000) == pytest.approx(period * 1000, rel=0.01)
