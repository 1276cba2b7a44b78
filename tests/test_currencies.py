"""Limits on money, in an account whose symbols are priced in several currencies."""

from decimal import Decimal

import pytest
import trio

from tests.rig import Rig, buy, sell, settle
from tradeonce import Budget, Caller, Limits
from tradeonce.actors.exposure import Position
from tradeonce.actors.venue import Currency
from tradeonce.adapters.paper import Paper
from tradeonce.console.usage import usages

pytestmark = pytest.mark.trio


class Pairs(Paper):
    """A unit of ETHBTC, of SOLTRY and of AAA is each worth 100 dollars. AAABTC is AAA by another name."""

    currencies = {  # noqa: RUF012
        "ETHBTC": Currency("BTCUSD"),
        "AAABTC": Currency("BTCUSD"),
        "SOLTRY": Currency("USDTRY", inverse=True),
    }

    def spellings(self, holding):
        return ("AAA", "AAABTC") if holding == "AAA" else (holding,)


def account(limits, **prices):
    prices = {"AAA": 100, "ETHBTC": "0.05", "BTCUSD": 2000, "SOLTRY": 4000, "USDTRY": 40} | prices
    rig = Rig(prices={symbol: price for symbol, price in prices.items() if price})
    return rig, lambda: rig.running(limits, venue=Pairs(rig.broker))


MONEY = [
    (Limits(max_order_notional=1000), "max_order_notional"),
    (Limits(max_gross_notional=1000), "max_gross_notional"),
    (Limits(run_budget=Budget(notional=1000)), "budget"),
]


@pytest.mark.parametrize(("symbol", "price"), [("ETHBTC", None), ("ETHBTC", "0.05"), ("SOLTRY", None)])
@pytest.mark.parametrize(("limits", "code"), MONEY)
async def test_an_order_is_valued_in_the_main_currency(limits, code, symbol, price, autojump_clock):
    rig, running = account(limits)
    async with running() as rt:
        status = await settle(rt, buy("past", "10.01", symbol, limit_price=price))
        assert (status.code, "1001" in status.reason) == (code, True)
        assert (await settle(rt, buy("within", 10, symbol, limit_price=price))).state == "filled"
    assert len(rig.broker.orders) == 1


@pytest.mark.parametrize(("limits", "code"), [*MONEY[1:], (Limits(), "budget")])
async def test_currencies_add_up_converted(limits, code, autojump_clock):
    _, running = account(limits)
    caller = Caller("c", Budget(notional=1000)) if limits == Limits() else None
    for symbol in ("ETHBTC", "SOLTRY"):
        async with running() as rt:
            await rt.submit(buy(symbol, 4, symbol), caller=caller)
    async with running() as rt:
        assert (await rt.submit(buy("past", "2.01"), caller=caller)).code == code
        assert (await rt.submit(buy("within", 2), caller=caller)).state != "denied"


@pytest.mark.parametrize(("limits", "_"), MONEY)
async def test_without_a_rate_an_entry_is_denied_and_an_exit_is_not(limits, _, autojump_clock):
    rig, running = account(limits, BTCUSD=None)
    rig.broker.trade("ETHBTC", "buy", 1)
    async with running() as rt:
        status = await settle(rt, buy("a", 1, "ETHBTC"))
        assert (status.code, "BTCUSD" in status.reason) == ("no_price", True)
        assert (await settle(rt, sell("exit", 1, "ETHBTC", reduce_only=True))).state == "filled"
        assert (await settle(rt, buy("dollars", 1))).state == "filled"


@pytest.mark.parametrize(("name", "symbol"), [("ETHBTC", "ETHBTC"), ("aaabtc", "AAA")])
async def test_a_symbols_own_limit_is_in_its_own_currency(name, symbol, autojump_clock):
    per_symbol = {"AAA": Limits(max_position=50), name: Limits(max_order_notional="0.5")}
    _, running = account(Limits(per_symbol=per_symbol))
    async with running() as rt:
        assert (await settle(rt, buy("past", "10.01", symbol))).code == "max_order_notional"
        assert (await settle(rt, buy("within", 10, symbol))).state == "filled"


@pytest.mark.parametrize("by", ["us", "a person", "a strategy"])
async def test_a_loss_in_another_currency_counts_at_its_worth(by, autojump_clock):
    limits = Limits(max_daily_loss=200)
    rig, running = account(Limits(per_strategy={"s": limits}) if by == "a strategy" else limits)

    async def lose(rt, name, quantity):
        for order, price in ((buy, "0.05"), (sell, "0.04")):
            rig.broker.set_price("ETHBTC", price)
            intent = order(name + price, quantity, "ETHBTC", strategy="s")
            if by == "a person":
                rig.broker.trade("ETHBTC", intent.side, quantity)
                await trio.sleep(1)
            else:
                assert (await settle(rt, intent)).state == "filled"

    async with running() as rt:
        await lose(rt, "a", 9)
        await lose(rt, "b", 1)
    async with running() as rt:
        status = await settle(rt, buy("more", strategy="s"))
        assert (status.code, "200.00 has been lost" in status.reason) == ("max_daily_loss", True)
        assert usages(rt._supervisor.engine)[0].used == 200


@pytest.mark.parametrize("cost", [Decimal(0), None])
async def test_what_is_bought_in_one_currency_and_sold_in_another_realises_in_both(cost):
    position = Position("ETH", cost=cost)
    for quantity, value, symbol in ((10, "0.5", "ETHBTC"), (-5, -450, None)):
        position.apportion(Decimal(quantity), Decimal(value), 0, symbol)
        position.trade(Decimal(quantity), Decimal(value), 0)
    part = position.foreign["ETHBTC"].realised
    assert (part, position.realised - part) == (Decimal("-0.25"), 450)
