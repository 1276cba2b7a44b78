"""The tables of a journal, which have the same shape in every database."""

from collections.abc import Mapping

from msgspec import Struct

FORMAT = 1


class Table(Struct, frozen=True):
    """The first `width` columns are the primary key. A row that comes again changes the `mutable` ones, or fails."""

    columns: dict[str, type]
    width: int = 1
    mutable: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return ", ".join(list(self.columns)[: self.width])

    @property
    def on_conflict(self) -> str:
        changes = ", ".join(f"{name} = excluded.{name}" for name in self.mutable)
        return changes and f"ON CONFLICT ({self.key}) DO UPDATE SET {changes}"


TABLES = {
    "intents": Table(
        {"number": int, "key": str, "symbol": str, "strategy": str, "owner": str, "state": str, "live": int}
        | {"body": str},
        mutable=("state", "live", "body"),
    ),
    "orders": Table({"client_id": str, "intent": int}),
    "broker_orders": Table({"broker_id": str, "intent": int}),
    "executions": Table({"broker_id": str, "id": str, "holding": str}, width=3),
    "external": Table(
        {"broker_id": str, "holding": str, "at": float, "live": int, "body": str},
        mutable=("holding", "at", "live", "body"),
    ),
    "facts": Table({"name": str, "body": str}, mutable=("body",)),
    "records": Table({"seq": int, "at": float, "intent": int, "key": str, "body": str}),
}

UNFILLED = "live = 0 AND state != 'filled'"
"""The intents that a person looks for by state. Their index costs an order that fills nothing."""

_INDEXES = (
    "CREATE UNIQUE INDEX intents_by_key ON intents (key)",
    "CREATE INDEX live_intents ON intents (number) WHERE live = 1",
    f"CREATE INDEX unfilled_intents ON intents (number, state) WHERE {UNFILLED}",
    "CREATE INDEX live_external ON external (broker_id) WHERE live = 1",
    "CREATE INDEX external_by_time ON external (at)",
    "CREATE INDEX records_by_intent ON records (intent)",
)


def definitions(types: Mapping[type, str], options: Mapping[str, str]) -> list[str]:
    """The statements that make the tables, given a database's names for the types and its options by table."""
    statements = []
    for name, table in TABLES.items():
        columns = ", ".join(f"{column} {types[kind]} NOT NULL" for column, kind in table.columns.items())
        statements.append(f"CREATE TABLE {name} ({columns}, PRIMARY KEY ({table.key})) {options.get(name, '')}")
    return [*statements, *_INDEXES]
