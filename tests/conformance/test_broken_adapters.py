"""The suite catches the mistakes that it is there for."""

import pytest
from msgspec.structs import replace

from tests.conformance import harnesses
from tradeonce.actors.errors import VenueError
from tradeonce.actors.states import CANCELLED
from tradeonce.actors.venue import Outcome, Result
from tradeonce.adapters.alpaca import Alpaca
from tradeonce.adapters.conformance import Conformance, Mishap, trial
from tradeonce.adapters.conformance.link import Relay

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Retries(Alpaca):
    async def submit(self, ticket, request):
        outcome = await super().submit(ticket, request)
        return await super().submit(ticket, request) if outcome.result is Result.UNKNOWN else outcome


class TakesErrorsForRejections(Alpaca):
    async def submit(self, ticket, request):
        outcome = await super().submit(ticket, request)
        return replace(outcome, result=Result.REJECTED) if outcome.code == "server_error" else outcome


class TakesFailureForAbsence(Alpaca):
    async def lookup(self, order):
        try:
            return await super().lookup(order)
        except VenueError:
            return None


class ReadsOnePage(Alpaca):
    async def open_orders(self):
        return (await super().open_orders())[:500]


class RenamesExecutions(Alpaca):
    async def activity(self, cursor):
        activity = await super().activity(cursor)
        return replace(activity, executions=[replace(each, id=f"row-{each.id}") for each in activity.executions])


class AssumesItsCancelWon(Alpaca):
    async def cancel(self, order):
        await super().cancel(order)
        report = replace(self.placed, state=CANCELLED)
        return Outcome(Result.ACCEPTED, report)

    async def submit(self, ticket, request):
        outcome = await super().submit(ticket, request)
        self.placed = outcome.report
        return outcome


class HidesReconnections(Alpaca):
    async def stream(self, hear):
        with pytest.raises(VenueError):
            await super().stream(hear)
        await super().stream(hear)


class OverstatesProtection(Alpaca):
    refuses_reused_ids = True


class QuotesReplies(Alpaca):
    def __init__(self, **settings):
        super().__init__(**settings)
        self._rest.quote = lambda reply, longest=0: reply.body.decode()


@pytest.mark.parametrize(
    ("adapter", "test", "mishap", "complaint"),
    [
        (Retries, "an_unclear_submit", Mishap.REPLY_LOST, "made 2 requests"),
        (TakesErrorsForRejections, "an_unclear_submit", Mishap.ERROR_AFTER, "rejected"),
        (TakesFailureForAbsence, "a_failed_read", Mishap.PROXY_404, "'lookup': None"),
        (ReadsOnePage, "every_page", None, "500 == 501"),
        (RenamesExecutions, "an_execution_is_the_same", None, "row-"),
        (AssumesItsCancelWon, "a_cancel_that_loses", None, "cancelled"),
        (HidesReconnections, "a_dropped_stream", None, "the stream to end"),
        (OverstatesProtection, "a_reused_id", None, "duplicate"),
        (QuotesReplies, "no_secret", None, harnesses.KEY),
    ],
)
async def test_a_broken_adapter_fails(adapter, test, mishap, complaint, caplog, monkeypatch):
    if adapter is HidesReconnections:
        drop = Relay.drop_streams
        monkeypatch.setattr(
            Relay, "drop_streams", lambda self: (monkeypatch.setattr(trial, "PATIENCE", 0.2), drop(self))
        )
    [name] = [name for name in dir(Conformance) if name.startswith(f"test_{test}")]
    arguments = [caplog] if adapter is QuotesReplies else [mishap] if mishap else []
    failure = pytest.RaisesExc(AssertionError, match=complaint)
    with (
        harnesses.alpaca(adapter) as harness,
        pytest.RaisesGroup(failure, allow_unwrapped=True, flatten_subgroups=True),
    ):
        await getattr(Conformance(), name)(harness, *arguments)


def test_the_suite_trades_only_on_loopback():
    with pytest.raises(ValueError, match="loopback"):
        Relay("https://broker.invalid")
