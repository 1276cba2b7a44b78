"""`MOVES` holds exactly the moves that an order can make. Seeds reach the likely ones; this search reaches all."""

from decimal import Decimal
from random import Random

from tests.rig import buy
from tradeonce.actors import messages as m
from tradeonce.actors.decide import decide, sendable
from tradeonce.actors.identity import new_identity
from tradeonce.actors.order import first_seen, merge
from tradeonce.actors.progress import Progress, denial
from tradeonce.actors.records import Transition
from tradeonce.actors.settings import Settings
from tradeonce.actors.states import ACKNOWLEDGED, ENDED, FILLED, MOVES, NOT_PLACED, IntentState
from tradeonce.actors.step import Policy
from tradeonce.actors.venue import Execution, Instrument, Outcome, Report, Result, Ticket

INTENT = buy("a", limit_price=90)
POLICY = Policy(Settings(), new_identity("account", 0, Random(0)), Random(0))
NAME = POLICY.identity.client_id("a", 1)


def messages(progress, now):
    """Whatever can be said of the first order, however little the broker agrees with what it said before."""
    order, ten = progress.orders[0], Decimal(10)
    for state in (ACKNOWLEDGED, *ENDED):
        yield (report := Report("1", NAME, "AAA", "AAA", "buy", state, ten, ten * (state is FILLED), now))
        if order.broker_id is None:
            yield m.Absorb(merge(first_seen(report, now, NAME), report)[0])
    for quantity in (4, 10):
        yield Execution(f"e{now}", "1", "AAA", "AAA", "buy", Decimal(quantity), ten, now, NAME)
    for fill in order.fills[-1:]:
        for left in (0, 2):
            yield Execution(f"e{now}", "1", "AAA", "AAA", "buy", Decimal(left), ten, now, NAME, amends=fill.id)
    if sendable(progress) is order:
        yield m.Cleared(Ticket(NAME, Instrument("AAA", "AAA"), ten, INTENT), "")
        yield denial("halted", "")
    if order.sends:
        yield from (m.Answered(0, 1, "submit", Outcome(result)) for result in Result)
    yield m.Replace(INTENT, 1, 100, "test")
    yield from (m.Tick(1000), m.Vanished(0), m.Cancel("test"), m.Resolve(0, NOT_PLACED, "test", ""))


def test_every_allowed_move_can_be_made():
    blank = Progress(1, INTENT, "AAA", 0, 0, IntentState.PENDING)
    frontier, made = [decide(blank, m.Admit(None, 100, None), 0, POLICY).progress], set()
    for now in range(1, 5):
        distinct = {}
        for progress in frontier:
            for message in messages(progress, now):
                step = decide(progress, message, now, POLICY)
                made |= {(one.before, one.after) for one in step.records if type(one) is Transition and one.before}
                order = step.progress.orders[0]
                distinct[order.state, order.ended, order.filled, len(order.fills), order.broker_id, order.sends] = (
                    step.progress
                )
        frontier = list(distinct.values())
    allowed = {(before, after) for before, afters in MOVES.items() for after in afters}
    assert {(before, after) for before, after in made if before is not after} == allowed
