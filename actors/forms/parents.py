"""Admits parents, runs each in a task of its own, and tells them of their children."""

from __future__ import annotations

import logging
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from tradeonce.actors import messages as m
from tradeonce.actors.admission import RESERVED_KEY
from tradeonce.actors.errors import InvalidInput, JournalError, KeyConflict, Overloaded, VenueError
from tradeonce.actors.forms import basket, protection, target, twap
from tradeonce.actors.forms.parent import OUT_OF_TIME, Parent
from tradeonce.actors.forms.plan import Plan, child_key
from tradeonce.actors.forms.planning import is_short_of_requests, make_plan
from tradeonce.actors.forms.terms import SEPARATOR, Bracket, Flatten, Form, Oco, Target, Twap
from tradeonce.actors.intent import BUY, Intent
from tradeonce.actors.intent_actor import RESTARTS, IntentActor
from tradeonce.actors.limits import Caller
from tradeonce.actors.mailroom import Restarting, own_arithmetic
from tradeonce.actors.progress import Progress, Status, Verdict, denial
from tradeonce.actors.records import Asked, Planned
from tradeonce.actors.risk import Risk
from tradeonce.actors.states import CANCELLED, UNKNOWN, IntentState
from tradeonce.actors.values import ZERO

if TYPE_CHECKING:
    from tradeonce.actors.engine import Engine

log = logging.getLogger("tradeonce")

_FIRST_VERDICT = 2.0
_PRICE_AGE = 0.9


