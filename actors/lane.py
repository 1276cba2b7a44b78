"""A queue of requests of one kind, and the few tasks that make them."""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from tradeonce.actors.mailroom import Mailroom, Timer

_Job = TypeVar("_Job")


class _Worker:
    __slots__ = ("began", "scope")

    def __init__(self) -> None:
        self.scope = anyio.CancelScope()
        self.began: float | None = None


class Lane(Generic[_Job]):
    """Tasks and their cancel scopes outlive a request, and one timer watches them all, because both cost more than
    the rest of an order's work."""

    def __init__(
        self,
        tasks: TaskGroup,
        mailroom: Mailroom,
        width: int,
        timeout: float,
        work: Callable[[_Job], Awaitable[None]],
        timed_out: Callable[[_Job], None],
    ) -> None:
        self._tasks = tasks
        self._mailroom = mailroom
        self._width = width
        self._timeout = timeout
        self._work = work
        self._timed_out = timed_out
        self._jobs: deque[_Job] = deque()
        self._workers: list[_Worker] = []
        self._idle: list[anyio.Event] = []
        self._waking = 0
        self._watch: Timer | None = None

    def put(self, job: _Job) -> None:
        self._jobs.append(job)
        if not self._waking:
            self._wake()

    def _wake(self) -> None:
        if self._idle:
            self._idle.pop().set()
        elif len(self._workers) < self._width:
            self._workers.append(_Worker())
            self._tasks.start_soon(self._run, self._workers[-1])
        else:
            return
        self._waking += 1

    async def _run(self, worker: _Worker) -> None:
        try:
            await self._take_jobs(worker)
        except Exception as error:
            self._mailroom.post(_reraise, error)

    async def _take_jobs(self, worker: _Worker) -> None:
        jobs = self._jobs
        self._awake()
        while True:
            with anyio.CancelScope() as worker.scope:
                while not worker.scope.cancel_called:
                    while not jobs:
                        idle = anyio.Event()
                        self._idle.append(idle)
                        await idle.wait()
                        self._awake()
                    job = jobs.popleft()
                    if jobs and not self._waking:
                        self._wake()
                    worker.began = anyio.current_time()
                    if self._watch is None:
                        self._watch = self._mailroom.after(self._timeout, self._cut_overdue)
                    await self._work(job)
                    worker.began = None
            if worker.began is not None:
                worker.began = None
                self._timed_out(job)

    def _awake(self) -> None:
        self._waking -= 1
        for _ in range(2):
            # The next request may wait on the network, so those behind it need tasks of their own.
            if len(self._jobs) > self._waking + 1:
                self._wake()

    def _cut_overdue(self) -> None:
        now, waits = anyio.current_time(), []
        for worker in self._workers:
            if worker.began is not None:
                if (left := worker.began + self._timeout - now) > 0.001:
                    waits.append(left)
                else:
                    worker.scope.cancel()
        self._watch = self._mailroom.after(min(waits), self._cut_overdue) if waits else None


def _reraise(error: Exception) -> None:
    """As a turn, so that a lane's crash restarts the actors as any other does (D3)."""
    raise error
