import os
import re
import signal
import subprocess
import sys
import time
from importlib.metadata import version

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from tradeonce.adapters.simulator import Broker
from tradeonce.cli import app
from tradeonce.demo import sides
from tradeonce.demo.plan import LOST, PLAN, PRICES, Belief
from tradeonce.demo.score import score

TRADEONCE = [sys.executable, "-m", "tradeonce"]
[GONE] = [decision for decision in PLAN if decision.fault == LOST]
ARRIVED = [decision for decision in PLAN if decision is not GONE]


def start(folder):
    pipe = subprocess.PIPE
    environment = os.environ | {"TMPDIR": str(folder), "COLUMNS": "80"}
    return subprocess.Popen([*TRADEONCE, "demo"], cwd=folder, env=environment, stdout=pipe, stderr=pipe, text=True)


def assert_nothing_left(folder):
    assert list(folder.iterdir()) == []
    assert str(folder) not in subprocess.run(["ps", "axww"], capture_output=True, text=True, check=True).stdout


def scored(decisions, unknown=(GONE.key,), off_by=0):
    broker = Broker(prices=PRICES)
    for decision in decisions:
        broker.trade(decision.symbol, "buy", decision.quantity)
    positions = broker.positions
    positions["AAPL"] += off_by
    return score(broker, Belief(positions, list(unknown)))


def test_the_demo(tmp_path):
    with start(tmp_path) as process:
        out, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    rows = {
        name: (int(a), int(b)) for name, a, b in re.findall(r"^ +([A-Za-z, ]+?) +(\d+) +(\d+) *$", out, re.MULTILINE)
    }
    assert {name: ours for name, (_, ours) in rows.items()} == {
        "Decisions": 200,
        "Faults": 20,
        "Orders at the broker": 199,
        "Traded twice": 0,
        "Not traded": 1,
        "Still unknown": 1,
        "Position error, shares": 0,
    }
    assert rows["Faults"][0] == 20
    assert rows["Traded twice"][0] >= sum(decision.fault not in (None, LOST, "throttled") for decision in PLAN)
    assert GONE.key in out
    assert_nothing_left(tmp_path)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_nothing(tmp_path, stop):
    with start(tmp_path) as process:
        while not list(tmp_path.glob("*/journal.db-wal")):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(stop)
        _, errors = process.communicate()
    assert process.returncode == 128 + stop
    assert "Traceback" not in errors
    assert_nothing_left(tmp_path)


def test_each_kind_of_mistake_is_seen():
    assert scored(ARRIVED).mistakes == []
    assert scored([*ARRIVED, PLAN[0]]).twice == [PLAN[0].key]
    assert scored([*ARRIVED, PLAN[0]]).mistakes
    assert scored([*ARRIVED, replace(PLAN[0], quantity=999)]).mistakes
    assert scored(ARRIVED[1:]).mistakes
    assert scored(ARRIVED, unknown=()).mistakes
    assert scored(ARRIVED, off_by=-1).mistakes == ["its positions are off by 1 shares"]


def test_a_mistake_is_a_failing_exit(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    for side in ("with_retry_loop", "with_tradeonce"):
        monkeypatch.setattr(sides, side, lambda _: scored([*ARRIVED, PLAN[0]]))
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 1
    assert "1 traded twice" in result.output


def test_version():
    shown = subprocess.run([*TRADEONCE, "--version"], capture_output=True, text=True, check=True).stdout
    assert shown == f"tradeonce {version('tradeonce')}\n"
