"""The work of one decision on one intent: the moves that messages share, and the state they add up to."""

import random
from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tradeonce.actors.identity import Identity
from tradeonce.actors.messages import Effect, SendCancel
from tradeonce.actors.order import Order
from tradeonce.actors.progress import Progress
from tradeonce.actors.records import Attempt, Changed, Record, Transition
from tradeonce.actors.settings import Settings
from tradeonce.actors.states import (
    CANCELLED,
    FILLED,
    LIVE,
    MOVES,
    NOT_PLACED,
    PREPARED,
    REJECTED,
    REPLACED,
    UNKNOWN,
    WORKING,
    IntentState,
    OrderState,
)
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import OrderRef

_GAPS = (0.25, 0.75, 2.0, 4.0, 8.0, 15.0, 30.0)
_FILLED = (IntentState.FILLED, "filled", "")
_SENDING = (IntentState.PENDING, "sending", "")
_RESTING = (IntentState.WORKING, "working", "")


class Policy(Struct, frozen=True):
    settings: Settings
    identity: Identity
    rng: random.Random
    refuses_reused_ids: bool = False
    lag: float = 0.0


class Step:
    """Starts from a `Progress`, which it never changes, and ends with a new one, records and effects."""

    __slots__ = ("effects", "moves", "now", "orders", "policy", "progress", "records")

    def __init__(self, progress: Progress, now: float, policy: Policy) -> None:
        self.progress = progress
        self.now = now
        self.policy = policy
        self.orders = list(progress.orders)
        self.records: list[Record] = []
        self.effects: list[Effect] = []
        self.moves: list[tuple[Order | None, Order]] = []

    def update(self, **changes: Any) -> None:
        self.progress = replace(self.progress, **changes)

    def note(self, index: int, **changes: Any) -> Order:
        """Change an order's bookkeeping, which moves neither its state nor its exposure."""
        order = self.orders[index] = replace(self.orders[index], **changes)
        return order

    def add(self, order: Order, cause: str) -> int:
        self.orders.append(order)
        self.moves.append((None, order))
        if order.state is not PREPARED or cause != "admitted":
            self.records.append(Transition(order.client_id, order.broker_id, None, order.state, order.filled, cause))
        return len(self.orders) - 1

    def put(self, index: int, order: Order, cause: str) -> None:
        before = self.orders[index]
        if order.state is not before.state:
            if order.state not in MOVES[before.state]:
                raise RuntimeError(f"order {order.name} cannot move from {before.state} to {order.state} on {cause}")
            if before.state is UNKNOWN or before.check_at is not None or before.resend:
                keep = order.state is PREPARED or (order.state in WORKING and before.state in WORKING)
                order = replace(order, unknown_since=None, unresolved=False)
                order = order if keep else replace(order, check_at=None, checks=0, resend=False)
        if order.state is not before.state or order.filled != before.filled:
            self.records.append(
                Transition(order.client_id, order.broker_id, before.state, order.state, order.filled, cause)
            )
        self.orders[index] = order
        self.moves.append((before, order))

    def end(self, index: int, state: OrderState, code: str, reason: str, cause: str) -> None:
        """End an order that the broker is not showing."""
        self.put(index, replace(self.orders[index], state=state, code=code, reason=reason), cause)

    def prepare(
        self, quantity: Decimal, deadline: float, cause: str, resend: bool = False, client_id: str | None = None
    ) -> None:
        progress = self.progress
        terms, issued = progress.revised or progress.intent, progress.issued + 1
        self.progress = replace(progress, issued=issued)
        parent = self.orders[-1].name if self.orders else None
        client_id = client_id or self.policy.identity.client_id(terms.key, issued)
        order = Order(
            client_id,
            PREPARED,
            quantity,
            self.now,
            terms.limit_price,
            terms.stop_price,
            deadline,
            parent,
            resend=resend,
        )
        self.add(order, cause)

    def doubt(self, index: int, code: str, reason: str, cause: str) -> None:
        self.put(index, replace(self.orders[index], state=UNKNOWN, code=code, reason=reason), cause)
        self.put(index, replace(self.orders[index], unknown_since=self.now, checks=0), cause)
        self.check_later(index)

    def check_later(self, index: int, at_least: float = 0.0) -> None:
        checks = self.orders[index].checks
        gap = _GAPS[min(checks, len(_GAPS) - 1)] * self.policy.rng.uniform(0.8, 1.2)
        self.note(index, checks=checks + 1, check_at=self.now + max(gap, at_least))

    def ref(self, index: int) -> OrderRef:
        return order_ref(self.progress.intent.symbol, self.orders[index])

    def cancel_live(self, cause: str) -> None:
        """F4: an unsent order ends here, a working one is cancelled, and one in doubt waits to appear."""
        for index, order in enumerate(self.orders):
            if order.state is PREPARED:
                self.withdraw(index, cause)
            elif order.state in LIVE and not order.cancelling:
                self.note(index, cancelling=True, resend=False)
                if order.state in WORKING:
                    self.note(index, checks=0)
                    self.send_cancel(index)

    def withdraw(self, index: int, cause: str) -> None:
        state = CANCELLED if self.progress.child_deadline is None else REPLACED
        self.end(index, state, "cancelled", "cancelled before it reached the broker", cause)

    def send_cancel(self, index: int) -> None:
        order = self.note(index, attempts=self.orders[index].attempts + 1, check_at=None)
        self.records.append(Attempt(order.name, order.attempts, "cancel"))
        self.effects.append(SendCancel(index, order.attempts, self.ref(index)))

    def _reserve_the_larger(self) -> None:
        """Of two linked orders only one trades, so the one with more left to trade holds the reservation."""
        for index, order in enumerate(self.orders):
            if order.linked and order.state in LIVE:
                holders = [(place, other) for place, other in enumerate(self.orders) if other.reserved]
                if order.quantity - order.filled > sum(other.reserved for _, other in holders):
                    self.put(index, replace(order, linked=False), "unlinked")
                    for place, other in holders:
                        self.put(place, replace(other, linked=True), "linked")

    def finish(self) -> Progress:
        progress, orders = self.progress, self.orders
        if len(orders) > 1 and progress.terms.oco_stop_price is not None:
            self._reserve_the_larger()
        filled, live = ZERO, None
        for order in orders:
            filled += order.filled
            if order.state in LIVE and (live is None or live.state is not UNKNOWN):
                live = order
        if live is None and (deadline := progress.child_deadline) is not None:
            self.update(child_deadline=None)
            # Only now is the parent's last fill known, so only now can its child be sized (F4).
            if (rest := progress.terms.quantity - filled) > 0 and orders[-1].state not in (REJECTED, NOT_PLACED):
                self.prepare(rest, deadline, "replace")
                live = orders[-1]
            progress = self.progress
        state, code, reason = _ended(progress, orders, filled) if live is None else _live(progress, live)
        # Admission says that the intent is pending, so only a move from there is a change.
        if state is not progress.state or code != (progress.code or "sending") or filled != progress.filled:
            self.records.append(Changed(state, code, filled, reason))
        at = self.now if self.records else progress.updated_at
        return replace(
            progress, orders=tuple(orders), filled=filled, state=state, code=code, reason=reason, updated_at=at
        )


