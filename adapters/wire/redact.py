"""Making a broker's words fit for the journal, a log or an error."""

import re
from collections.abc import Iterable

from tradeonce.adapters.secrets import HIDDEN, Secret

LONGEST = 2000

_PRIVATE_FIELD = re.compile(
    r'("(?:account_?(?:id|number)|user_?id|uid|placed_by|email|\w{0,30}buying_power|cash|equity|balance'
    r'|api_?key|key_id|\w{0,30}secret\w{0,30}|(?:access|refresh|request|public)_token|signature)"\s*:\s*)'
    r'(?:"(?:[^"\\]|\\.)*"?|[-\d.]+)',
    re.IGNORECASE,
)
# An error page may quote the request.
_SIGNATURE = re.compile(r"(signature(?:=|%3D))[\w%+/=]+", re.IGNORECASE)


def hide(text: str, secrets: Iterable[Secret], longest: int = LONGEST) -> str:
    """One bounded, printable line without these secrets."""
    for secret in secrets:
        text = secret.hide(text)
    if len(text) > longest:
        text = text[: longest - 1] + "…"
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)


def redact(text: str, secrets: Iterable[Secret], longest: int = LONGEST) -> str:
    """As `hide`, and without the values of JSON fields that describe the account, nor a request's signature."""
    text = _SIGNATURE.sub(rf"\1{HIDDEN}", hide(text, secrets, longest))
    return _PRIVATE_FIELD.sub(rf'\1"{HIDDEN}"', text)[:longest]
