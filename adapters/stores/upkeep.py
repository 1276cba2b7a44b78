"""Checking, backing up, restoring and migrating a journal, in either database.

A copy is built beside its destination, compared with its source row by row, and only then put in place.
"""

import hashlib
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
import msgspec
from msgspec import Struct

from tradeonce.actors.errors import JournalError, JournalInUse
from tradeonce.actors.identity import Identity
from tradeonce.actors.records import Alert, Asked, Entry
from tradeonce.actors.risk import Halt
from tradeonce.actors.store import Batch, Filter
from tradeonce.adapters.stores.schema import TABLES
from tradeonce.adapters.stores.sql import MOVED, Row, SqlStore
from tradeonce.adapters.stores.sqlite import SqliteStore

NO_LONGER_GUARANTEED = (
    "Keys first used after the backup are forgotten: once trading resumes, submitting one again can trade again.",
    "Cancels, replacements, halts and budget spent after the backup are forgotten too.",
    "Event sequence numbers after the backup's last are used again, so followers must go back to it.",
)
AFTER_RESTORE = (
    "start the runtime, submit again every key used since the backup so that its order is adopted, compare "
    "`tradeonce book` with the broker, then `tradeonce resume`"
)

_PAGE = 500


class Checkup(Struct):
    journal: str
    exists: bool = False
    problems: list[str] = []
    sync_seconds: float | None = None
    intents: int = 0
    seq: int = 0


class Copy(Struct):
    """`rows` counts what was copied and compared, by table. `kept` is where the journal that was replaced is now."""

    source: str
    target: str
    rows: dict[str, int]
    seq: int
    kept: str | None = None


async def check(store: SqlStore, account: str | None = None) -> Checkup:
    """Read the whole journal without changing it. A writer may be running. `account` is the venue's name and ID."""
    found, identity = Checkup(str(store)), None
    try:
        found.exists = await store.exists()
        if found.exists:
            async with store.reading():
                found.problems += await store.damage()
                if moved := await store.moved_to():
                    found.problems.append(f"the journal {store} was migrated to {moved}")
                found.intents, found.seq = await _read_through(store)
                identity = (await store.recover()).facts.get("identity")
        if account and identity is None:
            await store.check_new(account)
        elif account and identity and not msgspec.json.decode(identity, type=Identity).belongs_to(account):
            found.problems.append(f"the journal {store} belongs to another broker account than these credentials")
        found.sync_seconds = await store.sync_seconds()
    except JournalError as error:
        if str(error) not in found.problems:
            found.problems.append(str(error))
    return found


async def backup(store: SqlStore, path: str | os.PathLike[str], *, overwrite: bool = False) -> Copy:
    """One moment of the journal as a SQLite file. A writer may be running."""
    target = SqliteStore(path)
    if target.path.exists() and not overwrite:
        raise JournalError(f"{target} exists already: choose another name, or pass --overwrite")
    if any(os.path.exists(f"{target}{suffix}") for suffix in (".lock", "-wal")) or str(target) == str(store):
        raise JournalError(f"{target} is a journal that a runtime has used, not a backup: choose another name")
    async with target.staging() as staged:
        async with store.reading(), _writing(staged):
            copy = await _copy(store, staged, target)
        staged.move(target.path)
    return copy


async def restore(source: SqlStore, target: SqlStore, *, by: str = "operator") -> Copy:
    """Replace a journal that is not in use with a backup, halted."""
    _must_differ(source, target)
    async with target.staging() as staged:
        async with source.reading(), _writing(staged):
            copy = await _copy(source, staged, target)
            await _halt(staged, by, f"the journal was restored from {source}")
        copy.kept = await target.install(staged)
    return copy


async def migrate(source: SqlStore, target: SqlStore) -> Copy:
    """Move a journal that is not in use to an empty place, and retire it where it was.

    It is retired before the copy is put in place, so the two can never both trade. If that is cut short, run it again.
    """
    _must_differ(source, target)
    if not await source.exists():
        raise JournalError(f"there is no journal at {source}")
    await _must_be_empty(target)
    async with _writing(source), target.staging() as staged:
        if (moved := await source.moved_to()) not in (None, str(target)):
            raise JournalError(f"the journal {source} was already migrated to {moved}")
        async with _writing(staged):
            copy = await _copy(source, staged, target)
        await _must_be_empty(target)
        await source.commit(Batch(facts={MOVED: _json(str(target))}))
        try:
            copy.kept = await target.install(staged)
        except JournalInUse:
            # After any other failure, the copy may be in place.
            await source.commit(Batch(facts={MOVED: None}))
            raise
    return copy


