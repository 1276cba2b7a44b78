"""Every built-in venue passes the suite that ships with the package."""

import pytest

from tests.conformance import harnesses
from tradeonce.adapters.conformance import Conformance


class TestPaper(Conformance):
    @pytest.fixture
    def harness(self):
        return harnesses.InProcess(duplicates="forever")


class TestAlpaca(Conformance):
    @pytest.fixture
    def harness(self):
        with harnesses.alpaca() as harness:
            yield harness


class TestBinance(Conformance):
    @pytest.fixture
    def harness(self):
        with harnesses.binance() as harness:
            yield harness


class TestKite(Conformance):
    @pytest.fixture
    def harness(self):
        with harnesses.kite() as harness:
            yield harness