class Parents:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.live: dict[str, Parent] = {}
        self._targets: dict[str, list[Parent]] = defaultdict(list)
        self._baskets: list[Parent] = []
        self._watched: dict[str, float] = {}
        self._prices: tuple[float, dict[str, Decimal | None]] = (0.0, {})
        self._pricing = anyio.Lock()

    async def submit(self, form: Form, caller: Caller | None) -> Status:
        engine = self._engine
        if SEPARATOR in form.key:
            raise InvalidInput(RESERVED_KEY)
        if (actor := await engine.directory.get(form.key)) is None:
            plan, holding = await make_plan(engine, form, caller)
            if (actor := await engine.directory.get(form.key)) is None:
                actor = engine.mailroom.call(self.admit, plan, holding, None)
                parent = self.live[form.key]
                # Whether a target has anything to do takes one read to learn, so let the caller hear it.
                soon = isinstance(form, Target) and not is_short_of_requests(engine)
                with anyio.move_on_after(_FIRST_VERDICT if soon else 0):
                    while actor.progress.live and not parent.children:
                        await engine.wait_for(parent.changed)
                return await engine.desk.status(actor)
        stored = actor.progress.plan
        if differences := stored.form.differences(form) if stored else [f"the form intent, not {form.kind}"]:
            await engine.synced()
            raise KeyConflict(f"the key {form.key!r} already names a decision with {'; '.join(differences)}")
        return await engine.desk.status(actor, repeat=True)

    async def children(self, key: str) -> list[Status]:
        engine, actor = self._engine, await self._engine.desk.actor(key)
        await engine.synced()
        progress = actor.durable
        keys = progress.plan.child_keys(key, progress.issued) if progress.plan else []
        found = {child.intent.key: child for child in (await engine.store.find(keys=keys))[0]}
        return [found[key].status() for key in keys if key in found]

    def admit(self, plan: Plan, holding: str, above: Parent | None) -> IntentActor:
        engine, form, now = self._engine, plan.form, self._engine.now()
        if engine.leaving and above is None:
            raise Restarting
        if len(engine.directory.live) >= engine.settings.max_live and not (above or isinstance(form, Flatten)):
            raise Overloaded(f"{engine.settings.max_live} intents are live, which is max_live")
        key, owner = child_key(above.key, form.key) if above else form.key, plan.caller.name if plan.caller else None
        # The journal files every row under an intent. A parent's holds only its key, symbol and labels.
        symbol = getattr(form, "symbol", None) or "*"
        heading = Intent(key=key, symbol=symbol, side=BUY, quantity=1, strategy=form.strategy, run=form.run)
        number = engine.directory.last_number + 1
        blank = Progress(number, heading, holding, now, now, IntentState.PENDING, owner=owner, plan=plan)
        actor, first = IntentActor(engine, blank), replace(blank, code="sending", parent=above and above.key)
        if above and above.actor.progress.cancelled:
            # Its basket was woken and cancelled at once. Without a verdict it would never end.
            first = replace(first, cancelled=True, verdict=above.actor.progress.verdict)
        actor.commit(first, [Planned(form, owner)])
        engine.directory.admitted(number, key)
        parent = self._begin(actor, is_new=True)
        if isinstance(form, Flatten):
            for other in self._in_the_way(parent):
                other.tell(m.Cancel(key, "flatten"))
        self._supersede(parent)
        return actor

    def receive(self, actor: IntentActor, message: m.Message) -> None:
        progress = actor.progress
        if isinstance(message, m.Recovered):
            self._begin(actor, is_new=False)
        elif isinstance(message, m.Cancel) and progress.live and not progress.cancelled:
            parent = self.live[progress.intent.key]
            code = "superseded" if message.reason == "superseded" else "cancelled"
            verdict = Verdict(IntentState.CANCELLED, code, f"{code} by {message.by}")
            parent.write(Asked("cancel", message.by, message.reason), cancelled=True, verdict=verdict)
            parent.cancel(parent.live, message.reason)
            parent.scope.cancel()

    def withdraw(self, key: str, symbol: str, by: str, reason: str) -> None:
        if parent := self.live.get(key):
            basket.withdraw(parent, symbol, by, reason)

    def hear(self, child: Progress) -> None:
        if parent := self.live.get(child.parent or ""):
            parent.hear(child)

    def _begin(self, actor: IntentActor, is_new: bool) -> Parent:
        parent = self.live[actor.progress.intent.key] = Parent(self._engine, actor, is_new)
        for kin in self._kin(parent):
            kin.append(parent)
        self._engine.tasks.start_soon(self._run, parent, is_new)
        return parent

    def _kin(self, parent: Parent) -> list[list[Parent]]:
        if isinstance(parent.plan.form, Target):
            return [self._targets[parent.actor.progress.holding]]
        return [self._baskets] if parent.plan.has_legs else []

    def _supersede(self, newer: Parent) -> None:
        """A basket's targets all date from when it was admitted, though its legs begin one by one."""
        progress, plan = newer.actor.progress, newer.plan
        if progress.parent is not None or not plan.targets:
            return
        wanted = {leg.key: leg for leg in plan.targets}
        holdings = plan.holdings or {progress.holding: newer.key}
        for holding, name in holdings.items():
            for older in self._targets[holding]:
                if _yields(older.actor, newer) and not _alike(older.plan.targets[0], wanted[name]):
                    older.actor.tell(m.Cancel(newer.key, "superseded"))
        for older in self._baskets:
            # A flatten takes the place of plain intents too, and their holdings are not in the plan.
            lost = [one for one in holdings if one in older.plan.holdings or isinstance(plan.form, Flatten)]
            if lost and _yields(older.actor, newer):
                older.write(plan=replace(older.plan, superseded=tuple(sorted({*older.plan.superseded, *lost}))))

    def make_way(self, plan: Plan, holding: str) -> Risk:
        """For a preview: a copy of risk without the orders that would end before the plan's targets were sized."""
        risk, wanted = self._engine.risk.sandbox(), {leg.key: leg for leg in plan.targets}
        holdings = plan.holdings or ({holding: plan.targets[0].key} if plan.targets else {})
        superseded = {
            older.key
            for name, leg in holdings.items()
            for older in self._targets.get(name, ())
            if _may_cancel(plan.caller, older.actor) and not _alike(older.plan.targets[0], wanted[leg])
        }
        for actor in self._engine.directory.live.values() if holdings else ():
            if (one := actor.progress).holding in holdings and (one.cancelled or one.parent in superseded):
                for order in one.orders:
                    if order.state is not UNKNOWN:
                        risk.reserve(one.terms, one.holding, order, replace(order, state=CANCELLED))
        return risk

    def being_cancelled(self, holding: str) -> Progress | None:
        """An order of ours that may yet trade or may yet go, so that no target can count on it either way."""
        if not self._engine.risk.exposure(holding).open_orders:
            return None
        ours = (actor.progress for actor in self._engine.directory.live.values())
        return next((one for one in ours if one.cancelled and one.holding == holding), None)

    def _in_the_way(self, flatten: Parent) -> list[IntentActor]:
        """What was live in a flatten's holdings before it. A basket loses only its legs there."""
        plan = flatten.plan
        everything = isinstance(plan.form, Flatten) and plan.form.symbol is None
        return [
            actor
            for actor in self._engine.directory.live.values()
            if _yields(actor, flatten) and (everything or actor.progress.holding in plan.holdings)
        ]

    def stops(self, holding: str, side: str) -> Decimal:
        """How much of what is out on that side trades only if a trigger is reached."""
        engine = self._engine
        if not engine.risk.exposure(holding).sides[side].reserved:
            return ZERO
        ours = (actor.progress for actor in engine.directory.live.values() if actor.progress.holding == holding)
        # A target waits for a stop that is being cancelled.
        triggered = (one for one in ours if one.terms.side == side and one.terms.has_trigger and not one.cancelled)
        orders = [order for one in triggered for order in one.orders]
        others = [one.order for one in engine.external.orders.values() if (one.holding, one.side) == (holding, side)]
        return sum((order.reserved for order in (*orders, *(order for order in others if order.stop_price))), ZERO)

    async def price(self, symbol: str) -> Decimal | None:
        """One read a second serves every parent that watches a price."""
        self._watched[symbol] = anyio.current_time()
        async with self._pricing:
            at, prices = self._prices
            if (now := anyio.current_time()) - at > _PRICE_AGE or symbol not in prices:
                self._watched = {
                    name: asked for name, asked in self._watched.items() if now - asked < 5 or name == symbol
                }
                prices = dict.fromkeys(self._watched)
                with suppress(VenueError), anyio.move_on_after(2):
                    prices.update(await self._engine.market.prices(self._watched, reuse=False))
                self._prices = (anyio.current_time(), prices)
        return prices[symbol]

    async def _run(self, parent: Parent, is_new: bool) -> None:
        own_arithmetic()
        engine = self._engine
        try:
            await engine.synced()
            if not is_new:
                await parent.load()
            ending = None
            with parent.scope:
                if not parent.actor.progress.cancelled:
                    ending = await self._carry_out(parent)
            engine.mailroom.post(parent.cancel, parent.live if ending is None else [], "its parent was cancelled")
            # It watches no price now, however long a child in doubt keeps it live.
            engine.mailroom.post(engine.alerts.clear, "no_price", parent.key, f"{parent.key!r} is ending")
            await parent.settled()
            engine.mailroom.post(self._finish, parent, ending)
        except Restarting:
            pass
        except Exception as error:
            engine.fail(error)

    async def _carry_out(self, parent: Parent) -> Verdict:
        form, crashes = parent.plan.form, 0
        while crashes <= RESTARTS:
            try:
                if isinstance(form, Bracket | Oco):
                    return await protection.protect(parent, form)
                if isinstance(form, Twap):
                    return await twap.work(parent, form)
                return await (target.reach(parent) if isinstance(form, Target) else basket.trade(parent))
            except (Restarting, JournalError):
                raise
            except VenueError:
                if parent.time_left <= 0 and not (parent.children or isinstance(form, Oco)):
                    return OUT_OF_TIME
            except InvalidInput as error:
                if not isinstance(form, Bracket | Oco) or not parent.children:
                    return denial(error.code, str(error))
                crashes += 1
                log.error("%r cannot make its exit: %s", parent.key, error, extra={"key": parent.key})
            except Exception:
                crashes += 1
                log.exception("the actor of %r crashed", parent.key, extra={"key": parent.key})
            await anyio.sleep(1)
        text = f"the actor of {parent.key!r} keeps failing; its orders stand, and it will make no more"
        action = "read the log for the cause, then cancel it or restart the runtime"
        alerts = self._engine.alerts
        self._engine.mailroom.post(lambda: alerts.raise_("actor_failed", parent.key, text, action, key=parent.key))
        await anyio.sleep_forever()
        raise Restarting

    def _finish(self, parent: Parent, ending: Verdict | None) -> None:
        progress, plan = parent.actor.progress, parent.plan
        parent.summarise()
        whole = 0 < plan.quantity <= parent.actor.progress.filled and not isinstance(plan.form, Bracket | Target)
        parent.summarise(ending or (Verdict(IntentState.FILLED, "filled", "") if whole else progress.verdict))
        del self.live[parent.key]
        for kin in self._kin(parent):
            kin.remove(parent)
        for code in ("actor_failed", "unprotected"):
            self._engine.alerts.clear(code, parent.key, f"{parent.key!r} has ended")
        parent.changed.wake()

    def wake(self) -> None:
        for parent in self.live.values():
            parent.changed.wake()


def _yields(older: IntentActor, newer: Parent) -> bool:
    return older.progress.number < newer.actor.progress.number and _may_cancel(newer.plan.caller, older)


def _may_cancel(caller: Caller | None, actor: IntentActor) -> bool:
    return caller is None or not caller.confined or actor.progress.owner == caller.name


def _alike(one: Target, other: Target) -> bool:
    return (one.quantity, one.limit_price) == (other.quantity, other.limit_price)
