import sys
from decimal import Decimal

import pytest

from tradeonce.cli.show import Screen


@pytest.mark.parametrize("terminal", [False, True])
def test_a_table_lines_up_and_shows_text_as_text(terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.setenv("COLUMNS", "80")
    rows = [("日本", None, Decimal("1.50"), "[red]"), ("\x1b", "", Decimal(0), None)]
    Screen(json=False).table(("key", "empty", "price", "why"), rows)
    lines = [line.rstrip() for line in capsys.readouterr().out.splitlines()]
    assert lines == ["key   price  why", "日本    1.5  [red]", "\\x1b      0"]
