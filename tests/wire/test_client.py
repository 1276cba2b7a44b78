import gzip
import json
import socket
import ssl
from contextlib import asynccontextmanager

import anyio
import httpx
import pytest
import trustme

from tests.wire.servers import HANG_UP, RESET, SILENCE, Http, refusing_port, reply, until
from tradeonce.actors.errors import LoginNeeded, VenueError
from tradeonce.actors.pacer import Pacer
from tradeonce.actors.venue import Outcome, Result
from tradeonce.adapters.secrets import Secret
from tradeonce.adapters.wire import address, transport
from tradeonce.adapters.wire.client import Client

pytestmark = pytest.mark.anyio

TOKEN = "token-0123456789"
ONE = {"requests": 1}


class Venue(Client):
    def headers(self):
        return {"authorization": self.secrets[0].reveal()}

    async def post(self):
        return await self.command(
            "POST", "/orders", b"{}", lambda r: Outcome(Result.ACCEPTED) if r.status == 200 else None
        )

    async def book(self, target="/book"):
        return await self.read(target, ONE, json.loads, "the book")


@asynccontextmanager
async def client(url, source=TOKEN, timeout=60):
    venue = Venue("Broker", httpx.URL(url), Pacer(requests=(1000, 60)), [Secret("token", source)], timeout=timeout)
    async with venue.opened():
        yield venue


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize(
    "answer",
    [
        HANG_UP,
        RESET,
        reply(307, location="/elsewhere"),
        reply(504, b"timeout"),
        reply(503, retry_after=0),
        (b"not http\r\n\r\n", HANG_UP),
        (reply(200, b"{", content_length=50), HANG_UP),
        (reply(200, b"{", content_length=50), RESET),
        reply(200, b"not gzip", content_encoding="gzip"),
    ],
    ids=["hang-up", "reset", "307", "504", "503", "noise", "cut short", "reset in the body", "bad gzip"],
)
async def test_a_post_that_goes_wrong_is_sent_once_and_unknown(answer, warm):
    with Http(lambda request: answer if request.method == "POST" else reply(200, {})) as server:
        async with client(server.url) as venue:
            if warm:
                await venue.book()
            assert (await venue.post()).result is Result.UNKNOWN
            assert await venue.book() == {}
    assert [(seen.path, seen.body) for seen in server.seen if seen.method == "POST"] == [("/orders", b"{}")]
    assert len(server.seen) == 2 + warm


