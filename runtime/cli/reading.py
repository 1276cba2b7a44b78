"""Commands that change nothing."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from tradeonce.cli.session import Exit, Key, Session, command, exit_for
from tradeonce.cli.show import clock, plain

if TYPE_CHECKING:
    from tradeonce.actors.records import Event

_LIVE = ["pending", "working", "unknown"]


@command
async def status(
    session: Session,
    key: Key,
    wait: Annotated[float, Option(min=0, metavar="SECONDS", help="How long to wait for it to end.")] = 0,
) -> int:
    """Where an intent stands."""
    async with await session.holding(key) as rt:
        found = await (rt.wait(key, wait) if wait else rt.status(key))
    session.screen.status(found)
    return exit_for(found)


@command
async def list_(
    session: Session,
    state: Annotated[list[str] | None, Option(help="A state, or `live`. May be repeated.")] = None,
    symbol: str | None = None,
    strategy: str | None = None,
    owner: Annotated[str | None, Option(help="The token that submitted it.")] = None,
    search: Annotated[str | None, Option(help="Part of a key.")] = None,
    before: Annotated[int | None, Option(help="Only those older than this intent number.")] = None,
    limit: Annotated[int, Option(min=1, max=1000)] = 50,
) -> None:
    """Intents, newest first."""
    states = [one for name in state or () for one in (_LIVE if name == "live" else [name])]
    async with session.client() as rt:
        found = await rt.intents(
            state=states, symbol=symbol, strategy=strategy, owner=owner, search=search, before=before, limit=limit
        )
    session.screen.statuses(found, "No intent matches.")
    if len(found) == limit and not session.json:
        session.screen.say(f"For older ones, add --before {found[-1].number}")


@command
async def book(session: Session) -> None:
    """Positions, what could still trade, and balances."""
    async with session.client() as rt:
        found = await rt.book()
    if session.screen.data(found):
        return
    others: dict[str, list[str]] = {}
    for alias, first in found.aliases.items():
        others.setdefault(first, []).append(alias)
    heads = ("symbol", "position", "at broker", "cost", "buying", "selling", "unknown", "worst long", "worst short")
    rows = [
        (
            " = ".join([symbol, *others.get(symbol, ())]),
            one.quantity,
            one.broker_quantity,
            one.average_price and round(one.average_price, 8),
            one.buying or None,
            one.selling or None,
            one.unknown_buying + one.unknown_selling or None,
            one.worst_long if one.buying else None,
            one.worst_short if one.selling else None,
        )
        for symbol, one in sorted(found.holdings.items())
        if symbol not in found.aliases
    ]
    session.screen.table(heads, rows, "No positions and no orders.")
    session.screen.say(
        *(f"{name}: {plain(amount)}" for name, amount in found.balances.items()),
        *(f"{symbol} is restricted: {why}" for symbol, why in found.restrictions.items()),
        *["Trading is halted."] * found.halted,
        f"The broker's book was read at {clock(found.as_of)}." if found.as_of else "The broker has not been read yet.",
    )


@command
async def health(session: Session) -> int:
    """Standing alerts with what to do about each, the halt, and the link to the broker."""
    async with session.client() as rt:
        found = await rt.health()
    if not session.screen.data(found):
        session.screen.say(
            f"{found.venue}, {'live' if found.live else 'paper'} money: {'ready' if found.ready else 'not ready'}, "
            f"stream {'up' if found.stream_connected else 'down'}",
            f"{found.live_intents} live, {found.queued} queued, {found.in_flight} in flight",
            f"Last reconciled: {clock(found.reconciled_at) if found.reconciled_at else 'never'}",
        )
        if halt := found.halt:
            session.screen.say(f"Halted by {halt.by} at {clock(halt.since)}: {halt.reason or 'no reason given'}")
        for alert in found.alerts:
            session.screen.say("", f"{alert.name}, since {clock(alert.since)}", alert.text, f"Next: {alert.action}")
        if not found.alerts:
            session.screen.say("No alerts.")
    return Exit.DONE if found.ready and not (found.alerts or found.halt) else Exit.OTHERWISE


@command
async def watch(
    session: Session,
    after: Annotated[int | None, Option(min=0, help="Start past this sequence number. By default, from now.")] = None,
    key: Annotated[str | None, Option(help="Only this intent's events.")] = None,
    count: Annotated[int | None, Option(min=1, help="Stop after this many.")] = None,
) -> None:
    """Follow events as they are committed, across restarts and takeovers, until Ctrl-C."""
    import math

    from tradeonce.explain import step

    def show(event: "Event") -> None:
        if not session.screen.data(event):
            session.screen.say(f"{clock(event.at)}  {event.seq}  {event.key or '-'}  {step(event).text}")

    async with session.client() as rt:
        latest = (await rt.health()).seq
    session.retry_for, left = math.inf, count or math.inf
    async with session.client() as rt:
        async for event in rt.events(latest if after is None else after):
            if key in (None, event.key):
                show(event)
                if not (left := left - 1):
                    break


@command
async def explain(session: Session, key: Key) -> None:
    """Tell an intent's story: what was sent, what came back, what is reserved, and what to do next."""
    from tradeonce.explain import tell

    async with await session.holding(key) as rt:
        found, events = await rt.status(key), await rt.history(key)
        family = [found]
        for member in family:
            for child in await rt.children(member.key) if member.form else ():
                family.append(child)
                events += await rt.history(child.key)
        story = tell(found, events, (await rt.health()).alerts, family[1:])
    screen = session.screen
    if screen.data(story):
        return
    screen.say(story.summary, "")
    if story.timeline:
        screen.say(clock(began := story.timeline[0].at))
    for one in story.timeline:
        screen.say(f"{one.at - began:+10.3f} s  {f'{one.key}: ' * (one.key != key)}{one.text}")
        if one.wire:
            screen.say(f"{'':16}{'>' if one.kind == 'attempt' else '<'} {one.wire}")
    if story.children:
        screen.say("")
        screen.statuses(story.children, "")
    screen.say("", f"Reserved: {story.reserved}", *(f"Next: {line}" for line in story.next))


COMMANDS = (status, list_, book, health, watch, explain)
