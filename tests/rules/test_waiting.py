"""A submit that goes on to wait."""

import pytest
import trio

from tests.rig import Rig, buy
from tradeonce import InvalidInput

pytestmark = pytest.mark.trio


async def test_a_submit_can_wait_for_the_end(autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        assert (await rt.submit(buy("a"), wait=5)).state == "filled"
        began = trio.current_time()
        first, again = [await rt.submit(buy("b", limit_price=90), wait=5) for _ in range(2)]
        assert trio.current_time() - began == pytest.approx(10, abs=0.1)
        assert [(one.state, one.repeat) for one in (first, again)] == [("working", False), ("working", True)]
        with pytest.raises(InvalidInput, match="wait"):
            await rt.submit(buy("c"), wait="soon")
    assert len(rig.broker.orders) == 2
