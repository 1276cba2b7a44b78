"""An agent's two steps: a preview that issues a key, and placing that key."""

from typing import Any

from msgspec.structs import replace

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.forms.terms import Target
from tradeonce.actors.intent import Intent
from tradeonce.actors.limits import Budget, Limits
from tradeonce.actors.progress import Status
from tradeonce.actors.states import IntentState
from tradeonce.actors.values import tag
from tradeonce.daemon import inside
from tradeonce.daemon.calls import Call
from tradeonce.daemon.reading import read_arguments, read_decision
from tradeonce.daemon.tickets import LIFETIME, Ticket, Tickets, new_key
from tradeonce.routes import Forbidden, Issued


async def issue(call: Call, tickets: Tickets, fields: dict[str, Any]) -> Issued:
    """A target becomes the one order that it needs next, which then meets the rules as any other does."""
    runtime, token, key = call.runtime, call.token, new_key()
    in_addition_to = tag("in_addition_to", fields.pop("in_addition_to", None) or None)
    run_budget = _run_budget(fields.pop("run_budget", None))
    if token.run is not None or token.caller.run_budget or _budgets_runs(inside.limits(runtime)):
        # A budget that the operator set for a run must not be renewed by naming another.
        if run_budget is not None:
            raise InvalidInput(f"the daemon's config sets the run and its budget for the token {token.name}")
        fields["run"] = token.run
    decision = read_decision(fields | {"key": key, "strategy": token.strategy}, key, None)
    if not isinstance(decision, Intent | Target):
        raise Forbidden(f"an agent may preview an order or a target, not a {decision.kind}")

    async def vetted(intent: Intent) -> Ticket:
        venue = inside.venue(runtime)
        instrument = await runtime.instrument(venue.listing(intent))
        if not venue.in_main_currency(instrument):
            raise Forbidden(f"{intent.symbol} is not priced in the currency of this token's budget")
        names = frozenset(map(str.upper, (instrument.holding, *venue.spellings(instrument.holding))))
        expires_at = inside.now(runtime) + LIFETIME
        ticket = Ticket(token.name, replace(intent, key=key), names, expires_at, in_addition_to, run_budget)
        await tickets.refuse_second(ticket)
        return ticket

    # The rule speaks before any limit does: "you have placed this" matters more to a model than "over budget".
    ticket = await vetted(decision) if isinstance(decision, Intent) else None
    caller = replace(token.caller, run_budget=token.caller.run_budget or run_budget)
    orders = (await runtime.preview(decision, caller=caller)).orders
    shown = next((order for order in orders if order.outcome == IntentState.DENIED), orders[0])
    if shown.outcome != "send" or shown.intent is None:
        return Issued(shown.outcome, code=shown.code, reason=shown.reason)
    ticket = await tickets.issue(ticket or await vetted(shown.intent))
    return Issued("issued", ticket.intent.key, ticket.expires_at, ticket.intent, shown.notional, len(orders) > 1)


async def place(call: Call, tickets: Tickets, fields: dict[str, Any]) -> Status:
    """An empty body places the key as it was issued."""
    key, token = call.key or "", call.token
    terms = read_decision(fields | {"strategy": token.strategy}, key, None) if fields else None
    if not isinstance(terms, Intent | None):
        raise Forbidden(f"an agent may place only the key that a preview issued, not a {terms.kind}")
    return await tickets.place(key, token.caller, terms)


def _run_budget(given: object) -> Budget | None:
    if not isinstance(given, dict | None):
        raise InvalidInput('run_budget must be an object such as {"orders": 1}')
    return read_arguments(given, Budget) if given else None


def _budgets_runs(limits: Limits) -> bool:
    inner = (*limits.per_symbol.values(), *limits.per_strategy.values())
    return limits.run_budget is not None or any(map(_budgets_runs, inner))
