"""One SQLite connection that never blocks the event loop, on either back end."""

import asyncio
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import aiosqlite
import anyio

from tradeonce.adapters.stores.sql import Row

_T = TypeVar("_T")
_OPTIONS: dict[str, Any] = {"uri": True, "isolation_level": None, "check_same_thread": False}


class Connection(ABC):
    @abstractmethod
    async def call(self, function: Callable[..., _T], *args: object) -> _T:
        """Run `function(database, *args)`. Calls queue on one thread, which goes from one to the next unasked."""

    @abstractmethod
    async def close(self) -> None: ...

    async def run(self, sql: str, parameters: Row = ()) -> Sequence[Row]:
        return await self.call(_fetch, sql, parameters)


def _fetch(database: sqlite3.Connection, sql: str, parameters: Row) -> Sequence[Row]:
    return database.execute(sql, parameters).fetchall()


async def connect(uri: str, timeout: float) -> Connection:
    connection: Connection
    with anyio.CancelScope(shield=True):
        if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
            opening = aiosqlite.connect(uri, timeout=timeout, **_OPTIONS)
            # Otherwise a program that ends without closing its runtime waits for this thread for ever.
            opening._thread.daemon = True
            connection = _OnAiosqlite(await opening)
        else:
            raw = await anyio.to_thread.run_sync(lambda: sqlite3.connect(uri, timeout=timeout, **_OPTIONS))
            connection = _OnWorkerThread(raw)
    return connection


class _OnAiosqlite(Connection):
    def __init__(self, connection: aiosqlite.Connection) -> None:
        self._connection: Any = connection

    async def call(self, function: Callable[..., _T], *args: object) -> _T:
        try:
            result: _T = await self._connection._execute(function, self._connection._conn, *args)
        except ValueError as error:
            raise sqlite3.ProgrammingError(str(error)) from None
        return result

    async def close(self) -> None:
        await self._connection.close()


class _OnWorkerThread(Connection):
    """aiosqlite needs asyncio."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._thread = ThreadPoolExecutor(1, "tradeonce-journal")

    async def call(self, function: Callable[..., _T], *args: object) -> _T:
        import trio

        task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
        try:
            future = self._thread.submit(function, self._connection, *args)
        except RuntimeError as error:
            raise sqlite3.ProgrammingError(str(error)) from None
        future.add_done_callback(lambda _: token.run_sync_soon(trio.lowlevel.reschedule, task))
        await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
        return future.result()

    async def close(self) -> None:
        # A snapshot's readers share one connection, so it may be closed already.
        with suppress(sqlite3.ProgrammingError):
            await self.call(sqlite3.Connection.close)
        self._thread.shutdown(wait=False)
