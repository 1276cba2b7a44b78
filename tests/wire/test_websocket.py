import base64
import hashlib
import logging
import ssl

import anyio
import httpx
import pytest
import trustme

from tests.wire.servers import Http, refusing_port, reply, until, websocket
from tradeonce.actors.errors import LoginNeeded, VenueError
from tradeonce.adapters.secrets import Secret
from tradeonce.adapters.wire.websocket import connect

pytestmark = pytest.mark.anyio

TOKEN = "token-0123456789"


def dial(port, scheme="ws", **options):
    return connect("Broker", httpx.URL(f"{scheme}://127.0.0.1:{port}/?t={TOKEN}"), [Secret("token", TOKEN)], **options)


def deaf(request):
    """Completes the handshake, then answers nothing, not even a ping."""
    digest = hashlib.sha1(f"{request.headers['sec-websocket-key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode())
    accept = base64.b64encode(digest.digest()).decode()
    return reply(101, content_length=None, upgrade="websocket", connection="Upgrade", sec_websocket_accept=accept)


async def test_text_and_binary_arrive_and_the_secret_shows_nowhere(caplog):
    def talk(connection):
        login = connection.recv()
        connection.send(login)
        connection.send(b"\xff")
        connection.close(1008, f"bad {login}")

    caplog.set_level(logging.DEBUG)
    with websocket(talk) as port:
        async with dial(port) as socket:
            await socket.send(TOKEN.encode())
            assert [await socket.receive(), await socket.receive()] == [TOKEN.encode(), b"\xff"]
            with pytest.raises(VenueError, match="1008") as ended:
                await socket.receive()
    assert TOKEN not in str(ended.value)
    assert not [record for record in caplog.records if record.name != "websockets.server" and TOKEN in record.message]


async def test_a_dead_link_is_noticed():
    with Http(deaf, then_ignore=True) as server:
        async with dial(server.port, ping_every=0.05) as socket:
            with pytest.raises(VenueError, match="ping"):
                await socket.receive()


async def test_cancelling_closes_the_socket():
    with Http(deaf, then_ignore=True) as server:
        with anyio.CancelScope() as scope:
            async with dial(server.port) as socket:
                scope.cancel()
                await socket.receive()
        await until(lambda: server.closed)
    assert scope.cancelled_caught


async def test_a_redirect_is_not_followed():
    with Http(reply(404)) as other, Http(reply(307, location=f"ws://127.0.0.1:{other.port}/")) as server:
        with pytest.raises(VenueError, match="307"):
            await dial(server.port).__aenter__()
        assert not other.accepted


async def test_failures_to_connect_are_venue_errors():
    with Http(reply(401)) as server, pytest.raises(LoginNeeded):
        await dial(server.port).__aenter__()
    with refusing_port() as port, pytest.raises(VenueError, match="could not be opened"):
        await dial(port).__aenter__()


async def test_tls_is_verified(tmp_path, monkeypatch):
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with websocket(lambda connection: connection.send("hello"), ssl=context) as port:
        with pytest.raises(VenueError, match="certificate"):
            await dial(port, "wss").__aenter__()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        async with dial(port, "wss") as socket:
            assert await socket.receive() == b"hello"
