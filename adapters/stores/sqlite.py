"""The SQLite journal.

A commit is one INSERT into a temporary view whose triggers spread the rows over the tables. Each statement costs the
writer's thread a wait for the GIL, which a busy strategy makes long; one statement runs to its sync without it.
"""

import os
import shutil
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

import anyio

from tradeonce.actors.errors import JournalError, JournalInUse
from tradeonce.actors.store import Batch
from tradeonce.adapters.stores.connections import Connection, connect
from tradeonce.adapters.stores.sql import FORMAT, Row, SqlStore, rows

APPLICATION_ID = int.from_bytes(b"tr1x")

SCHEMA = (
    "CREATE TABLE writer (epoch INTEGER NOT NULL)",
    "INSERT INTO writer VALUES (0)",
    """CREATE TABLE intents (number INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, symbol TEXT NOT NULL,
       strategy TEXT NOT NULL, owner TEXT NOT NULL, state TEXT NOT NULL, live INTEGER NOT NULL, body TEXT NOT NULL)""",
    "CREATE INDEX live_intents ON intents (number) WHERE live = 1",
    "CREATE TABLE orders (client_id TEXT PRIMARY KEY, intent INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE broker_orders (broker_id TEXT PRIMARY KEY, intent INTEGER NOT NULL) WITHOUT ROWID",
    """CREATE TABLE executions (broker_id TEXT, id TEXT, holding TEXT, PRIMARY KEY (broker_id, id, holding))
       WITHOUT ROWID""",
    """CREATE TABLE external (broker_id TEXT PRIMARY KEY, holding TEXT NOT NULL, at REAL NOT NULL,
       live INTEGER NOT NULL, body TEXT NOT NULL)""",
    "CREATE INDEX live_external ON external (broker_id) WHERE live = 1",
    "CREATE INDEX external_by_time ON external (at)",
    "CREATE TABLE facts (name TEXT PRIMARY KEY, body TEXT NOT NULL) WITHOUT ROWID",
    """CREATE TABLE records (seq INTEGER PRIMARY KEY, at REAL NOT NULL, intent INTEGER NOT NULL, key TEXT NOT NULL,
       body TEXT NOT NULL)""",
    "CREATE INDEX records_by_intent ON records (intent)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)

_WRITES = {
    "writer": "SELECT RAISE(ABORT, 'fenced') FROM writer WHERE epoch != new.a; SELECT under_way() WHERE new.b",
    "intents": """INSERT INTO intents VALUES (new.a, new.b, new.c, new.d, new.e, new.f, new.g, new.h)
        ON CONFLICT (number) DO UPDATE SET state = excluded.state, live = excluded.live, body = excluded.body""",
    "orders": "INSERT INTO orders VALUES (new.a, new.b)",
    "broker_orders": "INSERT INTO broker_orders VALUES (new.a, new.b)",
    "executions": "INSERT INTO executions VALUES (new.a, new.b, new.c)",
    "external": "REPLACE INTO external VALUES (new.a, new.b, new.c, new.d, new.e)",
    "gone_external": "DELETE FROM external WHERE broker_id = new.a",
    "facts": "REPLACE INTO facts VALUES (new.a, new.b)",
    "gone_facts": "DELETE FROM facts WHERE name = new.a",
    "records": "INSERT INTO records VALUES (new.a, new.b, new.c, new.d, new.e)",
}
_KINDS = {table: kind for kind, table in enumerate(_WRITES, 1)}
_WIDTH = 9
_MOST_ROWS = 1024
_DURABLE = {"journal_mode": "wal", "synchronous": 2, "fullfsync": 1}


class SqliteStore(SqlStore):
    among = "IN (SELECT value FROM json_each(?))"
    needs_gil = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise JournalError("a journal must be a file, since it has to outlive the process")
        self.path = Path(path).expanduser().resolve()
        self._connections: dict[str, Connection] = {}
        self._epoch = 0
        self._inode = 0
        self._under_way: Callable[[], None] | None = None

    async def open(self) -> None:
        try:
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            if not self.path.is_file() or not os.access(self.path, os.R_OK | os.W_OK):
                raise JournalError(f"{self.path} is not a file that this user can read and write") from None
        except OSError as error:
            raise JournalError(f"the journal {self.path} cannot be made: {error.strerror}") from None
        self._inode = self.path.stat().st_ino
        try:
            await self._lock()
            writer = self._connections["writer"] = await connect(self.path.as_uri(), 5)
            is_new = await self._identify(writer)
            for name, value in _DURABLE.items():
                await writer.run(f"PRAGMA {name} = {value}")
                if (await writer.run(f"PRAGMA {name}"))[0][0] != value:
                    raise JournalError(f"{self.path} does not accept {name} = {value}, so commits would not be durable")
            for pragma in ("cache_size = -16000", "wal_autocheckpoint = 4000", "temp_store = MEMORY"):
                await writer.run(f"PRAGMA {pragma}")
            await self._become_writer(writer, is_new)
            for name in ("urgent", "reader"):
                self._connections[name] = await connect(f"{self.path.as_uri()}?mode=ro", 5)
        except sqlite3.Error as error:
            raise self._explain(error, "opened") from None

    async def _lock(self) -> None:
        """D1. SQLite's own locks work on every system and between threads, and end with the process."""
        lock = self._connections["lock"] = await connect(f"{self.path.as_uri()}.lock", 0)
        try:
            await lock.run("PRAGMA journal_mode = OFF")
            await lock.run("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise JournalInUse(f"the journal {self.path} is in use: another runtime holds its lock") from None
            raise

    async def _identify(self, connection: Connection) -> bool:
        """Whether the file is empty. Nothing is written to one that is not ours."""
        [(application,)] = await connection.run("PRAGMA application_id")
        [(version,)] = await connection.run("PRAGMA user_version")
        if application == version == 0 and not await connection.run("SELECT 1 FROM sqlite_master LIMIT 1"):
            if 0 < self.path.stat().st_size < 512:
                raise JournalError(f"{self.path} is not a tradeonce journal")
            return True
        if application != APPLICATION_ID:
            raise JournalError(f"{self.path} is not a tradeonce journal: it is another program's database")
        if version > FORMAT:
            raise JournalError(
                f"{self.path} has format version {version}, newer than this tradeonce's {FORMAT}; upgrade it"
            )
        return False

    async def _become_writer(self, writer: Connection, is_new: bool) -> None:
        await writer.run("BEGIN IMMEDIATE")
        for statement in (*(SCHEMA if is_new else ()), "UPDATE writer SET epoch = epoch + 1"):
            await writer.run(statement)
        [(self._epoch,)] = await writer.run("SELECT epoch FROM writer")
        await writer.run("COMMIT")
        await writer.define("under_way", lambda: self._under_way() if self._under_way else None)
        await writer.run(
            f"CREATE TEMP VIEW IF NOT EXISTS batch (kind, a, b, c, d, e, f, g, h) AS SELECT {', '.join('0' * _WIDTH)}"
        )
        for table, write in _WRITES.items():
            when = f"INSTEAD OF INSERT ON batch WHEN new.kind = {_KINDS[table]}"
            await writer.run(f"CREATE TEMP TRIGGER IF NOT EXISTS write_{table} {when} BEGIN {write}; END")

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._connections:
                await self._connections.popitem()[1].close()

    async def commit(self, batch: Batch) -> None:
        self._under_way = batch.under_way
        values: list[object] = []
        tables: dict[str, list[Row]] = {"writer": [(self._epoch, int(batch.under_way is not None))], **rows(batch)}
        for table, found in tables.items():
            if found:
                kind, padding = _KINDS[table], (0,) * (_WIDTH - 1 - len(found[0]))
                for row in found:
                    values += (kind, *row, *padding)
        writer, most = self._connection("writer"), _MOST_ROWS * _WIDTH
        try:
            if len(values) <= most:
                await writer.run(*_insert(values))
                return
            await writer.run("BEGIN IMMEDIATE")
            for start in range(0, len(values), most):
                await writer.run(*_insert(values[start : start + most]))
            await writer.run("COMMIT")
        except sqlite3.Error as error:
            raise self._explain(error, "written") from None

    async def query(self, sql: str, parameters: Row = (), *, urgent: bool = False) -> Sequence[Row]:
        try:
            return await self._connection("urgent" if urgent else "reader").run(sql, parameters)
        except sqlite3.Error as error:
            raise self._explain(error, "read") from None

    async def free_bytes(self) -> int | None:
        # SQLite would go on writing to a file that nobody can open again.
        if not self.path.exists() or self.path.stat().st_ino != self._inode:
            raise JournalError(f"the journal {self.path} was deleted or replaced while in use")
        return shutil.disk_usage(self.path.parent).free

    def _connection(self, name: str) -> Connection:
        if name not in self._connections:
            raise JournalError(f"the journal {self.path} is closed")
        return self._connections[name]

    def _explain(self, error: sqlite3.Error, verb: str) -> JournalError:
        if str(error) == "fenced":
            return JournalInUse(f"another runtime has taken over the journal {self.path}")
        name = getattr(error, "sqlite_errorname", "")
        if name == "SQLITE_NOTADB":
            return JournalError(f"{self.path} is not a tradeonce journal: {error}")
        advice = "; it is corrupt, so restore it from a backup" if name.startswith("SQLITE_CORRUPT") else ""
        return JournalError(f"the journal {self.path} cannot be {verb}: {error}{advice}")


def _insert(values: list[object]) -> tuple[str, list[object]]:
    """Rows of kind 0 pad the statement to one of a few sizes, so that it is nearly always prepared already."""
    count = len(values) // _WIDTH
    step = 1 << max(count.bit_length() - 4, 0)
    padded = -(-count // step) * step
    marks = ",".join([f"({','.join('?' * _WIDTH)})"] * padded)
    return f"INSERT INTO batch VALUES {marks}", values + [0] * ((padded - count) * _WIDTH)
