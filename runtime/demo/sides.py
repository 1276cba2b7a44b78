"""Runs each side against a broker of its own, arming each decision's fault just before the decision is made."""

import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, cast

import msgspec

from tradeonce.actors.errors import TradeonceError
from tradeonce.adapters.simulator import Broker, Request
from tradeonce.adapters.simulator.server import Server, serving
from tradeonce.demo import retry_loop
from tradeonce.demo.plan import HANG, KEY, PLAN, PRICES, SECRET, Belief, Decision
from tradeonce.demo.score import Score, score

Progress = Callable[[int, str], None]
"""Told how many decisions have been made, and what is going on."""

_SECONDS = {"late_arrival": 0.2, "throttled": 0.05}
_PATIENCE = 120


def with_retry_loop(progress: Progress) -> Score:
    with _broker() as server:
        return _score(server, retry_loop.trade(server.url, _armed(server, progress)))


def with_tradeonce(progress: Progress) -> Score:
    with _broker() as server, TemporaryDirectory(prefix="tradeonce-demo-") as folder:
        decisions, made = _armed(server, progress), []
        with _strategy(Path(folder), server.url) as strategy:

            def kill(request: Request) -> None:
                if request.fault == HANG:
                    strategy.process.kill()

            # The worst moment: the broker has the order, and the journal has no reply.
            with server.locked() as broker:
                broker.on_request = kill
            for decision in decisions:
                made.append(decision)
                if decision.fault == HANG:
                    strategy.ask(decision)
                    strategy.process.wait()
                    break
                strategy.tell(decision)
        progress(len(made), "killed; restarting")
        with _strategy(Path(folder), server.url) as strategy:
            for decision in made:
                strategy.tell(decision)
            for decision in decisions:
                strategy.tell(decision)
            progress(len(PLAN), "looking up an unanswered order")
            return _score(server, msgspec.json.decode(strategy.tell(None), type=Belief))


@contextmanager
def _broker() -> Iterator[Server]:
    with serving(Broker(seed=1, prices=PRICES, cash=10**7), key=KEY, secret=SECRET) as server:
        yield server


def _armed(server: Server, progress: Progress) -> Iterator[Decision]:
    for done, decision in enumerate(PLAN, 1):
        if decision.fault:
            with server.locked() as broker:
                broker.faults.next(decision.fault, seconds=_SECONDS.get(decision.fault))
        yield decision
        progress(done, "")


def _score(server: Server, belief: Belief) -> Score:
    with server.locked() as broker:
        return score(broker, belief)


class _Strategy:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self.process = process
        self._to, self._from = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
        self._log = log

    def ask(self, decision: Decision | None) -> bytes:
        """The answer, which is empty if the process has died."""
        with suppress(OSError):
            self._to.write((msgspec.json.encode(decision) if decision else b"") + b"\n")
        return self._from.readline()

    def tell(self, decision: Decision | None) -> bytes:
        if answer := self.ask(decision):
            return answer
        log = self._log.read_text(errors="replace")[-2000:]
        raise TradeonceError(f"the demo's strategy stopped with status {self.process.wait()}\n{log}")


@contextmanager
def _strategy(folder: Path, url: str) -> Iterator[_Strategy]:
    """In a session of its own, so that Ctrl-C reaches only us, and we end it before its folder goes."""
    command = [sys.executable, "-P", "-m", "tradeonce.demo.strategy", str(folder / "journal.db"), url]
    log, pipe = folder / "log", subprocess.PIPE
    with (
        log.open("wb") as errors,
        subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=errors, start_new_session=True) as process,
    ):
        watchdog = threading.Timer(_PATIENCE, process.kill)
        try:
            watchdog.start()
            yield _Strategy(process, log)
        finally:
            watchdog.cancel()
            process.kill()
            process.wait()
