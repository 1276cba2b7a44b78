"""What makes a journal itself: its account, and the client order IDs that only it can make."""

import binascii
import hashlib
import random
import string

from msgspec import Struct

_LETTERS_FOR_SIGNS = bytes.maketrans(b"+/", b"xy")


class Identity(Struct, frozen=True):
    prefix: str
    salt: bytes
    account: str
    opened_at: float

    def client_id(self, key: str, number: int) -> str:
        """Twenty letters and digits, the same for the same key and order number."""
        digest = hashlib.blake2s(f"{number}:{key}".encode(), key=self.salt, digest_size=12).digest()
        return self.prefix + binascii.b2a_base64(digest)[:14].translate(_LETTERS_FOR_SIGNS).decode()

    def made(self, client_id: str | None) -> bool:
        return client_id is not None and len(client_id) == 20 and client_id.startswith(self.prefix)

    def belongs_to(self, account: str) -> bool:
        return self.account == _fingerprint(self.salt, account)


def new_identity(account: str, now: float, rng: random.Random) -> Identity:
    salt = rng.randbytes(16)
    prefix = "t" + "".join(rng.choices(string.ascii_letters + string.digits, k=5))
    return Identity(prefix, salt, _fingerprint(salt, account), now)


def _fingerprint(salt: bytes, account: str) -> str:
    return hashlib.blake2s(account.encode(), key=salt, digest_size=16).hexdigest()
