"""Printing. Text from users and brokers is never read as markup, and never reaches the terminal as an escape."""

import io
import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from tradeonce.actors.errors import TradeonceError

if TYPE_CHECKING:
    from tradeonce.actors.progress import Status

_COLOURS = {
    **dict.fromkeys(("filled", "satisfied", "ok"), "green"),
    **dict.fromkeys(("denied", "rejected", "failed"), "red"),
    **dict.fromkeys(("unknown", "warning"), "bold yellow"),
}


def plain(value: object) -> str:
    if isinstance(value, Decimal):
        from tradeonce.explain import figure

        return figure(value)
    text = "" if value is None else str(value)
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def clock(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def as_json(value: object) -> str:
    """In ASCII, which no terminal takes for a command."""
    import msgspec

    return json.dumps(msgspec.to_builtins(value))


class Screen:
    def __init__(self, json: bool) -> None:
        self.json = json
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")

    def data(self, value: object) -> bool:
        """Print the result as JSON if that was asked for, and say whether it was."""
        if self.json:
            print(as_json(value), flush=True)
        return self.json

    def say(self, *lines: object) -> None:
        for line in lines:
            print(plain(line), flush=True)

    def error(self, error: TradeonceError) -> None:
        self.data({"error": error.code, "detail": str(error), "key": getattr(error, "key", None)})
        first, *rest = str(error).split("\n")
        print(f"error: {plain(first)}", *map(plain, rest), sep="\n", file=sys.stderr)

    def table(self, heads: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
        """Columns with nothing in them are left out."""
        if not (rows := list(rows)):
            return self.say(*filter(None, [empty]))
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, pad_edge=False, show_header=any(heads))
        used = [index for index in range(len(heads)) if any(row[index] not in (None, "") for row in rows)]
        for index in used:
            numeric = any(isinstance(row[index], Decimal) for row in rows)
            table.add_column(Text(heads[index]), justify="right" if numeric else "left", overflow="fold")
        for row in rows:
            cells = ((heads[index], plain(row[index])) for index in used)
            table.add_row(*(Text(cell, _COLOURS.get(cell, "") if head == "state" else "") for head, cell in cells))
        Console(width=None if sys.stdout.isatty() else 10_000).print(table)

    def status(self, status: "Status") -> None:
        if self.data(status):
            return
        from tradeonce.explain import headline

        self.say(headline(status) + (" (a repeat: nothing changed)" if status.repeat else ""))
        if status.state == "unknown":
            self.say(f"Do not send it under another key. Next: tradeonce explain {shlex.quote(status.key)}")

    def statuses(self, statuses: Sequence["Status"], empty: str) -> None:
        if not self.data(statuses):
            heads = ("key", "state", "side", "quantity", "symbol", "filled", "price", "strategy", "updated", "why")
            self.table(heads, map(_row, statuses), empty)


def _row(one: "Status") -> tuple[object, ...]:
    terms = (one.side, one.quantity, one.symbol, one.filled, one.average_price and round(one.average_price, 8))
    why = one.code if one.code != one.state else None
    return (
        one.key,
        one.state,
        *terms,
        getattr(one.form or one.intent, "strategy", None),
        clock(one.updated_at)[:19] + "Z",
        why,
    )
