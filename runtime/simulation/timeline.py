"""What happened in one run, and the first thing that should not have."""

from collections import Counter
from collections.abc import Callable

import trio
from msgspec import Struct

START = 1_800_000_000.0


def true_time() -> float:
    return START + trio.current_time()


class Violation(Struct, frozen=True):
    rule: str
    text: str
    symbol: str | None = None


class Timeline:
    """Lines are put into words only when they are read, since nearly every run passes."""

    def __init__(self, stop: Callable[[], None]) -> None:
        self._stop = stop
        self._lines: list[tuple[float, str, str | None, tuple[object, ...]]] = []
        self.violation: Violation | None = None
        self.reached: Counter[str] = Counter()
        self.clock_moved = 0.0
        """The sum of the jumps that our clock has made."""

    def note(self, who: str, symbol: str | None, *words: object) -> None:
        if self.violation is None:
            self._lines.append((trio.current_time(), who, symbol, words))

    def fail(self, rule: str, text: str, symbol: str | None = None) -> None:
        """It raises nothing, because the runtime under test would catch it."""
        if self.violation is None:
            self.note("CHECKER", symbol, f"{rule}: {text}")
            self.violation = Violation(rule, text, symbol)
            self._stop()

    def lines(self) -> list[str]:
        """After a violation in one symbol, the others are left out."""
        wanted = self.violation and self.violation.symbol
        return [
            f"{at:9.3f} {who:<8} {' '.join(said(word) for word in words if word not in (None, ''))}"
            for at, who, symbol, words in self._lines
            if not (wanted and symbol not in (None, "*", wanted))
        ]


def said(word: object) -> str:
    if isinstance(word, tuple):
        return f"({', '.join(map(said, word))})"
    if not isinstance(word, Struct):
        return str(word)
    values = ((name, getattr(word, name)) for name in word.__struct_fields__ if name not in _UNSAID)
    return " ".join(f"{name}={said(value)}" for name, value in values if value)


_UNSAID = {"holding", "key", "at", "since", "request", "reply", "raw"}
