"""How to reach the daemon that a config file describes. The broker's secrets need not be at hand."""

import os
import tomllib
from contextlib import suppress
from pathlib import Path

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.secrets import Secret
from tradeonce.daemon.address import Address
from tradeonce.daemon.places import DEFAULT_LISTEN

_ROLES = ("operator", "trader", "reader", "agent")


def read(path: Path, url: str | None, token: str | None) -> tuple[str, str | None, Path | None]:
    """The address, the token and the certificate to trust. What the caller or the environment gives comes first."""
    folder = path.absolute().parent
    try:
        file = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        certificate = folder / os.path.expanduser(file["tls"]["certificate"]) if "tls" in file else None
        listen = Address.read(file.get("listen", DEFAULT_LISTEN), folder, proxied=True)
        tokens = sorted(file.get("tokens", {}).values(), key=lambda one: _ROLES.index(one["role"].strip().lower()))
        sources = [one["secret"] for one in tokens]
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InvalidInput(f"{path} is not a valid config; `tradeonce doctor --config {path}` says why") from None
    host = (
        "localhost" if listen.host in ("0.0.0.0", "::") else f"[{listen.host}]" if ":" in listen.host else listen.host
    )
    own = f"unix:{listen.host}" if listen.port is None else f"http{'s' * bool(certificate)}://{host}:{listen.port}"
    token = token or os.environ.get("TRADEONCE_TOKEN") or (_first_readable(sources, folder, path) if sources else None)
    return url or os.environ.get("TRADEONCE_URL") or own, token, certificate


def _first_readable(sources: list[str], folder: Path, path: Path) -> str:
    for source in sources:
        if str(source).startswith("file:"):
            source = f"file:{folder / os.path.expanduser(source[5:])}"
        with suppress(InvalidInput):
            Secret("token", source)
            return source
    raise InvalidInput(f"none of the tokens in {path} can be read here; set TRADEONCE_TOKEN")
