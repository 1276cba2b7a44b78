import json

import pytest

from tests.alpaca.samples import KEY, SECRET, THEN, at, order
from tests.wire.servers import Http, reply, websocket
from tradeonce.actors.errors import LoginNeeded, VenueError
from tradeonce.actors.venue import Connected, Cue
from tradeonce.adapters.alpaca import Alpaca, stream
from tradeonce.adapters.alpaca.twins import Twins

pytestmark = pytest.mark.anyio


def update(event, changes, **data):
    data = {"event": event, "order": order(**changes), "timestamp": at(0), "execution_id": "e1"} | data
    return json.dumps({"stream": "trade_updates", "data": data}).encode()


def broker(*frames, streams=("trade_updates",)):
    def talk(connection):
        known = json.loads(connection.recv()) == {"action": "auth", "key": KEY, "secret": SECRET}
        status = "authorized" if known else "unauthorized"
        connection.send(json.dumps({"stream": "authorization", "data": {"status": status}}).encode())
        assert json.loads(connection.recv()) == {"action": "listen", "data": {"streams": ["trade_updates"]}}
        for frame in (json.dumps({"stream": "listening", "data": {"streams": streams}}), *frames):
            connection.send(frame)

    return websocket(talk)


def alpaca(port, secret=SECRET):
    return Alpaca(key=KEY, secret=secret, url=f"http://127.0.0.1:{port}")


async def test_news_flows_past_an_unreadable_frame():
    filled = update("fill", {"status": "filled", "filled_qty": "10"}, qty="4", price="5.5")
    heard = []
    with broker(update("new", {}), b"\xff{", '{"stream":"other"}', filled) as port, pytest.raises(VenueError):
        await alpaca(port).stream(heard.append)
    connected, new, cue, report = heard
    assert (connected, new.state, new.executions, cue) == (Connected(), "acknowledged", (), Cue())
    [trade] = report.executions
    assert (report.state, report.filled) == ("filled", 10)
    assert (trade.id, trade.broker_id, trade.client_id, trade.quantity, trade.price) == ("e1", "v1", "c1", 4, 5.5)
    assert trade.at == THEN


async def test_a_refused_login_reads_the_secret_again():
    secrets = iter(["expired-secret", SECRET])
    heard = []
    with broker(json.dumps({"action": "error", "data": {"error_message": f"bye {SECRET}"}})) as port:
        venue = alpaca(port, lambda: next(secrets))
        with pytest.raises(LoginNeeded):
            await venue.stream(heard.append)
        with pytest.raises(VenueError, match=r"bye \[hidden\]"):
            await venue.stream(heard.append)
    assert heard == [Connected()]


async def test_connected_needs_the_subscription(monkeypatch):
    heard = []
    with broker(streams=()) as port, pytest.raises(VenueError, match="did not subscribe"):
        await alpaca(port).stream(heard.append)
    monkeypatch.setattr(stream, "LOGIN_TIMEOUT", 0.05)
    with websocket(list) as port, pytest.raises(VenueError, match="did not confirm"):
        await alpaca(port).stream(heard.append)
    assert not heard


@pytest.mark.parametrize(
    ("status", "filled", "state"),
    [
        ("done_for_day", "2", "partially_filled"),
        ("calculated", "2", "partially_filled"),
        ("calculated", "10", "filled"),
        ("pending_cancel", "0", "acknowledged"),
        ("never heard of", "0", "acknowledged"),
        ("canceled", "2", "cancelled"),
        ("canceled", None, "acknowledged"),
        ("filled", "0", "acknowledged"),
        ("expired", "0", "expired"),
        ("rejected", "0", "rejected"),
        ("replaced", "2", "replaced"),
    ],
)
def test_states(status, filled, state):
    report, *_ = stream.read(update(status.upper(), {"status": status, "filled_qty": filled}), (), Twins())
    assert (report.state, report.executions) == (state, ())


def test_a_successors_total_is_not_believed():
    changes = {"replaces": "v0", "status": "filled", "filled_qty": "10"}
    report, cue = stream.read(update("fill", changes, qty="7", price="5"), (), Twins())
    assert (report.state, report.filled, report.replaces, cue) == ("acknowledged", 0, "v0", Cue("v1"))
    assert [trade.quantity for trade in report.executions] == [7]


@pytest.mark.parametrize(
    ("event", "data", "booked"),
    [
        ("trade_bust", {"previous_execution_id": "e0", "qty": "-4"}, [("e1", "e0", 0)]),
        ("trade_bust", {"previous_execution_id": "e1"}, [("e1:bust", "e1", 0)]),
        ("trade_correct", {"previous_execution_id": "e0", "qty": "3", "price": "5"}, [("e1", "e0", 3)]),
        ("trade_correct", {"previous_execution_id": "e0", "qty": "-3", "price": "5"}, []),
        ("trade_correct", {"qty": "3", "price": "5"}, []),
        ("fill", {"execution_id": None, "qty": "3", "price": "5"}, []),
    ],
)
def test_amendments_and_nameless_fills_ask_for_a_reconciliation(event, data, booked):
    report, cue = stream.read(update(event, {}, **data), (), Twins())
    assert ([(trade.id, trade.amends, trade.quantity) for trade in report.executions], cue) == (booked, Cue())


async def test_a_handshake_refused_before_any_login_is_not_a_refused_login():
    with Http(reply(401)) as server, pytest.raises(VenueError, match="401") as raised:
        await alpaca(server.port).stream(print)
    assert raised.type is VenueError
