"""Each tool as a call to the daemon."""

from contextlib import suppress
from typing import Any

import anyio
import msgspec

from tradeonce.actors.errors import InvalidInput, TradeonceError
from tradeonce.actors.limits import Budget
from tradeonce.actors.progress import Status
from tradeonce.actors.values import label, number
from tradeonce.client import Client, OutcomeUnknown, Unreachable
from tradeonce.mcp import wording
from tradeonce.mcp.catalogue import LONGEST_WAIT
from tradeonce.routes import ISSUE, ROUTES, Issued

Result = dict[str, Any]

_SETTLES_IN = 5.0
_SHOWN = ("key", "state", "code", "symbol", "side", "quantity", "filled", "average_price", "repeat", "final")


class AgentClient(Client):
    async def issue(self, fields: dict[str, Any]) -> Issued:
        try:
            issued: Issued = await self._call(ISSUE, "", lambda: fields, slow=True)
        except OutcomeUnknown:
            raise Unreachable("the daemon did not answer this preview, which places nothing") from None
        return issued

    async def place(self, key: str) -> Status:
        status: Status = await self._call(ROUTES["submit"], label("key", key), dict)
        return status


class Tools:
    """The run and its budget come from whoever started the server, and the model has no say in them."""

    def __init__(self, client: AgentClient, run: str | None, run_budget: Budget | None) -> None:
        self._client = client
        self._fixed = {"run": run, "run_budget": run_budget}

    async def preview_order(self, **fields: Any) -> Result:
        if "form" in fields:
            raise InvalidInput("'form' is not a field; preview_target takes a target position")
        return await self._preview(fields)

    async def preview_target(self, **fields: Any) -> Result:
        return await self._preview(fields | {"form": "target"})

    async def _preview(self, fields: dict[str, Any]) -> Result:
        issued = await self._client.issue(fields | self._fixed)
        return _plain(issued) | {"message": wording.of_preview(issued)}

    async def place_order(self, key: str) -> Result:
        try:
            status = await self._client.place(key)
        except OutcomeUnknown:
            return _lost("place_order", key)
        return _outcome(await self._settled(status, rests=status.intent is not None and not status.intent.is_market))

    async def cancel_order(self, key: str, reason: str = "") -> Result:
        try:
            status = await self._client.cancel(key, reason=reason)
        except OutcomeUnknown:
            return _lost("cancel_order", key)
        return _outcome(await self._settled(status, rests=False))

    async def order_status(self, key: str, wait: float = 0) -> Result:
        try:
            return _outcome(await self._client.wait(key, min(float(number("wait", wait)), LONGEST_WAIT)))
        except OutcomeUnknown:
            return _lost("order_status", key)

    async def book(self) -> Result:
        return _plain(await self._client.book())

    async def _settled(self, status: Status, rests: bool) -> Status:
        """Most orders end or rest within a moment, and a model that hears so has nothing to retry."""
        repeat = status.repeat
        with anyio.move_on_after(_SETTLES_IN), suppress(TradeonceError):
            while not (status.final or (rests and status.state == "working")):
                status = await self._client.wait(status.key, 0.1)
        return msgspec.structs.replace(status, repeat=repeat)


def _outcome(status: Status) -> Result:
    return _plain({name: getattr(status, name) for name in _SHOWN}) | {"message": wording.of_status(status)}


def _lost(tool: str, key: str) -> Result:
    return {"key": key, "state": "unknown", "final": False, "message": wording.of_lost_answer(tool, key)}


def _plain(value: object) -> Result:
    plain: Result = msgspec.json.decode(msgspec.json.encode(value))
    return plain
