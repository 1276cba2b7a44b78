"""Lookups, trades, holdings, instruments and pushes."""

import gzip
import json
import threading
from decimal import Decimal

import anyio
import pytest

from tests.kite.samples import TAG, TEN, error, holding, kite, ok, order, position, ref, routes, trade
from tests.wire.servers import Http, reply
from tradeonce.actors.errors import LoginNeeded, Unsupported, VenueError
from tradeonce.actors.market import Market
from tradeonce.actors.order import first_seen, merge
from tradeonce.actors.settings import Settings
from tradeonce.actors.venue import Cue
from tradeonce.adapters.kite import Kite, facts, models, stream
from tradeonce.adapters.kite.book import LONG
from tradeonce.adapters.wire import client

pytestmark = pytest.mark.anyio

LIST = b"""tradingsymbol,name,tick_size,lot_size,segment,exchange
INFY,"INFOSYS, LTD",0.05,1,NSE,NSE
SLOW-BE,,0.01,1,NSE,NSE
NIFTY 50,,0,0,INDICES,NSE
ONLY,,0.05,1,BSE,BSE
"""


async def test_lookups_share_a_read_but_never_one_that_left_before_they_asked():
    release, found = threading.Event(), []

    def answer(_):
        first = len(host.seen) == 1
        release.wait(60)
        return ok([] if first else [order()])

    async def look():
        found.append(await venue.lookup(ref()))

    async with kite(answer) as (venue, host), anyio.create_task_group() as tasks:
        tasks.start_soon(look)
        while not host.seen:
            await anyio.sleep(0.005)
        for _ in range(20):
            tasks.start_soon(look)
        await anyio.wait_all_tasks_blocked()
        release.set()
    assert [report and report.broker_id for report in found] == [None] + ["1"] * 20
    assert len(host.seen) == 2


async def test_only_a_whole_book_says_not_found():
    others = [order(tag="mine"), order(order_id="2", tradingsymbol="TCS")]
    async with kite(ok(others)) as (venue, host):
        assert await venue.lookup(ref()) is None
        for host.answer in (ok(None), ok([{"order_id": "3"}]), error(404, "GeneralException"), reply(200, b"[]")):
            with pytest.raises(VenueError):
                await venue.lookup(ref())
        host.answer = error(403, "TokenException")
        with pytest.raises(LoginNeeded):
            await venue.lookup(ref())


async def test_a_tag_finds_the_order_that_can_trade_with_its_own_trades():
    book = [order(order_id="0", status="REJECTED"), order(tag="mktp", tags=["mktp", TAG], filled_quantity=4)]
    async with kite(routes(orders=ok(book), trades=ok([trade(), trade(order_id="9")]))) as (venue, _):
        report, activity = await venue.lookup(ref()), await venue.activity(None)
    assert (report.broker_id, report.state, report.average_price) == ("1", "partially_filled", None)
    assert report.executions == activity.executions[:1]
    assert [(one.client_id, one.price, one.at) for one in activity.executions] == [
        (TAG, Decimal("1500.05"), TEN),
        (None, Decimal("1500.05"), TEN),
    ]


CROWD = [order(order_id=f"other-{n}", tag=None) for n in range(LONG)]
DONE = order(status="COMPLETE", filled_quantity=10)
PART = order(status="CANCELLED", filled_quantity=4)


async def looked_up(earlier, history, own_trades, book):
    """The lookup of order 1 in a long book that last showed it as `earlier`, and the paths that it read."""
    async with kite(ok([*CROWD, earlier])) as (venue, host):
        await venue.open_orders()
        answers = {"/orders/1": history, "/orders/1/trades": own_trades, "/orders": book, "/trades": ok([trade()])}
        host.answer = lambda seen: answers[seen.path]
        return await venue.lookup(ref("1")), [seen.path for seen in host.seen[1:]]


