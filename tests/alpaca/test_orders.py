"""Settings, what is sent, and what each reply means."""

import json
from decimal import Decimal

import pytest

from tests.alpaca.samples import COIN, KEY, MISSING, SECRET, STOCK, alpaca, fill, order, ref, ticket
from tests.wire.servers import reply
from tradeonce.actors.errors import InvalidInput, LoginNeeded, Unsupported, VenueError
from tradeonce.actors.pacer import CANCELS
from tradeonce.adapters.alpaca import Alpaca

pytestmark = pytest.mark.anyio

UNOPENED = Alpaca(key=KEY, secret=SECRET, url="http://127.0.0.1:1")


def test_paper_is_the_default_and_no_secret_shows():
    assert repr(Alpaca(key=KEY, secret=SECRET)) == "Alpaca(url='https://paper-api.alpaca.markets', live=False)"
    assert repr(Alpaca(key=KEY, secret=SECRET, live=True)) == "Alpaca(url='https://api.alpaca.markets', live=True)"
    paper = Alpaca(key=KEY, secret=SECRET, url="https://paper-api.alpaca.markets/v2/", live=True)
    assert repr(paper) == "Alpaca(url='https://paper-api.alpaca.markets', live=False)"


@pytest.mark.parametrize(
    "host",
    [
        *("api.alpaca.markets", "API.Alpaca.Markets/v2", "api.alpaca.markets.:443", "broker-api.alpaca.markets"),
        *("paper-api.alpaca.markets@api.alpaca.markets", "%61pi.alpaca.markets", "api.alpaca.markets\\.a.test"),
        *("api\u3002alpaca\u3002markets", "api.\uff41lpaca.markets", "api.alpaca.mar\tkets"),
    ],
)
def test_the_live_host_needs_live_however_it_is_spelt(host):
    with pytest.raises(InvalidInput):
        Alpaca(key=KEY, secret=SECRET, url=f"https://{host}")


def test_live_must_be_a_real_flag():
    with pytest.raises(InvalidInput, match="live"):
        Alpaca(key=KEY, secret=SECRET, live="false")


@pytest.mark.parametrize(
    ("instrument", "terms", "named"),
    [
        (STOCK, {"limit_price": 5, "post_only": True}, "post_only"),
        (STOCK, {"limit_price": "1.001"}, "limit_price 1.001"),
        (STOCK, {"stop_price": "12.345"}, "stop_price"),
        (STOCK, {"quantity": "1.5", "time_in_force": "gtc"}, "fractional"),
        (STOCK, {"quantity": "0.1", "limit_price": 5}, "at least"),
        (STOCK, {"quantity": 10**11}, "quantity"),
        (STOCK, {"venue_options": {"notional": 5}}, "notional"),
        (STOCK, {"venue_options": {"extended_hours": True}}, "extended_hours"),
        (STOCK, {"limit_price": 5, "venue_options": {"extended_hours": "false"}}, "true or false"),
        (COIN, {"time_in_force": "day"}, "time_in_force"),
        (COIN, {"stop_price": 5}, "stop_price"),
        (COIN, {"quantity": 10**9, "limit_price": 50_000}, "worth over"),
    ],
)
def test_what_alpaca_cannot_do_is_refused_by_name(instrument, terms, named):
    with pytest.raises(Unsupported, match=named):
        UNOPENED.check(ticket(instrument, **terms).intent, instrument)


@pytest.mark.parametrize(
    ("instrument", "terms", "sent"),
    [
        (STOCK, {"quantity": "100.000", "reduce_only": True, "wait_for_open": True}, {"qty": "100"}),
        (STOCK, {"limit_price": "187.2000"}, {"type": "limit", "limit_price": "187.20"}),
        (STOCK, {"stop_price": "0.1234", "time_in_force": "gtc"}, {"type": "stop", "stop_price": "0.1234"}),
        (STOCK, {"stop_price": 5, "limit_price": 6}, {"type": "stop_limit", "stop_price": "5", "limit_price": "6"}),
        (
            STOCK,
            {"limit_price": 6, "venue_options": {"extended_hours": True}},
            {"type": "limit", "limit_price": "6", "extended_hours": True},
        ),
        (COIN, {"quantity": 1e-7}, {"qty": "0.0000001", "time_in_force": "gtc"}),
    ],
)
def test_the_request(instrument, terms, sent):
    placed = ticket(instrument, **terms)
    UNOPENED.check(placed.intent, instrument)
    usual = {"symbol": instrument.symbol, "side": "buy", "type": "market", "qty": "10", "client_order_id": "c1"}
    assert json.loads(UNOPENED.prepare(placed)) == usual | {"time_in_force": terms.get("time_in_force", "day")} | sent


