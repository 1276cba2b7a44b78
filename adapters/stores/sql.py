"""What every SQL journal shares: how a batch becomes rows, and every read."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from itertools import takewhile
from typing import Any, Self, TypeVar

import anyio
import msgspec
from msgspec.structs import replace

from tradeonce.actors.errors import JournalError
from tradeonce.actors.progress import Progress
from tradeonce.actors.records import Attempt, Entry, Record, Reply
from tradeonce.actors.states import LIVE_INTENTS
from tradeonce.actors.store import Batch, ExecutionKey, ExternalOrder, Filter, Recovery, Store
from tradeonce.adapters.stores.nul import hide_nul
from tradeonce.adapters.stores.schema import FORMAT, UNFILLED

Row = Sequence[Any]
Tables = Mapping[str, Sequence[Row]]

MOVED = "moved"
"""The fact that retires a journal. It names the one that took its place."""

_T = TypeVar("_T")
_encode = msgspec.json.Encoder().encode
_PROGRESS = msgspec.json.Decoder(Progress)
_EXTERNAL = msgspec.json.Decoder(ExternalOrder)
_RECORDS = msgspec.json.Decoder(list[Record])
_ENTRY = "SELECT seq, at, intent, key, body FROM records"
_PRUNE_PAGE = 200


class JournalUnreachable(JournalError):
    """The database did not answer. Trying again may succeed."""

    code = "journal_unreachable"


def rows(batch: Batch) -> dict[str, list[Row]]:
    """A batch by table, each row in its table's column order. The `gone_` entries are keys to delete."""
    return {
        "intents": [
            (
                number,
                one.intent.key,
                one.intent.symbol,
                one.intent.strategy or "",
                one.owner or "",
                str(one.state),
                int(one.state in LIVE_INTENTS),
                _encode(one).decode(),
            )
            for number, one in batch.intents.items()
        ],
        "orders": list(batch.client_ids),
        "broker_orders": list(batch.broker_ids),
        "executions": list(batch.executions),
        "external": [
            (name, one.holding, one.updated_at, int(one.live), _encode(one).decode())
            for name, one in batch.external.items()
            if one is not None
        ],
        "gone_external": [(name,) for name, one in batch.external.items() if one is None],
        "facts": [(name, body) for name, body in batch.facts.items() if body is not None],
        "gone_facts": [(name,) for name, body in batch.facts.items() if body is None],
        "records": [
            (one.seq, one.at, one.number, one.key or "", _encode(one.records).decode()) for one in batch.entries
        ],
    }


