"""The forms that `submit` takes besides a single `Intent`."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, Required, TypedDict, Unpack

from msgspec import Struct
from msgspec.structs import force_setattr

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.intent import BUY, NOT_TERMS, SELL, TIMES_IN_FORCE, Intent, Option, read_options
from tradeonce.actors.values import Number, When, choice, flag, label, number, positive, tag, when, whole

SEPARATOR = "~~"
"""Joins a parent's key to its child's name. No other key may hold it."""

LONGEST_KEY = 120
LONGEST_LEG_KEY = 60
MOST_LEGS = 10_000
MOST_CHILDREN = 1000


def _legs(kind: type, name: str, legs: object) -> tuple[Any, ...]:
    found = tuple(legs) if isinstance(legs, Iterable) else (legs,)
    if not all(isinstance(leg, kind) for leg in found):
        raise InvalidInput(f"{name} must be a list of {kind.__name__}")
    return found


def _seconds(name: str, value: object) -> float:
    if isinstance(seconds := when(name, value), datetime):
        raise InvalidInput(f"{name} is a number of seconds, not a time")
    return seconds


_READERS: dict[str, Callable[[str, Any], object]] = {
    "key": label,
    "symbol": label,
    "side": partial(choice, choices=(BUY, SELL)),
    "time_in_force": partial(choice, choices=TIMES_IN_FORCE),
    "weight": number,
    "slices": partial(whole, least=1, most=MOST_CHILDREN),
    "duration": _seconds,
    "venue_options": lambda _, options: read_options(options),
    "intents": partial(_legs, Intent),
    "targets": lambda name, legs: _legs(Target, name, legs),
    **dict.fromkeys(("deadline", "cancel_after"), when),
    **dict.fromkeys(("reduce_only", "wait_for_open"), flag),
    **dict.fromkeys(("strategy", "strategy_version", "run"), tag),
}


class _Given(TypedDict, total=False):
    """What constructors take, for type checkers. The fields hold what it is read as."""

    key: Required[str]
    deadline: When | None
    strategy: str | None
    strategy_version: str | None
    run: str | None


class _GivenSymbol(_Given, total=False):
    symbol: Required[str]
    venue_options: dict[str, Option] | None


class _GivenOrder(_GivenSymbol, total=False):
    limit_price: Number | None
    time_in_force: str | None
    wait_for_open: bool
    cancel_after: When | None


class _GivenExits(_GivenSymbol, total=False):
    side: Required[str]
    quantity: Required[Number]
    take_profit: Number | None
    stop_loss: Number | None
    stop_loss_limit: Number | None
    trail_amount: Number | None
    trail_percent: Number | None


class _GivenBracket(_GivenOrder, _GivenExits, total=False):
    stop_price: Number | None


class _Form(
    Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="form", tag=str.lower
):
    """Numbers and times may be given as for an `Intent`. `deadline` is when to stop making new orders."""

    key: str
    deadline: float | datetime | None = None
    strategy: str | None = None
    strategy_version: str | None = None
    run: str | None = None

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if (value := getattr(self, name)) is not None or name in self._required():
                reader = number if name == "quantity" and isinstance(self, Target) else _READERS.get(name, positive)
                force_setattr(self, name, reader(name, value))
        if len(self.key) > LONGEST_KEY:
            raise InvalidInput(f"the key of a {self.kind} may have {LONGEST_KEY} characters, not {len(self.key)}")
        self._check()

    def _required(self) -> tuple[str, ...]:
        return ("key", "symbol", "side", "quantity", "duration")

    def _check(self) -> None:
        pass

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    def differences(self, other: "_Form") -> list[str]:
        if type(other) is not type(self):
            return [f"the form {self.kind}, not {other.kind}"]
        return [
            f"{name} {getattr(self, name)}, not {getattr(other, name)}"
            for name in self.__struct_fields__
            if name not in (*NOT_TERMS, "intents", "targets") and getattr(self, name) != getattr(other, name)
        ]

    def order(self, key: str, side: str, quantity: Decimal, **terms: Any) -> Intent:
        """A child of this form, with its symbol, options and labels."""
        shared = ("symbol", "venue_options", "strategy", "strategy_version", "run")
        return Intent(key=key, side=side, quantity=quantity, **{name: getattr(self, name) for name in shared}, **terms)


class Target(_Form, frozen=True, kw_only=True):
    """The account should hold `quantity`, or that `weight` of its equity."""

    symbol: str
    quantity: Decimal | None = None
    weight: Decimal | None = None
    limit_price: Decimal | None = None
    time_in_force: str | None = None
    wait_for_open: bool = False
    cancel_after: float | datetime | None = None
    venue_options: dict[str, Option] | None = None

    if TYPE_CHECKING:

        def __init__(
            self, *, quantity: Number | None = None, weight: Number | None = None, **common: Unpack[_GivenOrder]
        ) -> None: ...

    def _required(self) -> tuple[str, ...]:
        return ("key", "symbol")

    def _check(self) -> None:
        if (self.quantity is None) == (self.weight is None):
            raise InvalidInput("a target needs a quantity or a weight, and not both")
        if self.weight is not None and abs(self.weight) > 1:
            raise InvalidInput(f"weight is a fraction of equity (0.05 for 5%), not {self.weight}")


class Flatten(_Form, frozen=True, kw_only=True):
    """Cancel our orders and hold nothing: in one symbol, or in all."""

    symbol: str | None = None
    wait_for_open: bool = False

    if TYPE_CHECKING:

        def __init__(
            self, *, symbol: str | None = None, wait_for_open: bool = False, **common: Unpack[_Given]
        ) -> None: ...

    def _required(self) -> tuple[str, ...]:
        return ("key",)


class Basket(_Form, frozen=True, kw_only=True):
    """Many intents and targets, sales first. Each leg's `key` names it within the basket."""

    intents: tuple[Intent, ...] = ()
    targets: tuple[Target, ...] = ()

    if TYPE_CHECKING:

        def __init__(
            self, *, intents: Iterable[Intent] = (), targets: Iterable[Target] = (), **common: Unpack[_Given]
        ) -> None: ...

    @property
    def legs(self) -> tuple[Intent | Target, ...]:
        return (*self.intents, *self.targets)

    def _required(self) -> tuple[str, ...]:
        return ("key", "intents", "targets")

    def _check(self) -> None:
        if not 0 < len(legs := self.legs) <= MOST_LEGS:
            raise InvalidInput(f"a basket has 1 to {MOST_LEGS:,} legs, not {len(legs):,}")
        seen: set[str] = set()
        for leg in legs:
            if leg.key in seen or len(leg.key) > LONGEST_LEG_KEY or SEPARATOR in leg.key:
                rule = f"differ, have at most {LONGEST_LEG_KEY} characters and not hold {SEPARATOR}"
                raise InvalidInput(f"the keys of a basket's legs must {rule}; {leg.key!r} does not")
            if leg.strategy not in (None, self.strategy):
                raise InvalidInput(f"leg {leg.key!r} names a strategy other than its basket's")
            seen.add(leg.key)
        if (total := sum(abs(leg.weight or Decimal(0)) for leg in self.targets)) > 2:
            raise InvalidInput(f"the weights add up to {total} times the account's equity, and the most is 2")

    def differences(self, other: _Form) -> list[str]:
        """Prices are not among a basket's terms, so a job that runs again with newer ones gets the stored plan."""
        found = super().differences(other)
        if isinstance(other, Basket):
            mine, theirs = ({leg.key: _asked(leg) for leg in basket.legs} for basket in (self, other))
            changed = [key for key in mine | theirs if mine.get(key) != theirs.get(key)][:5]
            found += [f"leg {key!r} {mine.get(key, 'absent')}, not {theirs.get(key, 'absent')}" for key in changed]
        return found


