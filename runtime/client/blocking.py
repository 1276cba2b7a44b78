"""The same calls without `await`, for scripts, cron jobs and notebooks. Any thread may make them."""

import os
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any, TypeVar

from tradeonce.actors.limits import Limits
from tradeonce.actors.progress import Status
from tradeonce.actors.records import Entry, Event
from tradeonce.actors.store import Store
from tradeonce.actors.venue import Venue
from tradeonce.adapters.secrets import Source
from tradeonce.client.link import Unreachable
from tradeonce.client.portal import Portal, blocking
from tradeonce.client.remote import Client
from tradeonce.embedded import Runtime

_Inner = TypeVar("_Inner", Client, Runtime)

# A call to the other thread costs as much as forty events.
_AHEAD = 1000


class _Calls(Portal[_Inner]):
    wait = blocking(Runtime.wait)
    status = blocking(Runtime.status)
    history = blocking(Runtime.history)
    children = blocking(Runtime.children)
    intents = blocking(Runtime.intents)
    external_orders = blocking(Runtime.external_orders)
    cancel = blocking(Runtime.cancel)
    cancel_all = blocking(Runtime.cancel_all)
    replace = blocking(Runtime.replace)
    requeue = blocking(Runtime.requeue)
    book = blocking(Runtime.book)
    health = blocking(Runtime.health)
    instrument = blocking(Runtime.instrument)
    prices = blocking(Runtime.prices)
    market_open = blocking(Runtime.market_open)
    halt = blocking(Runtime.halt)
    resume = blocking(Runtime.resume)
    reconcile = blocking(Runtime.reconcile)
    resolve = blocking(Runtime.resolve)
    accept_position = blocking(Runtime.accept_position)
    dismiss = blocking(Runtime.dismiss)

    def events(self, after: int = 0) -> Iterator[Event]:
        """Committed records past that sequence number, then new ones as they come."""
        feed, ready = self._inner.events(after), SimpleQueue[Event | None]()

        async def read_ahead() -> bool:
            for _ in range(_AHEAD):
                if (event := await anext(feed, None)) is None:
                    return False
                ready.put(event)
            return True

        while True:
            with self._started(read_ahead) as reading:
                reading.add_done_callback(lambda _: ready.put(None))
                ended_unwatched = False
                while event := ready.get():
                    after = event.seq
                    yield event
                    ended_unwatched = reading.done()
                if ended_unwatched and isinstance(reading.exception(), Unreachable):
                    feed = self._inner.events(after)  # The daemon may have come back while the caller was busy.
                elif not reading.result():
                    return


class BlockingClient(_Calls[Client]):
    """Use it as `with BlockingClient(url, token=...) as rt`. It takes what `Client` takes."""

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        *,
        token: Source | None = None,
        account: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(Client(url, token=token, account=account, **settings))

    submit = blocking(Client.submit)
    preview = blocking(Client.preview)
    flatten = blocking(Client.flatten)
    access = blocking(Client.access)


class BlockingRuntime(_Calls[Runtime]):
    """Use it as `with BlockingRuntime(journal, venue) as rt`. It takes what `Runtime` takes.

    The actors run on their own thread, so orders are followed while the caller sleeps or computes.
    """

    def __init__(
        self, journal: str | os.PathLike[str] | Store, venue: Venue, *, limits: Limits | None = None, **settings: Any
    ) -> None:
        super().__init__(Runtime(journal, venue, limits=limits, **settings))

    submit = blocking(Runtime.submit)
    preview = blocking(Runtime.preview)
    flatten = blocking(Runtime.flatten)
    stopped = blocking(Runtime.stopped)

    @property
    def left_unknown(self) -> list[Status]:
        """After the block: the intents whose orders were still unknown when it ended."""
        return self._inner.left_unknown

    def observe(self, observer: Callable[[list[Entry]], None]) -> None:
        """Call `observer` with each commit's entries, on the actors' thread."""
        self._inner.observe(observer)

    def set_limits(self, limits: Limits) -> None:
        """These apply to every order not yet sent."""

        async def change() -> None:
            self._inner.set_limits(limits)

        self._run(change)
