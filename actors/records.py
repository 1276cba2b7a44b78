"""What the journal remembers happening. These make an intent's history and the event feed."""

from decimal import Decimal

from msgspec import Struct

from tradeonce.actors.forms.terms import Form
from tradeonce.actors.intent import Intent
from tradeonce.actors.states import IntentState, OrderState
from tradeonce.actors.venue import Execution


class _Record(Struct, frozen=True, tag_field="kind", tag=str.lower, omit_defaults=True, gc=False):
    pass


class Admitted(_Record, frozen=True):
    intent: Intent
    by: str | None = None


class Planned(_Record, frozen=True):
    """A parent was admitted."""

    form: Form
    by: str | None = None


class Attempt(_Record, frozen=True):
    """A submit or cancel about to be sent, or a query that was."""

    order: str
    number: int
    action: str
    request: str = ""


class Reply(_Record, frozen=True):
    """What an attempt came to. A query's result is found, not_found or failed."""

    order: str
    number: int
    action: str
    result: str
    code: str = ""
    reason: str = ""
    reply: str = ""


class Transition(_Record, frozen=True):
    client_id: str | None
    broker_id: str | None
    before: OrderState | None
    after: OrderState
    filled: Decimal
    cause: str


class Executed(_Record, frozen=True):
    execution: Execution


class Changed(_Record, frozen=True):
    """The intent's state, its code or its filled quantity moved."""

    state: IntentState
    code: str
    filled: Decimal
    reason: str = ""


class Asked(_Record, frozen=True):
    """A request by a caller or operator, other than submit."""

    action: str
    by: str
    reason: str = ""
    detail: str = ""


class Flagged(_Record, frozen=True):
    """The broker did something that it should not have. It is booked all the same (F3)."""

    code: str
    order: str
    text: str


class External(_Record, frozen=True):
    """An order that is not ours appeared or moved."""

    broker_id: str
    symbol: str
    side: str
    state: OrderState
    quantity: Decimal
    filled: Decimal


class Adjusted(_Record, frozen=True):
    """A position moved without a trade: opening, fee, transfer or accepted."""

    holding: str
    quantity: Decimal
    cause: str


class Alert(_Record, frozen=True):
    """Something needs a person. `name` is the same for as long as the cause lasts."""

    name: str
    code: str
    text: str
    action: str
    since: float
    key: str | None = None
    symbol: str | None = None
    client_id: str | None = None


class AllClear(_Record, frozen=True, tag="all_clear"):
    name: str
    code: str
    text: str
    since: float


Record = (
    Admitted
    | Planned
    | Attempt
    | Reply
    | Transition
    | Executed
    | Changed
    | Asked
    | Flagged
    | External
    | Adjusted
    | Alert
    | AllClear
)


class Event(Struct, frozen=True, gc=False):
    """One committed record. `seq` counts up from 1 without gaps; `key` is None for the account's own records."""

    seq: int
    at: float
    key: str | None
    record: Record

    @property
    def kind(self) -> str:
        return str(self.record.__struct_config__.tag)


class Entry(Struct, frozen=True, gc=False):
    """The records that one message caused. `seq` is that of the last; `number` is the intent's, or 0."""

    seq: int
    at: float
    number: int
    key: str | None
    records: list[Record]

    def events(self) -> list[Event]:
        first = self.seq - len(self.records) + 1
        return [Event(seq, self.at, self.key, record) for seq, record in enumerate(self.records, first)]
