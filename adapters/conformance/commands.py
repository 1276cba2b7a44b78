"""Submits and cancels: each is one request, and its outcome claims no more than is known (S3, S4, F4)."""

import logging
import traceback

import pytest

from tradeonce.actors.errors import Unsupported
from tradeonce.actors.states import ACKNOWLEDGED, CANCELLED, FILLED
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Result
from tradeonce.adapters.conformance.harness import Harness
from tradeonce.adapters.conformance.link import Mishap
from tradeonce.adapters.conformance.trial import attempt, trying


class Commands:
    async def test_an_accepted_order_is_placed_once_on_its_terms(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            ticket = await trial.ticket()
            outcome = await trial.submit(ticket)
            assert (outcome.result, harness.placed(ticket.client_id)) == (Result.ACCEPTED, 1)
            found = await trial.report(trial.ref(ticket))
            for report in (found, outcome.report or found, await trial.report(trial.ref(ticket, found))):
                assert (report.client_id, report.broker_id) == (ticket.client_id, found.broker_id)
                assert (report.symbol, report.holding) == (ticket.instrument.symbol, ticket.instrument.holding)
                assert (report.side, report.state, report.filled) == ("buy", ACKNOWLEDGED, ZERO)
            assert (found.quantity, found.limit_price) == (harness.quantity, harness.price)

    async def test_an_option_that_the_venue_lacks_is_refused(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            with pytest.raises(Unsupported, match="no_such_option"):
                await trial.ticket(venue_options={"no_such_option": True})

    @pytest.mark.parametrize("mishap", Mishap)
    async def test_an_unclear_submit_is_unknown_and_not_repeated(self, harness: Harness, mishap: Mishap) -> None:
        async with trying(harness) as trial:
            ticket = await trial.ticket()
            with trial.link.failing(mishap):
                outcome = await trial.submit(ticket)
            assert (outcome.result, outcome.report) == (Result.UNKNOWN, None)
            assert outcome.reason
            assert harness.placed(ticket.client_id) == mishap.performed
            if mishap.performed:
                await trial.report(trial.ref(ticket))

    async def test_a_refused_connection_is_not_sent(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            ticket = await trial.ticket()
            with trial.link.refusing():
                assert (await trial.submit(ticket)).result is Result.NOT_SENT
            assert (await trial.submit(ticket)).result is Result.ACCEPTED
            assert harness.placed(ticket.client_id) == 1

    async def test_a_rejection_says_why(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            ticket = await trial.ticket()
            harness.refuse_next("rejected")
            outcome = await trial.submit(ticket)
            assert outcome.result is Result.REJECTED
            assert outcome.code
            assert outcome.reason

    async def test_throttling_is_not_rejection(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            ticket = await trial.ticket()
            harness.refuse_next("throttled")
            assert (await trial.submit(ticket)).result is Result.THROTTLED

    async def test_refused_credentials_ask_for_a_login(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            ticket = await trial.ticket()
            harness.refuse_next("unauthorized")
            outcome = await trial.submit(ticket)
            assert outcome.result in (Result.REJECTED, Result.NOT_SENT)
            assert outcome.code == "login_needed"

    async def test_a_reused_id_is_never_a_rejection_and_protection_is_not_overstated(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            ticket = await trial.ticket()
            await trial.submit(ticket)
            again = await trial.submit(ticket)
            assert again.result is (Result.DUPLICATE if harness.placed(ticket.client_id) == 1 else Result.ACCEPTED)
            if trial.venue.refuses_reused_ids:
                harness.fill(ticket.client_id, harness.quantity)
                assert (await trial.submit(ticket)).result is Result.DUPLICATE
                assert harness.placed(ticket.client_id) == 1

    async def test_a_cancel_after_a_partial_fill_ends_with_that_fill(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            client_id, order = await trial.rest()
            harness.fill(client_id, trial.fifth)
            outcome = await trial.cancel(order)
            assert outcome.result is Result.ACCEPTED
            ended = await trial.report(order, lambda report: report.state is CANCELLED)
            assert ended.filled == (outcome.report or ended).filled == trial.fifth
            assert not await trial.venue.open_orders()

    async def test_a_cancel_that_loses_to_a_fill_does_not_hide_it(self, harness: Harness) -> None:
        async with trying(harness) as trial:
            client_id, order = await trial.rest()
            harness.fill(client_id, harness.quantity)
            outcome = await trial.cancel(order)
            assert outcome.report is None or outcome.report.state is FILLED
            ended = await trial.report(order, lambda report: report.state is FILLED)
            assert (ended.filled, ended.average_price) == (harness.quantity, harness.price)

    @pytest.mark.parametrize("mishap", [Mishap.REQUEST_LOST, Mishap.REPLY_LOST, Mishap.ERROR_AFTER, Mishap.PROXY_404])
    async def test_an_unclear_cancel_is_unknown_and_not_repeated(self, harness: Harness, mishap: Mishap) -> None:
        async with trying(harness) as trial:
            _, order = await trial.rest()
            with trial.link.failing(mishap):
                outcome = await trial.cancel(order)
            assert (outcome.result, outcome.report) == (Result.UNKNOWN, None)
            await trial.report(order, lambda report: report.state is (CANCELLED if mishap.performed else ACKNOWLEDGED))

    async def test_no_secret_is_shown(self, harness: Harness, caplog: pytest.LogCaptureFixture) -> None:
        caplog.set_level(logging.DEBUG, "tradeonce")
        async with trying(harness) as trial:
            ticket = await trial.ticket()
            async with trial.listening() as stream:
                shown = [trial.venue, vars(trial.venue), trial.venue.prepare(ticket), await trial.submit(ticket)]
                order = trial.ref(ticket, await trial.report(trial.ref(ticket)))
            for trouble in (trial.link.failing(Mishap.ECHOED), trial.link.refusing()):
                with trouble:
                    shown += [await trial.submit(ticket), await trial.cancel(order)]
                    shown.append(await attempt(trial.venue.positions()))
            with trial.link.refusing():
                shown.append(await attempt(trial.venue.stream(stream.news.append)))
        errors = [traceback.format_exception(each) for each in shown if isinstance(each, Exception)]
        text = repr([shown, errors, stream.news, caplog.text])
        assert [secret for secret in harness.secrets if secret in text] == []
