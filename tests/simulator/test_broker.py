from contextlib import suppress
from copy import deepcopy
from decimal import Decimal as D
from random import Random

import pytest

from tradeonce.actors.errors import InvalidInput
from tradeonce.adapters.simulator import Broker, Listing, Refusal


class Time:
    at = 1000.0

    def __call__(self):
        return self.at


@pytest.fixture
def time():
    return Time()


@pytest.fixture
def broker(time):
    return Broker(now=time, seed=1, prices={"AAA": 100}, cash=10_000)


def refusal(action, *args, **terms):
    with pytest.raises(Refusal) as caught:
        action(*args, **terms)
    return caught.value.code


def average(broker, symbol="AAA"):
    quantity, cost = broker.book.account.held[symbol]
    return cost / quantity


@pytest.mark.parametrize(
    ("side", "terms", "prices", "status", "paid"),
    [
        ("buy", {}, [], "filled", 100),
        ("buy", {"limit_price": 105}, [], "filled", 100),
        ("buy", {"limit_price": 95}, [96], "open", None),
        ("buy", {"limit_price": 95}, [90], "filled", 95),
        ("sell", {"limit_price": 105}, [105], "filled", 105),
        ("sell", {"stop_price": 90}, [91], "open", None),
        ("sell", {"stop_price": 90}, [85], "filled", 85),
        ("buy", {"stop_price": 110, "limit_price": 111}, [105, 115], "open", None),
        ("buy", {"stop_price": 110, "limit_price": 111}, [115, 105], "filled", 111),
        ("buy", {"limit_price": 95, "time_in_force": "ioc"}, [90], "cancelled", None),
        ("buy", {"limit_price": 95, "time_in_force": "fok"}, [90], "cancelled", None),
        ("buy", {"limit_price": 95, "post_only": True}, [95], "filled", 95),
    ],
)
def test_matching(broker, side, terms, prices, status, paid):
    order = broker.place("AAA", side, 10, **terms)
    for price in prices:
        broker.set_price("AAA", price)
    assert (order.status, order.average_price) == (status, paid)
    assert broker.cash == 10_000 + (paid or 0) * (-10 if side == "buy" else 10)


def test_refusals_leave_no_order(time):
    listings = {"AAA": Listing(lot=D(1), tick=D("0.01")), "NEW": Listing()}
    broker = Broker(now=time, prices={"AAA": 100}, cash=500, borrowing=False, listings=listings, unlisted=None)
    assert refusal(broker.place, "ZZZ", "buy", 1) == "unknown_symbol"
    assert refusal(broker.place, "NEW", "buy", 1) == "no_price"
    assert refusal(broker.place, "AAA", "buy", "1.5") == "off_lot"
    assert refusal(broker.place, "AAA", "buy", 1, limit_price="1.001") == "off_tick"
    assert refusal(broker.place, "AAA", "buy", 6) == "insufficient_cash"
    assert refusal(broker.place, "AAA", "buy", 1, limit_price=101, post_only=True) == "would_take"
    broker.reject_next("see a person", "person_needed")
    assert refusal(broker.place, "AAA", "buy", 1, client_id="c") == "person_needed"
    assert broker.orders == []


def test_without_shorting_resting_sales_hold_their_shares(broker):
    broker.shorting = False
    broker.set_position("AAA", 10)
    resting = broker.place("AAA", "sell", 8, limit_price=120)
    broker.fill(resting, 3)
    assert refusal(broker.place, "AAA", "sell", 3) == "insufficient_quantity"
    broker.cancel(broker.replace(resting, limit_price=130))
    broker.place("AAA", "sell", 7)
    assert broker.positions == {}


def test_average_price_through_adding_reducing_and_flipping(broker):
    for side, quantity, price, held, mean in [
        ("buy", 10, 100, 10, 100),
        ("buy", 10, 110, 20, 105),
        ("sell", 5, 200, 15, 105),
        ("sell", 20, 90, -5, 90),
    ]:
        broker.trade("AAA", side, quantity, price)
        assert (broker.positions["AAA"], average(broker)) == (held, mean)


