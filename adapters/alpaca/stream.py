"""One connection to Alpaca's order stream."""

from collections.abc import Callable, Sequence

import anyio
import httpx
import msgspec

from tradeonce.actors.errors import LoginNeeded, VenueError
from tradeonce.actors.venue import Connected, Cue, News
from tradeonce.adapters.alpaca import facts, models
from tradeonce.adapters.alpaca.twins import Twins
from tradeonce.adapters.secrets import Secret
from tradeonce.adapters.wire.client import UNREADABLE
from tradeonce.adapters.wire.redact import hide
from tradeonce.adapters.wire.websocket import connect

LOGIN_TIMEOUT = 10.0

_UPDATES = "trade_updates"
_LISTEN = msgspec.json.encode({"action": "listen", "data": {"streams": [_UPDATES]}})


async def listen(url: httpx.URL, key: Secret, secret: Secret, twins: Twins, hear: Callable[[News], None]) -> None:
    secrets = key, secret
    async with connect("Alpaca", url, secrets) as socket:
        with anyio.move_on_after(LOGIN_TIMEOUT) as logging_in:
            await socket.send(msgspec.json.encode({"action": "auth", "key": key.reveal(), "secret": secret.reveal()}))
            while True:
                for item in read(await socket.receive(), secrets, twins):
                    if item is None:
                        await socket.send(_LISTEN)
                        continue
                    if type(item) is Connected:
                        logging_in.deadline = float("inf")
                    hear(item)
        raise VenueError(f"Alpaca's stream did not confirm the subscription within {LOGIN_TIMEOUT:g} s")


def read(message: bytes, secrets: Sequence[Secret], twins: Twins) -> Sequence[News | None]:
    """What a message tells. None stands for an accepted login."""
    try:
        frame = models.frame(message)
        data = frame.data or models.Update()
        if frame.stream == _UPDATES:
            return facts.news(data, twins, hide(data.reason, secrets, 300) if data.reason else "")
    except UNREADABLE:
        return (Cue(),)
    if frame.stream == "authorization":
        if data.status == "authorized":
            return (None,)
        for secret in secrets:
            secret.expire()
        raise LoginNeeded("Alpaca's stream refused the credentials")
    if frame.stream == "listening":
        if _UPDATES not in (data.streams or ()):
            raise VenueError(f"Alpaca's stream did not subscribe us to {_UPDATES}")
        return (Connected(),)
    if frame.action == "error":
        raise VenueError(f"Alpaca's stream failed: {hide(data.error_message or 'no cause given', secrets, 300)}")
    return () if frame.stream else (Cue(),)
