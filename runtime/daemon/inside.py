"""What the daemon needs of a `Runtime` beyond its public calls. No other module here touches its private members."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from tradeonce.actors.engine import Engine
from tradeonce.actors.limits import Limits
from tradeonce.actors.records import Entry
from tradeonce.actors.store import Store
from tradeonce.actors.venue import Venue
from tradeonce.embedded import Runtime

_T = TypeVar("_T")
_Args = TypeVarTuple("_Args")


async def turn(runtime: Runtime, step: Callable[[Engine, *_Args], _T], *args: *_Args) -> _T:
    """Run `step` as one of the actors' turns, and return once what it wrote is durable."""
    return await runtime._turn(step, *args)


def engine(runtime: Runtime) -> Engine | None:
    return runtime._running().engine


def venue(runtime: Runtime) -> Venue:
    return runtime._wiring.venue


def store(runtime: Runtime) -> Store:
    return runtime._wiring.store


def limits(runtime: Runtime) -> Limits:
    return runtime._wiring.limits


def now(runtime: Runtime) -> float:
    return runtime._wiring.now()


def stop_observing(runtime: Runtime, observer: Callable[[list[Entry]], None]) -> None:
    runtime._observers.remove(observer)
