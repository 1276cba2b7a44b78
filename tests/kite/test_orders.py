"""What is sent, where it may go, and what each reply means."""

from urllib.parse import parse_qsl

import pytest

from tests.kite.samples import KEY, TAG, TEN, TOKEN, error, kite, ok, ref, ticket
from tests.wire.servers import HANG_UP, reply
from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.pacer import ORDERS
from tradeonce.adapters.kite import Kite, rules
from tradeonce.adapters.kite.hosts import hosts

pytestmark = pytest.mark.anyio

BUY = {"exchange": "NSE", "tradingsymbol": "INFY", "transaction_type": "BUY", "quantity": "10", "tag": TAG}
BUY |= {"product": "CNC", "validity": "DAY", "order_type": "LIMIT"}
PROTECTED = {"order_type": "MARKET", "market_protection": "-1"}


@pytest.mark.parametrize(
    ("terms", "form"),
    [
        ({"symbol": "INFY", "quantity": "1E1"}, PROTECTED),
        ({"symbol": "BSE:M&M", "limit_price": "15E2"}, {"exchange": "BSE", "tradingsymbol": "M&M", "price": "1500"}),
        ({"stop_price": "9.5"}, PROTECTED | {"order_type": "SL-M", "trigger_price": "9.5"}),
        ({"stop_price": 9, "limit_price": 10}, {"order_type": "SL", "trigger_price": "9", "price": "10"}),
        (
            {"venue_options": {"product": "mis"}, "time_in_force": "ioc"},
            PROTECTED | {"product": "MIS", "validity": "IOC"},
        ),
        ({"venue_options": {"market_protection": 0.5}}, PROTECTED | {"market_protection": "0.5"}),
        ({"symbol": "NFO:X"}, PROTECTED | {"exchange": "NFO", "tradingsymbol": "X", "product": "NRML"}),
    ],
)
async def test_an_order_is_one_exact_form(terms, form):
    async with kite(ok({"order_id": "2001234567890123456"})) as (venue, host):
        outcome = await venue.submit(ticket(**terms), venue.prepare(ticket(**terms)))
    (seen,) = host.seen
    assert (seen.method, seen.target, dict(parse_qsl(seen.body.decode()))) == ("POST", "/orders/regular", BUY | form)
    assert (seen.headers["authorization"], seen.headers["x-kite-version"]) == (f"token {KEY}:{TOKEN}", "3")
    assert (outcome.result, outcome.report.broker_id) == ("accepted", "2001234567890123456")


@pytest.mark.parametrize(("hours", "variety"), [(0, "regular"), (6, "amo"), (-2, "amo"), (5 * 24, "amo")])
def test_only_an_order_that_asks_waits_for_the_open(hours, variety):
    assert rules.request(ticket(wait_for_open=True), TEN + hours * 3600).startswith(f"/orders/{variety} ")
    assert rules.request(ticket(), TEN + hours * 3600).startswith("/orders/regular ")


@pytest.mark.parametrize(
    ("terms", "named"),
    [
        ({"time_in_force": "gtc"}, "gtc"),
        ({"post_only": True, "limit_price": 1}, "post_only"),
        ({"venue_options": {"autoslice": True}}, "autoslice"),
        ({"venue_options": {"product": "BO"}}, "BO"),
        ({"venue_options": {"product": "MIS"}, "symbol": "NSE:INFY:CNC"}, "disagree"),
        ({"venue_options": {"variety": "co"}}, "variety"),
        ({"venue_options": {"market_protection": 0}}, "market_protection"),
        ({"venue_options": {"market_protection": 2}, "limit_price": 1}, "market_protection"),
    ],
)
def test_what_kite_cannot_do_is_named(terms, named):
    venue, asked = Kite(key=KEY, access_token=TOKEN, url="http://127.0.0.1:1"), ticket(**terms)
    with pytest.raises(InvalidInput, match=named):
        (venue.listing(asked.intent), venue.check(asked.intent, asked.instrument))


