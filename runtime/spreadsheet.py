"""Cells as spreadsheets and people write them: reading numbers without guessing, and writing text that stays text."""

import re
from collections.abc import Iterable
from decimal import Decimal

from tradeonce.actors.errors import InvalidInput

MARKS = {"point": ".", "comma": ","}

_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_CURRENCY = re.compile(r"^(?:US\$|[$€£¥₹]|USD|EUR|GBP|INR|RS\.?) ?| ?(?:[$€£¥₹]|USD|EUR|GBP|INR)$", re.IGNORECASE)
_EITHER = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_INVISIBLE = dict.fromkeys([*range(0x200B, 0x2010), 0x2060, 0xFEFF])
_TIDIED = _FULL_WIDTH | _INVISIBLE
_WRAPPED = re.compile(r"""="(.*)"|"(.*)"|'(.*?)'?""")
_NEGATIVE = re.compile(r"\((.*)\)|(.*[0-9%])-")
_NOT_A_DIGIT = re.compile("[^0-9]")
_NOT_TEXT = re.compile(r"\s*[-=+@'\uff0b\uff0d\uff1d\uff20]|[\t\r\n]|[0-9][-+0-9.,:/eE% ]*$")
_TRUE = {"true", "yes", "y", "t", "1", "x", "wahr", "vrai", "verdadero", "vero"}
_FALSE = {"false", "no", "n", "f", "0", "falsch", "faux", "falso"}


def _written_with(mark: str) -> re.Pattern[str]:
    gap = "[ ',]" if mark == "." else "[ '.]"
    grouped = rf"[1-9][0-9]{{0,2}}(?:{gap}[0-9]{{3}})+|[1-9][0-9]?(?:{gap}[0-9]{{2}})+{gap}[0-9]{{3}}"
    return re.compile(
        rf"(?=.*[0-9])(?P<units>{grouped}|[0-9]*)(?:[{mark}](?P<part>[0-9]*))?(?P<power>[eE][-+]?[0-9]{{1,2}})?"
    )


_FORMS = {mark: _written_with(mark) for mark in ".,"}


def tidy(cell: str) -> str:
    """Without padding, invisible characters, or the wrapping that keeps a spreadsheet from changing it."""
    text = " ".join(cell.translate(_TIDIED).split())
    wrapped = _WRAPPED.fullmatch(text)
    return wrapped[wrapped.lastindex or 0].strip() if wrapped else text


def marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks that these numbers leave no doubt about."""
    readings = (_readings(_bare(cell, money=True).rstrip("% ").lstrip("+-")) for cell in set(cells))
    return {mark for reading in readings if len(reading) == 1 for mark in reading}


def read_number(cell: str, *, mark: str | None, points: bool, money: bool = False, share: bool = False) -> Decimal:
    """`mark` is the decimal mark that the user named. `points` is whether the file's point is known to be decimal."""
    text = _bare(cell, money)
    percent = share and text.endswith("%")
    text = text.removesuffix("%").strip() if percent else text
    negative = text.startswith("-")
    text = text[1:].strip() if text.startswith(("+", "-")) else text
    readings = _readings(text)
    if not readings:
        raise InvalidInput(f"{cell!r:.60} is not a number such as 100 or 187.20")
    if mark is None and _EITHER.fullmatch(text) and not (points and "." in text):
        small, large = sorted(readings.values())
        sign = "-" * negative
        raise InvalidInput(
            f"{cell!r} is ambiguous: it could be {sign}{large} or {sign}{small.normalize():f}; "
            "write one of those, or pass --decimal point or --decimal comma"
        )
    if mark is not None and mark not in readings:
        raise InvalidInput(f"{cell!r:.60} is not written with the decimal mark {mark!r}")
    value = readings[mark or next(iter(readings))]
    return Decimal(f"{'-' * negative}{value:f}{'e-2' * percent}")


def read_flag(cell: str) -> bool:
    if cell.lower() not in _TRUE | _FALSE:
        raise InvalidInput(f"{cell!r:.60} is neither true nor false")
    return cell.lower() in _TRUE


def read_options(pairs: Iterable[str]) -> dict[str, str | int | bool] | None:
    """Venue options, each written NAME=VALUE."""
    options: dict[str, str | int | bool] = {}
    for pair in pairs:
        name, _, text = (part.strip() for part in pair.partition("="))
        if not (name and text):
            raise InvalidInput(f"a venue option is written like product=CNC, not {pair!r:.60}")
        whole = re.fullmatch("0|-?[1-9][0-9]{0,14}", text)
        options[name] = int(text) if whole else {"true": True, "false": False}.get(text.lower(), text)
    return options or None


def as_text(text: str) -> str:
    """An apostrophe goes before whatever a spreadsheet would run as a formula, or turn into a number or a date."""
    return f"'{text}" if _NOT_TEXT.match(text) else text


def _bare(cell: str, money: bool) -> str:
    text = cell.translate(_SIGNS)
    if negative := _NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    return _CURRENCY.sub("", text, count=1) if money else text


def _readings(text: str) -> dict[str, Decimal]:
    """The number under each decimal mark with which it makes sense."""
    found = {mark: form.fullmatch(text) for mark, form in _FORMS.items()}
    return {
        mark: Decimal(f"0{_NOT_A_DIGIT.sub('', match['units'])}.{match['part'] or ''}{match['power'] or ''}")
        for mark, match in found.items()
        if match and (match["units"] or match["part"])
    }
