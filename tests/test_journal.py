"""What is particular to the SQLite journal, on a real disk and on both back ends."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import anyio
import pytest

from tests.rig import buy, settle
from tests.stores.helpers import opened
from tradeonce import JournalError, JournalInUse, Runtime
from tradeonce.actors.records import Entry
from tradeonce.actors.store import Batch
from tradeonce.adapters.alpaca import Alpaca
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving
from tradeonce.adapters.stores.mark import Mark
from tradeonce.adapters.stores.sqlite import SqliteStore

pytestmark = pytest.mark.anyio

HOLDER = """
import sys, anyio
from tradeonce import Intent, Runtime
from tradeonce.adapters.paper import Paper

async def main():
    async with Runtime(sys.argv[1], Paper()) as rt:
        await rt.submit(Intent(key="a", symbol="AAA", side="buy", quantity=10, limit_price=90))
        await rt.wait("a")
        print("holding", flush=True)
        await anyio.to_thread.run_sync(sys.stdin.read)

anyio.run(main)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "main ?#%é.db"


@pytest.fixture
async def store(path):
    store = SqliteStore(path)
    await store.open()
    yield store
    await store.close()


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


async def trade(path, venue, key="a"):
    async with Runtime(path, venue) as rt:
        return await settle(rt, buy(key, limit_price=90), timeout=60)


@pytest.mark.parametrize("content", [b"x", b"symbol,quantity\nAAA,10\n" * 100, None])
async def test_a_file_that_is_not_a_journal_is_refused_untouched(path, content):
    if content is None:
        sql(path, "CREATE TABLE prices (symbol)")
    else:
        path.write_bytes(content)
    before = path.read_bytes()
    with pytest.raises(JournalError, match="not a tradeonce journal"):
        await trade(path, Paper())
    assert path.read_bytes() == before


@pytest.mark.parametrize(("name", "cause"), [("", "not a file"), ("missing/main.db", "No such file")])
async def test_a_path_that_cannot_be_a_journal_is_refused(tmp_path, name, cause):
    with pytest.raises(JournalError, match=cause):
        await trade(tmp_path / name, Paper())


