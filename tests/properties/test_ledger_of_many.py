"""Several orders on both sides, ours and other people's: any interleaving of their facts gives the same book."""

import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.properties.facts import LIMIT, QUANTITY, deliveries, quick
from tests.properties.test_ledger import Told
from tests.rig import START, Rig, crash
from tradeonce import Intent, Limits
from tradeonce.actors.venue import Adjustment, Report

LIMITS = Limits(allow_short=True)
SYMBOLS = ("AAA", "BBB")

orders = st.tuples(
    st.sampled_from(SYMBOLS),
    st.sampled_from(["buy", "sell"]),
    st.sampled_from([None, "a", "b"]),
    deliveries("unset", began=START + 100),
)


@st.composite
def accounts(draw):
    """The orders, and their facts and a transfer in any order. An order with no strategy is a person's."""
    drawn = draw(st.lists(orders, min_size=2, max_size=4))
    told = [(number, fact) for number, (*_, (_, facts)) in enumerate(drawn) for fact in facts]
    transfer = (None, Adjustment("t1", "AAA", QUANTITY, START + 100))
    return drawn, draw(st.permutations([*told, transfer, transfer]))


def about(fact, number, client_id, symbol, side):
    """Execution IDs repeat from one order to the next, as they may at a broker."""
    if isinstance(fact, Report):
        fact = replace(fact, executions=tuple(about(one, number, client_id, symbol, side) for one in fact.executions))
    names = {"broker_id": f"v{number}", "client_id": fact.client_id and client_id}
    return replace(fact, symbol=symbol, holding=symbol, side=side, **names)


async def book_after(drawn, told, restart_at):
    rig, names = Rig(), []
    async with rig.running(LIMITS, venue=Told(rig.broker)) as rt:
        # An order that has failed would have the next like it denied, so all are left unanswered.
        rig.venue.submit = lambda *_: trio.sleep_forever()
        for number, (symbol, side, strategy, _) in enumerate(drawn):
            terms = {"symbol": symbol, "side": side, "quantity": QUANTITY, "limit_price": LIMIT, "strategy": strategy}
            status = strategy and await rt.submit(Intent(key=str(number), **terms))
            names.append((number, status.orders[0].client_id if status else f"by-hand-{number}", symbol, side))
        await trio.sleep(0.1)
        crash(rt)
    for part in (told[:restart_at], told[restart_at:]):
        async with rig.running(LIMITS, venue=Told(rig.broker)) as rt:
            for number, fact in part:
                rig.venue.say(fact if number is None else about(fact, *names[number]))
                await trio.sleep(0.005)
            book = await rt.book()
            crash(rt)
    return book


@settings(quick, max_examples=60)
@given(accounts(), st.integers(0, 30))
def test_every_position_and_reservation_ends_at_the_truth(account, restart_at):
    drawn, told = account
    book = trio.run(book_after, drawn, told, restart_at, clock=trio.testing.MockClock(autojump_threshold=0))
    for symbol in SYMBOLS:
        stories = [(side, by, story) for where, side, by, (story, _) in drawn if where == symbol]
        traded = {
            who: sum(story.filled if side == "buy" else -story.filled for side, by, story in stories if by == who)
            for who in (None, "a", "b")
        }
        reserved = [sum(story.reserved for side, _, story in stories if side == way) for way in ("buy", "sell")]
        assert book.positions.get(symbol, 0) == sum(traded.values()) + QUANTITY * (symbol == "AAA")
        assert [book.strategies.get(who, {}).get(symbol, 0) for who in "ab"] == [traded["a"], traded["b"]]
        held = book.holdings.get(symbol)
        assert ([held.external, held.buying, held.selling] if held else [0, 0, 0]) == [traded[None], *reserved]
