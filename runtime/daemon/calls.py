"""Each route as a call of `Runtime`, kept within what the token may touch."""

from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from tradeonce.actors.errors import KeyConflict, NotRunning, UnknownKey
from tradeonce.actors.forms.preview import Preview
from tradeonce.actors.progress import Status
from tradeonce.daemon.access import Token
from tradeonce.daemon.reading import read_decision
from tradeonce.embedded import Runtime
from tradeonce.routes import Decision, Forbidden, Route, Why


class Call(Struct, frozen=True, gc=False):
    runtime: Runtime
    token: Token
    key: str | None

    async def owns(self, key: str) -> bool:
        return self.token.owner is None or (await self.runtime.status(key)).owner == self.token.owner

    async def check_owner(self) -> None:
        if self.key is not None and not await self.owns(self.key):
            raise Forbidden(f"the key {self.key!r} belongs to another token")


def _decision(call: Call, fields: dict[str, Any]) -> Decision:
    token = call.token
    decision = read_decision(fields, call.key or "", token.strategy)
    if token.strategy not in (None, decision.strategy):
        raise Forbidden(f"the token {token.name} trades only as the strategy {token.strategy}")
    return decision


async def preview(call: Call, fields: dict[str, Any]) -> Preview:
    return await call.runtime.preview(_decision(call, fields), caller=call.token.caller)


async def submit(call: Call, fields: dict[str, Any], wait: float) -> Status:
    token, key, decision = call.token, call.key or "", _decision(call, fields)
    if token.owner is None:
        return await call.runtime.submit(decision, wait=wait or None, caller=token.caller)
    try:
        status = await call.runtime.submit(decision, caller=token.caller)
        if status.owner == token.owner:
            return await follow(call, status, wait)
    except KeyConflict:
        try:
            if await call.owns(key):
                raise
        except UnknownKey:
            pass
    raise KeyConflict(f"the key {key!r} belongs to another token")


async def follow(call: Call, status: Status, wait: float) -> Status:
    """A tied token waits only once the key is known to be its own, or the delay would tell it about another's."""
    if wait and not status.final:
        with suppress(NotRunning):
            return replace(await call.runtime.wait(status.key, wait), repeat=status.repeat)
    return status


async def status(call: Call, wait: float) -> Status:
    await call.check_owner()
    return await (call.runtime.wait(call.key or "", wait) if wait else call.runtime.status(call.key or ""))


async def perform(call: Call, route: Route, arguments: Any) -> Any:
    runtime, token, key = call.runtime, call.token, call.key
    await call.check_owner()
    keywords = asdict(arguments)
    if isinstance(arguments, Why):
        keywords["by"] = f"{token.name} ({arguments.by})"[:200].strip() if arguments.by else token.name
    if "owner" in keywords and token.owner is not None:
        if keywords["owner"] not in (None, token.owner):
            raise Forbidden(f"the token {token.name} touches only its own intents")
        keywords["owner"] = token.owner
    if route.name in ("replace", "requeue"):
        keywords["caller"] = token.caller
    result = await getattr(runtime, route.name)(*([] if key is None else [key]), **keywords)
    if route.name == "health" and token.owner is not None:
        return replace(result, alerts=[one for one in result.alerts if one.key is None or await call.owns(one.key)])
    return result
