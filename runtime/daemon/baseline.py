"""What is normal for an account, and whether its latest submissions depart from that."""

from msgspec import Struct

WINDOW = 20
"""Submissions that are judged together, at the least."""
SETTLED = 100
"""Submissions that make a baseline."""
_MEMORY = 2000


class Window(Struct):
    sent: int = 0
    unknown: int = 0
    seconds: float = 0.0


class Baseline(Struct, frozen=True):
    sent: int = 0
    unknown_rate: float = 0.0
    latency: float = 0.0


def judge(usual: Baseline, window: Window) -> tuple[Baseline, dict[str, str | None]]:
    """The next baseline and, by alert code, the evidence of a departure or None."""
    rate, latency = window.unknown / window.sent, window.seconds / window.sent
    found: dict[str, str | None] = {"unknown_rate": None, "latency": None}
    if usual.sent >= SETTLED:
        if window.unknown >= 3 and rate > max(3 * usual.unknown_rate, usual.unknown_rate + 0.02):
            found["unknown_rate"] = (
                f"{window.unknown} of the last {window.sent} submissions went unknown ({rate:.1%}); "
                f"this account's usual share is {usual.unknown_rate:.1%}"
            )
        if latency > max(3 * usual.latency, usual.latency + 0.1):
            found["latency"] = (
                f"the last {window.sent} submissions took {latency * 1000:.0f} ms on average; "
                f"this account's usual time is {usual.latency * 1000:.0f} ms"
            )
    # A departure becomes the new normal only if it lasts.
    weight = 0.002 if any(found.values()) else window.sent / (usual.sent + window.sent)
    return Baseline(
        min(usual.sent + window.sent, _MEMORY),
        usual.unknown_rate + weight * (rate - usual.unknown_rate),
        usual.latency + weight * (latency - usual.latency),
    ), found
