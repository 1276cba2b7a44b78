"""The tests that every adapter must pass. Subclass `Conformance` and give it a `harness` fixture. Needs pytest."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.commands", f"{__name__}.reads", f"{__name__}.trial")

from tradeonce.adapters.conformance.commands import Commands  # noqa: E402
from tradeonce.adapters.conformance.harness import Harness, Simulated  # noqa: E402
from tradeonce.adapters.conformance.link import Link, Mishap  # noqa: E402
from tradeonce.adapters.conformance.reads import Reads  # noqa: E402

__all__ = ["Conformance", "Harness", "Link", "Mishap", "Simulated"]


class Conformance(Commands, Reads):
    pytestmark = pytest.mark.anyio

    @pytest.fixture(params=["asyncio", "trio"])
    def anyio_backend(self, request: pytest.FixtureRequest) -> object:
        return request.param
