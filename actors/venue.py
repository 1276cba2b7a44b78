"""The port every broker adapter implements, and the facts that cross it.

An adapter translates and does nothing else: it never repeats a request, keeps no order state and decides nothing.
Times are Unix seconds. A `broker_id` is unique in the whole account, so an adapter whose venue numbers orders per
symbol puts the symbol in it. A `holding` is what an order moves; two symbols may share one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from decimal import Decimal
from enum import StrEnum
from types import MappingProxyType

from msgspec import Struct

from tradeonce.actors.intent import Intent
from tradeonce.actors.pacer import Cost, Pacer
from tradeonce.actors.states import OrderState
from tradeonce.actors.values import ZERO


class Instrument(Struct, frozen=True):
    """A symbol's trading rules. A step or minimum of zero is no rule."""

    symbol: str
    holding: str
    lot: Decimal = ZERO
    tick: Decimal = ZERO
    min_quantity: Decimal = ZERO
    min_notional: Decimal = ZERO
    shortable: bool = False
    """Whether the venue might accept a sale of more than is held. When in doubt, true."""
    always_open: bool = False
    fee_rate: Decimal = ZERO
    """The most that the venue may take from a purchase, in the holding itself, without reporting it."""


class Currency(Struct, frozen=True):
    """One that is not the account's main currency. A unit is worth the price of `symbol`, or its `inverse`."""

    symbol: str
    inverse: bool = False


class Ticket(Struct, frozen=True, gc=False):
    """One order to place. `quantity` is the order's; every other term is the intent's."""

    client_id: str
    instrument: Instrument
    quantity: Decimal
    intent: Intent


class OrderRef(Struct, frozen=True, gc=False):
    """Names an order to look up or cancel. Use `broker_id` when it is there."""

    symbol: str
    client_id: str | None
    broker_id: str | None
    created_at: float
    detail: str | None = None
    """The `Report.detail` last seen."""


class Execution(Struct, frozen=True, omit_defaults=True, gc=False):
    """One trade. The same trade has the same `id` on every channel. Never made up from totals."""

    id: str
    broker_id: str
    symbol: str
    holding: str
    side: str
    quantity: Decimal
    price: Decimal
    at: float
    client_id: str | None = None
    moves: tuple[tuple[str, Decimal], ...] = ()
    """Signed changes to holdings besides the trade's own quantity: a fee in kind, or a quote asset that is held."""
    amends: str | None = None
    """The `id` of the execution that this one corrects. A bust is a correction to quantity zero."""
    raw: str | None = None
    """The venue's event, kept when `id` had to be derived from its fields."""


class Report(Struct, frozen=True, omit_defaults=True, gc=False):
    """The broker's view of one order at time `at`.

    `state` is acknowledged, partially_filled or an ended state; a status the adapter does not know is acknowledged.
    `filled` counts this broker order alone. An ended state releases the order's reservation, so it must come with
    the final `filled`: an adapter that cannot vouch for that reports the order as live and sends a `Cue`.
    """

    broker_id: str
    client_id: str | None
    symbol: str
    holding: str
    side: str
    state: OrderState
    quantity: Decimal | None
    filled: Decimal
    at: float
    average_price: Decimal | None = None
    limit_price: Decimal | None = None
    stop_price: Decimal | None = None
    executions: tuple[Execution, ...] = ()
    replaces: str | None = None
    replaced_by: str | None = None
    reason: str = ""
    detail: str | None = None
    """Whatever else the adapter needs to cancel or find this order."""
    legs: tuple["Report", ...] = ()
    """The stop linked to an order with `oco_stop_price`. A submit or lookup of that order must give it."""
    strange_status: str | None = None
    """The venue's word for the order's status, if the adapter does not know it. It raises an alert."""


class Adjustment(Struct, frozen=True, gc=False):
    """A fee or transfer that changed a holding by the signed `quantity`. Not a split, which needs a person."""

    id: str
    holding: str
    quantity: Decimal
    at: float
    is_fee: bool = False


class Cue(Struct, frozen=True):
    """Something changed that only a read will show: look this order up or, without one, reconcile."""

    broker_id: str | None = None


class Connected(Struct, frozen=True):
    """The stream is subscribed: nothing from here on will be missed while it lasts."""


News = Report | Execution | Adjustment | Cue | Connected


class Result(StrEnum):
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    THROTTLED = "throttled"
    NOT_SENT = "not_sent"
    DUPLICATE = "duplicate"
    UNKNOWN = "unknown"


