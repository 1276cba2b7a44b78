import json
import signal
import ssl
import stat
import subprocess
from collections import Counter

import anyio
import httpx
import pytest
import trustme

from tests.daemon.rig import FILLING, PAPER, RESTING, TOKENS, Daemon, alpaca, until, webhook
from tradeonce import Intent
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving
from tradeonce.daemon import baseline, host
from tradeonce.daemon.config import load


@pytest.fixture
def broker():
    with serving(Broker(prices={"AAPL": 100}), key="the-key", secret="the-broker-secret") as server:
        yield server


def test_with_no_config_it_serves_paper_and_makes_a_private_token(tmp_path):
    with Daemon(tmp_path, None, f"unix:{tmp_path}/s") as daemon:
        (file,) = tmp_path.rglob("operator.token")
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert str(file) in daemon.log
        headers = {"authorization": f"Bearer {file.read_text().strip()}"}
        with httpx.Client(transport=httpx.HTTPTransport(uds=f"{tmp_path}/s"), headers=headers) as http:
            assert http.put("http://localhost/v1/accounts/paper/intents/k", json=FILLING).status_code == 201
        second = subprocess.run([*daemon.command, "--listen", "127.0.0.1:0"], env=daemon.env, capture_output=True)
        assert (second.returncode, b"paper.db" in second.stderr.splitlines()[-1]) == (1, True)
        daemon.process.terminate()
        assert daemon.process.wait(60) == 0
        assert not (tmp_path / "s").exists()


def test_a_paper_account_survives_a_kill(tmp_path):
    daemon = Daemon(tmp_path, PAPER + TOKENS)
    with daemon:
        daemon.call("PUT", "/intents/rests", RESTING)
        daemon.call("PUT", "/intents/fills", FILLING | {"quantity": 5})
        assert daemon.call("GET", "/intents/fills?wait=30").json()["state"] == "filled"
    with (tmp_path / "main.db.paper").open("ab") as file:
        file.write(b'[["torn')
    with daemon:
        assert daemon.call("POST", "/reconcile").json()["complete"]
        book = daemon.call("GET", "/book").json()
        assert (book["holdings"]["AAPL"]["broker_quantity"], book["positions"]) == ("5", {"AAPL": "5"})
        assert (book["working"], book["restrictions"], book["balances"]["cash"]) == ({"AAPL": "1"}, {}, "999500")
        daemon.reload(PAPER.replace("100", "50") + TOKENS)
        until(lambda: daemon.call("GET", "/intents/rests").json().get("state") == "filled")


def test_sighup_applies_a_good_file_and_survives_a_bad_one(tmp_path, broker):
    (secret := tmp_path / "secret").write_text("an-old-secret")
    account = alpaca("stocks", broker.url, secret="file:secret")
    with Daemon(tmp_path, PAPER + account + TOKENS) as daemon:
        assert daemon.http.get("/readyz").json()["accounts"] == {"main": "ready", "stocks": "login_needed"}
        refused = daemon.call("PUT", "/intents/k", FILLING, account="stocks")
        assert (refused.status_code, refused.json()["code"], refused.headers["retry-after"]) == (
            503,
            "login_needed",
            "1",
        )
        assert daemon.call("PUT", "/intents/k", FILLING).status_code == 201

        secret.write_text("the-broker-secret")
        good = f"{PAPER}limits = {{ max_order_quantity = 3 }}\n{account}{TOKENS.replace('trader-secret', 'new-secret')}"
        for number, config in enumerate((good, good.replace("max_order_quantity = 3", "max_order_quantiy = 9"))):
            daemon.reload(config)
            assert daemon.call("GET", "/book", token="trader").status_code == 401
            status = daemon.call("PUT", f"/intents/big-{number}", FILLING | {"quantity": 4}, "new").json()
            assert (status["state"], status["code"]) == ("denied", "max_order_quantity")
        until(lambda: daemon.ready("stocks"))
    assert "did you mean max_order_quantity" in daemon.log
    assert "-secret" not in daemon.log
    assert {"stocks", "main"} <= {json.loads(line).get("account") for line in daemon.log.splitlines()}


def test_sigterm_lets_orders_under_way_finish(tmp_path, broker):
    daemon = Daemon(tmp_path, alpaca("main", broker.url, drain_timeout=60, request_timeout=60) + TOKENS)
    with daemon:
        until(daemon.ready)
        daemon.call("GET", "/instrument?symbol=AAPL")
        with broker.locked():
            assert daemon.call("PUT", "/intents/k", RESTING).status_code == 201
            daemon.process.send_signal(signal.SIGTERM)
            until(lambda: daemon.call("PUT", "/intents/k", RESTING).status_code == 503)
        assert daemon.process.wait(60) == 0
    with daemon, broker.locked() as truth:
        records = [event["record"] for event in daemon.call("GET", "/history/k").json()]
        assert "unknown" not in [record.get("after") for record in records]
        assert Counter(order.status for order in truth.orders) == {"open": 1}


