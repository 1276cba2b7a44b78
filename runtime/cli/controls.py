"""The operator's commands. Each is recorded with who and why."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tradeonce.actors.errors import InvalidInput
from tradeonce.cli.session import Exit, Key, Reason, Session, command, exit_for, who

if TYPE_CHECKING:
    from tradeonce.client import Client


@command
async def halt(
    session: Session,
    cancel: Annotated[bool, Option("--cancel", help="Also cancel every live intent.")] = False,
    reason: Reason = "",
) -> None:
    """Take no new exposure until `resume`, across restarts. Cancels and safe exits still go."""
    async with session.client() as rt:
        await rt.halt(cancel=cancel, **who(reason))
    if not session.screen.data({"halted": True, "cancelling": cancel}):
        rest = "Live intents are being cancelled." if cancel else "Orders at the broker stand; --cancel withdraws them."
        session.screen.say(f"Halted. {rest}")


@command
async def resume(session: Session, reason: Reason = "") -> None:
    """End a halt."""

    async def halted(rt: "Client") -> bool:
        return (await rt.health()).halt is not None

    async with await session.where(halted) as rt:
        await rt.resume(**who(reason))
    if not session.screen.data({"halted": False}):
        session.screen.say("Trading is resumed.")


@command
async def reconcile(session: Session, reason: Reason = "") -> int:
    """Compare our book with the broker's now."""
    async with session.client() as rt:
        result = await rt.reconcile(**who(reason))
        breaks = [alert for alert in (await rt.health()).alerts if alert.code == "break"]
    if not session.screen.data(result):
        session.screen.say("The pass is complete." if result.complete else f"The pass is incomplete: {result.reason}")
        session.screen.say(*(f"Break: {alert.text}. Next: {alert.action}" for alert in breaks))
    return Exit.DONE if result.complete else Exit.UNKNOWN


@command
async def resolve(
    session: Session,
    key: Key,
    outcome: Annotated[str, Option(help="What the broker confirms: not_placed, cancelled or filled.")] = "not_placed",
    filled: Annotated[str | None, Option(metavar="QUANTITY", help="How much traded, if some did.")] = None,
    price: Annotated[str | None, Option(help="Its average price.")] = None,
    reason: Reason = "",
) -> int:
    """Settle an unknown order on the broker's word. If a fresh lookup finds the order, that counts instead."""
    outcome = outcome.lower().replace("-", "_")
    async with await session.holding(key) as rt:
        status = await rt.resolve(key, outcome, filled=filled, price=price, **who(reason))
    session.screen.status(status)
    if not status.final:
        return exit_for(status)
    return Exit.DONE if status.state == outcome else Exit.OTHERWISE


@command
async def accept_position(
    session: Session,
    symbol: str,
    expected: Annotated[str, Option(metavar="QUANTITY", help="The position that you see at the broker.")],
    reason: Reason = "",
) -> None:
    """End a position break by taking the broker's figure."""

    async def broken(rt: "Client") -> bool:
        return any(alert.code == "break" and alert.symbol == symbol for alert in (await rt.health()).alerts)

    async with await session.where(broken) as rt:
        await rt.accept_position(symbol, expected=expected, **who(reason))
    if not session.screen.data({"symbol": symbol, "position": expected}):
        session.screen.say(f"The position in {symbol} is {expected}, as the broker has it.")


@command
async def dismiss(
    session: Session, alert: Annotated[str, Argument(help="Its name, as `health` shows it.")], reason: Reason = ""
) -> None:
    """End an alert about something that has already happened, such as an overfill."""

    async def raised(rt: "Client") -> bool:
        return any(one.name == alert for one in (await rt.health()).alerts)

    async with await session.where(raised) as rt:
        if not await raised(rt):
            raise InvalidInput(f"no standing alert is named {alert!r}; `tradeonce health` lists them")
        await rt.dismiss(alert, **who(reason))
    if not session.screen.data({"dismissed": alert}):
        session.screen.say(f"Dismissed {alert}.")


COMMANDS = (halt, resume, reconcile, resolve, accept_position, dismiss)
