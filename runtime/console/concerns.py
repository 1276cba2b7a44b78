"""What is wrong with an account, worst first, each with its evidence and what to do."""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from tradeonce.actors.alerts import NOTICES
from tradeonce.actors.engine import Engine
from tradeonce.actors.order import Order
from tradeonce.actors.records import Alert
from tradeonce.explain import describe, figure

if TYPE_CHECKING:
    from tradeonce.daemon.served import Served

_TITLES = {
    "login_needed": "The broker needs a new login",
    "restored_journal": "The journal was restored or copied",
    "low_disk": "The disk is nearly full",
    "unprotected": "A position has no exit",
    "book_closing": "The broker's book closes soon",
    "unresolved": "An order is unresolved",
    "break": "The broker's position differs from ours",
    "actor_failed": "An intent keeps crashing",
    "second_order": "The broker has a second order",
    "overfill": "An order was overfilled",
    "turned_up": "A written-off order turned up",
    "late_fill": "A late fill has no exit",
    "exit_failed": "An exit failed",
    "person_needed": "The broker needs a person",
    "breaker": "The broker is not answering",
    "stream_down": "The order stream is down",
    "strange_status": "An order has an unknown status",
    "no_price": "There is no price",
    "unknown_rate": "More orders than usual are unknown",
    "latency": "The broker is slower than usual",
}
_RANK = {code: rank for rank, code in enumerate(_TITLES)}
_MILD = ("stream_down", "no_price", "unknown_rate", "latency")
_MISSED_PASSES = 4


class Concern(Struct, kw_only=True):
    """`action` is the route that deals with it, if one does. `restricts` is whether its symbol is restricted."""

    name: str
    title: str
    text: str
    next: str
    urgent: bool = True
    since: float | None = None
    key: str | None = None
    symbol: str | None = None
    restricts: bool = False
    evidence: dict[str, str] = {}
    action: str | None = None
    expected: Decimal | None = None
    order: Order | None = None


def concerns(account: Served) -> list[Concern]:
    state, engine = account.state(), account.engine
    if engine is None or engine.leaving:
        return [_down(state.state, state.code, state.reason)]
    alerts = sorted(engine.alerts.active.values(), key=lambda alert: (_RANK.get(alert.code, 0), alert.since))
    found = [_of_alert(engine, alert) for alert in alerts]
    restricted = {
        engine.admission.symbols(holding): restriction[1]
        for holding in engine.risk.account
        if (restriction := engine.risk.restriction(holding))
    }
    explained, closed = {concern.symbol for concern in found}, {symbol for symbols in restricted for symbol in symbols}
    for concern in found:
        concern.restricts = concern.symbol in closed
    for symbols, why in restricted.items():
        if explained.isdisjoint(symbols):
            title, advice = "An instrument is restricted", "The restriction ends with its cause."
            name, text = f"restricted:{symbols[0]}", _sentence(why)
            found.append(Concern(name=name, title=title, text=text, next=advice, symbol=symbols[0], restricts=True))
    found += _of_account(engine, state.code)
    return sorted(found, key=lambda concern: not concern.urgent)


def _down(state: str, code: str, reason: str) -> Concern:
    if state == "standby":
        title, advice = "This daemon is standing by", "Open the console of the daemon that leads this account."
    elif state == "failed":
        title = _TITLES.get(code, "The account is not running")
        advice = "Nothing is sent, and resting orders are not watched. Mend the cause, which `tradeonce doctor` checks."
    else:
        title, advice = "The account is starting", "Wait a moment."
    return Concern(name="down", title=title, text=_sentence(reason), next=advice, urgent=state == "failed")


def _of_account(engine: Engine, code: str) -> list[Concern]:
    found, as_of = [], engine.reconciler.passes.as_of
    if halt := engine.risk.halt:
        title, text = "Trading is halted", f"By {halt.by}: {halt.reason or 'no reason given'}"
        advice = "Only cancels and reduce-only exits pass. Resume once the cause is dealt with."
        found.append(
            Concern(name="halt", title=title, text=text, next=advice, urgent=False, since=halt.since, action="resume")
        )
    overdue = as_of is not None and engine.now() - as_of > max(_MISSED_PASSES * engine.settings.reconcile_every, 30)
    if overdue or code == "reconciling":
        title, text = (
            "The broker's figures are stale",
            "Positions and working orders may have moved since the last read.",
        )
        advice = "tradeonce keeps trying. If this lasts, check the network and the broker's status page."
        found.append(
            Concern(name="stale", title=title, text=text, next=advice, urgent=overdue, since=as_of, action="reconcile")
        )
    return found


def _of_alert(engine: Engine, alert: Alert) -> Concern:
    concern = Concern(
        name=alert.name,
        title=_TITLES.get(alert.code) or alert.code.replace("_", " ").capitalize(),
        text=_sentence(alert.text),
        next=_sentence(alert.action),
        urgent=alert.code not in _MILD,
        since=alert.since,
        key=alert.key,
        symbol=alert.symbol,
        action="dismiss" if alert.code in NOTICES else "reconcile" if alert.code == "breaker" else None,
    )
    if alert.code in ("unresolved", "book_closing"):
        _add_order(concern, engine, alert)
    elif alert.code == "break":
        _add_positions(concern, engine, alert.name.partition(":")[2])
    return concern


def _add_order(concern: Concern, engine: Engine, alert: Alert) -> None:
    """An alert's words date from when it was raised, so its figures are read afresh."""
    actor = engine.directory.live.get(alert.key or "")
    order = next((one for one in actor.progress.orders if one.name == alert.client_id), None) if actor else None
    if actor is None or order is None:
        return
    terms = actor.progress.terms
    worst = engine.risk.exposure(actor.progress.holding).worst(terms.side)
    concern.action, concern.order = "resolve", order
    concern.evidence = {
        "Order": describe(replace(terms, strategy=None)),
        "Client order ID" if order.client_id else "Broker's ID": order.name,
        "Lookups": str(order.attempts - order.sends),
        "Worst position": figure(worst if terms.side == "buy" else 0 - worst),
    }
    if alert.code == "unresolved":
        concern.text = f"{_sentence(order.reason)} It may be at the broker, so do not send it by hand.".lstrip()
    concern.next = f"Search the broker's order book for `{order.name}`, and resolve it on their word."


def _add_positions(concern: Concern, engine: Engine, holding: str) -> None:
    ours, theirs = engine.risk.account[holding].position.quantity, engine.reconciler.passes.theirs.get(holding)
    concern.action = "reconcile"
    if engine.reconciler.passes.as_of is not None:
        concern.action, concern.expected = "accept_position", (theirs := theirs or Decimal(0))
        difference = "+" * (theirs > ours) + figure(theirs - ours)
        concern.evidence = {"Ours": figure(ours), "Broker's": figure(theirs), "Difference": difference}
        concern.text = "No trade, fee or transfer explains it. Limits use the worse of the two figures."
        concern.next = "Look at the broker for a split, renaming or transfer. If its figure is right, accept it."


def _sentence(text: str) -> str:
    """A first word that is not plain letters may be someone's key, and is left as it is."""
    plain = text.partition(" ")[0].isalpha()
    return (text[:1].upper() + text[1:] if plain else text) + "." * (text[-1:] not in ".!?")
