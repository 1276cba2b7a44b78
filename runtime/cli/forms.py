"""`tradeonce target`, `flatten`, `bracket`, `oco` and `twap`. Their options are named as the forms' fields."""

from typing import Annotated, Any

from typer import Argument, Option

from tradeonce.actors.errors import InvalidInput
from tradeonce.cli import orders as o
from tradeonce.cli.session import Session, Wait, command

TakeProfit = Annotated[str | None, Option(metavar="PRICE", help="The exit's limit price.")]
StopLoss = Annotated[str | None, Option(metavar="PRICE", help="The exit's stop price.")]
StopLossLimit = Annotated[str | None, Option(metavar="PRICE", help="Makes that stop a stop-limit.")]


@command
async def target(
    session: Session,
    symbol: o.Symbol,
    key: o.NewKey,
    quantity: Annotated[str | None, Argument(help="The position to hold. A short one is written `-- -100`.")] = None,
    weight: Annotated[str | None, Option(help="In place of a quantity: a fraction of equity.")] = None,
    limit_price: o.Limit = None,
    time_in_force: o.InForce = None,
    wait_for_open: o.ForOpen = False,
    deadline: o.Deadline = None,
    cancel_after: o.CancelAfter = None,
    venue_options: o.Options = None,
    strategy: o.Strategy = None,
    run: o.Run = None,
    previewing: o.Previewing = False,
    wait: Wait = None,
) -> int:
    """Have the account hold this much, as in: target AAPL 300 --key rebalance-0142"""
    return await o.decide("Target", **locals())


@command
async def flatten(
    session: Session,
    key: o.NewKey,
    symbol: Annotated[str | None, Argument()] = None,
    every: Annotated[bool, Option("--all", help="Every position in the account.")] = False,
    wait_for_open: o.ForOpen = False,
    deadline: o.Deadline = None,
    strategy: o.Strategy = None,
    previewing: o.Previewing = False,
    wait: Wait = None,
) -> int:
    """Cancel our orders and close the position, in one symbol or in all."""
    given: dict[str, Any] = dict(locals())
    if given.pop("every") == (symbol is not None):
        raise InvalidInput("give either a symbol or --all")
    return await o.decide("Flatten", **given)


@command
async def bracket(
    session: Session,
    side: o.Side,
    quantity: o.Quantity,
    symbol: o.Symbol,
    key: o.NewKey,
    take_profit: TakeProfit = None,
    stop_loss: StopLoss = None,
    stop_loss_limit: StopLossLimit = None,
    trail_amount: o.TrailAmount = None,
    trail_percent: o.TrailPercent = None,
    limit_price: o.Limit = None,
    stop_price: o.Stop = None,
    time_in_force: o.InForce = None,
    wait_for_open: o.ForOpen = False,
    deadline: o.Deadline = None,
    cancel_after: o.CancelAfter = None,
    venue_options: o.Options = None,
    strategy: o.Strategy = None,
    run: o.Run = None,
    previewing: o.Previewing = False,
    wait: Wait = None,
) -> int:
    """Enter a position, with exits that follow the entry's fills."""
    return await o.decide("Bracket", **locals())


@command
async def oco(
    session: Session,
    side: Annotated[str, Argument(help="The exits' side: sell to close a long position.")],
    quantity: o.Quantity,
    symbol: o.Symbol,
    key: o.NewKey,
    take_profit: TakeProfit = None,
    stop_loss: StopLoss = None,
    stop_loss_limit: StopLossLimit = None,
    trail_amount: o.TrailAmount = None,
    trail_percent: o.TrailPercent = None,
    venue_options: o.Options = None,
    strategy: o.Strategy = None,
    run: o.Run = None,
    previewing: o.Previewing = False,
    wait: Wait = None,
) -> int:
    """Protect what is held with two exits, of which one cancels the other."""
    return await o.decide("Oco", **locals())


@command
async def twap(
    session: Session,
    side: o.Side,
    quantity: o.Quantity,
    symbol: o.Symbol,
    key: o.NewKey,
    duration: Annotated[str, Option(metavar="SECONDS")],
    slices: Annotated[int | None, Option(help="By default one a minute, and at least ten.")] = None,
    limit_price: o.Limit = None,
    reduce_only: o.Reducing = False,
    venue_options: o.Options = None,
    strategy: o.Strategy = None,
    run: o.Run = None,
    previewing: o.Previewing = False,
    wait: Wait = None,
) -> int:
    """Trade in even slices over a duration."""
    return await o.decide("Twap", **locals())


COMMANDS = (target, flatten, bracket, oco, twap)
