"""Everything that goes wrong: on the wire, at the broker, at a person's hands and in our own process."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from random import Random

from tradeonce.actors.intent import BUY, SELL
from tradeonce.adapters.simulator import Fault, Order, Refusal
from tradeonce.simulation.truth import Move
from tradeonce.simulation.world import World

_MOST_SKEW = 25.0
_SECONDS = {
    Fault.LATE_ARRIVAL: (0.1, 1, 4, 12, 25),
    Fault.THROTTLED: (0.2, 1, 3),
    Fault.SLOW: (0.3, 2, 4),
    Fault.EVENT_DELAYED: (0.2, 2, 10),
    Fault.EVENT_REPEATED: (0, 1, 20),
    Fault.EVENT_REORDERED: (0.5, 5),
    Fault.STREAM_SILENT: (3, 30),
}


class Storm:
    def __init__(self, world: World, rng: Random) -> None:
        self._world = world
        self._broker = world.broker
        self._rng = rng
        self._symbols = world.scenario.symbols

    def begin(self) -> None:
        """Each seed has only some of the faults, since a few at a high rate reach deeper than all at a low one."""
        rng, faults, lag = self._rng, self._broker.faults, self._world.scenario.lag
        share = rng.choice((0.1, 0.25, 0.5))
        for fault in Fault:
            if fault.startswith(("event", "stream")):
                kinds = {"event": 0.1 if fault.startswith("stream") else 0.5}
            else:
                kinds = {"cancel": 0.7} if fault is Fault.FILL_RACE else {"submit": 0.3, "cancel": 0.3, "read": 0.04}
            for kind, most in kinds.items():
                if rng.random() < share:
                    chance = rng.uniform(0, most / 4 if fault is Fault.UNAUTHORIZED else most)
                    seconds = rng.choice(_SECONDS[fault]) if fault in _SECONDS else None
                    faults.rate(chance, fault, kind, seconds=seconds)
                    self._note(f"{fault} on {chance:.0%} of {kind}s", seconds and f"({seconds} s)")
        if rng.random() < share:
            self._note("some orders will be ended just after they are taken")
            self._broker.listeners.append(self._take_then_end)
        if rng.random() < 0.5:
            faults.lag(*(rng.choice((0, rng.uniform(0, lag))) for _ in range(3)))
            self._note("reads lag by", {name: round(seconds, 2) for name, seconds in faults.lags.items()})

    def end(self) -> None:
        world = self._world
        self._note("ends")
        if self._take_then_end in self._broker.listeners:
            self._broker.listeners.remove(self._take_then_end)
        self._broker.faults.calm()
        self._broker.open_market()
        world.crash_when, world.failing_decisions, world.downtime = lambda _: False, 0, 0.1
        world.process.crashes_in = None

    def acts(self) -> dict[Callable[[], None], float]:
        """Each act with its weight."""
        return {
            self.move_price: 6,
            self.fill_part: 3,
            self.trade_by_hand: 2,
            self.order_by_hand: 1,
            self.cancel_by_hand: 1,
            self.edit_by_hand: 1,
            self.replace_by_hand: 1,
            self.broker_ends_order: 1,
            self.stray_fill: 0.7,
            self.bust: 0.7,
            self.transfer: 0.3,
            self.unexplained_position: 0.15,
            self.close_or_open: 0.3,
            self.outage: 0.4,
            self.drop_stream: 0.5,
            self.kill: 0.7,
            self.kill_at_a_step: 1.5,
            self.leave: 0.3,
            self.fail_commit: 0.4,
            self.crash_intent_actor: 0.5,
            self.crash_any_actor: 0.7,
            self.jump_clock: 0.5,
            self.second_worker: 0.4,
        }

    def move_price(self) -> None:
        symbol = self._rng.choice(self._symbols)
        price = max(self._broker.prices[symbol] + self._rng.choice((-4, -2, -1, 1, 2, 4)), Decimal(50))
        self._world.timeline.note("broker", symbol, symbol, "trades at", price)
        self._broker.set_price(symbol, price)

    def fill_part(self) -> None:
        if order := self._open_order():
            self._broker.fill(order, self._broker.part(order.remaining, self._broker.listing(order.symbol)))

    def trade_by_hand(self) -> None:
        symbol = self._rng.choice(self._symbols)
        held = int(self._world.truth.position(symbol))
        with suppress(Refusal):
            if held > 0 and self._rng.random() < 0.6:
                self._broker.trade(symbol, SELL, self._rng.choice((held, (held + 1) // 2)))
            else:
                self._broker.trade(symbol, BUY, self._rng.choice((3, 10)))

    def order_by_hand(self) -> None:
        symbol, (side, away) = self._rng.choice(self._symbols), self._rng.choice(((BUY, -2), (SELL, 2)))
        with suppress(Refusal):
            self._broker.place(symbol, side, self._rng.choice((3, 10)), limit_price=self._broker.prices[symbol] + away)

    def cancel_by_hand(self) -> None:
        if order := self._open_order():
            self._broker.cancel(order)

    def edit_by_hand(self) -> None:
        self._change(self._broker.edit)

    def replace_by_hand(self) -> None:
        self._change(self._broker.replace)

    def broker_ends_order(self, order: Order | None = None) -> None:
        if (order := order or self._open_order()) and order.status == "open":
            self._broker.end(order, self._rng.choice(("expired", "rejected")), "ended by the broker")

    def stray_fill(self) -> None:
        """A fill after the order's end, or beyond its quantity."""
        if ours := [order for order in self._broker.orders if order.id in self._world.truth.key_of][-6:]:
            order = self._rng.choice(ours + [one for one in ours if one.status not in ("open", "filled")] * 2)
            self._note("a stray fill")
            self._broker.fill(
                order, self._rng.choice((order.remaining + 1, max(order.quantity - order.filled, Decimal(1))))
            )

    def bust(self) -> None:
        if trades := [trade for trade in self._broker.executions[-4:] if not (trade.amends or trade.fee)]:
            trade = self._rng.choice(trades)
            with suppress(Refusal):
                left = self._rng.choice((0, 0, trade.quantity // 2, trade.quantity))
                self._broker.correct(trade, left, trade.price + 1, reopen=self._rng.random() < 0.6)

    def transfer(self) -> None:
        symbol, quantity = self._rng.choice(self._symbols), self._rng.choice((-5, 5))
        self._note(f"{quantity} {symbol} is transferred")
        self._broker.transfer(symbol, quantity)

    def unexplained_position(self) -> None:
        truth, symbol, change = self._world.truth, self._rng.choice(self._symbols), self._rng.choice((-7, 7))
        self._note(f"the position in {symbol} moves by {change}, and nothing reports it")
        self._broker.set_position(symbol, truth.position(symbol) + change)
        truth.moves.append(Move(symbol, Decimal(change), (), by_hand=True))

    def close_or_open(self) -> None:
        self._note("the day ends")
        self._broker.end_day()
        self._broker.clock.after(self._rng.uniform(1, 8), self._broker.open_market)

    def outage(self) -> None:
        self._note("an outage of", seconds := self._rng.choice((1, 4, 12)), "s")
        self._broker.faults.outage(seconds)

    def drop_stream(self) -> None:
        self._note("the stream drops")
        self._broker.faults.drop_streams()

    def kill(self) -> None:
        self._note("the process is killed")
        self._world.downtime = self._rng.choice((0.01, 1, 6))
        self._world.process.kill()

    def kill_at_a_step(self) -> None:
        wanted = self._rng.choice(("before a commit", "after a commit", "before a send", "after a send"))
        seen, nth = itertools.count(), self._rng.randrange(3)
        self._world.crash_when = lambda point: point == wanted and next(seen) == nth

    def leave(self) -> None:
        self._note("the process is asked to stop")
        self._world.timeline.reached["D6"] += 1
        self._world.process.leave()

    def fail_commit(self) -> None:
        when = self._world.process.commit_fails = self._rng.choice(("before", "after"))
        self._note(f"the next commit will fail {when} it is written")

    def crash_intent_actor(self) -> None:
        self._world.failing_decisions = self._rng.choice((1, 1, 2, 4))

    def crash_any_actor(self) -> None:
        self._world.process.crashes_in = self._rng.randint(1, 12)

    def jump_clock(self) -> None:
        skew = self._rng.choice((0, self._rng.uniform(-_MOST_SKEW, _MOST_SKEW)))
        self._world.timeline.clock_moved += abs(skew - self._world.skew)
        self._world.skew = skew
        self._note(f"our clock is now {self._world.skew:+.1f} s off")

    def second_worker(self) -> None:
        self._note("a second worker takes the journal")
        self._world.start_worker()

    def _take_then_end(self, kind: str, order: Order, _: object) -> None:
        if kind == "new" and not order.by_hand and self._rng.random() < 0.4:
            self._broker.clock.after(self._rng.choice((0, 0.05)), lambda: self.broker_ends_order(order))

    def _change(self, change: Callable[[Order, Decimal], Order]) -> None:
        if order := self._open_order():
            with suppress(Refusal):
                change(order, max(order.quantity + self._rng.choice((-3, 0, 4)), Decimal(1)))

    def _open_order(self) -> Order | None:
        orders = self._broker.open_orders
        return self._rng.choice(orders + orders[-1:] * 2) if orders else None

    def _note(self, *words: object) -> None:
        self._world.timeline.note("storm", None, *words)
