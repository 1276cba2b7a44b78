"""`tradeonce export`: the journal's contents as CSV or JSON Lines."""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TextIO

from typer import Argument, Option

from tradeonce.actors.errors import InvalidInput
from tradeonce.cli.session import Session, command
from tradeonce.cli.show import as_json, clock, plain

if TYPE_CHECKING:
    from tradeonce.actors.progress import Status
    from tradeonce.actors.records import Event
    from tradeonce.actors.store import Store
    from tradeonce.client import Client

_PAGE = 1000
_COLUMNS = {
    "intents": "key state code symbol side quantity limit_price stop_price filled average_price strategy run owner "
    "parent created_at updated_at reason",
    "orders": "key client_id broker_id state symbol side quantity limit_price stop_price filled created_at",
    "fills": "at key id broker_id client_id symbol side quantity price amends",
    "events": "seq at key kind text",
}


@command
async def export(
    session: Session,
    what: Annotated[Literal["intents", "orders", "fills", "events"], Argument()] = "intents",
    format: Annotated[Literal["csv", "jsonl"] | None, Option(help="By default the output's suffix, or csv.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A new file. By default standard output.")] = None,
    journal: Annotated[str | None, Option(help="Read this file, URL or env:NAME, with no daemon.")] = None,
) -> None:
    """Write out intents, orders, fills or events. In CSV, text stays text in a spreadsheet."""
    import csv

    from tradeonce.spreadsheet import as_text

    def cell(name: str, value: object) -> str:
        if value is None:
            return ""
        if isinstance(value, float) and name.endswith("at"):
            return clock(value)
        return plain(value) if isinstance(value, (Decimal, int)) else as_text(plain(value))

    lines = format == "jsonl" if format else session.json or (output is not None and "json" in output.suffix)
    async with AsyncExitStack() as stack:
        source: Client | Store
        if journal is None:
            source = await stack.enter_async_context(session.client())
        else:
            from tradeonce.cli.journal import journal_named

            source = await stack.enter_async_context(journal_named(journal, session.account).reading())
        file, columns = stack.enter_context(_opened(output)), _COLUMNS[what].split()
        table = csv.writer(file)
        if not lines:
            table.writerow(columns)
        async for whole, sources in _rows(source, what):
            if lines:
                file.write(as_json(whole or dict(zip(columns, _values(columns, sources), strict=True))) + "\n")
            else:
                table.writerow(map(cell, columns, _values(columns, sources)))


async def _rows(source: "Client | Store", what: str) -> AsyncIterator[tuple[object, tuple[object, ...]]]:
    """Each row as one value, if it is one, and the values that its columns are read from."""
    from tradeonce.actors.records import Executed
    from tradeonce.explain import step

    if what in ("intents", "orders"):
        async for status in _intents(source):
            if what == "intents":
                yield status, (status, status.form or status.intent)
            for order in status.orders if what == "orders" else ():
                yield None, (order, status)
    else:
        async for event in _events(source):
            if what == "events":
                yield event, (step(event),)
            elif isinstance(event.record, Executed):
                yield None, (event.record.execution, event)


async def _intents(source: "Client | Store") -> AsyncIterator["Status"]:
    from tradeonce.actors.store import Filter, Store

    before = None
    while True:
        if isinstance(source, Store):
            page = [progress.status() for progress in await source.intents(Filter(before=before, limit=_PAGE))]
        else:
            page = await source.intents(before=before, limit=_PAGE)
        if not page:
            return
        for status in page:
            yield status
        before = page[-1].number


async def _events(source: "Client | Store") -> AsyncIterator["Event"]:
    from tradeonce.actors.store import Store

    if isinstance(source, Store):
        after = 0
        while entries := await source.entries(after, _PAGE):
            for event in (event for entry in entries for event in entry.events()):
                yield event
            after = entries[-1].seq
    elif (await source.access()).role not in ("reader", "operator"):
        raise InvalidInput("a trader may see only part of the feed; export fills or events with a reader's token")
    elif last := (await source.health()).seq:
        async for event in source.events():
            yield event
            if event.seq >= last:
                return


def _values(columns: list[str], sources: tuple[object, ...]) -> list[object]:
    """Each from the first source that has it, of one or two."""
    first, last = sources[0], sources[-1]
    return [getattr(first, name, getattr(last, name, None)) for name in columns]


@contextmanager
def _opened(path: Path | None) -> Iterator[TextIO]:
    """A file is never overwritten, and never left half written."""
    if path is None:
        yield sys.stdout
        return
    try:
        file = path.open("x", encoding="utf-8", newline="")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be made: {error.strerror}") from None
    try:
        with file:
            yield file
    except BaseException as error:
        path.unlink()
        if isinstance(error, OSError):
            raise InvalidInput(f"{path} cannot be written: {error.strerror}") from None
        raise


COMMANDS = (export,)
