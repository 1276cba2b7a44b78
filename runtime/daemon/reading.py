"""From a request's bytes to a call's arguments. Numbers reach `Decimal` exactly as they were written."""

import re
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, get_args, get_origin
from urllib.parse import parse_qsl, unquote

import msgspec
from litestar.types import Receive

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.forms.terms import Basket, Form, Target
from tradeonce.actors.intent import Intent
from tradeonce.actors.values import choice
from tradeonce.daemon.tables import at, nearest
from tradeonce.routes import LONGEST_WAIT, Decision, TooLarge, Wait

LARGEST_BODY = 64 * 1024
LARGEST_BASKET = 4 * 2**20
DEEPEST = 8

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_NOT_BRACKETS = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[^\[\]{}"]+', re.DOTALL)
_FORMS = {kind.__struct_config__.tag: kind for kind in get_args(Form)}


class Gone(Exception):
    """The client left before its request was complete."""


async def read_body(receive: Receive, declared: bytes | None, largest: int) -> dict[str, Any]:
    body, more, size = b"", True, int(declared or 0)
    while more and size <= largest:
        message = await receive()
        if message["type"] != "http.request":
            raise Gone
        body, more = body + message.get("body", b""), message.get("more_body", False)
        size = max(size, len(body))
    if size > largest:
        raise TooLarge(f"this request's body may have {largest:,} bytes")
    if len(body) > LARGEST_BODY and b'"basket"' not in body:
        raise TooLarge(f"only a basket's body may have over {LARGEST_BODY:,} bytes")
    _check_depth(body)
    try:
        fields = _decode(body or b"{}")
    except (ValueError, ArithmeticError, msgspec.DecodeError) as error:
        raise InvalidInput(f"the body must be JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidInput("the body must be a JSON object")
    return fields


def _check_depth(body: bytes) -> None:
    if body.count(b"{") + body.count(b"[") > DEEPEST:
        depth = 0
        for bracket in _NOT_BRACKETS.sub(b"", body):
            depth += 1 if bracket in b"[{" else -1
            if depth > DEEPEST:
                raise InvalidInput(f"the body may nest {DEEPEST} deep")


def read_segment(raw: str) -> str:
    if raw.isascii() and "%" not in raw:
        return raw
    try:
        return unquote(raw.encode("latin-1").decode(), errors="strict")
    except UnicodeError:
        raise InvalidInput("the path must be UTF-8, percent-encoded") from None


def read_query(query: bytes, kind: Any) -> dict[str, Any]:
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict", max_num_fields=1000)
    except ValueError:
        raise InvalidInput("the query must be UTF-8, percent-encoded, with at most 1,000 fields") from None
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in _lists(kind):
            fields.setdefault(name, []).append(value)
        elif fields.setdefault(name, value) != value:
            raise InvalidInput(f"{name!r:.60} is given twice")
    return fields


@lru_cache(32)
def read_wait(query: bytes) -> float:
    """The seconds that a request may wait. A client sends the same query with every order."""
    if not (seconds := read_arguments(read_query(query, Wait), Wait).wait) >= 0:
        raise InvalidInput("wait must be zero or more seconds")
    return float(min(seconds, LONGEST_WAIT))


@cache
def _lists(kind: Any) -> set[str]:
    return {field.name for field in msgspec.structs.fields(kind) if get_origin(field.type) is tuple}


def read_arguments(fields: dict[str, Any], kind: Any, from_text: bool = True) -> Any:
    _check_names(fields, kind.__struct_fields__)
    try:
        return msgspec.convert(fields, kind, strict=not from_text)
    except msgspec.ValidationError as error:
        raise InvalidInput(str(error)) from None


def read_decision(fields: dict[str, Any], key: str, strategy: str | None) -> Decision:
    """`strategy` is given to a decision that names none."""
    if fields.setdefault("key", key) != key:
        raise InvalidInput("the key in the body differs from the key in the path")
    if strategy is not None and fields.get("strategy") is None:
        fields["strategy"] = strategy
    kind = _FORMS[choice("form", fields.pop("form"), tuple(_FORMS))] if "form" in fields else Intent
    for name, leg_kind in (("intents", Intent), ("targets", Target)) if kind is Basket else ():
        if not isinstance(legs := fields.get(name, []), list):
            raise InvalidInput(f"{name} must be a list")
        fields[name] = [_leg(leg_kind, leg, f"{name}[{index}]") for index, leg in enumerate(legs)]
    return _build(kind, fields)


def _leg(kind: Any, fields: object, where: str) -> Decision:
    with at(where):
        if not isinstance(fields, dict):
            raise InvalidInput("a leg must be a JSON object")
        if kind is Target and fields.get("form") == "target":
            del fields["form"]
        return _build(kind, fields)


def _build(kind: Any, fields: dict[str, Any]) -> Decision:
    try:
        decision: Decision = kind(**fields)
    except TypeError as error:
        _check_names(fields, kind.__struct_fields__)
        raise InvalidInput(str(error)) from None
    return decision


def _check_names(fields: dict[str, Any], known: tuple[str, ...]) -> None:
    for name in fields:
        if name not in known:
            close = nearest(name[:60], known)
            fix = f"did you mean {close}?" if close else f"this call takes {', '.join(known) or 'none'}"
            raise InvalidInput(f"{name!r:.60} is not a field; {fix}")
