"""Whatever arrives, decoding fails only in the expected way, and nothing becomes a rejection by accident."""

import json
from contextlib import suppress

import anyio
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kite.samples import KEY, TOKEN, holding, order, position, ref, ticket, trade
from tradeonce.actors.errors import Unsupported, VenueError
from tradeonce.actors.venue import Report
from tradeonce.adapters.kite import Kite, stream
from tradeonce.adapters.wire.client import Reply

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)

odd = st.sampled_from(
    [
        *(None, "", "NaN", "sNaN", "-1", 0, -3, 3, "1e999999999", "1e-999999999", 1.5, 10**40, True, [], {}, "\ud800"),
        *("0001-01-01 00:00:00", "9999-12-31 23:59:59", "10:00:00", "COMPLETE", "REJECTED", "SELL", "a:b:c", [None]),
    ]
) | st.text(max_size=4)

ROW = (
    order(tags=[], trigger_price=0)
    | trade()
    | position(2)
    | holding(5, used_quantity=1, opening_quantity=6, mtf={"quantity": 1})
)
rows = st.dictionaries(st.sampled_from(sorted(ROW)), odd, max_size=2).map(lambda changes: ROW | changes)
lists = st.lists(rows, max_size=2)
lines = st.lists(st.sampled_from(["INFY", "1", "NaN", "-1", "", '"', "\0", "\n", "1e9999999999999999999"]), max_size=5)


def encoded(values):
    whole = values.map(lambda value: json.dumps(value).encode())
    broken = st.one_of(whole.map(lambda data: data[:-3]), st.binary(max_size=8), st.just(b"[" * 5000))
    return st.booleans().flatmap(lambda spoil: whole | broken if spoil else whole)


def successes(data):
    return encoded(data.map(lambda one: {"status": "success", "data": one}))


def answering(answer):
    venue = Kite(key=KEY, access_token=TOKEN, url="http://127.0.0.1:1")
    venue.pacer.set_limit("others", 10_000, 1)

    async def exchange(method, target, body):
        return answer(target.rpartition("/")[2])

    venue._rest._exchange = venue._quotes._exchange = exchange
    return venue


REFUSALS = ["InputException", "MarginException", "HoldingException", "PermissionException", "UserException"]
REFUSALS += ["TokenException"]
KINDS = st.sampled_from([*REFUSALS, "OrderException", "NetworkException", "DataException", "GeneralException"])
WORDS = st.sampled_from(["no", "Request TIMED OUT", "check the order book", "Insufficient funds"])
problems = st.fixed_dictionaries({"status": st.just("error"), "error_type": KINDS | odd, "message": WORDS | odd})


@settings(quick, max_examples=500)
@given(st.sampled_from([200, 302, 400, 403, 408, 428, 429, 500, 504]), encoded(problems) | successes(rows | odd))
def test_only_the_allow_list_is_a_rejection(status, body):
    venue = answering(lambda _: Reply(status, {}, body))
    outcome = anyio.run(venue.submit, ticket(), venue.prepare(ticket()))
    if b"TIMED OUT" in body or b"order book" in body or status in (302, 408, 500, 504):
        assert outcome.result == "unknown"
    elif outcome.result == "rejected" and status != 428:
        said = json.loads(body)
        assert status in (400, 403)
        assert said["error_type"] in REFUSALS or (said["error_type"], said["message"][:5]) == (
            "OrderException",
            "Insuf",
        )
    elif outcome.result == "accepted":
        assert (status, str(json.loads(body)["data"]["order_id"])) == (200, outcome.report.broker_id)
    assert anyio.run(venue.cancel, ref("1")).report is None


@quick
@given(successes(lists), successes(lists.map(lambda net: {"net": net})), successes(rows | odd), lines)
def test_a_read_gives_sound_facts_or_a_venue_error(listed, positions, other, line):
    bodies = dict.fromkeys(("orders", "trades", "holdings"), listed) | {"positions": positions}
    bodies["NSE"] = f"tradingsymbol,lot_size,tick_size\nINFY,{','.join(line)}".encode()
    venue = answering(lambda name: Reply(200, {}, bodies.get(name, other)))

    async def read():
        with suppress(VenueError):
            for report in (*await venue.recent_orders(0), await venue.lookup(ref())):
                assert report is None or (report.filled >= 0 and report.broker_id)
        with suppress(VenueError):
            assert all(one.quantity > 0 < one.price for one in (await venue.activity(None)).executions)
        with suppress(VenueError):
            assert all(venue.spellings(name) and one.quantity for name, one in (await venue.positions()).items())
        with suppress(VenueError, Unsupported):
            assert (await venue.instrument("INFY")).lot > 0
        for call in (venue.account, venue.balances, lambda: venue.prices(["INFY"])):
            with suppress(VenueError):
                await call()

    anyio.run(read)


@quick
@given(encoded(st.fixed_dictionaries({"type": st.just("order") | odd, "data": st.one_of(rows, rows, odd)})))
def test_no_push_books_a_fill_and_only_a_rejected_order_ends(message):
    for news in stream.read(message, ()):
        if isinstance(news, Report):
            assert (news.filled, news.executions) == (0, ())
            assert news.state == "acknowledged" or json.loads(message)["data"]["status"] == "REJECTED"
