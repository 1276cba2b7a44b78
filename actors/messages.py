"""What an intent actor hears, and the effects it asks for. `index` is an order's place in its intent."""

from decimal import Decimal

from msgspec import Struct

from tradeonce.actors.intent import Intent
from tradeonce.actors.order import Order
from tradeonce.actors.progress import Verdict
from tradeonce.actors.states import OrderState
from tradeonce.actors.venue import Execution, OrderRef, Outcome, Report, Ticket


class _Message(Struct, frozen=True, tag=True, gc=False):
    pass


class Cleared(_Message, frozen=True):
    """Risk and the rate limit let the newest order go."""

    ticket: Ticket
    request: str


class Admit(_Message, frozen=True):
    """Begin, or with `by` requeue. With a verdict, no order is made; if already cleared, it need not queue."""

    verdict: Verdict | None
    deadline: float
    cancel_at: float | None
    by: str | None = None
    cleared: Cleared | None = None


class Answered(_Message, frozen=True):
    index: int
    attempt: int
    action: str
    outcome: Outcome


class Queried(_Message, frozen=True):
    index: int
    report: Report | None
    failure: str | None = None


class Absorb(_Message, frozen=True):
    """An order booked as unmatched is this intent's. `issued` is its number, if it came from a lost journal."""

    order: Order
    issued: int = 0


class Tick(_Message, frozen=True):
    due: float


class Recovered(_Message, frozen=True):
    """The actor has restarted from the journal, so no reply is on its way."""


class Poll(_Message, frozen=True):
    broker_id: str


class Vanished(_Message, frozen=True):
    """The broker no longer shows an order that it acknowledged, and never said how it ended."""

    index: int


class Cancel(_Message, frozen=True):
    by: str
    reason: str = ""


class Replace(_Message, frozen=True):
    terms: Intent
    revision: int
    deadline: float
    by: str
    reason: str = ""


class Resolve(_Message, frozen=True):
    index: int
    outcome: OrderState
    by: str
    reason: str
    filled: Decimal | None = None
    price: Decimal | None = None


Message = (
    Admit
    | Cleared
    | Verdict
    | Answered
    | Queried
    | Report
    | Execution
    | Absorb
    | Tick
    | Recovered
    | Poll
    | Vanished
    | Cancel
    | Replace
    | Resolve
)


class SendOrder(_Message, frozen=True):
    index: int
    attempt: int
    ticket: Ticket
    request: str


class SendCancel(_Message, frozen=True):
    index: int
    attempt: int
    order: OrderRef


class SendQuery(_Message, frozen=True):
    index: int
    order: OrderRef


class Reconcile(_Message, frozen=True):
    pass


Effect = SendOrder | SendCancel | SendQuery | Reconcile