def order_ref(symbol: str, order: Order) -> OrderRef:
    return OrderRef(symbol, order.client_id, order.broker_id, order.sent_at or order.created_at, order.detail)


def _live(progress: Progress, order: Order) -> tuple[IntentState, str, str]:
    if order.state is UNKNOWN:
        return (
            IntentState.UNKNOWN,
            "unresolved" if order.unresolved else "unknown",
            f"the broker may or may not have order {order.name} ({order.reason}). {order.reserved} stays reserved "
            "while it is looked up; wait on this key, and do not send the trade again under another",
        )
    if order.cancelling:
        state = IntentState.WORKING if order.state in WORKING else IntentState.PENDING
        return state, "cancelling" if progress.child_deadline is None else "replacing", "it can still fill"
    if order.state in WORKING:
        return _RESTING
    return (IntentState.PENDING, "retrying", order.reason) if order.state is PREPARED and order.sends else _SENDING


def _ended(progress: Progress, orders: list[Order], filled: Decimal) -> tuple[IntentState, str, str]:
    wanted = (progress.revised or progress.intent).quantity
    if filled == wanted:
        return _FILLED
    if filled > wanted:
        return IntentState.FILLED, "overfilled", f"{filled} traded, which is more than the {wanted} asked for"
    if verdict := progress.verdict:
        return verdict.state, verdict.code, verdict.reason
    last = orders[-1]
    if progress.terms.oco_stop_price is not None and len(orders) > 1 and orders[-2].state is FILLED:
        last = orders[-2]
    if last.state is FILLED:
        return IntentState.FILLED, "cut", f"the order was cut to what could trade, so {filled} of {wanted} traded"
    state = IntentState.CANCELLED if last.state is REPLACED else IntentState(last.state)
    if last.code:
        return state, last.code, last.reason
    if state is IntentState.CANCELLED and progress.cancelled:
        return state, "cancelled", "cancelled as asked"
    return state, f"{state}_by_broker", last.reason or f"the broker reports the order {last.state}"
