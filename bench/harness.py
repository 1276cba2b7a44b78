"""One measurement in a process of its own: python -m bench.harness MODULE:FUNCTION '{"count": 1000}'"""

import cProfile
import inspect
import json
import os
import pstats
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name

import anyio
import psutil
import uvloop

ROOT = Path(__file__).parent.parent
PROFILE = "BENCH_PROFILE"
_PATIENCE = 900

Figures = dict[str, float]


class WrongRun(Exception):
    pass


def fresh(function: str, **arguments: object) -> Figures:
    """Call a function of this package in a new process, on uvloop if it is a coroutine."""
    command = [sys.executable, "-m", "bench.harness", function, json.dumps(arguments)]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, timeout=_PATIENCE)
    if done.returncode:
        raise WrongRun(f"{function} {command[-1]} exited with {done.returncode}")
    return json.loads(done.stdout.splitlines()[-1])


def check(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongRun(f"{what}: found {found!r:.300}, wanted {wanted!r:.300}")


@contextmanager
def scratch() -> Iterator[Path]:
    """Beside the code, because the system's temporary folder may be in memory."""
    with tempfile.TemporaryDirectory(dir=ROOT / "bench", prefix=".run-") as folder:
        yield Path(folder)


def _cpu() -> float:
    return time.process_time() + sum(os.times()[2:4])


class Stopwatch:
    """Wall time, and the CPU time of this process and of the children that end meanwhile."""

    def __init__(self, what: str = "") -> None:
        self._what = what

    def __enter__(self) -> "Stopwatch":
        self._profile = cProfile.Profile() if os.environ.get(PROFILE) else None
        if self._profile:
            self._profile.enable()
        self._began = time.perf_counter(), _cpu()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds, self.cpu = time.perf_counter() - self._began[0], _cpu() - self._began[1]
        if self._profile:
            print(self._what, file=sys.stderr)
            pstats.Stats(self._profile, stream=sys.stderr).sort_stats("tottime").print_stats(40)

    def rate(self, count: int) -> Figures:
        return {"rate": count / self.seconds, "cpu_us": self.cpu / count * 1e6}


async def in_parallel(call: Callable[..., Awaitable[object]], work: Iterable[object], callers: int) -> None:
    """Each caller takes the next piece of work when it has finished its last."""
    rest = iter(work)

    async def caller() -> None:
        for one in rest:
            await call(one)

    async with anyio.create_task_group() as tasks:
        for _ in range(callers):
            tasks.start_soon(caller)


def percentiles(seconds: Sequence[float], prefix: str = "") -> Figures:
    """In milliseconds. Empty if there is no sample."""
    ordered = sorted(seconds)
    return {f"{prefix}p{rank}": ordered[len(ordered) * rank // 100] * 1000 for rank in (50, 99) if ordered}


def resident() -> int:
    return psutil.Process().memory_info().rss


def scaled(count: int, size: float) -> int:
    return max(round(count * size), 1)


def _main(function: str, arguments: str = "{}") -> None:
    result = resolve_name(f"bench.{function}")(**json.loads(arguments))
    print(json.dumps(uvloop.run(result) if inspect.iscoroutine(result) else result))


if __name__ == "__main__":
    _main(*sys.argv[1:])
