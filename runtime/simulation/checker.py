"""The checks that must always hold. They run as each request leaves, each trade prints and each commit lands."""

from collections import Counter
from datetime import datetime
from decimal import Decimal

import msgspec

from tradeonce.actors.intent import BUY, SELL, Intent
from tradeonce.actors.progress import Progress, Status
from tradeonce.actors.records import Admitted, Asked, Attempt, Changed, Executed, Record, Reply, Transition
from tradeonce.actors.states import NOT_PLACED, UNKNOWN
from tradeonce.actors.store import Batch
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import OrderRef, Outcome, Result, Ticket
from tradeonce.adapters.simulator import Order, Trade
from tradeonce.adapters.stores.inline import Disk
from tradeonce.simulation.coverage import count
from tradeonce.simulation.forms import Forms, root
from tradeonce.simulation.promises import Promises
from tradeonce.simulation.scenario import Scenario
from tradeonce.simulation.timeline import Timeline, true_time
from tradeonce.simulation.truth import Sent, Truth

_RECORDS = msgspec.json.Decoder(list[Record])
_PROGRESS = msgspec.json.Decoder(Progress)
_PLACED_NOTHING = (Result.THROTTLED, Result.NOT_SENT, Result.REJECTED)
_LOOK_AGE = 2.0
_UNANSWERED_FOR = 1.0
_GIVEN_UP = (UNKNOWN, NOT_PLACED, "resolve")


