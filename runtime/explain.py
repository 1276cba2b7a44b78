"""An intent's story in words: what was sent, what came back, what is reserved, and what to do next."""

import shlex
from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct

from tradeonce.actors import records as r
from tradeonce.actors.forms.terms import Basket, Flatten, Form, Target
from tradeonce.actors.intent import Intent
from tradeonce.actors.progress import Status
from tradeonce.actors.values import ZERO


class Step(Struct, frozen=True):
    """`wire` is the request or reply as recorded."""

    seq: int
    at: float
    key: str | None
    kind: str
    text: str
    wire: str = ""


class Story(Struct, frozen=True):
    summary: str
    reserved: str
    next: list[str]
    timeline: list[Step]
    status: Status
    children: list[Status]


def tell(
    status: Status, events: Sequence[r.Event], alerts: Sequence[r.Alert] = (), children: Sequence[Status] = ()
) -> Story:
    """`events` are the intent's and its children's, in any order. `alerts` are all that stand in the account."""
    family = {status.key, *(child.key for child in children)}
    standing = [f"{alert.text}: {alert.action}" for alert in alerts if alert.key in family]
    holding = [one for one in (status, *children) if one.reserved and one.form is None]
    reserved = "; ".join(f"{figure(one.reserved)} {one.symbol} could still be {_DONE[one.side]}" for one in holding)
    doubtful = [child for child in children if child.state == "unknown" and child.form is None]
    advice = [line for one in doubtful or [status] for line in _advice(one)]
    timeline = [step(event) for event in sorted(events, key=lambda event: event.seq)]
    return Story(headline(status), reserved or "nothing", standing + advice, timeline, status, list(children))


def figure(value: Decimal) -> str:
    text = f"{value:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def headline(status: Status) -> str:
    terms = status.form or status.intent
    if isinstance(terms, Basket | Flatten):
        traded = f"{figure(status.filled)} of {figure(status.quantity)} legs done"
    else:
        traded = f"{figure(status.filled)} filled" if status.filled else "no fill" + " known" * (not status.final)
        if status.average_price is not None:
            traded += f" at {figure(round(status.average_price, 8))}"
    return f"{status.key}: {status.state}. {describe(terms) if terms else ''}; {traded}" + _after(". ", status.reason)


def describe(terms: Intent | Form) -> str:
    match terms:
        case Basket():
            return f"basket of {len(terms.intents)} orders and {len(terms.targets)} targets"
        case Flatten():
            return f"flatten {terms.symbol or 'everything'}"
        case Target():
            amount = figure(terms.quantity or ZERO) if terms.weight is None else f"{figure(terms.weight)} of equity in"
            what = f"hold {amount} {terms.symbol}"
        case _:
            what = f"{terms.side} {figure(terms.quantity)} {terms.symbol}"
    details = ["market"] * terms.is_market if isinstance(terms, Intent) else [terms.kind]
    for name in terms.__struct_fields__:
        if name not in _UNSAID and (value := getattr(terms, name)):
            said = name.removesuffix("_price").replace("_", " ")
            details.append(
                said if value is True else f"{said} {figure(value) if isinstance(value, Decimal) else value}"
            )
    return f"{what} ({', '.join(details)})"


def step(event: r.Event) -> Step:
    wire = getattr(event.record, "request", "") or getattr(event.record, "reply", "")
    return Step(event.seq, event.at, event.key, event.kind, _words(event.record), wire)


_DONE = {"buy": "bought", "sell": "sold"}
_UNSAID = ("key", "symbol", "side", "quantity", "weight", "strategy_version", "run")
_RESULTS = {
    "unknown": "has no clear answer, so it may have been carried out",
    "not_sent": "provably never left",
    "not_found": "found nothing, which is no proof",
    "found": "found the order",
    "failed": "failed, which is no evidence",
    "duplicate": "was told that the ID exists already",
}


def _words(record: r.Record) -> str:
    match record:
        case r.Admitted(terms, by) | r.Planned(terms, by):
            return f"recorded: {describe(terms)}" + _after(", from ", by)
        case r.Attempt(order, number, action):
            return f"{action} #{number} for order {order}"
        case r.Reply(_, number, action, result, _, reason):
            return f"{action} #{number} {_RESULTS.get(result, f'was {result}')}" + _after(": ", reason)
        case r.Transition(client_id, broker_id, _, after, filled):
            name = (client_id or "") + _after(", the broker's " if client_id else "", broker_id)
            return f"order {name}{',' * bool(client_id and broker_id)} is {after}" + _filled(filled)
        case r.Executed(trade):
            text = f"{_DONE[trade.side]} {figure(trade.quantity)} {trade.symbol} at {figure(trade.price)}"
            return f"{text}, execution {trade.id}" + _after(", correcting ", trade.amends)
        case r.Changed(state, code, filled, reason):
            return f"now {state}" + f" ({code})" * (code != state) + _filled(filled) + _after(": ", reason)
        case r.Asked(action, by, reason, detail):
            return f"{by} asked to {action.replace('_', ' ')}" + _after(": ", detail) + _after(", because: ", reason)
        case r.External(broker_id, symbol, side, state, quantity, filled):
            return f"someone else's order {broker_id}, to {side} {figure(quantity)} {symbol}, is {state}" + _filled(
                filled
            )
        case r.Adjusted(holding, quantity, cause):
            return f"{holding} moved by {figure(quantity)} without a trade: {cause}"
        case r.Alert():
            return f"alert {record.name}: {record.text}. Next: {record.action}"
        case r.AllClear():
            return f"all clear for {record.name}: {record.text}"
        case r.Flagged():
            return f"{record.code}: {record.text}"


def _advice(status: Status) -> list[str]:
    key = shlex.quote(status.key)
    if status.state == "unknown":
        names = ", ".join(order.name for order in status.orders if order.state == "unknown")
        wait = (
            f"Do not send {status.key!r} by hand or under another key: it may be at the broker, and is being looked up."
        )
        confirm = f"Search the broker's order book for {names}. Only if the broker confirms that it has no such order"
        return [wait, f"{confirm}: tradeonce resolve {key}"] if status.code == "unresolved" else [wait]
    if not status.final:
        withdraw = "" if status.code == "cancelling" else f" To withdraw it: tradeonce cancel {key}"
        return [f"To wait for its end: tradeonce status {key} --wait 60.{withdraw}"]
    if status.state in ("filled", "satisfied"):
        return ["Nothing is left to do."]
    if status.parent is not None:
        return [f"It is part of {status.parent!r}: tradeonce explain {shlex.quote(status.parent)}"]
    if status.form is not None:
        return ["Nothing more will trade under this key. Each child says why it ended."]
    rest = figure(max(status.quantity - status.filled, ZERO))
    cause = "Once the cause is dealt with, to" if status.state in ("denied", "rejected") else "To"
    return [f"Nothing more will be sent. {cause} try again for the {rest} not filled: tradeonce requeue {key}"]


def _after(joint: str, text: str | None) -> str:
    return joint + text if text else ""


def _filled(filled: Decimal) -> str:
    return f", {figure(filled)} filled" if filled else ""
