"""One PostgreSQL connection on either back end, on which every wait is bounded.

psycopg's own async connection needs asyncio, so anyio drives its libpq layer. Statements go by the simple protocol: the
server starts on one only when it has all of it, and then commits without waiting for us. So a process that freezes, or
a link that is cut, never leaves a lock held.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import anyio
import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo
from psycopg.pq.abc import PGconn, PGresult

from tradeonce.actors.errors import JournalError
from tradeonce.adapters.stores.nul import hide_nul, show_nul
from tradeonce.adapters.stores.postgres.address import Address
from tradeonce.adapters.stores.sql import JournalUnreachable, Row

LONGEST_STATEMENT = 30

_SESSION = f"""SET statement_timeout = '{LONGEST_STATEMENT}s'; SET default_transaction_isolation = 'read committed';
    SET extra_float_digits = 3; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET client_min_messages = error; SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2;
    SET tcp_keepalives_count = 5; SET tcp_user_timeout = 20000"""
_PASSING = ("08", "40", "57", "53300", "55P03", "25006")
"""SQLSTATEs of a lost link, a lost race, a shutdown, too many connections, a busy lock and a demoted server."""
_REFUSALS = re.compile(r"authentication failed|no password supplied|does not exist|pg_hba\.conf|permission denied")
_READERS: dict[int, Callable[[bytes], Any]] = {16: b"t".__eq__, 20: int, 23: int, 701: float}


def _text(value: bytes) -> str:
    return show_nul(value.decode())


class Link:
    """It connects when first used, and again after a failure."""

    def __init__(self, address: Address, *, reconnects: bool = True) -> None:
        self._address = address
        self._setup = f"{_SESSION}; SET search_path = {address.schema}"
        self._reconnects = reconnects
        self._connection: psycopg.Connection[Any] | None = None
        self._turn = anyio.Lock(fast_acquire=True)
        self._running: anyio.CancelScope | None = None
        self._closed = False

    async def run(self, sql: str, parameters: Row = (), timeout: float = LONGEST_STATEMENT + 5) -> Sequence[Row]:
        """The last statement's rows. After `JournalUnreachable`, the statements may or may not have been committed."""
        why = f"no answer in {timeout:.1f} s"
        with anyio.move_on_after(timeout) as scope:
            async with self._turn:
                self._running = scope
                try:
                    if not self._closed:
                        connection = self._connection.pgconn if self._connection else await self._connect()
                        return self._rows(await _exchange(connection, _filled(connection, sql, parameters)))
                except psycopg.Error as error:
                    self._drop()
                    why = " ".join(str(error).split())
                    if _REFUSALS.search(why):
                        raise JournalError(f"the database of the journal {self._address} refused us: {why}") from None
                except BaseException:
                    self._drop()
                    raise
                finally:
                    self._running = None
                    if self._closed:
                        self._drop()
        raise JournalUnreachable(f"the journal {self._address} cannot be reached: {'closed' if self._closed else why}")

    async def prepare(self, sql: str, timeout: float) -> None:
        """Run this now, and on every later connection."""
        await self.run(sql, timeout=timeout)
        self._setup += f"; {sql}"

    async def _connect(self) -> PGconn:
        # On a thread, because libpq blocks while it looks up the host's name.
        connection: psycopg.Connection[Any] = await anyio.to_thread.run_sync(
            psycopg.Connection.connect,
            make_conninfo("", **self._address.parameters),
            abandon_on_cancel=True,
            limiter=anyio.CapacityLimiter(1),
        )
        self._connection = connection
        self._rows(await _exchange(connection.pgconn, self._setup.encode()))
        return connection.pgconn

    def _rows(self, result: PGresult) -> Sequence[Row]:
        if result.status == pq.ExecStatus.FATAL_ERROR:
            state = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08").decode()
            why = (result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or b"link lost").decode(errors="replace")
            kind = JournalUnreachable if state.startswith(_PASSING) else JournalError
            raise kind(f"the journal {self._address} cannot be used: {why}")
        readers = list(enumerate(_READERS.get(result.ftype(column), _text) for column in range(result.nfields)))
        return [
            tuple(None if (value := result.get_value(row, column)) is None else read(value) for column, read in readers)
            for row in range(result.ntuples)
        ]

    def _drop(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
            self._closed = self._closed or not self._reconnects

    def close(self) -> None:
        self._closed = True
        if self._running is not None:
            self._running.cancel()
        else:
            self._drop()


def _filled(connection: PGconn, sql: str, parameters: Row) -> bytes:
    """Put each parameter, quoted by libpq, in place of its `?`. Bytes are JSON."""

    def literal(value: Any) -> bytes:
        if isinstance(value, bytes):
            return pq.Escaping(connection).escape_literal(value)
        if isinstance(value, str):
            return literal(hide_nul(value).encode()) + b' COLLATE "C"'
        if isinstance(value, list):
            return b"ARRAY[" + b",".join(map(literal, value)) + b"]::text[]"
        return b"'%a'::float8" % value if isinstance(value, float) else b"(%d)" % value

    first, *pieces = sql.encode().split(b"?")
    return b"".join([first, *(literal(value) + piece for value, piece in zip(parameters, pieces, strict=True))])


async def _exchange(connection: PGconn, sql: bytes) -> PGresult:
    """The result that failed, or else the last."""
    connection.send_query(sql)
    while connection.flush():
        await _ready(anyio.wait_writable, connection)
    results: list[PGresult] = []
    while True:
        while connection.is_busy():
            await _ready(anyio.wait_readable, connection)
        if (result := connection.get_result()) is None:
            return next((one for one in results if one.status == pq.ExecStatus.FATAL_ERROR), results[-1])
        results.append(result)


async def _ready(wait: Callable[[int], Awaitable[None]], connection: PGconn) -> None:
    await wait(connection.socket)
    connection.consume_input()
