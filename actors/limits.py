"""The limits a user sets, and which of them apply to an intent."""

from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.values import Number, flag, label, number

DEFAULT_SIGNATURE_CAP = 3

_AMOUNTS = ("max_order_quantity", "max_order_notional", "max_position", "max_gross_notional", "max_daily_loss")
_COUNTS = ("max_open_orders", "max_orders_per_minute", "signature_cap")
_PER_SYMBOL = ("max_order_quantity", "max_order_notional", "max_position", "price_band")


class Budget(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    orders: int | None = None
    notional: Decimal | None = None

    if TYPE_CHECKING:

        def __init__(self, *, orders: int | None = None, notional: Number | None = None) -> None: ...

    def __post_init__(self) -> None:
        _read(self, amounts=("notional",), counts=("orders",))


class Caller(Struct, frozen=True):
    """Who is asking, with that caller's own budgets: one for the day, and one for each `run`."""

    name: str
    budget: Budget | None = None
    run_budget: Budget | None = None
    confined: bool = False
    """Its targets and flattens cancel only its own intents."""
    pays_for_exits: bool = False
    """Its `reduce_only` orders meet budgets too, so that it cannot sell off the account. Set for an agent."""


class Limits(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Unset means no limit, except that short selling is off and the signature cap is 3."""

    max_order_quantity: Decimal | None = None
    max_order_notional: Decimal | None = None
    max_position: Decimal | None = None
    max_gross_notional: Decimal | None = None
    max_open_orders: int | None = None
    max_orders_per_minute: int | None = None
    price_band: Decimal | None = None
    max_daily_loss: Decimal | None = None
    symbols: frozenset[str] | None = None
    allow_short: bool | None = None
    signature_cap: int | None = None
    run_budget: Budget | None = None
    per_symbol: dict[str, "Limits"] = {}
    per_strategy: dict[str, "Limits"] = {}

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            max_order_quantity: Number | None = None,
            max_order_notional: Number | None = None,
            max_position: Number | None = None,
            max_gross_notional: Number | None = None,
            max_open_orders: int | None = None,
            max_orders_per_minute: int | None = None,
            price_band: Number | None = None,
            max_daily_loss: Number | None = None,
            symbols: Collection[str] | None = None,
            allow_short: bool | None = None,
            signature_cap: int | None = None,
            run_budget: Budget | None = None,
            per_symbol: Mapping[str, "Limits"] = ...,
            per_strategy: Mapping[str, "Limits"] = ...,
        ) -> None: ...

    def __post_init__(self) -> None:
        _read(self, amounts=(*_AMOUNTS, "price_band"), counts=_COUNTS)
        if self.price_band is not None and self.price_band >= 1:
            raise InvalidInput(f"price_band is a fraction of the last price (0.05 for 5%), not {self.price_band}")
        if self.allow_short is not None:
            force_setattr(self, "allow_short", flag("allow_short", self.allow_short))
        if self.symbols is not None:
            if isinstance(self.symbols, str) or not isinstance(self.symbols, Collection):
                raise InvalidInput("symbols must be a list of symbols")
            force_setattr(self, "symbols", frozenset(label("a symbol", symbol) for symbol in self.symbols))
        if not isinstance(self.run_budget, Budget | None):
            raise InvalidInput("run_budget must be a Budget")
        for name in ("per_symbol", "per_strategy"):
            inner = getattr(self, name)
            if not isinstance(inner, Mapping) or not all(isinstance(limits, Limits) for limits in inner.values()):
                raise InvalidInput(f"{name} must map each name to its Limits")
            if any(one.per_strategy or (one.per_symbol and name == "per_symbol") for one in inner.values()):
                raise InvalidInput("limits nest one way only: per_symbol inside per_strategy")
            force_setattr(self, name, {label(f"a name in {name}", key): value for key, value in inner.items()})


class Scope(Struct, frozen=True):
    """Limits with the usage they are measured on: the account's or one strategy's, in every holding or in one."""

    limits: Limits
    strategy: str | None
    holding: str | None
    words: str
    symbol: str | None = None
    """The symbol that it was set for, whose currency its amounts are in."""
    further: bool = False
    """Another of the holding's symbols has limits too, and came first."""

    @property
    def name(self) -> str:
        return f"{self.strategy or ''}\n{self.holding or ''}" + (f"\n{self.symbol}" if self.further else "")


class Rules(Struct, frozen=True):
    """Everything that applies to one symbol and strategy."""

    scopes: tuple[Scope, ...]
    allow_short: bool
    signature_cap: int
    needs_last_price: bool
    needs_notional: bool
    needs_all_prices: bool
    needs_rates: bool
    counts_orders: bool
    """Whether any limit or budget depends on other orders' number or worth."""


def rules_for(limits: Limits, names: Collection[str], holding: str, strategy: str | None) -> Rules:
    """A symbol's order and position limits take the place of the general ones. All others apply as well.

    `names` are the spellings of the holding, and what is set under any of them applies.
    """
    scopes, layers, spelt = [], [], {name.upper(): name for name in names}
    for owner, outer in ((None, limits), (strategy, limits.per_strategy.get(strategy or ""))):
        if outer is None:
            continue
        words = f" of strategy {owner}" if owner else ""
        own = [(name, inner) for name, inner in outer.per_symbol.items() if name.upper() in spelt]
        layers += [outer, *(inner for _, inner in reversed(own))]
        for place, (name, inner) in enumerate(own):
            outer = replace(outer, **{field: None for field in _PER_SYMBOL if getattr(inner, field) is not None})
            scopes.append(Scope(inner, owner, holding, f"{words} for {name}", spelt[name.upper()], place > 0))
        scopes.append(Scope(outer, owner, None, words))
    applied = [scope.limits for scope in scopes]
    gross = any(one.max_gross_notional is not None for one in applied)
    notional = any(one.max_order_notional is not None or counts_notional(one.run_budget) for one in applied)
    return Rules(
        tuple(scope for scope in scopes if scope.limits != Limits()),
        next((one.allow_short for one in reversed(layers) if one.allow_short is not None), False),
        next((one.signature_cap for one in reversed(layers) if one.signature_cap is not None), DEFAULT_SIGNATURE_CAP),
        gross or any(one.price_band is not None for one in applied),
        notional,
        gross,
        gross or notional or any(one.max_daily_loss is not None for one in applied),
        any((one.max_open_orders, one.max_orders_per_minute, one.run_budget) != (None,) * 3 for one in applied),
    )


def counts_notional(budget: Budget | None) -> bool:
    return budget is not None and budget.notional is not None


def _read(struct: Struct, amounts: tuple[str, ...], counts: tuple[str, ...]) -> None:
    for name in amounts + counts:
        if (given := getattr(struct, name)) is not None:
            value = number(name, given)
            if value < 0 or (name in counts and value != int(value)):
                raise InvalidInput(f"{name} must be {'a whole number, ' * (name in counts)}zero or more, not {given}")
            force_setattr(struct, name, int(value) if name in counts else value)
