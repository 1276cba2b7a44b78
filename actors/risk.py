"""The risk actor: positions, reservations, restrictions and what has been spent of each budget.

It is called within the turn of the actor that asks, so checking and reserving are one step.
"""

from collections import Counter, defaultdict
from copy import deepcopy
from decimal import Decimal

from msgspec import Struct

from tradeonce.actors.exposure import DAY, Doubt, Exposure, Position
from tradeonce.actors.intent import BUY, Intent
from tradeonce.actors.journal import Journal
from tradeonce.actors.limits import Limits, Rules, rules_for
from tradeonce.actors.order import Order
from tradeonce.actors.records import Adjusted
from tradeonce.actors.states import FILLED, LIVE, NOT_PLACED, PREPARED, REJECTED, SUBMITTING, UNKNOWN, WORKING
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Venue


class Halt(Struct, frozen=True):
    by: str
    reason: str
    since: float


class Spent(Struct, frozen=True):
    """`day` is None for a budget that never renews."""

    orders: int = 0
    notional: Decimal = ZERO
    day: int | None = None


class Signature(Struct, frozen=True):
    day: int
    repeats: int = 0
    failed: bool = False


class _Nowhere:
    def set(self, name: str, fact: object) -> None:
        pass


class _Borrowed(dict[str, Exposure]):
    """A sandbox's book. `Risk` changes only an exposure that it fetched with `get`, so that is when one is copied."""

    def __init__(self, book: dict[str, Exposure]) -> None:
        super().__init__(book)
        self._shared = set(book)

    def get(self, holding: str) -> Exposure | None:  # type: ignore[override]
        if holding in self._shared:
            self._shared.remove(holding)
            self[holding] = deepcopy(self[holding])
        return super().get(holding)


