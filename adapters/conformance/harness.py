"""What an adapter's author supplies: a stand-in for the broker, and a few ways to move it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from decimal import Decimal
from typing import Literal

from tradeonce.actors.venue import Venue
from tradeonce.adapters.conformance.link import Link, Relay
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import Server

Refusal = Literal["rejected", "throttled", "unauthorized"]


class Harness(ABC):
    """A fresh account with no orders, in an open market. A buy of `quantity` at `price` must rest there."""

    url: str
    """Where the stand-in serves both requests and the stream: plain HTTP on loopback."""
    symbol: str
    secrets: Sequence[str] = ()
    """The credentials, none of which may show in anything that the adapter returns, raises or logs."""
    quantity = Decimal(10)
    """A fifth of it must be whole lots."""
    price = Decimal(99)
    page = 100
    """The most rows that the broker gives in one page of any list."""

    @abstractmethod
    def venue(self, url: str) -> Venue:
        """The adapter, pointed at `url`, which leads to the stand-in."""

    @abstractmethod
    def placed(self, client_id: str) -> int:
        """How many orders the stand-in has ever taken under this client order ID."""

    @abstractmethod
    def fill(self, client_id: str, quantity: Decimal) -> None:
        """Execute that much of the order at its limit."""

    @abstractmethod
    def by_hand(self, filled: Decimal) -> None:
        """Somebody else rests a buy of `quantity` at `price`, and that much of it is executed."""

    @abstractmethod
    def refuse_next(self, how: Refusal) -> None:
        """Turn the next request away, in the broker's own words."""

    def link(self) -> AbstractContextManager[Link]:
        """Override this only for a broker that is not reached over HTTP."""
        return closing(Relay(self.url))


class Simulated(Harness):
    """The harness for a dialect of the simulated broker. `listed` is the broker's own name for the symbol."""

    def __init__(
        self,
        server: Server,
        venue: Callable[[str], Venue],
        symbol: str,
        *,
        listed: str | None = None,
        secrets: Sequence[str] = (),
        page: int = Harness.page,
    ) -> None:
        self.url, self.symbol, self.secrets, self.page = server.url, symbol, secrets, page
        self._server, self._venue, self._listed = server, venue, listed or symbol

    def locked(self) -> AbstractContextManager[Broker]:
        return self._server.locked()

    def venue(self, url: str) -> Venue:
        return self._venue(url)

    def placed(self, client_id: str) -> int:
        with self.locked() as broker:
            return sum(order.client_id == client_id for order in broker.orders)

    def fill(self, client_id: str, quantity: Decimal) -> None:
        with self.locked() as broker:
            broker.fill(client_id, quantity)

    def by_hand(self, filled: Decimal) -> None:
        with self.locked() as broker:
            broker.fill(broker.place(self._listed, "buy", self.quantity, limit_price=self.price), filled)

    def refuse_next(self, how: Refusal) -> None:
        with self.locked() as broker:
            broker.faults.next(how, "any")
