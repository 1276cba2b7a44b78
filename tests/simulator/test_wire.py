import json
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving

ORDER = {"symbol": "AAA", "side": "buy", "type": "limit", "time_in_force": "day", "qty": "10", "limit_price": "100"}
COMMAND = [sys.executable, "-c", "from tradeonce.cli import main; main()", "broker"]


def sim(http, route, **body):
    return http.post(f"/sim/{route}", json=body).raise_for_status().json()


def truth(http):
    return http.get("/sim/truth").json()


@contextmanager
def stream(server, secret="secret"):
    with connect(server.url.replace("http", "ws") + "/stream", proxy=None, open_timeout=60) as socket:
        socket.send(json.dumps({"action": "auth", "key": "key", "secret": secret}))
        if secret == "secret":
            socket.send(json.dumps({"action": "listen", "data": {"streams": ["trade_updates"]}}))
            assert [heard(socket), heard(socket)][1] == {"streams": ["trade_updates"]}
        yield socket


def heard(socket):
    frame = socket.recv(60)
    assert isinstance(frame, bytes)
    return json.loads(frame)["data"]


@pytest.mark.parametrize(("fault", "orders"), [("request_lost", 0), ("not_sent", 0), ("reply_lost", 1)])
def test_a_lost_message_cuts_the_connection(http, fault, orders):
    sim(http, "fault", fault=fault)
    with pytest.raises(httpx.TransportError):
        http.post("/v2/orders", json=ORDER)
    assert len(truth(http)["orders"]) == orders


@pytest.mark.parametrize(
    ("fault", "status", "orders"),
    [("error_before", 503, 0), ("error_after", 504, 1), ("throttled", 429, 0), ("unauthorized", 401, 0)],
)
def test_error_replies(http, fault, status, orders):
    sim(http, "fault", fault=fault)
    assert (http.post("/v2/orders", json=ORDER).status_code, len(truth(http)["orders"])) == (status, orders)


def test_garbled_hung_and_late_orders_all_trade(server, http):
    sim(http, "fault", fault=["garbled", "hang"], count=2)
    sim(http, "fault", fault="late_arrival", seconds=0.05)
    with stream(server) as socket:
        with pytest.raises(json.JSONDecodeError):
            http.post("/v2/orders", json=ORDER).raise_for_status().json()
        with pytest.raises(httpx.ReadTimeout):
            http.post("/v2/orders", json=ORDER, timeout=httpx.Timeout(60, read=0.2))
        assert [heard(socket)["event"] for _ in range(4)] == ["new", "fill"] * 2
        with pytest.raises(httpx.TransportError):
            http.post("/v2/orders", json=ORDER)
        assert [heard(socket), heard(socket)][1]["position_qty"] == "30"


def test_a_refused_connection_is_real(server, http):
    with server.refusing(), pytest.raises(httpx.ConnectError):
        http.get("/v2/clock")
    assert http.get("/v2/clock").json()["is_open"]


def test_credentials_are_checked(server, http):
    assert http.post("/v2/orders", json=ORDER, headers={"APCA-API-SECRET-KEY": "other"}).status_code == 401
    with stream(server, "other") as socket:
        assert heard(socket)["status"] == "unauthorized"
        with pytest.raises(ConnectionClosed):
            heard(socket)
    assert truth(http)["orders"] == []


def test_the_stream_and_the_list_name_an_execution_alike(server, http):
    with stream(server) as socket:
        sim(http, "trade", symbol="AAA", side="sell", quantity=3)
        fill = [heard(socket), heard(socket)][1]
        sim(http, "bust", trade=fill["execution_id"])
        bust = heard(socket)
        sim(http, "drop_streams")
        with pytest.raises(ConnectionClosed):
            heard(socket)
    [row] = http.get("/v2/account/activities/FILL").json()
    assert row["id"].split("::")[1] == fill["execution_id"] == bust["previous_execution_id"]
    query = {"client_order_id": fill["order"]["client_order_id"]}
    assert http.get("/v2/orders:by_client_order_id", params=query).json()["id"] == row["order_id"]


@pytest.mark.parametrize(("direction", "cursor"), [("asc", "after_order_id"), ("desc", "before_order_id")])
def test_paging(server, http, direction, cursor):
    with server.locked() as broker:
        ids = [broker.trade("AAA", "buy", 1).id for _ in range(520)][:: 1 if direction == "asc" else -1]

    def pages(path, token, **query):
        rows, query = [], query | {"direction": direction}
        while page := http.get(path, params=query | ({token: rows[-1]["id"]} if rows else {})).json():
            assert len(page) <= query.get("limit", 100)
            rows += page
        return rows

    assert [row["id"] for row in pages("/v2/orders", cursor, status="all", limit=500)] == ids
    assert [row["order_id"] for row in pages("/v2/account/activities/FILL", "page_token")] == ids
    newest = http.get("/v2/orders", params={"status": "closed"}).json()
    assert len(newest) == 50
    assert http.get("/v2/orders", params={"status": "all", "after": newest[0]["submitted_at"]}).json() == []
    assert http.get("/v2/account/activities", params={"activity_types": "CFEE"}).json() == []


