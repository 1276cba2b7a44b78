"""Timings and bounds. Durations are in seconds."""

from msgspec import Struct
from msgspec.structs import force_setattr

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.values import positive


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    market_deadline: float = 15.0
    priced_deadline: float = 120.0
    max_attempts: int = 8
    request_timeout: float = 5.0
    read_timeout: float = 60.0
    investigation_window: float = 8.0
    presume_absent_after: float | None = None
    reconcile_every: float = 15.0
    price_max_age: float = 5.0
    start_timeout: float = 10.0
    drain_timeout: float = 5.0
    keep_bodies_for: float = 30 * 86400.0
    max_in_flight: int = 256
    max_queued: int = 10_000
    max_live: int = 200_000
    min_free_bytes: int = 64 * 2**20

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if value is None and name == "presume_absent_after":
                continue
            exact = positive(name, round(value, 6) if isinstance(value, float) else value)
            whole = name.startswith(("max_", "min_"))
            if whole and exact != int(exact):
                raise InvalidInput(f"{name} must be a whole number, not {value}")
            force_setattr(self, name, int(exact) if whole else float(exact))
