"""Whatever arrives, decoding fails only in the expected way, and nothing becomes a rejection by accident."""

import json

import anyio
import httpx
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.alpaca.samples import KEY, SECRET, at, fill, order, ref, ticket
from tradeonce.actors import states
from tradeonce.actors.errors import Unsupported, VenueError
from tradeonce.actors.venue import Report
from tradeonce.adapters.alpaca import Alpaca, stream
from tradeonce.adapters.alpaca.twins import Twins

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

odd = st.sampled_from(
    [
        *(None, "", "NaN", "sNaN", "-1", "0", "3", "1e999999999", "Infinity", 1.5, 10**40, True, [], {}, "\ud800"),
        *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59Z", "filled", "canceled", "trade_bust", "trade_correct"),
    ]
) | st.text(max_size=4)


def spoilt(sample):
    return st.dictionaries(st.sampled_from(sorted(sample)), odd, max_size=3).map(lambda changes: sample | changes)


def encoded(values):
    whole = values.map(lambda value: json.dumps(value).encode())
    return st.one_of(whole, whole, whole.map(lambda data: data[:-3]), st.binary(max_size=8), st.just(b"[" * 5000))


ORDER = order(filled_qty="2", filled_avg_price="5", limit_price="5", replaces=None, legs=None, created_at=at(0))
OTHER = {"class": "crypto", "price_increment": "1", "cash": "1", "is_open": True, "avg_entry_price": "1"}
orders = spoilt(ORDER)
anything = spoilt(ORDER | OTHER | fill("e1", id="v1", cum_qty="1", previous_id="e0"))
problems = st.fixed_dictionaries(
    {},
    optional={
        "code": st.sampled_from([40310000, 40010001, 42210000, 50010000]) | odd,
        "message": st.sampled_from(["client_order_id must be unique", "no"]) | odd,
    },
)
header_values = st.sampled_from(["", "0", "-1", "5000", "nan", "1e308", "x", "Mon, 99 Jan 99999 10:00:00 GMT"])
headers = st.dictionaries(
    st.sampled_from(["retry-after", "date", "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"]),
    header_values,
)


def answering(status, body, fields=None):
    venue = Alpaca(key=KEY, secret=SECRET, url="http://127.0.0.1:1")
    transport = httpx.MockTransport(lambda request: httpx.Response(status, headers=fields, content=body))
    venue._rest._transport = venue._data._transport = transport
    return venue


@quick
@given(st.sampled_from([200, 403, 422]) | st.integers(200, 599), encoded(problems | orders), headers)
def test_no_reply_is_a_rejection_by_accident(status, body, fields):
    outcome = anyio.run(answering(status, body, fields).submit, ticket(), "{}")
    if outcome.result == "rejected" and status != 401:
        problem = json.loads(body)
        assert (status, problem["code"]) in {(403, 40310000), (422, 40010001), (422, 42210000)}
        assert "unique" not in problem.get("message", "")
    if outcome.result == "accepted":
        assert status in (200, 201)
        assert json.loads(body)["client_order_id"] == "c1"
    assert outcome.result != "not_sent"
    assert (outcome.result == "throttled") == (status == 429)
    assert outcome.reply.isprintable()


@quick
@given(encoded(anything), encoded(st.lists(anything, max_size=2)))
def test_a_read_gives_an_answer_or_a_venue_error(single, several):
    async def read_everything():
        one, many = answering(200, single), answering(200, several)
        calls = [(one.lookup, ref()), (one.instrument, "ABCD"), (one.prices, ["ABCD"]), (one.balances,), (one.session,)]
        for call, *arguments in (*calls, (many.open_orders,), (many.positions,), (many.activity, None)):
            try:
                answer = await call(*arguments)
            except (VenueError, Unsupported):
                continue
            assert answer is not None

    anyio.run(read_everything)


UPDATE = {"event": "fill", "execution_id": "e1", "previous_execution_id": "e0", "qty": "1", "price": "5"}


@quick
@given(encoded(st.builds(lambda a, b: {"stream": "trade_updates", "data": a | {"order": b}}, spoilt(UPDATE), orders)))
def test_every_frame_gives_sound_news_or_a_cue(frame):
    news = stream.read(frame, (), Twins())
    assert news
    for report in news:
        if isinstance(report, Report):
            assert report.state in states.WORKING or json.loads(frame)["data"]["order"]["status"] != "new"
            assert report.filled >= 0
            assert all(trade.id and trade.quantity >= 0 <= trade.price for trade in report.executions)
