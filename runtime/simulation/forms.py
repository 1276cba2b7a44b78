"""Each form's own invariant, from the terms its caller gave and the broker's record of its children."""

from decimal import Decimal

from msgspec.structs import replace

from tradeonce.actors.forms.plan import child_key
from tradeonce.actors.forms.terms import SEPARATOR, Basket, Bracket, Flatten, Form, Oco, Target, Twap
from tradeonce.actors.intent import BUY, Intent
from tradeonce.actors.progress import Status
from tradeonce.actors.values import ZERO
from tradeonce.simulation.promises import Promises
from tradeonce.simulation.timeline import Timeline, true_time
from tradeonce.simulation.truth import Truth

_NOTHING_LEFT = ("cut", "dust", "already_flat", "nothing_to_reduce", "position_may_open", "traded_outside")


def root(key: str) -> str:
    return key.partition(SEPARATOR)[0]


class Forms:
    def __init__(self, truth: Truth, promises: Promises, timeline: Timeline) -> None:
        self._truth = truth
        self._promises = promises
        self._timeline = timeline
        self._asked: dict[str, Form] = {}
        self._slices: dict[str, tuple[float, float]] = {}

    def ask(self, form: Form) -> None:
        self._asked.setdefault(form.key, form)
        for leg in form.intents if isinstance(form, Basket) else ():
            self._promises.ask(replace(leg, key=child_key(form.key, leg.key)))

    def admitted(self, child: Intent, has_order: bool) -> None:
        """A target is judged when it sizes an order, since decisions made after that are not its to answer for."""
        self._promises.ask(child)
        if has_order and (wanted := self._target_of(child)) is not None:
            truth, limit = self._truth, wanted if child.side == BUY else -wanted
            worst = truth.worst(child.symbol, child.side) + child.quantity
            if worst > limit + truth.unknowable(child.symbol, child.side):
                self._fail(child, f"could take the position to {worst if child.side == BUY else -worst}, past {wanted}")

    def _target_of(self, child: Intent) -> Decimal | None:
        form = self._asked[root(child.key)]
        if isinstance(form, Flatten):
            return ZERO
        targets = form.targets if isinstance(form, Basket) else (form,) if isinstance(form, Target) else ()
        return next((target.quantity for target in targets if target.symbol == child.symbol), None)

    def sending(self, child: Intent, is_first: bool) -> None:
        form = self._asked[root(child.key)]
        self._timeline.reached[form.kind] += 1
        entry, others = self._children(form)
        most = None
        if isinstance(form, Bracket):
            most = form.quantity if child.key == entry else self._truth.filled(entry)
        elif isinstance(form, Twap | Oco):
            most = form.quantity
        total = self._total([entry] if child.key == entry else others)
        if most is not None and total > most + self._excess(form):
            self._fail(child, f"brings the orders of its {form.kind} to {total}, and they may trade {most}")
        if isinstance(form, Twap) and is_first:
            at, then = self._slices.get(form.key, (0.0, 0.0))
            gap = true_time() - at + self._truth.digest_seconds + self._timeline.clock_moved - then
            if gap < form.duration / (form.slices or 1):
                self._fail(child, f"follows the slice before it by {true_time() - at:.2f} s")
            self._slices[form.key] = (true_time(), self._timeline.clock_moved)

    def fault_in(self, parent: Status, statuses: list[Status], alerted: bool) -> str | None:
        """After the calm."""
        truth, form = self._truth, self._asked[root(parent.key)]
        children = [status for status in statuses if status.parent == parent.key]
        live = [child for child in children if not child.final]
        if self._excess(form):
            return None
        if parent.final and live:
            return f"its child {live[0].key!r} is live"
        if not (parent.final or live or alerted or any(status.state == "unknown" for status in statuses)):
            return "it has no order out and none to wait for"
        entry, others = self._children(form)
        counted = [entry] if entry else [child.key for child in children]
        if not isinstance(parent.form, Basket | Flatten) and parent.filled != sum(map(truth.filled, counted)):
            return f"the broker filled {sum(map(truth.filled, counted))}"
        if isinstance(form, Bracket | Oco) and parent.code != "cancelling" and parent.state != "cancelled":
            exposed = truth.received(entry, form.symbol) if entry else form.quantity
            cut = any(child.code in _NOTHING_LEFT or child.reserved + child.filled < child.quantity for child in live)
            gone = any(child.code in _NOTHING_LEFT or child.state == "unknown" for child in children)
            if self._total(others) < exposed and not (alerted or cut or gone):
                return f"exits cover {self._total(others)} of {exposed}, and no alert says so"
        return None

    def _children(self, form: Form) -> tuple[str, list[str]]:
        """A bracket's entry, and every other child."""
        entry = child_key(form.key, 1) if isinstance(form, Bracket) else ""
        return entry, [key for key in self._promises.intents if root(key) == form.key and key != entry]

    def _total(self, keys: list[str]) -> Decimal:
        return sum((self._truth.filled(key) + self._truth.could_trade(key) for key in keys), ZERO)

    def _excess(self, form: Form) -> Decimal:
        return sum((more for key, more in self._truth.excess.items() if root(key) == form.key), ZERO)

    def _fail(self, child: Intent, text: str) -> None:
        self._timeline.fail(self._asked[root(child.key)].kind, f"{child.key!r} {text}", child.symbol)
