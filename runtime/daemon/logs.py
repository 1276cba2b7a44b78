"""The daemon's log: one JSON object a line, on standard error."""

import json
import logging
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

from tradeonce.actors.records import Transition

log = logging.getLogger("tradeonce")

ACCOUNT: ContextVar[str | None] = ContextVar("account", default=None)

_FIELDS = ("key", "client_id", "broker_id", "alert")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "account": ACCOUNT.get(),
            "message": record.getMessage(),
        } | {name: getattr(record, name, None) for name in _FIELDS}
        if record.exc_info and (error := record.exc_info[1]):
            line["error"] = _trace(error)
        return json.dumps({name: value for name, value in line.items() if value is not None})


def _trace(error: BaseException) -> str:
    """Where it was raised, without its message, which a library may have made from a secret."""
    inner = map(_trace, error.exceptions) if isinstance(error, BaseExceptionGroup) else ()
    return "".join([*traceback.format_tb(error.__traceback__), type(error).__name__, "\n", *inner])


def log_move(level: int, key: str | None, move: Transition) -> None:
    fields = {"key": key, "client_id": move.client_id, "broker_id": move.broker_id}
    log.log(level, "an order of %r is %s, with %s filled (%s)", key, move.after, move.filled, move.cause, extra=fields)


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    log.setLevel(level.upper())