@pytest.mark.parametrize(
    ("change", "status", "code"),
    [
        ({"qty": "NaN"}, 422, 40010001),
        ({"qty": "-1"}, 422, 40010001),
        ({"qty": "1e999"}, 422, 40010001),
        ({"qty": None}, 422, 40010001),
        ({"type": "market"}, 422, 40010001),
        ({"client_order_id": "x" * 129}, 422, 40010001),
        ({"symbol": "no such"}, 422, 42210000),
        ({"limit_price": "100.001"}, 422, 42210000),
        ({"qty": "0.5", "time_in_force": "gtc"}, 422, 42210000),
        ({"symbol": "BTC/USD"}, 422, 42210000),
        ({"symbol": "BTC/USD", "time_in_force": "gtc", "qty": "0.01"}, 403, 40310000),
        ({"symbol": "BTC/USD", "time_in_force": "gtc", "side": "sell"}, 403, 40310000),
    ],
)
def test_refused_orders(http, change, status, code):
    reply = http.post("/v2/orders", json=ORDER | change)
    assert (reply.status_code, reply.json()["code"], truth(http)["orders"]) == (status, code, [])


def test_crossing_our_own_order_and_cancelling_twice(http):
    sim(http, "set_position", symbol="AAA", quantity=20)
    resting = http.post("/v2/orders", json=ORDER | {"limit_price": "90"}).json()["id"]
    sales = [http.post("/v2/orders", json=ORDER | {"side": "sell", "limit_price": price}) for price in ("90", "110")]
    assert [sale.status_code for sale in sales] == [403, 200]
    assert [http.delete(f"/v2/orders/{name}").status_code for name in (resting, resting, "none")] == [204, 422, 404]


def test_rate_limit_headers(server, http):
    with server.locked() as broker:
        broker.rate_limit = (2, 10**10)
    replies = [http.get("/v2/account") for _ in range(3)]
    assert [(r.status_code, r.headers["X-RateLimit-Remaining"]) for r in replies] == [
        (200, "1"),
        (200, "0"),
        (429, "0"),
    ]
    assert int(replies[2].headers["X-RateLimit-Reset"]) > time.time()


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("set_price", {"symbol": "AAA", "prise": 1}, "prise"),
        ("set_price", {"symbol": "AAA", "price": "NaN"}, "finite"),
        ("fill", {"order": "none"}, "no order"),
        ("fault", {"fault": "hang", "every": 2, "rate": 0.5}, "only one"),
        ("lag", {"orders": "soon"}, "orders"),
    ],
)
def test_bad_control_requests_name_the_cause(http, route, body, cause):
    reply = http.post(f"/sim/{route}", json=body)
    assert (reply.status_code, cause in reply.json()["error"]) == (400, True)


def test_web_pages_and_huge_bodies_are_refused(http):
    assert http.post("/sim/close_market", headers={"Origin": "null"}).status_code == 403
    assert http.post("/sim/close_market", content=b" " * 70_000).status_code == 413
    assert truth(http)["is_open"]


def test_a_port_in_use_is_named(server):
    with pytest.raises(InvalidInput, match=str(server.port)), serving(Broker(), port=server.port):
        pass


@pytest.mark.anyio
async def test_serving_from_either_back_end():
    with serving(Broker(prices={"AAA": 5})) as server:
        async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
            assert (await client.get(f"{server.url}/sim/truth")).json()["prices"] == {"AAA": "5"}


def test_the_command():
    options = ["--port", "0", "--price", "AAA=99", "--every", "error_after=2", "--fault", "error_before@read=1"]
    with subprocess.Popen([*COMMAND, *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            url, headers = process.stdout.readline().strip(), {"APCA-API-KEY-ID": "a", "APCA-API-SECRET-KEY": "b"}
            with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as http:
                assert [http.post("/v2/orders", json=ORDER).status_code for _ in range(2)] == [200, 504]
                assert http.get("/v2/positions").status_code == 503
                sim(http, "calm")
                assert http.get("/v2/positions").json()[0]["cost_basis"] == "1980"
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize("option", [["--fault", "hang"], ["--every", "hnag=2"], ["--dialect", "fix"]])
def test_the_command_names_a_bad_option(option):
    done = subprocess.run([*COMMAND, "--port", "0", *option], capture_output=True, text=True, timeout=60)
    assert (done.returncode, option[1].partition("=")[0] in done.stderr) == (1, True)


@pytest.mark.parametrize("body", [b"", b"[]", b'{"symbol": "\xff"}', b'{"a":' + b"[" * 50_000], ids=range(4))
def test_an_unreadable_order_is_malformed(http, body):
    assert http.post("/v2/orders", content=body).json()["code"] == 40010001
