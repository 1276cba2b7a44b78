"""What every store must do, in both databases and on both back ends."""

import time

import anyio
import pytest

from tests.rig import buy, settle
from tests.stores.helpers import feed, opened, trade
from tradeonce import JournalError, JournalInUse, Runtime
from tradeonce.actors.records import Attempt, Entry, Reply
from tradeonce.actors.store import Batch, Filter
from tradeonce.adapters.paper import Paper

pytestmark = pytest.mark.anyio

ODD = ["it's", 'a"b', "back\\slash", "\\u0000", "?%s$1$$", "Éé😀\u202e", "'); DROP TABLE facts; --", "100%_!"]


def attempts(count):
    records = [
        Attempt("c", 1, "submit", "the request"),
        Reply("c", 1, "submit", "rejected", "code", "why", "the reply"),
    ]
    return [Entry(2 * n, float(n), 1, "k", records) for n in range(1, count + 1)]


async def test_a_key_trades_once_across_restarts_and_the_feed_has_no_gap(journal):
    paper = Paper()
    await trade(journal, paper, "a")
    assert [status.state for status in await trade(journal, paper, "a", "b")] == ["filled", "filled"]
    assert len(paper.broker.orders) == 2
    numbers = [event.seq for event in await feed(journal)]
    assert numbers == list(range(1, len(numbers) + 1))


async def test_d1_a_second_writer_is_refused_until_the_first_leaves(journal):
    async with opened(journal) as first:
        with pytest.raises(JournalInUse, match="in use"):
            await trade(journal, Paper(), "a")
        await first.commit(Batch(facts={"a": "1"}))
    async with opened(journal) as second:
        assert (await second.recover()).facts == {"a": "1"}


@pytest.mark.parametrize(
    "again", [{"client_ids": [("c", 2)]}, {"broker_ids": [("b", 2)]}, {"executions": [("b", "e", "AAA")]}]
)
@pytest.mark.parametrize("facts", [1, 3000])
async def test_a_repeated_id_fails_the_whole_commit(journal, again, facts):
    first = Batch(client_ids=[("c", 1)], broker_ids=[("b", 1)], executions=[("b", "e", "AAA"), ("b2", "e", "BBB")])
    batch = Batch(facts={str(n): "1" for n in range(facts)}, **again)
    batch.client_ids[:0] = [(str(n), 1) for n in range(facts)]
    async with opened(journal) as store:
        await store.commit(first)
        with pytest.raises(JournalError, match=r"(?i)unique"):
            await store.commit(batch)
    async with opened(journal) as store:
        assert await store.query("SELECT * FROM facts") == []
        assert await store.query("SELECT * FROM orders") == [("c", 1)]


async def test_a_large_commit_is_stored_whole_and_facts_change_and_go(journal):
    facts = {str(n): str(n) * 200 for n in range(5000)}
    async with opened(journal) as store:
        await store.commit(Batch(facts=facts))
        await store.commit(Batch(facts={"0": None, "1": "new"}))
        del facts["0"]
        assert (await store.recover()).facts == facts | {"1": "new"}


async def test_a_brokers_text_is_kept_exactly(journal):
    names = [*ODD, "nul\0", "nul\0more", "nul\1", "nul\1\1", "nul"]
    executions = [(name, name, "AAA") for name in names]
    entry = Entry(1, 1_800_000_000.123456789, 1, "k", [Reply("c", 1, "submit", "rejected", reply="".join(names))])
    async with opened(journal) as store:
        await store.commit(Batch(facts=dict.fromkeys(names, "1"), executions=executions, entries=[entry]))
        assert set((await store.recover()).facts) == set(names)
        assert await store.entries(0, 10) == await store.history(1) == [entry]
        for execution in executions:
            assert execution in await store.seen([execution])


async def test_a_callers_text_is_found_and_searched_as_text(journal):
    keys = [key for key in ODD if key.isprintable()] + ["Élan"]
    await trade(journal, Paper(), *keys)
    async with opened(journal) as store:

        async def listed(**where):
            return [progress.intent.key for progress in await store.intents(Filter(**where))]

        for key in keys:
            assert [progress.intent.key for progress in (await store.find(keys=[key]))[0]] == [key]
            assert await listed(search=key) == [key]
        assert await listed(search="IT'S") == ["it's"]
        assert await listed(states=["filled"], symbol="AAA", before=3) == keys[1::-1]
        assert await listed(states=["working"]) == []
        assert await store.keys(min(keys), 2) == sorted(keys)[1:3]


async def test_callers_share_commits_and_recovery_holds_what_is_live(journal):
    paper, commits = Paper(), []
    paper.set_price("AAA", 100)
    async with Runtime(journal, paper) as rt:
        rt.observe(commits.append)
        await settle(rt, buy("resting", limit_price=90), timeout=0)
        async with anyio.create_task_group() as callers:
            for n in range(100):
                callers.start_soon(settle, rt, buy(f"k{n}", 1), 60)
    assert len(commits) < 100
    async with opened(journal) as store:
        recovery = await store.recover()
        assert [progress.intent.key for progress in recovery.intents] == ["resting"]
        assert recovery.last_number == len(paper.broker.orders) == 101
        order = paper.broker.orders[5]
        by_client, by_broker = await store.find(client_ids=[order.client_id]), await store.find(broker_ids=[order.id])
        assert by_client == by_broker
        assert by_client[0][0].orders[0].broker_id == order.id


async def test_an_external_order_is_stored_and_updated(journal):
    paper = Paper()
    paper.set_price("AAA", 100)
    async with Runtime(journal, paper) as rt:
        paper.broker.place("AAA", "buy", 5, limit_price=90)
        await rt.reconcile()
        paper.set_price("AAA", 80)
        await rt.reconcile()
    async with opened(journal) as store:
        assert [one.order.filled for one in await store.external(holding="AAA", since=1.5, limit=2**31)] == [5]
        await store.commit(Batch(external={paper.broker.orders[0].id: None}))
        assert await store.external(limit=10) == []


async def test_pruning_blanks_old_bodies_and_nothing_else(journal):
    entries = attempts(500)
    async with opened(journal) as store:
        await store.commit(Batch(entries=entries))
        steps = [0]
        while (reached := await store.prune(451, steps[-1])) > steps[-1]:
            steps.append(reached)
        found = await store.entries(0, 1000)
    bare = [Attempt("c", 1, "submit"), Reply("c", 1, "submit", "rejected", "code", "why")]
    assert steps == [0, 400, 800, 900]
    assert found == [Entry(one.seq, one.at, 1, "k", bare) for one in entries[:450]] + entries[450:]


async def test_a_pruned_key_still_trades_once(journal):
    await trade(journal, paper := Paper(), "a")
    async with opened(journal) as store:
        assert await store.prune(time.time() + 1, 0) > 0
    assert (await trade(journal, paper, "a"))[0].state == "filled"
    assert len(paper.broker.orders) == 1


async def test_pruning_beside_a_long_commit_loses_neither(journal):
    async with opened(journal) as store:
        await store.commit(Batch(entries=attempts(10)))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(store.commit, Batch(facts={str(n): "1" for n in range(10000)}))
            tasks.start_soon(store.prune, 100, 0)
        assert len((await store.recover()).facts) == 10000
        assert {entry.records[0].request for entry in await store.entries(0, 10)} == {""}
