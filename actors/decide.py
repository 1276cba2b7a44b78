"""An intent's state machine. Nothing here waits, reads a clock or touches a disk."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from tradeonce.actors import messages as m
from tradeonce.actors.hearing import absorb, expects_prompt_end, hear
from tradeonce.actors.order import Order, Total
from tradeonce.actors.progress import Progress, Verdict
from tradeonce.actors.records import Admitted, Asked, Attempt, Reply
from tradeonce.actors.states import EXPIRED, FILLED, LIVE, NOT_PLACED, PREPARED, REJECTED, SUBMITTING, UNKNOWN, WORKING
from tradeonce.actors.step import Policy, Step
from tradeonce.actors.venue import Execution, Outcome, Report, Result

_PROBES = 3
_OVERDUE_POLLS = 4
_RETRYABLE = (Result.THROTTLED, Result.NOT_SENT)
_NO_RESEND = {Result.DUPLICATE: "duplicate", Result.REJECTED: "resend_rejected"}


def decide(progress: Progress, message: m.Message, now: float, policy: Policy) -> Step:
    step = Step(progress, now, policy)
    _HANDLERS[type(message)](step, message)
    step.progress = step.finish()
    return step


def sendable(progress: Progress) -> Order | None:
    """The order that is ready to ask for its turn, if any. It is always the newest."""
    if progress.orders:
        order = progress.orders[-1]
        if (order.state is PREPARED and order.check_at is None) or (order.state is UNKNOWN and order.resend):
            return order
    return None


def next_due(progress: Progress, investigation_window: float) -> float | None:
    """When the intent next needs a `Tick`. Timers follow from state, so none is ever stale or lost in a restart."""
    times = [progress.cancel_at] if progress.cancel_at is not None and progress.live else []
    for order in progress.orders:
        if order.state in LIVE:
            if order.check_at is not None:
                times.append(order.check_at)
            if order.state is PREPARED and order.deadline is not None:
                times.append(order.deadline)
            elif order.unknown_since is not None and not order.unresolved:
                times.append(order.unknown_since + investigation_window)
    return min(times) if times else None


def _admit(step: Step, message: m.Admit) -> None:
    progress, requeue = step.progress, message.by is not None
    step.records.append(
        Admitted(progress.intent, progress.owner) if message.by is None else Asked("requeue", message.by)
    )
    if requeue or message.verdict is not None or message.cancel_at is not None:
        step.update(verdict=message.verdict, cancel_at=message.cancel_at, cancelled=False)
    if (cleared := message.cleared) is not None:
        step.prepare(cleared.ticket.quantity, message.deadline, "admitted", client_id=cleared.ticket.client_id)
        _cleared(step, cleared)
        step.moves = [(None, step.orders[0])]
    elif message.verdict is None:
        step.prepare(progress.rest, message.deadline, "requeue" if requeue else "admitted", resend=requeue)


def _cleared(step: Step, message: m.Cleared) -> None:
    index = len(step.orders) - 1
    order = step.orders[index]
    attempt = order.attempts + 1
    # A resend leaves the order unknown: its outcome will settle that attempt only (S4).
    order = replace(
        order,
        state=UNKNOWN if order.state is UNKNOWN else SUBMITTING,
        quantity=message.ticket.quantity,
        attempts=attempt,
        sends=order.sends + 1,
        sent_at=step.now,
        resend=False,
        checks=0,
    )
    step.put(index, order, "cleared")
    step.records.append(Attempt(message.ticket.client_id, attempt, "submit", message.request))
    step.effects.append(m.SendOrder(index, attempt, message.ticket, message.request))


def _stopped(step: Step, verdict: Verdict) -> None:
    index = len(step.orders) - 1
    if step.orders[index].state is UNKNOWN:
        step.note(index, resend=False)
    else:
        step.update(verdict=verdict)
        step.end(index, NOT_PLACED, verdict.code, verdict.reason, verdict.state)


def _answered(step: Step, message: m.Answered) -> None:
    index, outcome = message.index, message.outcome
    name, cause = step.orders[index].name, f"{message.action} {message.attempt}"
    step.records.append(
        Reply(name, message.attempt, message.action, outcome.result, outcome.code, outcome.reason, outcome.reply)
    )
    if outcome.report is not None:
        hear(step, outcome.report, cause, index)
    order = step.orders[index]
    if message.action == "cancel":
        if order.state in LIVE:
            step.check_later(index, outcome.retry_after or 0.0)
    elif order.state is SUBMITTING:
        _unseen(step, index, outcome, cause)
    elif order.state is UNKNOWN and outcome.result in _NO_RESEND:
        # A rejection does not settle the earlier attempt (S4), but it does end the resending (S5).
        step.note(index, code=_NO_RESEND[outcome.result], resend=False)


def _unseen(step: Step, index: int, outcome: Outcome, cause: str) -> None:
    """The only attempt that could have placed the order came back without showing it."""
    order, result = step.orders[index], outcome.result
    reason = outcome.reason or result
    if result is Result.REJECTED:
        step.end(index, REJECTED, outcome.code or "rejected_by_broker", reason, cause)
        step.effects.append(m.Reconcile())
    elif result not in _RETRYABLE:
        step.doubt(index, "duplicate" if result is Result.DUPLICATE else "no_answer", reason, cause)
    elif order.cancelling:
        step.withdraw(index, cause)
    elif order.sends >= step.policy.settings.max_attempts:
        step.end(index, EXPIRED, "attempt_cap", f"not placed in {order.sends} attempts; the last: {reason}", cause)
    else:
        rng = step.policy.rng
        if outcome.retry_after is None:
            delay = rng.uniform(0, min(0.25 * 2**order.sends, 8.0))
        else:
            delay = outcome.retry_after + rng.uniform(0, 0.25)
        step.put(index, replace(order, state=PREPARED, reason=reason, resend=True, check_at=step.now + delay), cause)


def _queried(step: Step, message: m.Queried) -> None:
    index, report = message.index, message.report
    order = step.note(index, attempts=step.orders[index].attempts + 1)
    result = "failed" if message.failure is not None else "not_found" if report is None else "found"
    step.records.append(Attempt(order.name, order.attempts, "query"))
    step.records.append(Reply(order.name, order.attempts, "query", result, reason=message.failure or ""))
    if report is not None:
        amended_at = order.amended_at
        predates = amended_at is not None and report.state is FILLED and report.at <= amended_at
        if amended_at is not None and predates and step.now - amended_at > step.policy.lag + 5:
            # The broker has had time to reopen the order after the bust, and has not.
            report = replace(report, at=amended_at + 0.001, filled=order.filled)
        hear(step, report, f"query {order.attempts}", index)
    was, order = order, step.orders[index]
    if order.state is UNKNOWN:
        if result == "not_found" and _may_resend(step, index):
            step.note(index, resend=True)
        step.check_later(index)
    elif order.state in WORKING and was.state in WORKING:
        if order.cancelling:
            if order.attempts == was.attempts:
                step.send_cancel(index)
        elif order.terms_at is None or order.ended or (expects_prompt_end(step) and order.checks < _OVERDUE_POLLS):
            step.check_later(index, 1.0)


def _may_resend(step: Step, index: int) -> bool:
    """U2."""
    order = step.orders[index]
    return (
        step.policy.refuses_reused_ids
        and index == len(step.orders) - 1
        and order.checks >= _PROBES
        and order.broker_id is None
        and order.code not in _NO_RESEND.values()
        and not order.cancelling
        and order.sends < step.policy.settings.max_attempts
        and step.now < (order.deadline or 0)
    )


def _tick(step: Step, tick: m.Tick) -> None:
    due = max(tick.due, step.now)
    cancel_at = step.progress.cancel_at
    if cancel_at is not None and due >= cancel_at:
        _cancel(step, m.Cancel("cancel_after"))
    for index, order in enumerate(step.orders):
        if order.state is PREPARED and order.deadline is not None and due >= order.deadline:
            last = f"; the last attempt: {order.reason}" if order.reason else ""
            step.end(index, EXPIRED, "deadline", f"it could not be sent by its deadline{last}", "deadline")
        elif order.state in LIVE:
            since = order.unknown_since
            if since is not None and not order.unresolved and due >= since + step.policy.settings.investigation_window:
                step.put(index, replace(order, unresolved=True), "unresolved")
                step.effects.append(m.Reconcile())
            if order.check_at is not None and due >= order.check_at:
                step.note(index, check_at=None)
                if order.state is not PREPARED:
                    step.effects.append(m.SendQuery(index, step.ref(index)))


def _recovered(step: Step, _: m.Recovered) -> None:
    for index, order in enumerate(step.orders):
        if order.state is SUBMITTING:
            step.doubt(index, "no_answer", "the runtime restarted before the reply was recorded", "restart")
        elif order.state is PREPARED:
            step.note(index, resend=True)
        elif order.state is UNKNOWN or (order.state in WORKING and order.cancelling):
            step.note(index, checks=0, resend=False)
            step.check_later(index)


def _poll(step: Step, message: m.Poll) -> None:
    for index, order in enumerate(step.orders):
        if order.broker_id == message.broker_id:
            step.effects.append(m.SendQuery(index, step.ref(index)))


def _vanished(step: Step, message: m.Vanished) -> None:
    if step.orders[message.index].state in WORKING:
        step.doubt(message.index, "vanished", "the broker no longer shows it, and has not said how it ended", "missing")


def _cancel(step: Step, message: m.Cancel) -> None:
    # An order that only its executions make filled may have been enlarged by hand, and be working still.
    may_work = step.progress.live or any(order.state is FILLED and order.ended is None for order in step.orders)
    if may_work and not step.progress.cancelled:
        step.records.append(Asked("cancel", message.by, message.reason))
        step.update(cancelled=True, cancel_at=None, child_deadline=None)
        step.cancel_live("cancel")
    elif step.progress.cancel_at is not None:
        step.update(cancel_at=None)


def _replace(step: Step, message: m.Replace) -> None:
    progress = step.progress
    if progress.live and not progress.cancelled:
        detail = "; ".join(message.terms.differences(progress.terms))
        step.records.append(Asked("replace", message.by, message.reason, f"revision {message.revision}: {detail}"))
        step.update(revised=message.terms, revision=message.revision, child_deadline=message.deadline)
        step.cancel_live("replace")


def _resolve(step: Step, message: m.Resolve) -> None:
    order = step.orders[message.index]
    if order.state is not UNKNOWN:
        return
    step.records.append(Asked("resolve", message.by, message.reason, f"order {order.name} is {message.outcome}"))
    if message.filled is not None and message.filled > order.filled:
        price = message.price or order.limit_price
        total = Total(message.filled, price, step.now)
        order = replace(order, filled=message.filled, value=message.filled * (price or 0), total=total)
    reason = f"resolved by {message.by}" + (f": {message.reason}" if message.reason else "")
    step.update(child_deadline=None)
    step.put(message.index, replace(order, state=message.outcome, code="resolved", reason=reason), "resolve")


_HANDLERS: dict[type, Callable[[Step, Any], None]] = {
    m.Admit: _admit,
    m.Cleared: _cleared,
    Verdict: _stopped,
    m.Answered: _answered,
    m.Queried: _queried,
    Report: hear,
    Execution: hear,
    m.Absorb: absorb,
    m.Tick: _tick,
    m.Recovered: _recovered,
    m.Poll: _poll,
    m.Vanished: _vanished,
    m.Cancel: _cancel,
    m.Replace: _replace,
    m.Resolve: _resolve,
}
