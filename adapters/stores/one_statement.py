"""How a commit to SQLite is one statement.

Each statement costs the writer's thread a wait for the GIL, which a busy strategy makes long; one statement runs to its
sync without it. So a commit is an INSERT into a temporary view, whose trigger spreads the rows over the tables. A line
of the view has cells for one row of every table, and zeros where it carries none: a lone order is then a single line.
"""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate

from tradeonce.adapters.stores.schema import TABLES
from tradeonce.adapters.stores.sql import Tables

# For each kind of row: how many cells it has, and what is done with them. No row's first cell is the number zero.
_WRITES = {
    "writer": (1, "SELECT RAISE(ABORT, 'fenced') FROM writer WHERE {given} AND epoch != {0}"),
    **{
        name: (len(table.columns), f"INSERT INTO {name} SELECT {{row}} WHERE {{given}} {table.on_conflict}")
        for name, table in TABLES.items()
    },
    "gone_external": (1, "DELETE FROM external WHERE {given} AND broker_id = {0}"),
    "gone_facts": (1, "DELETE FROM facts WHERE {given} AND name = {0}"),
    "pruned": (2, "UPDATE records SET body = {1} WHERE {given} AND seq = {0}"),
}
*_FIRST_CELLS, _WIDTH = accumulate((count for count, _ in _WRITES.values()), initial=0)
_FIRST_CELL = dict(zip(_WRITES, _FIRST_CELLS, strict=True))
_MOST_LINES = 512

Statement = tuple[str, list[object]]


def definitions() -> Iterator[str]:
    cells = [f"c{number}" for number in range(_WIDTH)]
    yield f"CREATE TEMP VIEW IF NOT EXISTS batch ({', '.join(cells)}) AS SELECT {', '.join('0' * _WIDTH)}"
    writes = ""
    for kind, (count, write) in _WRITES.items():
        own = [f"new.{cell}" for cell in cells[_FIRST_CELL[kind] :][:count]]
        writes += write.format(*own, row=", ".join(own), given=f"{own[0]} IS NOT 0") + ";"
    yield f"CREATE TEMP TRIGGER IF NOT EXISTS write INSTEAD OF INSERT ON batch BEGIN {writes} END"


def statements(epoch: int, tables: Tables) -> list[Statement]:
    """More than one only for a very large commit."""
    lines = max(map(len, tables.values()), default=0) or 1
    # Blank lines pad it to one of a few sizes, so that it is nearly always prepared already.
    lines += -lines % (1 << max(min(lines, _MOST_LINES).bit_length() - 5, 0))
    values: list[object] = [0] * (lines * _WIDTH)
    values[0] = epoch
    for kind, rows in tables.items():
        if rows:
            for cell, column in enumerate(zip(*rows, strict=True), _FIRST_CELL[kind]):
                values[cell : len(rows) * _WIDTH : _WIDTH] = column
    if lines <= _MOST_LINES:
        return [(_insert(lines), values)]
    parts = (values[start * _WIDTH : (start + _MOST_LINES) * _WIDTH] for start in range(0, lines, _MOST_LINES))
    return [(_insert(len(part) // _WIDTH), part) for part in parts]


@cache
def _insert(lines: int) -> str:
    return "INSERT INTO batch VALUES " + ",".join([f"({','.join('?' * _WIDTH)})"] * lines)
