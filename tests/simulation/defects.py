"""Deliberate defects, each of which the checker must catch. `python -m tests.simulation.defects` measures how soon."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import pytest
from msgspec.structs import replace

from tradeonce.actors import checks, decide, gate, hearing
from tradeonce.actors.admission import Admission
from tradeonce.actors.directory import Directory
from tradeonce.actors.engine import Engine
from tradeonce.actors.external import ExternalActivity
from tradeonce.actors.forms import protection, target, twap
from tradeonce.actors.journal import Journal
from tradeonce.actors.order import Order
from tradeonce.actors.risk import Risk
from tradeonce.actors.states import LIVE
from tradeonce.actors.step import Step
from tradeonce.actors.venue import Report, Result
from tradeonce.adapters.stores import one_statement
from tradeonce.simulation.seeds import run_seed


@dataclass
class Defect:
    apply: Callable
    rules: tuple[str, ...]
    within: int

    def first_caught(self):
        return next((run for run in map(run_seed, range(self.within)) if run.violation), None)


DEFECTS = {}


def defect(*rules, within=100):
    def register(apply):
        DEFECTS[apply.__name__.replace("_", " ")] = Defect(apply, rules, within)

    return register


def wrap(patch, owner, name, wrapper):
    real = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments, **keywords: wrapper(real, *arguments, **keywords))


@defect("S1")
def send_before_commit(patch):
    def write(real, self, progress, at, records, then, effects):
        batch = real(self, progress, at, records, then, [])
        for effect in effects:
            then.__self__.engine.gateway.perform(then.__self__, effect)
        return batch

    wrap(patch, Journal, "write", write)


@defect("forgotten")
def answer_before_commit(patch):
    async def synced(self):
        for actor in self.directory.live.values():
            actor.durable = actor.progress

    patch.setattr(Engine, "synced", synced)


@defect("X2")
def release_when_a_cancel_is_sent(patch):
    real = Order.reserved.fget
    patch.setattr(Order, "reserved", property(lambda self: Decimal(0) if self.cancelling else real(self)))


@defect("X2")
def take_a_timeout_for_a_rejection(patch):
    def unseen(real, step, index, outcome, cause):
        real(step, index, replace(outcome, result=Result.REJECTED) if outcome.result == "unknown" else outcome, cause)

    wrap(patch, decide, "_unseen", unseen)


@defect("U2")
def resend_an_unknown_order_to_any_venue(patch):
    patch.setattr(decide, "_may_resend", lambda step, index: step.orders[index].checks >= 3)


@defect("F1", "F2")
def skip_deduplication(patch):
    def merge(real, order, news):
        merged, fresh = real(order, news)
        repeated = [one for one in (news.executions if isinstance(news, Report) else [news]) if one not in fresh]
        return replace(merged, filled=merged.filled + sum(one.quantity for one in repeated)), fresh

    wrap(patch, hearing, "merge", merge)


@defect("R3")
def skip_the_twin_check(patch):
    patch.setattr(ExternalActivity, "twin", lambda *_: None)


@defect("R3", within=500)
def skip_the_twin_check_after_a_restart(patch):
    def recovered(real, step, message):
        prepared = [index for index, order in enumerate(step.orders) if order.state == "prepared" and not order.resend]
        real(step, message)
        for index in prepared:
            step.note(index, resend=False)

    patch.setitem(decide._HANDLERS, decide.m.Recovered, partial(recovered, decide._recovered))


@defect("S6")
def store_a_deadline_that_is_too_late(patch):
    wrap(patch, Admission, "_deadline", lambda real, *arguments, **keywords: real(*arguments, **keywords) + 100)


@defect("X6", within=500)
def skip_the_signature_cap(patch):
    patch.setattr(checks, "_signature_cap", lambda *_: None)


@defect("U5")
def take_a_fresh_key_while_an_order_is_unknown(patch):
    patch.setattr(checks, "_look_alike", lambda *_: None)


@defect("X3")
def sell_without_looking_at_the_holding(patch):
    patch.setattr(gate, "_within_holding", lambda engine, actor, terms, size, *_: size)


@defect("X1", "X3", "left over", "target")
def leave_outside_orders_unreserved(patch):
    patch.setattr(Risk, "reserve_external", lambda *_: None)


@defect("X1")
def skip_the_position_limit(patch):
    patch.setattr(checks, "_exposure_limits", lambda *_: None)


@defect("once")
def size_a_replacement_without_earlier_fills(patch):
    def prepare(real, self, quantity, deadline, cause, **keywords):
        real(self, self.progress.terms.quantity if cause == "replace" else quantity, deadline, cause, **keywords)

    wrap(patch, Step, "prepare", prepare)


@defect("once", "X2")
def send_again_what_was_being_sent_at_a_crash(patch):
    def recovered(step, _):
        for index, order in enumerate(step.orders):
            if order.state == "submitting":
                step.end(index, decide.EXPIRED, "deadline", "", "restart")
        if step.orders and not any(order.state in LIVE for order in step.orders):
            step.prepare(step.progress.rest, step.now + 15, "restart")

    patch.setitem(decide._HANDLERS, decide.m.Recovered, recovered)


@defect("forgotten", "crash", "S2")
def forget_the_keys_of_finished_intents(patch):
    patch.setattr(Directory, "is_new", lambda self, key: self.at_hand(key) is None)


@defect("rebuilt", "F1")
def keep_positions_in_memory_only(patch):
    patch.setattr(Risk, "save", lambda *_: None)


@defect("D1")
def let_a_replaced_worker_commit(patch):
    patch.setitem(one_statement._WRITES, "writer", (1, "SELECT 1"))


@defect("target", "flatten")
def size_a_target_without_working_orders(patch):
    def toward(real, terms, key, exposure, stops, *rest):
        return real(terms, key, type(exposure)(exposure.position), Decimal(0), *rest)

    wrap(patch, target, "toward", toward)


@defect("bracket")
def protect_more_than_the_entry_has_filled(patch):
    def survey(real, *arguments):
        cover = real(*arguments)
        return replace(cover, bare=cover.entry.intent.quantity) if cover.entry and not cover.exits else cover

    wrap(patch, protection, "survey", survey)


@defect("twap")
def send_slices_in_a_burst(patch):
    wrap(patch, twap, "work", lambda real, parent, form: real(parent, replace(form, duration=0.01)))


if __name__ == "__main__":
    for name, one in DEFECTS.items():
        with pytest.MonkeyPatch.context() as patch:
            one.apply(patch)
            run = one.first_caught()
        print(f"{name}: " + (f"seed {run.seed}, {run.violation.rule}" if run else "not caught"), flush=True)
