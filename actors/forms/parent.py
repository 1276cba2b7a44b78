"""One live parent: its children, and the moves that every form makes.

A form's logic reads only the stored plan and its children's committed states, and a child is admitted in the same turn
that counts it. So after a restart the same logic simply runs again, and finds what it has already done.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import anyio
from msgspec.structs import replace

from tradeonce.actors.admission import Gathered
from tradeonce.actors.errors import Overloaded, VenueError
from tradeonce.actors.forms.plan import Plan, child_key
from tradeonce.actors.forms.terms import Bracket, Target, Twap
from tradeonce.actors.intent import Intent
from tradeonce.actors.intent_actor import IntentActor
from tradeonce.actors.mailroom import Signal
from tradeonce.actors.messages import Cancel
from tradeonce.actors.progress import Progress, Verdict
from tradeonce.actors.records import Changed, Record
from tradeonce.actors.states import IntentState
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Instrument

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine

DONE = (IntentState.FILLED, IntentState.SATISFIED)
FILLED = Verdict(IntentState.FILLED, "filled", "")
OUT_OF_TIME = Verdict(IntentState.EXPIRED, "deadline", "its deadline passed before it could finish")

_SUMMARY_EVERY = 0.5
_LEGS_A_SUMMARY = 500


def ending_of(child: Progress) -> Verdict:
    return Verdict(child.state, child.code, child.reason)


def never_left(child: Progress) -> bool:
    """Whether the child ended for a passing cause, with nothing at the broker."""
    return child.state is IntentState.EXPIRED and child.code in ("deadline", "attempt_cap")


class Parent:
    def __init__(self, engine: Engine, actor: IntentActor, is_new: bool) -> None:
        self.engine = engine
        self.actor = actor
        self.key = actor.progress.intent.key
        self.children: dict[str, Progress] = {}
        self.changed = Signal()
        self.scope = anyio.CancelScope()
        self.busy = True
        """Whether it has something to do now, which a drain waits for."""
        self._summary_due = not is_new
        """After a restart the first summary follows `load`, since an earlier one would leave children out."""

    @property
    def plan(self) -> Plan:
        if (plan := self.actor.progress.plan) is None:
            raise RuntimeError(f"{self.key!r} is not a parent")
        return plan

    @property
    def time_left(self) -> float:
        return self.plan.deadline - self.engine.now()

    @property
    def live(self) -> list[Progress]:
        return [child for child in self.children.values() if child.live]

    async def load(self) -> None:
        keys = self.plan.child_keys(self.key, self.actor.progress.issued)
        stored = {child.intent.key: child for child in (await self.engine.store.find(keys=keys))[0]}
        heard = self.children
        self.children = {key: child for key in keys if (child := heard.get(key) or stored.get(key))}
        self.engine.mailroom.post(self.summarise)

    def hear(self, child: Progress) -> None:
        self.children[child.intent.key] = child
        self.busy = True
        self.changed.wake()
        if not self._summary_due:
            # A basket's row is large, so it follows its legs at intervals.
            self._summary_due = True
            every = _SUMMARY_EVERY * math.ceil(self.plan.quantity / _LEGS_A_SUMMARY) if self.plan.has_legs else 0
            self.engine.mailroom.after(every, self.summarise)

    async def pause(self, seconds: float = math.inf) -> None:
        """Until a child changes, or that long."""
        self.busy = False
        with anyio.move_on_after(max(seconds, 0.001)):
            await self.changed.wait()
        self.busy = True

    async def settled(self) -> None:
        while waiting := [child.intent.key for child in self.live]:
            for key in waiting:
                while self.children[key].live:
                    await self.pause()

    async def start(
        self, make: Callable[[str], Intent | Verdict], name: str | None = None, at_hand: Instrument | None = None
    ) -> Verdict | None:
        """Admit the child that `make` gives for a key. It is asked again after every wait.

        With its instrument `at_hand`, a priced exit needs no read first.
        """
        engine = self.engine
        last: tuple[Intent, Gathered] | None = None
        while True:
            child = make(child_key(self.key, name or self.actor.progress.issued + 1))
            if isinstance(child, Verdict):
                return child
            if at_hand and child.reduce_only and not child.is_market:
                last = (child, (engine.market.known(engine.venue.listing(child), engine.now()) or at_hand, True))
            try:
                if child.reduce_only or not self._in_doubt(child, last):
                    if engine.mailroom.call(self._admit, child, last[1] if last and last[0] == child else None, name):
                        return None
                    last = (child, await engine.admission.gather(child, self.plan.caller))
                    continue
            except (Overloaded, VenueError):
                pass
            last = None
            await anyio.sleep(0.5)

    def _in_doubt(self, child: Intent, last: tuple[Intent, Gathered] | None) -> bool:
        """U5 would deny the child, and a parent can afford to wait for the answer. Only a TWAP outwaits an
        unresolved order: any other is denied with its name, and holds up no other leg."""
        engine, now = self.engine, self.engine.now()
        instrument = last[1][0] if last else engine.market.known(engine.venue.listing(child), now)
        if instrument is None:
            return False
        side = engine.risk.exposure(instrument.holding).sides[child.side]
        if any(doubt.unresolved for doubt in side.unknown.values()):
            return isinstance(self.plan.form, Twap)
        return bool(side.unknown) or any(now - doubt.since > 0.9 for doubt in side.unanswered.values())

    def _admit(self, child: Intent, gathered: Gathered | None, name: str | None) -> bool:
        if self.actor.progress.cancelled:
            raise Overloaded("the parent has been cancelled")
        actor = self.engine.admission.admit(child, self.plan.caller, gathered, self.key)
        if actor is not None:
            self.children[child.key] = actor.progress
            if name is None:
                size = {"side": child.side, "quantity": self._filled() + child.quantity}
                plan = replace(self.plan, **size) if isinstance(self.plan.form, Target) else self.plan
                self.write(issued=self.actor.progress.issued + 1, plan=plan)
        return actor is not None

    def cancel(self, children: list[Progress], reason: str) -> None:
        for child in children:
            if (actor := self.engine.directory.live.get(child.intent.key)) and not actor.progress.cancelled:
                actor.tell(Cancel(self.key, reason))

    def write(self, *records: Record, **changes: Any) -> None:
        self.actor.commit(replace(self.actor.progress, updated_at=self.engine.now(), **changes), list(records))

    def _counted(self) -> list[Progress]:
        children = list(self.children.values())
        return children[:1] if isinstance(self.plan.form, Bracket) else children

    def _filled(self) -> Decimal:
        if self.plan.has_legs:
            return Decimal(sum(child.state in DONE for child in self.children.values()))
        return sum((child.filled for child in self._counted()), ZERO)

    def summarise(self, ending: Verdict | None = None) -> None:
        """Bring the parent's own status in line with its children's."""
        self._summary_due = False
        progress, plan, live = self.actor.progress, self.plan, self.live
        if not progress.live:
            return
        if ending is not None:
            state, code, reason = ending.state, ending.code, ending.reason
        elif unknown := [child for child in live if child.state is IntentState.UNKNOWN]:
            state, code = IntentState.UNKNOWN, "unknown"
            code = "unresolved" if any(child.code == "unresolved" for child in unknown) else code
            reason = f"not known yet: {names(unknown)}. Wait on this key, and do not send the trade again under another"
        elif progress.cancelled:
            state, code, reason = IntentState.WORKING, "cancelling", "it can still fill"
        elif all(child.state is IntentState.PENDING for child in self.children.values()):
            state, code, reason = IntentState.PENDING, "sending", ""
        else:
            state, code, reason = IntentState.WORKING, "working", ""
        filled = self._filled()
        if not plan.has_legs:
            value = sum((order.value for child in self._counted() for order in child.orders), ZERO)
            plan = replace(plan, value=value, reserved=sum((o.reserved for one in live for o in one.orders), ZERO))
        moved = (state, code, filled) != (progress.state, progress.code or "sending", progress.filled)
        if moved or reason != progress.reason or plan != progress.plan:
            records = [Changed(state, code, filled, reason)] if moved else []
            self.write(*records, state=state, code=code, reason=reason, filled=filled, plan=plan)


def names(children: list[Progress]) -> str:
    listed = ", ".join(repr(child.intent.key) for child in children[:20])
    return listed + (f" and {len(children) - 20} more" if len(children) > 20 else "")
