"""Every limit, at and just past its boundary, in every scope."""

import pytest
import trio

from tests.rig import Rig, buy, crash, sell, settle
from tradeonce import Budget, Caller, InvalidInput, Limits, Refused

pytestmark = pytest.mark.trio


SCOPES = {
    "account": (lambda limits: Limits(**limits), ""),
    "symbol": (lambda limits: Limits(per_symbol={"AAA": Limits(**limits)}), " for AAA"),
    "strategy": (lambda limits: Limits(per_strategy={"s": Limits(**limits)}), " of strategy s"),
    "both": (
        lambda limits: Limits(per_strategy={"s": Limits(per_symbol={"AAA": Limits(**limits)})}),
        " of strategy s for AAA",
    ),
}
REST = {"limit_price": 99}

# The limit, its value, orders that reach it exactly, one that passes it, and the words for what is in use.
CASES = [
    ("max_order_quantity", 10, [(10, {})], ("10.01", {}), "10.01"),
    ("max_order_notional", 1000, [(10, {})], ("10.01", {}), "1001"),
    ("max_order_notional", 990, [(10, REST)], (10, {"limit_price": "99.01"}), "990.1"),
    ("max_position", 25, [(15, {}), (10, REST)], ("0.01", {}), "25 is in use"),
    ("max_gross_notional", 2500, [(15, {}), (10, {})], ("0.01", {}), "2500 is in use"),
    ("max_open_orders", 2, [(1, REST), (1, REST)], (1, REST), "2 are open"),
    ("max_orders_per_minute", 2, [(1, {}), (1, {})], (1, {}), "2 were made"),
    ("price_band", "0.05", [(1, {"limit_price": 105})], (1, {"limit_price": "105.01"}), "last price, 100"),
    ("price_band", "0.05", [(1, {"limit_price": 95})], (1, {"limit_price": "94.99"}), "94.99"),
    ("price_band", "0.05", [(1, {"stop_price": 105})], (1, {"stop_price": "105.01"}), "105.01"),
]


async def assert_others_are_free(rt, scope, quantity=1, **terms):
    if scope in ("symbol", "both"):
        assert (await settle(rt, buy("other symbol", quantity, "BBB", strategy="s", **terms))).state != "denied"
    if scope in ("strategy", "both"):
        assert (await settle(rt, buy("other strategy", quantity, strategy="t", **terms))).state != "denied"


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize(("name", "value", "within", "past", "usage"), CASES)
async def test_a_limit_admits_its_boundary_and_denies_just_past_it(
    scope, name, value, within, past, usage, autojump_clock
):
    rig, (make, words) = Rig(), SCOPES[scope]
    async with rig.running(make({name: value})) as rt:
        for number, (quantity, terms) in enumerate(within):
            await settle(rt, buy(f"k{number}", quantity, strategy="s", **terms))
        status = await settle(rt, buy("past", past[0], strategy="s", **past[1]))
        assert len(rig.broker.orders) == len(within)
        assert (status.state, status.code) == ("denied", name)
        assert f"{name}{words} is {value};" in status.reason
        assert usage in status.reason
        await assert_others_are_free(rt, scope, past[0], **past[1])


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize(("name", "value", "within", "past"), [case[:4] for case in CASES[3:7]])
async def test_what_is_in_use_survives_a_crash(scope, name, value, within, past, autojump_clock):
    rig, limits = Rig(), SCOPES[scope][0]({name: value})
    async with rig.running(limits) as rt:
        for number, (quantity, terms) in enumerate(within):
            await settle(rt, buy(f"k{number}", quantity, strategy="s", **terms))
        crash(rt)
    async with rig.running(limits) as rt:
        assert (await settle(rt, buy("past", past[0], strategy="s", **past[1]))).code == name
    assert len(rig.broker.orders) == len(within)


