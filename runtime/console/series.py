"""What the charts draw: submissions and resolutions by period, in bounded memory."""

import math
from collections import Counter

from msgspec import Struct, field

POINTS = 60
SPANS = (600, 3600, 86400)
_STEP = SPANS[0] // POINTS
_RATIO = 1.05
_SHORTEST = 1e-5


class Spread(Struct, frozen=True):
    """Seconds, each within 2.5%."""

    count: int
    median: float
    p99: float


class Point(Struct, frozen=True):
    at: float
    unknown: int
    latency: Spread | None
    resolve: Spread | None


class Chart(Struct, frozen=True):
    span: int
    points: list[Point]
    whole: Point


class _Period(Struct):
    """Durations are counted by their logarithm."""

    unknown: int = 0
    latency: Counter[int] = field(default_factory=Counter)
    resolve: Counter[int] = field(default_factory=Counter)

    def add(self, other: "_Period") -> None:
        self.unknown += other.unknown
        self.latency.update(other.latency)
        self.resolve.update(other.resolve)

    def point(self, at: float) -> Point:
        return Point(at, self.unknown, _spread(self.latency), _spread(self.resolve))


class Series:
    """It is fed on the trading path, so a sample touches one period, which joins the three spans later."""

    def __init__(self) -> None:
        self._spans: dict[int, dict[int, _Period]] = {span: {} for span in SPANS}
        self._open, self._step = _Period(), 0

    def replied(self, at: float, seconds: float, unknown: bool) -> None:
        period = self._period(at)
        period.latency[_size(seconds)] += 1
        period.unknown += unknown

    def resolved(self, at: float, seconds: float) -> None:
        self._period(at).resolve[_size(seconds)] += 1

    def chart(self, span: int, now: float) -> Chart:
        self._close()
        width, whole, points = span // POINTS, _Period(), []
        first = int(now // width) - POINTS + 1
        for index in range(first, first + POINTS):
            period = self._spans[span].get(index) or _Period()
            whole.add(period)
            points.append(period.point(index * width))
        return Chart(span, points, whole.point(first * width))

    def _period(self, at: float) -> _Period:
        if (step := int(at // _STEP)) != self._step:
            self._close()
            self._step = step
        return self._open

    def _close(self) -> None:
        for span, periods in self._spans.items():
            periods.setdefault(self._step * _STEP // (span // POINTS), _Period()).add(self._open)
            if len(periods) > POINTS:
                del periods[next(iter(periods))]
        self._open = _Period()


def _size(seconds: float) -> int:
    return round(math.log(max(seconds, _SHORTEST), _RATIO))


def _spread(sizes: Counter[int]) -> Spread | None:
    count = sizes.total()

    def quantile(share: float) -> float:
        left = count * share
        return next(_RATIO**size for size in sorted(sizes) if (left := left - sizes[size]) <= 0)

    return Spread(count, quantile(0.5), quantile(0.99)) if count else None
