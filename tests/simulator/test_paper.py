from contextlib import asynccontextmanager, suppress
from decimal import Decimal as D

import anyio
import pytest
import trio

from tradeonce.actors.errors import LoginNeeded, Unsupported, VenueError
from tradeonce.actors.intent import Intent
from tradeonce.actors.venue import Connected, Held, Instrument, OrderRef, Ticket
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Broker, Listing


def submit(paper, client_id="c", limit_price=100, quantity=10):
    intent = Intent(key="k", symbol="AAA", side="buy", quantity=quantity, limit_price=limit_price)
    ticket = Ticket(client_id, Instrument("AAA", "AAA"), intent.quantity, intent)
    return paper.submit(ticket, paper.prepare(ticket))


def ref(client_id="c"):
    return OrderRef("AAA", client_id, None, 0)


def virtual(**settings):
    return Paper(Broker(now=lambda: 1.8e9 + trio.current_time(), seed=1, prices={"AAA": 100}, **settings))


@asynccontextmanager
async def listening(paper):
    news, connected = [], anyio.Event()

    async def listen():
        with suppress(VenueError):
            await paper.stream(lambda item: connected.set() if item == Connected() else news.append(item))
        news.append("dropped")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(listen)
        await connected.wait()
        yield news
        tasks.cancel_scope.cancel()


@pytest.mark.anyio
async def test_plain_paper_fills_at_the_limit_and_says_so_once():
    paper = Paper()
    async with listening(paper) as news:
        report = (await submit(paper, limit_price="18.20")).report
        assert (report.state, [(e.quantity, e.price) for e in report.executions]) == ("filled", [(10, D("18.20"))])
        refused = await submit(paper, "market", limit_price=None)
        assert (refused.result, refused.code) == ("rejected", "no_price")
        paper.set_price("AAA", 30)
        assert (await submit(paper, "rests", 20)).report.state == "acknowledged"
        assert [order.client_id for order in await paper.open_orders()] == ["rests"]
        assert (await paper.cancel(ref("rests"))).result == "accepted"
        await anyio.wait_all_tasks_blocked()
    assert [(item.client_id, item.state) for item in news] == [("rests", "cancelled")]
    assert list(report.executions) == (await paper.activity(None)).executions
    assert await paper.positions() == {"AAA": Held(D(10), D("18.20"))}
    assert await paper.balances() == {"cash": 999_818, "equity": 1_000_118}
    assert (await paper.account(), await paper.prices(["AAA", "BBB"])) == ("paper", {"AAA": 30})
    assert len(await paper.recent_orders(0)) == 2


@pytest.mark.anyio
async def test_a_cursor_gives_only_new_rows_and_survives_another_broker():
    paper, fresh = Paper(), Paper()
    await submit(paper, "a")
    cursor = (await paper.activity(None)).cursor
    await submit(paper, "b")
    await submit(fresh, "z")
    for venue, expected in [(paper, "b"), (Paper.load(paper.save()), "b"), (fresh, "z")]:
        activity = await venue.activity(cursor)
        assert [execution.client_id for execution in activity.executions] == [expected]
        assert (await venue.activity(activity.cursor)).executions == []
    assert fresh.broker.orders[0].id != paper.broker.orders[0].id


@pytest.mark.trio
@pytest.mark.parametrize(
    ("fault", "result", "at_once", "in_the_end"),
    [
        ("not_sent", "not_sent", 0, 0),
        ("request_lost", "unknown", 0, 0),
        ("late_arrival", "unknown", 0, 1),
        ("error_before", "unknown", 0, 0),
        ("throttled", "throttled", 0, 0),
        ("unauthorized", "rejected", 0, 0),
        ("rejected", "rejected", 0, 0),
        ("reply_lost", "unknown", 1, 1),
        ("error_after", "unknown", 1, 1),
        ("garbled", "unknown", 1, 1),
        ("hang", "unknown", 1, 1),
        ("slow", "accepted", 1, 1),
    ],
)
async def test_request_faults(autojump_clock, fault, result, at_once, in_the_end):
    paper = virtual()
    paper.broker.faults.next(fault)
    outcome = await submit(paper)
    assert (outcome.result, len(paper.broker.orders)) == (result, at_once)
    assert (outcome.report is None) == (result != "accepted")
    assert trio.current_time() == {"hang": 10, "slow": 2}.get(fault, 0)
    await trio.sleep(60)
    assert len(paper.broker.orders) == in_the_end
    assert len(paper.broker.requests) == (fault not in ("not_sent", "request_lost"))


