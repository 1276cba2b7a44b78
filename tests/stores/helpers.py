from contextlib import asynccontextmanager

from tests.rig import buy, settle
from tradeonce import Runtime
from tradeonce.adapters.stores import store_for


@asynccontextmanager
async def opened(journal, account=None):
    store = store_for(journal, account)
    try:
        await store.open()
        yield store
    finally:
        await store.close()


async def trade(journal, venue, *keys):
    async with Runtime(journal, venue) as rt:
        return [await settle(rt, buy(key, limit_price=90), timeout=60) for key in keys]


async def feed(journal):
    async with store_for(journal).reading() as store:
        return [event for entry in await store.entries(0, 10**6) for event in entry.events()]