@pytest.mark.parametrize(
    "limits",
    [
        Limits(max_position=50),
        Limits(max_gross_notional=5000),
        Limits(max_open_orders=5),
        Limits(max_orders_per_minute=5),
        Limits(run_budget=Budget(orders=5)),
        Limits(run_budget=Budget(notional=4950)),
    ],
)
async def test_callers_at_the_same_moment_share_one_limit(limits, autojump_clock):
    rig = Rig()
    async with rig.running(limits) as rt, trio.open_nursery() as callers:
        for number in range(40):
            callers.start_soon(settle, rt, buy(f"k{number}", **REST))
    assert len(rig.broker.orders) == 5


@pytest.mark.parametrize("scope", SCOPES)
async def test_daily_loss_stops_entries_until_the_next_day(scope, autojump_clock):
    rig, (make, words) = Rig(), SCOPES[scope]
    limits = make({"max_daily_loss": 50})
    async with rig.running(limits) as rt:
        await settle(rt, buy("entry", 100, strategy="s"))
        rig.broker.set_price("AAA", 99)
        await settle(rt, sell("lose 49", 49, strategy="s"))
        assert (await settle(rt, buy("still allowed", 1, strategy="s", limit_price=90))).state == "working"
        await settle(rt, sell("lose 1", 1, strategy="s"))
    async with rig.running(limits) as rt:
        status = await settle(rt, buy("stopped", 1, strategy="s"))
        assert f"max_daily_loss{words} is 50; 50.00 has been lost" in status.reason
        assert (await settle(rt, sell("exit", 50, strategy="s", reduce_only=True), 5)).state == "filled"
        assert rig.broker.positions == {}
        await assert_others_are_free(rt, scope)
    await trio.sleep(86400)
    async with rig.running(limits) as rt:
        assert (await settle(rt, buy("tomorrow", 1, strategy="s"))).state == "filled"


@pytest.mark.parametrize("scope", SCOPES)
async def test_short_selling_is_allowed_only_where_it_is_set_and_up_to_max_position(scope, autojump_clock):
    rig = Rig()
    async with rig.running(SCOPES[scope][0]({"allow_short": True, "max_position": 10})) as rt:
        await settle(rt, sell("fits", 10, strategy="s"))
        assert "10 is in use short" in (await settle(rt, sell("past", 1, strategy="s"))).reason
        if scope != "account":
            assert (await settle(rt, sell("other", 1, "BBB", strategy="t"), 5)).code == "allow_short"
    assert rig.broker.positions == {"AAA": -10}


@pytest.mark.parametrize("scope", SCOPES)
async def test_the_signature_cap_can_be_set(scope, autojump_clock):
    rig = Rig()
    rig.broker.reject_next(count=9)
    async with rig.running(SCOPES[scope][0]({"signature_cap": 1})) as rt:
        for key in "abc":
            status = await settle(rt, buy(key, strategy="s"))
    assert "signature_cap is 1" in status.reason
    assert len(rig.requests("submit")) == 2


@pytest.mark.parametrize("scope", ["account", "strategy"])
async def test_only_allowed_symbols_trade(scope, autojump_clock):
    rig = Rig()
    async with rig.running(SCOPES[scope][0]({"symbols": ["BBB"]})) as rt:
        status = await settle(rt, buy("no", strategy="s"))
        await settle(rt, buy("yes", symbol="BBB", strategy="s"))
    assert status.code == "symbols"
    assert status.reason.endswith(": BBB")
    assert rig.broker.positions == {"BBB": 10}


async def test_a_symbols_limit_takes_the_place_of_the_general_one_and_a_strategys_does_not(autojump_clock):
    rig = Rig()
    wide = Limits(max_position=50)
    async with rig.running(Limits(max_position=10, per_symbol={"AAA": wide}, per_strategy={"s": wide})) as rt:
        await settle(rt, buy("a", 50))
        assert (await settle(rt, buy("b", 11, "BBB", strategy="s"))).code == "max_position"
    assert rig.broker.positions == {"AAA": 50}


