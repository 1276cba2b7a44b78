"""All that is known of one intent, and the `Status` that callers see of it."""

from decimal import Decimal

from msgspec import Struct

from tradeonce.actors.forms.plan import Plan
from tradeonce.actors.forms.terms import Form
from tradeonce.actors.intent import Intent
from tradeonce.actors.order import Order
from tradeonce.actors.states import LIVE, LIVE_INTENTS, IntentState
from tradeonce.actors.values import EXACT, ZERO


class Verdict(Struct, frozen=True, gc=False):
    """Our own decision to send nothing more: denied, or satisfied by `claimed` that someone else traded."""

    state: IntentState
    code: str
    reason: str
    claimed: Decimal = ZERO


def denial(code: str, reason: str) -> Verdict:
    return Verdict(IntentState.DENIED, code, reason)


class Status(Struct, frozen=True, gc=False):
    """Where an intent stands. `intent` and `quantity` are the terms as last replaced; times are Unix seconds."""

    key: str
    state: IntentState
    code: str
    reason: str
    symbol: str
    side: str
    quantity: Decimal
    filled: Decimal
    average_price: Decimal | None
    reserved: Decimal
    revision: int
    repeat: bool
    owner: str | None
    number: int
    created_at: float
    updated_at: float
    intent: Intent | None
    orders: tuple[Order, ...]
    parent: str | None = None
    form: Form | None = None
    """For a parent, in place of `intent`. A basket's `quantity` and `filled` count legs."""

    @property
    def final(self) -> bool:
        return self.state not in LIVE_INTENTS


class Progress(Struct, frozen=True, omit_defaults=True, gc=False):
    """An intent actor's whole state. It is stored with the records that led to it, and recovery reads it back."""

    number: int
    intent: Intent
    holding: str
    created_at: float
    updated_at: float
    state: IntentState
    code: str = ""
    reason: str = ""
    orders: tuple[Order, ...] = ()
    filled: Decimal = ZERO
    issued: int = 0
    """How many client order IDs have been used."""
    owner: str | None = None
    revised: Intent | None = None
    revision: int = 0
    child_deadline: float | None = None
    """Set while a replacement waits for its parent to end."""
    cancel_at: float | None = None
    cancelled: bool = False
    verdict: Verdict | None = None
    parent: str | None = None
    plan: Plan | None = None

    @property
    def terms(self) -> Intent:
        return self.revised or self.intent

    @property
    def live(self) -> bool:
        return self.state in LIVE_INTENTS

    @property
    def rest(self) -> Decimal:
        return self.terms.quantity - self.filled

    def status(self, repeat: bool = False) -> Status:
        terms = self.revised or self.intent
        side, quantity, value, reserved, plan = terms.side, terms.quantity, ZERO, ZERO, self.plan
        if plan is not None:
            side, quantity, value, reserved = plan.side, plan.quantity, plan.value, plan.reserved
        for order in self.orders:
            value = EXACT.add(value, order.value) if value else order.value
            if order.state in LIVE:
                reserved = EXACT.add(reserved, order.reserved) if reserved else order.reserved
        return Status(
            terms.key,
            self.state,
            self.code,
            self.reason,
            terms.symbol,
            side,
            quantity,
            self.filled,
            EXACT.divide(value, self.filled) if value and self.filled else None,
            reserved,
            self.revision,
            repeat,
            self.owner,
            self.number,
            self.created_at,
            self.updated_at,
            terms if plan is None else None,
            self.orders,
            self.parent,
            None if plan is None else plan.form,
        )
