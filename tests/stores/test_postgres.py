"""Leases, fencing, broken links and unsafe settings, against a real PostgreSQL."""

import sys
import traceback
from contextlib import AsyncExitStack

import anyio
import pytest

from tests.rig import buy, settle
from tests.stores.cluster import PASSWORD
from tests.stores.helpers import opened, trade
from tradeonce import JournalError, JournalInUse, Refused, Runtime
from tradeonce.actors.store import Batch
from tradeonce.actors.venue import Outcome, Result
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.stores import JournalUnreachable, store_for, upkeep

pytestmark = pytest.mark.anyio

EXPIRE = "UPDATE writer SET expires = now() - interval '1 hour'"


@pytest.fixture
def url(cluster, name):
    return cluster.url(name, lease=120)


@pytest.fixture
def proxied(cluster, name, proxy):
    return cluster.url(name, proxy.port, lease=120, sslmode="disable")


@pytest.fixture
def clock(cluster, monkeypatch):
    """Stands in for the clocks that a lease reads."""

    class Clock:
        steady = wall = 0.0

        def monotonic(self):
            return self.steady

        def time(self):
            return self.wall

    monkeypatch.setattr("tradeonce.adapters.stores.postgres.lease.time", clock := Clock())
    return clock


async def test_d1_a_fenced_writer_commits_nothing_and_may_not_send(cluster, name, url):
    async with opened(url) as old:
        cluster.sql(EXPIRE, name)
        async with opened(url) as new:
            with pytest.raises(JournalInUse, match="taken over"):
                await old.commit(Batch(facts={"old": "1"}))
            assert (old.may_send(), new.may_send()) == (False, True)
            await old.close()
            await new.commit(Batch(facts={"new": "1"}))
            assert (await new.recover()).facts == {"new": "1"}


@pytest.mark.parametrize("hand", ["steady", "wall"])
async def test_sending_stops_before_the_lease_ends_and_for_good(cluster, name, url, clock, hand):
    async with opened(url) as store:
        setattr(clock, hand, 99)
        assert store.may_send()
        await store.commit(Batch())
        setattr(clock, hand, 198)
        assert store.may_send()
        setattr(clock, hand, 208)
        assert not store.may_send()
        setattr(clock, hand, 99)
        with pytest.raises(JournalInUse, match="not renewed"):
            await store.commit(Batch(facts={"a": "1"}))
        assert not store.may_send()
    assert cluster.sql("SELECT * FROM facts", name) == []


async def test_a_late_reply_does_not_renew_the_lease(proxy, proxied, clock):
    async with opened(proxied) as store:
        proxy.flowing.clear()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(store.commit, Batch())
            await anyio.wait_all_tasks_blocked()
            clock.steady = 109
            proxy.flowing.set()
        assert not store.may_send()


async def test_an_idle_leader_renews_and_stops_once_fenced(cluster, name, url):
    async def lead():
        async with Runtime(url, Paper()) as rt:
            first = cluster.sql("SELECT expires FROM writer", name)
            while cluster.sql("SELECT expires FROM writer", name) == first:
                await anyio.sleep(0.1)
            cluster.sql("UPDATE writer SET epoch = epoch + 1", name)
            await rt.stopped()

    with anyio.fail_after(60), pytest.raises(JournalInUse, match="taken over"):
        await lead()


async def test_a_commit_on_a_silent_link_ends_with_the_lease(proxy, proxied, clock):
    async with opened(proxied) as store:
        proxy.flowing.clear()
        clock.steady = 107.9
        async with anyio.create_task_group() as tasks:

            async def run_out():
                await anyio.wait_all_tasks_blocked()
                clock.steady = 108

            tasks.start_soon(run_out)
            with pytest.raises(JournalInUse, match="not renewed"):
                await store.commit(Batch(facts={"a": "1"}))


