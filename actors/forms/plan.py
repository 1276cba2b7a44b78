"""What is stored of a parent, beside the children that are intents like any other."""

from datetime import UTC, datetime
from decimal import Decimal

from msgspec import Struct

from tradeonce.actors.forms.terms import SEPARATOR, Basket, Flatten, Form, Target
from tradeonce.actors.intent import Intent
from tradeonce.actors.limits import Caller
from tradeonce.actors.values import ZERO


class Plan(Struct, frozen=True, omit_defaults=True):
    form: Form
    deadline: float
    caller: Caller | None = None
    targets: tuple[Target, ...] = ()
    """The form's targets as first worked out, all by quantity."""
    holdings: dict[str, str] = {}
    """For a basket: the name of the leg that targets each holding."""
    superseded: tuple[str, ...] = ()
    """Holdings in which a newer target or a flatten has taken the place of legs that had not begun."""
    withdrawn: tuple[str, ...] = ()
    """Symbols, in capitals, that were cancelled before all their legs had begun."""
    skipped: dict[str, str] = {}
    """Legs that will never begin, each with the reason."""
    slices: int = 0
    """How many a TWAP has, which may depend on the price when it was stored."""
    side: str = ""
    quantity: Decimal = ZERO
    value: Decimal = ZERO
    reserved: Decimal = ZERO

    @property
    def has_legs(self) -> bool:
        return isinstance(self.form, Basket | Flatten)

    @property
    def legs(self) -> list[Intent | Target]:
        return [*(self.form.intents if isinstance(self.form, Basket) else ()), *self.targets]

    @property
    def until(self) -> datetime:
        return datetime.fromtimestamp(self.deadline, UTC)

    def child_keys(self, key: str, issued: int) -> list[str]:
        """Every key that a child may have. Legs keep their own names; other children are numbered."""
        names = [leg.key for leg in self.legs] if self.has_legs else range(1, issued + 1)
        return [child_key(key, name) for name in names]


def child_key(parent: str, name: object) -> str:
    return f"{parent}{SEPARATOR}{name}"
