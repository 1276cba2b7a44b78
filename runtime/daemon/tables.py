"""Reading TOML tables into structs, with errors that name the key and the likely fix, and never a value."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from decimal import Decimal
from difflib import get_close_matches
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Struct

from tradeonce.actors.errors import InvalidInput

_S = TypeVar("_S", bound=Struct)

_WORDS = {
    str: "text in quotes",
    bool: "true or false",
    int: "a whole number such as 200",
    float: "a number such as 2.5",
    Decimal: "a number such as 50000 or 0.05, with no commas or units",
    frozenset: 'a list such as ["a", "b"]',
}


@contextmanager
def at(where: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise type(error)(f"{where}: {error}" if where else str(error)) from None


def table(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidInput(f"{where} must be a table, such as [{where}]")
    return value


def nearest(name: str, names: Collection[str], cutoff: float = 0.6) -> str | None:
    return next(iter(get_close_matches(name.lower().replace("-", "_"), names, 1, cutoff)), None)


def read(kind: type[_S], given: object, where: str) -> _S:
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    prefix, values = where and f"{where}.", {}
    for name, value in table(given, where).items():
        if name not in fields:
            close = nearest(name, fields)
            fix = f"did you mean {close}?" if close else f"the keys here are {', '.join(fields)}"
            raise InvalidInput(f"{prefix}{name:.60} is not a known key; {fix}")
        values[name] = _value(fields[name].type, value, prefix + name)
    for name, field in fields.items():
        if field.required and name not in values:
            raise InvalidInput(f"{prefix}{name} is missing; add it")
    with at(where):
        return kind(**values)


def _value(annotation: Any, value: object, where: str) -> object:
    kind = get_args(annotation)[0] if get_origin(annotation) in (Union, UnionType) else annotation
    if get_origin(kind) is dict:
        return {name: _value(get_args(kind)[1], one, f"{where}.{name}") for name, one in table(value, where).items()}
    if isinstance(kind, type) and issubclass(kind, Struct):
        return read(kind, value, where)
    try:
        spaced = isinstance(value, str) and kind in (int, float, bool)
        # A lax reading would also take the text "null" for a limit left unset.
        result = msgspec.convert(str(value).strip() if spaced else value, annotation, strict=False)
    except msgspec.ValidationError:
        result = None
    if result is None:
        raise InvalidInput(f"{where} must be {_WORDS[get_origin(kind) or kind]}")
    return result