async def test_a_stalled_tls_handshake_is_not_sent(monkeypatch):
    monkeypatch.setattr(transport, "CONNECT_TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        async with client(f"https://127.0.0.1:{mute.getsockname()[1]}") as venue:
            assert (await venue.post()).result is Result.NOT_SENT


async def test_a_refused_connection_is_not_sent():
    with refusing_port() as port:
        async with client(f"http://127.0.0.1:{port}") as venue:
            assert (await venue.post()).result is Result.NOT_SENT
            with pytest.raises(VenueError, match="could not be read") as failure:
                await venue.book("/book?signature=abcdef")
    assert "abcdef" not in str(failure.value)


@pytest.mark.parametrize("answer", [SILENCE, reply(200, b"{", content_length=50)], ids=["no head", "half a body"])
async def test_a_silent_server_times_out(answer):
    with Http(answer) as server:
        async with client(server.url, timeout=0.3) as venue:
            # On a loaded machine the connection itself can be late, and then nothing was sent.
            while (outcome := await venue.post()).result is Result.NOT_SENT:
                assert not server.seen
    assert (outcome.result, outcome.code) == (Result.UNKNOWN, "no_reply")


@pytest.mark.parametrize("answer", [SILENCE, reply(200, b"{", content_length=50)], ids=["no head", "half a body"])
async def test_cancelled_requests_give_their_connections_back(answer):
    with Http(answer) as server:
        async with client(server.url) as venue:
            async with anyio.create_task_group() as tasks:
                for _ in range(20):
                    tasks.start_soon(venue.post)
                await until(lambda: len(server.seen) == 20)
                await anyio.sleep(0.05)
                tasks.cancel_scope.cancel()
            await until(lambda: len(server.closed) == len(server.accepted))
            server.answer = reply(200, {})
            assert (await venue.post()).result is Result.ACCEPTED
    assert len(server.seen) == 21


async def test_connections_are_reused_and_closed_on_leaving(monkeypatch):
    monkeypatch.setattr(transport, "IDLE_LOOPBACK", 600)
    with Http(reply(200, {"a": 1})) as server:
        async with client(server.url) as venue:
            for _ in range(30):
                assert await venue.book() == {"a": 1}
        assert len(server.accepted) < 10
        await until(lambda: len(server.closed) == len(server.accepted))
        assert (await venue.post()).result is Result.NOT_SENT
        async with venue.opened():
            assert await venue.book() == {"a": 1}


async def test_an_idle_connection_is_retired(monkeypatch):
    monkeypatch.setattr(transport, "IDLE_LOOPBACK", 0.05)
    with Http(reply(200, {})) as server:
        async with client(server.url) as venue:
            await venue.book()
            await until(lambda: server.closed)


@pytest.mark.parametrize(("trusted", "name"), [(True, "127.0.0.1"), (False, "127.0.0.1"), (True, "other.test")])
async def test_tls_is_verified_against_the_system_store(trusted, name, tmp_path, monkeypatch):
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Http(reply(200), context) as server:
        async with client(server.url) as venue:
            outcome = await venue.post()
    good = trusted and name == "127.0.0.1"
    assert (outcome.result, len(server.seen)) == ((Result.ACCEPTED, 1) if good else (Result.NOT_SENT, 0))


async def test_a_proxy_is_used_but_never_for_loopback(monkeypatch):
    with Http(reply(200)) as server, Http((reply(502), HANG_UP)) as proxy:
        for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
            for spelling in (name, name.upper()):
                monkeypatch.setenv(spelling, "" if name == "no_proxy" else proxy.url)
        async with client(server.url) as venue:
            assert (await venue.post()).result is Result.ACCEPTED
        assert not proxy.accepted
        monkeypatch.setattr(address, "is_loopback", lambda url: False)
        async with client(f"https://127.0.0.1:{server.port}") as venue:
            assert (await venue.post()).result is Result.NOT_SENT
    assert [(seen.method, "authorization" in seen.headers) for seen in proxy.seen] == [("CONNECT", False)]


@pytest.mark.parametrize("packed", [False, True])
async def test_a_huge_reply_is_refused(packed):
    body = b" " * (transport.LARGEST_REPLY + 1)
    with Http(reply(200, gzip.compress(body, 1), content_encoding="gzip") if packed else reply(200, body)) as server:
        async with client(server.url) as venue:
            with pytest.raises(VenueError, match="larger than"):
                await venue.book()


@pytest.mark.parametrize(
    "answer",
    [
        reply(200, gzip.compress(b"[1]"), content_encoding="gzip"),
        reply(200, b"1\r\n[\r\n2\r\n1]\r\n0\r\n\r\n", content_length=None, transfer_encoding="chunked"),
        (reply(200, b"[1]", content_length=None), HANG_UP),
        reply(200, b"[1]", note="café", date="yesterday").replace("é".encode(), b"\xff"),
    ],
    ids=["gzip", "chunked", "until close", "odd headers"],
)
async def test_every_way_of_sending_a_body_is_read(answer):
    with Http(answer) as server:
        async with client(server.url) as venue:
            assert await venue.book("/a%2Fb:c?d=e%26f") == [1]
            assert venue.pacer.headroom() == {"requests": 0.999}
    assert server.seen[0].target == "/a%2Fb:c?d=e%26f"


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("120", 120), ("Mon, 04 Jan 2021 10:03:20 GMT", 200), ("1e99", 300), ("-4", 0), ("nan", None), (None, None)],
)
async def test_a_429_pauses_the_pacer(value, seconds):
    with Http(reply(429, retry_after=value, date="Mon, 04 Jan 2021 10:00:00 GMT")) as server:
        async with client(server.url) as venue:
            outcome = await venue.post()
            assert (outcome.result, outcome.retry_after) == (Result.THROTTLED, seconds)
            assert (seconds or 0) - 60 <= venue.pacer.wait(ONE, 1) <= (seconds or 0.5)


async def test_a_refused_secret_is_read_again_and_never_shown(tmp_path):
    file = tmp_path / "token"
    file.write_text(TOKEN)

    def answer(request):
        token = request.headers["authorization"]
        return reply(200, {}) if token == "rotated-token" else reply(401, {"got": token, "account_number": "PA123"})

    with Http(answer) as server:
        async with client(server.url, f"file:{file}") as venue:
            with pytest.raises(LoginNeeded) as refusal:
                await venue.book()
            outcome = await venue.post()
            file.write_text("rotated-token\n")
            assert await venue.book() == {}
    assert (outcome.result, outcome.code) == (Result.REJECTED, "login_needed")
    for shown in (str(refusal.value), repr(outcome)):
        assert "401" in shown
        assert TOKEN not in shown
        assert "PA123" not in shown
