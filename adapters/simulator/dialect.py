"""What a wire protocol must supply. The server adds the sockets, the faults and the control routes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.simulator.broker import Broker
from tradeonce.adapters.simulator.faults import Fault
from tradeonce.adapters.simulator.records import Event, Refusal, Request

UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, InvalidInput)


@dataclass
class Call:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes
    raw_query: bytes = b""


@dataclass
class Response:
    """`body` is sent as JSON unless it is bytes."""

    status: int
    body: object = b""
    headers: dict[str, str] = field(default_factory=dict)


Plan = tuple[Request, Callable[[], Response]]


class Conversation(ABC):
    """One stream connection. Bytes go out as binary frames and strings as text frames."""

    subscribed = False
    ended = False

    @abstractmethod
    def answer(self, message: bytes | str) -> list[bytes | str]: ...

    @abstractmethod
    def tell(self, event: Event) -> list[bytes | str]: ...

    def unprompted(self) -> list[bytes | str]:
        """Frames that neither a message nor an order caused. It is asked whenever the connection wakes."""
        return []


class Dialect(ABC):
    """Without a `key` or a `secret`, any that is not empty will do."""

    def __init__(self, broker: Broker, key: str | None, secret: str | None) -> None:
        self.broker = broker
        self._credentials = (key, secret)

    def admits(self, key: object, secret: object) -> bool:
        return all(given and own in (None, given) for own, given in zip(self._credentials, (key, secret), strict=True))

    @abstractmethod
    def plan(self, call: Call) -> Plan | Response:
        """The request and how to perform it, or the answer to a call that gets no further than the door."""

    @abstractmethod
    def refused(self, refusal: Refusal) -> Response: ...

    @abstractmethod
    def failed(self, fault: Fault, retry_after: float) -> Response:
        """The answer for `throttled`, `unauthorized`, `error_before` and `error_after`."""

    @abstractmethod
    def headers(self) -> dict[str, str]:
        """Added to every answer that reached the broker."""

    @abstractmethod
    def converse(self, call: Call, refuse_login: bool) -> Conversation | None:
        """None if there is no stream at that path."""
