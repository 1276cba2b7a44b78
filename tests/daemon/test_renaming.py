"""An account's default journal is named after it, so a new name must not mean a new journal."""

import sqlite3
from contextlib import closing

import pytest

from tests.daemon.rig import FILLING, TOKENS, Daemon, alpaca, until
from tradeonce import Intent, JournalError, Runtime
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving
from tradeonce.daemon.config import load


@pytest.fixture
def server():
    with serving(Broker(prices={"AAPL": 100}), key="the-key", secret="the-broker-secret") as server:
        yield server


def placed(server):
    with server.locked() as broker:
        return len(broker.orders)


@pytest.fixture
def submit(tmp_path):
    async def submit(config, name):
        (path := tmp_path / "tradeonce.toml").write_text(config + TOKENS)
        account = load(path).accounts[name]
        async with Runtime(account.store(), account.make_venue(), request_timeout=60, start_timeout=60) as rt:
            await rt.submit(Intent(key="once", **FILLING))
            await rt.wait("once", 60)

    return submit


def test_a_renamed_account_is_refused_until_it_names_its_journal(server, tmp_path):
    with Daemon(tmp_path, alpaca("main", server.url) + TOKENS) as daemon:
        until(daemon.ready)
        assert daemon.call("PUT", "/intents/once", FILLING).status_code == 201
        daemon.reload(alpaca("stocks", server.url) + TOKENS)
        until(lambda: "already has one" in daemon.log)
        assert daemon.call("PUT", "/intents/once", FILLING, account="stocks").status_code == 503
        daemon.reload(alpaca("stocks", server.url, journal="main.db") + TOKENS)
        until(lambda: daemon.ready("stocks"))
        assert daemon.call("PUT", "/intents/once", FILLING, account="stocks").status_code == 200
    assert placed(server) == 1


@pytest.mark.anyio
@pytest.mark.parametrize("old", ["main.db", "orders.sqlite"])
@pytest.mark.parametrize("name_reused", [False, True])
async def test_a_new_default_journal_is_refused_beside_the_accounts_old_one(server, submit, old, name_reused):
    await submit(alpaca("main", server.url, journal=old), "main")
    config = alpaca("stocks", server.url) + (alpaca("main", server.url, key="another") if name_reused else "")
    for _ in range(2):
        with pytest.raises(JournalError, match=f'journal = "{old}" to carry on .* journal = "stocks.db" to start'):
            await submit(config, "stocks")
    assert placed(server) == 1
    await submit(alpaca("stocks", server.url, journal="stocks.db"), "stocks")
    assert placed(server) == 2


@pytest.mark.anyio
async def test_other_files_and_accounts_do_not_stop_a_new_journal(server, submit, tmp_path):
    (tmp_path / "notes.db").write_text("not a database" * 100)
    (tmp_path / "folder.db").mkdir()
    (tmp_path / "poetry.lock").touch()
    with closing(sqlite3.connect(tmp_path / "prices.db")) as database:
        database.execute("CREATE TABLE facts (name, body)")
    await submit('[accounts.play]\nvenue = "paper"\nprices = { AAPL = 100 }\n', "play")
    for name in ("one", "two"):
        await submit(alpaca("one", server.url) + alpaca("two", server.url), name)
    assert placed(server) == 2
