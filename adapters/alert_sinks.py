"""Webhooks that alerts are sent to: plain JSON, Slack and Telegram."""

import html
import re

import httpx
import msgspec
from msgspec.structs import replace

from tradeonce.actors.errors import InvalidInput, TradeonceError
from tradeonce.actors.records import Alert, AllClear
from tradeonce.actors.values import choice
from tradeonce.adapters.secrets import Secret
from tradeonce.adapters.wire.transport import Transport

KINDS = ("json", "slack", "telegram")
_COMMAND = re.compile(r"`tradeonce (?!doctor)[a-z-]+")
_TIMEOUT = 10.0
_LONGEST = 2900  # Slack takes 3,000 characters in a block, and Telegram 4,096.


class Undelivered(TradeonceError):
    code = "undelivered"


class Webhook:
    """The address is a secret, so it may be `env:NAME` or `file:PATH`, and no error shows it."""

    def __init__(self, url: str, kind: str = "json", chat_id: str | int | None = None) -> None:
        self._kind = choice("kind", kind, KINDS)
        self._chat_id = chat_id
        if (chat_id is None) == (self._kind == "telegram"):
            raise InvalidInput('kind = "telegram" needs a chat_id, and the other kinds take none')
        try:
            self._url = httpx.URL(Secret("url", url).reveal())
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host or self._url.userinfo:
            raise InvalidInput("url must be an address such as https://host/path, without a user name")

    def body(self, account: str, notice: Alert | AllClear) -> dict[str, object]:
        if isinstance(notice, Alert):
            notice = replace(
                notice, action=_COMMAND.sub(lambda found: f"{found[0]} --account {account}", notice.action)
            )
        if self._kind == "json":
            return {"account": account, **msgspec.to_builtins(notice)}
        text = words(account, notice)[:_LONGEST]
        if self._kind == "slack":
            block = {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
            return {"text": html.escape(text, quote=False), "mrkdwn": False, "unfurl_links": False, "blocks": [block]}
        # Outside a code block, Telegram makes mentions, commands and links of plain text.
        return {"chat_id": self._chat_id, "text": f"<pre>{html.escape(text, quote=False)}</pre>", "parse_mode": "HTML"}

    async def send(self, account: str, notice: Alert | AllClear) -> None:
        content = msgspec.json.encode(self.body(account, notice))
        request = httpx.Request("POST", self._url, content=content, headers={"content-type": "application/json"})
        transport = Transport(self._url, timeout=_TIMEOUT)
        try:
            status = (await transport.handle_async_request(request)).status_code
        except httpx.TransportError as error:
            raise Undelivered(f"it could not be reached ({type(error).__name__})") from None
        finally:
            await transport.aclose()
        if not 200 <= status < 300:
            raise Undelivered(f"it answered HTTP {status}")


def words(account: str, notice: Alert | AllClear) -> str:
    if isinstance(notice, AllClear):
        return f"tradeonce {account}: all clear ({notice.code})\n{notice.text}"
    order = f"\nClient order ID: {notice.client_id}" if notice.client_id else ""
    return f"tradeonce {account}: ALERT ({notice.code})\n{notice.text}{order}\nNext: {notice.action}"
