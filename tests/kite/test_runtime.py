"""The runtime, the Kite adapter and SQLite against the simulated broker's wire, judged by the broker's records."""

import subprocess
import sys

import anyio
import pytest

from tests.kite import samples
from tests.test_end_to_end import PATIENCE, reaches, submits, trade, until
from tradeonce import Intent, Limits, Runtime

pytestmark = pytest.mark.anyio

INFY = "NSE:INFY"
MIS = {"venue_options": {"product": "MIS"}}

STRATEGY = """
import sys, anyio
from tradeonce import Intent, Runtime
from tradeonce.adapters.kite import Kite

async def main():
    venue = Kite(key="api-key-1", access_token="first-token", url=sys.argv[2])
    async with Runtime(sys.argv[1], venue, request_timeout=90, market_deadline=90) as rt:
        await rt.submit(Intent(key="entry", symbol="NSE:INFY", side="buy", quantity=10))
        await anyio.sleep(90)

anyio.run(main)
"""


def buy(key, quantity=10, symbol=INFY, **terms):
    return Intent(key=key, symbol=symbol, side="buy", quantity=quantity, **terms)


def sell(key, quantity=10, symbol=INFY, **terms):
    return Intent(key=key, symbol=symbol, side="sell", quantity=quantity, **terms)


def orders(server):
    with server.locked() as broker:
        return [(order.side, order.quantity, order.status) for order in broker.orders]


async def alerts(rt):
    return [alert.code for alert in (await rt.health()).alerts]


async def assert_agreed(rt, positions):
    """Compares with the broker's figure itself, since a break is declared only after the venue's lag."""
    assert (await rt.reconcile()).complete
    book = await rt.book()
    assert book.positions == positions
    assert {symbol: one.broker_quantity for symbol, one in book.holdings.items() if one.broker_quantity} == positions


@pytest.mark.parametrize("fault", ["reply_lost", "error_after", "garbled", "late_arrival"])
async def test_a_lost_reply_makes_one_order(server, runtime, fault):
    with server.locked() as broker:
        broker.faults.next(fault, seconds=0.3 if fault == "late_arrival" else 0)
        broker.faults.rate(1, "event_lost")
    async with runtime() as rt:
        status = await trade(rt, buy("entry"))
        assert (status.state, status.filled, status.average_price) == ("filled", 10, 1500)
        await assert_agreed(rt, {INFY: 10})
        assert (await rt.book()).holdings[INFY].external == 0
    assert orders(server) == [("buy", 10, "filled")]


async def test_a_process_killed_before_the_reply_makes_one_order(server, runtime, tmp_path):
    with server.locked() as broker:
        broker.faults.next("hang")
        broker.faults.rate(1, "event_lost")
    with subprocess.Popen([sys.executable, "-c", STRATEGY, tmp_path / "journal.db", server.url]) as strategy:
        try:
            with anyio.fail_after(PATIENCE):
                while not orders(server):
                    assert strategy.poll() is None
                    await anyio.sleep(0.02)
        finally:
            strategy.kill()
    async with runtime() as rt:
        assert (await rt.submit(buy("entry"))).repeat
        assert (await rt.wait("entry", timeout=PATIENCE)).state == "filled"
        await assert_agreed(rt, {INFY: 10})
    assert orders(server) == [("buy", 10, "filled")]


@pytest.mark.parametrize("pushed", [True, False])
async def test_a_sale_that_needed_a_person_and_was_made_by_hand_is_satisfied(server, runtime, pushed):
    with server.locked() as broker:
        broker.set_position(INFY, 500)
        broker.reject_next("100 quantity needs authorisation at the depository.", "person_needed")
        broker.faults.rate(0 if pushed else 1, "event_lost")
    async with runtime() as rt:
        status = await trade(rt, sell("exit", 100))
        assert (status.state, status.code) == ("rejected", "person_needed")
        assert await alerts(rt) == ["person_needed"]
        with server.locked() as broker:
            broker.trade(INFY, "sell", 60)
            broker.trade(INFY, "sell", 40)
        await rt.requeue("exit")
        assert (await rt.wait("exit", timeout=PATIENCE)).state == "satisfied"
        await assert_agreed(rt, {INFY: 400})
    assert len(submits(server)) == 1


