"""`tradeonce doctor`: whether a daemon could trade safely with this config. It only reads from the broker."""

import math
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, NamedTuple

from tradeonce.actors.errors import TradeonceError
from tradeonce.cli.session import Exit, Session, command

if TYPE_CHECKING:
    from tradeonce.actors.venue import Venue
    from tradeonce.daemon.config import Account

_SKEW_WARNING, _SKEW_FAILURE = 2.0, 30.0
_SLOW_SYNC = 0.05
_BROKER_WAIT = 20.0


class Finding(NamedTuple):
    account: str | None
    check: str
    state: str
    detail: str


@command
async def doctor(session: Session) -> int:
    """Check the config, credentials, clock, disk and journal of each account. It places no order."""
    found = [finding async for finding in _examine(session)]
    ok = all(finding.state != "failed" for finding in found)
    if not session.screen.data({"ok": ok, "checks": [finding._asdict() for finding in found]}):
        session.screen.table(Finding._fields, found)
    return Exit.DONE if ok else Exit.ERROR


async def _examine(session: Session) -> AsyncIterator[Finding]:
    from tradeonce.daemon.config import load

    try:
        config = load(session.config)
        config.listen.context()
    except TradeonceError as error:
        yield Finding(None, "config", "failed", str(error))
        return
    if session.account not in (None, *config.accounts):
        yield Finding(None, "config", "failed", f"it has no account {session.account!r}")
        return
    yield Finding(None, "config", "ok", f"{session.config or 'the defaults'}: {', '.join(config.accounts)}")
    for name, account in config.accounts.items():
        if session.account in (None, name):
            checks, whose = await _broker(account)
            for check, state, detail in (*checks, *await _journal(account, whose)):
                yield Finding(name, check, state, detail)
    session.retry_for = 0
    try:
        async with session.client() as rt:
            served = (await rt.access()).accounts
    except TradeonceError as error:
        yield Finding(None, "daemon", "warning", str(error))
        return
    for one in served:
        state = "ok" if one.ready or one.state == "standby" else "warning"
        yield Finding(one.name, "daemon", state, f"{one.state}: {one.reason}" if one.reason else one.state)


async def _broker(account: "Account") -> tuple[list[tuple[str, str, str]], str | None]:
    """The checks, and the broker account that the credentials open."""
    import anyio

    try:
        venue = account.make_venue()
        # The paper account is a file that belongs to the running daemon.
        if account.venue == "paper":
            return [("credentials", "ok", "the paper broker needs none, and shares this clock")], None
        with anyio.fail_after(_BROKER_WAIT):
            async with venue.opened():
                whose = f"{venue.name} {await venue.account()}"
    except (TradeonceError, TimeoutError) as error:
        return [("credentials", "failed", str(error) or f"the broker gave no answer in {_BROKER_WAIT:g} s")], None
    return [
        ("credentials", "ok", f"{venue.name} accepts them, for {'LIVE' if venue.live else 'paper'} money"),
        _clock(venue),
    ], whose


def _clock(venue: "Venue") -> tuple[str, str, str]:
    from tradeonce.adapters.wire.client import Client

    # A host that has not told the time has a skew of exactly zero.
    skew = max((one.skew for one in vars(venue).values() if isinstance(one, Client)), key=abs, default=0.0)
    if not skew:
        return "clock", "warning", "the broker does not tell its time, so the skew is not known"
    if abs(skew) <= _SKEW_WARNING:
        return "clock", "ok", f"within {math.ceil(abs(skew))} s of the broker's"
    text = f"{abs(skew):.0f} s {'behind' if skew > 0 else 'ahead of'} the broker's; synchronise this machine's clock"
    return "clock", "failed" if abs(skew) > _SKEW_FAILURE else "warning", text


async def _journal(account: "Account", whose: str | None) -> list[tuple[str, str, str]]:
    from tradeonce.adapters.stores import upkeep

    found = await upkeep.check(account.store(), whose)
    sound = f"is sound, with {found.intents:,} intents" if found.exists else "will be made at the first start"
    checks = [("journal", "failed", text) for text in found.problems] or [("journal", "ok", f"{found.journal} {sound}")]
    if (seconds := found.sync_seconds) is not None:
        slow = seconds > _SLOW_SYNC
        text = f"{seconds * 1000:.2f} ms" + ", which every order waits for before it leaves" * slow
        checks.append(("sync", "warning" if slow else "ok", text))
    return checks


COMMANDS = (doctor,)
