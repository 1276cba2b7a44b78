"""`tradeonce submit`, `cancel`, `replace` and `requeue`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tradeonce.actors.errors import InvalidInput
from tradeonce.cli.session import Exit, Key, Reason, Session, Wait, command, exit_for, who

if TYPE_CHECKING:
    from tradeonce.actors.forms.terms import Form
    from tradeonce.actors.intent import Intent

Side = Annotated[str, Argument(help="buy or sell.")]
Quantity = Annotated[str, Argument(help="In units of the instrument.")]
Symbol = Annotated[str, Argument()]
NewKey = Annotated[str, Option(help="Names this decision for ever. The same key again trades nothing more.")]
Limit = Annotated[str | None, Option("--limit-price", "--limit", metavar="PRICE")]
Stop = Annotated[str | None, Option("--stop-price", "--stop", metavar="PRICE")]
InForce = Annotated[str | None, Option("--time-in-force", "--tif", help="day, gtc, ioc or fok.")]
Strategy = Annotated[str | None, Option(help="The strategy's name.")]
Run = Annotated[str | None, Option(help="The run whose budget this counts against.")]
Options = Annotated[list[str] | None, Option("--option", metavar="NAME=VALUE", help="An option that one venue has.")]
TrailAmount = Annotated[str | None, Option(help="A stop that trails the price by this much.")]
TrailPercent = Annotated[str | None, Option(help="A stop that trails the price by this percentage.")]
Reducing = Annotated[bool, Option("--reduce-only", help="An exit: cut to what is held.")]
ForOpen = Annotated[bool, Option("--wait-for-open", help="Queue while the market is closed.")]
Deadline = Annotated[str | None, Option(help="When to stop trying: seconds, or a time with a zone.")]
CancelAfter = Annotated[str | None, Option(help="When to cancel the rest: seconds, or a time with a zone.")]
Previewing = Annotated[bool, Option("--preview", help="Show the orders and any limit they meet. Send nothing.")]


@command
async def submit(
    session: Session,
    side: Side,
    quantity: Quantity,
    symbol: Symbol,
    key: NewKey,
    limit_price: Limit = None,
    stop_price: Stop = None,
    trail_amount: TrailAmount = None,
    trail_percent: TrailPercent = None,
    time_in_force: InForce = None,
    post_only: Annotated[bool, Option("--post-only", help="Rest or be rejected.")] = False,
    reduce_only: Reducing = False,
    wait_for_open: ForOpen = False,
    deadline: Deadline = None,
    cancel_after: CancelAfter = None,
    venue_options: Options = None,
    strategy: Strategy = None,
    strategy_version: str | None = None,
    run: Run = None,
    previewing: Previewing = False,
    wait: Wait = None,
) -> int:
    """Trade at most once under a key, as in: submit buy 100 AAPL --limit 187.20 --key rebalance-0142"""
    return await decide("Intent", **locals())


async def decide(kind: str, *, session: Session, previewing: bool, wait: float | None, **fields: Any) -> int:
    """Submit or preview the intent or form of that name."""
    from tradeonce.actors.forms import terms
    from tradeonce.spreadsheet import read_options

    if "venue_options" in fields:
        fields["venue_options"] = read_options(fields["venue_options"] or ())
    decision = getattr(terms, kind)(**fields)
    if previewing:
        return await preview(session, decision)
    async with session.client() as rt:
        status = await session.settle(rt, await rt.submit(decision), wait)
    session.screen.status(status)
    return exit_for(status)


async def preview(session: Session, decision: "Intent | Form") -> int:
    from tradeonce.explain import describe

    async with session.client() as rt:
        found = await rt.preview(decision)
    if not session.screen.data(found):
        rows = [
            (one.key, describe(one.intent) if one.intent else one.symbol, one.notional, one.outcome, one.reason)
            for one in found.orders
        ]
        session.screen.table(("key", "order", "notional", "state", "why"), rows)
        session.screen.say(f"{'No order' if found.ok else 'Some orders'} would be denied. Nothing was sent.")
    return Exit.DONE if found.ok else Exit.REFUSED


@command
async def cancel(
    session: Session,
    key: Annotated[str | None, Argument(help="The intent's key.")] = None,
    every: Annotated[bool, Option("--all", help="Every live intent, or those of --symbol or --strategy.")] = False,
    symbol: str | None = None,
    strategy: Strategy = None,
    reason: Reason = "",
    wait: Wait = None,
) -> int:
    """Cancel an intent, and wait to see whether that came in time."""
    import anyio

    if every == (key is not None) or (key is not None and (symbol, strategy) != (None, None)):
        raise InvalidInput("give either a key, or --all with an optional --symbol or --strategy")
    async with session.client() if key is None else await session.holding(key) as rt:
        if key is None:
            asked = await rt.cancel_all(symbol=symbol, strategy=strategy, **who(reason))
        else:
            asked = [await rt.cancel(key, **who(reason))]
        until = anyio.current_time() + (30 if wait is None else wait)
        ended = [await session.settle(rt, one, until - anyio.current_time()) for one in asked]
    if key is None:
        session.screen.statuses(ended, "Nothing was live.")
    else:
        session.screen.status(ended[0])
    if live := [exit_for(one) for one in ended if not one.final]:
        return min(live)
    return Exit.OTHERWISE if any(one.state == "filled" for one in ended) else Exit.DONE


@command
async def replace(
    session: Session,
    key: Key,
    revision: Annotated[
        int | None, Option(min=1, help="Counts from 1; an old one changes nothing. By default the next.")
    ] = None,
    quantity: Annotated[str | None, Option(help="The new total, fills included.")] = None,
    limit_price: Limit = None,
    stop_price: Stop = None,
    time_in_force: InForce = None,
    wait: Wait = None,
) -> int:
    """Give a live intent new terms."""
    async with await session.holding(key) as rt:
        status = await rt.replace(
            key,
            revision=revision or (await rt.status(key)).revision + 1,
            quantity=quantity,
            limit_price=limit_price,
            stop_price=stop_price,
            time_in_force=time_in_force,
        )
        status = await session.settle(rt, status, wait)
    session.screen.status(status)
    return exit_for(status)


@command
async def requeue(session: Session, key: Key, wait: Wait = None) -> int:
    """Try again for the rest of an intent that ended unfilled, unless someone has made the trade meanwhile."""
    async with await session.holding(key) as rt:
        status = await rt.requeue(key)
        status = await session.settle(rt, status, wait)
    session.screen.status(status)
    return exit_for(status)


COMMANDS = (submit, cancel, replace, requeue)
