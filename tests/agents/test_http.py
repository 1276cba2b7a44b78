"""The rules hold for an agent that calls the daemon itself."""

from concurrent.futures import ThreadPoolExecutor

from tests.agents.rig import buy, issue, place, sent
from tests.daemon.rig import TOKENS, Daemon, until
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving


def test_only_its_own_key_on_the_issued_terms_trades(daemon, broker):
    key = issue(daemon, buy("SA"))["key"]
    tries = [
        ("mine", "agent", buy("SA"), "key_not_issued"),
        (key, "other", None, "key_not_issued"),
        (key, "agent", buy("SA", 11), "key_conflict"),
        (key, "agent", buy("SA", reduce_only=True), "key_conflict"),
        (key, "agent", {"form": "target", "symbol": "SA", "quantity": 10}, "forbidden"),
        (key, "agent", buy("SA", form="twap", duration=1), "forbidden"),
    ]
    assert [place(daemon, *one[:3])["code"] for one in tries] == [one[3] for one in tries]
    for form in ({"form": "flatten"}, buy("SA", form="bracket", stop_loss=90)):
        assert issue(daemon, form)["code"] == "forbidden"
    assert sent(broker, "SA") == []
    assert place(daemon, key, terms=buy("SA"))["state"] == "filled"
    assert place(daemon, key, terms=buy("SA", 11))["code"] == place(daemon, key, "other")["code"] == "key_conflict"
    assert sent(broker, "SA") == [("buy", 10)]


def test_keys_that_race_trade_once(daemon, broker):
    def race(**more):
        with ThreadPoolExecutor(12) as pool:
            keys = list(pool.map(lambda size: issue(daemon, buy("SB", size, **more))["key"], range(1, 7)))
            (won,) = {one["key"] for one in pool.map(lambda key: place(daemon, key), keys * 2) if "key" in one}
        return won

    first = race()
    assert len(sent(broker, "SB")) == 1
    race(in_addition_to=first)
    assert len(sent(broker, "SB")) == 2


def test_another_spelling_is_the_same_instrument(tmp_path):
    with serving(Broker(prices={"NSE:INFY": 100}), dialect="kite", key="k", secret="t") as kite:
        account = f'[accounts.main]\nvenue = "kite"\nkey = "k"\naccess_token = "t"\nurl = "{kite.url}"\n'
        with Daemon(tmp_path, account + TOKENS) as daemon:
            until(daemon.ready)
            place(daemon, issue(daemon, buy("NSE:INFY", limit_price=100))["key"])
            for terms in (buy("INFY"), buy("INFY", venue_options={"product": "MIS"}), buy("NSE:INFY:MIS")):
                assert issue(daemon, terms | {"limit_price": 100})["code"] == "recent_order", terms
        assert sent(kite, "NSE:INFY") == [("buy", 10)]


def test_a_pair_in_another_currency_cannot_slip_under_the_budget(tmp_path):
    prices = {"ETHBTC": "0.05", "BTCUSDT": 100, "ETHUSDC": 100}
    with serving(Broker(prices=prices), dialect="binance", key="k", secret="s") as binance:
        account = f'[accounts.main]\nvenue = "binance"\nkey = "k"\nsecret = "s"\nurl = "{binance.url}"\n'
        with Daemon(tmp_path, f"{account}symbols = {list(prices)}\n{TOKENS}") as daemon:
            until(daemon.ready)
            assert issue(daemon, buy("ETHBTC", 1000))["code"] == "forbidden"
            assert issue(daemon, {"form": "target", "symbol": "ETHBTC", "quantity": 1000})["code"] == "forbidden"
            assert [issue(daemon, buy(symbol))["outcome"] for symbol in ("BTCUSDT", "ETHUSDC")] == ["issued"] * 2


def test_a_denied_or_rejected_order_does_not_block_its_correction(daemon, broker):
    key = issue(daemon, buy("SC"))["key"]
    daemon.call("POST", "/halt")
    assert place(daemon, key)["state"] == "denied"
    daemon.call("POST", "/resume")
    key = issue(daemon, buy("SC"))["key"]
    with broker.locked() as truth:
        truth.faults.next("rejected")
    assert place(daemon, key)["state"] == "rejected"
    assert place(daemon, issue(daemon, buy("SC", 9))["key"])["state"] == "filled"


def test_exits_and_keys_issued_ahead_meet_the_budget(daemon, broker):
    daemon.call("PUT", "/intents/held", buy("SD", 50))
    until(lambda: daemon.call("GET", "/intents/held").json()["state"] == "filled")
    sale = {"symbol": "SD", "side": "sell", "reduce_only": True}
    assert issue(daemon, sale | {"quantity": 50}, "thrifty")["code"] == "budget"
    keys = [issue(daemon, terms, "thrifty")["key"] for terms in (sale | {"quantity": 6}, buy("SE", 6))]
    assert [place(daemon, key, "thrifty")["state"] for key in keys] == ["filled", "denied"]
    assert sent(broker, "SD", "SE") == [("buy", 50), ("sell", 6)]


def test_an_agent_cannot_begin_a_new_run_or_pick_a_strategy(daemon, broker):
    terms = place(daemon, issue(daemon, buy("SF", run="a", strategy="bold"), "once")["key"], "once")["intent"]
    assert (terms["run"], terms.get("strategy")) == ("monday", None)
    assert issue(daemon, buy("SG", run="b"), "once")["code"] == "budget"
    assert issue(daemon, buy("SG", run_budget={"orders": 9}), "once")["code"] == "invalid_input"
    daemon.reload(daemon.path.read_text().replace("monday", "tuesday"))
    place(daemon, issue(daemon, buy("SG"), "once")["key"], "once")
    assert sent(broker, "SF", "SG") == [("buy", 10)] * 2