@pytest.mark.parametrize(
    ("status", "body", "result"),
    [
        (200, order(account_id="PA123"), "accepted"),
        (200, {"id": "v1", "client_order_id": "c1", "symbol": "ABCD", "side": "buy", "status": "novel"}, "accepted"),
        (200, order(client_order_id="other"), "unknown"),
        (200, order(filled_qty="NaN"), "unknown"),
        (200, b"<html>", "unknown"),
        (403, {"code": 40310000, "message": f"insufficient buying power {KEY}", "buying_power": "PA123"}, "rejected"),
        (403, b"<html>Forbidden</html>", "unknown"),
        (422, {"code": 42210000, "message": "asset not found"}, "rejected"),
        (422, {"code": 40010001, "message": "qty must be > 0"}, "rejected"),
        (422, {"code": 40010001, "message": "client_order_id must be unique"}, "duplicate"),
        (422, {"code": 40010001}, "unknown"),
        (422, {"code": 1, "message": "who knows"}, "unknown"),
        (401, b"<html>", "rejected"),
        (404, MISSING, "unknown"),
        (408, b"", "unknown"),
        (429, b"", "throttled"),
        (500, {"code": 40310000, "message": "insufficient buying power"}, "unknown"),
    ],
)
async def test_what_a_submit_comes_to(status, body, result):
    async with alpaca(reply(status, body)) as (venue, server):
        request = venue.prepare(ticket())
        outcome = await venue.submit(ticket(), request)
    [seen] = server.seen
    assert (seen.method, seen.target, seen.body.decode()) == ("POST", "/v2/orders", request)
    assert (seen.headers["apca-api-key-id"], seen.headers["apca-api-secret-key"]) == (KEY, SECRET)
    assert outcome.result == result
    assert (outcome.report and outcome.report.state) == ("acknowledged" if result == "accepted" else None)
    assert outcome.reply.startswith(str(status))
    assert KEY not in repr(outcome)
    assert "PA123" not in repr(outcome)


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        (reply(204), "accepted"),
        (reply(422, {"code": 42210000, "message": 'order is already in "filled" state'}), "rejected"),
        (reply(404, MISSING), "rejected"),
        (reply(404, b"nothing here"), "unknown"),
        (reply(502), "unknown"),
    ],
)
async def test_what_a_cancel_comes_to(answer, result):
    async with alpaca(answer) as (venue, server):
        assert (await venue.cancel(ref("v1"))).result == result
        for broker_id in (None, "", "."):
            assert (await venue.cancel(ref(broker_id))).result == "not_sent"
    assert [(seen.method, seen.target) for seen in server.seen] == [("DELETE", "/v2/orders/v1")]


async def test_only_alpacas_own_words_mean_not_found():
    async with alpaca(reply(404, MISSING)) as (venue, server):
        assert await venue.lookup(ref()) is None
        assert server.seen[0].target == "/v2/orders:by_client_order_id?client_order_id=c1"
        for server.answer in (
            reply(404, b"<html>"),
            reply(404, {"message": "Not Found"}),
            reply(404, MISSING | {"message": "endpoint not found"}),
            reply(500, MISSING),
            reply(200, order(client_order_id="other")),
            reply(200, b"null"),
        ):
            with pytest.raises(VenueError):
                await venue.lookup(ref())
        server.answer = reply(403, {"message": "forbidden."})
        with pytest.raises(LoginNeeded):
            await venue.lookup(ref())


@pytest.mark.parametrize(
    ("stated", "parents", "own", "expected"),
    [
        (("filled", "7", "7"), "3", ["7"], ("filled", 7, 7)),
        (("filled", "10", "10"), "3", ["7"], ("filled", 7, 7)),
        (("canceled", "10", "3"), "3", [], ("cancelled", 7, 0)),
        (("filled", "10", "10"), "0", [], ("filled", 10, 10)),
        (("filled", "10", "10"), "3", ["2"], ("partially_filled", 10, 2)),
        (("filled", "3", "3"), "3", [], ("acknowledged", 3, 0)),
    ],
    ids=["counts its own", "counts both", "never traded", "nothing to inherit", "fills lag", "lag like the parent"],
)
async def test_a_successor_counts_only_its_own_fills(stated, parents, own, expected):
    status, quantity, filled = stated
    answers = {
        "/v2/orders/v2": order(id="v2", replaces="v1", status=status, qty=quantity, filled_qty=filled),
        "/v2/orders/v1": order(status="replaced", replaced_by="v2", filled_qty=parents),
        "/v2/account/activities/FILL": [fill("old", qty="3"), *(fill(q, order_id="v2", qty=q) for q in own)],
    }
    async with alpaca(lambda request: reply(200, answers[request.path])) as (venue, _):
        report = await venue.lookup(ref("v2"))
    assert (report.state, report.quantity, report.filled) == expected
    assert [execution.quantity for execution in report.executions] == [Decimal(quantity) for quantity in own]


async def test_the_reported_rate_limit_is_followed_up_and_down():
    def limited(limit, remaining):
        # The broker's clock is years from ours.
        headers = {"x_ratelimit_limit": limit, "x_ratelimit_remaining": remaining, "x_ratelimit_reset": 1609754450}
        return reply(200, {"is_open": True}, date="Mon, 04 Jan 2021 10:00:00 GMT", **headers)

    async with alpaca(limited(1000, 999)) as (venue, server):
        assert (
            venue.pacer.wait(venue.submit_cost, CANCELS, 200) == 0 < venue.pacer.wait(venue.submit_cost, CANCELS, 201)
        )
        await venue.session()
        assert venue.pacer.wait(venue.submit_cost, CANCELS, 900) == 0
        server.answer = limited(10, 0)
        await venue.prices(["ABCD"])
        assert venue.pacer.wait(venue.submit_cost, CANCELS) == 0
        await venue.session()
        assert 0 < venue.pacer.wait(venue.submit_cost, CANCELS) <= 51
