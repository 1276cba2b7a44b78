"""What every SQL journal shares: how a batch becomes rows, and every read."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

import msgspec

from tradeonce.actors.errors import JournalError
from tradeonce.actors.progress import Progress
from tradeonce.actors.records import Entry, Record
from tradeonce.actors.states import LIVE_INTENTS
from tradeonce.actors.store import Batch, ExecutionKey, ExternalOrder, Filter, Recovery, Store

FORMAT = 1

Row = Sequence[Any]

_T = TypeVar("_T")
_encode = msgspec.json.Encoder().encode
_PROGRESS = msgspec.json.Decoder(Progress)
_EXTERNAL = msgspec.json.Decoder(ExternalOrder)
_RECORDS = msgspec.json.Decoder(list[Record])
_ENTRY = "SELECT seq, at, intent, key, body FROM records"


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
    among: str
    """SQL that tests a text column against one parameter, a JSON array."""

    @abstractmethod
    async def query(self, sql: str, parameters: Row = (), *, urgent: bool = False) -> Sequence[Row]:
        """Read with `?` placeholders. An urgent read must not wait behind a listing."""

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
            found = await self.query(f"SELECT body FROM intents WHERE key {self.among}", [_array(keys)], urgent=True)
            return _bodies(_PROGRESS, found), []
        found = await self.query(
            f"""SELECT body, 1 FROM intents WHERE number IN (
                    SELECT number FROM intents WHERE key {self.among}
                    UNION SELECT intent FROM orders WHERE client_id {self.among}
                    UNION SELECT intent FROM broker_orders WHERE broker_id {self.among})
                UNION ALL SELECT body, 0 FROM external WHERE broker_id {self.among}""",
            [_array(keys), _array(client_ids), _array(broker_ids), _array(broker_ids)],
            urgent=True,
        )
        ours, others = [row for row in found if row[1]], [row for row in found if not row[1]]
        return _bodies(_PROGRESS, ours), _bodies(_EXTERNAL, others)

    async def seen(self, executions: Sequence[ExecutionKey]) -> set[ExecutionKey]:
        sql = f"SELECT broker_id, id, holding FROM executions WHERE broker_id {self.among}"
        found = await self.query(sql, [_array({key[0] for key in executions})], urgent=True)
        return {(row[0], row[1], row[2]) for row in found}

    async def keys(self, after: int, limit: int) -> list[tuple[int, str]]:
        found = await self.query(
            "SELECT number, key FROM intents WHERE number > ? ORDER BY number LIMIT ?", [after, limit]
        )
        return [(row[0], row[1]) for row in found]

    async def intents(self, where: Filter) -> list[Progress]:
        tests: list[tuple[str, object]] = [
            (f"state {self.among}", _array(where.states) if where.states else None),
            ("symbol = ?", where.symbol),
            ("strategy = ?", where.strategy),
            ("owner = ?", where.owner),
            ("number < ?", where.before),
            ("lower(key || ' ' || symbol || ' ' || strategy) LIKE lower(?) ESCAPE '!'", _containing(where.search)),
        ]
        tests = [(test, value) for test, value in tests if value is not None]
        live = "live = 1" if where.states and LIVE_INTENTS.issuperset(where.states) else "1 = 1"
        sql = f"SELECT body FROM intents WHERE {' AND '.join([live, *(test for test, _ in tests)])}"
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


def _array(values: Collection[str]) -> str:
    return _encode(sorted(values)).decode()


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
