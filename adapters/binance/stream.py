"""One connection to the user data stream of Binance's WebSocket API."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import anyio
import httpx
import msgspec

from tradeonce.actors.errors import LoginNeeded, VenueError
from tradeonce.actors.pacer import CANCELS
from tradeonce.actors.venue import Connected, Cue, News
from tradeonce.adapters.binance import facts, models
from tradeonce.adapters.binance.pairs import Pairs
from tradeonce.adapters.binance.rest import BAD_LOGIN, BAD_TIME, RECV_WINDOW, SHORTEST_BAN, Rest
from tradeonce.adapters.wire.client import SHORT_PAUSE, UNREADABLE, number
from tradeonce.adapters.wire.redact import redact
from tradeonce.adapters.wire.websocket import connect

LOGIN_TIMEOUT = 10.0
# Binance hangs up after 24 hours. Leaving first means that it never does so in mid-frame.
LIFETIME = 23.5 * 3600

_WEIGHT = 4
_DESCRIBE_WITHIN = 10.0
_ENDINGS = ("serverShutdown", "eventStreamTerminated")


class Stream:
    def __init__(self, url: httpx.URL, rest: Rest, pairs: Pairs) -> None:
        self._url = url
        self._rest = rest
        self._pairs = pairs

    async def listen(self, hear: Callable[[News], None]) -> None:
        rest = self._rest
        await self._pairs.load()
        await rest.sync_clock()
        await rest.pacer.take(rest.limits.cost(_WEIGHT), CANCELS)
        async with connect("Binance", self._url, rest.secrets) as socket:
            subscribed = False
            with anyio.move_on_after(LOGIN_TIMEOUT) as life:
                await socket.send(self._subscription())
                while True:
                    for news in await self.read(await socket.receive()):
                        if type(news) is Connected:
                            if subscribed:
                                continue
                            subscribed, life.deadline = True, anyio.current_time() + LIFETIME
                        hear(news)
            if not subscribed:
                raise VenueError(f"Binance's stream did not confirm the subscription within {LOGIN_TIMEOUT:g} s")

    async def read(self, message: bytes) -> Sequence[News]:
        """What a message tells. It raises `VenueError` if that is the end of the subscription."""
        try:
            frame = models.frame(message)
            if frame.status is None and frame.error is None:
                return await self._event(frame.event or message)
        except UNREADABLE:
            return (Cue(),)
        if frame.status == 200 and frame.error is None:
            return (Connected(),)
        raise self._refused(frame.status, frame.error or models.Fault())

    def _subscription(self) -> bytes:
        rest = self._rest
        # In the order of their names and not percent-encoded, unlike REST.
        params = {"apiKey": rest.key.reveal(), "recvWindow": RECV_WINDOW, "timestamp": int(rest.now() * 1000)}
        params["signature"] = rest.sign("&".join(f"{name}={value}" for name, value in params.items()))
        return msgspec.json.encode({"id": 1, "method": "userDataStream.subscribe.signature", "params": params})

    async def _event(self, event: msgspec.Raw | bytes) -> Sequence[News]:
        kind, pairs = models.kind(event).e, self._pairs
        if kind == "executionReport":
            change = models.change(event)
            if (pair := pairs.followed.get(change.symbol)) is None:
                return await self._elsewhere(change) if change.what == "TRADE" else ()
            report = facts.changed(change, pair, pairs.holdings, self._rest.now())
            return (report, Cue()) if change.what == "TRADE" and not report.executions else (report,)
        if kind == "balanceUpdate":
            transfer = facts.transfer(models.transfer(event))
            return (transfer,) if transfer.holding in pairs.holdings and transfer.quantity else ()
        if kind in _ENDINGS:
            raise VenueError(f"Binance ended the stream: {kind}")
        return ()

    async def _elsewhere(self, change: models.Change) -> Sequence[News]:
        """A person's trade in another symbol may still move one of our holdings."""
        pairs = self._pairs
        if not any(holding in change.symbol or holding == change.fee_asset for holding in pairs.holdings):
            return ()
        if pairs.complete:
            with anyio.move_on_after(_DESCRIBE_WITHIN), suppress(VenueError):
                report = facts.changed(change, await pairs.pair(change.symbol), pairs.holdings, self._rest.now())
                return [moved for trade in report.executions for moved in facts.side_effects(trade, pairs.holdings)]
        return (Cue(),)

    def _refused(self, status: int | None, fault: models.Fault) -> VenueError:
        rest = self._rest
        said = f"{status} {fault.code} {redact(fault.msg, rest.secrets, 300)}".strip()
        if fault.code in BAD_LOGIN:
            for secret in rest.secrets:
                secret.expire()
            return LoginNeeded(f"Binance's stream refused the credentials: {said}")
        if fault.code == BAD_TIME:
            rest.doubt_clock()
        elif status in rest.throttles:
            # Here it is a time, where the header of the same name is a duration.
            until = number(str(fault.data.get("retryAfter"))) if isinstance(fault.data, dict) else None
            usual = SHORTEST_BAN if status == 418 else SHORT_PAUSE
            rest.pacer.pause(usual if until is None else min(until / 1000 - rest.now(), rest.longest_pause))
        return VenueError(f"Binance's stream refused the subscription: {said}")
