"""Neither PostgreSQL's text nor SQLite's JSON can hold NUL, which a broker's ID might. It travels as two characters,
in a way that keeps the order of sorting."""

import re
from typing import TypeVar

_T = TypeVar("_T")

_HIDE = str.maketrans({"\0": "\1\1", "\1": "\1\2"})


def hide_nul(cell: _T) -> _T | str:
    return cell.translate(_HIDE) if isinstance(cell, str) and ("\0" in cell or "\1" in cell) else cell


def show_nul(text: str) -> str:
    return re.sub("\1(.)", lambda pair: chr(ord(pair[1]) - 1), text) if "\1" in text else text
