"""Judges one side by the broker's own records."""

from collections import Counter
from decimal import Decimal

from msgspec import Struct

from tradeonce.actors.values import ZERO
from tradeonce.adapters.simulator import Broker
from tradeonce.demo.plan import LOST, PLAN, Belief


class Score(Struct, frozen=True):
    """The lists hold decisions' keys. `position_error` is the shares by which the side's belief is off."""

    faults: int
    orders: int
    twice: list[str]
    untraded: list[str]
    unknown: list[str]
    position_error: Decimal

    @property
    def mistakes(self) -> list[str]:
        """Only a request that never arrived may be left untraded, and then it must be reported as unknown."""
        lost = [decision.key for decision in PLAN if decision.fault == LOST]
        tests = (
            (self.twice, f"{len(self.twice)} traded twice"),
            (self.orders != len(PLAN) - len(self.untraded), f"the broker has {self.orders} orders"),
            (self.untraded != lost, f"not traded: {', '.join(self.untraded) or 'none'}, but lost: {', '.join(lost)}"),
            (self.unknown != lost, f"unknown: {', '.join(self.unknown) or 'none'}, but lost: {', '.join(lost)}"),
            (self.position_error, f"its positions are off by {self.position_error} shares"),
        )
        return [words for failed, words in tests if failed]


def score(broker: Broker, belief: Belief) -> Score:
    traded = Counter((order.symbol, order.quantity) for order in broker.orders if order.filled)
    times = {decision.key: traded[decision.symbol, Decimal(decision.quantity)] for decision in PLAN}
    held, believed = broker.positions, belief.positions
    return Score(
        broker.faults.counts.total(),
        len(broker.orders),
        [key for key, count in times.items() if count > 1],
        [key for key, count in times.items() if not count],
        belief.unknown,
        sum((abs(held.get(symbol, ZERO) - believed.get(symbol, ZERO)) for symbol in held | believed), ZERO),
    )