async def test_one_order_in_a_long_book_is_read_by_itself():
    report, paths = await looked_up(order(), ok([order(), PART]), ok([trade()]), None)
    assert (report.state, report.filled, [one.client_id for one in report.executions]) == ("cancelled", 4, [TAG])
    assert paths == ["/orders/1", "/orders/1/trades"]


DOUBTFUL = {
    "not found": (error(400, "OrderException"), ok([])),
    "no such route": (error(404, "GeneralException"), ok([])),
    "empty": (ok([]), ok([])),
    "without the tag": (ok([order(tag=None)]), ok([])),
    "another order": (ok([order(order_id="2")]), ok([])),
    "newest first": (ok([PART, order()]), ok([])),
    "behind its trades": (ok([order(status="CANCELLED")]), ok([trade()])),
    "another order's trades": (ok([order(filled_quantity=4)]), ok([trade(order_id="2")])),
    "no trades to be had": (ok([order(status="CANCELLED")]), error(503, "NetworkException")),
}


@pytest.mark.parametrize(("history", "own_trades"), DOUBTFUL.values(), ids=DOUBTFUL)
async def test_a_history_in_doubt_is_left_to_the_book(history, own_trades):
    report, _ = await looked_up(order(), history, own_trades, ok([PART]))
    assert (report.state, report.filled, len(report.executions)) == ("cancelled", 4, 1)


async def test_an_end_that_the_book_has_shown_is_read_from_the_book_again():
    report, paths = await looked_up(order(status="CANCELLED"), ok([order()]), ok([]), ok([PART]))
    assert (report.state, report.filled, paths) == ("cancelled", 4, ["/orders", "/trades"])


async def test_a_complete_order_is_read_only_until_its_trades_add_up():
    async with kite(routes(orders=ok([DONE]), trades=ok([trade()]))) as (venue, host):
        assert len((await venue.lookup(ref("1"))).executions) == 1
        host.answer = routes(trades=ok([trade(), trade(trade_id="8", quantity=6)]))
        for _ in range(3):
            report = await venue.lookup(ref("1"))
            assert (report.state, [one.quantity for one in report.executions]) == ("filled", [4, 6])
    assert [seen.path for seen in host.seen] == ["/orders", "/trades", "/trades"]


async def test_a_trade_gains_its_tag_when_the_book_catches_up():
    async with kite(routes(orders=ok([]), trades=ok([trade()]))) as (venue, host):
        assert (await venue.activity(None)).executions[0].client_id is None
        host.answer = routes(orders=ok([PART]), trades=ok([trade()]))
        assert (await venue.activity("today")).executions[0].client_id == TAG


async def test_a_status_that_is_not_an_end_is_live():
    statuses = ["PUT ORDER REQ RECEIVED", "CANCEL PENDING", "TRIGGER PENDING", "NEWFANGLED", None, "COMPLETE"]
    rows = [order(order_id=str(n), status=status) for n, status in enumerate([*statuses, "CANCELLED", "REJECTED"])]
    async with kite(ok(rows)) as (venue, _):
        assert [report.broker_id for report in await venue.open_orders()] == list("012345")


def test_of_two_changes_in_one_second_the_later_reading_wins():
    before, after = (
        facts.report(models.pushed(json.dumps(order(quantity=quantity))), TEN + read)
        for quantity, read in ((10, 0.1), (6, 0.2))
    )
    for one, other in ((before, after), (after, before)):
        assert merge(merge(first_seen(one, TEN, TAG), one)[0], other)[0].quantity == 6
    assert TEN <= after.at < TEN + 1


