"""A real daemon in its own process, trading with the simulated broker over Alpaca's protocol."""

import socket
from contextlib import contextmanager

from bench.processes import Served
from tradeonce.adapters.simulator import Broker
from tradeonce.adapters.simulator.server import serving

TOKEN = "an-operator-token"
SYMBOLS = [f"S{letter}" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"]


@contextmanager
def dead_address():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def daemon_at(folder, listen, more=""):
    broker = Broker(prices=dict.fromkeys(SYMBOLS, 100))
    with serving(broker) as server:
        config = folder / "daemon.toml"
        config.write_text(
            f'listen = "{listen}"\n'
            f'tokens.viewer = {{ secret = "a-reader-token", role = "reader" }}\n'
            f'tokens.me = {{ secret = "{TOKEN}", role = "operator" }}\n'
            f'[accounts.main]\nvenue = "alpaca"\nurl = "{server.url}"\nkey = "k"\nsecret = "s"\n'
            f"limits = {{ max_order_quantity = 1000 }}\n{more}"
        )
        with Served(folder / "daemon.log", "serve", "--config", config) as daemon:
            daemon.config, daemon.server, daemon.broker = config, server, broker
            yield daemon


def orders_in(daemon, symbol):
    with daemon.server.locked() as broker:
        return [order for order in broker.orders if order.symbol == symbol]
