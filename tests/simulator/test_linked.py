import pytest

from tradeonce.adapters.simulator import Broker, Refusal


@pytest.fixture
def broker():
    broker = Broker(prices={"AAA": 100}, shorting=False)
    broker.set_position("AAA", 10)
    return broker


def pair(broker):
    profit = broker.place("AAA", "sell", 10, limit_price=110, oco_stop_price=90)
    return profit, broker.order(profit.sibling)


@pytest.mark.parametrize("leg", [0, 1])
def test_a_fill_of_either_shrinks_and_then_cancels_the_other(broker, leg):
    legs = pair(broker)
    broker.fill(legs[leg], 4)
    assert ([each.remaining for each in legs], broker.book.selling["AAA"]) == ([6, 6], 6)
    broker.fill(legs[leg])
    assert (legs[1 - leg].status, broker.positions, broker.book.selling["AAA"]) == ("cancelled", {}, 0)


@pytest.mark.parametrize("leg", [0, 1])
def test_cancelling_either_cancels_both_even_after_a_replacement_and_a_reload(broker, leg):
    legs = pair(broker)
    broker.replace(legs[0], limit_price=111)
    broker = Broker.load(broker.save())
    broker.cancel(broker.open_orders[leg])
    assert broker.open_orders == []


def test_the_days_end_expires_both(broker):
    legs = pair(broker)
    broker.end_day()
    assert [each.status for each in legs] == ["expired", "expired"]


def test_a_brackets_exits_wait_for_the_whole_entry(broker):
    entry = broker.bracket("AAA", "buy", 5, 105, 80, limit_price=99)
    broker.fill(entry, 2)
    broker.set_price("AAA", 106)
    assert broker.positions == {"AAA": 12}
    broker.fill(entry)
    assert (broker.positions, broker.open_orders) == ({"AAA": 10}, [])


@pytest.mark.parametrize(
    ("side", "trail", "prices", "stop"),
    [("sell", {"trail_amount": 5}, [96, 110, 106], 105), ("buy", {"trail_percent": 10}, [109, 80, 87], 88)],
)
def test_a_trailing_stop_follows_one_way_only(broker, side, trail, prices, stop):
    order = broker.place("AAA", side, 10, **trail)
    for price in prices:
        broker.set_price("AAA", price)
    assert (order.stop_price, order.filled) == (stop, 0)
    broker.set_price("AAA", stop)
    assert order.average_price == stop


def test_a_trail_needs_a_price(broker):
    with pytest.raises(Refusal, match="needs a price"):
        broker.place("BBB", "buy", 1, trail_amount=1)
