"""A blocking feed reads ahead on another thread, which its caller must not be able to tell."""

import subprocess
import sys
import threading
from itertools import islice

import anyio
import pytest

from tradeonce import BlockingClient, BlockingRuntime, Client, InvalidInput, Unreachable
from tradeonce.actors.records import Asked, Event
from tradeonce.adapters.paper import Paper
from tradeonce.client import blocking


def test_every_event_comes_once_across_batches_and_a_new_one_does_not_wait_for_a_full_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(blocking, "_AHEAD", 4)
    with BlockingRuntime(tmp_path / "main.db", Paper()) as rt:
        for _ in range(5):
            rt.halt()
            rt.resume()
        last, feed = rt.health().seq, rt.events()
        assert [event.seq for event in islice(feed, last)] == list(range(1, last + 1))
        rt.halt()
        assert next(feed).seq == last + 1
        feed.close()
        with pytest.raises(InvalidInput):
            next(rt.events(after=-1))
        assert rt.book().halted


def test_an_outage_that_passed_while_the_caller_was_busy_is_not_raised(monkeypatch):
    failed, asked = threading.Event(), []

    async def events(_, after):
        asked.append(after)
        if after < 2:
            yield Event(after + 1, 0, None, Asked("halt", "me"))
        failed.set()
        raise Unreachable("no daemon")

    monkeypatch.setattr(Client, "events", events)
    with BlockingClient("http://127.0.0.1:1", token="a-token", account="main") as rt:
        feed = rt.events()
        for seq in (1, 2):
            assert next(feed).seq == seq
            failed.wait(60)
            failed.clear()
            rt._run(anyio.wait_all_tasks_blocked)
        with pytest.raises(Unreachable):
            next(feed)
    assert asked == [0, 1, 2]


LEFT_OPEN = """
import sys
from tradeonce import BlockingRuntime
from tradeonce.adapters.paper import Paper

rt = BlockingRuntime(sys.argv[1], Paper()).open()
rt.halt()
feed = rt.events()
next(feed)
"""


def test_a_program_that_leaves_its_runtime_and_feed_open_still_ends(tmp_path):
    done = subprocess.run([sys.executable, "-c", LEFT_OPEN, tmp_path / "main.db"], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