async def test_what_each_reply_to_a_submit_means():
    late = "Order request timed out. Please check the order book and confirm before placing again."
    meanings = [
        (error(400, "InputException", f"bad {TOKEN}"), "rejected", "invalid_order"),
        (error(400, "MarginException"), "rejected", "insufficient_funds"),
        (error(400, "HoldingException"), "rejected", "insufficient_quantity"),
        (error(403, "PermissionException"), "rejected", "not_permitted"),
        (error(403, "TokenException"), "rejected", "login_needed"),
        (error(400, "OrderException", "Markets are closed right now."), "rejected", "market_closed"),
        (error(428, "Anything"), "rejected", "person_needed"),
        (reply(428), "rejected", "person_needed"),
        *((error(status, "InputException", late), "unknown", "timed_out") for status in (400, 428, 504)),
        (error(403, "TokenException", "Timeout"), "unknown", "timed_out"),
        (error(400, "MarginException", "Check your orderbook"), "unknown", "timed_out"),
        *((error(400, f"{kind}Exception"), "unknown", "unclear_reply") for kind in ("Order", "Network", "General")),
        (error(408, "InputException"), "unknown", "unclear_reply"),
        (error(200, "InputException"), "unknown", "unclear_reply"),
        (error(500, "InputException"), "unknown", "server_error"),
        (error(500, "OrderException", "Insufficient funds"), "unknown", "server_error"),
        (reply(403, b"<html>Forbidden</html>"), "unknown", "unclear_reply"),
        (ok({"order_id": ""}), "unknown", "unclear_reply"),
        (HANG_UP, "unknown", "no_reply"),
        (error(429, "NetworkException", late), "unknown", "timed_out"),
        (error(429, "InputException"), "throttled", "throttled"),
    ]
    async with kite(None) as (venue, host):
        for host.answer, result, code in meanings:
            outcome = await venue.submit(ticket(), venue.prepare(ticket()))
            assert (outcome.result, outcome.code) == (result, code), host.answer
            assert TOKEN not in repr(outcome)
    assert len(host.seen) == len(meanings)


async def test_a_cancel_needs_kites_id_and_does_not_end_the_order():
    async with kite(ok({"order_id": "1"})) as (venue, host):
        assert (await venue.cancel(ref())).result == "not_sent"
        outcome = await venue.cancel(ref("1"))
        assert (outcome.result, outcome.report) == ("accepted", None)
        host.answer = error(400, "OrderException", "The order does not exist")
        outcome = await venue.cancel(ref("1"))
        assert (outcome.result, outcome.report) == ("rejected", None)
    assert [(seen.method, seen.target) for seen in host.seen] == [("DELETE", "/orders/regular/1")] * 2


@pytest.mark.parametrize(("orders", "wait"), [(8, 0), (9, 1.15), (321, 60), (4001, 86400)])
async def test_orders_keep_within_each_limit(orders, wait):
    venue = Kite(key=KEY, access_token=TOKEN, url="http://127.0.0.1:1")
    assert venue.pacer.wait(venue.submit_cost, ORDERS, orders) == wait


@pytest.mark.parametrize(
    ("url", "stream_url"),
    [
        (None, None),
        ("https://API.kite.trade.", None),
        (None, "ws://127.0.0.1:1"),
        ("http://127.0.0.1:1", "wss://ws.kite.trade"),
    ],
)
def test_a_real_host_needs_live(url, stream_url):
    with pytest.raises(InvalidInput, match="live=True"):
        hosts(url, stream_url, live=False)


def test_another_host_never_falls_back_to_the_real_stream():
    assert hosts("http://127.0.0.1:1/oms", None, live=True)[1] == "ws://127.0.0.1:1/oms"
    assert hosts(None, None, live=True) == ("https://api.kite.trade", "wss://ws.kite.trade")


def test_the_book_is_trusted_until_midnight_in_india():
    venue = Kite(key=KEY, access_token=TOKEN, url="http://127.0.0.1:1")
    assert venue.forgets_at(TEN) == venue.forgets_at(TEN - 10 * 3600) == TEN + 14 * 3600
