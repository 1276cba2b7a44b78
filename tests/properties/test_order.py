"""However the broker's facts are ordered or repeated, an order and its intent end up at the broker's truth."""

import random

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.properties.facts import LIMIT, QUANTITY, deliveries, quick
from tests.rig import buy
from tradeonce.actors import messages as m
from tradeonce.actors.decide import decide, sendable
from tradeonce.actors.identity import new_identity
from tradeonce.actors.order import Order, first_seen, merge
from tradeonce.actors.progress import Progress
from tradeonce.actors.records import Executed
from tradeonce.actors.settings import Settings
from tradeonce.actors.states import SUBMITTING, IntentState
from tradeonce.actors.step import Policy
from tradeonce.actors.venue import Execution, Instrument, Outcome, Report, Result, Ticket

IDENTITY = new_identity("account", 0, random.Random(1))
CLIENT_ID = IDENTITY.client_id("k", 1)
INTENT = buy("k", QUANTITY, limit_price=LIMIT)

delivered = deliveries(CLIENT_ID)
ours = Order(CLIENT_ID, SUBMITTING, QUANTITY, 0, LIMIT, deadline=120)


@quick
@given(delivered, st.booleans())
def test_an_order_ends_at_the_truth(delivery, is_ours):
    story, facts = delivery
    order, counted = ours if is_ours else first_seen(facts[0], 0, None), []
    for fact in facts:
        order, fresh = merge(order, fact)
        counted += [execution.id for execution in fresh]
    assert (order.state, order.filled, order.value) == (story.state, story.filled, story.value)
    assert order.reserved == story.reserved
    assert len(counted) == len(set(counted)) == story.executions


@quick
@given(delivered)
def test_a_fact_heard_twice_changes_nothing_and_only_a_correction_lowers_the_fill(delivery):
    order, (_, facts) = ours, delivery
    for fact in facts:
        before, (order, _) = order, merge(order, fact)
        assert order.filled >= before.filled or any(fill.amends for fill in order.fills)
        assert merge(order, fact) == (order, [])


class Machine:
    """An intent whose one order has just been sent."""

    def __init__(self):
        self.policy = Policy(Settings(), IDENTITY, random.Random(1))
        self.progress = Progress(1, INTENT, "AAA", 0, 0, IntentState.PENDING)
        self.records, self.effects, self.now = [], [], 0
        ticket = Ticket(CLIENT_ID, Instrument("AAA", "AAA"), QUANTITY, INTENT)
        self.receive(m.Admit(None, 120, None, cleared=m.Cleared(ticket, "")))

    def receive(self, message):
        self.now += 1
        step = decide(self.progress, message, self.now, self.policy)
        self.progress = step.progress
        self.records += step.records
        self.effects += step.effects


noise = st.sampled_from(
    [
        m.Answered(0, 1, "submit", Outcome(Result.UNKNOWN)),
        m.Answered(0, 1, "submit", Outcome(Result.DUPLICATE)),
        m.Queried(0, None),
        m.Queried(0, None, "no reply"),
        m.Recovered(),
        m.Tick(0),
        m.Tick(10_000),
        m.Cancel("caller"),
    ]
)


@quick
@given(delivered, st.data())
def test_an_intent_ends_at_the_truth_through_timeouts_restarts_and_failed_lookups(delivery, data):
    (story, facts), machine = delivery, Machine()
    for fact in facts:
        for message in data.draw(st.lists(noise, max_size=2)):
            machine.receive(message)
        if isinstance(fact, Execution) and not machine.progress.orders[0].broker_id:
            # An execution that names no order of ours waits outside the intent; the ledger's test covers that.
            fact = replace(fact, client_id=CLIENT_ID)
        looked_up = isinstance(fact, Report) and data.draw(st.booleans())
        machine.receive(m.Queried(0, fact) if looked_up else fact)
        assert sendable(machine.progress) is None
    status = machine.progress.status()
    assert status.state == ("working" if story.reserved else story.state)
    assert (status.filled, status.reserved, len(status.orders)) == (story.filled, story.reserved, 1)
    assert sum(isinstance(record, Executed) for record in machine.records) == story.executions
    assert sum(isinstance(effect, m.SendOrder) for effect in machine.effects) == 1
