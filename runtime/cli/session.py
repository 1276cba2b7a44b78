"""What the commands that talk to a daemon share: finding it, their options, and exit codes."""

import functools
import inspect
import os
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tradeonce.actors.errors import InvalidInput, TradeonceError, UnknownKey
from tradeonce.cli.show import Screen

if TYPE_CHECKING:
    from tradeonce.actors.progress import Status
    from tradeonce.client import Client


class Exit(IntEnum):
    DONE = 0
    ERROR = 1
    REFUSED = 3
    UNKNOWN = 4
    WORKING = 5
    OTHERWISE = 6


_BY_STATE = {
    **dict.fromkeys(("filled", "satisfied"), Exit.DONE),
    **dict.fromkeys(("denied", "rejected"), Exit.REFUSED),
    **dict.fromkeys(("pending", "working"), Exit.WORKING),
    "unknown": Exit.UNKNOWN,
}
_BY_ERROR = {
    **dict.fromkeys(("refused", "key_conflict", "overloaded", "forbidden", "unsupported"), Exit.REFUSED),
    "outcome_unknown": Exit.UNKNOWN,
}
_USUAL_WAIT = 30.0
_WAITS_FOR = (
    *("limit_price", "has_trigger", "wait_for_open", "duration"),
    *("take_profit", "stop_loss", "trail_amount", "trail_percent"),
)
_WHERE = "Which daemon"

Key = Annotated[str, Argument(help="The intent's key.")]
Reason = Annotated[str, Option(help="Why, for the record.")]
Wait = Annotated[
    float | None,
    Option(min=0, metavar="SECONDS", help="How long to wait for the end. By default until it ends or rests, up to 30."),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Config = Annotated[
    Path | None, Option(envvar="TRADEONCE_CONFIG", help="The daemon's config file.", rich_help_panel=_WHERE)
]


@dataclass
class Session:
    json: Json = False
    url: Annotated[
        str | None, Option(help="Addresses, between commas. Also TRADEONCE_URL.", rich_help_panel=_WHERE)
    ] = None
    token: Annotated[
        str | None, Option(help="env:NAME or file:PATH. Also TRADEONCE_TOKEN.", rich_help_panel=_WHERE)
    ] = None
    account: Annotated[
        str | None, Option(envvar="TRADEONCE_ACCOUNT", help="Needed if there are several.", rich_help_panel=_WHERE)
    ] = None
    config: Config = None
    retry_for: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How long to look for a daemon.", rich_help_panel=_WHERE)
    ] = 8.0

    def __post_init__(self) -> None:
        self.screen = Screen(self.json)

    def client(self, account: str | None = None) -> "Client":
        from tradeonce.client import Client

        url, token, ca = self.url, self.token, None
        if self.config is not None:
            from tradeonce.client.configured import read

            url, token, ca = read(self.config, url, token)
        return Client(url, token=token, account=account or self.account, retry_for=self.retry_for, ca=ca)

    async def where(self, fits: Callable[["Client"], Awaitable[object]]) -> "Client":
        """The account named or, among several, the only one that fits, so that an alert's command works as given."""
        if self.account is not None:
            return self.client()
        async with self.client() as rt:
            accounts = (await rt.access()).accounts
        names = [account.name for account in accounts]
        if len(names) > 1:
            found = []
            for account in accounts:
                with suppress(UnknownKey):
                    async with self.client(account.name) as rt:
                        found += [account.name] if account.state != "failed" and await fits(rt) else []
            if len(found) != 1:
                fitting = " and ".join(found) or f"none of {', '.join(names)}"
                raise InvalidInput(f"pass --account, because this fits {fitting}")
            names = found
        return self.client(*names)

    async def holding(self, key: str) -> "Client":
        return await self.where(lambda rt: rt.status(key))

    async def settle(self, rt: "Client", status: "Status", wait: float | None) -> "Status":
        """Wait as long as asked or, by default, until it ends or rests."""
        import anyio
        from msgspec.structs import replace

        repeat, until = status.repeat, anyio.current_time() + (_USUAL_WAIT if wait is None else wait)
        with self.recorded(status.key):
            while not status.final and (left := until - anyio.current_time()) > 0:
                status = await rt.wait(status.key, min(left, 1.0) if wait is None else left)
                if wait is None and is_resting(status):
                    break
        return replace(status, repeat=repeat)

    @contextmanager
    def recorded(self, key: str) -> Iterator[None]:
        """The call has taken effect, so a failure from here on must not read as if nothing had changed."""
        from tradeonce.client import OutcomeUnknown

        try:
            yield
        except OutcomeUnknown:
            raise
        except TradeonceError as error:
            text = f"{key!r} is recorded, but could not be followed ({error}). Next: ask again with the same key"
            raise OutcomeUnknown(text, key) from None


def is_resting(status: "Status") -> bool:
    """Whether it waits for the market or the clock, which may take days."""
    waits = any(getattr(status.form or status.intent, name, None) for name in _WAITS_FOR)
    return waits and status.state == "working" and status.code not in ("replacing", "cancelling")


def exit_for(status: "Status") -> Exit:
    return _BY_STATE.get(status.state, Exit.OTHERWISE)


def who(reason: str) -> dict[str, Any]:
    """The daemon records the token's name; this adds the person behind it."""
    user = os.environ.get("SUDO_USER") or os.environ.get("USER") or os.environ.get("USERNAME")
    return {"by": user or None, "reason": reason}


def command(body: Callable[..., Coroutine[Any, Any, int | None]]) -> Callable[..., None]:
    """Make a command of a coroutine whose first parameter is a `Session` and whose result is the exit code."""
    shared = inspect.signature(Session).parameters
    own = list(inspect.signature(body).parameters.values())[1:]
    parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in (*own, *shared.values())]

    def run(**given: Any) -> None:
        import anyio

        session = Session(**{name: given.pop(name) for name in shared})
        try:
            code = anyio.run(functools.partial(body, session, **given))
        except TradeonceError as error:
            session.screen.error(error)
            code = _BY_ERROR.get(error.code, Exit.ERROR)
        except KeyboardInterrupt:
            if given.get("key") and body.__name__ != "watch":
                print("Interrupted. Whatever was recorded carries on; ask again with the same key.", file=sys.stderr)
            code = 130
        raise typer.Exit(code or 0)

    run.__name__, run.__doc__ = body.__name__.rstrip("_"), body.__doc__
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