SOLD_30 = [position(-30)]
HOLDINGS = {
    "settled, unsettled and pledged": ([holding(60, t1_quantity=30, collateral_quantity=10)], [], 100),
    "bought today": ([holding(60)], [position(5), position(5, exchange="BSE")], 70),
    "a sale lowers the quantity": ([holding(70, used_quantity=30, opening_quantity=100)], SOLD_30, 70),
    "a sale leaves the quantity": ([holding(100, used_quantity=30, opening_quantity=100)], SOLD_30, 70),
    "a sale is not marked used": ([holding(70, opening_quantity=100)], SOLD_30, 70),
    "a sale between the two reads": ([holding(100, opening_quantity=100)], SOLD_30, 70),
    "a sale makes no position": ([holding(100, used_quantity=30, opening_quantity=100)], [], 70),
    "a sale beside a pledge": (
        [holding(70, used_quantity=30, collateral_quantity=9, opening_quantity=100)],
        SOLD_30,
        79,
    ),
    "a resting sale is marked used": ([holding(50, used_quantity=50, opening_quantity=100)], SOLD_30, 70),
    "all is sold": ([holding(0, used_quantity=30)], SOLD_30, 0),
    "sold and bought back": (
        [holding(70, used_quantity=30, opening_quantity=100)],
        [position(0, sell_quantity=30)],
        100,
    ),
    "in both places overnight": ([holding(0, t1_quantity=8)], [position(8, overnight_quantity=8)], 8),
    "moved to another series": ([holding(60)], [position(5, tradingsymbol="INFY-BE")], 65),
}


async def test_delivered_stock_is_counted_once():
    async with kite(None) as (venue, host):
        for name, (holdings, net, quantity) in HOLDINGS.items():
            trades = ok([trade(transaction_type="SELL", quantity=30)])
            host.answer = routes(holdings=ok(holdings), positions=ok({"net": net, "day": net}), trades=trades)
            held = {name: one.quantity for name, one in (await venue.positions()).items()}
            assert held == ({"INFY": quantity} if quantity else {}), name


async def test_each_product_is_a_holding_under_a_symbol_that_trades_it():
    holdings = [holding(1, mtf={"quantity": 2}), holding(3, tradingsymbol="ONLY"), holding(4, tradingsymbol="SLOW")]
    net = [position(-5, product="MIS"), position(6, exchange="NFO", tradingsymbol="X", product="NRML")]
    async with kite(routes(holdings=ok(holdings), positions=ok({"net": net}), NSE=reply(200, LIST))) as (venue, _):
        shown = {venue.symbols(name)[0]: one.quantity for name, one in (await venue.positions()).items()}
    assert shown == {"NSE:INFY": 1, "NSE:INFY:MTF": 2, "BSE:ONLY": 3, "NSE:SLOW-BE": 4, "NSE:INFY:MIS": -5, "NFO:X": 6}


@pytest.mark.parametrize("body", [LIST, gzip.compress(LIST)], ids=["plain", "gzipped"])
async def test_an_exchange_is_listed_once_a_day(body, monkeypatch):
    monkeypatch.setattr("time.time", lambda: now)
    now = TEN
    async with kite(reply(200, body)) as (venue, host):
        found = await venue.instrument("INFY")
        assert (found.symbol, found.tick, found.lot, found.shortable) == ("NSE:INFY", Decimal("0.05"), 1, True)
        assert await venue.instrument("NSE:INFY") == found
        refused = {"infy": "mean NSE:INFY", "NIFTY 50": "not trade", "ONLY": "not trade", "MCX:GOLD": "exchange"}
        for symbol, words in (refused | {"NSE:INFY:NRML": "product"}).items():
            with pytest.raises(Unsupported, match=words):
                await venue.instrument(symbol)
        assert len(host.seen) == 1
        now += 23 * 3600
        await venue.instrument("INFY")
    assert [seen.target for seen in host.seen] == ["/instruments/NSE"] * 2


async def test_prices_answer_in_the_spelling_asked():
    async with kite(ok({"NSE:INFY": {"last_price": 1500.05}, "NSE:TCS": {"last_price": 0}})) as (venue, host):
        assert await venue.prices(["INFY:MIS", "NSE:TCS", "NSE:M&M"]) == {"INFY:MIS": Decimal("1500.05")}
    assert host.seen[0].target == "/quote/ltp?i=NSE%3AINFY&i=NSE%3ATCS&i=NSE%3AM%26M"


