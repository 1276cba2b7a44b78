"""Every call of the HTTP API in one table, from which the server, its description and the clients are made."""

import re
from decimal import Decimal
from typing import Any, Literal
from urllib.parse import quote

from msgspec import Struct

from tradeonce.actors import errors
from tradeonce.actors.book import Book
from tradeonce.actors.controls import Health
from tradeonce.actors.errors import InvalidInput, NotRunning, TradeonceError
from tradeonce.actors.forms.preview import Preview
from tradeonce.actors.forms.terms import Form, Target
from tradeonce.actors.intent import Intent
from tradeonce.actors.progress import Status
from tradeonce.actors.reconciler import Reconciliation
from tradeonce.actors.records import Event
from tradeonce.actors.store import ExternalOrder
from tradeonce.actors.venue import Instrument

Role = Literal["reader", "trader", "agent", "operator"]

Decision = Intent | Form
"""A form's JSON has a `form` field, such as "target". An intent's has none."""

ACCOUNT = "/v1/accounts/{account}"
LONGEST_WAIT = 60.0
"""Seconds for which one request waits, whatever it asks for. To wait longer, ask again."""
HEARTBEAT = 10.0
"""Seconds between the comments that an idle event stream sends."""
_PLAIN = re.compile(r"[A-Za-z0-9_-]*").fullmatch


class Unauthorized(TradeonceError):
    """The token is missing or wrong."""

    code = "unauthorized"


class Forbidden(TradeonceError):
    """The token may not do this. Nothing changed."""

    code = "forbidden"


class UnknownAccount(TradeonceError, LookupError):
    code = "unknown_account"


class TooLarge(InvalidInput):
    code = "too_large"


class Standby(NotRunning):
    """Another daemon leads this account. Ask that one."""

    code = "standby"


class KeyNotIssued(errors.Refused):
    """An agent's key did not come from its own preview, or has expired. No order has it."""

    code = "key_not_issued"


class RecentOrder(errors.Refused):
    """An agent has just placed an order in this instrument and side, and this one does not name it."""

    code = "recent_order"


_STATUS: dict[type[TradeonceError], int] = {
    Unauthorized: 401,
    Forbidden: 403,
    KeyNotIssued: 403,
    UnknownAccount: 404,
    errors.UnknownKey: 404,
    errors.KeyConflict: 409,
    errors.Refused: 409,
    RecentOrder: 409,
    TooLarge: 413,
    InvalidInput: 422,
    errors.Unsupported: 422,
    errors.Overloaded: 429,
    Standby: 503,
    NotRunning: 503,
    errors.JournalError: 503,
    errors.JournalInUse: 503,
    errors.VenueError: 503,
    errors.LoginNeeded: 503,
}
_BY_CODE = {kind.code: kind for kind in _STATUS}


class Problem(Struct, frozen=True):
    """RFC 9457. `code` is stable; `detail` is for people."""

    status: int
    code: str
    detail: str
    title: str = ""
    type: str = "about:blank"

    @staticmethod
    def of(error: TradeonceError) -> "Problem":
        status = next((_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS), 500)
        return Problem.made(status, error.code, str(error))

    @staticmethod
    def made(status: int, code: str, detail: str) -> "Problem":
        return Problem(status, code, detail, code.replace("_", " ").capitalize(), f"urn:tradeonce:{code}")

    def error(self) -> TradeonceError:
        error = _BY_CODE.get(self.code, TradeonceError)(self.detail)
        error.code = self.code
        return error


