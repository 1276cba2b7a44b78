import inspect
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from tests.daemon.rig import FILLING, PAPER, RESTING, TOKENS, Daemon
from tradeonce import Runtime
from tradeonce.routes import ROUTES

CONFIG = f"""{PAPER}
[accounts.other]
venue = "paper"
[accounts.fuzzed]
venue = "paper"
prices = {{ AAPL = 100 }}
{TOKENS}
one = {{ secret = "one-secret", role = "trader", strategy = "momentum", accounts = ["main"] }}
two = {{ secret = "two-secret", role = "trader", budget = {{ orders = 2 }} }}
"""

READS = {"status", "book", "instrument", "prices", "market_open", "children"}
READER = READS | {"history", "intents", "external_orders", "health", "events"}
TRADER = READER | {"submit", "preview", "flatten", "cancel", "cancel_all", "replace", "requeue"}
ALLOWED = {
    None: set(),
    "wrong": set(),
    "agent": READS - {"children"} | {"submit", "cancel"},
    "reader": READER,
    "trader": TRADER,
    "operator": TRADER | {"halt", "resume", "reconcile", "resolve", "accept_position", "dismiss"},
}
ARGUMENTS = {
    "submit": RESTING,
    "preview": RESTING,
    "replace": {"revision": "1", "quantity": 2},
    "flatten": {"symbol": "NONE"},
    "instrument": {"symbol": "AAPL"},
    "accept_position": {"symbol": "NONE", "expected": 0},
    "dismiss": {"alert": "overfill:x"},
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), CONFIG) as running:
        yield running


