"""What the user sees of the demonstration."""

from collections.abc import Callable

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

from tradeonce.demo import sides
from tradeonce.demo.plan import PLAN
from tradeonce.demo.score import Score

_OPENING = f"""\
[bold]{len(PLAN)} decisions to buy, sent to a simulated Alpaca on this machine.[/bold]
Every tenth meets a fault: a 504 after acceptance, a lost or garbled reply, a
late or lost request, a 429, a hang. The broker has no duplicate protection.
Both sides get the same faults. tradeonce is also killed once, in mid-order,
and its strategy starts again from the first decision.
"""

_ROWS: dict[str, Callable[[Score], object]] = {
    "Decisions": lambda _: len(PLAN),
    "Faults": lambda side: side.faults,
    "Orders at the broker": lambda side: side.orders,
    "Traded twice": lambda side: len(side.twice),
    "Not traded": lambda side: len(side.untraded),
    "Still unknown": lambda side: len(side.unknown),
    "Position error, shares": lambda side: side.position_error,
}


def show() -> bool:
    """Whether tradeonce's side was right."""
    console = Console(highlight=False)
    console.print(_OPENING)
    columns = TextColumn("{task.description}"), BarColumn(20), MofNCompleteColumn(), TextColumn("{task.fields[note]}")
    with Progress(*columns, console=console) as bars:

        def run(name: str, side: Callable[[sides.Progress], Score]) -> Score:
            bar = bars.add_task(name, total=len(PLAN), note="")
            result = side(lambda done, note: bars.update(bar, completed=done, note=note))
            bars.update(bar, note="")
            return result

        ordinary, ours = run("Retry loop", sides.with_retry_loop), run("tradeonce", sides.with_tradeonce)

    table = Table(box=box.SIMPLE_HEAD)
    table.add_column("From the broker's records")
    table.add_column("Retry loop", justify="right")
    table.add_column("tradeonce", justify="right")
    for name, read in _ROWS.items():
        table.add_row(name, str(read(ordinary)), str(read(ours)), style="bold" if name == "Traded twice" else None)
    console.print(table)
    console.print("Unknown is each side's own report. Position error is how far its count is off.\n")
    if ours.mistakes:
        console.print(f"[bold red]tradeonce got it wrong:[/] {'; '.join(ours.mistakes)}.")
        return False
    console.print(
        f"The request for {ours.unknown[0]} never arrived, but no client can prove that, so\n"
        "tradeonce does not gamble on a resend: it stays unknown and reserved, with an\n"
        "alert, until it turns up or a person resolves it.\n\n"
        "[bold green]With tradeonce, no decision traded twice.[/]"
    )
    return True
