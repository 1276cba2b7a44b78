"""D5, when many callers come at once."""

from collections import Counter

import pytest
import trio

from tests.rig import Rig, buy, crash, settle
from tradeonce import NotRunning, Overloaded, UnknownKey
from tradeonce.actors import directory, line
from tradeonce.adapters.stores.inline import InlineStore

pytestmark = pytest.mark.trio


@pytest.fixture(autouse=True)
def small_bursts(monkeypatch):
    monkeypatch.setattr(line, "BURST", 8)


async def attempt(rt, key, outcomes):
    try:
        status = await rt.submit(buy(key, 1, limit_price=90))
        outcomes.append((key, "repeat" if status.repeat else "new", trio.current_time()))
    except (Overloaded, NotRunning) as error:
        outcomes.append((key, type(error), trio.current_time()))


async def test_a_cancel_does_not_wait_for_a_burst_and_each_key_trades_once(autojump_clock):
    rig, outcomes = Rig(), []
    async with rig.running(store=InlineStore(rig.disk, commit_seconds=0.01)) as rt:
        await settle(rt, buy("resting", limit_price=90))
        async with trio.open_nursery() as tasks:
            for n in range(200):
                tasks.start_soon(attempt, rt, f"k{n % 100}", outcomes)
            await trio.sleep(0.001)
            await rt.cancel("resting")
            assert (await rt.wait("resting")).state == "cancelled"
            assert len(outcomes) < 150
        await trio.sleep(1)
    assert Counter(kind for _, kind, _ in outcomes) == {"new": 100, "repeat": 100}
    assert len(rig.broker.open_orders) == 100


async def test_those_who_wait_count_towards_max_queued_and_the_rest_are_refused_at_once(autojump_clock):
    rig, outcomes = Rig(), []
    async with rig.running(max_queued=30) as rt:
        await settle(rt, buy("first"))
        began = trio.current_time()
        async with trio.open_nursery() as tasks:
            for n in range(100):
                tasks.start_soon(attempt, rt, f"k{n}", outcomes)
        refused = {key: at for key, kind, at in outcomes if kind is Overloaded}
        assert len(refused) >= 60
        assert set(refused.values()) == {began}
        with pytest.raises(UnknownKey):
            await rt.status(min(refused))
    assert len(rig.broker.open_orders) == 100 - len(refused) >= 30


async def test_those_who_wait_are_told_when_the_runtime_stops(autojump_clock):
    rig, outcomes = Rig(), []
    async with trio.open_nursery() as tasks, rig.running(store=InlineStore(rig.disk, commit_seconds=0.01)) as rt:
        await settle(rt, buy("first"))
        for n in range(50):
            tasks.start_soon(attempt, rt, f"k{n}", outcomes)
        await trio.sleep(0.001)
        crash(rt)
    assert [kind for _, kind, _ in outcomes] == [NotRunning] * 50


async def test_keys_asked_for_together_share_a_read_and_none_trades_twice(autojump_clock, monkeypatch):
    rig, outcomes, reads = Rig(), [], []
    async with rig.running() as rt:
        for n in range(20):
            await settle(rt, buy(f"k{n}", 1, limit_price=90), timeout=0)
        await rt.cancel_all()
    await trio.sleep(1000)
    async with rig.running() as rt:
        await settle(rt, buy("later"))

    async def find(self, **which):
        reads.append(which["keys"])
        return await real(self, **which)

    real = InlineStore.find
    monkeypatch.setattr(directory.Directory, "fill_filter", lambda _: trio.sleep_forever())
    async with rig.running() as rt:
        monkeypatch.setattr(InlineStore, "find", find)
        async with trio.open_nursery() as tasks:
            for n in range(80):
                tasks.start_soon(attempt, rt, f"k{n % 40}", outcomes)
    assert sorted(key for key, kind, _ in outcomes if kind == "new") == [f"k{n}" for n in range(20, 40)]
    assert len(rig.broker.orders) == 41
    assert max(map(len, reads)) >= 39
