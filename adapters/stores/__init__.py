"""Databases that hold a journal."""

import os
import re
from collections.abc import Collection

from tradeonce.actors.errors import JournalError
from tradeonce.adapters.stores.sql import JournalUnreachable, SqlStore

__all__ = ["JournalUnreachable", "is_url", "store_for"]


def is_url(journal: str | os.PathLike[str]) -> bool:
    return re.match(r"\s*[A-Za-z][\w+:]+:/", os.fspath(journal)) is not None


def store_for(journal: str | os.PathLike[str], account: str | None = None, beside: Collection[str] = ()) -> SqlStore:
    """A file is SQLite. A daemon gives `account`: it names a PostgreSQL journal, which daemons then share out.

    `beside` are the other accounts in its config, which are not this one under an old name.
    """
    if not is_url(journal):
        from tradeonce.adapters.stores.sqlite import SqliteStore

        return SqliteStore(journal)
    url = os.fspath(journal).strip()
    if not url.startswith(("postgresql://", "postgres://")):
        raise JournalError("a journal is the path of a file, or a URL given as text that starts with postgresql://")
    try:
        from tradeonce.adapters.stores.postgres.address import read_url
        from tradeonce.adapters.stores.postgres.store import PostgresStore
    except ImportError as error:
        raise JournalError(f"a PostgreSQL journal needs `pip install 'tradeonce[postgres]'` ({error})") from None
    return PostgresStore(read_url(url, account or "main"), account is not None, beside)
