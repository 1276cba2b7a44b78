"""Databases that hold a journal."""

import os

from tradeonce.actors.store import Store
from tradeonce.adapters.stores.sqlite import SqliteStore


def store_for(journal: str | os.PathLike[str]) -> Store:
    return SqliteStore(journal)
