"""One connection to Kite's pushes. They have no trade IDs and come in any order, so each is a cue to read."""

import re
import time
from collections.abc import Callable, Sequence

import httpx
from msgspec.structs import replace

from tradeonce.actors.errors import VenueError
from tradeonce.actors.states import ACKNOWLEDGED, CANCELLED, REJECTED
from tradeonce.actors.values import ZERO
from tradeonce.actors.venue import Connected, Cue, News
from tradeonce.adapters.kite import facts, models
from tradeonce.adapters.secrets import Secret
from tradeonce.adapters.wire.client import UNREADABLE
from tradeonce.adapters.wire.websocket import connect

_LOGGED_OUT = re.compile(rb"token|session", re.IGNORECASE)
_AT_THE_EXCHANGE = ("OPEN", "TRIGGER PENDING", "UPDATE", "COMPLETE")


async def listen(url: httpx.URL, key: Secret, token: Secret, hear: Callable[[News], None]) -> None:
    secrets = key, token
    url = url.copy_with(params={"api_key": key.reveal(), "access_token": token.reveal()})
    async with connect("Kite", url, secrets) as socket:
        hear(Connected())
        while True:
            for news in read(await socket.receive(), secrets):
                hear(news)


def read(message: bytes, secrets: Sequence[Secret]) -> Sequence[News]:
    # Heartbeats and quotes start with a small count, which no text does.
    if len(message) < 2 or message[0] < 9:
        return ()
    try:
        frame = models.frame(message)
        if frame.type == "order":
            return _pushed(models.pushed(frame.data), secrets)
    except UNREADABLE:
        return (Cue(),)
    if frame.type == "error" and _LOGGED_OUT.search(bytes(frame.data)):
        raise VenueError("Kite's stream says that the login has ended")
    return (Cue(),) if frame.type in ("error", None) else ()


def _pushed(order: models.Order, secrets: Sequence[Secret]) -> Sequence[News]:
    """A push often beats the reply to its submit, so it also says which order bears the tag. Its totals are left."""
    report, cue = facts.report(order, time.time(), secrets), Cue(str(order.order_id))
    if report.client_id is None or report.state is CANCELLED:
        return (cue,)
    # Any reading of the book outranks this.
    report = replace(report, at=(facts.changed_at(order) or report.at) - 1)
    if report.state is REJECTED and not report.filled:
        return report, cue
    if order.status in _AT_THE_EXCHANGE:
        return replace(report, state=ACKNOWLEDGED, filled=ZERO, average_price=None), cue
    return (cue,)
