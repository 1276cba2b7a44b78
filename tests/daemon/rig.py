"""A real daemon in a child process, and a webhook to hear its alerts."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

RESTING = {"symbol": "AAPL", "side": "buy", "quantity": 1, "limit_price": 50}
FILLING = RESTING | {"limit_price": 100}
PAPER = '[accounts.main]\nvenue = "paper"\nprices = { AAPL = 100 }\n'
TOKENS = """
[tokens]
operator = { secret = "operator-secret", role = "operator" }
reader = { secret = "reader-secret", role = "reader" }
trader = { secret = "trader-secret", role = "trader" }
agent = { secret = "agent-secret", role = "agent", budget = { orders = 100, notional = 1e6 } }
"""


def until(look, seconds=60):
    give_up = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.02)
    return found


def alpaca(name, url, **more):
    lines = {"venue": "alpaca", "key": "the-key", "secret": "the-broker-secret", "url": url} | more
    return f"[accounts.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in lines.items())


class Daemon:
    def __init__(self, folder, config, listen="127.0.0.1:0"):
        self.folder, self.path, self.listen = folder, folder / "tradeonce.toml", listen
        self.env = os.environ | {"XDG_DATA_HOME": str(folder / "data"), "HOME": str(folder)}
        self.command = [sys.executable, "-m", "tradeonce", "serve", "--listen", listen]
        if config is not None:
            self.path.write_text(config)
            self.command += ["--config", str(self.path)]

    def __enter__(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, env=self.env, stdout=subprocess.PIPE, stderr=log, text=True)
        self.url = self.process.stdout.readline().removeprefix("listening on ").strip()
        assert self.url, self.log
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        self.http.close()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def call(self, method, path, body=None, token="operator", account="main", **more):
        headers = {"authorization": f"Bearer {token}-secret"} if token else {}
        path = path if account is None else f"/v1/accounts/{account}{path}"
        return self.http.request(method, path, json=body, headers=headers | more.pop("headers", {}), **more)

    def reload(self, config):
        def count():
            return self.log.count("was reloaded") + self.log.count("stays in force")

        before = count()
        self.path.write_text(config)
        self.process.send_signal(signal.SIGHUP)
        until(lambda: count() > before)

    def ready(self, account="main"):
        return self.call("GET", "/readyz", account=account).status_code == 200


@contextmanager
def webhook():
    """`heard` has the bodies that it accepted. Set `status` to refuse them."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = json.loads(self.rfile.read(int(self.headers["content-length"]))), server.status
            (server.heard if status == 200 else server.refused).append(body)
            self.send_response(status)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.heard, server.refused = 200, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hook-secret"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