def _must_differ(source: SqlStore, target: SqlStore) -> None:
    if str(source) == str(target):
        raise JournalError(f"{source} is both the source and the target")


async def _must_be_empty(target: SqlStore) -> None:
    if await target.exists():
        async with target.reading():
            if await target.query("SELECT 1 FROM facts UNION ALL SELECT 1 FROM records LIMIT 1"):
                raise JournalError(f"{target} already holds a journal: migrate to a new file or journal name")


@asynccontextmanager
async def _writing(store: SqlStore) -> AsyncIterator[None]:
    async def keep_lease() -> None:
        # The next write reports a lost lease.
        with suppress(JournalError):
            await store.watch(lambda _: None)

    try:
        await store.acquire()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(keep_lease)
            yield
            tasks.cancel_scope.cancel()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    finally:
        await store.close()


async def _copy(source: SqlStore, staged: SqlStore, target: SqlStore) -> Copy:
    counts = dict.fromkeys(TABLES, 0)
    for name in TABLES:
        given, stored = hashlib.sha256(), hashlib.sha256()
        page: Sequence[Row] = ()
        while page := await _next_page(source, name, page):
            await staged.write({name: page})
            given.update(msgspec.json.encode(page))
            counts[name] += len(page)
        while page := await _next_page(staged, name, page):
            stored.update(msgspec.json.encode(page))
        [(count,)] = await source.query(f"SELECT count(*) FROM {name} WHERE {_copied(name)}")
        if given.digest() != stored.digest() or count != counts[name]:
            raise JournalError(f"the copy of {name} differs from {source}, so nothing was changed")
    return Copy(str(source), str(target), counts, (await _read_through(staged, source))[1])


def _copied(name: str) -> str:
    return f"name != '{MOVED}'" if name == "facts" else "1 = 1"


async def _next_page(store: SqlStore, name: str, page: Sequence[Row]) -> Sequence[Row]:
    table = TABLES[name]
    last = page[-1][: table.width] if page else ()
    after = f"AND ({table.key}) > ({', '.join('?' * table.width)})" if page else ""
    sql = f"SELECT {', '.join(table.columns)} FROM {name} WHERE {_copied(name)} {after} ORDER BY {table.key}"
    return await store.query(f"{sql} LIMIT {_PAGE}", last)


async def _read_through(store: SqlStore, origin: SqlStore | None = None) -> tuple[int, int]:
    """Decode every intent and record, and see that the feed has no gap. Gives their counts."""
    await store.recover()
    intents, seq, before = 0, 0, None
    while page := await store.intents(Filter(before=before, limit=_PAGE)):
        intents, before = intents + len(page), page[-1].number
    while entries := await store.entries(seq, _PAGE):
        for entry in entries:
            if entry.seq - len(entry.records) != seq:
                raise JournalError(f"the journal {origin or store} is damaged: records are missing after number {seq}")
            seq = entry.seq
    return intents, seq


async def _halt(store: SqlStore, by: str, reason: str) -> None:
    recovery, now = await store.recover(), time.time()
    alert = Alert(
        "restored_journal", "restored_journal", f"{reason}. {NO_LONGER_GUARANTEED[0][:-1]}", AFTER_RESTORE, now
    )
    # The first reconciliation looks for our orders from the last entry's time on, so that time must not move.
    entry = Entry(recovery.last_seq + 2, recovery.last_at, 0, None, [Asked("restore", by, reason), alert])
    facts: dict[str, str | None] = {"halt": _json(Halt(by, reason, now)), f"alert:{alert.name}": _json(alert)}
    await store.commit(Batch(facts=facts, entries=[entry]))


def _json(fact: object) -> str:
    return msgspec.json.encode(fact).decode()
