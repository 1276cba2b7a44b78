"""The port that a journal's database implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal

from msgspec import Struct

from tradeonce.actors.errors import JournalError
from tradeonce.actors.order import Order
from tradeonce.actors.progress import Progress
from tradeonce.actors.records import Entry
from tradeonce.actors.values import ZERO

ExecutionKey = tuple[str, str, str]
"""Broker order ID, execution ID and holding. An adjustment has an empty broker order ID."""


class ExternalOrder(Struct, frozen=True, omit_defaults=True):
    """An order at the broker that no intent is known to own."""

    broker_id: str
    symbol: str
    holding: str
    side: str
    order: Order
    updated_at: float
    identified: bool = False
    """Whether the broker has shown its client order ID. Until then it may yet be one of ours."""
    orphan: bool = False
    """It has our prefix, so it was sent from a copy of this journal (R5)."""
    booked: tuple[tuple[int, float, Decimal], ...] = ()
    """For each part: the newest intent's number when it was booked, when the broker says it traded, and how much."""
    claimed: Decimal = ZERO
    seen_after: int = 0
    """The newest intent's number when this order was first seen."""
    traced: bool = False
    """It replaced an order that is not ours. Until that is known an intent may take it over, so it stays in memory."""

    @property
    def live(self) -> bool:
        untraced = self.order.parent is not None and not self.traced
        return bool(self.order.reserved) or self.orphan or untraced or not self.identified


class Batch(Struct):
    """One commit. None removes an external order or a fact."""

    intents: dict[int, Progress] = {}
    client_ids: list[tuple[str, int]] = []
    broker_ids: list[tuple[str, int]] = []
    executions: list[ExecutionKey] = []
    external: dict[str, ExternalOrder | None] = {}
    facts: dict[str, str | None] = {}
    entries: list[Entry] = []


class Recovery(Struct, frozen=True):
    """What is live, and where the counters stand."""

    facts: dict[str, str]
    intents: list[Progress]
    external: list[ExternalOrder]
    last_number: int
    last_seq: int
    last_at: float


class Filter(Struct, frozen=True, kw_only=True):
    """Which intents to list, newest first. `before` is the `number` of the last one already seen."""

    states: Collection[str] = ()
    symbol: str | None = None
    strategy: str | None = None
    owner: str | None = None
    search: str | None = None
    before: int | None = None
    limit: int = 100


class Store(ABC):
    """Every failure is a `JournalError`. Reads see every commit that has returned."""

    depth = 1
    """How many commits may be under way. They are stored in the order asked, and none is after one that failed."""
    may_be_behind = False
    """Set by `open` if this may be an older copy of the journal, which lacks orders that were sent."""
    predecessor: str | None = None
    """Names an earlier writer that may only be frozen, and so may yet send an order that it had recorded."""

    @abstractmethod
    async def open(self) -> None:
        """Become the only writer, or raise `JournalInUse`."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def commit(self, batch: Batch) -> None:
        """Store all of it or none, synced, having checked that this is still the writer."""

    async def watch(self, step_down: Callable[[JournalError], None]) -> None:
        """Stay the writer until closed, and raise as soon as that fails. `step_down` asks for a drain and a stop."""
        return None

    async def check_new(self, account: str) -> None:
        """Raise if this empty journal looks like a mistake for one that the broker account already has."""
        return None

    async def has_standby(self) -> bool:
        """Whether another runtime is waiting to take this journal over."""
        return False

    def may_send(self) -> bool:
        """False once another writer could have taken over."""
        return True

    async def free_bytes(self) -> int | None:
        """Room left to write in, where that can be known. Raises if the journal is no longer in place."""
        return None

    async def prune(self, before: float, after: int) -> int:
        """Blank a bounded number of the request and reply bodies recorded before that time, past sequence number
        `after`, and return the number to go on from. It may be called while a commit is under way."""
        return after

    @abstractmethod
    async def recover(self) -> Recovery: ...

    @abstractmethod
    async def find(
        self, *, keys: Collection[str] = (), client_ids: Collection[str] = (), broker_ids: Collection[str] = ()
    ) -> tuple[list[Progress], list[ExternalOrder]]: ...

    @abstractmethod
    async def seen(self, executions: Sequence[ExecutionKey]) -> set[ExecutionKey]:
        """A set that holds those of `executions` that are stored."""

    @abstractmethod
    async def owned(self, broker_ids: Collection[str]) -> set[str]:
        """Those of these orders that belong to an intent."""

    @abstractmethod
    async def keys(self, after: str, limit: int) -> list[str]:
        """Intents' keys, in the store's own order of text."""

    @abstractmethod
    async def intents(self, where: Filter) -> list[Progress]: ...

    @abstractmethod
    async def external(self, *, holding: str | None = None, since: float = 0.0, limit: int) -> list[ExternalOrder]:
        """Newest first."""

    @abstractmethod
    async def history(self, number: int) -> list[Entry]: ...

    @abstractmethod
    async def entries(self, after: int, limit: int) -> list[Entry]:
        """Entries that hold a record past that sequence number, in order."""