def test_alerts_wait_for_a_webhook_across_a_kill(tmp_path, broker):
    def told(kind):
        return [one for one in hook.heard if (one["kind"], one["code"]) == (kind, "break")]

    with webhook() as hook:
        hook.status = 500
        sinks = f'[alerts.webhooks.team]\nurl = "{hook.url}"\n'
        daemon = Daemon(tmp_path, alpaca("main", broker.url, reconcile_every=0.3) + sinks + TOKENS)
        with daemon:
            until(daemon.ready)
            with broker.locked() as truth:
                truth.set_position("AAPL", 9)
            until(lambda: hook.refused)
            metrics = daemon.call("GET", "/metrics", account=None).text
            assert 'tradeonce_alerts{account="main",code="break"} 1.0' in metrics
            assert 'tradeonce_reconciliation_differences_total{account="main"} 1.0' in metrics
            assert daemon.call("POST", "/accept-position", {"symbol": "AAPL", "expected": 9}).status_code == 204
            until(lambda: len(hook.refused) > 2)
        hook.status = 200
        with daemon:
            until(lambda: told("all_clear"))
        assert [one["kind"] for one in hook.heard] == ["alert", "all_clear"]
        assert "accept-position" in told("alert")[0]["action"]
        assert "hook-secret" not in daemon.log


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_departure_from_the_baseline_pages_and_clears(tmp_path, broker, monkeypatch):
    async def judged_batch(name):
        for number in range(4):
            await account.served.runtime().submit(Intent(key=f"{name}-{number}", **FILLING))
            assert (await account.served.runtime().wait(f"{name}-{number}")).state == "filled"
        await anyio.to_thread.run_sync(until, lambda: account.served.meter.window.sent == 0)

    def told():
        return [one for one in hook.heard if one["code"] == "unknown_rate"]

    for module, name, value in ((host, "_JUDGE_EVERY", 0.02), (host, "WINDOW", 4), (baseline, "SETTLED", 4)):
        monkeypatch.setattr(module, name, value)
    with webhook() as hook:
        sinks = f'[alerts.webhooks.team]\nurl = "{hook.url}"\n'
        (path := tmp_path / "my.toml").write_text(alpaca("main", broker.url) + sinks + TOKENS)
        config = load(path)
        account = host.Host(config.accounts["main"], lambda: config.alerting)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(account.run)
            await account.tried.wait()
            await judged_batch("usual")
            with broker.locked() as truth:
                truth.faults.next("reply_lost", count=4)
                truth.faults.during(3600, "event_lost")
            await judged_batch("lossy")
            with broker.locked() as truth:
                truth.faults.calm()
            await judged_batch("mended")
            await anyio.to_thread.run_sync(until, lambda: len(told()) == 2)
            account.stop()
    assert [one["kind"] for one in told()] == ["alert", "all_clear"]
    assert "4 of the last 4 submissions went unknown" in told()[0]["text"]


def test_tls_with_a_certificate_that_is_renewed_or_spoilt(tmp_path):
    def renew():
        authority = trustme.CA()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
        authority.configure_trust(context := ssl.create_default_context())
        return context

    def alive(context):
        return httpx.get(f"{daemon.url}/healthz", verify=context, trust_env=False, timeout=60).is_success

    old, config = renew(), 'tls = { certificate = "tls.pem", key = "tls.pem" }\n' + PAPER + TOKENS
    with Daemon(tmp_path, config) as daemon:
        assert alive(old)
        new = renew()
        daemon.reload(config)
        assert alive(new)
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            alive(old)
        (tmp_path / "tls.pem").write_text("half a file")
        daemon.reload(config)
        assert alive(new)


def test_an_unknown_order_shows_in_metrics_log_and_page(tmp_path, broker):
    def metrics():
        lines = daemon.call("GET", "/metrics", token="reader", account=None).text.splitlines()
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}

    with webhook() as hook:
        sinks = f'[alerts]\npage_after = 0\nwebhooks.team.url = "{hook.url}"\n'
        with Daemon(tmp_path, alpaca("main", broker.url, investigation_window=0.3) + sinks + TOKENS) as daemon:
            until(daemon.ready)
            with broker.locked() as truth:
                truth.faults.next("request_lost")
            order = daemon.call("PUT", "/intents/lost", RESTING | {"quantity": 7}).json()["orders"][0]["client_id"]
            page = until(lambda: hook.heard)[0]
            assert (page["code"], page["client_id"], page["key"]) == ("unresolved", order, "lost")
            assert metrics()['tradeonce_unknown_exposure{account="main",side="buy",symbol="AAPL"}'] == 7
            assert daemon.call("POST", "/resolve/lost").json()["state"] == "not_placed"
            until(lambda: hook.heard[-1]["kind"] == "all_clear")
            after = metrics()
    names = ("unknown_submissions_total", "submissions_total", "resolve_seconds_count", "unknown_orders")
    assert [after[f'tradeonce_{name}{{account="main"}}'] for name in names] == [1, 1, 1, 0]
    assert f'"key": "lost", "client_id": "{order}"' in daemon.log