@pytest.mark.trio
async def test_a_late_request_lands_on_time_after_its_sender_has_gone(autojump_clock):
    paper, arrivals = virtual(), []
    paper.broker.on_request = lambda request: arrivals.append((request.kind, trio.current_time()))
    paper.broker.faults.next("late_arrival", seconds=7)
    async with listening(paper) as news:
        with trio.CancelScope() as scope:
            scope.cancel()
            await submit(paper)
        paper.broker.faults.calm()
        assert await paper.lookup(ref()) is None
        await trio.sleep(30)
    assert arrivals[-1] == ("submit", pytest.approx(7))
    assert news[-1].state == "filled"


@pytest.mark.trio
@pytest.mark.parametrize(
    ("fault", "heard"),
    [
        ("event_lost", [2, 3]),
        ("event_repeated", [1, 1, 2, 3]),
        ("event_delayed", [2, 3, 1]),
        ("event_reordered", [2, 1, 3]),
        ("event_anonymous", [(None, 1), 2, 3]),
        ("stream_silent", []),
        ("stream_dropped", ["dropped"]),
    ],
)
async def test_stream_faults(autojump_clock, fault, heard):
    paper = virtual()
    await submit(paper, limit_price=90)
    async with listening(paper) as news:
        paper.broker.faults.next(fault)
        for _ in range(3):
            paper.broker.fill("c", 1)
        await trio.sleep(30)
        assert [n if n == "dropped" else n.filled if n.client_id else (None, n.filled) for n in news] == heard
        paper.broker.faults.calm()
        paper.broker.fill("c")
        await trio.sleep(1)
    assert news[-1] == "dropped" if fault == "stream_dropped" else news[-1].state == "filled"


@pytest.mark.trio
async def test_a_fill_races_a_cancel_in_full_and_then_in_part(autojump_clock):
    paper = virtual()
    paper.broker.faults.next("fill_race", count=2)
    for client_id in "ab":
        await submit(paper, client_id, 90)
    assert [(await paper.cancel(ref(client_id))).code for client_id in "ab"] == ["not_open", ""]
    a, b = paper.broker.orders
    assert (a.status, b.status, 0 < b.filled < 10) == ("filled", "cancelled", True)


@pytest.mark.trio
async def test_failed_reads_raise(autojump_clock):
    paper = virtual(unlisted=None)
    async with listening(paper) as news:
        paper.broker.faults.outage(60)
        for read in (paper.positions, lambda: paper.lookup(ref()), lambda: paper.stream(news.append)):
            with pytest.raises(VenueError):
                await read()
        await trio.sleep(60)
    assert (news, await paper.positions()) == (["dropped"], {})
    paper.broker.faults.next("unauthorized", "read")
    with pytest.raises(LoginNeeded):
        await paper.account()
    with pytest.raises(Unsupported):
        await paper.instrument("ZZZ")


@pytest.mark.trio
async def test_the_rate_limit_refuses_submits_and_paces_reads(autojump_clock):
    paper = virtual(rate_limit=(5, 60))
    outcomes = [await submit(paper, f"c{n}") for n in range(6)]
    assert [outcome.result for outcome in outcomes] == ["accepted"] * 5 + ["throttled"]
    await trio.sleep(outcomes[-1].retry_after)
    for _ in range(20):
        await paper.positions()
    assert [request.fault for request in paper.broker.requests].count("throttled") == 1


@pytest.mark.trio
async def test_duplicate_protection_is_declared_only_when_it_lasts(autojump_clock):
    assert not virtual(duplicates="open").refuses_reused_ids
    for paper in (virtual(duplicates="forever"), Paper(refuses_reused_ids=True)):
        assert paper.refuses_reused_ids
        assert [(await submit(paper)).result for _ in range(2)] == ["accepted", "duplicate"]


@pytest.mark.trio
@pytest.mark.parametrize("fees", ["adjustment", "execution", "silent"])
async def test_a_fee_in_kind(autojump_clock, fees):
    paper = virtual(fees=fees, unlisted=Listing(fee_rate=D("0.001")))
    await submit(paper, quantity=2)
    activity, fee = await paper.activity(None), D("-0.002")
    assert (await paper.positions())["AAA"].quantity == D("1.998")
    assert [(a.quantity, a.is_fee) for a in activity.adjustments] == [(fee, True)] * (fees == "adjustment")
    assert activity.executions[0].moves == (("AAA", fee),) * (fees == "execution")


@pytest.mark.trio
async def test_another_runtime_on_the_broker_hears_our_orders(autojump_clock):
    paper = virtual()
    async with listening(paper), listening(Paper(paper.broker)) as news:
        await submit(paper)
        await trio.sleep(1)
    assert [item.state for item in news] == ["acknowledged", "filled"]