async def test_delivery_is_one_holding_across_exchanges_and_nights(server, runtime):
    with server.locked() as broker:
        broker.set_position(INFY, 100)
        broker.set_position("BSE:SMALL", 7)
    async with runtime() as rt:
        assert (await trade(rt, buy("in", 20))).state == "filled"
        assert (await trade(rt, buy("intraday", 5, **MIS))).state == "filled"
        with server.locked():
            server.dialect.day.turn()
        await assert_agreed(rt, {INFY: 120, "NSE:INFY:MIS": 5, "BSE:SMALL": 7})
        assert (await trade(rt, sell("out", 110))).state == "filled"
        await assert_agreed(rt, {INFY: 10, "NSE:INFY:MIS": 5, "BSE:SMALL": 7})
        status = await trade(rt, sell("rest", 50, "BSE:INFY", reduce_only=True))
        assert (status.code, status.filled) == ("cut", 10)
        assert (await trade(rt, sell("short", 5))).code == "allow_short"
    with server.locked() as broker:
        assert broker.positions == {INFY: 5, "BSE:SMALL": 7}


@pytest.mark.parametrize("named", ["INFY", INFY, "BSE:INFY"])
async def test_no_spelling_escapes_a_limit(server, runtime, named):
    async with runtime(limits=Limits(per_symbol={named: Limits(max_position=15)})) as rt:
        assert (await trade(rt, buy("first"))).state == "filled"
        for symbol in ("INFY", INFY, "BSE:INFY", "INFY:CNC"):
            assert (await trade(rt, buy(symbol, symbol=symbol))).code == "max_position"
        assert (await trade(rt, buy("intraday", 16, "INFY:MIS"))).code == "max_position"
    assert orders(server) == [("buy", 10, "filled")]


async def test_the_book_keeps_the_spelling_that_was_traded_by(runtime):
    async with runtime() as rt:
        assert (await trade(rt, buy("bare", symbol="INFY"))).state == "filled"
    async with runtime() as rt:
        book = await rt.book()
    assert (book.positions, book.aliases) == ({INFY: 10, "INFY": 10}, {"INFY": INFY})


async def test_a_resting_order_is_followed_through_fills_an_edit_and_a_cancel(server, runtime):
    async with runtime(reconcile_every=3600) as rt:
        await rt.submit(buy("quote", symbol="NSE:M&M", limit_price="2999.95"))
        tag = (await reaches(rt, "quote", state="working")).orders[0].client_id
        with server.locked() as broker:
            broker.fill(tag, 3, "2999.90")
        await reaches(rt, "quote", filled=3, reserved=7)
        with server.locked() as broker:
            broker.edit(tag, quantity=8)
        await reaches(rt, "quote", reserved=5)
        await rt.cancel("quote")
        status = await rt.wait("quote", timeout=PATIENCE)
        assert (status.state, status.filled, str(status.average_price)) == ("cancelled", 3, "2999.9")
    assert orders(server) == [("buy", 8, "cancelled")]


async def test_two_orders_with_one_tag_are_both_booked(server, runtime):
    with server.locked() as broker:
        broker.faults.next("reply_lost")
        broker.faults.rate(1, "event_lost")
        broker.on_request = lambda request: (
            request.kind == "submit" and broker.place(INFY, "buy", 10, client_id=request.client_id)
        )
    async with runtime() as rt:
        await trade(rt, buy("entry"))
        await assert_agreed(rt, {INFY: 20})
        assert ((await rt.status("entry")).filled, await alerts(rt)) == (20, ["second_order"])