@pytest.mark.parametrize(("duplicates", "orders"), [("off", 4), ("open", 3), ("forever", 2)])
def test_duplicate_protection(broker, duplicates, orders):
    broker.duplicates = duplicates
    codes = set()
    for client_id, limit in [("rests", 90), ("fills", 100)] * 2:
        try:
            broker.place("AAA", "buy", 1, limit_price=limit, client_id=client_id)
        except Refusal as refused:
            codes.add(refused.code)
    assert len(broker.orders) == orders
    assert codes <= {"duplicate"}


def test_orders_wait_for_the_open_and_day_orders_expire(broker):
    day = broker.place("AAA", "buy", 1, limit_price=90)
    lasting = broker.place("AAA", "buy", 1, limit_price=90, time_in_force="gtc")
    broker.end_day()
    broker.set_price("AAA", 80)
    assert (day.status, lasting.status) == ("expired", "open")
    broker.open_market()
    assert lasting.average_price == 80


def test_a_seed_repeats_partial_fills_and_ids():
    def run(seed):
        time = Time()
        broker = Broker(now=time, seed=seed, prices={"AAA": 100}, partial_fills=0.8)
        for _ in range(10):
            broker.place("AAA", "buy", 50)
        assert broker.place("AAA", "buy", 50, time_in_force="fok").filled == 50
        time.at += 60
        assert broker.positions == {"AAA": 550}
        return broker.executions

    assert len(run(1)) > 11
    assert run(1) == run(1) != run(2)
    assert run(None)[0].id != run(None)[0].id


def test_overfill_and_fill_after_cancel(broker):
    first, second = (broker.place("AAA", "buy", 8, limit_price=90) for _ in range(2))
    broker.fill(first, "8.02")
    broker.fill(broker.cancel(second), 1)
    assert (first.status, second.status, broker.positions) == ("filled", "cancelled", {"AAA": D("9.02")})
    assert broker.open_orders == []


def test_bust_and_correction(broker):
    order = broker.place("AAA", "buy", 10, limit_price=50)
    a, b = broker.fill(order, 1, 100), broker.fill(order, 9, 110)
    broker.bust(a)
    assert broker.open_orders == [order]
    assert broker.correct(b, price=100).amends == b.id
    broker.fill(order, 1, 120)
    assert (order.status, order.average_price, average(broker), broker.cash) == ("filled", 102, 102, 8980)
    assert refusal(broker.bust, a) == "unknown_execution"


def test_a_person_edits_and_replaces_our_order(broker):
    ours = broker.place("AAA", "buy", 10, limit_price=90, client_id="ours")
    broker.fill("ours", 3)
    broker.edit("ours", quantity=12)
    successor = broker.replace("ours", limit_price=100)
    assert (ours.status, ours.replaced_by, successor.replaces) == ("replaced", successor.id, ours.id)
    assert (successor.by_hand, successor.filled, broker.positions) == (True, 9, {"AAA": 12})
    assert refusal(broker.cancel, "ours") == "not_open"


def test_a_split_is_silent_and_a_transfer_is_reported(broker):
    broker.set_position("AAA", 4, 400)
    broker.split("AAA", 4)
    assert (broker.positions, average(broker), broker.prices, broker.book.ledger) == ({"AAA": 16}, 100, {"AAA": 25}, [])
    broker.transfer("AAA", -6)
    assert (broker.positions, [row.quantity for row in broker.book.ledger]) == ({"AAA": 10}, [-6])


def test_each_kind_of_read_lags_on_its_own(broker, time):
    book = broker.book
    broker.faults.lag(orders=2, executions=4, positions=6)
    order = broker.place("AAA", "buy", 5, limit_price=90, client_id="c")
    assert (book.read_order(None, "c"), book.read_open_orders(), book.read_orders(0)) == (None, [], [])
    time.at += 3
    broker.fill(order)
    stale = [book.read_order(order.id), *book.read_open_orders(), *book.read_orders(0)]
    assert [(seen.status, seen.filled) for seen in stale] == [("open", 0)] * 3
    time.at += 3
    assert (book.read_order(order.id).status, book.read_open_orders(), book.read_ledger()) == ("filled", [], [])
    time.at += 2
    assert (len(book.read_ledger()), book.read_positions()) == (1, {})
    broker.faults.calm()
    assert book.read_positions() == {"AAA": (5, 450)}