class Arguments(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A call's keywords: the query of a GET or DELETE, where a list repeats its name, and otherwise the JSON body."""


class Why(Arguments, frozen=True, kw_only=True):
    """The token's name is recorded as who asked, followed by `by`."""

    by: str | None = None
    reason: str = ""


class Wait(Arguments, frozen=True):
    wait: float = 0.0


class Page(Arguments, frozen=True):
    limit: int = 100


class Listing(Page, frozen=True):
    state: tuple[str, ...] = ()
    symbol: str | None = None
    strategy: str | None = None
    owner: str | None = None
    search: str | None = None
    before: int | None = None


class CancelAll(Why, frozen=True):
    symbol: str | None = None
    strategy: str | None = None
    owner: str | None = None


class Replace(Arguments, frozen=True):
    revision: int
    quantity: Decimal | None = None
    limit_price: Decimal | None = None
    stop_price: Decimal | None = None
    time_in_force: str | None = None


class Symbol(Arguments, frozen=True):
    symbol: str


class AnySymbol(Arguments, frozen=True):
    symbol: str | None = None


class Symbols(Arguments, frozen=True):
    symbols: tuple[str, ...] = ()


class After(Arguments, frozen=True):
    after: int = 0


class Halt(Why, frozen=True):
    cancel: bool = False


class Resolve(Why, frozen=True):
    outcome: str = "not_placed"
    filled: Decimal | None = None
    price: Decimal | None = None


class AcceptPosition(Why, frozen=True):
    symbol: str
    expected: Decimal


class Dismiss(Why, frozen=True):
    alert: str


class AccountState(Struct, frozen=True):
    """`state` is starting, running, standby or failed. `code` and `reason` say why it is not `ready`."""

    name: str
    venue: str
    live: bool
    state: str
    ready: bool
    code: str = ""
    reason: str = ""


class Access(Struct, frozen=True):
    """`GET /v1/accounts`: the token, and the accounts that it may use."""

    token: str
    role: Role
    strategy: str | None
    accounts: list[AccountState]


class Issued(Struct, frozen=True):
    """What an agent's preview came to: `issued`, or without a key `satisfied` or `denied`."""

    outcome: str
    key: str | None = None
    expires_at: float | None = None
    intent: Intent | None = None
    notional: Decimal | None = None
    partial: bool = False
    """The target is across zero, and this order only closes the position."""
    code: str = ""
    reason: str = ""


class Route(Struct, frozen=True):
    """`name` is the method of `Runtime`, and `path` is under `ACCOUNT`. A result of None is a 204 with no body.

    `role` is the least of reader, trader and operator that may call it. An agent may if `agent` is set.
    """

    name: str
    method: str
    path: str
    arguments: Any
    result: Any
    role: Role
    summary: str
    agent: bool = False

    @property
    def in_query(self) -> bool:
        return self.method in ("GET", "DELETE")

    @property
    def waits(self) -> bool:
        """Whether its query is a `Wait`."""
        return self.method == "PUT" or self.arguments is Wait

    def url(self, account: str, key: str = "") -> str:
        return (ACCOUNT + self.path).replace("{account}", _segment(account)).replace("{key}", _segment(key))


def _segment(text: str) -> str:
    if _PLAIN(text):
        return text
    # HTTP libraries would take a bare "." or ".." as a step in the path.
    return quote(text, safe="") if text.strip(".") else text.replace(".", "%2E")


# A key is always last in its path, so it survives a proxy that decodes its slashes.
_ROUTES = (
    Route("submit", "PUT", "/intents/{key}", Decision, Status, "trader", "Record a decision; safe to repeat", True),
    Route("preview", "POST", "/preview/{key}", Decision, Preview, "trader", "What submit would send"),
    Route("flatten", "PUT", "/flatten/{key}", AnySymbol, Status, "trader", "Hold nothing, in one symbol or all"),
    Route("children", "GET", "/children/{key}", Arguments, list[Status], "reader", "A form's intents so far"),
    Route("status", "GET", "/intents/{key}", Wait, Status, "reader", "Where an intent stands, or wait for it", True),
    Route("cancel", "DELETE", "/intents/{key}", Why, Status, "trader", "Cancel an intent", True),
    Route("replace", "PATCH", "/intents/{key}", Replace, Status, "trader", "Give a live intent new terms"),
    Route("requeue", "POST", "/requeue/{key}", Arguments, Status, "trader", "Try again for what is unfilled"),
    Route("history", "GET", "/history/{key}", Arguments, list[Event], "reader", "Every record of an intent"),
    Route("intents", "GET", "/intents", Listing, list[Status], "reader", "List intents, newest first"),
    Route("cancel_all", "POST", "/cancel-all", CancelAll, list[Status], "trader", "Cancel every live intent matched"),
    Route("external_orders", "GET", "/external-orders", Page, list[ExternalOrder], "reader", "Orders of others"),
    Route("book", "GET", "/book", Arguments, Book, "reader", "Positions, working quantity and balances", True),
    Route("health", "GET", "/health", Arguments, Health, "reader", "Alerts, the halt, limits and queues"),
    Route("instrument", "GET", "/instrument", Symbol, Instrument, "reader", "A symbol's trading rules", True),
    Route("prices", "GET", "/prices", Symbols, dict[str, Decimal], "reader", "Last prices", True),
    Route("market_open", "GET", "/market-open", Arguments, bool, "reader", "Whether the market is open", True),
    Route("events", "GET", "/events", After, Event, "reader", "The feed, as server-sent events whose id is seq"),
    Route("halt", "POST", "/halt", Halt, None, "operator", "Take no new exposure until resumed"),
    Route("resume", "POST", "/resume", Why, None, "operator", "End a halt"),
    Route("reconcile", "POST", "/reconcile", Why, Reconciliation, "operator", "Compare with the broker now"),
    Route("resolve", "POST", "/resolve/{key}", Resolve, Status, "operator", "Settle an unknown order"),
    Route("accept_position", "POST", "/accept-position", AcceptPosition, None, "operator", "End a position break"),
    Route("dismiss", "POST", "/dismiss", Dismiss, None, "operator", "End an alert about something past"),
)
ROUTES = {route.name: route for route in _ROUTES}

ISSUE = Route("issue_key", "POST", "/issued-keys", Intent | Target, Issued, "agent", "Preview, and get a key", True)
"""The one route that is no call of `Runtime`, and that only an agent has."""
