"""Kite's pushes: totals only, and no subscription."""

import msgspec

from tradeonce.adapters.simulator.dialect import Conversation
from tradeonce.adapters.simulator.kite import views
from tradeonce.adapters.simulator.kite.day import Day
from tradeonce.adapters.simulator.records import OPEN, Event

_HEARTBEAT = b"\x00"


class Pushes(Conversation):
    subscribed = True

    def __init__(self, day: Day) -> None:
        self._day = day

    def answer(self, message: bytes | str) -> list[bytes | str]:
        return [_HEARTBEAT]

    def tell(self, event: Event) -> list[bytes | str]:
        row = views.order(self._day, event.order) | {"user_id": views.USER, "app_id": 1, "unfilled_quantity": 0}
        if row["status"] == "AMO REQ RECEIVED":
            return []
        if event.order.status == OPEN and event.kind != "new":
            row["status"] = "UPDATE"
        return [_HEARTBEAT, msgspec.json.encode({"type": "order", "id": "", "data": row}).decode()]
