"""Large jobs and commands. Each takes a count and returns its timings."""

import compileall
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial

import anyio
import httpx

from bench import history
from bench.daemon import TOKEN, serving, stored_broker
from bench.embedded import LIMITS, check_broker, rest, running
from bench.harness import ROOT, check, scratch
from bench.tour import Timings, replay
from bench.workload import MARKET, orders, resting
from tradeonce import Client, Runtime
from tradeonce.adapters.paper import Paper

_TIMES = 5


async def _python(*arguments: object, url: str = "") -> str:
    settings = {name: value for name, value in os.environ.items() if not name.startswith("TRADEONCE_")}
    settings |= {"TRADEONCE_URL": url, "TRADEONCE_TOKEN": TOKEN} if url else {}
    command = [sys.executable, *map(str, arguments)]
    done = await anyio.run_process(command, env=settings, stdin=subprocess.DEVNULL, check=False)
    check(f"the exit code of {command[1:]} ({done.stderr.decode()[-500:]})", done.returncode, 0)
    return done.stdout.decode()


_cli = partial(_python, "-m", "tradeonce")


async def reconcile(count: int) -> Timings:
    paper, timings = Paper(), Timings()
    async with running(paper) as rt:
        # With the stream lost, a pass is the only way to hear of them.
        paper.broker.faults.rate(1, "event_lost")
        for order in orders(count, seed=count):
            paper.broker.trade(order.symbol, "buy", order.quantity, order.price)
        with timings.of("Reconcile someone else's executions", count):
            check("a complete pass", (await rt.reconcile()).complete, True)
    return timings


async def cancel_all(count: int) -> Timings:
    paper, timings, left = Paper(prices=MARKET), Timings(), resting(count)
    async with running(paper) as rt:
        await rest(rt, left)
        with timings.of("Reconcile resting orders", count):
            check("a complete pass", (await rt.reconcile()).complete, True)
        with timings.of("Cancel all", count):
            await rt.cancel_all()
            while (await rt.health()).live_intents:
                await anyio.sleep(0.005)
    check_broker(paper.broker, [], cancelled=left)
    return timings


async def basket(count: int) -> Timings:
    timings, work = Timings(), orders(count, seed=count)
    with scratch() as folder:
        file = folder / "basket.csv"
        lines = (f"{one.key},{one.symbol},buy,{one.quantity},{one.price}\n" for one in work)
        file.write_text("key,symbol,side,quantity,limit_price\n" + "".join(lines))
        with timings.of("`tradeonce basket --check`, rows", count):
            await _cli("basket", file, "--check")
        with serving(folder, {}) as daemon, timings.of("`tradeonce basket`, rows", count):
            printed = await _cli("basket", file, "--key", "basket", url=daemon.url)
        # The daemon would finish the rest as it stops, after the clock has.
        check("the legs when the command ended", printed.splitlines()[-2], f"{count} filled")
        check_broker(await stored_broker(folder), work)
    return timings


@asynccontextmanager
async def _with_history(count: int) -> AsyncIterator[tuple[Runtime, str, int]]:
    """A runtime that serves the API, its journal, and the count of its intents, of which a hundredth are live."""
    with scratch() as folder:
        journal, live = str(folder / "bench.db"), max(count // 100, 1)
        built = await history.build(journal, count, live)
        async with Runtime(journal, history.broker_of(journal), limits=LIMITS, listen="127.0.0.1:0", token=TOKEN) as rt:
            yield rt, journal, built["finished"] + live


async def queries(count: int) -> Timings:
    """What a console asks over HTTP. Each figure is for one request."""
    timings = Timings()
    async with _with_history(count) as (served, _, total), Client(served.url, token=TOKEN) as rt:
        http = httpx.AsyncClient(base_url=served.url, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False)

        async def metrics() -> None:
            (await http.get("/metrics")).raise_for_status()

        async def listed(wanted: int, **where: object) -> None:
            check(f"the intents listed for {where}", len(await rt.intents(**where)), min(wanted, 100))

        asked = {
            "The newest 100": partial(listed, total),
            "The live ones": partial(listed, (await rt.health()).live_intents, state=("pending", "working", "unknown")),
            "A state that none has": partial(listed, 0, state="rejected"),
            "A symbol that none has": partial(listed, 0, symbol="NONE"),
            "A search for the oldest key": partial(listed, 1, search="order-0"),
            "An old key's history": partial(rt.history, "order-0"),
            "The book": rt.book,
            "The metrics": metrics,
        }
        async with http:
            for what, ask in asked.items():
                await ask()
                await timings.each(what, lambda _, ask=ask: ask(), range(_TIMES))
    return Timings(
        {
            f"{what}, over HTTP, by intents kept": (total, wall / _TIMES, cpu / _TIMES)
            for what, (_, wall, cpu) in timings.items()
        }
    )


async def export(count: int) -> Timings:
    timings = Timings()
    async with _with_history(count) as (rt, journal, total):
        last = (await rt.health()).seq
        with timings.of("Replay events, embedded", last):
            await replay(rt, last)
        for how, options in (("through the API", ()), ("from the journal", ("--journal", journal))):
            for what, rows in (("intents", total), ("events", last)):
                with timings.of(f"`tradeonce export {what}`, {how}", rows):
                    text = await _cli("export", what, *options, url=rt.url)
                check("rows exported", text.count("\n") - 1, rows)
        with timings.of("`tradeonce backup`, intents", total):
            await _cli("backup", "--journal", journal, f"{journal}.copy")
    return timings


async def commands(count: int) -> Timings:
    """Whole processes, from start to exit. They have no size, so the count is 1."""
    # An installed package has its bytecode. A checkout may not, and PYTHONDONTWRITEBYTECODE keeps it so.
    for package in ("actors", "adapters", "runtime"):
        compileall.compile_dir(ROOT / package, quiet=1)
    timings = Timings()
    with scratch() as folder:
        for code in ("pass", "import tradeonce", "from tradeonce import Runtime", "from tradeonce import Client"):
            with timings.of(f"`python -c '{code}'`", count):
                await _python("-c", code)
        with timings.of("`tradeonce --help`", count):
            await _cli("--help")
        with ExitStack() as stack:
            with timings.of("`tradeonce serve`, until it listens", count):
                daemon = stack.enter_context(serving(folder, {}))
            with timings.of("`tradeonce submit`, until filled", count):
                await _cli("submit", "buy", 1, "AAPL", "--limit", 187, "--key", "one", url=daemon.url)
            for command in ("status one", "explain one", "list", "book"):
                with timings.of(f"`tradeonce {command.split()[0]}`", count):
                    await _cli(*command.split(), url=daemon.url)
        check("the broker's positions", (await stored_broker(folder)).positions, {"AAPL": 1})
    return timings
