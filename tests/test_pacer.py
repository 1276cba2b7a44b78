"""The pacer, on a virtual clock."""

import random

import pytest
import trio

from tradeonce.actors.pacer import CANCELS, ORDERS, READS, Pacer

pytestmark = pytest.mark.trio

ONE = {"requests": 1}


def burst(pacer, share, cost=ONE):
    count = 0
    while not pacer.wait(cost, share):
        pacer.spend(cost)
        count += 1
    return count


async def test_orders_burst_to_four_fifths_and_leave_the_rest_for_reads_and_cancels(autojump_clock):
    pacer = Pacer(requests=(200, 60))
    assert [burst(pacer, share) for share in (ORDERS, READS, CANCELS)] == [160, 30, 10]
    assert pacer.headroom() == {"requests": 0}
    await trio.sleep(59.9)
    assert burst(pacer, CANCELS) == 0
    await trio.sleep(0.7)
    assert pacer.headroom() == {"requests": 1}


@pytest.mark.parametrize(("capacity", "seconds"), [(1, 1), (10, 1), (50, 60), (30, 86400 / 100)])
async def test_no_window_ever_holds_more_than_its_capacity(capacity, seconds, autojump_clock):
    pacer, rng, times = Pacer(requests=(capacity, seconds)), random.Random(1), []

    async def caller():
        for _ in range(capacity):
            await trio.sleep(rng.uniform(0, seconds / capacity))
            await pacer.take(ONE, CANCELS)
            times.append(trio.current_time())

    async with trio.open_nursery() as callers:
        for _ in range(4):
            callers.start_soon(caller)
    assert min(late - early for early, late in zip(times, times[capacity:], strict=False)) >= seconds - 1e-6
    assert times[-1] < 4.5 * seconds


@pytest.mark.parametrize("count", [1, 3, 4, 8, 9, 30])
async def test_the_predicted_wait_is_what_a_queue_then_takes(count, autojump_clock):
    pacer = Pacer(requests=(10, 10))
    for _ in range(5):
        pacer.spend(ONE)
        await trio.sleep(1)
    predicted, began = pacer.wait(ONE, ORDERS, count), trio.current_time()
    for _ in range(count):
        await pacer.take(ONE, ORDERS)
    assert trio.current_time() - began == pytest.approx(predicted, abs=0.6)


async def test_the_tightest_limit_decides_and_other_names_are_free(autojump_clock):
    pacer = Pacer(weight=(100, 60), orders=(5, 10))
    assert burst(pacer, CANCELS, {"weight": 2, "orders": 1, "other": 999}) == 5
    assert burst(pacer, CANCELS, {"weight": 30, "orders": 0}) == 3


async def test_a_request_larger_than_the_share_goes_when_the_window_is_empty(autojump_clock):
    pacer = Pacer(requests=(10, 5))
    pacer.spend(ONE)
    with trio.fail_after(6):
        await pacer.take({"requests": 50}, ORDERS)
    assert trio.current_time() >= 5


async def test_the_venues_count_includes_other_clients_until_its_window_resets(autojump_clock):
    pacer = Pacer(requests=(100, 60))
    pacer.spend({"requests": 10})
    for _ in range(3):
        pacer.observe("requests", 75, 20)
    assert pacer.headroom() == {"requests": 0.25}
    await trio.sleep(20.5)
    assert burst(pacer, ORDERS) == 80


async def test_a_stale_count_from_the_venue_does_not_forget_what_was_spent(autojump_clock):
    pacer = Pacer(requests=(100, 60))
    pacer.spend({"requests": 70})
    pacer.observe("requests", 5, 30)
    pacer.observe("requests", 0, -1)
    pacer.observe("unknown", 100, 30)
    assert burst(pacer, ORDERS) == 10


async def test_a_pause_holds_everything_and_a_shorter_one_does_not_end_it(autojump_clock):
    pacer = Pacer()
    pacer.pause(7)
    pacer.pause(1)
    await pacer.take(ONE, CANCELS)
    assert trio.current_time() == pytest.approx(7)


async def test_a_raised_limit_frees_a_waiting_request(autojump_clock):
    pacer = Pacer(requests=(1, 600))
    pacer.spend(ONE)
    async with trio.open_nursery() as tasks:
        tasks.start_soon(pacer.take, ONE)
        await trio.sleep(2.5)
        pacer.set_limit("requests", 100, 600)
    assert 2.5 <= trio.current_time() <= 3.5


async def test_a_cancelled_wait_spends_nothing(autojump_clock):
    pacer = Pacer(requests=(10, 60))
    pacer.pause(5)
    with trio.move_on_after(1):
        await pacer.take(ONE)
    assert pacer.headroom() == {"requests": 1}
