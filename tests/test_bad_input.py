"""What people really pass is accepted. The rest gets an error that names the cause, with nothing sent or recorded."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest

from tests.rig import Rig, buy, settle
from tradeonce import Intent, InvalidInput, NotRunning, Runtime, UnknownKey, Unsupported
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator.records import Listing

GOOD = {"key": "a", "symbol": "AAA", "side": "buy", "quantity": 10}
NOT_AMOUNTS = [0, -1, "-0", float("nan"), float("inf"), Decimal("sNaN"), np.nan, "NaN", 1e30, 10**5000, "1e999999999"]
NOT_AMOUNTS += [1e-30, 0.1 + 0.2, "", "ten", "1,000", True, np.True_, b"10", [10], np.array([1, 2]), 1j]


@pytest.mark.parametrize("field", ["quantity", "limit_price", "stop_price"])
@pytest.mark.parametrize("value", NOT_AMOUNTS, ids=range(len(NOT_AMOUNTS)))
def test_a_bad_amount_is_named(field, value):
    with pytest.raises(InvalidInput, match=field) as caught:
        Intent(**GOOD | {field: value})
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize(
    ("value", "read"),
    [
        (10, "10"),
        (" 187.20 ", "187.2"),
        (Decimal("1E+2"), "100"),
        (187.2, "187.2"),
        (1e-8, "0.00000001"),
        (np.int64(10), "10"),
        (np.uint8(10), "10"),
        (np.float64(187.2), "187.2"),
        (np.float32(187.2), "187.2"),
    ],
)
def test_an_amount_is_read_as_its_author_typed_it(value, read):
    intent = Intent(**GOOD | {"quantity": value, "limit_price": value})
    assert type(intent.quantity) is Decimal
    assert intent.quantity == intent.limit_price == Decimal(read)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("key", key) for key in ("", " ", "a ", "k" * 201, "a\nb", "a\0", "\ud800", None, 7)),
        ("symbol", ""),
        ("quantity", None),
        ("side", "long"),
        ("side", None),
        ("time_in_force", "forever"),
        ("reduce_only", "false"),
        ("reduce_only", np.array([True, False])),
        ("post_only", True),
        ("deadline", -1),
        ("deadline", float("nan")),
        ("deadline", 1_800_000_000),
        ("deadline", "2027-01-04T15:59:00"),
        ("cancel_after", "25:99"),
        ("cancel_after", timedelta(0)),
        ("venue_options", ["x"]),
        ("strategy", ""),
    ],
)
def test_a_bad_field_is_named(field, value):
    with pytest.raises(InvalidInput, match=field):
        Intent(**GOOD | {field: value})


def test_a_misspelt_price_makes_no_market_order():
    with pytest.raises(TypeError, match="limit_pirce"):
        Intent(**GOOD, limit_pirce=90)


@pytest.mark.trio
async def test_loosely_typed_terms_trade_and_are_the_same_terms_after_a_restart(autojump_clock):
    rig = Rig()
    loose = Intent(
        key=np.str_("a'; DROP TABLE intents; --"),
        symbol=np.str_("AAA"),
        side="BUY",
        quantity=np.int64(10),
        limit_price=np.float32(100.1),
        time_in_force="GTC",
        reduce_only=np.False_,
        deadline=np.float64(5),
        cancel_after=timedelta(minutes=1),
    )
    async with rig.running() as rt:
        assert (await settle(rt, loose, timeout=np.int64(1))).state == "filled"
    async with rig.running() as rt:
        assert (await rt.submit(buy(loose.key, limit_price="100.10", time_in_force="gtc", cancel_after=60))).repeat
    [order] = rig.broker.orders
    assert (order.side, order.quantity, order.limit_price) == ("buy", 10, Decimal("100.1"))


@pytest.mark.trio
@pytest.mark.parametrize(
    ("terms", "error", "named"),
    [
        ({"limit_price": "90.005"}, InvalidInput, "tick, 0.01"),
        ({"stop_price": "110.005"}, InvalidInput, "stop_price"),
        ({"quantity": "1.5"}, InvalidInput, "lot, 1"),
        ({"deadline": datetime(2020, 1, 1, tzinfo=UTC)}, InvalidInput, "deadline"),
        ({"symbol": "NOPE"}, Unsupported, "NOPE"),
        ({"venue_options": {"iceberg": 1}}, Unsupported, "iceberg"),
    ],
)
async def test_what_the_venue_cannot_do_is_refused_and_leaves_the_key_free(autojump_clock, terms, error, named):
    rig = Rig(listings={"AAA": Listing(lot=Decimal(1), tick=Decimal("0.01"))}, unlisted=None)
    async with rig.running() as rt:
        with pytest.raises(error, match=named):
            await rt.submit(Intent(**GOOD | terms))
        assert (await rt.intents(), rig.requests("submit")) == ([], [])
        assert (await settle(rt, Intent(**GOOD))).state == "filled"


@pytest.mark.trio
@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda rt: rt.submit(GOOD), "Intent"),
        (lambda rt: rt.wait("a", timeout=float("nan")), "timeout"),
        (lambda rt: rt.wait(["a"]), "key"),
        (lambda rt: rt.cancel(None), "key"),
        (lambda rt: rt.cancel("a", reason="x" * 5000), "reason"),
        (lambda rt: rt.cancel_all(symbol=""), "symbol"),
        (lambda rt: rt.cancel_all(strategy=["s"]), "strategy"),
        (lambda rt: rt.replace("a", revision=1), "quantity"),
        (lambda rt: rt.replace("a", revision=1, quantity=0), "quantity"),
        (lambda rt: rt.replace("a", revision=1, limit_price="90.005"), "tick"),
        (lambda rt: rt.replace("a", revision=1.5, quantity=5), "revision"),
        (lambda rt: rt.resolve("a", "gone"), "outcome"),
        (lambda rt: rt.intents(state="open"), "state"),
        (lambda rt: rt.intents(limit=10**6), "limit"),
        (lambda rt: anext(rt.events(after=-1)), "after"),
        (lambda rt: rt.dismiss(["x"]), "alert"),
    ],
)
async def test_a_bad_argument_is_named_and_disturbs_nothing(autojump_clock, call, named):
    rig = Rig(listings={"AAA": Listing(tick=Decimal("0.01"))})
    async with rig.running() as rt:
        before = await settle(rt, buy("a", limit_price=90))
        with pytest.raises(InvalidInput, match=named):
            await call(rt)
        assert await rt.wait("a", timeout=1) == before
    assert [order.status for order in rig.broker.orders] == ["open"]


@pytest.mark.trio
async def test_an_unknown_key_is_named(autojump_clock):
    async with Rig().running() as rt:
        for call in (rt.wait, rt.status, rt.history, rt.cancel, rt.requeue, rt.resolve):
            with pytest.raises(UnknownKey, match="nope"):
                await call("nope")


@pytest.mark.parametrize(
    "settings",
    [
        {"max_atempts": 3},
        {"max_attempts": 1.5},
        {"reconcile_every": 0},
        {"drain_timeout": np.nan},
        {"limits": {"a": 1}},
    ],
)
def test_a_bad_setting_is_named_before_a_file_is_made(settings, tmp_path):
    with pytest.raises(InvalidInput, match=next(iter(settings))):
        Runtime(tmp_path / "main.db", Paper(), **settings)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.anyio
async def test_a_runtime_that_was_not_entered_says_how_to_use_it(tmp_path):
    with pytest.raises(NotRunning, match="async with"):
        await Runtime(tmp_path / "main.db", Paper()).submit(buy("a"))
