"""The daily login: a person's request token, exchanged for an access token in a file."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import IO
from urllib.parse import parse_qs, urlencode

import httpx

from tradeonce.actors.errors import InvalidInput, LoginNeeded, VenueError
from tradeonce.adapters.kite import models
from tradeonce.adapters.kite.rest import HEADERS
from tradeonce.adapters.secrets import Secret
from tradeonce.adapters.wire.client import reading
from tradeonce.adapters.wire.redact import redact
from tradeonce.adapters.wire.transport import Transport


def page(key: Secret) -> str:
    return "https://kite.zerodha.com/connect/login?" + urlencode({"v": 3, "api_key": key.reveal()})


def request_token(pasted: str) -> str:
    """From the address that the browser was sent to, or the token alone."""
    text = pasted.strip().strip("'\"<>")
    token = parse_qs(text.partition("#")[0].rpartition("?")[2]).get("request_token", [text])[0]
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,200}", token):
        raise InvalidInput("that is neither a request token nor an address with request_token= in it")
    return token


async def exchange(root: httpx.URL, key: Secret, secret: Secret, token: str) -> models.Login:
    checksum = sha256((key.reveal() + token + secret.reveal()).encode()).hexdigest()
    form = urlencode({"api_key": key.reveal(), "request_token": token, "checksum": checksum})
    request = httpx.Request("POST", f"{str(root).rstrip('/')}/session/token", headers=HEADERS, content=form)
    secrets = key, secret, Secret("request token", token), Secret("checksum", checksum)
    try:
        async with Transport(root) as transport:
            response = await transport.handle_async_request(request)
            body = await response.aread()
    except httpx.TransportError as error:
        raise VenueError(f"Kite at {root.netloc.decode()} did not answer: {redact(str(error), secrets, 300)}") from None
    if response.status_code != 200:
        said = redact(models.problem(body).message or f"HTTP {response.status_code}", secrets, 300)
        raise LoginNeeded(f"Kite refused the login (a request token works once, for a few minutes): {said}")
    with reading("Kite", "its reply to the login"):
        return models.login(body)


@contextmanager
def replacing(path: Path) -> Iterator[IO[str]]:
    """A file that only its owner can read, which takes the path's place whole or not at all."""
    try:
        path = path.expanduser().resolve()
        if path.exists() and not path.is_file():
            raise InvalidInput(f"the token cannot be written to {str(path)!r}, which is not a file")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=path.parent, prefix=".kite-token-")
        try:
            with open(handle, "w", encoding="ascii") as file:
                yield file
                file.flush()
                os.fsync(handle)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInput(f"the token cannot be written to {str(path)!r}: {error.strerror}") from None
