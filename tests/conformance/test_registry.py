import re
import subprocess
import sys
from pathlib import Path

import pytest

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.registry import BUILT_IN, make_venue, venue_names

PRIVATE = "hunter2-private"
LOGIN = {"key": PRIVATE, "secret": PRIVATE, "url": "http://127.0.0.1:1"}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out a package as pip would."""
    (tmp_path / "acme_venue.py").write_text(
        "from tradeonce.adapters.paper import Paper\n"
        "class Acme(Paper):\n"
        "    def __init__(self, *, desk: str, markets: list[str] = ()):\n"
        "        super().__init__(account=desk)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def install(package, *points):
        info = tmp_path / f"{package}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text("\n".join(["[tradeonce.venues]", *points]))

    yield install
    sys.modules.pop("acme_venue", None)


def test_another_package_registers_a_venue_but_cannot_take_over_ours(install):
    install("acme", "acme = acme_venue:Acme", "paper = acme_venue:Acme")
    assert venue_names() == ["acme", *BUILT_IN]
    assert type(make_venue("acme", {"desk": "a"})).__name__ == "Acme"
    assert type(make_venue("paper", {})) is Paper
    with pytest.raises(InvalidInput, match="markets must be a list of text"):
        make_venue("acme", {"desk": "a", "markets": "ABC"})


def test_a_faulty_registration_is_named(install):
    install("one", "acme = acme_venue:Acme", "gone = acme_venue:Gone", "odd = argparse:Namespace")
    install("two", "acme = acme_venue:Paper")
    for name, cause in ("acme", "registered by both"), ("gone", "cannot be imported"), ("odd", "not a Venue"):
        with pytest.raises(InvalidInput, match=cause):
            make_venue(name, {})


@pytest.mark.parametrize(
    ("name", "options", "fix"),
    [
        ("Alpacca", LOGIN, "did you mean alpaca"),
        (PRIVATE, {}, "alpaca, binance, kite, paper"),
        ("alpaca", {"key": PRIVATE}, "needs secret"),
        ("alpaca", {"key": PRIVATE, "secert": PRIVATE}, "did you mean secret"),
        ("alpaca", {"api_key": PRIVATE, "secret": PRIVATE}, "did you mean key"),
        ("alpaca", LOGIN | {"live": "false"}, "live must be true or false, without quotes"),
        ("alpaca", LOGIN | {"live": 1}, "live must be true or false"),
        ("alpaca", LOGIN | {"secret": [PRIVATE]}, "secret must be text in quotes"),
        ("paper", {"lag": PRIVATE}, "lag must be a number"),
    ],
)
def test_a_mistake_is_named_with_its_fix_and_without_its_value(name, options, fix):
    with pytest.raises(InvalidInput, match=fix) as caught:
        make_venue(name, options)
    assert PRIVATE not in str(caught.value)


def test_options_reach_the_adapter():
    paper = make_venue("paper", {"rate_limit": [3, 1], "lag": 2, "prices": {"ABC": "1.5", "XYZ": 2.25}})
    assert (paper.broker.rate_limit, paper.lag, paper.broker.prices) == ((3, 1), 2, {"ABC": 1.5, "XYZ": 2.25})
    assert not make_venue("alpaca", LOGIN | {"secret": lambda: PRIVATE, "live": False}).live


def test_no_adapter_is_imported_before_it_is_asked_for():
    code = "import sys, tradeonce.adapters.registry; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {f"tradeonce.adapters.{name}" for name in ("alpaca", "binance", "kite")} & set(loaded)


def test_the_actors_name_no_venue():
    sources = list((Path(__file__).parents[2] / "actors").rglob("*.py"))
    name = re.compile("|".join([*BUILT_IN, "zerodha"]), re.IGNORECASE)
    assert sources
    assert [path.name for path in sources if name.search(path.read_text())] == []