async def test_kite_is_the_judge_of_closed_hours(server, runtime):
    with server.locked() as broker:
        broker.close_market()
    async with runtime() as rt:
        status = await trade(rt, buy("now"))
        assert (status.state, status.code) == ("rejected", "market_closed")
        await rt.submit(buy("later", 5, venue_options={"variety": "amo"}))
        await reaches(rt, "later", state="working")
        await rt.cancel("later")
        assert (await rt.wait("later", timeout=PATIENCE)).state == "cancelled"
    assert orders(server) == [("buy", 5, "cancelled")]


async def test_a_day_order_that_vanished_overnight_waits_for_a_person(server, runtime):
    async with runtime() as rt:
        await rt.submit(buy("quote", limit_price=1400))
        await reaches(rt, "quote", state="working")
    with server.locked():
        server.dialect.day.turn()
    async with runtime(forgets_at=lambda sent_at: sent_at, investigation_window=0.1) as rt:
        assert (await reaches(rt, "quote", code="unresolved")).reserved == 10
        assert (await rt.resolve("quote", "cancelled")).state == "cancelled"
        assert await alerts(rt) == []
    assert len(submits(server)) == 1


async def test_an_unknown_order_is_escalated_before_the_book_goes(server, runtime):
    with server.locked() as broker:
        broker.faults.next("request_lost")
    hours_left = 5
    async with runtime(forgets_at=lambda sent_at: sent_at + hours_left * 3600, investigation_window=0.1) as rt:
        await rt.submit(buy("lost"))
        await reaches(rt, "lost", code="unresolved")
        await rt.reconcile()
        assert await alerts(rt) == ["unresolved"]
        hours_left = 1
        await rt.reconcile()
        assert await alerts(rt) == ["unresolved", "book_closing"]
        await rt.resolve("lost")
        assert await alerts(rt) == []


async def test_an_ended_login_alerts_once_and_recovers_when_the_file_changes(server, runtime, tmp_path, caplog):
    token = tmp_path / "token"
    token.write_text("first-token")
    async with runtime(f"file:{token}") as rt:
        with server.locked() as broker:
            server.dialect.log_out()
            broker.faults.drop_streams()
        for _ in range(3):
            assert not (await rt.reconcile()).read
        assert await alerts(rt) == ["login_needed"]
        command = [sys.executable, "-m", "tradeonce", "login", "--url", server.url, "--token-file", str(token)]
        environment = {"KITE_API_KEY": "api-key-1", "KITE_API_SECRET": "first-token"}
        await anyio.run_process(command, input=b"request1\n", env=environment)
        assert (await rt.reconcile()).complete
        await until(rt.health, lambda health: health.stream_connected and not health.alerts)
        assert (await trade(rt, buy("entry"))).state == "filled"
    assert caplog.text.count("the broker refuses the credentials") == 1
    written = caplog.text.encode() + b"".join(path.read_bytes() for path in tmp_path.glob("journal.db*"))
    assert b"first-token" not in written
    assert token.read_bytes().strip() not in written


async def test_a_status_that_is_not_known_stays_live_and_raises_an_alert(tmp_path):
    book = [samples.order(status="ON HOLD", tag=None)]
    answers = {"trades": samples.ok([]), "holdings": samples.ok([]), "positions": samples.ok({"net": []})}
    host = samples.kite(lambda seen: samples.routes(orders=samples.ok(book), **answers)(seen))
    async with host as (venue, _), Runtime(tmp_path / "journal.db", venue, start_timeout=PATIENCE) as rt:
        await rt.reconcile()
        assert "strange_status" in await alerts(rt)
        assert [report.state for report in await venue.open_orders()] == ["acknowledged"]
        book[0]["status"] = "OPEN"
        await rt.reconcile()
        assert "strange_status" not in await alerts(rt)


async def test_a_limit_order_whose_push_is_lost_is_looked_up_without_a_reconciliation(server, runtime):
    async with runtime(reconcile_every=3600) as rt:
        await rt.reconcile()
        with server.locked() as broker:
            broker.faults.next("stream_silent")
        assert (await trade(rt, buy("quiet", limit_price=1501))).state == "filled"
