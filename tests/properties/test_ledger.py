"""However the broker's facts are ordered or repeated, and wherever a restart falls, the book ends up the same."""

import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.properties.facts import LIMIT, QUANTITY, deliveries, quick
from tests.rig import START, Rig, buy, crash
from tradeonce.actors.venue import Connected, Outcome, Report, Result
from tradeonce.adapters.paper import Paper


class Told(Paper):
    """Its orders go unanswered, and its stream says what the test tells it to."""

    async def submit(self, ticket, request):
        return Outcome(Result.UNKNOWN)

    async def stream(self, hear):
        self.say = hear
        hear(Connected())
        await trio.sleep_forever()


def addressed(fact, client_id):
    if isinstance(fact, Report):
        fact = replace(fact, executions=tuple(addressed(one, client_id) for one in fact.executions))
    return replace(fact, client_id=fact.client_id and client_id)


async def book_after(facts, is_ours, restart_at):
    rig, client_id = Rig(), "by-hand"
    async with rig.running(venue=Told(rig.broker)) as rt:
        if is_ours:
            client_id = (await rt.submit(buy("k", QUANTITY, limit_price=LIMIT, strategy="bot"))).orders[0].client_id
        crash(rt)
    for part in (facts[:restart_at], facts[restart_at:]):
        async with rig.running(venue=Told(rig.broker)) as rt:
            for fact in part:
                rig.venue.say(addressed(fact, client_id))
                await trio.sleep(0.005)
            book = await rt.book()
            crash(rt)
    return book


@settings(quick, max_examples=80)
@given(deliveries("unset", began=START + 100), st.booleans(), st.integers(0, 8))
def test_the_position_and_the_reservation_end_at_the_truth(delivery, is_ours, restart_at):
    story, facts = delivery
    book = trio.run(book_after, facts, is_ours, restart_at, clock=trio.testing.MockClock(autojump_threshold=0))
    assert (book.positions.get("AAA", 0), book.working.get("AAA", 0)) == (story.filled, story.reserved)
    assert book.strategies == ({"bot": {"AAA": story.filled}} if is_ours and story.filled else {})
    if held := book.holdings.get("AAA"):
        assert (held.ours, held.external) == ((story.filled, 0) if is_ours else (0, story.filled))
        assert (held.worst_long, held.unknown_buying) == (story.filled + story.reserved, 0)
