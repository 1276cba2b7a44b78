"""`tradeonce basket FILE`."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from tradeonce.actors.errors import InvalidInput
from tradeonce.cli.orders import Deadline, Previewing, Run, Strategy, preview
from tradeonce.cli.session import Exit, Session, command, exit_for, is_resting

if TYPE_CHECKING:
    from tradeonce.actors.progress import Status
    from tradeonce.basket_file import Row
    from tradeonce.client import Client


@command
async def basket(
    session: Session,
    file: Annotated[Path, Argument(help="A CSV file of at most 2 MiB and 10,000 rows, or - for standard input.")],
    key: Annotated[str | None, Option(help="Names the basket for ever. The same key again finishes it.")] = None,
    check: Annotated[bool, Option("--check", help="Only read the file, and print the rows as understood.")] = False,
    previewing: Previewing = False,
    decimal: Annotated[Literal["point", "comma"] | None, Option(help="The decimal mark, where it is in doubt.")] = None,
    deadline: Deadline = None,
    strategy: Strategy = None,
    run: Run = None,
    wait: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="By default, until every leg has ended, rests or is stuck.")
    ] = None,
) -> int:
    """Trade a file of orders or targets under one key, sales first. One bad row sends nothing."""
    from tradeonce.basket_file import LARGEST_FILE, basket_of, read_rows
    from tradeonce.spreadsheet import MARKS

    if key is None and not (check or previewing):
        raise InvalidInput("give the basket a --key, or pass --check or --preview")
    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as source:
            rows = read_rows(source.read(LARGEST_FILE + 1), MARKS.get(decimal or ""))
        form = basket_of(rows, "preview" if key is None else key, strategy=strategy, run=run, deadline=deadline)
    except OSError as error:
        raise InvalidInput(f"{file} cannot be read: {error.strerror}") from None
    except InvalidInput as error:
        raise InvalidInput(f"{file} was refused, and nothing was sent:\n{error}") from None
    if check:
        _show_rows(session, rows)
        return Exit.DONE
    if previewing:
        return await preview(session, form)
    async with session.client() as rt:
        status = await _follow(session, rt, await rt.submit(form), wait)
        with session.recorded(status.key):
            legs = await rt.children(status.key)
    if not session.screen.data({"status": status, "legs": legs}):
        session.screen.statuses(legs, "")
        session.screen.say(", ".join(f"{count} {state}" for state, count in Counter(leg.state for leg in legs).items()))
        session.screen.status(status)
    return exit_for(status)


async def _follow(session: Session, rt: "Client", status: "Status", wait: float | None) -> "Status":
    import anyio
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    began, console, total = anyio.current_time(), Console(stderr=True), int(status.quantity)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Legs", total=total)
        while not status.final:
            left = 0.5 + total / 2000 if wait is None else began + wait - anyio.current_time()
            if left <= 0:
                break
            before, status = status, await session.settle(rt, status, min(left, 5 if wait is None else 0.5))
            bar.update(task, completed=int(status.filled))
            if wait is None and status.filled == before.filled:
                with session.recorded(status.key):
                    legs = await rt.children(status.key)
                if len(legs) >= total and any(not leg.final for leg in legs) and all(map(_at_rest, legs)):
                    break
    return status


def _at_rest(leg: "Status") -> bool:
    return leg.final or leg.code == "unresolved" or is_resting(leg)


def _show_rows(session: Session, rows: list["Row"]) -> None:
    from msgspec.structs import asdict

    from tradeonce.actors.intent import Intent

    legs = [{"side": "target", **asdict(row.leg)} for row in rows]
    if not session.screen.data([row.leg for row in rows]):
        heads = [*Intent.__struct_fields__[:4], "weight", *Intent.__struct_fields__[4:]]
        session.screen.table(
            heads, ([None if leg.get(name) is False else leg.get(name) for name in heads] for leg in legs)
        )
        targets = sum(leg["side"] == "target" for leg in legs)
        session.screen.say(f"Orders: {len(legs) - targets}. Targets: {targets}. Nothing was sent.")


COMMANDS = (basket,)
