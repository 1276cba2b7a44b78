"""One decision to trade, as its caller states it."""

from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import force_setattr

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.values import Number, When, choice, flag, label, positive, tag, when

BUY = "buy"
SELL = "sell"
TIMES_IN_FORCE = ("day", "gtc", "ioc", "fok")
MOST_OPTIONS = 16

Option = str | int | bool

NOT_TERMS = ("deadline", "strategy_version", "run")


class Intent(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """A decision, named for ever by `key`. Without a price it is a market order."""

    key: str
    symbol: str
    side: str
    quantity: Decimal
    limit_price: Decimal | None = None
    stop_price: Decimal | None = None
    trail_amount: Decimal | None = None
    trail_percent: Decimal | None = None
    oco_stop_price: Decimal | None = None
    time_in_force: str | None = None
    post_only: bool = False
    reduce_only: bool = False
    wait_for_open: bool = False
    deadline: float | datetime | None = None
    cancel_after: float | datetime | None = None
    venue_options: dict[str, Option] | None = None
    strategy: str | None = None
    strategy_version: str | None = None
    run: str | None = None

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            key: str,
            symbol: str,
            side: str,
            quantity: Number,
            limit_price: Number | None = None,
            stop_price: Number | None = None,
            trail_amount: Number | None = None,
            trail_percent: Number | None = None,
            oco_stop_price: Number | None = None,
            time_in_force: str | None = None,
            post_only: bool = False,
            reduce_only: bool = False,
            wait_for_open: bool = False,
            deadline: When | None = None,
            cancel_after: When | None = None,
            venue_options: dict[str, Option] | None = None,
            strategy: str | None = None,
            strategy_version: str | None = None,
            run: str | None = None,
        ) -> None: ...

    def __post_init__(self) -> None:
        force_setattr(self, "key", label("key", self.key))
        force_setattr(self, "symbol", label("symbol", self.symbol))
        force_setattr(self, "side", choice("side", self.side, (BUY, SELL)))
        force_setattr(self, "quantity", positive("quantity", self.quantity))
        if self.limit_price is not None:
            force_setattr(self, "limit_price", positive("limit_price", self.limit_price))
        if self.stop_price is not None:
            force_setattr(self, "stop_price", positive("stop_price", self.stop_price))
        if not self.trail_amount is self.trail_percent is self.oco_stop_price is None:
            self._read_native()
        if self.time_in_force is not None:
            force_setattr(self, "time_in_force", choice("time_in_force", self.time_in_force, TIMES_IN_FORCE))
        if not self.post_only is self.reduce_only is self.wait_for_open is False:
            for name in ("post_only", "reduce_only", "wait_for_open"):
                force_setattr(self, name, flag(name, getattr(self, name)))
        if self.deadline is not None:
            force_setattr(self, "deadline", when("deadline", self.deadline))
        if self.cancel_after is not None:
            force_setattr(self, "cancel_after", when("cancel_after", self.cancel_after))
        if self.venue_options is not None:
            force_setattr(self, "venue_options", read_options(self.venue_options))
        if not self.strategy is self.strategy_version is self.run is None:
            for name in ("strategy", "strategy_version", "run"):
                force_setattr(self, name, tag(name, getattr(self, name)))
        if self.post_only and (self.limit_price is None or self.stop_price or self.time_in_force in ("ioc", "fok")):
            raise InvalidInput("post_only needs a limit_price, and goes with neither a stop_price, ioc nor fok")

    def _read_native(self) -> None:
        given = [
            name for name in ("trail_amount", "trail_percent", "oco_stop_price") if getattr(self, name) is not None
        ]
        for name in given:
            force_setattr(self, name, positive(name, getattr(self, name)))
        if len(given) > 1 or self.stop_price or (self.limit_price is None) != (self.oco_stop_price is None):
            raise InvalidInput("a trail goes with no other price, and oco_stop_price with a limit_price alone")
        if self.trail_percent is not None and self.trail_percent >= 100:
            raise InvalidInput(f"trail_percent must be below 100, not {self.trail_percent}")
        stop, limit = self.oco_stop_price, self.limit_price
        if stop and limit and (stop >= limit if self.side == SELL else stop <= limit):
            raise InvalidInput("oco_stop_price must be below a sale's limit_price, or above a purchase's")

    @property
    def has_trigger(self) -> bool:
        return not self.stop_price is self.trail_amount is self.trail_percent is self.oco_stop_price is None

    @property
    def is_market(self) -> bool:
        return self.limit_price is None and not self.has_trigger

    def differences(self, other: "Intent") -> list[str]:
        """How the terms of `other` depart from these."""
        return [
            f"{name} {getattr(self, name)}, not {getattr(other, name)}"
            for name in self.__struct_fields__
            if name not in NOT_TERMS and getattr(self, name) != getattr(other, name)
        ]


def read_options(options: object) -> dict[str, Option] | None:
    if not isinstance(options, dict) or len(options) > MOST_OPTIONS:
        raise InvalidInput(f"venue_options must be a dict of at most {MOST_OPTIONS} entries")
    return {
        label("a venue option's name", name): (
            value
            if type(value) in (bool, int) and abs(value) < 2**53
            else label(f"venue option {name}", str(value) if isinstance(value, (float, Decimal)) else value)
        )
        for name, value in options.items()
    } or None
