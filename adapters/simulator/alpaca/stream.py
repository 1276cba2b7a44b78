"""The `trade_updates` stream."""

from collections.abc import Callable

import msgspec
from msgspec import Struct, field

from tradeonce.adapters.simulator.alpaca.views import Json, Views
from tradeonce.adapters.simulator.dialect import UNREADABLE, Conversation
from tradeonce.adapters.simulator.records import Event


class _Data(Struct):
    key_id: str = ""
    secret_key: str = ""
    streams: list[str] = field(default_factory=list)


class _Said(Struct):
    action: str
    key: str = ""
    secret: str = ""
    data: _Data = field(default_factory=_Data)


class TradeUpdates(Conversation):
    def __init__(self, views: Views, admits: Callable[[str, str], bool]) -> None:
        self._views = views
        self._admits = admits
        self._authorized = False

    def answer(self, message: bytes | str) -> list[bytes | str]:
        try:
            said = msgspec.json.decode(message, type=_Said)
        except UNREADABLE:
            said = _Said("")
        if said.action not in ("auth", "authenticate", "listen"):
            return [msgspec.json.encode({"action": "error", "data": {"error_message": "invalid message"}})]
        if said.action == "listen" and self._authorized:
            self.subscribed = "trade_updates" in said.data.streams
            return _frame("listening", {"streams": ["trade_updates"] if self.subscribed else []})
        key, secret = (said.key, said.secret) if said.action == "auth" else (said.data.key_id, said.data.secret_key)
        self._authorized = said.action != "listen" and self._admits(key, secret)
        self.ended = not self._authorized
        action = "listen" if said.action == "listen" else "authenticate"
        return _frame("authorization", {"action": action, "status": "unauthorized" if self.ended else "authorized"})

    def tell(self, event: Event) -> list[bytes | str]:
        return _frame("trade_updates", self._views.event(event))


def _frame(stream: str, data: Json) -> list[bytes | str]:
    return [msgspec.json.encode({"stream": stream, "data": data})]