@pytest.mark.parametrize("fault", ["request_lost", "reply_lost", "request_late"])
async def test_a_commit_in_doubt_is_settled_and_stored_once(proxy, proxied, fault):
    async with opened(proxied) as store:
        proxy.trap(b"in-doubt", fault)
        await store.commit(Batch(facts={"in-doubt": "1"}, client_ids=[("c", 1)]))
        assert proxy.sprung.is_set()
        assert (await store.recover()).facts == {"in-doubt": "1"}
        await store.commit(Batch(facts={"in-doubt": "2"}))
        if fault == "request_late":
            assert b"SELECT 0" in proxy.deliver_late()
        assert (await store.recover()).facts == {"in-doubt": "2"}
        assert store.may_send()


async def test_a_commit_frozen_half_way_neither_blocks_a_takeover_nor_lands_after_it(
    cluster, name, url, proxy, proxied
):
    async with opened(proxied) as old:
        proxy.trap(b"frozen", "half_sent")
        await old.commit(Batch(facts={"frozen": "1"}))
        cluster.sql(f"SET lock_timeout = '10s'; DELETE FROM facts; {EXPIRE}", name)
        async with opened(url) as new:
            assert b"SELECT 0" in proxy.deliver_late()
            assert (await new.recover()).facts == {}


async def test_an_order_that_a_frozen_leader_sends_on_waking_is_not_doubled(cluster, name, url, proxy, proxied):
    paper, frozen, wake, sent = Paper(), anyio.Event(), anyio.Event(), anyio.Event()

    class Frozen(Paper):
        async def submit(self, ticket, request):
            with anyio.CancelScope(shield=True):
                frozen.set()
                await wake.wait()
                outcome = await super().submit(ticket, request)
                sent.set()
                return outcome

    async def old_leader():
        with pytest.raises(JournalInUse):
            await trade(proxied, Frozen(paper.broker), "a")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(old_leader)
        await frozen.wait()
        proxy.flowing.clear()
        cluster.sql(f"{EXPIRE}, epoch = epoch + 1", name)
        try:
            async with Runtime(url, paper) as rt:
                for outcome in ("not_placed", "cancelled"):
                    with pytest.raises(Refused, match=r"earlier leader at 127\.0\.0\.1"):
                        await rt.resolve("a", outcome)
                assert (await settle(rt, buy("a", limit_price=90), timeout=0.5)).state == "unknown"
                assert (await settle(rt, buy("fresh", limit_price=90))).state == "denied"
                assert paper.broker.orders == []
                wake.set()
                await sent.wait()
                assert (await rt.wait("a", timeout=60)).state == "filled"
        finally:
            wake.set()
            proxy.flowing.set()
    assert len(paper.broker.orders) == 1


async def test_an_earlier_leader_is_named_until_its_connection_has_gone(cluster, name, url, monkeypatch):
    monkeypatch.setattr("tradeonce.adapters.stores.postgres.store._LAST_SEND_SHOWS", 0.1)
    async with opened(url) as old, opened(cluster.url(f"{name}b", lease=120)) as unrelated:
        cluster.sql(EXPIRE, name)
        async with opened(url) as new, anyio.create_task_group() as tasks:
            assert (old.predecessor, unrelated.predecessor) == (None, None)
            assert "may be frozen" in new.predecessor
            tasks.start_soon(new.watch, print)
            await old.close()
            with anyio.fail_after(60):
                while new.predecessor:
                    await anyio.sleep(0.05)
            tasks.cancel_scope.cancel()


async def test_a_leader_leaves_an_unknown_order_to_its_standby_without_waiting(cluster, name, url, monkeypatch):
    class Silent(Paper):
        async def submit(self, ticket, request):
            return Outcome(Result.UNKNOWN)

    monkeypatch.setattr("tradeonce.adapters.stores.postgres.store._GLANCE", 60)
    store = store_for(url, name)
    async with Runtime(store, Silent(), drain_timeout=60, investigation_window=50) as rt:
        await rt.submit(buy("a", limit_price=90))
        assert not await store.has_standby()
        cluster.sql("INSERT INTO standbys VALUES ('another', 0, now(), now() + interval '1 hour')", name)
    assert [(status.key, status.orders[0].unresolved) for status in rt.left_unknown] == [("a", False)]