def events(daemon, token="operator", **headers):
    headers |= {"authorization": f"Bearer {token}-secret"}
    with daemon.http.stream("GET", "/v1/accounts/main/events", headers=headers) as reply:
        yield from (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: "))


def test_every_call_of_the_runtime_has_a_route():
    calls = {name for name, _ in inspect.getmembers(Runtime, inspect.isfunction) if not name.startswith("_")}
    assert calls - {"wait", "stopped", "observe", "set_limits"} == set(ROUTES) == ALLOWED["operator"]


@pytest.mark.parametrize("token", ["operator", "one", "agent"])
def test_a_put_can_wait_for_the_end(daemon, token):
    def put(key, terms, wait):
        reply = daemon.call("PUT", f"/intents/{key}?wait={wait}", terms, token)
        return reply.status_code, reply.json().get("state")

    def new_key(name, terms):
        key = f"waited-{token}-{name}"
        return daemon.call("POST", "/issued-keys", terms, token).json()["key"] if token == "agent" else key

    key = new_key("resting", RESTING)
    for bad in ("-1", "nan", "soon", "1&limit=2"):
        assert put(key, RESTING, bad) == (422, None)
    assert put(key, RESTING, 0.01) in [(201, "pending"), (201, "working")]
    assert put(key, RESTING, 0.01) in [(200, "pending"), (200, "working")]
    # Were these to wait, the requests would time out.
    assert put(key, FILLING, 60) == (409, None)
    assert daemon.call("PUT", f"/intents/{key}?wait=60", RESTING, "two", timeout=30).status_code == 409
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(put, key, RESTING, 60)
        daemon.call("DELETE", f"/intents/{key}")
        assert waiting.result() == (200, "cancelled")
    terms = FILLING | {"symbol": f"WAITED{token.upper()}"}
    assert put(new_key("filling", terms), terms, "inf") == (201, "filled")


@pytest.mark.parametrize("role", ALLOWED)
def test_every_role_against_every_route(daemon, role):
    for route in ROUTES.values():
        key, given = f"{role}-{route.name}", ARGUMENTS.get(route.name, {})
        if role == "agent":
            given, issued = (
                given | {"symbol": key.upper()} if "side" in given else given,
                RESTING | {"symbol": key.upper()},
            )
            key = daemon.call("POST", "/issued-keys", issued, "agent", "other").json()["key"]
        if route.name not in ("submit", "preview", "flatten"):
            made = daemon.call(
                "PUT", f"/intents/{key}", *((None, role) if role == "agent" else (RESTING, "trader")), "other"
            )
            assert made.status_code == 201
        headers = {"authorization": f"Bearer {role}-secret"} if role else {}
        sent = {"params" if route.in_query else "json": given}
        with daemon.http.stream(route.method, route.url("other", key), headers=headers, **sent) as reply:
            if route.name not in ALLOWED[role]:
                assert reply.status_code == (403 if ALLOWED[role] else 401), route.name
            elif route.name in ("resolve", "replace") and reply.status_code == 409:
                assert json.loads(reply.read())["code"] == "refused"
            else:
                assert reply.is_success, (route.name, reply.read())
    assert daemon.call("POST", "/issued-keys", RESTING, role, "other").is_success == (role == "agent")
    for path, open_to in (("/metrics", "health"), ("/v1/accounts", "book")):
        assert daemon.call("GET", path, token=role, account=None).is_success == (open_to in ALLOWED[role])
    for path in ("/healthz", "/readyz", "/openapi.json"):
        assert daemon.call("GET", path, token=role, account=None).status_code == 200


def test_a_put_is_new_a_repeat_or_a_conflict(daemon):
    replies = [daemon.call("PUT", "/intents/thrice", body) for body in (FILLING, FILLING, RESTING)]
    assert [reply.status_code for reply in replies] == [201, 200, 409]
    assert replies[2].headers["content-type"] == "application/problem+json"
    assert replies[2].json()["code"] == "key_conflict"
    status = daemon.call("GET", "/intents/thrice?wait=30").json()
    assert (status["state"], status["filled"], len(status["orders"])) == ("filled", "1", 1)
    assert daemon.call("GET", "/intents/never").json()["code"] == "unknown_key"
    assert daemon.call("GET", "/book", account="nobody").json()["code"] == "unknown_account"


@pytest.mark.parametrize(
    "key", ["a/b", "/", "a//b/", "%2F", "100%", ".", "..", "../book", "a b+c?d#e", "注文-é", "{k}"]
)
def test_a_key_survives_the_url(daemon, key):
    made = daemon.call("PUT", ROUTES["submit"].url("main", key), RESTING, account=None)
    assert (made.status_code, made.json()["key"]) == (201, key)
    assert daemon.call("GET", ROUTES["history"].url("main", key), account=None).json()[0]["key"] == key


def test_json_numbers_are_read_exactly(daemon):
    body = b'{"symbol": "X", "side": "buy", "quantity": 123456789.123456789012, "limit_price": 0.10, "deadline": 2.5}'
    terms = daemon.call("PUT", "/intents/exact", content=body).json()["intent"]
    assert (terms["quantity"], terms["limit_price"], terms["deadline"]) == ("123456789.123456789012", "0.10", 2.5)


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded", "text/plain"])
@pytest.mark.parametrize("numbers", [b'100, "limit_price": 187.20', b'"100", "limit_price": "187.20"'])
def test_a_body_as_curl_sends_it(daemon, content_type, numbers):
    body = b'{"key": "curl", "symbol": "CURL", "side": "buy", "quantity": %b}\r\n' % numbers
    headers = {"content-type": content_type} if content_type else {}
    terms = daemon.call("PUT", "/intents/curl", content=body, headers=headers).json()["intent"]
    assert (terms["quantity"], terms["limit_price"]) == ("100", "187.20")


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (RESTING | {"limit_prise": 1}, 422, "did you mean limit_price"),
        (RESTING | {"key": "another"}, 422, "differs"),
        ({"symbol": "AAPL", "side": "buy"}, 422, "quantity"),
        ({"form": "basket", "intents": [RESTING | {"key": "a", "side": "by"}]}, 422, "intents[0]: side"),
        ({"form": "tagret"}, 422, "form must be one of"),
        (b"[]", 422, "JSON object"),
        (b'{"symbol": "\xff"}', 422, "must be JSON"),
        (b'{"quantity": 1e99999999999999999999999}', 422, "must be JSON"),
        (b"[" * 30_000, 422, "nest"),
        (b" " * 70_000, 413, "bytes"),
    ],
    ids=range(10),
)
def test_a_bad_body_is_named_and_records_nothing(daemon, body, status, words):
    reply = daemon.call("PUT", "/intents/bad", content=body if isinstance(body, bytes) else json.dumps(body))
    assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    assert daemon.call("GET", "/intents/bad").status_code == 404


@pytest.mark.parametrize(
    ("more", "status"),
    [(b"content-length: 99999999\r\n\r\n", 413), (b"x: " + b"y" * 66_000, 431)],
    ids=("body", "head"),
)
def test_an_oversized_request_is_refused_before_it_ends(daemon, more, status):
    with socket.create_connection(("127.0.0.1", daemon.http.base_url.port), 30) as link:
        link.sendall(
            b"PUT /v1/accounts/main/intents/k HTTP/1.1\r\nhost: h\r\nauthorization: Bearer trader-secret\r\n" + more
        )
        assert link.recv(12) == b"HTTP/1.1 %d" % status


