"""Each adapter, given a true reply with one part spoilt: it neither crashes nor reads a refusal into it."""

import json
import math

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.conformance import harnesses
from tests.properties.facts import quick
from tests.properties.tapes import GONE, changed, places, play, record
from tradeonce.actors.errors import Unsupported, VenueError
from tradeonce.actors.states import WORKING
from tradeonce.actors.venue import Activity, Execution, Held, Instrument, Outcome, Report

READS = ["lookup", "lookup by client ID", "open_orders", "recent_orders", "activity", "positions"]
READS += ["balances", "account", "prices", "instrument"]

odd = st.sampled_from(
    [GONE, None, "", "x", "NaN", "sNaN", "Infinity", "1e999999999", "\ud800", "9999-12-31T23:59:59Z"]
) | st.sampled_from([0, "0", -1, "-1", 1.5, 10**40, 1e308, True, [], {}])


@pytest.fixture(scope="module", params=["alpaca", "binance", "kite"])
def tape(request):
    with getattr(harnesses, request.param)() as harness:
        yield harness, anyio.run(record, harness)


def answer(tape, name, spoil=lambda reply: reply, which=0):
    replies = list(tape[1][name].replies)
    route, reply = replies[which % len(replies)]
    replies[which % len(replies)] = route, spoil(reply)
    return anyio.run(play, *tape, name, replies)


def one_part(data):
    def spoil(reply):
        if not reply.body.startswith((b"{", b"[")):
            return replace(reply, body=reply.body[: data.draw(st.integers(0, 300))])
        value = json.loads(reply.body)
        # Hypothesis favours the first, which would be the whole reply.
        path = data.draw(st.sampled_from([*places(value)][::-1]))
        return replace(reply, body=json.dumps(changed(value, path, data.draw(odd))).encode())

    return spoil


def assert_sound(fact):
    """Every order on the tape is working, and none of the odd values says otherwise."""
    match fact:
        case Report():
            assert fact.state in WORKING
            assert fact.quantity is None or 0 < fact.quantity < 10**30
            assert 0 <= fact.filled < 10**30
            assert (bool(fact.broker_id), fact.side, math.isfinite(fact.at)) == (True, "buy", True)
            assert_sound(fact.executions)
        case Execution():
            assert (0 <= fact.quantity < 10**30, 0 <= fact.price < 10**30) == (True, True)
            assert (bool(fact.id), bool(fact.broker_id), math.isfinite(fact.at)) == (True, True, True)
        case Activity():
            assert_sound(fact.executions)
        case Held():
            assert abs(fact.quantity) < 10**30
        case Instrument():
            assert all(0 <= step < 10**30 for step in (fact.lot, fact.tick, fact.min_quantity, fact.min_notional))
        case Outcome():
            assert_sound(fact.report)
        case dict() | list() | tuple():
            for one in fact.values() if isinstance(fact, dict) else fact:
                assert_sound(one)


def test_the_tape_as_it_stands_is_understood(tape):
    """So the properties below begin from replies that the adapter reads to their end."""
    assert [answer(tape, name).result for name in ("submit", "refused submit", "cancel")] == [
        "accepted",
        "rejected",
        "accepted",
    ]
    assert answer(tape, "lookup").filled == answer(tape, "lookup by client ID").filled == 4
    assert sorted(report.filled for report in answer(tape, "open_orders")) == [2, 4]
    assert sorted(one.quantity for one in answer(tape, "activity").executions) == [2, 4]
    assert all(answer(tape, name) for name in READS)


@settings(quick, max_examples=100)
@given(st.data())
def test_a_spoilt_acceptance_is_accepted_or_unknown(tape, data):
    outcome = answer(tape, "submit", one_part(data))
    assert outcome.result in ("accepted", "unknown")
    assert outcome.report is None or outcome.report.client_id == "ours"
    assert_sound(outcome)


@settings(quick, max_examples=50)
@given(st.data())
def test_a_spoilt_refusal_is_never_accepted_or_sent_again(tape, data):
    assert answer(tape, "refused submit", one_part(data)).result in ("rejected", "unknown")


@settings(quick, max_examples=50)
@given(
    st.sampled_from(["submit", "refused submit", "cancel"]), st.sampled_from([302, 307, 408]) | st.integers(500, 599)
)
def test_no_body_settles_a_redirect_a_timeout_or_a_server_error(tape, name, status):
    assert answer(tape, name, lambda reply: replace(reply, status=status)).result == "unknown"


@settings(quick, max_examples=50)
@given(st.sampled_from(READS[:4]), st.sampled_from([302, 400, 404, 408]) | st.integers(500, 599), st.binary(max_size=8))
def test_a_proxys_error_page_is_neither_no_such_order_nor_an_empty_list(tape, name, status, body):
    if (name, status) == ("recent_orders", 404):
        return  # Some servers that imitate Binance keep no order history.
    with pytest.raises(VenueError):
        answer(tape, name, lambda reply: replace(reply, status=status, body=body))


@pytest.mark.parametrize("name", READS)
@settings(quick, max_examples=40)
@given(data=st.data(), which=st.integers(0, 2))
def test_a_spoilt_read_gives_sound_facts_or_a_venue_error(tape, name, data, which):
    try:
        facts = answer(tape, name, one_part(data), which)
    except (VenueError, Unsupported):
        return
    assert_sound(facts)


@pytest.mark.parametrize("name", READS[:4])
def test_a_size_of_zero_does_not_release_a_working_order(tape, name):
    def without_size(reply):
        value = json.loads(reply.body)
        for path in [path for path in places(value) if path and path[-1] in ("qty", "origQty", "quantity")]:
            value = changed(value, path, 0)
        return replace(reply, body=json.dumps(value).encode())

    assert_sound(answer(tape, name, without_size))
