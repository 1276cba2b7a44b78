"""The user data stream of the WebSocket API."""

import msgspec
from msgspec import Struct

from tradeonce.adapters.simulator.binance.door import Door, Throttled, required
from tradeonce.adapters.simulator.binance.errors import worded
from tradeonce.adapters.simulator.binance.views import Json, Views, assets, millis, text
from tradeonce.adapters.simulator.dialect import UNREADABLE, Conversation
from tradeonce.adapters.simulator.records import Event, Fee, Refusal

LIFETIME = 86400.0


class _Said(Struct):
    id: int | str | None = None
    method: str = ""
    params: dict[str, str | int | float] = {}


class UserData(Conversation):
    def __init__(self, views: Views, door: Door, refuse_login: bool) -> None:
        self._views = views
        self._door = door
        self._refuse_login = refuse_login
        self._clock = views.broker.clock
        self._ends_at = self._clock.now() + LIFETIME
        self._rows_seen = 0

    def answer(self, message: bytes | str) -> list[bytes | str]:
        try:
            said = msgspec.json.decode(message, type=_Said)
        except UNREADABLE:
            said = _Said()
        try:
            self._door.weigh(2)
            if said.method == "userDataStream.unsubscribe":
                self.subscribed = False
                ended = {"e": "eventStreamTerminated", "E": millis(self._clock.now())}
                return [_frame({"id": said.id, "status": 200, "result": {}}), _event(ended)]
            result = {} if said.method == "ping" else self._subscribe(said)
        except Refusal as refusal:
            status, error = worded(refusal)
            if isinstance(refusal, Throttled):
                error["data"] = {"retryAfter": millis(self._clock.now() + refusal.seconds)}
            return [_frame({"id": said.id, "status": status, "error": error})]
        return [_frame({"id": said.id, "status": 200, "result": result})]

    def tell(self, event: Event) -> list[bytes | str]:
        return [] if event.trade and event.trade.amends else [_event(self._views.event(event))]

    def unprompted(self) -> list[bytes | str]:
        ledger, now = self._views.broker.book.ledger, self._clock.now()
        rows, self._rows_seen = ledger[self._rows_seen :] if self.subscribed else [], len(ledger)
        frames: list[bytes | str] = [_event(_moved(row)) for row in rows if isinstance(row, Fee) and row.is_transfer]
        if now >= self._ends_at:
            self.ended = True
            frames.append(_frame({"event": {"e": "serverShutdown", "E": millis(now)}}))
        return frames

    def _subscribe(self, said: _Said) -> Json:
        if said.method != "userDataStream.subscribe.signature":
            raise Refusal("unsupported", "This operation is not supported.")
        if self._refuse_login:
            raise Refusal("bad_key", "")
        params = {name: str(value) for name, value in sorted(said.params.items())}
        payload = "&".join(f"{name}={value}" for name, value in params.items() if name != "signature")
        self._door.check_signature(params.get("apiKey"), payload.encode(), required(params, "signature"))
        self._door.check_time(params)
        if self.subscribed:
            raise Refusal("subscribed", "User Data Stream subscription already active.")
        self.subscribed, self._rows_seen = True, len(self._views.broker.book.ledger)
        return {"subscriptionId": 0}


def _moved(row: Fee) -> Json:
    at = millis(row.at)
    return {"e": "balanceUpdate", "E": at, "a": assets(row.symbol)[0], "d": text(row.quantity), "T": at}


def _event(event: Json) -> str:
    return _frame({"subscriptionId": 0, "event": event})


def _frame(content: Json) -> str:
    return msgspec.json.encode(content).decode()
