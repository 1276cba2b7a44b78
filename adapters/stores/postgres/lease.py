"""A leader's own view of its lease. It always ends before the database's does."""

import secrets
import time

from tradeonce.actors.errors import JournalError, JournalInUse

Moment = tuple[float, float]

_USABLE = 0.9


def moment() -> Moment:
    """Both clocks: the monotonic one stands still while the machine is suspended, and the other can be set back."""
    return time.monotonic(), time.time()


class Lease:
    def __init__(self, journal: str, seconds: float) -> None:
        self.seconds = seconds
        self.holder = secrets.token_hex(12)
        self.badge = secrets.randbits(31)
        """Marks this writer's connections."""
        self.epoch = self.commits = 0
        self.trouble = "this process or the database stalled"
        self._journal = journal
        self._asked = moment()
        self._ended: JournalError | None = None

    @property
    def age(self) -> float:
        """Seconds since the last renewal was asked for, which is before the database granted it."""
        return max(time.monotonic() - self._asked[0], time.time() - self._asked[1])

    @property
    def left(self) -> float:
        """Once zero, zero for good."""
        left = self.seconds * _USABLE - self.age
        if left <= 0:
            self.end(JournalInUse(f"the lease on the journal {self._journal} was not renewed in time: {self.trouble}"))
        return 0.0 if self._ended else left

    def renewed(self, asked: Moment) -> None:
        if self.left:
            self._asked, self.trouble = asked, "this process or the database stalled"

    def end(self, why: JournalError) -> None:
        self._ended = self._ended or why

    def check(self) -> None:
        if not self.left and self._ended:
            raise type(self._ended)(str(self._ended))