async def test_a_lease_that_is_nearly_over_is_waited_out(cluster, name, url):
    async with opened(url):
        cluster.sql("UPDATE writer SET expires = now() + interval '0.5 s'", name)
        async with opened(url) as new:
            assert new.may_send()


@pytest.mark.parametrize(
    ("change", "behind"),
    [
        ("SET ROLE trader; ALTER TABLE writer RENAME TO dumped; CREATE TABLE writer AS TABLE dumped", True),
        ("UPDATE writer SET started = '2001-01-01'", True),
        ("UPDATE writer SET started = '2001-01-01', written = '2002-01-01'", False),
    ],
    ids=["pg_restore", "failover", "restart"],
)
async def test_a_journal_that_the_database_copied_may_be_behind(cluster, name, url, change, behind):
    async with opened(url):
        pass
    cluster.sql(change, name)
    for expected in (behind, False):
        async with opened(url) as store:
            assert store.may_be_behind is expected


async def test_a_renamed_account_is_refused_an_empty_journal(cluster, name):
    class Real(Paper):
        name = "real"

    url, old, new, venue = cluster.url(lease=120), f"{name}a", f"{name}b", Real(account=name)
    await trade(store_for(url, old), venue, "a")
    assert f"journal={old}" in (await upkeep.check(store_for(url, new), f"real {name}")).problems[0]
    with pytest.raises(JournalError, match=f"put journal={old} in the URL"):
        await trade(store_for(url, new), venue, "a")
    await trade(store_for(f"{url}&journal={old}", new), venue, "a")
    assert len(venue.broker.orders) == 1
    await trade(store_for(url, f"{name}c"), Real(account=f"not {name}"))
    await trade(store_for(url, new, beside=[old]), venue)
    await trade(store_for(f"{url}&journal={name}d", new), venue)


async def test_a_leader_outlives_a_restart_of_the_database_within_its_lease(cluster, url):
    async with Runtime(url, paper := Paper()) as rt:
        await settle(rt, buy("a", limit_price=90), timeout=60)
        cluster.stop()
        try:
            with pytest.raises(JournalUnreachable):
                await trade(url, paper)
        finally:
            cluster.start()
        await settle(rt, buy("b", limit_price=90), timeout=60)
        assert [status.state for status in await rt.intents()] == ["filled", "filled"]
    assert len(paper.broker.orders) == 2


async def test_a_database_that_lost_commits_stops_the_writer(cluster, name, url):
    async with opened(url) as store:
        cluster.sql("UPDATE writer SET commits = commits - 1", name)
        with pytest.raises(JournalError, match="lost commits"):
            await store.commit(Batch(facts={"a": "1"}))
        assert not store.may_send()


async def test_of_many_that_start_together_one_leads(url):
    stores, won = [store_for(url) for _ in range(5)], []

    async def contend(store):
        try:
            await store.open()
            won.append(store)
        except JournalInUse:
            pass

    async with anyio.create_task_group() as tasks:
        for store in stores:
            tasks.start_soon(contend, store)
    for store in stores:
        await store.close()
    assert len(won) == 1


