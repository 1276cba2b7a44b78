"""Reading a journal's URL. No error here repeats any of it, since it may hold a password."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tradeonce.actors.errors import JournalError

LEASE = 2.5

_DEFAULTS = {
    "application_name": "tradeonce",
    "connect_timeout": "2",
    "target_session_attrs": "read-write",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}
_FORM = (
    "the journal's URL must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE?journal=NAME, with any "
    "@, /, % or space in the user or password percent-encoded, and only lease or libpq's own parameters besides"
)


@dataclass(frozen=True)
class Address:
    database: str
    """A URL without the user or the password."""
    name: str
    lease: float
    parameters: dict[str, str] = field(repr=False)
    chosen: bool
    """Whether the URL gave the name."""

    @property
    def schema(self) -> str:
        return f'"tradeonce_{self.name}"'

    def __str__(self) -> str:
        return f"{self.database}?journal={self.name}"


def read_url(url: str, default_name: str) -> Address:
    scheme, _, rest = url.partition("://")
    user, at, place = rest.rpartition("@")
    # libpq would take a piece of such a password for the host or the database, and print it.
    if "@" in user or "/" in user or not url.isprintable():
        raise JournalError(_FORM)
    place, _, query = place.partition("?")
    ours, theirs = {"journal": default_name, "lease": str(LEASE)}, []
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if name in ours:
            ours[name] = unquote(value)
        else:
            theirs.append(pair)
    try:
        given = conninfo_to_dict(f"{scheme}://{user}{at}{place}?{'&'.join(theirs)}")
    except (psycopg.Error, ValueError):
        raise JournalError(_FORM) from None
    parameters = _DEFAULTS | {name: str(value) for name, value in given.items()} | {"client_encoding": "UTF8"}
    if not re.fullmatch(r"[\d,]*", port := parameters.get("port", "")):
        raise JournalError(_FORM)
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,36}", ours["journal"]):
        raise JournalError("a journal's name has 1 to 36 letters, digits, _, . or -: put journal=NAME in its URL")
    if not re.fullmatch(r"\d+(\.\d+)?", ours["lease"]) or not 1 <= float(ours["lease"]) <= 600:
        raise JournalError("lease, in the journal's URL, is a number of seconds from 1 to 600")
    database = f"postgresql://{parameters.get('host', '')}{port and ':'}{port}/{parameters.get('dbname', '')}"
    return Address(database, ours["journal"], float(ours["lease"]), parameters, "&journal=" in f"&{query}")
