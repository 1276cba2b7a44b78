"""One SQLite connection that never blocks the event loop, on either back end."""

import asyncio
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import aiosqlite
import anyio

from tradeonce.adapters.stores.sql import Row

_OPTIONS: dict[str, Any] = {"uri": True, "isolation_level": None, "check_same_thread": False}


class Connection(ABC):
    @abstractmethod
    async def run(self, sql: str, parameters: Row = ()) -> Sequence[Row]: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def define(self, name: str, function: Callable[[], None]) -> None:
        """Make an SQL function that has `function` run soon on the event loop."""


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
        self._connection = connection

    async def run(self, sql: str, parameters: Row = ()) -> Sequence[Row]:
        try:
            return list(await self._connection.execute_fetchall(sql, parameters))
        except ValueError as error:
            raise sqlite3.ProgrammingError(str(error)) from None

    async def close(self) -> None:
        await self._connection.close()

    async def define(self, name: str, function: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        await self._connection.create_function(name, 0, lambda: bool(loop.call_soon_threadsafe(function)))


class _OnWorkerThread(Connection):
    """aiosqlite needs asyncio."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._one_at_a_time = anyio.CapacityLimiter(1)

    async def run(self, sql: str, parameters: Row = ()) -> Sequence[Row]:
        return await anyio.to_thread.run_sync(self._fetch, sql, parameters, limiter=self._one_at_a_time)

    def _fetch(self, sql: str, parameters: Row) -> Sequence[Row]:
        return self._connection.execute(sql, parameters).fetchall()

    async def close(self) -> None:
        await anyio.to_thread.run_sync(self._connection.close, limiter=self._one_at_a_time)

    async def define(self, name: str, function: Callable[[], None]) -> None:
        import trio

        token = trio.lowlevel.current_trio_token()
        self._connection.create_function(name, 0, lambda: token.run_sync_soon(function))