class SqlStore(Store):
    """`str` of a store names the journal, without any password."""

    among: str
    """SQL that tests a text column against one parameter, made by `array`."""

    def array(self, values: Collection[str]) -> object:
        return _encode(sorted(map(hide_nul, values))).decode()

    @abstractmethod
    async def acquire(self) -> None:
        """Become the only writer, even of a retired journal."""

    @abstractmethod
    async def write(self, tables: Tables) -> None:
        """Commit what `rows` gives, and under `pruned`, sequence numbers with new bodies. Writes take turns."""

    @abstractmethod
    async def exists(self) -> bool: ...

    @abstractmethod
    async def open_snapshot(self) -> None:
        """Open for reading only, beside any writer. Every read sees the same moment."""

    @abstractmethod
    async def damage(self) -> list[str]:
        """What the database itself finds wrong with an open snapshot."""

    @abstractmethod
    async def sync_seconds(self) -> float:
        """How long a small durable write takes. The journal is not changed."""

    @abstractmethod
    def staging(self) -> AbstractAsyncContextManager["SqlStore"]:
        """A scratch journal beside this one. It is removed at the end unless installed."""

    @abstractmethod
    async def install(self, staged: Self) -> str | None:
        """Put a closed scratch journal in this one's place, unless it is in use, and name where the old one is kept."""

    @abstractmethod
    async def query(self, sql: str, parameters: Row = (), *, urgent: bool = False) -> Sequence[Row]:
        """Read with `?` placeholders. An urgent read must not wait behind a listing."""

    async def open(self) -> None:
        await self.acquire()
        if moved := await self.moved_to():
            raise JournalError(f"the journal {self} was migrated and may not trade again: use {moved}")

    async def moved_to(self) -> str | None:
        found = await self.query("SELECT body FROM facts WHERE name = ?", [MOVED], urgent=True)
        return msgspec.json.decode(found[0][0], type=str) if found else None

    def check_format(self, version: int) -> None:
        if version > FORMAT:
            raise JournalError(f"{self} has format version {version}, newer than this tradeonce's {FORMAT}; upgrade it")

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[Self]:
        try:
            if not await self.exists():
                raise JournalError(f"there is no journal at {self}")
            await self.open_snapshot()
            yield self
        finally:
            await self.close()

    async def commit(self, batch: Batch) -> None:
        await self.write(rows(batch))

    async def prune(self, before: float, after: int) -> int:
        old = list(takewhile(lambda entry: entry.at < before, await self.entries(after, _PRUNE_PAGE)))
        pruned = [
            (entry.seq, _encode(bare).decode())
            for entry in old
            if (bare := [_without_body(record) for record in entry.records]) != entry.records
        ]
        if pruned:
            with anyio.CancelScope(shield=True):
                await self.write({"pruned": pruned})
        return old[-1].seq if old else after

    async def recover(self) -> Recovery:
        facts = await self.query("SELECT name, body FROM facts")
        intents = await self.query("SELECT body FROM intents WHERE live = 1 ORDER BY number")
        external = await self.query("SELECT body FROM external WHERE live = 1")
        number = await self.query("SELECT max(number) FROM intents")
        last = await self.query("SELECT seq, at FROM records ORDER BY seq DESC LIMIT 1") or [(0, 0.0)]
        return Recovery(
            {row[0]: row[1] for row in facts},
            _bodies(_PROGRESS, intents),
            _bodies(_EXTERNAL, external),
            number[0][0] or 0,
            last[0][0],
            last[0][1],
        )

    async def find(
        self, *, keys: Collection[str] = (), client_ids: Collection[str] = (), broker_ids: Collection[str] = ()
    ) -> tuple[list[Progress], list[ExternalOrder]]:
        if not client_ids and not broker_ids:
            found = await self.query(
                f"SELECT body FROM intents WHERE key {self.among}", [self.array(keys)], urgent=True
            )
            return _bodies(_PROGRESS, found), []
        found = await self.query(
            f"""SELECT body, 1 FROM intents WHERE number IN (
                    SELECT number FROM intents WHERE key {self.among}
                    UNION SELECT intent FROM orders WHERE client_id {self.among}
                    UNION SELECT intent FROM broker_orders WHERE broker_id {self.among})
                UNION ALL SELECT body, 0 FROM external WHERE broker_id {self.among}""",
            [self.array(keys), self.array(client_ids), self.array(broker_ids), self.array(broker_ids)],
            urgent=True,
        )
        ours, others = [row for row in found if row[1]], [row for row in found if not row[1]]
        return _bodies(_PROGRESS, ours), _bodies(_EXTERNAL, others)

    async def seen(self, executions: Sequence[ExecutionKey]) -> set[ExecutionKey]:
        sql = f"SELECT broker_id, id, holding FROM executions WHERE broker_id {self.among}"
        found = await self.query(sql, [self.array({key[0] for key in executions})], urgent=True)
        return {(row[0], row[1], row[2]) for row in found}

    async def owned(self, broker_ids: Collection[str]) -> set[str]:
        sql = f"SELECT broker_id FROM broker_orders WHERE broker_id {self.among}"
        return {row[0] for row in await self.query(sql, [self.array(broker_ids)], urgent=True)}

    async def keys(self, after: str, limit: int) -> list[str]:
        # In this order they come from their index, which is a fortieth the size of the table.
        found = await self.query("SELECT key FROM intents WHERE key > ? ORDER BY key LIMIT ?", [after, limit])
        return [row[0] for row in found]

    async def intents(self, where: Filter) -> list[Progress]:
        tests: list[tuple[str, object]] = [
            (f"state {self.among}", self.array(where.states) if where.states else None),
            ("symbol = ?", where.symbol),
            ("strategy = ?", where.strategy),
            ("owner = ?", where.owner),
            ("number < ?", where.before),
            ("lower(key || ' ' || symbol || ' ' || strategy) LIKE lower(?) ESCAPE '!'", _containing(where.search)),
        ]
        tests = [(test, value) for test, value in tests if value is not None]
        sql = f"SELECT body FROM intents WHERE {' AND '.join([_indexed(where.states), *(test for test, _ in tests)])}"
        found = await self.query(f"{sql} ORDER BY number DESC LIMIT ?", [*(value for _, value in tests), where.limit])
        return _bodies(_PROGRESS, found)

    async def external(self, *, holding: str | None = None, since: float = 0.0, limit: int) -> list[ExternalOrder]:
        test, values = ("", []) if holding is None else ("AND holding = ?", [holding])
        sql = f"SELECT body FROM external WHERE at >= ? {test} ORDER BY at DESC LIMIT ?"
        return _bodies(_EXTERNAL, await self.query(sql, [since, *values, limit], urgent=holding is not None))

    async def history(self, number: int) -> list[Entry]:
        return _entries(await self.query(f"{_ENTRY} WHERE intent = ? ORDER BY seq", [number]))

    async def entries(self, after: int, limit: int) -> list[Entry]:
        return _entries(await self.query(f"{_ENTRY} WHERE seq > ? ORDER BY seq LIMIT ?", [after, limit]))


def _indexed(states: Collection[str]) -> str:
    """A test that these states imply, in the words of the partial index that serves it."""
    if states and LIVE_INTENTS.issuperset(states):
        return "live = 1"
    return UNFILLED if states and LIVE_INTENTS.isdisjoint(states) and "filled" not in states else "1 = 1"


def _without_body(record: Record) -> Record:
    if isinstance(record, Attempt):
        return replace(record, request="")
    return replace(record, reply="") if isinstance(record, Reply) else record


def _containing(text: str | None) -> str | None:
    return (text and "%" + text.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%") or None


def _bodies(decoder: msgspec.json.Decoder[_T], found: Sequence[Row], column: int = 0) -> list[_T]:
    try:
        return [decoder.decode(row[column]) for row in found]
    except (msgspec.DecodeError, TypeError) as error:
        raise JournalError(f"the journal is damaged: a row cannot be read: {error}") from None


def _entries(found: Sequence[Row]) -> list[Entry]:
    records = _bodies(_RECORDS, found, 4)
    return [Entry(row[0], row[1], row[2], row[3] or None, body) for row, body in zip(found, records, strict=True)]