def test_forms_go_through_put(daemon):
    target = {"form": "target", "symbol": "TGT", "quantity": 7, "limit_price": 10}
    assert daemon.call("POST", "/preview/hold-7", target).json()["orders"][0]["intent"]["quantity"] == "7"
    assert [daemon.call("PUT", "/intents/hold-7", target).status_code for _ in range(2)] == [201, 200]
    assert daemon.call("GET", "/intents/hold-7?wait=30").json()["state"] == "filled"
    assert daemon.call("GET", "/book").json()["positions"]["TGT"] == "7"
    basket = {"form": "basket", "intents": [RESTING | {"key": f"leg-{n}"} for n in range(1000)]}
    assert len(daemon.call("POST", "/preview/large", basket).json()["orders"]) == 1000


def test_a_tied_token_touches_only_its_own_intents(daemon):
    mine = RESTING | {"quantity": 4321}
    assert daemon.call("PUT", "/intents/ones", mine, "one").json()["intent"]["strategy"] == "momentum"
    assert daemon.call("PUT", "/intents/as-other", mine | {"strategy": "other"}, "one").status_code == 403
    assert daemon.call("GET", "/book", token="one", account="other").status_code == 403
    assert 'account="other"' not in daemon.call("GET", "/metrics", token="one", account=None).text

    for terms in (RESTING, mine | {"strategy": "momentum"}):
        reply = daemon.call("PUT", "/intents/ones", terms, "two")
        assert (reply.status_code, "4321" in reply.text) == (409, False)
    for name in ("status", "cancel", "replace", "requeue", "history", "children"):
        route = ROUTES[name]
        reply = daemon.call(route.method, route.url("main", "ones"), ARGUMENTS.get(name), "two", account=None)
        assert reply.status_code == 403
    assert daemon.call("POST", "/cancel-all", {"owner": "one"}, "two").status_code == 403
    assert daemon.call("POST", "/cancel-all", {}, "two").json() == []
    assert daemon.call("GET", "/intents/ones", token="one").json()["state"] in ("pending", "working")

    replies = [daemon.call("PUT", f"/intents/twos-{n}", RESTING, "two") for n in range(3)]
    assert [(one.status_code, one.json()["state"] == "denied") for one in replies] == [(201, False)] * 2 + [(201, True)]
    assert {one["owner"] for one in daemon.call("GET", "/intents", token="two").json()} == {"two"}
    assert next(events(daemon, "two"))["key"] == "twos-0"
    metrics = daemon.call("GET", "/metrics", token="reader", account=None).text
    assert f'tradeonce_denials_total{{account="main",cause="{replies[2].json()["code"]}"}} 1.0' in metrics


def test_a_tied_tokens_flatten_leaves_others_orders(daemon):
    daemon.call("PUT", "/intents/not-ones", RESTING | {"symbol": "FLAT", "stop_price": 40})
    assert daemon.call("PUT", "/flatten/flat", {"symbol": "FLAT"}, "one").status_code == 201
    daemon.call("GET", "/intents/flat?wait=1")
    assert "asked" not in [event["record"]["kind"] for event in daemon.call("GET", "/history/not-ones").json()]


def test_the_token_is_recorded_as_who_asked(daemon):
    daemon.call("PUT", "/intents/asked", RESTING)
    daemon.call("DELETE", "/intents/asked?by=operator&reason=stale", token="trader")
    asked = [one["record"] for one in daemon.call("GET", "/history/asked").json() if one["record"]["kind"] == "asked"]
    assert [(one["by"], one["reason"]) for one in asked] == [("trader (operator)", "stale")]


def test_events_resume_with_no_gap_or_repeat(daemon):
    for number in range(3):
        daemon.call("PUT", f"/intents/feed-{number}", FILLING)
    first = [event["seq"] for event in islice(events(daemon), 4)]
    rest = [event["seq"] for event in islice(events(daemon, **{"last-event-id": "4"}), 5)]
    assert first + rest == list(range(1, 10))


def test_schemathesis_finds_no_server_error(daemon, tmp_path):
    (tmp_path / "schemathesis.toml").write_text('[parameters]\naccount = "fuzzed"\n"query.wait" = 0\n')
    command = [
        *(sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"),
        *(f"{daemon.url}/openapi.json", "-H", "Authorization: Bearer operator-secret"),
        *("--checks", "not_a_server_error,response_schema_conformance,content_type_conformance"),
        *("--phases", "fuzzing", "--max-examples", "12", "--seed", "1", "--suppress-health-check", "all"),
        *("--exclude-operation-id", "events"),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
    assert daemon.call("GET", "/health", account="fuzzed").json()["seq"] > 0
    assert "a request failed" not in daemon.log