def _asked(leg: Intent | Target) -> str:
    if isinstance(leg, Intent):
        return f"{leg.side} {leg.quantity.normalize():f} {leg.symbol}"
    amount = leg.quantity if leg.weight is None else leg.weight
    return f"{'target' if leg.weight is None else 'weight'} {Decimal(amount or 0).normalize():f} {leg.symbol}"


class Twap(_Form, frozen=True, kw_only=True):
    """`quantity` in even slices over `duration` seconds. By default there is one a minute, and at least ten."""

    symbol: str
    side: str
    quantity: Decimal
    duration: float
    slices: int | None = None
    limit_price: Decimal | None = None
    reduce_only: bool = False
    venue_options: dict[str, Option] | None = None

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            side: str,
            quantity: Number,
            duration: float | timedelta | str,
            slices: int | None = None,
            limit_price: Number | None = None,
            reduce_only: bool = False,
            **common: Unpack[_GivenSymbol],
        ) -> None: ...


class _Protected(_Form, frozen=True, kw_only=True):
    symbol: str
    side: str
    quantity: Decimal
    take_profit: Decimal | None = None
    stop_loss: Decimal | None = None
    stop_loss_limit: Decimal | None = None
    trail_amount: Decimal | None = None
    trail_percent: Decimal | None = None
    venue_options: dict[str, Option] | None = None

    @property
    def exit_side(self) -> str:
        return self.side if isinstance(self, Oco) else SELL if self.side == BUY else BUY

    def _check(self) -> None:
        stops = [value for value in (self.stop_loss, self.trail_amount, self.trail_percent) if value is not None]
        if len(stops) > 1 or not (stops or self.take_profit):
            raise InvalidInput(
                f"a {self.kind} needs take_profit, one of stop_loss, trail_amount and trail_percent, or both"
            )
        if self.stop_loss_limit is not None and self.stop_loss is None:
            raise InvalidInput("stop_loss_limit needs a stop_loss")
        entry = (self.limit_price or self.stop_price) if isinstance(self, Bracket) else None
        prices = [price for price in (self.stop_loss, entry, self.take_profit) if price is not None]
        if prices != sorted(set(prices), reverse=self.exit_side == BUY):
            order = "below" if self.exit_side == SELL else "above"
            raise InvalidInput(f"stop_loss must be {order} the entry price, and that {order} take_profit")


class Bracket(_Protected, frozen=True, kw_only=True):
    """An entry on `side`, with exits that follow its fills."""

    limit_price: Decimal | None = None
    stop_price: Decimal | None = None
    time_in_force: str | None = None
    wait_for_open: bool = False
    cancel_after: float | datetime | None = None

    if TYPE_CHECKING:

        def __init__(self, **terms: Unpack[_GivenBracket]) -> None: ...


class Oco(_Protected, frozen=True, kw_only=True):
    """Exits for what is already held, of which one cancels the other. `side` is the exits' side."""

    if TYPE_CHECKING:

        def __init__(self, **terms: Unpack[_GivenExits]) -> None: ...


Form = Target | Flatten | Basket | Twap | Bracket | Oco
