"""The keys issued to agents. An agent trades only through one, and a second order must name the one before it."""

import secrets
from collections import defaultdict

import anyio
from msgspec import Struct
from msgspec.structs import replace

from tradeonce.actors.engine import Engine
from tradeonce.actors.errors import KeyConflict, Overloaded, UnknownKey
from tradeonce.actors.intent import Intent
from tradeonce.actors.limits import Budget, Caller
from tradeonce.actors.progress import Status
from tradeonce.actors.states import IntentState
from tradeonce.daemon import inside
from tradeonce.embedded import Runtime
from tradeonce.routes import KeyNotIssued, RecentOrder

WINDOW = 300.0
LIFETIME = 120.0
"""Less than `WINDOW`, so that of two keys issued together the spare expires while the rule still refuses it."""
MOST_UNPLACED = 100
MOST_KEYS = 1000
"""Both are per token. The second counts the used keys that are still remembered too."""

_FACT = "ticket:"


class Ticket(Struct, frozen=True, omit_defaults=True):
    owner: str
    intent: Intent
    names: frozenset[str]
    """Every spelling of its holding. On Kite, holdings that differ only in product share some, and so count as one."""
    expires_at: float
    in_addition_to: str | None = None
    run_budget: Budget | None = None
    tried: bool = False
    """Durable before the order is submitted, so no crash leaves an order that the rule does not know of."""

    def is_like(self, other: "Ticket") -> bool:
        return (self.owner, self.intent.side) == (other.owner, other.intent.side) and bool(self.names & other.names)

    def asks_for(self, other: "Ticket") -> bool:
        return replace(other, expires_at=self.expires_at, intent=replace(other.intent, key=self.intent.key)) == self


def new_key() -> str:
    return f"agent-{secrets.token_hex(8)}"


def could_trade(status: Status) -> bool:
    """False only for an order that has ended without the broker ever working it."""
    if not status.final or status.filled or status.state is IntentState.SATISFIED:
        return True
    return status.state is not IntentState.REJECTED and any(order.broker_id for order in status.orders)


class Tickets:
    """One account's, for the life of one runtime. They are facts in its journal, so a successor has them too."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._tickets: dict[str, Ticket] = {}
        self._restored = False
        self._placing: dict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def refuse_second(self, ticket: Ticket) -> None:
        """Only the latest order may be added to. Otherwise a repeated addition would be another one."""
        await self._restore()
        since, earlier = inside.now(self._runtime) - WINDOW, []
        for key in [key for key, one in self._tickets.items() if one.tried and one.is_like(ticket)]:
            if (status := await self._recorded(key)) and status.created_at > since and could_trade(status):
                earlier.append(status)
        earlier.sort(key=lambda status: status.number)
        if earlier and ticket.in_addition_to != earlier[-1].key:
            raise RecentOrder(_story(earlier, since + WINDOW))

    async def issue(self, ticket: Ticket) -> Ticket:
        """The same terms again get the same key, for as long as it is unused."""
        await self._restore()
        return await inside.turn(self._runtime, self._issue, ticket)

    async def place(self, key: str, caller: Caller, terms: Intent | None) -> Status:
        """`terms`, if given, must be those that the key was issued for."""
        if (status := await self._recorded(key)) is None:
            async with self._placing[caller.name]:
                if (status := await self._recorded(key)) is None:
                    return await self._place(key, caller, terms)
        if status.owner != caller.name:
            raise KeyConflict(f"the key {key!r} belongs to another token")
        _compare(status.intent, terms)
        return replace(status, repeat=True)

    async def _place(self, key: str, caller: Caller, terms: Intent | None) -> Status:
        await self._restore()
        ticket = self._tickets.get(key)
        if ticket is None or ticket.owner != caller.name or ticket.expires_at <= inside.now(self._runtime):
            raise KeyNotIssued(
                f"the key {key!r} was not issued to this token, or has expired, and no order has it. "
                f"A preview issues a key, which is good for {LIFETIME:.0f} s"
            )
        _compare(ticket.intent, terms)
        await self.refuse_second(ticket)
        await inside.turn(self._runtime, self._set, key, replace(ticket, tried=True))
        caller = replace(caller, run_budget=caller.run_budget or ticket.run_budget)
        return await self._runtime.submit(ticket.intent, caller=caller)

    async def _recorded(self, key: str) -> Status | None:
        try:
            return await self._runtime.status(key)
        except UnknownKey:
            return None

    async def _restore(self) -> None:
        def restore(engine: Engine) -> None:
            if not self._restored:
                self._tickets, self._restored = engine.journal.facts(_FACT, Ticket), True

        if not self._restored:
            await inside.turn(self._runtime, restore)

    def _issue(self, engine: Engine, ticket: Ticket) -> Ticket:
        for key, one in list(self._tickets.items()):
            # An order may be recorded a little after its key's last moment, so a used key gets a margin.
            if one.expires_at + 2 * WINDOW * one.tried <= engine.now():
                self._set(engine, key, None)
        own = [one for one in self._tickets.values() if one.owner == ticket.owner]
        if len(own) >= MOST_KEYS:
            raise Overloaded(f"this token has been issued {MOST_KEYS:,} keys in the last few minutes")
        unplaced = [one for one in own if not one.tried]
        if same := next((one for one in unplaced if one.asks_for(ticket)), None):
            ticket = replace(ticket, intent=same.intent)
        elif len(unplaced) >= MOST_UNPLACED:
            self._set(engine, min(unplaced, key=lambda one: one.expires_at).intent.key, None)
        self._set(engine, ticket.intent.key, ticket)
        return ticket

    def _set(self, engine: Engine, key: str, ticket: Ticket | None) -> None:
        # A turn is made again if the actors restart, and must not then forget that its key has been used since.
        if ticket is None:
            del self._tickets[key]
        else:
            used = key in self._tickets and self._tickets[key].tried
            ticket = self._tickets[key] = replace(ticket, tried=ticket.tried or used)
        engine.journal.set(_FACT + key, ticket)


def _compare(issued: Intent | None, terms: Intent | None) -> None:
    if terms is not None and (differences := issued.differences(terms) if issued else ["a form"]):
        raise KeyConflict(f"the key {terms.key!r} names an order with {'; '.join(differences)}")


def _story(earlier: list[Status], now: float) -> str:
    def told(one: Status) -> str:
        terms, ago = f"{one.side} {one.quantity} {one.symbol}", max(now - one.created_at, 0)
        return f"{one.key!r}, to {terms}, {ago:.0f} s ago ({one.state}, {one.filled} filled)"

    first, last = earlier[0], earlier[-1]
    if doubt := next((one for one in earlier if one.state is IntentState.UNKNOWN), None):
        return f"this token has already placed {told(doubt)}, which may have traded. Wait, and read that key's status"
    added = f", and since then {told(last)}" if last is not first else ""
    return (
        f"this token has already placed {told(first)}{added}. If this is the same decision, it needs no more orders: "
        f"read that key's status. Only for a new decision to {last.side} more on top of that, "
        f"preview with in_addition_to={last.key!r}"
    )
