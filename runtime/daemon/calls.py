"""Each route as a call of `Runtime`, kept within what the token may touch."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from tradeonce.actors.errors import InvalidInput, KeyConflict, UnknownKey
from tradeonce.actors.forms.preview import Preview
from tradeonce.actors.progress import Status
from tradeonce.daemon.access import Token
from tradeonce.daemon.reading import read_decision
from tradeonce.embedded import Runtime
from tradeonce.routes import LONGEST_WAIT, Decision, Forbidden, Route, Wait, Why


class Call(Struct, frozen=True, gc=False):
    runtime: Runtime
    token: Token
    key: str | None

    async def owns(self, key: str) -> bool:
        return self.token.owner is None or (await self.runtime.status(key)).owner == self.token.owner


def _decision(call: Call, fields: dict[str, Any]) -> Decision:
    token = call.token
    decision = read_decision(fields, call.key or "", token.strategy)
    if token.strategy not in (None, decision.strategy):
        raise Forbidden(f"the token {token.name} trades only as the strategy {token.strategy}")
    return decision


async def preview(call: Call, fields: dict[str, Any]) -> Preview:
    return await call.runtime.preview(_decision(call, fields), caller=call.token.caller)


async def submit(call: Call, fields: dict[str, Any]) -> Status:
    token, key, decision = call.token, call.key or "", _decision(call, fields)
    try:
        status = await call.runtime.submit(decision, caller=token.caller)
        if token.owner in (None, status.owner):
            return status
    except KeyConflict:
        try:
            if await call.owns(key):
                raise
        except UnknownKey:
            pass
    raise KeyConflict(f"the key {key!r} belongs to another token")


async def perform(call: Call, route: Route, arguments: Any) -> Any:
    runtime, token, key = call.runtime, call.token, call.key
    if key is not None and not await call.owns(key):
        raise Forbidden(f"the key {key!r} belongs to another token")
    if isinstance(arguments, Wait) and key is not None:
        if not arguments.wait >= 0:
            raise InvalidInput("wait must be zero or more seconds")
        return await (runtime.wait(key, min(arguments.wait, LONGEST_WAIT)) if arguments.wait else runtime.status(key))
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
