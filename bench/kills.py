"""Kill a trading process again and again, then judge what it did from the broker's records.

The process uses SQLite and the Alpaca wire. The broker does not refuse a reused client order ID, and now and then
loses a reply or an event. Each new process submits the last keys again, as a job runner would.
"""

import argparse
import logging
import multiprocessing
import random
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio

from bench import kill_worker as worker
from bench.kill_worker import Answer
from tradeonce import Runtime, Status
from tradeonce.adapters.simulator import Broker, Request
from tradeonce.adapters.simulator.server import Server, serving

MOMENTS = ("opening", "recovering", "submit", "cancel", "trading", "crowded")
KILLS_PER_ACCOUNT = 20
PATIENCE = 60
_ANSWERS = {"opening": (1, 1), "trading": (2, 200), "crowded": (200, 800)}
"""The least and most messages before a kill at that moment."""
_MOST_INTENTS = 20_000
_ENDED = ("filled", "cancelled", "denied", "satisfied", "expired")

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([worker.__name__])


class Life:
    """One worker process. `last_words` is the error that it stopped with."""

    def __init__(
        self, account: "Account", backend: str, callers: int, file_limit: int | None, settings: dict[str, float]
    ) -> None:
        self._answers = account.answers
        self._pipe, theirs = _processes.Pipe(duplex=False)
        first = max(max((answer.number for answer in account.answers), default=0) - 2 * account.callers, 0)
        account.callers = callers
        arguments = (theirs, account.journal, account.server.url, first, backend, callers, file_limit, settings)
        self.process = _processes.Process(target=worker.main, args=arguments)
        self.process.start()
        theirs.close()
        self.last_words = ""

    def listen(self, count: int = sys.maxsize) -> bool:
        """Take in so many messages. False if the process ended first."""
        for _ in range(count):
            if not self._pipe.poll(PATIENCE):
                raise TimeoutError(f"the worker said nothing for {PATIENCE} s")
            try:
                message = self._pipe.recv()
            except EOFError:
                self.process.join(PATIENCE)
                return False
            if isinstance(message, Answer):
                self._answers.append(message)
            elif message != "opening":
                self.last_words = message
        return True


class Account:
    """A broker, a journal, and every answer that a caller has been given."""

    def __init__(self, server: Server, journal: Path) -> None:
        self.server = server
        self.journal = journal
        self.answers: list[Answer] = []
        self.callers = 0
        """Of the last process."""

    @contextmanager
    def running(
        self, backend: str = "asyncio", callers: int = worker.CALLERS, file_limit: int | None = None, **settings: float
    ) -> Iterator[Life]:
        """Leaving the block kills the process, if it is still there."""
        life = Life(self, backend, callers, file_limit, settings)
        try:
            yield life
        finally:
            life.process.kill()
            life.listen()

    def kill(self, moment: str, rng: random.Random) -> None:
        """A kill on a request falls after the broker has received it and before it has answered."""
        callers = worker.CROWD if moment == "crowded" else worker.CALLERS
        left = rng.randint(1, 40 if moment == "submit" else 8)

        def strike(request: Request) -> None:
            nonlocal left
            left -= moment in (request.kind, "recovering")
            if left == 0:
                life.process.kill()

        with self.running(rng.choice(("asyncio", "trio")), callers) as life:
            if moment in _ANSWERS:
                life.listen(rng.randint(*_ANSWERS[moment]))
                time.sleep(rng.uniform(0, 0.04 if moment == "opening" else 0.005))
            else:
                with self.server.locked() as broker:
                    broker.on_request = strike
                give_up_at = time.monotonic() + PATIENCE
                while life.listen(1):
                    if time.monotonic() > give_up_at:
                        raise TimeoutError(f"no {moment} came in {PATIENCE} s; the last answer: {self.answers[-1]}")
                with self.server.locked() as broker:
                    broker.on_request = None
        if life.process.exitcode != -signal.SIGKILL:
            raise RuntimeError(f"the worker ended before it was killed: {life.last_words or life.process.exitcode}")

    def audit(self, patience: float = PATIENCE) -> list[str]:
        """Start once more in calm weather, and return every violation."""
        with self.server.locked() as broker:
            broker.faults.calm()
        return anyio.run(self._audit, time.monotonic() + patience)

    async def _audit(self, give_up_at: float) -> list[str]:
        async with worker.runtime(self.journal, self.server.url) as rt:
            while True:
                await rt.reconcile()
                statuses, book = await _statuses(rt), await rt.book()
                with self.server.locked() as broker:
                    lasting = [*traded_twice(broker), *_forgotten(self.answers, statuses)]
                    passing = list(_disagreements(broker, self.answers, statuses))
                    if book.positions != broker.positions:
                        passing.append(f"the broker holds {broker.positions} and the book {book.positions}")
                if book.halted:
                    lasting.append("the runtime has halted itself")
                if lasting or not passing or time.monotonic() > give_up_at:
                    return lasting + passing
                await anyio.sleep(0.1)


