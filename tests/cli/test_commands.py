"""The commands against a real daemon. Each test has symbols of its own."""

import csv
import io
import json
import re
import shlex
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from bench.processes import Served
from tests.client.daemons import daemon_at, dead_address, orders_in
from tradeonce.cli import app

ROOT = Path(__file__).parents[2]
SPARE = 'investigation_window = 0.3\n[accounts.spare]\nvenue = "paper"\n'


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with daemon_at(tmp_path_factory.mktemp("cli"), "unix:d.sock", SPARE) as daemon:
        yield daemon


@pytest.fixture
def run(daemon):
    def run(line, code=0, account="main", **more):
        env = {"TRADEONCE_CONFIG": str(daemon.config), "TRADEONCE_ACCOUNT": account}
        env |= {"TRADEONCE_URL": None, "TRADEONCE_TOKEN": None}
        result = CliRunner().invoke(app, shlex.split(line), env=env, catch_exceptions=False, **more)
        assert code in (None, result.exit_code), result.output
        return json.loads(result.stdout) if line.endswith("--json") else result.output

    return run


def told_to(run, code):
    """The command in an alert, once the alert stands."""
    while not (alerts := [one for one in run("health --json", None)["alerts"] if one["code"] == code]):
        run("reconcile", None)
        time.sleep(0.1)
    return re.search("`tradeonce (.*?)`", alerts[0]["action"])[1]


def test_exit_codes_tell_the_outcomes_apart(run, daemon):
    assert run("submit buy 10 SA --key a --json")["filled"] == "10"
    assert "a repeat" in run("submit buy 10 SA --key a")
    assert run("submit buy 11 SA --key a --json", 3)["error"] == "key_conflict"
    assert "max_order_quantity" in run("submit buy 5000 SA --key big", 3)
    assert "must be a number" in run("submit buy 1,200 SA --key typo", 1)
    run("submit buy 1 SA --limit 90 --key rest --wait 0", 5)
    run("replace rest --limit 91 --wait 0", 5)
    run("cancel rest")
    run("status rest", 6)
    run("cancel a", 6)
    assert daemon.broker.positions["SA"] == 10
    with dead_address() as dead:
        assert "changed nothing" in run(f"submit buy 1 SA --key x --url {dead} --retry-for 0", 1)


def test_an_unresolved_alerts_commands_work_as_given(run, daemon):
    with daemon.server.locked() as broker:
        broker.faults.next("request_lost")
    run("submit buy 3 SB --key 'lost one' --wait 1", None)
    resolve = told_to(run, "unresolved")
    run("status 'lost one'", 4)
    story = run("explain 'lost one'", account=None)
    for words in ("may have been carried out", "3 SB could still be bought", "tradeonce resolve 'lost one'"):
        assert words in story
    run(resolve, account=None)
    assert "tradeonce requeue 'lost one'" in run("explain 'lost one'")
    run("requeue 'lost one'", account=None)
    assert [order.filled for order in orders_in(daemon, "SB")] == [3]


def test_a_break_and_a_halt_end_as_told(run, daemon):
    with daemon.server.locked() as broker:
        broker.set_position("SC", -4)
    run(told_to(run, "break"), account=None)
    assert run("book --json")["positions"]["SC"] == "-4"
    with daemon.server.locked() as broker:
        broker.trade("SC", "buy", 4)
    assert "name the account" in run("halt", 1, account=None)
    run("halt --reason lunch")
    assert "lunch" in run("health", 6)
    run("resume", account=None)
    assert run("book --json")["halted"] is False


def test_users_text_is_never_markup_or_a_formula(run, daemon, tmp_path):
    key = "=[red]x[/bold]:smile:"
    run(f"submit buy 1 SD --key '{key}'")
    for line in ("list", f"status '{key}'", f"explain '{key}'", f"watch --after 0 --key '{key}' --count 2"):
        assert key in run(line)
    assert "\x1b" not in run("basket '\x1b[2J.csv' --check", 1)
    for what in ("intents", "orders", "fills", "events"):
        text = run(f"export {what}")
        assert f"'{key}" in [row["key"] for row in csv.DictReader(io.StringIO(text))]
        assert key in [json.loads(line)["key"] for line in run(f"export {what} --format jsonl").splitlines()]
    assert run(f"export fills --journal {daemon.config.parent / 'main.db'}") == run("export fills")
    run(f"export -o {tmp_path}/out.csv")
    assert "exists" in run(f"export -o {tmp_path}/out.csv", 1)


