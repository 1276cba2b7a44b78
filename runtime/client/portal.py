"""An event loop on a thread of its own, so that blocking code works whether or not its thread runs a loop."""

import atexit
import functools
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from types import TracebackType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from tradeonce.actors.errors import InvalidInput, NotRunning

_Inner = TypeVar("_Inner", bound=AbstractAsyncContextManager[Any, None])
_P = ParamSpec("_P")
_T = TypeVar("_T")


class Portal(Generic[_Inner]):
    def __init__(self, inner: _Inner) -> None:
        self._inner = inner
        self._portal: BlockingPortal | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self._portal is not None:
            raise InvalidInput(f"this {type(self).__name__} is already open")
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal())
            stack.callback(portal.call, portal.stop, True)
            stack.enter_context(portal.wrap_async_context_manager(self._inner))
            self._portal, self._stack = portal, stack.pop_all()
        # Left to the collector, closing would wait for ever for a thread that the interpreter has stopped.
        atexit.register(self.close)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        atexit.unregister(self.close)
        try:
            self._stack.__exit__(kind, error, trace)
        finally:
            self._portal = None

    def open(self) -> Self:
        """For a notebook, where no `with` block spans the cells. Pair it with `close`."""
        return self.__enter__()

    def close(self) -> None:
        self.__exit__(None, None, None)

    def _run(self, call: Callable[[], Awaitable[_T]]) -> _T:
        with self._started(call) as future:
            return future.result()

    @contextmanager
    def _started(self, call: Callable[[], Awaitable[_T]]) -> Iterator[Future[_T]]:
        name = type(self).__name__
        if self._portal is None:
            raise NotRunning(f"this {name} is not open: use it as `with {name}(...) as rt`, or call open()")
        future = self._portal.start_task_soon(call)
        try:
            yield future
        except CancelledError:
            raise NotRunning(f"this {name} was closed during the call") from None
        finally:
            # After Ctrl-C, stop waiting. What was recorded carries on.
            future.cancel()


def blocking(
    method: Callable[Concatenate[Any, _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate[Portal[Any], _P], _T]:
    """The method of that name on the inner object, with its signature and documentation."""

    @functools.wraps(method)
    def call(self: Portal[Any], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        bound: Callable[_P, Awaitable[_T]] = getattr(self._inner, method.__name__)
        return self._run(lambda: bound(*args, **kwargs))

    return call
