"""Reads and the stream: whole answers or none, and one identity for each execution (U1, F1, R1)."""

from collections.abc import Sequence
from decimal import Decimal

import anyio
import anyio.lowlevel
import pytest

from tradeonce.actors.errors import LoginNeeded, VenueError
from tradeonce.actors.states import PARTIALLY_FILLED
from tradeonce.actors.venue import Activity, Connected, Cue, Execution, Report
from tradeonce.adapters.conformance.harness import Harness
from tradeonce.adapters.conformance.link import Mishap
from tradeonce.adapters.conformance.trial import Stream, Trial, attempt, trying, until

_SPOILT_READS = [Mishap.REPLY_LOST, Mishap.ERROR_AFTER, Mishap.GARBLED, Mishap.EMPTY_OBJECT, Mishap.PROXY_404]


class Reads:
    async def test_the_account_and_its_market_are_described(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            venue, instrument = trial.venue, (await trial.ticket()).instrument
            assert not venue.live
            assert await venue.account() == await venue.account() != ""
            assert instrument.symbol in venue.symbols(instrument.holding)
            money = [*(await venue.balances()).values(), (await venue.prices([instrument.symbol]))[instrument.symbol]]
            assert {type(amount) for amount in money} == {Decimal}

    async def test_an_order_that_was_never_sent_is_not_found(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            await trial.rest()
            assert await trial.venue.lookup(trial.ref(await trial.ticket())) is None

    @pytest.mark.parametrize("mishap", _SPOILT_READS)
    async def test_a_failed_read_is_no_evidence(self, harness: Harness, mishap: Mishap) -> None:
        async with trying(harness) as trial:
            venue, ticket = trial.venue, await trial.ticket()
            cursor = (await venue.activity(None)).cursor
            await trial.submit(ticket)
            harness.fill(ticket.client_id, trial.fifth)
            with trial.link.failing(mishap):
                answers = {
                    "lookup": await attempt(venue.lookup(trial.ref(ticket))),
                    "open_orders": await attempt(venue.open_orders()),
                    "recent_orders": await attempt(venue.recent_orders(trial.began)),
                    "activity": await attempt(venue.activity(cursor)),
                    "positions": await attempt(venue.positions()),
                }
            assert {read: answer for read, answer in answers.items() if not isinstance(answer, VenueError)} == {}

    async def test_a_read_with_refused_credentials_asks_for_a_login(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            harness.refuse_next("unauthorized")
            with pytest.raises(LoginNeeded):
                await trial.venue.open_orders()

    async def test_every_page_is_read_or_none(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            venue, count = trial.venue, harness.page + 1
            cursor = (await venue.activity(None)).cursor
            for _ in range(count):
                harness.by_hand(trial.fifth)
            for read in (venue.open_orders, lambda: venue.recent_orders(trial.began), lambda: venue.activity(cursor)):
                before = trial.link.requests
                assert _rows(await read()) == count
                if (requests := trial.link.requests - before) > 1:
                    with trial.link.failing(Mishap.ERROR_AFTER, after=requests - 1):
                        answer = await attempt(read())
                    assert isinstance(answer, VenueError) or _rows(answer) == count

    async def test_an_execution_is_the_same_by_stream_and_by_query(self, harness: Harness) -> None:
        async with trying(harness) as trial, trial.listening() as stream:
            venue, holding = trial.venue, (await trial.ticket()).instrument.holding
            cursor, before = (await venue.activity(None)).cursor, (await venue.positions()).get(holding)
            client_id, order = await trial.rest()
            for count in (1, 2):  # Twins in size and price, which must not be taken for one.
                await _fill_and_hear(trial, stream, client_id, count * trial.fifth)
            report = await trial.report(order, lambda report: report.filled == 2 * trial.fifth)
            assert report.state is PARTIALLY_FILLED
            activity = await venue.activity(cursor)
            read = {_identity(each) for each in activity.executions}
            assert [row[1:] for row in read] == 2 * [(order.broker_id, holding, "buy", trial.fifth, harness.price)]
            again = (await venue.activity(activity.cursor)).executions
            assert {_identity(each) for each in (*stream.executions(), *report.executions, *again)} <= read
            moves = sum(change for each in activity.executions for name, change in each.moves if name == holding)
            gain = (await venue.positions())[holding].quantity - (before.quantity if before else 0)
            fees = sum(each.quantity for each in activity.adjustments if each.holding == holding)
            unreported = 2 * trial.fifth + moves + fees - gain
            assert 0 <= unreported <= 2 * trial.fifth * (await trial.ticket()).instrument.fee_rate

    async def test_a_dropped_stream_ends_and_what_it_missed_is_read_after_a_restart(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            cursor = (await trial.venue.activity(None)).cursor
            client_id, order = await trial.rest()
            async with trial.listening() as first:
                trial.link.drop_streams()
                await until(lambda: first.ended, "the stream to end: reconnecting is the runtime's job")
            assert first.news.count(Connected()) == 1
            harness.fill(client_id, trial.fifth)
            async with trial.listening() as second:
                await _fill_and_hear(trial, second, client_id, 2 * trial.fifth)
        async with trying(harness) as restarted:
            missed = {_identity(each) for each in (await restarted.venue.activity(cursor)).executions}
            assert [row[1] for row in missed] == 2 * [order.broker_id]
            assert {_identity(each) for each in second.executions()} <= missed

    async def test_history_is_not_news_after_the_first_read(self, harness: Harness) -> None:
        harness.by_hand(harness.quantity / 5)
        async with trying(harness) as trial:
            first = await trial.venue.activity(None)
            second = await trial.venue.activity(first.cursor)
            assert set(map(_identity, second.executions)) <= set(map(_identity, first.executions))

    async def test_a_cancelled_read_does_not_spoil_the_next(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            venue = trial.venue
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(venue.open_orders)
                await anyio.lowlevel.checkpoint()
                tasks.cancel_scope.cancel()
            assert not await venue.open_orders()


def _identity(execution: Execution) -> tuple[object, ...]:
    return execution.id, execution.broker_id, execution.holding, execution.side, execution.quantity, execution.price


def _rows(answer: object) -> int:
    if isinstance(answer, Activity):
        return len(set(map(_identity, answer.executions)))
    assert isinstance(answer, Sequence)
    return len({report.broker_id for report in answer})


async def _fill_and_hear(trial: Trial, stream: Stream, client_id: str, total: Decimal) -> None:
    start = len(stream.news)
    trial.harness.fill(client_id, trial.fifth)

    def told() -> bool:
        return any(
            isinstance(news, Cue | Execution) or (isinstance(news, Report) and news.filled == total)
            for news in stream.news[start:]
        )

    await until(told, "the stream to tell of a fill")
