"""Where callers' requests come in, and wait for their answers to be durable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import anyio
from msgspec import Struct
from msgspec.structs import asdict

from tradeonce.actors.errors import KeyConflict, Refused, UnknownKey, VenueError
from tradeonce.actors.external import LOOK_BACK
from tradeonce.actors.gate import Hold
from tradeonce.actors.intent import Intent
from tradeonce.actors.intent_actor import IntentActor
from tradeonce.actors.limits import Caller
from tradeonce.actors.mailroom import Restarting
from tradeonce.actors.messages import Cancel
from tradeonce.actors.progress import Progress, Status
from tradeonce.actors.reconciler import LOOK_AGE
from tradeonce.actors.states import LIVE_INTENTS, IntentState
from tradeonce.actors.values import label
from tradeonce.actors.venue import Venue

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine


class Legs(Struct, frozen=True):
    """Those of a basket's legs in one symbol that have not begun."""

    key: str
    symbol: str


class Desk:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def actor(self, key: str) -> IntentActor:
        if actor := await self._engine.directory.get(label("key", key)):
            return actor
        raise UnknownKey(f"no intent has the key {key!r}")

    async def submit(self, intent: Intent, caller: Caller | None) -> Status:
        engine, directory, gathered, waited = self._engine, self._engine.directory, None, False
        while (actor := None if directory.is_new(intent.key) else await directory.get(intent.key)) is None:
            if not waited and engine.line.holds(intent):
                await engine.line.wait()
                # What was read before the wait may have gone stale.
                gathered, waited = None, True
                continue
            if actor := engine.mailroom.call(engine.admission.admit, intent, caller, gathered):
                if actor in engine.gateway.held:
                    await self._hear_verdict(actor)
                await engine.synced()
                return actor.durable.status()
            gathered = await engine.admission.gather(intent, caller)
        plan = actor.progress.plan
        if differences := [f"the form {plan.form.kind}"] if plan else actor.progress.intent.differences(intent):
            await engine.synced()
            raise KeyConflict(f"the key {intent.key!r} already names a decision with {'; '.join(differences)}")
        if engine.external.orphans:
            engine.mailroom.call(engine.admission.adopt, actor)
        return await self.status(actor, repeat=True)

    async def status(self, actor: IntentActor, repeat: bool = False) -> Status:
        if actor.durable is actor.progress:
            await anyio.lowlevel.checkpoint()
        else:
            await self._engine.synced()
        return actor.durable.status(repeat)

    async def wait(self, key: str, until: float | None) -> Status:
        engine = self._engine
        actor = (engine.directory.at_hand(key) if type(key) is str else None) or await self.actor(key)
        if actor.progress.state not in LIVE_INTENTS:
            if actor.durable is not actor.progress:
                await engine.synced()
            return actor.durable.status()
        event = anyio.Event()
        actor.waiters = [*actor.waiters, event] if actor.waiters else [event]
        timer = None if until is None else engine.mailroom.at(until, event.set)
        try:
            await event.wait()
        finally:
            actor.waiters.remove(event)
            if timer is not None:
                engine.mailroom.cancel(timer)
        if engine.journal.closed and not engine.leaving:
            raise Restarting
        if actor.durable is not actor.progress and not engine.journal.closed:
            await engine.synced()
        return actor.durable.status()

    def matching(self, symbol: str | None, strategy: str | None, owner: str | None) -> list[IntentActor | Legs]:
        wanted, venue, found = symbol and symbol.upper(), self._engine.venue, list[IntentActor | Legs]()
        for actor in self._engine.directory.live.values():
            if strategy in (None, (progress := actor.progress).intent.strategy) and owner in (None, progress.owner):
                if wanted is None or goes_by(venue, wanted, progress.intent.symbol, progress.holding):
                    found.append(actor)
                elif progress.plan is not None and progress.plan.has_legs:
                    found.append(Legs(progress.intent.key, wanted))
        return found

    async def cancel(self, wanted: Sequence[IntentActor | Legs], by: str, reason: str) -> list[Status]:
        actors = [one for one in wanted if not isinstance(one, Legs)]
        for legs in (one for one in wanted if isinstance(one, Legs)):
            self._engine.mailroom.post(self._engine.parents.withdraw, legs.key, legs.symbol, by, reason)
        self._engine.mailroom.post(_tell_all, actors, Cancel(by, reason))
        await self._engine.synced()
        for actor in actors if self._engine.risk.stuck else ():
            if actor.crashes and actor.durable.live and not actor.durable.cancelled:
                key = actor.durable.intent.key
                raise Refused(f"the cancel of {key!r} was not recorded, because its actor keeps crashing; ask again")
        return [actor.durable.status() for actor in actors]

    async def replace(self, key: str, revision: int, changes: dict[str, Any], caller: Caller | None) -> Status:
        engine, actor = self._engine, await self._single(key, "replace")
        if _replaceable(actor.progress, revision):
            instrument, _ = await engine.admission.gather(_revised(actor.progress, changes), caller)
            if _replaceable((actor := await self.actor(key)).progress, revision):
                terms = _revised(actor.progress, changes)
                engine.mailroom.call(engine.admission.replace, actor, terms, revision, caller, instrument)
                return await self.status(actor)
        return await self.status(actor, repeat=True)

    async def requeue(self, key: str, caller: Caller | None) -> Status:
        engine, actor = self._engine, await self._single(key, "requeue")
        if _unfinished(progress := actor.progress):
            if not (result := await engine.reconciler.reconcile()).read:
                raise VenueError(f"{key!r} was not requeued: the broker's book could not be read: {result.reason}")
            gathered = await engine.admission.gather(progress.terms, caller)
            await engine.synced()
            with engine.external.pinned():
                await engine.directory.read_external(progress.holding, progress.created_at - LOOK_BACK)
                actor = await self.actor(key)
                # A concurrent requeue may have come and gone; this one was asked of the state before that.
                if actor.progress.issued == progress.issued and _unfinished(actor.progress):
                    engine.mailroom.call(engine.admission.requeue, actor, caller, gathered)
                    await self._hear_verdict(actor)
                    return await self.status(actor)
        return await self.status(actor, repeat=True)

    async def _single(self, key: str, action: str) -> IntentActor:
        """An intent that no parent is still deciding for."""
        actor = await self.actor(key)
        if plan := actor.progress.plan:
            raise Refused(f"{key!r} is a {plan.form.kind}, and {action} takes a single intent; submit a new one")
        parent = actor.progress.parent
        if parent in self._engine.parents.live:
            raise Refused(f"{key!r} belongs to {parent!r}, which is still live")
        if parent is not None and not ((above := (await self.actor(parent)).progress.plan) and above.has_legs):
            raise Refused(f"{key!r} was sized by {parent!r}, which has ended; submit that again under a new key")
        actor = await self.actor(key)
        return actor

    async def _hear_verdict(self, actor: IntentActor) -> None:
        """A sale waits for a read of the book. That is quick, so let the caller hear its result."""
        engine = self._engine
        with anyio.move_on_after(LOOK_AGE):
            while engine.gateway.held.get(actor) in (Hold.LOOK, Hold.PASS):
                await engine.wait_for(engine.reconciler.ended)


def goes_by(venue: Venue, name: str, symbol: str, holding: str) -> bool:
    """Whether a name in capitals is that symbol, or the only one of its holding."""
    return name == symbol.upper() or (bool(holding) and (name,) == tuple(venue.symbols(holding)))


def _tell_all(actors: list[IntentActor], message: Cancel) -> None:
    for actor in actors:
        actor.receive(message)


def _replaceable(progress: Progress, revision: int) -> bool:
    return progress.live and not progress.cancelled and revision > progress.revision


def _revised(progress: Progress, changes: dict[str, Any]) -> Intent:
    return Intent(**asdict(progress.terms) | changes)


def _unfinished(progress: Progress) -> bool:
    return not progress.live and progress.state not in (IntentState.FILLED, IntentState.SATISFIED)