async def test_gross_notional_adds_longs_and_shorts_and_lets_a_position_shrink(autojump_clock):
    rig = Rig()
    rig.broker.set_position("BBB", -30)
    async with rig.running(Limits(max_gross_notional=5000)) as rt:
        assert (await settle(rt, buy("past", 21))).code == "max_gross_notional"
        await settle(rt, buy("fits", 20))
        rig.broker.set_price("BBB", 200)
        await trio.sleep(6)
        await settle(rt, sell("shrink", 5))
    assert rig.broker.positions == {"AAA": 15, "BBB": -30}


async def test_a_sale_far_below_the_market_is_valued_at_the_market(autojump_clock):
    rig = Rig()
    rig.broker.set_position("AAA", 100)
    async with rig.running(Limits(max_order_notional=1000)) as rt:
        assert (await settle(rt, sell("k", 100, limit_price=1))).code == "max_order_notional"
    assert not rig.broker.orders


async def test_orders_per_minute_slides_and_counts_neither_denials_nor_repeats(autojump_clock):
    rig = Rig()
    async with rig.running(Limits(max_orders_per_minute=2)) as rt:
        for key, pause in (("a", 0), ("a", 30), ("b", 29), ("early", 1.5), ("c", 0), ("still early", 0)):
            await settle(rt, buy(key))
            await trio.sleep(pause)
        assert [status.key for status in await rt.intents(state="denied")] == ["still early", "early"]
    assert len(rig.broker.orders) == 3


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize(
    ("budget", "words"),
    [(Budget(orders=2), "is 2 orders, and 2 are used"), (Budget(notional=2000), "is 2000 notional; 2000 is used")],
)
async def test_a_run_budget_never_renews_and_each_run_has_its_own(scope, budget, words, autojump_clock):
    rig, limits = Rig(), SCOPES[scope][0]({"run_budget": budget})
    async with rig.running(limits) as rt:
        for key in "aab":
            await settle(rt, buy(key, strategy="s", run="one"))
    await trio.sleep(86400)
    async with rig.running(limits) as rt:
        status = await settle(rt, buy("past", "0.01", strategy="s", run="one"))
        assert "'one'" in status.reason
        assert words in status.reason
        await settle(rt, buy("next", strategy="s", run="two"))
        assert rig.broker.positions == {"AAA": 30}
        await assert_others_are_free(rt, scope, run="one")


@pytest.mark.parametrize("budget", [Budget(orders=1), Budget(notional=1000)])
async def test_a_callers_budget_is_its_own_and_renews_daily(budget, autojump_clock):
    rig = Rig()
    for day in range(2):
        async with rig.running() as rt:
            for name in ("agent", "other"):
                await rt.submit(buy(f"{name} {day}", run="one"), caller=Caller(name, budget))
        async with rig.running() as rt:
            status = await rt.submit(buy(f"past {day}", "0.01", run="two"), caller=Caller("agent", budget))
            assert status.code == "budget"
            assert "agent" in status.reason
        await trio.sleep(86400)
    assert rig.broker.positions == {"AAA": 40}


async def test_a_callers_run_budget_is_per_run(autojump_clock):
    rig, caller = Rig(), Caller("agent", run_budget=Budget(orders=1))
    async with rig.running() as rt:
        codes = [(await rt.submit(buy(key, run=key[0]), caller=caller)).code for key in ("a1", "a2", "b1")]
    assert [code == "budget" for code in codes] == [False, True, False]
    assert len(rig.broker.orders) == 2


@pytest.mark.parametrize(
    ("limits", "past", "within"),
    [
        (Limits(max_order_quantity=20), {"quantity": 21}, {"quantity": 20}),
        (Limits(max_position=20), {"quantity": 21}, {"quantity": 20}),
        (Limits(max_gross_notional=2000), {"quantity": 21}, {"quantity": 20}),
        (Limits(max_order_notional=950), {"limit_price": 96}, {"limit_price": 95}),
        (Limits(price_band="0.1"), {"limit_price": 89}, {"limit_price": 91}),
        (Limits(run_budget=Budget(notional=1800)), {"quantity": 21}, {"quantity": 20}),
        (Limits(run_budget=Budget(notional=950)), {"limit_price": 96}, {"limit_price": 95}),
    ],
    ids=["quantity", "position", "gross", "notional", "band", "budget_by_quantity", "budget_by_price"],
)
async def test_a_replacement_past_a_limit_is_refused_and_the_order_stands(limits, past, within, autojump_clock):
    rig = Rig()
    async with rig.running(limits) as rt:
        await settle(rt, buy("k", limit_price=90))
        with pytest.raises(Refused):
            await rt.replace("k", revision=1, **past)
        await trio.sleep(1)
        assert not rig.requests("cancel")
        await rt.replace("k", revision=1, **within)
        await trio.sleep(1)
    [order] = rig.broker.open_orders
    assert {name: getattr(order, name) for name in within} == within


