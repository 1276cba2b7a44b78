"""The checker can fail: each deliberate defect is caught, by a rule that it breaks, within the first seeds."""

import pytest

from tests.simulation.defects import DEFECTS


@pytest.mark.parametrize("name", DEFECTS)
def test_the_checker_catches(name, monkeypatch):
    defect = DEFECTS[name]
    defect.apply(monkeypatch)
    run = defect.first_caught()
    assert run is not None, f"no violation in {defect.within} seeds"
    assert run.violation.rule in defect.rules, run.violation.text
