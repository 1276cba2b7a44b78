"""Signatures, by whichever kind of key the secret turns out to be."""

import hmac
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.secrets import Secret


class Signer:
    def __init__(self, secret: Secret) -> None:
        self._secret = secret
        self._text = secret.reveal()
        self._sign = _method(self._text)

    def __call__(self, payload: str) -> str:
        if (text := self._secret.reveal()) != self._text:
            # A key caught in mid-rotation is skipped. The old one earns another refusal, and with it another read.
            with suppress(InvalidInput):
                self._sign, self._text = _method(text), text
        return self._sign(payload.encode())


def _method(secret: str) -> Callable[[bytes], str]:
    if "-----" not in secret:
        if not (secret.isascii() and secret.isprintable()):
            raise InvalidInput("secret must be one line of printable ASCII, or a private key in PEM form")
        return partial(_keyed_hash, hmac.new(secret.encode(), digestmod="sha256"))

    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ed25519, padding, rsa

    try:
        key = serialization.load_pem_private_key(secret.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise InvalidInput("secret looks like PEM, but is not a whole private key without a passphrase") from None
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return lambda payload: b64encode(key.sign(payload)).decode()
    if isinstance(key, rsa.RSAPrivateKey):
        return lambda payload: b64encode(key.sign(payload, padding.PKCS1v15(), hashes.SHA256())).decode()
    raise InvalidInput("secret is a private key of a kind that Binance does not take; use Ed25519 or RSA")


def _keyed_hash(keyed: hmac.HMAC, payload: bytes) -> str:
    digest = keyed.copy()
    digest.update(payload)
    return digest.hexdigest()
