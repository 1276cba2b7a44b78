"""A basket from a table as people and spreadsheets save it. Whatever could be read two ways is refused."""

import csv
import difflib
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec import Struct

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.forms.terms import MOST_LEGS, Basket, Target
from tradeonce.actors.intent import Intent
from tradeonce.actors.values import label
from tradeonce.spreadsheet import marks_shown, read_flag, read_number, read_options, tidy

LARGEST_FILE = 2 * 2**20

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_FAULTS_SHOWN = 20
_PRICES = ("limit_price", "stop_price", "oco_stop_price", "trail_amount")
_NUMBERS = ("quantity", "weight", "trail_percent", *_PRICES)
_TIMES = ("deadline", "cancel_after")
_FLAGS = ("post_only", "reduce_only", "wait_for_open")
_LABELS = ("strategy", "strategy_version", "run")
_NOTE = "note"
_COLUMNS = {
    **{name.replace("_", ""): name for name in (*Intent.__struct_fields__, *Target.__struct_fields__)},
    **{"ticker": "symbol", "qty": "quantity", "shares": "quantity", "action": "side", "tif": "time_in_force"},
    **{"limit": "limit_price", "stop": "stop_price"},
    **dict.fromkeys(
        ("note", "notes", "comment", "comments", "remark", "remarks", "memo", "name", "description"), _NOTE
    ),
}

_Line = tuple[int, list[str]]


class Row(Struct, frozen=True):
    """`number` is the row's in a spreadsheet."""

    number: int
    leg: Intent | Target


def read_rows(data: bytes, decimal: str | None = None) -> list[Row]:
    """Every row, or one error that names each fault. `decimal` is the decimal mark, if the user named it."""
    if len(data) > LARGEST_FILE:
        raise InvalidInput(f"a basket file may have {LARGEST_FILE // 2**20} MiB; split this one")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InvalidInput("this is a workbook; save the sheet as CSV")
    text = data.decode(json.detect_encoding(data), errors="replace")
    delimiter, place = _find_header(text)
    lines = list(_lines(text, delimiter, strict=True))
    above, (header_number, header), below = lines[:place], lines[place], lines[place + 1 :]
    names = _named(header)
    body = [(number, cells) for number, cells in below if not _is_aside(cells) and _named(cells) != names]
    if not 0 < len(body) <= MOST_LEGS:
        raise InvalidInput(f"a basket file has 1 to {MOST_LEGS:,} rows under its header, not {len(body):,}")
    table = _Table(header_number, header, body, delimiter, decimal)
    faults = [
        f"row {number} looks like an order, but is above the header in row {header_number}"
        for number, cells in above
        if not _is_aside(cells) and table.looks_like_a_row(cells)
    ]
    rows = []
    for number, cells in body:
        try:
            rows.append(table.read(number, cells))
        except InvalidInput as error:
            faults.append(str(error))
    if faults := faults or list(_clashes(rows)):
        more = [f"and {len(faults) - _FAULTS_SHOWN:,} more"] * (len(faults) > _FAULTS_SHOWN)
        raise InvalidInput("\n".join([*faults[:_FAULTS_SHOWN], *more]))
    return rows


def basket_of(rows: list[Row], key: str, **given: str | None) -> Basket:
    """Labels are the whole basket's, whether `given` or in the rows."""
    labels: dict[str, Any] = {}
    for name in _LABELS:
        if len(values := {given.get(name), *(getattr(row.leg, name) for row in rows)} - {None}) > 1:
            raise InvalidInput(f"a basket has one {name}, not {' and '.join(sorted(map(repr, values))[:3])}")
        labels[name] = next(iter(values), None)
    intents = tuple(row.leg for row in rows if isinstance(row.leg, Intent))
    targets = tuple(row.leg for row in rows if isinstance(row.leg, Target))
    return Basket(key=key, intents=intents, targets=targets, deadline=given.get("deadline"), **labels)


