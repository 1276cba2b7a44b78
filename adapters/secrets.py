"""Secrets: where they come from, and keeping them out of everything else."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from tradeonce.actors.errors import InvalidInput

Source = str | Callable[[], str]

HIDDEN = "[hidden]"
LONGEST = 16_384


class Secret:
    """Text given as itself, as `env:NAME`, as `file:PATH` or by a function. `name` is the setting, for errors."""

    def __init__(self, name: str, source: Source, *, multiline: bool = False) -> None:
        self._name = name
        self._source = source
        self._multiline = multiline
        self._stale = False
        self._value = self._previous = self._read()

    def __repr__(self) -> str:
        return f"Secret({self._name!r})"

    def reveal(self) -> str:
        if self._stale:
            try:
                value = self._read()
            except InvalidInput:
                # Probably caught in mid-rotation. The old value earns another refusal, and with it another read.
                return self._value
            self._stale = False
            if value != self._value:
                self._previous, self._value = self._value, value
        return self._value

    def expire(self) -> None:
        """Read the source again at the next use."""
        self._stale = True

    def hide(self, text: str) -> str:
        for value in (self._value, self._previous):
            if value in text:
                # A stand-in such as "s" would otherwise be cut out of every word.
                pattern = re.escape(value) if len(value) >= 8 else rf"(?<!\w){re.escape(value)}(?!\w)"
                text = re.sub(pattern, HIDDEN, text)
        return text

    def _read(self) -> str:
        value, origin = self._fetch()
        if not isinstance(value, str):
            raise InvalidInput(f"{origin} must be text, not {type(value).__name__}")
        value = value.strip()
        if not value:
            raise InvalidInput(f"{origin} is empty")
        if len(value) > LONGEST:
            raise InvalidInput(f"{origin} is longer than {LONGEST:,} characters")
        if not self._multiline and not (value.isascii() and value.isprintable()):
            raise InvalidInput(f"{origin} must be one line of printable ASCII")
        return value

    def _fetch(self) -> tuple[object, str]:
        name, source = self._name, self._source
        if callable(source):
            try:
                return source(), f"{name}, as its function returned it,"
            except Exception as error:
                # Its message is not ours, so it may quote the secret.
                raise InvalidInput(f"the function that gives {name} raised {type(error).__name__}") from None
        if isinstance(source, str) and source.startswith("env:"):
            variable = source.removeprefix("env:")
            if variable not in os.environ:
                raise InvalidInput(f"{name} names the environment variable {variable!r}, which is not set")
            return os.environ[variable], f"{name}, in the environment variable {variable!r},"
        if isinstance(source, str) and source.startswith("file:"):
            path = source.removeprefix("file:")
            try:
                with Path(path).expanduser().open(encoding="utf-8-sig") as file:
                    return file.read(2 * LONGEST), f"{name}, in the file {path!r},"
            except OSError as error:
                cause = error.strerror
            except (ValueError, RuntimeError):
                cause = "it is not a UTF-8 text file"
            raise InvalidInput(f"{name} names the file {path!r}, which cannot be read: {cause}")
        return source, name
