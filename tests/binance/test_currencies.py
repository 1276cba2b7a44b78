"""Limits on money, with pairs in several quote assets."""

import pytest

from tests.binance.desk import buy, requests, trade
from tradeonce import Limits

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("name", ["max_order_notional", "max_gross_notional"])
@pytest.mark.parametrize(
    ("symbols", "limit"), [(["ETHBTC", "BTCUSDC"], 200), (["ETHBTC", "BNBUSDT"], 200), (["ETHBTC"], 2)]
)
async def test_a_limit_is_in_the_main_currency(server, runtime, name, symbols, limit):
    async with runtime(symbols, limits=Limits(**{name: limit})) as rt:
        assert (await trade(rt, buy("past", "ETHBTC", 5))).code == name
        assert not requests(server, "submit")
        assert (await rt.preview(buy("within", "ETHBTC", 4))).ok