class _Table:
    def __init__(self, number: int, header: list[str], body: list[_Line], delimiter: str, decimal: str | None) -> None:
        self._header, self._delimiter, self._decimal = header, delimiter, decimal
        self._columns = [_column(cell) for cell in header]
        # A data frame saves its row numbers in a first column with no name.
        if re.fullmatch("|Unnamed: 0|#", header[0]) and all(cells[0].isdigit() for _, cells in body):
            self._columns[0] = _NOTE
        for cell, name in zip(header, self._columns, strict=True):
            if cell and name is None:
                near = difflib.get_close_matches(_squashed(cell), _COLUMNS, 1, 0.6)
                advice = f"did you mean {_COLUMNS[near[0]]}?" if near else "name it `note` to have it ignored"
                raise InvalidInput(f"row {number}, column {cell!r:.60}: no intent or target has this field; {advice}")
            if name not in (None, _NOTE) and self._columns.count(name) > 1:
                raise InvalidInput(f"row {number}, column {name}: the header has it twice")
        marks = marks_shown(text for _, cells in body for name, text in self._given(cells).items() if name in _NUMBERS)
        self._points = marks == {"."} or (not marks and delimiter == ",")
        self._uses: Counter[str] = Counter()

    def looks_like_a_row(self, cells: list[str]) -> bool:
        given = self._given(cells)
        amount = given.get("quantity") or given.get("weight") or ""
        named = given.get("side", "").lower() in ("buy", "sell") or re.fullmatch(
            "[^a-z ]*[A-Z]", given.get("symbol", "")
        )
        return bool(named and re.fullmatch(r"-?[0-9.,]+%?", amount))

    def read(self, number: int, cells: list[str]) -> Row:
        self._check_shape(number, cells)
        given = self._given(cells)
        kind = self._kind(number, given)
        fields: dict[str, Any] = {}
        for name, text in given.items():
            try:
                value = self._value(name, text)
                if name in kind.__struct_fields__:
                    fields[name] = value
                elif value and name != "side":
                    raise InvalidInput(f"{'an order' if kind is Intent else 'a target'} has no {name}")
            except InvalidInput as error:
                raise InvalidInput(f"row {number}, column {name}: {error}") from None
        for name in ("symbol", "quantity") if kind is Intent or "weight" not in fields else ("symbol",):
            if name not in fields:
                raise InvalidInput(f"row {number}, column {name}: it is empty")
        # Named by symbol and not by row, so that a file sorted another way is still the same basket.
        self._uses[symbol := fields["symbol"]] += 1
        fields.setdefault("key", symbol if self._uses[symbol] == 1 else f"{symbol}#{self._uses[symbol]}")
        try:
            return Row(number, kind(**fields))
        except InvalidInput as error:
            name = next((word for word in str(error).split() if word in given), "")
            raise InvalidInput(f"row {number}{f', column {name}' if name else ''}: {error}") from None

    def _given(self, cells: list[str]) -> dict[str, str]:
        return {name: text for name, text in zip(self._columns, cells, strict=False) if text and name and name != _NOTE}

    def _check_shape(self, number: int, cells: list[str]) -> None:
        if self._delimiter == "," and len(cells) > len(self._header):
            for name, units, rest in zip(self._columns, cells, cells[1:], strict=False):
                if name in _NUMBERS and re.fullmatch(r"-?[0-9]+,[0-9.]+%?", f"{units},{rest}"):
                    cause = f"{units},{rest} is ambiguous: one number or two, in a row with more cells than the header"
                    raise InvalidInput(f"row {number}, column {name}: {cause}")
        for index, text in enumerate(cells):
            if text and (index >= len(self._columns) or self._columns[index] is None):
                raise InvalidInput(f"row {number}, column {index + 1}: {text!r:.60} is under no heading")

    def _kind(self, number: int, given: dict[str, str]) -> type[Intent] | type[Target]:
        side = given.get("side", "").lower()
        if "side" not in self._columns or side == "target" or (not side and "weight" in given):
            return Target
        if not side:
            raise InvalidInput(f"row {number}, column side: it is empty; write buy, sell, or target for a position")
        return Intent

    def _value(self, name: str, text: str) -> object:
        if "\ufffd" in text:
            raise InvalidInput(f"{text!r:.60} is not in UTF-8; save the file as CSV UTF-8")
        if name in _NUMBERS or (name in _TIMES and ":" not in text):
            money, share = name in _PRICES, name == "weight"
            return read_number(text, mark=self._decimal, points=self._points, money=money, share=share)
        if name in _FLAGS:
            return read_flag(text)
        if name == "venue_options":
            return read_options(re.sub(" ?= ?", "=", text).replace(";", " ").split())
        if name == "symbol" and not re.fullmatch(r"[\w&^./:@#$=+ -]+", label(name, text)):
            raise InvalidInput(f"{text!r:.60} is not a symbol")
        if name == "symbol" and re.fullmatch(r"(?i)(sub|grand ?)?totals?:?|#.*|n/a|nan|null|none", text):
            raise InvalidInput(f"{text!r:.60} is taken for a sum or a missing value, not a symbol; delete the row")
        return text.upper() if name == "symbol" else text


def _lines(text: str, delimiter: str, strict: bool = False) -> Iterator[_Line]:
    number, swallowed = 0, re.compile(f"[\r\n].*[{delimiter}].*[0-9]")
    try:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        for number, cells in enumerate(reader, 1):
            # A quote left open would swallow the rows after it.
            if strict and any(map(swallowed.search, cells)):
                raise InvalidInput(f"row {number}: a quotation mark is not closed, so later rows are inside this one")
            yield number, [tidy(cell) for cell in cells]
    except csv.Error as error:
        raise InvalidInput(f"row {number + 1} cannot be read as CSV: {error}") from None


def _find_header(text: str) -> tuple[str, int]:
    for delimiter in _DELIMITERS:
        for place, (_, cells) in zip(range(_HEADER_WITHIN), _lines(text, delimiter), strict=False):
            if "symbol" in (names := _named(cells)) and {"quantity", "weight"} & set(names):
                return delimiter, place
    raise InvalidInput(
        f"none of the first {_HEADER_WITHIN} rows is a header with the columns symbol and either quantity or weight, "
        "between commas, semicolons or tabs"
    )


def _clashes(rows: list[Row]) -> Iterator[str]:
    first: dict[object, int] = {}
    for row in rows:
        leg = row.leg
        if first.setdefault(leg.key, row.number) != row.number:
            yield f"row {row.number}, column key: {leg.key!r} is also the key of row {first[leg.key]}"
        if isinstance(leg, Target):
            holding = (leg.symbol, str(leg.venue_options))
            if first.setdefault(holding, row.number) != row.number:
                yield f"row {row.number}, column symbol: {leg.symbol} has another target in row {first[holding]}"


def _is_aside(cells: list[str]) -> bool:
    """An empty row, or a comment."""
    return not any(cells) or re.match(r"```|#(?![A-Z/0]+[!?]|N/A|#)", cells[0]) is not None


def _named(cells: list[str]) -> list[str | None]:
    return [_column(cell) for cell in cells]


@lru_cache(maxsize=1024)
def _column(cell: str) -> str | None:
    return _COLUMNS.get(_squashed(cell))


def _squashed(cell: str) -> str:
    return re.sub(r"[\s_.:*-]", "", cell).lower()
