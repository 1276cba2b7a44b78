import inspect
from decimal import Decimal
from itertools import islice
from uuid import uuid4

import anyio
import pytest
import trustme

from bench.processes import Served
from tests.client.daemons import TOKEN, daemon_at, dead_address
from tradeonce import Intent, InvalidInput, KeyConflict, Limits, NotRunning, Runtime, Status, UnknownKey
from tradeonce.actors.forms.terms import Target
from tradeonce.adapters.paper import Paper
from tradeonce.client import BlockingClient, BlockingRuntime, Client, Unreachable
from tradeonce.routes import ROUTES, Forbidden, Unauthorized


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with daemon_at(tmp_path_factory.mktemp("client"), "127.0.0.1:0") as daemon:
        yield daemon


def buy(key, symbol="SA", quantity=5, **terms):
    return Intent(key=key, symbol=symbol, side="buy", quantity=quantity, **terms)


@pytest.mark.parametrize("kind", [Client, BlockingClient, BlockingRuntime])
def test_every_call_has_the_runtimes_parameters(kind):
    def parameters(call):
        return [name for name in inspect.signature(call).parameters if name != "caller"]

    for name in (*ROUTES, "wait"):
        assert parameters(getattr(kind, name)) == parameters(getattr(Runtime, name)), name


@pytest.mark.anyio
async def test_calls_give_the_runtimes_types_and_errors(daemon):
    key = f"a/b c?d#%2F é {uuid4()}"
    with dead_address() as dead:
        async with Client([dead, daemon.url], token=TOKEN) as rt:
            assert not (await rt.submit(buy(key, limit_price=90))).repeat
            assert (await rt.submit(buy(key, limit_price=90))).repeat
            with pytest.raises(KeyConflict):
                await rt.submit(buy(key))
            with pytest.raises(UnknownKey):
                await rt.status("nobody's")
            with pytest.raises(InvalidInput, match="finite"):
                await rt.replace(key, revision=1, quantity=6, limit_price=float("nan"))
            assert not (await rt.wait(key, timeout=0.05)).final
            await rt.replace(key, revision=1, limit_price=100.1)
            status = await rt.wait(key)
            assert type(status) is Status
            assert (status.state, status.filled, status.intent.limit_price) == ("filled", 5, Decimal("100.1"))
            assert status.key in [one.key for one in await rt.intents(state="filled", symbol="SA")]
            assert (await rt.history(key))[0].record.intent == buy(key, limit_price=90)
            assert await rt.prices("SA") == {"SA": 100}
            assert await rt.market_open() is True
            assert (await rt.book()).positions["SA"] >= 5


def test_forms_and_controls_through_the_blocking_client(daemon):
    with BlockingClient(daemon.url, token=TOKEN) as rt:
        target = Target(key="hold", symbol="SB", quantity=7)
        assert [order.intent.quantity for order in rt.preview(target).orders] == [7]
        status = rt.submit(target, wait=60)
        assert (status.state, status.form, status.repeat) == ("filled", target, False)
        assert rt.wait("hold") == status
        assert [child.filled for child in rt.children("hold")] == [7]
        rt.halt(reason="lunch")
        assert rt.submit(buy("halted", "SC")).code == "halted"
        rt.resume()
        rt.requeue("halted")
        assert rt.wait("halted").state == "filled"
        rt.flatten("out", "SB")
        assert rt.wait("out").state == "filled"
        assert [event.seq for event in islice(rt.events(after=2), 3)] == [3, 4, 5]
    assert not daemon.broker.positions.get("SB")


def test_tokens(daemon):
    with BlockingClient(daemon.url, token="wrong-secret") as rt, pytest.raises(Unauthorized):
        rt.book()
    with BlockingClient(daemon.url, token="a-reader-token") as rt, pytest.raises(Forbidden):
        rt.submit(buy("read-only"))


def test_this_machines_token_is_not_offered_to_another(tmp_path, monkeypatch):
    monkeypatch.delenv("TRADEONCE_TOKEN", raising=False)
    (tmp_path / "token").write_text("local-secret")
    monkeypatch.setattr("tradeonce.daemon.places.token_file", lambda: tmp_path / "token")
    Client("http://127.0.0.1:8650")
    with pytest.raises(InvalidInput, match="no token"):
        Client("https://daemon.invalid")
    with pytest.raises(InvalidInput, match="unencrypted"):
        Client("http://daemon.invalid", token="t")


@pytest.mark.anyio
async def test_the_blocking_runtime_works_where_a_loop_is_running(tmp_path):
    await anyio.lowlevel.checkpoint()
    paper = Paper()
    with BlockingRuntime(tmp_path / "main.db", paper) as rt:
        rt.submit(buy("one", limit_price=10))
        assert rt.wait("one").filled == 5
        rt.set_limits(Limits(max_position=5))
        assert rt.submit(buy("two", limit_price=10)).code == "max_position"
    assert (paper.broker.positions, rt.left_unknown) == ({"SA": 5}, [])
    with pytest.raises(NotRunning):
        rt.book()


def test_an_error_in_the_block_comes_out_bare_and_frees_the_journal(tmp_path):
    paper = Paper()
    with pytest.raises(ZeroDivisionError), BlockingRuntime(tmp_path / "main.db", paper) as rt:
        rt.submit(buy("one", limit_price=10)).quantity / 0
    rt = BlockingRuntime(tmp_path / "main.db", paper).open()
    assert rt.submit(buy("one", limit_price=10)).repeat
    rt.close()


def test_tls_trusts_only_the_authority_given(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    (tmp_path / "d.toml").write_text(
        'listen = "127.0.0.1:0"\ntls = { certificate = "own.pem", key = "own.pem" }\n'
        f'accounts.main.venue = "paper"\ntokens.me = {{ secret = "{TOKEN}", role = "reader" }}\n'
    )
    with Served(tmp_path / "log", "serve", "--config", tmp_path / "d.toml") as daemon:
        with BlockingClient(daemon.url, token=TOKEN, ca=tmp_path / "ca.pem") as rt:
            assert rt.access().role == "reader"
        with BlockingClient(daemon.url, token=TOKEN, retry_for=0) as rt, pytest.raises(Unreachable):
            rt.access()
