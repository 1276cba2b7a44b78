"""The SQLite journal without threads or files: a virtual clock takes a wait on a thread for idleness."""

import sqlite3
from collections.abc import Callable, Sequence
from typing import TypeVar

import anyio

from tradeonce.actors.store import Batch
from tradeonce.adapters.stores.connections import Connection
from tradeonce.adapters.stores.sql import Row
from tradeonce.adapters.stores.sqlite import SqliteStore

_T = TypeVar("_T")


class Disk(Connection):
    """A database in memory that outlives the runtimes that use it."""

    def __init__(self) -> None:
        self.database = sqlite3.connect(":memory:", isolation_level=None)
        self.free_bytes: int | None = None

    def copy(self) -> "Disk":
        backup = Disk()
        self.database.backup(backup.database)
        return backup

    async def call(self, function: Callable[..., _T], *args: object) -> _T:
        return function(self.database, *args)

    async def close(self) -> None:
        pass


class InlineStore(SqliteStore):
    """It takes no lock, so a second store on the same disk fences the first."""

    depth = 1

    def __init__(self, disk: Disk, commit_seconds: float = 0.001) -> None:
        super().__init__("simulated.db")
        self.disk = disk
        self.commit_seconds = commit_seconds

    async def open(self) -> None:
        self._connections = dict.fromkeys(("writer", "urgent", "reader"), self.disk)
        await self._become_writer(self.disk, is_new=not await self.disk.run("SELECT 1 FROM sqlite_master"))

    async def commit(self, batch: Batch) -> None:
        await anyio.sleep(self.commit_seconds)
        await super().commit(batch)

    async def query(self, sql: str, parameters: Row = (), *, urgent: bool = False) -> Sequence[Row]:
        found = await super().query(sql, parameters, urgent=urgent)
        await anyio.lowlevel.checkpoint()
        return found

    async def free_bytes(self) -> int | None:
        return self.disk.free_bytes
