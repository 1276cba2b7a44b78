"""The manual against the code."""

import inspect
import re
import runpy
from pathlib import Path
from typing import get_args

import pytest
from msgspec.structs import asdict

from tradeonce import Book, Intent, IntentState, Limits, Runtime, Status, TradeonceError
from tradeonce.actors import errors as core
from tradeonce.actors.book import Holding
from tradeonce.actors.controls import Health
from tradeonce.actors.records import Record
from tradeonce.actors.settings import Settings
from tradeonce.adapters.stores.schema import FORMAT
from tradeonce.adapters.stores.sqlite import SCHEMA

ROOT = Path(__file__).parent.parent


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text("utf-8")


def section(name, heading):
    return page(name).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def quoted(text):
    return set(re.findall(r"`(\w+)`", text))


def test_the_state_diagram_is_current():
    assert page("architecture") == runpy.run_path(ROOT / "docs/state_diagram.py")["redrawn"]()


def test_every_default_is_the_codes():
    rows = re.findall(r"^\| `(\w+)` \| (\S+) \|", section("limits", "Settings"), re.MULTILINE)
    assert {name: None if text == "None" else float(text.replace(",", "")) for name, text in rows} == asdict(Settings())


def test_every_call_is_listed_with_its_parameters():
    rows = re.findall(r"^\| `(\w+)(?:\((.*?)\))?` \|", section("embedding", "Calls"), re.MULTILINE)
    assert {name: re.findall(r"\w+", parameters) for name, parameters in rows} == {
        name: list(inspect.signature(call).parameters)[1:] if callable(call) else []
        for name, call in vars(Runtime).items()
        if not name.startswith("_")
    }


@pytest.mark.parametrize(
    ("name", "heading", "words"),
    [
        ("embedding", "Intent", Intent.__struct_fields__),
        ("embedding", "Status", Status.__struct_fields__),
        ("embedding", "Book", Book.__struct_fields__ + Holding.__struct_fields__),
        ("embedding", "Health", Health.__struct_fields__),
        ("embedding", "States and codes", list(IntentState)),
        ("embedding", "Events", [record.__struct_config__.tag for record in get_args(Record)]),
        ("limits", "Risk limits", Limits.__struct_fields__),
        ("architecture", "The journal", re.findall(r"CREATE TABLE (\w+)", " ".join(SCHEMA))),
    ],
)
def test_every_name_is_explained(name, heading, words):
    assert words
    assert set(words) - quoted(section(name, heading)) == set()


def test_every_error_and_denial_is_explained():
    errors = [one for one in vars(core).values() if isinstance(one, type) and TradeonceError in one.__mro__[1:]]
    listed = re.findall(r"^\| `(\w+)` \| `(\w+)` \|", section("embedding", "Errors"), re.MULTILINE)
    assert dict(listed) == {error.__name__: error.code for error in errors}
    source = "".join(path.read_text("utf-8") for path in (ROOT / "actors").glob("*.py"))
    denials = set(re.findall(r'denial\(\s*"(\w+)"', source))
    assert denials - quoted(section("embedding", "States and codes")) <= set(Limits.__struct_fields__)
    assert "twin" in denials


def test_the_format_version():
    assert f"the format version, {FORMAT};" in page("architecture")


def test_every_rule_that_the_actors_cite_is_defined():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "actors").glob("*.py"))
    defined = re.findall(r"^\| (\w\d) \|", page("guarantees"), re.MULTILINE)
    assert {"S1"} <= set(re.findall(r"\b[SUXFRD]\d\b", source)) <= set(defined)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    pages = sorted(ROOT.glob("docs/*.md"))
    for path in [ROOT / "README.md", *pages]:
        for link in re.findall(r"\]\(([^):#]+)[)#]", path.read_text("utf-8")):
            assert (path.parent / link).exists(), f"{path.name} links to {link}"
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [path.name for path in pages if f"(docs/{path.name})" not in readme] == []