def test_a_basket_trades_once_and_a_bad_row_sends_nothing(run, daemon):
    rows = "Symbol;Quantity\nSE;12\nSF;7\n"
    assert "row 4, column quantity" in run("basket - --key bad", 1, input=rows + "SG;1,200\n")
    assert "max_order_quantity" in run("basket - --preview", 3, input=rows + "SG;1200\n")
    assert not orders_in(daemon, "SE")
    assert "2 of 2 legs done" in run("basket - --key b", input=rows)
    assert run("basket - --key b --json", input=rows)["status"]["repeat"]
    assert [order.filled for symbol in ("SE", "SF") for order in orders_in(daemon, symbol)] == [12, 7]
    assert "b~~SF~~1: bought 7 SF at 100" in run("explain b")


def test_each_form(run, daemon):
    run("target SH 20 --key t")
    assert run("oco sell 20 SH --take-profit 110 --stop-loss 90 --key o --wait 0 --json", 5)["form"]["form"] == "oco"
    run("flatten --key f", 1)
    run("flatten SH --key f")
    run("twap buy 4 SI --duration 0.2 --slices 2 --key w --wait 60")
    run("bracket buy 5 SJ --limit 95 --take-profit 110 --stop-loss 90 --key r", 5)
    run("cancel --all --symbol SJ")
    assert [daemon.broker.positions.get(symbol, 0) for symbol in ("SH", "SI", "SJ")] == [0, Decimal(4), 0]
    assert [order.status for order in orders_in(daemon, "SJ")] == ["cancelled"]


def test_doctor_places_no_order_and_names_what_is_wrong(run, daemon, tmp_path):
    before = len(daemon.broker.orders)
    checks = {one["check"] for one in run("doctor --json")["checks"]}
    assert checks == {"config", "credentials", "clock", "journal", "sync", "daemon"}
    assert len(daemon.broker.orders) == before
    (tmp_path / "main.db").write_text("not a database" * 100)
    with dead_address() as dead:
        (tmp_path / "d.toml").write_text(daemon.config.read_text().replace(daemon.server.url, dead))
        found = run(f"doctor --config {tmp_path}/d.toml --json", 1)["checks"]
    assert {one["check"] for one in found if one["state"] == "failed"} == {"credentials", "journal"}


def test_the_default_daemons_token_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_DATA_HOME", "TRADEONCE_TOKEN", "TRADEONCE_CONFIG", "TRADEONCE_ACCOUNT"):
        monkeypatch.delenv(name, raising=False)
    with Served(tmp_path / "log", "serve", "--listen", "127.0.0.1:0") as daemon:
        line = shlex.split("submit buy 1 AAPL --limit 5 --key k")
        result = CliRunner().invoke(app, line, env={"TRADEONCE_URL": daemon.url})
    assert (result.exit_code, result.output[:9]) == (0, "k: filled")


def test_start_up_loads_nothing_heavy():
    code = "import sys, tradeonce.cli; print({'anyio', 'httpx', 'litestar', 'rich', 'sqlite3'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_call_loads_no_database_server_or_second_command_line():
    heavy = {"litestar", "rich", "sqlite3"}
    code = f"import atexit, sys, tradeonce.cli; atexit.register(lambda: print({heavy} & set(sys.modules)))"
    with dead_address() as url:
        line = ["list", "--url", url, "--token", "a-token", "--retry-for", "0"]
        done = subprocess.run([sys.executable, "-c", f"{code}; tradeonce.cli.main()", *line], capture_output=True)
    assert (done.returncode, done.stdout.split()) == (1, [b"set()"])


def test_every_command_is_in_the_manual():
    page = (ROOT / "docs/cli.md").read_text("utf-8")
    assert [name for name in get_command(app).commands if not re.search(f"`{name}[ `]", page)] == []
