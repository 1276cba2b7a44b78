import json
import logging
import signal

import anyio
import httpx
import pytest

from tests.daemon.rig import FILLING
from tradeonce import Runtime
from tradeonce.adapters.paper import Paper
from tradeonce.daemon import server

pytestmark = pytest.mark.anyio


def process_state():
    return signal.getsignal(signal.SIGTERM), list(logging.getLogger().handlers), logging.getLogger().level


async def test_an_operator_reaches_an_embedded_runtime(tmp_path):
    before, venue = process_state(), Paper()
    venue.broker.faults.every(1, "event_repeated")
    async with (
        Runtime(tmp_path / "j.db", venue, listen="127.0.0.1:0", token="t") as rt,
        httpx.AsyncClient(base_url=f"{rt.url}/v1/accounts/main", trust_env=False, timeout=60) as http,
    ):
        assert (await http.get("/book")).status_code == 401
        http.headers["authorization"] = "Bearer t"
        async with http.stream("GET", "/events") as feed:
            assert (await http.put("/intents/k", json=FILLING)).status_code == 201
            assert (await rt.wait("k")).state == "filled"
            assert b'"key":"k"' in await first_event(feed)
        assert (await http.post("/halt")).status_code == 204
        assert (await rt.book()).halted
        metrics = (await http.get(f"{rt.url}/metrics")).text
        assert 'tradeonce_submissions_total{account="main"} 1.0' in metrics
        assert 'tradeonce_duplicate_executions_total{account="main"} 0.0' not in metrics
        assert process_state() == before
    assert venue.broker.positions == {"AAPL": 1}
    with pytest.raises(OSError, match="connection attempts failed"):
        await anyio.connect_tcp("127.0.0.1", httpx.URL(rt.url).port)


async def first_event(feed):
    data = b""
    async for data in feed.stream:
        if b"data:" in data:
            break
    return data


async def test_cancelling_the_block_frees_the_journal(tmp_path):
    for _ in range(2):
        with anyio.CancelScope() as scope:
            async with Runtime(tmp_path / "j.db", Paper(), listen="127.0.0.1:0", token="t"):
                scope.cancel()
                await anyio.sleep_forever()
        assert scope.cancelled_caught


async def test_connections_are_bounded_and_half_a_request_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "MOST_CONNECTIONS", 1)
    head = (
        b"PUT /v1/accounts/main/intents/k HTTP/1.1\r\nhost: h\r\nauthorization: Bearer t\r\ncontent-length: 999\r\n\r\n"
    )
    async with Runtime(tmp_path / "j.db", Paper(), listen="127.0.0.1:0", token="t") as rt:
        address = "127.0.0.1", httpx.URL(rt.url).port
        async with await anyio.connect_tcp(*address) as first, await anyio.connect_tcp(*address) as second:
            assert (await second.receive()).startswith(b"HTTP/1.1 429")
            await first.send(head + json.dumps(FILLING).encode())
            monkeypatch.setattr(server, "REQUEST_TIMEOUT", 0.1)
            with pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)):
                await first.receive()
        assert await rt.intents() == []
