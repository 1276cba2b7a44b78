"""What callers asked for and were told, and the checks that none of it is forgotten."""

from collections import Counter, defaultdict
from decimal import Decimal

from tradeonce.actors.book import Book
from tradeonce.actors.intent import Intent
from tradeonce.actors.progress import Status
from tradeonce.actors.values import ZERO
from tradeonce.simulation.timeline import Timeline
from tradeonce.simulation.truth import Truth


class Promises:
    def __init__(self, truth: Truth, timeline: Timeline) -> None:
        self._truth = truth
        self._timeline = timeline
        self.intents: dict[str, Intent] = {}
        self.quantities: dict[str, list[tuple[int, Decimal]]] = defaultdict(list)
        """By key: every revision and total that was asked for, whether or not the call was answered."""
        self.statuses: dict[str, Status] = {}
        self.requeues: Counter[str] = Counter()
        self.cancelled: set[str] = set()
        self.halted = False

    def ask(self, intent: Intent) -> None:
        if intent.key not in self.intents:
            self.intents[intent.key] = intent
            self.quantities[intent.key].append((0, intent.quantity))

    def allowed(self, key: str) -> Decimal:
        """The total last confirmed, or a larger one asked for since."""
        status = self.statuses.get(key)
        later = [total for revision, total in self.quantities[key] if status is None or revision > status.revision]
        return max([*later, status.quantity] if status else later, default=ZERO)

    def answered(self, earlier: Status | None, status: Status) -> None:
        """`earlier` is what a caller had been told when this call began."""
        key, fail = status.key, self._timeline.fail
        if status.form is None and (status.revision, status.quantity) not in self.quantities[key]:
            fail(
                "forgotten", f"nobody asked {key!r} for {status.quantity} at revision {status.revision}", status.symbol
            )
        if earlier is not None:
            lost = (
                (status.number, status.created_at) != (earlier.number, earlier.created_at)
                or status.revision < earlier.revision
                or len(status.orders) < len(earlier.orders)
                or (status.filled < earlier.filled and status.form is None and key not in self._truth.restated)
                or (earlier.final and not status.final and not (self.requeues[key] or self._truth.excess[key]))
            )
            if lost:
                fail("forgotten", f"{key!r} was {describe(earlier)}, and is now {describe(status)}", status.symbol)
        self.statuses[key] = status

    def check_book(self, book: Book, symbols: tuple[str, ...]) -> None:
        """F1: the position is the broker's, give or take what has not been told."""
        self._timeline.reached["R6"] += 1
        for symbol in symbols:
            low = high = held = self._truth.position(symbol)
            for move in self._truth.untold(symbol):
                low -= abs(move.change) if move.either_way or move.change > 0 else ZERO
                high += abs(move.change) if move.either_way or move.change < 0 else ZERO
            if not low <= (shown := book.positions.get(symbol, ZERO)) <= high:
                text = (
                    f"the book shows {shown} {symbol}; the broker holds {held}, and untold news allows {low} to {high}"
                )
                self._timeline.fail("F1", text, symbol)


def describe(status: Status) -> str:
    return (
        f"{status.state} ({status.code}), {status.filled} of {status.quantity} filled, {status.reserved} reserved, "
        f"revision {status.revision}, {len(status.orders)} orders"
    )