def test_a_saved_broker_carries_on(broker, time):
    broker.trade("AAA", "buy", 5)
    broker.transfer("AAA", 1)
    broker.place("AAA", "sell", 4, limit_price=110, client_id="c")
    loaded = Broker.load(broker.save(), now=time, seed=1)
    assert (loaded.orders, loaded.book.ledger, loaded.cash) == (broker.orders, broker.book.ledger, 9500)
    loaded.set_price("AAA", 110)
    assert (loaded.order("c").status, loaded.positions) == ("filled", {"AAA": 2})
    assert len({row.id for row in loaded.orders + loaded.book.ledger}) == 5
    with pytest.raises(InvalidInput, match="not a saved"):
        Broker.load(broker.save()[:-3])


def test_fault_rules(broker, time):
    faults = broker.faults

    def drawn(kind, count):
        return [faults.draw(kind, time.at)[0] for _ in range(count)]

    faults.every(2, ["reply_lost", "garbled"])
    faults.next("hang", "lookup", count=2)
    faults.during(5, "error_before", "read")
    assert drawn("submit", 4) == [None, "reply_lost", None, "garbled"]
    assert drawn("lookup", 3) == ["hang", "hang", "error_before"]
    time.at += 5
    assert drawn("lookup", 1) == [None]
    faults.rate(0.25, "not_sent", "cancel")
    assert 200 < drawn("cancel", 1000).count("not_sent") < 300
    faults.calm()
    assert set(drawn("submit", 9) + drawn("cancel", 99)) == {None}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (lambda faults: faults.next("reply_lots"), "reply_lots"),
        (lambda faults: faults.next("hang", "sbumit"), "sbumit"),
        (lambda faults: faults.next("event_lost", "submit"), "cannot happen"),
        (lambda faults: faults.next("hang", seconds=-1), "seconds"),
        (lambda faults: faults.rate(float("nan"), "hang"), "rate"),
        (lambda faults: faults.every(0, "hang"), "every"),
    ],
)
def test_a_bad_rule_is_named_and_not_kept(broker, script, cause):
    with pytest.raises(InvalidInput, match=cause):
        script(broker.faults)
    assert broker.faults.rules == []


@pytest.mark.parametrize("seed", range(20))
def test_the_books_balance_and_late_reads_show_the_past(seed, time):
    random = Random(seed)
    broker = Broker(now=time, seed=seed, prices={"AAA": 100}, cash=0, partial_fills=0.5)
    book, past = broker.book, []

    def price():
        return random.randint(95, 105)

    def place():
        terms = {"limit_price": price(), "time_in_force": random.choice(["day", "gtc", "ioc"])}
        broker.place("AAA", random.choice(["buy", "sell"]), random.randint(1, 9), **terms)

    def reads():
        return deepcopy((book.read_orders(0), book.read_open_orders(), book.read_ledger(), book.read_positions()))

    steps = [
        place,
        place,
        lambda: broker.set_price("AAA", price()),
        lambda: broker.fill(random.choice(broker.orders), 2),
        lambda: broker.cancel(random.choice(broker.orders)),
        lambda: broker.edit(random.choice(broker.orders), 7, price()),
        lambda: broker.replace(random.choice(broker.orders), 8, price()),
        lambda: broker.correct(random.choice(broker.executions), random.randint(0, 3), price()),
    ]
    broker.trade("AAA", "buy", 1)
    for _ in range(60):
        time.at += 1
        with suppress(Refusal):
            random.choice(steps)()
        past.append(reads())

    amended = {trade.amends for trade in broker.executions}
    standing = [(t, 1 if t.side == "buy" else -1) for t in broker.executions if t.id not in amended]
    assert broker.positions.get("AAA", 0) == sum(t.quantity * sign for t, sign in standing)
    assert broker.cash == -sum(t.quantity * t.price * sign for t, sign in standing)
    assert all(o.filled == sum(t.quantity for t, _ in standing if t.order_id == o.id) for o in broker.orders)
    assert book.selling.get("AAA", 0) == sum(o.remaining for o in broker.orders if o.side == "sell")
    for lag, then in enumerate(reversed(past)):
        broker.faults.lag(lag, lag, lag)
        assert reads() == then
