"""The routes under /sim/, by which another process reads the truth and scripts the broker."""

from decimal import Decimal

import msgspec
from msgspec import Struct

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.simulator.broker import Broker
from tradeonce.adapters.simulator.dialect import UNREADABLE, Call, Response
from tradeonce.adapters.simulator.records import Refusal


class _Fault(Struct, forbid_unknown_fields=True):
    fault: str | list[str]
    on: str | None = None
    seconds: float | None = None
    count: int | None = None
    every: int | None = None
    rate: float | None = None
    during: float | None = None


_MISTAKES = (*UNREADABLE, Refusal)
_TERMS = "quantity? limit_price? stop_price?"
_BROKER = {
    "set_price": "symbol price",
    "set_position": "symbol quantity price?",
    "trade": "symbol side quantity price?",
    "place": "symbol side quantity limit_price? stop_price? time_in_force? "
    "oco_stop_price? trail_amount? trail_percent?",
    "bracket": "symbol side quantity take_profit stop_loss limit_price? time_in_force?",
    "fill": "order quantity? price?",
    "cancel": "order",
    "end": "order status reason?",
    "edit": f"order {_TERMS}",
    "replace": f"order {_TERMS}",
    "bust": "trade",
    "correct": "trade quantity? price?",
    "split": "symbol ratio",
    "transfer": "symbol quantity",
    "reject_next": "reason? code?",
    "open_market": "",
    "close_market": "",
    "end_day": "",
}
_FAULTS = {"lag": "orders? executions? positions?", "outage": "duration?", "drop_streams": "", "calm": ""}
_TYPES: dict[str, type] = {
    **dict.fromkeys(("quantity", "price", "limit_price", "stop_price", "ratio"), Decimal),
    **dict.fromkeys(("oco_stop_price", "trail_amount", "trail_percent", "take_profit", "stop_loss"), Decimal),
    **dict.fromkeys(("orders", "executions", "positions", "duration"), float),
}


def control(broker: Broker, call: Call) -> Response:
    name = call.path.removeprefix("/sim/")
    if (call.method, name) == ("GET", "truth"):
        truth = ("orders", "executions", "positions", "cash", "prices", "is_open", "requests")
        return Response(200, {part: getattr(broker, part) for part in truth} | {"faults": broker.faults.counts})
    if call.method != "POST" or name not in ("fault", *_BROKER, *_FAULTS):
        routes = ", ".join(("fault", *_FAULTS, *_BROKER))
        return Response(404, {"error": f"GET /sim/truth, or POST to /sim/ and one of {routes}"})
    try:
        if name == "fault":
            _script(broker, msgspec.json.decode(call.body, type=_Fault))
            return Response(200, {})
        target, fields = (broker, _BROKER[name]) if name in _BROKER else (broker.faults, _FAULTS[name])
        return Response(200, getattr(target, name)(**_arguments(fields, call.body)) or {})
    except _MISTAKES as error:
        return Response(400, {"error": str(error)})


def _arguments(fields: str, body: bytes) -> dict[str, object]:
    shape: list[tuple[str, type] | tuple[str, type, object]] = []
    for field in fields.split():
        name = field.rstrip("?")
        kind = _TYPES.get(name, str)
        shape.append((name, kind) if name == field else (name, kind, None))
    given = msgspec.json.decode(body or b"{}", type=msgspec.defstruct("Arguments", shape, forbid_unknown_fields=True))
    return {name: value for name, value in msgspec.structs.asdict(given).items() if value is not None}


def _script(broker: Broker, rule: _Fault) -> None:
    if sum(when is not None for when in (rule.count, rule.every, rule.rate, rule.during)) > 1:
        raise InvalidInput("give only one of count, every, rate and during")
    if rule.every is not None:
        broker.faults.every(rule.every, rule.fault, rule.on, seconds=rule.seconds)
    elif rule.rate is not None:
        broker.faults.rate(rule.rate, rule.fault, rule.on, seconds=rule.seconds)
    elif rule.during is not None:
        broker.faults.during(rule.during, rule.fault, rule.on, seconds=rule.seconds)
    else:
        broker.faults.next(rule.fault, rule.on, count=1 if rule.count is None else rule.count, seconds=rule.seconds)
