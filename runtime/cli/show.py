"""Printing. Text from users and brokers is never read as markup, and never reaches the terminal as an escape."""

import io
import json
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from tradeonce.actors.errors import TradeonceError

if TYPE_CHECKING:
    from tradeonce.actors.progress import Status

# Fitting a table to a terminal takes about half a millisecond a row.
_MOST_FITTED = 200
_COLOURS = {
    **dict.fromkeys(("filled", "satisfied", "ok"), "green"),
    **dict.fromkeys(("denied", "rejected", "failed"), "red"),
    **dict.fromkeys(("unknown", "warning"), "bold yellow"),
}


def plain(value: object) -> str:
    if isinstance(value, Decimal):
        return _figure()(value)
    text = "" if value is None else str(value)
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@cache
def _figure() -> Callable[[Decimal], str]:
    from tradeonce.explain import figure

    return figure


def clock(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def as_json(value: object) -> str:
    """In ASCII, which no terminal takes for a command."""
    import msgspec

    return json.dumps(msgspec.to_builtins(value))


class _Column(NamedTuple):
    head: str
    cells: list[str]
    numeric: bool

    def padded(self, with_head: bool) -> list[str]:
        cells = [self.head] * with_head + self.cells
        widths = [len(cell) if cell.isascii() else _width(cell) for cell in cells]
        widest = max(widths)
        pad = str.rjust if self.numeric else str.ljust
        return [pad(cell, len(cell) + widest - width) for cell, width in zip(cells, widths, strict=True)]


def _width(text: str) -> int:
    from rich.cells import cell_len

    return cell_len(text)


def _fit(columns: Sequence[_Column], with_heads: bool) -> None:
    """In colour, and folded to the terminal's width."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=with_heads)
    for column in columns:
        table.add_column(Text(column.head), justify="right" if column.numeric else "left", overflow="fold")
    styled = ([Text(cell, _COLOURS.get(cell, "") * (one.head == "state")) for cell in one.cells] for one in columns)
    for row in zip(*styled, strict=True):
        table.add_row(*row)
    Console().print(table)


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
        columns = [
            _Column(head, [plain(value) for value in values], Decimal in set(map(type, values)))
            for head, values in zip(heads, zip(*rows, strict=True), strict=True)
            if any(value is not None and value != "" for value in values)
        ]
        if sys.stdout.isatty() and len(rows) <= _MOST_FITTED:
            return _fit(columns, any(heads))
        lines = zip(*(column.padded(any(heads)) for column in columns), strict=True)
        print("\n".join("  ".join(cells).rstrip() for cells in lines), flush=True)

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
