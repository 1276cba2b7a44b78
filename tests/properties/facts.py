"""What a broker could truthfully say about one order, and any way in which that could reach us."""

from decimal import Decimal
from typing import NamedTuple

from hypothesis import settings
from hypothesis import strategies as st

from tradeonce.actors.states import OrderState
from tradeonce.actors.venue import Execution, Report

quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)

QUANTITY = Decimal(10)
# Any sum of these, times any quantity, divides back exactly, so averages carry no rounding.
prices = st.sampled_from([Decimal(2520 * 11 * 13 * multiple) for multiple in (1, 2, 3)])
LIMIT = Decimal(2520 * 11 * 13 * 3)


class Story(NamedTuple):
    """The facts in the order in which they arose, and the truth at their end."""

    facts: list
    state: OrderState
    filled: Decimal
    value: Decimal
    executions: int

    @property
    def reserved(self):
        return QUANTITY - self.filled if self.state in ("acknowledged", "partially_filled") else 0


@st.composite
def stories(draw, client_id, began=0.0):
    """Fills (late ones and overfills too), busts, corrections and an ending, each told on one or more channels."""
    standing, ended, facts, executions = {}, None, [], 0

    def truth():
        filled = sum((one.quantity for one in standing.values()), Decimal(0))
        value = sum((one.quantity * one.price for one in standing.values()), Decimal(0))
        state = "filled" if filled >= QUANTITY else ended or ("partially_filled" if filled else "acknowledged")
        return OrderState(state), filled, value

    def report(at, *carried):
        state, filled, value = truth()
        state = OrderState(ended or state)
        average = value / filled if filled and draw(st.booleans()) else None
        return Report("v1", client_id, "AAA", "AAA", "buy", state, QUANTITY, filled, at, average, LIMIT, None, carried)

    facts.append(report(began))
    for step in range(1, draw(st.integers(0, 6)) + 1):
        at, (state, filled, _) = began + step, truth()
        event, amends = draw(st.sampled_from(["fill", "fill", "fill", "amend", "end"])), None
        if event == "end":
            if not ended and state != "filled":
                ended = draw(st.sampled_from(["cancelled", "expired", "rejected"]))
                facts.append(report(at))
            continue
        if event == "amend" and (whole := [name for name, one in standing.items() if one.quantity]):
            amends = draw(st.sampled_from(whole))
            quantity = draw(st.integers(0, int(standing.pop(amends).quantity)))
        elif filled < QUANTITY:
            quantity = draw(st.integers(1, int(QUANTITY - filled) + 1))
        else:
            continue
        named = draw(st.sampled_from([client_id, None]))
        execution = Execution(
            f"e{step}", "v1", "AAA", "AAA", "buy", Decimal(quantity), draw(prices), at, named, amends=amends
        )
        standing[execution.id], executions = execution, executions + 1
        facts += draw(st.sampled_from([[execution], [execution, report(at)], [execution, report(at, execution)]]))
    return Story(facts, *truth(), executions)


@st.composite
def deliveries(draw, client_id, began=0.0):
    """A story, with its facts shuffled and some of them repeated."""
    story = draw(stories(client_id, began))
    repeats = draw(st.lists(st.sampled_from(story.facts), max_size=4))
    return story, draw(st.permutations(story.facts + repeats))
