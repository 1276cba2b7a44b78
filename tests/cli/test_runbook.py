import re
from pathlib import Path

from typer.main import get_command

from tradeonce.actors.alerts import NOTICES
from tradeonce.cli import app
from tradeonce.daemon.metrics import Meter, render

ROOT = Path(__file__).parents[2]
RUNBOOK = (ROOT / "docs/runbook.md").read_text("utf-8")
RULES = (ROOT / "docs/deploy/alerts.yml").read_text("utf-8")
SOURCE = "".join(path.read_text("utf-8") for top in ("actors", "runtime") for path in (ROOT / top).rglob("*.py"))


def test_every_alert_has_an_entry():
    codes = set(re.findall(r'(?:raise_[(,]|\bAlert\()\s*"(\w+)"', SOURCE)) | NOTICES
    codes |= set(re.findall(r"\w+", " ".join(re.findall(r'code[!=]~"(.*?)"', RULES))))
    assert {"unresolved", "low_disk", "account_down", "latency"} <= codes
    assert codes - set(re.findall(r"^## (\w+)", RUNBOOK, re.MULTILINE)) == set()


def test_every_command_that_people_are_told_to_run_exists():
    told = set(re.findall(r"`tradeonce ([a-z][a-z-]+)", RUNBOOK + SOURCE) + re.findall(r'"tradeonce (\w+) ', RULES))
    assert {"resolve", "accept-position"} <= told <= set(get_command(app).commands)


def test_the_rules_use_the_daemons_metrics():
    offered = set(re.findall(r"^# TYPE (\w+)", render([Meter("main")]).decode(), re.MULTILINE))
    used = {name.removesuffix("_bucket") for name in re.findall(r"tradeonce_\w+", RULES)}
    assert used
    assert used - offered == set()
