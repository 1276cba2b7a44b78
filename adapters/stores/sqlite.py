"""The SQLite journal."""

import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Self

import anyio

from tradeonce.actors.errors import JournalError, JournalInUse
from tradeonce.actors.store import Batch
from tradeonce.adapters.stores import one_statement
from tradeonce.adapters.stores.connections import Connection, connect
from tradeonce.adapters.stores.mark import Mark
from tradeonce.adapters.stores.schema import FORMAT, definitions
from tradeonce.adapters.stores.sql import Row, SqlStore, Tables

APPLICATION_ID = int.from_bytes(b"tr1x")

SCHEMA = (
    "CREATE TABLE writer (epoch INTEGER NOT NULL)",
    "INSERT INTO writer VALUES (0)",
    *definitions(
        {int: "INTEGER", float: "REAL", str: "TEXT"},
        dict.fromkeys(("orders", "broker_orders", "executions", "facts"), "WITHOUT ROWID"),
    ),
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)

_DURABLE = {"journal_mode": "wal", "synchronous": 2, "fullfsync": 1}


class SqliteStore(SqlStore):
    among = "IN (SELECT replace(replace(value, char(1, 1), char(0)), char(1, 2), char(1)) FROM json_each(?))"
    depth = 2

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise JournalError("a journal must be a file, since it has to outlive the process")
        self.path = Path(path).expanduser().resolve()
        self._connections: dict[str, Connection] = {}
        self._epoch = self._reached = 0
        self._inode = 0
        self._mark: Mark | None = None
        self._failure: BaseException | None = None

    def __str__(self) -> str:
        return str(self.path)

    async def acquire(self) -> None:
        existed = self.path.exists()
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
            await self._read_mark(writer, is_new, existed)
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
        self.check_format(version)
        return False

    async def _read_mark(self, writer: Connection, is_new: bool, existed: bool) -> None:
        with self._failing("opened"):
            mark = self._mark = Mark(self.path)
            if is_new and existed and mark.seq:
                advice = "restore it from a backup, or delete it to start afresh with every key forgotten"
                raise JournalError(f"the journal {self.path} is empty, but held {mark.seq} records; {advice}")
            if is_new:
                mark.set(self._inode, 0)
            last = not is_new and (await writer.run("SELECT max(seq) FROM records"))[0][0]
            self.may_be_behind = not is_new and (mark.inode != self._inode or mark.seq > (last or 0))

    async def _become_writer(self, writer: Connection, is_new: bool) -> None:
        self._failure, self._reached = None, 0
        await writer.run("BEGIN IMMEDIATE")
        for statement in (*(SCHEMA if is_new else ()), "UPDATE writer SET epoch = epoch + 1"):
            await writer.run(statement)
        [(self._epoch,)] = await writer.run("SELECT epoch FROM writer")
        await writer.run("COMMIT")
        for statement in one_statement.definitions():
            await writer.run(statement)

    async def close(self) -> None:
        if self._mark is not None:
            self._mark.close()
            self._mark = None
        with anyio.CancelScope(shield=True):
            while self._connections:
                await self._connections.popitem()[1].close()

    async def commit(self, batch: Batch) -> None:
        await super().commit(batch)
        if self._mark is not None and batch.entries:
            with self._failing("written"):
                self._check_in_place()
                # Two commits can be reported in either order.
                self._reached = max(self._reached, batch.entries[-1].seq)
                self._mark.set(self._inode, self._reached)

    def _check_in_place(self) -> None:
        """SQLite would go on writing to a file that nobody can open again."""
        with suppress(FileNotFoundError):
            if os.stat(self.path).st_ino == self._inode:
                return
        raise JournalError(f"the journal {self.path} was deleted or replaced while in use")

    async def write(self, tables: Tables) -> None:
        try:
            await self._connection("writer").call(self._store, one_statement.statements(self._epoch, tables))
        except sqlite3.Error as error:
            raise self._explain(error, "written") from None

    def _store(self, database: sqlite3.Connection, statements: list[one_statement.Statement]) -> None:
        """On the writer's thread. A commit that was queued behind a failed one would leave a gap."""
        if self._failure is not None:
            raise self._failure
        try:
            if len(statements) == 1:
                database.execute(*statements[0])
                return
            database.execute("BEGIN IMMEDIATE")
            for statement in statements:
                database.execute(*statement)
            database.execute("COMMIT")
        except BaseException as error:
            self._failure = error
            with suppress(sqlite3.Error):
                database.execute("ROLLBACK")
            raise

    async def query(self, sql: str, parameters: Row = (), *, urgent: bool = False) -> Sequence[Row]:
        try:
            return await self._connection("urgent" if urgent else "reader").run(sql, parameters)
        except sqlite3.Error as error:
            raise self._explain(error, "read") from None

    async def free_bytes(self) -> int | None:
        self._check_in_place()
        return shutil.disk_usage(self.path.parent).free

    async def exists(self) -> bool:
        with self._failing("read"):
            return self.path.exists() and self.path.stat().st_size > 0

    async def open_snapshot(self) -> None:
        with self._failing("read"):
            reader = await connect(f"{self.path.as_uri()}?mode=ro", 5)
            self._connections = {"reader": reader, "urgent": reader}
            await reader.run("BEGIN")
            if await self._identify(reader):
                raise JournalError(f"there is no journal at {self}")

    async def damage(self) -> list[str]:
        return [
            f"{self} is corrupt: {row[0]}" for row in await self.query("PRAGMA integrity_check(5)") if row[0] != "ok"
        ]

    async def sync_seconds(self) -> float:
        async with self.staging() as scratch:
            try:
                await scratch.open()
                began = time.perf_counter()
                for count in range(5):
                    await scratch.write({"facts": [("probe", str(count))]})
                return (time.perf_counter() - began) / 5
            finally:
                await scratch.close()

    @asynccontextmanager
    async def staging(self) -> AsyncIterator["SqliteStore"]:
        with self._failing("made"), tempfile.TemporaryDirectory(prefix=".tradeonce-", dir=self.path.parent) as folder:
            yield SqliteStore(Path(folder, "staged.db"))

    async def install(self, staged: Self) -> str | None:
        """Only the lock is taken, since the file being replaced may be too damaged to open."""
        kept = Path(f"{self.path}.replaced-{time.time_ns() // 10**6}") if self.path.exists() else None
        try:
            with self._failing("replaced"):
                await self._lock()
                if kept:
                    if os.name == "posix" and os.geteuid() == 0:
                        owner = self.path.stat()
                        os.chown(staged.path, owner.st_uid, owner.st_gid)
                    # A link, so that the path never lacks a journal: a runtime would start an empty one there.
                    os.link(self.path, kept)
                for suffix in ("-wal", "-shm", "-journal"):
                    if (beside := Path(f"{self.path}{suffix}")).exists():
                        beside.rename(f"{kept or staged.path.with_name('stray')}{suffix}")
                staged.move(self.path)
        finally:
            await self.close()
        return str(kept) if kept else None

    def move(self, path: Path) -> None:
        """Make a closed journal one self-contained file, and put it durably at that path."""
        with self._failing("moved"):
            with closing(sqlite3.connect(self.path)) as database:
                database.execute("PRAGMA journal_mode = DELETE")
            self.path.replace(path)
            if os.name == "posix":
                folder = os.open(path.parent, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._explain(error, verb) from None
        except OSError as error:
            raise JournalError(f"the journal {self.path} cannot be {verb}: {error.strerror}") from None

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
