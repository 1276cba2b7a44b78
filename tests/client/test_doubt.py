"""What the client does and says when replies go missing, against servers that follow a script."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import msgspec
import pytest

from tests.client.daemons import dead_address
from tradeonce import Intent, InvalidInput, KeyConflict, Overloaded
from tradeonce.actors.progress import Progress
from tradeonce.actors.records import Asked, Event
from tradeonce.actors.states import IntentState
from tradeonce.client import Client, OutcomeUnknown, Unreachable

pytestmark = pytest.mark.anyio

INTENT = Intent(key="k-1", symbol="AAPL", side="buy", quantity=5, deadline=100)
FILLED = (200, msgspec.json.encode(Progress(1, INTENT, "AAPL", 0, 0, IntentState.FILLED).status()))
WORKING = (200, msgspec.json.encode(Progress(1, INTENT, "AAPL", 0, 0, IntentState.WORKING).status(True)))
HANG_UP, SILENCE = "hang up", "silence"


def problem(status, code):
    return status, json.dumps({"status": status, "code": code, "detail": code}).encode()


@contextmanager
def scripted(*replies):
    """The last reply repeats. Yields the address, and the requests as they come."""
    seen, over = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            seen.append((self.command, self.path, self.rfile.read(int(self.headers.get("content-length", 0)))))
            reply = replies[min(len(seen), len(replies)) - 1]
            if reply is SILENCE:
                over.wait()
            elif reply is not HANG_UP:
                self.send_response(reply[0])
                self.send_header("content-type", "text/event-stream" if "events" in self.path else "application/json")
                self.end_headers()
                self.wfile.write(reply[1])

        do_GET = do_PUT = do_POST = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            over.set()
            server.shutdown()


def client(url, **settings):
    return Client(url, token="a-secret-token", account="main", **settings)


@pytest.mark.parametrize(
    "trouble", [HANG_UP, problem(503, "standby"), problem(500, "internal"), (502, b"<html>"), (200, b'{"key": "k')]
)
async def test_it_follows_the_leader_under_the_same_key_and_stays_there(trouble):
    with scripted(trouble) as (first, at_first), scripted(FILLED) as (second, at_second):
        async with client([first, second]) as rt:
            assert (await rt.submit(INTENT)).state == "filled"
            await rt.status("k-1")
    assert [request[:2] for request in at_first] == [("PUT", "/v1/accounts/main/intents/k-1")]
    assert [request[:2] for request in at_second] == [at_first[0][:2], ("GET", at_first[0][1])]


async def test_a_frozen_daemon_is_left_and_the_wait_counts_against_the_deadline():
    with scripted(SILENCE) as (frozen, _), scripted(FILLED) as (second, seen):
        async with client([frozen, second], timeout=0.5) as rt:
            await rt.submit(INTENT)
    assert 0 < json.loads(seen[-1][2])["deadline"] <= 99.6


async def test_a_lost_reply_is_unknown_and_no_connection_is_not():
    with scripted(HANG_UP) as (url, _), dead_address() as dead:
        async with client([url, dead], retry_for=0) as rt:
            with pytest.raises(OutcomeUnknown, match="ask again with the same key, 'k-1'") as raised:
                await rt.submit(INTENT)
            assert raised.value.key == "k-1"
        async with client(dead, retry_for=0) as rt:
            with pytest.raises(Unreachable, match="changed nothing"):
                await rt.submit(INTENT)
            with pytest.raises(OutcomeUnknown):
                await rt.wait("k-1", timeout=1)


@pytest.mark.parametrize(
    ("replies", "error"),
    [
        ([problem(429, "overloaded")], Overloaded),
        ([HANG_UP, problem(429, "overloaded")], OutcomeUnknown),
        ([HANG_UP, problem(401, "unauthorized")], OutcomeUnknown),
        ([HANG_UP, problem(409, "key_conflict")], KeyConflict),
    ],
)
@pytest.mark.parametrize("wait", [None, 600])
async def test_a_refusal_does_not_settle_an_earlier_request(replies, error, wait):
    with scripted(*replies) as (url, _):
        async with client(url) as rt:
            with pytest.raises(error):
                await rt.submit(INTENT, wait=wait)


@pytest.mark.parametrize(
    ("replies", "methods", "state"),
    [
        ([FILLED], ["PUT"], ("filled", False)),
        ([HANG_UP, FILLED], ["PUT", "PUT"], ("filled", False)),
        ([WORKING, WORKING, HANG_UP, FILLED], ["PUT", "GET", "GET", "GET"], ("filled", True)),
        ([WORKING, problem(401, "unauthorized")], ["PUT", "GET"], ("working", True)),
    ],
    ids=["one request", "lost reply", "long wait", "refused once recorded"],
)
async def test_a_submit_that_waits(replies, methods, state):
    with scripted(*replies) as (url, seen):
        async with client(url, timeout=100) as rt:
            status = await rt.submit(INTENT, wait=600)
    assert (status.state, status.repeat) == state
    assert [request[:2] for request in seen] == [(one, "/v1/accounts/main/intents/k-1?wait=50.000") for one in methods]


async def test_a_bad_wait_is_refused_before_anything_is_sent():
    with scripted(FILLED) as (url, seen):
        async with client(url) as rt:
            for wait in ("soon", float("nan"), True):
                with pytest.raises(InvalidInput, match="wait"):
                    await rt.submit(INTENT, wait=wait)
    assert not seen


async def test_a_requeue_is_never_sent_twice():
    with scripted(problem(503, "standby")) as (standby, _), scripted(FILLED, HANG_UP) as (url, seen):
        async with client([standby, url]) as rt:
            with pytest.raises(OutcomeUnknown, match="read its status"):
                await rt.requeue("k-1")
    assert [request[0] for request in seen] == ["GET", "POST"]


async def test_events_resume_after_the_last_whole_one():
    def sent(*numbers):
        return b"".join(
            b":\n\ndata: %b\n\n" % msgspec.json.encode(Event(n, 0, None, Asked("halt", "me"))) for n in numbers
        )

    with scripted((200, sent(1, 2, 3)[:-9]), problem(503, "standby"), (200, sent(2, 3, 4))) as (url, seen):
        async with client(url) as rt:
            feed = rt.events()
            with anyio.fail_after(60):
                heard = [(await anext(feed)).seq for _ in range(4)]
            await feed.aclose()
    assert heard == [1, 2, 3, 4]
    assert [request[1].rpartition("=")[2] for request in seen] == ["0", "2", "2"]
