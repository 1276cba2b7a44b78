"""One SQLite connection that never blocks the event loop, on either back end."""

import asyncio
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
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
    """aiosqlite needs asyncio, and an executor refuses work once the main thread has ended, while others trade on."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._jobs = SimpleQueue[Callable[[], None] | None]()
        self._closed = False
        Thread(target=self._work, name="tradeonce-journal", daemon=True).start()

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job

    async def call(self, function: Callable[..., _T], *args: object) -> _T:
        import trio

        if self._closed:
            raise sqlite3.ProgrammingError("the connection is closed")
        future, done, token = Future[_T](), trio.Event(), trio.lowlevel.current_trio_token()

        def job() -> None:
            try:
                future.set_result(function(self._connection, *args))
            except BaseException as error:
                future.set_exception(error)
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        self._jobs.put(job)
        await done.wait()
        return future.result()

    async def close(self) -> None:
        # A snapshot's readers share one connection, so it may be closed already.
        if not self._closed:
            try:
                await self.call(sqlite3.Connection.close)
            finally:
                self._closed = True
                self._jobs.put(None)