async def _statuses(rt: Runtime) -> dict[int, Status]:
    found, before = {}, None
    while page := await rt.intents(before=before, limit=1000):
        found |= {int(status.key): status for status in page}
        before = page[-1].number
    return found


def _by_number(broker: Broker) -> dict[int, list]:
    orders = defaultdict(list)
    for order in broker.orders:
        orders[worker.number_of(order)].append(order)
    return orders


def traded_twice(broker: Broker) -> Iterator[str]:
    for number, orders in _by_number(broker).items():
        if any(count > 1 for count in Counter(order.limit_price for order in orders).values()):
            yield f"key {number} was placed twice"
        if (total := sum(order.filled + order.remaining for order in orders)) > worker.intent(number).quantity:
            yield f"key {number} has traded or could trade {total}, more than it asked for"


def _forgotten(answers: list[Answer], statuses: dict[int, Status]) -> Iterator[str]:
    told = set()
    for call, number, state, filled, repeat in answers:
        status = statuses.get(number)
        if status is None or (call == "submit" and number in told and not repeat):
            yield f"key {number} was acknowledged, then forgotten"
        elif status.filled < filled or (state in _ENDED and status.state != state):
            yield f"key {number} was {state} with {filled}, and is now {status.state} with {status.filled}"
        elif call == "replace" and not (repeat or status.revision):
            yield f"the replacement of key {number} was acknowledged, then forgotten"
        told.add(number)


def _disagreements(broker: Broker, answers: list[Answer], statuses: dict[int, Status]) -> Iterator[str]:
    """What must be gone once the runtime has caught up."""
    orders, cancelled = _by_number(broker), {answer.number for answer in answers if answer.call == "cancel"}
    for number in orders.keys() - statuses.keys():
        yield f"the broker has an order for key {number}, which the journal lacks"
    for number, status in statuses.items():
        filled, working = (sum(getattr(one, name) for one in orders[number]) for name in ("filled", "remaining"))
        if status.state == "unknown":
            right = status.filled == filled and status.orders[-1].client_id not in broker.book.by_client_id
        else:
            right = (status.filled, status.reserved) == (filled, working)
        if not right or (working and number in cancelled):
            ours = f"{status.state} ({status.code}) with {status.filled} filled and {status.reserved} reserved"
            yield f"key {number} is {ours}; the broker has {filled} filled and {working} working"


@contextmanager
def account(folder: Path, seed: int) -> Iterator[Account]:
    prices = dict.fromkeys(map(worker.symbol, range(_MOST_INTENTS)), worker.PRICE)
    broker = Broker(seed=seed, prices=prices, partial_fills=0.3, fill_gap=0.02, rate_limit=(1_000_000, 60))
    broker.faults.rate(0.06, ["reply_lost", "error_after", "rejected"])
    broker.faults.rate(0.04, ["event_lost", "event_repeated"])
    with serving(broker) as server:
        yield Account(server, folder / "journal.db")


def run(kills: int, seed: int) -> tuple[Counter[str], list[str]]:
    """What was done, and the violations. The seed picks the moments; the machine's timing does the rest."""
    rng, counts, violations = random.Random(seed), Counter[str](), []
    for done in range(0, kills, KILLS_PER_ACCOUNT):
        with tempfile.TemporaryDirectory() as folder, account(Path(folder), rng.getrandbits(32)) as one:
            moments = [MOMENTS[kill % len(MOMENTS)] for kill in range(done, min(done + KILLS_PER_ACCOUNT, kills))]
            for moment in rng.sample(moments, len(moments)):
                one.kill(moment, rng)
            violations += one.audit()
            with one.server.locked() as broker:
                counts.update(kills=len(moments), orders=len(broker.orders), executions=len(broker.executions))
            counts["repeated keys"] += sum(answer.repeat for answer in one.answers if answer.call == "submit")
        print(f"{counts['kills']} of {kills} kills, {len(violations)} violations", file=sys.stderr)
    return counts, violations


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options, began = parser.parse_args(), time.monotonic()
    if options.kills < 1:
        parser.error("--kills must be at least 1")
    logging.disable(logging.WARNING)
    counts, violations = run(options.kills, options.seed)
    figures = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    print(*violations, f"{figures}, {len(violations)} violations, {time.monotonic() - began:.0f} s", sep="\n")
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
