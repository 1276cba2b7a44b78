"""Real processes, signals and files, with SQLite and the Alpaca wire. The judge is the one that `bench.kills` uses."""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from bench import kill_worker, kills
from tests.rig import buy, settle
from tradeonce import Runtime
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.simulator import Broker

BACKENDS = ["asyncio", "trio"]
SOME = 60


@pytest.fixture
def account(tmp_path):
    with kills.account(tmp_path, seed=1) as account:
        yield account


def orders(account):
    with account.server.locked() as broker:
        return list(broker.orders)


def trade(account, life):
    """Let the process place some more orders."""
    enough = len(orders(account)) + 10
    while len(orders(account)) < enough:
        assert life.listen(10), life.last_words


def trade_and_die(account):
    with account.running() as life:
        trade(account, life)


def test_kill_9_at_every_kind_of_moment():
    counts, violations = kills.run(6, seed=1)
    assert violations == []
    assert min(counts["orders"], counts["repeated keys"]) > 0


def test_the_judge_sees_a_journal_that_forgets(account):
    def doubled():
        with account.server.locked() as broker:
            return "more than it asked for" in "".join(kills.traded_twice(broker))

    # Each process repeats only the last keys. Some must be older than those, and some must fill both times.
    with account.running() as life:
        while max((answer.number for answer in account.answers), default=0) < 40:
            trade(account, life)
    while not doubled():
        for file in account.journal.parent.iterdir():
            file.unlink()
        trade_and_die(account)
    violations = "\n".join(account.audit(patience=0))
    for words in ("placed twice", "more than it asked for", "then forgotten", "which the journal lacks"):
        assert words in violations


def test_the_judge_sees_positions_that_differ(account):
    trade_and_die(account)
    with account.server.locked() as broker:
        broker.set_position("XYZ", 1)
    assert any("the broker holds" in violation for violation in account.audit(patience=0))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stopped_process_keeps_its_journal_and_carries_on_when_continued(account, backend):
    with account.running(backend, request_timeout=0.3) as life:
        trade(account, life)
        os.kill(life.process.pid, signal.SIGSTOP)
        with account.server.locked() as broker:
            broker.faults.drop_streams()
        with account.running() as second:
            assert not second.listen()
        assert "JournalInUse" in second.last_words
        time.sleep(0.4)
        os.kill(life.process.pid, signal.SIGCONT)
        trade(account, life)
    assert account.audit() == []


def test_a_second_process_is_refused_and_the_first_trades_on(account):
    with account.running() as first:
        trade(account, first)
        with account.running() as second:
            assert not second.listen()
        assert "another runtime holds its lock" in second.last_words
        trade(account, first)
    assert account.audit() == []


@pytest.mark.parametrize("backend", BACKENDS)
def test_ctrl_c_ends_the_process_and_loses_nothing(account, backend):
    for callers in (kill_worker.CALLERS, kill_worker.CROWD):
        with account.running(backend, callers) as life:
            trade(account, life)
            os.kill(life.process.pid, signal.SIGINT)
            assert not life.listen(5000)
        assert "KeyboardInterrupt" in life.last_words
        assert life.process.exitcode == 0
    assert account.audit() == []


@pytest.mark.parametrize(("backend", "room"), [("asyncio", 0), ("trio", 20_000), ("asyncio", 10**6), ("trio", 10**6)])
def test_a_full_disk_stops_the_process_with_the_cause(account, backend, room):
    with account.running(backend, file_limit=room) as life:
        assert not life.listen(5000)
    assert "JournalError" in life.last_words
    assert str(account.journal) in life.last_words
    assert bool(orders(account)) == (room == 10**6)
    trade_and_die(account)
    assert account.audit() == []


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_a_journal_that_goes_while_in_use_stops_the_process_before_another_order(account, fate):
    with account.running() as life:
        trade(account, life)
        os.kill(life.process.pid, signal.SIGSTOP)
        if fate == "deleted":
            account.journal.unlink()
        else:
            os.replace(shutil.copy(account.journal, account.journal.with_name("copy")), account.journal)
        before = len(orders(account))
        os.kill(life.process.pid, signal.SIGCONT)
        assert not life.listen()
    assert "deleted or replaced" in life.last_words
    # Each caller may have had one order committed already.
    assert len(orders(account)) <= before + kill_worker.CALLERS


OPEN = "import sys, anyio, bench.kill_worker as w; anyio.run(w.runtime(*sys.argv[1:]).__aenter__)"
BOUND_BY_PERMISSIONS = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


@pytest.mark.parametrize("read_only", ["journal", "folder"])
def test_a_read_only_journal_is_refused_untouched(account, read_only):
    python = [*(BOUND_BY_PERMISSIONS if os.geteuid() == 0 else ()), sys.executable, "-c"]
    trade_and_die(account)
    assert account.audit() == []
    path = account.journal if read_only == "journal" else account.journal.parent
    path.chmod(0o500)
    probe = [*python, "import os, sys; sys.exit(os.access(sys.argv[1], os.W_OK))", path]
    if not shutil.which(python[0]) or subprocess.run(probe).returncode:
        pytest.skip("root can write to any file, and setpriv could not take that away")
    before = len(orders(account)), account.journal.read_bytes()
    command = [*python, OPEN, account.journal, account.server.url]
    errors = subprocess.run(command, capture_output=True, text=True, cwd=Path(kills.__file__).parents[1]).stderr
    assert re.search(f"JournalError: .*{re.escape(str(account.journal))}", errors)
    assert (len(orders(account)), account.journal.read_bytes()) == before


@pytest.mark.anyio
@pytest.mark.parametrize("place", ["journal.db", "elsewhere.db"])
async def test_a_journal_restored_within_the_brokers_lag_does_not_send_again(tmp_path, place):
    broker = Broker(prices={"AAA": 100})
    async with Runtime(tmp_path / "journal.db", Paper(broker)):
        pass
    backup = (tmp_path / "journal.db").read_bytes()
    broker.faults.lag(orders=0.5, executions=0.5, positions=0.5)
    for name in ("journal.db", place):
        async with Runtime(tmp_path / name, Paper(broker, lag=0.6)) as rt:
            assert (await settle(rt, buy("k"), 60)).state == "filled"
        (tmp_path / place).write_bytes(backup)
    assert broker.positions == {"AAA": 10}


def cut(data, share):
    return data[: int(len(data) * share)]


def garble(data, share):
    at = int(len(data) * share) // 4096 * 4096
    return data[:at] + random.Random(1).randbytes(4096) + data[at + 4096 :]


@pytest.mark.parametrize(
    ("suffix", "damage", "share"),
    [
        *(("", cut, share) for share in (0, 0.5)),
        *(("", garble, share) for share in (0, 0.1, 0.99)),
        ("-wal", cut, 0.5),
        ("-wal", garble, 0.5),
    ],
)
def test_a_damaged_journal_places_no_key_twice(account, suffix, damage, share):
    """The process stops with the cause, or halts because the broker knows more than the journal, or is unharmed."""
    trade_and_die(account)
    if not suffix:
        assert account.audit() == []  # A clean stop leaves everything in the main file.
    file = account.journal.with_name(account.journal.name + suffix)
    file.write_bytes(damage(file.read_bytes(), share))
    account.answers.clear()
    with account.running() as life:
        if not life.listen(SOME):
            assert "JournalError" in life.last_words
    with account.server.locked() as broker:
        assert list(kills.traded_twice(broker)) == []