class Outcome(Struct, frozen=True, gc=False):
    """What one submit or cancel came to.

    Rejected and throttled come from an allow-list, and not_sent only when provably no byte left. All else is unknown.
    """

    result: Result
    report: Report | None = None
    code: str = ""
    """A stable word for the cause. `login_needed` and `person_needed` raise an alert."""
    reason: str = ""
    reply: str = ""
    """The reply for the journal: bounded, with secrets and account details removed."""
    retry_after: float | None = None


class Activity(Struct, frozen=True):
    executions: Sequence[Execution]
    adjustments: Sequence[Adjustment]
    cursor: str


class Held(Struct, frozen=True, gc=False):
    quantity: Decimal
    average_price: Decimal | None = None


class Session(Struct, frozen=True):
    is_open: bool
    changes_at: float | None = None
    in_hours: bool = True
    """For a venue with no clock: false outside its usual hours. It is a guess, so it stops no order."""


class Venue(ABC):
    """One account at one broker.

    `submit` and `cancel` make exactly one request, which the runtime has already paid the pacer for. Every other
    request waits on `pacer.take` first. A read returns every page or raises `VenueError`; it never returns a part.
    """

    name: str
    live: bool = False
    pacer: Pacer
    submit_cost: Cost
    cancel_cost: Cost
    features: frozenset[str] = frozenset()
    """`trail` if it takes trailing stops, and `oco` if it takes `oco_stop_price`."""
    refuses_reused_ids: bool = False
    """True only where the venue documents that it refuses a client order ID again after that order has finished."""
    lag: float = 5.0
    """Seconds by which the venue's reads may trail the truth."""
    currencies: Mapping[str, Currency] = MappingProxyType({})
    """The symbols whose prices are not in the account's main currency. Keep one mapping, and add a symbol to it before
    giving out its instrument or any news of it."""

    def opened(self) -> AbstractAsyncContextManager[object]:
        """Holds connections while it is entered. It makes no request, and may be entered again after leaving."""
        return nullcontext()

    def listing(self, intent: Intent) -> str:
        """The name to ask `instrument` for, where a venue option selects the holding."""
        return intent.symbol

    def symbols(self, holding: str) -> Sequence[str]:
        """The symbols under which the book shows a holding. The first is used to price it."""
        return (holding,)

    def spellings(self, holding: str) -> Sequence[str]:
        """Every name under which a limit on the holding may have been set."""
        return self.symbols(holding)

    def in_main_currency(self, instrument: Instrument) -> bool:
        """Whether its prices are in the account's main currency. An agent's budget can measure no others."""
        return instrument.symbol not in self.currencies

    def forgets_at(self, sent_at: float) -> float:
        """The earliest time at which an order sent then may have left the venue's book."""
        return math.inf

    @abstractmethod
    def check(self, intent: Intent, instrument: Instrument) -> None:
        """Raise `Unsupported`, naming the feature, if the venue cannot place this. Lot and tick are checked already."""

    @abstractmethod
    def prepare(self, ticket: Ticket) -> str:
        """The request without its secrets. It is committed, then handed to `submit` to be sent as it stands."""

    @abstractmethod
    async def submit(self, ticket: Ticket, request: str) -> Outcome: ...

    @abstractmethod
    async def cancel(self, order: OrderRef) -> Outcome:
        """Accepted means that the request was taken. Only a report ends the order."""

    @abstractmethod
    async def lookup(self, order: OrderRef) -> Report | None:
        """None only if the venue says, of a query covering every kind of order, that there is no such order."""

    @abstractmethod
    async def stream(self, hear: Callable[[News], None]) -> None:
        """Run one connection: say `Connected`, pass news on, and return or raise `VenueError` when it ends."""

    @abstractmethod
    async def account(self) -> str:
        """A stable identity for the account. The journal keeps only a hash of it."""

    @abstractmethod
    async def open_orders(self) -> Sequence[Report]: ...

    @abstractmethod
    async def recent_orders(self, since: float) -> Sequence[Report]:
        """Orders in any state that were made since then, as far back as the venue remembers."""

    @abstractmethod
    async def activity(self, cursor: str | None) -> Activity:
        """Everything since `cursor`, with enough overlap that a late row is never skipped.

        With no cursor, return whatever the overlap of the next call could return: it is recorded as already seen.
        """

    @abstractmethod
    async def positions(self) -> dict[str, Held]:
        """Signed quantities by holding."""

    @abstractmethod
    async def balances(self) -> dict[str, Decimal]:
        """Money by name: `cash`, `equity` and `buying_power` where the venue has them, or its assets."""

    @abstractmethod
    async def instrument(self, symbol: str) -> Instrument:
        """Raise `Unsupported` if the venue does not trade the symbol."""

    @abstractmethod
    async def prices(self, symbols: Sequence[str]) -> dict[str, Decimal]:
        """Last prices. A symbol without one is left out."""

    @abstractmethod
    async def session(self) -> Session: ...