async def test_accounts_on_one_url_are_apart_and_spread_over_daemons(cluster, name, monkeypatch):
    from tradeonce.adapters.stores.postgres import store as module

    monkeypatch.setattr(module, "SETTLED_AFTER", 0.1)
    url, accounts, busy, idle = cluster.url(lease=120), [f"{name}a", f"{name}b"], module.Share(), module.Share()

    def store(account, share):
        store = store_for(url, account)
        store.share = share
        return store

    async def lead(account, task_status):
        try:
            async with Runtime(store(account, busy), Paper(account=account)) as rt:
                task_status.started()
                await rt.stopped()
        except JournalInUse as error:
            stops.append(str(error))

    stops = []
    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks, AsyncExitStack() as stack:
            for account in accounts:
                await tasks.start(lead, account)
            standby = store(accounts[0], idle)
            stack.push_async_callback(standby.close)
            while not standby.may_send():
                try:
                    await standby.open()
                except JournalInUse:
                    await standby.close()
                    await anyio.sleep(0.05)
            assert (busy.leading, idle.leading) == ({accounts[1]}, {accounts[0]})
            tasks.cancel_scope.cancel()
    assert ["handed to" in stop for stop in stops] == [True]


@pytest.mark.parametrize("setting", ["fsync", "synchronous_commit"])
async def test_a_setting_that_is_not_durable_is_refused_even_when_made_later(cluster, url, setting):
    async def configure(statement, value):
        cluster.sql(statement)
        cluster.sql("SELECT pg_reload_conf()")
        while cluster.sql(f"SHOW {setting}") != [(value,)]:
            await anyio.sleep(0.01)

    try:
        async with opened(url) as store:
            await configure(f"ALTER SYSTEM SET {setting} = off", "off")
            with pytest.raises(JournalError, match=f"{setting} is off"):
                await store.commit(Batch(facts={"a": "1"}))
        with pytest.raises(JournalError, match=f"{setting} is off"):
            await trade(url, Paper())
        assert [setting in problem for problem in (await upkeep.check(store_for(url))).problems] == [True]
    finally:
        await configure("ALTER SYSTEM RESET ALL", "on")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("ALTER TABLE orders SET UNLOGGED", "UNLOGGED"),
        ("UPDATE writer SET format = 99", "version 99, newer"),
        ("DROP TABLE writer", "not a tradeonce journal"),
    ],
)
async def test_a_journal_that_cannot_be_trusted_is_refused(cluster, name, url, change, cause):
    await trade(url, paper := Paper())
    cluster.sql(change, name)
    with pytest.raises(JournalError, match=cause):
        await trade(url, paper, "a")
    assert paper.broker.orders == []


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("postgresql://trader:SECRET@{at}/postgres", "authentication failed"),
        ("postgres://{at}/postgres?user=trader&password=SECRET", "authentication failed"),
        ("postgresql://trader:a@SECRET@{at}/postgres", "percent-encoded"),
        ("postgresql://trader:a/SECRET@{at}/postgres", "percent-encoded"),
        ("postgresql://trader:SECRET%zz@{at}/postgres", "percent-encoded"),
        ("postgresql://trader:SECRET/postgres", "must look like"),
        ("postgresql://trader:SECRET@{at}/postgres?jornal=a", "must look like"),
        ("postgresql://trader:SECRET@{at}/postgres?journal=a'b", "1 to 36 letters"),
        ("postgresql://trader:SECRET@{at}/postgres?lease=0", "from 1 to 600"),
        ("postgresql+psycopg://trader:SECRET@{at}/postgres", "starts with postgresql://"),
        ("postgresql:/trader:SECRET@{at}/postgres", "starts with postgresql://"),
    ],
)
def test_a_bad_url_is_named_without_its_password(cluster, form, cause):
    with pytest.raises(JournalError, match=cause) as refusal:
        anyio.run(trade, form.format(at=f"127.0.0.1:{cluster.port}"), Paper())
    assert not isinstance(refusal.value, JournalUnreachable)
    assert "SECRET" not in "".join(traceback.format_exception(refusal.value))


def test_no_repr_holds_the_password(url):
    store = store_for(url)
    assert PASSWORD not in f"{store} {store!r} {vars(store)}"


def test_without_psycopg_the_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "tradeonce.adapters.stores.postgres.address", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(JournalError, match=r"tradeonce\[postgres\]"):
        store_for("postgresql://127.0.0.1/trading")
