"""Journals with a long history, and starting on them."""

import os
import sqlite3
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio

from bench.embedded import LIMITS, filled, intent, rest
from bench.harness import Figures, Stopwatch, check, in_parallel, resident
from bench.workload import MARKET, orders, resting
from tradeonce import Runtime
from tradeonce.adapters.paper import Paper

REAL = 1000

# A copy has other keys, numbers and IDs. The IDs of one journal, and of one broker, all begin alike.
_RENAMED = "replace(replace(replace({}, :key, :new_key), :ours, :new_ours), :theirs, :new_theirs)"
_NUMBERED = """'{"number":' || (number + :shift) || substr(body, instr(body, ','))"""
_COPIES = {
    "intents": f"number + :shift, {_RENAMED.format('key')}, symbol, strategy, owner, state, live, "
    + _RENAMED.format(_NUMBERED),
    "orders": f"{_RENAMED.format('client_id')}, intent + :shift",
    "broker_orders": f"{_RENAMED.format('broker_id')}, intent + :shift",
    "executions": f"{_RENAMED.format('broker_id')}, {_RENAMED.format('id')}, holding",
    "records": f"seq + :later, at, intent + :shift, {_RENAMED.format('key')}, {_RENAMED.format('body')}",
}


async def build(journal: str, finished: int, live: int) -> Figures:
    """Trade up to `REAL` intents, copy their rows to make up `finished`, then leave `live` ones resting."""
    paper, work = Paper(prices=MARKET), orders(min(finished, REAL))
    async with Runtime(journal, paper, limits=LIMITS) as rt:
        await in_parallel(partial(filled, rt), work, 64)
    if finished > REAL:
        _replicate(journal, finished // REAL)
    async with Runtime(journal, paper, limits=LIMITS) as rt:
        await rest(rt, resting(live))
        await rt.reconcile()
        [newest] = await rt.intents(limit=1)
    Path(f"{journal}.broker").write_bytes(paper.save())
    return {"finished": newest.number - live, "bytes": os.path.getsize(journal)}


def broker_of(journal: str) -> Paper:
    return Paper.load(Path(f"{journal}.broker").read_bytes())


def _replicate(journal: str, times: int) -> None:
    with closing(sqlite3.connect(journal)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -64000")
        for table in _COPIES:
            database.execute(f"CREATE TEMP TABLE real_{table} AS SELECT * FROM {table}")
        [(ours, theirs, last)] = database.execute(
            "SELECT (SELECT substr(client_id, 1, 6) FROM orders), (SELECT substr(broker_id, 1, 8) FROM broker_orders),"
            " (SELECT max(seq) FROM records)"
        )
        for copy in range(1, times):
            names = {"key": "order-", "ours": ours, "theirs": theirs, "shift": copy * REAL, "later": copy * last}
            names |= {"new_key": f"order{copy}-", "new_ours": f"{copy:06}", "new_theirs": f"{copy:08}"}
            for table, columns in _COPIES.items():
                database.execute(f"INSERT INTO {table} SELECT {columns} FROM real_{table}", names)
        database.commit()


async def start(journal: str, live: int) -> Figures:
    """Memory is read once the work that start-up leaves in the background has ended."""
    paper = broker_of(journal)
    placed = len(paper.broker.orders)
    # The first wait imports anyio's back end.
    await anyio.sleep(0)
    with Stopwatch() as watch:
        rt = await Runtime(journal, paper, limits=LIMITS).__aenter__()
    try:
        health = await rt.health()
        check("ready, live and alerts", (health.ready, health.live_intents, list(health.alerts)), (True, live, []))
        busy, began = True, time.process_time()
        while busy:
            before = time.process_time()
            await anyio.sleep(0.2)
            busy = time.process_time() - before > 0.004
        figures = {"ms": watch.seconds * 1000, "mb": resident() / 1e6, "later_cpu_s": time.process_time() - began}
        check("a repeat", (await rt.submit(intent(resting(1)[0]))).repeat, True)
        check("our positions", (await rt.book()).positions, paper.broker.positions)
    finally:
        await rt.__aexit__(None, None, None)
    check("the broker's orders", (len(paper.broker.orders), len(paper.broker.open_orders)), (placed, live))
    return figures
