"""Making a venue from its name and the options that a configuration file gives."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from importlib.metadata import EntryPoint, entry_points
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.venue import Venue

GROUP = "tradeonce.venues"
BUILT_IN = {
    "alpaca": "tradeonce.adapters.alpaca:Alpaca",
    "binance": "tradeonce.adapters.binance:Binance",
    "kite": "tradeonce.adapters.kite:Kite",
    "paper": "tradeonce.adapters.paper:Paper",
}

_WORDS: dict[object, str] = {
    str: "text in quotes",
    bool: "true or false, without quotes",
    int: "a whole number",
    float: "a number",
}


def venue_names() -> list[str]:
    return sorted({*BUILT_IN, *entry_points(group=GROUP).names})


def make_venue(name: str, options: Mapping[str, object]) -> Venue:
    """`options` are the adapter's keyword arguments. No error raised here shows a value, which may be a secret."""
    make = _find(str(name))
    venue = make(**_arguments(name, make, options))
    if not isinstance(venue, Venue):
        raise InvalidInput(f"the entry point for the venue {name} gave a {type(venue).__name__}, which is not a Venue")
    return venue


def _find(name: str) -> Callable[..., object]:
    # An installed package cannot take over a built-in name, and with it that broker's credentials.
    if name in BUILT_IN:
        points = {EntryPoint(name, BUILT_IN[name], GROUP)}
    else:
        points = set(entry_points(group=GROUP, name=name))
    if not points:
        names = venue_names()
        raise InvalidInput(f"there is no such venue{_hint(name, names)} The venues are {', '.join(names)}")
    if len(points) > 1:
        rivals = " and ".join(sorted(point.value for point in points))
        raise InvalidInput(f"the venue {name} is registered by both {rivals}; uninstall one")
    try:
        make: Callable[..., object] = points.pop().load()
    except (ImportError, AttributeError) as error:
        raise InvalidInput(f"the adapter for the venue {name} cannot be imported: {error}") from error
    return make


def _arguments(name: str, make: Callable[..., object], options: Mapping[str, object]) -> dict[str, object]:
    parameters = inspect.signature(make).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        for option in options:
            if option not in named:
                raise InvalidInput(
                    f"the venue {name} has no option {option!r:.40}{_hint(option, named)} "
                    f"Its options are {', '.join(named) or 'none'}"
                )
    if missing := [option for option, p in named.items() if p.default is p.empty and option not in options]:
        raise InvalidInput(f"the venue {name} needs {' and '.join(missing)}")
    try:
        types = get_type_hints(make.__init__ if isinstance(make, type) else make)  # type: ignore[misc]
    except NameError:  # A type that is imported only for the checker.
        types = {option: p.annotation for option, p in named.items() if isinstance(p.annotation, type | UnionType)}
    return {option: _typed(option, value, types.get(option, Any)) for option, value in options.items()}


def _typed(option: str, value: object, annotation: Any) -> object:
    if annotation is inspect.Parameter.empty:
        return value
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    for kind in kinds:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError:
            continue
        except TypeError:  # Beyond msgspec, so the adapter must judge it.
            return value
    wanted = " or ".join(dict.fromkeys(filter(None, map(_describe, kinds))))
    raise InvalidInput(f"{option} must be {wanted or 'given from Python'}, not this {type(value).__name__}")


def _describe(kind: Any) -> str:
    origin = get_origin(kind) or kind
    if origin is Literal:
        return " or ".join(map(repr, get_args(kind)))
    if origin in _WORDS or origin in (NoneType, Callable):
        return _WORDS.get(origin, "")
    if isinstance(origin, type) and issubclass(origin, Iterable):
        inner = [word for each in get_args(kind) if (word := _WORDS.get(each))]
        shape = "a table" if issubclass(origin, Mapping) else "a list"
        return f"{shape} of {' and '.join(inner)}" if inner else shape
    return f"a {getattr(kind, '__name__', kind)}"


def _hint(typed: object, names: Iterable[str]) -> str:
    text = str(typed).strip().lower().replace("-", "_")
    close = get_close_matches(text, names, 1) or [name for name in names if name in text.split("_")]
    return f"; did you mean {close[0]}?" if close else "."