class Checker:
    def __init__(self, scenario: Scenario, disk: Disk, truth: Truth, promises: Promises, timeline: Timeline) -> None:
        self._scenario = scenario
        self._disk = disk
        self._truth = truth
        self._promises = promises
        self._timeline = timeline
        self._cancels: Counter[str] = Counter()
        self._requeues: Counter[object] = Counter()
        self._counted: set[str] = set()
        self._presumed = False
        self._admitted_at: dict[str, float] = {}
        self.claimed: dict[str, Decimal] = {}
        self.positions_read_at = 0.0
        self.forms = Forms(truth, promises, timeline)
        truth.broker.listeners.append(self._traded)

    def sending(self, ticket: Ticket, clock: float, started: float) -> Sent:
        """`clock` is the sender's own, which is all that it can hold a deadline against. It began at `started`."""
        truth, intent = self._truth, ticket.intent
        truth.broker.clock.catch_up()
        self._timeline.note("wire", intent.symbol, "submit", intent.key, ticket.client_id, ticket.quantity)
        if (sent := truth.sent.get(ticket.client_id)) is None:
            sent = truth.sent[ticket.client_id] = Sent(ticket.client_id, intent, ticket.quantity, true_time())
            truth.sent_for[intent.key].append(sent)
        sent.quantity, sent.clock_moved = ticket.quantity, self._timeline.clock_moved
        self._may_send_again(sent)
        sent.submits, sent.in_transit, sent.unsettled = sent.submits + 1, sent.in_transit + 1, sent.unsettled + 1
        records = self._stored(intent.key)
        self._is_durable(sent, records, clock)
        self._is_wanted(intent)
        self._is_within_limits(intent, ticket.quantity)
        self._stays_within_holding(intent)
        if root(intent.key) != intent.key:
            self.forms.sending(intent, sent.submits == len(truth.sent_for[intent.key]) == 1)
        made = (one for one in records if type(one) is Transition and one.before is None)
        cause = next((one.cause for one in made if one.client_id == sent.client_id), "admitted")
        if cause == "admitted":
            self._is_in_time(intent)
        elif cause == "requeue" and sent.submits == 1:
            self._is_under_the_cap(intent)
        if cause == "requeue" or sent.submits > 1 or (cause == "admitted" and self._admitted_at[intent.key] < started):
            # A replacement states the decision afresh, so trades before it are no twins of it.
            self._has_no_twin(intent, sent.at if cause == "replace" else self._admitted_at[intent.key])
        return sent

    def answered(self, sent: Sent, outcome: Outcome) -> None:
        sent.in_transit -= outcome.result is Result.NOT_SENT
        sent.unsettled -= outcome.result in _PLACED_NOTHING

    def _may_send_again(self, sent: Sent) -> None:
        intent = sent.intent
        if sent.rejected:
            self._fail("S5", intent, f"was sent again as {sent.client_id}, which the broker had rejected")
        elif sent.unsettled:
            self._timeline.reached["U2"] += 1
            if self._truth.broker.duplicates != "forever":
                self._fail("U2", intent, "was sent again while in doubt, to a venue that would take it twice")
        if sent.submits >= self._scenario.settings.get("max_attempts", 8):
            self._fail("S6", intent, f"was sent {sent.submits + 1} times")

    def _is_durable(self, sent: Sent, records: list[Record], clock: float) -> None:
        self._timeline.reached["S1"] += 1
        self._timeline.reached["S3"] += sent.submits > 1
        if (stored := _attempts(records, sent.client_id, "submit")) < sent.submits:
            self._fail("S1", sent.intent, f"made request {sent.submits} with {stored} attempts on the disk")
            return
        [(body,)] = self._disk.database.execute("SELECT body FROM intents WHERE key = ?", [sent.intent.key])
        order = next(one for one in _PROGRESS.decode(body).orders if one.client_id == sent.client_id)
        if clock >= (order.deadline or 0):
            self._fail("S6", sent.intent, "was sent after its deadline")

    def _is_in_time(self, intent: Intent) -> None:
        """S6, by what the caller asked for and not by the deadline that was stored."""
        if not isinstance(seconds := intent.deadline or (15 if intent.is_market else 120), datetime):
            waited = true_time() - self._admitted_at[intent.key]
            if waited > seconds + self._timeline.clock_moved:
                self._fail("S6", intent, f"was sent {waited:.1f} s after it was made, with a deadline of {seconds} s")

    def _is_under_the_cap(self, intent: Intent) -> None:
        signature = (intent.symbol, intent.side, intent.quantity, intent.limit_price, intent.stop_price)
        self._requeues[signature] += 1
        if self._requeues[signature] > (cap := self._scenario.limits.signature_cap or 3):
            self._fail("X6", intent, f"is requeue {self._requeues[signature]} of its kind, under a cap of {cap}")

    def _is_wanted(self, intent: Intent) -> None:
        truth, promises, key = self._truth, self._promises, intent.key
        total, allowed = truth.filled(key) + truth.could_trade(key), promises.allowed(key)
        if total > allowed + truth.excess[key]:
            self._fail("once", intent, f"asked for {allowed}, and with this request its orders come to {total}")
        if root(key) in promises.cancelled and key not in truth.restated:
            self._fail("F4", intent, "was sent after its cancel was confirmed")
        if promises.halted and not intent.reduce_only:
            self._fail("X4", intent, "was sent during a halt")

    def _is_within_limits(self, intent: Intent, quantity: Decimal) -> None:
        truth, limits = self._truth, self._scenario.limits
        if intent.reduce_only:
            self._timeline.reached["X4"] += self._promises.halted
            return
        if limits.max_order_quantity is not None and quantity > limits.max_order_quantity:
            self._fail("X1", intent, f"sent {quantity}, and max_order_quantity is {limits.max_order_quantity}")
        if limits.max_position is not None:
            self._worst_is_at_most(limits.max_position, "X1", intent)
        entries = [key for key, sent in truth.sent_for.items() if sent and not sent[0].intent.reduce_only]
        if limits.run_budget and len(entries) > (limits.run_budget.orders or 0):
            self._fail("X6", intent, f"is intent {len(entries)} under a budget of {limits.run_budget.orders}")
        if limits.max_open_orders is not None:
            opened = sum(1 for key in entries if truth.could_trade(key) and not truth.excess[key])
            if opened > limits.max_open_orders:
                self._fail("X1", intent, f"makes {opened} open orders, and max_open_orders is {limits.max_open_orders}")

    def _stays_within_holding(self, intent: Intent) -> None:
        if intent.reduce_only or (intent.side == SELL and not self._scenario.limits.allow_short):
            self._worst_is_at_most(ZERO, "X3", intent)
            age = true_time() - self.positions_read_at
            if self._truth.broker.shorting and age > _LOOK_AGE + self._truth.digest_seconds:
                self._fail("X3", intent, f"was sent on a reading of positions that is {age:.1f} s old")

    def _worst_is_at_most(self, limit: Decimal, rule: str, intent: Intent) -> None:
        worst = self._truth.worst(intent.symbol, intent.side)
        if worst > limit:
            if worst > limit + (excused := self._truth.unknowable(intent.symbol, intent.side)):
                way = "long" if intent.side == BUY else "short"
                self._fail(rule, intent, f"could leave {worst} {way}; the limit is {limit}, and {excused} was untold")
            self._timeline.reached["excused"] += 1

    def _has_no_twin(self, intent: Intent, made: float) -> None:
        """R3."""
        truth = self._truth
        outside = truth.traded_outside(intent.symbol, intent.side, lambda m: m.at > made and truth.knows(m.facts[0]))
        outside -= sum(abs(move.change) for move in truth.moves if move.either_way and move.symbol == intent.symbol)
        if outside > self.claimed_in(intent.symbol, intent.side):
            self._fail("R3", intent, f"was sent again although {outside} had been traded outside since it was made")

    def claimed_in(self, symbol: str, side: str) -> Decimal:
        intents = self._promises.intents
        alike = (key for key in self.claimed if (intents[key].symbol, intents[key].side) == (symbol, side))
        return sum((self.claimed[key] for key in alike), ZERO)

    def cancelling(self, order: OrderRef) -> None:
        truth, name = self._truth, order.client_id or order.broker_id or ""
        key = truth.key_of.get(order.broker_id or "")
        self._timeline.note("wire", order.symbol, "cancel", key, name)
        self._cancels[name] += 1
        if key is None:
            self._timeline.fail("R2", f"order {name} is not ours, and a cancel was sent for it", order.symbol)
        elif _attempts(self._stored(key), name, "cancel") < self._cancels[name]:
            self._timeline.fail("S1", f"a cancel of {name} left before its attempt was on the disk", order.symbol)

    def in_doubt(self, intent: Intent) -> list[Sent]:
        """U5: other intents' like orders that have gone unanswered."""
        return [
            sent
            for sent in self._truth.sent.values()
            if (sent.intent.symbol, sent.intent.side) == (intent.symbol, intent.side)
            and sent.intent.key != intent.key
            and sent.submits == sent.unsettled == 1
            and true_time() - sent.at > _UNANSWERED_FOR + self._timeline.clock_moved - sent.clock_moved
            and not (sent.given_up or self._truth.has_heard_of(sent))
        ]

    def admitted(self, intent: Intent, status: Status, doubts: list[Sent]) -> None:
        """`doubts` are those from before the call. One that outlasted it must have stopped the new intent."""
        standing = [sent for sent in self.in_doubt(intent) if sent in doubts]
        if standing and status.orders and not (status.repeat or intent.reduce_only):
            self._fail("U5", intent, f"was taken while {standing[0].intent.key!r} was in doubt")

    def _traded(self, _: str, order: Order, trade: Trade | None) -> None:
        truth = self._truth
        if trade is not None and (key := truth.key_of.get(order.id)):
            most = max((total for _, total in self._promises.quantities[key]), default=ZERO)
            if truth.filled(key) > most + truth.excess[key]:
                self._timeline.fail(
                    "once", f"{key!r} asked for {most} and has traded {truth.filled(key)}", order.symbol
                )

    def committed(self, batch: Batch) -> None:
        self._truth.broker.clock.catch_up()
        for entry in batch.entries:
            progress = batch.intents.get(entry.number)
            for record in entry.records:
                symbol = progress.intent.symbol if progress else getattr(record, "symbol", None)
                self._timeline.note("journal", symbol, entry.key, record.__struct_config__.tag, record)
                count(self._timeline.reached, record)
                self._recorded(record, progress)
        for progress in batch.intents.values():
            if progress.plan is None:
                self._tells_the_truth(progress)

    def _recorded(self, record: Record, progress: Progress | None) -> None:
        truth = self._truth
        if type(record) is Executed:
            if (execution := record.execution).id in self._counted:
                self._timeline.fail("F1", f"execution {execution.id} was booked twice", execution.symbol)
            self._counted.add(execution.id)
        elif type(record) is Admitted and progress:
            self._admitted_at[record.intent.key] = true_time()
            if progress.parent:
                self.forms.admitted(record.intent, bool(progress.orders))
        elif type(record) is Asked and record.action == "resolve":
            self._presumed = record.by == "presume_absent_after"
        elif type(record) is Reply and (record.action, record.result) == ("submit", Result.REJECTED):
            # Counted once it is committed, since a crash may take the reply with it.
            truth.sent[record.order].rejected = True
        elif type(record) is Changed and record.code == "traded_outside" and progress and progress.verdict:
            self.claimed[progress.intent.key] = progress.verdict.claimed
        elif type(record) is Transition and (record.before, record.after, record.cause) == _GIVEN_UP:
            sent = truth.sent.get(record.client_id or "")
            if sent is not None:
                # An event without the client order ID stops a presumption, but cannot outrank an operator (R2).
                names = [order.id for order in truth.placed(sent)] if self._presumed else []
                if not sent.not_found or any(map(truth.knows, [sent.client_id, *names])):
                    self._fail("U4", sent.intent, "was declared not placed without a lookup, or against what was told")
                truth.give_up(sent)

    def _tells_the_truth(self, progress: Progress) -> None:
        """X2 and F2: a status hides nothing that has traded or could, and shows no fill that never was."""
        truth, key = self._truth, progress.intent.key
        shown = progress.filled + sum(order.reserved for order in progress.orders)
        real = truth.filled(key) + truth.could_trade(key)
        self._timeline.reached["X2"] += any(order.cancelling and order.reserved for order in progress.orders)
        if shown + truth.excess[key] < real:
            text = f"is {progress.state} with {shown} filled or reserved, but its orders come to {real}"
            self._fail("X2", progress.intent, text)
        if progress.filled > truth.filled(key) + (truth.excess[key] if key in truth.restated else ZERO):
            self._fail("F2", progress.intent, f"shows {progress.filled} filled, and the broker {truth.filled(key)}")

    def _stored(self, key: str) -> list[Record]:
        rows = self._disk.database.execute("SELECT body FROM records WHERE key = ?", [key])
        return [record for (body,) in rows for record in _RECORDS.decode(body)]

    def _fail(self, rule: str, intent: Intent, text: str) -> None:
        self._timeline.fail(rule, f"{intent.key!r} {text}", intent.symbol)


def _attempts(records: list[Record], order: str, action: str) -> int:
    return sum(type(one) is Attempt and (one.order, one.action) == (order, action) for one in records)