async def test_a_newer_format_is_refused_untouched(path):
    await trade(path, Paper())
    sql(path, "PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(JournalError, match="version 99, newer"):
        await trade(path, Paper())
    assert path.read_bytes() == before


async def test_a_truncated_journal_is_refused(path):
    await trade(path, paper := Paper())
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(JournalError, match="corrupt"):
        await trade(path, paper)
    assert len(paper.broker.orders) == 1


async def test_d4_another_account_is_refused_and_the_right_one_still_works(path):
    mine, other = Paper(), Paper(account="other")
    await trade(path, mine)
    with pytest.raises(JournalError, match="another broker account"):
        await trade(path, other, "b")
    assert (await trade(path, mine)).state == "filled"
    assert (len(mine.broker.orders), other.broker.orders) == (1, [])


async def test_d1_a_second_runtime_is_refused_under_any_name_and_the_first_trades_on(path):
    paper, link = Paper(), path.with_name("link.db")
    link.symlink_to(path)
    async with Runtime(path, paper) as rt:
        for name in (path, link):
            with pytest.raises(JournalInUse, match="in use"):
                await trade(name, paper, "b")
        assert (await settle(rt, buy("a", limit_price=90), timeout=60)).state == "filled"
    assert len(paper.broker.orders) == 1


async def test_d1_a_second_process_is_refused_until_the_first_is_killed(path):
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        try:
            assert first.stdout.readline() == b"holding\n"
            with pytest.raises(JournalInUse, match="in use"):
                await trade(path, Paper())
        finally:
            first.kill()
    assert (await trade(path, paper := Paper())).state == "filled"
    assert paper.broker.orders == []


async def test_d1_every_commit_checks_the_epoch(store, path):
    sql(path, "UPDATE writer SET epoch = epoch + 1")
    with pytest.raises(JournalInUse, match="taken over"):
        await store.commit(Batch(facts={"a": "1"}))
    assert sql(path, "SELECT * FROM facts") == []


async def test_the_writer_syncs_in_full_and_no_other_connection_can_write(store, path):
    writer = store._connections["writer"]
    for name, value in {"journal_mode": "wal", "synchronous": 2, "fullfsync": 1}.items():
        assert await writer.run(f"PRAGMA {name}") == [(value,)]
    for urgent in (False, True):
        with pytest.raises(JournalError, match="readonly"):
            await store.query("DELETE FROM writer", urgent=urgent)
    assert path.stat().st_mode & 0o077 == 0


async def test_a_key_is_unique_in_the_file(path):
    await trade(path, Paper())
    with pytest.raises(sqlite3.IntegrityError, match="key"):
        sql(path, "INSERT INTO intents SELECT 2, key, symbol, strategy, owner, state, live, body FROM intents")


async def test_recovery_reads_only_what_is_live(path):
    paper = Paper()
    paper.set_price("AAA", 100)
    async with Runtime(path, paper) as rt:
        await settle(rt, buy("resting", limit_price=90), timeout=0)
        await settle(rt, buy("k0", 1), 60)
    sql(path, "UPDATE intents SET body = 'unreadable' WHERE key = 'k0'")
    sql(path, "UPDATE records SET body = 'unreadable'")
    store = SqliteStore(path)
    await store.open()
    recovery = await store.recover()
    await store.close()
    assert [progress.intent.key for progress in recovery.intents] == ["resting"]
    assert recovery.last_number == len(paper.broker.orders) == 2


async def test_no_secret_or_account_number_is_stored(path):
    with serving(Broker(prices={"AAA": 90})) as server:
        venue = Alpaca(key="made-up-key", secret="made-up-secret", url=server.url)
        async with venue.opened():
            account = await venue.account()
        with server.locked() as broker:
            broker.faults.next("error_after")
        venue = Alpaca(key="made-up-key", secret="made-up-secret", url=server.url)
        status = await trade(path, venue)
    stored = b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert status.orders[0].client_id.encode() in stored
    for secret in ("made-up-key", "made-up-secret", account):
        assert secret.encode() not in stored


async def test_a_commit_queued_behind_a_failed_one_is_not_stored(tmp_path):
    path, outcomes = tmp_path / "main.db", {}

    async def commit(name, batch):
        try:
            outcomes[name] = await store.commit(batch)
        except JournalError as error:
            outcomes[name] = str(error)

    async with opened(path) as store:
        await store.commit(Batch(client_ids=[("c", 1)]))
        async with anyio.create_task_group() as tasks:
            await tasks.start(_begin, commit, "first", Batch(client_ids=[("c", 2)]))
            await tasks.start(_begin, commit, "second", Batch(facts={"later": "1"}))
    assert ["UNIQUE" in outcomes[name] for name in ("first", "second")] == [True, True]
    assert sql(path, "SELECT * FROM facts") == []


async def _begin(call, *args, task_status):
    task_status.started()
    await call(*args)


async def test_with_two_commits_under_way_no_order_leaves_before_it_is_stored(tmp_path):
    path, paper, early, depths = tmp_path / "main.db", Paper(), [], [0]

    class Counting(SqliteStore):
        async def commit(self, batch):
            depths.append(depths[-1] + 1)
            await super().commit(batch)
            depths.append(depths[-1] - 1)

    def arrived(request):
        if request.kind == "submit" and not sql(path, f"SELECT 1 FROM orders WHERE client_id = '{request.client_id}'"):
            early.append(request)

    async def caller(name):
        for n in range(4):
            assert (await rt.submit(buy(f"{name}-{n}", 1, limit_price=5), wait=60)).state == "filled"

    paper.broker.on_request, seen = arrived, []
    async with Runtime(Counting(path), paper) as rt:
        rt.observe(lambda entries: seen.extend(event.seq for entry in entries for event in entry.events()))
        async with anyio.create_task_group() as callers:
            for name in range(64):
                callers.start_soon(caller, name)
    assert (max(depths), early, len(paper.broker.orders)) == (2, [], 256)
    assert seen == list(range(seen[0], seen[0] + len(seen)))


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_ctrl_c_before_one_commit_stores_no_later_one(tmp_path, backend):
    class Interrupted(SqliteStore):
        async def commit(self, batch):
            if "first" in batch.facts:
                raise KeyboardInterrupt
            await super().commit(batch)

    async def main():
        async with Runtime(Interrupted(tmp_path / "main.db"), Paper()) as rt:
            await anyio.wait_all_tasks_blocked()
            journal = rt._supervisor.engine.journal
            for name in ("first", "second"):
                journal.set(name, 1)
                journal._split()
            await rt.stopped()

    with pytest.raises((KeyboardInterrupt, BaseExceptionGroup)):
        anyio.run(main, backend=backend)
    assert sql(tmp_path / "main.db", "SELECT * FROM facts WHERE name IN ('first', 'second')") == []


async def test_the_mark_keeps_the_later_of_two_commits_reported_in_reverse(store, path):
    for seq in (2, 1):
        await store.commit(Batch(entries=[Entry(seq, 0.0, 0, None, [])]))
    with closing(Mark(path)) as mark:
        assert mark.seq == 2


async def test_a_read_can_be_cancelled(store):
    with anyio.CancelScope() as scope:
        scope.cancel()
        await store.entries(0, 1)
    assert scope.cancelled_caught
    assert await store.entries(0, 1) == []


OUTLIVES_MAIN = """
import sys, threading, anyio
from tradeonce import Intent, Runtime
from tradeonce.adapters.paper import Paper

async def main():
    async with Runtime(sys.argv[1], Paper()) as rt:
        started.set()
        while threading.main_thread().is_alive():
            await anyio.sleep(0.01)
        print((await rt.submit(Intent(key="a", symbol="AAA", side="buy", quantity=1, limit_price=9), wait=60)).state)

started = threading.Event()
threading.Thread(target=anyio.run, args=[main], kwargs={"backend": sys.argv[2]}).start()
started.wait(60)
"""


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_runtime_on_another_thread_trades_on_after_the_main_one_ends(path, backend):
    done = subprocess.run([sys.executable, "-c", OUTLIVES_MAIN, path, backend], capture_output=True, timeout=120)
    assert done.stdout == b"filled\n", done.stderr