class Risk:
    def __init__(self, journal: Journal, limits: Limits, venue: Venue) -> None:
        self._journal = journal
        self._symbols = venue.spellings
        self.currencies = venue.currencies
        self._rules: dict[tuple[str, str, str | None], Rules] = {}
        self.limits = limits
        self.books: dict[str | None, dict[str, Exposure]] = defaultdict(dict)
        """Exposures by holding, under None for the account and under each strategy's name."""
        self.account = self.books[None]
        self.open_orders: Counter[str | None] = Counter()
        self._recent = journal.facts("recent:", list[tuple[float, int]])
        self.stuck: dict[str, str] = {}
        """Holdings in which an intent's actor has used up its restarts, each with that key."""
        self.halt = journal.facts("halt", Halt).get("")
        self.spent = journal.facts("spent:", Spent)
        self.signatures = journal.facts("signature:", Signature)
        for position in journal.facts("position:", Position).values():
            self.books[position.strategy][position.holding] = Exposure(position)

    def sandbox(self) -> "Risk":
        """A copy to try orders on, which writes nothing."""
        books = defaultdict[str | None, dict[str, Exposure]](dict)
        books.update((strategy, _Borrowed(book)) for strategy, book in self.books.items())
        ready = {id(self._journal): _Nowhere(), id(self.books): books, id(self.account): books[None]}
        ready |= {id(self.spent): dict(self.spent), id(self.signatures): dict(self.signatures)}
        shared = (self.limits, self._rules, self._symbols, self.currencies)
        return deepcopy(self, ready | {id(part): part for part in shared})

    def set_limits(self, limits: Limits) -> None:
        self.limits, self._rules = limits, {}

    def rules(self, intent: Intent, holding: str) -> Rules:
        name = (holding, intent.symbol, intent.strategy)
        if (rules := self._rules.get(name)) is None:
            spellings = (intent.symbol, holding, *self._symbols(holding))
            rules = self._rules[name] = rules_for(self.limits, spellings, holding, intent.strategy)
        return rules

    def must_not_cross(self, intent: Intent, holding: str) -> bool:
        """Whether the order may trade only what is held (X3)."""
        return intent.reduce_only or (intent.side != BUY and not self.rules(intent, holding).allow_short)

    def exposure(self, holding: str, strategy: str | None = None) -> Exposure:
        book = self.books[strategy]
        return book.get(holding) or book.setdefault(holding, Exposure(Position(holding, strategy)))

    def set_halt(self, halt: Halt | None) -> None:
        self.halt = halt
        self._journal.set("halt", halt)

    def save(self, exposure: Exposure) -> None:
        self._journal.set(exposure.fact, exposure.position)

    def reserve(self, intent: Intent, holding: str, before: Order | None, after: Order) -> None:
        """Follow one of our orders. A reservation is its live rest, so it cannot end any other way (X2)."""
        state = after.state
        change, opened = after.reserved, int(state in LIVE)
        exposure = self.account.get(holding) or self.exposure(holding)
        side = exposure.sides[intent.side]
        if state is PREPARED:
            side.unsent += change
        if before is not None and (was := before.state) in LIVE:
            rest = before.reserved
            change, opened = change - rest, opened - 1
            if was is PREPARED:
                side.unsent -= rest
            elif was is SUBMITTING:
                del side.unanswered[before.client_id or ""]
            elif was is UNKNOWN:
                del side.unknown[before.broker_id or before.name]
        if state is SUBMITTING:
            side.unanswered[after.client_id or ""] = Doubt(intent.key, after.quantity, after.sent_at or 0.0)
        elif state is UNKNOWN:
            doubt = Doubt(intent.key, after.reserved, after.unknown_since or 0.0, after.unresolved)
            side.unknown[after.broker_id or after.name] = doubt
        side.reserved += change
        if opened:
            exposure.open_orders += opened
            self.open_orders[None] += opened
        if intent.strategy is not None:
            exposure = self.exposure(holding, intent.strategy)
            exposure.sides[intent.side].reserved += change
            exposure.open_orders += opened
            self.open_orders[intent.strategy] += opened

    def reserve_external(self, holding: str, side: str, change: Decimal) -> None:
        orders = self.exposure(holding).sides[side]
        orders.reserved += change
        orders.external += change

    def book(self, holding: str, side: str, quantity: Decimal, value: Decimal, now: float, by: Intent | str) -> None:
        """Move the position by a change in an order's fills. For an external order `by` is its symbol."""
        exposure = self.exposure(holding)
        position = exposure.position
        if side != BUY:
            quantity, value = -quantity, -value
        if quantity > ZERO:
            exposure.buy.traded += quantity
            position.bought_since_equal += quantity
        else:
            exposure.sell.traded -= quantity
        symbol = self._foreign(by if isinstance(by, str) else by.symbol) if self.currencies else None
        if not quantity and position.quantity and (position.quantity > 0) == (side == BUY) and position.cost:
            position.cost += value
            if part := (position.foreign or {}).get(symbol or ""):
                part.cost = (part.cost or ZERO) + value
        else:
            if symbol or position.foreign:
                position.apportion(quantity, value, now, symbol)
            position.trade(quantity, value, now)
        if isinstance(by, str):
            position.external += quantity
            self.save(exposure)
        else:
            self._credit(exposure, by, quantity, value, now)

    def _foreign(self, symbol: str) -> str | None:
        return symbol if symbol in self.currencies else None

    def reassign(self, holding: str, order: Order, now: float, to: Intent) -> None:
        """Fills that were booked as external are an intent's after all."""
        exposure, sign = self.exposure(holding), 1 if to.side == BUY else -1
        exposure.position.external -= sign * order.filled
        self._credit(exposure, to, sign * order.filled, sign * order.value, now)

    def _credit(self, exposure: Exposure, intent: Intent, quantity: Decimal, value: Decimal, now: float) -> None:
        exposure.position.ours += quantity
        self.save(exposure)
        if intent.strategy is not None:
            own = self.exposure(exposure.position.holding, intent.strategy)
            if self.currencies:
                own.position.apportion(quantity, value, now, self._foreign(intent.symbol))
            own.position.trade(quantity, value, now)
            own.position.ours += quantity
            self.save(own)

    def adjust(self, holding: str, quantity: Decimal, cause: str | None = None) -> None:
        """Move a position without a trade. With no cause, the execution's own record explains it."""
        exposure = self.exposure(holding)
        exposure.position.shift(quantity)
        if cause == "opening":
            exposure.position.opening += quantity
        else:
            exposure.position.adjusted += quantity
        (exposure.buy if quantity > 0 else exposure.sell).traded += abs(quantity)
        self.save(exposure)
        if cause is not None:
            self._journal.record(Adjusted(holding, quantity, cause))

    def restriction(self, holding: str) -> tuple[str, str] | None:
        """The code and words for why this instrument takes no new exposure."""
        if exposure := self.account.get(holding):
            if (gap := exposure.position.broken_by) is not None:
                ours = exposure.position.quantity
                return "break", f"the broker shows {ours + gap} {holding} and our book {ours}"
            if exposure.buy.unknown or exposure.sell.unknown:
                for doubt in (*exposure.buy.unknown.values(), *exposure.sell.unknown.values()):
                    if doubt.unresolved:
                        return "unresolved", f"the order of {doubt.key!r} in {holding} is unresolved"
        if self.stuck and holding in self.stuck:
            return "actor_failed", f"the actor of {self.stuck[holding]!r} in {holding} keeps crashing"
        return None

    def signature(self, intent: Intent, holding: str, now: float) -> tuple[str, Signature]:
        numbers = (intent.quantity, intent.limit_price, intent.stop_price)
        name = " ".join([holding, intent.side, *(f"{value.normalize():f}" if value else "-" for value in numbers)])
        day, found = int(now // DAY), self.signatures.get(name)
        return name, found if found and found.day == day else Signature(day)

    def note_outcome(self, intent: Intent, holding: str, order: Order, now: float) -> None:
        """X6: an order repeats a failure only until one like it is accepted."""
        failed = order.state in (REJECTED, NOT_PLACED) and order.sends > 0
        if failed or (self.signatures and (order.state in WORKING or order.state is FILLED)):
            name, signature = self.signature(intent, holding, now)
            if failed != signature.failed:
                self.set_signature(name, Signature(signature.day, signature.repeats, failed))

    def set_signature(self, name: str, signature: Signature) -> None:
        self.signatures[name] = signature
        self._journal.set(f"signature:{name}", signature)

    def spent_of(self, name: str, now: float, daily: bool) -> Spent:
        day, spent = int(now // DAY) if daily else None, self.spent.get(name)
        # A clock set back must not renew a budget.
        return spent if spent and (spent.day or 0) >= (day or 0) else Spent(day=day)

    def spend(self, name: str, notional: Decimal, now: float, daily: bool) -> None:
        spent = self.spent_of(name, now, daily)
        self.spent[name] = Spent(spent.orders + 1, spent.notional + notional, spent.day)
        self._journal.set(f"spent:{name}", self.spent[name])

    def orders_in_last_minute(self, scope: str, now: float) -> int:
        return sum(count for at, count in self._recent.get(scope, ()) if abs(now - at) < 60)

    def count_order(self, scope: str, now: float) -> None:
        """Stored, so that a strategy in a crash loop meets the limit too. Orders in one second share an entry."""
        recent = self._recent.setdefault(scope, [])
        if recent and recent[-1][0] // 1 == now // 1:
            recent[-1] = (now, recent[-1][1] + 1)
        else:
            recent[:] = [*(entry for entry in recent if abs(now - entry[0]) < 60), (now, 1)]
        self._journal.set(f"recent:{scope}", recent)

    def forget_old_days(self, now: float) -> None:
        for name in [name for name, signature in self.signatures.items() if signature.day < now // DAY]:
            del self.signatures[name]
            self._journal.set(f"signature:{name}", None)
