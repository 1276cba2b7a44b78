"""A DBOS workflow with one step, on SQLite, called in its own process with no HTTP."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from dbos import DBOS, SetWorkflowID

from bench.harness import Figures, Stopwatch, check, scratch
from bench.workload import Order, orders

_WARM_UP = 20
_placed = []


@DBOS.step()
def send(*terms: object) -> str:
    _placed.append(Order(*terms))
    return "filled"


@DBOS.workflow()
def trade(*terms: object) -> str:
    return send(*terms)


def _place(order: Order) -> None:
    with SetWorkflowID(order.key):
        check("the state", trade(*order), "filled")


def fill(count: int, callers: int) -> Figures:
    work = orders(_WARM_UP + count)
    with scratch() as folder, ThreadPoolExecutor(callers) as threads:
        # As durable as the rollback journal that it would use otherwise, and quicker.
        with closing(sqlite3.connect(folder / "dbos.db")) as database:
            database.execute("PRAGMA journal_mode = WAL")
        DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{folder}/dbos.db", "log_level": "ERROR"})
        DBOS.launch()
        list(threads.map(_place, work[:_WARM_UP]))
        with Stopwatch() as watch:
            list(threads.map(_place, work[_WARM_UP:]))
        DBOS.destroy()
    check("the venue's orders", sorted(_placed), sorted(work))
    return watch.rate(count)
