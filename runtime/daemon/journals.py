"""The SQLite journal of an account whose config names none."""

from collections.abc import Collection
from contextlib import suppress

import msgspec

from tradeonce.actors.errors import JournalError
from tradeonce.actors.identity import Identity
from tradeonce.adapters.stores.sqlite import SqliteStore


class DefaultJournal(SqliteStore):
    """Its file's name follows the account's, so a new one may only mean that the account was renamed.

    `shared_with` are the journals of accounts that the config puts on the same broker account on purpose.
    """

    def __init__(self, path: str, shared_with: Collection[str]) -> None:
        super().__init__(path)
        self._shared_with = shared_with

    async def check_new(self, account: str) -> None:
        # Paper accounts all have one ID, and a new journal gets a new broker.
        if account.startswith("paper "):
            return
        folder, known = self.path.parent, {self.path, *(SqliteStore(path).path for path in self._shared_with)}
        for path in sorted({*folder.glob("*.db"), *(lock.with_suffix("") for lock in folder.glob("*.lock"))}):
            if path.is_file() and (other := SqliteStore(path)).path not in known and await _is_of(other, account):
                raise JournalError(
                    f"the journal {self} is new, but this broker account already has one, so its keys would trade "
                    f'again: give the account journal = "{path.name}" to carry on with it, '
                    f'or journal = "{self.path.name}" to start afresh'
                )


async def _is_of(store: SqliteStore, account: str) -> bool:
    with suppress(JournalError, msgspec.DecodeError):
        async with store.reading():
            found = await store.query("SELECT body FROM facts WHERE name = 'identity'")
            return bool(found) and msgspec.json.decode(found[0][0], type=Identity).belongs_to(account)
    return False