@pytest.mark.parametrize(("hours", "expected"), [(0, True), (-0.9, False), (5.5, False), (5 * 24, False)])
async def test_usual_hours_are_a_guess_that_stops_no_order(hours, expected, monkeypatch):
    monkeypatch.setattr("time.time", lambda: TEN + hours * 3600)
    # Neither venue is opened, so neither can make a request.
    for where, seems in (({"live": True}, expected), ({"url": "http://127.0.0.1:1"}, True)):
        market = Market(Kite(key="k", access_token="t", **where), Settings(), lambda: TEN, print)
        assert (await market.seems_open(), await market.is_open()) == (seems, True)


async def test_the_free_plan_has_no_prices():
    async with kite(error(403, "PermissionException")) as (venue, _):
        assert await venue.prices(["NSE:INFY"]) == {}


async def test_a_host_without_a_stream_is_not_a_refused_login():
    async with kite(routes(orders=ok([]), **{"": reply(403)})) as (venue, _):
        with pytest.raises(VenueError, match="check stream_url") as raised:
            await venue.stream(print)
    assert raised.type is VenueError


def pushed(**fields):
    return stream.read(json.dumps({"type": "order", "data": order(**fields)}).encode(), ())


def test_a_push_is_a_cue_and_its_totals_are_not_booked():
    report, cue = pushed(status="COMPLETE", filled_quantity=10, average_price=1500)
    assert (report.client_id, report.state, report.filled, cue) == (TAG, "acknowledged", 0, Cue("1"))
    assert pushed(status="CANCELLED", filled_quantity=3) == pushed(tag=None) == (Cue("1"),)
    assert pushed(quantity="many") == (Cue(),)
    assert stream.read(b"\x00", ()) == stream.read(b"\x00\x01\x00\x08quotes..", ()) == ()


async def test_a_named_stream_that_refuses_a_valid_login_does_not_end_it():
    with Http(routes(orders=ok([]), **{"": error(403, "TokenException")})) as host:
        venue = Kite(key="k", access_token="t", url=host.url, stream_url=host.url.replace("http", "ws"))
        async with venue.opened():
            with pytest.raises(VenueError) as raised:
                await venue.stream(print)
    assert not isinstance(raised.value, LoginNeeded)


async def test_instruments_come_from_the_whole_list_or_are_left_to_the_host():
    async with kite(routes(instruments=reply(200, LIST))) as (venue, _):
        assert (await venue.instrument("INFY")).tick == Decimal("0.05")
        with pytest.raises(Unsupported, match="did you mean NSE:INFY"):
            await venue.instrument("INFY.NS")
    async with kite(routes()) as (venue, _):
        found = await venue.instrument("INFY")
        assert (found.symbol, found.holding, found.lot, found.tick) == ("NSE:INFY", "INFY", 1, 0)
        with pytest.raises(Unsupported, match="did you mean NSE:INFY"):
            await venue.instrument("infy")


async def test_a_throttled_list_of_instruments_is_waited_for(monkeypatch):
    monkeypatch.setattr(client, "SHORT_PAUSE", 0.01)
    monkeypatch.setattr(client, "PATIENCE", 90)
    answers = [error(429, "NetworkException"), reply(200, LIST), reply(429, retry_after=200)]
    async with kite(lambda _: answers.pop(0)) as (venue, _):
        assert (await venue.instrument("INFY")).lot == 1
        with pytest.raises(VenueError, match="429"):
            await venue.instrument("BSE:ONLY")


async def test_a_token_renewed_after_the_stream_refused_it_is_a_new_login():
    with Http(routes(orders=ok([]), **{"": reply(403)})) as host:
        venue = Kite(key="k", access_token=iter(["old", "new"]).__next__, url=host.url)
        async with venue.opened():
            with pytest.raises(LoginNeeded):
                await venue.stream(print)
