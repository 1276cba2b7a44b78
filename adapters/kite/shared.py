"""One read of a whole list, for everyone who was waiting when it left."""

import time
from collections.abc import Callable
from copy import copy
from typing import Generic, TypeVar

import anyio

from tradeonce.actors.errors import VenueError
from tradeonce.adapters.kite.rest import READ, Rest

T = TypeVar("T")


class SharedRead(Generic[T]):
    """An answer is never older than its question: a read that had already left serves nobody who asks later."""

    def __init__(self, rest: Rest, path: str, decode: Callable[[bytes], T], what: str) -> None:
        self._rest, self._decode, self._what = rest, decode, what
        self._path = path
        self._lock = anyio.Lock()
        self._left = self._answered = 0
        self._answer: tuple[T, float] | VenueError = VenueError(f"{what} has not been read")

    async def __call__(self) -> tuple[T, float]:
        """The list, and when it came."""
        wanted = self._left + 1
        async with self._lock:
            if self._answered < wanted:
                try:
                    self._answer = await self._rest.read(self._leave, READ, self._decode, self._what), time.time()
                except VenueError as error:
                    self._answer = error
                self._answered = self._left
            if isinstance(self._answer, VenueError):
                raise copy(self._answer)
            return self._answer

    def _leave(self) -> str:
        self._left += 1
        return self._path
