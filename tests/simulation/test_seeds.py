"""`tradeonce simulate`: a fixed batch passes, a seed replays exactly, and a failure says how to see it again."""

import os
import subprocess
import sys

from typer.testing import CliRunner

from tests.simulation.defects import DEFECTS
from tradeonce.cli import app
from tradeonce.simulation import coverage


def simulate(*arguments):
    return CliRunner().invoke(app, ["simulate", *map(str, arguments)])


def test_a_fixed_batch_on_two_workers_has_no_violation():
    result = simulate("--seeds", 200, "--workers", 2)
    assert result.exit_code == 0, result.output
    assert result.output.startswith("200 seeds from 0, ")
    assert ", 0 violations, " in result.output


def test_a_seed_replays_exactly_in_another_process_whatever_ran_before_it():
    def timelines(hash_seed, start, seeds):
        command = [sys.executable, "-m", "tradeonce", "simulate", "--timeline", f"--start={start}", f"--seeds={seeds}"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
        return output.splitlines()[:-1]

    few, more = timelines("1", 102, 5), timelines("2", 100, 7)
    assert len(few) > 1000
    assert few == more[-len(few) :]


def test_a_violation_prints_its_seed_and_timeline_and_fails(monkeypatch):
    DEFECTS["send before commit"].apply(monkeypatch)
    result = simulate("--seeds", 1, "--start", 3)
    assert result.exit_code == 1
    assert "wire     submit" in result.output
    assert "seed 3 violates S1" in result.output
    assert "tradeonce simulate --seeds 1 --start 3 --timeline" in result.output


def test_only_a_batch_large_enough_fails_for_what_it_never_reached(monkeypatch):
    assert simulate("--seeds", 2).exit_code == 0
    monkeypatch.setattr(coverage, "ENFORCED_FROM", 2)
    result = simulate("--seeds", 2)
    assert result.exit_code == 1
    assert "never reached: " in result.output
