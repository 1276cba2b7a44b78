"""An order execution runtime in which each decision trades at most once."""

from importlib import import_module
from typing import TYPE_CHECKING

from tradeonce.actors.errors import (
    InvalidInput,
    JournalError,
    JournalInUse,
    KeyConflict,
    LoginNeeded,
    NotRunning,
    Overloaded,
    Refused,
    TradeonceError,
    UnknownKey,
    Unsupported,
    VenueError,
)

if TYPE_CHECKING:
    from tradeonce.actors.book import Book as Book
    from tradeonce.actors.forms.terms import Basket as Basket
    from tradeonce.actors.forms.terms import Bracket as Bracket
    from tradeonce.actors.forms.terms import Flatten as Flatten
    from tradeonce.actors.forms.terms import Oco as Oco
    from tradeonce.actors.forms.terms import Target as Target
    from tradeonce.actors.forms.terms import Twap as Twap
    from tradeonce.actors.intent import Intent as Intent
    from tradeonce.actors.limits import Budget as Budget
    from tradeonce.actors.limits import Caller as Caller
    from tradeonce.actors.limits import Limits as Limits
    from tradeonce.actors.progress import Status as Status
    from tradeonce.actors.records import Event as Event
    from tradeonce.actors.states import IntentState as IntentState
    from tradeonce.actors.states import OrderState as OrderState
    from tradeonce.client import BlockingClient as BlockingClient
    from tradeonce.client import BlockingRuntime as BlockingRuntime
    from tradeonce.client import Client as Client
    from tradeonce.client import OutcomeUnknown as OutcomeUnknown
    from tradeonce.client import Unreachable as Unreachable
    from tradeonce.embedded import Runtime as Runtime
    from tradeonce.routes import Forbidden as Forbidden
    from tradeonce.routes import Unauthorized as Unauthorized
    from tradeonce.routes import UnknownAccount as UnknownAccount
    from tradeonce.strategy import Strategy as Strategy

# Loaded on first use, so that the command line and light imports do not pay for the runtime.
_HOMES = {
    "Book": "actors.book",
    "Budget": "actors.limits",
    "Caller": "actors.limits",
    "Event": "actors.records",
    "Intent": "actors.intent",
    "IntentState": "actors.states",
    "Limits": "actors.limits",
    "OrderState": "actors.states",
    "Runtime": "embedded",
    "Status": "actors.progress",
    "Strategy": "strategy",
    **dict.fromkeys(("BlockingClient", "BlockingRuntime", "Client", "OutcomeUnknown", "Unreachable"), "client"),
    **dict.fromkeys(("Forbidden", "Unauthorized", "UnknownAccount"), "routes"),
    **dict.fromkeys(("Basket", "Bracket", "Flatten", "Oco", "Target", "Twap"), "actors.forms.terms"),
}

__all__ = [
    "InvalidInput",
    "JournalError",
    "JournalInUse",
    "KeyConflict",
    "LoginNeeded",
    "NotRunning",
    "Overloaded",
    "Refused",
    "TradeonceError",
    "UnknownKey",
    "Unsupported",
    "VenueError",
]

if not TYPE_CHECKING:
    __all__ += list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tradeonce' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"tradeonce.{_HOMES[name]}"), name)
        return value
