"""A note beside an SQLite journal of how far it has come, which shows when an older copy has taken its place."""

import os
import struct
from pathlib import Path

_LAYOUT = struct.Struct("<QQ")


class Mark:
    """It is never synced: a power cut can leave it behind, and the broker's reads catch up during the reboot."""

    def __init__(self, journal: Path) -> None:
        self._file = open(os.open(f"{journal}.mark", os.O_RDWR | os.O_CREAT, 0o600), "r+b", 0)  # noqa: SIM115
        self.inode, self.seq = _LAYOUT.unpack(self._file.read(_LAYOUT.size).ljust(_LAYOUT.size, b"\0"))

    def set(self, inode: int, seq: int) -> None:
        self._file.seek(0)
        self._file.write(_LAYOUT.pack(inode % 2**64, seq))

    def close(self) -> None:
        self._file.close()