async def test_a_replacement_takes_its_parents_place_among_open_orders(autojump_clock):
    rig = Rig()
    async with rig.running(Limits(max_open_orders=1)) as rt:
        await settle(rt, buy("k", limit_price=90))
        await rt.replace("k", revision=1, limit_price=91)
        await trio.sleep(1)
        assert (await settle(rt, buy("second", limit_price=90))).code == "max_open_orders"
    assert [order.limit_price for order in rig.broker.open_orders] == [91]


async def test_an_order_admitted_while_a_replacement_waits_cannot_breach_the_limit(autojump_clock):
    rig = Rig()
    async with rig.running(Limits(max_position=100)) as rt:
        await settle(rt, buy("k", limit_price=90))
        rig.faults.next("late_arrival", "cancel", count=3)
        await rt.replace("k", revision=1, quantity=100)
        await settle(rt, buy("other", 90))
        await trio.sleep(20)
    rig.broker.set_price("AAA", 90)
    assert 90 <= rig.broker.positions["AAA"] <= 100


async def test_an_order_can_be_made_smaller_while_over_the_limit(autojump_clock):
    rig = Rig()
    async with rig.running(Limits(max_position=100)) as rt:
        await settle(rt, buy("k", 100, limit_price=90))
        rig.broker.trade("AAA", "buy", 50)
        await trio.sleep(1)
        await rt.replace("k", revision=1, quantity=50)
        await trio.sleep(1)
    assert [order.quantity for order in rig.broker.open_orders] == [50]


@pytest.mark.parametrize(
    "limits", [Limits(max_position=15), Limits(max_orders_per_minute=2), Limits(run_budget=Budget(orders=2))]
)
async def test_a_requeue_is_checked_afresh_and_can_follow_a_raised_limit(limits, autojump_clock):
    rig = Rig()
    async with rig.running(limits) as rt:
        rig.broker.reject_next()
        await settle(rt, buy("k"))
        await settle(rt, buy("other", 6))
        assert (await rt.requeue("k")).state == "denied"
        assert rig.broker.positions == {"AAA": 6}
        rt.set_limits(Limits())
        await rt.requeue("k")
    assert rig.broker.positions == {"AAA": 16}


@pytest.mark.parametrize(
    "limits", [Limits(max_position=5), Limits(max_order_quantity=5), Limits(max_order_notional=5), Limits(symbols=[])]
)
async def test_new_limits_apply_to_an_order_not_yet_sent(limits, autojump_clock):
    rig = Rig()
    async with rig.running() as rt:
        await rt.instrument("AAA")
        rig.venue.pacer.pause(3)
        await rt.submit(buy("queued", limit_price=100))
        rt.set_limits(limits)
        assert (await rt.wait("queued", 10)).state == "denied"
    assert not rig.broker.orders


@pytest.mark.parametrize(
    "given",
    [
        {"max_position": -1},
        {"max_position": float("nan")},
        {"max_open_orders": 1.5},
        {"price_band": 5},
        {"symbols": "AAA"},
        {"allow_short": "maybe"},
        {"run_budget": 5},
        {"per_symbol": {"AAA": 5}},
    ],
)
async def test_a_malformed_limit_is_refused_by_name(given, autojump_clock):
    with pytest.raises(InvalidInput, match=next(iter(given))):
        Limits(**given)
